//! A run as the API gives it. Reading skips what is not asked for, since a run can be megabytes.

use super::Exit;
use crate::failure::Failure;
use crate::run::{DecisionKind, Status};
use indexmap::IndexMap;
use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;
use std::time::{Duration, SystemTime};

/// Text as it is, and any other JSON as it is written.
#[derive(Default)]
pub struct Shown(pub String);

impl<'de> Deserialize<'de> for Shown {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Shown, D::Error> {
        match <&RawValue>::deserialize(from)?.get() {
            "null" => Ok(Shown::default()),
            text if text.starts_with('"') => {
                serde_json::from_str(text).map(Shown).map_err(D::Error::custom)
            }
            json => Ok(Shown(json.to_owned())),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Time(pub SystemTime);

impl TryFrom<String> for Time {
    type Error = humantime::TimestampError;

    fn try_from(text: String) -> Result<Time, Self::Error> {
        humantime::parse_rfc3339(&text).map(Time)
    }
}

impl Time {
    /// Without an `end`, until now. A server's clock may be ahead of ours.
    pub fn until(self, end: Option<Time>) -> Duration {
        end.map_or_else(SystemTime::now, |end| end.0).duration_since(self.0).unwrap_or_default()
    }
}

impl std::fmt::Display for Time {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        humantime::format_rfc3339_seconds(self.0).fmt(f)
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Usage {
    pub model_calls: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cost: Option<f64>,
}

pub type Nodes = IndexMap<String, Step>;

/// `Run<Nodes>` has the steps too.
#[derive(Deserialize)]
pub struct Run<N = IgnoredAny> {
    pub id: String,
    pub target: String,
    pub goal: String,
    pub key: Option<String>,
    pub status: Status,
    pub resumed: bool,
    pub output: Option<Shown>,
    pub error: Option<Failure>,
    pub decisions: Vec<Decision>,
    pub usage: Usage,
    pub warnings: Vec<String>,
    pub files_differ: bool,
    pub governance: Option<String>,
    pub cause: Option<Cause>,
    pub position: u64,
    pub created_at: Time,
    pub updated_at: Time,
    pub nodes: N,
}

impl<N> Run<N> {
    /// `None` while the run goes on.
    pub fn exit(&self) -> Option<Exit> {
        match self.status {
            Status::Queued | Status::Running => None,
            Status::Completed => Some(Exit::Done),
            Status::Waiting => Some(Exit::Waiting),
            _ => Some(Exit::Failed),
        }
    }

    /// `None` until it has ended.
    pub fn ended_at(&self) -> Option<Time> {
        self.status.has_ended().then_some(self.updated_at)
    }

    /// The run that began the chain of events which this is part of.
    pub fn root(&self) -> &str {
        self.cause.as_ref().and_then(|cause| cause.root.as_deref()).unwrap_or(&self.id)
    }

    pub fn event(&self) -> Option<&str> {
        self.cause.as_ref()?.event.as_deref()
    }
}

#[derive(Deserialize)]
pub struct Cause {
    event: Option<String>,
    root: Option<String>,
}

#[derive(Deserialize)]
pub struct Decision {
    pub id: String,
    pub kind: DecisionKind,
    pub node: String,
    pub message: String,
    pub content: Value,
    pub deadline: Option<Time>,
}

/// A node, or anything under one.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Step {
    /// A task's.
    pub id: Option<String>,
    pub title: String,
    pub assignee: Option<String>,
    pub depends_on: Vec<String>,
    pub bids: Vec<Value>,
    pub superseded: bool,
    status: Option<Status>,
    pub output: Shown,
    pub error: Option<Failure>,
    pub usage: Usage,
    pub reused: bool,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
    pub retry_at: Option<Time>,
    pub route: Option<String>,
    pub route_reason: String,
    pub item: Shown,
    pub waits_for: Option<String>,
    pub verdict: Value,
    pub compactions: Option<u64>,
    pub prompt: Value,
    pub conversation: Vec<Value>,
    agent: String,
    passes: Vec<Step>,
    nodes: Nodes,
    profile: Option<Box<Step>>,
    decompose: Vec<Step>,
    delegates: Vec<Step>,
    tasks: Vec<Step>,
    replans: Vec<Step>,
    synthesis: Option<Box<Step>>,
    judges: Vec<Step>,
}

/// What a step is to the one above it.
pub enum Name<'a> {
    Node(&'a str),
    Task(&'a str),
    Other(String),
}

pub fn named(nodes: &Nodes) -> impl Iterator<Item = (Name<'_>, &Step)> {
    nodes.iter().map(|(id, node)| (Name::Node(id), node))
}

impl Step {
    pub fn status(&self) -> Status {
        self.status.unwrap_or(Status::Pending)
    }

    /// In the order in which they happen.
    pub fn children(&self) -> impl Iterator<Item = (Name<'_>, &Step)> {
        let called = |name: &'static str| move |step| (Name::Other(name.into()), step);
        fn with_agent<'a>(words: &str, step: &'a Step) -> (Name<'a>, &'a Step) {
            (Name::Other(format!("{words} {}", step.agent)), step)
        }
        let passes = self.passes.iter().zip(1..);
        passes
            .map(|(pass, number)| (Name::Other(format!("#{number}")), pass))
            .chain(named(&self.nodes))
            .chain(self.profile.as_deref().map(called("profile")))
            .chain(self.decompose.iter().map(called("decompose")))
            .chain(self.delegates.iter().map(|step| with_agent("delegated to", step)))
            .chain(self.tasks.iter().map(|task| (Name::Task(&task.title), task)))
            .chain(self.replans.iter().map(called("replan")))
            .chain(self.synthesis.as_deref().map(called("synthesis")))
            .chain(self.judges.iter().map(|step| with_agent("judged by", step)))
    }
}

/// A server-sent event about a step, or a warning.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Notice {
    pub node: String,
    pub task: Option<String>,
    pub title: Option<String>,
    pub assignee: Option<String>,
    pub status: Option<Status>,
    pub reused: bool,
    pub error: Option<Failure>,
    pub route: String,
    pub reason: String,
    pub message: String,
    pub wait_ms: u64,
    /// What a model has just said.
    pub text: String,
}
