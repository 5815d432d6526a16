//! The one agent loop: call the model, run the tools that it asks for, and check its answer.
//! A command agent is the same loop with a single turn.

use super::agenda::Lane;
use super::brief::{Backing, Brief, Expectation, Granted};
use super::budget::Fit;
use super::fact::*;
use super::state::{CallState, Run};
use crate::config::Schema;
use crate::coordinator::{Roster, read_plan};
use crate::failure::{Code, Result};
use crate::text::{excerpt, listing};
use crate::{extract, limits};
use serde_json::{Value, json};
use std::sync::Arc;

impl Run {
    pub(super) fn converse(&mut self, step: StepId) {
        let brief = match self.brief(step) {
            Ok(brief) => brief,
            Err(failure) => return self.fail(step, failure),
        };
        let conversation = self.conversation(step);
        let out_of_turns = conversation.turns_used >= brief.agent.max_turns();
        if let Some(answer) = conversation.answer().cloned() {
            return self.conclude(step, &brief, &answer);
        }
        let tools_open =
            conversation.tool_calls.iter().any(|call| !matches!(call.state, CallState::Done));
        if out_of_turns {
            // The last turn's tools are left for the next attempt: nobody would read their results.
            let message = format!(
                "the agent used its {} turns without answering; raise `max_turns`, or fire again",
                brief.agent.max_turns()
            );
            self.fail(step, Code::MaxTurns.because(message));
        } else if tools_open {
            self.run_tools(step, &brief);
        } else if let Backing::Command { idempotent, .. } = brief.backing {
            self.call_program(Slot { step, tool: None }, idempotent, || brief.content());
        } else {
            self.call_model(step, &brief);
        }
    }

    fn conclude(&mut self, step: StepId, brief: &Brief, answer: &str) {
        let conversation = self.conversation(step);
        let is_model = matches!(brief.backing, Backing::Model { .. });
        let output = match &brief.expects {
            Expectation::Plan(_) => read_plan(answer, Roster::of(self.node(step))).map(|_| None),
            Expectation::Json(schema) => {
                structured(answer, schema).map(|value| Some(Output::Json(Arc::new(value))))
            }
            // After a tool call, having nothing to add is an answer.
            Expectation::Text
                if is_model
                    && answer.trim().is_empty()
                    && conversation.turns.iter().all(|turn| !turn.used_tools()) =>
            {
                Err(Code::OutputInvalid.because("the reply is empty"))
            }
            Expectation::Text => Ok(None),
        };
        match output {
            Ok(output) => self.end(step, Status::Completed, output, None),
            Err(failure)
                if is_model
                    && conversation.corrections == 0
                    && conversation.turns_used < brief.agent.max_turns() =>
            {
                let text = include_str!("prompts/correction.txt")
                    .trim_end()
                    .replace("{faults}", &failure.message);
                self.record(Fact::Corrected { step, text: text.into() });
            }
            Err(failure) => self.fail(step, failure),
        }
    }

    /// Whether the call is to be made now. If it is to be made later, this sets the timer.
    fn is_due(&mut self, slot: Slot, lane: Lane) -> bool {
        let now = self.agenda.now;
        match self.conversation_mut(slot.step).call_mut(slot.tool).state {
            CallState::Flying { .. } | CallState::Done => return false,
            CallState::Due(at) if at > now => {
                self.agenda.retries.insert((at, slot.step));
                return false;
            }
            CallState::Due(_) | CallState::Unknown(_) => {}
        }
        let has_room = self.has_room(&lane);
        if !has_room {
            self.hold(slot.step, lane);
        }
        has_room
    }

    fn call_model(&mut self, step: StepId, brief: &Brief) {
        let (slot, Backing::Model { provider, .. }) = (Slot { step, tool: None }, &brief.backing)
        else {
            return;
        };
        if !self.is_due(slot, Lane::Provider(provider.clone())) {
            return;
        }
        let bytes = brief.bytes + self.conversation(step).bytes;
        let (fit, warning) =
            self.state.ledger.fit(&self.definition.workflow.budget, &brief.agent, provider, bytes);
        warning.into_iter().for_each(|warning| self.warn(warning));
        match fit {
            Fit::Now(reservation) => {
                self.record(Fact::CallStarted { slot, intent: Intent::Model(reservation) })
            }
            Fit::Later => {
                self.agenda.budget_is_tight = true;
                self.hold(step, Lane::Budget);
            }
            Fit::NeverInRun(failure) => self.agenda.exhausted = Some(failure),
            Fit::NeverForAgent(failure) => self.fail(step, failure),
        }
    }

    /// Starts a command or tool, unless that could repeat a side effect: then it asks.
    fn call_program(&mut self, slot: Slot, idempotent: bool, content: impl FnOnce() -> Value) {
        if let CallState::Unknown(cause) =
            &self.conversation_mut(slot.step).call_mut(slot.tool).state
            && !idempotent
        {
            let cause = excerpt(cause, 200);
            let tool = slot.tool.map(|at| {
                format!(
                    "the call to `{}` by ",
                    self.conversation(slot.step).requested_tools()[at].name
                )
            });
            let (tool, label) = (tool.unwrap_or_default(), excerpt(self.label(slot.step), 80));
            self.ask(
                slot,
                Question::UnknownOutcome,
                format!("{tool}`{label}` may have taken effect ({cause}). Run it again?"),
                content(),
            );
        } else if self.is_due(slot, Lane::Commands) {
            self.record(Fact::CallStarted {
                slot,
                intent: if idempotent { Intent::Idempotent } else { Intent::SideEffect },
            });
        }
    }

    /// Calls run together, except that one with a side effect runs alone and in its place.
    fn run_tools(&mut self, step: StepId, brief: &Brief) {
        let mut others_open = false;
        for at in 0..self.conversation(step).tool_calls.len() {
            let (slot, conversation) = (Slot { step, tool: Some(at) }, self.conversation(step));
            match conversation.tool_calls[at].state {
                CallState::Done => continue,
                CallState::Flying { intent: Intent::SideEffect, .. } => return,
                CallState::Flying { .. } => {
                    others_open = true;
                    continue;
                }
                CallState::Due(_) | CallState::Unknown(_) => {}
            }
            let (tool, arguments) =
                match self.check_tool_call(brief, &conversation.requested_tools()[at]) {
                    Ok(checked) => checked,
                    Err(failure) => {
                        self.give_up(slot, failure);
                        continue;
                    }
                };
            if tool.is_idempotent() || !others_open {
                self.call_program(
                    slot,
                    tool.is_idempotent(),
                    || json!({"tool": tool.spec.name, "arguments": arguments}),
                );
            }
            if !tool.is_idempotent() {
                return;
            }
            others_open = true;
        }
    }

    pub(super) fn check_tool_call<'b>(
        &self,
        brief: &'b Brief,
        call: &ToolCall,
    ) -> Result<(&'b Granted, Value)> {
        let refuse = |message: String| Code::ToolFailed.because(message);
        let tool =
            brief.tools().iter().find(|tool| *tool.spec.name == *call.name).ok_or_else(|| {
                let names = listing(brief.tools().iter().map(|tool| &tool.spec.name));
                refuse(format!(
                    "there is no tool `{}` for this agent; it has {names}",
                    excerpt(&call.name, 80)
                ))
            })?;
        let written = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
        let arguments = serde_json::from_str(written)
            .map_err(|error| refuse(format!("the arguments are not JSON: {error}")))?;
        limits::check_depth("the arguments", &arguments)?;
        tool.spec.parameters.check(&arguments).map_err(|faults| {
            refuse(format!("the arguments do not fit the tool's schema: {faults}"))
        })?;
        self.tool_command(tool, &arguments)?;
        Ok((tool, arguments))
    }
}

fn structured(answer: &str, schema: &Schema) -> Result<Value> {
    let check = |value: Value| {
        limits::check_depth("the output", &value).map_err(|failure| failure.message)?;
        schema
            .check(&value)
            .map(|()| value)
            .map_err(|faults| format!("it does not fit the output schema: {faults}"))
    };
    let found = extract::json_values(answer).and_then(|values| {
        let mut checked = values.into_iter().map(check);
        let likeliest = checked.next().unwrap_or(Err(String::new()));
        likeliest.or_else(|faults| checked.find_map(Result::ok).ok_or(faults))
    });
    found.map_err(|faults| Code::OutputInvalid.because(faults))
}
