//! Random lattices, methods and plans.

use crate::config::{Definition, Policy, compile_for_test};
use fastrand::Rng;
use serde_json::{Value, json};
use std::sync::Arc;

pub type Version = (Arc<Definition>, Arc<Policy>);

/// These have no control flow, whose skips and forgiven failures make the rarest repairs rarer still.
const PLAIN_SEEDS: u64 = 40;

/// Below this, no node waits for an event or is a workflow.
const FLAT_SEEDS: u64 = 60;

/// Some of the names before `count`.
fn earlier(rng: &mut Rng, prefix: &str, count: usize) -> Vec<String> {
    (0..count).filter(|_| rng.u8(..3) == 0).map(|at| format!("{prefix}{at}")).collect()
}

fn methods(rng: &mut Rng) -> Value {
    let subtasks = (0..rng.usize(1..5)).map(|at| {
        let name = format!("{{{{ node }}}}-s{at}");
        let mut subtask = match rng.u8(..5) {
            0 => json!({"do": name, "verify": rng.bool()}),
            4 => json!({"task": "many", "with": {"name": name}}),
            1 => json!({"command": ["effect", name], "idempotent": rng.bool()}),
            2 => json!({"task": "pair", "with": {"name": name}}),
            _ => json!({"task": "open", "description": name}),
        };
        (subtask["id"], subtask["depends_on"]) =
            (format!("s{at}").into(), earlier(rng, "s", at).into());
        subtask
    });
    json!({"methods": [
        {"task": "root", "goal": "goal of {node}", "subtasks": subtasks.collect::<Value>()},

        {"task": "pair", "ordered": rng.bool(), "subtasks": [{"do": "{{ name }}-a"}, {"command": ["effect", "{{ name }}-b"]}]},
        {"task": "pair", "subtasks": [{"do": "{{ name }}-a"}, {"task": "open", "description": "{{ name }}-c"}]},
        {"task": "many", "subtasks": [
            {"id": "find", "command": ["list", "{{ name }}"], "output_schema": {"type": "array"}},
            {"command": ["effect", "{{ name }}-{{ item }}"], "for_each": "deps.find"},
        ]},
    ]})
}

fn add_control_flow(rng: &mut Rng, node: &mut Value) {
    let needs = node["depends_on"].as_array().unwrap().clone();
    if needs.len() > 1 && rng.u8(..3) > 0 {
        node["join"] = rng.usize(1..needs.len()).into();
    }
    if rng.u8(..5) == 0 {
        let by_output = needs.first().map(|need| format!("deps[{need}] | string > '8'"));
        node["when"] = by_output.unwrap_or_else(|| rng.bool().to_string()).into();
    }
    match rng.u8(..12) {
        0 | 1 => {
            (node["for_each"], node["max_parallel"]) = (
                "['x', 'y', 'x'][:N]".replace('N', &rng.u8(..4).to_string()).into(),
                rng.u8(1..3).into(),
            )
        }
        2 => node["repeat"] = json!({"max": 3, "until": "round == 2"}),
        3 => node["approval"] = true.into(),
        _ => {}
    }
}

/// A node that waits for an event or is the workflow `inner`, if it is to be either.
fn flow_node(rng: &mut Rng, edited: bool) -> Option<Value> {
    let timeout = (rng.bool() && !edited).then_some("1s");
    match rng.u8(..5) {
        0 => Some(
            json!({"wait_for": {"event": "go", "match": {"for": rng.choice(["x", "y"])}, "timeout": timeout}}),
        ),
        1 | 2 => Some(json!({"workflow": "inner"})),
        _ => None,
    }
}

/// The nodes of `inner`.
fn inner_nodes(rng: &mut Rng, edited: bool) -> [Value; 4] {
    let version = if rng.bool() && edited { "edited" } else { "first" };
    [
        json!({"id": "i0", "system_prompt": "i0"}),
        json!({"id": "i1", "command": ["effect", "i1", version], "idempotent": rng.bool(), "depends_on": ["i0"]}),
        json!({"id": "i2", "wait_for": {"event": "go", "match": {"for": "x"}}, "depends_on": earlier(rng, "i", 2)}),
        json!({"id": "i3", "system_prompt": "i3", "depends_on": ["i1", "i2"], "approval": rng.u8(..3) == 0}),
    ]
}

/// A random lattice, and the same with some nodes edited and its limits lifted.
pub fn random(seed: u64) -> [Version; 2] {
    [false, true].map(|edited| {
        let rng = &mut Rng::with_seed(seed);
        let mut flow = Rng::with_seed(!seed);
        let count = rng.usize(2..7);
        let nodes = (0..count).map(|at| {
            let id = format!("n{at}");
            let version = if rng.bool() && edited { "edited" } else { "first" };
            let mut node = match rng.u8(..6) {
                0 => json!({"system_prompt": format!("{id} {version}"), "verify": rng.bool(), "judges": ["j0", "j1"]}),
                1 => json!({"system_prompt": format!("{id} {version}"), "tools": ["pay", "look", "delegate_to_agent"], "workers": ["w0"], "memory": rng.bool()}),
                2 | 3 => json!({"command": ["effect", id, version], "idempotent": rng.bool(), "retries": rng.u8(..2)}),
                kind => json!({
                    "role": "coordinator", "prompt": format!("goal of {id}"), "workers": ["w0", "w1"], "system_prompt": id,
                    "htn_methods_file": (kind == 4).then_some("methods.yaml"),
                    "coordinator": {"mode": rng.choice(["team", "team", "auto"]), "judges": ["j0", "j1"], "approve_plan": rng.u8(..3) == 0,
                        "recovery": {"next_method": rng.bool(), "replanner": rng.bool().then_some("fixer")},
                        "max_parallel": rng.u8(1..4), "on_task_failure": rng.choice(["continue", "continue", "fail"]), "synthesis": rng.choice(["model", "join"])},
                }),
            };
            if seed >= FLAT_SEEDS && let Some(instead) = flow_node(&mut flow, edited) {
                node = instead;
            }
            node["timeout"] = json!((rng.u8(..5) == 0 && !edited && node.get("wait_for").is_none()).then_some("2s"));
            (node["id"], node["depends_on"]) = (id.into(), earlier(rng, "n", at).into());
            if seed >= PLAIN_SEEDS {
                add_control_flow(&mut flow, &mut node);
            }
            node
        });
        let workers = [json!({"id": "w0", "role": "worker", "tools": ["pay", "look"]}), json!({"id": "w1", "role": "worker"})];
        let helpers = ["j0", "j1", "fixer"].map(|id| json!({"id": id, "role": "worker", "system_prompt": id}));
        let inner = inner_nodes(&mut Rng::with_seed(seed + 1), edited);
        let agents: Vec<_> = nodes.chain(workers).chain(helpers).chain(inner).collect();
        let budget = (rng.u8(..4) == 0 && !edited).then(|| json!({"tokens": 9_000, "model_calls": 6}));
        let points = ["before_model", "after_model", "before_tool", "after_tool", "plan_ready"].into_iter().take(if rng.u8(..3) == 0 { 5 } else { 0 });
        let config = json!({
            "hooks": points.map(|point| json!({"id": point, "on": point, "command": ["hook"]})).collect::<Value>(),
            "providers": {"ollama": {"max_concurrency": rng.u8(1..4)}},
            "defaults": {"provider": "ollama", "model": "m", "fallback": rng.bool().then(|| json!({"provider": "ollama", "model": "other"}))},
            "tools": [{"id": "pay", "command": ["effect", "pay"], "approval": rng.bool()}, {"id": "look", "command": ["look"], "idempotent": true}],
            "agents": agents,
            "workflows": [
                {"id": "all", "agents": (0..count).map(|at| format!("n{at}")).collect::<Value>(), "budget": budget},
                {"id": "inner", "agents": ["i0", "i1", "i2", "i3"]},
            ],
        });
        compile_for_test(&[("workflows/all.yaml", &config.to_string()), ("methods.yaml", &methods(rng).to_string())], "all")
    })
}

/// The plan for a message, which is always the same plan.
pub fn plan(seed: u64, name: &str) -> Value {
    let rng = &mut Rng::with_seed(seed);
    let tasks = (0..rng.usize(1..5)).map(|at| {
        let tools = if rng.bool() { json!(["pay", "look"]) } else { json!([]) };
        json!({"title": format!("p{at}"), "description": format!("{name} part {at}"), "tools": tools, "verify": rng.u8(..4) == 0, "depends_on": earlier(rng, "p", at)})
    });
    json!({"tasks": tasks.collect::<Value>()})
}
