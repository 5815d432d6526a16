//! What the machine asks of the outside world, and what comes back.

use super::brief::{Backing, Brief};
use super::fact::*;
use super::grants::Implementation;
use super::remember::Mind;
use super::state::Run;
pub use super::state::Turn;
use crate::config::{
    Agent, Builtin, Duration, Env, Hook, Id, McpServer, Millis, Point, Provider, Sampling, Schema,
    Tool, WebSearch,
};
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
    Job(Caller, Box<Job>),
}

pub struct ModelCall {
    pub provider_name: Id,
    pub provider: Arc<Provider>,
    pub model: String,
    pub prompt: Prompt,
    pub sampling: Sampling,
    pub max_tokens: Option<u64>,
    pub timeout: Duration,
}

/// In the order in which it is sent.
#[derive(Default)]
pub struct Prompt {
    pub system: Option<Text>,
    /// A session's earlier messages, each with its answer.
    pub history: Vec<(Text, Text)>,
    pub message: Text,
    pub turns: Vec<Turn>,
    pub tools: Vec<ToolSpec>,
    pub schema: Option<Value>,
    /// The size of it all.
    pub bytes: usize,
}

#[derive(Clone, Debug)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    pub parameters: Schema,
}

/// On whose behalf a job is done.
#[derive(Clone)]
pub struct Caller {
    pub run: RunId,
    pub request: Arc<Request>,
    /// The idempotency key: the same for every attempt at this call.
    pub key: Digest,
    /// What a partial dependency lacks.
    pub missing: Option<String>,
    pub timeout: Duration,
}

pub enum Job {
    /// `agent` says where to find today's credentials.
    Command {
        agent: Id,
        line: Vec<String>,
        stdin: Text,
        env: Env,
    },
    /// Ends when a worker for this NATS agent is there.
    AwaitWorker(Id),
    Service {
        agent: Id,
        message: Text,
        deps: Value,
    },
    /// With its command line, if it is a command.
    Tool {
        tool: Arc<Tool>,
        line: Option<Vec<String>>,
        arguments: Value,
    },
    Mcp {
        server: Arc<McpServer>,
        tool: String,
        arguments: Value,
    },
    Builtin {
        tool: Builtin,
        arguments: Value,
        agent: Arc<Agent>,
        search: Option<Arc<WebSearch>>,
    },
    Memory {
        tool: Builtin,
        arguments: Value,
        mind: Mind,
    },
    /// With a `cue`, also looks up the session and what bears on it.
    Prepare {
        servers: Vec<Arc<McpServer>>,
        mind: Option<Mind>,
        cue: Option<Text>,
    },
    Screen(Screening),
}

pub struct Screening {
    pub hooks: Vec<Arc<Hook>>,
    pub policy: Digest,
    pub point: Point,
    pub call: Value,
    /// The tool's, which replaced arguments must fit.
    pub parameters: Option<Schema>,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Reply(Reply),
    Printed(Text),
    Prepared(Preparation),
    Verdict(Verdict),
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

    pub fn positions(&self, end: u64) -> impl Iterator<Item = (u64, &Fact)> {
        (end - self.facts.len() as u64..).zip(&self.facts)
    }
}

impl Run {
    /// How to make `call`, unless its result is no longer wanted.
    pub fn effect(&mut self, call: CallId) -> Option<Effect> {
        let (intent, slot) = (self.intent(call)?.clone(), call.slot);
        let brief = self.brief(slot.step).ok()?;
        let timeout = brief.agent.call_timeout();
        let job = match (intent, &brief.backing) {
            (Intent::Model(reservation), _) => {
                let ((provider, model), sampling) = (
                    self.model_of(slot.step, &brief),
                    brief.agent.sampling.clone().unwrap_or_default(),
                );
                return Some(Effect::Model(Box::new(ModelCall {
                    provider_name: provider.clone(),
                    provider: self.definition.providers[provider].clone(),
                    model: model.to_owned(),
                    prompt: self.prompt(slot.step, &brief),
                    max_tokens: reservation
                        .squeezed
                        .map(|squeeze| squeeze.to)
                        .or(sampling.max_tokens.map(u64::from)),
                    sampling,
                    timeout,
                })));
            }
            (Intent::Hook(point), _) => Job::Screen(self.screening(slot, point, &brief)),
            (Intent::Prepare, Backing::Service { .. }) => Job::AwaitWorker(brief.agent.id.clone()),
            (_, Backing::Service { deps, .. }) => Job::Service {
                agent: brief.agent.id.clone(),
                message: brief.message.clone(),
                deps: deps.clone(),
            },
            (Intent::Prepare, _) => {
                let cue = self.conversation(slot.step).is_new().then(|| brief.message.clone());
                Job::Prepare { servers: brief.servers.clone(), mind: brief.mind.clone(), cue }
            }
            (_, Backing::Command { arguments, env, .. }) => Job::Command {
                agent: brief.agent.id.clone(),
                line: arguments.clone(),
                stdin: brief.message.clone(),
                env: env.clone(),
            },
            (_, Backing::Model { .. } | Backing::Gate) => self.tool_job(slot, &brief)?,
        };
        let caller = Caller {
            run: self.id,
            request: self.request_of(slot.step).clone(),
            key: self.call_key(slot),
            missing: brief.missing.clone(),
            timeout,
        };
        Some(Effect::Job(caller, Box::new(job)))
    }

    fn tool_job(&self, slot: Slot, brief: &Brief) -> Option<Job> {
        let (granted, arguments) = self.check_tool_call(brief, slot).ok()?;
        Some(match &granted.implementation {
            Implementation::Declared(tool) => Job::Tool {
                tool: tool.clone(),
                line: self.tool_command(slot.step, granted, &arguments).ok()?,
                arguments,
            },
            Implementation::Mcp { server, .. } => Job::Mcp {
                server: server.clone(),
                tool: granted.id.split_once('.')?.1.to_owned(),
                arguments,
            },
            &Implementation::Builtin(tool) if tool.is_for_memory() => {
                Job::Memory { tool, arguments, mind: brief.mind.clone()? }
            }
            &Implementation::Builtin(tool) => Job::Builtin {
                tool,
                arguments,
                agent: brief.agent.clone(),
                search: self.definition.web_search.clone(),
            },
        })
    }
}
