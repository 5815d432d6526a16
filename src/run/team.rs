//! A coordinator's one pass: decompose, assign, run the tasks, synthesize. Its children say how far
//! it has got, and they run on the same scheduler and agent loop as the nodes.

use super::fact::*;
use super::state::Run;
use crate::config::{Id, OnTaskFailure, Role, Synthesis};
use crate::coordinator::{self, Outline, PlannedTask, Roster, Standing, Task};
use crate::digest::Digest;
use crate::failure::{Code, Failure, Result};
use crate::limits;
use crate::text::{excerpt, listing};
use std::sync::Arc;

impl Run {
    pub(super) fn tasks(&self, node: StepId) -> impl Iterator<Item = StepId> {
        self[node].children.iter().copied().filter(|&child| self[child].task().is_some())
    }

    pub(super) fn coordinate(&mut self, node: StepId) {
        let phase = self[node].children.last().map(|&child| self[child].work.clone());
        let gives_up = self.node(node).agent.coordinator.on_task_failure == OnTaskFailure::Fail;
        let outcome = match (phase, self[node].first_failed_child) {
            (Some(Work::Decompose { .. }), Some(failed)) => Err(self.cause(failed)),
            (Some(Work::Task { .. }), Some(failed)) if gives_up => Err(self.cause(failed)),
            _ if self[node].open_children > 0 => Ok(()),
            (None, _) => self.decompose(node),
            (Some(Work::Decompose { .. }), _) => {
                self.outline(node).and_then(|(outline, _)| self.assign(node, outline))
            }
            (Some(Work::Task { .. }), _) => self.synthesize(node),
            (Some(Work::Synthesis | Work::Node | Work::Delegate { .. }), _) => {
                self.deliver(node, None)
            }
        };
        if let Err(failure) = outcome {
            self.abort(node, &failure);
        }
    }

    fn cause(&self, child: StepId) -> Failure {
        let error = self[child].error.as_ref().expect("a step that did not complete has an error");
        error.within(excerpt(self.label(child), 80))
    }

    /// What the methods make of the goal, and why. It costs no call, so it is not stored.
    fn outline(&self, node: StepId) -> Result<(Outline, &'static str)> {
        let goal = self.goal_of(node)?;
        let Some(methods) = &self.node(node).methods else {
            return Ok((Outline::unplanned(), "the coordinator has no methods"));
        };
        let mut scope = self.scope_parts(node);
        scope.retain(|(name, _)| *name != "goal");
        scope.push(("goal", (*goal).into()));
        match coordinator::expand(methods, &goal, &scope)? {
            Some(outline) => Ok((outline, "a method's goal pattern matches")),
            None if self.node(node).agent.has_model() => {
                Ok((Outline::unplanned(), "no goal pattern matches, so the model plans it all"))
            }
            None => {
                let patterns =
                    listing(methods.iter().filter_map(|method| Some(method.goal.as_ref()?.text())));
                Err(Code::HtnNoPlan.because(format!("the goal matches no pattern ({patterns}), and the coordinator has no model to plan with")))
            }
        }
    }

    fn decompose(&mut self, node: StepId) -> Result<()> {
        let (outline, reason) = self.outline(node)?;
        let route = if self.node(node).methods.is_some() { Route::Htn } else { Route::Team };
        self.record(Fact::Routed { step: node, route, reason: reason.into() });
        let frontiers = outline.frontiers();
        let Some((.., first)) = frontiers.first() else { return self.assign(node, outline) };
        if !self.node(node).agent.has_model() {
            let what = excerpt(first.as_deref().unwrap_or(&self.request.goal), 80);
            return Err(Code::HtnNoPlan.because(format!(
                "no method covers `{what}`, and the coordinator has no model to plan with"
            )));
        }
        let steps = frontiers.into_iter().map(|(_, key, frontier)| NewStep {
            key: self.child_key(node, "decompose", key),
            work: Work::Decompose { frontier },
            needs: Vec::new(),
        });
        self.record(Fact::Spawned { parent: node, steps: steps.collect() });
        Ok(())
    }

    fn child_key(&self, node: StepId, kind: &str, key: Digest) -> Digest {
        Digest::of([self[node].key.bytes(), kind.as_bytes(), key.bytes()])
    }

    fn assign(&mut self, node: StepId, mut outline: Outline) -> Result<()> {
        let definition = self.definition.clone();
        let roster = Roster::of(&definition.nodes[node.0]);
        for ((at, ..), planner) in outline.frontiers().into_iter().zip(self[node].children.clone())
        {
            let plan = coordinator::read_plan(&self.payload(Some(planner)), roster)?;
            plan.warnings.into_iter().for_each(|warning| self.warn(warning));
            outline.graft(at, plan.tasks);
        }
        let mut plan = outline.flatten()?;
        let agents =
            definition.nodes.values().filter(|node| node.agent.role != Role::Coordinator).count();
        let steps = agents
            + self.state.steps.iter().filter(|step| step.task().is_some()).count()
            + plan.len();
        if steps > limits::STEPS {
            return Err(Code::StepLimit.because(format!(
                "the run would have {steps} steps; the limit is {}",
                limits::STEPS
            )));
        }
        plan.iter_mut().for_each(|planned| planned.key = self.child_key(node, "task", planned.key));
        coordinator::assign(&mut plan, roster, self)?;
        let steps =
            plan.into_iter().enumerate().map(|(at, PlannedTask { key, task, needs })| NewStep {
                key,
                work: Work::Task { id: format!("t{}", at + 1), task: Arc::new(task) },
                needs,
            });
        self.record(Fact::Spawned { parent: node, steps: steps.collect() });
        Ok(())
    }

    fn synthesize(&mut self, node: StepId) -> Result<()> {
        if let Some(failed) = self[node].first_failed_child
            && self.tasks(node).all(|task| self[task].output.is_none())
        {
            return Err(Code::AllWorkersFailed.because(format!(
                "no task completed; the first cause was {}",
                self.cause(failed)
            )));
        }
        let agent = &self.node(node).agent;
        if agent
            .coordinator
            .synthesis
            .map_or(agent.has_model(), |synthesis| synthesis == Synthesis::Model)
        {
            let key = self.child_key(node, "synthesis", Digest::default());
            self.record(Fact::Spawned {
                parent: node,
                steps: vec![NewStep { key, work: Work::Synthesis, needs: Vec::new() }],
            });
            return Ok(());
        }
        let joined = self.with_outputs(String::new(), &self.tasks(node).collect::<Vec<_>>());
        limits::check_output(joined.len())?;
        self.deliver(node, Some(Output::Text(joined.into())))
    }

    /// Ends the node with the joined outputs, or else with its synthesis.
    fn deliver(&mut self, node: StepId, joined: Option<Output>) -> Result<()> {
        if let Some(&synthesis) = self[node]
            .children
            .last()
            .filter(|&&last| joined.is_none() && self[last].output.is_none())
        {
            return Err(self.cause(synthesis));
        }
        let error = self[node].first_failed_child.map(|failed| {
            let unfinished = self.tasks(node).filter(|&task| self[task].output.is_none());
            let titles = listing(unfinished.map(|task| excerpt(self.label(task), 80)));
            Code::TasksFailed.because(format!(
                "these tasks did not complete: {titles}; the first cause was {}",
                self.cause(failed)
            ))
        });
        self.end(
            node,
            if error.is_some() { Status::Partial } else { Status::Completed },
            joined,
            error,
        );
        Ok(())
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
