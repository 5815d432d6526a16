//! The entries of `schedules:`, `webhooks:` and `skills:`, and the subjects of `reacts_to`.

use super::agent::Reaction;
use super::diagnostic::Place;
use super::secrets::{Env, Secrets, Setting, named};
use super::values::{Duration, EventName, Id, Pattern, dotted_match};
use crate::failure::{Code, Result};
use crate::text::{excerpt, suggestion};
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// An entry of `schedules`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["id", "workflow"]))]
pub struct Schedule {
    /// Unique in the project.
    pub id: Id,
    /// A name for people.
    pub name: Option<String>,
    /// What it is for.
    pub description: Option<String>,
    /// A workflow or, failing that, an agent.
    pub workflow: Id,
    /// By default the schedule's id.
    pub goal: Option<String>,
    /// The time between ticks.
    pub every: Option<Duration>,
    /// When it ticks, in place of `every`.
    pub cron: Option<Cron>,
    /// By default UTC.
    pub timezone: Option<Zone>,
    /// What becomes of a tick while the run of the one before has not ended.
    pub overlap: Overlap,
    /// Whether the ticks that passed while no daemon was up are made up for.
    pub catch_up: bool,
    /// By default on.
    pub enabled: Option<bool>,
    #[serde(skip)]
    pub(super) place: Place,
}

impl Schedule {
    pub fn is_enabled(&self) -> bool {
        self.enabled != Some(false)
    }
}

/// What becomes of a tick while the run of the one before has not ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    #[default]
    Skip,
    Queue,
    Allow,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cron {
    written: String,
    pub parsed: Arc<croner::Cron>,
}

impl TryFrom<String> for Cron {
    type Error = String;

    fn try_from(written: String) -> Result<Cron, String> {
        // As in Vixie cron, `30 1,13 * * *` names fixed times, and `0/5` is a step.
        let parser = CronParser::builder()
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .sloppy_ranges(true)
            .year(Year::Disallowed)
            .build();
        let shown = excerpt(&written, 60);
        let parsed = parser.parse(&written).map_err(|error| {
            let error = excerpt(&error.to_string(), 200);
            format!("`{shown}` is not a cron pattern: {error}\nwrite minute, hour, day, month and weekday, as in \"0 8 * * 1-5\"")
        })?;
        match parsed.find_next_occurrence(
            &jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC),
            true,
        ) {
            Ok(_) => Ok(Cron { written, parsed: Arc::new(parsed) }),
            Err(_) => Err(format!("`{shown}` never comes round\nname a day that its month has")),
        }
    }
}

impl From<Cron> for String {
    fn from(cron: Cron) -> String {
        cron.written
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Zone {
    written: String,
    pub rules: TimeZone,
}

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(written: String) -> Result<Zone, String> {
        if let Ok(rules) = TimeZone::get(&written) {
            return Ok(Zone { written, rules });
        }
        let known: Vec<_> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        let likeness = |name: &&String| {
            let city = name.rsplit('/').next().unwrap_or_default();
            strsim::levenshtein(name, &written).min(strsim::levenshtein(city, &written))
        };
        let help = match known.iter().min_by_key(likeness).filter(|name| likeness(name) <= 2) {
            Some(name) => format!("did you mean `{name}`?"),
            None => "write a name from the tz database, such as Europe/Berlin".to_owned(),
        };
        Err(format!("unknown time zone `{}`\n{help}", excerpt(&written, 60)))
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> String {
        zone.written
    }
}

/// An entry of `webhooks`: outgoing with `url`, and incoming with `verify`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["name"]))]
pub struct Webhook {
    /// An incoming one is served at /hooks/NAME.
    pub name: Id,
    /// What it is for.
    pub description: Option<String>,
    /// What it signs or verifies with.
    pub secret: Option<Setting>,
    /// Where events are sent.
    pub url: Option<Setting>,
    /// Which events are sent.
    pub events: Vec<Pattern>,
    /// Sent with them.
    pub headers: Env,
    /// How an incoming request is signed.
    pub verify: Option<Scheme>,
    /// What the names of its events begin with. By default its own name.
    pub emits: Vec<EventName>,
    #[serde(skip)]
    pub(super) place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scheme {
    Github,
    Standard,
}

impl Webhook {
    pub(super) fn settings(&self) -> impl Iterator<Item = (&str, &Setting)> {
        let url = self.url.iter().map(|url| ("url", url));
        url.chain(self.secret.iter().map(|secret| ("secret", secret))).chain(named(&self.headers))
    }

    /// The key that it signs or verifies with, if it has a secret.
    pub fn key(&self, secrets: &Secrets) -> Result<Option<Vec<u8>>> {
        const LENIENT: GeneralPurpose = GeneralPurpose::new(
            &base64::alphabet::STANDARD,
            GeneralPurposeConfig::new()
                .with_decode_padding_mode(DecodePaddingMode::Indifferent)
                .with_decode_allow_trailing_bits(true),
        );
        let Some(secret) = &self.secret else { return Ok(None) };
        let secret = secrets.reveal("secret", secret)?;
        // One that was read from a file often ends in a line break.
        let secret = secret.trim();
        let key = match secret.strip_prefix("whsec_") {
            _ if self.verify == Some(Scheme::Github) => secret.into(),
            Some(encoded) => LENIENT.decode(encoded).map_err(|_| {
                Code::ConfigInvalid.because("what follows `whsec_` in the secret is not base64")
            })?,
            None => LENIENT.decode(secret).unwrap_or_else(|_| secret.into()),
        };
        if key.is_empty() {
            return Err(Code::ConfigInvalid.because("the secret is empty"));
        }
        Ok(Some(key))
    }
}

/// An entry of `skills`: a reaction that several agents share.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["id", "reacts_to", "agents"]))]
pub struct Skill {
    /// Unique in the project.
    pub id: Id,
    /// A name for people.
    pub name: Option<String>,
    /// What it is for.
    pub description: Option<String>,
    /// The events that activate it.
    pub reacts_to: Vec<Reaction>,
    /// The agents that hold it.
    pub agents: Vec<Id>,
    /// What they are asked to do.
    pub prompt: Option<String>,
    /// The events that it publishes when they are done.
    pub emits: Vec<EventName>,
    #[serde(skip)]
    pub(super) place: Place,
}

/// A whole NATS subject, perhaps with wildcards.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Subject(String);

impl Subject {
    /// What is wrong with it, and the fix.
    pub(super) fn fault(&self) -> Option<(String, &'static str)> {
        let is_token = |token: &str| {
            let is_special = |c: char| c.is_whitespace() || c.is_control() || "*>".contains(c);
            token == "*" || !(token.is_empty() || token.contains(is_special))
        };
        let shown = excerpt(&self.0, 60);
        if matches!(self.0.split('.').next(), Some("*" | ">" | "_INBOX" | "$JS")) {
            let help = "begin it with a name of your own, as in `orders.>`";
            return Some((
                format!("`{shown}` would take in Lattice's own traffic with NATS"),
                help,
            ));
        }
        let is_sound = self.0.len() <= crate::limits::KEY_BYTES
            && self.0.strip_suffix(".>").unwrap_or(&self.0).split('.').all(is_token);
        let help = "join words or `*` with dots; only the last part may be `>`";
        (!is_sound).then(|| (format!("`{shown}` is not a NATS subject"), help))
    }

    pub fn matches(&self, subject: &str) -> bool {
        dotted_match(&self.0, subject)
    }

    /// Whether `wider` matches every subject that this does.
    pub fn is_within(&self, wider: &str) -> bool {
        let swallows_tail = !self.0.ends_with('>') || wider.ends_with('>');
        swallows_tail && dotted_match(wider, &self.0)
    }

    /// Whether some subject matches both this and `other`.
    pub fn overlaps(&self, other: &str) -> bool {
        let (mut own, mut other) = (self.0.split('.'), other.split('.'));
        loop {
            match (own.next(), other.next()) {
                (None, None) | (Some(">"), Some(_)) | (Some(_), Some(">")) => return true,
                (Some(one), Some(two)) if one == two || one == "*" || two == "*" => {}
                _ => return false,
            }
        }
    }

    /// What follows `prefix` and a dot, if it begins so.
    pub fn below(&self, prefix: &str) -> Option<&str> {
        self.0.strip_prefix(prefix)?.strip_prefix('.')
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The fix for a subject under `prefix` that Lattice never reacts to.
    pub fn misses(&self, prefix: &str) -> Option<String> {
        const KINDS: [&str; 4] = ["event", "node", "run", "rejected"];
        let kind = self.below(prefix)?.split('.').next()?;
        (!KINDS.contains(&kind) && !matches!(kind, "*" | ">")).then(|| suggestion(kind, KINDS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_covers_a_subject_only_if_it_keeps_all_that_the_subject_matches() {
        for (subject, stream, covers) in [
            ("a.b", "a.b", true),
            ("a.*", "a.*", true),
            ("a.*.c", "a.>", true),
            ("a.b.>", "a.>", true),
            ("a.>", "a.>", true),
            ("a.>", "a.*", false),
            ("a.>", "a.*.>", false),
            ("a.*", "a.b", false),
        ] {
            assert_eq!(Subject(subject.into()).is_within(stream), covers, "{subject} in {stream}");
        }
    }
}
