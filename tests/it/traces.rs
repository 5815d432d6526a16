//! Traces, as a receiver decodes them with OpenTelemetry's own protobufs.

use crate::metrics::scrape;
use crate::providers::SECRET;
use crate::support::*;
use reqwest::Method;
use serde_json::{Value, json};
use std::collections::BTreeMap;

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
const ECHO: &str = "agents: [{id: a, command: 'printf %s \"$TRACEPARENT\"', reacts_to: [go]}]";

/// With its address.
struct Collector(Script, String);

/// By id, since a span may be sent again after a crash.
struct Trace(BTreeMap<String, Value>);

fn traced(project: Project) -> (Project, Collector) {
    let mut script = Script::start("otlp_receiver", &[], &[]);
    let address = format!("http://127.0.0.1:{}", script.take());
    (project.env(ENDPOINT, &address), Collector(script, address))
}

impl Collector {
    /// The spans of `run`, once so many of its attempts have ended.
    #[track_caller]
    fn attempts(&self, run: &Value, count: usize) -> Trace {
        let trace = wait_for("the run's span", || {
            let mut spans = BTreeMap::new();
            for span in self
                .0
                .lines()
                .into_iter()
                .filter(|it| it["attributes"]["lattice.run.id"] == run["id"])
            {
                let earlier = spans.insert(span["id"].as_str().unwrap().to_owned(), span.clone());
                assert!(earlier.is_none_or(|earlier| earlier == span), "two spans share an id");
            }
            let ended =
                spans.values().filter(|span| span["attributes"]["lattice.resumed"].is_boolean());
            (ended.count() == count).then_some(Trace(spans))
        });
        let ids: Vec<_> = trace.0.values().map(|span| &span["trace"]).collect();
        assert!(ids.iter().all(|id| *id == ids[0]), "{ids:?}");
        trace
    }

    #[track_caller]
    fn of(&self, run: &Value) -> Trace {
        self.attempts(run, 1)
    }
}

impl Trace {
    /// Each span's name after those of its ancestors, with any error.
    fn outline(&self) -> Vec<String> {
        let line = |span: &Value| {
            let line =
                std::iter::successors(Some(span), |span| self.0.get(span["parent"].as_str()?));
            let mut names: Vec<_> = line.map(|span| span["name"].as_str().unwrap()).collect();
            names.reverse();
            let error = span["attributes"]["error.type"].as_str();
            assert_eq!(span["failed"], error.is_some());
            names.join(" > ") + &error.map(|code| format!(" !{code}")).unwrap_or_default()
        };
        let mut lines: Vec<_> = self.0.values().map(line).collect();
        lines.sort();
        lines
    }

    #[track_caller]
    fn span(&self, name: &str) -> &Value {
        let named = self.0.values().filter(|span| span["name"] == name);
        named.max_by_key(|span| span["times"][1].as_u64()).unwrap()
    }

    /// What the call with this span passes on.
    fn context(&self, name: &str) -> String {
        let [trace, id] = ["trace", "id"].map(|field| self.span(name)[field].as_str().unwrap());
        format!("00-{trace}-{id}-01")
    }
}

fn fire_under(daemon: &Daemon, target: &str, context: &str) -> Value {
    let request = daemon.request(Method::POST, &format!("/v1/fire/{target}?wait=true"));
    Daemon::send(request.header("traceparent", context).json(&json!({"goal": "x"}))).1
}

#[test]
fn a_run_is_one_trace_in_the_genai_conventions_with_no_text_or_secret() {
    let model = Model::new(|request| match request.index {
        0 => Reply::error(503, "PRIVATE outage"),
        1 => Reply::calls(&[("look", json!({"for": "PRIVATE argument"}))]),
        _ => Reply::text("PRIVATE answer"),
    });
    let yaml = "tools: [{id: look, command: 'echo PRIVATE $API_KEY >&2; false'}]
agents:
  - {id: a, provider: mock, model: m, system_prompt: PRIVATE system, tools: [look], sampling: {temperature: 0.5}}
  - {id: b, command: cat, depends_on: [a]}";
    let project = Project::with_model(&model, yaml).env("API_KEY", SECRET);
    let (project, collector) =
        traced(project.env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20abc"));
    let [run, other] = ["PRIVATE goal", "PRIVATE too"].map(|goal| project.fire("a", goal));
    let trace = collector.of(&run);
    assert_eq!(
        trace.outline(),
        [
            "invoke_workflow a",
            "invoke_workflow a > invoke_agent a",
            "invoke_workflow a > invoke_agent a > chat m",
            "invoke_workflow a > invoke_agent a > chat m",
            "invoke_workflow a > invoke_agent a > chat m !PROVIDER_UNAVAILABLE",
            "invoke_workflow a > invoke_agent a > execute_tool look !COMMAND_FAILED",
            "invoke_workflow a > invoke_agent b",
            "invoke_workflow a > invoke_agent b > command",
        ]
    );
    for run in [&run, &other] {
        let root = collector.of(run).span("invoke_workflow a").clone();
        assert_eq!([&root["trace"], &root["parent"]], [&id_of(run).replace('-', ""), ""]);
    }
    let chat = trace.span("chat m");
    assert_eq!(
        chat["attributes"],
        json!({
            "gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "gen_ai.provider.name": "mock",
            "gen_ai.request.temperature": 0.5, "gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 5,
            "gen_ai.response.finish_reasons": ["stop"], "lattice.run.id": run["id"],
        })
    );
    assert_eq!(
        [&chat["kind"], &chat["path"], &chat["authorization"], &chat["resource"]["service.name"]],
        ["SPAN_KIND_CLIENT", "/v1/traces", "Bearer abc", "lattice"]
    );
    assert_has(&*model.requests()[2].head, &format!("traceparent: {}", trace.context("chat m")));
    let everything = json!(collector.0.lines()).to_string();
    assert!(!everything.contains("PRIVATE") && !everything.contains(SECRET), "{everything}");
}

#[test]
fn what_a_planner_writes_is_in_no_span() {
    let model = Model::new(|request| match request.is_planning() {
        true => Reply::text(
            json!([{"title": "PRIVATE title", "description": "PRIVATE", "assignee": "w"}]),
        ),
        false => Reply::text("PRIVATE"),
    });
    let yaml = "agents:
  - {id: chief, role: coordinator, provider: mock, model: m, workers: [w]}
  - {id: w, role: worker}";
    let (project, collector) = traced(Project::with_model(&model, yaml));
    let trace = collector.of(&project.json(&["fire", "chief", "x", "--mode", "team"], 0));
    for end in ["plan chief > chat m", "invoke_agent w > chat m"] {
        assert!(
            trace
                .outline()
                .contains(&format!("invoke_workflow chief > invoke_agent chief > {end}"))
        );
    }
    assert!(!json!(trace.0).to_string().contains("PRIVATE"));
}

#[test]
fn a_run_stays_one_whole_trace_across_a_crash_and_a_decision() {
    let (project, collector) = traced(Project::new(CHAIN).with_steps());
    project.hold("c");
    let daemon = project.serve(&[]);
    let run = daemon.submit("a", "x");
    project.wait_for_calls("c", 1);
    daemon.kill();
    project.release("c");
    assert_eq!(project.json(&["fire", "a", "x"], 3)["id"], run["id"]);
    project.run(&["approve", "last"]).expect(0);
    assert_eq!(
        collector.of(&run).outline(),
        [
            "invoke_workflow a",
            "invoke_workflow a > invoke_agent a",
            "invoke_workflow a > invoke_agent a > command",
            "invoke_workflow a > invoke_agent b",
            "invoke_workflow a > invoke_agent b > command",
            "invoke_workflow a > invoke_agent c",
            "invoke_workflow a > invoke_agent c > command",
            "invoke_workflow a > invoke_agent c > command !INTERRUPTED",
            "invoke_workflow a > invoke_agent c > decision unknown_outcome",
        ]
    );
}

#[test]
fn a_run_that_another_daemon_of_a_cluster_takes_over_is_one_trace_and_is_counted_once() {
    let (nats, (first, collector)) = (Nats::new(), traced(Project::new(CHAIN).with_steps()));
    let second = Project::new(CHAIN).with_steps().env(ENDPOINT, &collector.1);
    first.hold("b");
    let owner = nats.join(&first, &[]);
    let run = owner.submit("a", "x");
    first.wait_for_calls("b", 1);
    let heir = nats.join(&second, &[]);
    owner.kill();
    assert_eq!(heir.settled(&run)["status"], "completed");
    let outline = collector.of(&run).outline();
    assert_eq!(outline.len(), 8, "{outline:?}");
    assert_eq!(outline[5], "invoke_workflow a > invoke_agent b > command !INTERRUPTED");
    assert_eq!(scrape(&heir)["lattice_steps_total target=a status=completed"], 2.0);
}

#[test]
fn a_failed_run_that_is_fired_again_keeps_its_trace_and_its_root() {
    let (project, collector) =
        traced(Project::new("agents: [{id: a, command: [./step, a]}]").with_steps());
    project.spoil("a");
    let run = project.fire("a", "x");
    project.mend("a");
    project.json(&["fire", "a", "x"], 0);
    assert_eq!(
        collector.attempts(&run, 2).outline(),
        [
            "invoke_workflow a !COMMAND_FAILED",
            "invoke_workflow a > invoke_agent a !COMMAND_FAILED",
            "invoke_workflow a > invoke_agent a > command !COMMAND_FAILED",
            "invoke_workflow a > invoke_workflow a",
            "invoke_workflow a > invoke_workflow a > invoke_agent a",
            "invoke_workflow a > invoke_workflow a > invoke_agent a > command",
        ]
    );
}

#[test]
fn a_traceparent_is_honoured_from_http_nats_and_the_environment() {
    let (nats, (project, collector)) = (Nats::new(), traced(Project::new(ECHO)));
    let daemon = nats.serve(&project);
    fire_under(&daemon, "a", CALLER);
    daemon
        .request(Method::POST, "/v1/events/go")
        .header("traceparent", CALLER)
        .body("1")
        .send()
        .unwrap();
    for subject in ["lattice.call.a", "lattice.fire.a", "lattice.event.go"] {
        nats.request(subject, &[("traceparent", CALLER)], subject.as_bytes());
    }
    let project = project.env("TRACEPARENT", CALLER);
    project.fire("a", "typed");
    for run in daemon.settled_runs(6) {
        let trace = collector.of(&run);
        let root = trace.span("invoke_workflow a");
        assert_eq!([&root["trace"], &root["parent"]], [TRACE, "b7ad6b7169203331"]);
        assert_eq!(run["output"], trace.context("command"));
    }
    let unsampled = fire_under(&daemon, "a", &CALLER.replace("-01", "-00"));
    assert!(unsampled["output"].as_str().unwrap().ends_with("-00"));
    let run = fire_under(&daemon, "a", "00-nonsense");
    assert_eq!(collector.of(&run).span("command")["trace"], id_of(&run).replace('-', ""));
    assert!(!json!(collector.0.lines()).to_string().contains(id_of(&unsampled)));
}

#[test]
fn http_tools_and_nats_tools_get_the_context_of_their_own_span() {
    let (nats, service) = (Nats::new(), Model::new(|_| Reply::json(200, json!("ok"))));
    let model = crate::tools::caller(&[("web", json!({})), ("bus", json!({}))]);
    let yaml = format!(
        "tools: [{{id: web, http: {{url: '{}'}}}}, {{id: bus, nats: shop.ask}}]
agents: [{{id: a, provider: mock, model: m, tools: [web, bus]}}]",
        service.url()
    );
    // The stream keeps the request with its headers, and its acknowledgement is the reply.
    nats.jetstream(async |jetstream| {
        let subjects = vec!["shop.ask".into()];
        let config = async_nats::jetstream::stream::Config {
            name: "asked".into(),
            subjects,
            ..Default::default()
        };
        jetstream.create_stream(config).await.unwrap();
    });
    let (project, collector) = traced(Project::with_model(&model, &yaml));
    let daemon = nats.serve(&project);
    let trace = collector.of(&daemon.fire("a", "x"));
    assert_has(&*service.requests()[0].head, &trace.context("execute_tool web"));
    assert_eq!(nats.stored("asked")[0].header("traceparent"), trace.context("execute_tool bus"));
}

#[test]
fn without_traces_a_traceparent_is_passed_on_as_it_came() {
    let project = Project::new(ECHO).env("TRACEPARENT", CALLER.replace("0af7", "1111"));
    let daemon = project.serve(&[]);
    assert_eq!(fire_under(&daemon, "a", CALLER)["output"], CALLER);
    assert_eq!(daemon.fire("a", "x")["output"], "");
}

#[test]
fn a_collector_that_hangs_refuses_or_is_misnamed_holds_up_no_run() {
    let silent = Model::new(|_| crate::providers::never());
    let project =
        Project::new(ECHO).env(ENDPOINT, silent.url()).env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
    project.run(&["fire", "a", "x"]).expect(0);
    let daemon = project.serve(&[]);
    daemon.fire("a", "x");
    silent.wait_for_calls(2);
    assert_eq!(daemon.fire("a", "y")["status"], "completed");
    daemon.kill();

    let refusing = Model::new(|_| Reply::error(401, "who are you"));
    let project = project.env(ENDPOINT, refusing.url());
    let daemon = project.serve(&[]);
    daemon.fire("a", "x");
    wait_until("the loss to be counted", || scrape(&daemon)["lattice_spans_lost_total"] == 3.0);
    assert_has(daemon.process.stderr(), "spans are lost");
    daemon.kill();

    let fired = project.env(ENDPOINT, "collector").run(&["fire", "a", "x"]).expect(0);
    assert_has(fired.stderr, "traces are off");
}

#[test]
fn a_traceparent_reaches_an_mcp_tool_through_a_daemon_that_lacks_the_target() {
    let inner = Project::new(&format!("{ECHO}\nworkflows: [{{id: echo, entry_point: a}}]"));
    let model = crate::tools::caller(&[("inner__echo", json!({"goal": "x"}))]);
    let yaml = json!({
        "mcp_servers": [{"name": "inner", "command": env!("CARGO_BIN_EXE_lattice"), "args": ["-C", inner.path(""), "mcp"]}],
        "agents": [{"id": "a", "provider": "mock", "model": "m", "tools": ["inner"]}],
    });
    let (nats, has, lacks) =
        (Nats::new(), Project::with_model(&model, &yaml.to_string()), Project::new(""));
    let (_worker, front) = (nats.join(&has, &[]), nats.join(&lacks, &[]));
    assert_eq!(fire_under(&front, "a", CALLER)["status"], "completed");
    assert_has(model.requests()[1].said_by("tool")[0], CALLER);
}
