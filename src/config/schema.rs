//! The files' JSON Schema, made from the types that read them. Their doc comments are its descriptions.

use super::agent::{Cwd, EFFORTS, LongReaction, Reaction, Thinking};
use super::methods::GoalPattern;
use super::secrets::Setting;
use super::test_file::{Outline, Regex, ScriptedError};
use super::triggers::{Cron, Subject, Zone};
use super::values::{Command, Duration, EventName, Id, Pattern, Switch, Switched};
use super::{Builtin, Expression, Join, Priority, Template, file, methods};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};
use std::borrow::Cow;
use std::marker::PhantomData;

/// The types of the kinds of file, each with the top-level keys that tell it from the last.
pub const FILES: [(&str, &[&str]); 3] =
    [("TestFile", &["tests"]), ("MethodsFile", &["methods", "state"]), ("File", &[])];
const TRUTHS: [&str; 6] = ["true", "false", "yes", "no", "on", "off"];
/// No ASCII but letters, digits, `-` and `_`: editors do not agree on `\p{L}`.
const ID: &str = r"[^\x00-,./:-@\[-^`{-\x7f]+";

pub(super) struct ToolName;
pub(super) struct Items;
/// A short form and a long one.
pub(super) struct Or<A, B>(PhantomData<(A, B)>);

/// For the values that are not read as their Rust type would suggest.
macro_rules! described {
    ($($type:ty => $name:literal, $description:literal, $schema:tt;)*) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                $name.into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                let mut schema = json_schema!($schema);
                schema.insert("description".into(), $description.into());
                schema
            }
        }
    )*};
}

described! {
    Id => "Id", "Letters, digits, `-` and `_`.", {"type": "string", "pattern": format!("^{ID}$")};
    EventName => "EventName", "Ids joined by dots.",
        {"type": "string", "pattern": format!(r"^{ID}(\.{ID})*$")};
    Pattern => "Pattern", "An event's name, where `*` stands for one part and a final `>` for the rest.",
        {"type": "string"};
    Subject => "Subject", "A NATS subject, perhaps with wildcards.", {"type": "string"};
    ToolName => "ToolName", "A built-in or declared tool, an MCP server, or SERVER.TOOL.",
        {"type": "string", "examples": Builtin::ALL.map(|(name, _)| name)};
    Duration => "Duration", "A number and its unit: 500ms, 30s, 5m, 2h or 7d.",
        {"type": "string", "pattern": r"^\s*[0-9.]+\s*[A-Za-zµ]"};
    Template => "Template", "Text with `{{ expressions }}`, in minijinja.", {"type": "string"};
    Expression => "Expression", "A minijinja expression without braces, such as `input.level == 'high'`.",
        {"type": "string"};
    Items => "Items", "A list, or an expression that gives one.", {"type": ["string", "array"]};
    Setting => "Setting", "Text in which `${NAME}` and `${NAME:-default}` are environment variables.",
        {"type": "string"};
    Command => "Command", "A list of arguments, each a template; or one line for `sh -c`, which is not one.",
        {"type": "array", "items": {"type": "string"}, "minItems": 1};
    super::Schema => "JsonSchema", "A JSON Schema, whose `$ref` may only point inside it.",
        {"type": ["object", "boolean"]};
    Cron => "Cron", "Minute, hour, day, month and weekday, as in `0 8 * * 1-5`; or a name such as `@daily`.",
        {"type": "string"};
    Zone => "TimeZone", "A name from the tz database, such as Europe/Berlin.", {"type": "string"};
    GoalPattern => "GoalPattern", "Text whose `{name}` holes become parameters.", {"type": "string"};
    ScriptedError => "Error", "`CODE`, `CODE: message` or `message`.", {"type": "string"};
    Regex => "Regex", "A regular expression.", {"type": "string"};
    Cwd => "Folder", "A path from the project folder, or `null` for no confinement.", {"type": "string"};
    Join => "Join", "`any`, or how many.",
        {"anyOf": [{"enum": ["any"]}, {"type": "integer", "minimum": 1}]};
    Priority => "Priority", "A whole number, or `low`, `normal`, `high` or `critical` for -1 to 2.",
        {"anyOf": [{"enum": ["low", "normal", "medium", "high", "critical"]}, {"type": "integer"}]};
    Thinking => "Thinking", "`on`, `off`, an effort from `minimal` to `max`, or a number of tokens.",
        {"anyOf": [{"type": "boolean"}, {"enum": EFFORTS}, {"type": "integer", "minimum": 0}]};
}

/// For a type that is one of several others, and has no definition of its own.
macro_rules! choice {
    ($([$($bounds:tt)*] $type:ty => |$generator:ident| $choices:expr;)*) => {$(
        impl<$($bounds)*> JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                let choices = $choices;
                json_schema!({"anyOf": choices})
            }
        }
    )*};
}

choice! {
    [A: JsonSchema, B: JsonSchema] Or<A, B> => |all| [all.subschema_for::<A>(), all.subschema_for::<B>()];
    [] Reaction => |all| [all.subschema_for::<Pattern>(), all.subschema_for::<LongReaction>()];
    [T: JsonSchema + Switched] Switch<T> => |all| {
        let word = T::ON.map(|word| json_schema!({"enum": [word]}));
        [all.subschema_for::<bool>(), all.subschema_for::<T>()].into_iter().chain(word).collect::<Vec<_>>()
    };
}

/// Each type by its name, in the form that the manual teaches.
pub fn definitions() -> Map<String, Value> {
    let mut generator = SchemaSettings::draft07().into_generator();
    generator.subschema_for::<file::Document>();
    generator.subschema_for::<methods::Document>();
    generator.subschema_for::<Outline>();
    generator.take_definitions(false)
}

/// For editors. It takes whatever the reader takes, and no key that the reader does not know.
pub fn schema() -> Value {
    let mut all = definitions();
    for (name, key, alias) in [("McpServer", "name", "id"), ("ScriptedReply", "json", "plan")] {
        all[name]["properties"][alias] = all[name]["properties"][key].clone();
    }
    let mut defaults = all["Agent"].clone();
    defaults["properties"].as_object_mut().map(|keys| keys.shift_remove("id"));
    all.insert("Defaults".into(), defaults);
    all["File"]["properties"]["defaults"]["anyOf"][0] = named("Defaults");
    all["Agent"]["required"] = json!(["id"]);
    // A bare number is no duration.
    all.iter_mut().filter(|(name, _)| *name != "Duration").for_each(|(_, it)| loosen(it));
    // Forms that are rewritten before the types see them.
    for (name, form) in [
        ("HttpMethod", json!({"enum": ["get", "post", "put", "patch", "delete"]})),
        ("Phase", json!({"enum": ["short_circuit"]})),
        ("ScriptedReply", json!({"type": ["string", "number", "boolean"]})),
        ("ScriptedReply", named("ScriptedCall")),
        ("ScriptedDecision", named("Ruling")),
        ("HookAnswer", named("HookAction")),
        ("ScriptedEvent", named("EventName")),
        ("ExpectedEvent", named("EventName")),
        ("ExpectedStep", json!({"type": "string"})),
        ("Check", json!({"not": {"type": "object"}})),
    ] {
        or(&mut all[name], form);
    }
    let mut root = Value::Null;
    for (name, keys) in FILES.into_iter().rev() {
        all[name]["patternProperties"] = json!({"^x-": true});
        all[name]["type"] = json!(["object", "null"]);
        let has_one: Vec<_> = keys.iter().map(|key| json!({"required": [key]})).collect();
        root = match root {
            Value::Null => named(name),
            other => json!({"if": {"anyOf": has_one}, "then": named(name), "else": other}),
        };
    }
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Lattice",
        "allOf": [root],
        "definitions": all,
    })
}

fn named(name: &str) -> Value {
    json!({"$ref": format!("#/definitions/{name}")})
}

/// Whether `schema` names `kind` as its type, or as one of them.
pub fn has_type(schema: &Value, kind: &str) -> bool {
    schema["type"] == kind
        || schema["type"].as_array().is_some_and(|all| all.contains(&kind.into()))
}

/// Adds what `reader` forgives: one value for a list, any scalar for text, `on` for `true`, and a
/// key with no value.
fn loosen(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, value| {
        keyword != "format" && (keyword != "default" || is_telling(value))
    });
    for (keyword, value) in keywords.iter_mut() {
        match (&**keyword, value) {
            ("anyOf" | "oneOf", Value::Array(choices)) => choices.iter_mut().for_each(loosen),
            ("properties" | "patternProperties", Value::Object(keys)) => {
                for key in keys.values_mut() {
                    loosen(key);
                    or(key, json!({"type": "null"}));
                }
            }
            ("items" | "additionalProperties", inner) => loosen(inner),
            _ => {}
        }
    }
    if keywords.contains_key("properties") {
        keywords.insert("additionalProperties".into(), false.into());
    }
    if let Some(item) = keywords.get("items").cloned() {
        or(schema, item);
    } else if has_type(schema, "boolean") && !has_type(schema, "object") {
        or(schema, json!({"enum": TRUTHS}));
    } else if has_type(schema, "string") && schema["enum"].is_null() && schema["const"].is_null() {
        or(schema, json!({"type": ["number", "boolean"]}));
    }
}

/// Whether a default says more than that a key may be left out.
pub fn is_telling(default: &Value) -> bool {
    !(default.is_null() || default.is_array() || default.is_object() || default == "")
}

/// Also accepts `other`, with the words for people kept outermost.
fn or(schema: &mut Value, other: Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    if let Some(Value::Array(choices)) = keywords.get_mut("anyOf") {
        if !choices.contains(&other) {
            choices.push(other);
        }
        return;
    }
    let words = ["description", "default"].map(|word| keywords.shift_remove_entry(word));
    let mut outer: Map<_, _> = words.into_iter().flatten().collect();
    outer.insert("anyOf".into(), json!([schema, other]));
    *schema = outer.into();
}
