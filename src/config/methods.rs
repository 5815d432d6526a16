//! A file of HTN methods.

use super::coordination::{Priority, Verify};
use super::diagnostic::{Cursor, Diagnostic, Place, Source};
use super::reader::read;
use super::secrets::Env;
use super::sections::Requires;
use super::template::{Expression, Template};
use super::values::{Command, Duration, Id, Schema, Switch};
use super::yaml::{self, Yaml};
use indexmap::IndexMap;
use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

/// What one `htn_methods_file` holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Methods {
    /// The starting facts.
    pub state: Map<String, Value>,
    pub(super) methods: Vec<Method>,
}

impl std::ops::Deref for Methods {
    type Target = [Method];

    fn deref(&self) -> &[Method] {
        &self.methods
    }
}

impl Methods {
    /// The tasks that have no method, or an `open` one.
    pub(super) fn frontiers(&self) -> Vec<&Id> {
        let covered: BTreeSet<_> = self.iter().map(|method| &method.task).collect();
        let called = self
            .iter()
            .flat_map(|method| &method.subtasks)
            .filter_map(|subtask| subtask.task.as_ref());
        let open = self.iter().filter(|method| method.open).map(|method| &method.task);
        called
            .filter(|task| !covered.contains(task))
            .chain(open)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }
}

/// An entry of `methods`: one way to do a task.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Method {
    /// The task that it is a way to do.
    pub task: Id,
    /// A name for people.
    pub name: Option<String>,
    /// What it is for.
    pub description: Option<String>,
    /// Makes this a root, for the goals that match.
    pub goal: Option<GoalPattern>,
    /// Each subtask waits for the one before.
    #[serde(default)]
    pub ordered: bool,
    /// Its precondition.
    pub when: Option<Expression>,
    /// Changes to the state, applied after its subtasks.
    #[serde(default, deserialize_with = "data")]
    pub sets: Map<String, Value>,
    /// Hands the task to the model on purpose.
    #[serde(default)]
    pub open: bool,
    /// What it breaks the task into.
    #[serde(default)]
    pub subtasks: Vec<Subtask>,
    #[serde(skip)]
    pub(super) place: Place,
}

/// A part of a method: a `task`, a `do` or a `command`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Subtask {
    /// What its siblings call it.
    pub id: Option<Id>,
    /// The siblings that it waits for.
    pub depends_on: Vec<Id>,
    /// Its precondition.
    pub when: Option<Expression>,
    /// Makes one for each `item` of a list.
    #[serde(deserialize_with = "super::shorthand::either")]
    #[schemars(with = "Option<super::schema::Items>")]
    pub for_each: Option<Expression>,
    /// Changes to the state.
    #[serde(deserialize_with = "data")]
    pub sets: Map<String, Value>,

    /// A compound task, which has methods of its own.
    pub task: Option<Id>,
    /// Parameters for that task.
    #[serde(deserialize_with = "data")]
    pub with: IndexMap<Id, Value>,
    /// What the model is asked to break down, if `task` has no method.
    pub description: Option<Template>,

    /// A worker's prompt.
    #[serde(rename = "do")]
    pub instruction: Option<Template>,
    /// The worker, if not the auction's winner.
    pub assignee: Option<Id>,
    /// Tools that its worker must hold.
    #[serde(deserialize_with = "super::tools::tool_names")]
    #[schemars(with = "Vec<super::schema::ToolName>")]
    pub tools: Vec<Id>,
    /// What else it needs of its worker.
    pub requires: Requires,

    /// A program to run, in place of a worker.
    pub command: Option<Command>,
    /// More variables for the command.
    pub env: Env,
    /// Running the command twice does no harm.
    pub idempotent: bool,

    /// By default its `id`, or else its text.
    pub title: Option<Template>,
    /// Higher goes first when more tasks are ready than may run.
    pub priority: Priority,
    /// Has the coordinator's `judges` check its output.
    pub verify: Switch<Verify>,
    /// How often a failed call is tried again.
    pub retries: Option<u32>,
    /// For the whole task.
    pub timeout: Option<Duration>,
    /// Makes its output a JSON value that must fit.
    pub output_schema: Option<Schema>,
}

/// Among facts and parameters, `null` is a value and not a key left out.
fn data<'de, D: serde::Deserializer<'de>, T: serde::de::DeserializeOwned>(
    from: D,
) -> Result<T, D::Error> {
    let fault =
        |error| serde::de::Error::custom(format!("{error}\nwrite `{{name: value}}` pairs here"));
    T::deserialize(Value::deserialize(from)?).map_err(fault)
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
        let spaced = without_full_stop(&text).split_whitespace().collect::<Vec<_>>().join(" ");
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

/// The mark that ends a sentence is no part of its last word. A dot that stands alone is a word.
fn without_full_stop(text: &str) -> &str {
    let shorter = text.trim().strip_suffix(['.', '?', '!', '。', '？', '！']);
    shorter
        .filter(|rest| rest.ends_with(|c: char| c.is_alphanumeric() || "})\"”".contains(c)))
        .unwrap_or(text.trim())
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

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.regex.capture_names().flatten()
    }

    /// Each parameter with the part of `goal` that it stands for.
    pub fn bind<'a>(&'a self, goal: &'a str) -> Option<Vec<(&'a str, &'a str)>> {
        let found = self.regex.captures(without_full_stop(goal))?;
        self.names().map(|name| Some((name, found.name(name)?.as_str()))).collect()
    }
}

impl Method {
    pub fn of(subtask: Subtask) -> Method {
        let (task, subtasks) = (
            subtask.id.clone().unwrap_or(Id::known("for_each")),
            vec![Subtask { id: None, ..subtask }],
        );
        Method {
            task,
            name: None,
            description: None,
            goal: None,
            ordered: false,
            when: None,
            sets: Map::new(),
            open: false,
            subtasks,
            place: Place::default(),
        }
    }

    /// The siblings whose results the subtask's `for_each` reads, each with its position.
    pub fn sources_of<'a>(&'a self, subtask: &'a Subtask) -> impl Iterator<Item = (&'a Id, usize)> {
        subtask.for_each.iter().flat_map(move |items| {
            let read = items.source().split("deps").skip(1).filter_map(|rest| {
                let name = rest
                    .strip_prefix('.')
                    .or(rest.strip_prefix("['"))
                    .or(rest.strip_prefix("[\""))?;
                name.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-').next()
            });
            read.filter_map(|name| {
                self.subtasks.iter().enumerate().find_map(|(at, sibling)| {
                    Some((sibling.id.as_ref().filter(|id| ***id == *name)?, at))
                })
            })
        })
    }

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
            listed
                .chain(self.sources_of(subtask).map(|(_, source)| source))
                .chain(previous)
                .collect::<indexmap::IndexSet<_>>()
                .into_iter()
                .collect()
        });
        needs.collect()
    }

    pub(super) fn placed_subtasks(&self) -> impl Iterator<Item = (&Subtask, Cursor<'_>)> {
        self.subtasks.iter().zip(self.place.at().key("subtasks").items())
    }
}

/// A file that `htn_methods_file` names.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "MethodsFile")]
pub(super) struct Document {
    /// Tried in this order.
    #[serde(rename = "methods")]
    #[schemars(with = "Option<Vec<Method>>")]
    _methods: Option<IgnoredAny>,
    /// The starting facts.
    #[serde(default, deserialize_with = "data")]
    state: Option<Map<String, Value>>,
}

/// The file's starting facts are added to `state`.
pub(super) fn parse(
    source: &Arc<Source>,
    state: &mut Map<String, Value>,
    errors: &mut Vec<Diagnostic>,
) -> Vec<Method> {
    let mut methods = Vec::new();
    for mut document in yaml::parse(source, errors).unwrap_or_default() {
        document.drop_extensions();
        let facts =
            read::<Document>(&mut document, source, errors).and_then(|document| document.state);
        let place = Place::new(source, document.get("state").unwrap_or(&document).clone());
        for (name, value) in facts.into_iter().flatten() {
            super::methods_check::check_value(
                &value,
                &["goal", "input", "deps"],
                place.at().key(&name),
                errors,
            );
            if state.insert(name.clone(), value.clone()).is_some_and(|other| other != value) {
                errors.push(
                    place
                        .at()
                        .key(&name)
                        .error(format!("the fact `{name}` already has another starting value"))
                        .help("keep one of the two"),
                );
            }
        }
        for mut item in document.get("methods").into_iter().flat_map(Yaml::items).cloned() {
            if let Some(method) = read::<Method>(&mut item, source, errors) {
                methods.push(Method { place: Place::new(source, item), ..method });
            }
        }
    }
    methods
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{seeds, text};

    #[test]
    fn a_goal_made_from_a_pattern_binds_its_parameters_whatever_the_spacing() {
        for (_, mut rng) in seeds(300) {
            let mut words = || text(&mut rng).replace(['{', '}'], "");
            let (opening, middle, closing) = (words(), words(), words());
            let values = [words(), words()].map(|value| format!("<{value}>"));
            let pattern = format!("{opening} {{a}} |{middle}| {{ b }} {closing}");
            let [a, b] = &values;
            let [opening, middle, closing] =
                [opening, middle, closing].map(|it| it.replace(' ', " \n").to_ascii_uppercase());
            let goal = format!("{opening} {a}\t|{middle}|  {b} {closing}");
            let pattern = GoalPattern::try_from(pattern).unwrap();
            assert_eq!(
                pattern.bind(&goal),
                Some(vec![("a", &**a), ("b", &**b)]),
                "{:?} on {goal:?}",
                pattern.text
            );
        }
    }

    #[test]
    fn any_text_is_a_pattern_or_is_refused_with_the_fix() {
        for (_, mut rng) in seeds(1_000) {
            let (written, goal) = (text(&mut rng), text(&mut rng));
            match GoalPattern::try_from(written.clone()) {
                Err(error) => {
                    assert!(written.contains(['{', '}']) && error.ends_with("single braces"))
                }
                Ok(pattern) => {
                    assert!(pattern.bind(&written).is_some(), "{written:?} does not match itself");
                    let mut bound = pattern.bind(&goal).into_iter().flatten();
                    assert!(bound.all(|(_, value)| !value.is_empty() && goal.contains(value)));
                }
            }
        }
    }
}
