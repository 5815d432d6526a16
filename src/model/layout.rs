//! The order of a reply's text, tool calls and opaque blocks, for providers that want it back.
//! Text and calls are stored in the reply, so the layout holds only their places.

use crate::run::Reply;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The opaque field that holds it.
pub(super) const FIELD: &str = "layout";

pub(super) type Fields = Map<String, Value>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Place {
    /// So many bytes of the text, with the provider's fields for them.
    Text(usize, Fields),
    /// The next tool call.
    Call,
    Opaque(Fields),
}

pub(super) enum Part<'a, C> {
    Text(&'a str, Fields),
    Call(&'a C),
    Opaque(Fields),
}

/// Without anything opaque, text and then calls will do.
pub(super) fn is_worth_storing(places: &[Place]) -> bool {
    places.iter().any(|place| match place {
        Place::Text(_, fields) => !fields.is_empty(),
        Place::Call => false,
        Place::Opaque(_) => true,
    })
}

/// Holds all of the text and every call, also if a hook or scrubbing has changed the reply.
pub(super) fn parts<'a, C>(reply: &'a Reply, calls: &'a [C]) -> Vec<Part<'a, C>> {
    let stored = reply.opaque.get(FIELD).and_then(|stored| Vec::deserialize(stored).ok());
    let places: Vec<Place> = stored.unwrap_or_default();
    let last_text = places.iter().rposition(|place| matches!(place, Place::Text(..)));
    let (mut text, mut calls, mut parts) = (&*reply.text, calls.iter(), Vec::new());
    for (at, place) in places.into_iter().enumerate() {
        parts.extend(match place {
            Place::Text(bytes, fields) => {
                let cut = text.split_at_checked(bytes).filter(|_| Some(at) != last_text);
                let part;
                (part, text) = cut.unwrap_or((text, ""));
                Some(Part::Text(part, fields))
            }
            Place::Call => calls.next().map(Part::Call),
            Place::Opaque(fields) => Some(Part::Opaque(fields)),
        });
    }
    parts.extend((!text.is_empty()).then(|| Part::Text(text, Map::new())));
    parts.extend(calls.map(Part::Call));
    parts
}
