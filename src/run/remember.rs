//! Whose memory a step uses, and what it leaves there.

use super::fact::*;
use super::state::{Run, Turn};
use crate::config::{Agent, Id, Memory, ModelName, Point, Template};
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::text::Text;
use minijinja::Value;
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
    /// The same whoever ends this start of the step.
    pub mark: Digest,
    pub mind: Mind,
    pub asked: Text,
    pub actions: Vec<Action>,
    pub outcome: Result<String>,
}

/// A tool call that has returned.
pub struct Action {
    pub tool: String,
    pub arguments: String,
    pub result: Text,
}

/// `None` if any value in it is empty: `shop-{{ input.customer }}` must not become `shop-`.
fn name_from(template: &Template, values: &Value) -> Result<Option<String>> {
    let is_empty = |value: &Value| {
        value.is_none() || value.len() == Some(0) || value.to_string().trim().is_empty()
    };
    let (whole, source) = (template.evaluate(values)?, template.source());
    // Under a `{% … %}` a value may go unused, so only the whole can be judged.
    let parts = source.split("{{").skip(1).filter(|_| !source.contains("{%"));
    let mut parts = parts.filter_map(|rest| {
        let part = Template::try_from(["{{", rest.split_once("}}")?.0, "}}"].concat()).ok()?;
        part.evaluate(values).ok()
    });
    Ok((!is_empty(&whole) && !parts.any(|part| is_empty(&part))).then(|| whole.to_string()))
}

impl Run {
    /// An ad-hoc worker has no lasting name, so it shares its coordinator's.
    pub(super) fn mind(&self, step: StepId, agent: &Agent) -> Result<Option<Mind>> {
        let Some(settings) = agent.memory() else { return Ok(None) };
        let value = |template: &Template| name_from(template, &self.scope(step));
        // Were a missing value a scope of its own, strangers would share it.
        let empty = || {
            Code::TemplateError.because(
                "a value in `memory.scope` is empty for this run, so its memory could not be kept apart",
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
        if self.definition.only_plans {
            return Vec::new();
        }
        let ended = record.facts.iter().filter_map(|fact| {
            if let Fact::StepEnded { step, .. } = fact { Some(*step) } else { None }
        });
        ended
            .filter(|&step| self.declared_agent(step).memory().is_some())
            .filter_map(|step| self.deed(step))
            .collect()
    }

    /// What the `before_model` hooks made of `asked`. Memory must not carry text past them, so this is
    /// `None` if they held a prompt back, or never saw one.
    fn as_screened(&self, id: StepId, asked: Text) -> Option<Text> {
        let step = &self[id];
        let children = step.children.iter().filter(|_| step.conversation.is_none());
        let steps = children.map(|&child| &self[child]).chain([step]);
        let mut conversations = steps.filter_map(|step| step.conversation.as_deref());
        let mut hooks =
            self.agenda.policy.hooks_for(Point::BeforeModel, &self.declared_agent(id).id, None);
        let is_unseen = hooks.next().is_some()
            && conversations
                .clone()
                .all(|talk| talk.turns.is_empty() && talk.usage.model_calls == 0);
        (!is_unseen && !conversations.clone().any(|talk| talk.is_withheld))
            .then(|| conversations.find_map(|talk| talk.reworded.clone()).unwrap_or(asked))
    }

    fn deed(&self, id: StepId) -> Option<Deed> {
        let step = &self[id];
        let is_new = |&step: &StepId| self[step].conversation.is_some() && !self.is_reused(step);
        let is_own =
            matches!(step.work, Work::Decompose(_) | Work::Synthesis | Work::Profile | Work::Gate)
                || step.task().is_some_and(|task| task.program.is_some());
        let interrupted = step.error.as_ref().is_some_and(|error| error.code == Code::Interrupted);
        if is_own
            || step.flow.is_some()
            || interrupted
            || !(is_new(&id) || step.children.iter().any(is_new))
        {
            return None;
        }
        let (mind, asked) = match step.conversation {
            Some(_) => self.make_brief(id).ok().map(|brief| (brief.mind, brief.message))?,
            None => (self.mind(id, self.declared_agent(id)).ok()?, self.goal_of(id).ok()?.into()),
        };
        let asked = self.as_screened(id, asked)?;
        let mut turns =
            step.conversation.as_ref().map_or(&[][..], |conversation| &conversation.turns);
        // The latest results of a step that was stopped may not have passed their hooks.
        let agent = &self.declared_agent(id).id;
        if let Some((Turn::Reply(reply, _), earlier)) = turns.split_last()
            && reply.tool_calls.iter().any(|call| {
                self.agenda
                    .policy
                    .hooks_for(Point::AfterTool, agent, Some(&call.name))
                    .next()
                    .is_some()
            })
        {
            turns = earlier;
        }
        let calls = turns.iter().filter_map(|turn| {
            if let Turn::Reply(reply, results) = turn {
                Some(reply.tool_calls.iter().zip(results))
            } else {
                None
            }
        });
        let actions = calls.flatten().filter_map(|(call, result)| {
            let (tool, arguments) = (call.name.to_string(), call.arguments.to_string());
            Some(Action { tool, arguments, result: result.clone()? })
        });
        let outcome = if step.status.delivered() {
            Ok(self.payload(Some(id)).into_owned())
        } else {
            Err(step.error.clone()?)
        };
        let started = step.started_at.unwrap_or(0).to_be_bytes();
        let mark = Digest::of([self.id.0.as_bytes(), step.key.bytes(), &started]);
        Some(Deed { mark, mind: mind?, asked, actions: actions.collect(), outcome })
    }
}
