//! A tree of compound and primitive tasks, and its flattening into one graph.

use super::task::{PlannedTask, Task};
use crate::digest::Digest;
use crate::failure::{Code, Result};
use std::ops::Range;
use std::rc::Rc;

/// Depending on a compound task is an edge to each of its last primitives, which can multiply.
const MOST_EDGES: usize = 5_000_000;

/// The root is first, and every part comes after its parent.
pub struct Outline {
    pub(super) parts: Vec<Part>,
}

pub(super) struct Part {
    pub key: Digest,
    /// The siblings that it waits for.
    pub needs: Vec<usize>,
    pub body: Body,
}

pub(super) enum Body {
    Compound(Range<usize>),
    Primitive(Box<Task>),
    /// Left to the model. No description stands for the whole goal.
    Frontier(Option<String>),
}

impl Outline {
    /// The whole goal, as one frontier.
    pub fn unplanned() -> Outline {
        Outline {
            parts: vec![Part {
                key: Digest::default(),
                needs: Vec::new(),
                body: Body::Frontier(None),
            }],
        }
    }

    /// Each frontier's position, key and description.
    pub fn frontiers(&self) -> Vec<(usize, Digest, Option<String>)> {
        let frontiers = self.parts.iter().enumerate().filter_map(|(at, part)| match &part.body {
            Body::Frontier(description) => Some((at, part.key, description.clone())),
            _ => None,
        });
        frontiers.collect()
    }

    /// Makes the frontier at `at` a compound task of `plan`.
    pub fn graft(&mut self, at: usize, plan: Vec<PlannedTask>) {
        let (first, parent) = (self.parts.len(), self.parts[at].key);
        self.parts[at].body = Body::Compound(first..first + plan.len());
        self.parts.extend(plan.into_iter().map(|planned| Part {
            key: Digest::of([parent.bytes(), planned.key.bytes()]),
            needs: planned.needs.iter().map(|need| first + need).collect(),
            body: Body::Primitive(Box::new(planned.task)),
        }));
    }

    /// The primitives in the order written. Each waits for the last primitives of what it, or the
    /// compound task that it opens, depends on.
    pub fn flatten(mut self) -> Result<Vec<PlannedTask>> {
        let mut is_needed = vec![false; self.parts.len()];
        self.parts.iter().flat_map(|part| &part.needs).for_each(|&need| is_needed[need] = true);
        let mut edges = 0;
        let mut spend = |count: usize| {
            edges += count;
            let message = || {
                format!(
                    "the plan has over {MOST_EDGES} dependencies; put one task between two wide ones"
                )
            };
            if edges > MOST_EDGES { Err(Code::HtnLimit.because(message())) } else { Ok(()) }
        };

        let (mut primitives, mut position) = (Vec::new(), vec![0; self.parts.len()]);
        let mut stack = vec![(0, Rc::<[usize]>::from([]))];
        while let Some((at, inherited)) = stack.pop() {
            let (mut lasts, mut open) =
                (Vec::new(), self.parts[at].needs.iter().rev().copied().collect::<Vec<_>>());
            while let Some(need) = open.pop() {
                spend(1)?;
                match &self.parts[need].body {
                    Body::Compound(children) => {
                        open.extend(children.clone().rev().filter(|&child| !is_needed[child]))
                    }
                    _ => lasts.push(need),
                }
            }
            let needs = if lasts.is_empty() { inherited } else { lasts.into() };
            if let Body::Compound(children) = &self.parts[at].body {
                stack.extend(children.clone().rev().map(|child| (child, needs.clone())));
            } else {
                spend(needs.len())?;
                position[at] = primitives.len();
                primitives.push((at, needs));
            }
        }
        let tasks = primitives.into_iter().map(|(at, needs)| {
            let part = &mut self.parts[at];
            let Body::Primitive(task) = &mut part.body else {
                unreachable!("every frontier is grafted first")
            };
            PlannedTask {
                key: part.key,
                task: std::mem::take(task),
                needs: needs.iter().map(|&need| position[need]).collect(),
            }
        });
        Ok(tasks.collect())
    }
}
