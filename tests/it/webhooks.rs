//! Webhooks, in and out.

use crate::support::*;
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::blocking::Client;
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

const KEY: &str = "the key that both sides hold";

fn secret() -> String {
    format!("whsec_{}", BASE64_STANDARD.encode(KEY))
}

fn mac(text: &str) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, KEY.as_bytes()), text.as_bytes())
}

fn standard(id: &str, time: &str, body: &str) -> String {
    format!("v1,{}", BASE64_STANDARD.encode(mac(&format!("{id}.{time}.{body}"))))
}

fn github(body: &str) -> String {
    mac(body).as_ref().iter().fold("sha256=".into(), |text, byte| format!("{text}{byte:02x}"))
}

/// As through a tunnel: with no token, and a foreign Host and Origin.
fn post(daemon: &Daemon, name: &str, headers: &[(&str, &str)], body: &str) -> (u16, Value) {
    let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let request = client.post(format!("http://{}/hooks/{name}", daemon.address));
    let foreign = [("host", "hooks.example.test"), ("origin", "https://example.test")];
    let headers = headers.iter().chain(&foreign);
    let request = headers.fold(request, |request, (name, value)| request.header(*name, *value));
    Daemon::send(request.body(body.to_owned()))
}

fn from_github(daemon: &Daemon, id: &str, signature: &str, body: &str) -> (u16, Value) {
    let event = ("x-github-event", "pull_request");
    post(
        daemon,
        "github",
        &[event, ("x-github-delivery", id), ("x-hub-signature-256", signature)],
        body,
    )
}

fn receiver() -> Project {
    let yaml = format!(
        "agents: [{{id: seen, reacts_to: [github.pull_request, pay.invoice.paid], command: cat, idempotent: true}}]
webhooks:
- {{name: github, verify: github, secret: {KEY}}}
- {{name: billing, verify: standard, secret: '${{BILLING}}', emits: [pay]}}
- {{name: unset, verify: github, secret: '${{UNSET}}'}}
- {{name: out, url: 'http://127.0.0.1:1', events: never}}"
    );
    Project::new(&yaml).env("BILLING", secret())
}

fn header<'a>(request: &'a Request, name: &str) -> &'a str {
    request.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap()
}

fn emit(daemon: &Daemon, name: &str, payload: Value) {
    assert_eq!(daemon.post(&format!("/v1/events/{name}"), payload).0, 202);
}

#[test]
fn a_github_delivery_starts_one_run_however_often_it_comes() {
    in_every_mode(|flags| {
        let (project, body) = (receiver(), r#"{"number": 7}"#);
        let daemon = project.serve(flags);
        let accepted = json!({"events": ["github.pull_request"], "duplicate": false});
        assert_eq!(from_github(&daemon, "one", &github(body), body), (202, accepted));
        daemon.kill();

        let daemon = project.serve(flags);
        assert_eq!(from_github(&daemon, "one", &github(body), body).1["duplicate"], true);
        let form = "payload=%7B%22number%22%3A+8%7D";
        assert_eq!(from_github(&daemon, "two", &github(form), form).0, 202);
        let runs = wait_for("two runs", || Some(daemon.runs()).filter(|runs| runs.len() > 1));
        let mut numbers: Vec<_> = runs.iter().map(|run| run["input"]["number"].as_u64()).collect();
        numbers.sort();
        assert_eq!(numbers, [Some(7), Some(8)]);
        let store = std::fs::read(project.path(".lattice/store/db")).unwrap();
        assert!(!String::from_utf8_lossy(&store).contains(KEY));
        assert!(!daemon.get("/v1/lattice").to_string().contains(KEY));
    });
}

#[test]
fn what_is_unsigned_altered_or_too_large_starts_nothing() {
    let project = receiver();
    let daemon = project.serve(&[]);
    for signature in ["", "sha256=", &github("{ }"), &github("{}")[..40]] {
        assert_eq!(from_github(&daemon, "one", signature, "{}").0, 401, "{signature}");
    }
    for (name, status) in [("github", 401), ("unset", 503), ("out", 404), ("nobody", 404)] {
        assert_eq!(post(&daemon, name, &[], "{}").0, status, "{name}");
    }
    let large = "x".repeat((8 << 20) + 1);
    assert_eq!(from_github(&daemon, "one", &github(&large), &large).0, 413);
    assert!(daemon.runs().is_empty());
    // A refusal does not use up the delivery's id.
    assert_eq!(from_github(&daemon, "one", &github("{}"), "{}").1["duplicate"], false);
}

#[test]
fn a_standard_webhook_needs_a_recent_time_and_one_right_signature() {
    let (project, body) = (receiver(), r#"{"type": "invoice.paid", "data": {"total": 5}}"#);
    let daemon = project.serve(&[]);
    let send = |id: &str, signed_id: &str, skew: i64| {
        let time = (SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 + skew).to_string();
        let both = format!("v1,b2xk {}", standard(signed_id, &time, body));
        let headers =
            [("webhook-id", id), ("webhook-timestamp", &time), ("webhook-signature", &both)];
        post(&daemon, "billing", &headers, body)
    };
    assert_eq!([send("a", "a", -400).0, send("a", "a", 400).0, send("a", "b", 0).0], [401; 3]);
    assert_eq!(send("a", "a", -100).1, json!({"events": ["pay.invoice.paid"], "duplicate": false}));
    assert_eq!(send("a", "a", 0).1["duplicate"], true);
    let [run] = &daemon.runs()[..] else { panic!("not one run") };
    assert_eq!(run["input"]["data"]["total"], 5);
}

#[test]
fn an_event_is_signed_and_sent_under_one_id_until_it_is_taken_also_after_a_kill() {
    in_every_mode(|flags| {
        let is_up = Arc::new(AtomicBool::new(false));
        let state = is_up.clone();
        let pager = Model::new(move |_| {
            Reply::json(if state.load(Ordering::SeqCst) { 200 } else { 500 }, json!({}))
        });
        let yaml = "agents: [{id: a, command: [printf, done], emits: [job.done]}]
webhooks: [{name: pager, url: '${URL}', events: [job.*], secret: '${SECRET}', headers: {X-Team: ops}}]";
        let project = Project::new(yaml).env("URL", pager.url()).env("SECRET", secret());
        let daemon = project.serve(flags);
        daemon.fire("a", "go");
        pager.wait_for_calls(1);
        daemon.kill();

        is_up.store(true, Ordering::SeqCst);
        let refused = pager.calls();
        let daemon = project.serve(flags);
        pager.wait_for_calls(refused + 1);
        emit(&daemon, "other", json!(1));
        emit(&daemon, "job.next", json!({"n": 2}));
        pager.wait_for_calls(refused + 2);
        let requests = pager.requests();
        let (last, first) = requests.split_last().unwrap();
        assert_eq!(
            (&last.body["type"], &last.body["data"]),
            (&json!("job.next"), &json!({"n": 2}))
        );
        assert_ne!(header(last, "webhook-id"), header(&first[0], "webhook-id"));
        for request in first {
            let (id, time) = (header(request, "webhook-id"), header(request, "webhook-timestamp"));
            assert_eq!((id, header(request, "x-team")), (header(&first[0], "webhook-id"), "ops"));
            assert_eq!(request.body["data"], "done");
            let signature = standard(id, time, &request.body.to_string());
            assert_eq!(header(request, "webhook-signature"), signature.to_lowercase());
        }
    });
}

#[test]
fn an_endpoint_that_hangs_holds_up_no_other_and_one_that_is_gone_leaves_a_failed_run() {
    let gate = Gate::default();
    let held = gate.clone();
    let slow = Model::new(move |_| {
        held.wait();
        Reply::json(410, json!({}))
    });
    let quick = Model::new(|_| Reply::json(200, json!({})));
    let project = Project::new(&format!(
        "webhooks: [{{name: a, url: '{}', events: '>'}}, {{name: b, url: '{}', events: '>'}}]",
        slow.url(),
        quick.url()
    ));
    let daemon = project.serve(&[]);
    (0..20).for_each(|n| emit(&daemon, "tick", json!(n)));
    quick.wait_for_calls(20);
    assert!(quick.requests().iter().all(|request| request.body["data"] == request.index));
    gate.open();
    let runs = wait_for("20 runs", || Some(daemon.runs()).filter(|runs| runs.len() == 20));
    assert_eq!(runs[0]["error"]["code"], "WEBHOOK_FAILED");
    assert_eq!(runs[0]["input"]["type"], "tick");
}

#[test]
fn egress_holds_a_delivery_back_until_its_address_is_allowed() {
    let pager = Model::new(|_| Reply::json(200, json!({})));
    let project =
        Project::new(&format!("webhooks: [{{name: p, url: '{}', events: e}}]", pager.url()));
    project.write("workflows/egress.yaml", "egress: {allow: ['https://example.test']}");
    assert_has(project.run(&["emit", "e", "first"]).expect(0).stderr, "egress.allow");
    assert_eq!(pager.calls(), 0);

    project.write("workflows/egress.yaml", format!("egress: {{allow: ['{}']}}", pager.url()));
    // Without a daemon, a command stays for what it causes.
    project.run(&["emit", "e", "second"]).expect(0);
    assert_eq!(pager.count(|request| request.body["data"] == "second"), 1);
    let _daemon = project.serve(&[]);
    wait_until("the first", || pager.count(|request| request.body["data"] == "first") == 1);
}

#[test]
fn the_shipped_review_starts_for_an_opened_pull_request_only() {
    let model = Model::new(|_| Reply::text("Looks fine."));
    let yaml = include_str!("../../examples/github-review/workflows/review.yaml");
    let project = Project::with_model(&model, yaml);
    project.script(
        "bin/gh",
        "echo \"$*\" >> calls; if [ $2 = diff ]; then echo +line; else cat > posted; fi",
    );
    let path = format!("{}:{}", project.path("bin").display(), std::env::var("PATH").unwrap());
    let project = project.env("PATH", path).env("GITHUB_WEBHOOK_SECRET", KEY);
    let daemon = project.serve(&[]);
    for action in ["closed", "opened", "synchronize"] {
        let pull =
            json!({"title": "Fix it", "draft": false, "html_url": "URL", "head": {"sha": "abc"}});
        let body = json!({"action": action, "pull_request": pull}).to_string();
        assert_eq!(from_github(&daemon, action, &github(&body), &body).0, 202);
    }
    let [run] = &daemon.runs()[..] else { panic!("not one run") };
    assert_eq!(daemon.settled(run)["status"], "completed");
    assert_has(model.requests()[0].user(), "+line");
    assert_eq!(project.read("calls"), "pr diff URL\npr comment URL --body-file -\n");
    assert_has(project.read("posted"), "Looks fine.");
}

#[test]
fn a_date_in_retry_after_holds_back_the_whole_endpoint() {
    let until = SystemTime::now() + std::time::Duration::from_secs(5);
    let date = httpdate::fmt_http_date(until);
    let until = httpdate::parse_http_date(&date).unwrap();
    let pager = Model::new(move |request| match request.index {
        0 => Reply::Raw(429, vec![format!("retry-after: {date}")], Vec::new()),
        _ => Reply::json(200, json!({})),
    });
    let project =
        Project::new(&format!("webhooks: [{{name: p, url: '{}', events: e}}]", pager.url()));
    let daemon = project.serve(&[]);
    (0..2).for_each(|n| emit(&daemon, "e", json!(n)));
    pager.wait_for_calls(2);
    assert!(SystemTime::now() >= until);
    pager.wait_for_calls(3);
}
