//! `lattice doctor`.

use crate::mcp::SERVER;
use crate::support::*;
use serde_json::{Value, json};

/// The finding about `subject`, as its status, message and remedy.
#[track_caller]
fn about(report: &Value, subject: &str) -> String {
    let found = report["checks"].as_array().unwrap().iter().find(|it| it["subject"] == subject);
    let found = found.unwrap_or_else(|| panic!("no {subject} in {report:#}"));
    ["status", "message", "remedy"].map(|key| found[key].as_str().unwrap_or_default()).join(" | ")
}

#[test]
fn each_protocol_is_asked_only_for_its_list_of_models() {
    let model = Model::new(|request| {
        let has = |header| request.head.contains(header);
        match request.head.split(' ').nth(1).unwrap() {
            "/api/tags" => Reply::json(200, json!({"models": [{"name": "llama3.2:latest"}]})),
            "/v1/models" => Reply::json(200, json!({"data": [{"id": "gpt"}]})),
            "/v1/models?limit=1000" if has("x-api-key: k") => {
                Reply::json(200, json!({"data": [{"id": "claude"}]}))
            }
            "/v1beta/models?pagesize=1000" if has("x-goog-api-key: k") => {
                Reply::json(200, json!({"models": [{"name": "models/gem"}]}))
            }
            _ => Reply::error(401, "the key s3cret-s3cret is wrong"),
        }
    });
    let project = Project::with_model(
        &model,
        &format!(
            "providers:
  a: {{kind: anthropic, base_url: '{0}', api_key: k}}
  g: {{kind: gemini, base_url: '{0}', api_key: k}}
  locked: {{kind: openai, base_url: '{0}/locked', api_key: s3cret-s3cret}}
  keyless: {{kind: openai, base_url: '{0}', api_key: '${{NO_KEY}}'}}
agents:
  - {{id: one, provider: ollama, model: llama3.2, fallback: [{{provider: ollama, model: absent}}, {{provider: a, model: claude}}]}}
  - {{id: two, provider: mock, model: gtp, fallback: [{{provider: g, model: gem}}, {{provider: locked, model: x}}, {{provider: keyless, model: x}}]}}",
            model.url()
        ),
    );
    let finished = project.run(&["--json", "doctor"]).expect(1);
    let report = finished.json();
    for name in ["llama3.2", "claude", "gem"] {
        assert!(about(&report, &format!("model {name}")).starts_with("ok"));
    }
    assert_has(about(&report, "model absent"), "ollama pull absent");
    assert_has(
        about(&report, "model gtp"),
        "warning | `mock` does not list it; did you mean `gpt`?",
    );
    assert_has(about(&report, "provider locked"), "| check the provider's `api_key`");
    assert_has(about(&report, "provider keyless"), "NO_KEY is not set");
    assert!(!finished.stdout.contains("s3cret") && !project.path(".lattice").exists());
    assert_eq!(model.count(|request| !request.head.starts_with("get ")), 0);
}

#[test]
fn missing_programs_servers_and_tools_are_named() {
    let project = Project::new(&format!(
        "mcp_servers:
  - {{name: good, command: '{PYTHON}', args: ['{SERVER}']}}
  - {{name: dead, command: ./no-such-server}}
agents:
  - {{id: a, command: [./not-executable]}}
  - {{id: b, role: worker, tools: [good.raed]}}
  - {{id: c, provider: nats}}"
    ));
    project.write("not-executable", "");
    let report = project.run(&["--json", "doctor"]).expect(1).json();
    assert_has(about(&report, "program ./not-executable"), "chmod +x");
    assert_has(about(&report, "MCP server good"), "did you mean `good.read`?");
    assert_has(about(&report, "MCP server dead"), "failed");
    assert_has(about(&report, "NATS"), "`c` is a NATS service");
}

#[test]
fn the_store_nats_and_a_remote_daemon_are_checked() {
    let (project, mut nats) = (Project::new("agents: [{id: a, command: [cat]}]"), Nats::new());
    let url = nats.url();
    let doctor = |code| project.run(&["--json", "doctor", "--nats", &url]).expect(code).json();
    assert_has(about(&doctor(0), "NATS"), "with JetStream");
    project.fire("a", "x");
    assert_has(about(&doctor(0), "store"), "opens");
    let daemon = project.serve(&[]);
    assert_has(about(&doctor(0), "store"), "a daemon is serving");
    let remote = Project::new("").env("LATTICE_TOKEN", &daemon.token);
    let address = format!("http://{}", daemon.address);
    assert_has(remote.run(&["doctor", "--server", &address]).expect(0).stdout, "1 agent");
    daemon.kill();
    remote.run(&["doctor", "--server", &address]).expect(1);
    nats.stop();
    project.write("workflows/broken.yaml", "agnets: []");
    project.write(".lattice/store/conf", "this is not what sled wrote here");
    let report = doctor(1);
    assert_has(about(&report, "NATS"), "nats-server -js");
    assert_has(about(&report, "store"), "failed");
    assert_has(about(&report, "workflows/broken.yaml:1"), "did you mean `agents`?");
}

#[test]
fn an_error_page_is_quoted_without_its_markup() {
    let page = "<!DOCTYPE html>\n<html><head><title>No such page</title><style>p {top: 0; left: 0}</style>";
    let page = format!("{page}</head><body><p>Ask the desk.</p><img src='{}'>", "x".repeat(500));
    for status in [404, 503] {
        let page = page.clone();
        let model = Model::new(move |_| Reply::Raw(status, Vec::new(), vec![page.clone().into()]));
        let project = Project::with_model(&model, "agents: [{id: a, provider: mock, model: m}]");
        let said = about(&project.run(&["--json", "doctor"]).json(), "provider mock");
        assert!(said.contains(": No such page Ask the desk.") && !said.contains('<'), "{said}");
    }
}
