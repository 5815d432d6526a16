//! What a coordinator's model is told, and the schema that its plan must follow.

use super::roster::Roster;
use crate::config::{Agent, Template, to_template_value};
use crate::text::excerpt;
use serde_json::{Value, json};

fn fill(template: &str, values: Value) -> String {
    let template = Template::try_from(template.to_owned()).expect("the shipped templates parse");
    template
        .render(&to_template_value(&values))
        .expect("the shipped templates get their values")
        .trim()
        .to_owned()
}

/// Bounded, so that one wordy worker cannot crowd out the goal.
fn roster_line(worker: &Agent) -> Value {
    let first_line =
        worker.system_prompt.as_deref().and_then(|prompt| prompt.trim_start().lines().next());
    let mut line = json!({
        "id": worker.id,
        "model": worker.model.as_ref().map(|model| excerpt(model.as_written(), 120)),
        "description": worker.description.as_deref().or(first_line).map(|text| excerpt(text, 140)),
        "capabilities": worker.capabilities.iter().take(20).map(|name| excerpt(name, 60)).collect::<Value>(),
        "tools": worker.granted_tools().take(24).collect::<Vec<_>>(),
        "cost_tier": worker.cost_tier.as_deref().map(|tier| excerpt(tier, 60)),
    });
    if let Some(fields) = line.as_object_mut() {
        fields.retain(|name, value| name == "tools" || !(value.is_null() || *value == json!([])));
    }
    line
}

/// The plan is made under all four parts. Synthesis has no use for the roster or the format.
pub fn system_prompt(roster: Roster, planning: bool) -> String {
    let (agent, settings) = (roster.coordinator, &roster.coordinator.coordinator);
    let most = settings.max_tasks.get();
    let values = json!({
        "planning": planning,
        "opening": agent.system_prompt,
        "guidance": settings.system_prompt,
        "instructions": settings.instructions,
        "fewest": most.min(2),
        "most": most.min(5),
        "workers": roster.pool.iter().map(|worker| roster_line(worker).to_string()).collect::<Value>(),
        "tools": roster.plannable_tools(),
    });
    fill(include_str!("prompts/coordinator.jinja"), values)
}

pub fn frontier_message(goal: &str, part: &str) -> String {
    fill(include_str!("prompts/frontier.jinja"), json!({"goal": goal, "part": part}))
}

pub fn adhoc_prompt() -> &'static str {
    include_str!("prompts/adhoc.txt").trim_end()
}

pub fn plan_schema(roster: Roster) -> Value {
    let tools = roster.plannable_tools();
    let mut task = json!({
        "title": {"type": "string", "minLength": 1, "maxLength": 100},
        "description": {"type": "string", "minLength": 1},
    });
    if !tools.is_empty() {
        task["tools"] = json!({"type": "array", "maxItems": tools.len(), "items": {"type": "string", "enum": tools}});
    }
    if !roster.pool.is_empty() {
        let ids: Vec<_> = roster.ids().collect();
        task["assignee"] = json!({"anyOf": [{"type": "null"}, {"type": "string", "enum": ids}]});
    }
    let most = roster.coordinator.coordinator.max_tasks.get();
    task["depends_on"] =
        json!({"type": "array", "maxItems": most - 1, "items": {"type": "string"}});
    json!({
        "type": "object",
        "additionalProperties": false,
        "required": ["tasks"],
        "properties": {"tasks": {
            "type": "array", "minItems": 1, "maxItems": most,
            "items": {"type": "object", "additionalProperties": false, "required": ["title", "description"], "properties": task},
        }},
    })
}
