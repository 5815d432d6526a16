//! The Ollama and OpenAI protocols: what is sent, what comes back, and what goes wrong.

use crate::support::*;
use serde_json::{Value, json};

pub const PROVIDERS: [&str; 2] = ["mock", "ollama"];
pub const SECRET: &str = "sk-0123456789-hush";

/// A project with the agent `a`, which has `keys`, and the tool `echo`.
pub fn agent(model: &Model, provider: &str, keys: &str) -> Project {
    Project::with_model(model, &agent_yaml(provider, keys))
}

pub fn agent_yaml(provider: &str, keys: &str) -> String {
    format!(
        "tools: [{{id: echo, command: [cat], idempotent: true}}]
agents: [{{id: a, provider: {provider}, model: m, {keys}}}]\n"
    )
}

/// Asserts the run's code, and gives its message.
#[track_caller]
pub fn failure<'a>(run: &'a Value, code: &str) -> &'a str {
    assert_eq!(run["error"]["code"], code, "{:.3000}", run.to_string());
    run["error"]["message"].as_str().unwrap()
}

#[track_caller]
pub fn output(run: &Value) -> &Value {
    assert_eq!(run["status"], "completed", "{:.3000}", run.to_string());
    &run["output"]
}

/// Fires `a`, and asserts that [`SECRET`] is in no reply, log or stored file.
#[track_caller]
pub fn fire_discreetly(project: &Project) -> Value {
    let fired = project.run(&["--json", "fire", "a", "go"]);
    let shown = project.run(&["--json", "show", "last"]);
    let files = walkdir::WalkDir::new(project.path(".lattice")).into_iter().flatten();
    let stored: Vec<_> = files.flat_map(|file| std::fs::read(file.path())).collect();
    let stored = String::from_utf8_lossy(&stored.concat()).into_owned();
    assert!(stored.contains("[secret]"), "the store shows no sign of the secret's place");
    for text in [&fired.stdout, &fired.stderr, &shown.stdout, &stored] {
        assert!(!text.contains(SECRET), "{text:.2000}");
    }
    fired.json()
}

/// A stream of `deltas`, sent a byte at a time. Without a `finish` it just stops.
fn stream(request: &Request, deltas: &[Value], finish: Option<&str>) -> Reply {
    let (kind, body): (_, String) = if request.head.starts_with("post /api/chat") {
        let lines = deltas.iter().map(|delta| json!({"message": delta, "done": false}));
        let end = finish.map(|reason| json!({"done": true, "done_reason": reason}));
        ("application/x-ndjson", lines.chain(end).map(|line| format!("{line}\n")).collect())
    } else {
        let events = deltas.iter().map(|delta| json!({"delta": delta, "finish_reason": null}));
        let end = finish.map(|reason| json!({"delta": {}, "finish_reason": reason}));
        let events = events.chain(end).map(|choice| json!({"choices": [choice]}).to_string());
        let events = events.chain(finish.map(|_| "[DONE]".into()));
        let events = events.map(|data| format!(": ping\r\n\r\ndata: {data}\r\n\r\n"));
        ("text/event-stream; charset=utf-8", events.collect())
    };
    let bytes = body.bytes().map(|byte| vec![byte]).collect();
    Reply::Raw(200, vec![format!("content-type: {kind}")], bytes)
}

#[test]
fn a_stream_is_read_wherever_it_is_split_and_missing_usage_is_estimated() {
    let model = Model::new(|request| {
        let parts = ["<think>hm", "</think>\n\n", "naïve ", "日本語 🙂"];
        stream(request, &parts.map(|text| json!({"content": text})), Some("stop"))
    });
    for provider in PROVIDERS {
        let run = agent(&model, provider, "").fire("a", &"word ".repeat(400));
        assert_eq!(output(&run), "naïve 日本語 🙂");
        assert!((400..700).contains(&run["usage"]["input_tokens"].as_u64().unwrap()));
        assert!((5..20).contains(&run["usage"]["output_tokens"].as_u64().unwrap()));
    }
}

#[test]
fn a_plain_reply_to_a_streaming_request_is_accepted() {
    let message = json!({"role": "assistant", "content": "plain"});
    let openai = json!({"choices": [{"message": message, "finish_reason": "stop"}], "usage": {"prompt_tokens": 7, "completion_tokens": 3}});
    let ollama = json!({"message": message, "done": true, "prompt_eval_count": 7, "eval_count": 3});
    for (provider, body) in PROVIDERS.into_iter().zip([openai, ollama]) {
        let model = Model::new(move |_| Reply::json(200, body.clone()));
        let run = agent(&model, provider, "").fire("a", "go");
        assert_eq!(output(&run), "plain");
        assert_eq!(run["usage"], json!({"model_calls": 1, "input_tokens": 7, "output_tokens": 3}));
        assert_eq!(model.requests()[0].body["stream"], true);
    }
}

#[test]
fn streamed_tool_calls_are_told_apart_by_id_whatever_their_index() {
    let open = |id: &str, index: Option<u8>| json!({"id": id, "index": index, "function": {"name": "echo", "arguments": "{\"city\":"}});
    let close = |id: Option<&str>, index: Option<u8>, city: &str| json!({"id": id, "index": index, "function": {"arguments": format!("\"{city}\"}}")}});
    let whole = |id: &str, city: &str| json!({"id": id, "function": {"index": 0, "name": "echo", "arguments": {"city": city}}});
    let (x, y, zero, one) = (Some("x"), Some("y"), Some(0), Some(1));
    let bare = json!({"index": 0, "function": null});
    for (provider, pieces) in [
        (
            "mock",
            vec![
                open("x", zero),
                open("y", one),
                close(None, zero, "Köln"),
                close(None, one, "東京"),
            ],
        ),
        (
            "mock",
            vec![
                open("x", zero),
                close(None, zero, "Köln"),
                open("y", zero),
                close(None, zero, "東京"),
                bare,
            ],
        ),
        (
            "mock",
            vec![
                open("x", None),
                close(None, None, "Köln"),
                open("y", None),
                close(None, None, "東京"),
            ],
        ),
        (
            "mock",
            vec![open("x", zero), open("y", zero), close(x, zero, "Köln"), close(y, zero, "東京")],
        ),
        ("ollama", vec![whole("x", "Köln"), whole("y", "東京")]),
        ("ollama", vec![whole("", "Köln"), whole("", "東京")]),
    ] {
        let deltas: Vec<_> = pieces.iter().map(|piece| json!({"tool_calls": [piece]})).collect();
        let model = Model::new(move |request| match request.index {
            0 => stream(request, &deltas, Some("stop")),
            _ => Reply::text(request.said_by("tool").join(" ")),
        });
        let run = agent(&model, provider, "tools: [echo]").fire("a", "go");
        assert_eq!(output(&run), r#"{"city":"Köln"} {"city":"東京"}"#, "{pieces:?}");
        let sent = &model.requests()[1].body["messages"];
        assert_ne!(sent[2]["tool_call_id"], sent[3]["tool_call_id"]);
        for at in 0..2 {
            assert_eq!(sent[1]["tool_calls"][at]["id"], sent[2 + at]["tool_call_id"]);
        }
    }
}

#[test]
fn a_reply_that_spent_its_allowance_on_thinking_is_truncated() {
    for delta in [json!({"thinking": "Let me see"}), json!({"content": "<think>Let me see"})] {
        for (provider, keys) in
            [("mock", "role: coordinator"), ("ollama", "role: coordinator"), ("mock", "")]
        {
            let deltas = [delta.clone()];
            let model = Model::new(move |request| stream(request, &deltas, Some("length")));
            let run = agent(&model, provider, keys).fire("a", "go");
            assert_has(failure(&run, "OUTPUT_TRUNCATED"), "max_tokens");
            assert_eq!(model.calls(), 1);
        }
    }
}

#[test]
fn opaque_fields_return_unchanged_also_after_a_kill() {
    for (provider, field) in [("mock", "reasoning_content"), ("ollama", "thinking")] {
        let signature = json!({"google": {"thought_signature": "c2ln+/==", "spare": null}});
        let details = json!([{"type": "reasoning.encrypted", "data": "é=="}]);
        let call = json!({"id": "x", "function": {"name": "echo", "arguments": "{}"}, "extra_content": signature});
        let deltas = [
            json!({field: "First "}),
            json!({field: "this.\n", "reasoning_details": details, "tool_calls": [call]}),
        ];
        let model = Model::new(move |request| match request.index {
            0 => stream(request, &deltas, Some("stop")),
            1 => never(),
            _ => Reply::text("done"),
        });
        let project = agent(&model, provider, "tools: [echo]");
        let first = project.start(&["fire", "a", "go"]);
        model.wait_for_calls(2);
        first.kill();
        assert_eq!(output(&project.fire("a", "go")), "done");
        let requests = model.requests();
        assert_eq!(requests[1].body, requests[2].body);
        let sent = &requests[2].messages()[1];
        assert_eq!(sent[field], "First this.\n");
        assert_eq!(sent["reasoning_details"], details);
        assert_eq!(sent["tool_calls"][0]["extra_content"], signature);
    }
}

/// Holds a request open for the rest of the test.
pub fn never() -> Reply {
    Gate::default().wait();
    Reply::error(400, "the test is over")
}

#[test]
fn a_lasting_refusal_costs_one_request_and_gives_the_remedy() {
    let coded = |code: &str| json!({"error": {"message": "no", "code": code}});
    let cut = json!({"system_fingerprint": "fp_ollama", "choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 34}});
    let llama =
        json!({"error": {"code": 400, "message": "too long", "type": "exceed_context_size_error"}});
    for (provider, status, body, code, remedy) in [
        ("mock", 429, coded("insufficient_quota"), "PROVIDER_QUOTA", "add credit"),
        ("mock", 401, coded("invalid_api_key"), "PROVIDER_AUTH", "api_key"),
        ("mock", 404, coded("model_not_found"), "MODEL_NOT_FOUND", "correct `model`"),
        ("mock", 404, json!("no such page"), "PROVIDER_ERROR", "base_url"),
        ("mock", 400, coded("context_length_exceeded"), "CONTEXT_EXCEEDED", "shorten"),
        ("mock", 400, llama, "CONTEXT_EXCEEDED", "shorten"),
        ("mock", 200, cut, "CONTEXT_EXCEEDED", "kind: ollama"),
        ("ollama", 401, json!({"error": "unauthorized"}), "PROVIDER_AUTH", "api_key"),
        (
            "ollama",
            404,
            json!({"error": "model 'm' not found"}),
            "MODEL_NOT_FOUND",
            "ollama pull m",
        ),
        (
            "ollama",
            400,
            json!({"error": "the input length exceeds the context length"}),
            "CONTEXT_EXCEEDED",
            "shorten",
        ),
        (
            "ollama",
            500,
            json!({"error": "invalid JSON schema in format"}),
            "PROVIDER_ERROR",
            "schema",
        ),
    ] {
        let model = Model::new(move |_| Reply::json(status, body.clone()));
        let run = agent(&model, provider, "").fire("a", &"word ".repeat(100));
        assert_has(failure(&run, code), remedy);
        assert_eq!(model.calls(), 1);
    }
}

#[test]
fn a_passing_failure_is_retried_as_often_as_allowed() {
    let model = Model::new(|request| match request.index {
        0..6 => Reply::error([408, 409, 429, 500, 503, 200][request.index], "busy"),
        _ => Reply::text("ok"),
    });
    let agents: Vec<_> = (0..6).map(|at| json!({"id": format!("a{at}"), "provider": PROVIDERS[at % 2], "model": "m", "retries": 6})).collect();
    let ids: Vec<_> = agents.iter().map(|agent| &agent["id"]).collect();
    let yaml = json!({"agents": agents, "workflows": [{"id": "all", "agents": ids}]});
    let run = Project::with_model(&model, &yaml.to_string()).fire("all", "go");
    assert_has(output(&run).clone(), "ok");
    assert_eq!(model.calls(), 12);

    let model = Model::new(|_| Reply::error(503, "busy"));
    let run = agent(&model, "ollama", "").fire("a", "go");
    assert_has(failure(&run, "PROVIDER_UNAVAILABLE"), "busy (tried 4 times)");
    assert_eq!(model.calls(), 4);
}

#[test]
fn a_call_timeout_is_retried_and_a_step_timeout_is_not() {
    let model = Model::new(|_| never());
    for provider in PROVIDERS {
        for (keys, calls) in [("call_timeout: 50ms, retries: 1", 2), ("timeout: 50ms", 1)] {
            let run = agent(&model, provider, keys).fire("a", "go");
            assert_has(failure(&run, "TIMEOUT"), "50ms");
            assert_eq!(run["usage"]["model_calls"], calls);
        }
    }
}

#[test]
fn max_concurrency_binds_every_run() {
    for (provider, limit) in [("narrow", 2), ("ollama", 4)] {
        let gate = Gate::default();
        let held = gate.clone();
        let model = Model::new(move |request| {
            if request.user() != "probe" {
                held.wait();
            }
            Reply::text("ok")
        });
        let project = agent(&model, provider, "");
        let url = model.url();
        project.write(
            "workflows/more.yaml",
            format!(
                "providers: {{narrow: {{kind: openai, base_url: '{url}', max_concurrency: 2}}}}
agents: [{{id: probe, provider: mock, model: m}}]"
            ),
        );
        let daemon = project.serve(&[]);
        let runs: Vec<_> = (0..7).map(|at| daemon.submit("a", &format!("goal {at}"))).collect();
        model.wait_for_calls(limit);
        assert_eq!(output(&daemon.fire("probe", "probe")), "ok");
        assert_eq!(model.calls(), limit + 1);
        gate.open();
        runs.iter().for_each(|run| assert_eq!(output(&daemon.settled(run)), "ok"));
    }
}

#[test]
fn each_protocol_gets_the_settings_under_its_own_names() {
    let model = Model::new(|_| Reply::text("{}"));
    let keys = "system_prompt: Be brief., output_schema: {type: object},
  sampling: {temperature: 0.5, top_k: 3, max_tokens: 99, extra_body: {seed: 1, options: {mirostat: 2}}}";
    for provider in PROVIDERS {
        assert_eq!(*output(&agent(&model, provider, keys).fire("a", "go")), json!({}));
    }
    let requests = model.requests();
    let messages =
        json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "go"}]);
    assert_has(&*requests[0].head, "post /v1/chat/completions ");
    assert_eq!(
        requests[0].body,
        json!({
            "model": "m", "messages": messages, "stream": true, "stream_options": {"include_usage": true},
            "response_format": {"type": "json_schema", "json_schema": {"name": "output", "schema": {"type": "object"}}},
            "temperature": 0.5, "top_k": 3, "max_tokens": 99, "seed": 1, "options": {"mirostat": 2},
        })
    );
    assert_eq!(
        requests[1].body,
        json!({
            "model": "m", "messages": messages, "stream": true, "truncate": false, "shift": false,
            "format": {"type": "object"}, "seed": 1,
            "options": {"num_ctx": 8192, "temperature": 0.5, "top_k": 3, "num_predict": 99, "mirostat": 2},
        })
    );
}

#[test]
fn ollama_is_asked_for_a_window_that_fits_the_prompt() {
    let model = Model::new(|request| Reply::text(&request.body["options"]["num_ctx"]));
    assert_eq!(output(&agent(&model, "ollama", "").fire("a", &"word ".repeat(15_000))), "32768");
}

#[test]
fn a_provider_on_loopback_is_not_reached_through_a_proxy() {
    let (model, proxy) =
        (Model::new(|_| Reply::text("direct")), Model::new(|_| Reply::text("proxied")));
    let project = agent(&model, "ollama", "").env("HTTP_PROXY", proxy.url());
    assert_eq!(output(&project.fire("a", "go")), "direct");
}

#[test]
fn a_key_that_a_provider_echoes_is_kept_nowhere() {
    let scripts: [fn(&Request) -> Reply; 4] = [
        |_| Reply::error(401, &format!("Incorrect key: {SECRET}")),
        |_| Reply::json(200, json!({"error": format!("bad {SECRET}")})),
        |request| {
            stream(
                request,
                &[json!({"content": SECRET[..9]}), json!({"content": SECRET[9..]})],
                Some("stop"),
            )
        },
        |request| {
            let call = json!({"function": {"name": SECRET}, "extra_content": {"note": [SECRET]}});
            stream(request, &[json!({"thinking": SECRET, "tool_calls": [call]})], Some("stop"))
        },
    ];
    for (kind, script) in
        ["openai", "ollama"].into_iter().flat_map(|kind| scripts.map(|script| (kind, script)))
    {
        let model = Model::new(script);
        let url = model.url();
        let yaml = agent_yaml("lab", "retries: 0, max_turns: 1")
            + &format!(
                "providers: {{lab: {{kind: {kind}, base_url: '{url}', api_key: {SECRET}}}}}"
            );
        fire_discreetly(&Project::new(&yaml));
        assert_has(&*model.requests()[0].head, &format!("authorization: bearer {SECRET}"));
    }
}
