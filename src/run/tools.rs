//! The tool calls of one turn. Those that need nothing outside the run are carried out here.

use super::brief::Brief;
use super::fact::*;
use super::grants::{Granted, Implementation};
use super::state::{CallState, Run};
use crate::config::{Builtin, EventName, Point};
use crate::coordinator::Roster;
use crate::digest::Digest;
use crate::failure::{Code, Failure, Result};
use crate::limits;
use crate::text::{excerpt, listing};
use serde_json::{Value, json};

const DEEPEST_DELEGATION: usize = 3;

fn refuse(message: String) -> Failure {
    Code::ToolFailed.because(message)
}

impl Run {
    /// Whether every call has its result, and the hooks have passed them all. Calls run together,
    /// except that one which changes things runs alone and in its place.
    pub(super) fn run_tools(&mut self, step: StepId, brief: &Brief) -> bool {
        let (mut any_open, mut change_open, mut all_passed) = (false, false, true);
        for at in 0..self.conversation(step).tool_calls.len() {
            let slot = Slot { step, tool: Some(at) };
            match self.call(slot).state {
                CallState::Delegated(child) if self[child].status.has_ended() => {
                    self.take_delegate(slot, child)
                }
                CallState::Due(_) | CallState::Unknown(_) => {
                    match self.check_tool_call(brief, slot) {
                        Ok((tool, arguments)) => {
                            let must_wait = change_open || (any_open && tool.changes_things());
                            self.call_tool(slot, brief, tool, &arguments, must_wait);
                        }
                        Err(failure) => self.give_up(slot, failure),
                    }
                }
                _ => {}
            }
            if matches!(self.call(slot).state, CallState::Done) {
                all_passed &= self.is_cleared(slot, Point::AfterTool, brief, None);
            } else {
                any_open = true;
                change_open |= self.requested(brief, slot).is_ok_and(Granted::changes_things);
            }
        }
        all_passed && !any_open
    }

    fn call_tool(
        &mut self,
        slot: Slot,
        brief: &Brief,
        tool: &Granted,
        arguments: &Value,
        must_wait: bool,
    ) {
        let doubt = match &tool.implementation {
            Implementation::Declared(tool) => tool.approval.0.map(|approval| Doubt {
                reason: "the tool needs approval".into(),
                timeout: approval.timeout,
            }),
            Implementation::Builtin(Builtin::Shell)
                if brief.agent.wants_sandbox() && !self.agenda.policy.can_confine =>
            {
                Some(Doubt { reason: "this machine cannot confine a shell".into(), timeout: None })
            }
            _ => None,
        };
        // A person may be asked ahead of time, but a hook sees what the earlier calls have done.
        if must_wait && self.has_hooks(slot, Point::BeforeTool, brief) {
            return;
        }
        let is_cleared = self.is_cleared(slot, Point::BeforeTool, brief, doubt);
        if must_wait || !is_cleared {
            return;
        }
        let content = || json!({"tool": tool.id, "arguments": arguments});
        let text = |name: &str| arguments[name].as_str().unwrap_or_default();
        let outcome = match tool.implementation {
            Implementation::Builtin(Builtin::AskHuman) => {
                return self.ask(
                    slot,
                    DecisionKind::Question,
                    text("question").to_owned(),
                    content(),
                    None,
                );
            }
            Implementation::Builtin(Builtin::DelegateToAgent) => {
                if self.asks_to_repeat(slot, content) {
                    return;
                }
                self.delegate(slot, text("agent").trim(), text("task"))
            }
            Implementation::Builtin(Builtin::EmitEvent) => {
                self.publish(slot, text("name"), &arguments["payload"])
            }
            _ => return self.call_program(slot, tool.is_idempotent(), content),
        };
        outcome.unwrap_or_else(|failure| self.give_up(slot, failure));
    }

    pub(super) fn requested<'b>(&self, brief: &'b Brief, slot: Slot) -> Result<&'b Granted> {
        let name = &self.tool_call(slot).name;
        brief.tools().iter().find(|tool| tool.spec.name == *name || tool.id == *name).ok_or_else(
            || {
                let names = listing(brief.tools().iter().map(|tool| &tool.spec.name));
                refuse(format!(
                    "there is no tool `{}` for this agent; it has {names}",
                    excerpt(name, 80)
                ))
            },
        )
    }

    pub(super) fn written_arguments(&self, slot: Slot) -> Result<Value> {
        match self.tool_call(slot).arguments.trim() {
            "" => Ok(json!({})),
            written => serde_json::from_str(written)
                .map_err(|error| refuse(format!("the arguments are not JSON: {error}"))),
        }
    }

    /// The tool, and the arguments as the model wrote them or as a hook replaced them.
    pub(super) fn check_tool_call<'b>(
        &self,
        brief: &'b Brief,
        slot: Slot,
    ) -> Result<(&'b Granted, Value)> {
        let (tool, replaced) = (self.requested(brief, slot)?, self.call(slot).before.value.clone());
        let arguments = replaced.map_or_else(|| self.written_arguments(slot), Ok)?;
        limits::check_depth("the arguments", &arguments)?;
        tool.spec.parameters.check(&arguments).map_err(|faults| {
            refuse(format!("the arguments do not fit the tool's schema: {faults}"))
        })?;
        self.tool_command(slot.step, tool, &arguments)?;
        Ok((tool, arguments))
    }

    fn publish(&mut self, slot: Slot, name: &str, payload: &Value) -> Result<()> {
        let name = EventName::try_from(name.to_owned())
            .map_err(|error| refuse(error.replace('\n', "; ")))?;
        let payload: crate::text::Text = if payload.is_null() {
            "".into()
        } else {
            Output::Json(payload.clone().into()).text().into()
        };
        limits::check_size("the payload", payload.len(), limits::PAYLOAD_BYTES)?;
        let text = format!("Published {}.", &*name).into();
        self.record(Fact::Published { step: slot.step, name, payload });
        self.record(Fact::Returned { slot, text });
        Ok(())
    }

    fn delegate(&mut self, slot: Slot, name: &str, task: &str) -> Result<()> {
        let roster = Roster::of(self.node(slot.step));
        let worker = roster.worker(name).ok_or_else(|| {
            refuse(format!(
                "`{}` is not a worker in the pool, which has {}",
                excerpt(name, 80),
                listing(roster.pool.iter().map(|worker| &worker.id))
            ))
        })?;
        let is_delegate = |step: &StepId| matches!(self[*step].work, Work::Delegate { .. });
        let chain: Vec<_> = std::iter::successors(Some(slot.step), |step| {
            self[*step].parent.filter(|_| is_delegate(step))
        })
        .collect();
        if chain.iter().any(|&step| self.declared_agent(step).id == worker.id) {
            return Err(refuse(format!(
                "`{name}` is already at work on this, so that would be a cycle"
            )));
        }
        if chain.len() > DEEPEST_DELEGATION {
            return Err(refuse(format!(
                "delegation goes {DEEPEST_DELEGATION} deep at most; do this yourself"
            )));
        }
        self.check_room_for(1).map_err(|full| refuse(full.message))?;
        let work = Work::Delegate {
            agent: worker.id.clone(),
            task: task.into(),
            tool: slot.tool.unwrap_or_default(),
        };
        self.record(Fact::Spawned {
            parent: slot.step,
            steps: vec![NewStep { key: self.call_key(slot), work, needs: Vec::new() }],
        });
        Ok(())
    }

    fn take_delegate(&mut self, slot: Slot, child: StepId) {
        match self[child].error.clone() {
            Some(error) => self.give_up(
                slot,
                error.within(format_args!("`{}` failed with {}", self.label(child), error.code)),
            ),
            None => self.record(Fact::Returned { slot, text: self.payload(Some(child)).into() }),
        }
    }

    /// The same for every attempt at this call, and for no other call.
    pub(super) fn call_key(&self, slot: Slot) -> Digest {
        let conversation = self.conversation(slot.step);
        Digest::of([
            conversation.seed.bytes(),
            format!("{}.{:?}", conversation.turns.len(), slot.tool).as_bytes(),
        ])
    }
}
