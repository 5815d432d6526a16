//! Commands work the same whoever holds the store.

use crate::support::*;
use rustix::process::Signal;
use serde_json::json;

fn tail(project: &Project) -> Running {
    let tail = project.start(&["events"]);
    wait_until("the tail", || tail.stderr().contains("watching"));
    tail
}

#[test]
fn commands_answer_alike_alone_beside_a_daemon_and_beside_another_command() {
    for holder in ["none", "daemon", "command"] {
        let project = Project::new(CHAIN).with_steps();
        let _daemon = (holder == "daemon").then(|| project.serve(&[]));
        let _tail = (holder == "command").then(|| tail(&project));
        assert_eq!(project.json(&["runs"], 0), json!([]));
        assert_eq!(project.run(&["fire", "c", "go"]).expect(0).stdout, "c(go)\n");
        project.spoil("b");
        let failed = project.json(&["fire", "b", "go"], 1);
        assert_eq!(project.json(&["runs", "--status", "failed"], 0), json!([failed]));
        assert_eq!(project.json(&["runs", "--target", "c"], 0)[0]["output"], "c(go)");
        for name in ["last", id_of(&failed), &id_of(&failed)[..30]] {
            assert_eq!(project.json(&["show", name], 0)["id"], failed["id"]);
        }
        for (args, exit, code) in [
            (&["show", "0"][..], 2, "BAD_REQUEST"),
            (&["show", "ffff"], 2, "NOT_FOUND"),
            (&["fire", "nobody", "go"], 2, "UNKNOWN_TARGET"),
            (&["fire", "c", " "], 2, "BAD_REQUEST"),
            (&["approve", "last"], 2, "BAD_REQUEST"),
            (&["cancel", "last"], 1, "CONFLICT"),
        ] {
            assert_eq!(project.json(args, exit)["error"]["code"], code, "{holder} {args:?}");
        }
    }
}

#[test]
fn a_fire_hands_the_store_to_a_daemon_without_cutting_off_its_call() {
    let project = Project::new(CHAIN).with_steps();
    project.hold("a");
    let fire = project.start(&["fire", "a", "go"]);
    project.wait_for_calls("a", 1);
    let daemon = project.start(&["serve", "--listen", "127.0.0.1:0"]);
    wait_until("the daemon to ask", || daemon.stderr().contains("hand over"));
    project.release("a");
    assert_eq!(fire.finish().expect(0).stdout, "c(b(a(go)))\n");
    assert_eq!(project.calls(["a", "b", "c"]), [1, 1, 1]);
}

#[test]
fn a_fire_carries_its_run_on_when_the_daemon_leaves() {
    for (signal, calls) in [(Signal::TERM, 1), (Signal::KILL, 2)] {
        let project = Project::new(CHAIN).with_steps();
        project.hold("b");
        let daemon = project.serve(&[]);
        let fire = project.start(&["fire", "a", "go"]);
        project.wait_for_calls("b", 1);
        daemon.process.signal(signal);
        wait_until("the daemon to stop", || {
            daemon.process.stderr().contains("stopping") || project.calls(["b"]) == [2]
        });
        project.release("b");
        assert_eq!(fire.finish().expect(0).stdout, "c(b(a(go)))\n");
        assert_eq!(project.calls(["a", "b", "c"]), [1, calls, 1]);
    }
}

#[test]
fn a_fire_that_leaves_lets_another_carry_its_own_run_on() {
    let project = Project::new(&format!("{CHAIN}  - {{id: x, command: [./step, x]}}")).with_steps();
    project.hold("x");
    project.hold("a");
    let first = project.start(&["fire", "x", "one"]);
    project.wait_for_calls("x", 1);
    let second = project.start(&["fire", "a", "two"]);
    project.wait_for_calls("a", 1);
    project.release("x");
    wait_until("the first to leave", || first.stderr().contains("letting other runs"));
    project.release("a");
    assert_eq!(first.finish().expect(0).stdout, "x(one)\n");
    assert_eq!(second.finish().expect(0).stdout, "c(b(a(two)))\n");
    assert_eq!(project.calls(["a", "b", "c"]), [1, 1, 1]);
}

#[test]
fn many_fires_at_once_each_get_their_own_answer() {
    let project = Project::new(CHAIN).with_steps();
    let fires: Vec<_> = (0..8).map(|at| project.start(&["fire", "a", &at.to_string()])).collect();
    for (at, fire) in fires.into_iter().enumerate() {
        assert_eq!(fire.finish().expect(0).stdout, format!("c(b(a({at})))\n"));
    }
    assert_eq!(project.calls(["a", "b", "c"]), [8, 8, 8]);
}

#[test]
fn the_tail_goes_on_as_a_daemon_comes_and_goes() {
    let project = Project::new(CHAIN).with_steps();
    let tail = tail(&project);
    let see = |watches: usize, event: &str| {
        wait_until("the tail", || tail.stderr().matches("watching").count() >= watches);
        project.run(&["emit", event]).expect(0);
        wait_until(event, || tail.stdout().contains(event));
    };
    see(1, "Before");
    let daemon = project.serve(&[]);
    see(2, "During");
    daemon.kill();
    see(3, "After");
    tail.signal(Signal::INT);
    tail.finish().expect(0);
}

#[test]
fn a_detached_run_stays_queued_until_a_daemon_or_the_same_goal_comes() {
    let project = Project::new(CHAIN).with_steps();
    let [one, two] = ["one", "two"].map(|goal| project.json(&["fire", "c", goal, "--detach"], 0));
    assert_eq!((&one["status"], project.calls(["c"])), (&json!("queued"), [0]));
    assert_eq!(project.fire("c", "one")["id"], one["id"]);
    assert_eq!(project.calls(["c"]), [1]);
    assert_eq!(project.serve(&[]).settled(&two)["output"], "c(two)");
}

#[test]
fn cancel_ends_the_run_of_another_command() {
    let project = Project::new(CHAIN).with_steps();
    project.hold("a");
    let fire = project.start(&["--json", "fire", "a", "go"]);
    project.wait_for_calls("a", 1);
    assert_eq!(project.json(&["cancel", "last"], 0)["status"], "cancelled");
    assert_eq!(fire.finish().expect(1).json()["status"], "cancelled");
    assert_eq!(project.calls(["b"]), [0]);
}

#[test]
fn fire_and_emit_stay_for_the_runs_that_they_cause() {
    let project = Project::new(
        "agents:
  - {id: a, command: [./step, a], emits: [A]}
  - {id: b, command: [./step, b], reacts_to: [A], emits: [B]}
  - {id: c, command: [./step, c], reacts_to: [B]}",
    )
    .with_steps();
    assert_eq!(project.run(&["fire", "a", "go"]).expect(0).stdout, "a(go)\n");
    assert_eq!(project.json(&["runs"], 0)[0]["output"], "c(b(a(go)))");
    project.run(&["emit", "A", "event"]).expect(0);
    assert_eq!(project.json(&["runs"], 0)[0]["output"], "c(b(event))");
}

#[test]
fn a_project_path_too_long_for_a_socket_is_served_all_the_same() {
    let (project, folder) = (Project::new(""), "deep/".repeat(40));
    project.write(&format!("{folder}workflows/main.yaml"), "agents: [{id: a, command: [cat]}]");
    assert_eq!(project.json(&["-C", &folder, "fire", "a", "alone"], 0)["output"], "alone");
    let daemon = project.start(&["-C", &folder, "serve", "--listen", "127.0.0.1:0"]);
    wait_until("the daemon", || daemon.stderr().contains("listening"));
    assert_eq!(project.json(&["-C", &folder, "fire", "a", "served"], 0)["output"], "served");
}

#[test]
fn a_second_daemon_on_the_folder_is_refused() {
    let project = Project::new("");
    let _daemon = project.serve(&[]);
    let second = project.run(&["serve", "--listen", "127.0.0.1:0"]).expect(1);
    assert_has(second.stderr, "already serving");
}
