//! A file of HTN methods.

use super::diagnostic::{Cursor, Diagnostic, Place, Source};
use super::reader::read;
use super::secrets::Env;
use super::sections::Requires;
use super::template::{Scope, Template};
use super::values::{Command, Duration, Id, Schema};
use super::yaml::{self, Yaml};
use crate::graph;
use crate::text::suggestion;
use indexmap::IndexMap;
use regex::{Regex, RegexBuilder};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Method {
    pub task: Id,
    pub name: Option<String>,
    pub description: Option<String>,
    /// Makes this a root.
    pub goal: Option<GoalPattern>,
    #[serde(default)]
    pub ordered: bool,
    pub subtasks: Vec<Subtask>,
    #[serde(skip)]
    pub(super) place: Place,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Subtask {
    pub id: Option<Id>,
    pub depends_on: Vec<Id>,

    pub task: Option<Id>,
    pub with: IndexMap<Id, Value>,
    /// What the model is asked to break down, if `task` has no method.
    pub description: Option<Template>,

    #[serde(rename = "do")]
    pub instruction: Option<Template>,
    pub assignee: Option<Id>,
    #[serde(deserialize_with = "super::tools::tool_names")]
    pub tools: Vec<Id>,
    pub requires: Requires,

    pub command: Option<Command>,
    pub env: Env,
    pub idempotent: bool,

    pub title: Option<Template>,
    pub priority: i64,
    pub retries: Option<u32>,
    pub timeout: Option<Duration>,
    pub output_schema: Option<Schema>,
}

/// Text with `{name}` holes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct GoalPattern {
    text: String,
    regex: Regex,
}

impl TryFrom<String> for GoalPattern {
    type Error = String;

    fn try_from(text: String) -> Result<GoalPattern, String> {
        let fault = || {
            format!(
                "`{text}` is not a goal pattern\nwrite each parameter once, as {{name}}, with single braces"
            )
        };
        let literal = |words: &str| match words.contains(['{', '}']) {
            true => Err(fault()),
            false => Ok(regex::escape(words).replace(' ', r"\s+")),
        };
        let spaced = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let (mut pattern, mut rest) = (String::from("^"), spaced.as_str());
        while let Some((before, hole)) = rest.split_once('{') {
            let (name, after) = hole.split_once('}').ok_or_else(fault)?;
            if !name.trim().chars().all(|c| c.is_alphanumeric() || c == '_') {
                return Err(fault());
            }
            pattern += &format!("{}(?P<{}>.+?)", literal(before)?, name.trim());
            rest = after;
        }
        pattern += &format!("{}$", literal(rest)?);
        let regex =
            RegexBuilder::new(&pattern).case_insensitive(true).dot_matches_new_line(true).build();
        Ok(GoalPattern { regex: regex.map_err(|_| fault())?, text })
    }
}

impl From<GoalPattern> for String {
    fn from(pattern: GoalPattern) -> String {
        pattern.text
    }
}

impl GoalPattern {
    pub fn text(&self) -> &str {
        &self.text
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.regex.capture_names().flatten()
    }

    /// Each parameter with the part of `goal` that it stands for.
    pub fn bind<'a>(&'a self, goal: &'a str) -> Option<Vec<(&'a str, &'a str)>> {
        let found = self.regex.captures(goal.trim())?;
        self.names().map(|name| Some((name, found.name(name)?.as_str()))).collect()
    }
}

impl Method {
    /// For each subtask, the siblings that it waits for.
    pub fn needs(&self) -> Vec<Vec<usize>> {
        let named = self
            .subtasks
            .iter()
            .enumerate()
            .filter_map(|(at, subtask)| Some((subtask.id.as_ref()?, at)));
        let named: HashMap<_, _> = named.collect();
        let needs = self.subtasks.iter().enumerate().map(|(at, subtask)| {
            let previous = at.checked_sub(1).filter(|_| self.ordered);
            let listed = subtask.depends_on.iter().filter_map(|id| named.get(id).copied());
            listed.chain(previous).collect::<indexmap::IndexSet<_>>().into_iter().collect()
        });
        needs.collect()
    }

    pub(super) fn placed_subtasks(&self) -> impl Iterator<Item = (&Subtask, Cursor<'_>)> {
        self.subtasks.iter().zip(self.place.at().key("subtasks").items())
    }
}

pub(super) fn parse(source: &Arc<Source>, errors: &mut Vec<Diagnostic>) -> Vec<Method> {
    #[derive(Deserialize)]
    struct Document {
        #[serde(rename = "methods")]
        _methods: Option<IgnoredAny>,
    }
    let mut methods = Vec::new();
    for mut document in yaml::parse(source, errors).unwrap_or_default() {
        document.drop_extensions();
        read::<Document>(&mut document, source, errors);
        for mut item in document.get("methods").into_iter().flat_map(Yaml::items).cloned() {
            if let Some(method) = read::<Method>(&mut item, source, errors) {
                methods.push(Method { place: Place::new(source, item), ..method });
            }
        }
    }
    methods
}

/// Checks the methods of one file or folder against each other.
pub(super) fn check(methods: &[Method], errors: &mut Vec<Diagnostic>) {
    // A method sees what its goal pattern binds and what any caller passes.
    let mut parameters: HashMap<&str, BTreeSet<&str>> = HashMap::new();
    for method in methods {
        parameters.entry(&method.task).or_default().extend(["goal", "input", "deps"]);
    }
    for subtask in methods.iter().flat_map(|method| &method.subtasks) {
        if let Some(passed) = subtask.task.as_deref().and_then(|task| parameters.get_mut(task)) {
            passed.extend(subtask.with.keys().map(|name| &**name));
        }
    }
    // What a method that nobody calls would be passed is not known.
    let called: BTreeSet<_> = methods
        .iter()
        .flat_map(|method| &method.subtasks)
        .filter_map(|subtask| subtask.task.as_ref())
        .collect();
    for method in methods {
        let bound = method.goal.iter().flat_map(GoalPattern::names);
        let names: Vec<_> = parameters[&*method.task].iter().copied().chain(bound).collect();
        check_order(method, errors);
        for (subtask, at) in method.placed_subtasks() {
            if check_keys(at, errors) && (method.goal.is_some() || called.contains(&method.task)) {
                check_templates(subtask, at, &names, errors);
            }
            if let Some(task) =
                subtask.task.as_deref().filter(|task| !parameters.contains_key(task))
                && subtask.description.is_none()
            {
                let hint = suggestion(task, parameters.keys().copied().collect::<BTreeSet<_>>());
                let error = at.key("task").error(format!("no method for the task `{task}`"));
                errors.push(
                    error.help(format!("{hint} (a `description` would leave it to the model)")),
                );
            }
        }
    }
}

fn check_order(method: &Method, errors: &mut Vec<Diagnostic>) {
    let at = method.place.at().key("subtasks");
    if method.subtasks.is_empty() {
        errors.push(at.error("this method has no subtasks").help("give it at least one"));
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
        (&["do", "command"], &["title", "priority", "retries", "timeout", "output_schema"]),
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
    let scope = Scope { names, deps: None };
    for (key, template) in [("do", &subtask.instruction), ("title", &subtask.title)] {
        template.iter().for_each(|template| template.check(&scope, at.key(key), errors));
    }
    for (template, at) in
        subtask.command.iter().flat_map(Command::templates).zip(at.key("command").items())
    {
        template.check(&scope, at, errors);
    }
    if let Some(description) = &subtask.description {
        let names: Vec<_> =
            names.iter().copied().chain(subtask.with.keys().map(|name| &**name)).collect();
        description.check(&Scope { names: &names, deps: None }, at.key("description"), errors);
    }
    for (name, value) in &subtask.with {
        let at = at.key("with").key(name);
        match value.as_str().map(|text| Template::try_from(text.to_owned())) {
            Some(Ok(template)) => template.check(&scope, at, errors),
            Some(Err(error)) => errors.push(at.error(error.replace('\n', "; "))),
            None => {}
        }
    }
}
