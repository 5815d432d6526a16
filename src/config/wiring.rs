//! How the lattice is wired, as a diagram.

use super::agent::{Agent, Reaction, Role};
use super::lattice::Lattice;
use super::sections::Workflow;
use super::values::{EventName, Id, dotted_match};
use crate::diagram::{Diagram, Kind, Link, Vertex};
use crate::failure::Result;
use std::collections::HashSet;
use std::sync::Arc;

impl Agent {
    /// What does its work, in a word or two.
    pub fn backing(&self) -> String {
        match (&self.workflow, &self.wait_for, &self.model) {
            (Some(workflow), ..) => format!("workflow {workflow}"),
            (_, Some(wait), _) => format!("waits for {}", &*wait.event),
            _ if self.command.is_some() => "command".into(),
            _ if self.is_service() => "NATS service".into(),
            (.., Some(model)) => {
                model.expand().map_or_else(|_| model.as_written().into(), |name| name.to_string())
            }
            _ if self.role == Role::Coordinator => "coordinator".into(),
            _ => String::new(),
        }
    }

    fn vertex(&self) -> Vertex {
        let marks = [
            (self.when.is_some(), "when"),
            (self.join.is_some(), "join"),
            (self.for_each.is_some(), "for_each"),
            (self.repeat.is_some(), "repeat"),
            (self.approval.as_ref().is_some_and(|switch| switch.0.is_some()), "approval"),
            (self.verify().is_some(), "verify"),
        ];
        let kind = match self.role {
            Role::Node => Kind::Node,
            Role::Coordinator => Kind::Coordinator,
            Role::Worker => Kind::Worker,
        };
        Vertex {
            detail: self.backing(),
            description: self.description.clone(),
            marks: marks.into_iter().filter_map(|(holds, mark)| holds.then_some(mark)).collect(),
            tools: self.granted_tools().map(Id::to_string).collect(),
            ..Vertex::new(kind, &self.id)
        }
    }
}

/// A diagram, and the reactions that are linked once every event in it is known.
#[derive(Default)]
struct Wiring<'a> {
    diagram: Diagram,
    listeners: Vec<(usize, &'a str)>,
}

impl<'a> Wiring<'a> {
    fn add(&mut self, vertex: Vertex, hears: &'a [Reaction], emits: &[EventName]) -> usize {
        let at = self.diagram.add(vertex);
        for reaction in hears {
            self.listeners.extend(reaction.event.as_ref().map(|pattern| (at, pattern.as_str())));
            if let Some(subject) = &reaction.subject {
                let subject = self.diagram.add(Vertex::new(Kind::Event, subject.as_str()));
                self.diagram.link(subject, at, Link::Event);
            }
        }
        for name in emits {
            let event = self.diagram.add(Vertex::new(Kind::Event, name));
            self.diagram.link(at, event, Link::Event);
        }
        at
    }

    fn finish(mut self) -> Diagram {
        let emitted: Vec<_> = self.diagram.of_kind(Kind::Event).collect();
        for (listener, pattern) in self.listeners {
            let mut sources: Vec<_> = emitted
                .iter()
                .filter(|(_, name)| dotted_match(pattern, name))
                .map(|(at, _)| *at)
                .collect();
            if sources.is_empty() {
                sources.push(self.diagram.add(Vertex::new(Kind::Event, pattern)));
            }
            sources.into_iter().for_each(|event| self.diagram.link(event, listener, Link::Event));
        }
        self.diagram
    }
}

impl Lattice {
    /// What firing `target` runs, with the events and schedules that touch it; or else everything.
    pub fn diagram(&self, target: Option<&str>) -> Result<Diagram> {
        let fired = target.map(|target| self.workflow_for(target, false)).transpose()?;
        let nodes = match &fired {
            Some(workflow) => self.nodes_of(workflow),
            None => self.agents.values().filter(|agent| agent.role != Role::Worker).collect(),
        };
        let (mut wiring, alone) = (Wiring::default(), Workflow::default());
        let workflow = fired.as_deref().unwrap_or(&alone);
        for agent in &nodes {
            wiring.add(agent.vertex(), &agent.reacts_to, &agent.emits);
        }
        for agent in &nodes {
            let diagram = &mut wiring.diagram;
            let node = diagram.add(agent.vertex());
            let is_entry = workflow.entry_point.as_ref() == Some(&agent.id);
            for need in agent.depends_on.iter().filter(|_| !is_entry) {
                diagram.agent(need).into_iter().for_each(|at| diagram.link(at, node, Link::Needs));
            }
            let pool = if agent.has_team() { self.pool(agent, workflow) } else { Vec::new() };
            for worker in pool {
                let worker = diagram.add(worker.vertex());
                diagram.link(node, worker, Link::Team);
            }
        }
        let is_scheduled = |id: &Id| self.schedules.values().any(|each| each.workflow == *id);
        // Alone in a picture of itself, a workflow would say nothing.
        let is_drawn = |each: &&Arc<Workflow>| {
            let is_wired = !each.reacts_to.is_empty() || !each.emits.is_empty();
            target.is_none_or(|id| *each.id == *id && (is_wired || is_scheduled(&each.id)))
        };
        for workflow in self.workflows.values().filter(is_drawn) {
            self.draw_workflow(workflow, &mut wiring);
        }
        self.draw_triggers(target, &mut wiring);
        Ok(wiring.finish())
    }

    fn draw_workflow<'a>(&self, workflow: &'a Workflow, wiring: &mut Wiring<'a>) {
        let description = workflow.description.clone();
        let vertex = Vertex { description, ..Vertex::new(Kind::Workflow, &workflow.id) };
        let at = wiring.add(vertex, &workflow.reacts_to, &workflow.emits);
        let nodes = self.nodes_of(workflow);
        let ids: HashSet<_> = nodes.iter().map(|agent| &agent.id).collect();
        for agent in &nodes {
            if workflow.entry_point.as_ref() == Some(&agent.id)
                || !agent.depends_on.iter().any(|need| ids.contains(need))
            {
                let first = wiring.diagram.add(agent.vertex());
                wiring.diagram.link(at, first, Link::Starts);
            }
        }
    }

    fn draw_triggers<'a>(&'a self, target: Option<&str>, wiring: &mut Wiring<'a>) {
        for schedule in self.schedules.values() {
            let (diagram, id) = (&mut wiring.diagram, &schedule.workflow);
            let started = diagram.find(Kind::Workflow, id).or(diagram.agent(id));
            let Some(started) = started.filter(|_| target.is_none_or(|target| **id == *target))
            else {
                continue;
            };
            let every = schedule.every.map(|every| format!("every {every}"));
            let at = diagram.add(Vertex {
                detail: every.or(schedule.cron.clone().map(String::from)).unwrap_or_default(),
                description: schedule.description.clone(),
                marks: if schedule.is_enabled() { Vec::new() } else { vec!["disabled"] },
                ..Vertex::new(Kind::Schedule, &schedule.id)
            });
            diagram.link(at, started, Link::Starts);
        }
        if target.is_some() {
            return;
        }
        for skill in self.skills.values() {
            let description = skill.description.clone();
            let vertex = Vertex { description, ..Vertex::new(Kind::Skill, &skill.id) };
            let at = wiring.add(vertex, &skill.reacts_to, &skill.emits);
            for holder in skill.agents.iter().filter_map(|id| self.agents.get(id)) {
                let holder = wiring.diagram.add(holder.vertex());
                wiring.diagram.link(at, holder, Link::Starts);
            }
        }
        for webhook in self.webhooks.values() {
            let description = webhook.description.clone();
            let vertex = Vertex { description, ..Vertex::new(Kind::Webhook, &webhook.name) };
            let at = wiring.diagram.add(vertex);
            wiring.listeners.extend(webhook.events.iter().map(|pattern| (at, pattern.as_str())));
        }
        // The sender appends a type of event, so these names are known only by how they begin.
        for webhook in self.webhooks.values().filter(|webhook| webhook.verify.is_some()) {
            let own = Some(&*webhook.name).filter(|_| webhook.emits.is_empty());
            let stems: Vec<_> = webhook.emits.iter().map(|name| &**name).chain(own).collect();
            let at = wiring.diagram.add(Vertex::new(Kind::Webhook, &webhook.name));
            for (_, pattern) in &wiring.listeners {
                let begins = |stem: &&str| {
                    let rest = pattern.strip_prefix(stem);
                    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
                };
                if stems.iter().any(begins) {
                    let event = wiring.diagram.add(Vertex::new(Kind::Event, pattern));
                    wiring.diagram.link(at, event, Link::Event);
                }
            }
        }
    }
}
