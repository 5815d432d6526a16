//! What the two protocols' requests and replies have in common.

use super::errors;
use crate::limits;
use crate::run::{CallError, ModelCall, ToolCall, Turn};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use reqwest::Response;
use serde_json::{Map, Value, json};

/// A stream wraps each token in a few hundred bytes, so it may be far longer than its text.
pub(super) const LONGEST_STREAM: usize = 16 * limits::OUTPUT_BYTES;

/// `model`, `messages`, `tools` and `stream`. The protocols differ in how they write a tool call's
/// arguments, and in which field of a result names its call.
pub(super) fn chat(call: &ModelCall, arguments: fn(&str) -> Value, names_tool: bool) -> Value {
    let mut messages: Vec<_> = call
        .prompt
        .system
        .iter()
        .map(|system| json!({"role": "system", "content": system}))
        .collect();
    for (asked, answered) in &call.prompt.history {
        messages.extend([
            json!({"role": "user", "content": asked}),
            json!({"role": "assistant", "content": answered}),
        ]);
    }
    messages.push(json!({"role": "user", "content": call.prompt.message}));
    for turn in &call.prompt.turns {
        match turn {
            Turn::Reply(reply, results) => {
                let mut message =
                    with(json!({"role": "assistant", "content": reply.text}), &reply.opaque);
                let calls = reply.tool_calls.iter().map(|tool| {
                    let function =
                        json!({"name": tool.name, "arguments": arguments(sendable(tool))});
                    with(
                        json!({"id": tool.id, "type": "function", "function": function}),
                        &tool.opaque,
                    )
                });
                if !results.is_empty() {
                    message["tool_calls"] = calls.collect();
                }
                messages.push(message);
                for (tool, result) in reply.tool_calls.iter().zip(results) {
                    let mut message =
                        json!({"role": "tool", "tool_call_id": tool.id, "content": result});
                    if names_tool {
                        message["tool_name"] = tool.name.as_str().into();
                    }
                    messages.push(message);
                }
            }
            Turn::Correction(text) | Turn::Printed(text) => {
                messages.push(json!({"role": "user", "content": text}))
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

/// Servers parse the arguments of earlier calls, and refuse a request if they are not an object.
fn sendable(call: &ToolCall) -> &str {
    let is_object = serde_json::from_str::<Map<String, Value>>(&call.arguments).is_ok();
    if is_object { &call.arguments } else { "{}" }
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
    let mut total = 0;
    response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| std::io::Error::other(crate::web::describe(error)))?;
        total += chunk.len();
        limits::check_size("the stream", total, LONGEST_STREAM)
            .map_err(|failure| std::io::Error::other(failure.message))?;
        Ok(chunk)
    })
}

pub(super) fn parse<'a, T: serde::Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, CallError> {
    serde_json::from_slice(bytes).map_err(errors::garbled)
}
