//! `egress`, and `http_fetch` with its address guard. Every address here is a server of the test's own.

use crate::providers::{failure, output};
use crate::support::*;
use crate::tools::{answer, assert_answers, caller, project, workshop};
use serde_json::{Value, json};

fn page(status: u16, kind: &str, body: impl Into<Vec<u8>>) -> Reply {
    Reply::Raw(status, vec![format!("content-type: {kind}")], vec![body.into()])
}

fn path_of(request: &Request) -> &str {
    request.head.split(' ').nth(1).unwrap()
}

fn fetch(url: String, expected: &str) -> (&str, Value, &str) {
    ("http_fetch", json!({"url": url}), expected)
}

fn fetcher(listed: &str) -> Project {
    workshop("tools: [http_fetch]", &format!("egress: {{mode: open, allow: ['{listed}']}}"))
}

#[test]
fn a_page_comes_as_readable_text_or_as_an_error_that_says_why_not() {
    let site = Model::new(|request| match path_of(request) {
        "/html" => page(
            200,
            "text/html",
            "<style>p {}</style><script>x()</script><p>Tea &amp; <span>cake</span></p>",
        ),
        "/json" => Reply::json(200, json!({"a": "<b>"})),
        "/latin" => page(200, "text/plain; charset=\"ISO-8859-1\"; format=flowed", b"caf\xe9"),
        "/image" => page(200, "image/png", "x"),
        "/long" => page(200, "text/plain", "x".repeat(100_000)),
        "/huge" => page(200, "text/plain", "x".repeat(9 << 20)),
        "/deep" => page(200, "text/html", "<span>".repeat(30_000) + "bottom"),
        _ => page(404, "text/html", "<p>Gone</p>"),
    });
    let rows = [
        ("html", "Tea & cake\n"),
        ("json", r#"{"a":"<b>"}"#),
        ("latin", "café"),
        ("image", "…image/png, not text"),
        ("long", "…more bytes are left out"),
        ("huge", "…the limit is 8 MiB"),
        ("deep", "…bottom"),
        ("other", "…Error: HTTP 404 Not Found: Gone"),
    ];
    let project = fetcher(site.url());
    let file = format!("file://{}", project.path("workflows/main.yaml").display());
    let rows = rows.map(|(path, expected)| fetch(format!("{}/{path}", site.url()), expected));
    let wrong = [fetch(file, "…only http and https"), fetch("tea".into(), "…not a whole address")];
    assert_answers(&project, &[&rows[..], &wrong].concat());
}

#[test]
fn a_loopback_address_is_fetched_only_if_egress_lists_it() {
    let site = Model::new(|_| page(200, "text/plain", "inside"));
    let url = |host: &str| site.url().replace("127.0.0.1", host);
    let hosts = ["127.0.0.1", "localhost", "127.1", "2130706433", "[::ffff:127.0.0.1]"];
    for egress in ["", "egress: offline"] {
        let rows = hosts.map(|host| fetch(url(host), "…is not a public address"));
        assert_answers(&workshop("tools: [http_fetch]", egress), &rows);
    }
    assert_eq!(site.calls(), 0);
    assert_answers(
        &fetcher(&url("localhost")),
        &[fetch(url("localhost"), "inside"), fetch(url("127.0.0.1"), "…not a public address")],
    );
}

#[test]
fn each_redirect_is_judged_as_the_first_address_was() {
    let unlisted = Model::new(|_| page(200, "text/plain", "inside"));
    let other = unlisted.url().to_owned();
    let site = Model::new(move |request| {
        let next = match path_of(request) {
            "/open/near" => "end".into(),
            "/open/circle" => "circle".into(),
            "/open/up" => "../closed".into(),
            "/open/address" => other.clone(),
            "/open/name" => other.replace("127.0.0.1", "localhost"),
            _ => return page(200, "text/plain", "arrived"),
        };
        Reply::Raw(302, vec![format!("location: {next}")], Vec::new())
    });
    let rows = [
        ("near", "arrived"),
        ("circle", "…redirects more than"),
        ("up", "…not a public address"),
        ("address", "…not a public address"),
        ("name", "…not a public address"),
    ];
    let open = format!("{}/open", site.url());
    let rows = rows.map(|(path, expected)| fetch(format!("{open}/{path}"), expected));
    assert_answers(&fetcher(&open), &rows);
    assert_eq!(unlisted.calls(), 0);
}

#[test]
fn an_allowlist_binds_models_and_mcp_servers() {
    let (model, server) = (Model::new(|_| Reply::text("hi")), Model::new(|_| Reply::text("")));
    for provider in crate::providers::PROVIDERS {
        let run = project(&model, provider, "", "egress: {allow: []}").fire("a", "go");
        assert_has(failure(&run, "EGRESS_DENIED"), model.url());
    }
    let rest = format!(
        "egress: {{allow: ['{}']}}\nmcp_servers: [{{name: s, url: '{}'}}]",
        model.url(),
        server.url()
    );
    let run = project(&model, "mock", "tools: [s], retries: 0", &rest).fire("a", "go");
    assert_has(failure(&run, "EGRESS_DENIED"), server.url());
    assert_eq!([model.calls(), server.calls()], [0, 0]);
    assert_eq!(output(&project(&model, "mock", "", &rest).fire("a", "go")), "hi");
}

#[test]
fn an_allowlist_binds_search_http_tools_and_fetching() {
    for is_listed in [false, true] {
        let service = Model::new(|_| Reply::json(200, json!({})));
        let url = service.url();
        let model = caller(&[
            ("t", json!({})),
            ("web_search", json!({"query": "tea"})),
            ("http_fetch", json!({"url": url})),
        ]);
        let rest = format!(
            "tools: [{{id: t, http: {{url: '{url}'}}}}]
web_search: {{provider: searxng, base_url: '{url}'}}
egress: {{mode: allowlist, allow: ['{}', '${{ALSO}}']}}",
            model.url()
        );
        let project = project(&model, "mock", "tools: [t, web_search, http_fetch]", &rest)
            .env("ALSO", if is_listed { url } else { model.url() });
        let run = project.fire("a", "go");
        let refusals = output(&run).as_str().unwrap().matches("no request may go to").count();
        assert_eq!([service.calls(), refusals], if is_listed { [3, 0] } else { [0, 3] });
    }
}

#[test]
fn an_allowlist_turns_the_shells_network_off_even_for_what_it_lists() {
    let line = "python3 -c 'import socket; socket.socket()'";
    let model = caller(&[("shell", json!({"command": line}))]);
    let rest = format!("egress: {{allow: ['{}']}}", model.url());
    let run = project(&model, "mock", "tools: [shell]", &rest).fire("a", "go");
    assert_has(output(&run).clone(), "Permission denied");
}

#[test]
fn offline_still_reaches_this_machine() {
    let service = Model::new(|_| page(200, "text/plain", "local"));
    let rest = format!("egress: offline\ntools: [{{id: t, http: {{url: '{}'}}}}]", service.url());
    assert_eq!(answer(&workshop("tools: [t]", &rest), "t", json!({})), "local");
}
