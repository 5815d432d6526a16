//! Checks the methods of one file or folder against each other.

use super::diagnostic::{Cursor, Diagnostic};
use super::methods::{GoalPattern, Method, Subtask};
use super::template::{Scope, Template};
use super::values::{Command, Id};
use crate::graph;
use crate::text::suggestion;
use indexmap::IndexMap;
use serde_json::{Map, Value};
use std::collections::{BTreeSet, HashMap};

/// By task, the names that may be bound when it is reached from a root.
fn parameters(methods: &[Method]) -> HashMap<&str, BTreeSet<&str>> {
    let mut known: HashMap<&str, BTreeSet<&str>> = HashMap::new();
    let mut by_task: HashMap<&str, Vec<&Method>> = HashMap::new();
    for method in methods {
        by_task.entry(&method.task).or_default().push(method);
        if let Some(pattern) = &method.goal {
            known
                .entry(&method.task)
                .or_default()
                .extend(GoalPattern::names(pattern).chain(["goal", "input", "deps", "state"]));
        }
    }
    let mut open: Vec<_> = known.keys().copied().collect();
    while let Some(caller) = open.pop() {
        for subtask in by_task.get(caller).into_iter().flatten().flat_map(|method| &method.subtasks)
        {
            let Some(task) = subtask.task.as_deref() else { continue };
            let passed: Vec<_> = known[caller]
                .iter()
                .copied()
                .chain(subtask.with.keys().map(|name| &**name))
                .chain(subtask.for_each.iter().map(|_| "item"))
                .collect();
            let names = known.entry(task).or_default();
            let before = names.len();
            names.extend(passed);
            open.extend((names.len() > before).then_some(task));
        }
    }
    known
}

pub(super) fn check(methods: &[Method], errors: &mut Vec<Diagnostic>) {
    let (parameters, tasks) =
        (parameters(methods), methods.iter().map(|method| &*method.task).collect::<BTreeSet<_>>());
    for method in methods {
        // What a method that no root leads to would be passed is not known.
        let (names, at) = (
            parameters.get(&*method.task).map(|names| names.iter().copied().collect::<Vec<_>>()),
            method.place.at(),
        );
        check_order(method, errors);
        if let Some(names) = &names {
            method.when.iter().for_each(|when| when.check(names, at.key("when"), errors));
            check_effects(&method.sets, names, at.key("sets"), errors);
            method.description.iter().filter(|_| method.open).for_each(|text| {
                check_value(&text.as_str().into(), names, at.key("description"), errors)
            });
        }
        for (subtask, at) in method.placed_subtasks() {
            if check_keys(at, errors)
                && let Some(names) = &names
            {
                check_templates(subtask, at, names, errors);
            }
            if let Some(task) = subtask
                .task
                .as_deref()
                .filter(|task| !tasks.contains(task) && subtask.description.is_none())
            {
                let error = at.key("task").error(format!("no method for the task `{task}`"));
                errors.push(error.help(format!(
                    "{} (a `description` would leave it to the model)",
                    suggestion(task, tasks.iter().copied())
                )));
            }
        }
    }
}

fn check_order(method: &Method, errors: &mut Vec<Diagnostic>) {
    let at = method.place.at().key("subtasks");
    if method.open && !method.subtasks.is_empty() {
        errors.push(
            at.error("an `open` method leaves its subtasks to the model")
                .help("keep one of the two"),
        );
    } else if !method.open && !method.place.at().has("subtasks") {
        errors.push(
            at.error("missing key `subtasks`")
                .help("list them, or write `subtasks: []` if there is nothing to do"),
        );
    }
    let mut ids: IndexMap<&str, Cursor> = IndexMap::new();
    for (subtask, at) in method.placed_subtasks() {
        if let Some(id) = &subtask.id
            && let Some(first) = ids.insert(id, at.key("id"))
        {
            let error = at.key("id").error(format!("duplicate subtask id `{id}`"));
            errors.push(error.also(first.location()).help("rename one of the two"));
        }
    }
    for (subtask, at) in method.placed_subtasks() {
        for id in subtask.depends_on.iter().filter(|id| !ids.contains_key(&***id)) {
            errors.push(at.key("depends_on").item(id).location().unknown(
                "subtask",
                id,
                ids.keys().copied(),
            ));
        }
    }
    for cycle in graph::cycles(&method.needs()) {
        let name = |&index: &usize| {
            method.subtasks[index].id.as_ref().map_or(format!("#{}", index + 1), Id::to_string)
        };
        let path: Vec<_> = cycle.iter().map(name).collect();
        let error = at.nth(cycle[0]).error(format!("subtasks form a cycle: {}", path.join(" → ")));
        errors.push(error.help("remove one of these dependencies"));
    }
}

/// Whether it is clear what kind of subtask this is.
fn check_keys(at: Cursor, errors: &mut Vec<Diagnostic>) -> bool {
    let kinds: Vec<_> = ["task", "do", "command"].into_iter().filter(|kind| at.has(kind)).collect();
    // With none of them, it only tests or changes the state.
    let kinds =
        if kinds.is_empty() && (at.has("when") || at.has("sets")) { vec!["sets"] } else { kinds };
    let [kind] = kinds[..] else {
        let error = at.error("a subtask needs exactly one of `task`, `do` and `command`");
        errors.push(
            error.help("`do` is a worker's prompt, `command` a program, and `task` names a method"),
        );
        return false;
    };
    let owners: [(&[&str], &[&str]); 4] = [
        (&["task"], &["with", "description"]),
        (&["do"], &["assignee", "tools", "requires"]),
        (&["command"], &["env", "idempotent"]),
        (
            &["do", "command"],
            &["title", "verify", "priority", "retries", "timeout", "output_schema"],
        ),
    ];
    let foreign =
        owners.iter().filter(|(kinds, _)| !kinds.contains(&kind)).flat_map(|(_, keys)| *keys);
    for key in foreign.filter(|key| at.has(key)) {
        errors.push(
            at.key(key).error(format!("`{key}` has no effect beside `{kind}`")).help("remove it"),
        );
    }

    true
}

fn check_templates(subtask: &Subtask, at: Cursor, names: &[&str], errors: &mut Vec<Diagnostic>) {
    subtask.for_each.iter().for_each(|items| items.check(names, at.key("for_each"), errors));
    let mut names: Vec<_> =
        names.iter().copied().chain(subtask.for_each.iter().map(|_| "item")).collect();
    let scope = Scope { names: &names, deps: None };
    subtask.when.iter().for_each(|when| when.check(&names, at.key("when"), errors));
    check_effects(&subtask.sets, &names, at.key("sets"), errors);
    for (key, template) in [("do", &subtask.instruction), ("title", &subtask.title)] {
        template.iter().for_each(|template| template.check(&scope, at.key(key), errors));
    }
    for (template, at) in
        subtask.command.iter().flat_map(Command::templates).zip(at.key("command").items())
    {
        template.check(&scope, at, errors);
    }
    subtask
        .with
        .iter()
        .for_each(|(name, value)| check_value(value, &names, at.key("with").key(name), errors));
    names.extend(subtask.with.keys().map(|name| &**name));
    subtask.description.iter().for_each(|text| {
        text.check(&Scope { names: &names, deps: None }, at.key("description"), errors)
    });
    if subtask.verify.0.as_ref().is_some_and(|verify| !verify.judges.is_empty()) {
        errors.push(
            at.key("verify")
                .key("judges")
                .error("a task has its coordinator's judges")
                .help("list them there"),
        );
    }
}

fn check_effects(
    sets: &Map<String, Value>,
    names: &[&str],
    at: Cursor,
    errors: &mut Vec<Diagnostic>,
) {
    for (path, value) in sets {
        [&path.as_str().into(), value]
            .into_iter()
            .for_each(|part| check_value(part, names, at.key(path), errors));
    }
}

/// Every string in it is a template.
pub(super) fn check_value(value: &Value, names: &[&str], at: Cursor, errors: &mut Vec<Diagnostic>) {
    match value {
        Value::String(text) => match Template::try_from(text.clone()) {
            Ok(template) => template.check(&Scope { names, deps: None }, at, errors),
            Err(error) => errors.push(at.error(error.replace('\n', "; "))),
        },
        Value::Array(items) => {
            items.iter().zip(at.items()).for_each(|(item, at)| check_value(item, names, at, errors))
        }
        Value::Object(fields) => check_effects(fields, names, at, errors),
        _ => {}
    }
}
