//! Chat completions, as OpenAI, Mistral, OpenRouter, vLLM, llama.cpp and LM Studio serve them.

use super::assembly::{Assembly, Delta};
use super::messages::{self, NOTHING};
use super::{errors, ollama, sampling, wire};
use crate::config::{Dialect, Protocol, Thinking};
use crate::run::{CallError, ModelCall};
use crate::web;
use serde::Deserialize;
use serde_json::{Value, json};

pub(super) async fn chat(assembly: &mut Assembly<'_>) -> Result<(), CallError> {
    let connection = assembly.connection;
    let url = web::endpoint(&connection.base, "/chat/completions")?;
    let body = request(assembly.call, Dialect::of(connection.name, &url))?;
    wire::events(connection.post(url, body).await?, |data| {
        if data == b"[DONE]" {
            assembly.finished = true;
            return Ok(true);
        }
        take(wire::parse(data)?, assembly).map(|()| false)
    })
    .await
}

fn request(call: &ModelCall, dialect: Dialect) -> Result<Value, CallError> {
    let prompt = &call.prompt;
    let accepts: fn(&str) -> bool = match dialect {
        Dialect::Mistral => {
            |id| id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
        }
        Dialect::Openai => |id| id.len() <= 40,
        _ => |_| true,
    };
    // Only OpenAI itself is known to let a model call tools under a schema.
    let takes_both = dialect == Dialect::Openai;
    let listed = messages::list(prompt, !takes_both && !prompt.tools.is_empty(), accepts);
    let mut body = wire::chat(call, listed, Protocol::Openai);
    let schema =
        if takes_both { prompt.schema.as_ref() } else { messages::schema_to_enforce(prompt) };
    if let Some(schema) = schema {
        body["response_format"] =
            json!({"type": "json_schema", "json_schema": {"name": "output", "schema": schema}});
    }
    if schema.is_some() && dialect == Dialect::Mistral {
        // It refuses a request with both.
        body.as_object_mut().and_then(|body| body.shift_remove("tools"));
    } else if let Some(parallel) = sampling::parallel_tool_calls(call) {
        body["parallel_tool_calls"] = parallel.into();
    }
    // Mistral refuses fields that it does not know, and reports usage unasked.
    match dialect {
        Dialect::Mistral => body["messages"] = for_mistral(body["messages"].take()),
        _ => body["stream_options"] = json!({"include_usage": true}),
    }
    if dialect == Dialect::Openrouter {
        // Otherwise it may cut the middle out of an oversized prompt, and answer 200.
        body["plugins"] = json!([{"id": "context-compression", "enabled": false}]);
    }
    add_settings(body, call, dialect).map(|body| wire::with(body, &call.sampling.extra_body))
}

fn add_settings(mut body: Value, call: &ModelCall, dialect: Dialect) -> Result<Value, CallError> {
    let lacks = Protocol::Openai.lacks(dialect);
    let (knobs, thinking) = (sampling::knobs(call, lacks)?, sampling::thinking(call));
    if let Some(cap) = call.max_tokens {
        // OpenAI's reasoning models refuse the older name, which is all that some other servers know.
        body[if dialect == Dialect::Openai { "max_completion_tokens" } else { "max_tokens" }] =
            cap.into();
    }
    if dialect == Dialect::Openrouter && (!knobs.is_empty() || thinking.is_some()) {
        // Otherwise it may pick an upstream that ignores them.
        body["provider"]["require_parameters"] = true.into();
    }
    match (thinking, dialect) {
        (None, _) => {}
        (Some(thinking), Dialect::Openrouter) => {
            body["reasoning"] = match thinking {
                Thinking::Switched(on) => json!({"enabled": on}),
                Thinking::Effort(effort) => json!({"effort": effort}),
                Thinking::Tokens(budget) => json!({"max_tokens": budget}),
            }
        }
        (Some(thinking), _) => {
            body["reasoning_effort"] = match thinking {
                Thinking::Switched(false) => "none",
                Thinking::Switched(true) if dialect == Dialect::Mistral => "high",
                Thinking::Switched(true) => "medium",
                Thinking::Effort(effort) => effort,
                Thinking::Tokens(_) => return Err(sampling::no_thinking_budget()),
            }
            .into()
        }
    }
    Ok(wire::with(body, &knobs))
}

/// Mistral refuses an empty assistant message, and a user's message right after a tool's.
fn for_mistral(messages: Value) -> Value {
    let mut sent: Vec<Value> = Vec::new();
    let Value::Array(messages) = messages else { return messages };
    for mut message in messages {
        if message["role"] == "user" && sent.last().is_some_and(|last| last["role"] == "tool") {
            sent.push(json!({"role": "assistant", "content": NOTHING}));
        }
        if message["role"] == "assistant"
            && message["content"] == ""
            && message["tool_calls"].is_null()
        {
            message["content"] = NOTHING.into();
        }
        sent.push(message);
    }
    sent.into()
}

#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<Usage>,
    error: Option<Value>,
    system_fingerprint: Option<String>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
    message: Option<Delta>,
    finish_reason: Option<String>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Usage {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    total_tokens: Option<u64>,
}

fn take(chunk: Chunk, assembly: &mut Assembly) -> Result<(), CallError> {
    errors::check(chunk.error.as_ref(), assembly.connection)?;
    if let Some(choice) = chunk.choices.into_iter().flatten().next() {
        errors::check(choice.error.as_ref(), assembly.connection)?;
        assembly.finished |= choice.delta.is_none() && choice.message.is_some();
        assembly.add(choice.delta.or(choice.message).unwrap_or_default())?;
        match choice.finish_reason.as_deref() {
            None | Some("") => {}
            Some("content_filter") => return Err(errors::stopped("content filter", &Value::Null)),
            Some("error") => return Err(errors::garbled("the provider ended it with an error")),
            Some(reason) => assembly.end(matches!(reason, "length" | "model_length")),
        }
    }
    if let Some(usage) = chunk.usage {
        // Some servers count reasoning in the total alone.
        let rest = usage
            .total_tokens
            .zip(usage.prompt_tokens)
            .map(|(all, input)| all.saturating_sub(input));
        (assembly.input_tokens, assembly.output_tokens) =
            (usage.prompt_tokens, usage.completion_tokens.max(rest));
        if chunk.system_fingerprint.as_deref() == Some("fp_ollama") {
            ollama::check_nothing_was_dropped(assembly.call, usage.prompt_tokens)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dialect_is_known_by_its_host_or_its_presets_name() {
        for (provider, host, dialect) in [
            ("lab", "api.openai.com", Dialect::Openai),
            ("lab", "api.mistral.ai", Dialect::Mistral),
            ("lab", "openrouter.ai", Dialect::Openrouter),
            ("mistral", "gateway.test", Dialect::Mistral),
            ("openai", "gateway.test", Dialect::Other),
            ("lab", "notopenrouter.ai", Dialect::Other),
        ] {
            assert_eq!(Dialect::of(provider, &format!("https://{host}").parse().unwrap()), dialect);
        }
    }
}
