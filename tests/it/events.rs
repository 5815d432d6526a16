//! Events start runs, the same with and without NATS.

use crate::support::*;
use serde_json::{Value, json};

fn sorted<'a>(runs: &'a [Value], target: &str, field: &str) -> Vec<&'a str> {
    let of_target = runs.iter().filter(|run| run["target"] == target);
    let mut values: Vec<_> = of_target.map(|run| run[field].as_str().unwrap()).collect();
    values.sort();
    values
}

/// Events are taken in order, so once the run for `End` is there, so are all the others.
fn runs_after(project: &Project, daemon: &Daemon, events: &[(&str, &str)]) -> Vec<Value> {
    project.write("workflows/end.yaml", "agents: [{id: end, command: [cat], reacts_to: [End]}]");
    for (name, payload) in events.iter().chain(&[("End", "")]) {
        project.run(&["emit", name, payload]).expect(0);
    }
    wait_until("the last event", || daemon.runs().iter().any(|run| run["target"] == "end"));
    daemon.settled_runs(1)
}

#[test]
fn an_event_starts_one_run_of_each_target_whose_pattern_matches() {
    in_every_mode(|flags| {
        let project = Project::new(
            "agents:
  - {id: one, command: [cat], reacts_to: ['order.*']}
  - {id: deep, command: [cat], reacts_to: ['order.>', order.new]}",
        );
        let events = [
            ("order", "bare"),
            ("order.new", "text"),
            ("order.new", "text"),
            ("order.eu.new", r#"{"goal": "field", "n": 1}"#),
        ];
        let runs = runs_after(&project, &project.serve(flags), &events);
        assert_eq!(sorted(&runs, "one", "goal"), ["text", "text"]);
        assert_eq!(sorted(&runs, "deep", "goal"), ["field", "text", "text"]);
        assert_eq!(runs[1]["input"], json!({"goal": "field", "n": 1}));
    });
}

#[test]
fn when_filters_events_and_key_drops_duplicates() {
    in_every_mode(|flags| {
        let project = Project::new(
            "agents: [{id: a, command: [cat], reacts_to: [{event: E, when: input.n > 1, key: input.id}]}]",
        );
        let events = [
            r#"{"goal": "small", "n": 1, "id": 1}"#,
            r#"{"goal": "first", "n": 2, "id": 1}"#,
            r#"{"goal": "again", "n": 3, "id": 1}"#,
            r#"{"goal": "other", "n": 2, "id": 2}"#,
            r#"{"goal": "no id", "n": 2}"#,
            r#"{"goal": "no id", "n": 2}"#,
        ];
        let runs =
            runs_after(&project, &project.serve(flags), &events.map(|payload| ("E", payload)));
        assert_eq!(sorted(&runs, "a", "goal"), ["first", "no id", "no id", "other"]);
    });
}

#[test]
fn an_event_that_cannot_start_its_target_is_recorded_as_a_failed_run() {
    let project =
        Project::new("agents: [{id: a, command: [cat], env: {X: '${NOT_SET}'}, reacts_to: [E]}]");
    assert_eq!(
        runs_after(&project, &project.serve(&[]), &[("E", "x")])[1]["error"]["code"],
        "VARIABLE_UNSET"
    );
}

#[test]
fn a_kept_step_does_not_emit_again_and_a_workflow_emits_only_on_completion() {
    in_every_mode(|flags| {
        let project = Project::new(
            "agents:
  - {id: a, command: [./step, a], emits: [Step]}
  - {id: b, command: [./step, b], depends_on: [a]}
  - {id: hears, command: [cat], reacts_to: [Step, Whole]}
workflows: [{id: w, entry_point: a, emits: [Whole]}]",
        )
        .with_steps();
        let daemon = project.serve(flags);
        project.spoil("b");
        daemon.fire("w", "go");
        project.mend("b");
        daemon.fire("w", "go");
        let runs = runs_after(&project, &daemon, &[]);
        assert_eq!(sorted(&runs, "hears", "output"), ["a(go)", "b(a(go))"]);
    });
}

#[test]
fn workflows_that_trigger_each_other_stop_at_sixteen_hops() {
    in_every_mode(|flags| {
        let project = Project::new(
            "agents: [{id: a, command: [cat]}]
workflows:
  - {id: ping, entry_point: a, reacts_to: [Pong], emits: [Ping]}
  - {id: pong, entry_point: a, reacts_to: [Ping], emits: [Pong]}",
        );
        let daemon = project.serve(flags);
        let root = daemon.fire("ping", "go");
        let runs = daemon.settled_runs(18);
        assert_eq!((runs.len(), &runs[0]["error"]["code"]), (18, &json!("EVENT_LOOP")));
        assert_eq!(runs[0]["cause"], json!({"event": "Ping", "root": root["id"], "hops": 17}));
    });
}

#[test]
fn a_chain_that_fans_out_stops_at_a_thousand_runs() {
    in_every_mode(|flags| {
        let model = Model::new(|_| Reply::text("x"));
        let project = Project::with_model(
            &model,
            "defaults: {provider: mock, model: m, reacts_to: [E], emits: [E]}
agents: [{id: a}, {id: b}]",
        );
        let daemon = project.serve(flags);
        daemon.fire("a", "go");
        // A hundred at a time, so that a slow machine needs only to get on.
        (1..=10).for_each(|hundreds| model.wait_for_calls(hundreds * 100 + 1));
        // Each of the 1,001 runs emits to two targets, and 1,000 of those may start.
        let more_than = |count: usize| {
            wait_for("the chain to end", || {
                std::thread::sleep(std::time::Duration::from_millis(100));
                let page = daemon.get(&format!("/v1/runs?status=failed&limit={count}"));
                page["next"].is_string().then_some(page)
            })
        };
        let [.., failed] = [250, 500, 750, 1000].map(more_than);
        assert_has(failed["runs"][0]["error"].clone(), "1000 runs");
        assert_eq!(model.calls(), 1001);
    });
}

#[test]
fn five_mebibytes_reach_a_dependent_and_a_reactor() {
    in_every_mode(|flags| {
        let project = Project::new(
            "agents:
  - {id: big, command: [sh, -c, 'head -c 5242880 /dev/zero | tr -c x x'], emits: [Big]}
  - {id: next, command: [wc, -c], depends_on: [big]}
  - {id: hears, command: [wc, -c], reacts_to: [Big]}",
        );
        let daemon = project.serve(flags);
        assert_has(daemon.fire("big", "go")["output"].clone(), "5242880");
        wait_until("the reaction", || daemon.process.stderr().contains("target=hears"));
        assert_has(daemon.get("/v1/runs?target=hears")["runs"][0]["output"].clone(), "5242880");
    });
}

#[test]
fn a_name_that_is_not_one_plain_subject_is_refused() {
    let project = Project::new(CHAIN).with_steps();
    for name in ["a b", "a.*", ">", "a..b", "a\r\nPUB x 0", ".."] {
        assert_eq!(project.json(&["emit", name, "x"], 2)["error"]["code"], "BAD_REQUEST");
    }
}

#[test]
fn the_tail_shows_each_matching_message_once() {
    in_every_mode(|flags| {
        let project = Project::new("agents: [{id: a, command: [cat], emits: [Done]}]");
        let daemon = project.serve(flags);
        let tail = project.start(&["--json", "events", "event.>"]);
        wait_until("the tail", || tail.stderr().contains("watching"));
        daemon.fire("a", "go");
        project.run(&["emit", "End"]).expect(0);
        wait_until("the last event", || tail.stdout().contains("End"));
        let first = json!({"subject": "lattice.event.Done", "payload": "go"});
        assert!(tail.stdout().starts_with(&first.to_string()));
        assert_eq!(tail.stdout().lines().count(), 2);
    });
}
