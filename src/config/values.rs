//! Values that are checked as they are read. An error's second line is its fix.

use super::template::Template;
use crate::limits;
use crate::text::excerpt;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use std::borrow::Borrow;
use std::sync::Arc;
use std::{fmt, ops::Deref, time};

/// Milliseconds: a length of time, or a moment counted from 1970.
pub type Millis = u64;

/// Letters, digits, `-` and `_`, so that it is one token of a subject and one segment of a URL.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Id(Arc<str>);

fn is_id(text: &str) -> bool {
    (1..=limits::NAME_BYTES).contains(&text.len())
        && text.chars().all(|c| c.is_alphanumeric() || matches!(c, '-' | '_'))
}

impl Id {
    /// For names that the program itself makes.
    pub fn known(name: &str) -> Id {
        debug_assert!(is_id(name));
        Id(name.into())
    }

    /// An id, perhaps followed by a dot and the name of one of an MCP server's tools.
    pub fn of_tool(name: &str) -> Option<Id> {
        let (holder, tool) = name.split_once('.').unwrap_or((name, "_"));
        let is_name = (1..=limits::NAME_BYTES).contains(&tool.len())
            && !tool.contains(|c: char| c.is_whitespace() || c.is_control());
        (is_id(holder) && is_name).then(|| Id(name.into()))
    }
}

impl TryFrom<String> for Id {
    type Error = String;

    fn try_from(text: String) -> Result<Id, String> {
        if is_id(&text) {
            return Ok(Id(text.into()));
        }
        let (text, limit) = (excerpt(&text, 60), limits::NAME_BYTES);
        Err(format!(
            "`{text}` is not an id\nuse 1 to {limit} letters, digits, `-` and `_`; write several as [a, b]"
        ))
    }
}

impl Deref for Id {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Id {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Ids joined by dots.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct EventName(String);

impl TryFrom<String> for EventName {
    type Error = String;

    fn try_from(text: String) -> Result<EventName, String> {
        if text.len() <= limits::NAME_BYTES && text.split('.').all(is_id) {
            return Ok(EventName(text));
        }
        let (text, limit) = (excerpt(&text, 60), limits::NAME_BYTES);
        Err(format!(
            "`{text}` is not an event name\nuse up to {limit} letters, digits, `-` and `_`, in parts joined by dots"
        ))
    }
}

impl Deref for EventName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// A dotted name with NATS wildcards: `*` is one part, and a final `>` is one or more.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(String);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Pattern, String> {
        let parts = text.strip_suffix(".>").unwrap_or(&text);
        if text == ">" || parts.split('.').all(|part| part == "*" || is_id(part)) {
            return Ok(Pattern(text));
        }
        let text = excerpt(&text, 60);
        Err(format!(
            "`{text}` is not a name or pattern\njoin ids or `*` with dots; only the last part may be `>`"
        ))
    }
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn matches(&self, name: &str) -> bool {
        dotted_match(&self.0, name)
    }
}

pub(super) fn dotted_match(pattern: &str, name: &str) -> bool {
    let mut parts = name.split('.');
    for wanted in pattern.split('.') {
        match (wanted, parts.next()) {
            (">", Some(_)) => return true,
            (_, Some(part)) if wanted == "*" || wanted == part => {}
            _ => return false,
        }
    }
    parts.next().is_none()
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Duration(pub Millis);

impl std::str::FromStr for Duration {
    type Err = String;

    fn from_str(text: &str) -> Result<Duration, String> {
        // Keeps every sum of a moment and a duration far from overflow.
        const CENTURY: u128 = 100 * 366 * 86_400_000;
        match humantime::parse_duration(text).map(|duration| duration.as_millis()) {
            Ok(millis @ ..=CENTURY) => Ok(Duration(millis as Millis)),
            _ => Err(format!(
                "`{}` is not a duration of up to 100 years\nwrite a number and its unit: 500ms, 30s, 5m, 2h or 7d",
                excerpt(text, 40)
            )),
        }
    }
}

impl TryFrom<String> for Duration {
    type Error = String;

    fn try_from(text: String) -> Result<Duration, String> {
        text.parse()
    }
}

impl From<Duration> for String {
    fn from(duration: Duration) -> String {
        duration.to_string()
    }
}

impl From<Duration> for time::Duration {
    fn from(duration: Duration) -> time::Duration {
        time::Duration::from_millis(duration.0)
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_duration((*self).into()).fmt(f)
    }
}

/// A JSON Schema.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Schema(Arc<(Value, jsonschema::Validator)>);

impl TryFrom<Value> for Schema {
    type Error = String;

    fn try_from(value: Value) -> Result<Schema, String> {
        let validator = jsonschema::validator_for(&value).map_err(|error| {
            let error = excerpt(&error.to_string(), 200);
            format!("this is not a JSON Schema: {error}\nwrite one such as {{type: object}}; `$ref` may only point inside it")
        })?;
        Ok(Schema(Arc::new((value, validator))))
    }
}

impl From<Schema> for Value {
    fn from(schema: Schema) -> Value {
        schema.json().clone()
    }
}

impl Schema {
    pub fn json(&self) -> &Value {
        &self.0.0
    }

    /// The error says what is wrong with `value`.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let faults = self.0.1.iter_errors(value).take(10).map(|error| {
            let fault = excerpt(&error.to_string(), 200);
            match error.instance_path().to_string() {
                path if path.is_empty() => fault,
                path => format!("{path}: {fault}"),
            }
        });
        let faults: Vec<_> = faults.collect();
        if faults.is_empty() { Ok(()) } else { Err(faults.join("; ")) }
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Command {
    /// Goes to `sh -c`, and is never templated: users' text must not become shell code.
    Shell(String),
    Arguments(Vec<Template>),
}

impl Command {
    pub fn templates(&self) -> &[Template] {
        match self {
            Command::Shell(_) => &[],
            Command::Arguments(arguments) => arguments,
        }
    }

    pub fn render(&self, scope: &minijinja::Value) -> crate::failure::Result<Vec<String>> {
        match self {
            Command::Shell(line) => Ok(vec!["sh".into(), "-c".into(), line.clone()]),
            Command::Arguments(arguments) => {
                arguments.iter().map(|word| word.render(scope)).collect()
            }
        }
    }
}

impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Command, D::Error> {
        struct Either;
        const EMPTY: &str = "the command is empty\nname a program, as in [wc, -w]";

        impl<'de> Visitor<'de> for Either {
            type Value = Command;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(
                    "a command\nwrite a list of arguments, or one quoted line for the shell",
                )
            }

            fn visit_bool<E: de::Error>(self, program: bool) -> Result<Command, E> {
                self.visit_str(&program.to_string())
            }

            fn visit_str<E: de::Error>(self, line: &str) -> Result<Command, E> {
                if line.trim().is_empty() {
                    Err(E::custom(EMPTY))
                } else {
                    Ok(Command::Shell(line.into()))
                }
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Command, A::Error> {
                let arguments = Vec::deserialize(SeqAccessDeserializer::new(items))?;
                if arguments.is_empty() {
                    Err(de::Error::custom(EMPTY))
                } else {
                    Ok(Command::Arguments(arguments))
                }
            }
        }

        deserializer.deserialize_any(Either)
    }
}

/// On, off, or on with these settings.
#[derive(Clone, Copy, Debug, Default)]
pub struct Switch<T>(pub Option<T>);

impl<T: Serialize> Serialize for Switch<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Some(settings) => settings.serialize(serializer),
            None => serializer.serialize_bool(false),
        }
    }
}

/// The words for `true` and `false` that YAML 1.1 had, and that people still write.
pub(super) fn truth(word: &str) -> Option<bool> {
    match word.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

pub trait Switched: Default {
    /// Another word for `true`.
    const ON: Option<&str> = None;
}

impl<'de, T: Switched + Deserialize<'de>> Deserialize<'de> for Switch<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Switch<T>, D::Error> {
        struct Either<T>(std::marker::PhantomData<T>);

        impl<'de, T: Switched + Deserialize<'de>> Visitor<'de> for Either<T> {
            type Value = Switch<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                write!(
                    f,
                    "a switch\nwrite `{}`, `off`, or settings as keys with values",
                    T::ON.unwrap_or("on")
                )
            }

            fn visit_bool<E: de::Error>(self, on: bool) -> Result<Switch<T>, E> {
                Ok(Switch(on.then(T::default)))
            }

            fn visit_str<E: de::Error>(self, word: &str) -> Result<Switch<T>, E> {
                match truth(word).or((Some(word) == T::ON).then_some(true)) {
                    Some(on) => self.visit_bool(on),
                    None => Err(E::invalid_type(de::Unexpected::Str(&excerpt(word, 40)), &self)),
                }
            }

            fn visit_map<A: de::MapAccess<'de>>(self, entries: A) -> Result<Switch<T>, A::Error> {
                T::deserialize(MapAccessDeserializer::new(entries)).map(Some).map(Switch)
            }
        }

        deserializer.deserialize_any(Either(std::marker::PhantomData))
    }
}
