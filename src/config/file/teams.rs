//! Checks an agent's `coordinator:`, `judges` and `verify` against its other keys.

use super::Compiler;
use crate::config::agent::{Agent, Role};
use crate::config::coordination::{Mode, Obligation, Recovery, Strategy};
use crate::config::diagnostic::Cursor;
use std::collections::HashSet;

impl Compiler<'_> {
    pub(super) fn check_team(&mut self, agent: &Agent, at: Cursor) {
        let (id, settings, under) = (&agent.id, &agent.coordinator, at.key("coordinator"));
        if settings.instructions.is_some() && settings.system_prompt.is_some() {
            self.error(
                under.key("instructions"),
                "`instructions` adds to the guidance that `system_prompt` replaces",
                "keep one of the two",
            );
        }
        if agent.synthesizes() && agent.model.is_none() {
            self.error(
                under.key("synthesis"),
                format!("`{id}` has no model to synthesize with"),
                "give it one, or use `join`",
            );
        }
        if agent.role == Role::Coordinator && !agent.synthesizes() {
            for (key, fault) in [
                ("output_schema", "joined outputs follow no schema"),
                ("verify", "joined outputs have no author to verify"),
            ] {
                at.has(key).then(|| self.error(at.key(key), fault, "use `synthesis: model`"));
            }
        }
        self.check_routing(agent, under.key("routing"));
        self.check_governance(agent, under.key("governance"));
        self.check_verify(agent, at);
        let (recovery, usual) = (&settings.recovery, Recovery::default());
        let limits = |recovery: &Recovery| (recovery.max_revisions, recovery.max_added_tasks);
        if recovery.replanner.is_none()
            && !recovery.next_method
            && limits(recovery) != limits(&usual)
        {
            self.error(
                under.key("recovery"),
                "these limits bound no recovery",
                "add `replanner` or `next_method: true`",
            );
        }
    }

    fn check_routing(&mut self, agent: &Agent, at: Cursor) {
        let routing = &agent.coordinator.routing;
        let model_keys = ["provider", "model"]
            .into_iter()
            .filter(|_| routing.provider.is_some() || routing.model.is_some());
        if routing.strategy != Strategy::Hybrid {
            let has_more =
                routing.profiler.is_some() || routing.timeout.is_some() || model_keys.count() > 0;
            has_more.then(|| {
                self.error(
                    at,
                    "these settings are for the profiling call",
                    "add `strategy: hybrid`",
                )
            });
        } else if routing.profiler.is_some() {
            for key in model_keys.filter(|key| at.has(key)) {
                self.error(
                    at.key(key),
                    format!("`{key}` has no effect beside `profiler`"),
                    "remove one of the two",
                );
            }
        } else if routing.model.as_ref().or(agent.model.as_ref()).is_none()
            || routing.provider.as_ref().or(agent.provider.as_ref()).is_none()
        {
            self.error(
                at,
                "there is no model for the profiling call",
                "add `provider` and `model`, or a `profiler`",
            );
        }
    }

    fn check_governance(&mut self, agent: &Agent, at: Cursor) {
        let Some(governance) = &agent.coordinator.governance else { return };
        if governance.roles.is_empty() {
            self.error(at, "governance has no `roles`", "name the workers that must take part");
        }
        for (key, list) in [("roles", &governance.roles), ("order", &governance.order)] {
            let mut seen = HashSet::new();
            for (role, at) in list.iter().zip(at.key(key).items()) {
                if !seen.insert(role) {
                    self.error(at, format!("`{role}` is named twice"), "keep one of the two");
                } else if !governance.roles.contains(role) {
                    self.error(
                        at,
                        format!("`{role}` is not among `roles`"),
                        "add it there, or remove it here",
                    );
                }
            }
        }
        if governance.intent == Obligation::Required && agent.coordinator.mode == Mode::Single {
            self.error(
                at,
                "required governance refuses `mode: single`",
                "use `intent: preferred`, or another mode",
            );
        }
        if governance.intent == Obligation::Required && governance.under_budget.is_some() {
            self.error(
                at.key("under_budget"),
                "required governance never degrades",
                "use `intent: preferred`",
            );
        }
    }

    fn check_verify(&mut self, agent: &Agent, at: Cursor) {
        let judges = agent.judges();
        match agent.verify() {
            Some(_) if judges.is_empty() => self.error(
                at.key("verify"),
                "there are no judges to verify this",
                "add `judges: [ids]`",
            ),
            Some(verify) if verify.quorum_of(judges.len()) > judges.len() => {
                self.error(
                    at.key("verify").key("quorum"),
                    format!("there are only {} judges", judges.len()),
                    "lower it",
                );
            }
            None if !judges.is_empty()
                && agent.role != Role::Coordinator
                && agent.verify.is_none() =>
            {
                self.error(
                    at.key("judges"),
                    "`judges` has no effect without `verify`",
                    "add `verify: true`",
                );
            }
            _ => {}
        }
    }
}
