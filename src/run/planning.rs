//! Turns a team's plan into steps: at first, and again after a change of method.

use super::fact::*;
use super::state::Run;
use crate::config::Id;
use crate::coordinator::{
    self, Ban, FiledTask, Frontier, Outline, PlanFile, PlannedTask, Roster, Standing, Task, learn,
};
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::graph;
use crate::text::{excerpt, listing};
use minijinja::Value;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

impl Run {
    /// What the methods make of the team's goal. It costs no call, so it is not stored.
    pub(super) fn outline(&self, team: StepId, bans: &[Ban]) -> Result<Outline> {
        let (node, goal) = (self.node(team), self.goal_of(self[team].node)?);
        let mut context = self.scope_parts(team);
        context.retain(|(name, _)| *name != "goal");
        context.push(("goal", (*goal).into()));
        if let Some(deferred) = self[team].task().and_then(|task| task.for_each.as_deref()) {
            let output = |at: &usize| {
                self[team].needs.get(*at).map_or(Value::from(()), |&need| self.output_value(need))
            };
            let siblings = deferred.sources.iter().map(|(id, lasts)| {
                (
                    &**id,
                    if let [only] = &lasts[..] {
                        output(only)
                    } else {
                        lasts.iter().map(output).collect()
                    },
                )
            });
            for (_, deps) in context.iter_mut().filter(|(name, _)| *name == "deps") {
                let own = deps
                    .try_iter()
                    .into_iter()
                    .flatten()
                    .map(|id| (id.clone(), deps.get_item(&id).unwrap_or_default()));
                *deps = Value::from_pairs(
                    own.chain(siblings.clone().map(|(id, value)| (id.into(), value))),
                );
            }
            return coordinator::expand_deferred(
                &node.methods.clone().unwrap_or_default(),
                deferred,
                &context,
                bans,
            );
        }
        let Some(methods) = &node.methods else { return Ok(Outline::unplanned()) };
        let explain = |mut failure: crate::failure::Failure| {
            if failure.code == Code::TemplateError && failure.message.contains("`deps.") {
                failure.message += "; `deps` holds the node's dependencies, and only `for_each` sees a sibling: a task is handed the results that it depends on";
            }
            failure
        };
        match coordinator::expand(methods, &goal, &context, bans).map_err(explain)? {
            Some(outline) => Ok(outline),
            None if node.agent.has_model() => Ok(Outline::unplanned()),
            None => {
                let patterns =
                    listing(methods.iter().filter_map(|method| Some(method.goal.as_ref()?.text())));
                Err(Code::HtnNoPlan.because(format!("the goal matches no pattern ({patterns}), and the coordinator has no model to plan with")))
            }
        }
    }

    pub(super) fn plan(&mut self, team: StepId) -> Result<()> {
        let (node, route) =
            (self.node(team), self.team(team).route.as_ref().map(|(route, _)| *route));
        let (plan, is_news) = match (route, self.given_plan(team)) {
            (Some(Route::Plan), Some(file)) => {
                (file.plan(Roster::of(node), node.methods.as_deref())?, true)
            }
            (Some(Route::Governance), _) => (self.governed_plan(team)?, true),
            (Some(Route::Single), _) => (self.single_plan(team)?, true),
            _ => {
                let mut outline = self.outline(team, &self.team(team).bans)?;
                // What a gate has passed covers the items of a `for_each`, but not what a model adds to them.
                let is_news = route.is_some()
                    || !self.team(team).bans.is_empty()
                    || !outline.frontiers().is_empty();
                if !self.fill_frontiers(team, &mut outline)? {
                    return Ok(());
                }
                (outline.flatten()?, is_news)
            }
        };
        let order = Some(self.adopt_plan(team, plan)?).filter(|order| !order.is_sorted());
        self.record(Fact::Planned { step: team, order: order.unwrap_or_default() });
        if is_news {
            self.gate(team);
        }
        Ok(())
    }

    pub(super) fn gate(&mut self, team: StepId) {
        if self.has_gate(team) {
            self.spawn(team, "gate", Digest::default(), Work::Gate);
        }
    }

    /// Grafts in the plans that the model has made. Gives the frontiers that are left.
    pub(super) fn graft_known(
        &self,
        team: StepId,
        outline: &mut Outline,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<(Digest, Frontier)>> {
        let planners: HashMap<_, _> =
            self[team].children.iter().map(|&child| (self[child].key, child)).collect();
        let mut left = Vec::new();
        for (at, key, frontier) in outline.frontiers() {
            let key = self.child_key(team, "decompose", key);
            let Some(&planner) = planners.get(&key) else {
                left.push((key, frontier));
                continue;
            };
            let plan =
                coordinator::read_plan(&self.payload(Some(planner)), Roster::of(self.node(team)))?;
            warnings.extend(plan.warnings);
            outline.graft(at, plan.tasks);
        }
        Ok(left)
    }

    /// Whether the outline is whole. If not, the model is asked for all that it lacks at once.
    fn fill_frontiers(&mut self, team: StepId, outline: &mut Outline) -> Result<bool> {
        let mut warnings = Vec::new();
        let left = self.graft_known(team, outline, &mut warnings)?;
        warnings.into_iter().for_each(|warning| self.warn(warning));
        let Some((_, first)) = left.first() else { return Ok(true) };
        if !self.node(team).agent.has_model() {
            let what =
                excerpt(first.description.as_deref().unwrap_or(&self.request_of(team).goal), 80);
            return Err(Code::HtnNoPlan.because(format!(
                "no method covers `{what}`, and the coordinator has no model to plan with"
            )));
        }
        let steps = left.into_iter().map(|(key, frontier)| NewStep {
            key,
            work: Work::Decompose(Arc::new(frontier)),
            needs: Vec::new(),
        });
        self.record(Fact::Spawned { parent: team, steps: steps.collect() });
        Ok(false)
    }

    /// Spawns the tasks that are new. Of those that the team already has, what has begun is left
    /// alone, and the rest is rewired or dropped. Gives the plan's steps.
    fn adopt_plan(&mut self, team: StepId, mut plan: Vec<PlannedTask>) -> Result<Vec<StepId>> {
        plan.iter_mut().for_each(|planned| planned.key = self.child_key(team, "task", planned.key));
        let keys: HashSet<_> = plan.iter().map(|planned| planned.key).collect();
        let (kept, dropped): (Vec<_>, Vec<_>) =
            self.tasks(team).partition(|&task| keys.contains(&self[task].key));
        let latest = |task: StepId| {
            std::iter::successors(Some(task), |&task| self[task].stand_in).last().unwrap_or(task)
        };
        let kept: HashMap<_, _> =
            kept.into_iter().map(|task| (self[task].key, latest(task))).collect();
        // Another method's task that has begun serves for the same work on the same inputs in this one.
        let begun = dropped
            .iter()
            .filter(|&&task| matches!(self[task].status, Status::Completed | Status::Running));
        let mut twins: HashMap<_, _> = begun
            .filter_map(|&task| {
                Some(((self[task].task()?.essence(), self[task].needs.clone()), task))
            })
            .collect();

        let (mut ids, mut next) = (vec![None; plan.len()], self.state.steps.len()..);
        let needs: Vec<_> = plan.iter().map(|planned| planned.needs.clone()).collect();
        // Twins are found from the first tasks on, since each needs its inputs to be twins too.
        for at in if twins.is_empty() {
            (0..plan.len()).collect()
        } else {
            graph::dependencies_first(&needs)
        } {
            let twin = || {
                let inputs = needs[at].iter().map(|&need| ids[need]).collect::<Option<_>>()?;
                twins.remove(&(plan[at].task.essence(), inputs))
            };
            ids[at] = kept
                .get(&plan[at].key)
                .copied()
                .or_else(|| (!dropped.is_empty()).then(twin).flatten());
        }
        let ids: Vec<_> = ids
            .into_iter()
            .map(|id| id.unwrap_or_else(|| StepId(next.next().unwrap_or_default())))
            .collect();
        let placed = plan.into_iter().zip(&ids).map(|(planned, &id)| {
            (
                id,
                PlannedTask {
                    needs: planned.needs.iter().map(|&need| ids[need].0).collect(),
                    ..planned
                },
            )
        });
        let (old, new): (Vec<_>, Vec<_>) =
            placed.partition(|(id, _)| id.0 < self.state.steps.len());
        self.spawn_tasks(team, new.into_iter().map(|(_, planned)| planned).collect())?;
        for (step, planned) in old {
            let needs: Vec<_> = planned.needs.into_iter().map(StepId).collect();
            if let Some(task) = self[step].task().filter(|task| {
                !task.is_added && self[step].status == Status::Pending && self[step].needs != needs
            }) {
                self.record(Fact::Revised {
                    step,
                    task: Arc::new(Task { for_each: planned.task.for_each, ..task.clone() }),
                    needs,
                });
            }
        }
        let in_plan: HashSet<_> = ids.iter().copied().collect();
        for step in dropped {
            if !in_plan.contains(&step)
                && !self[step].is_superseded
                && self[step].task().is_some_and(|task| !task.is_added)
            {
                self.record(Fact::Superseded { step, by: None });
                if self[step].status == Status::Pending {
                    self.abort(step, &Code::NotRun.because("its method was given up"));
                }
            }
        }
        Ok(ids)
    }

    /// Assigns `plan`, whose keys are final and whose needs are steps, and adds it to the team's tasks.
    pub(super) fn spawn_tasks(&mut self, team: StepId, mut plan: Vec<PlannedTask>) -> Result<()> {
        self.check_room_for(plan.len())?;
        coordinator::assign(&mut plan, Roster::of(self.node(team)), self)?;
        let prefix = self.task_id(team).map_or("t".to_owned(), |id| format!("{id}."));
        let id = |number| {
            if self.team(team).is_single() && number == 1 {
                "short-circuit".into()
            } else {
                format!("{prefix}{number}")
            }
        };
        let steps = (self.tasks(team).count() + 1..).zip(plan).map(
            |(number, PlannedTask { key, task, needs, .. })| NewStep {
                key,
                work: Work::Task { id: id(number), task: Arc::new(task) },
                needs: needs.into_iter().map(StepId).collect(),
            },
        );
        self.record(Fact::Spawned { parent: team, steps: steps.collect() });
        Ok(())
    }

    /// Bids change with spending, and are no part of what a gate passes.
    pub(super) fn plan_file(&self, team: StepId, with_bids: bool) -> PlanFile {
        let tasks = self
            .tasks(team)
            .filter(|&task| !self[task].is_superseded || self[task].output.is_some())
            .filter_map(|step| {
                let needs = self[step]
                    .needs
                    .iter()
                    .filter_map(|&need| self.task_id(need))
                    .map(str::to_owned);
                Some(FiledTask::new(
                    self.task_id(step)?,
                    self[step].task()?,
                    needs.collect(),
                    with_bids,
                ))
            });
        PlanFile {
            node: Some(self.node(team).agent.id.clone()),
            target: Some(self.request.target.clone()),
            goal: Some(self.request.goal.to_string()),
            route: self.route_of(team).map(|route| route.to_string()),
            tasks: tasks.collect(),
        }
    }

    /// The model's decompositions, as a methods file.
    pub fn learn(&self) -> Result<String> {
        if self.state.status != Status::Completed || self.definition.only_plans {
            return Err(Code::Conflict.because(format!(
                "run {} has not carried its plan out in full, so that plan has not proved itself",
                self.id
            )));
        }
        let (mut methods, mut seen) = (String::new(), HashSet::new());
        for step in (0..self.state.steps.len()).map(StepId) {
            let (Work::Decompose(frontier), node) = (&self[step].work, self[step].node) else {
                continue;
            };
            if seen.insert((frontier.task.as_ref(), frontier.task.is_none().then_some(node))) {
                let plan =
                    coordinator::read_plan(&self.payload(Some(step)), Roster::of(self.node(step)))?;
                methods += &learn::method(&self.goal_of(node)?, frontier, &plan.tasks);
            }
        }
        if methods.is_empty() {
            return Err(Code::Conflict.because(format!(
                "no model broke anything down in run {}, so there is nothing to learn",
                self.id
            )));
        }
        Ok(format!(
            "# Learned from run {}. Review it: a task may still say what held only for that run.\nmethods:\n{methods}",
            self.id
        ))
    }
}

impl Standing for Run {
    fn tokens_spent_by(&self, worker: &Id) -> u64 {
        self.state.ledger.spent_by(worker)
    }

    fn earlier(&self, planned: &PlannedTask) -> Option<&Task> {
        let same = |earlier: &&Task| {
            earlier.description == planned.task.description
                && earlier.requires == planned.task.requires
        };
        self.state.past.task(planned.key).filter(same)
    }
}
