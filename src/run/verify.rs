//! Judges look at an answer before it counts. They are the author's children, one round at a time.

use super::brief::{Backing, Brief};
use super::fact::*;
use super::state::Run;
use crate::config::{OnDissent, Verify};
use crate::coordinator::{Opinion, prompts};
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::text::excerpt;

impl Run {
    /// A coordinator's own `verify` is for its synthesis. Without judges, a task's is ignored.
    pub(super) fn verification(&self, step: StepId) -> Option<&Verify> {
        let agent = &self.node(step).agent;
        let verify = match &self[step].work {
            Work::Node | Work::Synthesis => agent.verify(),
            Work::Task { task, .. } => task.verify.as_deref(),
            _ => None,
        };
        verify.filter(|_| !agent.judges().is_empty())
    }

    pub(super) fn opinion(&self, judge: StepId) -> Opinion {
        match &self[judge].error {
            Some(error) => Opinion {
                accepts: false,
                critique: format!("(it gave no verdict: {})", excerpt(&error.to_string(), 300)),
            },
            None => Opinion::read(&self.payload(Some(judge))),
        }
    }

    pub(super) fn judge_message(
        &self,
        author: StepId,
        seat: usize,
        answer: &str,
    ) -> Result<String> {
        let mode =
            self.verification(author).map_or(crate::config::Scrutiny::Refute, |verify| verify.mode);
        Ok(prompts::judge_message(mode, seat, &self.make_brief(author)?.message, answer))
    }

    /// Whether the step's answer may count. If not, this does what comes next.
    pub(super) fn is_verified(&mut self, step: StepId, brief: &Brief) -> bool {
        let Some(verify) = self.verification(step).cloned() else { return true };
        let (panel, turn) =
            (self.node(step).agent.judges(), self.conversation(step).turns.len() - 1);
        let judged = |child: &StepId| {
            if let Work::Judge { turn, .. } = self[*child].work {
                Some((*child, turn))
            } else {
                None
            }
        };
        let all: Vec<_> = self[step].children.iter().filter_map(judged).collect();
        let judges: Vec<_> =
            all.iter().filter(|(_, judged)| *judged == turn).map(|(judge, _)| *judge).collect();
        if judges.is_empty() {
            let seats = panel.into_iter().enumerate().map(|(seat, agent)| NewStep {
                key: self.child_key(step, "judge", Digest::of([&**agent, &turn.to_string()])),
                work: Work::Judge { agent: agent.clone(), seat, turn },
                needs: Vec::new(),
            });
            self.record(Fact::Spawned { parent: step, steps: seats.collect() });
            return false;
        }
        if judges.iter().any(|&judge| !self[judge].status.has_ended()) {
            return false;
        }
        let dissent = judges
            .iter()
            .map(|&judge| (judge, self.opinion(judge)))
            .filter(|(_, opinion)| !opinion.accepts);
        let critiques: Vec<_> = dissent
            .map(|(judge, opinion)| format!("{}: {}", self.label(judge), opinion.critique))
            .collect();
        let (accepted, quorum) = (judges.len() - critiques.len(), verify.quorum_of(judges.len()));
        if accepted >= quorum {
            return true;
        }
        let tally = format!(
            "{accepted} of {} judges accepted it, and the quorum is {quorum}",
            judges.len()
        );
        let may_revise = match verify.on_dissent {
            OnDissent::Keep => {
                self.warn(format!(
                    "`{}` is kept, though only {tally}",
                    excerpt(self.label(step), 80)
                ));
                return true;
            }
            // Only repeating an earlier attempt's verdict would make firing again useless.
            _ if judges.iter().all(|&judge| self.is_reused(judge)) => true,
            OnDissent::Revise => all.len() / judges.len() < verify.max_rounds.get() as usize,
            OnDissent::Reject => false,
        };
        if may_revise
            && matches!(brief.backing, Backing::Model { .. })
            && self.conversation(step).turns_used < brief.agent.max_turns()
        {
            self.record(Fact::Critiqued {
                step,
                text: prompts::revision_message(&critiques).into(),
            });
        } else {
            self.fail(
                step,
                Code::VerificationRejected.because(format!("{tally}; {}", critiques.join("; "))),
            );
        }
        false
    }
}
