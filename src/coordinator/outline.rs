//! A tree of compound and primitive tasks, and its flattening into one graph.

use super::htn::Ban;
use super::task::{PlannedTask, Task};
use crate::config::Id;
use crate::digest::Digest;
use crate::failure::{Code, Result};
use indexmap::IndexSet;
use std::rc::Rc;

/// Depending on a compound task is an edge to each of its last primitives, which can multiply.
const MOST_EDGES: usize = 5_000_000;

/// The root is first, and every part comes after its parent.
pub struct Outline {
    pub(super) parts: Vec<Part>,
}

pub(super) struct Part {
    pub key: Digest,
    pub parent: usize,
    /// The siblings that it waits for.
    pub needs: Vec<usize>,
    /// Those of them whose results its `for_each` reads, by id.
    pub sources: Vec<(Id, usize)>,
    /// Each item of a `for_each` is an auction pass of its own.
    pub pass: usize,
    pub body: Body,
}

pub(super) enum Body {
    /// With its method, if there may be another to try.
    Compound(Vec<usize>, Option<usize>),
    Primitive(Box<Task>),
    Frontier(Box<Frontier>),
}

/// A task that is left to the model. With no description, it is the whole goal.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Frontier {
    pub task: Option<Id>,
    pub description: Option<String>,
    /// Those that the description names.
    pub parameters: serde_json::Map<String, serde_json::Value>,
    /// An `open` method handed it over.
    pub is_open: bool,
}

impl Outline {
    /// The whole goal, as one frontier.
    pub fn unplanned() -> Outline {
        let body = Body::Frontier(Box::default());
        Outline {
            parts: vec![Part {
                key: Digest::default(),
                parent: 0,
                needs: Vec::new(),
                sources: Vec::new(),
                pass: 0,
                body,
            }],
        }
    }

    /// Each frontier, with its position and key.
    pub fn frontiers(&self) -> Vec<(usize, Digest, Frontier)> {
        let frontiers = self.parts.iter().enumerate().filter_map(|(at, part)| match &part.body {
            Body::Frontier(frontier) => Some((at, part.key, Frontier::clone(frontier))),
            _ => None,
        });
        frontiers.collect()
    }

    /// Makes the frontier at `at` a compound task of `plan`.
    pub fn graft(&mut self, at: usize, plan: Vec<PlannedTask>) {
        let (first, key, pass) = (self.parts.len(), self.parts[at].key, self.parts[at].pass);
        self.parts[at].body = Body::Compound((first..first + plan.len()).collect(), None);
        self.parts.extend(plan.into_iter().map(|planned| Part {
            key: Digest::of([key.bytes(), planned.key.bytes()]),
            parent: at,
            needs: planned.needs.iter().map(|need| first + need).collect(),
            sources: Vec::new(),
            pass,
            body: Body::Primitive(Box::new(planned.task)),
        }));
    }

    /// The methods above the task that `is_it` picks by key, innermost first, where there may be another.
    pub fn methods_above(&self, is_it: impl Fn(Digest) -> bool) -> Vec<Ban> {
        let above =
            std::iter::successors(self.parts.iter().position(|part| is_it(part.key)), |&at| {
                (at > 0).then(|| self.parts[at].parent)
            });
        above
            .filter_map(|at| {
                if let Body::Compound(_, method) = self.parts[at].body {
                    Some((self.parts[at].key, method?))
                } else {
                    None
                }
            })
            .collect()
    }

    /// The last primitives of the given parts. A part with none stands for what it waits for.
    fn lasts(
        &self,
        parts: &[usize],
        is_needed: &[bool],
        is_empty: &[bool],
        edges: &mut usize,
    ) -> IndexSet<usize> {
        let (mut lasts, mut open): (IndexSet<_>, Vec<_>) =
            (IndexSet::new(), parts.iter().rev().copied().collect());
        while let Some(part) = open.pop().filter(|_| *edges <= MOST_EDGES) {
            *edges += 1;
            match &self.parts[part].body {
                _ if is_empty[part] => open.extend(self.parts[part].needs.iter().rev()),
                Body::Compound(children, _) => {
                    open.extend(children.iter().rev().filter(|&&child| !is_needed[child]))
                }
                _ => drop(lasts.insert(part)),
            }
        }
        lasts
    }

    /// The primitives in the order written. Each waits for the last primitives of what it, or the
    /// compound task that it opens, depends on.
    pub fn flatten(mut self) -> Result<Vec<PlannedTask>> {
        let (mut is_needed, mut is_empty) =
            (vec![false; self.parts.len()], vec![true; self.parts.len()]);
        for (at, part) in self.parts.iter().enumerate().rev() {
            part.needs.iter().for_each(|&need| is_needed[need] = true);
            is_empty[at] &= matches!(part.body, Body::Compound(..));
            is_empty[part.parent] &= is_empty[at];
        }
        let (mut primitives, mut position, mut edges) = (Vec::new(), vec![0; self.parts.len()], 0);
        let mut stack = vec![(0, Rc::new(IndexSet::new()))];
        while let Some((at, inherited)) = stack.pop().filter(|_| edges <= MOST_EDGES) {
            let part = &self.parts[at];
            if is_empty[at] {
                continue;
            }
            let lasts = Some(self.lasts(&part.needs, &is_needed, &is_empty, &mut edges))
                .filter(|lasts| !lasts.is_empty());
            let needs = lasts.map_or(inherited, Rc::new);
            if let Body::Compound(children, _) = &part.body {
                stack.extend(children.iter().rev().map(|&child| (child, needs.clone())));
                continue;
            }
            let sources = part.sources.iter().map(|(id, source)| {
                let lasts = self
                    .lasts(&[*source], &is_needed, &is_empty, &mut edges)
                    .into_iter()
                    .filter(|_| !is_empty[*source]);
                (id.clone(), lasts.filter_map(|last| needs.get_index_of(&last)).collect())
            });
            let sources = sources.collect();
            (edges, position[at]) = (edges + needs.len(), primitives.len());
            primitives.push((at, needs, sources));
        }
        if edges > MOST_EDGES {
            return Err(Code::HtnLimit.because(format!(
                "the plan has over {MOST_EDGES} dependencies; put one task between two wide ones"
            )));
        }
        let tasks = primitives.into_iter().map(|(at, needs, sources)| {
            let Part { key, pass, body, .. } = &mut self.parts[at];
            let Body::Primitive(task) = body else {
                unreachable!("every frontier is grafted first")
            };
            if let Some(deferred) = &mut task.for_each {
                deferred.sources = sources;
            }
            PlannedTask {
                key: *key,
                task: std::mem::take(task),
                needs: needs.iter().map(|&need| position[need]).collect(),
                pass: *pass,
            }
        });
        Ok(tasks.collect())
    }
}
