//! `/openapi.json`. What is read into a type, or written from one, takes its schema from that type.

use super::routes::{Flags, Rerun, Verdict};
use super::streams::Subjects;
use crate::engine::{Filter, Fire, Selection};
use crate::failure::Failure;
use crate::run::{RunId, RunView};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

const JSON: &str = "application/json";
const TEXT: &str = "text/plain";
const EVENTS: &str = "text/event-stream";

/// Where a parameter is, what it means, and its example.
#[rustfmt::skip]
const PARAMETERS: [(&str, &str, &str, &str); 10] = [
    ("target", "path", "A workflow's id or, failing that, an agent's", "research"),
    ("id", "path", "A run's id, a unique prefix of one, or `last`", "last"),
    ("decision", "path", "The id of one of the run's `decisions`", "d1"),
    ("name", "path", "The event's name", "order.placed"),
    ("webhook", "path", "The `name` of an incoming webhook", "github"),
    ("agent", "path", "The id of an agent that has `memory`", "assistant"),
    ("payload", "path", "The end of a message's `Lattice-Ref` header", "0123abcd"),
    ("Idempotency-Key", "header", "The same as `key` in the body", "order-7"),
    ("Last-Event-ID", "header", "The id of the last event that was seen", "0"),
    ("traceparent", "header", "The W3C trace context to put the run under", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"),
];

struct Operation(Value);

impl Operation {
    fn new(id: &str, summary: &str) -> Operation {
        let refusal = json!({"$ref": "#/components/responses/Refusal"});
        Operation(json!({"operationId": id, "summary": summary, "parameters": [],
                         "responses": {"4XX": refusal, "503": refusal}}))
    }

    fn parameter(mut self, parameter: Value) -> Operation {
        self.0["parameters"].as_array_mut().expect("made as a list").push(parameter);
        self
    }

    fn takes(self, name: &str) -> Operation {
        let (_, place, meaning, example) =
            PARAMETERS.iter().find(|known| known.0 == name).expect("each parameter is listed");
        self.parameter(
            json!({"name": name, "in": place, "required": *place == "path", "description": meaning,
                              "schema": {"type": "string", "minLength": 1}, "example": example}),
        )
    }

    /// The fields `names` of `T`, which the query is read into.
    fn query<T: JsonSchema>(self, names: &[&str]) -> Operation {
        let settings = SchemaSettings::openapi3().with(|it| it.inline_subschemas = true);
        let mut fields = settings.into_generator().into_root_schema_for::<T>().to_value();
        names.iter().fold(self, |operation, name| {
            let mut schema = rmcp::model::object(fields["properties"][name].take());
            // A query has no null: a field is there or it is not.
            schema.retain(|key, value| key != "nullable" && !value.is_null());
            if let Some(Value::Array(mut choices)) = schema.shift_remove("anyOf") {
                schema.append(&mut rmcp::model::object(choices.remove(0)));
            }
            let meaning = schema.shift_remove("description").unwrap_or("".into());
            operation.parameter(
                json!({"name": name, "in": "query", "description": meaning, "schema": schema}),
            )
        })
    }

    fn body(mut self, required: bool, kinds: &[(&str, Value)]) -> Operation {
        let content: Value =
            kinds.iter().map(|(kind, schema)| (*kind, json!({"schema": schema}))).collect();
        self.0["requestBody"] = json!({"required": required, "content": content});
        self
    }

    fn answers(mut self, status: u16, meaning: &str, kind: &str, schema: &Value) -> Operation {
        self.0["responses"][status.to_string()] =
            json!({"description": meaning, "content": {kind: {"schema": schema}}});
        self
    }

    fn starts(self, run: &Value) -> Operation {
        self.query::<Flags>(&["wait"])
            .answers(200, "With `wait`: the run has ended, or waits", JSON, run)
            .answers(202, "The run is on disk", JSON, run)
    }

    fn needs_no_token(mut self) -> Operation {
        self.0["security"] = json!([]);
        self
    }
}

/// An object that has all of `fields`, and may gain more.
fn object(fields: Value) -> Value {
    let names: Vec<_> = fields.as_object().into_iter().flat_map(Map::keys).collect();
    json!({"type": "object", "required": names, "properties": fields})
}

fn list(items: &Value) -> Value {
    json!({"type": "array", "items": items})
}

fn schema<T: JsonSchema>(generator: &mut SchemaGenerator) -> Value {
    generator.subschema_for::<T>().to_value()
}

#[rustfmt::skip]
fn operations(taken: &mut SchemaGenerator, given: &mut SchemaGenerator) -> Vec<(&'static str, Operation)> {
    let [text, count, flag, optional_text] =
        [schema::<String>, schema::<u64>, schema::<bool>, schema::<Option<String>>].map(|of| of(given));
    let (run, run_id) = (schema::<RunView>(given), schema::<RunId>(given));
    let payload = [(TEXT, text.clone()), (JSON, json!({}))];
    let named = list(&object(json!({"id": text, "description": optional_text})));
    let diagnostics = list(&schema::<crate::config::Diagnostic>(given));
    let overview = object(json!({
        "nodes": named, "workers": named, "workflows": named, "schedules": named, "skills": named,
        "webhooks": list(&object(json!({"name": text}))), "errors": diagnostics, "warnings": diagnostics,
        "held_by": optional_text, "frontiers": {"type": "object", "additionalProperties": list(&text)},
    }));
    let memory = object(json!({
        "agent": text, "scope": text, "count": count, "entries": list(&schema::<crate::memory::Entry>(given)),
        "blocks": list(&object(json!({"label": text, "value": text, "limit": count, "shared": flag}))),
    }));
    let of = Operation::new;
    vec![
        ("post /v1/fire/{target}", of("fire", "Start a run, or resume the unfinished one for this goal")
            .takes("Idempotency-Key").takes("traceparent").body(true, &[(JSON, schema::<Fire>(taken))]).starts(&run)),
        ("get /v1/runs", of("listRuns", "List runs, newest first")
            .query::<Filter>(&["status", "target", "before", "limit"])
            .answers(200, "One page", JSON, &object(json!({"runs": list(&run), "next": schema::<Option<RunId>>(given)})))),
        ("get /v1/runs/{id}", of("getRun", "Show one run")
            .query::<Flags>(&["wait", "prompts"]).answers(200, "The run", JSON, &run)),
        ("get /v1/runs/{id}/events", of("watchRun", "Follow a run until it ends")
            .query::<Flags>(&["wait"]).takes("Last-Event-ID")
            .answers(200, "Events named run, node, task, route, retry, decision, warning and token", EVENTS, &json!({}))),
        ("get /v1/runs/{id}/methods", of("learn", "Write a model's plans in a completed run as methods")
            .answers(200, "The methods, as YAML", JSON, &object(json!({"methods": text})))),
        ("get /v1/runs/{id}/test", of("recordTest", "Write a run as a test for `lattice test`")
            .answers(200, "A test file, in JSON", JSON, &object(json!({"tests": list(&object(json!({"name": text, "fire": text})))})))),
        ("post /v1/runs/{id}/cancel", of("cancelRun", "End a run, and stop its calls").answers(200, "The run", JSON, &run)),
        ("post /v1/runs/{id}/rerun", of("rerun", "Start a new run on today's files, keeping every unchanged step")
            .body(false, &[(JSON, schema::<Rerun>(taken))]).starts(&run)),
        ("post /v1/runs/{id}/decisions/{decision}", of("decide", "Answer a decision")
            .body(true, &[(JSON, schema::<Verdict>(taken))]).answers(200, "The run", JSON, &run)),
        ("post /v1/events/{name}", of("emit", "Publish an event").takes("traceparent").body(false, &payload)
            .answers(202, "The event is on disk", JSON, &object(json!({"event": text, "root": run_id, "runs": list(&run_id)})))),
        ("get /v1/events", of("watchSubjects", "Follow messages as they are published").query::<Subjects>(&["subject"])
            .answers(200, "Events with a `subject` and a `payload`, without end", EVENTS, &json!({}))),
        ("post /hooks/{webhook}", of("receiveWebhook", "Take a delivery that is signed as its webhook's `verify` says")
            .needs_no_token().body(false, &payload)
            .answers(202, "Its events are on disk", JSON, &object(json!({"events": list(&text), "duplicate": flag})))),
        ("get /v1/lattice", of("getLattice", "Show what the files declare, and their errors").answers(200, "The project", JSON, &overview)),
        ("get /v1/memory", of("listMemories", "List the agents' memories")
            .answers(200, "Each memory", JSON, &list(&object(json!({"agent": text, "scope": text, "entries": count}))))),
        ("get /v1/memory/{agent}", of("getMemory", "Show or search a memory")
            .query::<Selection>(&["scope", "query"]).answers(200, "Its blocks and entries", JSON, &memory)),
        ("delete /v1/memory/{agent}", of("forget", "Forget an entry, a block's text, or with neither all of a memory")
            .query::<Selection>(&["scope", "entry", "block"]).answers(200, "It is gone", JSON, &object(json!({"forgotten": flag})))),
        ("get /v1/payloads/{payload}", of("getPayload", "Read a payload that was too large for NATS").answers(200, "The payload", TEXT, &text)),
        ("get /healthz", of("health", "Tell whether the store can be written").needs_no_token()
            .answers(200, "It can", JSON, &object(json!({"status": text})))),
        ("get /metrics", of("metrics", "Give the metrics").answers(200, "In Prometheus's text format", TEXT, &text)),
        ("get /openapi.json", of("openapi", "Describe this API").answers(200, "This document", JSON, &json!({"type": "object"}))),
    ]
}

pub(super) fn document() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|it| it.definitions_path = "/components/schemas".into());
    let (mut taken, mut given) =
        (settings.clone().into_generator(), settings.for_serialize().into_generator());
    let mut paths = json!({});
    for (route, operation) in operations(&mut taken, &mut given) {
        let (method, path) = route.split_once(' ').expect("a route is a method and a path");
        let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        paths[path][method] = names.fold(operation, Operation::takes).0;
    }
    let refusal = object(json!({"error": schema::<Failure>(&mut given)}));
    let mut schemas = taken.take_definitions(true);
    schemas.append(&mut given.take_definitions(true));
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Lattice", "version": env!("CARGO_PKG_VERSION"), "description": env!("CARGO_PKG_DESCRIPTION")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "description": "LATTICE_TOKEN, or else the one in .lattice/token"}},
            "responses": {"Refusal": {"description": "The code says why", "content": {JSON: {"schema": refusal}}}},
            "schemas": schemas,
        },
    })
}

#[cfg(test)]
mod tests {
    use crate::engine::{Engine, Options};
    use std::collections::BTreeSet;

    #[tokio::test]
    async fn the_document_has_every_public_path_and_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let (project, data) = (folder.path().into(), folder.path().join("data"));
        let engine =
            Engine::open(Options { project, data, plugins: Default::default(), daemon: None });
        let guard = crate::api::Guard::new("", [127, 0, 0, 1].into(), Vec::new());
        // Only its debug form lists a router's paths.
        let router = format!("{:?}", crate::api::public(engine.unwrap(), guard));
        let parameter = regex::Regex::new(r"\{\w+\}").unwrap();
        let shape = |path: &str| parameter.replace_all(path, "{}").into_owned();
        // The dashboard's routes change with its scripts.
        let is_public = |path: &&str| {
            path.starts_with('/')
                && *path != "/"
                && !["/ui/", crate::dashboard::ASSETS_PATH].iter().any(|own| path.starts_with(own))
                && !path.contains("__private__")
        };
        let served: BTreeSet<_> = router.split('"').filter(is_public).map(shape).collect();
        let document = super::document();
        assert_eq!(
            served,
            document["paths"].as_object().unwrap().keys().map(|path| shape(path)).collect()
        );
    }
}
