//! What goes into a [`Project`](super::Project), and what comes out.

use crate::engine::Answer;
use crate::failure::{Code, Failure};
use crate::run::Status;
use serde::Deserialize;
use serde_json::Value;
use std::fmt;

/// What a run is for. A string converts to one, as its goal.
#[derive(Clone, Debug, Default)]
pub struct Fire {
    /// If this is empty, the input is the goal.
    pub goal: String,
    /// Data that templates see as `input`.
    pub input: Value,
    /// Makes the fire idempotent: this key means this run, finished or not.
    pub key: Option<String>,
    /// Starts a new run even if one with this goal could be resumed.
    pub fresh: bool,
    /// The W3C trace context to put the run under.
    pub traceparent: Option<String>,
}

impl From<String> for Fire {
    fn from(goal: String) -> Fire {
        Fire { goal, ..Fire::default() }
    }
}

impl From<&str> for Fire {
    fn from(goal: &str) -> Fire {
        goal.to_owned().into()
    }
}

/// A run at one moment.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Run {
    /// A UUID.
    pub id: String,
    /// The workflow or agent.
    pub target: String,
    /// Where it stands.
    pub status: Status,
    /// A string, or what an `output_schema` made of it. Null if there is none.
    pub output: Value,
    /// The first cause of its failure.
    pub error: Option<Error>,
    /// What it wants a person to decide.
    pub decisions: Vec<Decision>,
    /// What it has spent.
    pub usage: Usage,
    /// All of it, with its nodes and tasks, as `lattice --json` prints it.
    #[serde(skip)]
    pub json: Value,
}

impl Run {
    pub(super) fn read(answer: Answer) -> Result<Run, Error> {
        serde_json::from_slice(&answer.json)
            .and_then(Run::of)
            .map_err(|error| Error::of(error.into()))
    }

    fn of(json: Value) -> serde_json::Result<Run> {
        Run::deserialize(&json).map(|run| Run { json, ..run })
    }
}

/// Something that waits for a person.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Decision {
    /// Within its run, such as `d1`.
    pub id: String,
    /// `approval`, `plan`, `question`, `unknown_outcome` or `redo`.
    pub kind: String,
    /// What to ask.
    pub message: String,
    /// Exactly what approval would run.
    pub content: Value,
}

/// What a run has spent on models.
#[derive(Clone, Copy, Debug, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// Failed ones included.
    pub model_calls: u64,
    /// As the providers reported them.
    pub input_tokens: u64,
    /// As the providers reported them.
    pub output_tokens: u64,
    /// Of the calls to models that have a price.
    pub cost: Option<f64>,
}

/// One thing that a run did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Update {
    /// Its status changed.
    Run(Box<Run>),
    /// A node, or a task of one, started or ended.
    #[non_exhaustive]
    Step {
        /// The node's id.
        node: String,
        /// The task's title, if this is not the node itself.
        title: Option<String>,
        /// Where the step stands.
        status: Status,
        /// Null if there is none.
        output: Value,
    },
    /// A model is writing. This text is not stored.
    #[non_exhaustive]
    Text {
        /// The node's id.
        node: String,
        /// The next piece.
        text: String,
    },
    /// It wants a person's word.
    Decision(Decision),
    /// Any other of the run's server-sent events, such as `retry`: its name and its data.
    Other(&'static str, Value),
}

impl Update {
    pub(super) fn read(kind: &'static str, json: &str) -> Update {
        let data: Value = serde_json::from_str(json).unwrap_or_default();
        let text = |name: &str| data[name].as_str().map(str::to_owned);
        let known = || match kind {
            "run" => Some(Update::Run(Run::of(data.clone()).ok()?.into())),
            "node" | "task" => Some(Update::Step {
                node: text("node")?,
                title: text("title"),
                status: Status::deserialize(&data["status"]).ok()?,
                output: data["output"].clone(),
            }),
            "token" => Some(Update::Text { node: text("node")?, text: text("text")? }),
            "decision" => Decision::deserialize(&data).ok().map(Update::Decision),
            _ => None,
        };
        known().unwrap_or(Update::Other(kind, data))
    }
}

/// A refusal, or the reason that a run failed.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Error {
    /// One of those in `docs/errors.md`, such as `UNKNOWN_TARGET`.
    pub code: String,
    /// The cause, and often the remedy.
    pub message: String,
}

impl Error {
    pub(super) fn of(error: anyhow::Error) -> Error {
        let other = |error| Code::Unavailable.because(format!("{error:#}"));
        error.downcast::<Failure>().unwrap_or_else(other).into()
    }
}

#[doc(hidden)]
impl From<Failure> for Error {
    fn from(Failure { code, message }: Failure) -> Error {
        Error { code: code.to_string(), message }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Error {}
