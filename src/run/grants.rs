//! The tools that a step may call.

use super::brief::Brief;
use super::effect::ToolSpec;
use super::fact::{McpTool, StepId};
use super::state::Run;
use crate::config::{
    Agent, Builtin, Command, Id, McpServer, Role, Schema, Template, Tool, holder_of,
    to_template_value,
};
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::text::{self, beginning, excerpt};
use serde_json::{Value, json};
use std::sync::{Arc, LazyLock};

pub(super) struct Granted {
    /// As the files and the hooks know it.
    pub id: String,
    pub spec: ToolSpec,
    pub implementation: Implementation,
}

pub(super) enum Implementation {
    Declared(Arc<Tool>),
    Builtin(Builtin),
    Mcp { server: Arc<McpServer>, read_only: bool, idempotent: bool },
}

/// What every provider takes as a function's name: up to 64 ASCII letters, digits, `-` and `_`.
fn name_for_model(id: &str) -> String {
    let name = id.replacen('.', "__", 1);
    let safe = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    if safe == name && name.len() <= 64 {
        name
    } else {
        format!("{}_{:.8}", beginning(&safe, 55), Digest::of([id]).to_string())
    }
}

impl Granted {
    fn new(
        id: &str,
        description: &str,
        parameters: &Schema,
        implementation: Implementation,
    ) -> Granted {
        let spec = ToolSpec {
            name: name_for_model(id),
            description: description.to_owned(),
            parameters: parameters.clone(),
        };
        Granted { id: id.to_owned(), spec, implementation }
    }

    fn builtin(tool: Builtin) -> Granted {
        Granted::new(
            tool.name(),
            &tool.manual().description,
            &tool.manual().parameters,
            Implementation::Builtin(tool),
        )
    }

    pub fn is_idempotent(&self) -> bool {
        match &self.implementation {
            Implementation::Declared(tool) => tool.idempotent,
            Implementation::Builtin(tool) => tool.is_idempotent(),
            Implementation::Mcp { idempotent, .. } => *idempotent,
        }
    }

    /// Such a call runs alone, and in its place among the turn's calls.
    pub fn changes_things(&self) -> bool {
        match &self.implementation {
            Implementation::Builtin(tool) if tool.edits_memory() => true,
            Implementation::Mcp { read_only, .. } => !read_only,
            _ => !self.is_idempotent(),
        }
    }
}

impl Run {
    /// The tools that follow from the definition. An MCP server's are known only once it is asked.
    pub(super) fn grants(&self, step: StepId, agent: &Agent) -> Result<Vec<Granted>> {
        static ANY_OBJECT: LazyLock<Schema> = LazyLock::new(|| {
            json!({"type": "object", "properties": {}}).try_into().expect("a fixed schema")
        });
        let mut tools = Vec::new();
        for id in agent.granted_tools() {
            match (self.definition.tools.get(id), Builtin::named(id)) {
                (Some(tool), _) => {
                    let description =
                        tool.description.as_deref().or(tool.name.as_deref()).unwrap_or_default();
                    tools.push(Granted::new(
                        id,
                        description,
                        tool.parameters.as_ref().unwrap_or(&ANY_OBJECT),
                        Implementation::Declared(tool.clone()),
                    ));
                }
                (None, Some(Builtin::DelegateToAgent)) => tools.push(self.delegation(step, agent)),
                (None, Some(tool)) => {
                    tools.extend((!tool.is_for_memory()).then(|| Granted::builtin(tool)))
                }
                (None, None) if self.definition.mcp_servers.contains_key(holder_of(id)) => {}
                (None, None) => {
                    return Err(
                        Code::InvalidTaskRequirements.because(format!("there is no tool `{id}`"))
                    );
                }
            }
        }
        if let Some(memory) = agent.memory() {
            let applies = |(name, tool): &(&str, Builtin)| {
                let is_granted = if agent.role == Role::Coordinator {
                    agent.holds(name)
                } else {
                    !agent.disallows(name)
                };
                tool.is_for_memory()
                    && is_granted
                    && !(tool.edits_memory() && memory.core.blocks.is_empty())
            };
            tools.extend(
                Builtin::ALL.into_iter().filter(applies).map(|(_, tool)| Granted::builtin(tool)),
            );
        }
        Ok(tools)
    }

    fn delegation(&self, step: StepId, agent: &Agent) -> Granted {
        let mut tool = Granted::builtin(Builtin::DelegateToAgent);
        tool.spec.description += " The workers are:";
        for worker in self.node(step).pool.iter().filter(|worker| worker.id != agent.id) {
            tool.spec.description += &format!(
                "\n- {} {}",
                worker.id,
                excerpt(worker.description.as_deref().unwrap_or_default(), 140)
            );
        }
        tool
    }

    pub(super) fn servers_of(&self, agent: &Agent) -> Vec<Arc<McpServer>> {
        let is_granted = |server: &&Arc<McpServer>| {
            agent.granted_tools().any(|id| holder_of(id) == &*server.name)
        };
        self.definition.mcp_servers.values().filter(is_granted).cloned().collect()
    }

    /// Refuses a name that one of the step's servers does not have: in a guard, it would guard nothing.
    pub(super) fn check_listed(
        &self,
        step: StepId,
        brief: &Brief,
        listed: &[McpTool],
    ) -> Result<()> {
        let (agent, declared) = (&brief.agent, &self.declared_agent(step).id);
        let hooks = self.agenda.policy.hooks.iter().filter(|hook| hook.binds(declared));
        let mut lists = [
            ("`tools`".to_owned(), &agent.tools),
            ("`disallowed_tools`".to_owned(), &agent.disallowed_tools),
        ]
        .into_iter()
        .chain(hooks.map(|hook| (format!("the hook `{}`", hook.id), &hook.tools)));
        let is_unlisted = |id: &&Id| {
            id.contains('.')
                && brief.servers.iter().any(|server| *server.name == *holder_of(id))
                && listed.iter().all(|tool| tool.id != ***id)
        };
        match lists.find_map(|(place, ids)| Some((place, ids.iter().find(is_unlisted)?))) {
            None => Ok(()),
            Some((place, id)) => Err(Code::McpUnavailable.because(format!(
                "its server has no tool `{id}`, which {place} names; there are {}",
                text::listing(listed.iter().map(|tool| &tool.id))
            ))),
        }
    }

    pub(super) fn grant_listed(&self, tool: &McpTool) -> Option<Granted> {
        let server = self.definition.mcp_servers.get(holder_of(&tool.id))?.clone();
        let implementation =
            Implementation::Mcp { server, read_only: tool.read_only, idempotent: tool.idempotent };
        Some(Granted::new(&tool.id, &tool.description, &tool.parameters, implementation))
    }

    /// What would make a call of `tool` another call, were it to change.
    pub(super) fn describe_tool(&self, tool: &Granted, parts: &mut Vec<String>) {
        parts.extend([
            tool.id.clone(),
            tool.spec.description.clone(),
            text::json(tool.spec.parameters.json()),
        ]);
        let Implementation::Declared(tool) = &tool.implementation else { return };
        match &tool.command {
            Some(Command::Shell(line)) => self.describe_program([line.as_str()], &tool.env, parts),
            Some(Command::Arguments(words)) => {
                self.describe_program(words.iter().map(Template::source), &tool.env, parts)
            }
            None => {}
        }
        parts.extend(tool.nats.clone());
        parts.extend(tool.plugin.iter().map(|name| format!("plugin {name}")));
        parts.extend(tool.http.iter().map(|http| {
            format!("{:?} {:?}", http.method, self.definition.print_of("url", &http.url))
        }));
    }

    /// The command line for a call of `tool`, if it is a command.
    pub(super) fn tool_command(
        &self,
        step: StepId,
        tool: &Granted,
        arguments: &Value,
    ) -> Result<Option<Vec<String>>> {
        let Implementation::Declared(tool) = &tool.implementation else { return Ok(None) };
        let scope = || {
            Run::request_scope(self.request_of(step))
                .into_iter()
                .chain([("args", to_template_value(arguments))])
        };
        tool.command
            .as_ref()
            .map(|command| command.render(&minijinja::Value::from_pairs(scope())))
            .transpose()
    }
}
