//! `--server`: commands against a daemon in another folder.

use crate::support::*;
use rustix::process::Signal;

const FLOWS: &str = "agents:
  - {id: shout, command: [tr, a-z, A-Z], reacts_to: [ping]}
  - {id: gated, command: [cat], approval: true}
  - {id: slow, command: 'touch began; until [ -e go ]; do sleep 0.02; done; echo late', idempotent: true}";

fn caller(daemon: &Daemon) -> Project {
    Project::new("")
        .env("LATTICE_SERVER", format!("http://{}", daemon.address))
        .env("LATTICE_TOKEN", &daemon.token)
}

#[test]
fn commands_reach_a_remote_daemon_and_leave_nothing_in_their_own_folder() {
    let project = Project::new(FLOWS);
    let daemon = project.serve(&[]);
    let caller = caller(&daemon);
    assert_eq!(caller.run(&["fire", "shout", "hi"]).expect(0).stdout, "HI\n");
    assert_has(caller.run(&["show", "last"]).expect(0).stdout, "HI");
    caller.run(&["fire", "gated", "yes"]).expect(3);
    assert_eq!(caller.run(&["approve", "last"]).expect(0).stdout, "yes\n");
    let id = caller.run(&["fire", "slow", "x", "--detach"]).expect(0).stdout;
    caller.run(&["cancel", id.trim()]).expect(0);
    let tail = caller.start(&["events", "ping"]);
    wait_until("the tail", || tail.stderr().contains("watching"));
    caller.run(&["emit", "ping", "pong"]).expect(0);
    wait_until("the event", || tail.stdout().contains("pong"));
    assert_eq!(caller.run(&["--json", "runs"]).json().as_array().unwrap().len(), 4);
    assert_eq!(caller.run(&["--json", "memory"]).expect(0).stdout, "[]\n");
    assert!(!caller.path(".lattice").exists());
}

#[test]
fn what_cannot_work_remotely_says_why() {
    let project = Project::new(FLOWS);
    let daemon = project.serve(&[]);
    let (caller, address) = (caller(&daemon), format!("http://{}", daemon.address));
    assert_has(caller.run(&["plan", "shout", "x"]).expect(2).stderr, "daemon's own folder");
    assert_has(caller.run(&["check", "--server", &address]).expect(2).stderr, "no --server");
    caller.run(&["check"]).expect(0);
    assert_has(caller.run(&["runs", "--server", "host:1"]).expect(2).stderr, "a whole address");
    let with_password = format!("http://me:hunter2@{}", daemon.address);
    assert!(
        !caller.run(&["runs", "--server", &with_password]).expect(2).stderr.contains("hunter2")
    );
    // The folder's own token is not sent in place of the variable.
    assert_has(project.run(&["runs", "--server", &address]).expect(2).stderr, "set LATTICE_TOKEN");
    let caller = caller.env("LATTICE_TOKEN", "wrong");
    assert_has(caller.run(&["runs"]).expect(2).stderr, "does not accept the token");
    daemon.kill();
    assert_has(caller.run(&["runs"]).expect(1).stderr, "no daemon answers at");
}

#[test]
fn a_remote_run_outlasts_ctrl_c_and_is_followed_through_a_restart() {
    let project = Project::new(FLOWS);
    let daemon = project.serve(&[]);
    let (caller, address) = (caller(&daemon), daemon.address.clone());
    let first = caller.start(&["fire", "slow", "x"]);
    wait_until("the step", || first.stderr().contains("started") && project.path("began").exists());
    first.signal(Signal::INT);
    assert_has(first.finish().expect(1).stderr, "goes on at the server");
    let second = caller.start(&["fire", "slow", "x"]);
    wait_until("the fire", || second.stderr().contains("joined"));
    daemon.kill();
    wait_until("the loss", || second.stderr().contains("trying again"));
    project.write("go", "");
    let _daemon = project.start(&["serve", "--listen", &address]);
    assert_eq!(second.finish().expect(0).stdout, "late\n");
}
