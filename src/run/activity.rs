//! What a step or a call is, in names from the files alone: no user's or model's text.

use super::fact::*;
use super::state::Run;
use crate::config::{Agent, Id, Point, Price, Protocol};
use std::sync::Arc;

pub struct Activity<'a> {
    pub kind: &'static str,
    pub node: &'a Id,
    /// For an ad-hoc worker, whose name a model chose, this is the coordinator.
    pub agent: &'a Id,
    /// The workflow that the step is.
    pub workflow: Option<&'a Id>,
    pub reused: bool,
}

pub enum Callee {
    Model(Box<ModelUse>),
    /// `name` is that of a granted tool.
    Tool {
        name: String,
        call_id: String,
    },
    Command(Id),
    Service(Id),
    Hooks(Point),
    Preparation,
}

pub struct ModelUse {
    pub provider: Id,
    pub protocol: Option<Protocol>,
    pub model: String,
    pub agent: Arc<Agent>,
    pub price: Option<Price>,
}

impl Run {
    pub fn activity(&self, step: StepId) -> Activity<'_> {
        let node = &self.node(step).agent;
        let workflow =
            node.workflow.as_ref().filter(|_| self[step].is_node() && !self.is_loop(step));
        let kind = match self[step].work {
            Work::Node if self[step].pass.is_some() => "pass",
            Work::Node => "node",
            Work::Decompose(_) => "decompose",
            Work::Profile => "profile",
            Work::Gate => "gate",
            Work::Replan { .. } => "replan",
            Work::Judge { .. } => "judge",
            Work::Task { .. } => "task",
            Work::Synthesis => "synthesis",
            Work::Delegate { .. } => "delegate",
        };
        Activity {
            kind,
            node: &node.id,
            agent: &self.declared_agent(step).id,
            workflow,
            reused: self.is_reused(step),
        }
    }

    /// For a call that the record which was applied last has started.
    pub fn callee(&self, slot: Slot, intent: &Intent) -> Option<Callee> {
        let conversation = self[slot.step].conversation.as_ref()?;
        Some(match (intent, slot.tool) {
            (Intent::Hook(point), _) => Callee::Hooks(*point),
            (Intent::Prepare, _) => Callee::Preparation,
            (Intent::Model(Reservation { provider, priced, .. }), _) => {
                let agent = self.performer(slot.step);
                let model = agent.models().take(conversation.fallbacks + 1).last()?.1;
                Callee::Model(Box::new(ModelUse {
                    provider: provider.clone(),
                    protocol: self.definition.providers.get(provider)?.kind,
                    model: model.as_written().to_owned(),
                    price: priced.map(|(price, _)| price),
                    agent,
                }))
            }
            (_, Some(at)) => {
                let call = conversation.requested_tools().get(at)?;
                Callee::Tool { name: call.name.clone(), call_id: call.id.clone() }
            }
            (_, None) => match self.declared_agent(slot.step) {
                agent if agent.is_service() => Callee::Service(agent.id.clone()),
                agent => Callee::Command(agent.id.clone()),
            },
        })
    }

    /// The caller's span, if the fire or the event behind this run named one.
    pub fn traceparent(&self) -> Option<crate::traceparent::Traceparent> {
        let inherited = || self.request.cause.as_ref()?.chain.traceparent;
        self.request.traceparent.or_else(inherited)
    }
}
