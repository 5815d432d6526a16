//! Chooses how a coordinator goes about its goal, and makes the plans that need no planner.

use super::fact::*;
use super::state::Run;
use crate::config::{Governance, Id, Mode, Obligation, OnFailure, Point, Strategy, UnderBudget};
use crate::coordinator::{self, PlanFile, PlannedTask, Profile, Roster, Task};
use crate::digest::Digest;
use crate::failure::Result;
use crate::text::excerpt;

impl Run {
    pub(super) fn given_plan(&self, node: StepId) -> Option<&PlanFile> {
        let plan = self.request.plan.as_deref()?;
        (self.definition.planner(plan.node.as_ref()).ok()?.id == self.node(node).agent.id)
            .then_some(plan)
    }

    pub(super) fn has_gate(&self, team: StepId) -> bool {
        let agent = &self.node(team).agent;
        agent.coordinator.approve_plan
            || self.agenda.policy.hooks_for(Point::PlanReady, &agent.id, None).next().is_some()
    }

    /// The route that the team's node has taken.
    pub(super) fn route_of(&self, team: StepId) -> Option<Route> {
        self.team(self[team].node).route.as_ref().map(|(route, _)| *route)
    }

    fn mode(&self, node: StepId) -> Mode {
        self.request.mode.unwrap_or(self.node(node).agent.coordinator.mode)
    }

    /// Why governance that is only preferred is set aside, if it is.
    fn waiver(&self, node: StepId, governance: &Governance) -> Option<&'static str> {
        let degrades = governance.under_budget == Some(UnderBudget::Degrade)
            && self.definition.workflow.budget.is_declared();
        let waiver = degrades
            .then_some("the run has a budget, under which its preferred governance degrades");
        waiver
            .or((self.mode(node) == Mode::Single)
                .then_some("`mode: single` overrides the preferred governance"))
            .filter(|_| governance.intent == Obligation::Preferred)
    }

    pub(super) fn route(&mut self, step: StepId) -> Result<()> {
        let (node, mode) = (self.node(step), self.mode(step));
        let governance = node.agent.coordinator.governance.as_ref();
        let (route, reason) = match governance.map(|governance| self.waiver(step, governance)) {
            _ if self.given_plan(step).is_some() => {
                (Route::Plan, "a plan file is given".to_owned())
            }
            Some(None) => (Route::Governance, "governance is declared".into()),
            Some(Some(waiver)) => (Route::Single, waiver.into()),
            None if mode == Mode::Single => (Route::Single, "the mode is `single`".into()),
            None if node.methods.is_some() => (Route::Htn, "the coordinator has methods".into()),
            None if mode == Mode::Team => (Route::Team, "the mode is `team`".into()),
            None if node.pool.is_empty() => {
                (Route::Team, "there is no pooled worker to give it to".into())
            }
            None if self.definition.only_plans || self.has_gate(step) => {
                (Route::Team, "a plan is to be looked at".into())
            }
            None => match coordinator::why_not_simple(&self.goal_of(step)?) {
                Some(why) => (Route::Team, format!("the goal {why}")),
                None => match self.second_opinion(step)? {
                    Some(choice) => choice,
                    None => return Ok(()),
                },
            },
        };
        self.record(Fact::Routed { step, route, reason });
        Ok(())
    }

    /// The route for a goal that the rules find simple. `None` until the profiler has answered.
    fn second_opinion(&mut self, node: StepId) -> Result<Option<(Route, String)>> {
        let routing = &self.node(node).agent.coordinator.routing;
        if routing.strategy == Strategy::Rules {
            return Ok(Some((Route::Single, "the goal is simple".into())));
        }
        let Some(&profiler) = self[node].children.first() else {
            self.spawn(node, "profile", Digest::default(), Work::Profile);
            return Ok(None);
        };
        let profile = self[profiler]
            .error
            .clone()
            .map_or_else(|| Profile::read(&self.payload(Some(profiler))), Err);
        Ok(Some(match profile {
            Err(failure) if routing.on_failure == OnFailure::Fail => {
                return Err(failure.within("the profiler"));
            }
            Err(failure) => (
                Route::Single,
                format!("the goal is simple, and the profiler failed with {}", failure.code),
            ),
            Ok(profile) => match profile.need_for_team(Roster::of(self.node(node)), |worker| {
                self.definition.changer(worker)
            })? {
                Some(need) => (Route::Team, need),
                None => (
                    Route::Single,
                    "the goal is simple, and the profiler is not sure of any need for a team"
                        .into(),
                ),
            },
        }))
    }

    /// The whole goal as one task. It stands in for the synthesis, so it takes what binds that.
    pub(super) fn single_plan(&self, node: StepId) -> Result<Vec<PlannedTask>> {
        let (roster, goal) = (Roster::of(self.node(node)), self.goal_of(node)?);
        let mut task =
            Task { title: excerpt(&goal, 80), description: goal.into_owned(), ..Task::default() };
        (task.output_schema, task.verify) = (
            roster.coordinator.output_schema.clone(),
            roster.coordinator.verify().cloned().map(Box::new),
        );
        let key = Digest::of(["single"]);
        let earlier = self
            .state
            .past
            .task(self.child_key(node, "task", key))
            .filter(|earlier| earlier.description == task.description);
        let kept = earlier
            .and_then(|earlier| roster.worker(earlier.assignee.as_ref()?))
            .map(|worker| &worker.id);
        task.assignee = kept.or_else(|| coordinator::best_for_goal(&task, roster, self)).cloned();
        Ok(vec![PlannedTask { key, task, needs: Vec::new(), pass: 0 }])
    }

    /// One task for each role, with the goal as it is: the same graph whatever the goal says.
    pub(super) fn governed_plan(&self, node: StepId) -> Result<Vec<PlannedTask>> {
        let (goal, governance) =
            (self.goal_of(node)?, self.node(node).agent.coordinator.governance.iter());
        let tasks = governance
            .flat_map(|governance| governance.roles.iter().map(move |role| (governance, role)))
            .map(|(Governance { roles, order, .. }, role)| {
                let before = order
                    .windows(2)
                    .find(|pair| pair[1] == *role)
                    .and_then(|pair| roles.iter().position(|role| *role == pair[0]));
                let task = Task {
                    title: role.to_string(),
                    description: goal.to_string(),
                    assignee: Some(role.clone()),
                    ..Task::default()
                };
                PlannedTask {
                    key: Digest::of(["role", role]),
                    task,
                    needs: before.into_iter().collect(),
                    pass: 0,
                }
            });
        Ok(tasks.collect())
    }

    /// For a node that declares governance and has ended: whether every role completed, in order.
    pub(super) fn governance(&self, node: StepId) -> Option<&'static str> {
        let governance = self
            .node(node)
            .agent
            .coordinator
            .governance
            .as_ref()
            .filter(|_| self[node].status.has_ended())?;
        if self[node].team.as_ref().is_some_and(|team| team.is_single())
            && self.mode(node) != Mode::Single
        {
            return Some("degraded");
        }
        let done_by = |task: StepId, role: &Id| {
            self[task].output.is_some()
                && self[task].task().is_some_and(|task| task.assignee.as_ref() == Some(role))
        };
        let all_took_part =
            governance.roles.iter().all(|role| self.tasks(node).any(|task| done_by(task, role)));
        let follows = |pair: &[Id]| {
            self.tasks(node).any(|task| {
                done_by(task, &pair[1])
                    && self[task].needs.iter().any(|&need| done_by(need, &pair[0]))
            })
        };
        Some(if all_took_part && governance.order.windows(2).all(follows) {
            "satisfied"
        } else {
            "unsatisfied"
        })
    }
}
