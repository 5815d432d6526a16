//! `lattice rerun`: a new run that keeps what is unchanged.

use crate::support::*;
use serde_json::{Value, json};

/// n0 → n1 → n2 → n3 → n4, and n0 → n5 → … → n9. Each node's system prompt is its id.
fn ten_nodes(edit: &str) -> String {
    let nodes = (0..10).map(|at| {
        let needs = match at {
            0 => json!([]),
            5 => json!(["n0"]),
            _ => json!([format!("n{}", at - 1)]),
        };
        let prompt = format!("n{at}{}", if at == 2 { edit } else { "" });
        json!({"id": format!("n{at}"), "system_prompt": prompt, "depends_on": needs})
    });
    json!({"defaults": {"provider": "mock", "model": "m"}, "agents": nodes.collect::<Value>()})
        .to_string()
}

/// Answers with its system prompt, so a change reaches one node further and no more.
fn parrot() -> Model {
    Model::new(|request| Reply::text(request.system()))
}

fn called_since(model: &Model, since: usize) -> Vec<String> {
    model.requests()[since..].iter().map(|request| request.system().to_owned()).collect()
}

#[test]
fn after_one_edit_only_that_node_and_what_its_output_changes_are_called() {
    let model = parrot();
    let project = Project::with_model(&model, &ten_nodes(""));
    let first = project.fire("n0", "go");
    project.write("workflows/main.yaml", ten_nodes(" edited"));
    let again = project.json(&["rerun", "last"], 0);
    assert_eq!(called_since(&model, 10), ["n2 edited", "n3"]);
    assert_ne!(again["id"], first["id"]);
    assert_eq!((&again["rerun_of"], &again["output"]), (&first["id"], &first["output"]));
    assert_eq!(again["usage"], json!({"model_calls": 2, "input_tokens": 20, "output_tokens": 10}));
    assert_eq!(again["nodes"]["n4"]["reused"], true);
    assert_eq!(project.json(&["show", "last"], 0)["id"], again["id"]);
    assert_eq!(project.json(&["show", id_of(&first)], 0)["nodes"]["n2"]["output"], "n2");
}

#[test]
fn from_runs_a_node_and_what_follows_it_and_a_wrong_name_is_refused() {
    let model = parrot();
    let project = Project::with_model(&model, &ten_nodes(""));
    project.fire("n0", "go");
    project.json(&["rerun", "last", "--from", "n7"], 0);
    assert_eq!(called_since(&model, 10), ["n7", "n8", "n9"]);
    let refused = project.run(&["rerun", "last", "--from", "n77"]).expect(2);
    assert_has(refused.stderr, "has no node `n77`; did you mean `n7`?");
    assert_eq!(project.json(&["runs"], 0).as_array().unwrap().len(), 2);
}

#[test]
fn kept_steps_cost_no_budget() {
    let model = parrot();
    let project = Project::with_model(&model, &ten_nodes(""));
    project.write("workflows/all.yaml", "workflows: [{id: all, entry_point: n0}]");
    project.fire("all", "go");
    let tight = "workflows: [{id: all, entry_point: n0, budget: {model_calls: 1}}]";
    project.write("workflows/all.yaml", tight);
    assert_eq!(project.json(&["rerun", "last", "--from", "n9"], 0)["status"], "completed");
}

#[test]
fn a_rerun_outlives_the_run_it_repeats_and_redoes_a_side_effect_unasked_after_a_crash() {
    let project = Project::new(CHAIN).with_steps();
    let daemon = project.serve(&["--retain", "1s"]);
    let first = daemon.fire("a", "go");
    project.hold("b");
    let (status, again) = daemon.post("/v1/runs/last/rerun", json!({"from": "b"}));
    assert_eq!(status, 202, "{again}");
    project.wait_for_calls("b", 2);
    let (status, refusal) = daemon.post("/v1/runs/last/rerun", json!({}));
    assert_eq!((status, &refusal["error"]["code"]), (409, &json!("CONFLICT")));
    wait_until("the first run is pruned", || daemon.runs().len() == 1);
    daemon.kill();
    project.release("b");
    let daemon = project.serve(&[]);
    let ended = daemon.settled(&again);
    assert_eq!((&ended["status"], &ended["output"]), (&json!("completed"), &first["output"]));
    assert_eq!(project.calls(["a", "b", "c"]), [1, 3, 2]);
    let bodiless = daemon.request(reqwest::Method::POST, "/v1/runs/last/rerun?wait=true");
    let (status, last) = Daemon::send(bodiless);
    assert_eq!((status, &last["output"]), (200, &first["output"]));
    assert_eq!(project.calls(["a", "b", "c"]), [1, 3, 2]);
}

#[test]
fn a_rerun_that_fails_passes_on_the_work_that_it_did_not_reach() {
    let project = Project::new(CHAIN).with_steps();
    project.fire("a", "go");
    project.write("workflows/main.yaml", CHAIN.replace("[./step, a]", "[./step, a, typo]"));
    project.spoil("a");
    project.json(&["rerun", "last"], 1);
    project.write("workflows/main.yaml", CHAIN);
    assert_eq!(project.json(&["rerun", "last"], 0)["output"], "c(b(a(go)))");
    assert_eq!(project.calls(["a", "b", "c"]), [2, 1, 1]);
}

#[test]
fn a_kept_step_keeps_its_approval_and_its_event_and_publishes_nothing_again() {
    let yaml = "agents:
  - {id: a, command: [./step, a], approval: true, emits: [done]}
  - {id: paid, depends_on: [a], wait_for: {event: paid}}
  - {id: c, command: [./step, c], depends_on: [paid]}
  - {id: after, command: [./step, after], reacts_to: [done]}
";
    let project = Project::new(yaml).with_steps();
    let first = project.json(&["fire", "a", "go"], 3);
    project.json(&["approve", id_of(&first)], 3);
    project.run(&["emit", "paid", "ten"]).expect(0);
    for _ in 0..2 {
        let again = project.json(&["rerun", "last", "--from", "c"], 0);
        assert_eq!(
            (&again["output"], &again["nodes"]["paid"]["reused"]),
            (&json!("c(ten)"), &json!(true))
        );
    }
    assert_eq!(project.calls(["a", "c", "after"]), [1, 3, 1]);
    let anew = project.json(&["rerun", "last", "--from", "a"], 3);
    assert_eq!(anew["decisions"][0]["kind"], "approval");
}

#[test]
fn a_plan_and_its_tasks_are_kept() {
    let model = Model::new(|request| match request.is_planning() {
        true => Reply::text(
            json!([{"title": "one", "description": "first", "assignee": "w"}, {"title": "two", "description": "second", "assignee": "v"}]),
        ),
        false => Reply::text(request.system().len()),
    });
    let yaml = "defaults: {provider: mock, model: m}
agents:
  - {id: chief, role: coordinator, workers: [w, v], coordinator: {mode: team}}
  - {id: w, role: worker, system_prompt: w}
  - {id: v, role: worker, system_prompt: v}
";
    let project = Project::with_model(&model, yaml);
    project.fire("chief", "go");
    assert_eq!(project.json(&["rerun", "last"], 0)["usage"]["model_calls"], 0);
    project.write("workflows/main.yaml", yaml.replace("system_prompt: v", "system_prompt: u"));
    project.json(&["rerun", "last"], 0);
    assert_eq!(called_since(&model, 4), ["u"]);
}

#[test]
fn a_rerun_of_a_rerun_is_no_larger() {
    let project = Project::new(CHAIN).with_steps();
    project.fire("a", "go");
    let reruns = [(); 3].map(|()| project.json(&["rerun", "last"], 0));
    let export = project.run(&["export"]).expect(0).stdout;
    let sizes = reruns.map(|run| {
        let start = format!(r#"{{"kind":"journal","run":"{}""#, id_of(&run));
        export.lines().filter(|line| line.starts_with(&start)).map(str::len).sum::<usize>()
    });
    assert!(sizes[0] > 0 && sizes == [sizes[0]; 3], "{sizes:?}");
}
