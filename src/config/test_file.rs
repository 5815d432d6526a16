//! `workflows/**/*.test.yaml`: what the world does in each test, and what is expected of the run.

use super::diagnostic::{Diagnostic, Place, Source};
use super::scan::Scan;
use super::yaml::{self, Kind, Yaml};
use super::{Duration, EventName, Given, HookAnswer, Mode, reader};
use crate::failure::{CODES, Code};
use crate::text::suggestion;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;
use std::path::Path;
use std::sync::Arc;

#[derive(Deserialize)]
pub struct Test {
    pub name: String,
    pub fire: String,
    pub goal: Option<String>,
    #[serde(default)]
    pub input: Value,
    pub mode: Option<Mode>,
    /// This and `decisions` are by the name of a step.
    #[serde(default)]
    pub replies: IndexMap<String, Vec<ScriptedReply>>,
    #[serde(default)]
    pub decisions: IndexMap<String, Vec<ScriptedDecision>>,
    #[serde(default)]
    pub hooks: IndexMap<String, Vec<HookAnswer>>,
    #[serde(default)]
    pub events: Vec<ScriptedEvent>,
    #[serde(default)]
    pub expect: Expected,
    #[serde(skip)]
    pub place: Place,
}

/// What a model says, or a command or a service prints.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ScriptedReply {
    pub text: Option<String>,
    #[serde(alias = "plan")]
    pub json: Option<Value>,
    pub calls: Vec<ScriptedCall>,
    pub error: Option<ScriptedError>,
    pub truncated: bool,
    pub tokens: Option<Tokens>,
    pub after: Option<Duration>,
    /// It answers this call and every later one.
    pub always: bool,
}

#[derive(Deserialize)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
}

#[derive(Deserialize)]
pub struct ScriptedCall {
    pub tool: String,
    pub arguments: Option<Value>,
    /// With an `error` too, this is what a second try gives.
    pub result: Option<Value>,
    pub error: Option<ScriptedError>,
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

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ScriptedDecision {
    pub action: Ruling,
    pub answer: Option<String>,
    pub after: Option<Duration>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    #[default]
    Approve,
    Reject,
}

#[derive(Deserialize)]
pub struct ScriptedEvent {
    pub event: EventName,
    pub payload: Option<Value>,
    /// From the start of the run.
    pub after: Option<Duration>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Expected {
    pub status: Option<Check>,
    pub output: Option<Check>,
    pub error: Option<Check>,
    pub warnings: Option<Check>,
    pub model_calls: Option<u64>,
    pub elapsed: Option<Duration>,
    /// Every event that the run publishes, in order.
    pub emits: Option<Vec<ExpectedEvent>>,
    pub nodes: IndexMap<String, ExpectedStep>,
    /// No crash leaves a question for a person.
    pub unattended: bool,
}

#[derive(Deserialize)]
pub struct ExpectedEvent {
    pub event: EventName,
    pub payload: Option<Check>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ExpectedStep {
    pub status: Option<Check>,
    pub output: Option<Check>,
    pub error: Option<Check>,
    pub prompt: Option<Check>,
    pub system: Option<Check>,
    pub command: Option<Check>,
    pub conversation: Option<Check>,
    pub route: Option<Check>,
    pub assignee: Option<Check>,
    pub tasks: Option<Check>,
}

/// All that is given must hold.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Check {
    pub equals: Option<Value>,
    pub contains: Vec<String>,
    pub lacks: Vec<String>,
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

fn read(source: &Arc<Source>, tests: &mut Vec<Test>, errors: &mut Vec<Diagnostic>) {
    let mut names = IndexMap::new();
    for mut document in yaml::parse(source, errors).unwrap_or_default() {
        document.drop_extensions();
        #[derive(Deserialize)]
        struct Outline {
            #[serde(rename = "tests")]
            _tests: Option<serde::de::IgnoredAny>,
        }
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
