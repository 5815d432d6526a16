//! Activates every holder of a skill, and publishes their outputs when the last has ended.

use super::reactions::{Occasion, join_chain};
use super::{Core, Event};
use crate::config::Skill;
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::journal::Gathering;
use crate::run::{Run, RunId};
use serde_json::{Map, json};

impl Core {
    pub(super) fn activate(
        &mut self,
        skill: &Skill,
        occasion: &Occasion,
        in_chain: &mut usize,
    ) -> Result<Vec<RunId>> {
        let Some(key) = occasion.key_under(&skill.reacts_to) else { return Ok(Vec::new()) };
        let (signal, activation) = (occasion.signal, Digest::of([uuid::Uuid::now_v7()]));
        // A holder's other skills, and its own reactions, have keys of their own.
        let own_key = key.clone().ok().flatten().map(|key| format!("{}:{key}", skill.id));
        let (mut requests, mut earlier) = (Vec::new(), Vec::new());
        for holder in &skill.agents {
            let as_agent = self.lattice.workflows.contains_key(holder);
            let mut request = occasion.request(holder, as_agent, own_key.clone());
            // A node's message is the goal and then the input, which is the payload.
            if let Some(prompt) = skill.prompt.as_deref().filter(|text| !text.trim().is_empty()) {
                request.goal = prompt.into();
            }
            if let Some(cause) = &mut request.cause {
                (cause.skill, cause.activation) = (Some(skill.id.clone()), Some(activation));
            }
            let receipt = signal.receipt.map(|receipt| {
                Digest::of([receipt.bytes(), b"skill", skill.id.as_bytes(), holder.as_bytes()])
            });
            earlier.extend(self.started_for(&request, receipt)?);
            requests.push((request, receipt));
        }
        if !earlier.is_empty() {
            return Ok(earlier);
        }
        // First, since a holder that cannot start ends at once.
        if !skill.emits.is_empty() {
            let (emits, holders) = (skill.emits.clone(), skill.agents.clone());
            let gathering = Gathering { emits, pending: holders.clone(), holders };
            self.journal.set_gathering(activation, &gathering)?;
        }
        let mut started = Vec::new();
        for (request, receipt) in requests {
            let allowed =
                join_chain(signal.chain, in_chain, &request.target).and(key.clone().map(drop));
            started.push(self.launch(request, receipt, allowed)?);
        }
        Ok(started)
    }

    /// Takes in the outcome of `run`, which has just ended, if a skill is waiting for it.
    pub(super) fn gather(&mut self, run: &Run) -> Result<()> {
        let (cause, holder) = (run.request.cause.as_ref(), &run.request.target);
        let Some((skill, activation)) =
            cause.and_then(|cause| cause.skill.as_ref().zip(cause.activation))
        else {
            return Ok(());
        };
        // A run that is reopened ends twice.
        let Some(mut gathering) =
            self.journal.gathering(activation)?.filter(|found| found.pending.contains(holder))
        else {
            return Ok(());
        };
        gathering.pending.retain(|other| other != holder);
        let contribution = (run.output_of(holder), run.state.error.clone());
        self.journal.contribute(activation, holder, &contribution)?;
        if !gathering.pending.is_empty() {
            return self.journal.set_gathering(activation, &gathering);
        }
        let gathered = self.journal.take_gathered(activation, &gathering.holders)?;
        let (mut outputs, mut errors) = (Map::new(), Map::new());
        for (holder, (output, error)) in gathering.holders.iter().zip(gathered) {
            // The chain was stopped, and an event would carry it on.
            if error.as_ref().is_some_and(|error| error.code == Code::EventLoop) {
                return Ok(());
            }
            outputs.insert(holder.to_string(), output);
            errors.extend(error.map(|error| (holder.to_string(), json!(error))));
        }
        let payload = json!({"skill": skill, "outputs": outputs, "errors": errors}).to_string();
        for name in gathering.emits {
            let id = format!("{activation}-{}", Digest::of([&*name]));
            let event = Event { name, payload: payload.clone(), chain: run.chain(), receipt: None };
            self.raise(event, id)?;
        }
        Ok(())
    }
}
