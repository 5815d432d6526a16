//! A seeded simulation of the machine. `LATTICE_SEEDS=FROM..TO` runs other seeds.
//!
//! Each seed makes a random lattice and runs it in a world that fails calls, and shuffles and
//! repeats their results. From every position in that journal, the process is then killed and the
//! run is carried to its end again. The world checks the rules as it goes.

mod damage;
mod project;
mod world;

use std::collections::BTreeSet;
use world::Simulation;

#[test]
fn a_restart_at_any_position_repeats_nothing_and_changes_no_answer() {
    let mut seen = BTreeSet::new();
    for (seed, _) in crate::fuzz::seeds(80) {
        let [first, edited] = project::random(seed);
        // Where its own limits stop the first version, a calm run ends on the edited one too.
        let calm = [&first, &edited]
            .map(|definition| Simulation::random(seed, definition, &edited, 0).answer());
        let mut world = Simulation::random(seed, &first, &edited, 6);
        loop {
            let mut restarted = world.restarted();
            let output = restarted.answer();
            assert!(restarted.may_differ() || output == calm[usize::from(restarted.is_edited())]);
            seen.append(&mut restarted.kinds_of_fact());
            let goes_on = world.step();
            assert_eq!(format!("{:?}", world.replay().state), format!("{:?}", world.run.state));
            if !goes_on {
                break;
            }
        }
    }
    // A world that never got into trouble would prove nothing.
    for kind in [
        "recovered",
        "call_failed",
        "corrected",
        "parked",
        "unknown_outcome",
        "redo",
        "from",
        "htn",
        "team",
        "partial",
        "skipped",
        "TIMEOUT",
        "INTERRUPTED",
        "BUDGET_EXCEEDED",
        "screened",
        "approval",
        "retracted",
        "delegate",
        "prepared",
        "fell_back",
        "gate",
        "PLAN_REJECTED",
        "critiqued",
        "revised",
        "superseded",
        "gave_up_method",
        "for_each",
        "single",
        "decompose",
        "joined",
        "iterated",
        "CONDITION_FALSE",
        "awaited",
        "entered",
    ] {
        assert!(seen.contains(kind), "no journal held `{kind}`");
    }
}
