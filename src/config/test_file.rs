//! `workflows/**/*.test.yaml`: what the world does in each test, and what is expected of the run.

use super::diagnostic::{Diagnostic, Place, Source};
use super::scan::Scan;
use super::yaml::{self, Kind, Yaml};
use super::{Duration, EventName, Given, HookAnswer, Mode, reader};
use crate::failure::{CODES, Code};
use crate::text::suggestion;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use std::path::Path;
use std::sync::Arc;

/// An entry of `tests`: one run, and the world around it.
#[derive(Deserialize, JsonSchema)]
pub struct Test {
    /// Unique in its file.
    pub name: String,
    /// The workflow or agent to run.
    pub fire: String,
    /// The run's goal.
    pub goal: Option<String>,
    /// The run's input.
    #[serde(default)]
    pub input: Value,
    /// In place of the coordinators' own.
    pub mode: Option<Mode>,
    /// By step, what it says or prints in each call.
    #[serde(default)]
    pub replies: IndexMap<String, Vec<ScriptedReply>>,
    /// By step, each answer of a person.
    #[serde(default)]
    pub decisions: IndexMap<String, Vec<ScriptedDecision>>,
    /// By hook, each of its answers.
    #[serde(default)]
    pub hooks: IndexMap<String, Vec<HookAnswer>>,
    /// What arrives for `wait_for`.
    #[serde(default)]
    pub events: Vec<ScriptedEvent>,
    /// What must come of it.
    #[serde(default)]
    pub expect: Expected,
    #[serde(skip)]
    pub place: Place,
}

/// What a model says, or a command or a service prints. Text alone is its `text`, and a call alone its `calls`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ScriptedReply {
    /// The answer.
    pub text: Option<String>,
    /// The answer as a JSON value. A coordinator's may be called `plan`.
    #[serde(alias = "plan")]
    pub json: Option<Value>,
    /// The tools that the model calls.
    pub calls: Vec<ScriptedCall>,
    /// The call fails.
    pub error: Option<ScriptedError>,
    /// The model ran out of tokens.
    pub truncated: bool,
    /// Its usage, in place of an estimate.
    pub tokens: Option<Tokens>,
    /// How long it takes, on the virtual clock.
    pub after: Option<Duration>,
    /// It answers this call and every later one.
    pub always: bool,
}

/// The usage of a reply.
#[derive(Deserialize, JsonSchema)]
pub struct Tokens {
    /// Tokens sent.
    pub input: u64,
    /// Tokens that came back.
    pub output: u64,
}

/// A model's call of a tool.
#[derive(Deserialize, JsonSchema)]
pub struct ScriptedCall {
    /// Its name.
    pub tool: String,
    /// What the model passes.
    pub arguments: Option<Value>,
    /// What it gives. With an `error` too, this is what a second try gives.
    pub result: Option<Value>,
    /// The call fails.
    pub error: Option<ScriptedError>,
    /// How long it takes, on the virtual clock.
    pub after: Option<Duration>,
    /// What an MCP server says of this tool.
    #[serde(default)]
    pub idempotent: bool,
}

/// `CODE`, `CODE: message` or `message`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct ScriptedError {
    pub code: Option<Code>,
    pub message: String,
}

impl TryFrom<String> for ScriptedError {
    type Error = String;

    fn try_from(text: String) -> Result<ScriptedError, String> {
        let (word, message) = text.split_once(": ").unwrap_or((&text, "the test says so"));
        let codes = CODES.iter().flat_map(|(_, codes)| *codes).map(|(code, ..)| *code);
        if let Some(code) = codes.clone().find(|code| code.to_string() == word) {
            return Ok(ScriptedError { code: Some(code), message: message.into() });
        }
        if word.contains('_') && word.chars().all(|c| c.is_ascii_uppercase() || c == '_') {
            let names: Vec<_> = codes.map(|code| code.to_string()).collect();
            let hint = suggestion(word, names.iter().map(String::as_str));
            return Err(format!("unknown error code `{word}`\n{hint}"));
        }
        Ok(ScriptedError { code: None, message: text })
    }
}

/// A person's answer. A word alone is its `action`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ScriptedDecision {
    /// By default `approve`.
    pub action: Ruling,
    /// To a question, or as a reason.
    pub answer: Option<String>,
    /// How long it takes, on the virtual clock.
    pub after: Option<Duration>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    #[default]
    Approve,
    Reject,
}

/// An event from outside. A name alone is its `event`.
#[derive(Deserialize, JsonSchema)]
pub struct ScriptedEvent {
    /// Its name.
    pub event: EventName,
    /// What it carries.
    pub payload: Option<Value>,
    /// From the start of the run.
    pub after: Option<Duration>,
}

/// What must hold of the run.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Expected {
    /// It must be `completed` unless this or `error` is given.
    pub status: Option<Check>,
    /// The run's.
    pub output: Option<Check>,
    /// Its code, or `CODE: message`.
    pub error: Option<Check>,
    /// One a line.
    pub warnings: Option<Check>,
    /// How many it makes.
    pub model_calls: Option<u64>,
    /// How long it takes, on the virtual clock.
    pub elapsed: Option<Duration>,
    /// Every event that the run publishes, in order.
    pub emits: Option<Vec<ExpectedEvent>>,
    /// By step.
    pub nodes: IndexMap<String, ExpectedStep>,
    /// No crash leaves a question for a person.
    pub unattended: bool,
}

/// An event that the run publishes. A name alone is its `event`.
#[derive(Deserialize, JsonSchema)]
pub struct ExpectedEvent {
    /// Its name.
    pub event: EventName,
    /// What it carries.
    pub payload: Option<Check>,
}

/// What must hold of a step. A word alone is its `status`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ExpectedStep {
    /// How it ended.
    pub status: Option<Check>,
    /// What it answered.
    pub output: Option<Check>,
    /// Its code, or `CODE: message`.
    pub error: Option<Check>,
    /// Its message, which for a command is its standard input.
    pub prompt: Option<Check>,
    /// Its system prompt.
    pub system: Option<Check>,
    /// Its arguments, joined by spaces.
    pub command: Option<Check>,
    /// Its replies, its tools' results and its corrections.
    pub conversation: Option<Check>,
    /// A coordinator's.
    pub route: Option<Check>,
    /// A task's worker.
    pub assignee: Option<Check>,
    /// The titles of a coordinator's tasks.
    pub tasks: Option<Check>,
}

/// All that is given must hold. Anything but a map is its `equals`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Check {
    /// It is this text or JSON.
    pub equals: Option<Value>,
    /// It holds each of these.
    pub contains: Vec<String>,
    /// It holds none of these.
    pub lacks: Vec<String>,
    /// It has a match.
    pub matches: Option<Regex>,
    /// JSON that has at least these fields.
    pub has: Option<Value>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Regex(pub regex::Regex);

impl TryFrom<String> for Regex {
    type Error = String;

    fn try_from(pattern: String) -> Result<Regex, String> {
        regex::Regex::new(&pattern).map(Regex).map_err(|error| {
            let error = error.to_string();
            let cause = error.rsplit("error: ").next().unwrap_or_default();
            format!("this is no regular expression: {cause}\ncorrect it, or use `contains`")
        })
    }
}

/// The values of a map.
fn fields(yaml: &mut Yaml) -> impl Iterator<Item = (&str, &mut Yaml)> {
    let entries = if let Kind::Map(entries) = &mut yaml.kind { &mut entries[..] } else { &mut [] };
    entries.iter_mut().filter_map(|(key, value)| Some((key.text()?, value)))
}

fn items(yaml: &mut Yaml) -> impl Iterator<Item = &mut Yaml> {
    let is_list = matches!(yaml.kind, Kind::List(_));
    let items = match (is_list, yaml) {
        (true, Yaml { kind: Kind::List(items), .. }) => &mut items[..],
        (_, one) => std::slice::from_mut(one),
    };
    items.iter_mut()
}

/// Puts `yaml` under `key` in a new map.
fn nest(yaml: &mut Yaml, key: &str) {
    let (span, value) = (yaml.span, yaml.clone());
    yaml.kind = Kind::Map(vec![(Yaml::of(key.into(), span), value)]);
}

/// Anything but a map is short for a map with that one key.
fn lengthen(yaml: &mut Yaml, key: &str) {
    if !matches!(yaml.kind, Kind::Map(_) | Kind::Null) {
        nest(yaml, key);
    }
}

/// A number that stands for text keeps its spelling: a command prints `1.50`, not `1.5`.
fn spell(map: &mut Yaml, key: &str) {
    for (_, value) in fields(map).filter(|(name, _)| *name == key) {
        if let Kind::Typed(_, spelling) = &value.kind {
            value.kind = Kind::Text(spelling.clone());
        }
    }
}

fn lengthen_check(check: &mut Yaml) {
    lengthen(check, "equals");
    spell(check, "equals");
}

fn lengthen_reply(reply: &mut Yaml) {
    lengthen(reply, "text");
    if reply.get("tool").is_some() {
        nest(reply, "calls");
    }
    let calls = fields(reply).filter(|(key, _)| *key == "calls");
    calls.flat_map(|(_, calls)| items(calls)).for_each(|call| spell(call, "result"));
}

fn lengthen_expected(expected: &mut Yaml) {
    for (key, value) in fields(expected) {
        match key {
            "status" | "output" | "error" | "warnings" => lengthen_check(value),
            "nodes" => fields(value).for_each(|(_, step)| {
                lengthen(step, "status");
                fields(step).for_each(|(_, check)| lengthen_check(check));
            }),
            "emits" => items(value).for_each(|event| {
                lengthen(event, "event");
                let payload = fields(event).filter(|(key, _)| *key == "payload");
                payload.for_each(|(_, check)| lengthen_check(check));
            }),
            _ => {}
        }
    }
}

/// Rewrites each short form as the long one, in place, so that errors still point at what was written.
fn lengthen_test(test: &mut Yaml) {
    fn lists(by_name: &mut Yaml) -> impl Iterator<Item = &mut Yaml> {
        fields(by_name).flat_map(|(_, list)| items(list))
    }
    for (key, value) in fields(test) {
        match key {
            "replies" => lists(value).for_each(lengthen_reply),
            "decisions" | "hooks" => lists(value).for_each(|item| lengthen(item, "action")),
            "events" => items(value).for_each(|event| {
                lengthen(event, "event");
                spell(event, "payload");
            }),
            "expect" => lengthen_expected(value),
            _ => {}
        }
    }
}

impl Test {
    /// What its types cannot rule out.
    fn check(&self, errors: &mut Vec<Diagnostic>) {
        for (name, replies) in &self.replies {
            for (reply, at) in replies.iter().zip(self.place.at().key("replies").key(name).items())
            {
                let says = usize::from(reply.text.is_some()) + usize::from(reply.json.is_some());
                if says > 1 || (says > 0 || !reply.calls.is_empty()) == reply.error.is_some() {
                    let help =
                        "give `text`, `json` or `plan`, with or without `calls`, or else `error`";
                    errors.push(at.error("a reply must be one thing").help(help));
                }
            }
        }
    }
}

/// A file under workflows/ whose name ends in `.test.yaml`.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "TestFile")]
pub(super) struct Outline {
    /// What `lattice test` runs.
    #[serde(rename = "tests")]
    #[schemars(with = "Option<Vec<Test>>")]
    _tests: Option<serde::de::IgnoredAny>,
}

fn read(source: &Arc<Source>, tests: &mut Vec<Test>, errors: &mut Vec<Diagnostic>) {
    let mut names = IndexMap::new();
    for mut document in yaml::parse(source, errors).unwrap_or_default() {
        document.drop_extensions();
        reader::read::<Outline>(&mut document, source, errors);
        for mut yaml in document.get("tests").into_iter().flat_map(Yaml::items).cloned() {
            lengthen_test(&mut yaml);
            let known = errors.len();
            let Some(mut test) = reader::read::<Test>(&mut yaml, source, errors) else { continue };
            test.place = Place::new(source, yaml);
            // A part that was refused is gone, and what is left would seem wrong too.
            if errors.len() == known {
                test.check(errors);
            }
            let at = test.place.at().key("name");
            if let Some(first) = names.insert(test.name.clone(), at.location()) {
                errors.push(at.error("two tests have this name").also(first).help("rename one"));
            }
            tests.push(test);
        }
    }
}

/// The project's tests, and every error in their files.
pub fn load_tests(project: &Path) -> (Vec<Test>, Vec<Diagnostic>) {
    let (mut scan, mut tests, mut errors) = (Scan::new(project), Vec::new(), Vec::new());
    for path in scan.test_files(Path::new("workflows")) {
        match scan.read(&path) {
            (source, None) => read(&source, &mut tests, &mut errors),
            (_, Some(unreadable)) => errors.push(unreadable),
        }
    }
    errors.sort();
    (tests, errors)
}

impl Given {
    pub fn tests(self) -> (Vec<Test>, Vec<Diagnostic>) {
        let (mut tests, mut errors) = (Vec::new(), Vec::new());
        read(&Arc::new(Source { name: self.path, text: self.text }), &mut tests, &mut errors);
        (tests, errors)
    }
}
