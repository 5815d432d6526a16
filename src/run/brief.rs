//! Who performs a step, with what, and what it is told. A brief is rebuilt, never stored.

use super::effect::ToolSpec;
use super::fact::{StepId, Work};
use super::state::Run;
use crate::config::{
    Agent, Command, Duration, Env, Id, Schema, Template, Tool, WEB_SEARCH, to_template_value,
};
use crate::coordinator::{self, Roster, Task};
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::text::{self, Text};
use serde_json::{Value, json};
use std::sync::{Arc, LazyLock};

pub(super) struct Brief {
    /// Whose limits apply, and who is charged.
    pub agent: Arc<Agent>,
    pub backing: Backing,
    pub message: Text,
    pub expects: Expectation,
    /// What a partial dependency lacks.
    pub missing: Option<String>,
    /// The size of all that is sent besides the conversation.
    pub bytes: usize,
    /// Changes when the step's result could. Limits and credentials do not count.
    pub print: Digest,
}

pub(super) enum Backing {
    Model { provider: Id, model: String, system: Option<Text>, tools: Vec<Granted> },
    Command { arguments: Vec<String>, env: Env, idempotent: bool },
}

pub(super) enum Expectation {
    Text,
    Json(Schema),
    /// The schema guides the model; `read_plan` is the judge.
    Plan(Value),
}

pub(super) struct Granted {
    pub spec: ToolSpec,
    pub implementation: Implementation,
}

pub(super) enum Implementation {
    Command(Arc<Tool>),
    WebSearch,
}

impl Granted {
    pub fn is_idempotent(&self) -> bool {
        match &self.implementation {
            Implementation::Command(tool) => tool.idempotent,
            Implementation::WebSearch => true,
        }
    }
}

impl Brief {
    pub fn tools(&self) -> &[Granted] {
        if let Backing::Model { tools, .. } = &self.backing { tools } else { &[] }
    }

    pub fn is_idempotent(&self) -> bool {
        matches!(self.backing, Backing::Command { idempotent: true, .. })
    }

    /// What the step is given, as shown to a person.
    pub fn content(&self) -> Value {
        match &self.backing {
            Backing::Command { arguments, .. } => {
                json!({"command": arguments, "message": self.message})
            }
            Backing::Model { provider, model, system, tools } => {
                let tools: Vec<_> = tools.iter().map(|tool| &tool.spec.name).collect();
                json!({"provider": provider, "model": model, "system": system, "tools": tools, "message": self.message})
            }
        }
    }
}

fn fixed_schema(schema: Value) -> Schema {
    Schema::try_from(schema).expect("a fixed schema")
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

    /// The declared agent behind a step: for an ad-hoc worker or a `command` task, its coordinator.
    fn declared_agent(&self, step: StepId) -> &Arc<Agent> {
        let (node, task) = (self.node(step), self[step].task().filter(|task| !task.adhoc));
        task.and_then(|task| Roster::of(node).worker(task.assignee.as_ref()?))
            .unwrap_or(&node.agent)
    }

    pub(super) fn retries(&self, step: StepId) -> Option<u32> {
        let task = self[step].task();
        let declared = self
            .declared_agent(step)
            .retries
            .filter(|_| task.is_none_or(|task| task.program.is_none()));
        task.and_then(|task| task.retries).or(declared)
    }

    pub(super) fn timeout(&self, step: StepId) -> Option<Duration> {
        let agent = self.declared_agent(step);
        // A coordinator's timeout covers its node as a whole.
        let own = agent
            .timeout
            .filter(|_| self[step].parent.is_none() || agent.id != self.node(step).agent.id);
        self[step].task().and_then(|task| task.timeout).or(own)
    }

    pub(super) fn make_brief(&self, step: StepId) -> Result<Brief> {
        let (roster, task) = (Roster::of(self.node(step)), self[step].task());
        let agent = match task {
            Some(task) if task.adhoc => Arc::new(adhoc_worker(roster.coordinator, task)),
            _ => self.declared_agent(step).clone(),
        };
        let backing = match (task.and_then(|task| task.program.clone()), &agent.command) {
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
            (None, None) => {
                let (provider, model) =
                    agent.provider.clone().zip(agent.model.as_ref()).ok_or_else(|| {
                        Code::ConfigInvalid.because(format!("`{}` has no model", agent.id))
                    })?;
                let system = match self[step].work {
                    Work::Decompose { .. } => Some(coordinator::system_prompt(roster, true).into()),
                    Work::Synthesis => Some(coordinator::system_prompt(roster, false).into()),
                    Work::Node | Work::Task { .. } => agent.system_prompt.clone(),
                };
                let tools =
                    agent.granted_tools().map(|id| self.grant(id)).collect::<Result<_>>()?;
                Backing::Model { provider, model: model.as_written().to_owned(), system, tools }
            }
        };
        let schema = match (&self[step].work, task) {
            (_, Some(task)) if task.output_schema.is_some() || task.program.is_some() => {
                &task.output_schema
            }
            _ => &agent.output_schema,
        };
        let expects = match (&self[step].work, schema) {
            (Work::Decompose { .. }, _) => Expectation::Plan(coordinator::plan_schema(roster)),
            (_, Some(schema)) => Expectation::Json(schema.clone()),
            (_, None) => Expectation::Text,
        };
        let message: Text = self.message(step, matches!(backing, Backing::Command { .. }))?.into();
        let parts = self.print_parts(&agent, &backing, &expects);
        // A plan outlives edits to the planner: it is kept for as long as it validates.
        let counted = parts
            .iter()
            .map(|part| part.as_bytes())
            .filter(|_| !matches!(expects, Expectation::Plan(_)));
        let print = Digest::of(
            [roster.coordinator.id.as_bytes(), message.as_bytes()].into_iter().chain(counted),
        );
        let bytes = message.len() + parts.iter().map(String::len).sum::<usize>();
        Ok(Brief {
            agent,
            backing,
            message,
            expects,
            missing: self.missing(self[step].node),
            bytes,
            print,
        })
    }

    fn print_parts(&self, agent: &Agent, backing: &Backing, expects: &Expectation) -> Vec<String> {
        let mut parts = Vec::new();
        let program = |parts: &mut Vec<String>,
                       words: &mut dyn Iterator<Item = &str>,
                       env: &Env| {
            for word in words {
                parts.push(word.to_owned());
                parts.extend(self.definition.scripts_in(word).map(Digest::to_string));
            }
            let plain = env.iter().filter(|(name, setting)| !setting.is_secret(name));
            parts.extend(plain.map(|(name, setting)| format!("{name}={}", setting.as_written())));
        };
        match backing {
            Backing::Command { arguments, env, .. } => {
                program(&mut parts, &mut arguments.iter().map(String::as_str), env)
            }
            Backing::Model { provider, model, system, tools } => {
                parts.extend([
                    provider.to_string(),
                    model.clone(),
                    system.as_deref().unwrap_or_default().to_owned(),
                ]);
                // `max_tokens` is a limit: a reply that it cut short never counted as finished.
                let sampling = agent.sampling.iter().flat_map(|sampling| {
                    sampling.knobs().into_iter().chain(sampling.extra_body.clone())
                });
                parts.extend(sampling.map(|(name, value)| format!("{name}={value}")));
                for Granted { spec, implementation } in tools {
                    parts.extend([
                        spec.name.to_string(),
                        spec.description.clone(),
                        text::json(spec.parameters.json()),
                    ]);
                    match implementation {
                        Implementation::Command(tool) => match &tool.command {
                            Command::Shell(line) => {
                                program(&mut parts, &mut [line.as_str()].into_iter(), &tool.env)
                            }
                            Command::Arguments(words) => program(
                                &mut parts,
                                &mut words.iter().map(Template::source),
                                &tool.env,
                            ),
                        },
                        Implementation::WebSearch => {}
                    }
                }
            }
        }
        if let Expectation::Json(schema) = expects {
            parts.push(text::json(schema.json()));
        }
        parts
    }

    fn grant(&self, id: &Id) -> Result<Granted> {
        static ANY_OBJECT: LazyLock<Schema> =
            LazyLock::new(|| fixed_schema(json!({"type": "object", "properties": {}})));
        static QUERY: LazyLock<Schema> = LazyLock::new(|| {
            let query = json!({"type": "string", "description": "What to search for"});
            fixed_schema(
                json!({"type": "object", "properties": {"query": query}, "required": ["query"]}),
            )
        });
        let (description, parameters, implementation) = match self.definition.tools.get(id) {
            Some(tool) => (
                tool.description.as_deref().or(tool.name.as_deref()).unwrap_or_default(),
                tool.parameters.as_ref().unwrap_or(&ANY_OBJECT),
                Implementation::Command(tool.clone()),
            ),
            None if **id == *WEB_SEARCH => (
                "Search the web. Gives titles, addresses and extracts.",
                &*QUERY,
                Implementation::WebSearch,
            ),
            None => {
                return Err(
                    Code::InvalidTaskRequirements.because(format!("there is no tool `{id}`"))
                );
            }
        };
        let spec = ToolSpec {
            name: id.clone(),
            description: description.to_owned(),
            parameters: parameters.clone(),
        };
        Ok(Granted { spec, implementation })
    }

    /// The command line for a call of `tool`. A built-in has none.
    pub(super) fn tool_command(&self, tool: &Granted, arguments: &Value) -> Result<Vec<String>> {
        let Implementation::Command(tool) = &tool.implementation else { return Ok(Vec::new()) };
        let scope =
            self.request_scope().into_iter().chain([("args", to_template_value(arguments))]);
        tool.command.render(&minijinja::Value::from_pairs(scope))
    }
}

/// The coordinator's model, with exactly the task's tools.
fn adhoc_worker(coordinator: &Agent, task: &Task) -> Agent {
    Agent {
        id: task.assignee.clone().unwrap_or_default(),
        provider: coordinator.provider.clone(),
        model: coordinator.model.clone(),
        sampling: coordinator.sampling.clone(),
        call_timeout: coordinator.call_timeout,
        system_prompt: Some(coordinator::adhoc_prompt().into()),
        tools: task
            .requires
            .tools
            .iter()
            .filter_map(|tool| Id::try_from(tool.clone()).ok())
            .collect(),
        ..Agent::default()
    }
}
