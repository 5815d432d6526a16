//! The whole project, checked: every reference in it resolves.

use super::agent::{Agent, Reaction, Role};
use super::diagnostic::Diagnostic;
use super::methods::Methods;
use super::policy::Policy;
use super::sections::{Provider, Workflow};
use super::tools::{McpServer, Tool, WebSearch};
use super::triggers::{Schedule, Skill, Subject, Webhook};
use super::values::Id;
use crate::failure::{Code, Failure};
use crate::text::{excerpt, suggestion};
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct Lattice {
    pub providers: IndexMap<Id, Arc<Provider>>,
    /// In declared order.
    pub agents: IndexMap<Id, Arc<Agent>>,
    pub workflows: IndexMap<Id, Arc<Workflow>>,
    pub tools: IndexMap<Id, Arc<Tool>>,
    pub web_search: Option<Arc<WebSearch>>,
    pub mcp_servers: IndexMap<Id, Arc<McpServer>>,
    pub schedules: IndexMap<Id, Arc<Schedule>>,
    pub webhooks: IndexMap<Id, Arc<Webhook>>,
    pub skills: IndexMap<Id, Arc<Skill>>,
    /// Every `subject` that something reacts to.
    pub subjects: IndexSet<Subject>,
    pub policy: Policy,
    /// The real paths of the methods and prompts that the files name.
    pub sources: Vec<std::path::PathBuf>,
    pub(super) methods: HashMap<String, Arc<Methods>>,
    pub(super) dependents: HashMap<Id, Vec<Id>>,
    /// The workflows that each agent is the entry point of.
    pub(super) entered: HashMap<Id, Vec<Arc<Workflow>>>,
    /// What is wrong with the files as they are now.
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
    /// A broken file that may hold a policy. No run begins until it is fixed.
    pub held_by: Option<String>,
}

impl Lattice {
    /// The nodes that `workflow` runs, in declared order.
    pub(super) fn nodes_of(&self, workflow: &Workflow) -> Vec<&Arc<Agent>> {
        let is_node =
            |id: &&Id| self.agents.get(*id).is_some_and(|agent| agent.role != Role::Worker);
        let mut ids: IndexSet<&Id> = workflow.agents.iter().filter(is_node).collect();
        let follow_edges = ids.is_empty();
        ids.extend(&workflow.entry_point);
        let mut next = 0;
        while let Some(id) = ids.get_index(next).filter(|_| follow_edges) {
            ids.extend(self.dependents.get(*id).into_iter().flatten());
            next += 1;
        }
        let mut nodes: Vec<_> = ids.into_iter().filter_map(|id| self.agents.get_full(id)).collect();
        nodes.sort_by_key(|(position, ..)| *position);
        nodes.into_iter().map(|(.., agent)| agent).collect()
    }

    /// The workflows that the nodes of `workflow` are, at any depth.
    pub(super) fn workflows_under(&self, workflow: &Workflow) -> Vec<&Arc<Workflow>> {
        let named_by = |outer: &Workflow| {
            self.nodes_of(outer)
                .into_iter()
                .filter_map(|node| self.workflows.get_index_of(node.workflow.as_ref()?))
        };
        let (mut found, mut next): (IndexSet<_>, _) = (named_by(workflow).collect(), 0);
        while let Some(&at) = found.get_index(next) {
            found.extend(named_by(&self.workflows[at]));
            next += 1;
        }
        found.into_iter().map(|at| &self.workflows[at]).collect()
    }

    fn workflows_entered_at(&self, agent: &Agent) -> impl Iterator<Item = &Workflow> {
        self.entered.get(&agent.id).into_iter().flatten().map(|workflow| &**workflow)
    }

    /// A coordinator's or a delegating node's own workers, or else the fired workflow's, or else those of its workflows.
    pub(super) fn pool(&self, coordinator: &Agent, fired: &Workflow) -> Vec<&Arc<Agent>> {
        let workers = |ids: &mut dyn Iterator<Item = &Id>| {
            let agents =
                ids.collect::<IndexSet<_>>().into_iter().filter_map(|id| self.agents.get(id));
            Some(agents.filter(|agent| agent.role == Role::Worker).collect::<Vec<_>>())
                .filter(|pool| !pool.is_empty())
        };
        workers(&mut coordinator.workers.iter())
            .or_else(|| workers(&mut fired.agents.iter()))
            .or_else(|| {
                workers(
                    &mut self
                        .workflows_entered_at(coordinator)
                        .flat_map(|workflow| &workflow.agents),
                )
            })
            .unwrap_or_default()
    }

    /// Found as the pool is, except that a workflow with a team of its own borrows no other's methods.
    pub(super) fn methods_of(
        &self,
        coordinator: &Agent,
        fired: &Workflow,
    ) -> Option<&Arc<Methods>> {
        let has_own_team =
            fired.entry_point.as_ref() == Some(&coordinator.id) && !fired.agents.is_empty();
        let entered = self.workflows_entered_at(coordinator).filter(|_| !has_own_team);
        let named = [fired]
            .into_iter()
            .chain(entered)
            .find_map(|workflow| workflow.htn_methods_file.as_ref());
        self.methods.get(coordinator.htn_methods_file.as_ref().or(named)?)
    }

    /// Each target that reacts to events, and whether it is an agent that a workflow's id hides.
    pub fn reactors(&self) -> impl Iterator<Item = (&Id, bool, &[Reaction])> {
        let workflows =
            self.workflows.values().map(|workflow| (&workflow.id, false, &workflow.reacts_to[..]));
        let agents = self
            .agents
            .values()
            .map(|agent| (&agent.id, self.workflows.contains_key(&agent.id), &agent.reacts_to[..]));
        workflows.chain(agents).filter(|(.., reactions)| !reactions.is_empty())
    }

    pub fn unknown_target(&self, target: &str) -> Failure {
        let nodes = self.agents.values().filter(|agent| agent.role != Role::Worker);
        let hint = suggestion(
            target,
            self.workflows.keys().chain(nodes.map(|agent| &agent.id)).map(|id| &**id),
        );
        let mut message =
            format!("no workflow or agent is called `{}`; {hint}", excerpt(target, 80));
        if let Some(first) = self.errors.first() {
            message += &format!("\nIt may be left out because of this:\n{first}");
        }
        Code::UnknownTarget.because(message)
    }

    /// The errors as one refusal, if there are any.
    pub fn refusal(&self) -> Option<Failure> {
        super::overlay::refusal("the files have", self.errors.clone())
    }

    /// By `htn_methods_file`, the tasks that it leaves to a model.
    pub fn frontiers(&self) -> std::collections::BTreeMap<&str, Vec<&Id>> {
        self.methods.iter().map(|(file, methods)| (file.as_str(), methods.frontiers())).collect()
    }

    pub fn overview(&self) -> Value {
        let describe = |agent: &Arc<Agent>| {
            json!({"id": agent.id, "name": agent.name, "description": agent.description, "role": agent.role,
                   "depends_on": agent.depends_on, "reacts_to": agent.reacts_to, "emits": agent.emits})
        };
        let (workers, nodes): (Vec<_>, Vec<_>) =
            self.agents.values().partition(|agent| agent.role == Role::Worker);
        let workflows = self.workflows.values().map(|workflow| {
            json!({"id": workflow.id, "name": workflow.name, "description": workflow.description,
                   "entry_point": workflow.entry_point, "agents": workflow.agents,
                   "input_schema": workflow.input_schema,
                   "reacts_to": workflow.reacts_to, "emits": workflow.emits})
        });
        // An address can be a secret.
        let webhooks = self.webhooks.values().map(|webhook| {
            json!({"name": webhook.name, "description": webhook.description,
                   "events": webhook.events, "verify": webhook.verify, "emits": webhook.emits})
        });
        json!({
            "nodes": nodes.into_iter().map(describe).collect::<Value>(),
            "workers": workers.into_iter().map(describe).collect::<Value>(),
            "workflows": workflows.collect::<Value>(),
            "schedules": self.schedules.values().collect::<Vec<_>>(),
            "webhooks": webhooks.collect::<Value>(),
            "skills": self.skills.values().collect::<Vec<_>>(),
            "errors": self.errors,
            "warnings": self.warnings,
            "held_by": self.held_by,
        "frontiers": self.frontiers(),
        })
    }
}
