//! The values of a node's control-flow keys.

use super::template::{Expression, Template};
use super::values::{Duration, EventName};
use crate::digest::Digest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::num::NonZeroU32;

/// How many of its dependencies a node starts on.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Join(pub usize);

impl TryFrom<Value> for Join {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Join, &'static str> {
        let count = if value == "any" { Some(1) } else { value.as_u64() };
        count.and_then(|count| usize::try_from(count).ok()).filter(|count| *count > 0).map(Join).ok_or(
            "this is no kind of join\nwrite `any` or a number from 1; without `join`, a node waits for all",
        )
    }
}

/// A loop. A number alone is its `max`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Repeat {
    /// Tested after each round. Without it, there are exactly `max` rounds.
    pub until: Option<Expression>,
    /// The most rounds.
    pub max: NonZeroU32,
}

/// An event to sleep until. A name alone is its `event`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitFor {
    /// Its name, with no wildcard.
    pub event: EventName,
    /// Fields of the payload, each with what it must equal.
    #[serde(default, rename = "match")]
    pub matching: BTreeMap<String, Template>,
    /// Past this, the node fails.
    pub timeout: Option<Duration>,
}

impl WaitFor {
    pub fn topic(&self) -> Topic {
        Topic { event: self.event.to_string(), fields: self.matching.keys().cloned().collect() }
    }
}

/// An event, and the fields by which its payloads are told apart.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Topic {
    pub event: String,
    pub fields: Vec<String>,
}

impl Topic {
    pub fn digest(&self) -> Digest {
        Digest::of([&self.event].into_iter().chain(&self.fields))
    }

    /// What a waiting step and an event that it matches have in common. `values` go with `fields`.
    pub fn cue(&self, values: Vec<String>) -> Digest {
        Digest::of([self.digest().to_string()].into_iter().chain(values))
    }

    /// `None` if the payload lacks a field. Values are compared as text, so 7 matches "7".
    pub fn cue_of(&self, payload: &Value) -> Option<Digest> {
        let values = self.fields.iter().map(|path| {
            let value = path.split('.').try_fold(payload, |value, name| value.get(name))?;
            Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        });
        values.collect::<Option<_>>().map(|values| self.cue(values))
    }
}
