//! The planner against GTPyhop's verdicts, which `scripts/compare-planner --record` wrote down.
//! The simulators here know each domain's rules and nothing of its methods.

use crate::providers::failure;
use crate::support::*;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;

trait World: for<'a> Deserialize<'a> {
    /// Whether the action was allowed.
    fn act(&mut self, action: &[&str]) -> bool;
    fn is_at_goal(&self) -> bool;
}

#[derive(Deserialize)]
struct Blocks {
    height: usize,
    piles: BTreeMap<String, Vec<String>>,
    goal: BTreeMap<String, Vec<String>>,
    held: Option<String>,
}

impl World for Blocks {
    fn act(&mut self, action: &[&str]) -> bool {
        let &[verb, block, place] = action else { return false };
        let Some(pile) = self.piles.get_mut(place) else { return false };
        match (verb, self.held.take()) {
            ("take", None) => {
                self.held = pile.pop();
                self.held.as_deref() == Some(block)
            }
            ("put", Some(held)) if held == block => {
                pile.push(held);
                pile.len() <= self.height
            }
            _ => false,
        }
    }

    fn is_at_goal(&self) -> bool {
        self.piles == self.goal
    }
}

#[derive(Deserialize)]
struct Logistics {
    city: BTreeMap<String, String>,
    airport: BTreeMap<String, String>,
    trucks: Vec<String>,
    planes: Vec<String>,
    at: BTreeMap<String, String>,
    fuel: BTreeMap<String, u32>,
    goal: BTreeMap<String, String>,
}

impl Logistics {
    fn connects(&self, verb: &str, vehicle: &str, from: &str, to: &str) -> bool {
        let is_in = |fleet: &[String]| fleet.iter().any(|name| name == vehicle);
        let is_airport = |place: &str| self.airport.values().any(|name| name == place);
        match verb {
            "drive" => is_in(&self.trucks) && self.city[from] == self.city[to],
            "fly" => is_in(&self.planes) && is_airport(from) && is_airport(to),
            _ => false,
        }
    }
}

impl World for Logistics {
    fn act(&mut self, action: &[&str]) -> bool {
        let (thing, place) = match *action {
            ["load", package, vehicle] if self.at[package] == self.at[vehicle] => {
                (package, vehicle.to_owned())
            }
            ["unload", package, vehicle] if self.at[package] == vehicle => {
                (package, self.at[vehicle].clone())
            }
            [verb, vehicle, from, to]
                if self.connects(verb, vehicle, from, to)
                    && self.at[vehicle] == from
                    && self.fuel[vehicle] > 0 =>
            {
                *self.fuel.get_mut(vehicle).unwrap() -= 1;
                (vehicle, to.to_owned())
            }
            _ => return false,
        };
        self.at.insert(thing.to_owned(), place);
        true
    }

    fn is_at_goal(&self) -> bool {
        self.goal.iter().all(|(package, place)| self.at[package] == *place)
    }
}

#[derive(Deserialize)]
struct Problem {
    domain: String,
    seed: u32,
    solvable: bool,
    input: Value,
}

/// `PLANNING_PROBLEMS` names a larger recording.
fn problems(domain: &str) -> Vec<Problem> {
    let lines = match std::env::var_os("PLANNING_PROBLEMS") {
        Some(path) => std::fs::read_to_string(path).unwrap(),
        None => include_str!("../planning/problems.jsonl").to_owned(),
    };
    let all = lines.lines().map(|line| serde_json::from_str::<Problem>(line).unwrap());
    all.filter(|problem| problem.domain == domain).collect()
}

fn replay<W: World>(domain: &str, methods: &str) {
    let project =
        Project::new("agents: [{id: chief, role: coordinator, htn_methods_file: methods.yaml}]");
    project.write("methods.yaml", methods);
    let problems = problems(domain);
    assert!(problems.iter().any(|problem| problem.solvable));
    assert!(problems.iter().any(|problem| !problem.solvable));
    for Problem { seed, solvable, input, .. } in problems {
        let planned =
            project.run(&["--json", "plan", "chief", "solve", "--input", &input.to_string()]);
        assert_eq!(planned.code == Some(0), solvable, "seed {seed}: {}", planned.stdout);
        let plan = planned.json();
        if !solvable {
            failure(&plan, "HTN_NO_PLAN");
            continue;
        }
        let mut world: W = serde_json::from_value(input).unwrap();
        let mut previous = json!([]);
        for task in plan["tasks"].as_array().unwrap() {
            // A chain can run in no other order than the one replayed.
            assert_eq!(task["depends_on"], previous, "seed {seed}: {task}");
            previous = json!([task["id"]]);
            let action: Vec<_> = task["title"].as_str().unwrap().split(' ').collect();
            assert!(world.act(&action), "seed {seed}: not allowed: {task}");
        }
        assert!(world.is_at_goal(), "seed {seed}: the plan stops short of the goal");
    }
}

#[test]
fn blocks_are_stacked_validly_exactly_when_gtpyhop_finds_a_plan() {
    replay::<Blocks>("blocks", include_str!("../planning/blocks.yaml"));
}

#[test]
fn packages_are_delivered_validly_exactly_when_gtpyhop_finds_a_plan() {
    replay::<Logistics>("logistics", include_str!("../planning/logistics.yaml"));
}
