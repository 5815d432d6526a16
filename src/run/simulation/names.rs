//! What a test calls a step.

use crate::run::{Run, StepId};

impl Run {
    pub(super) fn every_step(&self) -> impl Iterator<Item = StepId> + use<> {
        (0..self.state.steps.len()).map(StepId)
    }

    /// From its node down: `chief/Check the figures`, or with `by_id` `chief/t2`. A pass is its number.
    pub(super) fn path(&self, step: StepId, by_id: bool) -> String {
        let steps = std::iter::successors(Some(step), |&step| self[step].parent);
        let part = |step: StepId| match (&self[step].pass, self.task_id(step).filter(|_| by_id)) {
            (Some(pass), _) => (pass.index + 1).to_string(),
            (None, id) => id.unwrap_or(self.label(step)).to_owned(),
        };
        let mut parts: Vec<_> = steps.map(part).collect();
        parts.reverse();
        parts.join("/")
    }

    /// From the most particular name to the most general, which is its agent's.
    pub(super) fn names(&self, step: StepId) -> indexmap::IndexSet<String> {
        let task = self[step].task();
        let paths = [true, false].map(|by_id| self.path(step, by_id));
        let title = task.map(|task| task.title.clone());
        paths.into_iter().chain(title).chain([self.declared_agent(step).id.to_string()]).collect()
    }
}
