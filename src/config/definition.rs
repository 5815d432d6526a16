//! All that one run needs of the lattice. A run keeps it, whatever happens to the files.

use super::agent::{Agent, Role};
use super::lattice::Lattice;
use super::methods::Method;
use super::scripts;
use super::secrets::{Secrets, Setting};
use super::sections::{Provider, Tool, WEB_SEARCH, WebSearch, Workflow};
use super::values::Id;
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::{limits, text};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Definition {
    /// Of the stored form.
    #[serde(skip)]
    pub digest: Digest,
    /// For a fired agent, a workflow with that entry point and nothing else.
    pub workflow: Arc<Workflow>,
    /// In declared order.
    pub nodes: IndexMap<Id, Node>,
    pub providers: IndexMap<Id, Arc<Provider>>,
    pub tools: BTreeMap<Id, Arc<Tool>>,
    pub web_search: Option<Arc<WebSearch>>,
    /// The content of each script that a command names.
    scripts: BTreeMap<String, Digest>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Node {
    pub agent: Arc<Agent>,
    /// A coordinator's workers, each with its model filled in.
    pub pool: Vec<Arc<Agent>>,
    pub methods: Option<Arc<[Method]>>,
}

impl Definition {
    /// For a run that only records why an event could not start `target`.
    pub fn empty(target: &Id) -> Definition {
        let workflow = Arc::new(Workflow { id: target.clone(), ..Workflow::default() });
        Definition { workflow, ..Definition::default() }.with_digest()
    }

    fn with_digest(self) -> Definition {
        Definition { digest: Digest::of([text::json(&self)]), ..self }
    }

    /// The content of the scripts that `line` names.
    pub fn scripts_in<'a>(&'a self, line: &'a str) -> impl Iterator<Item = &'a Digest> {
        scripts::words(line).filter_map(|word| self.scripts.get(word))
    }

    pub fn scripts_are_current(&self, project: &Path) -> bool {
        self.scripts.iter().all(|(path, digest)| scripts::digest(&project.join(path)) == *digest)
    }
}

/// The model's name is fixed when the run begins. Other settings stay references.
fn with_model(agent: &Arc<Agent>, lender: &Agent) -> Result<Arc<Agent>> {
    let Some(written) =
        agent.model.as_ref().or(lender.model.as_ref()).filter(|_| agent.command.is_none())
    else {
        return Ok(agent.clone());
    };
    let model = Some(Setting::from(&*written.expand()?));
    if model == agent.model {
        return Ok(agent.clone());
    }
    let provider = agent.provider.clone().or(lender.provider.clone());
    Ok(Arc::new(Agent { model, provider, ..Agent::clone(agent) }))
}

impl Lattice {
    /// `target` is a workflow or, failing that or with `as_agent`, an agent.
    pub fn define(
        &self,
        target: &str,
        as_agent: bool,
        project: &Path,
        secrets: &Secrets,
    ) -> Result<Definition> {
        let workflow = match (
            self.workflows.get(target).filter(|_| !as_agent),
            self.agents.get(target),
        ) {
            (Some(workflow), _) => workflow.clone(),
            (None, Some(agent)) if agent.role == Role::Worker => {
                return Err(Code::UnknownTarget.because(format!("`{target}` is a worker, which only runs a coordinator's tasks; fire its coordinator")));
            }
            (None, Some(agent)) => Arc::new(Workflow {
                id: agent.id.clone(),
                entry_point: Some(agent.id.clone()),
                ..Workflow::default()
            }),
            (None, None) => return Err(self.unknown_target(target)),
        };
        let mut nodes = IndexMap::new();
        for agent in self.nodes_of(&workflow) {
            let mut node =
                Node { agent: with_model(agent, agent)?, pool: Vec::new(), methods: None };
            if agent.role == Role::Coordinator {
                node.pool = self
                    .pool(agent, &workflow)
                    .into_iter()
                    .map(|worker| with_model(worker, agent))
                    .collect::<Result<_>>()?;
                node.methods = self.methods_of(agent, &workflow).cloned();
            }
            nodes.insert(agent.id.clone(), node);
        }
        if nodes.len() > limits::STEPS {
            return Err(Code::TooLarge.because(format!(
                "`{target}` has {} nodes; the limit is {} steps in a run",
                nodes.len(),
                limits::STEPS
            )));
        }

        let agents = || nodes.values().flat_map(|node| [&node.agent].into_iter().chain(&node.pool));
        let subtasks = || {
            nodes
                .values()
                .flat_map(|node| node.methods.iter().flat_map(|set| set.iter()))
                .flat_map(|method| &method.subtasks)
        };
        let granted =
            agents().flat_map(|agent| agent.granted_tools().chain(&agent.coordinator.adhoc_tools));
        let tool_ids: Vec<&str> = granted
            .chain(subtasks().flat_map(|subtask| &subtask.tools))
            .map(|id| &**id)
            .chain(subtasks().flat_map(|subtask| &subtask.requires.tools).map(String::as_str))
            .collect();
        let tools: BTreeMap<_, _> = tool_ids
            .iter()
            .filter_map(|id| self.tools.get(*id))
            .map(|tool| (tool.id.clone(), tool.clone()))
            .collect();
        let web_search = self.web_search.clone().filter(|_| tool_ids.contains(&WEB_SEARCH));
        let providers: IndexMap<_, _> = agents()
            .filter_map(|agent| self.providers.get_key_value(agent.provider.as_ref()?))
            .map(|(name, provider)| (name.clone(), provider.clone()))
            .collect();

        let commands = agents()
            .map(|agent| (agent.command.as_ref(), &agent.env))
            .chain(subtasks().map(|subtask| (subtask.command.as_ref(), &subtask.env)))
            .chain(tools.values().map(|tool| (Some(&tool.command), &tool.env)));
        let mut settings: Vec<_> =
            providers.values().flat_map(|provider| provider.settings()).collect();
        settings.extend(web_search.iter().flat_map(|search| search.settings()));
        let mut scripts = BTreeMap::new();
        for (command, env) in commands {
            settings.extend(env.iter().map(|(name, setting)| (name.as_str(), setting)));
            for path in command.into_iter().flat_map(|command| scripts::named_by(command, project))
            {
                scripts
                    .entry(path.to_owned())
                    .or_insert_with(|| scripts::digest(&project.join(path)));
            }
        }
        for (name, setting) in settings {
            secrets.reveal(name, setting)?;
        }
        Ok(Definition {
            digest: Digest::default(),
            workflow,
            nodes,
            providers,
            tools,
            web_search,
            scripts,
        }
        .with_digest())
    }
}
