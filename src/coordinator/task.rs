//! A primitive task, whoever planned it.

use crate::config::{Duration, Env, Id, Priority, Requires, Schema, Subtask, Verify};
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
    pub priority: Priority,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<Box<Program>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Schema>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Box<Verify>>,
    /// It has no worker: it stands for tasks that are planned when it starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub for_each: Option<Box<Deferred>>,
    /// A replanner put it there.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_added: bool,
}

impl Task {
    /// What it does, whatever it is called and whoever does it.
    pub fn deed(&self) -> Digest {
        Digest::of([crate::text::json(&(&self.description, &self.program))])
    }

    /// The same for two tasks only if, given the same inputs, either will do for the other.
    pub fn essence(&self) -> Digest {
        let rest = (&self.requires, &self.output_schema, &self.verify, &self.for_each);
        Digest::of([self.deed().bytes(), crate::text::json(&rest).as_bytes()])
    }

    pub fn needs_worker(&self) -> bool {
        self.program.is_none() && self.for_each.is_none()
    }
}

/// A subtask with a `for_each` over its siblings' results, and all that expanding it takes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deferred {
    pub subtask: Subtask,
    pub parameters: serde_json::Map<String, serde_json::Value>,
    pub state: serde_json::Value,
    /// For each sibling, where its last primitives stand among what this task waits for.
    #[serde(default, skip_serializing_if = "std::collections::BTreeMap::is_empty")]
    pub sources: std::collections::BTreeMap<Id, Vec<usize>>,
}

/// A `command` primitive, with its arguments rendered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    pub arguments: Vec<String>,
    pub env: Env,
    pub idempotent: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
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
    /// In an auction, a worker wins at most one task of each pass.
    pub pass: usize,
}
