//! Repairing a plan after a task has failed, and leaving nothing behind however a team ends.

use crate::commands::{STUBBORN, child_of, wait_until_gone};
use crate::coordinator::{column, request_for, task, team, with, work};
use crate::htn::offline;
use crate::providers::{failure, output};
use crate::support::*;
use serde_json::{Value, json};

/// `first` → `second` → `third`, where `second` is given to `bad`, whose model refuses everything.
fn mended_by(patch: Value, limits: Value) -> (Model, Project) {
    let plan = json!([
        task("first", json!({"assignee": "good"})),
        task("second", json!({"assignee": "bad", "depends_on": ["first"]})),
        task("third", json!({"assignee": "good", "depends_on": ["second"]})),
    ]);
    let model = Model::new(move |request| match request.body["model"].as_str() {
        Some("broken") => Reply::error(400, "it broke"),
        Some("mender") => Reply::text(&patch),
        _ if request.is_planning() => Reply::text(&plan),
        _ => work(request),
    });
    let keys = json!({"coordinator": {"recovery": with(json!({"replanner": "mender"}), limits)}});
    let project = team(
        &model,
        keys,
        json!([{"id": "good"}, {"id": "bad", "provider": "mock", "model": "broken"}]),
    );
    let mender = "agents: [{id: mender, role: worker, provider: mock, model: mender}]";
    project.write("workflows/mender.yaml", mender);
    (model, project)
}

fn consultations(model: &Model) -> usize {
    model.count(|request| request.body["model"] == "mender")
}

#[test]
fn a_replanner_reassigns_replaces_and_adds_before_dependents_are_skipped() {
    let spare = task("spare", json!({"task": "t2", "assignee": "good"}));
    for (patch, third) in [
        (
            json!({"reassign": [{"task": "t2", "assignee": "good"}]}),
            "third\n\n## second\n\ndid second",
        ),
        (json!({"replace": [spare]}), "third\n\n## spare\n\ndid spare"),
        (
            json!({"add": [task("extra", json!({"assignee": "good"}))],
                   "replace": [spare, task("third again", json!({"task": "t3", "assignee": "good", "depends_on": ["extra"]}))]}),
            "third again\n\n## extra\n\ndid extra",
        ),
    ] {
        let (model, project) = mended_by(patch, json!({}));
        assert_eq!(output(&project.fire("chief", "go")), "the answer");
        assert_eq!(request_for(&model, "third").user(), third);
        assert_has(request_for(&model, "A task in the team's plan").user(), "it broke");
        assert_eq!(
            (consultations(&model), model.count(|request| request.user() == "first")),
            (1, 1)
        );
    }
}

#[test]
fn a_patch_with_any_fault_changes_nothing() {
    let good = json!([{"task": "t2", "assignee": "good"}]);
    for (keys, fault) in [
        (json!({"add": [task("x", json!({"assignee": "nobody"}))]}), "INVALID_ASSIGNEE"),
        (json!({"add": [task("x", json!({"depends_on": ["x"]}))]}), "INVALID_TASK_DEPENDENCIES"),
        (json!({"add": [task("x", json!({"tools": ["shell"]}))]}), "INVALID_TASK_REQUIREMENTS"),
        (json!({"add": [task("x", json!({})), task("y", json!({}))]}), "max_added_tasks"),
        (json!({"replace": [task("x", json!({"task": "t1"}))]}), "already started"),
        (json!({"remove": ["t3"]}), "COORDINATOR_PLAN_INVALID"),
    ] {
        let (_model, project) =
            mended_by(with(json!({"reassign": good}), keys), json!({"max_added_tasks": 2}));
        let run = project.fire("chief", "go");
        assert_eq!(column(&run, "status"), json!(["completed", "failed", "skipped"]));
        assert_has(run["warnings"].clone(), fault);
    }
}

#[test]
fn revisions_are_bounded() {
    let patch = json!({"replace": [task("second", json!({"task": "second", "assignee": "bad"}))]});
    let (model, project) = mended_by(patch, json!({"max_revisions": 2}));
    let run = project.fire("chief", "go");
    assert_eq!((&run["status"], consultations(&model)), (&json!("partial"), 2));
    assert_eq!(model.count(|request| request.body["model"] == "broken"), 3);
}

#[test]
fn a_command_may_replan_and_its_patch_outlives_a_crash() {
    let (_model, project) = mended_by(json!({}), json!({}));
    let patch = json!({"reassign": [{"task": "t2", "assignee": "good"}]});
    project.script("mend", &format!("cat >> seen; echo '{patch}'"));
    project.write(
        "workflows/mender.yaml",
        "agents:
  - {id: mender, role: worker, command: [./mend]}
  - {id: z, command: [./step, z], depends_on: [chief], idempotent: true}",
    );
    let project = project.with_steps();
    project.hold("z");
    let running = project.start(&["fire", "chief", "go"]);
    project.wait_for_calls("z", 1);
    running.kill();
    project.release("z");
    assert_eq!(output(&project.fire("chief", "go")), "z(the answer)");
    let seen: Value = serde_json::from_str(&project.read("seen")).unwrap();
    assert_eq!(seen["failed"]["id"], "t2");
}

#[test]
fn the_next_method_is_tried_and_finished_steps_are_kept() {
    let project = offline(
        "methods:
  - task: root
    goal: go
    ordered: true
    subtasks: [{command: [./step, before]}, {task: fetch}, {id: after, command: [./step, after]}]
  - {task: fetch, ordered: true, subtasks: [{command: [./step, login]}, {command: [./step, near]}]}
  - {task: fetch, ordered: true, subtasks: [{command: [./step, login]}, {command: [./step, far]}]}",
    )
    .with_steps();
    project.spoil("near");
    assert_eq!(project.fire("chief", "go")["status"], "partial");
    project.write("next.yaml", "coordinator: {recovery: {next_method: true}}");
    let fire = |code| project.json(&["fire", "chief", "go", "--coordinator", "next.yaml"], code);
    assert_has(output(&fire(0)).clone(), "after(far(login(before(");
    assert_eq!(project.calls(["before", "login", "near", "far", "after"]), [2, 2, 2, 1, 1]);
    project.spoil("far");
    assert_eq!(fire(1)["status"], "partial");
    assert_eq!(project.calls(["near", "far", "after"]), [3, 2, 1]);
}

#[test]
fn however_a_team_ends_no_process_is_left() {
    let wait = format!("{STUBBORN}; wait");
    let after_child = "while [ ! -s child ]; do sleep 0.02; done";
    for (end, keys, first, second) in [
        ("completed", json!({}), STUBBORN, "true".to_owned()),
        (
            "COMMAND_FAILED",
            json!({"coordinator": {"on_task_failure": "fail"}}),
            &wait,
            format!("{after_child}; false"),
        ),
        ("TIMEOUT", json!({"timeout": "2s"}), &wait, "true".into()),
        ("cancelled", json!({}), &wait, "true".into()),
        ("BUDGET_EXCEEDED", json!({}), &format!("{STUBBORN}; sleep 1"), after_child.into()),
    ] {
        let model = Model::new(work);
        let project =
            team(&model, with(json!({"htn_methods_file": "methods/m.yaml"}), keys), json!([]));
        let subtasks = json!([{"command": first}, {"id": "second", "command": second}, {"do": "x", "depends_on": ["second"]}]);
        project.write(
            "methods/m.yaml",
            json!({"methods": [{"task": "t", "goal": "go", "subtasks": subtasks}]}).to_string(),
        );
        let tokens = if end == "BUDGET_EXCEEDED" { 1 } else { 100_000 };
        project.write(
            "workflows/w.yaml",
            format!("workflows: [{{id: w, entry_point: chief, budget: {{tokens: {tokens}}}}}]"),
        );
        let daemon = project.serve(&[]);
        let run = daemon.submit("w", "go");
        let child = child_of(&project);
        if end == "cancelled" {
            project.run(&["cancel", "last"]);
        }
        let run = daemon.settled(&run);
        if run["status"] != end {
            failure(&run, end);
        }
        let statuses = column(&run, "status").to_string();
        assert!(!statuses.contains("running") && !statuses.contains("pending"), "{statuses}");
        wait_until_gone(child);
    }
}

#[test]
fn an_item_found_at_run_time_tries_its_next_method_too() {
    let project = offline(
        r#"methods:
  - task: root
    goal: go
    subtasks:
      - {id: list, command: [printf, "x\\ny"]}
      - {id: each, task: fetch, for_each: deps.list | lines, with: {name: "{{ item }}"}}
      - {command: tee gathered, depends_on: [each]}
  - {task: fetch, subtasks: [{command: [./step, "near-{{ name }}"]}]}
  - {task: fetch, subtasks: [{command: [./step, "far-{{ name }}"]}]}"#,
    )
    .with_steps();
    project.spoil("near-x");
    project.write("next.yaml", "recovery: {next_method: true}");
    output(&project.json(&["fire", "chief", "go", "--coordinator", "next.yaml"], 0));
    assert_eq!(project.calls(["near-x", "far-x", "near-y", "far-y"]), [1, 1, 1, 0]);
    let gathered: Vec<String> = serde_json::from_str(&project.read("gathered")).unwrap();
    let names: Vec<_> = gathered.iter().map(|output| output.split('(').next().unwrap()).collect();
    assert_eq!(names, ["far-x", "near-y"]);
}

/// Fires a root whose two methods have these subtasks in order, and which may change its method.
fn second_method(first: &str, second: &str, code: i32) -> (Project, Value) {
    let project = offline(&format!(
        "methods:
  - {{task: root, goal: go, subtasks: [{{task: job}}]}}
  - {{task: job, ordered: true, subtasks: [{first}]}}
  - {{task: job, ordered: true, subtasks: [{second}]}}"
    ));
    project.write(
        "workflows/main.yaml",
        "agents:
  - {id: chief, role: coordinator, htn_methods_file: methods/m.yaml, coordinator: {recovery: {next_method: true}, judges: [no]}}
  - {id: no, role: worker, command: echo no, idempotent: true}",
    );
    let run = project.json(&["fire", "chief", "go"], code);
    (project, run)
}

#[test]
fn a_finished_step_serves_another_method_only_as_the_same_work_on_the_same_input() {
    let (shout, fail) = ("{command: tr a-z A-Z, idempotent: true}", "{command: 'false'}");
    let each =
        |word| format!("{{command: [echo, '{word} {{{{ item }}}}'], for_each: deps.list | lines}}");
    let list = "{id: list, command: echo 1}";
    for (first, second, last) in [
        (format!("{{command: echo v1}}, {shout}"), format!("{{command: echo v2}}, {shout}"), "V2"),
        (format!("{list}, {}", each("zip")), format!("{list}, {}", each("tar")), "tar 1"),
    ] {
        let (project, _) = second_method(
            &format!("{first}, {fail}"),
            &format!("{second}, {{command: tee last}}"),
            0,
        );
        assert_has(project.read("last"), last);
    }
    let (project, _) = second_method(
        &format!("{list}, {fail}"),
        "{command: echo 1, verify: true}, {command: tee last}",
        1,
    );
    assert!(!project.path("last").exists());
}

#[test]
fn a_change_of_method_repeats_no_side_effect_unasked_and_keeps_the_order() {
    let pay = |items| {
        format!(
            "{{id: list, command: seq 3}}, {{command: [sh, -c, 'test $0 != 3 && echo $0 >> paid', '{{{{ item }}}}'], for_each: '(deps.list | lines)[:{items}]'}}"
        )
    };
    let (project, run) = second_method(&pay(3), &pay(2), 0);
    assert_eq!(project.read("paid").lines().count(), 2);
    assert_eq!(output(&run).as_str().unwrap().matches("paid 1").count(), 1);

    let note = |word| format!("{{command: echo {word} | tee -a log}}");
    let second = ["backup", "build", "wipe"].map(note).join(", ");
    let (project, run) =
        second_method(&format!("{}, {{command: 'false'}}", note("build")), &second, 3);
    assert_eq!(
        (&run["decisions"][0]["kind"], project.read("log")),
        (&json!("redo"), "build\nbackup\n".into())
    );
    project.json(&["approve", "last"], 0);
    assert_eq!(project.read("log"), "build\nbackup\nbuild\nwipe\n");
}

#[test]
fn where_a_repair_failed_too_firing_again_tries_the_original() {
    let (project, _) = second_method("{command: cat ok}", "{command: 'false'}", 1);
    project.write("ok", "mended");
    assert_has(output(&project.fire("chief", "go")).clone(), "mended");

    let (model, project) = mended_by(json!({}), json!({}));
    (0..2).for_each(|_| drop(project.fire("chief", "go")));
    assert_eq!(consultations(&model), 2);
}

#[test]
fn a_replacement_faces_the_judges_of_the_task_that_it_replaces() {
    let patch = json!({"replace": [task("again", json!({"task": "t1"}))]});
    let model = Model::new(move |request| match request.user() {
        _ if request.is_planning() => Reply::text(json!([task("first", json!({"verify": true}))])),
        message if message.starts_with("A task in") => Reply::text(&patch),
        _ => work(request),
    });
    let settings = json!({"judges": ["w"], "recovery": {"replanner": "w", "max_revisions": 1}});
    let run =
        team(&model, json!({"coordinator": settings}), json!([{"id": "w"}])).fire("chief", "go");
    assert_eq!(column(&run, "error")[1]["code"], "VERIFICATION_REJECTED");
}
