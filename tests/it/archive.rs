//! `lattice export` and `lattice import`, and the stores that must always open.

use crate::memory::{append, last_chat, obey};
use crate::support::*;
use serde_json::{Value, json};

const AGENTS: &str = "
  - {id: held, command: [./step, held], idempotent: true}
  - {id: gated, command: [./step, gated], approval: true}
  - {id: paid, wait_for: {event: paid}}
  - {id: keeper, provider: ollama, model: m, prompt: '{{ goal }}', memory: {session: one, recall: {passive_inject: false}}}
workflows: [{id: single, entry_point: held, max_concurrent_runs: 1}]
";
/// The fixtures' runs must not be pruned, however old they get.
const KEEP: [&str; 2] = ["--retain", "99y"];

fn project(model: &Model) -> Project {
    Project::with_model(model, &format!("{CHAIN}{}", &AGENTS[1..])).with_steps()
}

fn long_goal() -> String {
    "é\u{1b}\n".repeat(20_000) + "."
}

/// Leaves a run in each state, and a memory. The daemon has calls in flight.
fn fill(project: &Project) -> Daemon {
    let daemon = project.serve(&KEEP);
    daemon.post("/v1/fire/a?wait=true", json!({"goal": long_goal(), "key": "k"}));
    daemon.post("/v1/runs/last/rerun?wait=true", json!({}));
    daemon.fire("keeper", &append("human", "likes tea"));
    daemon.fire("gated", "ask");
    daemon.fire("paid", "wait");
    project.hold("b");
    project.hold("held");
    for (target, goal) in [("a", "cut off"), ("single", "first"), ("single", "queued")] {
        daemon.submit(target, goal);
    }
    project.wait_for_calls("b", 2);
    project.wait_for_calls("held", 1);
    daemon
}

/// `project` has the store that `fill` left, and has made no call of its own before.
#[track_caller]
fn assert_whole(project: &Project, daemon: &Daemon, model: &Model) {
    let runs = daemon.settled_runs(8);
    let outcomes = runs.iter().rev().map(|run| json!([run["status"], run["output"]]));
    let (long, saved) = (format!("c(b(a({})))", long_goal()), &runs[5]["output"]);
    let expected = json!([
        ["completed", long],
        ["completed", long],
        ["completed", saved],
        ["waiting", null],
        ["waiting", null],
        ["completed", "c(b(a(cut off)))"],
        ["completed", "held(first)"],
        ["completed", "held(queued)"],
    ]);
    assert!(outcomes.collect::<Value>() == expected);
    assert_eq!(runs[6]["rerun_of"], runs[7]["id"]);
    for (filter, count) in [("status=waiting", 2), ("target=a", 3)] {
        assert_eq!(
            daemon.get(&format!("/v1/runs?{filter}"))["runs"].as_array().unwrap().len(),
            count
        );
    }
    assert_eq!(project.calls(["a", "b", "c", "held"]), [0, 1, 1, 2]);
    let keyed = daemon.post("/v1/fire/a", json!({"goal": long_goal(), "key": "k"})).1;
    assert_eq!(keyed["id"], runs[7]["id"]);
    assert_eq!(project.json(&["approve", id_of(&runs[4])], 0)["output"], "gated(ask)");
    project.run(&["emit", "paid", "ten"]).expect(0);
    assert_eq!(daemon.settled(&runs[3])["output"], "ten");
    daemon.fire("keeper", "again");
    let chat = last_chat(model);
    assert_has(chat.system(), "likes tea");
    assert_eq!(chat.said_by("user").len(), 2, "the session goes on");
}

#[test]
fn an_export_keeps_every_run_and_memory_with_or_without_a_daemon_at_either_end() {
    let model = Model::new(obey);
    let (old, cold, warm) = (project(&model), project(&model), project(&model));
    let daemon = fill(&old);
    let export = old.run(&["export"]).expect(0).stdout;
    daemon.kill();
    assert_has(
        old.run(&["export", "again.jsonl"]).expect(0).stdout,
        "exported the store to again.jsonl",
    );
    let told = old.json(&["export", "told.jsonl"], 0);
    assert_eq!(told, json!({"file": "told.jsonl", "bytes": old.read("told.jsonl").len()}));
    assert!(old.read("again.jsonl") == export);

    cold.write("saved.jsonl", format!("\u{feff}{}\r\n", export.replace('\n', "\r\n")));
    assert_eq!(cold.json(&["import", "saved.jsonl"], 0), json!({"runs": 8, "memories": 1}));
    assert!(cold.run(&["export"]).expect(0).stdout == export);
    assert_whole(&cold, &cold.serve(&KEEP), &model);

    let daemon = warm.serve(&KEEP);
    warm.start_with_stdin(&["import"], export.as_bytes()).finish().expect(0);
    assert_whole(&warm, &daemon, &model);
    daemon.kill();
    assert_eq!(warm.json(&["runs"], 0).as_array().unwrap().len(), 9);
}

#[test]
fn timers_unsent_webhooks_and_the_progress_of_schedules_survive_an_import() {
    let (down, up) =
        (Model::new(|_| Reply::error(503, "down")), Model::new(|_| Reply::json(200, json!({}))));
    let yaml = "agents:
  - {id: slow, wait_for: {event: never, timeout: 3s}}
  - {id: tick, command: cat, idempotent: true}
schedules: [{id: often, workflow: tick, every: 1s, goal: go, catch_up: true}]
webhooks: [{name: out, url: '${HOOK}', events: [news]}]";
    let old = Project::new(yaml).env("HOOK", down.url());
    let daemon = old.serve(&[]);
    let waiting = daemon.fire("slow", "go");
    old.run(&["emit", "news", "unsent"]).expect(0);
    down.wait_for_calls(1);
    daemon.kill();
    let export = old.run(&["export"]).expect(0).stdout;

    let new = Project::new(yaml).env("HOOK", up.url());
    new.start_with_stdin(&["import"], export.as_bytes()).finish().expect(0);
    let again = new.run(&["export"]).expect(0).stdout;
    assert!(again == export && again.contains(r#"{"kind":"schedule""#));
    let daemon = new.serve(&[]);
    wait_until("the wait times out", || daemon.settled(&waiting)["error"]["code"] == "TIMEOUT");
    up.wait_for_calls(1);
    assert_has(up.requests()[0].body.clone(), "unsent");
}

#[test]
fn a_damaged_file_or_a_used_store_is_refused_and_nothing_changes() {
    let old = Project::new(CHAIN).with_steps();
    assert_has(old.run(&["export"]).expect(2).stderr, "there are no runs");
    old.fire("a", "the goal");
    let export = old.run(&["export"]).expect(0).stdout;
    let lines: Vec<_> = export.split_inclusive('\n').collect();
    let (count, goal) =
        (lines.len(), lines.iter().position(|line| line.contains("the goal")).unwrap() + 1);
    let new = Project::new(CHAIN);
    for (text, line, cause) in [
        (String::new(), 1, "the file is empty"),
        (lines[1..].concat(), 1, "this is not the first line"),
        (export.replacen(":1,", ":2,", 1), 1, "the export has version 2"),
        (export.replacen(":1}", ":2}", 1), 1, "the exported store has format 2"),
        (lines[..count - 1].concat(), count - 1, "the file is cut short after this line"),
        (export[..export.len() - 9].to_owned(), count, "the file is cut short in this line"),
        (export.replacen("the goal", "the gaol", 1), goal, "its check fails"),
        (export.replacen("the goal", "the\"goal", 1), goal, "the line is damaged"),
        (export.replacen(lines[2], "", 1), 3, "its check fails"),
        (export.replacen(lines[count - 2], "", 1), count - 1, "its check fails"),
        (export.repeat(2), count + 1, "this follows the end"),
    ] {
        new.write("bad.jsonl", text);
        assert_has(
            new.run(&["import", "bad.jsonl"]).expect(2).stderr,
            &format!("line {line}: {cause}"),
        );
        assert_eq!(new.path(".lattice/tmp").read_dir().unwrap().count(), 0);
    }
    assert_eq!(new.json(&["runs"], 0), json!([]));
    new.write("good.jsonl", &export);
    new.run(&["import", "good.jsonl"]).expect(0);
    assert_has(new.run(&["import", "good.jsonl"]).expect(1).stderr, "is not empty: it holds runs");
    assert!(new.run(&["export"]).expect(0).stdout == export);
}

#[test]
fn the_store_and_the_export_of_format_1_always_open_and_resume() {
    let model = Model::new(obey);
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1.tar.gz");
    for is_import in [false, true] {
        let project = project(&model);
        let mut tar = std::process::Command::new("tar");
        assert!(
            tar.args(["-xzf", fixture]).current_dir(project.path("")).status().unwrap().success()
        );
        if is_import {
            project.run(&["import", "export.jsonl"]).expect(0);
        } else {
            std::fs::create_dir(project.path(".lattice")).unwrap();
            std::fs::rename(project.path("store"), project.path(".lattice/store")).unwrap();
        }
        assert_whole(&project, &project.serve(&KEEP), &model);
    }
}
