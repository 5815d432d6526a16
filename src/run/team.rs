//! A coordinator's one pass: route, plan, run the tasks, synthesize. Its children run on the same
//! scheduler and agent loop as the nodes. A `for_each` that is expanded at run time is a team too.

use super::fact::*;
use super::state::{Run, Team};
use crate::config::OnTaskFailure;
use crate::digest::Digest;
use crate::failure::{Code, Failure, Result};
use crate::limits;
use crate::text::{excerpt, listing};
use serde_json::json;
use std::collections::HashSet;
use std::sync::Arc;

impl Run {
    pub(super) fn team(&self, step: StepId) -> &Team {
        self[step].team.as_deref().expect("a step that has started is a team or has a conversation")
    }

    /// The team's own tasks.
    pub(super) fn tasks(&self, team: StepId) -> impl DoubleEndedIterator<Item = StepId> {
        self[team].children.iter().copied().filter(|&child| self[child].task().is_some())
    }

    /// Those, each followed by the tasks that it was expanded to.
    pub(super) fn all_tasks(&self, team: StepId) -> Vec<StepId> {
        self.tasks(team).flat_map(|task| [task].into_iter().chain(self.all_tasks(task))).collect()
    }

    /// What synthesis is told of: each result, and each failure that nothing has made up for.
    pub(super) fn results(&self, node: StepId) -> Vec<StepId> {
        let mut tasks = self.all_tasks(node);
        tasks.retain(|&task| self.tasks(task).next().is_none());
        let print =
            |task: StepId| self[task].conversation.as_ref().map(|conversation| conversation.print);
        let taken_over: HashSet<_> = tasks
            .iter()
            .filter(|&&task| self.is_reused(task) && !self.is_superseded(task))
            .map(|&task| print(task))
            .collect();
        tasks.retain(|&task| {
            !self.is_superseded(task)
                || (self[task].output.is_some() && !taken_over.contains(&print(task)))
        });
        tasks
    }

    fn is_superseded(&self, task: StepId) -> bool {
        std::iter::successors(Some(task), |&step| self[step].parent)
            .any(|step| self[step].is_superseded)
    }

    /// While a plan is being made, gated or repaired, none of its tasks starts or is skipped.
    pub(super) fn is_frozen(&self, team: StepId) -> bool {
        let team = self.team(team);
        team.must_plan
            || team.helpers_at_work > 0
            || !team.failures.is_empty()
            || self.definition.only_plans
    }

    pub(super) fn coordinate(&mut self, step: StepId) {
        let gives_up = self.node(step).agent.coordinator.on_task_failure == OnTaskFailure::Fail;
        let team = self.team(step);
        let outcome = match (
            team.stopped_by.or(team.lost.filter(|_| gives_up)),
            team.failures.front(),
            team.synthesis,
        ) {
            (Some(failed), ..) => Err(self.cause(failed)),
            _ if team.helpers_at_work > 0 => Ok(()),
            _ if team.route.is_none() && self[step].is_node() => self.route(step),
            _ if team.must_plan => self.plan(step),
            (_, Some(&failed), _) => self.recover(step, failed),
            _ if self.definition.only_plans => return self.end_with_plan(step),
            _ if self[step].open_children > 0 => Ok(()),
            _ if !self[step].is_node() => self.gather(step),
            (.., None) => self.synthesize(step),
            (.., Some(synthesis)) => self.deliver(
                step,
                self[synthesis].error.as_ref().map_or(Ok(None), |_| Err(self.cause(synthesis))),
            ),
        };
        if let Err(failure) = outcome {
            self.abort(step, &failure);
        }
    }

    pub(super) fn cause(&self, child: StepId) -> Failure {
        let error = self[child].error.as_ref().expect("a step that did not complete has an error");
        error.within(
            self.pass_name(child).unwrap_or_else(|| excerpt(self.label(child), 200).to_string()),
        )
    }

    pub(super) fn child_key(&self, team: StepId, kind: &str, key: Digest) -> Digest {
        Digest::of([self[team].key.bytes(), kind.as_bytes(), key.bytes()])
    }

    /// Gives `parent` one more child, which waits for nothing.
    pub(super) fn spawn(&mut self, parent: StepId, kind: &str, key: Digest, work: Work) {
        let step = NewStep { key: self.child_key(parent, kind, key), work, needs: Vec::new() };
        self.record(Fact::Spawned { parent, steps: vec![step] });
    }

    fn end_with_plan(&mut self, node: StepId) {
        // As text: a tree of 100,000 tasks would be built again by everything that passes it on.
        let plan = Output::Text(crate::text::json(&self.plan_file(node, true)).into());
        self.abort_children(node, &Code::NotRun.because("the run was only to plan"));
        self.end(node, Status::Completed, Some(plan), None);
    }

    /// A `for_each` gives the outputs of its last tasks as a list, in order.
    fn gather(&mut self, team: StepId) -> Result<()> {
        if let Some(failed) = self.team(team).lost {
            return Err(self.cause(failed));
        }
        let outputs = self
            .tasks(team)
            .filter(|&task| {
                !self[task].is_superseded
                    && self[task].feeds.iter().all(|&fed| self[fed].is_superseded)
            })
            .map(|task| json!(self[task].output));
        let output = Output::Json(Arc::new(outputs.collect()));
        limits::check_output(output.text().len())?;
        self.end(team, Status::Completed, Some(output), None);
        Ok(())
    }

    fn synthesize(&mut self, node: StepId) -> Result<()> {
        let (team, results) = (self.team(node), self.results(node));
        if let Some(failed) =
            team.lost.filter(|_| results.iter().all(|&task| self[task].output.is_none()))
        {
            return Err(Code::AllWorkersFailed.because(format!(
                "no task completed; the first cause was {}",
                self.cause(failed)
            )));
        }
        if team.is_single() {
            return self
                .deliver(node, Ok(results.last().and_then(|&task| self[task].output.clone())));
        }
        if self.node(node).agent.synthesizes() && !results.is_empty() {
            self.spawn(node, "synthesis", Digest::default(), Work::Synthesis);
            return Ok(());
        }
        let joined = self.with_outputs(String::new(), &results);
        self.deliver(
            node,
            limits::check_output(joined.len()).map(|()| Some(Output::Text(joined.into()))),
        )
    }

    /// Ends the node with `output`, or else with that of its synthesis.
    fn deliver(&mut self, node: StepId, output: Result<Option<Output>>) -> Result<()> {
        let output = output?;
        let error = self.team(node).lost.map(|failed| {
            let unfinished =
                self.results(node).into_iter().filter(|&task| self[task].output.is_none());
            let titles = listing(unfinished.map(|task| excerpt(self.label(task), 80)));
            Code::TasksFailed.because(format!(
                "these tasks did not complete: {titles}; the first cause was {}",
                self.cause(failed)
            ))
        });
        self.end(
            node,
            if error.is_some() { Status::Partial } else { Status::Completed },
            output,
            error,
        );
        Ok(())
    }
}
