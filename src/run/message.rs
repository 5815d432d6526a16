//! The text that passes along the edges: each step's message, and the run's output.

use super::fact::{Output, Request, Route, Status, StepId, Work};
use super::state::Run;
use crate::config::{Id, Template, to_template_value};
use crate::coordinator::{Roster, prompts};
use crate::failure::Result;
use crate::limits;
use crate::text::{add_section, without_final_newline};
use minijinja::Value;
use serde_json::Value as Json;
use std::borrow::Cow;

fn as_text(value: &Json) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed)
}

impl Run {
    pub(super) fn request_scope(request: &Request) -> [(&'static str, Value); 2] {
        [("goal", Value::from(request.goal.clone())), ("input", to_template_value(&request.input))]
    }

    pub(super) fn output_value(&self, step: StepId) -> Value {
        match &self[step].output {
            Some(Output::Text(text)) => Value::from(without_final_newline(text)),
            Some(Output::Json(value)) => to_template_value(value),
            None => Value::from(()),
        }
    }

    /// `goal`, `input`, and as `deps` the outputs of the given nodes of that workflow, if they are `taken`.
    fn scope_over<'a>(
        &self,
        frame: Option<StepId>,
        ids: impl Iterator<Item = &'a Id>,
        taken: Option<&[StepId]>,
    ) -> Vec<(&'static str, Value)> {
        let (request, nodes) = (self.request_in(frame), self.graph(frame).1);
        let deps = ids.map(|id| {
            let node = nodes.get_index_of(id).map(|place| self.node_in(frame, place));
            let node =
                node.filter(|node| taken.is_none_or(|taken| taken.binary_search(node).is_ok()));
            (&**id, node.map_or(Value::from(()), |node| self.output_value(node)))
        });
        Run::request_scope(request).into_iter().chain([("deps", Value::from_pairs(deps))]).collect()
    }

    pub(super) fn scope_parts(&self, step: StepId) -> Vec<(&'static str, Value)> {
        let id = self[step].node;
        let node = &self[id];
        let (Some(pass), Some(looping)) = (&node.pass, node.parent) else {
            return self.scope_over(
                node.frame,
                self.node(step).agent.depends_on.iter(),
                node.joined.as_deref(),
            );
        };
        let last = || self.last_round(id).map_or(Value::from(()), |last| self.output_value(last));
        let own = match self.item_of(id) {
            Some(item) => [("item", to_template_value(item)), ("index", pass.index.into())],
            None => [("last", last()), ("round", (pass.index + 1).into())],
        };
        self.flow(looping).scope.iter().cloned().chain(own).collect()
    }

    pub(super) fn item_of(&self, node: StepId) -> Option<&Json> {
        self[node]
            .pass
            .as_ref()
            .filter(|_| self.node(node).agent.for_each.is_some())
            .map(|pass| &pass.item)
    }

    fn last_round(&self, node: StepId) -> Option<StepId> {
        let pass = self[node].pass.as_ref().filter(|_| self.node(node).agent.repeat.is_some())?;
        Some(self[self[node].parent?].children[pass.index.checked_sub(1)?])
    }

    pub(super) fn pass_name(&self, step: StepId) -> Option<String> {
        let number = self[step].pass.as_ref()?.index + 1;
        Some(format!("{} {number}", if self.item_of(step).is_some() { "item" } else { "round" }))
    }

    /// The dependencies whose outputs the node, or the loop that it is a pass of, is given.
    pub(super) fn inputs(&self, node: StepId) -> Vec<StepId> {
        let node = &self[self[node].parent.filter(|_| self[node].pass.is_some()).unwrap_or(node)];
        let needs = node.joined.as_ref().unwrap_or(&node.needs);
        needs.iter().copied().filter(|&need| self[need].status.delivered()).collect()
    }

    /// The one text that a command or a workflow is given whole, as in a pipe, if there is just one.
    fn piped(&self, node: StepId) -> Option<Cow<'_, str>> {
        match (self.item_of(node), self.last_round(node)) {
            (Some(item), _) => Some(as_text(item)),
            (_, Some(last)) => Some(self.payload(Some(last))),
            _ => match self.inputs(node)[..] {
                [only] => Some(self.payload(Some(only))),
                _ => None,
            },
        }
    }

    pub(super) fn scope(&self, step: StepId) -> Value {
        Value::from_pairs(self.scope_parts(step))
    }

    /// A node's rendered `prompt`, or else the run's goal.
    pub(super) fn goal_of(&self, node: StepId) -> Result<Cow<'_, str>> {
        match &self.node(node).agent.prompt {
            Some(prompt) => prompt.render(&self.scope(node)).map(Cow::Owned),
            None => Ok(Cow::Borrowed(&self.request_of(node).goal)),
        }
    }

    pub(super) fn message(&self, step: StepId, for_command: bool) -> Result<String> {
        let (node, parent) = (self[step].node, self[step].parent.unwrap_or(step));
        // The first tasks of a `for_each` get what it waited for.
        let waits = |step: &StepId| !self[*step].needs.is_empty();
        let needs = std::iter::successors(Some(step), |&step| self[step].parent)
            .take_while(|&step| step != node)
            .find(waits)
            .map_or(&[][..], |step| &self[step].needs);
        let goal = || self.goal_of(node).map(Cow::into_owned);
        let takes_whole_goal =
            || matches!(self.team(node).route, Some((Route::Single | Route::Governance, _)));
        let mut text = match (&self[step].work, needs) {
            (Work::Node, _) if self.node(step).agent.prompt.is_some() => goal()?,
            (Work::Node, _) if for_command && let Some(only) = self.piped(node) => {
                return Ok(only.into_owned());
            }
            // Its nodes add the input themselves.
            (Work::Node, _) if self.node(step).agent.workflow.is_some() => {
                self.with_inputs(goal()?, node)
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
                self.with_inputs(self.revealed(step, &task.description)?, node)
            }
            (Work::Task { task, .. }, _) => {
                self.with_outputs(self.revealed(step, &task.description)?, needs)
            }
            (Work::Delegate { task, .. }, _) => return self.revealed(step, task),
            (Work::Judge { seat, turn, .. }, _) => {
                let answer = self.conversation(parent).turns.get(*turn);
                return self.judge_message(parent, *seat, answer.map_or("", |turn| turn.text()));
            }
            (Work::Replan { failed }, _) => {
                return self.replanner_message(parent, *failed, for_command);
            }
            (Work::Gate, _) => return Ok(crate::text::json(&self.plan_file(parent, false))),
            (Work::Synthesis, _) => {
                let mut text = String::new();
                add_section(&mut text, "Goal", &goal()?);
                self.with_outputs(self.with_input(text, node), &self.results(node))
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

    pub(super) fn with_context(&self, text: String, node: StepId) -> String {
        self.with_inputs(self.with_input(text, node), node)
    }

    /// An item stands in for the dependencies, one of which may be the whole list.
    fn with_inputs(&self, mut text: String, node: StepId) -> String {
        if let Some(item) = self.item_of(node) {
            add_section(&mut text, "item", &as_text(item));
            return text;
        }
        text = self.with_outputs(text, &self.inputs(node));
        if let Some(last) = self.last_round(node) {
            add_section(&mut text, "Your last output", &self.payload(Some(last)));
        }
        text
    }

    /// Adds the run's input, if it says more than the goal does. It may hold a loop's whole list too.
    fn with_input(&self, mut text: String, node: StepId) -> String {
        let request = self.request_of(node);
        let (goal, input) = (request.goal.trim(), &request.input);
        let repeats_goal = |value: &Json| value.as_str().is_some_and(|text| text.trim() == goal);
        let adds_nothing = match input {
            Json::Null => true,
            _ if self.item_of(node).is_some() => true,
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
            add_section(&mut text, "input", &as_text(input));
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
        let partial =
            self.inputs(node).into_iter().filter(|&need| self[need].status == Status::Partial);
        let notes = partial.filter_map(|need| {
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

    pub(super) fn render_output(
        &self,
        frame: Option<StepId>,
        template: &Template,
    ) -> Result<String> {
        let text = template.render(&Value::from_pairs(self.scope_over(
            frame,
            self.graph(frame).1.keys(),
            None,
        )))?;
        limits::check_output(text.len()).map(|()| text)
    }

    /// A node is final if nothing that belongs to this run depends on it.
    pub(super) fn output_of_final_nodes(&self, frame: Option<StepId>) -> Option<Output> {
        let finals = self.nodes_in(frame).filter(|&node| {
            self[node].output.is_some() && self[node].feeds.iter().all(|&fed| self.is_outside(fed))
        });
        match finals.collect::<Vec<_>>()[..] {
            [] => None,
            [only] => self[only].output.clone(),
            ref several => Some(Output::Text(self.with_outputs(String::new(), several).into())),
        }
    }
}
