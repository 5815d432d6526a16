//! All that one run needs of the lattice. A run keeps it, whatever happens to the files.

use super::agent::{Agent, Role};
use super::lattice::Lattice;
use super::methods::Methods;
use super::scripts;
use super::secrets::{Secrets, Setting, named};
use super::sections::{Provider, Workflow};
use super::tools::{Builtin, McpServer, Tool, WebSearch, holder_of};
use super::values::Id;
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::{limits, text};
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Definition {
    /// Of the stored form.
    #[serde(skip)]
    pub digest: Digest,
    /// For a fired agent, a workflow with that entry point and nothing else.
    pub workflow: Arc<Workflow>,
    /// In declared order.
    pub nodes: IndexMap<Id, Node>,
    /// The workflows that its nodes are, at any depth.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub inner: IndexMap<Id, Graph>,
    pub providers: IndexMap<Id, Arc<Provider>>,
    pub tools: BTreeMap<Id, Arc<Tool>>,
    pub web_search: Option<Arc<WebSearch>>,
    pub mcp_servers: BTreeMap<Id, Arc<McpServer>>,
    /// The run moves lasting facts into an agent's core memory, and is not itself remembered.
    pub consolidates: bool,
    /// The run ends with its last node's plan, and starts none of its tasks.
    pub only_plans: bool,
    /// The content of each script that a command names.
    scripts: BTreeMap<String, Digest>,
    /// What each setting came to, credentials aside, by how it is written.
    settings: BTreeMap<String, Digest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub agent: Arc<Agent>,
    /// The workers that it coordinates or delegates to, each with its model and memory filled in.
    pub pool: Vec<Arc<Agent>>,
    pub methods: Option<Arc<Methods>>,
    /// Its judges, profiler and replanner.
    #[serde(default)]
    pub helpers: Vec<Arc<Agent>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Graph {
    pub workflow: Arc<Workflow>,
    pub nodes: IndexMap<Id, Node>,
}

impl Node {
    pub fn agents(&self) -> impl Iterator<Item = &Arc<Agent>> {
        [&self.agent].into_iter().chain(&self.pool).chain(&self.helpers)
    }
}

impl Definition {
    /// For a run that only records why an event could not start `target`.
    pub fn empty(target: &Id) -> Definition {
        let workflow = Arc::new(Workflow { id: target.clone(), ..Workflow::default() });
        Definition { workflow, ..Definition::default() }.with_digest()
    }

    /// For a run in which `agent` consolidates its memory.
    pub fn consolidating(agent: Agent, lattice: &Lattice) -> Result<Definition> {
        let provider =
            agent.provider.as_ref().and_then(|name| lattice.providers.get_key_value(name));
        let (name, provider) = provider.ok_or_else(|| {
            Code::ConfigInvalid
                .because(format!("`{}` has no provider to consolidate its memory with", agent.id))
        })?;
        let (empty, id) = (Definition::empty(&agent.id), agent.id.clone());
        let node =
            Node { agent: Arc::new(agent), pool: Vec::new(), methods: None, helpers: Vec::new() };
        Ok(Definition {
            nodes: [(id, node)].into(),
            providers: [(name.clone(), provider.clone())].into(),
            consolidates: true,
            ..empty
        }
        .with_digest())
    }

    /// What any of its nodes may wait for.
    pub fn topics(&self) -> impl Iterator<Item = super::Topic> {
        let nodes =
            self.nodes.values().chain(self.inner.values().flat_map(|graph| graph.nodes.values()));
        nodes.filter_map(|node| Some(node.agent.wait_for.as_ref()?.topic()))
    }

    pub fn coordinators(&self) -> impl Iterator<Item = &Agent> {
        self.nodes.values().map(|node| &*node.agent).filter(|agent| agent.role == Role::Coordinator)
    }

    /// The coordinator that a plan is for: the one named, or else the entry point, or else the first.
    pub fn planner(&self, named: Option<&Id>) -> Result<&Agent> {
        let wanted = |id: Option<&Id>| self.coordinators().find(|agent| Some(&agent.id) == id);
        let found = if named.is_some() {
            wanted(named)
        } else {
            wanted(self.workflow.entry_point.as_ref()).or(self.coordinators().next())
        };
        let name = named.map(|id| format!(" `{id}`")).unwrap_or_default();
        found.ok_or_else(|| {
            Code::BadRequest.because(format!("`{}` runs no coordinator{name}", self.workflow.id))
        })
    }

    /// An agent or a tool that is reached over NATS.
    pub fn service(&self) -> Option<&Id> {
        let agent = self.nodes.values().flat_map(Node::agents).find(|agent| agent.is_service());
        let tool = || self.tools.values().find(|tool| tool.nats.is_some()).map(|tool| &tool.id);
        agent.map(|agent| &agent.id).or_else(tool)
    }

    /// A tool of `agent`'s that may change things.
    pub fn changer<'a>(&self, agent: &'a Agent) -> Option<&'a Id> {
        let only_reads = |id: &Id| {
            self.tools.get(id).map_or(
                Builtin::named(id)
                    .is_some_and(|tool| tool.is_idempotent() && tool != Builtin::DelegateToAgent),
                |tool| tool.idempotent,
            )
        };
        agent
            .granted_tools()
            .find(|id| !only_reads(id))
            .or(Some(&agent.id).filter(|_| agent.is_program() && !agent.idempotent))
    }

    /// For `lattice plan`: the coordinator and what it waits for, with nothing published.
    pub fn only_planning(mut self) -> Result<Definition> {
        let mut kept = IndexSet::from([self.planner(None)?.id.clone()]);
        let mut next = 0;
        while let Some(node) = kept.get_index(next).map(|id| &self.nodes[id]) {
            if next > 0
                && (node.agent.role == Role::Coordinator
                    || node.agent.workflow.is_some()
                    || self.changer(&node.agent).is_some())
            {
                return Err(Code::BadRequest.because(format!("`{}` could plan only after `{}` has run, which may change things; use `approve_plan` instead", kept[0], node.agent.id)));
            }
            let is_entry = self.workflow.entry_point.as_ref() == Some(&node.agent.id);
            kept.extend(
                node.agent
                    .depends_on
                    .iter()
                    .filter(|id| !is_entry && self.nodes.contains_key(*id))
                    .cloned(),
            );
            next += 1;
        }
        self.nodes.retain(|id, _| kept.contains(id));
        self.nodes.values_mut().for_each(|node| Arc::make_mut(&mut node.agent).emits.clear());
        let workflow = Arc::new(Workflow {
            emits: Vec::new(),
            output: None,
            ..Workflow::clone(&self.workflow)
        });
        Ok(Definition { workflow, only_plans: true, ..self }.with_digest())
    }

    fn with_digest(self) -> Definition {
        Definition { digest: Digest::of([text::json(&self)]), ..self }
    }

    /// The content of the scripts that `line` names.
    pub fn scripts_in<'a>(&'a self, line: &'a str) -> impl Iterator<Item = &'a Digest> {
        scripts::words(line).filter_map(|word| self.scripts.get(word))
    }

    /// Tells one value of the setting from another, unless it is a credential.
    pub fn print_of(&self, name: &str, setting: &Setting) -> Option<String> {
        let print = self
            .settings
            .get(&format!("{name}={}", setting.as_written()))
            .filter(|print| **print != Digest::default());
        print.map(|print| format!("{name}={print}"))
    }

    pub fn scripts_are_current(&self, project: &Path) -> bool {
        self.scripts.iter().all(|(path, digest)| scripts::digest(&project.join(path)) == *digest)
    }
}

/// A worker takes what it lacks from `lender`. Models' names are fixed when the run begins; other
/// settings stay references.
fn with_model(agent: &Arc<Agent>, lender: &Agent) -> Result<Arc<Agent>> {
    let is_whole = agent.model.as_ref().is_some_and(|model| !model.as_written().contains("${"))
        && agent.fallback.is_empty()
        && lender.memory.is_none();
    if agent.is_program() || (is_whole && agent.memory.is_none() && agent.role != Role::Coordinator)
    {
        return Ok(agent.clone());
    }
    let mut filled = Agent::clone(agent);
    if filled.model.is_none() {
        filled.model = lender.model.clone();
        filled.provider = filled.provider.or(lender.provider.clone());
        filled.fallback.extend(
            lender
                .fallback
                .iter()
                .filter(|_| agent.fallback.is_empty() && agent.id != lender.id)
                .cloned(),
        );
    }
    filled.memory = filled.memory.or(lender.memory.clone());
    let settings = &mut filled.coordinator;
    let routed = settings
        .model_routing
        .iter_mut()
        .map(|rule| &mut rule.model)
        .chain(&mut settings.routing.model);
    let embedder = filled.memory.as_mut().and_then(|memory| memory.0.as_mut()?.embedder.as_mut());
    for model in filled
        .fallback
        .iter_mut()
        .chain(embedder)
        .map(|other| &mut other.model)
        .chain(&mut filled.model)
        .chain(routed)
    {
        *model = Setting::from(&*model.expand()?);
    }
    Ok(Arc::new(filled))
}

impl Lattice {
    pub(super) fn node(&self, agent: &Arc<Agent>, workflow: &Workflow) -> Result<Node> {
        let mut pool = if agent.has_team() { self.pool(agent, workflow) } else { Vec::new() };
        // A workflow may list the helpers too, and they must not be given the work that they check.
        pool.retain(|worker| {
            agent.workers.contains(&worker.id) || agent.helpers().all(|helper| *helper != worker.id)
        });
        let roles = agent
            .coordinator
            .governance
            .iter()
            .flat_map(|governance| &governance.roles)
            .filter_map(|id| self.agents.get(id));
        pool.extend(
            roles.filter(|role| pool.iter().all(|worker| worker.id != role.id)).collect::<Vec<_>>(),
        );
        // A helper borrows a model, but no memory.
        let lender = Agent {
            memory: None,
            ..if agent.helpers().next().is_some() { Agent::clone(agent) } else { Agent::default() }
        };
        Ok(Node {
            agent: with_model(agent, agent)?,
            pool: pool
                .into_iter()
                .map(|worker| with_model(worker, agent))
                .collect::<Result<_>>()?,
            methods: (agent.role == Role::Coordinator)
                .then(|| self.methods_of(agent, workflow).cloned())
                .flatten(),
            helpers: agent
                .helpers()
                .filter_map(|id| self.agents.get(id))
                .map(|helper| with_model(helper, &lender))
                .collect::<Result<_>>()?,
        })
    }

    /// `target` is a workflow or, failing that or with `as_agent`, an agent.
    pub(super) fn workflow_for(&self, target: &str, as_agent: bool) -> Result<Arc<Workflow>> {
        Ok(match (self.workflows.get(target).filter(|_| !as_agent), self.agents.get(target)) {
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
        })
    }

    pub fn define(
        &self,
        target: &str,
        as_agent: bool,
        project: &Path,
        secrets: &Secrets,
    ) -> Result<Definition> {
        let workflow = self.workflow_for(target, as_agent)?;
        let nodes_of = |workflow: &Workflow| -> Result<IndexMap<_, _>> {
            self.nodes_of(workflow)
                .into_iter()
                .map(|agent| Ok((agent.id.clone(), self.node(agent, workflow)?)))
                .collect()
        };
        let (nodes, mut inner) = (nodes_of(&workflow)?, IndexMap::new());
        for workflow in self.workflows_under(&workflow) {
            inner.insert(
                workflow.id.clone(),
                Graph { workflow: workflow.clone(), nodes: nodes_of(workflow)? },
            );
        }
        if nodes.len() > limits::STEPS {
            return Err(Code::TooLarge.because(format!(
                "`{target}` has {} nodes; the limit is {} steps in a run",
                nodes.len(),
                limits::STEPS
            )));
        }

        let all_nodes =
            || nodes.values().chain(inner.values().flat_map(|graph| graph.nodes.values()));
        let agents = || all_nodes().flat_map(Node::agents);
        let subtasks = || {
            all_nodes()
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
        let web_search = self.web_search.clone().filter(|_| tool_ids.contains(&"web_search"));
        let servers = tool_ids.iter().filter_map(|id| self.mcp_servers.get(holder_of(id)));
        let mcp_servers: BTreeMap<_, _> =
            servers.map(|server| (server.name.clone(), server.clone())).collect();
        let providers: IndexMap<_, _> = agents()
            .flat_map(|agent| agent.providers())
            .filter_map(|name| self.providers.get_key_value(name))
            .map(|(name, provider)| (name.clone(), provider.clone()))
            .collect();

        let commands = agents()
            .map(|agent| (agent.command.as_ref(), &agent.env))
            .chain(subtasks().map(|subtask| (subtask.command.as_ref(), &subtask.env)))
            .chain(tools.values().map(|tool| (tool.command.as_ref(), &tool.env)));
        let mut settings: Vec<_> =
            providers.values().flat_map(|provider| provider.settings()).collect();
        settings.extend(web_search.iter().flat_map(|search| search.settings()));
        settings.extend(
            tools
                .values()
                .flat_map(|tool| tool.settings())
                .chain(mcp_servers.values().flat_map(|server| server.settings())),
        );
        let mut scripts = BTreeMap::new();
        for (command, env) in commands {
            settings.extend(named(env));
            for path in command.into_iter().flat_map(|command| scripts::named_by(command, project))
            {
                scripts
                    .entry(path.to_owned())
                    .or_insert_with(|| scripts::digest(&project.join(path)));
            }
        }
        let print = |(name, setting): (&str, &Setting)| {
            Ok((format!("{name}={}", setting.as_written()), secrets.print(name, setting)?))
        };
        let settings = settings.into_iter().map(print).collect::<Result<_>>()?;
        Ok(Definition {
            digest: Digest::default(),
            workflow,
            nodes,
            inner,
            providers,
            tools,
            web_search,
            mcp_servers,
            consolidates: false,
            only_plans: false,
            scripts,
            settings,
        }
        .with_digest())
    }
}
