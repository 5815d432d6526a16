//! Several daemons on one prefix.

use crate::memory::{append, each, last_chat, obey};
use crate::support::*;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use std::time::Duration;

const NOTHING: &str = "agents: [{id: unrelated, command: cat}]";

fn steps(yaml: &str) -> Project {
    Project::new(yaml).with_steps()
}

fn post_to(daemon: &Daemon, run: &Value, action: &str, body: Value) -> Value {
    let (status, run) = daemon.post(&format!("/v1/runs/{}/{action}", id_of(run)), body);
    assert_eq!(status, 200, "{run}");
    run
}

fn journal_of(nats: &Nats, run: &Value) -> Vec<String> {
    let entries = nats.stored("lattice_journal").into_iter().map(|entry| entry.text);
    entries.filter(|text| text.starts_with("{\"facts") && text.contains(id_of(run))).collect()
}

#[test]
fn a_daemon_without_the_files_fires_shows_decides_refires_and_cancels_what_another_runs() {
    let yaml = "agents:
- {id: a, command: [./step, a], idempotent: true}
- {id: slow, command: [./step, slow], depends_on: a}
- {id: gated, command: [./step, gated], depends_on: a, approval: true, idempotent: true, retries: 0}";
    let (nats, has, lacks) = (Nats::new(), steps(yaml), Project::new(NOTHING));
    let (worker, front) = (nats.join(&has, &[]), nats.join(&lacks, &[]));
    has.hold("slow");
    has.spoil("gated");
    let run = worker.submit("a", "go");
    has.wait_for_calls("slow", 1);
    let shown = front.get(&format!("/v1/runs/{}", id_of(&run)));
    assert_eq!((&shown["status"], &shown["decisions"][0]["id"]), (&json!("running"), &json!("d1")));
    // While the run is held, so that the decision must not cut off the call in flight.
    assert_eq!(
        post_to(&front, &run, "decisions/d1", json!({"approve": true}))["decisions"],
        json!([])
    );
    has.wait_for_calls("gated", 1);
    has.release("slow");
    assert_eq!(front.settled(&run)["status"], "failed");

    has.mend("gated");
    assert_eq!(front.fire("a", "go")["id"], run["id"]);
    let waiting = front.settled(&run);
    for decision in waiting["decisions"].as_array().unwrap() {
        let path = format!("decisions/{}", decision["id"].as_str().unwrap());
        post_to(&front, &run, &path, json!({"approve": true}));
    }
    assert_eq!(front.settled(&run)["status"], "completed");
    assert_eq!(has.calls(["a", "slow", "gated"]), [1, 1, 2]);

    has.hold("a");
    let other = front.submit("a", "another");
    has.wait_for_calls("a", 2);
    assert_eq!(post_to(&front, &other, "cancel", json!({}))["status"], "cancelled");
    assert_eq!(worker.runs()[0]["status"], "cancelled");
    assert_eq!(
        front.post("/v1/fire/nobody", json!({"goal": "x"})).1["error"]["code"],
        "UNKNOWN_TARGET"
    );
}

#[test]
fn fires_and_events_on_nats_reach_the_one_daemon_that_has_their_target() {
    let has = Project::new("agents: [{id: a, command: cat, reacts_to: E}]");
    let (nats, lacks) = (Nats::new(), Project::new(NOTHING));
    let (_worker, front) = (nats.join(&has, &[]), nats.join(&lacks, &[]));
    for number in 0..10 {
        nats.send("lattice.fire.a", &format!("fire {number}"));
        nats.send("lattice.event.E", &format!("event {number}"));
        assert_eq!(nats.send("lattice.call.a", &format!("call {number}"))["status"], "completed");
    }
    nats.send("lattice.fire.nobody", "lost");
    let [rejected] = &nats.wait_for_stored("lattice_rejected", 1)[..] else { panic!("not one") };
    assert_eq!(rejected.json()["error"]["code"], "UNKNOWN_TARGET");
    let runs = front.settled_runs(30);
    assert!(runs.len() == 30 && runs.iter().all(|run| run["status"] == "completed"));
}

#[test]
fn one_goal_key_event_or_skill_at_every_daemon_at_once_makes_one_run() {
    let yaml = "agents:
- {id: a, command: 'while [ ! -e ../go ]; do sleep 0.1; done'}
- {id: b, command: cat}
- {id: c, command: cat}
- {id: report, command: cat, reacts_to: Done}
skills: [{id: s, reacts_to: {event: E, key: input.id}, emits: Done, agents: [b, c]}]";
    let (nats, projects) = (Nats::new(), [(); 3].map(|()| Project::new(yaml)));
    let daemons = projects.each_ref().map(|project| nats.join(project, &[]));
    std::thread::scope(|scope| {
        for daemon in daemons.iter().cycle().take(12) {
            scope.spawn(|| {
                daemon.submit("a", "same");
                assert_eq!(daemon.post("/v1/fire/a", json!({"goal": "keyed", "key": "k"})).0, 202);
                daemon.post("/v1/events/E", json!({"id": 1}));
            });
        }
    });
    wait_until("the report", || daemons[0].runs().iter().any(|run| run["target"] == "report"));
    nats.wait_until_consumed("lattice_events");
    let mut targets = each(&daemons[1].runs().into(), "target").as_array().unwrap().clone();
    targets.sort_by_key(Value::to_string);
    assert_eq!(targets, ["a", "a", "b", "c", "report"]);
}

#[test]
fn a_call_that_outlasts_many_leases_is_made_once_and_the_limit_holds_for_the_cluster() {
    let yaml = "agents: [{id: a, provider: mock, model: m}]
workflows: [{id: w, entry_point: a, max_concurrent_runs: 1}]";
    let (nats, gate) = (Nats::new(), Gate::default());
    let model = Model::new({
        let gate = gate.clone();
        move |_| {
            gate.wait();
            Reply::text("done")
        }
    });
    let projects = [(); 2].map(|()| Project::with_model(&model, yaml));
    let daemons = projects.each_ref().map(|project| nats.join(project, &[]));
    let runs = [daemons[0].submit("w", "one"), daemons[1].submit("w", "two")];
    model.wait_for_calls(1);
    // Ten times a lease.
    std::thread::sleep(Duration::from_secs(50));
    assert_eq!(model.calls(), 1);
    gate.open();
    for run in runs.map(|run| daemons[0].settled(&run)) {
        assert_eq!((&run["output"], &run["resumed"]), (&json!("done"), &json!(false)));
    }
    assert_eq!(model.calls(), 2);
}

#[test]
fn a_frozen_holder_that_thaws_changes_neither_the_journal_nor_the_outcome() {
    let (nats, first, second) = (Nats::new(), steps(CHAIN), steps(CHAIN));
    let frozen = nats.join(&first, &[]);
    first.hold("b");
    let run = frozen.submit("a", "go");
    first.wait_for_calls("b", 1);
    let other = nats.join(&second, &[]);
    frozen.process.signal(Signal::STOP);
    // Its call ends meanwhile, so that it wakes with a result in hand.
    first.release("b");
    let done = other.settled(&run);
    assert_eq!(done["output"], "c(b(a(go)))");
    let journal = journal_of(&nats, &run);

    frozen.process.signal(Signal::CONT);
    wait_until("the fence", || frozen.process.stderr().contains("taken it over"));
    assert_eq!(frozen.settled(&run), done);
    assert_eq!(journal_of(&nats, &run), journal);
    assert_eq!(
        (first.calls(["a", "b", "c"]), second.calls(["a", "b", "c"])),
        ([1, 1, 0], [0, 1, 1])
    );
    assert_eq!(first.read("calls-b"), second.read("calls-b"), "the idempotency key");
}

#[test]
fn a_daemon_that_is_stopped_finishes_its_call_and_hands_the_run_over() {
    let (nats, first, second) = (Nats::new(), steps(CHAIN), steps(CHAIN));
    let leaving = nats.join(&first, &[]);
    first.hold("a");
    let run = leaving.submit("a", "go");
    first.wait_for_calls("a", 1);
    let other = nats.join(&second, &[]);
    leaving.process.signal(Signal::TERM);
    wait_until("the drain", || leaving.process.stderr().contains("stopping"));
    first.release("a");
    assert_eq!(other.settled(&run)["output"], "c(b(a(go)))");
    assert_eq!((first.calls(["a", "b"]), second.calls(["a", "b"])), ([1, 0], [0, 1]));
}

#[test]
fn a_result_that_comes_while_nats_is_down_is_kept() {
    let (mut nats, project) = (Nats::new(), steps(CHAIN));
    let daemon = nats.join(&project, &[]);
    project.hold("a");
    let run = daemon.submit("a", "go");
    project.wait_for_calls("a", 1);
    nats.stop();
    project.release("a");
    wait_until("a failed append", || daemon.process.stderr().contains("cannot append"));
    assert_eq!(project.calls(["b"]), [0], "nothing may depend on what is not stored");
    wait_until("ill health", || Daemon::send(daemon.request(Method::GET, "/healthz")).0 == 503);
    nats.start();
    assert_eq!(daemon.settled(&run)["output"], "c(b(a(go)))");
    assert_eq!(project.calls(["a", "b", "c"]), [1, 1, 1]);
}

#[test]
fn a_run_whose_message_is_lost_is_found_again() {
    let (nats, project) = (Nats::new(), steps(CHAIN));
    let daemon = nats.join(&project, &[]);
    project.hold("b");
    let run = daemon.submit("a", "go");
    project.wait_for_calls("b", 1);
    daemon.kill();
    nats.jetstream(async |it| it.get_stream("lattice_work").await.unwrap().purge().await.unwrap());
    project.release("b");
    assert_eq!(nats.join(&project, &[]).settled(&run)["output"], "c(b(a(go)))");
}

#[test]
fn a_schedule_ticks_once_and_a_webhook_is_sent_once_also_when_their_daemon_dies() {
    let (nats, sink) = (Nats::new(), Model::new(|_| Reply::json(200, json!({}))));
    let yaml = format!(
        "agents: [{{id: a, command: cat, idempotent: true, emits: Ticked, prompt: '{{{{ input.scheduled_at }}}}'}}]
schedules: [{{id: s, workflow: a, every: 1s, overlap: allow, catch_up: true}}]
webhooks: [{{name: out, url: '{}', events: Ticked}}]",
        sink.url()
    );
    let projects = [(); 3].map(|()| Project::new(&yaml));
    let first = nats.join(&projects[0], &[]);
    sink.wait_for_calls(1);
    let others = [1, 2].map(|at| nats.join(&projects[at], &[]));
    sink.wait_for_calls(4);
    let sent = |calls: &[Request]| -> std::collections::BTreeSet<_> {
        calls.iter().map(|call| call.body["data"].to_string()).collect()
    };
    let before = sink.requests();
    assert_eq!(sent(&before).len(), before.len());
    first.kill();

    let killed_at = others[0].runs().len();
    let runs =
        wait_for("more ticks", || Some(others[1].runs()).filter(|it| it.len() > killed_at + 3));
    let time =
        |run: &Value| run["input"]["scheduled_at"].as_str().unwrap().parse::<jiff::Timestamp>();
    let ticks: Vec<_> = runs.iter().map(|run| time(run).unwrap().as_second()).collect();
    assert!(ticks.windows(2).all(|pair| pair[0] - pair[1] == 1), "{ticks:?}");
    let wanted = runs.iter().map(|run| run["input"]["scheduled_at"].to_string()).collect();
    wait_until("every delivery", || sent(&sink.requests()).is_superset(&wanted));
}

#[test]
fn memory_is_recalled_on_another_daemon_outlasts_its_runs_and_leaves_the_stream_when_forgotten() {
    let (nats, model) = (Nats::new(), Model::new(obey));
    let yaml = crate::memory::yaml(
        "session: s, recall: {passive_inject: false}, core: {blocks: [{label: notes}]}",
    );
    let projects = [(); 2].map(|()| Project::with_model(&model, &yaml));
    let first = nats.join(&projects[0], &["--retain", "1s"]);
    for goal in ["the sky is green", "a private matter", &append("notes", "likes tea")] {
        assert_eq!(first.fire("a", goal)["status"], "completed");
    }
    let entries = first.get("/v1/memory/a")["entries"].clone();
    let path = format!("/v1/memory/a?entry={}", id_of(&entries[1]));
    assert_eq!(Daemon::send(first.request(Method::DELETE, &path)).0, 200);
    wait_until("the stream to lose the runs and the entry", || {
        let kept = nats.stored("lattice_journal");
        !kept.iter().any(|it| it.text.contains("private") || it.text.starts_with("{\"facts"))
    });
    first.kill();

    let second = nats.join(&projects[1], &[]);
    assert!(second.runs().is_empty());
    assert_eq!(second.get("/v1/memory/a")["entries"], json!([entries[0], entries[2]]));
    second.fire("a", "what do you know?");
    let prompt = last_chat(&model).body.to_string();
    assert!(prompt.contains("sky is green") && !prompt.contains("private"), "{prompt}");
    assert_has(last_chat(&model).system(), "likes tea");
}

#[test]
fn the_streams_empty_after_a_load_and_a_daemon_that_slept_through_it_builds_its_index_again() {
    let yaml = "agents: [{id: a, command: cat}, {id: w, command: cat, approval: true}]";
    let (nats, projects) = (Nats::new(), [(); 2].map(|()| Project::new(yaml)));
    let flags = ["--retain", "1s"];
    let [daemon, sleeper] = projects.each_ref().map(|project| nats.join(project, &flags));
    let [stays, goes] = ["stays", "goes"].map(|goal| sleeper.fire("w", goal));
    sleeper.kill();
    post_to(&daemon, &goes, "cancel", json!({}));
    (0..30).for_each(|number| drop(daemon.submit("a", &number.to_string())));
    wait_until("the pruning", || daemon.runs().len() == 1);
    wait_until("the trimming", || {
        let kept = nats.stored("lattice_journal").into_iter();
        let of_runs =
            kept.filter(|it| it.text.starts_with("{\"facts") || it.text.contains("pruned"));
        of_runs.into_iter().all(|it| it.text.contains(id_of(&stays)))
    });
    assert!(nats.stored("lattice_journal").len() < 10 && nats.stored("lattice_work").len() <= 2);

    let sleeper = nats.join(&projects[1], &flags);
    assert_eq!(each(&sleeper.runs().into(), "id"), json!([stays["id"]]));
    post_to(&sleeper, &stays, "decisions/d1", json!({"approve": true}));
    assert_eq!(sleeper.settled(&stays)["output"], "stays");
}

#[test]
fn a_store_and_a_prefix_are_either_a_single_daemon_s_or_a_cluster_s() {
    let (mut nats, [member, single]) = (Nats::new(), [(); 2].map(|()| Project::new(NOTHING)));
    let url = nats.url();
    let refusal = |project: &Project, flags: &[&str]| {
        let serve = ["serve", "--listen", "127.0.0.1:0", "--nats", &url];
        let ended = project.run(&[&serve, flags].concat());
        assert_ne!(ended.code, Some(0));
        ended.stderr
    };
    nats.join(&member, &[]).fire("unrelated", "go");
    assert_has(refusal(&member, &[]), "is a cluster's index");
    assert_has(member.run(&["fire", "unrelated", "x"]).stderr, "is a cluster's index");
    assert_has(refusal(&single, &[]), "add --cluster");
    single.run(&["fire", "unrelated", "go"]).expect(0);
    assert_has(refusal(&single, &["--cluster"]), "holds the runs of a single daemon");
    drop(single.serve(&["--nats", &url, "--prefix", "own"]));
    assert_has(refusal(&Project::new(NOTHING), &["--cluster", "--prefix", "own"]), "another store");

    nats.stop();
    nats.wipe();
    nats.start();
    assert_has(refusal(&member, &["--cluster"]), "`lattice export` saves what it has");
    assert_eq!(member.json(&["runs"], 0)[0]["output"], "go");
}

#[test]
fn a_new_daemon_finds_every_run_that_was_fired_while_its_definition_was_new() {
    let agents: Vec<_> = (0..8)
        .map(|at| json!({"id": format!("a{at}"), "command": "cat", "approval": true}))
        .collect();
    let yaml = json!({"agents": agents}).to_string();
    let (nats, projects) = (Nats::new(), [(); 3].map(|()| Project::new(&yaml)));
    let daemons = [0, 1].map(|at| nats.join(&projects[at], &[]));
    for target in 0..8 {
        std::thread::scope(|scope| {
            for (goal, daemon) in daemons.iter().cycle().take(8).enumerate() {
                scope.spawn(move || daemon.submit(&format!("a{target}"), &goal.to_string()));
            }
        });
    }
    let late = nats.join(&projects[2], &[]);
    assert_eq!(late.runs().len(), 64);
    let definitions = nats
        .stored("lattice_journal")
        .into_iter()
        .filter(|it| it.text.starts_with("{\"definition"));
    assert_eq!(definitions.count(), 8);
}

#[test]
fn memory_has_the_answer_that_was_recorded_and_not_that_of_a_holder_that_thawed_first() {
    let (nats, gates) = (Nats::new(), [(); 2].map(|()| Gate::default()));
    let model = Model::new({
        let gates = gates.clone();
        move |request| {
            gates[request.index].wait();
            Reply::text(["stale", "fresh"][request.index])
        }
    });
    let yaml = crate::memory::yaml("recall: {passive_inject: false}");
    let projects = [(); 2].map(|()| Project::with_model(&model, &yaml));
    let frozen = nats.join(&projects[0], &[]);
    let run = frozen.submit("a", "go");
    model.wait_for_calls(1);
    let other = nats.join(&projects[1], &[]);
    frozen.process.signal(Signal::STOP);
    gates[0].open();
    model.wait_for_calls(2);
    frozen.process.signal(Signal::CONT);
    wait_until("the fence", || frozen.process.stderr().contains("taken it over"));
    gates[1].open();
    assert_eq!(other.settled(&run)["output"], "fresh");
    for daemon in [frozen, other] {
        let memory = daemon.get("/v1/memory/a");
        assert_eq!(
            (each(&memory["entries"], "answer"), &memory["count"]),
            (json!(["fresh"]), &json!(1))
        );
    }
}

#[test]
fn a_daemon_that_has_lost_a_target_stands_in_only_while_no_other_has_it() {
    let yaml = "agents: [{id: a, command: [./step, a], approval: true}]";
    let (nats, lost, has, never) = (Nats::new(), steps(yaml), steps(yaml), Project::new(NOTHING));
    let approve = |daemon: &Daemon, run: &Value| {
        post_to(daemon, run, "decisions/d1", json!({"approve": true}));
        assert_eq!(daemon.settled(run)["status"], "completed");
    };
    let (daemon, bystander) = (nats.join(&lost, &[]), nats.join(&never, &[]));
    let orphan = daemon.fire("a", "first");
    lost.write("workflows/main.yaml", NOTHING);
    wait_until("the warning", || bystander.process.stderr().contains("no daemon has `a`"));
    approve(&daemon, &orphan);

    let _back = nats.join(&has, &[]);
    // Until its next question is answered.
    wait_until("ten runs in a row to go elsewhere", || {
        let before = lost.calls(["a"]);
        (0..10).for_each(|_| approve(&daemon, &daemon.fire("a", "later")));
        lost.calls(["a"]) == before
    });
}

#[test]
fn a_schedule_that_is_put_back_has_missed_nothing_and_a_removed_webhook_is_still_tried() {
    let yaml = "agents: [{id: a, command: cat, idempotent: true}]
schedules: [{id: s, workflow: a, every: 200ms, overlap: allow, catch_up: true}]
webhooks: [{name: out, url: '${HOOK}', events: News}]";
    let (nats, down) = (Nats::new(), Model::new(|_| Reply::error(503, "down")));
    let project = Project::new(yaml).env("HOOK", down.url());
    let daemon = nats.join(&project, &[]);
    wait_until("a tick", || !daemon.runs().is_empty());
    daemon.post("/v1/events/News", json!({}));
    down.wait_for_calls(1);
    project.write("workflows/main.yaml", yaml.lines().next().unwrap());
    wait_until("a retry", || daemon.process.stderr().contains("in no file any more"));
    std::thread::sleep(Duration::from_secs(1));
    let (before, put_back) = (daemon.runs().len(), jiff::Timestamp::now());
    project.write("workflows/main.yaml", yaml);
    let runs = wait_for("a tick", || Some(daemon.runs()).filter(|runs| runs.len() > before));
    let first = runs[runs.len() - before - 1]["input"]["scheduled_at"].as_str().unwrap();
    assert!(first.parse::<jiff::Timestamp>().unwrap() > put_back);
}
