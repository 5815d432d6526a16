//! The one agent loop: call the model, run the tools that it asks for, and check its answer.
//! A command agent or a NATS agent is the same loop with a single turn.

use super::agenda::Lane;
use super::brief::{Backing, Brief, Expectation};
use super::budget::{Fit, Overrun};
use super::fact::*;
use super::state::{CallState, Run, Turn};
use crate::config::{Point, Schema};
use crate::coordinator::{Roster, read_plan};
use crate::failure::{Code, Result};
use crate::text::excerpt;
use crate::{extract, limits};
use serde_json::Value;
use std::sync::Arc;

/// A prompt that fills this much of a stated window is compacted.
const NEARLY_FULL: f64 = 0.8;

impl Run {
    pub(super) fn converse(&mut self, step: StepId) {
        let brief = match self.brief(step) {
            Ok(brief) => brief,
            Err(failure) => return self.fail(step, failure),
        };
        let own = Slot { step, tool: None };
        if let Some(failure) = self.conversation(step).written_off.clone() {
            return self.fail(step, failure);
        }
        if let Backing::Gate = brief.backing {
            return self.pass_gate(step, &brief);
        }
        if let Some(Turn::Reply(reply, _)) =
            self.conversation(step).turns.last().filter(|_| !self.call(own).after.is_behind)
            && let Some(Overrun::Fails(failure)) = self.state.ledger.overrun(&brief.agent, reply)
        {
            return self.fail(step, failure);
        }
        if !self.conversation(step).turns.is_empty()
            && !self.is_cleared(own, Point::AfterModel, &brief, None)
        {
            return;
        }
        let conversation = self.conversation(step);
        if let Some(answer) = conversation.answer().cloned() {
            self.conclude(step, &brief, &answer);
        } else if let Backing::Command { idempotent, .. } = brief.backing {
            self.call_program(own, idempotent, || brief.content());
        } else if let Backing::Service { idempotent, .. } = brief.backing {
            // The wait for a worker is a call of its own, so a crash during it leaves nothing in doubt.
            if conversation.is_prepared || matches!(self.call(own).state, CallState::Unknown(_)) {
                self.call_program(own, idempotent, || brief.content());
            } else {
                self.prepare(own);
            }
        } else if conversation.turns_used >= brief.agent.max_turns() {
            // The last turn's tools are left for the next attempt: nobody would read their results.
            let message = format!(
                "the agent used its {} turns without answering; raise `max_turns`, or fire again",
                brief.agent.max_turns()
            );
            self.fail(step, Code::MaxTurns.because(message));
        } else if self.run_tools(step, &brief)
            && !matches!(self.call(own).state, CallState::Flying { .. })
        {
            self.take_next_turn(step, &brief);
        }
    }

    fn prepare(&mut self, slot: Slot) {
        if self.is_due(slot) && self.take_room(slot.step, Lane::Commands) {
            self.record(Fact::CallStarted { slot, intent: Intent::Prepare });
        }
    }

    fn take_next_turn(&mut self, step: StepId, brief: &Brief) {
        let (slot, conversation) = (Slot { step, tool: None }, self.conversation(step));
        if brief.agent.loop_detection != Some(false) && conversation.is_circling() {
            let message = "the agent kept making the same calls and getting the same results, also after being told so";
            return if conversation.nudged {
                self.fail(step, Code::LoopDetected.because(message))
            } else {
                self.record(Fact::Nudged { step })
            };
        }
        if !conversation.is_prepared && (brief.mind.is_some() || !brief.servers.is_empty()) {
            return self.prepare(slot);
        }
        let bytes = self.prompt(step, brief).bytes;
        let fullness = Run::fullness(brief, bytes);
        if fullness > NEARLY_FULL && self.call(slot).hook.is_none() && self.compact(step, brief) {
            return;
        }
        if fullness > 1.0 {
            if self.call(slot).hook.is_none() && self.cut_latest(step, brief) {
                return;
            }
            let message = format!(
                "the prompt fills {:.0}% of `context.window`, and nothing more can be compacted",
                fullness * 100.0
            );
            return self.fail(step, Code::ContextExceeded.because(message));
        }
        if self.is_cleared(slot, Point::BeforeModel, brief, None) {
            self.call_model(step, brief, bytes);
        }
    }

    fn conclude(&mut self, step: StepId, brief: &Brief, answer: &str) {
        let conversation = self.conversation(step);
        let is_model = matches!(brief.backing, Backing::Model { .. });
        let output = match &brief.expects {
            Expectation::Plan(_) => read_plan(answer, Roster::of(self.node(step))).map(|_| None),
            Expectation::Json(schema) => structured(answer, schema, is_model)
                .map(|value| Some(Output::Json(Arc::new(value)))),
            // After a tool call, having nothing to add is an answer.
            Expectation::Text
                if is_model
                    && answer.trim().is_empty()
                    && conversation.turns.iter().all(|turn| !turn.used_tools()) =>
            {
                Err(Code::OutputInvalid.because("the reply is empty"))
            }
            Expectation::Patch(failed) => self.read_patch(*failed, answer).map(|_| None),
            Expectation::Text | Expectation::Hint(_) => Ok(None),
        };
        match output {
            Ok(output) => {
                if self.is_verified(step, brief) {
                    self.end(step, Status::Completed, output, None);
                }
            }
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
    fn is_due(&mut self, slot: Slot) -> bool {
        match self.call(slot).state {
            CallState::Due(at) if at > self.agenda.now => {
                self.agenda.retries.insert((at, slot.step));
                false
            }
            CallState::Due(_) | CallState::Unknown(_) => true,
            CallState::Flying { .. } | CallState::Delegated(_) | CallState::Done => false,
        }
    }

    fn call_model(&mut self, step: StepId, brief: &Brief, bytes: usize) {
        let (slot, (provider, model)) = (Slot { step, tool: None }, self.model_of(step, brief));
        if !self.is_due(slot) || !self.take_room(step, Lane::Provider(provider.clone())) {
            return;
        }
        let price = self.definition.providers[provider].prices.get(model).copied();
        let (fit, warning) = self.state.ledger.fit(
            &self.definition.workflow.budget,
            &brief.agent,
            provider,
            price,
            bytes,
        );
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
    pub(super) fn call_program(
        &mut self,
        slot: Slot,
        idempotent: bool,
        content: impl FnOnce() -> Value,
    ) {
        if (idempotent || !self.asks_to_repeat(slot, content))
            && self.is_due(slot)
            && self.take_room(slot.step, Lane::Commands)
        {
            self.record(Fact::CallStarted {
                slot,
                intent: if idempotent { Intent::Idempotent } else { Intent::SideEffect },
            });
        }
    }

    /// Whether the call may already have had its effect, in which case a person is asked.
    pub(super) fn asks_to_repeat(&mut self, slot: Slot, content: impl FnOnce() -> Value) -> bool {
        let CallState::Unknown(cause) = &self.call(slot).state else { return false };
        let tool = slot
            .tool
            .map(|_| format!("the call to `{}` by ", self.tool_call(slot).name))
            .unwrap_or_default();
        let (label, cause) = (excerpt(self.label(slot.step), 80), excerpt(cause, 200));
        let message = format!("{tool}`{label}` may have taken effect ({cause}). Run it again?");
        self.ask(slot, DecisionKind::UnknownOutcome, message, content(), None);
        true
    }
}

/// A model's JSON may be wrapped in prose. A program's may not.
fn structured(answer: &str, schema: &Schema, is_model: bool) -> Result<Value> {
    let check = |value: Value| {
        limits::check_depth("the output", &value).map_err(|failure| failure.message)?;
        schema
            .check(&value)
            .map(|()| value)
            .map_err(|faults| format!("it does not fit the output schema: {faults}"))
    };
    let whole = || {
        serde_json::from_str(answer.trim_start_matches('\u{feff}'))
            .map(|value| vec![value])
            .map_err(|error| format!("the output is not JSON ({error})"))
    };
    let found = if is_model { extract::json_values(answer) } else { whole() }.and_then(|values| {
        let mut checked = values.into_iter().map(check);
        let likeliest = checked.next().unwrap_or(Err(String::new()));
        likeliest.or_else(|faults| checked.find_map(Result::ok).ok_or(faults))
    });
    found.map_err(|faults| Code::OutputInvalid.because(faults))
}
