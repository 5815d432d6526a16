//! What a coordinator's model is told, and the schema that its plan must follow.

use super::roster::Roster;
use crate::config::{Agent, Scrutiny, Template, to_template_value};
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
    "has_judges": !agent.judges().is_empty(),
    });
    fill(include_str!("prompts/coordinator.jinja"), values)
}

pub fn frontier_message(goal: &str, part: &str) -> String {
    fill(include_str!("prompts/frontier.jinja"), json!({"goal": goal, "part": part}))
}

pub fn profiler_prompt() -> &'static str {
    include_str!("prompts/profiler.txt").trim_end()
}

/// `seat` is the judge's place among the judges, which under `lens` gives it its angle.
pub fn judge_message(mode: Scrutiny, seat: usize, task: &str, output: &str) -> String {
    let angle = include_str!("prompts/angles.txt")
        .lines()
        .cycle()
        .nth(seat)
        .filter(|_| mode == Scrutiny::Lens);
    fill(
        include_str!("prompts/judge.jinja"),
        json!({"angle": angle, "task": task, "output": output}),
    )
}

pub fn revision_message(critiques: &[String]) -> String {
    fill(include_str!("prompts/revision.jinja"), json!({"critiques": critiques}))
}

/// A command gets the situation alone, as JSON.
pub fn replanner_message(
    mut situation: Value,
    roster: Roster,
    room: usize,
    for_command: bool,
) -> String {
    situation["workers"] = roster.pool.iter().map(|worker| roster_line(worker)).collect();
    if for_command {
        situation.to_string()
    } else {
        fill(
            include_str!("prompts/replanner.jinja"),
            json!({"situation": situation.to_string(), "room": room}),
        )
    }
}

pub fn with_team(task: &str, goal: &str, roster: Roster, own: &str) -> String {
    fill(
        include_str!("prompts/team.jinja"),
        json!({"task": task, "goal": goal, "workers": roster.ids().collect::<Vec<_>>(), "own": own}),
    )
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
    if !roster.coordinator.judges().is_empty() {
        task["verify"] = json!({"type": "boolean"});
    }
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
