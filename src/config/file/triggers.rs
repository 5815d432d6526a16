//! Compiles the sections that start runs, or tell others of them.

use super::Compiler;
use crate::config::diagnostic::Cursor;
use crate::config::triggers::{Schedule, Skill, Webhook};
use crate::config::values::Millis;
use crate::config::yaml::Yaml;
use crate::failure::Code;
use std::sync::Arc;

const SHORTEST_INTERVAL: Millis = 100;

impl Compiler<'_> {
    fn require(&mut self, key: &str, is_given: bool, help: &str, at: Cursor) {
        if !is_given {
            let message = if at.has(key) {
                format!("`{key}` is empty")
            } else {
                format!("missing key `{key}`")
            };
            self.error(at.key(key), message, help);
        }
    }

    pub(super) fn schedule(&mut self, yaml: Yaml) {
        let Some((schedule, place, sound)) = self.read::<Schedule>(yaml) else { return };
        let at = place.at();
        self.expect_one_of(&[("every", &[]), ("cron", &["timezone"])], "a schedule", at, sound);
        if sound {
            let help = "name the workflow or agent to run";
            self.require("workflow", !schedule.workflow.is_empty(), help, at);
        }
        if schedule.every.is_some_and(|every| every.0 < SHORTEST_INTERVAL) {
            let help = format!("write {SHORTEST_INTERVAL}ms or more");
            self.error(at.key("every"), "this interval is too short", &help);
        }
        if self.has_id(&schedule.id, at, sound) && !schedule.workflow.is_empty() {
            self.out.content.schedules.push(Arc::new(Schedule { place, ..schedule }));
        }
    }

    pub(super) fn webhook(&mut self, yaml: Yaml) {
        let Some((mut webhook, place, sound)) = self.read::<Webhook>(yaml) else { return };
        let at = place.at();
        let kinds = [("url", &["events", "headers"][..]), ("verify", &["emits"])];
        self.expect_one_of(&kinds, "a webhook", at, sound);
        if sound {
            self.require("name", !webhook.name.is_empty(), "add `name:`", at);
            let help = "list the events to send, or write [\">\"] for all";
            self.require("events", webhook.url.is_none() || !webhook.events.is_empty(), help, at);
            let help = "give the secret that the sender signs with, as in \"${HOOK_SECRET}\"";
            self.require("secret", webhook.verify.is_none() || webhook.secret.is_some(), help, at);
        }
        for name in webhook.headers.keys().filter(|name| {
            ["webhook-id", "webhook-timestamp", "webhook-signature"]
                .contains(&&*name.to_lowercase())
        }) {
            self.error(at.key("headers").key(name), format!("Lattice sets `{name}`"), "remove it");
        }
        self.address(webhook.url.as_mut(), &mut webhook.headers, at);
        webhook.secret.iter_mut().for_each(|secret| self.secrets.seal("secret", secret));
        if let Err(failure) = webhook.key(self.secrets)
            && failure.code == Code::ConfigInvalid
        {
            let help = "copy the other side's, or make one: echo whsec_$(openssl rand -base64 32)";
            self.error(at.key("secret"), failure.message, help);
        }
        if !webhook.name.is_empty() {
            self.out.content.webhooks.push(Arc::new(Webhook { place, ..webhook }));
        }
    }

    pub(super) fn skill(&mut self, yaml: Yaml) {
        let Some((mut skill, place, sound)) = self.read::<Skill>(yaml) else { return };
        let at = place.at();
        if sound {
            let help = "list the events that activate the skill";
            self.require("reacts_to", !skill.reacts_to.is_empty(), help, at);
            self.require("agents", !skill.agents.is_empty(), "list the agents that hold it", at);
        }
        self.reactions(&skill.reacts_to, at);
        let mut seen = std::collections::HashSet::new();
        skill.agents.retain(|id| seen.insert(id.clone()));
        if self.has_id(&skill.id, at, sound) {
            self.out.content.skills.push(Arc::new(Skill { place, ..skill }));
        }
    }
}
