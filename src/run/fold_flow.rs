//! Folds the facts of loops, inner workflows and waits into the state.

use super::fact::*;
use super::state::{Flow, Pass, Run, Step};

use crate::digest::Digest;
use crate::text;
use serde_json::Value;
use std::collections::HashMap;
use std::sync::Arc;

impl Run {
    pub(super) fn flow_mut(&mut self, step: StepId) -> &mut Flow {
        self[step].flow.get_or_insert_default()
    }

    /// The nodes of the run, or of the workflow that the step `frame` is, as its next steps.
    pub(super) fn lay_out(&self, frame: Option<StepId>) -> Vec<Step> {
        let (first, (workflow, nodes)) = (self.state.steps.len(), self.graph(frame));
        let steps = nodes.iter().enumerate().map(|(at, (id, node))| {
            let is_entry = workflow.entry_point.as_ref() == Some(id);
            let needs = node
                .agent
                .depends_on
                .iter()
                .filter(|_| !is_entry)
                .filter_map(|id| nodes.get_index_of(id));
            let (own, needs) = (Digest::of([&**id]), needs.map(|at| StepId(first + at)).collect());
            let key = frame.map_or(own, |frame| self.child_key(frame, "node", own));
            Step {
                frame,
                place: at,
                ..Step::new(key, Work::Node, StepId(first + at), frame, needs)
            }
        });
        steps.collect()
    }

    pub(super) fn entered(&mut self, step: StepId, request: &Arc<Request>) {
        let graph = self
            .definition
            .inner
            .get_index_of(&request.target)
            .expect("a definition holds its inner workflows");
        let flow = self.flow_mut(step);
        flow.print = Digest::of([&*request.goal, &text::json(&request.input)]);
        (flow.graph, flow.request) = (graph, Some(request.clone()));
        self.adopt(step, self.lay_out(Some(step)));
    }

    pub(super) fn iterated(&mut self, step: StepId, items: &[Value]) {
        if self[step].children.is_empty() {
            self.flow_mut(step).scope = self.scope_parts(step);
        }
        // An item is known by its value, so that its work is kept when the list around it changes.
        let (first, before, mut seen) =
            (self.state.steps.len(), self[step].children.len(), HashMap::new());
        let passes = items.iter().enumerate().map(|(at, item)| {
            let value = Digest::of([text::json(item)]);
            let count: &mut usize = seen.entry(value).or_insert(before);
            *count += 1;
            let key = self.child_key(step, &count.to_string(), value);
            Step {
                frame: self[step].frame,
                place: self[step].place,
                pass: Some(Box::new(Pass { index: before + at, item: item.clone() })),
                ..Step::new(key, Work::Node, StepId(first + at), Some(step), Vec::new())
            }
        });
        let passes = passes.collect();
        self.adopt(step, passes);
    }

    pub(super) fn awaited(&mut self, step: StepId, cue: Digest) {
        // A loop's passes take a cue's events in turn, and each keeps its own in a later attempt.
        let path = std::iter::successors(Some(step), |&inner| self[inner].frame);
        let line =
            Digest::of(path.map(|step| self.node(step).agent.id.as_bytes()).chain([cue.bytes()]));
        let key = self[step].key;
        let claims = self.state.claims.entry(line).or_default();
        self.flow_mut(step).wait = Some((cue, claims.insert_full(key).0));
        self.state.sleepers += 1;
    }
}
