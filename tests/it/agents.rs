//! The agent loop: turns, structured output and budgets.

use crate::providers::{PROVIDERS, agent, agent_yaml, failure, never, output};
use crate::support::*;
use serde_json::{Value, json};

const SCHEMA: &str = "output_schema: {type: object, required: [text]}";

fn costing(usage: [u64; 2], mut reply: Reply) -> Reply {
    if let Reply::Message { usage: own, .. } = &mut reply {
        *own = usage;
    }
    reply
}

fn call_echo() -> Reply {
    Reply::calls(&[("echo", json!({}))])
}

#[test]
fn the_turn_limit_is_a_failure_and_firing_again_goes_on() {
    for provider in PROVIDERS {
        let model = Model::new(|request| match request.index {
            0..3 => call_echo(),
            _ => Reply::text(request.said_by("tool").len()),
        });
        let project = agent(&model, provider, "tools: [echo], max_turns: 3");
        let run = project.fire("a", "go");
        assert_has(failure(&run, "MAX_TURNS"), "3 turns");
        assert_eq!((model.calls(), &run["output"]), (3, &Value::Null));
        assert_eq!(output(&project.fire("a", "go")), "3");
    }
}

#[test]
fn an_agent_has_twenty_turns_and_a_coordinator_three() {
    for (role, turns) in [("node", 20), ("coordinator", 3)] {
        let model = Model::new(|_| call_echo());
        failure(
            &agent(&model, "mock", &format!("role: {role}, loop_detection: off")).fire("a", "go"),
            "MAX_TURNS",
        );
        assert_eq!(model.calls(), turns);
    }
}

#[test]
fn valid_json_is_parsed_untouched_and_only_other_text_is_unwrapped() {
    let value = json!({"text": "```json\n{\"text\": \"decoy\"}\n```\n</think>\n"});
    let model = Model::new(|request| Reply::text(request.user()));
    let project = agent(&model, "mock", SCHEMA);
    let replies = [
        value.to_string(),
        format!("```json\n{value:#}\n```"),
        format!("As [asked], {{here}}: {value}, see [1]."),
        format!("<think>{{\"text\": \"decoy\"}}</think>{value}"),
        format!("Perhaps {{\"text\": \"decoy\"}}</think>{value}"),
    ];
    for reply in &replies {
        assert_eq!(*output(&project.fire("a", reply)), value, "{reply}");
    }
    assert_eq!(model.calls(), replies.len());
}

#[test]
fn an_output_that_misses_its_schema_gets_one_corrective_call() {
    for provider in PROVIDERS {
        for (bad, fault) in [
            (r#"{"other": 1}"#, "text"),
            ("no JSON here", "not JSON"),
            (r#"{"text": oops, "inner": {"text": "a fragment"}}"#, "not JSON"),
        ] {
            let model = Model::new(move |_| Reply::text(bad));
            let run = agent(&model, provider, SCHEMA).fire("a", "go");
            assert_has(failure(&run, "OUTPUT_INVALID"), fault);
            assert_eq!(model.calls(), 2);
            assert_has(model.requests()[1].said_by("user")[1], fault);
        }
    }
}

#[test]
fn a_corrected_output_reaches_its_dependent_with_fields() {
    let model = Model::new(|request| Reply::text(["{}", r#"{"text": "fixed"}"#][request.index]));
    let project = agent(&model, "mock", SCHEMA);
    project.write(
        "workflows/next.yaml",
        "agents: [{id: b, depends_on: a, command: [printf, '%s', '{{ deps.a.text }}']}]",
    );
    assert_eq!(output(&project.fire("a", "go")), "fixed");
}

#[test]
fn an_empty_reply_is_no_answer() {
    let model = Model::new(|_| Reply::text("<think>Nothing to say.</think> "));
    assert_has(failure(&agent(&model, "mock", "").fire("a", "go"), "OUTPUT_INVALID"), "empty");
}

#[test]
fn a_token_budget_stops_an_agent_mid_loop_until_it_is_raised() {
    let model = Model::new(|request| match request.index {
        0..3 => costing([400, 100], call_echo()),
        _ => Reply::text("done"),
    });
    let keys = |limit| format!("tools: [echo], token_budget: {{per_execution: {limit}}}");
    let project = agent(&model, "mock", &keys(1000));
    for _ in 0..2 {
        assert_has(failure(&project.fire("a", "go"), "BUDGET_EXCEEDED"), "per_execution");
        assert_eq!(model.calls(), 2);
    }
    assert!(model.requests()[1].body["max_tokens"].as_u64().unwrap() < 500);
    project.write("workflows/main.yaml", agent_yaml("mock", &keys(9000)));
    assert_eq!(output(&project.fire("a", "go")), "done");
    assert_eq!(model.calls(), 4);
}

#[test]
fn per_call_refuses_a_large_prompt_and_fails_a_large_reply() {
    for (limit, calls) in [(50, 0), (10_000, 1)] {
        let model = Model::new(|_| costing([100, 20_000], Reply::text("long")));
        let project = agent(&model, "mock", &format!("token_budget: {{per_call: {limit}}}"));
        assert_has(failure(&project.fire("a", &"word ".repeat(80)), "BUDGET_EXCEEDED"), "per_call");
        assert_eq!(model.calls(), calls);
    }
}

#[test]
fn a_budget_that_only_warns_says_so_once_and_caps_nothing() {
    for (key, limit) in [("per_call", 1), ("per_call", 500), ("per_execution", 500)] {
        let model = Model::new(|_| costing([100, 900], Reply::text("long")));
        let keys = format!("token_budget: {{{key}: {limit}, overflow_policy: warn}}");
        let run = agent(&model, "mock", &keys).fire("a", "go");
        assert_eq!(output(&run), "long");
        assert_eq!(
            run["warnings"],
            json!([format!("`a` is over its `token_budget.{key}` of {limit}")])
        );
        assert_eq!(model.requests()[0].body.get("max_tokens"), None);
    }
}

fn budgeted(keys: &str, budget: &str) -> String {
    agent_yaml("mock", keys) + &format!("workflows: [{{id: w, entry_point: a, budget: {budget}}}]")
}

#[test]
fn one_budget_covers_planner_workers_and_retries_and_no_resume_resets_it() {
    let plan = json!([{"title": "t", "description": "d", "tools": ["echo"]}]);
    let model = Model::new(move |request| match request.index {
        0 => Reply::text(&plan),
        1 => Reply::error(503, "busy"),
        2 => never(),
        3 => call_echo(),
        _ => Reply::text("done"),
    });
    let keys = "role: coordinator, coordinator: {adhoc_tools: [echo]}";
    let project = Project::with_model(&model, &budgeted(keys, "{model_calls: 4}"));
    let first = project.start(&["fire", "w", "go"]);
    model.wait_for_calls(3);
    first.kill();
    for _ in 0..2 {
        assert_has(failure(&project.fire("w", "go"), "BUDGET_EXCEEDED"), "4 model calls");
        assert_eq!(model.calls(), 4);
    }
    project.write("workflows/main.yaml", budgeted(keys, "{model_calls: 6}"));
    assert_eq!(output(&project.fire("w", "go")), "done");
    assert_eq!((model.calls(), model.count(Request::is_planning)), (6, 1));
}

#[test]
fn a_call_that_a_kill_cuts_off_stays_charged() {
    let model = Model::new(|_| never());
    let project =
        Project::with_model(&model, &budgeted("sampling: {max_tokens: 600}", "{tokens: 1000}"));
    let first = project.start(&["fire", "w", "go"]);
    model.wait_for_calls(1);
    first.kill();
    let run = project.fire("w", "go");
    failure(&run, "BUDGET_EXCEEDED");
    assert!(run["forfeited_tokens"].as_u64().unwrap() >= 600);
    assert_eq!(model.calls(), 1);
}

#[test]
fn a_worker_cut_short_by_the_runs_budget_ends_the_run_with_that_code() {
    let model = Model::new(|request| match request.is_planning() {
        true => Reply::text(json!([{"title": "t", "description": "d"}])),
        false => {
            let cap = request.body["max_tokens"].as_u64().unwrap();
            Reply::Message { text: "half".into(), calls: vec![], finish: "length", usage: [1, cap] }
        }
    });
    let project = Project::with_model(&model, &budgeted("role: coordinator", "{tokens: 2000}"));
    assert_has(failure(&project.fire("w", "go"), "BUDGET_EXCEEDED"), "raise it");
    assert_eq!(model.calls(), 2);
}

#[test]
fn a_call_waits_when_only_reservations_are_in_its_way() {
    let gate = Gate::default();
    let held = gate.clone();
    let model = Model::new(move |_| {
        held.wait();
        Reply::text("ok")
    });
    let project = Project::with_model(
        &model,
        "
defaults: {provider: mock, model: m, sampling: {max_tokens: 600}}
agents: [{id: a}, {id: b}]
workflows: [{id: w, agents: [a, b], budget: {tokens: 1000}}]",
    );
    let daemon = project.serve(&[]);
    let run = daemon.submit("w", "go");
    model.wait_for_calls(1);
    assert_eq!(
        daemon.get(&format!("/v1/runs/{}", run["id"].as_str().unwrap()))["usage"]["model_calls"],
        1
    );
    gate.open();
    assert_eq!(output(&daemon.settled(&run)), "## a\n\nok\n\n## b\n\nok");
}

#[test]
fn a_run_with_no_budget_stops_at_five_million_tokens() {
    let model = Model::new(|_| costing([2_500_000, 1], call_echo()));
    assert_has(failure(&agent(&model, "mock", "").fire("a", "go"), "BUDGET_EXCEEDED"), "5000000");
    assert_eq!(model.calls(), 2);
}
