//! Breaks a goal down by methods, with no model call.

use super::outline::{Body, Outline, Part};
use super::task::{Program, Task};
use crate::config::{Command, Method, Subtask, Template, to_template_value};
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::limits;
use crate::text::excerpt;
use minijinja::Value;
use std::collections::HashMap;

/// Bounds the text of a plan, since a parameter can double at every level.
const MOST_BYTES: usize = 256 << 20;

type Bindings<'a> = Vec<(&'a str, Value)>;

/// A compound task that has yet to be broken down.
struct Pending<'a> {
    part: usize,
    method: &'a Method,
    parameters: Bindings<'a>,
    depth: usize,
}

/// `None` if no root matches the goal. `context` is `goal`, `input` and `deps`.
pub fn expand(
    methods: &[Method],
    goal: &str,
    context: &[(&'static str, Value)],
) -> Result<Option<Outline>> {
    let root = methods.iter().find_map(|method| Some((method, method.goal.as_ref()?.bind(goal)?)));
    let Some((method, bound)) = root else { return Ok(None) };
    let mut by_task = HashMap::new();
    for method in methods {
        by_task.entry(&*method.task).or_insert(method);
    }
    let mut outline = Outline::unplanned();
    let parameters = bound.into_iter().map(|(name, text)| (name, Value::from(text))).collect();
    let (mut stack, mut bytes) = (vec![Pending { part: 0, method, parameters, depth: 1 }], 0);
    let mut primitives = 0;
    while let Some(Pending { part, method, parameters, depth }) = stack.pop() {
        let limit = |what: String| {
            Err(Code::HtnLimit.because(format!("in the method for `{}`, {what}", method.task)))
        };
        if depth > limits::HTN_DEPTH {
            return limit(format!(
                "tasks nest deeper than the limit of {}; does it refer to itself without end?",
                limits::HTN_DEPTH
            ));
        }
        let scope = Value::from_pairs(context.iter().cloned().chain(parameters.iter().cloned()));
        let (first, parent, mut opened) =
            (outline.parts.len(), outline.parts[part].key, Vec::new());
        outline.parts[part].body = Body::Compound(first..first + method.subtasks.len());
        for (at, (subtask, needs)) in method.subtasks.iter().zip(method.needs()).enumerate() {
            let within = |failure: crate::failure::Failure| {
                failure.within(format_args!("in the method for `{}`", method.task))
            };
            let passed = arguments(subtask, &scope).map_err(within)?;
            bytes +=
                passed.iter().map(|(_, value)| value.as_str().map_or(0, str::len)).sum::<usize>();
            let body = match subtask.task.as_deref().map(|task| by_task.get(task)) {
                Some(Some(method)) => {
                    opened.push(Pending {
                        part: first + at,
                        method,
                        parameters: passed,
                        depth: depth + 1,
                    });
                    Body::Compound(0..0)
                }
                Some(None) => {
                    let scope =
                        Value::from_pairs(context.iter().chain(&parameters).cloned().chain(passed));
                    Body::Frontier(
                        subtask
                            .description
                            .as_ref()
                            .map(|text| text.render(&scope))
                            .transpose()
                            .map_err(within)?,
                    )
                }
                None => Body::Primitive(Box::new(primitive(subtask, &scope).map_err(within)?)),
            };
            bytes += match &body {
                Body::Primitive(task) => task.description.len() + task.title.len(),
                Body::Frontier(text) => text.as_ref().map_or(0, String::len),
                Body::Compound(_) => 0,
            };
            primitives += usize::from(!matches!(body, Body::Compound(_)));
            let name = subtask.id.as_ref().map_or(format!("#{at}"), |id| id.to_string());
            let needs = needs.iter().map(|need| first + need).collect();
            outline.parts.push(Part {
                key: Digest::of([parent.bytes(), name.as_bytes()]),
                needs,
                body,
            });
            if bytes > MOST_BYTES {
                return limit(format!(
                    "the plan's text passes the limit of {}",
                    limits::describe(MOST_BYTES)
                ));
            }
        }
        if primitives.max(outline.parts.len() - primitives) > limits::STEPS {
            return limit(format!("the plan passes the limit of {} tasks", limits::STEPS));
        }
        stack.extend(opened.into_iter().rev());
    }
    Ok(Some(outline))
}

fn arguments<'a>(subtask: &'a Subtask, scope: &Value) -> Result<Bindings<'a>> {
    fn evaluate(written: &serde_json::Value, scope: &Value) -> Result<Value> {
        use serde_json::Value as Json;
        match written {
            Json::String(text) => Template::try_from(text.clone())
                .map_err(|error| Code::TemplateError.because(error))?
                .evaluate(scope),
            Json::Array(items) => items
                .iter()
                .map(|item| evaluate(item, scope))
                .collect::<Result<Vec<_>>>()
                .map(Value::from),
            Json::Object(fields) => {
                let fields =
                    fields.iter().map(|(name, field)| Ok((name.as_str(), evaluate(field, scope)?)));
                fields.collect::<Result<Vec<_>>>().map(Value::from_pairs)
            }
            other => Ok(to_template_value(other)),
        }
    }
    subtask.with.iter().map(|(name, written)| Ok((&**name, evaluate(written, scope)?))).collect()
}

fn primitive(subtask: &Subtask, scope: &Value) -> Result<Task> {
    let arguments = subtask.command.as_ref().map(|command| command.render(scope)).transpose()?;
    let description = match (&subtask.instruction, &subtask.command) {
        (Some(instruction), _) => instruction.render(scope)?,
        (None, Some(Command::Shell(line))) => line.clone(),
        (None, _) => arguments.as_deref().unwrap_or_default().join(" "),
    };
    let title = match (&subtask.title, &subtask.id) {
        (Some(title), _) => title.render(scope)?,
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
        program: arguments.map(|arguments| Program {
            arguments,
            env: subtask.env.clone(),
            idempotent: subtask.idempotent,
        }),
        priority: subtask.priority,
        retries: subtask.retries,
        timeout: subtask.timeout,
        output_schema: subtask.output_schema.clone(),
        ..Task::default()
    })
}
