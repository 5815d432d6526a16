//! Nodes that do no work of their own: `for_each`, `repeat`, `workflow` and `wait_for`.
//!
//! A loop's passes and a workflow's nodes are its children, and are nodes in their own right: the one
//! scheduler runs them, in the same journal and under the same budget.

use super::fact::*;
use super::state::{Flow, Run};
use crate::config::{Expression, Id, Millis, Repeat, Role, WaitFor};
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::limits;
use crate::text::{Text, excerpt, without_final_newline};
use minijinja::value::ValueKind;
use serde_json::{Value, json};
use std::sync::Arc;

impl Run {
    pub(super) fn is_loop(&self, step: StepId) -> bool {
        let agent = &self.node(step).agent;
        self[step].is_declared() && (agent.for_each.is_some() || agent.repeat.is_some())
    }

    pub(super) fn is_flow(&self, step: StepId) -> bool {
        let agent = &self.node(step).agent;
        self[step].is_node()
            && (agent.workflow.is_some() || agent.wait_for.is_some() || self.is_loop(step))
    }

    pub(super) fn has_conversation(&self, step: StepId) -> bool {
        let is_team = match &self[step].work {
            Work::Node => self.node(step).agent.role == Role::Coordinator,
            Work::Task { task, .. } => task.for_each.is_some(),
            _ => false,
        };
        !is_team && !self.is_flow(step)
    }

    pub(super) fn flow(&self, step: StepId) -> &Flow {
        self[step].flow.as_deref().expect("a loop, workflow or wait that has started has a flow")
    }

    pub(super) fn steer(&mut self, step: StepId) {
        if self[step].open_children > 0 {
            return;
        }
        let (agent, is_loop) = (self.node(step).agent.clone(), self.is_loop(step));
        let outcome = match (&agent.for_each, &agent.repeat, &agent.workflow, &agent.wait_for) {
            (Some(list), ..) if is_loop => self.go_through(step, list),
            (_, Some(repeat), ..) if is_loop => self.go_round(step, repeat),
            (_, _, Some(workflow), _) => self.go_into(step, workflow),
            (.., Some(wait)) => self.go_to_sleep(step, wait),
            _ => Ok(()),
        };
        if let Err(failure) = outcome {
            self.fail(step, failure);
        }
    }

    pub(super) fn check_room_for(&self, more: usize) -> Result<()> {
        match self.state.counted_steps.saturating_add(more) {
            ..=limits::STEPS => Ok(()),
            steps => Err(Code::StepLimit.because(format!(
                "the run would have {steps} steps; the limit is {}",
                limits::STEPS
            ))),
        }
    }

    /// The run's own coordinators, and those who plan and judge for them, grow only with what is counted.
    pub(super) fn counts_against_limit(&self, step: StepId) -> bool {
        match self[step].work {
            Work::Node => {
                self[step].parent.is_some() || self.node(step).agent.role != Role::Coordinator
            }
            Work::Task { .. } | Work::Delegate { .. } => true,
            _ => false,
        }
    }

    pub(super) fn items_of(&self, step: StepId, list: &Expression) -> Result<Vec<Value>> {
        let value = list.evaluate_leaving_text(&self.scope(step))?;
        let items = match value.as_str() {
            Some(text) => {
                // A list is counted before it is made.
                let counted = serde_json::from_str::<Vec<serde::de::IgnoredAny>>(text);
                self.check_room_for(counted.map_or(0, |items| items.len()))?;
                serde_json::from_str(text).ok()
            }
            None if matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable) => {
                self.check_room_for(value.len().unwrap_or(0))?;
                serde_json::to_value(&value).and_then(serde_json::from_value).ok()
            }
            None => None,
        };
        let items: Vec<Value> = items.ok_or_else(|| {
            let source = excerpt(list.source(), 80);
            Code::TemplateError
                .because(format!("`for_each` needs a list, and `{source}` is {}", value.kind()))
        })?;
        items.iter().try_for_each(|item| limits::check_depth("an item", item))?;
        self.check_room_for(items.len()).map(|()| items)
    }

    fn go_through(&mut self, step: StepId, list: &Expression) -> Result<()> {
        if self[step].children.is_empty() {
            let items = self.items_of(step, list)?;
            if !items.is_empty() {
                self.record(Fact::Iterated { step, items });
                return Ok(());
            }
        }
        let passes = &self[step].children;
        let cause = self.first_cause(passes.iter().copied());
        if let Some(failed) = cause.filter(|&cause| !self[cause].status.delivered()) {
            return Err(self.cause(failed));
        }
        let outputs = passes.iter().map(|&pass| match &self[pass].output {
            Some(Output::Text(text)) => without_final_newline(text).into(),
            output => json!(output),
        });
        let outputs: Value = outputs.collect();
        limits::check_depth("the output", &outputs)?;
        let output = Output::Json(Arc::new(outputs));
        limits::check_output(output.text().len())?;
        let status = cause.map_or(Status::Completed, |_| Status::Partial);
        self.end(step, status, Some(output), cause.map(|cause| self.cause(cause)));
        Ok(())
    }

    fn go_round(&mut self, step: StepId, Repeat { until, max }: &Repeat) -> Result<()> {
        if let Some(&last) = self[step].children.last() {
            if !self[last].status.delivered() {
                return Err(self.cause(last));
            }
            let rounds = self[step].children.len();
            let mut scope = self.flow(step).scope.clone();
            scope.extend([("output", self.output_value(last)), ("round", rounds.into())]);
            let scope = minijinja::Value::from_pairs(scope);
            let holds = until.as_ref().map(|until| until.holds(&scope)).transpose()?;
            if holds == Some(true) || rounds >= max.get() as usize {
                let error = match holds {
                    Some(false) => Some(
                        Code::RepeatLimit
                            .because(format!("`until` was still false after {max} rounds")),
                    ),
                    _ => self
                        .first_cause(self[step].children.iter().copied())
                        .map(|round| self.cause(round)),
                };
                let status = if error.is_some() { Status::Partial } else { Status::Completed };
                self.end(step, status, self[last].output.clone(), error);
                return Ok(());
            }
        }
        self.check_room_for(1)?;
        self.record(Fact::Iterated { step, items: vec![Value::Null] });
        Ok(())
    }

    fn go_into(&mut self, step: StepId, id: &Id) -> Result<()> {
        if self.flow(step).request.is_some() {
            let is_passed_over = |node: &StepId| {
                self[*node].error.as_ref().is_some_and(|error| error.code == Code::ConditionFalse)
            };
            if self[step].is_declared() && self[step].children.iter().all(is_passed_over) {
                let reason = Code::ConditionFalse
                    .because(format!("every node of `{id}` was skipped by a `when`"));
                self.end(step, Status::Skipped, None, Some(reason));
                return Ok(());
            }
            let (status, output, error) = self.verdict(Some(step));
            let output = output.or_else(|| self.output_of_final_nodes(Some(step)));
            self.end(step, status, output.filter(|_| status.delivered()), error);
            if status == Status::Completed {
                self.emit(Some(step), "workflow", self.graph(Some(step)).0.emits.clone());
            }
            return Ok(());
        }
        let frames = std::iter::successors(Some(step), |&inner| self[inner].frame);
        if frames.count() > limits::WORKFLOW_DEPTH {
            return Err(Code::StepLimit.because(format!(
                "workflows are nested more than {} deep",
                limits::WORKFLOW_DEPTH
            )));
        }
        let (graph, goal) = (&self.definition.inner[id], self.message(step, true)?);
        let fields = serde_json::from_str(&goal).ok().filter(Value::is_object);
        let input = fields
            .or_else(|| self.item_of(step).cloned())
            .unwrap_or_else(|| self.request_of(step).input.clone());
        limits::check_depth("the input", &input)?;
        graph.workflow.check_input(&input)?;
        self.check_room_for(graph.nodes.len())?;
        let request =
            Request { target: id.clone(), goal: goal.into(), input, ..Request::default() };
        self.record(Fact::Entered { step, request: Arc::new(request) });
        Ok(())
    }

    fn go_to_sleep(&mut self, step: StepId, wait: &WaitFor) -> Result<()> {
        if self.flow(step).wait.is_none() {
            let scope = self.scope(step);
            let values =
                wait.matching.values().map(|value| value.render(&scope)).collect::<Result<_>>()?;
            let cue = wait.topic().cue(values);
            match self.kept_event(step).filter(|(kept, _)| *kept == cue).cloned() {
                Some((_, event)) => self.end(step, Status::Completed, Some(event), None),
                None => self.record(Fact::Awaited { step, cue }),
            }
        }
        Ok(())
    }

    /// The cue that `step` waits or waited for, and how many events with it its node has claimed before.
    pub fn wait_of(&self, step: StepId) -> Option<(Digest, usize)> {
        self.state.steps.get(step.0)?.flow.as_ref()?.wait
    }

    /// The steps that wait for an event.
    pub fn sleepers(&self) -> Vec<StepId> {
        let steps = if self.state.sleepers > 0 { self.state.steps.len() } else { 0 };
        (0..steps).map(StepId).filter(|&step| self.is_asleep(step)).collect()
    }

    pub(super) fn is_asleep(&self, step: StepId) -> bool {
        self.wait_of(step).is_some() && self[step].status == Status::Running
    }

    pub(super) fn hear(&mut self, step: StepId, payload: Text, at: Millis) {
        if self.is_asleep(step) && self[step].deadline.is_none_or(|deadline| at <= deadline) {
            let output = limits::read_json(&payload)
                .map_or(Output::Text(payload), |value| Output::Json(Arc::new(value)));
            self.end(step, Status::Completed, Some(output), None);
        }
    }
}
