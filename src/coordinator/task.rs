//! A primitive task, whoever planned it.

use crate::config::{Duration, Env, Id, Requires, Schema};
use crate::digest::Digest;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    pub title: String,
    pub description: String,
    pub requires: Requires,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assignee: Option<Id>,
    /// The assignee is no pooled worker, but one made for this task.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub adhoc: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bids: Vec<Bid>,
    /// Higher goes first when more tasks are ready than may run.
    pub priority: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<Program>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Schema>,
}

/// A `command` primitive, with its arguments rendered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    pub arguments: Vec<String>,
    pub env: Env,
    pub idempotent: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bid {
    pub worker: Id,
    pub score: f64,
}

#[derive(Clone, Debug)]
pub struct PlannedTask {
    /// Names the task's place in the plan, and stays the same when other parts of the plan change.
    pub key: Digest,
    pub task: Task,
    /// Positions in the same plan.
    pub needs: Vec<usize>,
}
