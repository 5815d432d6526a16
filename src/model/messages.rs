//! A prompt as a list of messages, before any protocol's spelling.

use crate::digest::Digest;
use crate::run::{Prompt, Reply, ToolCall, Turn};
use serde_json::{Map, Value};
use std::borrow::Cow;
use std::collections::HashSet;

/// Stands in where a provider refuses a message without content.
pub(super) const NOTHING: &str = "(nothing)";

pub(super) enum Message<'a> {
    User(Cow<'a, str>),
    Assistant(Cow<'a, Reply>, Vec<Answered<'a>>),
}

/// A tool call with its result.
pub(super) struct Answered<'a> {
    pub id: String,
    pub call: &'a ToolCall,
    pub result: &'a str,
}

impl Answered<'_> {
    /// Servers parse the arguments of earlier calls, and refuse a request if they are no object.
    pub fn arguments(&self) -> Option<Map<String, Value>> {
        serde_json::from_str(&self.call.arguments).ok()
    }
}

pub(super) fn or_nothing(text: &str) -> &str {
    if text.trim().is_empty() { NOTHING } else { text }
}

/// Whether the model is being told that its answer was unusable. A nudge follows tool calls instead.
pub(super) fn is_correction(prompt: &Prompt) -> bool {
    matches!(&prompt.turns[..], [.., before, Turn::Correction(_)]
        if !matches!(before, Turn::Reply(_, results) if !results.is_empty()))
}

/// Most servers hold every token to a schema, which leaves no way to call a tool.
pub(super) fn schema_to_enforce(prompt: &Prompt) -> Option<&Value> {
    prompt.schema.as_ref().filter(|_| prompt.tools.is_empty() || is_correction(prompt))
}

/// With `states_schema`, the step's message spells out any schema. An id that is repeated, or that
/// the provider does not `accept`, as another model's may be, is replaced by one that all accept.
pub(super) fn list(
    prompt: &Prompt,
    states_schema: bool,
    accepts: fn(&str) -> bool,
) -> Vec<Message<'_>> {
    let mut messages = Vec::new();
    for (asked, answered) in &prompt.history {
        let reply = Reply { text: answered.clone(), ..Reply::default() };
        messages.push(Message::User(Cow::Borrowed(asked)));
        messages.push(Message::Assistant(Cow::Owned(reply), Vec::new()));
    }
    messages.push(Message::User(match prompt.schema.as_ref().filter(|_| states_schema) {
        Some(schema) => {
            let tools_first = include_str!("prompts/tools_first.txt");
            let first = if prompt.tools.is_empty() { "" } else { tools_first };
            let then = include_str!("prompts/schema.txt");
            format!("{}\n\n{first}{then}{schema}", prompt.message).into()
        }
        None => Cow::Borrowed(&prompt.message),
    }));
    let mut ids = HashSet::new();
    for turn in &prompt.turns {
        messages.push(match turn {
            Turn::Reply(reply, results) => {
                let calls = reply.tool_calls.iter().zip(results).map(|(call, result)| {
                    let mut id = call.id.clone();
                    while !accepts(&id) || !ids.insert(id.clone()) {
                        id = Digest::of([&id]).to_string()[..9].to_owned();
                    }
                    Answered { id, call, result: result.as_deref().unwrap_or_default() }
                });
                Message::Assistant(Cow::Borrowed(reply), calls.collect())
            }
            Turn::Correction(text) | Turn::Printed(text) => Message::User(Cow::Borrowed(text)),
        });
    }
    messages
}
