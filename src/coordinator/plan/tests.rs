use super::*;
use crate::config::{Definition, compile_for_test};
use crate::fuzz::{damage_bytes, damage_value, pick, seeds, text};
use fastrand::Rng;
use serde_json::json;
use std::sync::Arc;

fn team() -> Arc<Definition> {
    let yaml = "defaults: {provider: ollama, model: m}
tools: [{id: saw, command: 'true'}]
agents:
  - {id: chief, role: coordinator, workers: [w], coordinator: {judges: [j]}}
  - {id: w, role: worker, tools: [saw]}
  - {id: j, role: worker}";
    compile_for_test(&[("workflows/main.yaml", yaml)], "chief").0
}

/// A plan as a model writes it, and each task's title and needs.
fn random_plan(rng: &mut Rng) -> (Value, Vec<(String, Vec<usize>)>) {
    let task = |at| (format!("T{}{at}", text(rng)), (0..at).filter(|_| rng.bool()).collect());
    let meant: Vec<(String, Vec<usize>)> = (0..5).map(task).collect();
    let tasks = meant.iter().map(|(title, needs)| {
        let needs: Vec<_> = needs.iter().map(|&need| &meant[need].0).collect();
        json!({"title": title, "description": format!("do {}", text(rng)), "depends_on": needs, "tools": ["saw"],
               "assignee": "w", "retries": rng.u32(..), "verify": {"max_rounds": rng.u32(1..)}})
    });
    (tasks.collect(), meant)
}

fn wrap(rng: &mut Rng, mut plan: Value) -> String {
    for _ in 0..rng.u8(..4) {
        plan = pick(
            rng,
            &[json!({"tasks": plan}), json!({"note": "x", "plan": plan}), plan.to_string().into()],
        );
    }
    let decoy = r#"<think>[{"title": "decoy", "description": "decoy"}]</think>"#;
    let bare = plan.to_string();
    let before = pick(rng, &["Here it is:\n", "```json\n", decoy]);
    if rng.bool() || plan.is_string() { bare } else { format!("{before}{plan:#}\n```") }
}

#[test]
fn any_plan_is_read_the_same_in_any_wrapping() {
    let team = team();
    for (_, mut rng) in seeds(500) {
        let (plan, meant) = random_plan(&mut rng);
        let reply = wrap(&mut rng, plan);
        let plan = read_plan(&reply, Roster::of(&team.nodes[0])).expect(&reply);
        let read = plan.tasks.into_iter().map(|planned| (planned.task.title, planned.needs));
        assert_eq!(read.collect::<Vec<_>>(), meant, "{reply}");
    }
}

#[test]
fn a_damaged_plan_is_refused_briefly_or_else_can_be_run() {
    let (team, mut outcomes) = (team(), [0, 0]);
    for (_, mut rng) in seeds(2_000) {
        let (mut plan, _) = random_plan(&mut rng);
        damage_value(&mut rng, &mut plan);
        let mut bytes = wrap(&mut rng, plan).into_bytes();
        (0..rng.u8(..2)).for_each(|_| damage_bytes(&mut rng, &mut bytes));
        let read = read_plan(&String::from_utf8_lossy(&bytes), Roster::of(&team.nodes[0]));
        outcomes[usize::from(read.is_ok())] += 1;
        match read {
            Err(failure) => assert!((1..10_000).contains(&failure.message.len())),
            Ok(Plan { tasks, .. }) => {
                let needs: Vec<_> = tasks.iter().map(|planned| planned.needs.clone()).collect();
                assert!(
                    !tasks.is_empty() && needs.iter().flatten().all(|&need| need < tasks.len())
                );
                assert!(graph::cycles(&needs).is_empty());
                for PlannedTask { task, .. } in tasks {
                    assert!(!task.title.is_empty() && task.retries <= Some(MOST_RETRIES));
                    assert!(task.requires.tools.iter().all(|tool| tool == "saw"));
                    assert!(task.verify.is_none_or(|verify| verify.max_rounds <= MOST_ROUNDS));
                }
            }
        }
    }
    assert!(!outcomes.contains(&0));
}
