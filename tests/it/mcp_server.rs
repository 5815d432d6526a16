//! `lattice mcp`, driven by the official Python SDK.

use crate::support::*;
use serde_json::{Value, json};

const DESK: &str = "agents:
  - {id: a, command: [./step, a], idempotent: true}
  - {id: b, command: [./step, b], depends_on: [a], emits: [done]}
  - {id: after, command: [./step, after], reacts_to: [done]}
  - {id: counter, command: [printf, '%s %s', '{{ input.count }}', '{{ goal }}']}
  - {id: asks, command: [./step, asks], approval: true}
  - {id: tracer, command: 'printf %s \"$TRACEPARENT\"'}
workflows:
  - {id: chain, name: The chain, description: Passes it along., entry_point: a}
  - id: count
    entry_point: counter
    input_schema: {type: object, properties: {count: {type: integer}}, required: [count], additionalProperties: false}
  - {id: careful, entry_point: asks}
  - {id: trace, entry_point: tracer}";

struct Client(Script);

impl Client {
    /// The mode `legacy` begins with the handshake of the protocol's older versions.
    fn new(project: &Project, mode: &str, env: &[(&str, &str)]) -> Client {
        let folder = project.path("");
        let args = [mode, env!("CARGO_BIN_EXE_lattice"), "-C", folder.to_str().unwrap(), "mcp"];
        Client(Script::start("mcp_client", &args, env))
    }

    fn begin(&mut self, tool: &str, arguments: Value) {
        self.0.send(json!([tool, arguments, null]));
    }

    #[track_caller]
    fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.begin(tool, arguments);
        self.0.take()
    }
}

#[track_caller]
fn said(result: &Value, is_error: bool) -> &str {
    assert_eq!(result["isError"], is_error, "{result}");
    result["content"][0]["text"].as_str().unwrap()
}

#[test]
fn the_sdk_lists_and_calls_workflows_with_and_without_a_daemon() {
    for (way, mode) in [("alone", "auto"), ("daemon", "legacy"), ("remote", "auto")] {
        let (project, elsewhere) = (Project::new(DESK).with_steps(), Project::new(""));
        let daemon = (way != "alone").then(|| project.serve(&[]));
        let mut client = match daemon.as_ref().filter(|_| way == "remote") {
            None => Client::new(&project, mode, &[]),
            Some(Daemon { address, token, .. }) => {
                let server = format!("http://{address}");
                Client::new(
                    &elsewhere,
                    mode,
                    &[("LATTICE_SERVER", &server), ("LATTICE_TOKEN", token)],
                )
            }
        };
        client.0.send("null");
        let tools = client.0.take()["tools"].take();
        let names: Vec<_> = tools.as_array().unwrap().iter().map(|tool| &tool["name"]).collect();
        assert_eq!(names, ["chain", "count", "careful", "trace", "lattice_get_run"]);
        assert_eq!(
            [&tools[0]["title"], &tools[0]["description"]],
            ["The chain", "Passes it along."]
        );
        assert_eq!(tools[1]["inputSchema"]["properties"]["count"], json!({"type": "integer"}));

        let result = client.call("chain", json!({"goal": "x"}));
        assert_eq!(said(&result, false), "b(a(x))");
        assert_eq!(result["structuredContent"]["status"], "completed");
        assert_has(result["progress"].clone(), "a: completed");
        project.wait_for_calls("after", 1);
        assert_eq!(
            said(&client.call("count", json!({"count": 3, "goal": "hens"})), false),
            "3 hens"
        );
    }
}

#[test]
fn a_refusal_and_a_failure_are_told_to_the_model_and_a_second_call_resumes() {
    let project = Project::new(DESK).with_steps();
    let mut client = Client::new(&project, "auto", &[]);
    assert_has(said(&client.call("count", json!({"count": "many"})), true), "input_schema");
    assert_has(said(&client.call("chain", json!({})), true), "the goal is empty");
    for tool in ["chain", "count"] {
        assert_has(
            said(&client.call(tool, json!({"goal": 5})), true),
            "`goal` must be a string, not 5",
        );
    }
    assert_has(
        said(&client.call("chain", json!({"goal": "x", "fresh": true})), true),
        "not `fresh`",
    );
    assert_has(client.call("chian", json!({"goal": "x"}))["refused"].clone(), "`chain`");
    assert_has(client.call("a", json!({"goal": "x"}))["refused"].clone(), "no workflow `a`");
    project.spoil("b");
    assert_has(said(&client.call("chain", json!({"goal": "x"})), true), "failed. COMMAND_FAILED");
    project.mend("b");
    assert_eq!(said(&client.call("chain", json!({"goal": "x"})), false), "b(a(x))");
    assert_eq!(project.calls(["a", "b"]), [1, 2]);

    let context = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    client.0.send(json!(["trace", {"goal": "x"}, {"traceparent": context}]));
    assert_eq!(said(&client.0.take(), false), context);
}

#[test]
fn a_waiting_run_says_who_must_decide_and_its_outcome_can_be_fetched() {
    let project = Project::new(DESK).with_steps();
    let mut client = Client::new(&project, "auto", &[]);
    let result = client.call("careful", json!({"goal": "x"}));
    let id = id_of(&result["structuredContent"]);
    assert_has(said(&result, false), "waiting for a person");
    assert_has(said(&result, false), &format!("lattice approve {id} d1"));
    project.run(&["approve", id]).expect(0);
    assert_eq!(said(&client.call("lattice_get_run", json!({"run": id})), false), "asks(x)");
    assert_eq!(project.calls(["asks"]), [1]);
}

#[test]
fn calls_run_side_by_side_and_a_cancelled_one_stops_its_run() {
    let project = Project::new(DESK).with_steps();
    let mut client = Client::new(&project, "auto", &[]);
    project.hold("a");
    client.begin("chain", json!({"goal": "x"}));
    project.wait_for_calls("a", 1);
    assert_eq!(said(&client.call("count", json!({"count": 1, "goal": "hen"})), false), "1 hen");
    client.0.send(json!("cancel"));
    let error = || project.json(&["runs", "--target", "chain"], 0)[0]["error"]["code"].clone();
    wait_until("the run to stop", || error() == "INTERRUPTED");
    project.release("a");
    assert_eq!(said(&client.call("chain", json!({"goal": "x"})), false), "b(a(x))");
}

#[test]
fn a_client_that_goes_away_leaves_its_run_to_the_daemon() {
    let project = Project::new(DESK).with_steps();
    let daemon = project.serve(&[]);
    project.hold("a");
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
    let lines = [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "chain", "arguments": {"goal": "x"}}}),
    ];
    let input: String = lines.iter().map(|line| format!("{line}\n")).collect();
    project.start_with_stdin(&["mcp"], input.as_bytes()).finish().expect(0);
    project.release("a");
    assert_eq!(daemon.settled(daemon.runs().last().unwrap())["output"], "b(a(x))");
}
