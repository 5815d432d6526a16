//! Takes in the result of a call. This is the one retry layer.

use super::budget::{Overrun, exceeded};
use super::effect::{CallError, CallId, Outcome, Trouble};
use super::fact::*;

use super::state::{CallState, Run};
use crate::config::Millis;
use crate::digest::Digest;
use crate::failure::{Code, Failure};

use std::collections::HashSet;
use std::sync::Arc;

const FIRST_BACKOFF: Millis = 500;
const LONGEST_BACKOFF: Millis = 30_000;

impl Run {
    /// The intent of `call`, unless its result is no longer wanted.
    pub(super) fn intent(&self, call: CallId) -> Option<&Intent> {
        let conversation = self.state.steps.get(call.slot.step.0)?.conversation.as_ref()?;
        let made = conversation.call(call.slot.tool)?;
        if let Some((_, intent)) =
            made.hook.as_ref().filter(|(attempt, _)| *attempt == call.attempt)
        {
            return Some(intent);
        }
        match &made.state {
            CallState::Flying { attempt, intent } if *attempt == call.attempt => Some(intent),
            _ => None,
        }
    }

    pub(super) fn take_result(&mut self, call: CallId, outcome: Outcome) {
        let Some(intent) = self.intent(call).cloned() else { return };
        match outcome {
            Outcome::Reply(reply) => self.take_reply(call, reply, &intent),
            Outcome::Printed(text) => self.record(Fact::Returned { slot: call.slot, text }),
            Outcome::Error(error) => self.take_error(call, error, &intent),
            Outcome::Prepared(preparation) => self.take_preparation(call, preparation),
            Outcome::Verdict(verdict) => {
                if let Intent::Hook(point) = intent {
                    self.take_verdict(call.slot, point, verdict);
                }
            }
        }
    }

    fn take_preparation(&mut self, call: CallId, mut preparation: Preparation) {
        let step = call.slot.step;
        let Ok(brief) = self.brief(step) else { return };
        if let Err(failure) = self.check_listed(step, &brief, &preparation.tools) {
            return self.fail(step, failure);
        }
        preparation.tools.retain(|tool| brief.agent.holds(&tool.id));
        self.record(Fact::Prepared { step, preparation });
    }

    fn take_reply(&mut self, call: CallId, mut reply: Reply, intent: &Intent) {
        // Results are matched to calls by id, so each call needs its own.
        let mut ids = HashSet::new();
        for (at, tool_call) in reply.tool_calls.iter_mut().enumerate() {
            if tool_call.id.is_empty() || !ids.insert(tool_call.id.clone()) {
                tool_call.id = format!("call_{}_{at}", call.attempt);
            }
        }
        let step = call.slot.step;
        reply.by = self.brief(step).ok().and_then(|brief| self.stand_in(step, &brief));
        let reply = Arc::new(reply);
        self.record(Fact::Replied { step, reply: reply.clone() });
        match intent {
            // To go on without a summary would drop all that the agent has done.
            _ if !reply.truncated && self.conversation(step).summarizing.is_some() => {
                let message =
                    "the conversation must be summarized to fit, and the summary is empty";
                self.fail(step, Code::ContextExceeded.because(message));
            }
            _ if !reply.truncated => {
                let brief = self.brief(step).ok();
                if let Some(Overrun::Warns(warning)) =
                    brief.and_then(|brief| self.state.ledger.overrun(&brief.agent, &reply))
                {
                    self.warn(warning);
                }
            }
            Intent::Model(Reservation { squeezed: Some(Squeeze { to: cap, by_run }), .. }) => {
                let failure = exceeded(format!(
                    "the reply was cut off at the {cap} tokens that the budget had left"
                ));
                // The run's budget ends the run; an agent's own fails only its step.
                if *by_run {
                    self.agenda.exhausted = Some(failure);
                } else {
                    self.fail(step, failure);
                }
            }
            _ => {
                let message = format!(
                    "the reply was cut off by length after {} tokens, reasoning included; raise `sampling.max_tokens`",
                    reply.output_tokens
                );
                self.fail(step, Code::OutputTruncated.because(message));
            }
        }
    }

    fn take_error(
        &mut self,
        call: CallId,
        CallError { failure, trouble }: CallError,
        intent: &Intent,
    ) {
        let slot = call.slot;
        let failures = self.conversation(slot.step).call(slot.tool).map_or(0, |call| call.failures);
        let declared = self.retries(slot.step);
        let retries = match (intent, trouble) {
            (_, Trouble::Refused | Trouble::Stopped)
            | (Intent::SideEffect | Intent::Hook(_), Trouble::CutOff) => 0,
            (Intent::Model(_), _) => declared.unwrap_or(3),
            (Intent::Prepare, _) => declared.unwrap_or(2),
            (Intent::Idempotent, Trouble::CutOff) => declared.unwrap_or(1),
            // A tool's error is for the model to deal with.
            (_, Trouble::Passing { .. }) if slot.tool.is_some() => 0,
            (_, Trouble::Passing { .. }) => declared.unwrap_or(0),
        };
        let asked_for =
            if let Trouble::Passing { retry_after } = trouble { retry_after } else { 0 };
        let retry_at = (failures < retries)
            .then(|| self.agenda.now + self.backoff(call, failures).max(asked_for));
        let cut_off = matches!(trouble, Trouble::CutOff | Trouble::Stopped);
        self.record(Fact::CallFailed { slot, error: failure.clone(), cut_off, retry_at });
        let for_a_person = matches!((intent, trouble), (Intent::SideEffect, Trouble::CutOff));
        let is_rescued = retry_at.is_some()
            || (matches!(intent, Intent::Model(_)) && self.try_otherwise(slot.step, &failure));
        if !is_rescued && !for_a_person {
            let tries = if failures > 0 {
                format!(" (tried {} times)", failures + 1)
            } else {
                String::new()
            };
            self.give_up(slot, failure.code.because(failure.message + &tries));
        }
    }

    /// A model has failed for good. Goes on with a smaller prompt, or else with the next model.
    fn try_otherwise(&mut self, step: StepId, failure: &Failure) -> bool {
        let Ok(brief) = self.brief(step) else { return false };
        if failure.code == Code::ContextExceeded && self.compact(step, &brief) {
            return true;
        }
        let Some(next) = brief.agent.fallback.get(self.conversation(step).fallbacks) else {
            return failure.code == Code::ContextExceeded && self.cut_latest(step, &brief);
        };
        self.warn(format!(
            "`{}` fell back on {}/{} after {}",
            brief.agent.id,
            next.provider,
            next.model.as_written(),
            failure
        ));
        self.record(Fact::FellBack { step });
        true
    }

    /// Doubles with each failure. The jitter comes from a hash, as the core has no random source.
    fn backoff(&self, call: CallId, failures: u32) -> Millis {
        let ceiling = (FIRST_BACKOFF << failures.min(10)).min(LONGEST_BACKOFF);
        let hash = Digest::of([self.id.0.as_bytes(), &call.attempt.to_le_bytes()[..]]);
        ceiling / 2 + ceiling * Millis::from(hash.bytes()[0]) / 512
    }

    /// A step's own call fails the step. A tool's goes back to the model as its result.
    pub(super) fn give_up(&mut self, slot: Slot, failure: Failure) {
        match slot.tool {
            None => self.fail(slot.step, failure),
            Some(_) => self.record(Fact::Returned {
                slot,
                text: format!("Error: {}", failure.message).into(),
            }),
        }
    }
}
