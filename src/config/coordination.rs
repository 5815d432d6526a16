//! What sits under `coordinator:`, and `verify`.

use super::secrets::Setting;
use super::tools::tool_names;
use super::values::{Duration, Id, Switched};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::num::NonZeroU32;

/// An agent's `coordinator`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Coordination {
    /// `team` or `single` overrides the router.
    pub mode: Mode,
    /// How `auto` tells a simple goal from one for the team.
    pub routing: Routing,
    /// Workers that must take part.
    pub governance: Option<Governance>,
    /// Added to the guidance for planning and synthesis.
    pub instructions: Option<String>,
    /// Replaces that guidance.
    pub system_prompt: Option<String>,
    /// In one plan from a model.
    pub max_tasks: NonZeroU32,
    /// Tasks at once.
    pub max_parallel: NonZeroU32,
    /// How each task gets its worker.
    pub assignment: Assignment,
    /// Whether an unknown assignee in a plan is an error.
    pub strict_assignees: bool,
    /// Tools that a plan may name although nobody holds them.
    #[serde(deserialize_with = "tool_names")]
    #[schemars(with = "Vec<super::schema::ToolName>")]
    pub adhoc_tools: Vec<Id>,
    /// Tells each worker the goal and the other workers' ids.
    pub reveal_context: bool,
    /// The plan waits for a person.
    pub approve_plan: bool,
    /// `fail` stops the other tasks and fails the node.
    pub on_task_failure: OnTaskFailure,
    /// By default `model`, or `join` for a coordinator without one.
    pub synthesis: Option<Synthesis>,
    /// Other models for some of its calls. The first rule that matches applies.
    pub model_routing: Vec<ModelRule>,
    /// The agents that check results.
    pub judges: Vec<Id>,
    /// What to do when a task fails.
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Auto,
    Team,
    Single,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Assignment {
    Auction,
    RoundRobin,
    LeastBusy,
    CapabilityMatch,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnTaskFailure {
    Continue,
    Fail,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Synthesis {
    Model,
    Join,
}

/// How a coordinator chooses between one worker and the team.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Routing {
    /// With `hybrid`, a goal that the rules find simple gets a profiling call too.
    pub strategy: Strategy,
    /// For that call. By default the coordinator's.
    pub provider: Option<Id>,
    /// For that call. By default the coordinator's.
    pub model: Option<Setting>,
    /// An agent of your own to make that call.
    pub profiler: Option<Id>,
    /// For that call. By default the profiler's, or 60s.
    pub timeout: Option<Duration>,
    /// If that call fails, the goal stays single or the node fails.
    pub on_failure: OnFailure,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    #[default]
    Rules,
    /// A goal that the rules find simple gets a profiling call too.
    Hybrid,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    #[default]
    Fallback,
    Fail,
}

/// Workers that must take part, whatever a model would plan.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Governance {
    /// Whether the roles are a must.
    #[serde(default)]
    pub intent: Obligation,
    /// The workers, each of which gets a task.
    pub roles: Vec<Id>,
    /// Each of these waits for the one before. Roles that it leaves out wait for nobody.
    #[serde(default)]
    pub order: Vec<Id>,
    /// What `preferred` governance does when a budget is declared.
    pub under_budget: Option<UnderBudget>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Obligation {
    #[default]
    Required,
    Preferred,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UnderBudget {
    Attempt,
    Degrade,
}

/// An entry of `model_routing`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ModelRule {
    /// The calls that it applies to.
    #[serde(rename = "match", default)]
    pub matching: Match,
    /// By default the agent's own.
    pub provider: Option<Id>,
    /// As the provider names it.
    pub model: Setting,
}

/// Which calls a rule applies to. What is left out matches anything.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Match {
    /// What the call is for.
    pub phase: Option<Phase>,
    /// Who makes it.
    pub agent: Option<Id>,
    /// Of its task.
    pub priority: Option<Priority>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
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

/// What a coordinator does when a task fails.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Recovery {
    /// An agent that answers with a patch to the plan.
    pub replanner: Option<Id>,
    /// First tries another method.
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

/// How judges check an output.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Verify {
    /// `refute` makes every judge a sceptic, and `lens` gives each another angle.
    pub mode: Scrutiny,
    /// By default half of the judges, rounded up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quorum: Option<NonZeroU32>,
    /// How many answers are judged.
    pub max_rounds: NonZeroU32,
    /// Returns the critiques to the author, fails at once, or only warns.
    pub on_dissent: OnDissent,
    /// On a node, in place of its own `judges`.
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scrutiny {
    Refute,
    Lens,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnDissent {
    Revise,
    Reject,
    Keep,
}
