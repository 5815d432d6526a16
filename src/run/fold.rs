//! Folds the facts of one step's conversation into its state.

use super::fact::*;
use super::loops::same_arguments;
use super::state::{Call, CallState, Conversation, Gate, Run, Turn};
use crate::config::{Builtin, Millis, Point};
use crate::text::Text;
use std::sync::Arc;

impl Call {
    /// For another prompt or another model, which the hooks have not seen.
    pub(super) fn begin_afresh(&mut self) {
        (self.state, self.failures, self.before) = (CallState::Due(0), 0, Gate::default());
    }

    /// A tool that is not called has no result to screen.
    fn refused_at(&mut self, point: Point) {
        self.after.is_behind |= point == Point::BeforeTool;
    }
}

impl Conversation {
    /// A new attempt takes it over.
    pub(super) fn resume(&mut self) {
        (self.turns_used, self.corrections, self.fallbacks, self.nudged, self.is_prepared) =
            (0, 0, 0, false, false);
        if !self.reused && matches!(self.turns.last(), Some(Turn::Printed(_))) {
            // The command ran, but what it printed could not be used.
            self.turns.clear();
            if self.effects > 0 {
                self.own_call.state = CallState::Unknown("its output could not be used".into());
            }
        }
        self.own_call.after.is_behind |= self.reused;
        for call in self.tool_calls.iter_mut().chain([&mut self.own_call]) {
            call.failures = 0;
            match call.state {
                CallState::Done => {}
                CallState::Unknown(_) => call.before.policy = None,
                _ => call.begin_afresh(),
            }
        }
        // A gate that a person has passed stays passed, for exactly that plan.
        self.own_call.before.approved |= self.reused && self.turns.is_empty();
    }

    pub(super) fn tell(&mut self, text: Text) {
        self.turns.push(Turn::Correction(text));
        self.tool_calls.clear();
        self.own_call.after.is_behind = true;
    }

    pub(super) fn compacted(&mut self, how: Compaction) {
        match how {
            Compaction::ShrinkBefore(turn) => self.shrunk = turn,
            Compaction::SummarizeBefore(turn) => self.summarizing = Some(turn),
            Compaction::Cut { turn, bytes } => self.cut = Some((turn, bytes)),
        }
        self.compactions += 1;
        self.own_call.begin_afresh();
    }

    fn prompt_sent(&mut self) {
        self.is_withheld = false;
        if self.summarizing.is_none() && (self.turns.is_empty() || self.reworded.is_none()) {
            let replaced = self.own_call.before.value.as_ref();
            self.reworded = replaced.and_then(|value| value.as_str()).map(Text::from);
        }
    }

    fn add_reply(&mut self, reply: &Arc<Reply>) {
        self.turns_used += 1;
        self.turns.push(Turn::Reply(reply.clone(), vec![None; reply.tool_calls.len()]));
        self.own_call.after = Gate::default();
        let calls = reply.tool_calls.iter().map(|call| {
            let doubted = self.doubted.iter().any(|(name, arguments)| {
                *name == call.name && same_arguments(arguments, &call.arguments)
            });
            let unknown = || CallState::Unknown("the model repeats a call that was cut off".into());
            Call { state: if doubted { unknown() } else { CallState::Due(0) }, ..Call::default() }
        });
        self.tool_calls = calls.collect();
    }
}

impl Run {
    pub(super) fn change(&mut self, step: StepId, change: impl FnOnce(&mut Conversation)) {
        change(self.conversation_mut(step));
        self.agenda.ready.push_back(step);
    }

    pub(super) fn call_started(&mut self, slot: Slot, intent: &Intent) {
        self.state.ledger.open(intent);
        let attempt = self.state.position;
        if let Intent::Hook(point) = intent {
            self.conversation_mut(slot.step).is_withheld |= *point == Point::BeforeModel;
            self.call_mut(slot).hook = Some((attempt, intent.clone()));
            self.conversation_mut(slot.step).own_call.after.is_behind |= slot.tool.is_some();
            return;
        }
        let conversation = self.conversation_mut(slot.step);
        conversation.reused = false;
        if let Intent::Model(_) = intent {
            conversation.prompt_sent();
        }
        conversation.own_call.after.is_behind = true;
        conversation.effects += u32::from(matches!(intent, Intent::SideEffect));
        conversation.usage.model_calls += u64::from(matches!(intent, Intent::Model(_)));
        if slot.tool.is_none() {
            conversation.tool_calls.clear();
        }
        conversation.call_mut(slot.tool).state =
            CallState::Flying { attempt, intent: intent.clone() };
    }

    /// Takes the call out of flight, if it is in flight, and gives its intent.
    fn land(&mut self, slot: Slot, next: CallState) -> Option<Intent> {
        self.agenda.ready.push_back(slot.step);
        let CallState::Flying { intent, .. } =
            std::mem::replace(&mut self.call_mut(slot).state, next)
        else {
            return None;
        };
        self.state.ledger.close(&intent);
        self.agenda.budget_is_tight = false;
        Some(intent)
    }

    /// Gives the attempt, if the hooks were being consulted.
    fn land_hook(&mut self, slot: Slot) -> Option<u64> {
        let (attempt, intent) = self.call_mut(slot).hook.take()?;
        self.state.ledger.close(&intent);
        self.agenda.ready.push_back(slot.step);
        Some(attempt)
    }

    /// A call in flight ends with no result.
    pub(super) fn interrupt(&mut self, slot: Slot, cut_off: bool, cause: &str, retry_at: Millis) {
        match self.land(slot, CallState::Due(retry_at)) {
            Some(Intent::Model(reservation)) if cut_off => self.state.ledger.forfeit(&reservation),
            Some(Intent::SideEffect) if cut_off => {
                self.call_mut(slot).state = CallState::Unknown(cause.to_owned())
            }
            Some(Intent::SideEffect) => self.conversation_mut(slot.step).effects -= 1,
            _ => {}
        }
    }

    pub(super) fn cut_off(&mut self, step: StepId, cause: &str) {
        let Some(tools) =
            self[step].conversation.as_ref().map(|conversation| conversation.tool_calls.len())
        else {
            return;
        };
        for slot in (0..tools).map(Some).chain([None]).map(|tool| Slot { step, tool }) {
            let consultation = self.land_hook(slot);
            self.agenda.abandoned.extend(consultation);
            if let CallState::Flying { attempt, .. } = self.call(slot).state {
                self.agenda.abandoned.push(attempt);
                self.interrupt(slot, true, cause, 0);
            }
        }
    }

    pub(super) fn replied(&mut self, step: StepId, reply: &Arc<Reply>) {
        self.state.recoveries = 0;
        if let Some(Intent::Model(reservation)) =
            self.land(Slot { step, tool: None }, CallState::Due(0))
        {
            self.state.ledger.settle(&reservation, reply);
            self.conversation_mut(step).usage.add(&reservation, reply);
        }
        let conversation = self.conversation_mut(step);
        conversation.own_call.begin_afresh();
        match conversation.summarizing {
            // What was cut short is no part of the conversation, so the next attempt asks afresh.
            _ if reply.truncated => {}
            Some(_) if reply.text.trim().is_empty() => {}
            Some(turn) => {
                (conversation.summary, conversation.summarized, conversation.summarizing) =
                    (Some(reply.text.clone()), turn, None);
                conversation.history.clear();
            }
            None => conversation.add_reply(reply),
        }
    }

    /// Whether the step, or one that it delegated to, made a call whose outcome nobody knows.
    fn leaves_doubt(&self, step: StepId) -> bool {
        let is_in_doubt = |conversation: &Conversation| {
            let mut calls = conversation.tool_calls.iter().chain([&conversation.own_call]);
            !conversation.doubted.is_empty()
                || calls.any(|call| matches!(call.state, CallState::Unknown(_)))
        };
        self[step].conversation.as_deref().is_some_and(is_in_doubt)
            || self[step].children.iter().any(|&child| self.leaves_doubt(child))
    }

    pub(super) fn returned(&mut self, slot: Slot, text: &Text) {
        self.state.recoveries = 0;
        let is_doubted = match self.call(slot).state {
            CallState::Delegated(child) => self.leaves_doubt(child),
            ref state => matches!(state, CallState::Unknown(_)),
        };
        let conversation = self.conversation_mut(slot.step);
        conversation.own_call.after.is_behind = true;
        match (slot.tool, conversation.turns.last_mut()) {
            (Some(at), Some(Turn::Reply(reply, results))) => {
                let (requested, call) = (&reply.tool_calls[at], &mut conversation.tool_calls[at]);
                // A second result is the notice that the first is withheld.
                call.after.is_behind |= results[at].replace(text.clone()).is_some();
                if is_doubted {
                    conversation
                        .doubted
                        .push((requested.name.clone(), requested.arguments.clone()));
                }
                conversation.is_prepared &=
                    !Builtin::named(&requested.name).is_some_and(Builtin::edits_memory);
            }
            _ => conversation.turns.push(Turn::Printed(text.clone())),
        }
        self.land(slot, if slot.tool.is_some() { CallState::Done } else { CallState::Due(0) });
    }

    pub(super) fn prepared(&mut self, step: StepId, preparation: &Preparation) {
        self.land(Slot { step, tool: None }, CallState::Due(0));
        self.agenda.briefs.remove(&step);
        let (conversation, Preparation { tools, core, recalled, history }) =
            (self.conversation_mut(step), preparation.clone());
        (conversation.listed_tools, conversation.core, conversation.is_prepared) =
            (tools, core, true);
        if conversation.is_new() {
            (conversation.recalled, conversation.history) = (recalled, history);
        }
        conversation.own_call.begin_afresh();
    }

    pub(super) fn screened(&mut self, slot: Slot, point: Point, verdict: &Verdict) {
        self.land_hook(slot);
        let conversation = self.conversation_mut(slot.step);
        match (
            verdict.value.as_ref().and_then(|value| value.as_str()),
            point,
            slot.tool,
            conversation.turns.last_mut(),
        ) {
            (Some(text), Point::AfterModel, _, Some(Turn::Reply(reply, _))) => {
                Arc::make_mut(reply).text = text.into()
            }
            (Some(text), Point::AfterTool, Some(at), Some(Turn::Reply(_, results))) => {
                results[at] = Some(text.into())
            }
            _ => {}
        }
        let call = conversation.call_mut(slot.tool);
        if verdict.deny.is_some() {
            call.refused_at(point);
        }
        let gate = call.gate_mut(point);
        // A result is replaced for good; a call is screened from its original each time.
        let value = verdict.value.clone().or(gate.value.clone().filter(|_| !point.is_before()));
        // A person approved exactly what was there.
        gate.approved &= value == gate.value;
        (gate.policy, gate.ask) =
            (verdict.deny.is_none().then_some(verdict.policy), verdict.ask.clone());
        gate.value = value;
    }

    pub(super) fn close_decision(&mut self, slot: Slot) {
        if let Some(deadline) =
            self.state.decisions.remove(&slot).and_then(|decision| decision.deadline)
        {
            self.agenda.deadlines.remove(&(deadline, slot.step));
        }
    }

    /// What follows from a rejection, or from the answer to a question, is a fact of its own.
    pub(super) fn answered(&mut self, id: DecisionId, approve: bool) {
        self.state.recoveries = 0;
        let Some(&Decision { slot, kind, point, ref content, .. }) = self.decision(id) else {
            return;
        };
        if approve && kind == DecisionKind::Approval && point.is_none() {
            self[slot.step].approved = Some(self.approval_mark(slot.step, content));
        }
        self.close_decision(slot);
        self.agenda.ready.push_back(slot.step);
        if slot.tool.is_some() {
            self.conversation_mut(slot.step).own_call.after.is_behind = true;
        }
        match (kind, point) {
            (_, Some(point)) if !approve => self.call_mut(slot).refused_at(point),
            _ if !approve => {}
            (DecisionKind::Redo, _) => self[slot.step].may_redo = true,
            (DecisionKind::UnknownOutcome, _) => self.call_mut(slot).state = CallState::Due(0),
            (_, Some(point)) => self.call_mut(slot).gate_mut(point).approved = true,
            (_, None) => {}
        }
    }
}
