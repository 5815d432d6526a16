//! Rules that hold for every protocol, each spoken as its provider speaks it.

use crate::providers::{SECRET, agent_yaml, failure, fire_discreetly, never, output};
use crate::support::*;
use serde_json::{Value, json};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

pub const PROTOCOLS: [&str; 4] = ["ollama", "openai", "anthropic", "gemini"];

/// As `providers::agent`, with every built-in provider at `model`.
pub fn agent(model: &Model, provider: &str, keys: &str) -> Project {
    let settings = json!({"base_url": model.url(), "api_key": SECRET});
    let names = PROTOCOLS.into_iter().chain(["mistral", "openrouter"]);
    let providers: Value = names.map(|name| (name, settings.clone())).collect();
    let project = Project::new(&agent_yaml(provider, keys));
    project.write("workflows/providers.yaml", json!({"providers": providers}).to_string());
    project
}

pub fn protocol(request: &Request) -> &'static str {
    let line = request.head.lines().next().unwrap();
    let paths = [
        " /api/chat ",
        " /chat/completions ",
        " /v1/messages ",
        " /v1beta/models/m:streamgeneratecontent?alt=sse ",
    ];
    PROTOCOLS[paths.iter().position(|path| line.contains(path)).expect(line)]
}

#[derive(Clone, Copy)]
pub enum Say {
    Text(&'static str),
    /// With its signature, where the protocol has one.
    Thought(&'static str, &'static str),
    /// Calls `echo` with an id and arguments.
    Call(&'static str, &'static str),
}

/// Sent a byte at a time.
pub fn events(events: impl IntoIterator<Item = Value>) -> Reply {
    let body: String = events.into_iter().map(|event| format!("data: {event}\r\n\r\n")).collect();
    bytewise("text/event-stream", &body)
}

fn bytewise(kind: &str, body: &str) -> Reply {
    let bytes = body.bytes().map(|byte| vec![byte]).collect();
    Reply::Raw(200, vec![format!("content-type: {kind}")], bytes)
}

fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// A whole reply, of 10 tokens in and 5 out.
pub fn say(request: &Request, said: &[Say]) -> Reply {
    stream(request, said, Some(0), true)
}

/// Every piece comes under `index`. Unless it `ends`, it just stops.
fn stream(request: &Request, said: &[Say], index: Option<u8>, ends: bool) -> Reply {
    let protocol = protocol(request);
    let pieces = said.iter().flat_map(|&said| match protocol {
        "anthropic" => anthropic_events(said, index),
        "gemini" => gemini_chunks(said),
        _ => chat_chunks(said, index, protocol == "ollama"),
    });
    let end = match protocol {
        "ollama" => json!({"done": true, "prompt_eval_count": 10, "eval_count": 5}),
        "openai" => {
            json!({"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 15}})
        }
        "anthropic" => {
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}})
        }
        _ => {
            json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 10, "cachedContentTokenCount": 4, "candidatesTokenCount": 3, "thoughtsTokenCount": 2}})
        }
    };
    let usage = json!({"input_tokens": 1, "cache_creation_input_tokens": 2, "cache_read_input_tokens": 7, "output_tokens": 1});
    let start =
        [json!({"type": "message_start", "message": {"usage": usage}}), json!({"type": "ping"})];
    let all = start
        .into_iter()
        .filter(|_| protocol == "anthropic")
        .chain(pieces)
        .chain(ends.then_some(end));
    match protocol {
        "ollama" => bytewise(
            "application/x-ndjson",
            &all.map(|line| format!("{line}\n")).collect::<String>(),
        ),
        _ => events(all),
    }
}

fn chat_chunks(said: Say, index: Option<u8>, is_ollama: bool) -> Vec<Value> {
    let call = |id: Option<&str>, function: Value| json!({"tool_calls": [{"id": id, "index": index, "function": function}]});
    let deltas: Vec<_> = match said {
        Say::Text(text) => halves(text).map(|half| json!({"content": half})).into(),
        Say::Thought(text, _) => halves(text).map(|half| json!({"thinking": half})).into(),
        Say::Call(id, arguments) if is_ollama => {
            vec![call(Some(id), json!({"name": "echo", "arguments": parsed(arguments)}))]
        }
        Say::Call(id, arguments) => {
            let rest = halves(arguments).map(|half| call(None, json!({"arguments": half})));
            [call(Some(id), json!({"name": "echo"}))].into_iter().chain(rest).collect()
        }
    };
    let wrap = |delta| {
        if is_ollama { json!({"message": delta}) } else { json!({"choices": [{"delta": delta}]}) }
    };
    deltas.into_iter().map(wrap).collect()
}

fn anthropic_events(said: Say, index: Option<u8>) -> Vec<Value> {
    let (block, kind, field, text) = match said {
        Say::Text(text) => (json!({"type": "text", "text": ""}), "text_delta", "text", text),
        Say::Thought("", data) => (json!({"type": "redacted_thinking", "data": data}), "", "", ""),
        Say::Thought(text, _) => {
            (json!({"type": "thinking", "thinking": ""}), "thinking_delta", "thinking", text)
        }
        Say::Call(id, arguments) => (
            json!({"type": "tool_use", "id": id, "name": "echo", "input": {}}),
            "input_json_delta",
            "partial_json",
            if arguments == "{}" { "" } else { arguments },
        ),
    };
    let mut deltas = halves(text).map(|half| json!({"type": kind, field: half})).to_vec();
    match said {
        Say::Thought("", _) => deltas.clear(),
        Say::Thought(_, signature) => {
            deltas.push(json!({"type": "signature_delta", "signature": signature}))
        }
        _ => {}
    }
    let deltas = deltas
        .into_iter()
        .map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta}));
    let start = json!({"type": "content_block_start", "index": index, "content_block": block});
    [start]
        .into_iter()
        .chain(deltas)
        .chain([json!({"type": "content_block_stop", "index": index})])
        .collect()
}

fn gemini_chunks(said: Say) -> Vec<Value> {
    let parts: Vec<_> = match said {
        Say::Text(text) => halves(text).map(|half| json!({"text": half})).into(),
        Say::Thought("", signature) => vec![json!({"text": "", "thoughtSignature": signature})],
        Say::Thought(text, _) => {
            halves(text).map(|half| json!({"text": half, "thought": true})).into()
        }
        Say::Call(id, arguments) => vec![
            json!({"functionCall": {"name": "echo", "args": parsed(arguments)}, "thoughtSignature": format!("by {id}")}),
        ],
    };
    parts.into_iter().map(|part| json!({"candidates": [{"content": {"parts": [part]}}]})).collect()
}

/// Each tool call's id, and each result with the id that it names.
pub fn exchanges(request: &Request) -> (Vec<String>, Vec<(String, String)>) {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let messages = [list(&request.body["messages"]), list(&request.body["contents"])].concat();
    let with_parts = |message: Value| {
        [
            list(&message["content"]),
            list(&message["parts"]),
            list(&message["tool_calls"]),
            vec![message],
        ]
        .concat()
    };
    let parts: Vec<_> = messages.into_iter().flat_map(with_parts).collect();
    let calls =
        parts.iter().filter_map(|part| text(&part["id"]).or(text(&part["functionCall"]["id"])));
    let results = parts.iter().filter_map(|part| {
        let response = &part["functionResponse"];
        let id = [&part["tool_call_id"], &part["tool_use_id"], &response["id"]]
            .into_iter()
            .find_map(text);
        id.zip(text(&part["content"]).or(text(&response["response"]["output"])))
    });
    (calls.collect(), results.collect())
}

#[test]
fn text_and_usage_are_read_wherever_the_bytes_are_split() {
    let model = Model::new(|request| {
        say(request, &[Say::Thought("hm", "s"), Say::Text("naïve 日本語 🙂")])
    });
    for protocol in PROTOCOLS {
        let run = agent(&model, protocol, "").fire("a", "go");
        assert_eq!(output(&run), "naïve 日本語 🙂", "{protocol}");
        assert_eq!(run["usage"], json!({"model_calls": 1, "input_tokens": 10, "output_tokens": 5}));
    }
}

#[test]
fn streamed_calls_are_told_apart_when_their_index_is_repeated_or_absent() {
    const ARGUMENTS: [&str; 3] = [r#"{"city":"Köln"}"#, "{}", r#"{"city":"東京"}"#];
    for (protocol, index) in PROTOCOLS.into_iter().flat_map(|name| [(name, Some(0)), (name, None)])
    {
        let model = Model::new(move |request| match request.index {
            0 => stream(
                request,
                &[0, 1, 2].map(|at| Say::Call(["x", "y", "z"][at], ARGUMENTS[at])),
                index,
                true,
            ),
            _ => say(request, &[Say::Text("done")]),
        });
        assert_eq!(output(&agent(&model, protocol, "tools: [echo]").fire("a", "go")), "done");
        let (calls, results) = exchanges(&model.requests()[1]);
        let (named, results): (Vec<_>, Vec<_>) = results.into_iter().unzip();
        assert_eq!(results, ARGUMENTS, "{protocol}");
        assert_eq!(named, calls);
        assert_eq!(calls.iter().collect::<std::collections::HashSet<_>>().len(), 3);
    }
}

#[test]
fn a_stream_that_just_stops_is_an_error_and_stays_charged() {
    let model = Model::new(|request| {
        stream(request, &[Say::Text("half"), Say::Call("x", "{}")], None, false)
    });
    for protocol in PROTOCOLS {
        let run = agent(&model, protocol, "retries: 0, tools: [echo]").fire("a", "go");
        assert_has(failure(&run, "PROVIDER_ERROR"), "stopped before its end");
        assert!(run["forfeited_tokens"].as_u64().unwrap() > 0);
    }
}

#[test]
fn thinking_and_signatures_return_unchanged_and_in_order_also_after_a_kill() {
    let thought = "First é.\n";
    let said = [
        Say::Thought(thought, "c2ln+/=="),
        Say::Text("Looking. "),
        Say::Call("x", r#"{"n":1}"#),
        Say::Thought("", "b3BhcXVl"),
        Say::Text("And."),
    ];
    let anthropic = json!([
        {"type": "thinking", "thinking": thought, "signature": "c2ln+/=="},
        {"type": "text", "text": "Looking. "},
        {"type": "tool_use", "id": "x", "name": "echo", "input": {"n": 1}},
        {"type": "redacted_thinking", "data": "b3BhcXVl"},
        {"type": "text", "text": "And."},
    ]);
    let gemini = |id: &str| {
        json!([
            {"text": thought, "thought": true},
            {"text": "Looking. "},
            {"functionCall": {"id": id, "name": "echo", "args": {"n": 1}}, "thoughtSignature": "by x"},
            {"text": "", "thoughtSignature": "b3BhcXVl"},
            {"text": "And."},
        ])
    };
    for protocol in PROTOCOLS {
        let model = Model::new(move |request| match request.index {
            0 => say(request, &said),
            1 => never(),
            _ => say(request, &[Say::Text("done")]),
        });
        let project = agent(&model, protocol, "tools: [echo]");
        let first = project.start(&["fire", "a", "go"]);
        model.wait_for_calls(2);
        first.kill();
        assert_eq!(output(&project.fire("a", "go")), "done");
        let requests = model.requests();
        let sent = &requests[2].body;
        assert_eq!(requests[1].body, *sent);
        match protocol {
            "anthropic" => assert_eq!(sent["messages"][1]["content"], anthropic),
            "gemini" => {
                assert_eq!(sent["contents"][1]["parts"], gemini(&exchanges(&requests[2]).0[0]))
            }
            _ => assert_eq!(sent["messages"][1]["thinking"], thought),
        }
    }
}

#[test]
fn a_fallback_gets_the_calls_of_another_model_in_a_form_that_it_accepts() {
    for provider in ["anthropic", "gemini", "mistral"] {
        let model = Model::new(|request| match request.index {
            0 | 1 => {
                say(request, &[Say::Thought("private", "s"), Say::Call("functions.echo:0", "{}")])
            }
            2 => Reply::error(401, "no"),
            _ => say(request, &[Say::Text("done")]),
        });
        let keys = format!("tools: [echo], fallback: [{{provider: {provider}, model: m}}]");
        assert_eq!(output(&agent(&model, "openai", &keys).fire("a", "go")), "done");
        let request = &model.requests()[3];
        let (calls, results) = exchanges(request);
        assert_eq!(calls, results.into_iter().map(|(id, _)| id).collect::<Vec<_>>());
        assert_ne!(calls[0], calls[1]);
        assert!(!request.body.to_string().contains("private"));
        match provider {
            "gemini" => {
                assert_has(request.body["contents"][1].clone(), "skip_thought_signature_validator")
            }
            _ => assert!(
                calls.iter().all(|id| id.len() == 9 && id.chars().all(char::is_alphanumeric))
            ),
        }
    }
}

#[test]
fn a_lasting_refusal_costs_one_request_and_gives_the_remedy() {
    let typed = |kind: &str, message: &str| json!({"type": "error", "error": {"type": kind, "message": message}});
    let invalid = |message| typed("invalid_request_error", message);
    let said = |message: &str| json!({"error": {"message": message}});
    let detailed = |detail: Value| json!([{"error": {"message": "no", "details": [detail]}}]);
    let flat =
        |kind: &str, message: &str| json!({"object": "error", "type": kind, "message": message});
    let cut = json!({"id": "msg_9c65355a8c6756a4c272f58d", "content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn", "usage": {"input_tokens": 4096}});
    let ended = |reason: &str| json!({"candidates": [{"finishReason": reason}]});
    let daily = json!({"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]});
    let upstream =
        json!({"error": {"message": "Provider returned error", "metadata": {"raw": "bad role"}}});
    let (quota, auth) = (("PROVIDER_QUOTA", "add credit"), ("PROVIDER_AUTH", "api_key"));
    let (unknown, window) =
        (("MODEL_NOT_FOUND", "correct `model`"), ("CONTEXT_EXCEEDED", "shorten"));
    let (truncated, other) = (("OUTPUT_TRUNCATED", "max_tokens"), |part| ("PROVIDER_ERROR", part));
    for (provider, status, body, (code, remedy)) in [
        ("ollama", 402, json!({"error": "payment required"}), quota),
        ("anthropic", 400, invalid("Your credit balance is too low"), quota),
        ("anthropic", 401, typed("authentication_error", "invalid x-api-key"), auth),
        ("anthropic", 404, typed("not_found_error", "model: m"), unknown),
        ("anthropic", 400, invalid("prompt is too long: 200001 tokens"), window),
        ("anthropic", 413, typed("request_too_large", "too large"), window),
        ("anthropic", 200, json!({"stop_reason": "model_context_window_exceeded"}), window),
        ("anthropic", 200, cut, ("CONTEXT_EXCEEDED", "kind: ollama")),
        ("anthropic", 200, json!({"stop_reason": "max_tokens"}), truncated),
        ("anthropic", 200, json!({"stop_reason": "refusal"}), other("refusal")),
        ("anthropic", 200, json!({"stop_reason": "pause_turn"}), other("pause_turn")),
        ("gemini", 429, said("Your prepayment credits are depleted."), quota),
        ("gemini", 429, detailed(daily), ("PROVIDER_QUOTA", "daily quota")),
        ("gemini", 400, detailed(json!({"reason": "API_KEY_INVALID"})), auth),
        ("gemini", 404, said("models/m is not found"), unknown),
        ("gemini", 400, said("The count exceeds the maximum number of tokens allowed"), window),
        ("gemini", 200, ended("MAX_TOKENS"), truncated),
        ("gemini", 200, ended("RECITATION"), other("RECITATION")),
        ("gemini", 200, json!({"promptFeedback": {"blockReason": "SAFETY"}}), other("SAFETY")),
        (
            "openai",
            200,
            json!({"choices": [{"message": {"refusal": "I won't"}}]}),
            other("I won't"),
        ),
        ("mistral", 401, json!({"detail": "Unauthorized"}), auth),
        ("mistral", 400, flat("invalid_model", "Invalid model: m"), unknown),
        (
            "mistral",
            400,
            flat("invalid", "too large for model with 8 maximum context length"),
            window,
        ),
        ("mistral", 422, json!({"message": {"detail": [{"loc": ["seed"]}]}}), other("seed")),
        ("mistral", 200, json!({"choices": [{"finish_reason": "model_length"}]}), truncated),
        ("openrouter", 200, json!({"choices": [{"error": {"code": 402}}]}), quota),
        ("openrouter", 400, said("m is not a valid model ID"), unknown),
        ("openrouter", 403, said("Your input was flagged"), other("reword")),
        ("openrouter", 400, upstream, other("bad role")),
    ] {
        let model = Model::new(move |_| Reply::json(status, body.clone()));
        assert_has(failure(&agent(&model, provider, "").fire("a", "go"), code), remedy);
        assert_eq!(model.calls(), 1);
    }
}

#[test]
fn a_passing_failure_inside_a_stream_is_retried() {
    for (protocol, event) in [
        ("anthropic", json!({"type": "error", "error": {"type": "overloaded_error"}})),
        ("gemini", json!({"error": {"code": 503}})),
        ("gemini", json!({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]})),
        ("openrouter", json!({"error": {"code": 502}, "choices": [{"finish_reason": "error"}]})),
    ] {
        let model = Model::new(move |request| match request.index {
            0 => events([event.clone()]),
            _ => say(request, &[Say::Text("ok")]),
        });
        assert_eq!(output(&agent(&model, protocol, "").fire("a", "go")), "ok");
    }
}

#[test]
fn the_wait_that_a_provider_asks_for_binds_every_run() {
    let headers = PROTOCOLS.into_iter().flat_map(|name| [(name, "seconds"), (name, "date")]);
    let check = |protocol, form| {
        let opens_at = Mutex::new(SystemTime::UNIX_EPOCH);
        let model = Model::new(move |request| {
            let (now, mut opens_at) = (SystemTime::now(), opens_at.lock().unwrap());
            if request.index > 0 {
                return say(
                    request,
                    &[Say::Text(if now >= *opens_at { "patient" } else { "early" })],
                );
            }
            *opens_at = now + Duration::from_secs(1);
            let date = httpdate::fmt_http_date(now + Duration::from_secs(2));
            let delay = json!({"error": {"code": 429, "details": [{}, {"retryDelay": "1.0s"}]}});
            match form {
                "seconds" => Reply::Raw(429, vec!["retry-after: 1".into()], vec![]),
                "date" => Reply::Raw(529, vec![format!("retry-after: {date}")], vec![]),
                "body" => Reply::json(429, delay),
                _ => events([delay]),
            }
        });
        let project = agent(&model, protocol, "retries: 0");
        let daemon = project.serve(&[]);
        failure(&daemon.fire("a", "first"), "PROVIDER_UNAVAILABLE");
        assert_eq!(output(&daemon.fire("a", "second")), "patient", "{protocol}, {form}");
    };
    std::thread::scope(|scope| {
        for (protocol, form) in headers.chain([("gemini", "body"), ("gemini", "stream")]) {
            scope.spawn(move || check(protocol, form));
        }
    });
}

#[test]
fn a_key_that_a_provider_echoes_is_kept_nowhere() {
    let scripts: [fn(&Request) -> Reply; 4] = [
        |_| Reply::error(401, &format!("Incorrect key: {SECRET}")),
        |_| Reply::json(200, json!({"error": format!("bad {SECRET}")})),
        |request| say(request, &[Say::Text(SECRET)]),
        |request| say(request, &[Say::Thought(SECRET, SECRET), Say::Call(SECRET, "{}")]),
    ];
    let bearer = "authorization: bearer";
    let headers = [bearer, bearer, "x-api-key:", "x-goog-api-key:"];
    for (protocol, header) in PROTOCOLS.into_iter().zip(headers) {
        for script in scripts {
            let model = Model::new(script);
            fire_discreetly(&agent(&model, protocol, "retries: 0, max_turns: 1"));
            let head = &model.requests()[0].head;
            assert_has(&**head, &format!("{header} {SECRET}"));
            assert_eq!(head.matches(SECRET).count(), 1);
        }
    }
}

#[test]
fn a_key_in_a_reply_that_cannot_be_parsed_is_kept_nowhere() {
    let model = Model::new(|_| Reply::json(200, json!({"choices": SECRET})));
    failure(&fire_discreetly(&agent(&model, "openai", "retries: 0")), "PROVIDER_ERROR");
}
