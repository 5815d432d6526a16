//! A run in pieces, for a page that shows one at a time. No piece holds both many steps and their texts.

use super::fact::*;
use super::state::{Run, Turn};
use crate::config::{Millis, Role};
use crate::failure::{Code, Result};
use crate::text::excerpt;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::HashMap;

/// A call, or a wait for a person.
#[derive(Serialize)]
struct Span {
    kind: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    name: String,
    from: Millis,
    to: Option<Millis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tokens: Option<[u64; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    failed: bool,
}

/// Where each step of the latest attempt spent its time. The state forgets this, so it is read from the journal.
#[derive(Default)]
pub struct Spans {
    by_step: HashMap<StepId, Vec<Span>>,
    calls: HashMap<Slot, usize>,
    decisions: HashMap<u32, (StepId, usize)>,
}

impl Spans {
    /// `run` is as `record` left it.
    pub fn see(&mut self, run: &Run, record: &Record) {
        for fact in &record.facts {
            match fact {
                Fact::Opened { .. } => *self = Spans::default(),
                Fact::CallStarted { slot, intent } => {
                    let tools = run
                        .state
                        .steps
                        .get(slot.step.0)
                        .and_then(|step| step.conversation.as_ref());
                    let tool = slot.tool.and_then(|at| tools?.requested_tools().get(at));
                    let (kind, name) = match (intent, slot.tool) {
                        (Intent::Prepare | Intent::Hook(_), _) => continue,
                        (Intent::Model(call), _) => ("model", call.provider.to_string()),
                        (_, None) => ("command", String::new()),
                        _ => ("tool", tool.map_or(String::new(), |tool| excerpt(&tool.name, 80))),
                    };
                    let at = self.open(slot.step, kind, name, record.at);
                    self.calls.insert(*slot, at);
                }
                Fact::Replied { step, reply } => {
                    if let Some(span) = self.land(Slot { step: *step, tool: None }, record.at) {
                        span.tokens = Some([reply.input_tokens, reply.output_tokens]);
                    }
                }
                Fact::Returned { slot, .. } => drop(self.land(*slot, record.at)),
                Fact::CallFailed { slot, error, .. } => {
                    if let Some(span) = self.land(*slot, record.at) {
                        (span.failed, span.note) = (true, Some(excerpt(&error.message, 200)));
                    }
                }
                Fact::Recovered => {
                    for slot in self.calls.keys().copied().collect::<Vec<_>>() {
                        if let Some(span) = self.land(slot, record.at) {
                            (span.failed, span.note) = (true, Some("cut off by a restart".into()));
                        }
                    }
                }
                Fact::Asked(Decision { id, slot, message, .. }) => {
                    let at = self.open(slot.step, "person", excerpt(message, 200), record.at);
                    self.decisions.insert(id.0, (slot.step, at));
                }
                Fact::Answered { decision, approve, answer } => {
                    let place = self.decisions.remove(&decision.0);
                    if let Some(span) = place.and_then(|(step, at)| self.close(step, at, record.at))
                    {
                        let note = answer.as_ref().map(|answer| excerpt(answer, 200));
                        (span.failed, span.note) = (!approve, note);
                    }
                }
                _ => {}
            }
        }
    }

    fn open(&mut self, step: StepId, kind: &'static str, name: String, from: Millis) -> usize {
        let spans = self.by_step.entry(step).or_default();
        spans.push(Span { kind, name, from, to: None, tokens: None, note: None, failed: false });
        spans.len() - 1
    }

    fn close(&mut self, step: StepId, at: usize, to: Millis) -> Option<&mut Span> {
        let span = self.by_step.get_mut(&step)?.get_mut(at)?;
        span.to = Some(to);
        Some(span)
    }

    fn land(&mut self, slot: Slot, to: Millis) -> Option<&mut Span> {
        let at = self.calls.remove(&slot)?;
        self.close(slot.step, at, to)
    }
}

#[derive(Serialize)]
struct Row<'a> {
    parent: Option<StepId>,
    kind: &'static str,
    name: String,
    detail: String,
    needs: &'a [StepId],
    status: Status,
    from: Option<Millis>,
    to: Option<Millis>,
    /// Its own, without its children's.
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<super::budget::Usage>,
    spans: &'a [Span],
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    reused: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    superseded: bool,
}

impl Run {
    /// A line of a list.
    pub fn glance(&self) -> Value {
        let (request, state) = (&self.request, &self.state);
        let is_done = |status: Status| {
            status.delivered() || (status == Status::Skipped && state.error.is_none())
        };
        let done = self.nodes().filter(|&node| is_done(self[node].status)).count();
        json!({"id": self.id, "target": request.target, "goal": excerpt(&request.goal, 200),
               "status": state.status, "position": state.position, "usage": state.ledger.usage,
               "from": state.created_at, "to": state.status.has_ended().then_some(state.active_at),
               "done": done, "nodes": self.definition.nodes.len(),
               "decisions": state.decisions.values().map(|open| open.id.to_string()).collect::<Vec<_>>(),
               "event": request.cause.as_ref().map(|cause| &cause.event)})
    }

    /// The texts of the run as a whole.
    pub fn texts(&self) -> Value {
        let (request, state) = (&self.request, &self.state);
        let decisions = state.decisions.values().map(|decision| self.decision_view(decision));
        json!({"target": request.target, "goal": request.goal, "input": request.input, "key": request.key,
               "output": state.output, "error": state.error, "warnings": state.warnings,
               "cause": request.cause, "decisions": decisions.collect::<Vec<_>>()})
    }

    /// Every step, each after its parent, with no text of any size.
    pub fn step_list(&self, spans: &Spans) -> String {
        #[derive(Serialize)]
        struct Outline<'a> {
            run: Value,
            steps: Vec<Row<'a>>,
        }
        let steps = (0..self.state.steps.len()).map(|at| self.row(StepId(at), spans)).collect();
        crate::text::json(&Outline { run: self.glance(), steps })
    }

    fn row<'a>(&'a self, id: StepId, spans: &'a Spans) -> Row<'a> {
        let (step, agent) = (&self[id], self.declared_agent(id));
        let item =
            self.item_of(id).map(|item| item.as_str().map_or(item.to_string(), String::from));
        let (kind, detail) = match &step.work {
            Work::Node if step.pass.is_some() => ("pass", item.unwrap_or_default()),
            Work::Node if agent.role == Role::Coordinator => ("coordinator", agent.backing()),
            Work::Node => ("node", agent.backing()),
            Work::Task { task, .. } => {
                ("task", task.assignee.as_deref().unwrap_or_default().into())
            }
            Work::Judge { .. } if !step.status.has_ended() => ("judge", "judge".into()),
            Work::Judge { .. } => {
                ("judge", if self.opinion(id).accepts { "accepted" } else { "rejected" }.into())
            }
            Work::Delegate { .. } => ("delegate", "delegate".into()),
            Work::Gate => ("gate", String::new()),
            Work::Synthesis => ("synthesis", agent.id.to_string()),
            Work::Replan { .. } => ("replan", agent.id.to_string()),
            Work::Decompose(_) | Work::Profile => ("planning", agent.id.to_string()),
        };
        Row {
            parent: step.parent,
            kind,
            name: self
                .pass_name(id)
                .unwrap_or_else(|| excerpt(self.label(id), crate::limits::NAME_BYTES)),
            detail: excerpt(&detail, 80),
            needs: &step.needs,
            status: self.shown_status(id),
            from: step.started_at,
            to: step.ended_at,
            usage: step.conversation.as_ref().map(|conversation| conversation.usage),
            spans: spans.by_step.get(&id).map_or(&[], Vec::as_slice),
            reused: self.is_reused(id),
            superseded: step.is_superseded,
        }
    }

    /// The texts of one step, without its children's.
    pub fn step_texts(&self, id: StepId) -> Result<Value> {
        let step = self.state.steps.get(id.0).ok_or_else(|| {
            Code::NotFound.because(format!("run {} has no step {}", self.id, id.0))
        })?;
        let conversation = step.conversation.as_deref();
        let verdicts = [&id].into_iter().chain(&step.children).filter_map(|&judge| {
            let Work::Judge { agent, .. } = &self[judge].work else { return None };
            let opinion = self[judge].status.has_ended().then(|| self.opinion(judge))?;
            Some(json!({"judge": agent, "accept": opinion.accepts, "critique": opinion.critique}))
        });
        Ok(json!({
            "output": step.output, "error": step.error, "item": self.item_of(id),
            "description": step.task().map(|task| &task.description),
            "bids": step.task().map_or(&[][..], |task| &task.bids),
            "route": step.team.as_ref().and_then(|team| team.route.as_ref()),
            "verdicts": verdicts.collect::<Value>(),
            "prompt": conversation.and_then(|_| self.make_brief(id).ok()).map(|brief| brief.content()),
            "conversation": conversation.iter().flat_map(|said| &said.turns).filter_map(Turn::to_json).collect::<Value>(),
        }))
    }
}
