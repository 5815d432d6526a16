//! Folds the facts of a team into its state.

use super::fact::*;
use super::state::{Run, Team};
use crate::coordinator::Task;
use std::sync::Arc;

impl Work {
    /// It works on the plan, which stands still meanwhile.
    fn is_helper(&self) -> bool {
        matches!(self, Work::Profile | Work::Decompose(_) | Work::Gate | Work::Replan { .. })
    }
}

impl Run {
    pub(super) fn change_team(&mut self, step: StepId, change: impl FnOnce(&mut Team)) {
        self[step].team.as_deref_mut().map(change);
        self.agenda.ready.push_front(step);
    }

    /// Looks again at the tasks that were kept from starting.
    pub(super) fn thaw(&mut self, team: StepId) {
        let pending: Vec<_> =
            self.tasks(team).filter(|&task| self[task].status == Status::Pending).collect();
        self.agenda.ready.extend(pending);
    }

    pub(super) fn child_spawned(&mut self, parent: StepId, child: StepId, work: &Work) {
        let Some(team) = &mut self[parent].team else { return };
        team.helpers_at_work += usize::from(work.is_helper());
        let answered = team.failures.front().copied();
        match (work, answered) {
            (Work::Task { .. }, Some(failed)) => {
                let repairs = &mut self[failed].repairs;
                *repairs = if repairs.end == 0 { child.0 } else { repairs.start }..child.0 + 1;
            }
            (Work::Synthesis, _) => team.synthesis = Some(child),
            (Work::Replan { .. }, _) => {
                (team.replanner, team.revisions) = (Some(child), team.revisions + 1)
            }
            _ => {}
        }
    }

    /// Keeps the count that `max_parallel` bounds, as a running step begins or ends.
    pub(super) fn count_running(&mut self, step: StepId, begins: bool) {
        if let (Some(_), Some(looping), Status::Running) =
            (&self[step].pass, self[step].parent, self[step].status)
        {
            let running = &mut self.flow_mut(looping).running_passes;
            *running = if begins { *running + 1 } else { *running - 1 };
        }
        let (node, counts) = (
            self[step].node,
            self[step].status == Status::Running
                && self[step].task().is_some()
                && self[step].team.is_none(),
        );
        if let Some(team) = self[node].team.as_mut().filter(|_| counts) {
            team.running_tasks =
                if begins { team.running_tasks + 1 } else { team.running_tasks - 1 };
        }
    }

    pub(super) fn child_ended(&mut self, parent: StepId, child: StepId) {
        if self[parent].team.is_none() {
            return;
        }
        let (work, may_recover) = (self[child].work.clone(), self.may_recover(parent));
        let has_failed = self[child].status == Status::Failed && !self[child].is_superseded;
        self.change_team(parent, |team| {
            team.helpers_at_work -= usize::from(work.is_helper());
            match work {
                _ if !has_failed => {}
                Work::Decompose(_) | Work::Gate => {
                    team.stopped_by = team.stopped_by.or(Some(child))
                }
                Work::Task { .. } if may_recover => team.failures.push_back(child),
                Work::Task { .. } => team.lost = team.lost.or(Some(child)),
                _ => {}
            }
        });
        if matches!(self[child].work, Work::Gate) {
            self.thaw(parent);
        }
    }

    /// Puts `order` after the team's other children.
    pub(super) fn reorder(&mut self, team: StepId, order: &[StepId]) {
        let places: std::collections::HashMap<_, _> = order.iter().zip(0..).collect();
        self[team].children.sort_by_key(|child| places.get(child).copied());
    }

    pub(super) fn handled(&mut self, step: StepId) {
        let lost =
            self.team(step).failures.front().copied().filter(|&failed| !self[failed].is_superseded);
        self.change_team(step, |team| {
            team.failures.pop_front();
            (team.replanner, team.lost) = (None, team.lost.or(lost));
        });
        self.thaw(step);
    }

    pub(super) fn revised(&mut self, step: StepId, revised: &Arc<Task>, needs: &[StepId]) {
        if let Work::Task { task, .. } = &mut self[step].work {
            *task = revised.clone();
        }
        for need in std::mem::replace(&mut self[step].needs, needs.to_vec()) {
            self[need].feeds.retain(|fed| *fed != step);
        }
        self.agenda.briefs.remove(&step);
        self.wire(step);
    }

    pub(super) fn superseded(&mut self, step: StepId, by: Option<StepId>) {
        (self[step].is_superseded, self[step].stand_in) = (true, by);
        if let Some(&failed) = self[step].parent.and_then(|team| self.team(team).failures.front()) {
            self[step].repairs = self[failed].repairs.clone();
        }
        for task in self.all_tasks(step).into_iter().chain([step]) {
            self.state.past.abandon(&self.state.steps[task.0]);
        }
        let acted = |step: StepId| {
            self[step].conversation.as_ref().is_some_and(|conversation| conversation.effects > 0)
        };
        let had_effect = acted(step) || self.all_tasks(step).into_iter().any(acted);
        if let Some((stand_in, team)) = by.zip(self[step].parent) {
            self[stand_in].follows_effect = had_effect;
            self[team].children.sort_by_key(|&child| child == stand_in);
            let after =
                self[team].children.iter().position(|&child| child == step).map_or(0, |at| at + 1);
            self[team].children[after..].rotate_right(1);
        }
        // A failure that was lost earlier may belong to the method that is now given up.
        if let Some(team) = self[step].parent.filter(|&team| self.team(team).lost == Some(step)) {
            let counts = |task: &StepId| {
                self[*task].status == Status::Failed
                    && !self[*task].is_superseded
                    && !self.team(team).failures.contains(task)
            };
            let lost = self.tasks(team).find(counts);
            self.change_team(team, |team| team.lost = lost);
        }
    }
}
