//! How workflows, their arguments and their runs are put to a model.

use crate::cli::render::{gist, text};
use crate::failure::{Code, Result};
use crate::text::excerpt;
use rmcp::model::{CallToolResult, ContentBlock, JsonObject, Tool, ToolAnnotations};
use serde_json::{Value, json};

/// A workflow with this id hides it. No tool answers a decision: that is for a person.
pub const GET_RUN: &str = "lattice_get_run";
pub const INSTRUCTIONS: &str = "Each tool runs one workflow of agents, and may take minutes. \
    Calling it again with the same arguments resumes a run that failed or was cut off.";

/// The workflow's `input_schema`, if its fields can be the tool's own arguments.
fn fields_of(workflow: &Value) -> Option<&Value> {
    Some(&workflow["input_schema"]).filter(|schema| schema["type"] == "object")
}

fn tool(name: &str, description: &str, schema: Value) -> Tool {
    Tool::new(name.to_owned(), description.to_owned(), rmcp::model::object(schema))
}

pub fn list(workflows: &[Value]) -> Vec<Tool> {
    let goal = json!({"type": "string", "description": "What the run is for, in plain words"});
    let describe = |workflow: &Value| {
        let schema = match (fields_of(workflow).cloned(), &workflow["input_schema"]) {
            (Some(mut schema), _) => {
                if schema["properties"]["goal"].is_null() {
                    schema["properties"]["goal"] = goal.clone();
                }
                schema
            }
            (None, own) => {
                let free =
                    json!({"type": "object", "description": "Data for the run, if it takes any"});
                let (input, required) =
                    if own.is_null() { (&free, "goal") } else { (own, "input") };
                json!({"type": "object", "properties": {"goal": goal, "input": input},
                       "required": [required], "additionalProperties": false})
            }
        };
        let id = text(&workflow["id"]);
        let plain = format!("Runs the workflow `{id}`, and gives its answer.");
        let mut tool = tool(&id, workflow["description"].as_str().unwrap_or(&plain), schema);
        tool.title = workflow["name"].as_str().map(str::to_owned);
        tool
    };
    let mut tools: Vec<_> = workflows.iter().map(describe).collect();
    if !tools.iter().any(|tool| tool.name == GET_RUN) {
        let schema = json!({"type": "object", "required": ["run"],
                            "properties": {"run": {"type": "string", "description": "The run's id"}}});
        let description = "Gives the outcome of a run that was waiting. Starts no new run.";
        tools.push(
            tool(GET_RUN, description, schema).annotate(ToolAnnotations::new().idempotent(true)),
        );
    }
    tools
}

/// The body of the fire that `arguments` stand for.
pub fn fire(workflow: &Value, mut arguments: JsonObject) -> Result<Value> {
    let is_field =
        fields_of(workflow).is_some_and(|schema| schema["properties"].get("goal").is_some());
    let is_wrong = |goal: &&Value| !is_field && !goal.is_string() && !goal.is_null();
    if let Some(goal) = arguments.get("goal").filter(is_wrong) {
        let given = excerpt(&goal.to_string(), 80);
        return Err(
            Code::BadRequest.because(format!("the argument `goal` must be a string, not {given}"))
        );
    }
    if fields_of(workflow).is_some() {
        let goal = match is_field {
            true => arguments.get("goal").filter(|goal| goal.is_string()).cloned(),
            false => arguments.shift_remove("goal"),
        };
        return Ok(json!({"goal": goal, "input": arguments}));
    }
    match arguments.keys().find(|name| !["goal", "input"].contains(&name.as_str())) {
        Some(name) => Err(Code::BadRequest
            .because(format!("this tool takes `goal` and `input`, not `{}`", excerpt(name, 80)))),
        None => Ok(arguments.into()),
    }
}

/// For a run that has ended or waits.
pub fn result(run: &Value) -> CallToolResult {
    let (id, status) = (text(&run["id"]), text(&run["status"]));
    let why = format!("{}: {}", text(&run["error"]["code"]), text(&run["error"]["message"]));
    let then = format!("Afterwards, call {GET_RUN} with this run's id for its outcome.");
    let decisions = run["decisions"].as_array().into_iter().flatten().map(|decision| {
        let (name, message) = (text(&decision["id"]), text(&decision["message"]));
        let content = gist(&message, &decision["content"], 2_000).join("\n");
        let answer = if decision["kind"] == "question" { " --answer TEXT" } else { "" };
        format!(
            "{message}\n{content}\nThey can answer in the dashboard, or with `lattice approve {id} {name}{answer}` or `lattice reject {id} {name}`.\n"
        )
    });
    let notice = match (&*status, decisions.collect::<String>()) {
        ("completed", _) => None,
        ("waiting", asked) if asked.is_empty() => {
            Some(format!("Run {id} has not finished: it is waiting for an event. {then}"))
        }
        ("waiting", asked) => Some(format!(
            "Run {id} has not finished: it is waiting for a person. Ask the user to decide.\n{asked}{then}"
        )),
        ("cancelled", _) => Some(format!("Run {id} was cancelled.")),
        ("partial", _) => Some(format!("Run {id} was done only in part. {why}")),
        _ => Some(format!("Run {id} failed. {why}")),
    };
    let output =
        Some(&run["output"]).filter(|output| !output.is_null()).map(|it| text(it).into_owned());
    let content = notice.iter().cloned().chain(output).map(ContentBlock::text).collect();
    let is_error = !matches!(&*status, "completed" | "waiting");
    let mut result =
        if is_error { CallToolResult::error(content) } else { CallToolResult::success(content) };
    // Some clients show a model only this.
    let mut facts: Value = ["id", "status", "output", "error", "decisions", "usage"]
        .into_iter()
        .map(|name| (name, run[name].clone()))
        .collect();
    facts["notice"] = notice.into();
    result.structured_content = Some(facts);
    result
}
