//! A run's state: a cache of its journal, and nothing else.

use super::agenda::Agenda;
use super::budget::{Ledger, Usage};
use super::fact::*;
use super::legacy::Legacy;
use super::past::Past;
use crate::config::{Definition, Id, Millis, Node, Point, Topic, Workflow};
use crate::digest::Digest;
use crate::failure::Failure;
use crate::text::Text;
use indexmap::{IndexMap, IndexSet};
use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

pub struct Run {
    pub id: RunId,
    pub request: Arc<Request>,
    pub definition: Arc<Definition>,
    pub state: State,
    /// Only says where to look next, so it is no part of the state.
    pub(super) agenda: Agenda,
}

#[derive(Debug)]
pub struct State {
    pub status: Status,
    /// How many facts there have been.
    pub position: u64,
    pub created_at: Millis,
    /// When, and at which fact, this attempt was opened.
    pub opened_at: Millis,
    pub opened_position: u64,
    /// The time of the latest fact.
    pub active_at: Millis,
    /// Every definition that the journal names.
    pub definitions: IndexSet<Digest>,
    pub receipts: Vec<Digest>,
    pub decisions: BTreeMap<Slot, Decision>,
    pub error: Option<Failure>,
    pub(super) output: Option<Output>,
    pub resumed: bool,
    pub(super) deadline: Option<Millis>,
    /// Since the last progress.
    pub(super) recoveries: u32,
    pub(super) steps: Vec<Step>,
    pub(super) open_nodes: usize,
    /// How many of the steps count against the limit.
    pub(super) counted_steps: usize,
    /// What any attempt may have waited for.
    pub topics: IndexSet<Topic>,
    /// How many steps wait for an event.
    pub(super) sleepers: usize,
    /// For each node and cue, the keys of the steps that have taken its events, in order.
    pub(super) claims: IndexMap<Digest, IndexSet<Digest>>,
    pub(super) past: Past,
    /// Of a rerun.
    pub(super) legacy: Option<Arc<Legacy>>,
    pub(super) ledger: Ledger,
    pub(super) decisions_asked: u32,
    pub(super) emitted: IndexSet<Digest>,
    pub(super) warnings: IndexSet<String>,
}

#[derive(Debug)]
pub struct Step {
    pub key: Digest,
    pub work: Work,
    /// The node that this step is, or belongs to.
    pub node: StepId,
    pub parent: Option<StepId>,
    /// Of a node: the step that is its workflow, unless that is the run's, and its place in that workflow.
    pub frame: Option<StepId>,
    pub place: usize,
    /// Of a node that is one pass of its parent's loop.
    pub pass: Option<Box<Pass>>,
    pub needs: Vec<StepId>,
    pub feeds: Vec<StepId>,
    /// How many of `needs` have not ended.
    pub unmet: usize,
    /// Those that ended with an output, in that order.
    pub arrived: Vec<StepId>,
    /// Those that its `join` took.
    pub joined: Option<Vec<StepId>>,
    /// The first of `needs` that ended with no output, unless a `when` skipped it.
    pub broken_need: Option<StepId>,
    /// A person has approved starting it over.
    pub may_redo: bool,
    /// Of what a person was shown, who approved its start.
    pub approved: Option<Digest>,

    pub status: Status,
    pub started_at: Option<Millis>,
    pub ended_at: Option<Millis>,
    pub end_position: u64,
    pub deadline: Option<Millis>,
    pub output: Option<Output>,
    pub error: Option<Failure>,
    /// Absent before the start, and on a coordinator.
    pub conversation: Option<Box<Conversation>>,

    /// A coordinator's, or an expanded `for_each`'s, once it has started.
    pub team: Option<Box<Team>>,
    /// A loop's, a workflow's or a wait's, once it has started.
    pub flow: Option<Box<Flow>>,
    pub children: Vec<StepId>,
    pub open_children: usize,
    pub is_superseded: bool,
    pub stand_in: Option<StepId>,
    /// It stands in for a task that had a side effect.
    pub follows_effect: bool,
    /// A node whose work is done by its children, or by nobody.
    pub is_container: bool,
    /// The tasks that were spawned to make up for it.
    pub repairs: std::ops::Range<usize>,
}

#[derive(Debug)]
pub struct Pass {
    pub index: usize,
    pub item: serde_json::Value,
}

#[derive(Debug, Default)]
pub struct Flow {
    /// Of a loop: what all its passes see, made once, and how many of them are under way.
    pub scope: Vec<(&'static str, minijinja::Value)>,
    pub running_passes: usize,
    /// Of a workflow: its place in the definition, its goal and input, and their digest.
    pub graph: usize,
    pub request: Option<Arc<Request>>,
    pub print: Digest,
    /// See `Run::wait_of`.
    pub wait: Option<(Digest, usize)>,
}

#[derive(Debug, Default)]
pub struct Team {
    /// With the reason. Only a node has one.
    pub route: Option<(Route, String)>,
    pub must_plan: bool,
    pub bans: Vec<crate::coordinator::Ban>,
    /// Its open profiler, planners, gate and replanner.
    pub helpers_at_work: usize,
    /// A planner or gate that has failed.
    pub stopped_by: Option<StepId>,
    /// Of a node: the workers and commands under way, those of its `for_each` teams too.
    pub running_tasks: usize,
    /// The failed tasks that recovery has yet to look at, and who is looking at the first.
    pub failures: std::collections::VecDeque<StepId>,
    pub replanner: Option<StepId>,
    pub revisions: u32,
    /// The first failed task that nothing has made up for.
    pub lost: Option<StepId>,
    pub synthesis: Option<StepId>,
}

impl Team {
    pub fn is_single(&self) -> bool {
        matches!(self.route, Some((Route::Single, _)))
    }
}

/// All that a step has said and done. It passes from attempt to attempt while `print` holds.
#[derive(Clone, Debug, Default)]
pub struct Conversation {
    pub print: Digest,
    /// Idempotency keys derive from this.
    pub seed: Digest,
    pub turns: Vec<Turn>,
    pub own_call: Call,
    /// One for each tool call of the latest turn.
    pub tool_calls: Vec<Call>,
    /// Calls with a side effect that succeeded, or may have.
    pub effects: u32,
    /// Tool calls of unknown outcome that were not run again. The model cannot repeat one unasked.
    pub doubted: Vec<(String, String)>,
    /// Replies and corrections in this attempt.
    pub turns_used: u32,
    pub corrections: u32,
    pub nudged: bool,
    /// How many models this attempt has given up on.
    pub fallbacks: usize,
    /// The next four are up to date.
    pub is_prepared: bool,
    pub listed_tools: Vec<McpTool>,
    pub core: Text,
    pub recalled: Text,
    /// The session's earlier exchanges.
    pub history: Vec<(Text, Text)>,
    /// The results of the turns before this are sent cut short.
    pub shrunk: usize,
    /// A turn whose results are sent cut to this many bytes each.
    pub cut: Option<(usize, usize)>,
    /// The hooks were asked about the latest prompt, and it has not been sent.
    pub is_withheld: bool,
    /// What a hook had the model read in place of the message.
    pub reworded: Option<Text>,
    /// `summary` is sent in place of the turns before this.
    pub summarized: usize,
    pub summary: Option<Text>,
    /// The next call summarizes the turns before this.
    pub summarizing: Option<usize>,
    pub compactions: u32,
    /// It had completed in an earlier attempt, and has made no call since.
    pub reused: bool,
    /// It failed in an earlier attempt, and what the run did instead is kept, so it fails again unasked.
    pub written_off: Option<Failure>,
    pub usage: Usage,
}

/// A rerun's journal holds these, so they are part of the stored format.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Turn {
    /// With one result for each of its tool calls, by position.
    Reply(Arc<Reply>, Vec<Option<Text>>),
    Correction(Text),
    /// A command's output.
    Printed(Text),
}

impl Turn {
    pub(super) fn text(&self) -> &Text {
        match self {
            Turn::Reply(reply, _) => &reply.text,
            Turn::Correction(text) | Turn::Printed(text) => text,
        }
    }

    pub(super) fn used_tools(&self) -> bool {
        matches!(self, Turn::Reply(_, results) if !results.is_empty())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Call {
    pub state: CallState,
    pub failures: u32,
    /// The attempt and intent of a consultation of the hooks that is under way.
    pub hook: Option<(u64, Intent)>,
    pub before: Gate,
    pub after: Gate,
}

/// What has been decided at one hook point.
#[derive(Clone, Debug, Default)]
pub struct Gate {
    /// Of the hooks that last passed it.
    pub policy: Option<Digest>,
    pub ask: Option<Doubt>,
    /// What a hook put in place of the arguments or the message.
    pub value: Option<serde_json::Value>,
    pub approved: bool,
    /// The step has gone on from here, so a new hook comes too late.
    pub is_behind: bool,
}

impl Call {
    pub fn gate(&self, point: Point) -> &Gate {
        if point.is_before() { &self.before } else { &self.after }
    }

    pub fn gate_mut(&mut self, point: Point) -> &mut Gate {
        if point.is_before() { &mut self.before } else { &mut self.after }
    }
}

#[derive(Clone, Debug)]
pub enum CallState {
    /// To be made, no earlier than this.
    Due(Millis),
    /// `attempt` is the position of its intent in the journal.
    Flying {
        attempt: u64,
        intent: Intent,
    },
    /// Cut off, with a side effect that may have happened. Holds the cause.
    Unknown(String),
    Delegated(StepId),
    Done,
}

impl Default for CallState {
    fn default() -> CallState {
        CallState::Due(0)
    }
}

impl Conversation {
    pub fn call(&self, tool: Option<usize>) -> Option<&Call> {
        tool.map_or(Some(&self.own_call), |at| self.tool_calls.get(at))
    }

    pub fn call_mut(&mut self, tool: Option<usize>) -> &mut Call {
        match tool {
            None => &mut self.own_call,
            Some(at) => &mut self.tool_calls[at],
        }
    }

    /// The model has not answered yet.
    pub fn is_new(&self) -> bool {
        self.turns.is_empty() && self.summary.is_none()
    }

    pub fn requested_tools(&self) -> &[ToolCall] {
        if let Some(Turn::Reply(reply, _)) = self.turns.last() { &reply.tool_calls } else { &[] }
    }

    /// The text that the conversation ends on, unless it is the model's turn or a tool's.
    pub fn answer(&self) -> Option<&Text> {
        match self.turns.last()? {
            Turn::Reply(reply, _) if reply.tool_calls.is_empty() => Some(&reply.text),
            Turn::Printed(text) => Some(text),
            _ => None,
        }
    }
}

impl Step {
    pub fn new(
        key: Digest,
        work: Work,
        node: StepId,
        parent: Option<StepId>,
        needs: Vec<StepId>,
    ) -> Step {
        Step {
            key,
            work,
            node,
            parent,
            frame: None,
            place: 0,
            pass: None,
            arrived: Vec::new(),
            joined: None,
            approved: None,
            end_position: 0,
            flow: None,
            unmet: 0,
            needs,
            feeds: Vec::new(),
            broken_need: None,
            may_redo: false,
            status: Status::Pending,
            started_at: None,
            ended_at: None,
            deadline: None,
            output: None,
            error: None,
            conversation: None,
            team: None,
            children: Vec::new(),
            open_children: 0,
            is_superseded: false,
            stand_in: None,
            follows_effect: false,
            is_container: false,
            repairs: 0..0,
        }
    }

    /// A node of the run or of an inner workflow, or one pass of a node's loop.
    pub fn is_node(&self) -> bool {
        matches!(self.work, Work::Node)
    }

    /// A node as it is written in the files, and not one of its passes.
    pub fn is_declared(&self) -> bool {
        self.is_node() && self.pass.is_none()
    }

    /// A task is the same task only in the same place and with the same words.
    pub fn identity(&self) -> Digest {
        if self.is_container {
            return Digest::of([self.key.bytes(), b"container"]);
        }
        self.task()
            .map_or(self.key, |task| Digest::of([self.key.bytes(), task.description.as_bytes()]))
    }

    pub fn task(&self) -> Option<&crate::coordinator::Task> {
        if let Work::Task { task, .. } = &self.work { Some(task) } else { None }
    }
}

impl Index<StepId> for Run {
    type Output = Step;

    fn index(&self, id: StepId) -> &Step {
        &self.state.steps[id.0]
    }
}

impl IndexMut<StepId> for Run {
    fn index_mut(&mut self, id: StepId) -> &mut Step {
        &mut self.state.steps[id.0]
    }
}

impl Run {
    pub(super) fn blank(
        id: RunId,
        request: Arc<Request>,
        definition: Arc<Definition>,
        now: Millis,
    ) -> Run {
        let state = State {
            status: Status::Queued,
            position: 0,
            created_at: now,
            opened_at: now,
            opened_position: 0,
            active_at: now,
            definitions: IndexSet::new(),
            receipts: Vec::new(),
            decisions: BTreeMap::new(),
            error: None,
            output: None,
            resumed: false,
            deadline: None,
            recoveries: 0,
            steps: Vec::new(),
            open_nodes: 0,
            counted_steps: 0,
            topics: IndexSet::new(),
            sleepers: 0,
            claims: Default::default(),
            past: Past::default(),
            legacy: None,
            ledger: Ledger::default(),
            decisions_asked: 0,
            emitted: IndexSet::new(),
            warnings: IndexSet::new(),
        };
        Run { id, request, definition, state, agenda: Agenda::default() }
    }

    /// The definition of the node that `step` is, or belongs to.
    pub(super) fn node(&self, step: StepId) -> &Node {
        let node = &self[self[step].node];
        &self.graph(node.frame).1[node.place]
    }

    /// The workflow that the step `frame` is, or else the run's.
    pub(super) fn graph(&self, frame: Option<StepId>) -> (&Workflow, &IndexMap<Id, Node>) {
        match frame.map(|frame| &self.definition.inner[self.flow(frame).graph]) {
            Some(graph) => (&graph.workflow, &graph.nodes),
            None => (&self.definition.workflow, &self.definition.nodes),
        }
    }

    /// The step of the node at `place` in that workflow.
    pub(super) fn node_in(&self, frame: Option<StepId>, place: usize) -> StepId {
        frame.map_or(StepId(place), |frame| self[frame].children[place])
    }

    pub(super) fn nodes_in(&self, frame: Option<StepId>) -> impl Iterator<Item = StepId> {
        (0..self.graph(frame).1.len()).map(move |place| self.node_in(frame, place))
    }

    pub(super) fn request_in(&self, frame: Option<StepId>) -> &Arc<Request> {
        frame.and_then(|frame| self.flow(frame).request.as_ref()).unwrap_or(&self.request)
    }

    /// The goal and input that `step` sees.
    pub(super) fn request_of(&self, step: StepId) -> &Arc<Request> {
        self.request_in(self[self[step].node].frame)
    }

    /// The node of the run's own workflow that `step` is, or is under.
    pub(super) fn root(&self, step: StepId) -> StepId {
        std::iter::successors(Some(step), |&step| self[step].parent).last().unwrap_or(step)
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = StepId> + use<> {
        (0..self.definition.nodes.len()).map(StepId)
    }

    /// What users call the step: a node's id or a task's title.
    pub(super) fn label(&self, step: StepId) -> &str {
        match &self[step].work {
            Work::Node => &self.node(step).agent.id,
            Work::Decompose(_) => "decompose",
            Work::Profile => "profile",
            Work::Gate => "plan",
            Work::Replan { .. } => "replan",
            Work::Task { task, .. } => &task.title,
            Work::Synthesis => "synthesis",
            Work::Delegate { agent, .. } | Work::Judge { agent, .. } => agent,
        }
    }

    pub(super) fn conversation(&self, step: StepId) -> &Conversation {
        self[step].conversation.as_deref().expect("a started step has a conversation")
    }

    pub(super) fn conversation_mut(&mut self, step: StepId) -> &mut Conversation {
        self[step].conversation.as_deref_mut().expect("a started step has a conversation")
    }

    pub(super) fn call(&self, slot: Slot) -> &Call {
        self.conversation(slot.step)
            .call(slot.tool)
            .expect("a slot names a call of the latest turn")
    }

    pub(super) fn call_mut(&mut self, slot: Slot) -> &mut Call {
        self.conversation_mut(slot.step).call_mut(slot.tool)
    }

    pub(super) fn tool_call(&self, slot: Slot) -> &ToolCall {
        &self.conversation(slot.step).requested_tools()[slot.tool.expect("the slot is a tool's")]
    }

    pub(super) fn decisions_of(&self, step: StepId) -> impl Iterator<Item = &Decision> {
        self.state
            .decisions
            .range(Slot { step, tool: None }..=Slot { step, tool: Some(usize::MAX) })
            .map(|(_, decision)| decision)
    }

    pub(super) fn decision(&self, id: DecisionId) -> Option<&Decision> {
        self.state.decisions.values().find(|decision| decision.id == id)
    }

    pub fn has_ever_asked(&self) -> bool {
        self.state.decisions_asked > 0
    }

    pub fn has_asked(&self, decision: &str) -> bool {
        (1..=self.state.decisions_asked).any(|number| DecisionId(number).to_string() == decision)
    }

    /// The chain that this run's events continue.
    pub fn chain(&self) -> Chain {
        let chain = self.request.cause.as_ref().map_or(Chain::new(self.id, 0), |cause| cause.chain);
        Chain { hops: chain.hops.saturating_add(1), traceparent: self.traceparent(), ..chain }
    }
}
