//! The text that passes along the edges: each step's message, and the run's output.

use super::fact::{Output, Route, Status, StepId, Work};
use super::state::Run;
use crate::config::{Template, to_template_value};
use crate::coordinator::{Roster, prompts};
use crate::failure::{Code, Result};
use crate::limits;
use crate::text::{add_section, without_final_newline};
use minijinja::Value;
use serde_json::Value as Json;
use std::borrow::Cow;

impl Run {
    pub(super) fn request_scope(&self) -> [(&'static str, Value); 2] {
        [
            ("goal", Value::from(self.request.goal.clone())),
            ("input", to_template_value(&self.request.input)),
        ]
    }

    pub(super) fn output_value(&self, step: StepId) -> Value {
        match &self[step].output {
            Some(Output::Text(text)) => Value::from(without_final_newline(text)),
            Some(Output::Json(value)) => to_template_value(value),
            None => Value::from(()),
        }
    }

    /// `goal`, `input`, and as `deps` the outputs of the given nodes.
    pub(super) fn scope_over<'a>(
        &self,
        nodes: impl Iterator<Item = &'a str>,
    ) -> Vec<(&'static str, Value)> {
        let deps = nodes.map(|id| {
            (
                id,
                self.definition
                    .nodes
                    .get_index_of(id)
                    .map_or(Value::from(()), |at| self.output_value(StepId(at))),
            )
        });
        self.request_scope().into_iter().chain([("deps", Value::from_pairs(deps))]).collect()
    }

    pub(super) fn scope_parts(&self, step: StepId) -> Vec<(&'static str, Value)> {
        self.scope_over(self.node(step).agent.depends_on.iter().map(|id| &**id))
    }

    pub(super) fn scope(&self, step: StepId) -> Value {
        Value::from_pairs(self.scope_parts(step))
    }

    /// A node's rendered `prompt`, or else the run's goal.
    pub(super) fn goal_of(&self, node: StepId) -> Result<Cow<'_, str>> {
        match &self.node(node).agent.prompt {
            Some(prompt) => prompt.render(&self.scope(node)).map(Cow::Owned),
            None => Ok(Cow::Borrowed(&self.request.goal)),
        }
    }

    pub(super) fn message(&self, step: StepId, for_command: bool) -> Result<String> {
        let (node, parent) = (self[step].node, self[step].parent.unwrap_or(step));
        // The first tasks of a `for_each` get what it waited for.
        let waits = |step: &StepId| self[*step].parent.is_some() && !self[*step].needs.is_empty();
        let needs = std::iter::successors(Some(step), |&step| self[step].parent)
            .find(waits)
            .map_or(&[][..], |step| &self[step].needs);
        let goal = || self.goal_of(node).map(Cow::into_owned);
        let takes_whole_goal =
            || matches!(self.team(node).route, Some((Route::Single | Route::Governance, _)));
        let mut text = match (&self[step].work, needs) {
            (Work::Node, _) if self.node(step).agent.prompt.is_some() => goal()?,
            (Work::Node, _) if for_command && let [only] = self[node].needs[..] => {
                return Ok(self.payload(Some(only)).into_owned());
            }
            (Work::Node | Work::Profile, _) => self.with_context(goal()?, node),
            (Work::Decompose(frontier), _) => {
                let part = frontier
                    .description
                    .as_ref()
                    .map_or_else(goal, |part| Ok(prompts::frontier_message(&goal()?, part)))?;
                self.with_outputs(self.with_context(part, node), needs)
            }
            (Work::Task { task, .. }, _) if task.program.is_some() => match needs {
                [] => self.with_context(goal()?, node),
                [only] => return Ok(self.payload(Some(*only)).into_owned()),
                several => self.with_outputs(String::new(), several),
            },
            (Work::Task { .. }, _) if takes_whole_goal() => {
                self.with_outputs(self.with_context(goal()?, node), needs)
            }
            (Work::Task { task, .. }, []) => {
                self.with_outputs(self.revealed(step, &task.description)?, &self[node].needs)
            }
            (Work::Task { task, .. }, _) => {
                self.with_outputs(self.revealed(step, &task.description)?, needs)
            }
            (Work::Delegate { task, .. }, _) => return self.revealed(step, task),
            (Work::Judge { seat, turn, .. }, _) => {
                return self.judge_message(
                    parent,
                    *seat,
                    self.conversation(parent).turns[*turn].text(),
                );
            }
            (Work::Replan { failed }, _) => {
                return self.replanner_message(parent, *failed, for_command);
            }
            (Work::Gate, _) => return Ok(crate::text::json(&self.plan_file(parent, false))),
            (Work::Synthesis, _) => {
                let mut text = String::new();
                add_section(&mut text, "Goal", &goal()?);
                self.with_outputs(self.with_input(text), &self.results(node))
            }
        };
        if let Some(missing) = self.missing(node).filter(|_| needs.is_empty() && !for_command) {
            add_section(&mut text, "Missing", &missing);
        }
        Ok(text)
    }

    /// With `reveal_context`, the goal, the roster and the worker's own id come first.
    fn revealed(&self, step: StepId, task: &str) -> Result<String> {
        let roster = Roster::of(self.node(step));
        if !roster.coordinator.coordinator.reveal_context {
            return Ok(task.to_owned());
        }
        Ok(prompts::with_team(
            task,
            &self.goal_of(self[step].node)?,
            roster,
            &self.performer(step).id,
        ))
    }

    fn with_context(&self, text: String, node: StepId) -> String {
        self.with_outputs(self.with_input(text), &self[node].needs)
    }

    /// Adds the run's input, if it says more than the goal does.
    fn with_input(&self, mut text: String) -> String {
        let (goal, input) = (self.request.goal.trim(), &self.request.input);
        let repeats_goal = |value: &Json| value.as_str().is_some_and(|text| text.trim() == goal);
        let adds_nothing = match input {
            Json::Null => true,
            Json::Object(fields)
                if fields.iter().all(|(name, value)| name == "goal" && repeats_goal(value)) =>
            {
                true
            }
            _ => {
                repeats_goal(input)
                    || serde_json::from_str::<Json>(goal).is_ok_and(|parsed| parsed == *input)
            }
        };
        if !adds_nothing {
            add_section(
                &mut text,
                "input",
                &input.as_str().map_or_else(|| input.to_string(), str::to_owned),
            );
        }
        text
    }

    /// Adds each step's output, or why it has none, under its name.
    pub(super) fn with_outputs(&self, mut text: String, steps: &[StepId]) -> String {
        for &step in steps {
            match (&self[step].output, &self[step].error) {
                (Some(output), _) => add_section(&mut text, self.label(step), &output.text()),
                (None, Some(error)) => add_section(
                    &mut text,
                    &format!("{} ({})", self.label(step), self[step].status),
                    &error.message,
                ),
                (None, None) => {}
            }
        }
        text
    }

    /// What the node's partial dependencies lack.
    pub(super) fn missing(&self, node: StepId) -> Option<String> {
        let partial = self[node].needs.iter().filter(|&&need| self[need].status == Status::Partial);
        let notes = partial.filter_map(|&need| {
            Some(format!(
                "`{}` is partial: {}",
                self.label(need),
                self[need].error.as_ref()?.message
            ))
        });
        Some(notes.collect::<Vec<_>>().join("\n")).filter(|notes| !notes.is_empty())
    }

    /// A step's output as text, or with no step the run's.
    pub(super) fn payload(&self, step: Option<StepId>) -> Cow<'_, str> {
        step.map_or(&self.state.output, |step| &self[step].output)
            .as_ref()
            .map(Output::text)
            .unwrap_or_default()
    }

    pub(super) fn render_output(&self, template: &Template) -> Result<String> {
        let text = template.render(&Value::from_pairs(
            self.scope_over(self.definition.nodes.keys().map(|id| &**id)),
        ))?;
        limits::check_output(text.len()).map(|()| text)
    }

    /// A node is final if nothing that belongs to this run depends on it.
    pub(super) fn output_of_final_nodes(&self) -> Option<Output> {
        let is_outside = |&step: &StepId| {
            self[step].error.as_ref().is_some_and(|error| error.code == Code::DependencyOutsideRun)
        };
        let finals = self
            .nodes()
            .filter(|&node| self[node].output.is_some() && self[node].feeds.iter().all(is_outside));
        match finals.collect::<Vec<_>>()[..] {
            [] => None,
            [only] => self[only].output.clone(),
            ref several => Some(Output::Text(self.with_outputs(String::new(), several).into())),
        }
    }
}
