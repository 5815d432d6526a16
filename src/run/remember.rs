//! Whose memory a step uses, and what it leaves there.

use super::fact::*;
use super::state::{Run, Turn};
use crate::config::{Agent, Id, Memory, ModelName, Template};
use crate::failure::{Code, Result};
use crate::text::{Text, excerpt};
use serde::{Deserialize, Serialize};

/// One agent's memory in one scope.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mind {
    pub agent: Id,
    /// Empty for an agent with no `memory.scope`.
    pub scope: String,
    #[serde(skip)]
    pub session: Option<String>,
    pub settings: Memory,
    /// What consolidates it.
    pub model: Option<ModelName>,
}

/// What an agent did in one step.
pub struct Deed {
    pub mind: Mind,
    pub asked: Text,
    pub actions: Vec<String>,
    pub outcome: Result<String>,
}

impl Run {
    /// An ad-hoc worker has no lasting name, so it shares its coordinator's.
    pub(super) fn mind(&self, step: StepId, agent: &Agent) -> Result<Option<Mind>> {
        let Some(settings) = agent.memory() else { return Ok(None) };
        let value = |template: &Template| {
            let value = template.evaluate(&self.scope(step))?;
            Ok(Some(value.to_string()).filter(|text| !value.is_none() && !text.trim().is_empty()))
        };
        // Were a missing value a scope of its own, strangers would share it.
        let empty = || {
            Code::TemplateError.because(
                "`memory.scope` is empty for this run, so its memory could not be kept apart",
            )
        };
        let scope = settings
            .scope
            .as_ref()
            .map(|scope| value(scope)?.ok_or_else(empty))
            .transpose()?
            .unwrap_or_default();
        let is_adhoc = self[step].task().is_some_and(|task| task.adhoc);
        Ok(Some(Mind {
            agent: self.declared_agent(step).id.clone(),
            scope,
            session: settings
                .session
                .as_ref()
                .filter(|_| !is_adhoc)
                .map(value)
                .transpose()?
                .flatten(),
            settings: settings.clone(),
            model: agent.models().next().map(|(provider, model)| ModelName {
                provider: provider.clone(),
                model: model.clone(),
            }),
        }))
    }

    /// What the record that was applied last adds to memory. Work that was only kept adds nothing.
    pub fn deeds(&self, record: &Record) -> Vec<Deed> {
        let ended = record.facts.iter().filter_map(|fact| {
            if let Fact::StepEnded { step, .. } = fact { Some(*step) } else { None }
        });
        ended
            .filter(|&step| self.declared_agent(step).memory().is_some())
            .filter_map(|step| self.deed(step))
            .collect()
    }

    fn deed(&self, id: StepId) -> Option<Deed> {
        let step = &self[id];
        let is_new = |&step: &StepId| self[step].conversation.is_some() && !self.is_reused(step);
        let is_own = matches!(step.work, Work::Decompose { .. } | Work::Synthesis)
            || step.task().is_some_and(|task| task.program.is_some());
        let interrupted = step.error.as_ref().is_some_and(|error| error.code == Code::Interrupted);
        if is_own || interrupted || !(is_new(&id) || step.children.iter().any(is_new)) {
            return None;
        }
        let (mind, asked) = match step.conversation {
            Some(_) => self.make_brief(id).ok().map(|brief| (brief.mind, brief.message))?,
            None => (self.mind(id, self.declared_agent(id)).ok()?, self.goal_of(id).ok()?.into()),
        };
        let turns = step.conversation.iter().flat_map(|conversation| &conversation.turns);
        let calls = turns.filter_map(|turn| {
            if let Turn::Reply(reply, results) = turn {
                Some(reply.tool_calls.iter().zip(results))
            } else {
                None
            }
        });
        let actions = calls.flatten().filter_map(|(call, result)| {
            Some(format!(
                "{}({}) → {}",
                excerpt(&call.name, 80),
                excerpt(&call.arguments, 200),
                excerpt(result.as_ref()?, 200)
            ))
        });
        let outcome = if step.status.delivered() {
            Ok(self.payload(Some(id)).into_owned())
        } else {
            Err(step.error.clone()?)
        };
        Some(Deed { mind: mind?, asked, actions: actions.collect(), outcome })
    }
}
