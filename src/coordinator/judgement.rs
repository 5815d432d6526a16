//! Reads what a profiler makes of a goal, and what a judge makes of an output.

use super::roster::Roster;
use crate::config::{Agent, Id};
use crate::extract;
use crate::failure::{Code, Result};
use crate::text::{excerpt, listing};
use serde::Deserialize;
use serde_json::{Value, json};

/// A profile that is less sure than this changes nothing.
const LEAST_CONFIDENCE: f64 = 0.7;
const SIGNS: [&str; 5] = [
    "independent_review",
    "separate_permissions",
    "side_effects",
    "conflicting_aims",
    "parallel_parts",
];

#[derive(Deserialize)]
pub struct Profile {
    evidence_sources: u32,
    independent_review: bool,
    separate_permissions: bool,
    side_effects: bool,
    conflicting_aims: bool,
    parallel_parts: bool,
    confidence: f64,
}

fn object(properties: Value) -> Value {
    let required: Vec<_> =
        properties.as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect();
    json!({"type": "object", "additionalProperties": false, "required": required, "properties": properties})
}

impl Profile {
    pub fn schema() -> Value {
        let mut properties = json!({"evidence_sources": {"type": "integer"}});
        SIGNS.iter().for_each(|sign| properties[sign] = json!({"type": "boolean"}));
        properties["confidence"] = json!({"type": "number"});
        object(properties)
    }

    pub fn read(reply: &str) -> Result<Profile> {
        let values =
            extract::json_values(reply).unwrap_or_default().into_iter().filter(Value::is_object);
        let mut profiles = values.filter_map(|value| Profile::deserialize(value).ok());
        let profile = profiles.find(|profile| (0.0..=1.0).contains(&profile.confidence));
        profile.ok_or_else(|| {
            Code::OutputInvalid.because(format!("this is no profile: {}", excerpt(reply, 200)))
        })
    }

    /// What calls for a team, if anything does. `changer` is a worker's tool that changes things.
    pub fn need_for_team<'a>(
        &self,
        roster: Roster<'a>,
        changer: impl Fn(&'a Agent) -> Option<&'a Id>,
    ) -> Result<Option<String>> {
        if self.confidence < LEAST_CONFIDENCE {
            return Ok(None);
        }
        let held = roster
            .pool
            .iter()
            .filter(|_| self.side_effects)
            .find_map(|worker| Some((&worker.id, changer(worker)?)));
        let risk =
            held.map(|(worker, tool)| format!("has side effects, and `{worker}` holds `{tool}`"));
        if let Some(risk) =
            risk.or(self.separate_permissions.then(|| "needs separate permissions".into()))
        {
            return Err(Code::RoutingDeclarationRequired
                .because(format!("the goal {risk}; declare `governance`, or choose a `mode`")));
        }
        let signs = [
            ("several sources", self.evidence_sources > 1),
            ("independent review", self.independent_review),
            ("conflicting aims", self.conflicting_aims),
            ("parallel parts", self.parallel_parts),
        ];
        let found: Vec<_> =
            signs.into_iter().filter_map(|(sign, is_found)| is_found.then_some(sign)).collect();
        Ok((!found.is_empty())
            .then(|| format!("the profiler finds {}", listing(found).replace('`', ""))))
    }
}

pub struct Opinion {
    pub accepts: bool,
    pub critique: String,
}

impl Opinion {
    pub fn schema() -> Value {
        object(json!({"critique": {"type": "string"}, "accept": {"type": "boolean"}}))
    }

    /// An unreadable verdict is dissent.
    pub fn read(reply: &str) -> Opinion {
        let values = extract::json_values(reply).unwrap_or_default();
        let verdict = values.iter().find_map(|value| {
            Some((value["accept"].as_bool()?, value["critique"].as_str().unwrap_or_default()))
        });
        match verdict {
            Some((accepts, critique)) => Opinion { accepts, critique: excerpt(critique, 2_000) },
            None => Opinion {
                accepts: false,
                critique: format!("(its verdict cannot be read) {}", excerpt(reply, 2_000)),
            },
        }
    }
}
