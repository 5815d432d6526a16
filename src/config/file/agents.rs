//! Compiles an entry of `agents:`.

use super::Compiler;
use crate::config::agent::{self, Agent, Cwd, Role};
use crate::config::diagnostic::{Cursor, Place};
use crate::config::template::Scope;
use crate::config::tools::Builtin;
use crate::config::yaml::Yaml;
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

impl Compiler<'_> {
    pub(super) fn agent(&mut self, yaml: Yaml, defaults_sound: bool) {
        let mut misfits = Vec::new();
        agent::report_misfits(&yaml, self.source, &mut misfits);
        let misspelled_kind =
            |place: &Place| ["role", "command"].iter().all(|key| !place.at().has(key));
        let Some((mut agent, place, sound)) = self.read::<Agent>(yaml) else { return };
        if sound || !misspelled_kind(&place) {
            self.out.errors.append(&mut misfits);
        }
        let at = place.at();
        if !self.has_id(&agent.id, at, sound) {
            return;
        }
        if sound && defaults_sound {
            self.check_backing(&agent, at);
            self.check_grants(&agent, at);
            self.check_team(&agent, at);
        }
        agent.depends_on = agent
            .depends_on
            .iter()
            .cloned()
            .collect::<indexmap::IndexSet<_>>()
            .into_iter()
            .collect();
        agent.tools = agent
            .tools
            .iter()
            .cloned()
            .chain(agent.tool_preset.into_iter().flat_map(|preset| preset.tools()))
            .collect::<indexmap::IndexSet<_>>()
            .into_iter()
            .collect();
        let scope = Scope {
            names: super::flow::names_for(&agent),
            deps: sound.then_some(&agent.depends_on[..]),
        };
        agent
            .prompt
            .iter()
            .for_each(|prompt| prompt.check(&scope, at.key("prompt"), &mut self.out.errors));
        self.command(agent.command.as_mut(), &mut agent.env, &scope, at);
        self.check_flow(&agent, &scope, at);
        self.reactions(&agent.reacts_to, at);
        self.check_memory(&agent, &scope, at.key("memory"));
        self.find_cwd(&mut agent.cwd, at.key("cwd"));
        if let Some(path) = agent.system_prompt_file.take() {
            if agent.system_prompt.is_some() {
                self.error(
                    at.key("system_prompt_file"),
                    "`system_prompt` is also set",
                    "keep one of the two",
                );
            }
            match self.find(&path, at.key("system_prompt_file")).map(|path| self.read_named(&path))
            {
                Some(Ok(source)) => agent.system_prompt = Some(source.text.as_str().into()),
                Some(Err(error)) => self.out.errors.push(*error),
                None => {}
            }
        }
        self.methods(&mut agent.htn_methods_file, at);
        self.out.content.agents.push(Arc::new(Agent { place, ..agent }));
    }

    fn check_backing(&mut self, agent: &Agent, at: Cursor) {
        let id = &agent.id;
        match (agent.role, &agent.provider, &agent.model) {
            _ if agent.is_program() || agent.workflow.is_some() || agent.wait_for.is_some() => {}
            (Role::Coordinator, Some(provider), _) if **provider == *agent::NATS => {
                self.error(
                    at.key("provider"),
                    "a NATS service cannot be a coordinator",
                    "give it a model or methods, and make the service its worker",
                );
            }
            (Role::Node | Role::Coordinator, Some(_), None) => {
                self.error(
                    at.key("provider"),
                    format!("`{id}` has a provider but no model"),
                    "add `model:`; none is implied",
                );
            }
            (Role::Worker, Some(_), None) | (Role::Worker, None, None) => {}
            (_, None, Some(_)) => {
                self.error(
                    at.key("model"),
                    format!("`{id}` has a model but no provider"),
                    "add `provider:`, such as `ollama`; none is assumed",
                );
            }
            (Role::Node, None, None) => {
                self.error(
                    at.key("id"),
                    format!("nothing backs the agent `{id}`"),
                    "give it `provider` and `model`, or a `command`",
                );
            }
            _ => {}
        }
    }

    fn check_grants(&mut self, agent: &Agent, at: Cursor) {
        if agent.role == Role::Coordinator && agent.delegates() {
            self.error(
                at.key("tools").item("delegate_to_agent"),
                "a coordinator cannot delegate",
                "it plans tasks for its workers instead",
            );
        }
        if agent.role == Role::Node && !agent.workers.is_empty() && !agent.delegates() {
            self.error(
                at.key("workers"),
                "`workers` has no effect on this agent",
                "give it `role: coordinator`, or the tool `delegate_to_agent`",
            );
        }
        let lacks_memory = agent.memory().is_none() && agent.role != Role::Worker;
        for tool in agent
            .granted_tools()
            .filter(|tool| lacks_memory && Builtin::named(tool).is_some_and(Builtin::is_for_memory))
        {
            self.error(
                at.key("tools").item(tool),
                format!("`{tool}` needs a memory"),
                "add `memory: true`, which grants it",
            );
        }
    }

    fn check_memory(&mut self, agent: &Agent, scope: &Scope, at: Cursor) {
        let Some(memory) = agent.memory() else { return };
        // A worker sees the dependencies of whichever node it works for.
        let scope = Scope { deps: scope.deps.filter(|_| agent.role != Role::Worker), ..*scope };
        for (key, template) in [("scope", &memory.scope), ("session", &memory.session)] {
            let Some(template) = template else { continue };
            template.check(&scope, at.key(key), &mut self.out.errors);
            if let Some(meant) = template.meant_expression() {
                self.error(
                    at.key(key),
                    format!("this is plain text, so every run would have the same `{key}`"),
                    &format!("write it in double braces, as in \"{{{{ {meant} }}}}\""),
                );
            }
        }
        let mut labels = HashSet::new();
        for (block, at) in memory.core.blocks.iter().zip(at.key("core").key("blocks").items()) {
            if !labels.insert(&block.label) {
                self.error(
                    at.key("label"),
                    format!("duplicate label `{}`", block.label),
                    "rename one of the two",
                );
            }
            if block.value.chars().count() > block.limit.get() as usize {
                self.error(
                    at.key("value"),
                    format!("this is longer than the block's {} characters", block.limit),
                    "raise its `limit`",
                );
            }
        }
        if memory.consolidate.is_some() && memory.core.blocks.is_empty() {
            self.error(
                at.key("consolidate"),
                "there is no core block to consolidate into",
                "add one, or remove `consolidate`",
            );
        }
    }

    /// The project folder comes first, so that `.` is not workflows/.
    fn find_cwd(&mut self, cwd: &mut Option<Cwd>, at: Cursor) {
        let Some(Cwd::Folder(folder)) = cwd else { return };
        let (project, beside) =
            (&self.scan.project, Path::new(&self.source.name).with_file_name(&folder));
        if !project.join(&folder).exists() && project.join(&beside).is_dir() {
            *folder = beside.to_string_lossy().into_owned();
        } else if !project.join(&folder).is_dir() && folder != Cwd::USUAL {
            let warning = at.error(format!("there is no folder `{folder}`"));
            self.out.content.warnings.push(warning.help("correct `cwd`, or make the folder"));
        }
    }
}
