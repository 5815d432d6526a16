//! `/metrics`, as Prometheus's own parser reads it, and the log as JSON.

use crate::support::*;
use reqwest::Method;
use serde_json::{Value, json};

pub fn scrape(daemon: &Daemon) -> Value {
    let response = daemon.request(Method::GET, "/metrics").send().unwrap();
    assert_has(response.headers()["content-type"].to_str().unwrap(), "text/plain; version=0.0.4");
    let mut parser = Script::start("read_metrics", &[], &[]);
    parser.send(response.text().unwrap());
    parser.close_input();
    parser.take()
}

#[track_caller]
fn assert_samples(samples: &Value, expected: &[(&str, f64)]) {
    for (name, value) in expected {
        assert_eq!(
            samples[format!("lattice_{name}")].as_f64(),
            Some(*value),
            "{name} in {samples:#}"
        );
    }
}

#[test]
fn metrics_count_runs_calls_tokens_cost_and_retries() {
    let model = Model::new(|request| match request.index {
        0 => Reply::error(503, "busy"),
        1 => Reply::calls(&[("look", json!({}))]),
        _ => Reply::text("done"),
    });
    let project = Project::new(&format!(
        r#"providers: {{p: {{kind: openai, base_url: '{}/v1', prices: {{'m"\': {{input: 100000, output: 200000}}}}}}}}
tools: [{{id: look, command: cat}}]
agents: [{{id: a, provider: p, model: 'm"\', tools: [look]}}, {{id: b, command: 'false'}}]"#,
        model.url()
    ));
    let daemon = project.serve(&[]);
    daemon.fire("a", "x");
    daemon.fire("b", "x");
    assert_eq!(daemon.post("/v1/fire/stranger", json!({"goal": "x"})).0, 404);
    let samples = scrape(&daemon);
    assert_samples(
        &samples,
        &[
            ("runs_total target=a status=completed", 1.0),
            ("runs_total target=b status=failed", 1.0),
            ("run_errors_total target=b code=COMMAND_FAILED", 1.0),
            ("run_duration_seconds_count target=a", 1.0),
            ("steps_total target=a status=completed", 1.0),
            (r#"model_calls_total provider=p model=m"\ outcome=ok"#, 2.0),
            (r#"model_calls_total provider=p model=m"\ outcome=PROVIDER_UNAVAILABLE"#, 1.0),
            (r#"model_call_duration_seconds_count provider=p model=m"\"#, 3.0),
            (r#"tokens_total target=a provider=p model=m"\ type=input"#, 20.0),
            (r#"tokens_total target=a provider=p model=m"\ type=output"#, 10.0),
            (r#"cost_total target=a provider=p model=m"\"#, 4.0),
            ("retries_total kind=model code=PROVIDER_UNAVAILABLE", 1.0),
            ("calls_total kind=tool name=look outcome=ok", 1.0),
            ("calls_total kind=command name=b outcome=COMMAND_FAILED", 1.0),
            ("store_up", 1.0),
        ],
    );
    assert!(samples["lattice_commit_duration_seconds_count"].as_f64() > Some(4.0));
    assert!(!samples.to_string().contains("stranger"));

    let docs = include_str!("../../docs/observability.md");
    for sample in samples.as_object().unwrap().keys() {
        let name = sample.split(' ').next().unwrap();
        let name = ["_bucket", "_sum", "_count"]
            .iter()
            .find_map(|end| name.strip_suffix(end))
            .unwrap_or(name);
        assert_has(docs, &format!("`{name}`"));
    }
}

#[test]
fn gauges_show_the_queue_the_decisions_and_the_files_also_after_a_restart() {
    let project = Project::new(
        "agents: [{id: asks, command: cat, approval: true}, {id: slow, command: [./step, slow], idempotent: true}]
workflows: [{id: one, entry_point: slow, max_concurrent_runs: 1}]",
    )
    .with_steps();
    project.hold("slow");
    let daemon = project.serve(&[]);
    let waiting = ["x", "y"].map(|goal| daemon.fire("asks", goal));
    let runs = ["x", "y", "z"].map(|goal| daemon.submit("one", goal));
    project.wait_for_calls("slow", 1);
    daemon.kill();
    project
        .write("workflows/broken.yaml", "agents: [{id: lost, command: cat, depends_on: [nobody]}]");
    let daemon = project.serve(&[]);
    project.wait_for_calls("slow", 2);
    assert_samples(
        &scrape(&daemon),
        &[
            ("runs_running target=one", 1.0),
            ("runs_queued", 2.0),
            ("decisions_waiting", 2.0),
            ("calls_in_flight", 1.0),
            ("recoveries_total", 1.0),
            ("config_errors", 1.0),
        ],
    );
    project.release("slow");
    project.run(&["approve", id_of(&waiting[0])]).expect(0);
    daemon.settled(&runs[2]);
    let after =
        [("runs_running target=one", 0.0), ("runs_queued", 0.0), ("decisions_waiting", 1.0)];
    assert_samples(&scrape(&daemon), &after);
}

#[test]
fn label_values_are_bounded_however_many_targets_there_are() {
    let workflows: Vec<_> = (0..1_050)
        .map(|at| json!({"id": format!("w{at}"), "entry_point": "a", "reacts_to": ["go"]}))
        .collect();
    let agents = json!([{"id": "a", "command": "cat", "when": "false"}]);
    let daemon_files = Project::new(&json!({"agents": agents, "workflows": workflows}).to_string());
    let daemon = daemon_files.serve(&[]);
    assert_eq!(daemon.post("/v1/events/go", json!("x")).0, 202);
    let samples = scrape(&daemon);
    let series = samples.as_object().unwrap().iter();
    let counts: Vec<_> =
        series.filter(|(name, _)| name.starts_with("lattice_run_duration_seconds_count")).collect();
    assert_eq!(counts.len(), 1_001);
    assert_samples(&samples, &[("run_duration_seconds_count target=_other", 50.0)]);
}

#[test]
fn with_json_logs_every_line_of_a_daemon_is_an_object() {
    let project = Project::new("agents: [{id: a, command: 'echo one >&2; echo two >&2; false'}]")
        .env("LATTICE_LOG_FORMAT", "json");
    project.write("workflows/odd.yaml", "agents: [{id: b, comand: cat}]");
    let lines = |text: String| -> Vec<Value> {
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let daemon = project.start(&["serve", "--listen", "127.0.0.1:0"]);
    wait_until("the daemon to listen", || daemon.stderr().contains("listening on"));
    let run = project.fire("a", "x");
    let log = lines(daemon.stderr());
    let ended = log.iter().find(|line| line["run"] == run["id"]).unwrap();
    assert_eq!([&ended["level"], &ended["target"], &ended["message"]], ["INFO", "a", "failed"]);
    assert!(ended["error"].as_str().unwrap().starts_with("COMMAND_FAILED"), "{ended}");
    assert!(log.iter().all(|line| line["timestamp"].is_string()));
    assert!(
        log.iter()
            .any(|line| line["level"] == "ERROR" && line["message"].to_string().contains("comand"))
    );

    let refusal = lines(project.run(&["serve", "--listen", "127.0.0.1:0"]).expect(1).stderr);
    assert_has(refusal[0]["message"].clone(), "already serving");
}
