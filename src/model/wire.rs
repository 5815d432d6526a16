//! What the protocols' requests and replies have in common.

use super::errors;
use super::layout::{self, Part};
use super::messages::{Answered, Message};
use crate::config::Protocol;
use crate::run::{CallError, ModelCall, Reply};
use crate::{limits, web};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use reqwest::Response;
use serde_json::{Map, Value, json};
use std::time::Duration;

/// A stream wraps each token in a few hundred bytes, so it may be far longer than its text.
const LONGEST_STREAM: usize = 16 * limits::OUTPUT_BYTES;

/// One line of a stream, or a reply that is not streamed, is held whole to be parsed.
const LONGEST_PIECE: usize = 2 * limits::OUTPUT_BYTES;

/// `model`, `messages`, `tools` and `stream`, for Ollama and OpenAI. The two differ in how they write
/// a tool call's arguments, and in which field of a result names its call.
pub(super) fn chat(call: &ModelCall, listed: Vec<Message>, protocol: Protocol) -> Value {
    let system = call.prompt.system.iter();
    let mut messages: Vec<_> =
        system.map(|text| json!({"role": "system", "content": text})).collect();
    for message in listed {
        match message {
            Message::User(text) => messages.push(json!({"role": "user", "content": text})),
            Message::Assistant(reply, calls) => {
                messages.push(assistant(&reply, &calls, protocol));
                for call in calls {
                    let mut message =
                        json!({"role": "tool", "tool_call_id": call.id, "content": call.result});
                    if protocol == Protocol::Ollama {
                        message["tool_name"] = call.call.name.as_str().into();
                    }
                    messages.push(message);
                }
            }
        }
    }
    let mut body = json!({"model": call.model, "stream": true});
    body["messages"] = messages.into();
    if !call.prompt.tools.is_empty() {
        let tools = call.prompt.tools.iter().map(|tool| {
            json!({"type": "function", "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters}})
        });
        body["tools"] = tools.collect();
    }
    body
}

fn assistant(reply: &Reply, calls: &[Answered], protocol: Protocol) -> Value {
    let mut message = with(json!({"role": "assistant", "content": reply.text}), &reply.opaque);
    // Mistral's thinking is among the parts of the content.
    if message.as_object_mut().and_then(|fields| fields.shift_remove(layout::FIELD)).is_some() {
        let parts = layout::parts(reply, calls).into_iter().filter_map(|part| match part {
            Part::Text(text, _) => Some(json!({"type": "text", "text": text})),
            Part::Opaque(fields) => Some(fields.into()),
            Part::Call(_) => None,
        });
        message["content"] = parts.collect();
    }
    let spelled = calls.iter().map(|call| {
        let arguments: Value = match (call.arguments(), protocol) {
            (parsed, Protocol::Ollama) => parsed.unwrap_or_default().into(),
            (Some(_), _) => call.call.arguments.as_str().into(),
            (None, _) => "{}".into(),
        };
        let function = json!({"name": call.call.name, "arguments": arguments});
        with(json!({"id": call.id, "type": "function", "function": function}), &call.call.opaque)
    });
    if !calls.is_empty() {
        message["tool_calls"] = spelled.collect();
    }
    message
}

/// `value` with `fields` laid over it. Objects merge, and `null` takes a field out.
pub(super) fn with(mut value: Value, fields: &Map<String, Value>) -> Value {
    for (name, field) in fields {
        match field {
            Value::Null => drop(value.as_object_mut().map(|own| own.shift_remove(name))),
            Value::Object(inner) if value[name].is_object() => {
                value[name] = with(value[name].take(), inner)
            }
            _ => value[name] = field.clone(),
        }
    }
    value
}

pub(super) fn has_type(response: &Response, kind: &str) -> bool {
    response
        .headers()
        .get("content-type")
        .is_some_and(|value| value.as_bytes().starts_with(kind.as_bytes()))
}

pub(super) fn chunks(
    response: Response,
) -> impl Stream<Item = Result<Bytes, std::io::Error>> + Unpin {
    let (mut total, mut line) = (0, 0);
    response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| std::io::Error::other(web::describe(error)))?;
        total += chunk.len();
        let last_break = chunk.iter().rposition(|byte| matches!(byte, b'\n' | b'\r'));
        line = last_break.map_or(line + chunk.len(), |at| chunk.len() - at);
        limits::check_size("the stream", total, LONGEST_STREAM)
            .and(limits::check_size("a line of it", line, LONGEST_PIECE))
            .map_err(|failure| std::io::Error::other(failure.message))?;
        Ok(chunk)
    })
}

pub(super) fn parse<'a, T: serde::Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, CallError> {
    serde_json::from_slice(bytes).map_err(errors::garbled)
}

pub(super) async fn whole(response: Response) -> Result<Vec<u8>, CallError> {
    web::read(response, LONGEST_PIECE).await.map_err(errors::garbled)
}

/// Gives `take` the data of each server-sent event, until it says that one was the last. A plain
/// reply is one event.
pub(super) async fn events(
    response: Response,
    mut take: impl FnMut(&[u8]) -> Result<bool, CallError>,
) -> Result<(), CallError> {
    if !has_type(&response, "text/event-stream") {
        return take(&whole(response).await?).map(drop);
    }
    let mut events = sse_stream::SseByteStream::new(chunks(response));
    while let Some(event) = events.next().await {
        let data = event.map_err(errors::garbled)?.data.unwrap_or_default();
        if !data.trim().is_empty() && take(data.trim().as_bytes())? {
            // Reading to the end keeps the connection for the next call.
            let _ = tokio::time::timeout(Duration::from_millis(100), events.next()).await;
            break;
        }
    }
    Ok(())
}
