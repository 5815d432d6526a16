//! `reacts_to` with a `subject`.

use crate::support::*;
use async_nats::jetstream::stream;
use futures_util::TryStreamExt;
use serde_json::Value;

fn reacting_to(subjects: &[&str]) -> String {
    let entries: Vec<_> =
        subjects.iter().map(|subject| format!("{{subject: '{subject}'}}")).collect();
    format!(
        "agents: [{{id: a, command: cat, idempotent: true, reacts_to: [{}]}}]",
        entries.join(",")
    )
}

#[track_caller]
fn logged(daemon: &Daemon, line: &str) {
    wait_until(line, || daemon.process.stderr().contains(line));
}

/// Of all runs, oldest first, once the newest has the goal `last`.
#[track_caller]
fn goals_until(daemon: &Daemon, last: &str) -> Vec<Value> {
    let goals = || daemon.runs().iter().rev().map(|run| run["goal"].clone()).collect::<Vec<_>>();
    wait_for(last, || Some(goals()).filter(|goals| goals.last().is_some_and(|goal| goal == last)))
}

fn publish(nats: &Nats, subject: &'static str, text: &'static str) {
    nats.client(async |client| {
        client.publish(subject, text.into()).await.unwrap();
        client.request("$JS.API.INFO", "".into()).await.unwrap();
    });
}

#[test]
fn lifecycle_subjects_and_events_start_one_run_each_in_every_mode() {
    let yaml = "agents:
- {id: bad, command: 'exit 3', retries: 0}
- {id: on-run, command: cat, reacts_to: {subject: lattice.run.*.failed, when: input.target == 'bad'}}
- {id: on-node, command: cat, reacts_to: {subject: lattice.node.bad.failed}, emits: told}
- {id: on-event, command: cat, reacts_to: {subject: lattice.event.told}}";
    let check = |runs: Vec<Value>| {
        let mut causes: Vec<_> =
            runs.iter().filter_map(|run| run["cause"]["event"].as_str()).collect();
        causes.sort();
        assert_eq!(causes, ["lattice.node.bad.failed", "lattice.run.bad.failed", "told"]);
    };
    in_every_mode(|flags| {
        let project = Project::new(yaml);
        let daemon = project.serve(flags);
        daemon.fire("bad", "go");
        check(wait_for("four runs", || Some(daemon.runs()).filter(|runs| runs.len() >= 4)));
    });
    let project = Project::new(yaml);
    project.fire("bad", "go");
    check(project.run(&["--json", "runs"]).json().as_array().unwrap().clone());
}

#[test]
fn a_workflow_that_reacts_to_its_own_failure_stops() {
    let project = Project::new(
        "agents: [{id: a, command: 'false', retries: 0, prompt: x, reacts_to: {subject: lattice.node.a.failed}},
                  {id: b, command: 'false', retries: 0, prompt: x, reacts_to: {subject: lattice.run.b.failed}}]",
    );
    for target in ["a", "b"] {
        project.fire(target, "go");
        let runs = project.run(&["--json", "runs", "--target", target]).json();
        assert_eq!(runs.as_array().unwrap().len(), 18);
        assert_eq!(runs[0]["error"]["code"], "EVENT_LOOP");
    }
}

#[test]
fn a_subject_that_a_stream_covers_is_consumed_durably_and_once() {
    let (nats, project) =
        (Nats::new(), Project::new(&reacting_to(&["orders.*.new", "orders.eu.*"])));
    let subjects = vec!["orders.>".into()];
    let config = stream::Config { name: "ORDERS".into(), subjects, ..Default::default() };
    nats.jetstream(async |jetstream| drop(jetstream.create_stream(config).await.unwrap()));
    nats.send("orders.eu.new", "history");
    let daemon = nats.serve(&project);
    logged(&daemon, "consuming `orders.*.new`");
    logged(&daemon, "consuming `orders.eu.*`");
    nats.send("orders.us.paid", "another subject");
    nats.send("orders.eu.new", "first");
    goals_until(&daemon, "first");
    daemon.kill();

    nats.send("orders.us.new", "while down");
    let daemon = nats.serve(&project);
    assert_eq!(goals_until(&daemon, "while down"), ["first", "while down"]);
    assert_eq!(daemon.runs()[0]["cause"]["event"], "orders.us.new");
    nats.request("orders.us.new", &[], b"\xff\xfe\xfd");
    assert_eq!(nats.wait_for_stored("lattice_rejected", 1)[0].json()["subject"], "orders.us.new");
}

#[test]
fn a_subject_without_a_stream_is_heard_live_follows_reloads_and_gets_no_stream() {
    let (mut nats, project) = (Nats::new(), Project::new(&reacting_to(&["door.>", "door.front"])));
    let daemon = nats.serve(&project);
    logged(&daemon, "no stream covers `door.>`");
    logged(&daemon, "no stream covers `door.front`");
    publish(&nats, "door.front", "knock");
    goals_until(&daemon, "knock");

    project.write("workflows/main.yaml", reacting_to(&["bell"]));
    logged(&daemon, "no stream covers `bell`");
    publish(&nats, "door.front", "unheard");
    publish(&nats, "bell", "ring");
    goals_until(&daemon, "ring");

    nats.stop();
    nats.start();
    wait_until("a new subscription", || {
        daemon.process.stderr().matches("covers `bell`").count() > 1
    });
    publish(&nats, "bell", "again");
    assert_eq!(goals_until(&daemon, "again"), ["knock", "ring", "again"]);
    let streams: Vec<String> =
        nats.jetstream(async |jetstream| jetstream.stream_names().try_collect().await.unwrap());
    assert_eq!(streams.len(), 3, "{streams:?}");
}

#[test]
fn a_subject_on_which_nothing_can_arrive_is_warned_of() {
    let project = Project::new(&reacting_to(&["door", "lattice.runs.a.failed"]));
    let daemon = project.serve(&[]);
    logged(&daemon, "nothing can arrive on `door` without --nats");
    logged(&daemon, "did you mean `run`?");
}

fn make_stream(nats: &Nats, subject: &str, retention: stream::RetentionPolicy) {
    let subjects = vec![subject.into()];
    let config = stream::Config { name: "S".into(), subjects, retention, ..Default::default() };
    nats.jetstream(async |jetstream| drop(jetstream.create_stream(config).await.unwrap()));
}

#[test]
fn a_wider_subject_loses_no_backlog_and_repeats_nothing() {
    for wider in ["k.a.*", "k.>"] {
        let (nats, project) = (Nats::new(), Project::new(&reacting_to(&["k.a.x"])));
        make_stream(&nats, "k.a.*", stream::RetentionPolicy::Limits);
        let daemon = nats.serve(&project);
        logged(&daemon, "consuming `k.a.x`");
        daemon.kill();
        nats.send("k.a.x", "backlog");
        project.write("workflows/main.yaml", reacting_to(&[wider, "k.a.x"]));
        let daemon = nats.serve(&project);
        logged(&daemon, &format!("`{wider}`"));
        goals_until(&daemon, "backlog");
        nats.send("k.a.x", "both");
        goals_until(&daemon, "both");
        publish(&nats, "k.a.y", "last");
        assert_eq!(goals_until(&daemon, "last"), ["backlog", "both", "last"]);
    }
}

#[test]
fn a_work_queue_follows_a_widened_subject_and_serves_all_that_match() {
    let (nats, project) = (Nats::new(), Project::new(&reacting_to(&["k.a"])));
    make_stream(&nats, "k.>", stream::RetentionPolicy::WorkQueue);
    let daemon = nats.serve(&project);
    logged(&daemon, "consuming `k.a`");
    daemon.kill();
    nats.send("k.no.match", "stays");
    nats.send("k.a", "job");
    project.write(
        "workflows/main.yaml",
        "agents: [{id: a, command: cat, reacts_to: {subject: k.a}},
                  {id: b, command: cat, reacts_to: {subject: k.*}}]",
    );
    let daemon = nats.serve(&project);
    assert_eq!(goals_until(&daemon, "job"), ["job", "job"]);
    wait_until("one message left", || {
        nats.jetstream(async |it| it.get_stream("S").await.unwrap().cached_info().state.messages)
            == 1
    });
    project.write("workflows/main.yaml", reacting_to(&["k.no.*"]));
    goals_until(&daemon, "stays");
}

#[test]
fn a_foreign_consumer_of_a_work_queue_is_named_and_left_alone() {
    let (nats, project) = (Nats::new(), Project::new(&reacting_to(&["k.a"])));
    make_stream(&nats, "k.>", stream::RetentionPolicy::WorkQueue);
    let body = br#"{"stream_name": "S", "config":
        {"durable_name": "theirs", "ack_policy": "explicit", "filter_subject": "k.a"}}"#;
    nats.request("$JS.API.CONSUMER.DURABLE.CREATE.S.theirs", &[], body);
    logged(&nats.serve(&project), "`nats consumer rm S theirs`");
}

#[test]
fn a_work_queue_that_is_made_later_is_changed_over_to() {
    let (nats, project) = (Nats::new(), Project::new(&reacting_to(&["k.a"])));
    let daemon = nats.serve(&project);
    logged(&daemon, "no stream covers `k.a`");
    make_stream(&nats, "k.>", stream::RetentionPolicy::WorkQueue);
    logged(&daemon, "consuming `k.a`");
    nats.send("k.a", "once");
    goals_until(&daemon, "once");
    daemon.kill();
    nats.send("k.a", "last");
    assert_eq!(goals_until(&nats.serve(&project), "last"), ["once", "last"]);
}

#[test]
fn a_stream_that_is_made_again_is_read_from_its_start() {
    let (nats, project) = (Nats::new(), Project::new(&reacting_to(&["k.a"])));
    make_stream(&nats, "k.>", stream::RetentionPolicy::Limits);
    let daemon = nats.serve(&project);
    logged(&daemon, "consuming `k.a`");
    daemon.kill();
    nats.jetstream(async |jetstream| assert!(jetstream.delete_stream("S").await.is_ok()));
    make_stream(&nats, "k.>", stream::RetentionPolicy::Limits);
    nats.send("k.a", "first");
    assert_eq!(goals_until(&nats.serve(&project), "first"), ["first"]);
}

#[test]
fn check_warns_of_names_that_will_not_match() {
    let project = Project::new(
        "webhooks: [{name: github, verify: github, secret: s}]
agents: [{id: a, command: cat, reacts_to: [github, github.push, {event: lattice.run.b.failed}]}]",
    );
    let checked = project.run(&["check"]).expect(0);
    let said = format!("{}{}", checked.stdout, checked.stderr);
    assert_has(&*said, "write `github.*`");
    assert_has(&*said, "write `{subject: lattice.run.b.failed}`");
    assert!(!said.contains("github.push.*"), "{said}");
}

#[test]
fn what_is_sent_around_the_making_of_a_stream_runs_once() {
    use stream::RetentionPolicy::{Limits, WorkQueue};
    for (retention, reactions) in
        [(WorkQueue, &["k.a.*"][..]), (Limits, &["k.a.*"]), (WorkQueue, &["k.>", "k.a.x"])]
    {
        let (nats, project) = (Nats::new(), Project::new(&reacting_to(reactions)));
        let daemon = nats.serve(&project);
        reactions
            .iter()
            .for_each(|subject| logged(&daemon, &format!("no stream covers `{subject}`")));
        // The daemon finds them all waiting, and must tell which the stream has.
        daemon.process.signal(rustix::process::Signal::STOP);
        publish(&nats, "k.a.x", "before");
        make_stream(&nats, "k.a.*", retention);
        publish(&nats, "k.a.x", "after");
        daemon.process.signal(rustix::process::Signal::CONT);
        publish(&nats, "k.a.x", "later");
        logged(&daemon, "consuming `k.a.");
        nats.send("k.a.x", "last");
        assert_eq!(goals_until(&daemon, "last"), ["before", "after", "later", "last"]);
    }
}

#[test]
fn of_two_subjects_that_overlap_in_part_a_work_queue_serves_the_first_and_keeps_the_rest() {
    let (nats, project) = (Nats::new(), Project::new(&reacting_to(&["k.a.*", "k.*.x", "k.c.x"])));
    make_stream(&nats, "k.>", stream::RetentionPolicy::WorkQueue);
    let daemon = nats.serve(&project);
    logged(&daemon, "`k.*.x` is not consumed: it overlaps `k.a.*` in part");
    nats.send("k.b.x", "kept");
    nats.send("k.a.x", "both");
    goals_until(&daemon, "both");
    nats.send("k.c.x", "narrow");
    assert_eq!(goals_until(&daemon, "narrow"), ["both", "narrow"]);
    project.write("workflows/main.yaml", reacting_to(&["k.a.*", "k.*.x", "k.*.*"]));
    assert_eq!(goals_until(&daemon, "kept"), ["both", "narrow", "kept"]);
}
