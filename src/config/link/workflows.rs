//! Checks a workflow against the agents that it runs.

use super::{Item, Linker, Section};
use crate::config::template::Scope;
use crate::config::{Id, Role, Workflow};
use indexmap::IndexMap;
use std::collections::HashSet;

impl Linker<'_, '_> {
    pub(super) fn workflow(&mut self, workflow: &Workflow) {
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
                let lacks = |(provider, model): &(&Id, &crate::config::secrets::Setting)| {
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
}
