//! The binary is killed, interrupted or told to stop in the middle of a run.

use crate::support::*;
use rustix::process::Signal;
use serde_json::{Value, json};

/// Kills `lattice fire a go` once `step` has been called.
fn kill_fire_in(project: &Project, step: &str) {
    project.hold(step);
    let fire = project.start(&["fire", "a", "go"]);
    project.wait_for_calls(step, 1);
    fire.kill();
    project.release(step);
}

#[test]
fn a_killed_fire_goes_on_when_fired_again_and_no_other_goal_moves_it() {
    let project = Project::new(CHAIN).with_steps();
    kill_fire_in(&project, "b");
    let cut_off = project.json(&["show", "last"], 0);
    assert_eq!(project.fire("c", "other")["status"], "completed");
    assert_eq!(project.calls(["b"]), [1]);
    let run = project.fire("a", "go");
    assert_eq!((&run["id"], &run["output"]), (&cut_off["id"], &json!("c(b(a(go)))")));
    assert_eq!(project.calls(["a", "b"]), [1, 2]);
}

#[test]
fn a_side_effect_that_was_cut_off_runs_again_only_once_approved() {
    let project = Project::new(CHAIN).with_steps();
    kill_fire_in(&project, "c");
    for _ in 0..2 {
        assert_eq!(project.json(&["fire", "a", "go"], 3)["decisions"][0]["node"], "c");
    }
    assert_eq!(project.calls(["c"]), [1]);
    assert_eq!(project.json(&["approve", "last"], 0)["output"], "c(b(a(go)))");
    assert_eq!(project.calls(["a", "b", "c"]), [1, 1, 2]);
}

#[test]
fn a_rejected_call_fails_and_a_refire_asks_again_even_after_an_edit() {
    let project = Project::new(CHAIN).with_steps();
    kill_fire_in(&project, "c");
    project.json(&["fire", "a", "go"], 3);
    assert_eq!(project.json(&["reject", "last"], 1)["error"]["code"], "OUTCOME_UNKNOWN");
    project.json(&["fire", "a", "go"], 3);
    project.json(&["reject", "last"], 1);
    project.write("workflows/main.yaml", CHAIN.replace("step, c", "step, c, edited"));
    assert_eq!(project.json(&["fire", "a", "go"], 3)["decisions"][0]["kind"], "redo");
    assert_eq!(project.calls(["c"]), [1]);
}

#[test]
fn answering_one_of_two_decisions_leaves_the_other_and_repeats_nothing_else() {
    let project = Project::new(
        "agents:
  - {id: a, command: [./step, a]}
  - {id: x, command: [./step, x], depends_on: [a]}
  - {id: y, command: [./step, y], depends_on: [a]}",
    )
    .with_steps();
    project.hold("x");
    project.hold("y");
    let daemon = project.serve(&[]);
    let run = daemon.submit("a", "go");
    project.wait_for_calls("x", 1);
    project.wait_for_calls("y", 1);
    daemon.kill();
    project.release("x");
    project.release("y");
    let daemon = project.serve(&[]);
    let asked = daemon.settled(&run)["decisions"].clone();
    assert_has(project.run(&["approve", "last"]).expect(2).stderr, "several open decisions");
    let run = project.json(&["approve", "last", id_of(&asked[0])], 3);
    assert_eq!(run["decisions"], json!([asked[1]]));
    assert_eq!(project.calls(["a", "x", "y"]), [1, 2, 1]);
    assert_has(project.run(&["approve", "last", id_of(&asked[0])]).stderr, "no longer open");
    project.json(&["approve", "last"], 0);
    assert_eq!(project.calls(["a", "x", "y"]), [1, 2, 2]);
}

#[test]
fn each_tool_call_has_one_result_however_its_turn_was_cut_off() {
    for (cut, verdict, calls) in [
        (Some(Signal::KILL), "approve", 2),
        (Some(Signal::KILL), "reject", 1),
        (Some(Signal::INT), "reject", 1),
        (None, "reject", 1),
    ] {
        let model = Model::new(|request| match request.index {
            0 => Reply::calls(&[("quick", json!({})), ("slow", json!({}))]),
            _ => Reply::text("done"),
        });
        let limit = if cut.is_some() { "1h" } else { "2s" };
        let yaml = format!(
            "agents: [{{id: a, provider: mock, model: m, tools: [quick, slow], call_timeout: {limit}}}]
tools:
  - {{id: quick, description: Q, command: [./step, quick], idempotent: true}}
  - {{id: slow, description: S, command: [./step, slow]}}"
        );
        let project = Project::with_model(&model, &yaml).with_steps();
        project.hold("slow");
        let fire = project.start(&["fire", "a", "go"]);
        if let Some(signal) = cut {
            project.wait_for_calls("slow", 1);
            fire.signal(signal);
        }
        fire.finish();
        project.release("slow");
        project.json(&["fire", "a", "go"], 3);
        assert_eq!(project.json(&[verdict, "last"], 0)["output"], "done");
        let requests = model.requests();
        let results = requests[1].messages().iter().filter(|message| message["role"] == "tool");
        let ids: Value = results.map(|message| message["tool_call_id"].clone()).collect();
        assert_eq!((ids, requests.len()), (json!(["call-0-0", "call-0-1"]), 2));
        assert!(project.calls(["slow"])[0] <= calls);
    }
}

#[test]
fn a_cut_off_run_ends_on_its_own_definition_whatever_became_of_the_file() {
    for (yaml, by_daemon) in [(&*CHAIN.replace("step, c", "step, new"), false), ("", true)] {
        let project = Project::new(CHAIN).with_steps();
        kill_fire_in(&project, "b");
        project.write("workflows/main.yaml", yaml);
        let run = match by_daemon {
            true => project.serve(&[]).settled_runs(1).remove(0),
            false => project.fire("a", "go"),
        };
        assert_eq!((&run["output"], &run["files_differ"]), (&json!("c(b(a(go)))"), &json!(true)));
    }
}

#[test]
fn ctrl_c_fails_the_run_as_interrupted_and_a_refire_resumes_it() {
    for (has_daemon, key) in [(false, &[][..]), (true, &[]), (false, &["--key", "k"])] {
        let project = Project::new(CHAIN).with_steps();
        let _daemon = has_daemon.then(|| project.serve(&[]));
        project.hold("b");
        let args = [&["--json", "fire", "a", "go"], key].concat();
        let fire = project.start(&args);
        project.wait_for_calls("b", 1);
        wait_until("the fire to follow its run", || !fire.stderr().is_empty());
        fire.signal(Signal::INT);
        let stopped = fire.finish().expect(1).json();
        assert_eq!(stopped["error"]["code"], "INTERRUPTED");
        project.release("b");
        assert_eq!(project.run(&args).expect(0).json()["id"], stopped["id"]);
        assert_eq!(project.calls(["a", "b", "c"]), [1, 2, 1]);
    }
}

#[test]
fn sigterm_lets_calls_in_flight_finish_and_starts_no_more() {
    in_every_mode(|flags| {
        let project = Project::new(CHAIN).with_steps();
        project.hold("a");
        let daemon = project.serve(flags);
        let run = daemon.submit("a", "go");
        project.wait_for_calls("a", 1);
        daemon.process.signal(Signal::TERM);
        wait_until("the drain", || daemon.process.stderr().contains("stopping"));
        let late = daemon.submit("c", "late");
        assert_eq!(late["status"], "queued");
        project.release("a");
        daemon.process.finish().expect(0);
        assert_eq!(project.calls(["a", "b", "c"]), [1, 0, 0]);
        let daemon = project.serve(flags);
        assert_eq!(daemon.settled(&run)["output"], "c(b(a(go)))");
        assert_eq!(daemon.settled(&late)["output"], "c(late)");
        assert_eq!(project.calls(["a", "b"]), [1, 1]);
    });
}

/// Leaves a run that has been recovered five times, each time with no progress.
fn recovered_five_times() -> Project {
    let project = Project::new(CHAIN).with_steps();
    kill_fire_in(&project, "b");
    project.hold("b");
    for recoveries in 1..=5 {
        let daemon = project.serve(&[]);
        project.wait_for_calls("b", 1 + recoveries);
        daemon.kill();
    }
    project.release("b");
    project
}

#[test]
fn a_run_recovered_five_times_without_progress_fails_until_it_is_fired_again() {
    let project = recovered_five_times();
    let daemon = project.serve(&[]);
    let failed = daemon.settled_runs(1).remove(0);
    assert_eq!(failed["error"]["code"], "RECOVERY_LIMIT");
    assert_eq!(project.calls(["b"]), [6]);
    let run = daemon.fire("a", "go");
    assert_eq!((&run["id"], &run["status"]), (&failed["id"], &json!("completed")));
}

#[test]
fn cancelling_a_cut_off_run_is_not_a_recovery() {
    let project = recovered_five_times();
    assert_eq!(project.json(&["cancel", "last"], 0)["status"], "cancelled");
}

#[test]
fn queued_runs_outlive_a_kill_and_begin_in_order() {
    let project = Project::new(
        "agents: [{id: a, command: [./step, a], idempotent: true}]
workflows: [{id: w, entry_point: a, max_concurrent_runs: 1}]",
    )
    .with_steps();
    project.hold("a");
    let daemon = project.serve(&[]);
    let statuses = ["1", "2", "3"].map(|goal| daemon.submit("w", goal)["status"].clone());
    assert_eq!(statuses, ["running", "queued", "queued"]);
    daemon.kill();
    project.release("a");
    let runs = project.serve(&[]).settled_runs(3);
    assert!(runs.iter().all(|run| run["status"] == "completed"));
    assert!(runs.iter().rev().is_sorted_by_key(|run| run["updated_at"].as_str()));
}

#[test]
fn a_damaged_record_names_its_run_and_keeps_no_other_run_down() {
    for (sound, damaged) in [(r#""step":0"#, r#""step":9"#), ("facts", "fa\0ts"), ("[1,", "[7,")] {
        let project = Project::new(CHAIN).with_steps();
        project.hold("b");
        let daemon = project.serve(&[]);
        let [broken, other] = ["one", "two"].map(|goal| daemon.submit("a", goal));
        project.wait_for_calls("b", 2);
        daemon.kill();
        let store = project.store();
        let (key, record) = store.scan_prefix("j").next().unwrap().unwrap();
        store.insert(key, &*String::from_utf8_lossy(&record).replace(sound, damaged)).unwrap();
        store.flush().unwrap();
        drop(store);
        project.release("b");
        let daemon = project.serve(&[]);
        assert_eq!(daemon.settled(&other)["output"], "c(b(a(two)))");
        assert_eq!(daemon.runs().len(), 1);
        let said = project.run(&["show", id_of(&broken)]).stderr;
        assert_has(&*said, "STORE_FAILED");
        assert_has(said, &format!("run {}", id_of(&broken)));
    }
}
