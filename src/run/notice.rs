//! What the outside world is told of a fact.

use super::fact::*;
use super::state::Run;
use super::view::Detail;
use crate::config::EventName;
use serde_json::json;

pub struct Notice {
    /// Counts the run's facts from 1, so a watcher can say where it left off.
    pub position: u64,
    /// The name of the server-sent event.
    pub kind: &'static str,
    /// Below the prefix. Only nodes and the run itself have subjects.
    pub subject: Option<String>,
    pub json: String,
}

impl Run {
    /// A record may end one attempt and open the next. The steps of the first are gone by now.
    fn tellable<'a>(&self, record: &'a Record) -> impl Iterator<Item = (u64, &'a Fact)> + use<'a> {
        let opened = self.state.opened_position;
        let facts = record.positions(self.state.position);
        facts.filter(move |(position, fact)| {
            *position >= opened || matches!(fact, Fact::Ended { .. })
        })
    }

    /// The notices of the record that was applied last.
    pub fn notices<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = Notice> {
        self.tellable(record).filter_map(|(position, fact)| {
            let (kind, subject, json) = self.describe(fact)?;
            // To a subscriber, a run that only planned would seem to have done the work.
            Some(Notice {
                position: position + 1,
                kind,
                subject: subject.filter(|_| !self.definition.only_plans),
                json,
            })
        })
    }

    /// The events of the record that was applied last: each one's position, name and payload.
    pub fn events<'a>(&self, record: &'a Record) -> Vec<(u64, &'a EventName, String)> {
        let mut all = Vec::new();
        for (position, fact) in self.tellable(record) {
            if let Fact::Emitted { step, events, .. } = fact {
                all.extend(
                    events
                        .iter()
                        .map(|name| (position + 1, name, self.payload(*step).into_owned())),
                );
            } else if let Fact::Published { name, payload, .. } = fact {
                all.push((position + 1, name, payload.to_string()));
            }
        }
        all
    }

    /// The output of `node`, or null if it has none.
    pub fn output_of(&self, node: &str) -> serde_json::Value {
        let step = self.definition.nodes.get_index_of(node).and_then(|at| self.state.steps.get(at));
        match step.and_then(|step| step.output.as_ref()) {
            Some(Output::Text(text)) => crate::text::without_final_newline(text).into(),
            Some(Output::Json(value)) => (**value).clone(),
            None => serde_json::Value::Null,
        }
    }

    fn describe(&self, fact: &Fact) -> Option<(&'static str, Option<String>, String)> {
        let of_run = |status: Status| {
            Some((
                "run",
                Some(format!("run.{}.{status}", self.request.target)),
                self.to_json_as(status, Detail::default()),
            ))
        };
        let node = |step: StepId| &self.node(step).agent.id;
        let (step, status, word) = match fact {
            Fact::Opened { .. } if self.state.status == Status::Queued => {
                return of_run(Status::Queued);
            }
            Fact::Began { .. } | Fact::Unparked => return of_run(Status::Running),
            Fact::Parked if self.state.status == Status::Waiting => return of_run(Status::Waiting),
            Fact::Ended { status, .. } => return of_run(*status),
            Fact::Asked(decision) => {
                return Some(("decision", None, crate::text::json(&self.decision_view(decision))));
            }
            Fact::Warned(message) => {
                return Some(("warning", None, json!({"message": message}).to_string()));
            }
            Fact::Routed { step, route, reason } => {
                return Some((
                    "route",
                    None,
                    json!({"node": node(*step), "route": route, "reason": reason}).to_string(),
                ));
            }
            Fact::CallFailed { slot, error, retry_at: Some(at), .. } => {
                return Some(("retry", None, json!({"node": node(slot.step), "task": self.task_id(slot.step), "error": error, "wait_ms": at.saturating_sub(self.state.active_at)}).to_string()));
            }
            Fact::StepStarted { step, .. } => (*step, Status::Running, "started"),
            Fact::StepEnded { status: Status::Skipped, .. } if self.definition.only_plans => {
                return None;
            }
            Fact::StepEnded { step, status: Status::Skipped, .. } => {
                (*step, Status::Skipped, "skipped")
            }
            Fact::StepEnded { step, status, .. } => {
                (*step, *status, if status.delivered() { "completed" } else { "failed" })
            }
            _ => return None,
        };
        let ended = Some(&self[step]).filter(|_| status.has_ended());
        let mut body = json!({
            "run": self.id, "node": node(step), "status": status, "reused": self.is_reused(step),
            "output": ended.and_then(|step| step.output.as_ref()), "error": ended.and_then(|step| step.error.as_ref()),
        });
        if self[step].is_declared() {
            return Some(("node", Some(format!("node.{}.{word}", node(step))), body.to_string()));
        }
        body["task"] = self.task_id(step).into();
        body["title"] = self.pass_name(step).unwrap_or_else(|| self.label(step).to_owned()).into();
        body["assignee"] = json!(self[step].task().and_then(|task| task.assignee.as_ref()));
        Some(("task", None, body.to_string()))
    }

    /// Which node and task a call's streamed text belongs to.
    pub fn speaker(&self, call: super::CallId) -> Option<serde_json::Value> {
        let step = self.intent(call).map(|_| call.slot.step)?;
        // A reply that a hook may hold back is not streamed past it.
        let agent = &self.declared_agent(step).id;
        if self
            .agenda
            .policy
            .hooks_for(crate::config::Point::AfterModel, agent, None)
            .next()
            .is_some()
        {
            return None;
        }
        Some(
            json!({"node": self.node(step).agent.id, "task": self.task_id(step), "title": self.label(step),
                   "step": step, "call": call.attempt}),
        )
    }
}
