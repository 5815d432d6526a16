//! What of a text is embedded.

use crate::text::beginning;
use serde_json::Value;

/// About what all-MiniLM-L6-v2 reads at once.
const PASSAGE_BYTES: usize = 800;
const PASSAGES_PER_TEXT: usize = 4;
const QUERY_BYTES: usize = 2_000;

/// Keeps only the prose of a message's `input` section. Its keys and ids are the same from one
/// message to the next, and would make them all seem alike.
fn gist(message: &str) -> String {
    let Some((before, section)) = message.split_once("## input\n\n") else {
        return message.trim().into();
    };
    let mut values = serde_json::Deserializer::from_str(section).into_iter();
    let Some(Ok(input)) = values.next() else { return message.trim().into() };
    [before, &prose(&input), &section[values.byte_offset()..]].concat().trim().into()
}

fn prose(value: &Value) -> String {
    match value {
        Value::String(text) if text.contains(' ') || !text.is_ascii() => format!("\n{text}"),
        Value::Array(items) => items.iter().map(prose).collect(),
        Value::Object(fields) => fields.values().map(prose).collect(),
        _ => String::new(),
    }
}

/// What to search for, if the message says anything.
pub fn query(message: &str) -> Option<String> {
    Some(beginning(&gist(message), QUERY_BYTES).to_owned()).filter(|query| !query.is_empty())
}

impl super::Entry {
    /// The parts that are embedded, each by itself. There is always one.
    pub fn passages(&self) -> Vec<String> {
        let mut passages = Vec::new();
        for mut rest in [&gist(&self.asked), self.answer.trim()] {
            for _ in 0..PASSAGES_PER_TEXT {
                let most = beginning(rest, PASSAGE_BYTES);
                let pause = most
                    .rfind(['\n', '.'])
                    .filter(|&at| most.len() < rest.len() && at > PASSAGE_BYTES / 2);
                let (passage, after) = rest.split_at(pause.map_or(most.len(), |at| at + 1));
                passages.extend((!passage.is_empty()).then(|| passage.to_owned()));
                rest = after.trim_start();
            }
        }
        if passages.is_empty() { vec!["(nothing)".into()] } else { passages }
    }
}
