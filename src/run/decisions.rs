//! All that waits for a person is a decision. It is answered once, and answering repeats no call.

use super::fact::*;
use super::state::Run;
use crate::config::{Duration, Point};
use crate::failure::Code;
use crate::text::excerpt;
use serde_json::Value;

impl Run {
    /// `approval` is the point that is to be cleared, and how long the person has.
    pub(super) fn ask(
        &mut self,
        slot: Slot,
        kind: DecisionKind,
        message: String,
        content: Value,
        approval: Option<(Point, Option<Duration>)>,
    ) {
        let (point, timeout) = approval.unzip();
        self.ask_within(slot, kind, message, content, point, timeout.flatten());
    }

    pub(super) fn ask_within(
        &mut self,
        slot: Slot,
        kind: DecisionKind,
        message: String,
        content: Value,
        point: Option<Point>,
        timeout: Option<Duration>,
    ) {
        if !self.state.decisions.contains_key(&slot) {
            let id = DecisionId(self.state.decisions_asked + 1);
            let message = self.whereabouts(slot.step) + &message;
            let deadline = timeout.map(|timeout| self.agenda.now + timeout.0);
            self.record(Fact::Asked(Decision {
                id,
                slot,
                kind,
                message,
                content,
                point,
                deadline,
            }));
            self.agenda.ready.extend(deadline.map(|_| slot.step));
        }
    }

    /// The items, rounds and inner workflows that `step` is in, innermost first, to open a sentence.
    fn whereabouts(&self, step: StepId) -> String {
        let path = std::iter::successors(Some(step), |&inner| self[inner].parent);
        let places: Vec<_> = path
            .filter_map(|at| {
                let id = self.label(at);
                match (self.pass_name(at), self.item_of(at)) {
                    (Some(pass), Some(item)) => {
                        Some(format!("{pass} ({}) of `{id}`", excerpt(&item.to_string(), 60)))
                    }
                    (Some(pass), None) => Some(format!("{pass} of `{id}`")),
                    _ => (at != step
                        && self[at].is_declared()
                        && self.is_flow(at)
                        && !self.is_loop(at))
                    .then(|| format!("`{id}`")),
                }
            })
            .collect();
        if places.is_empty() { String::new() } else { format!("In {}: ", places.join(", in ")) }
    }

    /// Rejects the step's decisions whose time is up, and sets the timers of the others.
    pub(super) fn watch_decisions(&mut self, step: StepId) {
        let timed: Vec<_> = self
            .decisions_of(step)
            .filter_map(|decision| Some((decision.id, decision.deadline?)))
            .collect();
        for (id, deadline) in timed {
            if deadline <= self.agenda.now {
                self.take_answer(id, false, None);
            } else {
                self.agenda.deadlines.insert((deadline, step));
            }
        }
    }

    pub(super) fn take_answer(
        &mut self,
        decision: DecisionId,
        approve: bool,
        answer: Option<String>,
    ) {
        let open = self.decision(decision).filter(|open| self.can_decide(open) == Some(true));
        let Some(&Decision { slot, kind, point, deadline, .. }) = open else {
            return;
        };
        let is_late = deadline.is_some_and(|deadline| deadline <= self.agenda.now);
        let (approve, answer) = if is_late { (false, None) } else { (approve, answer) };
        let note = answer.as_ref().map(|answer| format!(": {answer}")).unwrap_or_default();
        self.record(Fact::Answered { decision, approve, answer: answer.clone() });
        let rejected = |what: &str| Code::Rejected.because(format!("{what}{note}"));
        let refusal = if is_late { "nobody approved it in time" } else { "a person rejected it" };
        match (kind, point) {
            (DecisionKind::Question, _) if approve => {
                self.record(Fact::Returned {
                    slot,
                    text: answer
                        .as_deref()
                        .unwrap_or("The person approved, and said no more.")
                        .into(),
                });
            }
            _ if approve => {}
            (_, Some(point)) => self.deny(slot, point, rejected(refusal)),
            (DecisionKind::Approval, None) => self.fail(slot.step, rejected(refusal)),
            (DecisionKind::Redo, _) => {
                self.fail(slot.step, rejected("a person chose not to start the step over"))
            }
            (DecisionKind::UnknownOutcome, _) => {
                let message = format!(
                    "the call was cut off and may have taken effect; a person chose not to run it again{note}"
                );
                self.give_up(slot, Code::OutcomeUnknown.because(message));
            }
            (_, None) => self.give_up(slot, rejected("the person declined")),
        }
    }
}
