//! The pages of the manual that are made from the code.

use super::Exit;
use super::render::{items, text};
use crate::config::schema::{FILES, definitions, has_type, is_telling};
use crate::failure::CODES;
use axum::response::IntoResponse;
use indexmap::IndexSet;
use serde_json::{Map, Value};

const MADE: &str = "<!-- Written by scripts/references. Change the code, not this page. -->";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Page {
    Errors,
    Yaml,
}

pub fn print(page: Page) -> Exit {
    super::print(&match page {
        Page::Errors => errors(),
        Page::Yaml => yaml(),
    });
    Exit::Done
}

fn errors() -> String {
    let mut page = format!(
        "{MADE}\n# Errors\n\nAn error is `{{\"code\", \"message\"}}`. After a remedy, [firing the same goal again](runs.md#resume) pays only for what is left.\n"
    );
    for (at, (heading, codes)) in CODES.iter().enumerate() {
        // Only refusals, which come first, are HTTP statuses.
        let (column, rule) = if at == 0 { (" HTTP |", "---|") } else { ("", "") };
        page +=
            &format!("\n## {heading}\n\n| Code |{column} Cause | Remedy |\n|---|---|---|{rule}\n");
        for (code, cause, remedy) in *codes {
            let status = code.because("").into_response().status().as_u16();
            let status = if at == 0 { format!(" {status} |") } else { String::new() };
            page += &format!("| `{code}` |{status} {cause} | {remedy} |\n");
        }
    }
    page
}

fn yaml() -> String {
    let all = definitions();
    let mut page = format!(
        "{MADE}\n# YAML reference\n\nEvery key, with its type and default. [Workflows](workflows.md) has the rules that all files share, and\n`lattice schema` gives the same to [an editor](cli.md#editors-and-shells).\n"
    );
    let mut values = String::from("\n## Values\n\n| Type | Is |\n|---|---|\n");
    // Grows as types are mentioned, so each kind of file is followed by what it holds.
    let (mut mentioned, mut next) = (IndexSet::new(), 0);
    for (file, _) in FILES.into_iter().rev() {
        mentioned.insert(file.to_owned());
        while let Some(name) = mentioned.get_index(next).cloned() {
            next += 1;
            let (definition, description) = (&all[&name], words(&all[&name]));
            let Some(keys) = definition["properties"].as_object() else {
                values += &format!("| {name} | {description} |\n");
                continue;
            };
            page += &format!(
                "\n## {name}\n\n{description}\n\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n"
            );
            for (key, schema) in keys {
                let is_required = items(&definition["required"]).contains(&key.as_str().into());
                let default = match &schema["default"] {
                    _ if is_required || (&*name, &**key) == ("Agent", "id") => {
                        "Required".to_owned()
                    }
                    default if is_telling(default) => format!("`{}`", text(default)),
                    _ => String::new(),
                };
                let kind = kinds(schema, &all, &mut mentioned).join(" or ");
                page += &format!("| `{key}` | {kind} | {default} | {} |\n", words(schema));
            }
        }
    }
    page + &values
}

fn words(schema: &Value) -> String {
    text(&schema["description"]).replace('\n', " ").replace('|', "\\|")
}

/// The forms that a value may take. A choice of words is spelled out, and another type is linked to.
fn kinds(
    schema: &Value,
    all: &Map<String, Value>,
    mentioned: &mut IndexSet<String>,
) -> Vec<String> {
    if let Some((_, name)) = schema["$ref"].as_str().and_then(|path| path.rsplit_once('/')) {
        let definition = &all[name];
        if definition["enum"].is_array() || definition["oneOf"].is_array() {
            return kinds(definition, all, mentioned);
        }
        mentioned.insert(name.to_owned());
        let has_keys = definition["properties"].is_object();
        return vec![format!(
            "[{name}](#{})",
            if has_keys { name } else { "values" }.to_lowercase()
        )];
    }
    let mut inner = |schema| kinds(schema, all, mentioned);
    let choices = ["anyOf", "oneOf"].iter().flat_map(|keyword| items(&schema[keyword]));
    let mut found: Vec<_> = choices.flat_map(&mut inner).collect();
    let listed = items(&schema["enum"]).iter().chain(schema.get("const"));
    found.extend(listed.map(|word| format!("`{}`", text(word))));
    if !found.is_empty() || schema["type"] == "null" {
        return found;
    }
    let by_name = schema["patternProperties"].as_object().and_then(|it| it.values().next());
    let by_name = by_name.or(schema.get("additionalProperties")).filter(|it| it.is_object());
    let plain = [
        ("string", "text"),
        ("boolean", "boolean"),
        ("integer", "whole number"),
        ("number", "number"),
        ("object", "map"),
    ];
    vec![match (schema.get("items"), by_name) {
        (Some(item), _) => format!("list of {}", inner(item).join(" or ")),
        (_, Some(value)) => format!("map of {}", inner(value).join(" or ")),
        _ => plain.iter().find(|(kind, _)| has_type(schema, kind)).map_or("any", |it| it.1).into(),
    }]
}
