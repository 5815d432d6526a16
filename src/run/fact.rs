//! What a journal holds. These types are the stored format: fields may be added with a default,
//! and nothing may be renamed without a new format version.

use super::legacy::Legacy;
use crate::config::{Duration, EventName, Id, Millis, Mode, Point, Price, Schema};
use crate::coordinator::{Frontier, PlanFile, Task};
use crate::digest::Digest;
use crate::failure::Failure;
use crate::text::Text;
use crate::traceparent::Traceparent;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use uuid::Uuid;

/// A version 7 UUID, so ids sort by time.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
pub struct RunId(pub Uuid);

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A position in the run's steps. The nodes come first, in declared order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StepId(pub usize);

/// A step's own call, to its model or command, or else one tool call of its latest turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slot {
    pub step: StepId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<usize>,
}

/// The facts of one decision. They are stored together or not at all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub at: Millis,
    pub facts: Vec<Fact>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    Created(Arc<Request>),
    /// An attempt opens, queued, on this definition. The steps of any earlier one become its past.
    Opened {
        definition: Digest,
    },
    /// The run repeats another, whose finished work becomes its past.
    Inherited(Arc<Legacy>),
    /// A message or request that may be delivered again has been acted on.
    Received(Digest),
    Began {
        deadline: Option<Millis>,
    },
    /// Nothing can happen until a decision is answered or an event comes.
    Parked,
    Unparked,
    /// The process left in good order.
    Suspended,
    /// A new process took the run on. Every call in flight was cut off.
    Recovered,
    Ended {
        status: Status,
        error: Option<Failure>,
        /// Only where the workflow has an `output` template; otherwise it follows from the nodes.
        output: Option<Output>,
    },

    Routed {
        step: StepId,
        route: Route,
        reason: String,
    },
    Spawned {
        parent: StepId,
        steps: Vec<NewStep>,
    },
    /// The team's plan is whole, and its tasks are spawned.
    Planned {
        step: StepId,
        /// The tasks in the order written, where a change of method has spawned them in another.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        order: Vec<StepId>,
    },
    /// A task that has not started is changed.
    Revised {
        step: StepId,
        task: Arc<Task>,
        needs: Vec<StepId>,
    },
    /// The plan no longer needs this task, so its failure does not count.
    Superseded {
        step: StepId,
        by: Option<StepId>,
    },
    /// The team plans again, without this method for the compound task with this key.
    GaveUpMethod {
        step: StepId,
        key: Digest,
        method: usize,
    },
    /// All that can be done about the team's oldest failure has been.
    Handled {
        step: StepId,
    },
    /// A node with `join` takes these of its dependencies, in declared order, and no others.
    Joined {
        step: StepId,
        with: Vec<StepId>,
    },
    /// A loop gets one more pass for each item. A `repeat`'s is null.
    Iterated {
        step: StepId,
        items: Vec<Value>,
    },
    /// A node that is a workflow gets that workflow's nodes, which see this goal and input.
    Entered {
        step: StepId,
        request: Arc<Request>,
    },
    /// The step sleeps until an event with this cue.
    Awaited {
        step: StepId,
        cue: Digest,
    },
    StepStarted {
        step: StepId,
        /// Covers all that the step's result depends on. A coordinator has none: its tasks do.
        print: Option<Digest>,
        /// The step of the past whose conversation this one takes over.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        from: Option<usize>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        deadline: Option<Millis>,
    },
    StepEnded {
        step: StepId,
        status: Status,
        /// Only where it is not the text of the step's last reply, or of its synthesis.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        output: Option<Output>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<Failure>,
    },

    /// The intent. It is on disk before the call is made.
    CallStarted {
        slot: Slot,
        intent: Intent,
    },
    Replied {
        step: StepId,
        reply: Arc<Reply>,
    },
    /// What a command printed, or what the model is told of a tool call.
    Returned {
        slot: Slot,
        text: Text,
    },
    CallFailed {
        slot: Slot,
        error: Failure,
        /// The call may have had its effect, or its cost.
        cut_off: bool,
        retry_at: Option<Millis>,
    },
    /// The model is told why its answer cannot be used.
    Corrected {
        step: StepId,
        text: Text,
    },

    /// The author is told why the judges did not accept its answer.
    Critiqued {
        step: StepId,
        text: Text,
    },
    /// The model is told that it is repeating itself.
    Nudged {
        step: StepId,
    },
    /// What the step needs from outside before its next model call.
    Prepared {
        step: StepId,
        preparation: Preparation,
    },
    Screened {
        slot: Slot,
        point: Point,
        verdict: Verdict,
    },
    /// The latest reply was denied, and is no part of the conversation.
    Retracted {
        step: StepId,
    },
    Compacted {
        step: StepId,
        how: Compaction,
    },
    /// The step goes on with its next `fallback`.
    FellBack {
        step: StepId,
    },
    /// By the `emit_event` tool.
    Published {
        step: StepId,
        name: EventName,
        payload: Text,
    },

    Asked(Decision),
    Answered {
        decision: DecisionId,
        approve: bool,
        answer: Option<String>,
    },
    /// A node's output, or with no step the run's, is published.
    Emitted {
        step: Option<StepId>,
        events: Vec<EventName>,
        mark: Digest,
    },
    Warned(String),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub target: Id,
    /// The target is an agent, even if a workflow has the same id.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub as_agent: bool,
    pub goal: Text,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub input: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<Arc<PlanFile>>,
    /// Of whatever else made this fire's definition differ from the files'.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<Traceparent>,
}

impl Request {
    /// A fire with no goal has its input as one.
    pub fn goal_from(goal: Option<String>, input: &Value) -> Option<String> {
        goal.filter(|goal| !goal.trim().is_empty()).or_else(|| match input {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            input => Some(input.to_string()),
        })
    }
}

/// What started a run that nobody fired.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Cause {
    /// An event's name, a subject, or `schedule.` and an id.
    pub event: String,
    #[serde(flatten)]
    pub chain: Chain,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skill: Option<Id>,

    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub activation: Option<Activation>,
}

/// A skill that publishes its holders' outputs when all have ended.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Activation {
    /// The same for the runs of all the holders.
    #[schemars(with = "String")]
    pub id: Digest,
    #[schemars(with = "Vec<String>")]
    pub emits: Vec<EventName>,
    pub holders: Vec<Id>,
}

impl Cause {
    pub fn new(event: &str, chain: Chain) -> Cause {
        Cause { event: event.to_owned(), chain, skill: None, activation: None }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Chain {
    /// The run that began the chain, or an id for the outside event that did.
    pub root: RunId,
    pub hops: u32,
    /// The span of whoever began the chain from outside.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub traceparent: Option<Traceparent>,
}

impl Chain {
    pub fn new(root: RunId, hops: u32) -> Chain {
        Chain { root, hops, traceparent: None }
    }
}

/// Of runs and steps. Only a run is `queued`, and only a step `pending` or `skipped`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It waits for room to begin.
    Queued,
    /// It has not started.
    Pending,
    /// It is under way.
    Running,
    /// It waits for a decision or an event.
    Waiting,
    /// It has ended with its whole output.
    Completed,
    /// It has an output, although some of its work failed.
    Partial,
    /// It has ended with an error.
    Failed,
    /// It was not run.
    Skipped,
    /// Somebody ended it.
    Cancelled,
}

impl Status {
    /// Whether nothing more happens, unless it is fired again.
    pub fn has_ended(self) -> bool {
        !matches!(self, Status::Queued | Status::Pending | Status::Running | Status::Waiting)
    }

    /// Whether there is an output for dependents.
    pub fn delivered(self) -> bool {
        matches!(self, Status::Completed | Status::Partial)
    }

    /// Whether a caller who waits for the run is answered now.
    pub fn is_settled(self) -> bool {
        self.has_ended() || self == Status::Waiting
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    Single,
    Team,
    Htn,
    Governance,
    Plan,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// Text, or what an `output_schema` made of it.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(untagged)]
pub enum Output {
    Text(Text),
    Json(Arc<Value>),
}

impl Output {
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Output::Text(text) => Cow::Borrowed(text),
            Output::Json(value) => {
                value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed)
            }
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewStep {
    /// The same from one attempt to the next.
    pub key: Digest,
    pub work: Work,
    pub needs: Vec<StepId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Node,
    /// The model plans a frontier, or else the whole goal.
    Decompose(Arc<Frontier>),
    Profile,
    /// Holds the team's tasks until the hooks, and any person, have passed its plan.
    Gate,
    Replan {
        failed: StepId,
    },
    /// Judges its parent's answer in that turn.
    Judge {
        agent: Id,
        seat: usize,
        turn: usize,
    },
    Task {
        id: String,
        task: Arc<Task>,
    },
    Synthesis,
    /// `tool` is the parent's call that waits for it.
    Delegate {
        agent: Id,
        task: Text,
        tool: usize,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Preparation {
    pub tools: Vec<McpTool>,
    /// The core blocks, as they are shown.
    pub core: Text,
    /// These two are looked up only for a conversation's first call.
    pub recalled: Text,
    pub history: Vec<(Text, Text)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct McpTool {
    /// `SERVER.TOOL`.
    pub id: String,
    pub description: String,
    pub parameters: Schema,
    pub read_only: bool,
    pub idempotent: bool,
}

/// What the hooks made of a call, all together.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Verdict {
    /// Of the hooks that there were.
    pub policy: Digest,
    pub deny: Option<String>,
    pub ask: Option<Doubt>,
    pub value: Option<Value>,
}

/// A reason to ask a person.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Doubt {
    pub reason: String,
    pub timeout: Option<Duration>,
}

/// Each names a turn by its position.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Compaction {
    ShrinkBefore(usize),
    /// The next reply is the summary.
    SummarizeBefore(usize),
    /// Each result of this turn is cut to so many bytes.
    Cut {
        turn: usize,
        bytes: usize,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    Model(Reservation),
    /// A command or tool that may safely be called again.
    Idempotent,
    /// One that may not.
    SideEffect,
    /// Reading memory, and listing the tools of MCP servers.
    Prepare,
    Hook(Point),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reservation {
    pub agent: Id,
    pub provider: Id,
    pub tokens: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub squeezed: Option<Squeeze>,
    /// The model's price, and the most that the call should cost, in billionths.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub priced: Option<(Price, u64)>,
}

/// An output cap that a budget sets, rather than `max_tokens`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Squeeze {
    pub to: u64,
    /// The budget is the run's, not the agent's own.
    pub by_run: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub text: Text,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// The provider's own fields, such as reasoning and signatures. They go back unchanged.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub opaque: Map<String, Value>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// The fallback that wrote it, if it was not the agent's own model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which may not be JSON.
    pub arguments: String,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub opaque: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DecisionId(pub u32);

impl fmt::Display for DecisionId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "d{}", self.0)
    }
}

/// Anything that waits for a person.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    pub id: DecisionId,
    pub slot: Slot,
    pub kind: DecisionKind,
    pub message: String,
    /// Exactly what approval would run.
    pub content: Value,
    /// Where an approval is needed.
    #[serde(default)]
    pub point: Option<Point>,
    /// Passing it is a rejection.
    #[serde(default)]
    pub deadline: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DecisionKind {
    /// A node, a tool or a hook wants a person's word.
    Approval,
    /// A plan waits at its gate.
    Plan,
    /// By the `ask_human` tool.
    Question,
    /// A call with a side effect was cut off.
    UnknownOutcome,
    /// A step that has had a side effect would start over.
    Redo,
}
