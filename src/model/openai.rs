//! Chat completions, as OpenAI, vLLM, llama.cpp and LM Studio serve them.

use super::assembly::{Assembly, Delta};
use super::{errors, wire};
use crate::failure::Code;
use crate::run::{CallError, ModelCall, Trouble, Turn};
use crate::web;
use futures_util::StreamExt;
use reqwest::{Response, Url};
use serde::Deserialize;
use serde_json::{Value, json};
use std::time::Duration;

pub(super) fn request(call: &ModelCall, base: &str) -> Result<(Url, String), CallError> {
    let url = web::endpoint(base, "/chat/completions")?;
    let mut body = wire::chat(call, |arguments| arguments.into(), false);
    body["stream_options"] = json!({"include_usage": true});
    if let Some(schema) = &call.prompt.schema {
        body["response_format"] =
            json!({"type": "json_schema", "json_schema": {"name": "output", "schema": schema}});
    }
    if let Some(cap) = call.max_tokens {
        // OpenAI's reasoning models refuse the older name, which is all that some other servers know.
        let is_openai = url.domain().is_some_and(|host| {
            host.ends_with(".openai.com") || host.ends_with(".openai.azure.com")
        });
        body[if is_openai { "max_completion_tokens" } else { "max_tokens" }] = cap.into();
    }
    let body = wire::with(wire::with(body, &call.sampling.knobs()), &call.sampling.extra_body);
    Ok((url, crate::text::json(&body)))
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
}

#[derive(Deserialize)]
struct Usage {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
}

pub(super) async fn read(response: Response, assembly: &mut Assembly<'_>) -> Result<(), CallError> {
    if !wire::has_type(&response, "text/event-stream") {
        let body = web::read(response, wire::LONGEST_STREAM).await.map_err(errors::garbled)?;
        let chunk: Chunk = wire::parse(&body)?;
        assembly.finished = chunk.choices.iter().flatten().any(|choice| choice.message.is_some());
        return take(chunk, assembly);
    }
    let mut events = sse_stream::SseByteStream::new(wire::chunks(response));
    while let Some(event) = events.next().await {
        match event.map_err(errors::garbled)?.data.as_deref().map(str::trim) {
            None | Some("") => {}
            Some("[DONE]") => {
                assembly.finished = true;
                // Reading to the end keeps the connection for the next call.
                let _ = tokio::time::timeout(Duration::from_millis(100), events.next()).await;
                break;
            }
            Some(data) => take(wire::parse(data.as_bytes())?, assembly)?,
        }
    }
    Ok(())
}

fn take(chunk: Chunk, assembly: &mut Assembly) -> Result<(), CallError> {
    assembly.check(chunk.error)?;
    if let Some(choice) = chunk.choices.into_iter().flatten().next() {
        assembly.add(choice.delta.or(choice.message).unwrap_or_default())?;
        match choice.finish_reason.as_deref() {
            None | Some("") => {}
            Some("content_filter") => {
                return Err(Trouble::Stopped
                    .with(Code::ProviderError.because("its content filter stopped the reply")));
            }
            Some("error") => return Err(errors::garbled("the provider ended it with an error")),
            Some(reason) => (assembly.finished, assembly.truncated) = (true, reason == "length"),
        }
    }
    if let Some(usage) = chunk.usage {
        (assembly.input_tokens, assembly.output_tokens) =
            (usage.prompt_tokens, usage.completion_tokens);
        if chunk.system_fingerprint.as_deref() == Some("fp_ollama") {
            check_nothing_was_dropped(assembly.call, usage.prompt_tokens.unwrap_or(u64::MAX))?;
        }
    }
    Ok(())
}

/// Ollama's OpenAI endpoint cuts a prompt down to its window and answers 200. The signs are a count
/// below the number of words sent, or one that fills a usual window exactly.
fn check_nothing_was_dropped(call: &ModelCall, counted: u64) -> Result<(), CallError> {
    let results = call
        .prompt
        .turns
        .iter()
        .flat_map(|turn| if let Turn::Reply(_, results) = turn { &results[..] } else { &[] })
        .flatten();
    let words = call
        .prompt
        .system
        .iter()
        .chain([&call.prompt.message])
        .chain(results)
        .flat_map(|text| text.split_whitespace())
        .count();
    if counted >= words as u64 && !(counted >= 2048 && counted.is_power_of_two()) {
        return Ok(());
    }
    Err(Trouble::Stopped.with(Code::ContextExceeded.because(format!(
        "Ollama cut the prompt down to {counted} tokens; use `kind: ollama`, which asks for a window that fits"
    ))))
}
