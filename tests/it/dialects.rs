//! What each provider is sent, where they differ: settings, schemas, history and embeddings.

use crate::protocols::{PROTOCOLS, Say, agent, events, exchanges, say};
use crate::providers::{failure, output};
use crate::support::*;
use serde_json::{Value, json};

fn answering(text: &'static str) -> Model {
    Model::new(move |request| say(request, &[Say::Text(text)]))
}

#[test]
fn each_setting_is_sent_under_the_providers_own_name() {
    let knobs =
        "top_p: 0.5, top_k: 3, presence_penalty: 0.5, frequency_penalty: 0.25, max_tokens: 9";
    let camel = json!({"topP": 0.5, "topK": 3, "presencePenalty": 0.5, "frequencyPenalty": 0.25, "maxOutputTokens": 9});
    let (serial, level) = ("parallel_tool_calls: false", "/generationConfig/thinkingConfig");
    for (provider, sampling, pointer, sent) in [
        ("ollama", "thinking: off", "/think", json!(false)),
        ("ollama", "thinking: low", "/think", json!("low")),
        ("openai", "thinking: 0", "/reasoning_effort", json!("none")),
        ("openai", "thinking: on", "/reasoning_effort", json!("medium")),
        ("openai", serial, "/parallel_tool_calls", json!(false)),
        ("mistral", "thinking: on", "/reasoning_effort", json!("high")),
        ("mistral", "", "/stream_options", Value::Null),
        ("openrouter", "thinking: 2000", "/reasoning", json!({"max_tokens": 2000})),
        ("openrouter", "min_p: 0.1", "/provider", json!({"require_parameters": true})),
        ("openrouter", "", "/plugins/0", json!({"id": "context-compression", "enabled": false})),
        ("anthropic", "", "/max_tokens", json!(32_000)),
        ("anthropic", "top_k: 3", "/top_k", json!(3)),
        ("anthropic", "thinking: on", "/thinking", json!({"type": "adaptive"})),
        ("anthropic", "thinking: off", "/thinking", json!({"type": "disabled"})),
        ("anthropic", "thinking: max", "/output_config", json!({"effort": "max"})),
        ("anthropic", "thinking: 2000", "/thinking/budget_tokens", json!(2000)),
        ("anthropic", "thinking: 40000", "/max_tokens", json!(48_000)),
        ("anthropic", serial, "/tool_choice/disable_parallel_tool_use", json!(true)),
        ("gemini", knobs, "/generationConfig", camel),
        ("gemini", "thinking: on", level, json!({"thinkingBudget": -1})),
        ("gemini", "thinking: low", level, json!({"thinkingLevel": "LOW"})),
        ("gemini", "extra_body: {generationConfig: {seed: 1}}", "/generationConfig/seed", json!(1)),
    ] {
        let model = answering("ok");
        output(
            &agent(&model, provider, &format!("tools: [echo], sampling: {{{sampling}}}"))
                .fire("a", "go"),
        );
        let body = &model.requests()[0].body;
        assert_eq!(body.pointer(pointer).unwrap_or(&Value::Null), &sent, "{provider}: {sampling}");
    }
}

#[test]
fn a_setting_that_a_provider_cannot_honour_is_named_before_any_request() {
    let model = answering("ok");
    for (provider, sampling) in [
        ("ollama", "thinking: 2000"),
        ("ollama", "parallel_tool_calls: false"),
        ("openai", "thinking: 2000"),
        ("mistral", "min_p: 0.1"),
        ("anthropic", "presence_penalty: 1"),
        ("anthropic", "thinking: minimal"),
        ("anthropic", "thinking: 100"),
        ("anthropic", "thinking: 2000, max_tokens: 2000"),
        ("gemini", "min_p: 0.1"),
        ("gemini", "parallel_tool_calls: false"),
    ] {
        let keys = format!("tools: [echo], sampling: {{{sampling}}}");
        let run = agent(&model, provider, &keys).fire("a", "go");
        let setting = sampling.split_once(':').unwrap().0;
        assert_has(failure(&run, "CONFIG_INVALID"), &format!("`sampling.{setting}`"));
    }
    assert_eq!(model.calls(), 0);
}

#[test]
fn a_plain_reply_may_hold_tool_calls() {
    let block = json!({"type": "tool_use", "id": "x", "name": "echo", "input": {"n": 1}});
    let part = json!({"functionCall": {"id": "x", "name": "echo", "args": {"n": 1}}});
    let chunk = json!({"candidates": [{"content": {"parts": [part]}, "finishReason": "STOP"}]});
    for (protocol, body) in [
        ("anthropic", json!({"type": "message", "content": [block], "stop_reason": "tool_use"})),
        ("gemini", json!([chunk])),
        ("gemini", chunk),
    ] {
        let model = Model::new(move |request| match request.index {
            0 => Reply::json(200, body.clone()),
            _ => say(request, &[Say::Text("done")]),
        });
        assert_eq!(output(&agent(&model, protocol, "tools: [echo]").fire("a", "go")), "done");
        assert_eq!(exchanges(&model.requests()[1]).1, [("x".into(), r#"{"n":1}"#.into())]);
    }
}

#[test]
fn a_schema_never_keeps_a_model_from_its_tools_and_binds_its_correction() {
    let keys = "tools: [echo], output_schema: {properties: {n: {type: integer, multipleOf: 2}}}";
    for (provider, pointer, binds_at_once) in [
        ("ollama", "/format", false),
        ("openai", "/response_format/json_schema/schema", false),
        ("mistral", "/response_format/json_schema/schema", false),
        ("anthropic", "/output_config/format/schema", true),
        ("gemini", "/generationConfig/responseJsonSchema", false),
    ] {
        // The third call brings a nudge, which is no correction.
        let model = Model::new(|request| match request.index {
            0..3 => say(request, &[Say::Call("x", "{}")]),
            3 => say(request, &[Say::Text(r#"{"n": 1}"#)]),
            _ => say(request, &[Say::Text(r#"{"n": 2}"#)]),
        });
        assert_eq!(output(&agent(&model, provider, keys).fire("a", "go"))["n"], 2);
        let requests = model.requests();
        for request in &requests {
            let is_last = request.index == 4;
            assert_has(request.body.clone(), r#"\"multipleOf\":2"#);
            assert_eq!(
                request.body.pointer(pointer).is_some(),
                binds_at_once || is_last,
                "{provider}"
            );
            let refuses_both = matches!(provider, "mistral" | "gemini");
            assert_eq!(request.body.get("tools").is_none(), is_last && refuses_both, "{provider}");
        }
        let roles: Vec<_> = requests[3].messages().iter().map(|message| &message["role"]).collect();
        if provider == "mistral" {
            assert_eq!(roles[roles.len() - 3..], ["tool", "assistant", "user"]);
        }
    }
}

#[test]
fn an_empty_reply_does_not_go_back_as_an_empty_message() {
    for (provider, pointer) in [
        ("anthropic", "/messages/1/content/0/text"),
        ("gemini", "/contents/1/parts/0/text"),
        ("mistral", "/messages/1/content"),
    ] {
        let model = Model::new(|request| say(request, &[Say::Text(["", "ok"][request.index])]));
        assert_eq!(output(&agent(&model, provider, "").fire("a", "go")), "ok");
        assert_eq!(model.requests()[1].body.pointer(pointer).unwrap(), "(nothing)");
    }
}

#[test]
fn reasoning_that_came_in_fragments_goes_back_whole() {
    let detail = |text: &str, signature: Option<&str>| json!({"type": "reasoning.text", "index": 0, "text": text, "signature": signature});
    let details = [detail("a", None), detail("b", None), detail("", Some("s"))];
    let chunk =
        |text: &str| json!({"type": "thinking", "thinking": [{"type": "text", "text": text}]});
    let text = json!({"type": "text", "text": "c"});
    for (provider, field, pieces, whole) in [
        ("openrouter", "reasoning_details", details, json!([detail("ab", Some("s"))])),
        ("mistral", "content", [chunk("a"), chunk("b"), text.clone()], json!([chunk("ab"), text])),
    ] {
        let model = Model::new(move |request| {
            let call = json!({"tool_calls": [{"id": "abcDEF123", "function": {"name": "echo", "arguments": "{}"}}]});
            let deltas = pieces.iter().map(|piece| json!({"delta": {field: [piece]}}));
            let choices = deltas.chain([json!({"delta": call, "finish_reason": "tool_calls"})]);
            match request.index {
                0 => events(choices.map(|choice| json!({"choices": [choice]}))),
                _ => Reply::text("done"),
            }
        });
        assert_eq!(output(&agent(&model, provider, "tools: [echo]").fire("a", "go")), "done");
        let sent = &model.requests()[1].body["messages"][1];
        assert_eq!(sent[field], whole);
        assert_eq!(sent["tool_calls"][0]["id"], "abcDEF123");
        assert_eq!(sent.get("layout"), None);
    }
}

#[test]
fn anthropic_is_not_sent_thinking_whose_past_was_compacted() {
    let long: &str = json!({"text": "x".repeat(2_000)}).to_string().leak();
    let model = Model::new(move |request| match request.index {
        0 => say(request, &[Say::Thought("t", "before"), Say::Call("x", long)]),
        1 => say(request, &[Say::Thought("t", "stale"), Say::Call("y", "{}")]),
        2 => Reply::error(400, "prompt is too long"),
        3 => say(request, &[Say::Thought("t", "after"), Say::Call("z", "{}")]),
        _ => say(request, &[Say::Text("done")]),
    });
    assert_eq!(output(&agent(&model, "anthropic", "tools: [echo]").fire("a", "go")), "done");
    let signatures = |request: &Request| -> Value {
        let firsts = request.messages().iter().map(|message| &message["content"][0]);
        firsts.filter_map(|block| block.get("signature").cloned()).collect()
    };
    assert_eq!(signatures(&model.requests()[2]), json!(["before", "stale"]));
    assert_eq!(signatures(&model.requests()[4]), json!(["before", "after"]));
}

/// Embeds in each protocol's form, and otherwise answers `noted`.
fn embedding(request: &Request) -> Reply {
    let each = |texts: &Value, vector: Value| vec![vector; texts.as_array().unwrap().len()];
    let (body, vector) = (&request.body, json!([0.6, 0.8]));
    let answer = match request.head.split(' ').nth(1).unwrap() {
        "/api/embed" => json!({"embeddings": each(&body["input"], vector)}),
        "/embeddings" => json!({"data": each(&body["input"], json!({"embedding": vector}))}),
        "/v1beta/models/e:batchembedcontents" => {
            json!({"embeddings": each(&body["requests"], json!({"values": vector}))})
        }
        _ => return say(request, &[Say::Text("noted")]),
    };
    Reply::json(200, answer)
}

fn is_embedding(request: &Request) -> bool {
    request.head.lines().next().unwrap().contains("embed")
}

#[test]
fn a_session_is_sent_as_earlier_turns_before_the_message() {
    for protocol in PROTOCOLS {
        let model = Model::new(embedding);
        let keys = "memory: {session: one, recall: {passive_inject: false}, embedder: {provider: ollama, model: e}}";
        let project = agent(&model, protocol, keys);
        for goal in ["first", "second"] {
            output(&project.fire("a", goal));
        }
        let body =
            model.requests().into_iter().rfind(|request| !is_embedding(request)).unwrap().body;
        let turns = body.get("contents").unwrap_or(&body["messages"]).as_array().unwrap();
        let answerer = if protocol == "gemini" { "model" } else { "assistant" };
        let expected = [("user", "first"), (answerer, "noted"), ("user", "second")];
        for (turn, (role, text)) in turns[turns.len() - 3..].iter().zip(expected) {
            assert_eq!(turn["role"], role);
            assert_has(turn.clone(), text);
        }
    }
}

#[test]
fn a_providers_embeddings_serve_recall_and_fail_as_its_chat_does() {
    for provider in ["ollama", "openai", "gemini"] {
        let keys = format!("memory: {{embedder: {{provider: {provider}, model: e}}}}");
        let model = Model::new(embedding);
        let project = agent(&model, "anthropic", &keys);
        for goal in ["the pelican is blue", "which colour?"] {
            output(&project.fire("a", goal));
        }
        let asked = model.requests().into_iter().rfind(|request| !is_embedding(request)).unwrap();
        assert_has(asked.body, "pelican");

        let model = Model::new(|request| match is_embedding(request) {
            true => Reply::error(401, "no"),
            false => embedding(request),
        });
        let project = agent(&model, "anthropic", &keys);
        let runs = ["first", "second"].map(|goal| project.fire("a", goal));
        assert_has(failure(&runs[1], "MEMORY_UNAVAILABLE"), "check the provider's `api_key`");
    }
}

#[test]
fn check_warns_of_a_sampling_setting_that_the_provider_lacks() {
    for (provider, is_lacking) in
        [("anthropic", true), ("openai", true), ("mistral", true), ("ollama", false)]
    {
        let project =
            Project::new(&crate::providers::agent_yaml(provider, "sampling: {min_p: 0.1}"));
        let warnings = project.json(&["check"], 0)["warnings"].to_string();
        assert_eq!(warnings.contains("cannot honour `sampling.min_p`"), is_lacking, "{provider}");
    }
}
