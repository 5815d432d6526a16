//! `delegate_to_agent`.

use crate::hooks::{PAY, call_then_report, pay, set_hooks};
use crate::providers::{failure, never, output};
use crate::support::*;
use serde_json::{Value, json};

fn handing(agent: &str, task: &str) -> [(&'static str, Value); 1] {
    [("delegate_to_agent", json!({"agent": agent, "task": task}))]
}

/// A message such as `b c pay` is handed to `b` as `c pay`. Its last word says what to do.
fn relay(request: &Request) -> Reply {
    match (request.user(), request.user().split_once(' ')) {
        (_, Some((agent, task))) => call_then_report(request, &handing(agent, task)),
        ("pay", _) => pay(request),
        ("fail", _) => Reply::error(400, "it broke"),
        (word, _) => Reply::text(word),
    }
}

/// The node `a`, whose pool lacks only `outsider`. `keys` are added to the agents that they name.
fn yaml(keys: Value, budget: Value) -> String {
    let tools = ["delegate_to_agent", "pay"];
    let workers = ["b", "c", "d", "e", "outsider"].map(
        |id| json!({"id": id, "role": "worker", "description": format!("Is {id}."), "tools": tools}),
    );
    let mut agents = vec![
        json!({"id": "a", "provider": "mock", "model": "m", "tools": tools, "workers": ["b", "c", "d", "e", "slow"]}),
        json!({"id": "slow", "role": "worker", "command": "echo $$ >> pids; exec sleep 200"}),
    ];
    agents.extend(workers);
    for agent in &mut agents {
        let more = keys[agent["id"].as_str().unwrap()].as_object().cloned().unwrap_or_default();
        agent.as_object_mut().unwrap().extend(more);
    }
    let workflows = json!([{"id": "job", "entry_point": "a", "budget": budget}]);
    format!("tools: [{PAY}]\nagents: {}\nworkflows: {workflows}", json!(agents))
}

fn project(model: &Model, keys: Value) -> Project {
    Project::with_model(model, &yaml(keys, json!({})))
}

#[test]
fn delegation_stays_in_the_pool_goes_three_deep_and_never_in_a_circle() {
    let model = Model::new(relay);
    let project = project(&model, json!({}));
    for (goal, result, calls) in [
        ("b c d hello", "hello", 7),
        ("b c d e hello", "3 deep at most", 8),
        ("b b hello", "cycle", 4),
        ("b c b hello", "cycle", 6),
        ("outsider hello", "not a worker in the pool", 2),
        ("b a hello", "not a worker in the pool", 4),
        ("b fail", "Error: `b` failed with", 3),
    ] {
        let run = project.fire("a", goal);
        assert_has(output(&run).clone(), result);
        assert_eq!(run["usage"]["model_calls"], calls, "{goal}");
        assert_eq!(run["nodes"]["a"]["usage"], run["usage"]);
    }
    let offered = model.requests()[0].body["tools"].to_string();
    assert!(offered.contains("Is b.") && !offered.contains("outsider"), "{offered}");
}

#[test]
fn hooks_bind_a_delegate_and_its_decisions_are_the_runs() {
    let project = project(&Model::new(relay), json!({}));
    let hook = json!({"id": "h", "on": "before_tool", "tools": ["pay"], "action": "ask"});
    set_hooks(&project, json!([hook]));
    let run = project.json(&["fire", "a", "b c pay"], 3);
    assert_eq!(run["decisions"][0]["content"]["agent"], "c");
    assert_eq!(project.read("paid"), "");
    let run = project.json(&["approve", "last"], 0);
    assert_eq!(output(&run), r#"{"sum":1}"#);
    assert_eq!(run["nodes"]["a"]["delegates"][0]["delegates"][0]["agent"], "c");
}

#[test]
fn a_delegates_own_limits_fail_only_the_delegate() {
    for (keys, code) in [
        (json!({"token_budget": {"per_execution": 1}}), "BUDGET_EXCEEDED"),
        (json!({"max_turns": 1}), "MAX_TURNS"),
    ] {
        let run = project(&Model::new(relay), json!({"b": keys})).fire("a", "b pay");
        assert_has(output(&run).clone(), &format!("`b` failed with {code}"));
    }
}

#[test]
fn the_runs_budget_stops_a_delegate_mid_loop_and_raising_it_goes_on_from_there() {
    let model = Model::new(relay);
    let project = Project::with_model(&model, &yaml(json!({}), json!({"model_calls": 2})));
    for _ in 0..2 {
        failure(&project.fire("job", "b pay"), "BUDGET_EXCEEDED");
        assert_eq!(model.calls(), 2);
    }
    project.write("workflows/main.yaml", yaml(json!({}), json!({"model_calls": 4})));
    assert_eq!(output(&project.fire("job", "b pay")), r#"{"sum":1}"#);
    assert_eq!((model.calls(), &*project.read("paid")), (4, r#"{"sum":1}"#));
}

#[test]
fn a_delegate_resumes_mid_conversation_after_a_kill() {
    let model = Model::new(|request| if request.index == 2 { never() } else { relay(request) });
    let project = project(&model, json!({}));
    let first = project.start(&["fire", "a", "b pay"]);
    model.wait_for_calls(3);
    first.kill();
    assert_eq!(output(&project.fire("a", "b pay")), r#"{"sum":1}"#);
    let requests = model.requests();
    assert_eq!((requests.len(), &requests[2].body), (5, &requests[3].body));
    assert_eq!(project.read("paid"), r#"{"sum":1}"#);
}

#[test]
fn a_cancel_or_a_timeout_leaves_no_delegate_running() {
    for (keys, status) in [
        (json!({}), "cancelled"),
        (json!({"a": {"timeout": "2s"}}), "failed"),
        (json!({"b": {"timeout": "2s"}}), "completed"),
    ] {
        let project = project(&Model::new(relay), keys);
        let daemon = project.serve(&[]);
        let run = daemon.submit("a", "b slow x");
        if status == "cancelled" {
            wait_until("the command", || project.read("pids").ends_with('\n'));
            daemon.post(&format!("/v1/runs/{}/cancel", id_of(&run)), json!({}));
        }
        let run = daemon.settled(&run);
        assert_eq!(run["status"], status);
        assert!(!run["nodes"].to_string().contains(r#""running""#), "{run}");
        for pid in project.read("pids").lines() {
            wait_until("the command to end", || {
                std::fs::read_to_string(format!("/proc/{pid}/stat"))
                    .map_or(true, |stat| stat.contains(") Z "))
            });
        }
    }
}

#[test]
fn delegating_again_what_was_cut_off_in_a_side_effect_needs_a_persons_word() {
    let model = Model::new(|request| match request.said_by("tool")[..] {
        [_, second] => Reply::text(second),
        _ => Reply::calls(&handing("slow", "x")),
    });
    for (verb, result, delegates) in [("reject", "chose not", 1), ("approve", "TIMEOUT", 2)] {
        let project = project(&model, json!({"slow": {"timeout": "200ms"}}));
        let run = project.json(&["fire", "a", "go"], 3);
        assert_eq!(run["decisions"][0]["kind"], "unknown_outcome");
        let run = project.json(&[verb, "last"], 0);
        assert_has(output(&run).clone(), result);
        assert_eq!(run["nodes"]["a"]["delegates"].as_array().unwrap().len(), delegates);
    }
}
