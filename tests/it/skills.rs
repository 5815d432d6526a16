//! Skills.

use crate::support::*;
use serde_json::{Value, json};

fn runs_of(daemon: &Daemon, target: &str) -> Vec<Value> {
    daemon.runs().into_iter().filter(|run| run["target"] == target).collect()
}

#[test]
fn every_holder_activates_and_the_skill_emits_once_when_the_last_has_ended_also_after_a_kill() {
    in_every_mode(|flags| {
        let project = Project::new(
            "agents:
- {id: ops, command: cat, idempotent: true}
- {id: dba, command: 'while [ ! -e go ]; do sleep 0.02; done; echo locks', idempotent: true}
- {id: net, command: 'exit 3', retries: 0, idempotent: true}
- {id: report, reacts_to: Triaged, command: cat, idempotent: true}
skills:
- {id: triage, reacts_to: {event: Reported, key: input.id}, emits: Triaged, agents: [ops, dba, net], prompt: Find the cause.}",
        );
        let daemon = project.serve(flags);
        (0..2).for_each(|_| drop(daemon.post("/v1/events/Reported", json!({"id": 1}))));
        let ops = wait_for("a holder", || runs_of(&daemon, "ops").pop());
        assert_eq!(daemon.settled(&ops)["cause"]["skill"], "triage");
        assert!(runs_of(&daemon, "report").is_empty());
        daemon.kill();

        project.write("go", "");
        let daemon = project.serve(flags);
        let report = wait_for("the report", || runs_of(&daemon, "report").pop());
        let ops = "Find the cause.\n\n## input\n\n{\"id\":1}";
        assert_eq!(report["input"]["outputs"], json!({"ops": ops, "dba": "locks", "net": null}));
        assert_eq!(report["input"]["errors"]["net"]["code"], "COMMAND_FAILED");
        daemon.settled(&report);
        assert_eq!(daemon.runs().len(), 4);
    });
}

#[test]
fn a_skill_that_reacts_to_itself_stops() {
    let project = Project::new(
        "agents: [{id: a, command: [echo, a]}]\nskills: [{id: s, reacts_to: E, emits: E, agents: a}]",
    );
    project.run(&["emit", "E", "go"]);
    let runs = project.run(&["--json", "runs"]).json();
    assert_eq!(runs.as_array().unwrap().len(), 17);
    assert_eq!(runs[0]["error"]["code"], "EVENT_LOOP");
}

#[test]
fn the_shipped_incident_response_pages_once_with_every_finding() {
    let model = Model::new(|request| Reply::text(format!("finding {}", request.index)));
    let pager = Model::new(|_| Reply::json(200, json!({})));
    let yaml = include_str!("../../examples/incident-response/workflows/incident.yaml");
    let project = Project::with_model(&model, yaml)
        .env("PAGER_URL", pager.url())
        .env("PAGER_SECRET", "whsec_c2VjcmV0IGtleQ==");
    project.run(&["emit", "incident.reported", r#"{"id": "INC-1", "summary": "Slow"}"#]).expect(0);
    let [page] = &pager.requests()[..] else { panic!("not one page") };
    assert_eq!(page.body["data"], "finding 3");
    let brief = model.requests()[3].user().to_owned();
    (0..3).for_each(|n| assert_has(&*brief, &format!("finding {n}")));
}
