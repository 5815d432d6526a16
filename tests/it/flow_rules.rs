//! What holds across the control-flow keys: short forms, conditions, decisions, and the size of a run.

use crate::providers::{failure, output};
use crate::support::*;
use serde_json::{Value, json};

#[test]
fn a_list_a_number_and_a_name_are_short_forms() {
    let items =
        json!(["a", "it's \"(b > 1\" \\ é\n\u{1}😀", 7, -1.5, true, null, {"k": {"l": [1]}}]);
    let project = Project::new(&format!(
        "agents:
  - {{id: each, for_each: {items}, command: 'true'}}
  - {{id: thrice, repeat: 3, command: 'echo \"$(cat)+\"'}}
  - {{id: waits, wait_for: order.paid}}"
    ));
    let run = project.fire("each", "go");
    let passes = run["nodes"]["each"]["passes"].as_array().unwrap();
    assert_eq!(passes.iter().map(|pass| pass["item"].clone()).collect::<Value>(), items);
    assert_has(output(&project.fire("thrice", "go")).clone(), "go+++");
    assert_eq!(project.fire("waits", "go")["nodes"]["waits"]["waits_for"], "order.paid");
    let methods = "methods: [{task: t, goal: go, subtasks: [{command: [echo, '{{ item }}'], for_each: [x, y]}]}]";
    let run = crate::htn::offline(methods).fire("chief", "go");
    assert_eq!(run["nodes"]["chief"]["tasks"][1]["output"], "y\n");
}

#[test]
fn a_condition_that_reckons_with_what_is_missing_is_false_wherever_it_stands() {
    let input = json!({"n": 1, "nothing": null, "word": "type undefined"});
    for (condition, holds) in [
        ("input.n + 1 == 2", Some(true)),
        ("input.absent + 1 == 2", Some(false)),
        ("2 * input.nothing == 2", Some(false)),
        ("input.nothing | length == 0", Some(false)),
        ("input.word > 1", None),
    ] {
        let project = Project::new(&format!(
            "agents:
  - {{id: node, command: 'true', when: '{condition}'}}
  - {{id: loop, command: 'true', repeat: {{until: '{condition}', max: 1}}}}
  - {{id: reactor, command: 'true', reacts_to: {{event: E, when: '{condition}'}}}}"
        ));
        let daemon = project.serve(&[]);
        let status = |id: &str| {
            let (_, run) = daemon
                .post(&format!("/v1/fire/{id}?wait=true"), json!({"goal": "go", "input": input}));
            run["nodes"][id]["status"].clone()
        };
        assert_eq!(daemon.post("/v1/events/E", input.clone()).0, 202);
        let reaction =
            daemon.settled_runs(0).pop().map_or("none".into(), |run| run["status"].clone());
        let expected = match holds {
            Some(true) => ["completed"; 3],
            Some(false) => ["skipped", "partial", "none"],
            None => ["failed"; 3],
        };
        assert_eq!([status("node"), status("loop"), reaction], expected, "{condition}");
    }
}

#[test]
fn a_decision_names_the_items_rounds_and_workflows_that_it_is_in() {
    let project = Project::new(
        "agents:
  - {id: cities, for_each: [Paris, Rome], workflow: city}
  - {id: drafts, repeat: 2, workflow: draft}
  - {id: once, workflow: draft}
  - {id: send, command: 'true', approval: true}
workflows: [{id: city, entry_point: drafts}, {id: draft, entry_point: send}]",
    );
    let asked = |target| {
        let run = project.fire(target, "go");
        run["decisions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["message"].clone())
            .collect::<Vec<_>>()
    };
    let question = "`send` needs approval. Start it?";
    assert_eq!(asked("send"), [question]);
    assert_eq!(asked("once"), [format!("In `once`: {question}")]);
    assert_eq!(
        asked("cities"),
        [(1, "Paris"), (2, "Rome")].map(|(number, city)| format!(
            "In round 1 of `drafts`, in item {number} (\"{city}\") of `cities`: {question}"
        ))
    );
}

/// `long` has `keys`, and none of its passes makes a call.
pub fn idle_loop(keys: &str) -> Project {
    Project::new(&format!(
        "agents: [{{id: long, workflow: idle, {keys}}}, {{id: nothing, for_each: [], command: 'true'}}]
workflows: [{{id: idle, entry_point: nothing}}]"
    ))
}

#[test]
fn a_long_loop_that_makes_no_call_lets_the_engine_answer_meanwhile() {
    for keys in ["repeat: 4000000000", "for_each: range(40000)"] {
        let project = idle_loop(keys);
        let daemon = project.serve(&[]);
        let run = daemon.submit("long", "go");
        assert_eq!(run["status"], "running");
        daemon.post(&format!("/v1/runs/{}/cancel", id_of(&run)), json!({}));
        assert_eq!(daemon.runs()[0]["status"], "cancelled");
    }
}

#[test]
fn a_loop_that_has_paused_goes_on_to_its_end() {
    for keys in ["repeat: 1500", "for_each: range(1500)"] {
        let run = idle_loop(keys).fire("long", "go");
        assert_eq!(run["status"], "completed");
        assert_eq!(run["nodes"]["long"]["passes"].as_array().unwrap().len(), 1500);
    }
}

#[test]
fn items_and_tasks_share_one_limit_which_a_refire_counts_afresh() {
    let project = Project::new(
        "agents:
  - {id: chief, role: coordinator, htn_methods_file: m.yaml}
  - {id: items, depends_on: chief, for_each: range(99990), command: 'true'}",
    );
    project.write(
        "m.yaml",
        "methods: [{task: t, goal: go, subtasks: [{command: 'true', for_each: range(10)}]}]",
    );
    for _ in 0..2 {
        let run = project.fire("chief", "go");
        assert_has(failure(&run, "STEP_LIMIT"), "would have 100001 steps; the limit is 100000");
    }
}

#[test]
fn an_event_published_to_nats_wakes_its_run_once_also_while_no_daemon_is_up() {
    let nats = Nats::new();
    let project = Project::new(
        "agents: [{id: paid, repeat: 2, wait_for: {event: order.paid, match: {order: '{{ goal }}'}}}]",
    );
    let pay = |order: &str, part: u8| {
        nats.send("lattice.event.order.paid", &json!({"order": order, "part": part}).to_string())
    };
    let daemon = nats.serve(&project);
    let [run, other] = ["a", "b"].map(|order| daemon.fire("paid", order));
    pay("a", 1);
    nats.wait_until_consumed("lattice_events");
    daemon.kill();
    pay("a", 2);
    let daemon = nats.serve(&project);
    nats.wait_until_consumed("lattice_events");
    assert_eq!(output(&daemon.settled(&run)), &json!({"order": "a", "part": 2}));
    // One that Lattice publishes comes back from the stream, and must not count for both rounds.
    daemon.post("/v1/events/order.paid", json!({"order": "b", "part": 1}));
    nats.wait_for_stored("lattice_events", 3);
    pay("b", 2);
    nats.wait_until_consumed("lattice_events");
    assert_eq!(output(&daemon.settled(&other)), &json!({"order": "b", "part": 2}));
}
