//! A run as JSON: the same object in the CLI, over HTTP and over NATS.

use super::budget::Usage;
use super::fact::*;
use super::state::{CallState, Run, Turn};
use crate::config::{Id, Millis};
use crate::coordinator::Bid;
use crate::failure::Failure;
use crate::text;
use indexmap::{IndexMap, IndexSet};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use std::time::{Duration, UNIX_EPOCH};

#[derive(Clone, Copy, Default)]
pub struct Detail {
    /// Adds each step's prompt and conversation.
    pub prompts: bool,
    /// The run goes on with a definition that the files no longer give.
    pub files_differ: bool,
}

#[derive(schemars::JsonSchema)]
#[schemars(with = "String", extend("format" = "date-time"))]
struct Time(Millis);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_millis(
            UNIX_EPOCH + Duration::from_millis(self.0),
        ))
    }
}

#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "Run")]
pub struct RunView<'a> {
    id: RunId,
    target: &'a Id,
    goal: &'a str,
    input: &'a Value,
    key: &'a Option<String>,
    status: Status,
    resumed: bool,
    rerun_of: Option<RunId>,
    output: &'a Option<Output>,
    error: &'a Option<Failure>,
    decisions: Vec<DecisionView<'a>>,
    usage: Usage,
    /// Charged to the budget for calls that were cut off.
    forfeited_tokens: u64,
    warnings: &'a IndexSet<String>,
    files_differ: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    governance: Option<&'static str>,
    cause: &'a Option<Cause>,
    /// The id of the latest server-sent event that this takes in.
    position: u64,
    created_at: Time,
    updated_at: Time,
    nodes: IndexMap<&'a Id, StepView<'a>>,
}

#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "Step")]
struct StepView<'a> {
    #[serde(flatten)]
    task: Option<TaskView<'a>>,
    status: Status,
    output: &'a Option<Output>,
    error: &'a Option<Failure>,
    usage: Usage,
    /// The result of an earlier attempt was kept.
    reused: bool,
    started_at: Option<Time>,
    ended_at: Option<Time>,
    #[serde(flatten)]
    team: Option<TeamView<'a>>,
    /// A loop's items or rounds.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    passes: Vec<StepView<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    item: Option<&'a Value>,
    /// Those of the workflow that it is.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    nodes: IndexMap<&'a Id, StepView<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waits_for: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    delegates: Vec<StepView<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    judges: Vec<StepView<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    verdict: Option<Value>,
    /// A delegate's or a judge's.
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<&'a Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    compactions: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    conversation: Option<Vec<Value>>,
}

#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "Task")]
struct TaskView<'a> {
    id: &'a str,
    title: &'a str,
    description: &'a str,
    assignee: &'a Option<Id>,
    tools: &'a [String],
    depends_on: Vec<&'a str>,
    bids: &'a [Bid],
    /// The plan was repaired, and no longer needs it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    superseded: bool,
}

#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "Team")]
struct TeamView<'a> {
    route: Route,
    route_reason: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    governance: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<Box<StepView<'a>>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    replans: Vec<StepView<'a>>,
    /// One for each frontier.
    decompose: Vec<StepView<'a>>,
    tasks: Vec<StepView<'a>>,
    synthesis: Option<Box<StepView<'a>>>,
}

#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "Decision")]
pub(super) struct DecisionView<'a> {
    id: String,
    kind: DecisionKind,
    node: &'a Id,
    task: Option<&'a str>,
    message: &'a str,
    /// Exactly what approval would run.
    content: &'a Value,
    /// Passing it is a rejection.
    deadline: Option<Time>,
}

impl Run {
    pub fn to_json(&self, detail: Detail) -> String {
        self.to_json_as(self.state.status, detail)
    }

    pub(super) fn to_json_as(&self, status: Status, detail: Detail) -> String {
        let (request, state) = (&*self.request, &self.state);
        let mut decisions: Vec<_> = state.decisions.values().collect();
        decisions.sort_by_key(|decision| decision.id);
        text::json(&RunView {
            id: self.id,
            target: &request.target,
            goal: &request.goal,
            input: &request.input,
            key: &request.key,
            status,
            resumed: state.resumed,
            rerun_of: state.legacy.as_ref().map(|legacy| legacy.run),
            output: &state.output,
            error: &state.error,
            decisions: decisions.into_iter().map(|decision| self.decision_view(decision)).collect(),
            usage: state.ledger.usage,
            forfeited_tokens: state.ledger.forfeited,
            warnings: &state.warnings,
            files_differ: detail.files_differ,
            governance: self
                .nodes()
                .filter_map(|node| self.governance(node))
                .max_by_key(|state| *state != "satisfied"),
            cause: &request.cause,
            position: state.position,
            created_at: Time(state.created_at),
            updated_at: Time(state.active_at),
            nodes: self
                .definition
                .nodes
                .keys()
                .zip(self.nodes().map(|node| self.step_view(node, detail)))
                .collect(),
        })
    }

    pub(super) fn task_id(&self, step: StepId) -> Option<&str> {
        if let Work::Task { id, .. } = &self[step].work { Some(id) } else { None }
    }

    pub(super) fn decision_view<'a>(&'a self, decision: &'a Decision) -> DecisionView<'a> {
        let step = decision.slot.step;
        DecisionView {
            id: decision.id.to_string(),
            kind: decision.kind,
            node: &self.node(step).agent.id,
            task: self.task_id(step),
            message: &decision.message,
            content: &decision.content,
            deadline: decision.deadline.map(Time),
        }
    }

    fn step_view(&self, id: StepId, detail: Detail) -> StepView<'_> {
        let (step, conversation) = (&self[id], self[id].conversation.as_deref());
        let children = |wanted: fn(&Work) -> bool| {
            step.children
                .iter()
                .filter(move |&&child| wanted(&self[child].work))
                .map(move |&child| self.step_view(child, detail))
        };
        let planners = [id]
            .into_iter()
            .chain(self.all_tasks(id))
            .flat_map(|team| self[team].children.iter().copied());
        let shown = conversation.filter(|_| detail.prompts);
        StepView {
            task: self.task_id(id).zip(step.task()).map(|(task_id, task)| TaskView {
                id: task_id,
                title: &task.title,
                description: &task.description,
                assignee: &task.assignee,
                tools: &task.requires.tools,
                depends_on: step.needs.iter().filter_map(|&need| self.task_id(need)).collect(),
                bids: &task.bids,
                superseded: step.is_superseded,
            }),
            status: self.shown_status(id),
            output: &step.output,
            error: &step.error,
            usage: self.usage_under(id),
            reused: self.is_reused(id),
            started_at: step.started_at.map(Time),
            ended_at: step.ended_at.map(Time),
            team: step.team.as_ref().and_then(|team| team.route.as_ref()).map(|(route, reason)| {
                TeamView {
                    route: *route,
                    route_reason: reason,
                    governance: self.governance(id),
                    profile: children(|work| matches!(work, Work::Profile)).next().map(Box::new),
                    replans: children(|work| matches!(work, Work::Replan { .. })).collect(),
                    decompose: planners
                        .filter(|&child| matches!(self[child].work, Work::Decompose(_)))
                        .map(|child| self.step_view(child, detail))
                        .collect(),
                    // A run that only plans has them in its output.
                    tasks: self
                        .all_tasks(id)
                        .into_iter()
                        .filter(|_| !self.definition.only_plans)
                        .map(|task| self.step_view(task, detail))
                        .collect(),
                    synthesis: children(|work| matches!(work, Work::Synthesis))
                        .next()
                        .map(Box::new),
                }
            }),
            passes: step
                .children
                .iter()
                .filter(|&&child| self[child].pass.is_some())
                .map(|&child| self.step_view(child, detail))
                .collect(),
            item: self.item_of(id),
            nodes: step
                .children
                .iter()
                .filter(|&&child| self[child].is_declared())
                .map(|&child| (&self.node(child).agent.id, self.step_view(child, detail)))
                .collect(),
            waits_for: self
                .node(id)
                .agent
                .wait_for
                .as_ref()
                .filter(|_| self.is_asleep(id))
                .map(|wait| &*wait.event),
            delegates: children(|work| matches!(work, Work::Delegate { .. })).collect(),
            judges: children(|work| matches!(work, Work::Judge { .. })).collect(),
            verdict: (matches!(step.work, Work::Judge { .. }) && step.status.has_ended())
                .then(|| self.opinion(id))
                .map(|opinion| json!({"accept": opinion.accepts, "critique": opinion.critique})),
            agent: if let Work::Delegate { agent, .. } | Work::Judge { agent, .. } = &step.work {
                Some(agent)
            } else {
                None
            },
            retry_at: conversation.filter(|_| step.status == Status::Running).and_then(
                |conversation| match conversation.own_call.state {
                    CallState::Due(at @ 1..) => Some(Time(at)),
                    _ => None,
                },
            ),
            compactions: conversation
                .map(|conversation| conversation.compactions)
                .filter(|count| *count > 0),
            prompt: shown.and_then(|_| self.make_brief(id).ok()).map(|brief| brief.content()),
            conversation: shown
                .map(|conversation| conversation.turns.iter().filter_map(Turn::to_json).collect()),
        }
    }

    pub(super) fn shown_status(&self, step: StepId) -> Status {
        let waits = self.decisions_of(step).next().is_some() || self.is_asleep(step);
        if waits { Status::Waiting } else { self[step].status }
    }

    fn usage_under(&self, step: StepId) -> Usage {
        let own = self[step].conversation.as_ref().map(|conversation| conversation.usage);
        self[step].children.iter().map(|&child| self.usage_under(child)).chain(own).sum()
    }

    pub(super) fn is_reused(&self, step: StepId) -> bool {
        let kept_its_event = self[step].status == Status::Completed
            && self.wait_of(step).is_none()
            && self.kept_event(step).is_some();
        self[step].conversation.as_ref().map_or(kept_its_event, |conversation| conversation.reused)
    }
}

impl Turn {
    pub(super) fn to_json(&self) -> Option<Value> {
        match self {
            Turn::Reply(reply, results) => {
                let calls = reply.tool_calls.iter().zip(results);
                let calls = calls.map(|(call, result)| json!({"name": call.name, "arguments": call.arguments, "result": result}));
                Some(
                    json!({"role": "assistant", "text": reply.text, "tool_calls": calls.collect::<Value>()}),
                )
            }
            Turn::Correction(text) => Some(json!({"role": "user", "text": text})),
            Turn::Printed(_) => None,
        }
    }
}
