//! Puts the declarations of all files into one lattice, and notes those that clash.

use super::{Content, Fault, Item, Lattice, Section};
use crate::config::diagnostic::{Cursor, Diagnostic};
use crate::config::{Id, Provider};
use crate::digest::Digest;
use indexmap::IndexMap;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub(super) struct Notes<'a> {
    left_out: &'a HashSet<Item>,
    /// The file that declares each item, and the place in it.
    pub homes: HashMap<Item, (usize, Cursor<'a>)>,
    pub faults: Vec<Fault>,
}

impl<'a> Notes<'a> {
    pub fn new(left_out: &'a HashSet<Item>) -> Notes<'a> {
        Notes { left_out, homes: HashMap::new(), faults: Vec::new() }
    }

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

pub(super) fn gather<'a>(files: &[&'a Content], notes: &mut Notes<'a>) -> Lattice {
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
    gather_triggers(files, notes, &mut lattice);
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

fn gather_triggers<'a>(files: &[&'a Content], notes: &mut Notes<'a>, lattice: &mut Lattice) {
    for (file, content) in files.iter().enumerate() {
        for schedule in &content.schedules {
            let (item, at) = ((Section::Schedule, schedule.id.clone()), schedule.place.at());
            notes.declare(&mut lattice.schedules, item, schedule, file, at.key("id"));
        }
        for webhook in &content.webhooks {
            let (item, at) = ((Section::Webhook, webhook.name.clone()), webhook.place.at());
            notes.declare(&mut lattice.webhooks, item, webhook, file, at.key("name"));
        }
        for skill in &content.skills {
            let (item, at) = ((Section::Skill, skill.id.clone()), skill.place.at());
            notes.declare(&mut lattice.skills, item, skill, file, at.key("id"));
        }
    }
    let of_targets = lattice.reactors().flat_map(|(.., reactions)| reactions);
    let reactions = of_targets.chain(lattice.skills.values().flat_map(|skill| &skill.reacts_to));
    lattice.subjects = reactions.filter_map(|reaction| reaction.subject.clone()).collect();
}
