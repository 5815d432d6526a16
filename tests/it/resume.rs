//! What firing a goal again means, and what the store keeps.

use crate::support::*;
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// The store of a project that no process holds.
fn store(project: &Project) -> sled::Db {
    let config = sled::Config::new().path(project.path(".lattice/store"));
    config.segment_size(8 << 20).flush_every_ms(None).open().unwrap()
}

#[test]
fn the_same_goal_resumes_a_failed_run_and_anything_else_starts_a_new_one() {
    let project = Project::new(CHAIN).with_steps();
    let daemon = project.serve(&[]);
    let fire = |body: Value| daemon.post("/v1/fire/a?wait=true", body).1;
    project.spoil("c");
    let first = fire(json!({"goal": "café\nnow", "input": {"x": 1, "y": 2}}));
    let same = json!({"goal": " cafe\u{301}\r\nnow\n", "input": {"y": 2, "x": 1}});
    assert_eq!(fire(same.clone())["id"], first["id"]);
    assert_eq!(project.calls(["a", "b", "c"]), [1, 1, 2]);
    assert_ne!(fire(json!({"goal": "café\nnow", "input": {"x": 2}}))["id"], first["id"]);
    let fresh = fire(json!({"goal": "café\nnow", "input": {"x": 1, "y": 2}, "fresh": true}));
    assert_ne!(fresh["id"], first["id"]);
    project.mend("c");
    let resumed = fire(same.clone());
    assert_eq!((&resumed["id"], &resumed["status"]), (&fresh["id"], &json!("completed")));
    assert_eq!(fire(same)["resumed"], false);
}

#[test]
fn a_run_under_way_is_joined_and_a_cancelled_one_is_not() {
    let project = Project::new(CHAIN).with_steps();
    project.hold("a");
    let daemon = project.serve(&[]);
    let run = daemon.submit("a", "go");
    assert_eq!(daemon.submit("a", "go")["id"], run["id"]);
    project.json(&["cancel", id_of(&run)], 0);
    assert_ne!(daemon.submit("a", "go")["id"], run["id"]);
}

#[test]
fn a_refire_runs_only_the_failed_tasks_and_does_not_plan_again() {
    for (failing, calls) in [("two", [1, 2, 1]), ("", [2, 2, 2])] {
        let mended = Arc::new(AtomicBool::new(false));
        let is_mended = mended.clone();
        let model = Model::new(move |request| match () {
            () if request.is_planning() => Reply::text(json!(["one", "two", "three"].map(
                |name| json!({"title": name, "description": format!("job-{name}"), "assignee": "w"})
            ))),
            () if request.user().contains(&format!("job-{failing}"))
                && !is_mended.load(Ordering::SeqCst) =>
            {
                Reply::error(400, "no")
            }
            () => Reply::text("fine"),
        });
        let project = Project::with_model(
            &model,
            "defaults: {provider: mock, model: m}
agents:
  - {id: chief, role: coordinator, coordinator: {mode: team, synthesis: join}}
  - {id: w, role: worker}
  - {id: other, command: [cat]}
workflows: [{id: team, entry_point: chief, agents: [w]}]",
        );
        let first = project.json(&["fire", "team", "go"], 1);
        project.json(&["fire", "other", "between"], 0);
        mended.store(true, Ordering::SeqCst);
        assert_eq!(project.json(&["fire", "team", "go"], 0)["id"], first["id"]);
        assert_eq!(model.count(Request::is_planning), 1);
        let asked = |name| model.count(|request| request.user().contains(&format!("job-{name}")));
        assert_eq!(["one", "two", "three"].map(asked), calls);
    }
}

#[test]
fn a_refire_uses_todays_files_and_redoes_only_what_changed() {
    let project = Project::new(CHAIN).with_steps();
    project.spoil("c");
    project.json(&["fire", "a", "go"], 1);
    project.mend("c");
    let edited = CHAIN.replace("step, b", "step, b, 2").replace("id: a,", "id: a, timeout: 1h,");
    project.write("workflows/main.yaml", edited);
    assert_eq!(project.json(&["fire", "a", "go"], 0)["output"], "c(b 2(a(go)))");
    assert_eq!(project.calls(["a", "b", "c"]), [1, 2, 2]);
}

#[test]
fn redoing_a_step_that_had_its_side_effect_asks_first() {
    let project = Project::new(CHAIN).with_steps();
    project.spoil("b");
    project.json(&["fire", "a", "go"], 1);
    project.mend("b");
    project.write("workflows/main.yaml", CHAIN.replace("step, a", "step, a, 2"));
    project.json(&["fire", "a", "go"], 3);
    assert_eq!(project.calls(["a"]), [1]);
    assert_eq!(project.json(&["approve", "last"], 0)["output"], "c(b(a 2(go)))");
}

#[test]
fn a_side_effect_that_timed_out_is_not_repeated_unasked() {
    for (limit, exit) in [("timeout", 1), ("call_timeout", 3)] {
        let yaml = format!("agents: [{{id: a, command: [./step, a], {limit}: 300ms, retries: 2}}]");
        let project = Project::new(&yaml).with_steps();
        project.hold("a");
        project.json(&["fire", "a", "go"], exit);
        assert_eq!(
            project.json(&["fire", "a", "go"], 3)["decisions"][0]["kind"],
            "unknown_outcome"
        );
        assert!(project.calls(["a"])[0] <= 1);
    }
}

#[test]
fn a_key_means_one_run_of_its_target_finished_or_not() {
    let project = Project::new(CHAIN).with_steps();
    project.spoil("c");
    let failed = project.json(&["fire", "b", "go", "--key", "k"], 1);
    project.mend("c");
    assert_eq!(project.json(&["fire", "b", "go", "--key", "k", "--fresh"], 1), failed);
    let refusal = project.json(&["fire", "b", "other", "--key", "k"], 2);
    assert_eq!(refusal["error"]["code"], "KEY_CONFLICT");
    assert_ne!(project.json(&["fire", "b", "go"], 0)["id"], failed["id"]);
    let done = project.json(&["fire", "c", "go", "--key", "k"], 0);
    assert_eq!(project.json(&["fire", "c", "go", "--key", "k"], 0), done);
}

#[test]
fn a_run_is_not_resumed_after_resume_within() {
    let project = Project::new(
        "agents: [{id: a, command: ['false']}]
workflows: [{id: w, entry_point: a, resume_within: 1ms}]",
    );
    let first = project.fire("w", "go");
    wait_until("a new run", || project.fire("w", "go")["id"] != first["id"]);
}

#[test]
fn pruning_spares_runs_that_can_go_on_and_frees_the_key_of_the_rest() {
    let project = Project::new(
        "agents:
  - {id: good, command: [cat]}
  - {id: bad, command: ['false']}
  - {id: asks, command: [sleep, '600'], call_timeout: 1ms}
workflows: [{id: kept, entry_point: good, retain: 1h}]",
    );
    let daemon = project.serve(&["--retain", "1ms"]);
    let spared = ["bad", "asks", "kept"].map(|target| daemon.fire(target, "go")["id"].clone());
    let keyed = project.json(&["fire", "good", "go", "--key", "k"], 0);
    wait_until("the pruning", || daemon.runs().iter().all(|run| run["id"] != keyed["id"]));
    let left: Vec<_> = daemon.runs().iter().rev().map(|run| run["id"].clone()).collect();
    assert_eq!(left, spared);
    project.json(&["fire", "good", "another goal", "--key", "k"], 0);
}

#[test]
fn pruned_runs_leave_nothing_in_the_store() {
    let project = Project::new(
        "agents:
  - {id: a, command: [cat], emits: [E]}
  - {id: b, command: [cat], reacts_to: [{event: E, key: input}]}",
    );
    let entries_after = |runs: usize| {
        let daemon = project.serve(&["--retain", "1ms"]);
        (0..runs).for_each(|at| drop(project.json(&["fire", "a", &format!("goal {at}")], 0)));
        wait_until("the pruning", || daemon.runs().is_empty());
        daemon.kill();
        store(&project).len()
    };
    assert_eq!(entries_after(1), entries_after(5));
}

#[test]
fn twice_the_turns_store_about_twice_the_bytes() {
    let [hundred, two_hundred] = [100, 200].map(|turns| {
        let model = Model::new(move |request| match request.index {
            turn if turn < turns => Reply::calls(&[("note", json!({"turn": turn}))]),
            _ => Reply::text("done"),
        });
        let project = Project::with_model(
            &model,
            "agents: [{id: a, provider: mock, model: m, tools: [note], max_turns: 300}]
tools: [{id: note, description: Notes., command: [cat]}]",
        );
        project.json(&["fire", "a", "go"], 0);
        store(&project).iter().flatten().map(|(key, value)| key.len() + value.len()).sum::<usize>()
    });
    let ratio = two_hundred as f64 / hundred as f64;
    assert!((1.8..2.1).contains(&ratio), "{hundred} and {two_hundred} bytes");
}

#[test]
fn a_store_of_a_newer_format_is_refused_by_name() {
    let project = Project::new(CHAIN).with_steps();
    project.json(&["fire", "c", "go"], 0);
    {
        let store = store(&project);
        let (key, _) = store.scan_prefix("mformat").next().unwrap().unwrap();
        store.insert(key, "99").unwrap();
        store.flush().unwrap();
    }
    for args in [&["runs"][..], &["serve", "--listen", "127.0.0.1:0"]] {
        assert_has(project.run(args).expect(1).stderr, "has format 99");
    }
}
