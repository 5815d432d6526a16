//! Repairs a plan when a task has failed, before its dependents are skipped.

use super::fact::*;
use super::state::{CallState, Run};
use crate::coordinator::{self, Patch, PlannedTask, Present, Roster, Task, prompts};
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::text::excerpt;
use serde_json::json;
use std::collections::HashMap;
use std::sync::Arc;

impl Run {
    /// Whether a failure among the team's tasks waits to be looked at. Declared graphs are not repaired.
    pub(super) fn may_recover(&self, team: StepId) -> bool {
        let (recovery, state) = (&self.node(team).agent.coordinator.recovery, self.team(team));
        let is_planned =
            matches!(self.route_of(team), Some(Route::Team | Route::Htn | Route::Plan));
        is_planned
            && (recovery.next_method || recovery.replanner.is_some())
            && state.revisions < recovery.max_revisions
    }

    pub(super) fn recover(&mut self, team: StepId, failed: StepId) -> Result<()> {
        if let Some(replanner) = self.team(team).replanner {
            let applied = self[replanner]
                .error
                .clone()
                .map_or_else(|| self.apply_patch(team, failed, replanner), Err);
            if let Err(failure) = applied {
                self.warn(format!(
                    "the plan was not repaired after `{}` failed: {failure}",
                    excerpt(self.label(failed), 80)
                ));
            }
        } else if self.may_recover(team) && !self[failed].is_superseded && !self.is_in_doubt(failed)
        {
            if let Some((key, method)) = self.method_to_give_up(team, failed) {
                self.record(Fact::GaveUpMethod { step: team, key, method });
                return Ok(());
            }
            if self.node(team).agent.coordinator.recovery.replanner.is_some() {
                self.spawn(team, "replan", self[failed].key, Work::Replan { failed });
                return Ok(());
            }
        }
        self.record(Fact::Handled { step: team });
        Ok(())
    }

    /// Another way to the same end could repeat what a cut-off call did, or get round a person's no.
    fn is_in_doubt(&self, task: StepId) -> bool {
        let calls = self[task].conversation.iter().flat_map(|conversation| {
            conversation.tool_calls.iter().chain([&conversation.own_call])
        });
        let was_refused = self[task].error.as_ref().is_some_and(|error| {
            matches!(error.code, Code::Rejected | Code::HookDenied | Code::PlanRejected)
        });
        was_refused
            || calls.into_iter().any(|call| matches!(call.state, CallState::Unknown(_)))
            || self[task].children.iter().any(|&child| self.is_in_doubt(child))
    }

    /// The innermost method above the failed task without which there is still a plan.
    fn method_to_give_up(&self, team: StepId, failed: StepId) -> Option<coordinator::Ban> {
        let state = self.team(team);
        if !self.node(team).agent.coordinator.recovery.next_method
            || !matches!(self.route_of(team), Some(Route::Htn))
        {
            return None;
        }
        let mut outline = self.outline(team, &state.bans).ok()?;
        self.graft_known(team, &mut outline, &mut Vec::new()).ok()?;
        let above =
            outline.methods_above(|key| self.child_key(team, "task", key) == self[failed].key);
        above
            .into_iter()
            .find(|&ban| self.outline(team, &[&state.bans[..], &[ban]].concat()).is_ok())
    }

    fn room(&self, team: StepId) -> usize {
        let added = self
            .tasks(team)
            .filter(|&task| self[task].task().is_some_and(|task| task.is_added))
            .count();
        (self.node(team).agent.coordinator.recovery.max_added_tasks as usize).saturating_sub(added)
    }

    pub(super) fn replanner_message(
        &self,
        team: StepId,
        failed: StepId,
        for_command: bool,
    ) -> Result<String> {
        let tasks = self.tasks(team).filter(|&task| !self[task].is_superseded).filter_map(|step| {
            let (task, needs) = (self[step].task()?, self[step].needs.iter().map(|&need| self.task_id(need)).collect::<Vec<_>>());
            let output = self[step].output.as_ref().map(|output| excerpt(&output.text(), 500));
            Some(json!({"id": self.task_id(step), "title": task.title, "description": task.description, "assignee": task.assignee,
                        "depends_on": needs, "status": self[step].status, "output": output}))
        });
        let situation = json!({"goal": self.goal_of(team)?, "failed": {"id": self.task_id(failed), "title": self.label(failed), "error": self[failed].error},
                               "tasks": tasks.collect::<Vec<_>>()});
        Ok(prompts::replanner_message(
            situation,
            Roster::of(self.node(team)),
            self.room(team),
            for_command,
        ))
    }

    pub(super) fn read_patch(&self, failed: StepId, reply: &str) -> Result<Patch> {
        let team = self[failed].parent.expect("a task has a team");
        let position: HashMap<_, _> = self.tasks(team).zip(0..).collect();
        let plan = self.tasks(team).filter_map(|step| {
            Some(Present {
                id: self.task_id(step)?,
                task: self[step].task()?,
                needs: self[step].needs.iter().map(|need| position[need]).collect(),
                is_unstarted: self[step].status == Status::Pending,
                is_superseded: self[step].is_superseded,
            })
        });
        coordinator::read_patch(
            reply,
            &plan.collect::<Vec<_>>(),
            position[&failed],
            self.room(team),
            Roster::of(self.node(team)),
        )
    }

    /// Whatever can fail does so before the first fact, so a patch is applied whole or not at all.
    fn apply_patch(&mut self, team: StepId, failed: StepId, replanner: StepId) -> Result<()> {
        let Patch { tasks, stand_in, warnings } =
            self.read_patch(failed, &self.payload(Some(replanner)))?;
        if tasks.is_empty() {
            return Ok(());
        }
        let (present, first) = (self.tasks(team).collect::<Vec<_>>(), self.state.steps.len());
        let step_at =
            |at: usize| present.get(at).map_or_else(|| first + at - present.len(), |step| step.0);
        let (mut changed, mut added, mut changed_steps) = (Vec::new(), Vec::new(), Vec::new());
        for (at, task, needs) in tasks {
            let needs = needs.into_iter().map(step_at).collect();
            if let Some(&step) = present.get(at) {
                changed.push(PlannedTask { key: self[step].key, task, needs, pass: 0 });
                changed_steps.push(step);
            } else {
                let key = Digest::of([self[replanner].key.bytes(), &added.len().to_le_bytes()]);
                added.push(PlannedTask {
                    key,
                    task: Task { is_added: true, ..task },
                    needs,
                    pass: 0,
                });
            }
        }
        coordinator::assign(&mut changed, Roster::of(self.node(team)), self)?;
        self.spawn_tasks(team, added)?;
        for (step, PlannedTask { task, needs, .. }) in changed_steps.into_iter().zip(changed) {
            if self[step].status == Status::Pending {
                self.record(Fact::Revised {
                    step,
                    task: Arc::new(task),
                    needs: needs.into_iter().map(StepId).collect(),
                });
            }
        }
        stand_in.into_iter().for_each(|at| {
            self.record(Fact::Superseded { step: failed, by: Some(StepId(step_at(at))) })
        });
        warnings.into_iter().for_each(|warning| self.warn(warning));
        self.gate(team);
        Ok(())
    }
}
