//! What sits under `coordinator:`, and `verify`.

use super::secrets::Setting;
use super::tools::tool_names;
use super::values::{Duration, Id, Switched};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::num::NonZeroU32;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Coordination {
    pub mode: Mode,
    pub routing: Routing,
    pub governance: Option<Governance>,
    pub instructions: Option<String>,
    pub system_prompt: Option<String>,
    /// In one plan from a model.
    pub max_tasks: NonZeroU32,
    pub max_parallel: NonZeroU32,
    pub assignment: Assignment,
    pub strict_assignees: bool,
    #[serde(deserialize_with = "tool_names")]
    pub adhoc_tools: Vec<Id>,
    pub reveal_context: bool,
    pub approve_plan: bool,
    pub on_task_failure: OnTaskFailure,
    /// By default `model`, or `join` for a coordinator without one.
    pub synthesis: Option<Synthesis>,
    pub model_routing: Vec<ModelRule>,
    pub judges: Vec<Id>,
    pub recovery: Recovery,
}

impl Default for Coordination {
    fn default() -> Coordination {
        Coordination {
            mode: Mode::Auto,
            routing: Routing::default(),
            governance: None,
            instructions: None,
            system_prompt: None,
            max_tasks: const { NonZeroU32::new(12).unwrap() },
            max_parallel: const { NonZeroU32::new(16).unwrap() },
            assignment: Assignment::Auction,
            strict_assignees: true,
            adhoc_tools: Vec::new(),
            reveal_context: false,
            approve_plan: false,
            on_task_failure: OnTaskFailure::Continue,
            synthesis: None,
            model_routing: Vec::new(),
            judges: Vec::new(),
            recovery: Recovery::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Auto,
    Team,
    Single,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Assignment {
    Auction,
    RoundRobin,
    LeastBusy,
    CapabilityMatch,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnTaskFailure {
    Continue,
    Fail,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Synthesis {
    Model,
    Join,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Routing {
    pub strategy: Strategy,
    /// These two default to the coordinator's.
    pub provider: Option<Id>,
    pub model: Option<Setting>,
    pub profiler: Option<Id>,
    pub timeout: Option<Duration>,
    pub on_failure: OnFailure,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    #[default]
    Rules,
    /// A goal that the rules find simple gets a profiling call too.
    Hybrid,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    #[default]
    Fallback,
    Fail,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Governance {
    #[serde(default)]
    pub intent: Obligation,
    pub roles: Vec<Id>,
    /// Roles that it leaves out wait for nobody.
    #[serde(default)]
    pub order: Vec<Id>,
    pub under_budget: Option<UnderBudget>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obligation {
    #[default]
    Required,
    Preferred,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnderBudget {
    Attempt,
    Degrade,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelRule {
    #[serde(rename = "match", default)]
    pub matching: Match,
    /// By default the agent's own.
    pub provider: Option<Id>,
    pub model: Setting,
}

/// What is left out matches anything.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Match {
    pub phase: Option<Phase>,
    pub agent: Option<Id>,
    pub priority: Option<Priority>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    Coordinator,
    Synthesis,
    #[serde(alias = "short_circuit")]
    ShortCircuit,
    Worker,
    Delegated,
    Judge,
}

/// Higher goes first when more tasks are ready than may run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Priority(i64);

impl TryFrom<Value> for Priority {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Priority, &'static str> {
        let level = match value.as_str() {
            Some("low") => Some(-1),
            Some("normal" | "medium") => Some(0),
            Some("high") => Some(1),
            Some("critical") => Some(2),
            _ => value.as_i64(),
        };
        level
            .map(Priority)
            .ok_or("this is no `priority`\nwrite a whole number, or low, normal, high or critical")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Recovery {
    pub replanner: Option<Id>,
    pub next_method: bool,
    /// Consultations of the replanner and changes of method, together, in one attempt.
    pub max_revisions: u32,
    /// By the replanner.
    pub max_added_tasks: u32,
}

impl Default for Recovery {
    fn default() -> Recovery {
        Recovery { replanner: None, next_method: false, max_revisions: 3, max_added_tasks: 20 }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Verify {
    pub mode: Scrutiny,
    /// By default half of the judges, rounded up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quorum: Option<NonZeroU32>,
    pub max_rounds: NonZeroU32,
    pub on_dissent: OnDissent,
    /// Only on a node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub judges: Vec<Id>,
}

impl Default for Verify {
    fn default() -> Verify {
        let max_rounds = const { NonZeroU32::new(2).unwrap() };
        Verify {
            mode: Scrutiny::Refute,
            quorum: None,
            max_rounds,
            on_dissent: OnDissent::Revise,
            judges: Vec::new(),
        }
    }
}

impl Switched for Verify {}

impl Verify {
    pub fn quorum_of(&self, judges: usize) -> usize {
        self.quorum.map_or(judges.div_ceil(2), |quorum| quorum.get() as usize)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scrutiny {
    Refute,
    Lens,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnDissent {
    Revise,
    Reject,
    Keep,
}
