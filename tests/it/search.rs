//! Methods over a state: preconditions, effects, backtracking, `for_each`, open methods and learning.

use crate::coordinator::{column, plain, planner, request_for, task, work};
use crate::htn::{offline, staffed};
use crate::providers::{failure, output};
use crate::support::*;
use serde_json::{Value, json};

#[track_caller]
fn titles(project: &Project, goal: &str, input: Value) -> Value {
    let plan = project.json(&["plan", "chief", goal, "--input", &input.to_string()], 0);
    plan["tasks"].as_array().unwrap().iter().map(|task| task["title"].clone()).collect()
}

#[test]
fn a_failed_precondition_goes_back_to_the_latest_choice_and_undoes_its_effects() {
    let project = offline(
        r#"state: {cash: "{{ input.cash }}"}
methods:
  - task: trip
    goal: go
    subtasks:
      - {task: travel}
      - {title: "dine with {{ state.cash }}, tipped {{ state.tipped | default(false) }}", command: "true", when: state.cash >= 10}
  - task: travel
    when: input.hurry
    subtasks: [{title: fly, command: "true"}]
  - task: travel
    subtasks: [{title: taxi, command: "true", sets: {cash: "{{ state.cash - 20 }}", tipped: "{{ state.cash > 0 }}"}}]
  - task: travel
    when: not state.tipped
    subtasks: [{title: walk, command: "true"}]"#,
    );
    for (input, expected) in [
        (json!({"cash": 10, "hurry": true}), ["fly", "dine with 10, tipped false"]),
        (json!({"cash": 30}), ["taxi", "dine with 10, tipped true"]),
        (json!({"cash": 25}), ["walk", "dine with 25, tipped false"]),
    ] {
        assert_eq!(titles(&project, "go", input), json!(expected));
    }
    let run = project.json(&["fire", "chief", "go", "--input", r#"{"cash": 5}"#], 1);
    for reason in ["`trip`", "state.cash >= 10", "method 1 of `travel`", "input.hurry"] {
        assert_has(failure(&run, "HTN_NO_PLAN"), reason);
    }
}

#[test]
fn recursion_ends_by_a_precondition_and_values_keep_their_types() {
    let project = offline(
        r#"methods:
  - {task: root, goal: go, subtasks: [{task: each, with: {rest: "{{ input.items }}"}}]}
  - task: each
    when: rest
    subtasks:
      - {title: "{{ rest[0].n + 1 }}!", command: "true"}
      - {task: each, with: {rest: "{{ rest[1:] }}"}}
  - {task: each, subtasks: []}"#,
    );
    assert_eq!(titles(&project, "go", json!({"items": [{"n": 1}, {"n": 7}]})), json!(["2!", "8!"]));
}

#[test]
fn a_search_without_end_is_a_limit_and_not_a_missing_plan() {
    let project = offline(
        r#"methods:
  - task: root
    goal: go
    subtasks: [{task: choose, for_each: range(60)}, {command: "true", when: "false"}]
  - {task: choose, subtasks: []}
  - {task: choose, subtasks: []}"#,
    );
    assert_has(failure(&project.fire("chief", "go"), "HTN_LIMIT"), "moves");
}

#[test]
fn each_item_is_a_task_and_an_auction_of_its_own() {
    let model = Model::new(work);
    let methods = r#"methods:
  - {task: root, goal: go, subtasks: [{do: "read {{ item }}", for_each: "['a', 'b']"}]}"#;
    let run = staffed(&model, methods).fire("w", "go");
    assert_eq!(column(&run, "output"), json!(["did read a", "did read b"]));
    assert_eq!(column(&run, "assignee"), json!(["editor", "editor"]));
}

#[test]
fn items_found_at_run_time_are_expanded_with_no_model_and_resume_one_by_one() {
    let project = offline(
        r#"methods:
  - task: root
    goal: go
    subtasks:
      - {id: find, command: cat found, output_schema: {type: object}}
      - {id: each, task: study, for_each: deps.find.topics, with: {topic: "{{ item }}"}, depends_on: [find]}
      - {id: last, command: [./step, last], depends_on: [each]}
  - {task: study, subtasks: [{command: [./step, "{{ topic }}"], idempotent: true}]}"#,
    )
    .with_steps();
    project.write("found", r#"{"topics": ["x", "y"]}"#);
    project.spoil("y");
    assert_eq!(project.fire("chief", "go")["status"], "partial");
    project.mend("y");
    let run = project.fire("chief", "go");
    let last = column(&run, "output").as_array().unwrap().last().unwrap().clone();
    for part in ["last(", "x(", "y("] {
        assert_has(last.clone(), part);
    }
    assert_eq!((output(&run).is_string(), project.calls(["x", "y", "last"])), (true, [1, 2, 1]));

    project.write("found", r#"{"topics": []}"#);
    output(&project.fire("chief", "go"));
    project.write("found", r#"{"topics": "x"}"#);
    assert_has(column(&project.fire("chief", "go"), "error"), "needs a list");
}

const OPEN: &str = r#"methods:
  - task: root
    goal: "study {topic}"
    subtasks: [{task: dig, description: "Dig into {{ topic }}."}, {task: weigh, description: "Weigh {{ topic }}."}]
  - {task: dig, when: "topic == 'tea'", subtasks: [{do: brew}]}
  - {task: dig, open: true}"#;

#[test]
fn an_open_method_hands_its_task_to_the_model_and_check_lists_the_frontiers() {
    let model = planner(plain(&["x"]));
    let project = staffed(&model, OPEN);
    assert_eq!(column(&project.fire("w", "study tea"), "title"), json!(["brew", "x"]));
    assert_eq!(column(&project.fire("w", "study rye"), "title"), json!(["x", "x"]));
    assert_eq!(model.count(|request| request.user().ends_with("Dig into rye.")), 1);
    let checked = project.run(&["check"]).expect(0);
    for part in ["m.yaml", "dig", "weigh"] {
        assert_has(format!("{}{}", checked.stdout, checked.stderr), part);
    }
}

#[test]
fn what_is_learned_from_a_run_plans_the_next_subject_with_no_model() {
    let model = planner(json!([
        task("Find facts on solar panels", json!({"tools": ["saw"], "priority": 1})),
        task(
            "Check {{ it }}",
            json!({"depends_on": ["Find facts on solar panels"], "assignee": "editor"})
        ),
    ]));
    let project = Project::with_model(
        &model,
        "tools: [{id: saw, command: 'true'}]
agents:
  - {id: chief, role: coordinator, provider: mock, model: m, workers: [editor], htn_methods_file: methods}
  - {id: editor, role: worker, tools: [saw]}",
    );
    project.write("methods/.keep", "");
    output(&project.fire("chief", "Write a report on solar panels."));
    project.write("methods/learned.yaml", project.run(&["learn", "last"]).expect(0).stdout);
    let run = project.fire("chief", "Write a report on wind farms.");
    assert_eq!(column(&run, "title"), json!(["Find facts on wind farms", "Check {{ it }}"]));
    assert_eq!(column(&run, "depends_on"), json!([[], ["t1"]]));
    assert_eq!(column(&run, "tools"), json!([["saw"], []]));
    assert_has(column(&run, "description")[1].clone(), "wind farms");
    assert_eq!(model.count(Request::is_planning), 1);
    let nothing = project.run(&["learn", "last"]);
    assert_eq!((nothing.stdout.as_str(), nothing.code == Some(0)), ("", false));
    assert_has(nothing.stderr, "nothing to learn");
}

#[test]
fn a_frontier_is_learned_as_a_method_for_its_task() {
    let model = planner(plain(&["Price rye"]));
    let root = r#"methods:
  - {task: root, goal: "study {topic}", subtasks: [{task: weigh, with: {other: rye}, description: "Weigh {{ topic }}."}]}"#;
    let project = staffed(&model, root);
    output(&project.fire("w", "study rye"));
    let learned = project.run(&["learn", "last"]).expect(0).stdout;
    project.write(
        "methods/m.yaml",
        format!("{root}\n{}", learned.split_once("methods:\n").unwrap().1),
    );
    output(&project.fire("w", "study oats"));
    assert_eq!(request_for(&model, "Price oats").user(), "Price oats");
    assert_eq!(model.count(Request::is_planning), 1);
}

#[test]
fn null_is_a_value_among_facts_and_parameters() {
    let project = offline(
        r#"state: {held: a, free: null}
methods:
  - {task: root, goal: go, subtasks: [{task: show, with: {x: null}}]}
  - task: show
    subtasks:
      - {title: drop, command: "true", sets: {held: null}}
      - {title: "{{ [state.held is none, state.free is none, x is none] }}", command: "true"}"#,
    );
    assert_eq!(titles(&project, "go", json!({})), json!(["drop", "[true,true,true]"]));
}

#[test]
fn a_precondition_that_reckons_with_a_missing_fact_fails() {
    let project = offline(
        "methods:
  - {task: root, goal: go, when: state.n + 1 > 0, subtasks: [{title: first, command: 'true'}]}
  - {task: root, subtasks: [{title: second, command: 'true'}]}",
    );
    assert_eq!(titles(&project, "go", json!({})), json!(["second"]));
}
