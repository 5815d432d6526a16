//! Turns the choices of a search into an outline. What can wait for the search to succeed, waits.

use super::code::{Library, SubtaskCode};
use super::facts::{Facts, Scope};
use super::search::check_bytes;
use crate::config::{Command, CompiledTemplate, Method, Subtask};
use crate::coordinator::outline::{self, Frontier, Outline, Part};
use crate::coordinator::task::{Deferred, Program, Task};
use crate::digest::Digest;
use crate::failure::Result;
use crate::text::excerpt;
use serde_json::{Map, Value as Json, json};
use std::sync::Arc;

/// The root is first, and the rest follow in the order written.
pub(super) struct Node<'a> {
    pub parent: usize,
    /// The root has none.
    pub origin: Option<&'a SubtaskCode<'a>>,
    pub item: Option<usize>,
    pub body: Body,
}

pub(super) enum Body {
    /// `rank` counts the methods of the same task before this one.
    Method {
        method: usize,
        rank: usize,
        has_next: bool,
    },
    /// The items of a `for_each`, or nothing at all.
    Items,
    Task(Box<Task>),
    Unrendered(Arc<Scope>),
    Frontier(Box<Frontier>),
}

impl Body {
    pub fn bytes(&self) -> usize {
        match self {
            Body::Task(task) => task.title.len() + task.description.len(),
            Body::Frontier(frontier) => frontier.description.as_ref().map_or(0, String::len),
            _ => 0,
        }
    }
}

impl Node<'_> {
    /// Each method's subtasks have keys of their own, so one method's task is never taken for another's.
    pub fn key_under(&self, parent_key: Digest, parent: &Node) -> Digest {
        let name = self.origin.filter(|_| self.item.is_none()).map_or("", |code| &code.name);
        let number = match parent.body {
            Body::Method { rank, .. } => rank,
            _ => self.item.unwrap_or(0),
        };
        Digest::of([parent_key.bytes(), name.as_bytes(), &(number as u64).to_le_bytes()])
    }
}

fn parameters(scope: &Scope) -> Map<String, Json> {
    scope.parameters.iter().map(|(name, value)| (name.to_string(), json!(value))).collect()
}

/// `open` is the method that hands its task to the model, if one does.
pub(super) fn frontier(
    origin: Option<&SubtaskCode>,
    open: Option<&Method>,
    scope: &Arc<Scope>,
) -> Result<Body> {
    let task = origin.and_then(|code| code.source.task.clone());
    let own = open
        .and_then(|method| method.description.as_deref())
        .map(CompiledTemplate::new)
        .transpose()?;
    let mut parameters = parameters(scope);
    let description = match origin.and_then(|code| code.text.as_ref()).or(own.as_ref()) {
        Some(text) => {
            let names = text.names();
            parameters.retain(|name, _| names.contains(name));
            Some(text.render(&scope.value())?)
        }
        None => task.as_ref().map(|task| format!("{task} {}", json!(parameters))),
    };
    Ok(Body::Frontier(Box::new(Frontier {
        task,
        description,
        parameters,
        is_open: open.is_some(),
    })))
}

pub(super) fn deferred(code: &SubtaskCode, scope: &Scope, facts: &Arc<Facts>) -> Body {
    let subtask = Subtask { depends_on: Vec::new(), ..code.source.clone() };
    let description =
        format!("For each of {}", code.for_each.as_ref().map_or("", |items| items.source()));
    let state = json!(minijinja::Value::from_dyn_object(facts.clone()));
    let for_each = Some(Box::new(Deferred {
        subtask,
        parameters: parameters(scope),
        state,
        sources: Default::default(),
    }));
    Body::Task(Box::new(Task {
        title: code.source.id.as_deref().unwrap_or(&description).to_owned(),
        description,
        for_each,
        ..Task::default()
    }))
}

pub(super) fn task(code: &SubtaskCode, scope: &Arc<Scope>) -> Result<Task> {
    let (subtask, scope) = (code.source, scope.value());
    let arguments = match &subtask.command {
        Some(shell @ Command::Shell(_)) => Some(shell.render(&scope)?),
        Some(Command::Arguments(_)) => {
            Some(code.arguments.iter().map(|word| word.render(&scope)).collect::<Result<_>>()?)
        }
        None => None,
    };
    let description = match (&code.text, &subtask.command) {
        (Some(instruction), _) => instruction.render(&scope)?,
        (None, Some(Command::Shell(line))) => line.clone(),
        (None, _) => arguments.as_deref().unwrap_or_default().join(" "),
    };
    let title = match (&code.title, &subtask.id) {
        (Some(title), _) => title.render(&scope)?,
        (None, Some(id)) => id.to_string(),
        (None, None) => excerpt(&description, 200),
    };
    let mut requires = subtask.requires.clone();
    requires.tools.extend(subtask.tools.iter().map(|tool| tool.to_string()));
    Ok(Task {
        title,
        description,
        requires,
        assignee: subtask.assignee.clone(),
        program: arguments.map(|arguments| {
            Box::new(Program {
                arguments,
                env: subtask.env.clone(),
                idempotent: subtask.idempotent,
            })
        }),
        priority: subtask.priority,
        retries: subtask.retries,
        timeout: subtask.timeout,
        output_schema: subtask.output_schema.clone(),
        verify: subtask.verify.0.clone().map(Box::new),
        ..Task::default()
    })
}

pub(super) fn outline(library: &Library, nodes: Vec<Node>) -> Result<Outline> {
    let mut children = vec![Vec::new(); nodes.len()];
    let mut keys = vec![Digest::default(); nodes.len()];
    for (at, node) in nodes.iter().enumerate().skip(1) {
        children[node.parent].push(at);
        keys[at] = node.key_under(keys[node.parent], &nodes[node.parent]);
    }
    let (mut parts, mut bytes) = (Vec::<Part>::with_capacity(nodes.len()), 0);
    let mut within = Vec::with_capacity(nodes.len());
    for (at, Node { parent, origin, item, mut body }) in nodes.into_iter().enumerate() {
        within.push(if let Body::Method { method, .. } = body {
            method
        } else {
            within.get(parent).copied().unwrap_or(0)
        });
        if let (Body::Unrendered(scope), Some(code)) = (&body, origin) {
            let place = &library.methods[within[at]].source.task;
            body =
                Body::Task(Box::new(task(code, scope).map_err(|failure| {
                    failure.within(format_args!("in the method for `{place}`"))
                })?));
        }
        bytes += body.bytes();
        check_bytes(bytes)?;
        // Items wait for nothing themselves: their `for_each` does.
        let (code, siblings) = (origin.filter(|_| item.is_none()), &children[parent]);
        parts.push(Part {
            key: keys[at],
            parent,
            needs: code.iter().flat_map(|code| &code.needs).map(|&need| siblings[need]).collect(),
            sources: code
                .iter()
                .flat_map(|code| &code.sources)
                .map(|&(id, need)| (id.clone(), siblings[need]))
                .collect(),
            pass: if item.is_some() {
                at
            } else {
                parts.get(parent).map_or(0, |parent| parent.pass)
            },
            body: match body {
                Body::Method { method, has_next, .. } => {
                    outline::Body::Compound(children[at].clone(), has_next.then_some(method))
                }
                Body::Items | Body::Unrendered(_) => {
                    outline::Body::Compound(children[at].clone(), None)
                }
                Body::Task(task) => outline::Body::Primitive(task),
                Body::Frontier(frontier) => outline::Body::Frontier(frontier),
            },
        });
    }
    Ok(Outline { parts })
}
