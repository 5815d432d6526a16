//! The HTTP API.

use crate::support::*;
use reqwest::Method;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

const ECHO: &str =
    "agents: [{id: echo, command: cat, reacts_to: ping}, {id: bad, command: 'false', retries: 0}]";
const ROUTES: [&str; 14] = [
    "POST /ui/tickets",
    "POST /ui/layout",
    "GET /ui/pulse",
    "GET /ui/runs/last/texts",
    "POST /v1/fire/echo",
    "POST /v1/events/ping",
    "GET /v1/events",
    "GET /v1/lattice",
    "GET /v1/runs",
    "GET /v1/runs/last",
    "GET /v1/runs/last/events",
    "POST /v1/runs/last/cancel",
    "POST /v1/runs/last/decisions/1",
    "GET /nowhere",
];

/// The status of a request with exactly these headers.
fn status_of(daemon: &Daemon, route: &str, headers: &[&str]) -> u16 {
    let mut stream = TcpStream::connect(&daemon.address).unwrap();
    let headers: String = headers.iter().flat_map(|line| [line, "\r\n"]).collect();
    stream.write_all(format!("{route} HTTP/1.1\r\n{headers}\r\n").as_bytes()).unwrap();
    let line = BufReader::new(stream).lines().next().unwrap().unwrap();
    line.split(' ').nth(1).unwrap().parse().unwrap()
}

/// Each server-sent event of the last run, as `{"event", "id", "data"}`.
fn events(daemon: &Daemon, since: &str) -> impl Iterator<Item = Value> {
    let request =
        daemon.request(Method::GET, "/v1/runs/last/events").header("last-event-id", since);
    let response = request.send().unwrap();
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    let mut event = json!({});
    BufReader::new(response).lines().filter_map(move |line| match line.unwrap().split_once(": ") {
        Some((name, value)) => {
            event[name] = value.into();
            None
        }
        None => event.get("data").is_some().then(|| event.take()),
    })
}

#[test]
fn every_route_but_health_needs_the_token() {
    let project = Project::new(ECHO).env("LATTICE_TOKEN", "chosen");
    let daemon = project.serve(&[]);
    for route in ROUTES {
        for header in ["Accept: */*", "Authorization: Bearer wrong", "Authorization: Basic chosen"]
        {
            assert_eq!(status_of(&daemon, route, &["Host: localhost", header]), 401, "{route}");
        }
    }
    assert_eq!(status_of(&daemon, "GET /healthz", &["Host: localhost"]), 200);
    let headers = ["Host: localhost", "Authorization: Bearer chosen"];
    assert_eq!(status_of(&daemon, "GET /v1/runs", &headers), 200);
    assert_eq!(status_of(&daemon, "POST /local/release", &headers), 404);
}

#[test]
fn a_foreign_host_or_origin_is_refused_on_every_route_unless_allowed() {
    let project = Project::new(ECHO);
    let daemon = project.serve(&["--allow-host", "proxy.test"]);
    let token = format!("Authorization: Bearer {}", daemon.token);
    let status =
        |route, headers: &[&str]| status_of(&daemon, route, &[headers, &[&token]].concat());
    for route in ROUTES.into_iter().chain([
        "GET /healthz",
        "GET /",
        "GET /assets/app.js",
        "POST /ui/sign-in",
    ]) {
        for headers in [
            &[][..],
            &["Host: 127.0.0.1.example.test"],
            &["Host: localhost", "Origin: http://example.test"],
            &["Host: localhost", "Origin: null"],
            &["Host: localhost:1", "Origin: http://localhost:2"],
        ] {
            assert_eq!(status(route, headers), 403, "{route} {headers:?}");
        }
    }
    for headers in [
        ["Host: [::1]:1", "Origin: http://[::1]:1"],
        ["Host: proxy.test:8", "Origin: https://proxy.test"],
    ] {
        assert_eq!(status("GET /v1/runs", &headers), 200);
    }
}

#[test]
fn a_bad_request_is_refused_in_json_and_starts_nothing() {
    let project = Project::new(ECHO);
    let daemon = project.serve(&[]);
    let deep = format!(r#"{{"input": {}{}}}"#, "[".repeat(70), "]".repeat(70));
    let huge = "x".repeat((8 << 20) + 1);
    let goal = json!({"goal": huge}).to_string();
    let input = json!({"goal": "go", "input": huge}).to_string();
    for (route, body, expected, cause) in [
        ("POST /v1/fire/echo", "", 400, "must be JSON"),
        ("POST /v1/fire/echo", r#"{"goal": "#, 400, "line 1"),
        ("POST /v1/fire/echo", r#"["go"]"#, 400, "a list"),
        ("POST /v1/fire/echo", r#"{"gaol": "go"}"#, 400, "`gaol`"),
        ("POST /v1/fire/echo", r#"{"goal": 1}"#, 400, "expected a string"),
        ("POST /v1/fire/echo", "{}", 400, "the goal is empty"),
        ("POST /v1/fire/echo?wiat=true", r#"{"goal": "go"}"#, 400, "`wiat`"),
        ("POST /v1/fire/ecoh", r#"{"goal": "go"}"#, 404, "did you mean `echo`?"),
        ("POST /v1/fire/echo", &deep, 413, "70 levels deep; the limit is 64"),
        ("POST /v1/fire/echo", &goal, 413, "goal is 8388609 bytes; the limit is 8 MiB"),
        ("POST /v1/fire/echo", &input, 413, "input is 8388609 bytes; the limit is 8 MiB"),
        ("POST /v1/events/ping", &huge, 413, "payload is 8388609 bytes; the limit is 8 MiB"),
        ("POST /v1/events/a..b", "x", 400, "not an event name"),
        ("GET /v1/fire/echo", "", 405, "GET"),
        ("GET /v1/runs?limit=0", "", 400, "limit"),
        ("GET /v1/runs?status=done", "", 400, "completed"),
        ("GET /v1/runs?before=x", "", 400, "before"),
        ("GET /v1/runs/%FF", "", 400, "UTF-8"),
        ("GET /v1/runs/abc", "", 404, "no run"),
        ("GET /v1/runs/abc/events", "", 404, "no run"),
        ("POST /v1/runs/abc/decisions/1", "{}", 400, "`approve`"),
        ("GET /v2", "", 404, "no route"),
    ] {
        let (method, path) = route.split_once(' ').unwrap();
        let (status, refusal) =
            Daemon::send(daemon.request(method.parse().unwrap(), path).body(body.to_owned()));
        assert_eq!(status, expected, "{route}: {refusal}");
        assert!(refusal["error"]["code"].is_string());
        assert_has(refusal, cause);
    }
    assert!(daemon.runs().is_empty());
}

#[test]
fn an_idempotency_key_means_one_run_and_one_goal() {
    let project = Project::new(ECHO);
    let daemon = project.serve(&[]);
    let fire = |goal| {
        Daemon::send(
            daemon
                .request(Method::POST, "/v1/fire/echo?wait=true")
                .header("idempotency-key", "k")
                .json(&json!({"goal": goal})),
        )
    };
    assert_eq!(fire("one").1["id"], fire("one").1["id"]);
    assert_eq!(fire("two").0, 409);
}

#[test]
fn an_event_is_accepted_once_its_runs_are_stored() {
    let project = Project::new(ECHO);
    let daemon = project.serve(&[]);
    assert_eq!(daemon.post("/v1/events/ping", json!({"goal": "hello"})).0, 202);
    assert_eq!(daemon.settled(&daemon.runs()[0])["output"], "hello");
}

#[test]
fn pages_give_each_matching_run_once_newest_first() {
    let project = Project::new(ECHO);
    let daemon = project.serve(&[]);
    for goal in ["1", "2", "3", "4", "5"] {
        daemon.fire("echo", goal);
        daemon.fire("bad", goal);
    }
    for filter in ["target=echo", "status=failed"] {
        let (mut pages, mut before) = (Vec::new(), Some(String::new()));
        while let Some(from) = before {
            let page = daemon.get(&format!("/v1/runs?limit=2&{filter}{from}"));
            pages.push(
                page["runs"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|run| run["goal"].as_str().unwrap())
                    .collect::<String>(),
            );
            before = page["next"].as_str().map(|next| format!("&before={next}"));
        }
        assert_eq!(pages, ["54", "32", "1"]);
    }
}

#[test]
fn a_stream_carries_tokens_and_resumes_after_the_last_event_id() {
    let gate = Gate::default();
    let held = gate.clone();
    let model = Model::new(move |_| {
        held.wait();
        Reply::text("hello")
    });
    let project = Project::with_model(&model, "agents: [{id: a, provider: mock, model: m}]");
    let daemon = project.serve(&[]);
    daemon.submit("a", "go");
    let stream = events(&daemon, "0");
    gate.open();
    let (tokens, facts): (Vec<_>, Vec<_>) = stream.partition(|event| event["event"] == "token");
    assert_has(tokens, "hello");
    assert_has(facts.last().unwrap()["data"].clone(), r#""status":"completed""#);
    let ids = |events: &[Value]| events.iter().map(|event| event["id"].clone()).collect::<Vec<_>>();
    for (at, fact) in facts.iter().enumerate() {
        let rest: Vec<_> = events(&daemon, fact["id"].as_str().unwrap()).collect();
        assert_eq!(ids(&rest), ids(&facts[at + 1..]));
    }
    let bad = daemon.request(Method::GET, "/v1/runs/last/events").header("last-event-id", "x");
    assert_eq!(Daemon::send(bad).0, 400);
}

#[test]
fn a_waiting_run_can_be_decided_or_cancelled_but_an_ended_one_cannot() {
    let project = Project::new("agents: [{id: a, command: 'kill -9 $$'}]");
    let daemon = project.serve(&[]);
    let run = daemon.fire("a", "one");
    let path = format!("/v1/runs/last/decisions/{}", run["decisions"][0]["id"].as_str().unwrap());
    assert_eq!(daemon.post(&path, json!({"approve": false, "answer": "no"})).0, 200);
    assert_eq!(daemon.settled(&run)["status"], "failed");
    assert_eq!(daemon.post(&path, json!({"approve": true})).0, 409);
    assert_eq!(daemon.post("/v1/runs/last/cancel", json!({})).0, 409);
    daemon.fire("a", "two");
    assert_eq!(daemon.post("/v1/runs/last/cancel", json!({})).1["status"], "cancelled");
}

#[test]
fn a_secret_that_is_streamed_in_pieces_reaches_no_watcher() {
    let gate = Gate::default();
    let held = gate.clone();
    let model = Model::new(move |_| {
        held.wait();
        let piece = |text| {
            format!("data: {}\n\n", json!({"choices": [{"delta": {"content": text}}]})).into_bytes()
        };
        let pieces = ["it is sk-very", "-sec", "ret, not sk-"]
            .map(piece)
            .into_iter()
            .chain([b"data: [DONE]\n\n".to_vec()]);
        Reply::Raw(200, vec!["content-type: text/event-stream".into()], pieces.collect())
    });
    let provider = format!(
        "providers: {{p: {{kind: openai, base_url: '{}', api_key: sk-very-secret}}}}",
        model.url()
    );
    let project = Project::new(&format!("{provider}\nagents: [{{id: a, provider: p, model: m}}]"));
    let daemon = project.serve(&[]);
    daemon.submit("a", "go");
    let events = daemon.request(Method::GET, "/v1/runs/last/events").send().unwrap();
    gate.open();
    let events = events.text().unwrap();
    let tokens = events
        .split("event: token\ndata: ")
        .skip(1)
        .map(|rest| serde_json::from_str::<Value>(rest.lines().next().unwrap()).unwrap());
    assert_eq!(
        tokens.map(|token| token["text"].as_str().unwrap().to_owned()).collect::<String>(),
        "it is [secret], not sk-"
    );
}
