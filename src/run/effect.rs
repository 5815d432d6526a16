//! What the machine asks of the outside world, and what comes back.

use super::brief::{Backing, Expectation, Implementation};
use super::fact::*;
use super::state::Run;
pub use super::{budget::estimate_tokens, state::Turn};
use crate::config::{Duration, Env, Id, Millis, Provider, Sampling, Schema, WebSearch};
use crate::digest::Digest;
use crate::failure::Failure;
use crate::text::Text;
use serde_json::Value;
use std::sync::Arc;

/// One attempt at a call. A result that names an older attempt is dropped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CallId {
    pub slot: Slot,
    pub attempt: u64,
}

pub enum Effect {
    Model(Box<ModelCall>),
    Command(CommandCall),
    Search(SearchCall),
}

pub struct ModelCall {
    pub provider_name: Id,
    pub provider: Arc<Provider>,
    pub model: String,
    pub system: Option<Text>,
    pub message: Text,
    pub turns: Vec<Turn>,
    pub tools: Vec<ToolSpec>,
    pub schema: Option<Value>,
    pub sampling: Sampling,
    pub max_tokens: Option<u64>,
    /// The size of all the text that is sent.
    pub bytes: usize,
    pub timeout: Duration,
}

#[derive(Clone, Debug)]
pub struct ToolSpec {
    pub name: Id,
    pub description: String,
    pub parameters: Schema,
}

pub struct CommandCall {
    pub owner: Owner,
    pub arguments: Vec<String>,
    pub stdin: Text,
    pub env: Env,
    pub run: RunId,
    pub request: Arc<Request>,
    /// The same for every attempt at this call.
    pub idempotency_key: Digest,
    /// What a partial dependency lacks.
    pub missing: Option<String>,
    pub timeout: Duration,
}

/// Where to find today's credentials for a command.
pub enum Owner {
    Agent(Id),
    Tool(Id),
}

pub struct SearchCall {
    pub search: Option<Arc<WebSearch>>,
    pub query: String,
    pub timeout: Duration,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Reply(Reply),
    Printed(Text),
    Error(CallError),
}

#[derive(Clone, Debug)]
pub struct CallError {
    pub failure: Failure,
    pub trouble: Trouble,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    /// It had no effect, and would fail again.
    Refused,
    /// It failed cleanly, and may work next time.
    Passing { retry_after: Millis },
    /// Nobody knows how far it got.
    CutOff,
    /// As `CutOff`, but Lattice stopped it for a reason that would recur.
    Stopped,
}

impl Trouble {
    pub const PASSING: Trouble = Trouble::Passing { retry_after: 0 };

    pub fn with(self, failure: Failure) -> CallError {
        CallError { failure, trouble: self }
    }
}

/// A failure before anything was sent or started.
impl From<Failure> for CallError {
    fn from(failure: Failure) -> CallError {
        Trouble::Refused.with(failure)
    }
}

impl Record {
    /// The calls that this record starts, given the run's position after it.
    pub fn calls(&self, position: u64) -> impl Iterator<Item = CallId> {
        self.positions(position).filter_map(|(attempt, fact)| match fact {
            Fact::CallStarted { slot, .. } => Some(CallId { slot: *slot, attempt }),
            _ => None,
        })
    }

    pub(super) fn positions(&self, end: u64) -> impl Iterator<Item = (u64, &Fact)> {
        (end - self.facts.len() as u64..).zip(&self.facts)
    }
}

impl Run {
    /// How to make `call`, unless its result is no longer wanted.
    pub fn effect(&mut self, call: CallId) -> Option<Effect> {
        let squeezed_to = if let Intent::Model(reservation) = self.intent(call)? {
            reservation.squeezed_to
        } else {
            None
        };
        let Slot { step, tool } = call.slot;
        let brief = self.brief(step).ok()?;
        let (conversation, timeout) = (self.conversation(step), brief.agent.call_timeout());
        let command = |owner, arguments, stdin, env: &Env| {
            let place = format!("{}.{tool:?}", conversation.turns.len());
            Effect::Command(CommandCall {
                owner,
                arguments,
                stdin,
                env: env.clone(),
                run: self.id,
                request: self.request.clone(),
                idempotency_key: Digest::of([conversation.seed.bytes(), place.as_bytes()]),
                missing: brief.missing.clone(),
                timeout,
            })
        };
        Some(match (tool, &brief.backing) {
            (Some(at), _) => {
                let (tool, arguments) =
                    self.check_tool_call(&brief, &conversation.requested_tools()[at]).ok()?;
                match &tool.implementation {
                    Implementation::Command(declared) => {
                        let line = self.tool_command(tool, &arguments).ok()?;
                        command(
                            Owner::Tool(declared.id.clone()),
                            line,
                            arguments.to_string().into(),
                            &declared.env,
                        )
                    }
                    Implementation::WebSearch => {
                        let query = arguments["query"].as_str().unwrap_or_default().to_owned();
                        Effect::Search(SearchCall {
                            search: self.definition.web_search.clone(),
                            query,
                            timeout,
                        })
                    }
                }
            }
            (None, Backing::Command { arguments, env, .. }) => command(
                Owner::Agent(brief.agent.id.clone()),
                arguments.clone(),
                brief.message.clone(),
                env,
            ),
            (None, Backing::Model { provider, model, system, tools }) => {
                let sampling = brief.agent.sampling.clone().unwrap_or_default();
                Effect::Model(Box::new(ModelCall {
                    provider_name: provider.clone(),
                    provider: self.definition.providers[provider].clone(),
                    model: model.clone(),
                    system: system.clone(),
                    message: brief.message.clone(),
                    turns: conversation.turns.clone(),
                    tools: tools.iter().map(|tool| tool.spec.clone()).collect(),
                    schema: match &brief.expects {
                        Expectation::Text => None,
                        Expectation::Json(schema) => Some(schema.json().clone()),
                        Expectation::Plan(schema) => Some(schema.clone()),
                    },
                    max_tokens: squeezed_to.or(sampling.max_tokens.map(u64::from)),
                    sampling,
                    bytes: brief.bytes + conversation.bytes,
                    timeout,
                }))
            }
        })
    }
}
