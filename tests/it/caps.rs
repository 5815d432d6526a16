//! Input far past each limit is refused by a process that has little memory and processor time.

use crate::flow_rules::idle_loop;
use crate::htn::offline;
use crate::providers::failure;
use crate::support::*;
use reqwest::Method;
use serde_json::json;

const ECHO: &str =
    "agents: [{id: a, command: cat}, {id: chief, role: coordinator, provider: ollama, model: m}]";

/// For an unoptimized build.
fn capped(project: Project) -> Project {
    project.capped(256, 10)
}

/// Takes no room on the disk.
fn huge_file(project: &Project, name: &str) {
    project.write(name, "");
    std::fs::File::create(project.path(name)).unwrap().set_len(4 << 30).unwrap();
}

#[track_caller]
fn assert_refuses(project: &Project, args: &[&str], cause: &str) {
    let ended = project.run(args);
    let said = ended.stdout + &ended.stderr;
    assert!(matches!(ended.code, Some(1 | 2)), "{args:?}: {:?} {said:.500}", ended.code);
    assert_has(said, cause);
}

#[test]
fn the_caps_end_a_process_that_passes_them() {
    let hog = "agents: [{id: a, command: 'head -c 16000000 /dev/zero'}]";
    assert_eq!(Project::new(hog).capped(16, 10).run(&["fire", "a", "go"]).code, None);
    let spinner = Project::new("agents: [{id: a, command: 'while :; do :; done'}]").capped(256, 1);
    assert_has(spinner.fire("a", "go")["decisions"].clone(), "ended with signal");
}

#[test]
fn a_file_of_gigabytes_is_not_read() {
    let limit = "the limit is 8 MiB";
    for name in ["workflows/huge.yaml", "methods/m.yaml"] {
        let project = capped(offline("methods: []"));
        huge_file(&project, name);
        assert_refuses(&project, &["check"], limit);
    }
    let project = capped(Project::new(ECHO));
    huge_file(&project, "huge");
    for given in [["--plan", "huge"], ["--coordinator", "huge"]] {
        assert_refuses(&project, &["fire", "chief", "go", given[0], given[1]], limit);
    }
}

#[test]
fn yaml_that_nests_or_expands_without_end_is_refused() {
    let levels =
        (1..40).map(|at| format!("x-{at}: &a{at} [{}]\n", format!("*a{},", at - 1).repeat(9)));
    let levels: String = levels.collect();
    for (yaml, limit) in [
        (format!("x-a: {}", "[".repeat(8_000_000)), "more than 64 levels"),
        (format!("x-a:\n{}", "- ".repeat(4_000_000)), "more than 64 levels"),
        (format!("x-0: &a0 x\n{levels}"), "aliases expanded it passes the limit"),
        (
            format!("x-0: &a0 {}\n{levels}", "x".repeat(1 << 20)),
            "aliases expanded it passes the limit",
        ),
    ] {
        assert_refuses(&capped(Project::new(&yaml)), &["check"], limit);
    }
}

#[test]
fn a_goal_input_or_payload_past_the_limit_is_refused() {
    let project = capped(Project::new(ECHO));
    let daemon = project.serve(&[]);
    let long = "x".repeat(30 << 20);
    let zeros = format!("{{\"input\": [{}0]}}", "0,".repeat(15 << 20));
    for (path, body, limit) in [
        ("/v1/fire/a", json!({"goal": long}).to_string(), "the limit is 8 MiB"),
        ("/v1/fire/a", json!({"input": long}).to_string(), "the limit is 8 MiB"),
        ("/v1/fire/a", zeros, "the limit is 8 MiB"),
        ("/v1/events/E", long.clone(), "the limit is 8 MiB"),
    ] {
        let (status, refusal) = Daemon::send(daemon.request(Method::POST, path).body(body));
        assert_eq!(status, 413, "{refusal}");
        assert_has(refusal, limit);
    }
    // The daemon may hang up before the client has read why.
    let endless = reqwest::blocking::Body::new(std::io::repeat(b' '));
    let sent = daemon.request(Method::POST, "/v1/fire/a").body(endless).send();
    assert!(sent.map_or_else(|error| !error.is_timeout(), |refusal| refusal.status() == 413));
    assert!(daemon.runs().is_empty());
}

#[test]
fn an_output_without_end_is_cut_off() {
    let endless = "{% for a in range(99999) %}{{ deps.a }}{% endfor %}";
    let project = capped(Project::new(&format!(
        "agents:
  - {{id: talks, command: [yes]}}
  - {{id: a, command: 'yes | head -c 1000000'}}
  - {{id: b, command: 'true', depends_on: a, prompt: '{endless}'}}
workflows: [{{id: w, agents: [a], output: '{endless}'}}]"
    )));
    assert_has(failure(&project.fire("talks", "go"), "OUTPUT_TOO_LARGE"), "the limit is 16 MiB");
    for target in ["a", "w"] {
        assert_has(failure(&project.fire(target, "go"), "TOO_LARGE"), "the limit is 64 MiB");
    }
}

#[test]
fn a_run_of_too_many_steps_is_refused() {
    let project = capped(Project::new(
        "agents:
  - {id: range, for_each: range(100000), command: 'true'}
  - {id: product, for_each: '[0] * 50000000', command: 'true'}
  - {id: list, command: 'printf [; yes 0, | head -c 7500000; printf 0]'}
  - {id: each, depends_on: list, for_each: deps.list, command: 'true'}",
    ));
    for target in ["range", "product", "list"] {
        assert_has(failure(&project.fire(target, "go"), "STEP_LIMIT"), "the limit is 100000");
    }
}

#[test]
fn a_loop_without_end_stops_at_the_step_limit() {
    // It takes all of its 100,000 steps first.
    let project = idle_loop("repeat: 4000000000").capped(512, 40);
    let daemon = project.serve(&[]);
    assert_has(failure(&daemon.fire("long", "go"), "STEP_LIMIT"), "the limit is 100000");
}

#[test]
fn methods_that_go_too_deep_or_too_wide_are_refused() {
    for (subtasks, limit) in [
        ("{task: t}", "limit of 1000;"),
        ("{task: t}, {task: t}, {command: 'true'}", "limit of 1000;"),
        ("{task: t, for_each: range(99999)}", "limit of"),
        ("{task: wide, for_each: range(99999)}", "limit of 100000 tasks"),
    ] {
        let project = capped(offline(&format!(
            "methods:
  - {{task: t, goal: go, subtasks: [{subtasks}]}}
  - {{task: wide, subtasks: [{{command: 'true', for_each: range(99999)}}]}}"
        )));
        println!("{subtasks}");
        assert_has(failure(&project.fire("chief", "go"), "HTN_LIMIT"), limit);
    }
}

#[test]
fn a_full_queue_answers_429() {
    let project = capped(Project::new(ECHO));
    project.fire("a", "makes the store");
    let store = project.store();
    store.insert("mqueued", "1000000").and_then(|_| store.flush()).unwrap();
    drop(store);
    let (status, refusal) = project.serve(&[]).post("/v1/fire/a", json!({"goal": "one more"}));
    assert_eq!(status, 429);
    assert_has(refusal, "1000000 runs are queued; the limit is 1000000");
}
