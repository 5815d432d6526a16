//! Checks the files against each other, and builds the lattice from what holds together.

mod triggers;

pub(super) use triggers::unheard_events;

use super::agent::{Agent, Role};
use super::diagnostic::{Cursor, Diagnostic, Location};
use super::file::Content;
use super::lattice::Lattice;
use super::methods::Method;
use super::policy::Hook;
use super::sections::{Provider, Workflow};
use super::template::Scope;
use super::tools::{Builtin, holder_of};
use super::values::Id;
use crate::digest::Digest;
use crate::graph;
use indexmap::IndexMap;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// A suggestion compares a name with all others, so only the first faults get one.
const SUGGESTIONS: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Section {
    Provider,
    Agent,
    Workflow,
    /// MCP servers too, since a grant names either.
    Tool,
    Hook,
    Schedule,
    Webhook,
    Skill,
}

pub(super) type Item = (Section, Id);

pub(super) struct Fault {
    pub error: Diagnostic,
    /// The files that take part, the likeliest culprit first.
    pub files: Vec<usize>,
    /// What was referred to and not found.
    pub missing: Option<Item>,
    /// What cannot run because of this.
    pub item: Option<Item>,
}

impl Content {
    pub(super) fn declares(&self, (section, id): &Item) -> bool {
        match section {
            Section::Provider => self.providers.iter().any(|(name, _)| name == id),
            Section::Agent => self.agents.iter().any(|agent| agent.id == *id),
            Section::Workflow => self.workflows.iter().any(|workflow| workflow.id == *id),
            Section::Tool => self
                .tools
                .iter()
                .map(|tool| &tool.id)
                .chain(self.mcp_servers.iter().map(|server| &server.name))
                .any(|own| own == id),
            Section::Hook => self.hooks.iter().any(|hook| hook.id == *id),
            // Nothing refers to these.
            Section::Schedule | Section::Webhook | Section::Skill => false,
        }
    }
}

/// Links `files`, less the items in `left_out`.
pub(super) fn link(files: &[&Content], left_out: &HashSet<Item>) -> (Lattice, Vec<Fault>) {
    let mut notes = Notes { left_out, homes: HashMap::new(), faults: Vec::new() };
    let lattice = gather(files, &mut notes);
    let mut linker = Linker { lattice: &lattice, notes };
    for agent in lattice.agents.values() {
        linker.agent(agent);
    }
    for workflow in lattice.workflows.values() {
        linker.workflow(workflow);
    }
    lattice.policy.hooks.iter().for_each(|hook| linker.hook(hook));
    linker.triggers();
    linker.cycles();
    linker.nesting_cycles();
    let faults = linker.notes.faults;
    (lattice, faults)
}

/// What is wrong with one agent of a lattice that otherwise holds together.
pub(super) fn check_agent(lattice: &Lattice, agent: &Agent) -> Vec<Diagnostic> {
    let mut linker = Linker {
        lattice,
        notes: Notes { left_out: &HashSet::new(), homes: HashMap::new(), faults: Vec::new() },
    };
    linker.agent(agent);
    linker.notes.faults.into_iter().map(|fault| fault.error).collect()
}

struct Notes<'a> {
    left_out: &'a HashSet<Item>,
    /// The file that declares each item, and the place in it.
    homes: HashMap<Item, (usize, Cursor<'a>)>,
    faults: Vec<Fault>,
}

impl<'a> Notes<'a> {
    fn declare<T>(
        &mut self,
        into: &mut IndexMap<Id, Arc<T>>,
        item: Item,
        value: &Arc<T>,
        file: usize,
        at: Cursor<'a>,
    ) {
        if let Some(&(first_file, first)) = self.homes.get(&item) {
            let error = at.error(format!("duplicate id `{}`", item.1)).also(first.location());
            self.clash(
                error.help("ids are shared by all files; rename one of the two"),
                file,
                first_file,
            );
        } else if !self.left_out.contains(&item) {
            into.insert(item.1.clone(), value.clone());
            self.homes.insert(item, (file, at));
        }
    }

    /// A section that the whole project has once.
    fn only<T>(
        &mut self,
        name: &str,
        files: &[&Content],
        section: fn(&Content) -> &Vec<Arc<T>>,
        at: fn(&T) -> Cursor,
    ) -> Option<Arc<T>> {
        let mut all = files
            .iter()
            .enumerate()
            .flat_map(|(file, content)| section(content).iter().map(move |item| (file, item)));
        let (first_file, first) = all.next()?;
        for (file, again) in all {
            let error =
                at(again).error(format!("`{name}` is set twice")).also(at(first).location());
            self.clash(error.help("keep one of the two"), file, first_file);
        }
        Some(first.clone())
    }

    fn clash(&mut self, error: Diagnostic, file: usize, first_file: usize) {
        self.faults.push(Fault { error, files: vec![file, first_file], missing: None, item: None });
    }
}

fn gather<'a>(files: &[&'a Content], notes: &mut Notes<'a>) -> Lattice {
    let mut lattice = Lattice::default();
    let mut hooks = IndexMap::new();
    for (file, content) in files.iter().enumerate() {
        for (name, provider) in &content.providers {
            notes.declare(
                &mut lattice.providers,
                (Section::Provider, name.clone()),
                provider,
                file,
                provider.place.at(),
            );
        }
        for agent in &content.agents {
            notes.declare(
                &mut lattice.agents,
                (Section::Agent, agent.id.clone()),
                agent,
                file,
                agent.place.at().key("id"),
            );
        }
        for workflow in &content.workflows {
            let item = (Section::Workflow, workflow.id.clone());
            notes.declare(
                &mut lattice.workflows,
                item,
                workflow,
                file,
                workflow.place.at().key("id"),
            );
        }
        for tool in &content.tools {
            notes.declare(
                &mut lattice.tools,
                (Section::Tool, tool.id.clone()),
                tool,
                file,
                tool.place.at().key("id"),
            );
        }
        for server in &content.mcp_servers {
            notes.declare(
                &mut lattice.mcp_servers,
                (Section::Tool, server.name.clone()),
                server,
                file,
                server.place.at().key("name"),
            );
        }
        for hook in &content.hooks {
            notes.declare(
                &mut hooks,
                (Section::Hook, hook.id.clone()),
                hook,
                file,
                hook.place.at().key("id"),
            );
        }
        lattice.methods.extend(content.methods.clone());
    }
    triggers::gather(files, notes, &mut lattice);
    lattice.web_search =
        notes.only("web_search", files, |content| &content.web_search, |search| search.place.at());
    lattice.policy.egress = notes
        .only("egress", files, |content| &content.egress, |egress| egress.place.at())
        .unwrap_or_default();
    lattice.policy.hooks = hooks.into_values().collect();
    lattice.policy.digest = Digest::of([crate::text::json(&lattice.policy.hooks)]);
    for name in Provider::BUILT_IN.map(Id::known) {
        if !notes.left_out.contains(&(Section::Provider, name.clone())) {
            let usual = Provider::built_in(&name).unwrap_or_default();
            lattice.providers.entry(name).or_insert(Arc::new(usual));
        }
    }
    for agent in lattice.agents.values() {
        for need in &agent.depends_on {
            lattice.dependents.entry(need.clone()).or_default().push(agent.id.clone());
        }
    }
    for workflow in lattice.workflows.values() {
        if let Some(entry) = &workflow.entry_point {
            lattice.entered.entry(entry.clone()).or_default().push(workflow.clone());
        }
    }
    lattice
}

struct Linker<'a, 'l> {
    lattice: &'l Lattice,
    notes: Notes<'a>,
}

impl<'l> Linker<'_, 'l> {
    /// `others` are the agents whose change could equally have caused the fault.
    fn fault<'i>(
        &mut self,
        item: &Item,
        error: Diagnostic,
        others: impl IntoIterator<Item = &'i Id>,
    ) -> &mut Fault {
        let others = others.into_iter().map(|id| (Section::Agent, id.clone()));
        let files = [item.clone()]
            .into_iter()
            .chain(others)
            .filter_map(|item| Some(self.notes.homes.get(&item)?.0));
        let fault =
            Fault { error, files: files.collect(), missing: None, item: Some(item.clone()) };
        self.notes.faults.push(fault);
        self.notes.faults.last_mut().expect("just pushed")
    }

    fn unknown<'n>(
        &mut self,
        item: &Item,
        what: &str,
        missing: Item,
        at: Location,
        known: impl Iterator<Item = &'n str>,
    ) {
        let error = match self.notes.faults.len() {
            ..SUGGESTIONS => at.unknown(what, &missing.1, known),
            _ => at.error(format!("unknown {what} `{}`", missing.1)),
        };
        self.fault(item, error, []).missing = Some(missing);
    }

    fn find_agent(
        &mut self,
        item: &Item,
        what: &str,
        id: &Id,
        at: Cursor,
    ) -> Option<&'l Arc<Agent>> {
        let agents = &self.lattice.agents;
        if !agents.contains_key(id) {
            let known = agents
                .keys()
                .map(|id| &**id)
                .filter(|known| item.0 != Section::Agent || **known != *item.1);
            self.unknown(item, what, (Section::Agent, id.clone()), at.item(id).location(), known);
        }
        agents.get(id)
    }

    fn expect_node(&mut self, item: &Item, what: &str, id: &Id, at: Cursor) {
        if self.find_agent(item, what, id, at).is_some_and(|agent| agent.role == Role::Worker) {
            let error = at.item(id).error(format!("the {what} `{id}` is a worker, not a node"));
            self.fault(
                item,
                error.help("name its coordinator, or remove its `role: worker`"),
                [id],
            );
        }
    }

    fn expect_worker(&mut self, item: &Item, id: &Id, at: Cursor) {
        if self.find_agent(item, "worker", id, at).is_some_and(|agent| agent.role != Role::Worker) {
            let error = at.item(id).error(format!("`{id}` is not a worker"));
            self.fault(item, error.help("give it `role: worker`"), [id]);
        }
    }

    fn expect_tools(&mut self, item: &Item, ids: &[Id], at: Cursor) {
        let Lattice { tools, mcp_servers, .. } = self.lattice;
        for id in ids.iter().filter(|id| {
            Builtin::named(id).is_none()
                && !tools.contains_key(*id)
                && !mcp_servers.contains_key(holder_of(id))
        }) {
            let known = tools
                .keys()
                .chain(mcp_servers.keys())
                .map(|id| &**id)
                .chain(Builtin::ALL.map(|(name, _)| name));
            let missing = if tools.contains_key(holder_of(id)) {
                id.clone()
            } else {
                Id::known(holder_of(id))
            };
            self.unknown(item, "tool", (Section::Tool, missing), at.item(id).location(), known);
        }
    }

    fn expect_provider(&mut self, item: &Item, name: &Id, at: Cursor) {
        let providers = &self.lattice.providers;
        if !providers.contains_key(name) {
            self.unknown(
                item,
                "provider",
                (Section::Provider, name.clone()),
                at.key("provider").location(),
                providers.keys().map(|id| &**id),
            );
        }
    }

    /// A misspelled name would make the hook guard nothing.
    fn hook(&mut self, hook: &Hook) {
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

    /// A cost budget could not count a model that has no price.
    fn expect_prices(&mut self, item: &Item, workflow: &Workflow) {
        let lattice = self.lattice;
        let mut unpriced = IndexMap::new();
        let covered =
            lattice.workflows_under(workflow).into_iter().map(|inner| &**inner).chain([workflow]);
        for (node, home) in covered
            .flat_map(|home| lattice.nodes_of(home).into_iter().map(move |node| (node, home)))
        {
            let Ok(node) = lattice.node(node, home) else { continue };
            let settings = &node.agent.coordinator;
            let profiling =
                settings.routing.model.iter().map(|model| (&settings.routing.provider, model));
            let routed: Vec<_> = settings
                .model_routing
                .iter()
                .map(|rule| (&rule.provider, &rule.model))
                .chain(profiling)
                .collect();
            for agent in node.agents() {
                let others = routed.iter().filter_map(|(provider, model)| {
                    Some((provider.as_ref().or(agent.provider.as_ref())?, *model))
                });
                let lacks = |(provider, model): &(&Id, &super::secrets::Setting)| {
                    lattice
                        .providers
                        .get(*provider)
                        .is_some_and(|provider| !provider.prices.contains_key(model.as_written()))
                };
                for (provider, model) in agent.models().chain(others).filter(lacks) {
                    unpriced
                        .entry((provider.clone(), model.as_written().to_owned()))
                        .or_insert(agent.id.clone());
                }
            }
        }
        for ((provider, model), agent) in unpriced {
            let error = workflow
                .place
                .at()
                .key("budget")
                .key("cost")
                .error(format!("the model `{model}` has no price"));
            let help = format!(
                "give the provider `{provider}` `prices: {{{model}: {{input: N, output: N}}}}`, for a million tokens"
            );
            let home = self.notes.homes.get(&(Section::Provider, provider)).map(|home| home.0);
            self.fault(item, error.help(help), [&agent]).files.extend(home);
        }
    }

    fn agent(&mut self, agent: &Agent) {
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
        for name in agent.provider.iter().filter(|name| ***name != *super::agent::NATS) {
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
                .is_some_and(|provider| provider.kind == Some(super::Protocol::Anthropic))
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
            && agent.coordinator.mode != super::Mode::Single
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

    fn methods(&mut self, item: &Item, name: &Option<String>) {
        let methods = name.as_ref().and_then(|name| self.lattice.methods.get(name));
        for (subtask, at) in
            methods.into_iter().flat_map(|methods| methods.iter()).flat_map(Method::placed_subtasks)
        {
            subtask.assignee.iter().for_each(|id| self.expect_worker(item, id, at.key("assignee")));
            self.expect_tools(item, &subtask.tools, at.key("tools"));
        }
    }

    fn workflow(&mut self, workflow: &Workflow) {
        let (item, at, lattice) =
            ((Section::Workflow, workflow.id.clone()), workflow.place.at(), self.lattice);
        let before = self.notes.faults.len();
        workflow
            .entry_point
            .iter()
            .for_each(|id| self.expect_node(&item, "entry point", id, at.key("entry_point")));
        let listed: Vec<_> = workflow
            .agents
            .iter()
            .filter_map(|id| self.find_agent(&item, "agent", id, at.key("agents")))
            .collect();
        self.methods(&item, &workflow.htn_methods_file);
        let asks_more = !listed.is_empty()
            || workflow.htn_methods_file.is_some()
            || workflow.output.is_some()
            || workflow.budget.cost.is_some();
        if self.notes.faults.len() > before || !asks_more {
            return;
        }
        let nodes = lattice.nodes_of(workflow);
        let ids: Vec<Id> = nodes.iter().map(|node| node.id.clone()).collect();
        let in_run: HashSet<_> = ids.iter().collect();
        if nodes.is_empty() && !listed.is_empty() {
            let error = at
                .key("agents")
                .error(format!("the workflow `{}` lists only workers", workflow.id));
            self.fault(
                &item,
                error.help("name their coordinator as `entry_point`"),
                &workflow.agents,
            );
            return;
        }
        for node in listed.iter().filter(|node| {
            node.role != Role::Worker && Some(&node.id) != workflow.entry_point.as_ref()
        }) {
            for need in node
                .depends_on
                .iter()
                .filter(|need| !in_run.contains(need) && lattice.agents.contains_key(*need))
            {
                let error = at.key("agents").item(&node.id).error(format!(
                    "`{}` depends on `{need}`, which this workflow does not list",
                    node.id
                ));
                self.fault(&item, error.help(format!("add `{need}` to `agents`")), [&node.id]);
            }
        }
        let for_a_team = [
            ("htn_methods_file", workflow.htn_methods_file.is_some(), "methods"),
            (
                "agents",
                listed.iter().any(|agent| {
                    agent.role == Role::Worker
                        && !nodes.iter().any(|node| node.helpers().any(|id| *id == agent.id))
                }) && !nodes.iter().any(|node| node.delegates()),
                "workers",
            ),
        ];
        let coordinated = nodes.iter().any(|node| node.role == Role::Coordinator);
        for (key, _, what) in for_a_team.into_iter().filter(|(_, given, _)| *given && !coordinated)
        {
            let error = at
                .key(key)
                .error(format!("no coordinator runs in this workflow to use its {what}"));
            self.fault(
                &item,
                error.help("give its entry point `role: coordinator`"),
                &workflow.entry_point,
            );
        }
        if workflow.budget.cost.is_some() {
            self.expect_prices(&item, workflow);
        }
        let mut errors = Vec::new();
        let scope = Scope { names: &["goal", "input", "deps"], deps: Some(&ids) };
        workflow
            .output
            .iter()
            .for_each(|output| output.check(&scope, at.key("output"), &mut errors));
        for error in errors {
            self.fault(&item, error, &ids);
        }
    }

    fn nesting_cycles(&mut self) {
        let (lattice, workflows) = (self.lattice, &self.lattice.workflows);
        if lattice.agents.values().all(|agent| agent.workflow.is_none()) {
            return;
        }
        let callers = |at: usize| {
            lattice
                .nodes_of(&workflows[at])
                .into_iter()
                .filter_map(|node| Some((node, workflows.get_index_of(node.workflow.as_ref()?)?)))
        };
        let needs = (0..workflows.len()).map(|at| callers(at).map(|(_, inner)| inner).collect());
        for cycle in graph::cycles(&needs.collect::<Vec<_>>()) {
            let nodes: Vec<_> = cycle
                .windows(2)
                .filter_map(|pair| callers(pair[0]).find(|(_, inner)| *inner == pair[1]))
                .map(|(node, _)| node)
                .collect();
            let path: Vec<&str> = cycle.iter().map(|&at| &*workflows[at].id).collect();
            let error = nodes[0]
                .place
                .at()
                .key("workflow")
                .error(format!("workflows form a cycle: {}", path.join(" → ")));
            let homes: Vec<_> = cycle
                .iter()
                .filter_map(|&at| {
                    Some(self.notes.homes.get(&(Section::Workflow, workflows[at].id.clone()))?.0)
                })
                .collect();
            self.fault(
                &(Section::Agent, nodes[0].id.clone()),
                error.help("a workflow cannot hold itself; to loop, use `repeat`"),
                nodes.iter().map(|node| &node.id),
            )
            .files
            .extend(homes);
        }
    }

    fn cycles(&mut self) {
        let agents = &self.lattice.agents;
        let needs = agents.values().map(|agent| {
            agent.depends_on.iter().filter_map(|id| agents.get_index_of(id)).collect()
        });
        for cycle in graph::cycles(&needs.collect::<Vec<_>>()) {
            let (first, ids) = (&agents[cycle[0]], cycle.iter().map(|&index| &agents[index].id));
            let path: Vec<&str> = ids.clone().map(|id| &**id).collect();
            let error = first
                .place
                .at()
                .key("depends_on")
                .item(path[1])
                .error(format!("dependencies form a cycle: {}", path.join(" → ")));
            self.fault(
                &(Section::Agent, first.id.clone()),
                error.help("remove one of these dependencies"),
                ids,
            );
        }
    }
}
