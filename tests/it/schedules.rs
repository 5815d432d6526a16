//! Schedules.

use crate::support::*;
use serde_json::Value;
use std::time::{Duration, SystemTime};

const AGENTS: &str = "agents:
- {id: quick, command: cat, idempotent: true}
- {id: held, command: 'while [ ! -e go ]; do sleep 0.02; done', idempotent: true}
";

fn yaml(schedules: &str) -> String {
    format!("{AGENTS}schedules: [{schedules}]")
}

fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// The ticks of the schedule `id` that have runs, oldest first.
fn ticks(daemon: &Daemon, id: &str) -> Vec<i64> {
    let time = |run: Value| {
        let time = run["input"]["scheduled_at"].as_str().unwrap();
        time.parse::<jiff::Timestamp>().unwrap().as_millisecond()
    };
    let runs = daemon.runs().into_iter().rev();
    runs.filter(|run| run["cause"]["event"] == format!("schedule.{id}")).map(time).collect()
}

#[track_caller]
fn ticks_past(daemon: &Daemon, id: &str, time: i64) -> Vec<i64> {
    wait_for("a tick", || Some(ticks(daemon, id)).filter(|all| all.last() > Some(&time)))
}

#[track_caller]
fn assert_unbroken(ticks: &[i64], step: i64) {
    assert!(ticks.windows(2).all(|pair| pair[1] - pair[0] == step), "{ticks:?}");
}

#[test]
fn a_cron_tick_runs_its_goal_and_a_disabled_schedule_waits_to_be_enabled() {
    let schedules =
        "{id: on, workflow: quick, cron: '* * * * * *', timezone: Asia/Tokyo, goal: Report.},
        {id: later, workflow: quick, every: 200ms, catch_up: true, overlap: allow, enabled: false}";
    let project = Project::new(&yaml(schedules));
    let daemon = project.serve(&[]);
    assert_eq!(ticks_past(&daemon, "on", now() + 500)[0] % 1_000, 0);
    let run = daemon.settled(&daemon.runs()[0]);
    assert_has(run["output"].clone(), "Report.\n\n## input\n\n{\"scheduled_at\":\"20");
    assert!(ticks(&daemon, "later").is_empty());

    let enabled = now();
    project.write("workflows/main.yaml", yaml(&schedules.replace("false", "true")));
    assert!(ticks_past(&daemon, "later", 0)[0] > enabled);
}

#[test]
fn each_tick_starts_one_run_across_kills_and_reloads_and_missed_ones_only_with_catch_up() {
    let schedules = "{id: all, workflow: quick, every: 300ms, overlap: allow, catch_up: true},
        {id: live, workflow: quick, every: 300ms, overlap: allow}";
    let (project, mut outages) = (Project::new(&yaml(schedules)), Vec::new());
    for round in 0..3 {
        let daemon = project.serve(&[]);
        project.write(
            "workflows/main.yaml",
            yaml(&schedules.replace("id: all,", &format!("id: all, goal: g{round},"))),
        );
        ticks_past(&daemon, "live", now() + 300);
        daemon.kill();
        let from = now();
        std::thread::sleep(Duration::from_millis(700));
        outages.push(from..now());
    }
    let daemon = project.serve(&[]);
    assert_unbroken(&ticks_past(&daemon, "all", now()), 300);
    let live = ticks_past(&daemon, "live", now());
    assert!(live.is_sorted_by(|one, next| one < next), "{live:?}");
    assert!(!live.iter().any(|tick| outages.iter().any(|outage| outage.contains(tick))));
    assert_has(daemon.process.stderr(), "missed ticks");
}

#[test]
fn while_a_run_lasts_ticks_are_skipped_queued_or_allowed() {
    let project = Project::new(&yaml(
        "{id: skip, workflow: held, every: 400ms},
         {id: queue, workflow: held, every: 400ms, overlap: queue, catch_up: true},
         {id: allow, workflow: held, every: 400ms, overlap: allow}",
    ));
    let daemon = project.serve(&[]);
    let held_until = *ticks_past(&daemon, "allow", now() + 1_200).last().unwrap();
    assert_eq!((ticks(&daemon, "skip").len(), ticks(&daemon, "queue").len()), (1, 1));
    daemon.kill();

    project.write("go", "");
    let daemon = project.serve(&[]);
    assert_unbroken(&ticks_past(&daemon, "queue", held_until), 400);
    assert!(ticks_past(&daemon, "skip", held_until)[1] > held_until);
}

#[test]
fn a_daemon_that_waits_for_a_tick_uses_no_cpu() {
    let project = Project::new(&yaml("{id: rare, workflow: quick, cron: '0 0 29 2 *'}"));
    let daemon = project.serve(&[]);
    assert_eq!(daemon.get("/v1/lattice")["schedules"][0]["cron"], "0 0 29 2 *");
    let used = || {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", daemon.process.pid())).unwrap();
        stat.split(' ').skip(13).take(2).map(|time| time.parse::<u64>().unwrap()).sum::<u64>()
    };
    wait_until("a second without work", || {
        let before = used();
        std::thread::sleep(Duration::from_secs(1));
        used() == before
    });
}

#[test]
fn the_shipped_digest_is_written_on_its_schedule() {
    let model = Model::new(|_| Reply::text("A quiet day."));
    let yaml = include_str!("../../examples/scheduled-digest/workflows/digest.yaml");
    let project = Project::with_model(&model, &yaml.replace("0 8 * * *", "* * * * * *"));
    let commit = "git init -q && git -c user.name=Tester -c user.email=tester@example.test \
        commit -q --allow-empty --no-gpg-sign -m Begin";
    let mut shell = std::process::Command::new("sh");
    assert!(shell.args(["-c", commit]).current_dir(project.path(".")).status().unwrap().success());
    let _daemon = project.serve(&[]);
    wait_until("the digest", || project.read("digest.md").contains("A quiet day."));
    assert_has(model.requests()[0].user(), "Begin");
}

#[test]
fn a_run_that_waits_for_a_decision_is_named_when_it_costs_a_tick() {
    let model = Model::new(|_| Reply::calls(&[("pay", serde_json::json!({}))]));
    let yaml = "tools: [{id: pay, command: cat, approval: true}]
agents: [{id: a, provider: mock, model: m, tools: [pay]}]
schedules: [{id: s, workflow: a, every: 200ms}]";
    let project = Project::with_model(&model, yaml);
    let daemon = project.serve(&[]);
    let run = wait_for("a run", || daemon.runs().pop());
    let remedy = format!("`lattice approve {}`", id_of(&run));
    wait_until("a warning", || {
        daemon.process.stderr().lines().any(|line| line.contains("WARN") && line.contains(&remedy))
    });
}
