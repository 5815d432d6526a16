//! Whether a stored fact can follow the ones before it.
//!
//! `apply` and `decide` index steps and calls without looking, and a panic ends the process. So a
//! journal that was damaged, or edited and imported, is stopped here. Only what they rely on is asked
//! for: a rule that is too strict would make a sound run unreadable.

use super::fact::*;
use super::state::{Conversation, Run, Step};
use crate::config::{Millis, Point};

/// In the year 5138. Later moments overflow in sums, or cannot be written as a date.
const END_OF_TIME: Millis = 100_000_000_000_000;
/// Reservations are summed.
const MOST_TOKENS: u64 = 1 << 40;

fn is_moment(time: &Option<Millis>) -> bool {
    time.is_none_or(|time| time <= END_OF_TIME)
}

impl Run {
    pub(super) fn can_follow(&self, fact: &Fact, at: Millis) -> bool {
        at <= END_OF_TIME && self.fits(fact).unwrap_or(false)
    }

    fn step(&self, step: StepId) -> Option<&Step> {
        self.state.steps.get(step.0)
    }

    fn running(&self, step: StepId) -> Option<&Step> {
        self.step(step).filter(|step| step.status == Status::Running)
    }

    fn talk(&self, step: StepId) -> Option<&Conversation> {
        self.step(step)?.conversation.as_deref()
    }

    fn has_slot(&self, slot: Slot) -> Option<bool> {
        let talk = self.talk(slot.step)?;
        Some(
            talk.call(slot.tool).is_some()
                && slot.tool.is_none_or(|at| at < talk.requested_tools().len()),
        )
    }

    fn are_tasks_of(&self, team: Option<StepId>, steps: &[StepId]) -> bool {
        steps.iter().all(|&step| {
            self.step(step).is_some_and(|step| step.task().is_some() && step.parent == team)
        })
    }

    /// `None` if the fact names something that is not there.
    fn fits(&self, fact: &Fact) -> Option<bool> {
        Some(match fact {
            Fact::Created(_) => self.state.position == 0,
            Fact::Opened { .. } => self.state.steps.is_empty() || self.state.status.has_ended(),
            Fact::Inherited(legacy) => legacy.is_sound(),
            Fact::Began { deadline } => is_moment(deadline),
            Fact::Ended { status, .. } => status.has_ended(),
            Fact::Received(_)
            | Fact::Parked
            | Fact::Unparked
            | Fact::Suspended
            | Fact::Recovered
            | Fact::Warned(_) => true,
            Fact::Emitted { step, .. } => step.is_none_or(|step| self.step(step).is_some()),

            Fact::Routed { step, .. }
            | Fact::GaveUpMethod { step, .. }
            | Fact::Handled { step } => self.step(*step)?.team.is_some(),
            Fact::Planned { step, order } => {
                self.step(*step)?.team.is_some() && self.are_tasks_of(Some(*step), order)
            }
            Fact::Revised { step, needs, .. } => {
                let revised = self.step(*step)?;
                revised.task().is_some() && self.are_tasks_of(revised.parent, needs)
            }
            Fact::Superseded { step, by } => {
                let old = self.step(*step)?;
                old.task().is_some()
                    && by.is_none_or(|by| by > *step && self.are_tasks_of(old.parent, &[by]))
            }
            Fact::Spawned { parent, steps } => {
                let end = self.state.steps.len() + steps.len();
                steps.iter().all(|new| {
                    new.needs.iter().all(|need| need.0 < end)
                        && self.can_spawn(*parent, &new.work) == Some(true)
                })
            }

            Fact::Joined { step, with } => {
                let needs: std::collections::HashSet<_> = self.step(*step)?.needs.iter().collect();
                with.iter().all(|need| needs.contains(need))
            }
            Fact::Iterated { step, .. } => {
                self.running(*step)?.flow.is_some() && self.is_loop(*step)
            }
            Fact::Entered { step, request } => {
                self.running(*step)?.flow.as_ref()?.request.is_none()
                    && !self.is_loop(*step)
                    && self.node(*step).agent.workflow.as_ref() == Some(&request.target)
            }
            Fact::Awaited { step, .. } => self.running(*step)?.flow.is_some(),

            Fact::StepStarted { step, print, from, deadline } => {
                self.step(*step)?.status == Status::Pending
                    && print.is_some() == self.has_conversation(*step)
                    && (print.is_some() || from.is_none())
                    && is_moment(deadline)
            }
            Fact::StepEnded { step, status, error, .. } => {
                !self.step(*step)?.status.has_ended()
                    && status.has_ended()
                    && (*status == Status::Completed || error.is_some())
            }

            Fact::CallStarted { slot, intent } => {
                self.has_slot(*slot)?
                    && !matches!(intent, Intent::Model(held) if held.tokens > MOST_TOKENS || slot.tool.is_some())
            }
            Fact::CallFailed { slot, retry_at, .. } => self.has_slot(*slot)? && is_moment(retry_at),
            Fact::Returned { slot, .. } | Fact::Screened { slot, .. } => self.has_slot(*slot)?,
            Fact::Compacted { step, how } => {
                let (Compaction::ShrinkBefore(turn)
                | Compaction::SummarizeBefore(turn)
                | Compaction::Cut { turn, .. }) = *how;
                let talk = self.talk(*step)?;
                turn <= talk.turns.len()
                    && (turn >= talk.summarized || !matches!(how, Compaction::SummarizeBefore(_)))
            }
            Fact::Replied { step, .. }
            | Fact::Corrected { step, .. }
            | Fact::Critiqued { step, .. }
            | Fact::Nudged { step }
            | Fact::Prepared { step, .. }
            | Fact::Retracted { step }
            | Fact::FellBack { step }
            | Fact::Published { step, .. } => self.talk(*step).is_some(),

            Fact::Asked(decision) => {
                self.can_decide(decision)?
                    && is_moment(&decision.deadline)
                    && !self[decision.slot.step].status.has_ended()
            }
            Fact::Answered { decision, .. } => match self.decision(*decision) {
                Some(decision) => self.can_decide(decision)?,
                None => true,
            },
        })
    }

    fn can_spawn(&self, parent: StepId, work: &Work) -> Option<bool> {
        let is_team = self.step(parent)?.team.is_some();
        Some(match work {
            Work::Node => false,
            Work::Replan { failed } => is_team && self.are_tasks_of(Some(parent), &[*failed]),
            Work::Decompose(_)
            | Work::Profile
            | Work::Gate
            | Work::Task { .. }
            | Work::Synthesis => is_team,
            Work::Judge { .. } => self.talk(parent).is_some(),
            Work::Delegate { tool, .. } => {
                self.has_slot(Slot { step: parent, tool: Some(*tool) })?
            }
        })
    }

    /// Only a step's start is decided before it has a conversation.
    pub(super) fn can_decide(&self, Decision { slot, kind, point, .. }: &Decision) -> Option<bool> {
        match (kind, point, slot.tool) {
            (DecisionKind::Redo | DecisionKind::Approval, None, None) => {
                Some(self.step(slot.step).is_some())
            }
            (_, Some(Point::AfterModel), Some(_)) => None,
            _ => self.has_slot(*slot),
        }
    }
}
