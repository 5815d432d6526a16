//! Ollama's native `/api/chat`.

use super::assembly::{Assembly, Delta};
use super::messages::{self, Message};
use super::{errors, sampling, wire};
use crate::config::{Protocol, Thinking};
use crate::failure::Code;
use crate::run::{CallError, ModelCall, Trouble};
use crate::web;
use futures_util::StreamExt;
use reqwest::Response;
use serde::Deserialize;
use serde_json::{Value, json};

/// The `num_ctx` to ask for. Ollama lowers it to what the model was trained on.
fn window_for(call: &ModelCall) -> u64 {
    // Three bytes a token errs on the safe side. The ceiling spares the server's memory.
    let needed = (call.prompt.bytes as u64 / 3).saturating_add(call.max_tokens.unwrap_or(4096));
    needed.clamp(8192, 65_536).next_power_of_two()
}

/// Takes what `OLLAMA_HOST` takes: without a scheme, the port defaults to Ollama's.
pub(super) fn address(base: &str) -> String {
    let base = base.trim().trim_end_matches('/');
    let base = base.strip_suffix("/v1").or(base.strip_suffix("/api")).unwrap_or(base);
    match base {
        _ if base.contains("://") => base.to_owned(),
        _ if base.starts_with(':') => format!("http://127.0.0.1{base}"),
        _ if base.rsplit(']').next().is_some_and(|rest| rest.contains(':')) => {
            format!("http://{base}")
        }
        _ => format!("http://{base}:11434"),
    }
}

pub(super) async fn chat(assembly: &mut Assembly<'_>) -> Result<(), CallError> {
    let (call, connection) = (assembly.call, assembly.connection);
    let url = web::endpoint(&address(&connection.base), "/api/chat")?;
    let body = request(call, connection.gate.window(window_for(call)))?;
    read(connection.post(url, body).await?, assembly).await
}

fn request(call: &ModelCall, window: u64) -> Result<Value, CallError> {
    sampling::check_calls_may_be_parallel(call)?;
    let listed = messages::list(&call.prompt, !call.prompt.tools.is_empty(), |_| true);
    let mut body = wire::chat(call, listed, Protocol::Ollama);
    // Otherwise Ollama drops the start of an oversized prompt, and answers 200.
    (body["truncate"], body["shift"]) = (false.into(), false.into());
    body["options"] = wire::with(json!({"num_ctx": window}), &call.sampling.knobs());
    if let Some(cap) = call.max_tokens {
        body["options"]["num_predict"] = cap.into();
    }
    match sampling::thinking(call) {
        None => {}
        Some(Thinking::Tokens(_)) => return Err(sampling::no_thinking_budget()),
        Some(switch_or_effort) => body["think"] = json!(switch_or_effort),
    }
    if let Some(schema) = messages::schema_to_enforce(&call.prompt) {
        body["format"] = schema.clone();
    }
    Ok(wire::with(body, &call.sampling.extra_body))
}

/// Ollama's OpenAI and Anthropic endpoints cut a prompt down to the window and answer 200. The signs
/// are a count below the number of words sent, or one that fills a usual window exactly.
pub(super) fn check_nothing_was_dropped(
    call: &ModelCall,
    counted: Option<u64>,
) -> Result<(), CallError> {
    let Some(counted) = counted else { return Ok(()) };
    let words = |text: &str| text.split_whitespace().count();
    let said =
        messages::list(&call.prompt, false, |_| true).into_iter().map(|message| match message {
            Message::User(text) => words(&text),
            Message::Assistant(reply, calls) => {
                words(&reply.text) + calls.iter().map(|call| words(call.result)).sum::<usize>()
            }
        });
    let sent: usize = said.chain(call.prompt.system.as_deref().map(words)).sum();
    if counted >= sent as u64 && !(counted >= 2048 && counted.is_power_of_two()) {
        return Ok(());
    }
    Err(Trouble::Stopped.with(Code::ContextExceeded.because(format!(
        "Ollama cut the prompt down to {counted} tokens; use `kind: ollama`, which asks for a window that fits"
    ))))
}

#[derive(Deserialize)]
struct Chunk {
    message: Option<Delta>,
    #[serde(default)]
    done: bool,
    done_reason: Option<String>,
    prompt_eval_count: Option<u64>,
    eval_count: Option<u64>,
    error: Option<Value>,
}

async fn read(response: Response, assembly: &mut Assembly<'_>) -> Result<(), CallError> {
    let is_lines = wire::has_type(&response, "application/x-ndjson");
    let (mut chunks, mut unread) = (wire::chunks(response), Vec::new());
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(errors::garbled)?;
        let (lines, rest) =
            chunk.split_at(chunk.iter().rposition(|&byte| is_lines && byte == b'\n').unwrap_or(0));
        if !lines.is_empty() || (is_lines && rest.starts_with(b"\n")) {
            unread.extend_from_slice(lines);
            take(&std::mem::take(&mut unread), assembly)?;
        }
        unread.extend_from_slice(rest);
    }
    take(&unread, assembly)
}

fn take(bytes: &[u8], assembly: &mut Assembly) -> Result<(), CallError> {
    for chunk in serde_json::Deserializer::from_slice(bytes).into_iter::<Chunk>() {
        let chunk = chunk.map_err(errors::garbled)?;
        errors::check(chunk.error.as_ref(), assembly.connection)?;
        assembly.add(chunk.message.unwrap_or_default())?;
        if chunk.done {
            assembly.end(chunk.done_reason.as_deref() == Some("length"));
            (assembly.input_tokens, assembly.output_tokens) =
                (chunk.prompt_eval_count, chunk.eval_count);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_address_is_read_as_ollama_reads_its_host_variable() {
        for (written, meant) in [
            ("gpu-box", "http://gpu-box:11434"),
            ("127.0.0.1:9000", "http://127.0.0.1:9000"),
            (":9000", "http://127.0.0.1:9000"),
            ("[::1]", "http://[::1]:11434"),
            ("https://ollama.example.test/v1/", "https://ollama.example.test"),
        ] {
            assert_eq!(super::address(written), meant);
        }
    }
}
