//! Planning by methods.

use crate::coordinator::{column, request_for, work};
use crate::providers::{failure, output};
use crate::support::*;
use serde_json::json;

/// `chief` has no model.
pub fn offline(methods: &str) -> Project {
    let project =
        Project::new("agents: [{id: chief, role: coordinator, htn_methods_file: methods/m.yaml}]");
    project.write("methods/m.yaml", methods);
    project
}

pub fn staffed(model: &Model, methods: &str) -> Project {
    let project = Project::with_model(
        model,
        "
tools: [{id: saw, command: 'true'}]
agents:
  - {id: chief, role: coordinator, provider: mock, model: m, coordinator: {synthesis: join}}
  - {id: editor, role: worker}
workflows: [{id: w, entry_point: chief, agents: [editor], htn_methods_file: methods/m.yaml}]",
    );
    project.write("methods/m.yaml", methods);
    project
}

#[test]
fn the_first_pattern_that_matches_binds_its_parameters_case_aside() {
    let project = offline(
        r#"methods:
  - {task: pair, goal: "compare {a} with {b}", subtasks: [{id: pair, command: [printf, "%s/%s", "{{ a }}", "{{ b }}"]}]}
  - {task: one, goal: "compare {a}", subtasks: [{title: "On {{ a }}", command: [printf, "%s", "{{ goal }}"]}]}
  - {task: sum, goal: "1+1 (really)?", subtasks: [{command: printf 2}]}"#,
    );
    for (goal, answer) in [
        ("COMPARE  Green Tea with {{ 7 * 7 }} $(x)", "## pair\n\nGreen Tea/{{ 7 * 7 }} $(x)"),
        ("compare tea", "## On tea\n\ncompare tea"),
        ("1+1 (really)?", "## printf 2\n\n2"),
    ] {
        let run = project.fire("chief", goal);
        assert_eq!(output(&run), answer);
        assert_eq!(run["nodes"]["chief"]["route"], "htn");
    }
    assert_has(failure(&project.fire("chief", "11 really"), "HTN_NO_PLAN"), "compare {a} with {b}");
}

#[test]
fn a_parameter_that_is_one_expression_keeps_its_type() {
    let project = offline(
        r#"methods:
  - {task: root, goal: go, subtasks: [{task: inner, with: {n: "{{ input.n }}", all: ["{{ input.n }}", "n{{ input.n }}"]}}]}
  - {task: inner, subtasks: [{id: t, command: [printf, "%s %s", "{{ n + 1 }}", "{{ all[1] }}"]}]}"#,
    );
    let run = project.run(&["--json", "fire", "chief", "go", "--input", r#"{"n": 2}"#]).json();
    assert_eq!(output(&run), "## t\n\n3 n2");
    assert_has(failure(&project.fire("chief", "go"), "TEMPLATE_ERROR"), "method for `root`");
}

#[test]
fn depending_on_a_compound_task_means_receiving_its_last_primitives() {
    let model = Model::new(work);
    let project = staffed(
        &model,
        r#"methods:
  - task: compare
    goal: "compare {a} with {b}"
    subtasks:
      - {id: verdict, do: Weigh them., assignee: editor, depends_on: [left, right]}
      - {id: left, task: study, with: {topic: "{{ a }}"}}
      - {id: right, task: study, with: {topic: "{{ b }}"}, depends_on: [left]}
  - task: study
    ordered: true
    subtasks: [{do: "Find {{ topic }}", tools: [saw]}, {do: "Judge {{ topic }}", title: Judgement}]"#,
    );
    let run = project.fire("w", "compare tea with rum");
    assert_eq!(
        column(&run, "title"),
        json!(["verdict", "Find tea", "Judgement", "Find rum", "Judgement"])
    );
    assert_eq!(column(&run, "depends_on"), json!([["t3", "t5"], [], ["t2"], ["t3"], ["t4"]]));
    assert_eq!(
        request_for(&model, "Weigh").user(),
        "Weigh them.\n\n## Judgement\n\ndid Judge tea\n\n## Judgement\n\ndid Judge rum"
    );
    assert_eq!(request_for(&model, "Find tea").body["tools"][0]["function"]["name"], "saw");
    assert_eq!(model.calls(), 5);
}

#[test]
fn subtasks_run_together_unless_ordered_and_commands_pipe() {
    let project = offline(
        r#"methods:
  - task: root
    goal: go
    subtasks:
      - {id: p, command: "touch p; until [ -e q ]; do sleep 0.01; done"}
      - {id: q, command: "touch q; until [ -e p ]; do sleep 0.01; done"}
      - {task: pipe}
  - {task: pipe, ordered: true, subtasks: [{command: printf $WORD, env: {WORD: tea}}, {command: tr a-z A-Z}]}"#,
    );
    assert_eq!(column(&project.fire("chief", "go"), "output"), json!(["", "", "tea", "TEA"]));
}

#[test]
fn a_primitive_takes_retries_a_timeout_and_an_output_schema() {
    let project = offline(
        r#"methods:
  - task: root
    goal: go
    subtasks:
      - {command: "[ -e tried ] || { touch tried; exit 1; }", retries: 1}
      - {command: sleep 200, timeout: 50ms}
      - {command: "echo {}", output_schema: {required: [n]}}"#,
    );
    let run = project.fire("chief", "go");
    let errors = column(&run, "error");
    assert_eq!(run["status"], "partial");
    assert_eq!(
        json!([errors[0], errors[1]["code"], errors[2]["code"]]),
        json!([null, "TIMEOUT", "OUTPUT_INVALID"])
    );
}

const FRONTIERS: &str = r#"methods:
  - task: root
    goal: "assess {topic}"
    subtasks:
      - {id: known, command: touch started}
      - {id: pros, task: pros, description: "Pros of {{ topic }}"}
      - {id: cons, task: cons, description: "Cons of {{ topic }}"}
      - {id: verdict, do: Decide., depends_on: [pros, cons]}"#;

#[test]
fn the_model_plans_every_frontier_at_once_knowing_the_goal() {
    let gate = Gate::default();
    let held = gate.clone();
    let model = Model::new(move |request| {
        if !request.is_planning() {
            return work(request);
        }
        held.wait();
        Reply::text(
            json!([{"title": "a", "description": "list"}, {"title": "b", "description": "rank", "depends_on": ["a"]}]),
        )
    });
    let project = staffed(&model, FRONTIERS);
    let fired = project.start(&["--json", "fire", "w", "assess tea"]);
    model.wait_for_calls(2);
    gate.open();
    let run = fired.finish().json();
    assert_has(output(&run).clone(), "did Decide.");
    assert_eq!(column(&run, "depends_on"), json!([[], [], ["t2"], [], ["t4"], ["t3", "t5"]]));
    for (part, calls) in [("assess tea", 2), ("Pros of tea", 1), ("Cons of tea", 1)] {
        assert_eq!(
            model.count(|request| request.is_planning() && request.user().contains(part)),
            calls
        );
    }
}

#[test]
fn no_task_starts_while_a_frontier_has_no_good_plan() {
    let model = Model::new(|_| {
        Reply::text(json!([{"title": "a", "description": "d", "assignee": "ghost"}]))
    });
    for (project, target, code) in [
        (staffed(&model, FRONTIERS), "w", "INVALID_ASSIGNEE"),
        (offline(FRONTIERS), "chief", "HTN_NO_PLAN"),
    ] {
        let run = project.fire(target, "assess tea");
        failure(&run, code);
        assert_eq!(column(&run, "id"), json!([]));
        assert!(!project.path("started").exists());
    }
}

#[test]
fn a_goal_that_no_root_matches_is_one_frontier() {
    let model = Model::new(|request| match request.is_planning() {
        true => Reply::text(json!([{"title": "all", "description": request.user()}])),
        false => work(request),
    });
    assert_eq!(
        output(&staffed(&model, FRONTIERS).fire("w", "something else")),
        "## all\n\ndid something else"
    );
}

/// Methods `t0` to `t{levels}`, each with `width` subtasks of the next.
fn tower(levels: usize, width: usize) -> String {
    let method = |at| json!({"task": format!("t{at}"), "goal": (at == 0).then_some("go"), "subtasks": vec![json!({"task": format!("t{}", at + 1)}); width]});
    let last = json!({"task": format!("t{levels}"), "subtasks": [{"id": "leaf", "command": "printf deep"}]});
    json!({"methods": (0..levels).map(method).chain([last]).collect::<Vec<_>>()}).to_string()
}

#[test]
fn methods_may_nest_a_thousand_deep() {
    assert_eq!(output(&offline(&tower(999, 1)).fire("chief", "go")), "## leaf\n\ndeep");
}

#[test]
fn a_plan_past_a_limit_is_refused_before_any_task_starts() {
    let itself = |subtasks| format!("methods: [{{task: again, goal: go, subtasks: [{subtasks}]}}]");
    for (methods, limit) in [
        (itself("{command: 'true'}, {task: again}"), "limit of 1000;"),
        (itself("{task: again}, {task: again}"), "limit of 1000;"),
        (tower(1000, 1), "limit of 1000;"),
        (tower(3, 50), "limit of 100000 tasks"),
    ] {
        let run = offline(&methods).fire("chief", "go");
        assert_has(failure(&run, "HTN_LIMIT"), limit);
        assert!(run["nodes"]["chief"]["tasks"].as_array().is_none_or(Vec::is_empty));
    }
}

#[test]
fn priority_orders_primitives() {
    let project = offline(
        "methods: [{task: r, goal: go, subtasks: [{command: echo a >> log}, {command: echo b >> log, priority: 1}]}]",
    );
    let chief = "agents: [{id: chief, role: coordinator, htn_methods_file: methods/m.yaml, coordinator: {max_parallel: 1}}]";
    project.write("workflows/main.yaml", chief);
    output(&project.fire("chief", "go"));
    assert_eq!(project.read("log"), "b\na\n");
}
