//! Follows the references of agents, their methods, and the hooks that guard them.

use super::{Item, Linker, Section};
use crate::config::{Agent, Hook, Method, Mode, Protocol, Role, Workflow};
use std::sync::Arc;

impl Linker<'_, '_> {
    pub(super) fn agent(&mut self, agent: &Agent) {
        let (item, at, lattice) =
            ((Section::Agent, agent.id.clone()), agent.place.at(), self.lattice);
        for id in &agent.depends_on {
            self.expect_node(&item, "dependency", id, at.key("depends_on"));
        }
        if let Some(id) = agent.workflow.as_ref().filter(|id| !lattice.workflows.contains_key(*id))
        {
            let known = lattice.workflows.keys().map(|id| &**id);
            self.unknown(
                &item,
                "workflow",
                (Section::Workflow, id.clone()),
                at.key("workflow").location(),
                known,
            );
        }
        for id in &agent.workers {
            self.expect_worker(&item, id, at.key("workers"));
        }
        for name in agent.provider.iter().filter(|name| ***name != *crate::config::agent::NATS) {
            self.expect_provider(&item, name, at);
        }
        for (other, at) in agent.fallback.iter().zip(at.key("fallback").items()) {
            self.expect_provider(&item, &other.provider, at);
        }
        if let Some(embedder) = agent.memory().and_then(|memory| memory.embedder.as_ref()) {
            let at = at.key("memory").key("embedder");
            self.expect_provider(&item, &embedder.provider, at);
            if lattice
                .providers
                .get(&embedder.provider)
                .is_some_and(|provider| provider.kind == Some(Protocol::Anthropic))
            {
                self.fault(
                    &item,
                    at.key("provider")
                        .error("Anthropic's protocol has no embeddings")
                        .help("name another provider"),
                    [],
                );
            }
        }
        self.expect_tools(&item, &agent.tools, at.key("tools"));
        self.expect_tools(&item, &agent.disallowed_tools, at.key("disallowed_tools"));
        self.expect_tools(
            &item,
            &agent.coordinator.adhoc_tools,
            at.key("coordinator").key("adhoc_tools"),
        );
        self.methods(&item, &agent.htn_methods_file);
        self.team(&item, agent);
        let gives_methods = |workflow: &Arc<Workflow>| {
            workflow.htn_methods_file.is_some()
                && lattice.nodes_of(workflow).iter().any(|node| node.id == agent.id)
        };
        if agent.role == Role::Coordinator
            && agent.model.is_none()
            && agent.provider.is_none()
            && agent.htn_methods_file.is_none()
            && agent.coordinator.governance.is_none()
            && agent.coordinator.mode != Mode::Single
            && !lattice.workflows.values().any(gives_methods)
        {
            let error = at
                .key("id")
                .error(format!("the coordinator `{}` has nothing to plan with", agent.id));
            self.fault(
                &item,
                error.help("give it `provider` and `model`, or an `htn_methods_file`"),
                [],
            );
        }
    }

    fn team(&mut self, item: &Item, agent: &Agent) {
        let (settings, at) = (&agent.coordinator, agent.place.at());
        let under = at.key("coordinator");
        // A step that leads nowhere stays put, so these find each name wherever it stands.
        let judges = agent.judges().into_iter().map(|id| {
            ("judge", id, at.key("judges").key("verify").key("coordinator").key("judges"))
        });
        let profiler = settings
            .routing
            .profiler
            .iter()
            .map(|id| ("profiler", id, under.key("routing").key("profiler")));
        let replanner = settings
            .recovery
            .replanner
            .iter()
            .map(|id| ("replanner", id, under.key("recovery").key("replanner")));
        for (what, id, at) in judges.chain(profiler).chain(replanner) {
            let problem = match self.find_agent(item, what, id, at) {
                Some(helper) if helper.role == Role::Coordinator || helper.id == agent.id => {
                    "must be another agent, and no coordinator"
                }
                Some(helper)
                    if !helper.is_program() && helper.model.is_none() && agent.model.is_none() =>
                {
                    "has no model, and none to borrow"
                }
                _ => continue,
            };
            self.fault(
                item,
                at.item(id)
                    .error(format!("the {what} `{id}` {problem}"))
                    .help("name a worker with a model or a command"),
                [id],
            );
        }
        for role in settings.governance.iter().flat_map(|governance| &governance.roles) {
            self.expect_worker(item, role, under.key("governance").key("roles"));
        }
        settings
            .routing
            .provider
            .iter()
            .for_each(|name| self.expect_provider(item, name, under.key("routing")));
        for (rule, at) in settings.model_routing.iter().zip(under.key("model_routing").items()) {
            rule.provider.iter().for_each(|name| self.expect_provider(item, name, at));
            rule.matching
                .agent
                .as_ref()
                .and_then(|id| self.find_agent(item, "agent", id, at.key("match").key("agent")));
        }
    }

    pub(super) fn methods(&mut self, item: &Item, name: &Option<String>) {
        let methods = name.as_ref().and_then(|name| self.lattice.methods.get(name));
        for (subtask, at) in
            methods.into_iter().flat_map(|methods| methods.iter()).flat_map(Method::placed_subtasks)
        {
            subtask.assignee.iter().for_each(|id| self.expect_worker(item, id, at.key("assignee")));
            self.expect_tools(item, &subtask.tools, at.key("tools"));
        }
    }

    /// A misspelled name would make the hook guard nothing.
    pub(super) fn hook(&mut self, hook: &Hook) {
        let (item, at) = ((Section::Hook, hook.id.clone()), hook.place.at());
        self.expect_tools(&item, &hook.tools, at.key("tools"));
        for id in &hook.agents {
            if self
                .find_agent(&item, "agent", id, at.key("agents"))
                .is_some_and(|agent| agent.is_program())
            {
                let error = at.key("agents").item(id).error(format!(
                    "`{id}` is a command agent or a NATS agent, which calls no model and no tool"
                ));
                self.fault(&item, error.help("name an agent that has a model"), [id]);
            }
        }
    }
}
