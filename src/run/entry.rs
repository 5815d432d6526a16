//! Whether a pending node starts: its dependencies, then `join`, `when` and `approval`.

use super::agenda::Lane;
use super::fact::*;
use super::state::Run;
use crate::digest::Digest;
use crate::failure::{Code, Failure, Result};
use crate::text::{excerpt, listing};
use serde_json::{Value, json};
use std::collections::HashSet;

impl Run {
    pub(super) fn consider_node(&mut self, step: StepId) {
        if let (Some(_), Some(looping)) = (&self[step].pass, self[step].parent) {
            return self.hold(step, Lane::Passes(looping));
        }
        match self.reason_to_skip_node(step) {
            Some(reason) => self.end(step, Status::Skipped, None, Some(reason)),
            None if !self.has_its_inputs(step) => {}
            None => {
                if let Err(failure) = self.admit(step) {
                    self.fail(step, failure);
                }
            }
        }
    }

    /// How many dependencies the node starts on, if not on all. An entry point's are set aside.
    pub(super) fn quorum(&self, node: StepId) -> Option<usize> {
        let join = self.node(node).agent.join?;
        (self[node].is_declared() && !self.is_entry(node)).then_some(join.0)
    }

    fn is_entry(&self, node: StepId) -> bool {
        self.graph(self[node].frame).0.entry_point.as_ref() == Some(&self.node(node).agent.id)
    }

    fn reason_to_skip_node(&self, step: StepId) -> Option<Failure> {
        let (agent, node, quorum) = (&self.node(step).agent, &self[step], self.quorum(step));
        if node.needs.len() < quorum.unwrap_or(agent.depends_on.len()) && !self.is_entry(step) {
            let nodes = self.graph(node.frame).1;
            let outside = listing(agent.depends_on.iter().filter(|id| !nodes.contains_key(*id)));
            return Some(
                Code::DependencyOutsideRun
                    .because(format!("it also needs {outside}, outside this run")),
            );
        }
        let is_in_reach =
            node.arrived.len() + node.unmet >= quorum.unwrap_or(node.needs.len().min(1));
        match quorum {
            Some(_) if is_in_reach => None,
            _ if node.broken_need.is_some() => self.reason_to_skip(step),
            None if is_in_reach => None,
            _ => Some(Code::ConditionFalse.because("what it depends on was skipped by a `when`")),
        }
    }

    fn has_its_inputs(&mut self, step: StepId) -> bool {
        let (Some(quorum), node) = (self.quorum(step), &self[step]) else {
            return self[step].unmet == 0;
        };
        if node.joined.is_some() || node.arrived.len() < quorum {
            return node.joined.is_some();
        }
        // Kept results all arrive at once, so the race is not run again: the join's work would be lost.
        let won = self.state.past.winners(node.key);
        let mut with: Vec<_> = node
            .needs
            .iter()
            .copied()
            .filter(|&need| won.is_some_and(|won| won.contains(&self[need].key)))
            .filter(|&need| !self[need].status.has_ended() || self[need].status.delivered())
            .collect();
        if with.len() != quorum {
            with = node.arrived[..quorum].to_vec();
        } else if with.iter().any(|&need| !self[need].status.has_ended()) {
            return false;
        }
        with.sort();
        self.record(Fact::Joined { step, with });
        true
    }

    fn admit(&mut self, step: StepId) -> Result<()> {
        if let Some(when) = &self.node(step).agent.when
            && !when.holds(&self.scope(step))?
        {
            let reason =
                Code::ConditionFalse.because(format!("`{}` is false", excerpt(when.source(), 200)));
            self.end(step, Status::Skipped, None, Some(reason));
        } else if self.is_approved(step)? {
            self.start(step);
        }
        Ok(())
    }

    /// If not, a person is asked. An approval holds in later attempts, for exactly what was shown.
    fn is_approved(&mut self, step: StepId) -> Result<bool> {
        let approval = self.node(step).agent.approval.as_ref().and_then(|switch| switch.0.as_ref());
        let Some(timeout) = approval.map(|approval| approval.timeout) else { return Ok(true) };
        if self[step].approved.is_some() {
            return Ok(true);
        }
        if self.decisions_of(step).next().is_none() {
            let content = self.preview(step)?;
            if self.state.past.was_approved(self[step].key, self.approval_mark(step, &content)) {
                return Ok(true);
            }
            let message = format!("`{}` needs approval. Start it?", self.label(step));
            self.ask_within(
                Slot { step, tool: None },
                DecisionKind::Approval,
                message,
                content,
                None,
                timeout,
            );
        }
        self.watch_decisions(step);
        Ok(false)
    }

    pub(super) fn approval_mark(&self, step: StepId, content: &Value) -> Digest {
        Digest::of([self[step].key.bytes(), content.to_string().as_bytes()])
    }

    fn preview(&mut self, step: StepId) -> Result<Value> {
        let agent = self.node(step).agent.clone();
        let (mut content, print) = if self.has_conversation(step) {
            self.brief(step).map(|brief| (brief.content(), brief.print))?
        } else {
            let mut given = match &agent.for_each {
                Some(list) => {
                    json!({"items": self.items_of(step, list)?, "deps": self.with_outputs(String::new(), &self.inputs(step))})
                }
                None if agent.repeat.is_some() => {
                    json!({"message": self.with_context(self.request_of(step).goal.to_string(), step)})
                }
                None => json!({"message": self.message(step, false)?}),
            };
            agent.command.iter().for_each(|command| given["command"] = json!(command));
            (given, self.definition.digest)
        };
        content["fingerprint"] = print.to_string().into();
        Ok(content)
    }

    /// The first of these steps to have failed, or else to have ended partial, of those that count.
    pub(super) fn first_cause(&self, steps: impl Iterator<Item = StepId>) -> Option<StepId> {
        let mut causes: Vec<_> = steps
            .filter(|&step| matches!(self[step].status, Status::Failed | Status::Partial))
            .collect();
        causes.sort_by_key(|&step| (self[step].status != Status::Failed, self[step].end_position));
        let mut seen = HashSet::new();
        causes.into_iter().find(|&cause| self.is_missed(cause, &mut seen))
    }

    /// False if every path from `step` leads to a join that did without it. `seen` leads nowhere else.
    fn is_missed(&self, step: StepId, seen: &mut HashSet<StepId>) -> bool {
        let mut open = vec![step];
        while let Some(step) = open.pop() {
            let mut feeds =
                self[step].feeds.iter().filter(|&&fed| !self.is_outside(fed)).peekable();
            if feeds.peek().is_none() {
                return true;
            }
            for &fed in feeds {
                match &self[fed].joined {
                    Some(with) if with.binary_search(&step).is_err() => {}
                    None if self[fed].status == Status::Skipped => {
                        open.extend(seen.insert(fed).then_some(fed))
                    }
                    _ => return true,
                }
            }
        }
        false
    }

    pub(super) fn is_outside(&self, step: StepId) -> bool {
        self[step].error.as_ref().is_some_and(|error| error.code == Code::DependencyOutsideRun)
    }
}
