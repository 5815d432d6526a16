//! Puts a reply together from its pieces, for both protocols.

use super::errors;
use crate::config::Secrets;
use crate::run::{CallError, ModelCall, Reply, ToolCall, Trouble, estimate_tokens};
use crate::{extract, limits};
use serde::Deserialize;
use serde_json::{Map, Value};

const MOST_TOOL_CALLS: usize = 1_000;

/// A whole message, or what one chunk adds to it.
#[derive(Default, Deserialize)]
pub(super) struct Delta {
    content: Option<Value>,
    tool_calls: Option<Vec<CallDelta>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
struct CallDelta {
    id: Option<String>,
    index: Option<u64>,
    function: Option<Function>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Default, Deserialize)]
struct Function {
    name: Option<String>,
    /// Text, perhaps a fragment, or from Ollama a whole object.
    arguments: Option<Value>,
}

pub(super) struct Assembly<'a> {
    pub call: &'a ModelCall,
    secrets: &'a Secrets,
    on_text: &'a (dyn Fn(&str) + Sync),
    text: String,
    /// Each with the index that it came under.
    calls: Vec<(Option<u64>, ToolCall)>,
    opaque: Map<String, Value>,
    bytes: usize,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub finished: bool,
    pub truncated: bool,
}

/// The fields that a provider wants back. Others, such as `refusal`, some would refuse.
fn goes_back(field: &str) -> bool {
    ["reason", "think", "thought", "signature", "extra_content", "provider_specific"]
        .iter()
        .any(|part| field.contains(part))
}

/// Gives the number of bytes added.
fn merge(into: &mut Map<String, Value>, field: String, value: Value) -> usize {
    let bytes = value.as_str().map_or_else(|| value.to_string().len(), str::len);
    match (into.get_mut(&field), value) {
        (_, Value::Null) => return 0,
        (Some(Value::String(text)), Value::String(more)) => text.push_str(&more),
        (Some(Value::Array(items)), Value::Array(more)) => items.extend(more),
        (Some(Value::Object(fields)), Value::Object(more)) => fields.extend(more),
        (_, value) => drop(into.insert(field, value)),
    }
    bytes
}

/// Opaque fields are stored, so a secret in one is the only thing that does not go back unchanged.
fn scrub_fields(fields: Map<String, Value>, secrets: &Secrets) -> Map<String, Value> {
    fn scrub(value: Value, secrets: &Secrets) -> Value {
        match value {
            Value::String(text) => secrets.scrub(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| scrub(item, secrets)).collect(),
            Value::Object(fields) => scrub_fields(fields, secrets).into(),
            other => other,
        }
    }
    fields.into_iter().map(|(name, value)| (name, scrub(value, secrets))).collect()
}

impl<'a> Assembly<'a> {
    pub fn new(
        call: &'a ModelCall,
        secrets: &'a Secrets,
        on_text: &'a (dyn Fn(&str) + Sync),
    ) -> Assembly<'a> {
        Assembly {
            call,
            secrets,
            on_text,
            text: String::new(),
            calls: Vec::new(),
            opaque: Map::new(),
            bytes: 0,
            input_tokens: None,
            output_tokens: None,
            finished: false,
            truncated: false,
        }
    }

    pub fn check(&self, error: Option<Value>) -> Result<(), CallError> {
        error.map_or(Ok(()), |error| Err(errors::in_stream(&error, self.call, self.secrets)))
    }

    pub fn add(&mut self, delta: Delta) -> Result<(), CallError> {
        match delta.content {
            Some(Value::String(text)) => self.add_text(&text),
            Some(Value::Array(parts)) => parts
                .iter()
                .filter_map(|part| part["text"].as_str())
                .for_each(|text| self.add_text(text)),
            _ => {}
        }
        for (field, value) in delta.rest.into_iter().filter(|(field, _)| goes_back(field)) {
            limits::check_depth(&field, &value).map_err(errors::garbled)?;
            self.bytes += merge(&mut self.opaque, field, value);
        }
        for piece in delta.tool_calls.into_iter().flatten() {
            self.add_call(piece)?;
        }
        limits::check_output(self.bytes).map_err(|failure| Trouble::Stopped.with(failure))
    }

    fn add_text(&mut self, text: &str) {
        if !text.is_empty() {
            self.bytes += text.len();
            self.text.push_str(text);
            (self.on_text)(text);
        }
    }

    /// Calls are told apart by id. Servers repeat the index, or leave it out.
    fn add_call(&mut self, piece: CallDelta) -> Result<(), CallError> {
        let function = piece.function.unwrap_or_default();
        let (id, name) = (piece.id.unwrap_or_default(), function.name.unwrap_or_default());
        let same_call = |(index, call): &(Option<u64>, ToolCall)| match id.is_empty() {
            true => piece.index.is_none() || *index == piece.index,
            false => call.id == id,
        };
        // A name that follows whole arguments begins another call, even under the same id.
        let continues = |call: &ToolCall| {
            let brings_arguments =
                function.arguments.as_ref().is_some_and(|arguments| *arguments != "");
            let is_whole =
                || serde_json::from_str::<serde::de::IgnoredAny>(&call.arguments).is_ok();
            name.is_empty()
                || call.name.is_empty()
                || (call.name == name && !(brings_arguments && is_whole()))
        };
        let found =
            self.calls.iter().rposition(same_call).filter(|&at| continues(&self.calls[at].1));
        let at = found
            .or(self.calls.len().checked_sub(1).filter(|_| id.is_empty() && name.is_empty()))
            .unwrap_or_else(|| {
                self.calls.push((piece.index, ToolCall { id, ..ToolCall::default() }));
                self.calls.len() - 1
            });
        if at >= MOST_TOOL_CALLS {
            return Err(errors::garbled(format_args!("it has over {MOST_TOOL_CALLS} tool calls")));
        }
        let call = &mut self.calls[at].1;
        let arguments = match function.arguments {
            Some(Value::String(fragment)) => fragment,
            whole => whole.map(|whole| whole.to_string()).unwrap_or_default(),
        };
        self.bytes += arguments.len() + name.len();
        call.arguments += &arguments;
        if call.name.is_empty() {
            call.name = name;
        }
        for (field, value) in piece.rest.into_iter().filter(|(field, _)| field != "type") {
            limits::check_depth(&field, &value).map_err(errors::garbled)?;
            self.bytes += merge(&mut call.opaque, field, value);
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Reply, CallError> {
        if !self.finished {
            return Err(errors::garbled("it stopped before its end"));
        }
        let scrub = |call: ToolCall| ToolCall {
            id: self.secrets.scrub(&call.id).into_owned(),
            name: self.secrets.scrub(&call.name).into_owned(),
            arguments: self.secrets.scrub(&call.arguments).into_owned(),
            opaque: scrub_fields(call.opaque, self.secrets),
        };
        Ok(Reply {
            text: self.secrets.scrub(extract::without_reasoning(&self.text)).into(),
            tool_calls: self.calls.into_iter().map(|(_, call)| scrub(call)).collect(),
            opaque: scrub_fields(self.opaque, self.secrets),
            truncated: self.truncated,
            by: None,
            input_tokens: self
                .input_tokens
                .filter(|&count| count > 0)
                .unwrap_or(estimate_tokens(self.call.prompt.bytes)),
            output_tokens: self
                .output_tokens
                .filter(|&count| count > 0)
                .unwrap_or(estimate_tokens(self.bytes)),
        })
    }
}
