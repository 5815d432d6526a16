//! Who a coordinator can give a task to.

use super::task::Task;
use crate::config::{Agent, Id, Node};
use crate::failure::{Code, Failure};
use crate::text::{excerpt, listing};
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub struct Roster<'a> {
    pub coordinator: &'a Agent,
    pub pool: &'a [Arc<Agent>],
}

/// What `worker` lacks for `task`, if anything.
pub(super) fn shortfall(worker: &Agent, task: &Task) -> Option<String> {
    let needs = &task.requires;
    if !worker.is_program() && !worker.has_model() {
        return Some("a model".into());
    }
    if let Some(tool) = needs.tools.iter().find(|tool| !worker.holds(tool)) {
        return Some(format!("the tool `{tool}`"));
    }
    let holds =
        |wanted: &String| worker.capabilities.iter().any(|held| held.eq_ignore_ascii_case(wanted));
    if let Some(capability) = needs.capabilities.iter().find(|wanted| !holds(wanted)) {
        return Some(format!("the capability `{capability}`"));
    }
    let provider =
        needs.provider.as_ref().filter(|wanted| worker.provider.as_deref() != Some(wanted));
    provider.map(|provider| format!("the provider `{provider}`"))
}

impl<'a> Roster<'a> {
    pub fn of(node: &'a Node) -> Roster<'a> {
        Roster { coordinator: &node.agent, pool: &node.pool }
    }

    pub fn worker(&self, id: &str) -> Option<&'a Arc<Agent>> {
        self.pool.iter().find(|worker| *worker.id == *id)
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = &'a Id> + use<'a> {
        self.pool.iter().map(|worker| &worker.id)
    }

    /// All that a model's plan may name: a goal's text must not be able to grant itself more.
    pub(super) fn plannable_tools(&self) -> BTreeSet<&'a str> {
        let held = self
            .pool
            .iter()
            .map(|worker| &**worker)
            .chain([self.coordinator])
            .flat_map(Agent::granted_tools);
        held.chain(&self.coordinator.coordinator.adhoc_tools).map(|tool| &**tool).collect()
    }

    pub fn may_plan(&self, tool: &str) -> bool {
        self.pool
            .iter()
            .map(|worker| &**worker)
            .chain([self.coordinator])
            .any(|agent| agent.holds(tool))
            || self
                .coordinator
                .coordinator
                .adhoc_tools
                .iter()
                .any(|grant| crate::config::covers(grant, tool))
    }

    /// An ad-hoc worker has the coordinator's model, the task's tools and no capabilities.
    pub(super) fn adhoc_can_take(&self, task: &Task) -> bool {
        let provider = task.requires.provider.as_deref();
        self.coordinator.has_model()
            && task.requires.capabilities.is_empty()
            && (provider.is_none() || provider == self.coordinator.provider.as_deref())
    }

    pub(super) fn unknown_assignee(&self, title: &str, assignee: &str) -> Failure {
        let (title, assignee, ids) =
            (excerpt(title, 80), excerpt(assignee, 80), listing(self.ids()));
        Code::InvalidAssignee.because(format!(
            "task `{title}` is assigned to `{assignee}`, who is not in the roster ({ids})"
        ))
    }

    /// Why nobody can run `task`, if that is so.
    pub(super) fn fault(&self, task: &Task) -> Option<Failure> {
        let unmet = |why: String| {
            Some(
                Code::InvalidTaskRequirements
                    .because(format!("task `{}` {why}", excerpt(&task.title, 80))),
            )
        };
        let judges = self.coordinator.judges().len();
        if let Some(quorum) = task
            .verify
            .as_ref()
            .map(|verify| verify.quorum_of(judges))
            .filter(|quorum| judges > 0 && *quorum > judges)
        {
            return unmet(format!("asks for a quorum of {quorum}, and there are {judges} judges"));
        }
        match &task.assignee {
            _ if !task.needs_worker() => None,
            Some(_) if task.adhoc && self.adhoc_can_take(task) => None,
            Some(id) => match self.worker(id) {
                None => Some(self.unknown_assignee(&task.title, id)),
                Some(worker) => unmet(format!(
                    "needs {}, which its assignee `{id}` lacks",
                    shortfall(worker, task)?
                )),
            },
            None if self.adhoc_can_take(task)
                || self.pool.iter().any(|worker| shortfall(worker, task).is_none()) =>
            {
                None
            }
            None => {
                let lacks = self.pool.iter().filter_map(|worker| {
                    Some(format!("`{}` lacks {}", worker.id, shortfall(worker, task)?))
                });
                let adhoc = match self.coordinator.has_model() {
                    true => {
                        "an ad-hoc worker has no capabilities and only the coordinator's provider"
                    }
                    false => "the coordinator has no model for an ad-hoc worker",
                };
                let reasons: Vec<_> = lacks.take(10).chain([adhoc.to_owned()]).collect();
                unmet(format!("suits nobody: {}", reasons.join("; ")))
            }
        }
    }
}
