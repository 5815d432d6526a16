//! The JSON Schema agrees with the reader.

use crate::layout::{files, yaml_blocks};
use crate::support::*;
use serde_json::Value;

fn validator() -> jsonschema::Validator {
    jsonschema::validator_for(&Project::new("").run(&["schema"]).expect(0).json()).unwrap()
}

fn faults(schema: &jsonschema::Validator, yaml: &str) -> Vec<String> {
    let options = serde_saphyr::options! { strict_booleans: true };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(yaml, options).unwrap();
    let errors = documents.iter().flat_map(|document| schema.iter_errors(document));
    errors.map(|error| format!("{}: {error}", error.instance_path())).collect()
}

#[test]
fn the_schema_accepts_every_shipped_file_and_block_in_the_docs() {
    let folders = ["workflows", "methods", "examples", "src/cli/templates", "tests/planning"];
    let shipped = folders.into_iter().flat_map(|folder| files(folder, "yaml"));
    let schema = validator();
    for yaml in shipped.map(|(_, text)| text).chain(yaml_blocks()) {
        assert_eq!(faults(&schema, &yaml), [""; 0], "in:\n{yaml}");
    }
}

#[test]
fn the_schema_and_check_forgive_the_same_forms() {
    let schema = validator();
    for yaml in [
        "x-own: {any: thing}\nagents:\n",
        "agents: {id: 7, command: [sleep, 1], idempotent: yes, retries: }",
        "agents: [{id: größe, command: true}, {id: b, depends_on: größe, when: true, command: cat}]",
        "agents: [{id: a, provider: ollama, model: 3.5, context: off, memory: on, cwd: null, tools: grep}]",
        "agents: [{id: a, command: cat, repeat: 3}, {id: b, wait_for: paid}, {id: c, command: cat, for_each: [1, x]}]",
        "agents: [{id: a, command: cat, reacts_to: {event: a.*, when: input.ok}, approval: {timeout: 1h 30m}}]",
        "egress: offline\nmcp_servers: {id: m, command: x}\ntools: {id: t, http: {url: 'http://localhost', method: get}}",
    ] {
        Project::new(yaml).run(&["check"]).expect(0);
        assert_eq!(faults(&schema, yaml), [""; 0], "in:\n{yaml}");
    }
}

#[test]
fn the_schema_and_check_refuse_the_same_typos() {
    let schema = validator();
    for yaml in [
        "agent: []",
        "agents: [{id: a, comand: cat}]",
        "agents: [{command: cat}]",
        "agents: [{id: a b, command: cat}]",
        "agents: [{id: a, command: cat, role: wroker}]",
        "agents: [{id: a, command: cat, timeout: 30}]",
        "agents: [{id: a, command: cat, retries: many}]",
        "agents: [{id: a, command: cat, idempotent: maybe}]",
        "agents: [{id: a, command: cat, repeat: {max: 2, untill: x}}]",
        "agents: [{id: a, provider: ollama, model: m, sampling: {temprature: 1}}]",
        "agents: [{id: a, provider: ollama, model: m, memory: {recall: {topk: 1}}}]",
        "agents: [{id: a, role: coordinator, provider: ollama, model: m, coordinator: {mode: teem}}]",
        "defaults: {id: a}",
        "providers: {lab: {kind: openai, base_uri: 'http://localhost'}}",
        "hooks: [{id: h, on: before_tools, action: deny}]",
        "egress: ofline",
        "methods: [{task: t, subtasks: [{doo: x}]}]",
        "agents: []\nmethods: []",
    ] {
        Project::new(yaml).run(&["check"]).expect(2);
        assert!(!faults(&schema, yaml).is_empty(), "{yaml}");
    }
    let test = "tests: [{name: n, fire: a, replies: {a: [x]}, expect: {output: {contains: x}}}]";
    assert_eq!(faults(&schema, test), [""; 0]);
    for (right, wrong) in [("replies", "replys"), ("contains", "contain"), ("[x]", "[{txt: x}]")] {
        assert!(!faults(&schema, &test.replace(right, wrong)).is_empty(), "{wrong}");
    }
}

#[test]
fn every_key_has_a_description() {
    let schema = Project::new("").run(&["schema"]).json();
    let types = schema["definitions"].as_object().unwrap();
    let keys = types.values().filter_map(|it| it["properties"].as_object()).flatten();
    let bare: Vec<_> = keys.filter(|(_, key)| key["description"].is_null()).collect();
    assert!(types.len() > 50 && bare.is_empty(), "give these a doc comment: {bare:?}");
}
