//! Approvals and `ask_human`, which wait in the store, and `emit_event`.

use crate::hooks::{call_then_report, set_hooks};
use crate::providers::{failure, never, output};
use crate::support::*;
use serde_json::{Value, json};

fn project(model: &Model, approval: &str) -> Project {
    let yaml = format!(
        "tools: [{{id: pay, command: tee -a paid, idempotent: true, approval: {approval}}}]
agents:
  - {{id: a, provider: mock, model: m, tools: [pay, ask_human, emit_event]}}
  - {{id: listener, reacts_to: [order.paid], command: tee -a heard}}"
    );
    Project::with_model(model, &yaml)
}

fn caller<const N: usize>(calls: [(&'static str, Value); N]) -> Model {
    Model::new(move |request| call_then_report(request, &calls))
}

fn pay(sum: u32) -> (&'static str, Value) {
    ("pay", json!({"sum": sum}))
}

fn question() -> (&'static str, Value) {
    ("ask_human", json!({"question": "Which colour?"}))
}

fn decide(daemon: &Daemon, run: &Value, decision: &str, body: Value) -> u16 {
    daemon.post(&format!("/v1/runs/{}/decisions/{decision}", id_of(run)), body).0
}

#[test]
fn a_decision_survives_a_kill_and_is_answered_once_by_cli_or_http() {
    for (call, kind, approve, answer, result) in [
        (pay(1), "approval", true, None, r#"{"sum":1}"#),
        (pay(1), "approval", false, Some("too much"), "a person rejected it: too much"),
        (question(), "question", true, Some("Blue."), "Blue."),
        (question(), "question", true, None, "said no more"),
        (question(), "question", false, None, "Error: the person declined"),
    ] {
        for by_http in [false, true] {
            let model = caller([call.clone()]);
            let project = project(&model, "true");
            let run = project.serve(&[]).fire("a", "go");
            let (decision, content) = (&run["decisions"][0], &run["decisions"][0]["content"]);
            assert_eq!([&run["status"], &decision["kind"]], ["waiting", kind]);
            assert_eq!((&content["tool"], &content["arguments"]), (&json!(call.0), &call.1));
            assert_eq!(project.read("paid"), "");
            let ended = if by_http {
                let (daemon, body) =
                    (project.serve(&[]), json!({"approve": approve, "answer": answer}));
                assert_eq!(daemon.settled(&run)["decisions"], run["decisions"]);
                assert_eq!([(); 2].map(|()| decide(&daemon, &run, "d1", body.clone())), [200, 409]);
                daemon.settled(&run)
            } else {
                let mut args = vec![if approve { "approve" } else { "reject" }, "last"];
                args.extend(answer.iter().flat_map(|answer| ["--answer", answer]));
                project.json(&args, 0)
            };
            assert_has(output(&ended).clone(), result);
            let paid = if approve && kind == "approval" { result } else { "" };
            assert_eq!((&*project.read("paid"), model.calls()), (paid, 2));
        }
    }
}

#[test]
fn answering_one_of_two_decisions_repeats_no_call_and_leaves_the_other() {
    let model = caller([pay(1), pay(2)]);
    let project = project(&model, "true");
    let first = project.json(&["fire", "a", "go"], 3);
    let second = project.json(&["approve", "last", "d2"], 3);
    assert_eq!(second["decisions"], json!([first["decisions"][0]]));
    assert_eq!((&*project.read("paid"), model.calls()), (r#"{"sum":2}"#, 1));
    assert_eq!(output(&project.json(&["approve", "last"], 0)), r#"{"sum":1}|{"sum":2}"#);
    assert_eq!((&*project.read("paid"), model.calls()), (r#"{"sum":2}{"sum":1}"#, 2));
}

#[test]
fn an_approval_that_times_out_never_lets_the_call_through() {
    let ask = |id: &str, timeout: Option<&str>| json!({"id": id, "on": "before_tool", "action": "ask", "timeout": timeout});
    for (approval, hooks) in [
        ("{timeout: 200ms}", json!([])),
        ("false", json!([ask("h", Some("200ms"))])),
        ("{timeout: 200ms}", json!([ask("h", None)])),
        ("true", json!([ask("h", Some("1h")), ask("i", Some("200ms"))])),
    ] {
        let project = project(&caller([pay(1)]), approval);
        set_hooks(&project, hooks);
        let run = project.serve(&[]).fire("a", "go");
        let daemon = project.serve(&[]);
        let run = wait_for("the time to run out", || {
            Some(daemon.settled(&run)).filter(|run| run["status"] != "waiting")
        });
        assert_has(output(&run).clone(), "nobody approved it in time");
        assert_eq!(decide(&daemon, &run, "d1", json!({"approve": true})), 409);
        assert_eq!(project.read("paid"), "");
    }
}

#[test]
fn a_late_approval_is_a_rejection_even_if_no_process_saw_the_time_run_out() {
    let project = project(&caller([pay(1)]), "{timeout: 300ms}");
    let run = project.json(&["fire", "a", "go"], 3);
    let deadline = humantime::parse_rfc3339(run["decisions"][0]["deadline"].as_str().unwrap());
    wait_until("the deadline", || deadline.as_ref().unwrap().elapsed().is_ok());
    assert_has(output(&project.json(&["approve", "last"], 0)).clone(), "in time");
    assert_eq!(project.read("paid"), "");
}

#[test]
fn a_hook_that_is_added_later_does_not_settle_an_open_question() {
    for point in ["before_tool", "after_model"] {
        let model = caller([question(), question()]);
        let project = project(&model, "true");
        project.json(&["fire", "a", "go"], 3);
        set_hooks(&project, json!([{"id": "h", "on": point, "action": "deny"}]));
        let run = project.json(&["approve", "last", "d1", "--answer", "Red."], 3);
        assert_eq!((&run["decisions"][0]["id"], model.calls()), (&json!("d2"), 1));
        project.run(&["approve", "last", "--answer", "Blue."]);
        assert_eq!(model.requests()[1].said_by("tool"), ["Red.", "Blue."]);
    }
}

#[test]
fn cancelling_a_run_closes_its_decisions() {
    let project = project(&caller([pay(1), question()]), "true");
    let daemon = project.serve(&[]);
    let run = daemon.fire("a", "go");
    daemon.post(&format!("/v1/runs/{}/cancel", id_of(&run)), json!({}));
    let run = daemon.settled(&run);
    assert_eq!((&run["status"], &run["decisions"]), (&json!("cancelled"), &json!([])));
    assert_eq!(decide(&daemon, &run, "d1", json!({"approve": true})), 409);
}

#[test]
fn a_step_that_timed_out_while_waiting_asks_again_and_has_one_result_for_each_call() {
    let model = caller([("done", json!({})), question()]);
    let yaml = |timeout: &str| {
        format!(
            "tools: [{{id: done, command: echo x >> log}}]
agents: [{{id: a, provider: mock, model: m, tools: [done, ask_human], timeout: {timeout}}}]"
        )
    };
    let project = Project::with_model(&model, &yaml("2s"));
    let daemon = project.serve(&[]);
    let run = daemon.fire("a", "go");
    wait_until("the timeout", || daemon.settled(&run)["status"] == "failed");
    failure(&daemon.settled(&run), "TIMEOUT");
    daemon.kill();
    project.write("workflows/main.yaml", yaml("1h"));
    project.json(&["fire", "a", "go"], 3);
    let mut run = project.run(&["--json", "approve", "last"]).json();
    // On a slow machine the timeout may have cut the first tool off too.
    if run["status"] == "waiting" {
        run = project.json(&["approve", "last"], 0);
    }
    output(&run);
    let last = model.requests().pop().unwrap();
    let asked = last.messages()[1]["tool_calls"].as_array().unwrap().iter().map(|call| &call["id"]);
    let answered = last.messages()[2..].iter().map(|result| &result["tool_call_id"]);
    assert_eq!(asked.collect::<Vec<_>>(), answered.collect::<Vec<_>>());
}

#[test]
fn an_event_is_emitted_once_across_a_crash_and_a_bad_name_is_an_error() {
    let calls = [
        ("emit_event", json!({"name": "order.paid", "payload": "order 7"})),
        ("emit_event", json!({"name": "order.*"})),
    ];
    let model = Model::new(move |request| match request.index {
        1 => never(),
        _ => call_then_report(request, &calls),
    });
    let project = project(&model, "true");
    let daemon = project.serve(&[]);
    let run = daemon.submit("a", "go");
    model.wait_for_calls(2);
    wait_until("the listener", || daemon.runs().iter().any(|run| run["status"] == "completed"));
    daemon.kill();
    let daemon = project.serve(&[]);
    assert_has(output(&daemon.settled(&run)).clone(), "Published order.paid.|Error: ");
    let runs = daemon.settled_runs(2);
    assert_eq!((runs.len(), &*project.read("heard")), (2, "order 7"));
    assert_eq!(daemon.settled(&runs[0])["cause"]["root"], run["id"]);
}
