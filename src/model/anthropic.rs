//! Anthropic's Messages API, which Ollama and llama.cpp also serve.

use super::assembly::{Assembly, CallDelta};
use super::layout::{self, Fields, Part};
use super::messages::{self, Answered, Message, NOTHING, or_nothing};
use super::{errors, ollama, sampling, schema, wire};
use crate::config::{Dialect, Protocol, Thinking};
use crate::digest::Digest;
use crate::failure::Code;
use crate::run::{CallError, ModelCall, Reply, Trouble};
use crate::text;
use serde_json::{Value, json};

/// The API requires a cap. Every model since Claude 4 accepts this one.
const USUAL_CAP: u64 = 32_000;
/// What a cap that is not given leaves for the answer, beyond a thinking budget.
const ROOM_TO_ANSWER: u64 = 8_000;
const LEAST_BUDGET: u64 = 1_024;
/// The opaque field that ties a reply's thinking to all that was sent before it.
const SEAL: &str = "seal";

pub(super) async fn chat(assembly: &mut Assembly<'_>) -> Result<(), CallError> {
    let (call, connection) = (assembly.call, assembly.connection);
    let mut body = settings(call)?;
    let prefix = add_messages(&mut body, call);
    let body = wire::with(body, &call.sampling.extra_body);
    let response = connection.post(connection.versioned("v1", "/messages")?, body).await?;
    let mut reader = Reader { assembly, input: [0; 3], is_ollama: false };
    wire::events(response, |data| reader.take(wire::parse(data)?)).await?;
    if reader.is_ollama && assembly.finished {
        ollama::check_nothing_was_dropped(call, assembly.input_tokens)?;
    }
    if let Some(seal) = seal(prefix, assembly.blocks()) {
        assembly.opaque.insert(SEAL.into(), seal);
    }
    Ok(())
}

fn settings(call: &ModelCall) -> Result<Value, CallError> {
    let knobs = sampling::knobs(call, Protocol::Anthropic.lacks(Dialect::Other))?;
    let cap = call.max_tokens.unwrap_or(USUAL_CAP);
    let mut body =
        wire::with(json!({"model": call.model, "stream": true, "max_tokens": cap}), &knobs);
    match sampling::thinking(call) {
        None => {}
        Some(Thinking::Switched(on)) => {
            body["thinking"]["type"] = if *on { "adaptive" } else { "disabled" }.into()
        }
        Some(Thinking::Effort(effort)) if effort == "minimal" => {
            return Err(sampling::refused("thinking", "its least effort is low"));
        }
        Some(Thinking::Effort(effort)) => {
            body["thinking"]["type"] = "adaptive".into();
            body["output_config"]["effort"] = effort.as_str().into();
        }
        Some(&Thinking::Tokens(budget)) => {
            if budget < LEAST_BUDGET
                || call.sampling.max_tokens.is_some_and(|cap| cap.get() <= budget)
            {
                let remedy =
                    format!("give at least {LEAST_BUDGET} tokens, and fewer than `max_tokens`");
                return Err(sampling::refused("thinking", &remedy));
            }
            let cap = call.max_tokens.unwrap_or(budget.saturating_add(ROOM_TO_ANSWER).max(cap));
            body["max_tokens"] = cap.into();
            // A run's budget may have squeezed the cap.
            if cap > LEAST_BUDGET {
                body["thinking"] = json!({"type": "enabled", "budget_tokens": budget.min(cap - 1)});
            }
        }
    }
    let prompt = &call.prompt;
    if let Some(system) = prompt.system.as_ref().filter(|system| !system.trim().is_empty()) {
        body["system"] = json!(system);
    }
    if !prompt.tools.is_empty() {
        let tools = prompt.tools.iter().map(|tool| {
            json!({"name": tool.name, "description": tool.description, "input_schema": schema::parameters(tool.parameters.json())})
        });
        body["tools"] = tools.collect();
    }
    if let Some(parallel) = sampling::parallel_tool_calls(call) {
        body["tool_choice"] = json!({"type": "auto", "disable_parallel_tool_use": !parallel});
    }
    if let Some(schema) =
        prompt.schema.as_ref().and_then(|whole| schema::narrow(whole, Protocol::Anthropic))
    {
        body["output_config"]["format"] = json!({"type": "json_schema", "schema": schema});
    }
    Ok(body)
}

/// Gives the digest of all that the reply will follow.
///
/// Newer models refuse a thinking block if anything before it has changed, as compaction or an edit
/// of core memory changes it. Those that take a thinking budget are older, and need it back regardless.
fn add_messages(body: &mut Value, call: &ModelCall) -> Digest {
    let is_bound = !matches!(sampling::thinking(call), Some(Thinking::Tokens(_)));
    let fold = |prefix: Digest, sent: &Value| match is_bound {
        true => Digest::of([prefix.bytes(), text::json(sent).as_bytes()]),
        false => prefix,
    };
    let mut prefix = [&body["system"], &body["tools"]].into_iter().fold(Digest::of([SEAL]), fold);
    let accepts =
        |id: &str| id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    let mut sent = Vec::new();
    for message in messages::list(&call.prompt, true, accepts) {
        let from = sent.len();
        match message {
            Message::User(text) => sent.push(json!({"role": "user", "content": or_nothing(&text)})),
            Message::Assistant(reply, calls) => {
                sent.push(json!({"role": "assistant", "content": blocks(&reply, &calls, prefix)}));
                let results = calls.iter().map(|call| {
                    json!({"type": "tool_result", "tool_use_id": call.id, "content": or_nothing(call.result)})
                });
                if !calls.is_empty() {
                    sent.push(json!({"role": "user", "content": results.collect::<Value>()}));
                }
            }
        }
        prefix = sent[from..].iter().fold(prefix, fold);
    }
    body["messages"] = sent.into();
    prefix
}

/// Covers the blocks too: one that had a secret scrubbed from it no longer fits its signature.
fn seal<'a>(prefix: Digest, blocks: impl Iterator<Item = &'a Fields>) -> Option<Value> {
    let blocks: Vec<_> = blocks.collect();
    (!blocks.is_empty())
        .then(|| json!(Digest::of([prefix.bytes(), text::json(&blocks).as_bytes()])))
}

fn blocks(reply: &Reply, calls: &[Answered], prefix: Digest) -> Vec<Value> {
    let parts = layout::parts(reply, calls);
    let opaque = parts
        .iter()
        .filter_map(|part| if let Part::Opaque(block) = part { Some(block) } else { None });
    let is_intact = seal(prefix, opaque).as_ref() == reply.opaque.get(SEAL);
    let block = |part: Part<Answered>| match part {
        Part::Text(text, _) => {
            (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}))
        }
        Part::Call(call) => Some(
            json!({"type": "tool_use", "id": call.id, "name": call.call.name, "input": call.arguments().unwrap_or_default()}),
        ),
        Part::Opaque(block) => is_intact.then(|| block.into()),
    };
    let mut blocks: Vec<_> = parts.into_iter().filter_map(block).collect();
    if calls.is_empty() && reply.text.trim().is_empty() {
        blocks.push(json!({"type": "text", "text": NOTHING}));
    }
    blocks
}

struct Reader<'r, 'a> {
    assembly: &'r mut Assembly<'a>,
    /// Uncached, written to the cache, and read from it. A later count replaces an earlier one.
    input: [u64; 3],
    is_ollama: bool,
}

impl Reader<'_, '_> {
    /// Says whether that was the last event.
    fn take(&mut self, event: Value) -> Result<bool, CallError> {
        errors::check(event.get("error"), self.assembly.connection)?;
        let index = event["index"].as_u64();
        match event["type"].as_str().unwrap_or("message") {
            "message" => self.message(&event)?,
            "message_start" => self.message(&event["message"])?,
            "content_block_start" => self.block(&event["content_block"], index)?,
            "content_block_delta" => self.delta(&event["delta"], index)?,
            "message_delta" => {
                self.usage(&event["usage"]);
                self.stop(&event["delta"])?;
            }
            "message_stop" => return Ok(true),
            _ => {}
        }
        Ok(false)
    }

    fn message(&mut self, message: &Value) -> Result<(), CallError> {
        // Ollama names itself nowhere here, but its ids are hexadecimal.
        let id = message["id"].as_str().and_then(|id| id.strip_prefix("msg_")).unwrap_or_default();
        self.is_ollama = id.len() == 24 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        for block in message["content"].as_array().into_iter().flatten() {
            self.block(block, None)?;
        }
        self.usage(&message["usage"]);
        self.stop(message)
    }

    fn block(&mut self, block: &Value, index: Option<u64>) -> Result<(), CallError> {
        match (block["type"].as_str(), block) {
            (Some("text"), _) => {
                self.assembly.begin_text(block["text"].as_str().unwrap_or_default(), Fields::new())
            }
            (Some("tool_use"), _) => {
                // In a stream, an empty object stands where the arguments will be.
                let input =
                    block.get("input").filter(|input| !input.is_null() && **input != json!({}));
                self.assembly.add_call(CallDelta::of(block, index, input.cloned(), Fields::new()))
            }
            (_, Value::Object(block)) => self.assembly.add_block(block.clone()),
            _ => Err(errors::garbled("a block is not an object")),
        }
    }

    fn delta(&mut self, delta: &Value, index: Option<u64>) -> Result<(), CallError> {
        match delta["type"].as_str().unwrap_or_default() {
            "text_delta" => self.assembly.add_text(delta["text"].as_str().unwrap_or_default()),
            "input_json_delta" => {
                let fragment = delta.get("partial_json").cloned();
                self.assembly.add_call(CallDelta::of(delta, index, fragment, Fields::new()))
            }
            kind @ ("thinking_delta" | "signature_delta") => {
                let field = kind.trim_end_matches("_delta");
                self.assembly
                    .extend_block(Fields::from_iter([(field.into(), delta[field].clone())]))
            }
            _ => Ok(()),
        }
    }

    fn usage(&mut self, usage: &Value) {
        let names = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];
        for (count, name) in self.input.iter_mut().zip(names) {
            *count = usage[name].as_u64().filter(|&count| count > 0).unwrap_or(*count);
        }
        self.assembly.input_tokens = self.input.into_iter().reduce(u64::saturating_add);
        self.assembly.output_tokens =
            usage["output_tokens"].as_u64().or(self.assembly.output_tokens);
    }

    fn stop(&mut self, end: &Value) -> Result<(), CallError> {
        match end["stop_reason"].as_str() {
            None => {}
            // An answer that misses its schema gets the usual corrective call.
            Some("end_turn" | "tool_use" | "stop_sequence" | "schema_enforcement_failed") => {
                self.assembly.end(false)
            }
            Some("max_tokens") => self.assembly.end(true),
            Some("model_context_window_exceeded") => {
                let message = format!("the reply filled the model's window; {}", errors::SHORTEN);
                return Err(Trouble::Stopped.with(Code::ContextExceeded.because(message)));
            }
            Some(reason) => {
                return Err(errors::stopped(reason, &end["stop_details"]["explanation"]));
            }
        }
        Ok(())
    }
}
