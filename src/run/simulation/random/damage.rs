//! Journals with a record changed, lost, repeated or out of place.

use super::project::{self, Version};
use super::world::Simulation;

use crate::failure::{Code, Result};
use crate::fuzz::{damage_value, pick, seeds};
use crate::run::*;
use fastrand::Rng;
use serde_json::{Value, json};

fn damage(rng: &mut Rng, records: &mut Vec<Value>) {
    let (at, other) = (rng.usize(..records.len()), rng.usize(..records.len()));
    let (step, turn) = (rng.usize(..10), rng.usize(..5));
    // The simulation makes few of these, or none.
    let strangers = [
        json!({"awaited": {"step": step, "cue": "0".repeat(32)}}),
        json!({"compacted": {"step": step, "how": {"summarize_before": turn}}}),
        json!({"compacted": {"step": step, "how": {"cut": {"turn": turn, "bytes": 0}}}}),
        json!({"nudged": {"step": step}}),
        json!({"published": {"step": step, "name": "E", "payload": ""}}),
    ];
    let borrowed = rng.choice(records[other]["facts"].as_array().unwrap()).cloned();
    match rng.u8(..12) {
        0 => drop(records.remove(at)),
        1 => records.swap(at, other),
        2 => records.insert(at, records[other].clone()),
        3 => records[at]["facts"].as_array_mut().unwrap().push(pick(rng, &strangers)),
        4 => records[at]["facts"].as_array_mut().unwrap().extend(borrowed),
        5 => damage_value(rng, &mut records[at]),
        _ => damage_value(rng, &mut records[at]["facts"]),
    }
    // A crash soon after leaves the damage for the machine to go on from.
    if rng.bool() {
        records.truncate(at + rng.usize(1..3));
    }
}

fn replay(id: RunId, records: Vec<Record>, versions: &[Version]) -> Result<Run> {
    let definition = |digest| {
        let known = versions.iter().find(|(definition, _)| definition.digest == digest);
        known
            .map(|(definition, _)| definition.clone())
            .ok_or(Code::StoreFailed.because("no such definition"))
    };
    Run::replay(id, records.into_iter().map(Ok), definition, |run, record| {
        run.notices(record).for_each(drop);
        run.events(record);
    })
}

/// All that the engine may do with a run that it has read.
fn put_to_use(rng: &mut Rng, mut run: Run, (definition, policy): &Version) {
    run.to_json(Detail { prompts: true, files_differ: false });
    let mut inputs = vec![Input::Recover, Input::Tick, Input::Begin];
    inputs.extend(run.state.decisions.values().map(|it| Input::Answer {
        decision: it.id,
        approve: rng.bool(),
        answer: None,
    }));
    inputs.extend([
        Input::Stop(Code::Interrupted.because("")),
        Input::Reopen(definition.clone()),
        Input::Begin,
    ]);
    for input in inputs {
        let record = run.decide(input, 0, policy);
        run.notices(&record).for_each(drop);
        record.calls(run.state.position).for_each(|call| drop(run.effect(call)));
    }
    drop(run.bequeath(definition, None));
}

#[test]
fn a_damaged_journal_is_refused_by_its_run_or_else_is_safe_to_use() {
    let (mut refused, mut used) = (0, 0);
    for (seed, mut rng) in seeds(80) {
        let versions = project::random(seed);
        let mut world = Simulation::random(seed, &versions[0], &versions[1], 6);
        world.answer();
        let sound: Vec<Value> =
            world.kept.journal.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
        for _ in 0..25 {
            let mut records = sound.clone();
            damage(&mut rng, &mut records);
            let Ok(records) = serde_json::from_value(records.into()) else { continue };
            match replay(world.run.id, records, &versions) {
                Ok(run) => {
                    put_to_use(&mut rng, run, &versions[1]);
                    used += 1;
                }
                Err(failure) => {
                    assert!(
                        failure.message.contains(&format!("run {}", world.run.id)),
                        "{failure}"
                    );
                    refused += 1;
                }
            }
        }
    }
    assert!(refused > 0 && used > 0, "{refused} refused, {used} used");
}
