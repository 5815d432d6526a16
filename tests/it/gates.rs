//! Looking at a plan before it runs: `lattice plan`, `--plan`, `approve_plan` and `plan_ready` hooks.

use crate::coordinator::{column, plain, planner, task, team, with};
use crate::hooks::{answering, set_hooks};
use crate::providers::{failure, output};
use crate::support::*;
use serde_json::{Value, json};

fn pair(model: &Model, settings: Value) -> Project {
    let keys = json!({"coordinator": with(json!({"mode": "auto"}), settings)});
    team(model, keys, json!([{"id": "a", "tools": ["saw"]}, {"id": "b", "capabilities": ["sums"]}]))
}

#[test]
fn a_printed_plan_keeps_every_field_and_runs_with_no_planning_call() {
    let model = planner(json!([
        task("cut", json!({"tools": ["saw"], "priority": 2, "retries": 1})),
        task("add", json!({"depends_on": ["cut"], "requires": {"capabilities": ["sums"]}})),
    ]));
    let project = pair(&model, json!({}));
    let plan = project.json(&["plan", "chief", "hi"], 0);
    let [cut, add] = [&plan["tasks"][0], &plan["tasks"][1]];
    assert_eq!(
        json!([cut["assignee"], cut["tools"], cut["priority"], cut["retries"]]),
        json!(["a", ["saw"], 2, 1])
    );
    assert_eq!(
        json!([add["assignee"], add["depends_on"], add["requires"]["capabilities"]]),
        json!(["b", ["t1"], ["sums"]])
    );
    assert_eq!(model.calls(), 1);

    let printed = project.run(&["plan", "chief", "hi"]).expect(0).stdout;
    project.write("plan.json", format!("\u{feff}{}", printed.replace('\n', "\r\n")));
    let run = project.json(&["fire", "chief", "hi", "--plan", "plan.json"], 0);
    assert_eq!(column(&run, "assignee"), json!(["a", "b"]));
    assert_eq!(column(&run, "output"), json!(["did cut", "did add"]));
    assert_eq!(model.count(Request::is_planning), 2);
    let refused = project.run(&["plan", "chief", "hi", "--mode", "single"]).expect(2);
    assert_has(refused.stderr, "single");
}

#[test]
fn a_bad_plan_file_starts_no_task() {
    let model = planner(plain(&["x"]));
    let project = pair(&model, json!({}));
    for (keys, fault) in [
        (json!({"assignee": "nobody"}), "INVALID_ASSIGNEE"),
        (json!({"depends_on": ["bad"]}), "INVALID_TASK_DEPENDENCIES"),
        (json!({"depends_on": ["nothing"]}), "INVALID_TASK_DEPENDENCIES"),
        (json!({"assignee": "b", "tools": ["saw"]}), "INVALID_TASK_REQUIREMENTS"),
        (json!({"tools": ["shell"]}), "INVALID_TASK_REQUIREMENTS"),
        (json!({"description": " "}), "COORDINATOR_PLAN_INVALID"),
        (json!({"asignee": "a"}), "`assignee`"),
    ] {
        let plan = json!({"tasks": [task("good", json!({})), task("bad", keys)]});
        project.write("plan.json", plan.to_string());
        let fired = project.run(&["fire", "chief", "hi", "--plan", "plan.json"]);
        assert_ne!(fired.code, Some(0));
        assert_has(fired.stderr, fault);
    }
    assert_has(project.run(&["fire", "chief", "hi", "--plan", "none"]).expect(2).stderr, "none");
    assert_eq!(model.calls(), 0);
}

#[test]
fn a_plan_waits_across_a_restart_and_then_runs_as_it_was_shown() {
    let model = Model::new(|request| match request.index {
        0 => Reply::text(plain(&["shown"])),
        _ if request.is_planning() => Reply::text(plain(&["another"])),
        _ => crate::coordinator::work(request),
    });
    let project = pair(&model, json!({"approve_plan": true}));
    let daemon = project.serve(&[]);
    let decision = daemon.fire("chief", "hi")["decisions"][0].clone();
    let shown = &decision["content"]["plan"]["tasks"][0];
    assert_eq!(
        json!([decision["kind"], shown["title"], shown["assignee"]]),
        json!(["plan", "shown", "b"])
    );
    daemon.kill();
    assert_eq!(project.json(&["fire", "chief", "hi"], 3)["decisions"], json!([decision]));
    assert_eq!(model.calls(), 1);
    assert_eq!(column(&project.json(&["approve", "last"], 0), "output"), json!(["did shown"]));
}

#[test]
fn every_route_with_a_plan_is_gated_and_a_rejected_plan_starts_nothing() {
    for (settings, flags) in [
        (json!({}), &[][..]),
        (json!({"governance": {"roles": ["a"]}}), &[]),
        (json!({}), &["--plan", "plan.json"]),
        (json!({}), &["--coordinator", "methods.yaml"]),
    ] {
        let model = planner(plain(&["x"]));
        let project = pair(&model, with(json!({"approve_plan": true}), settings));
        project.write("plan.json", json!({"tasks": plain(&["x"])}).to_string());
        project.write("methods.yaml", "htn_methods_file: methods/m.yaml");
        project.write("methods/m.yaml", "methods: [{task: t, goal: hi, subtasks: [{do: x}]}]");
        project.json(&[&["fire", "chief", "hi"], flags].concat(), 3);
        failure(&project.json(&["reject", "last"], 1), "PLAN_REJECTED");
        assert_eq!(model.count(|request| !request.is_planning()), 0, "{flags:?}");
    }
}

#[test]
fn a_hook_sees_the_assigned_plan_and_allows_it_asks_or_rejects_it() {
    let model = planner(plain(&["x"]));
    let project = pair(&model, json!({}));
    let watcher = r#"cat > seen; echo '{"action": "allow"}'"#;
    set_hooks(&project, json!([{"id": "h", "on": "plan_ready", "command": watcher}]));
    assert_eq!(output(&project.fire("chief", "hi")), "the answer");
    let seen: Value = serde_json::from_str(&project.read("seen")).unwrap();
    assert_eq!(seen["plan"]["tasks"][0]["assignee"], "b");

    set_hooks(&project, json!([answering("plan_ready", &json!({"action": "ask"}))]));
    project.json(&["fire", "chief", "ask"], 3);
    output(&project.json(&["approve", "last"], 0));

    let worked = model.count(|request| !request.is_planning());
    for hook in [
        answering("plan_ready", &json!({"action": "deny", "reason": "too dear"})),
        answering("plan_ready", &json!({"action": "replace", "value": {"tasks": []}})),
        json!({"id": "h", "on": "plan_ready", "command": "exit 1"}),
    ] {
        set_hooks(&project, json!([hook]));
        failure(&project.json(&["fire", "chief", "no", "--fresh"], 1), "PLAN_REJECTED");
        assert_has(project.run(&["plan", "chief", "no"]).expect(1).stderr, "PLAN_REJECTED");
    }
    assert_eq!(model.count(|request| !request.is_planning()), worked);
}

#[test]
fn an_edited_plan_file_keeps_what_its_for_each_reads() {
    let root = "methods:
  - task: root
    goal: go
    subtasks:
      - {id: find, command: echo x}
      - {id: other, command: echo y}
      - {task: show, for_each: deps.find | lines}";
    let project = crate::htn::offline(&format!(
        "{root}\n  - {{task: show, subtasks: [{{command: [echo, 'saw {{{{ item }}}}']}}]}}"
    ));
    let mut plan = project.json(&["plan", "chief", "go"], 0);
    let mut fire = |needs, code| {
        plan["tasks"][2]["depends_on"] = needs;
        project.write("plan.json", plan.to_string());
        project.json(&["fire", "chief", "go", "--plan", "plan.json"], code)
    };
    assert_has(output(&fire(json!(["t2", "t1"]), 0)).clone(), "saw x");
    failure(&fire(json!([]), 1), "INVALID_TASK_DEPENDENCIES");
    project.write(
        "methods/m.yaml",
        "methods: [{task: root, goal: go, subtasks: [{command: 'true'}]}]",
    );
    assert_has(failure(&fire(json!(["t1"]), 1), "COORDINATOR_PLAN_INVALID"), "`show`");
}
