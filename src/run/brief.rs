//! Who performs a step, with what, and what it is told. A brief is rebuilt, never stored.

use super::fact::{StepId, Work};
use super::grants::Granted;
use super::remember::Mind;
use super::state::Run;
use crate::config::{Agent, Env, Id, McpServer, Schema, Template};
use crate::coordinator::{Opinion, Profile, Roster, prompts};
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::text::{self, Text, add_section};
use serde_json::{Value, json};
use std::sync::Arc;

pub(super) struct Brief {
    /// Whose limits apply, and who is charged.
    pub agent: Arc<Agent>,
    pub backing: Backing,
    pub message: Text,
    pub expects: Expectation,
    /// What a partial dependency lacks.
    pub missing: Option<String>,
    pub mind: Option<Mind>,
    pub servers: Vec<Arc<McpServer>>,
    /// The size of the tools' descriptions.
    pub tool_bytes: usize,
    /// Changes when the step's result could. Limits and credentials do not count.
    pub print: Digest,
}

pub(super) enum Backing {
    Model {
        system: Option<Text>,
        tools: Vec<Granted>,
    },
    Command {
        arguments: Vec<String>,
        env: Env,
        idempotent: bool,
    },
    /// A NATS service, which is also sent the outputs of the node's dependencies.
    Service {
        deps: Value,
        idempotent: bool,
    },
    /// It only waits for its message, a plan, to be passed.
    Gate,
}

pub(super) enum Expectation {
    Text,
    Json(Schema),
    /// The schema guides the model; `read_plan` is the judge.
    Plan(Value),
    /// A replanner's, for the failure of this task.
    Patch(StepId),
    /// Whoever reads the reply deals with one that does not follow the schema.
    Hint(Value),
}

impl Expectation {
    pub fn schema(&self) -> Option<&Value> {
        match self {
            Expectation::Text | Expectation::Patch(_) => None,
            Expectation::Json(schema) => Some(schema.json()),
            Expectation::Plan(schema) | Expectation::Hint(schema) => Some(schema),
        }
    }
}

impl Brief {
    pub fn tools(&self) -> &[Granted] {
        if let Backing::Model { tools, .. } = &self.backing { tools } else { &[] }
    }

    pub fn is_idempotent(&self) -> bool {
        matches!(
            self.backing,
            Backing::Command { idempotent: true, .. } | Backing::Service { idempotent: true, .. }
        )
    }

    /// Whether it could have a side effect.
    pub fn can_act(&self) -> bool {
        match &self.backing {
            Backing::Command { idempotent, .. } | Backing::Service { idempotent, .. } => {
                !idempotent
            }
            Backing::Gate => false,
            Backing::Model { tools, .. } => {
                !self.servers.is_empty()
                    || self.agent.delegates()
                    || !tools.iter().all(Granted::is_idempotent)
            }
        }
    }

    /// What the step is given, as shown to a person.
    pub fn content(&self) -> Value {
        match &self.backing {
            Backing::Gate => serde_json::from_str(&self.message).unwrap_or_default(),
            Backing::Service { .. } => {
                json!({"provider": self.agent.provider, "message": self.message})
            }
            Backing::Command { arguments, .. } => {
                json!({"command": arguments, "message": self.message})
            }
            Backing::Model { system, tools } => {
                let (Agent { provider, model, .. }, tools) =
                    (&*self.agent, tools.iter().map(|tool| &tool.id).collect::<Vec<_>>());
                json!({"provider": provider, "model": model, "system": system, "tools": tools, "message": self.message})
            }
        }
    }
}

impl Run {
    pub(super) fn brief(&mut self, step: StepId) -> Result<Arc<Brief>> {
        if let Some(brief) = self.agenda.briefs.get(&step) {
            return Ok(brief.clone());
        }
        let brief = Arc::new(self.make_brief(step)?);
        self.agenda.briefs.insert(step, brief.clone());
        Ok(brief)
    }

    pub(super) fn make_brief(&self, step: StepId) -> Result<Brief> {
        let (roster, task) = (Roster::of(self.node(step)), self[step].task());
        let (agent, work) = (self.performer(step), &self[step].work);
        let mut backing = match (task.and_then(|task| task.program.clone()), &agent.command) {
            _ if matches!(work, Work::Gate) => Backing::Gate,
            (Some(program), _) => Backing::Command {
                arguments: program.arguments,
                env: program.env,
                idempotent: program.idempotent,
            },
            (None, Some(command)) => {
                let scope = if command.templates().iter().all(Template::is_plain) {
                    Default::default()
                } else {
                    self.scope(step)
                };
                Backing::Command {
                    arguments: command.render(&scope)?,
                    env: agent.env.clone(),
                    idempotent: agent.idempotent,
                }
            }
            (None, None) if agent.is_service() => Backing::Service {
                deps: json!(self.scope(step).get_attr("deps").unwrap_or_default()),
                idempotent: agent.idempotent,
            },
            (None, None) if !agent.has_model() => {
                return Err(Code::ConfigInvalid.because(format!("`{}` has no model", agent.id)));
            }
            (None, None) => {
                let system = match work {
                    Work::Decompose(_) => Some(prompts::system_prompt(roster, true).into()),
                    Work::Synthesis => Some(prompts::system_prompt(roster, false).into()),
                    Work::Profile => {
                        let own = agent
                            .system_prompt
                            .as_deref()
                            .filter(|_| agent.id != roster.coordinator.id);
                        Some(
                            own.into_iter()
                                .chain([prompts::profiler_prompt()])
                                .collect::<Vec<_>>()
                                .join("\n\n")
                                .into(),
                        )
                    }
                    _ => agent.system_prompt.clone(),
                };
                Backing::Model { system, tools: self.grants(step, &agent)? }
            }
        };
        let schema = match (&self[step].work, task) {
            (_, Some(task)) if task.output_schema.is_some() || task.program.is_some() => {
                &task.output_schema
            }
            _ => &agent.output_schema,
        };
        let expects = match (&self[step].work, schema) {
            (Work::Decompose(_), _) => Expectation::Plan(prompts::plan_schema(roster)),
            (Work::Replan { failed }, _) => Expectation::Patch(*failed),
            (Work::Profile, _) => Expectation::Hint(Profile::schema()),
            (Work::Judge { .. }, _) => Expectation::Hint(Opinion::schema()),
            (_, Some(schema)) => Expectation::Json(schema.clone()),
            (_, None) => Expectation::Text,
        };
        let message: Text = self
            .message(step, matches!(backing, Backing::Command { .. } | Backing::Service { .. }))?
            .into();
        let parts = self.print_parts(&agent, &backing, &expects);
        let (counted, parts) = match expects {
            // A plan outlives edits to the planner: it is kept for as long as it validates.
            Expectation::Plan(_) => (message.as_bytes(), &[][..]),
            // So is a patch, whose message says how far the other tasks happen to have got.
            Expectation::Patch(_) => (self[step].key.bytes(), &[][..]),
            _ => (message.as_bytes(), &parts[..]),
        };
        // A command reads the goal and input from its variables, and an inner workflow has its own.
        // Passes and inner nodes may be alike, and must not take over each other's work.
        let node = &self[self[step].node];
        let setting = node
            .frame
            .map(|frame| self.flow(frame).print.bytes())
            .into_iter()
            .chain(node.parent.map(|_| node.key.bytes()));
        let print = Digest::of(
            [roster.coordinator.id.as_bytes(), counted]
                .into_iter()
                .chain(parts.iter().map(String::as_bytes))
                .chain(setting),
        );
        let (mut mind, mut servers, mut tool_bytes) = (None, Vec::new(), 0);
        // What was looked up outside is no part of the print: it changes from run to run.
        if let Backing::Model { system, tools } = &mut backing {
            (mind, servers) = (self.mind(step, &agent)?, self.servers_of(&agent));
            if let Some(conversation) =
                self[step].conversation.as_ref().filter(|_| mind.is_some() || !servers.is_empty())
            {
                tools.extend(
                    conversation.listed_tools.iter().filter_map(|tool| self.grant_listed(tool)),
                );
                let mut text = system.as_deref().unwrap_or_default().to_owned();
                for (heading, part) in [
                    ("Your core memory", &conversation.core),
                    ("What you recall of earlier work", &conversation.recalled),
                ] {
                    if !part.is_empty() {
                        add_section(&mut text, heading, part);
                    }
                }
                *system = (!text.is_empty()).then(|| text.into());
            }
            tool_bytes = tools
                .iter()
                .map(|tool| tool.spec.description.len() + text::json(&tool.spec.parameters).len())
                .sum();
        }
        Ok(Brief {
            agent,
            backing,
            message,
            expects,
            missing: self.missing(self[step].node),
            mind,
            servers,
            tool_bytes,
            print,
        })
    }

    fn print_parts(&self, agent: &Agent, backing: &Backing, expects: &Expectation) -> Vec<String> {
        let mut parts = Vec::new();
        match backing {
            Backing::Gate => {}
            Backing::Service { deps, .. } => parts.extend([agent.id.to_string(), text::json(deps)]),
            Backing::Command { arguments, env, .. } => {
                self.describe_program(arguments.iter().map(String::as_str), env, &mut parts)
            }
            Backing::Model { system, tools } => {
                parts.extend(agent.models().take(1).flat_map(|(provider, model)| {
                    [provider.to_string(), model.as_written().to_owned()]
                }));
                parts.push(system.as_deref().unwrap_or_default().to_owned());
                // `max_tokens` is a limit: a reply that it cut short never counted as finished.
                if let Some(sampling) = &agent.sampling {
                    let others = [
                        ("thinking".to_owned(), json!(sampling.thinking)),
                        ("parallel".to_owned(), json!(sampling.parallel_tool_calls)),
                    ];
                    let all = sampling
                        .knobs()
                        .into_iter()
                        .chain(others.into_iter().filter(|(_, value)| !value.is_null()))
                        .chain(sampling.extra_body.clone());
                    parts.extend(all.map(|(name, value)| format!("{name}={value}")));
                }
                tools.iter().for_each(|tool| self.describe_tool(tool, &mut parts));
                let listed = agent.tools.iter().chain(&agent.disallowed_tools).filter(|id| {
                    self.definition.mcp_servers.contains_key(crate::config::holder_of(id))
                });
                parts.extend(listed.map(Id::to_string).chain(agent.cwd.iter().map(text::json)));
            }
        }
        if let Expectation::Hint(_) = expects {
            // Two judges on one model are two opinions.
            parts.push(agent.id.to_string());
        }
        if let Expectation::Json(schema) = expects {
            parts.push(text::json(schema.json()));
        }
        parts
    }

    pub(super) fn describe_program<'w>(
        &self,
        words: impl IntoIterator<Item = &'w str>,
        env: &Env,
        parts: &mut Vec<String>,
    ) {
        for word in words {
            parts.push(word.to_owned());
            parts.extend(self.definition.scripts_in(word).map(Digest::to_string));
        }
        parts.extend(
            env.iter().filter_map(|(name, setting)| self.definition.print_of(name, setting)),
        );
    }
}
