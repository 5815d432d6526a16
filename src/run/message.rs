//! The text that passes along the edges: each step's message, and the run's output.

use super::fact::{Output, Status, StepId, Work};
use super::state::Run;
use crate::config::{Template, to_template_value};
use crate::coordinator::frontier_message;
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

    /// `goal`, `input`, and as `deps` the outputs of the given nodes.
    pub(super) fn scope_over<'a>(
        &self,
        nodes: impl Iterator<Item = &'a str>,
    ) -> Vec<(&'static str, Value)> {
        let deps = nodes.map(|id| {
            let output = self
                .definition
                .nodes
                .get_index_of(id)
                .and_then(|at| self[StepId(at)].output.as_ref());
            let value = match output {
                Some(Output::Text(text)) => Value::from(without_final_newline(text)),
                Some(Output::Json(value)) => to_template_value(value),
                None => Value::from(()),
            };
            (id, value)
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
        let (node, needs) = (self[step].node, &self[step].needs[..]);
        let has_prompt = self.node(step).agent.prompt.is_some();
        let mut text = match (&self[step].work, needs) {
            (Work::Node, _) if has_prompt => self.goal_of(node)?.into_owned(),
            (Work::Node, [only]) if for_command => {
                return Ok(self.payload(Some(*only)).into_owned());
            }
            (Work::Node | Work::Decompose { frontier: None }, _) => {
                self.with_context(self.goal_of(node)?.into_owned(), node)
            }
            (Work::Decompose { frontier: Some(part) }, _) => {
                self.with_context(frontier_message(&self.goal_of(node)?, part), node)
            }
            (Work::Task { task, .. }, _) if task.program.is_some() => match needs {
                [] => self.with_context(self.goal_of(node)?.into_owned(), node),
                [only] => return Ok(self.payload(Some(*only)).into_owned()),
                several => self.with_outputs(String::new(), several),
            },
            (Work::Task { task, .. }, []) => {
                self.with_outputs(task.description.clone(), &self[node].needs)
            }
            (Work::Task { task, .. }, _) => self.with_outputs(task.description.clone(), needs),
            (Work::Delegate { task, .. }, _) => return Ok(task.to_string()),
            (Work::Synthesis, _) => {
                let mut text = String::new();
                add_section(&mut text, "Goal", &self.goal_of(node)?);
                self.with_outputs(self.with_input(text), &self.tasks(node).collect::<Vec<_>>())
            }
        };
        let takes_outside_text = needs.is_empty() || matches!(self[step].work, Work::Node);
        if let Some(missing) = self.missing(node).filter(|_| takes_outside_text && !for_command) {
            add_section(&mut text, "Missing", &missing);
        }
        Ok(text)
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
