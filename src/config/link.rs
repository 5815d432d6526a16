//! Checks the files against each other. `gather` builds the lattice, and the rest follow its references.

mod agents;
mod cycles;
mod gather;
mod triggers;
mod workflows;

pub(super) use triggers::unheard_events;

use super::agent::{Agent, Role};
use super::diagnostic::{Cursor, Diagnostic, Location};
use super::file::Content;
use super::lattice::Lattice;
use super::tools::{Builtin, holder_of};
use super::values::Id;
use gather::{Notes, gather};
use std::collections::HashSet;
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
    let mut notes = Notes::new(left_out);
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
    let none = HashSet::new();
    let mut linker = Linker { lattice, notes: Notes::new(&none) };
    linker.agent(agent);
    linker.notes.faults.into_iter().map(|fault| fault.error).collect()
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
}
