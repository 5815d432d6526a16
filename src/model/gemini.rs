//! Gemini's `streamGenerateContent`.

use super::assembly::{Assembly, CallDelta};
use super::connection::Connection;
use super::layout::{self, Fields, Part};
use super::messages::{self, Answered, Message, NOTHING, or_nothing};
use super::{errors, sampling, schema, wire};
use crate::config::{Dialect, Protocol, Thinking};
use crate::run::{CallError, ModelCall, Reply};
use reqwest::Url;
use serde_json::{Value, json};

const SIGNATURE: &str = "thoughtSignature";
/// Gemini 3 refuses a turn whose first call is unsigned. This marks one that it did not sign.
const UNSIGNED: &str = "skip_thought_signature_validator";

pub(super) fn resource(model: &str) -> String {
    if model.contains('/') { model.to_owned() } else { format!("models/{model}") }
}

pub(super) fn method(connection: &Connection, name: &str) -> Result<Url, CallError> {
    connection.versioned("v1beta", &format!("/{}:{name}", resource(connection.model)))
}

pub(super) async fn chat(assembly: &mut Assembly<'_>) -> Result<(), CallError> {
    let mut url = method(assembly.connection, "streamGenerateContent")?;
    url.query_pairs_mut().append_pair("alt", "sse");
    let response = assembly.connection.post(url, request(assembly.call)?).await?;
    wire::events(response, |data| {
        // Without server-sent events, the chunks come as one list.
        match wire::parse(data)? {
            Value::Array(chunks) => chunks.iter().try_for_each(|chunk| take(chunk, assembly))?,
            chunk => take(&chunk, assembly)?,
        }
        Ok(false)
    })
    .await
}

fn request(call: &ModelCall) -> Result<Value, CallError> {
    let prompt = &call.prompt;
    let mut body = json!({"contents": contents(call), "generationConfig": settings(call)?});
    if let Some(system) = prompt.system.as_ref().filter(|system| !system.trim().is_empty()) {
        body["systemInstruction"] = json!({"parts": [{"text": system}]});
    }
    // Models before Gemini 3 refuse a request with both JSON output and tools.
    if let Some(whole) = messages::schema_to_enforce(prompt) {
        body["generationConfig"]["responseMimeType"] = "application/json".into();
        if let Some(schema) = schema::narrow(whole, Protocol::Gemini) {
            body["generationConfig"]["responseJsonSchema"] = schema;
        }
    } else if !prompt.tools.is_empty() {
        let tools = prompt.tools.iter().map(|tool| {
            json!({"name": tool.name, "description": tool.description, "parametersJsonSchema": schema::parameters(tool.parameters.json())})
        });
        body["tools"] = json!([{"functionDeclarations": tools.collect::<Value>()}]);
    }
    Ok(wire::with(body, &call.sampling.extra_body))
}

fn settings(call: &ModelCall) -> Result<Value, CallError> {
    sampling::check_calls_may_be_parallel(call)?;
    let mut settings = json!({});
    for (name, value) in sampling::knobs(call, Protocol::Gemini.lacks(Dialect::Other))? {
        settings[name.replace("_p", "P").replace("_k", "K")] = value;
    }
    if let Some(cap) = call.max_tokens {
        settings["maxOutputTokens"] = cap.into();
    }
    if let Some(thinking) = sampling::thinking(call) {
        settings["thinkingConfig"] = match thinking {
            Thinking::Switched(on) => json!({"thinkingBudget": if *on { -1 } else { 0 }}),
            Thinking::Tokens(budget) => json!({"thinkingBudget": budget}),
            Thinking::Effort(effort) if effort == "max" => {
                return Err(sampling::refused("thinking", "its greatest effort is xhigh"));
            }
            Thinking::Effort(effort) => json!({"thinkingLevel": effort.to_uppercase()}),
        };
    }
    Ok(settings)
}

fn contents(call: &ModelCall) -> Vec<Value> {
    let mut contents = Vec::new();
    for message in messages::list(&call.prompt, true, |_| true) {
        match message {
            Message::User(text) => {
                contents.push(json!({"role": "user", "parts": [{"text": or_nothing(&text)}]}))
            }
            Message::Assistant(reply, calls) => {
                contents.push(json!({"role": "model", "parts": parts(&reply, &calls)}));
                let results = calls.iter().map(|call| {
                    json!({"functionResponse": {"id": call.id, "name": call.call.name, "response": {"output": call.result}}})
                });
                if !calls.is_empty() {
                    contents.push(json!({"role": "user", "parts": results.collect::<Value>()}));
                }
            }
        }
    }
    contents
}

fn parts(reply: &Reply, calls: &[Answered]) -> Vec<Value> {
    let part = |part: Part<Answered>| match part {
        Part::Text(text, fields) => (!text.is_empty() || !fields.is_empty())
            .then(|| wire::with(json!({"text": text}), &fields)),
        Part::Call(call) => {
            let function = json!({"id": call.id, "name": call.call.name, "args": call.arguments().unwrap_or_default()});
            let mut part = wire::with(json!({"functionCall": function}), &call.call.opaque);
            if call.id == calls[0].id && part.get(SIGNATURE).is_none() {
                part[SIGNATURE] = UNSIGNED.into();
            }
            Some(part)
        }
        Part::Opaque(fields) => Some(fields.into()),
    };
    let mut parts: Vec<_> = layout::parts(reply, calls).into_iter().filter_map(part).collect();
    if calls.is_empty() && reply.text.is_empty() {
        parts.push(json!({"text": NOTHING}));
    }
    parts
}

fn take(chunk: &Value, assembly: &mut Assembly) -> Result<(), CallError> {
    errors::check(chunk.get("error"), assembly.connection)?;
    let feedback = &chunk["promptFeedback"];
    if let Some(reason) = feedback["blockReason"].as_str() {
        return Err(errors::stopped(reason, &feedback["blockReasonMessage"]));
    }
    let candidate = &chunk["candidates"][0];
    for part in candidate["content"]["parts"].as_array().into_iter().flatten() {
        take_part(part.as_object().cloned().unwrap_or_default(), assembly)?;
    }
    let sum = |names: [&str; 2]| {
        let counts = names.into_iter().filter_map(|name| chunk["usageMetadata"][name].as_u64());
        counts.reduce(u64::saturating_add)
    };
    assembly.input_tokens =
        sum(["promptTokenCount", "toolUsePromptTokenCount"]).or(assembly.input_tokens);
    assembly.output_tokens =
        sum(["candidatesTokenCount", "thoughtsTokenCount"]).or(assembly.output_tokens);
    match candidate["finishReason"].as_str() {
        None | Some("FINISH_REASON_UNSPECIFIED") => {}
        Some("STOP") => assembly.end(false),
        Some("MAX_TOKENS" | "CONTINUATION") => assembly.end(true),
        // Slips of the model, which it may not make again.
        Some(
            reason @ ("MALFORMED_FUNCTION_CALL"
            | "MALFORMED_RESPONSE"
            | "UNEXPECTED_TOOL_CALL"
            | "OTHER"),
        ) => return Err(errors::garbled(format_args!("it ended with {reason}"))),
        Some(reason) => return Err(errors::stopped(reason, &candidate["finishMessage"])),
    }
    Ok(())
}

/// A signature belongs to the very part that it came with, so a signed part is never joined.
fn take_part(mut part: Fields, assembly: &mut Assembly) -> Result<(), CallError> {
    if let Some(function) = part.shift_remove("functionCall") {
        let arguments = function.get("args").cloned().unwrap_or(json!({}));
        return assembly.add_call(CallDelta::of(&function, None, Some(arguments), part));
    }
    if part.get("thought") == Some(&Value::Bool(true)) || !part.contains_key("text") {
        return if part.is_empty() { Ok(()) } else { assembly.add_fragment(part) };
    }
    let text = part.shift_remove("text").unwrap_or_default();
    let text = text.as_str().unwrap_or_default();
    if part.contains_key(SIGNATURE) {
        assembly.begin_text(text, part)
    } else {
        assembly.add_text(text)
    }
}
