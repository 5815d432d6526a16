//! Puts a reply together from its pieces, for every protocol.

use super::connection::Connection;
use super::errors;
use super::layout::{self, Fields, Place};
use crate::config::Secrets;
use crate::run::{CallError, ModelCall, Reply, ToolCall, Trouble};
use crate::text::estimate_tokens;
use crate::{extract, limits};
use serde::Deserialize;
use serde_json::{Map, Value};

const MOST_TOOL_CALLS: usize = 1_000;
/// Empty ones cost memory too.
const MOST_PARTS: usize = 100_000;

/// A whole message, or what one chunk adds to it.
#[derive(Default, Deserialize)]
pub(super) struct Delta {
    content: Option<Value>,
    tool_calls: Option<Vec<CallDelta>>,
    refusal: Option<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
pub(super) struct CallDelta {
    id: Option<String>,
    index: Option<u64>,
    function: Option<Function>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl CallDelta {
    /// With the `id` and `name` that `named` has, if any.
    pub fn of(
        named: &Value,
        index: Option<u64>,
        arguments: Option<Value>,
        rest: Fields,
    ) -> CallDelta {
        let [id, name] = ["id", "name"].map(|field| named[field].as_str().map(str::to_owned));
        CallDelta { id, index, function: Some(Function { name, arguments }), rest }
    }
}

#[derive(Default, Deserialize)]
struct Function {
    name: Option<String>,
    /// Text, perhaps a fragment, or from Ollama a whole object.
    arguments: Option<Value>,
}

pub(super) struct Assembly<'a> {
    pub call: &'a ModelCall,
    pub connection: &'a Connection<'a>,
    on_text: &'a (dyn Fn(&str) + Sync),
    text: String,
    /// Each with the index that it came under.
    calls: Vec<(Option<u64>, ToolCall)>,
    pub opaque: Map<String, Value>,
    layout: Vec<Place>,
    refusal: String,
    bytes: usize,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub finished: bool,
    truncated: bool,
}

/// The fields that a provider wants back. Others, such as `annotations`, some would refuse.
fn goes_back(field: &str) -> bool {
    ["reason", "think", "thought", "signature", "extra_content", "provider_specific"]
        .iter()
        .any(|part| field.contains(part))
}

fn merge(into: &mut Fields, field: String, value: Value) {
    match (into.get_mut(&field), value) {
        (_, Value::Null) => {}
        (Some(Value::String(text)), Value::String(more)) => text.push_str(&more),
        (Some(Value::Array(items)), Value::Array(more)) => {
            for item in more {
                match (items.last_mut(), item) {
                    (Some(Value::Object(last)), Value::Object(item)) if goes_on(last, &item) => {
                        join(last, item)
                    }
                    (_, item) => items.push(item),
                }
            }
        }
        (Some(Value::Object(fields)), Value::Object(more)) => fields.extend(more),
        (_, value) => drop(into.insert(field, value)),
    }
}

/// Whether `next` is a further fragment of `block`. A signature is for the whole, and ends it.
fn goes_on(block: &Fields, next: &Fields) -> bool {
    let is_signed = |fields: &Fields, name| {
        fields.get(name).and_then(Value::as_str).is_some_and(|signature| !signature.is_empty())
    };
    let is_prose = block.contains_key("thought")
        || matches!(
            block.get("type").and_then(Value::as_str),
            Some("text" | "thinking" | "reasoning.text" | "reasoning.summary")
        );
    is_prose
        && ["type", "index", "thought"].into_iter().all(|name| block.get(name) == next.get(name))
        && !is_signed(block, "signature")
        && ![block, next].into_iter().any(|fields| is_signed(fields, "thoughtSignature"))
}

fn join(block: &mut Fields, next: Fields) {
    for (field, value) in next {
        if matches!(&*field, "text" | "thinking" | "summary" | "signature") {
            merge(block, field, value);
        } else if !value.is_null() {
            block.insert(field, value);
        }
    }
}

/// Opaque fields are stored, so a secret in one is the only thing that does not go back unchanged.
fn scrub_fields(fields: Map<String, Value>, secrets: &Secrets) -> Map<String, Value> {
    fields.into_iter().map(|(name, value)| (name, secrets.scrub_json(value))).collect()
}

impl<'a> Assembly<'a> {
    pub fn new(
        call: &'a ModelCall,
        connection: &'a Connection<'a>,
        on_text: &'a (dyn Fn(&str) + Sync),
    ) -> Assembly<'a> {
        Assembly {
            call,
            connection,
            on_text,
            text: String::new(),
            calls: Vec::new(),
            opaque: Map::new(),
            layout: Vec::new(),
            refusal: String::new(),
            bytes: 0,
            input_tokens: None,
            output_tokens: None,
            finished: false,
            truncated: false,
        }
    }

    pub fn end(&mut self, truncated: bool) {
        (self.finished, self.truncated) = (true, truncated);
    }

    fn count(&mut self, bytes: usize) -> Result<(), CallError> {
        self.bytes += bytes;
        limits::check_output(self.bytes).map_err(|failure| Trouble::Stopped.with(failure))
    }

    fn count_fields(&mut self, fields: &Fields) -> Result<(), CallError> {
        for value in fields.values().filter(|value| !value.is_null()) {
            limits::check_depth("a field", value).map_err(errors::garbled)?;
            self.count(value.as_str().map_or_else(|| value.to_string().len(), str::len))?;
        }
        Ok(())
    }

    pub fn add(&mut self, mut delta: Delta) -> Result<(), CallError> {
        match delta.content {
            Some(Value::String(text)) => self.add_text(&text)?,
            Some(Value::Array(parts)) => {
                for part in parts {
                    match (part["text"].as_str(), part.as_object()) {
                        (Some(text), _) => self.add_text(text)?,
                        (_, Some(block)) if part["type"] == "thinking" => {
                            self.add_fragment(block.clone())?
                        }
                        _ => {}
                    }
                }
            }
            _ => {}
        }
        if let Some(refusal) = delta.refusal {
            self.count(refusal.len())?;
            self.refusal += &refusal;
        }
        delta.rest.retain(|field, _| goes_back(field));
        self.count_fields(&delta.rest)?;
        delta.rest.into_iter().for_each(|(field, value)| merge(&mut self.opaque, field, value));
        delta.tool_calls.into_iter().flatten().try_for_each(|piece| self.add_call(piece))
    }

    pub fn add_text(&mut self, text: &str) -> Result<(), CallError> {
        match self.layout.last_mut() {
            _ if text.is_empty() => return Ok(()),
            Some(Place::Text(bytes, fields)) if fields.is_empty() => *bytes += text.len(),
            _ => return self.begin_text(text, Fields::new()),
        }
        self.push_text(text)
    }

    /// Text that goes back as a part of its own, with `fields`.
    pub fn begin_text(&mut self, text: &str, fields: Fields) -> Result<(), CallError> {
        self.count_fields(&fields)?;
        self.place(Place::Text(text.len(), fields))?;
        self.push_text(text)
    }

    fn push_text(&mut self, text: &str) -> Result<(), CallError> {
        if !text.is_empty() {
            self.text.push_str(text);
            (self.on_text)(text);
        }
        self.count(text.len())
    }

    /// A part of the reply that only its provider can read.
    pub fn add_block(&mut self, block: Fields) -> Result<(), CallError> {
        self.count_fields(&block)?;
        self.place(Place::Opaque(block))
    }

    fn place(&mut self, part: Place) -> Result<(), CallError> {
        self.layout.push(part);
        match self.layout.len() {
            ..=MOST_PARTS => Ok(()),
            _ => Err(errors::garbled(format_args!("it has over {MOST_PARTS} parts"))),
        }
    }

    pub fn extend_block(&mut self, more: Fields) -> Result<(), CallError> {
        self.count_fields(&more)?;
        let latest =
            self.layout.iter_mut().rev().find_map(|place| {
                if let Place::Opaque(block) = place { Some(block) } else { None }
            });
        join(
            latest.ok_or_else(|| errors::garbled("it goes on with a block that it never began"))?,
            more,
        );
        Ok(())
    }

    /// For a protocol that does not mark where a block begins.
    pub fn add_fragment(&mut self, fragment: Fields) -> Result<(), CallError> {
        match self.layout.last() {
            Some(Place::Opaque(block)) if goes_on(block, &fragment) => self.extend_block(fragment),
            _ => self.add_block(fragment),
        }
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Fields> {
        self.layout
            .iter()
            .filter_map(|place| if let Place::Opaque(block) = place { Some(block) } else { None })
    }

    /// Calls are told apart by id. Servers repeat the index, or leave it out.
    pub fn add_call(&mut self, mut piece: CallDelta) -> Result<(), CallError> {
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
                self.layout.push(Place::Call);
                self.calls.len() - 1
            });
        if at >= MOST_TOOL_CALLS {
            return Err(errors::garbled(format_args!("it has over {MOST_TOOL_CALLS} tool calls")));
        }
        let arguments = match function.arguments {
            Some(Value::String(fragment)) => fragment,
            whole => whole.map(|whole| whole.to_string()).unwrap_or_default(),
        };
        piece.rest.shift_remove("type");
        self.count(arguments.len() + name.len())?;
        self.count_fields(&piece.rest)?;
        let call = &mut self.calls[at].1;
        call.arguments += &arguments;
        if call.name.is_empty() {
            call.name = name;
        }
        piece.rest.into_iter().for_each(|(field, value)| merge(&mut call.opaque, field, value));
        Ok(())
    }

    pub fn finish(mut self) -> Result<Reply, CallError> {
        if !self.finished {
            return Err(errors::garbled("it stopped before its end"));
        }
        if !self.refusal.is_empty() {
            return Err(errors::stopped("refusal", &self.refusal.into()));
        }
        if layout::is_worth_storing(&self.layout) {
            self.opaque.insert(layout::FIELD.into(), serde_json::json!(self.layout));
        }
        let secrets = self.connection.secrets;
        let scrub = |call: ToolCall| ToolCall {
            id: secrets.scrub(&call.id).into_owned(),
            name: secrets.scrub(&call.name).into_owned(),
            arguments: secrets.scrub(&call.arguments).into_owned(),
            opaque: scrub_fields(call.opaque, secrets),
        };
        Ok(Reply {
            text: secrets.scrub(extract::without_reasoning(&self.text)).into(),
            tool_calls: self.calls.into_iter().map(|(_, call)| scrub(call)).collect(),
            opaque: scrub_fields(self.opaque, secrets),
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
