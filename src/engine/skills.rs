//! Activates every holder of a skill, and publishes their outputs when the last has ended.

use super::reactions::{Occasion, join_chain};
use super::{Core, Event};
use crate::config::{Id, Skill};
use crate::digest::Digest;
use crate::failure::{Code, Result};

use crate::run::{Activation, Run, RunId};
use serde_json::{Map, json};

fn activation_of(run: &Run) -> Option<(&Id, &Activation)> {
    let cause = run.request.cause.as_ref()?;
    cause.skill.as_ref().zip(cause.activation.as_ref())
}

impl Core {
    pub(super) fn activate(
        &mut self,
        skill: &Skill,
        occasion: &Occasion,
        in_chain: &mut usize,
    ) -> Result<Vec<RunId>> {
        let Some(key) = occasion.key_under(&skill.reacts_to) else { return Ok(Vec::new()) };
        let signal = occasion.signal;
        // A holder's other skills, and its own reactions, have keys of their own.
        let own_key = key.clone().ok().flatten().map(|key| format!("{}:{key}", skill.id));
        // Daemons that race to activate it each start some of the holders, so they must agree on this.
        let id = match (&own_key, signal.receipt) {
            _ if self.member.is_none() => Digest::of([uuid::Uuid::now_v7()]),
            (Some(key), _) => Digest::of(["key", key]),
            (None, receipt) => {
                Digest::of([receipt.unwrap_or_default().bytes(), skill.id.as_bytes()])
            }
        };
        let activation = (!skill.emits.is_empty()).then(|| Activation {
            id,
            emits: skill.emits.clone(),
            holders: skill.agents.clone(),
        });
        let (mut requests, mut earlier) = (Vec::new(), Vec::new());
        for holder in &skill.agents {
            let as_agent = self.lattice.workflows.contains_key(holder);
            let mut request = occasion.request(holder, as_agent, own_key.clone());
            // A node's message is the goal and then the input, which is the payload.
            if let Some(prompt) = skill.prompt.as_deref().filter(|text| !text.trim().is_empty()) {
                request.goal = prompt.into();
            }
            if let Some(cause) = &mut request.cause {
                (cause.skill, cause.activation) = (Some(skill.id.clone()), activation.clone());
            }
            let receipt = signal.receipt.map(|receipt| {
                Digest::of([receipt.bytes(), b"skill", skill.id.as_bytes(), holder.as_bytes()])
            });
            match self.started_for(&request, receipt)? {
                Some(run) => earlier.push(run),
                None => requests.push((request, receipt)),
            }
        }
        // A single daemon has started all of them, or none.
        if !earlier.is_empty() && self.member.is_none() {
            return Ok(earlier);
        }
        let mut started = earlier;
        for (request, receipt) in requests {
            let allowed =
                join_chain(signal.chain, in_chain, &request.target).and(key.clone().map(drop));
            started.push(self.launch(request, receipt, allowed)?);
        }
        Ok(started)
    }

    /// `run` is new. If it is the first of an activation's, the others' outputs are awaited too.
    pub(super) fn await_holders(&mut self, run: &Run) -> Result<()> {
        match activation_of(run) {
            Some((_, it)) if self.journal.gathering(it.id)?.is_none() => {
                self.journal.set_gathering(it.id, &it.holders)
            }
            _ => Ok(()),
        }
    }

    /// Whether its outcome is still needed, by an index that is built again from a cluster's journal.
    pub(super) fn is_awaited_by_skill(&self, run: &Run) -> Result<bool> {
        let Some((_, it)) = activation_of(run).filter(|_| self.member.is_some()) else {
            return Ok(false);
        };
        if self.journal.gathering(it.id)?.is_none() {
            return Ok(false);
        }
        let statuses =
            self.journal.chain(run.chain().root)?.into_iter().map(|id| self.journal.status(id));
        Ok(statuses
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .any(|status| !status.has_ended()))
    }

    /// Such an index may have begun a gathering whose other holders were pruned.
    pub(super) fn forget_gathering(&mut self, run: &Run) -> Result<()> {
        let activation = activation_of(run).filter(|_| self.member.is_some());
        activation.map_or(Ok(()), |(_, it)| self.journal.forget_gathering(it.id))
    }

    /// Takes in the outcome of `run`, which has just ended, if a skill is waiting for it.
    pub(super) fn gather(&mut self, run: &Run) -> Result<()> {
        let holder = &run.request.target;
        let Some((skill, activation)) = activation_of(run) else { return Ok(()) };
        // A run that is reopened ends twice.
        let Some(mut pending) =
            self.journal.gathering(activation.id)?.filter(|pending| pending.contains(holder))
        else {
            return Ok(());
        };
        pending.retain(|other| other != holder);
        let contribution = (run.output_of(holder), run.state.error.clone());
        self.journal.contribute(activation.id, holder, &contribution)?;
        if !pending.is_empty() {
            return self.journal.set_gathering(activation.id, &pending);
        }
        let gathered = self.journal.take_gathered(activation.id, &activation.holders)?;
        let (mut outputs, mut errors) = (Map::new(), Map::new());
        for (holder, (output, error)) in activation.holders.iter().zip(gathered) {
            // The chain was stopped, and an event would carry it on.
            if error.as_ref().is_some_and(|error| error.code == Code::EventLoop) {
                return Ok(());
            }
            outputs.insert(holder.to_string(), output);
            errors.extend(error.map(|error| (holder.to_string(), json!(error))));
        }
        let payload = json!({"skill": skill, "outputs": outputs, "errors": errors}).to_string();
        for name in activation.emits.iter().cloned() {
            let id = format!("{}-{}-{}", run.id, activation.id, Digest::of([&*name]));
            let event = Event { name, payload: payload.clone(), chain: run.chain(), receipt: None };
            self.raise(event, id)?;
        }
        Ok(())
    }
}
