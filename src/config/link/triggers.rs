//! Links schedules, webhooks and skills.

use super::{Lattice, Linker, Section};
use crate::config::diagnostic::Diagnostic;
use crate::config::triggers::{Schedule, Scheme};

/// Warns of the entries of `reacts_to` that are unlikely ever to match.
pub(in crate::config) fn unheard_events(lattice: &Lattice) -> Vec<Diagnostic> {
    let agents = lattice.agents.values().map(|it| (&it.reacts_to, &it.emits, &it.place));
    let workflows = lattice.workflows.values().map(|it| (&it.reacts_to, &it.emits, &it.place));
    let skills = lattice.skills.values().map(|it| (&it.reacts_to, &it.emits, &it.place));
    let all = agents.chain(workflows).chain(skills);
    let is_emitted =
        |name: &str| all.clone().flat_map(|(_, emits, _)| emits).any(|it| &**it == name);
    let is_github = |name: &str| {
        lattice.webhooks.values().filter(|it| it.verify == Some(Scheme::Github)).any(|it| {
            it.emits.iter().any(|stem| &**stem == name) || it.emits.is_empty() && &*it.name == name
        })
    };
    let mut warnings = Vec::new();
    for (reactions, _, place) in all.clone() {
        for (reaction, at) in reactions.iter().zip(place.at().key("reacts_to").items()) {
            let Some(name) = reaction.event.as_ref().map(|event| event.as_str()) else { continue };
            let (problem, help) = if name.starts_with("lattice.") {
                (
                    format!("`{name}` is taken as the name of an event, not as a subject"),
                    format!("write `{{subject: {name}}}`"),
                )
            } else if is_github(name) {
                (
                    format!("a GitHub webhook emits `{name}.TYPE`, and never `{name}`"),
                    format!("write `{name}.*`, or one type, as in `{name}.pull_request`"),
                )
            } else {
                continue;
            };
            if !is_emitted(name) {
                warnings.push(at.key("event").error(problem).help(help));
            }
        }
    }
    warnings
}

impl Linker<'_, '_> {
    pub(super) fn triggers(&mut self) {
        let lattice = self.lattice;
        lattice.schedules.values().for_each(|schedule| self.schedule(schedule));
        for skill in lattice.skills.values() {
            let (item, at) = ((Section::Skill, skill.id.clone()), skill.place.at().key("agents"));
            skill.agents.iter().for_each(|id| self.expect_node(&item, "holder", id, at));
        }
    }

    fn schedule(&mut self, schedule: &Schedule) {
        let Lattice { workflows, agents, .. } = self.lattice;
        let (item, target) = ((Section::Schedule, schedule.id.clone()), &schedule.workflow);
        let at = schedule.place.at().key("workflow");
        if workflows.contains_key(target) {
            return;
        }
        if agents.contains_key(target) {
            return self.expect_node(&item, "target", target, at);
        }
        // An edit may have taken away either kind. The two errors are the same, and are shown once.
        for section in [Section::Workflow, Section::Agent] {
            let known = workflows.keys().chain(agents.keys()).map(|id| &**id);
            self.unknown(&item, "target", (section, target.clone()), at.location(), known);
        }
    }
}
