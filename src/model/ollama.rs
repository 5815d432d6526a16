//! Ollama's native `/api/chat`.

use super::assembly::{Assembly, Delta};
use super::{errors, wire};
use crate::run::{CallError, ModelCall, Turn};
use crate::web;
use futures_util::StreamExt;
use reqwest::{Response, Url};
use serde::Deserialize;
use serde_json::{Value, json};

/// The `num_ctx` to ask for. Ollama lowers it to what the model was trained on.
pub(super) fn window_for(call: &ModelCall) -> u64 {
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

pub(super) fn request(
    call: &ModelCall,
    base: &str,
    window: u64,
) -> Result<(Url, String), CallError> {
    let mut body = wire::chat(call, |text| serde_json::from_str(text).unwrap_or_default(), true);
    // Otherwise Ollama drops the start of an oversized prompt, and answers 200.
    (body["truncate"], body["shift"]) = (false.into(), false.into());
    body["options"] = wire::with(json!({"num_ctx": window}), &call.sampling.knobs());
    if let Some(cap) = call.max_tokens {
        body["options"]["num_predict"] = cap.into();
    }
    if let Some(schema) = &call.prompt.schema {
        // `format` binds every token, which leaves no way to call a tool.
        if call.prompt.tools.is_empty()
            || matches!(call.prompt.turns.last(), Some(Turn::Correction(_)))
        {
            body["format"] = schema.clone();
        } else {
            let asked = format!(
                "{}\n\n{}{schema}",
                call.prompt.message,
                include_str!("prompts/schema.txt")
            );
            body["messages"]
                [usize::from(call.prompt.system.is_some()) + 2 * call.prompt.history.len()]["content"] =
                asked.into();
        }
    }
    Ok((
        web::endpoint(&address(base), "/api/chat")?,
        crate::text::json(&wire::with(body, &call.sampling.extra_body)),
    ))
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

pub(super) async fn read(response: Response, assembly: &mut Assembly<'_>) -> Result<(), CallError> {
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
        assembly.check(chunk.error)?;
        assembly.add(chunk.message.unwrap_or_default())?;
        if chunk.done {
            (assembly.finished, assembly.truncated) =
                (true, chunk.done_reason.as_deref() == Some("length"));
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
