//! `fallback`, and what calls cost.

use crate::providers::{agent, failure, never, output};
use crate::support::*;
use serde_json::{Value, json};

const SPARES: &str =
    "fallback: [{provider: mock, model: second}, {provider: ollama, model: third}]";

fn models(model: &Model) -> Vec<Value> {
    model.requests().into_iter().map(|request| request.body["model"].clone()).collect()
}

#[test]
fn each_model_is_tried_in_turn_after_its_retries_or_at_once_if_it_would_fail_again() {
    for (status, said, tried) in [
        (503, "busy", &["m", "m", "second", "second", "third"][..]),
        (401, "bad key", &["m", "second", "third"]),
        (400, "over the maximum context length", &["m", "second", "third"]),
    ] {
        let model = Model::new(move |request| match request.body["model"].as_str() {
            Some("third") => Reply::text("done"),
            _ => Reply::error(status, said),
        });
        let run = agent(&model, "mock", &format!("retries: 1, {SPARES}")).fire("a", "go");
        assert_eq!(output(&run), "done");
        assert_eq!(models(&model), tried);
        let usage = json!({"model_calls": tried.len(), "input_tokens": 10, "output_tokens": 5});
        assert_eq!(run["usage"], usage);
        assert_has(run["warnings"][1].clone(), "fell back on ollama/third");
    }
}

#[test]
fn when_every_model_fails_so_does_the_step_and_a_new_fire_begins_with_the_first() {
    let model = Model::new(|request| match request.index {
        ..3 => Reply::error(400, &format!("refusal {}", request.index)),
        _ => Reply::text("done"),
    });
    let project = agent(&model, "mock", SPARES);
    assert_has(project.json(&["fire", "a", "go"], 1)["error"].clone(), "refusal 2");
    assert_eq!(output(&project.fire("a", "go")), "done");
    assert_eq!(models(&model), ["m", "second", "third", "m"]);
}

#[test]
fn a_fallback_takes_over_the_conversation_without_the_other_models_opaque_fields() {
    let signed = |mark: &str| {
        let call = json!({"id": mark, "function": {"name": "echo", "arguments": "{}"}, "extra_content": {"signature": format!("{mark}-signed")}});
        let message = json!({"reasoning_content": format!("{mark}-thought"), "tool_calls": [call]});
        Reply::json(200, json!({"choices": [{"message": message}]}))
    };
    let model = Model::new(move |request| match request.index {
        0 => signed("own"),
        1 => Reply::error(401, "bad key"),
        2 => signed("spare"),
        3 => never(),
        _ => Reply::text("done"),
    });
    let project = agent(&model, "mock", &format!("tools: [echo], {SPARES}"));
    let first = project.start(&["fire", "a", "go"]);
    model.wait_for_calls(4);
    first.kill();
    assert_eq!(output(&project.fire("a", "go")), "done");
    assert_eq!(models(&model), ["m", "m", "second", "second", "second"]);
    let sent = |at: usize| {
        let body = model.requests()[at].body.to_string();
        ["own-thought", "own-signed", "spare-thought", "spare-signed"]
            .map(|mark| body.contains(mark))
    };
    assert_eq!([sent(1), sent(4)], [[true, true, false, false], [false, false, true, true]]);
    assert_eq!(model.requests()[4].said_by("tool"), ["{}", "{}"]);
}

/// With the usual 10 tokens in and 5 out, a call to `m` costs 1 and one to `second` 0.02.
fn priced(model: &Model, keys: &str, cost: f64) -> String {
    format!(
        "providers:
  paid:
    kind: openai
    base_url: {}/v1
    prices: {{m: {{input: 0, output: 200000}}, second: {{input: 1000, output: 2000}}}}
tools: [{{id: echo, command: [cat], idempotent: true}}]
agents: [{{id: a, provider: paid, tools: [echo], sampling: {{max_tokens: 5}}, {keys}}}]
workflows: [{{id: job, entry_point: a, budget: {{cost: {cost}}}}}]",
        model.url()
    )
}

/// Answers at its fifth turn.
fn busy(request: &Request) -> Reply {
    match request.said_by("tool").len() {
        4 => Reply::text("done"),
        turn => Reply::calls(&[("echo", json!({"n": turn}))]),
    }
}

#[test]
fn each_call_costs_what_its_own_model_charges_for_a_million_tokens() {
    let model = Model::new(|request| match request.index {
        1 => Reply::error(401, "bad key"),
        _ => busy(request),
    });
    let keys = "model: m, fallback: [{provider: paid, model: second}]";
    let run = Project::new(&priced(&model, keys, 10.0)).fire("job", "go");
    assert_eq!([&run["usage"]["cost"], &run["nodes"]["a"]["usage"]["cost"]], [1.08, 1.08]);
}

#[test]
fn a_cost_budget_needs_a_price_for_every_model_that_may_be_called() {
    let model = Model::new(busy);
    for keys in ["model: other", "model: m, fallback: [{provider: paid, model: other}]"] {
        let project = Project::new(&priced(&model, keys, 1.0));
        for args in [&["check"][..], &["fire", "job", "go"]] {
            let refused = project.run(args).expect(2);
            assert_has(refused.stdout + &refused.stderr, "`other` has no price");
        }
    }
    assert_eq!(model.calls(), 0);
}

#[test]
fn a_cost_budget_stops_the_run_and_neither_a_kill_nor_a_new_fire_resets_it() {
    let model = Model::new(|request| if request.index == 1 { never() } else { busy(request) });
    let project = Project::new(&priced(&model, "model: m", 3.5));
    let first = project.start(&["fire", "job", "go"]);
    model.wait_for_calls(2);
    first.kill();
    for _ in 0..2 {
        let run = project.fire("job", "go");
        assert_has(failure(&run, "BUDGET_EXCEEDED"), "cost of 3.5");
        // The call that was cut off stays charged.
        assert_eq!((model.calls(), &run["usage"]["cost"]), (3, &json!(2.0)));
    }
    project.write("workflows/main.yaml", priced(&model, "model: m", 6.0));
    let run = project.fire("job", "go");
    assert_eq!((output(&run), &run["usage"]["cost"]), (&json!("done"), &json!(5.0)));
}
