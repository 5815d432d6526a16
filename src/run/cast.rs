//! Which agent performs a step, on which model, and within which limits.

use super::fact::{StepId, Work};
use super::state::Run;
use crate::config::{Agent, Builtin, Duration, Id, Match, Phase};
use crate::coordinator::{Roster, Task, prompts};
use std::sync::Arc;

/// A goal that seems simple should not wait long to be told so.
const PROFILING: Duration = Duration(60_000);

impl Run {
    /// The declared agent behind a step. For an ad-hoc worker, a `command` task and the coordinator's
    /// own steps, that is the coordinator.
    pub(super) fn declared_agent(&self, step: StepId) -> &Arc<Agent> {
        let node = self.node(step);
        let named = match &self[step].work {
            Work::Task { task, .. } if !task.adhoc => task.assignee.as_ref(),
            Work::Delegate { agent, .. } | Work::Judge { agent, .. } => Some(agent),
            Work::Profile => node.agent.coordinator.routing.profiler.as_ref(),
            Work::Replan { .. } => node.agent.coordinator.recovery.replanner.as_ref(),
            _ => None,
        };
        named
            .and_then(|id| node.pool.iter().chain(&node.helpers).find(|agent| agent.id == *id))
            .unwrap_or(&node.agent)
    }

    pub(super) fn retries(&self, step: StepId) -> Option<u32> {
        let task = self[step].task();
        let declared =
            self.declared_agent(step).retries.filter(|_| task.is_none_or(Task::needs_worker));
        if matches!(self[step].work, Work::Profile) {
            Some(0)
        } else {
            task.and_then(|task| task.retries).or(declared)
        }
    }

    pub(super) fn timeout(&self, step: StepId) -> Option<Duration> {
        let (agent, node) = (self.declared_agent(step), &self.node(step).agent);
        // A coordinator's timeout covers its node as a whole.
        let own = agent.timeout.filter(|_| self[step].is_declared() || agent.id != node.id);
        match &self[step].work {
            Work::Node if !self.is_loop(step) => {
                let inner = node
                    .workflow
                    .as_ref()
                    .and_then(|id| self.definition.inner[id].workflow.timeout);
                let wait = node.wait_for.as_ref().and_then(|wait| wait.timeout);
                [own, inner, wait].into_iter().flatten().min_by_key(|limit| limit.0)
            }
            Work::Profile => node.coordinator.routing.timeout.or(own).or(Some(PROFILING)),
            Work::Task { task, .. } => task.timeout.or(own),
            _ => own,
        }
    }

    pub(super) fn phase(&self, step: StepId) -> Option<Phase> {
        Some(match self[step].work {
            Work::Node | Work::Gate | Work::Profile => return None,
            Work::Decompose(_) | Work::Replan { .. } => Phase::Coordinator,
            Work::Synthesis => Phase::Synthesis,
            Work::Task { .. } if self.team(self[step].node).is_single() => Phase::ShortCircuit,
            Work::Task { .. } => Phase::Worker,
            Work::Delegate { .. } => Phase::Delegated,
            Work::Judge { .. } => Phase::Judge,
        })
    }

    /// The agent as this step has it.
    pub(super) fn performer(&self, step: StepId) -> Arc<Agent> {
        let (roster, task, phase) =
            (Roster::of(self.node(step)), self[step].task(), self.phase(step));
        let mut agent = match task {
            Some(task) if task.adhoc => Arc::new(adhoc_worker(roster, task)),
            _ => self.declared_agent(step).clone(),
        };
        let settings = &roster.coordinator.coordinator;
        let applies = |Match { phase: wanted, agent: id, priority }: &Match| {
            phase.is_some()
                && wanted.is_none_or(|wanted| Some(wanted) == phase)
                && id.as_ref().is_none_or(|id| *id == agent.id)
                && priority
                    .is_none_or(|priority| task.is_some_and(|task| task.priority == priority))
        };
        let mut routed = settings
            .model_routing
            .iter()
            .find(|rule| applies(&rule.matching))
            .map(|rule| (rule.provider.clone(), Some(rule.model.clone())));
        if matches!(self[step].work, Work::Profile) {
            routed = Some((settings.routing.provider.clone(), settings.routing.model.clone()));
            let profiler = Arc::make_mut(&mut agent);
            (profiler.tools, profiler.memory, profiler.max_turns) =
                (Vec::new(), None, Some(std::num::NonZeroU32::MIN));
        }
        if let Some((provider, model)) = routed.filter(|_| !agent.is_program()) {
            let agent = Arc::make_mut(&mut agent);
            (agent.provider, agent.model) =
                (provider.or(agent.provider.take()), model.or(agent.model.take()));
        }
        if agent.delegates()
            && matches!(phase, Some(Phase::ShortCircuit | Phase::Judge | Phase::Coordinator))
        {
            Arc::make_mut(&mut agent)
                .disallowed_tools
                .push(Id::known(Builtin::DelegateToAgent.name()));
        }
        agent
    }
}

/// The coordinator's model, with exactly the task's tools.
fn adhoc_worker(Roster { coordinator, pool }: Roster, task: &Task) -> Agent {
    let team = pool.iter().map(|worker| &**worker).chain([coordinator]);
    let is_named = |id: &Id| task.requires.tools.iter().any(|tool| **tool == **id);
    Agent {
        id: task.assignee.clone().unwrap_or_default(),
        provider: coordinator.provider.clone(),
        model: coordinator.model.clone(),
        sampling: coordinator.sampling.clone(),
        fallback: coordinator.fallback.clone(),
        memory: coordinator.memory.clone(),
        cwd: coordinator.cwd.clone(),
        shell_command: coordinator.shell_command.clone(),
        // A server that is held in part is not granted whole by naming it in a plan.
        disallowed_tools: team
            .flat_map(|agent| &agent.disallowed_tools)
            .filter(|id| id.contains('.') && !is_named(id))
            .cloned()
            .collect(),
        context: coordinator.context,
        loop_detection: coordinator.loop_detection,
        sandbox: coordinator.sandbox,

        call_timeout: coordinator.call_timeout,
        system_prompt: Some(prompts::adhoc_prompt().into()),
        tools: task.requires.tools.iter().filter_map(|tool| Id::of_tool(tool)).collect(),
        ..Agent::default()
    }
}
