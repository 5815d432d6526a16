//! Holds a call, or its result, until the hooks and any person have let it through.

use super::agenda::Lane;
use super::brief::Brief;
use super::effect::Screening;
use super::fact::*;
use super::state::{Run, Turn};
use crate::config::{Hook, HookAction, HookAnswer, Point, Secrets};
use crate::failure::{Code, Failure};
use crate::limits;
use crate::text::excerpt;
use serde_json::{Value, json};
use std::sync::Arc;

impl Run {
    fn hooks(&self, slot: Slot, point: Point, brief: &Brief) -> Vec<Arc<Hook>> {
        let tool =
            slot.tool.and_then(|_| self.requested(brief, slot).ok()).map(|tool| tool.id.as_str());
        self.agenda
            .policy
            .hooks_for(point, &self.declared_agent(slot.step).id, tool)
            // A malformed call is never made, so it has no result to screen.
            .filter(|_| point != Point::AfterTool || self.check_tool_call(brief, slot).is_ok())
            .cloned()
            .collect()
    }

    pub(super) fn has_hooks(&self, slot: Slot, point: Point, brief: &Brief) -> bool {
        !self.hooks(slot, point, brief).is_empty()
    }

    /// Whether the way is clear at `point`. If not, this does what would clear it. `doubt` is a reason
    /// to ask a person even if no hook does.
    pub(super) fn is_cleared(
        &mut self,
        slot: Slot,
        point: Point,
        brief: &Brief,
        doubt: Option<Doubt>,
    ) -> bool {
        let (call, policy) = (self.call(slot), &self.agenda.policy);
        let gate = call.gate(point);
        let is_acted_on = || self.decisions_of(slot.step).any(|open| open.slot.tool.is_some());
        if gate.is_behind || (point == Point::AfterModel && is_acted_on()) {
            return true;
        }
        // While a person is asked about a call, no hook may settle it under them.
        if call.hook.is_some() || policy.is_incomplete || self.state.decisions.contains_key(&slot) {
            return false;
        }
        let has_hooks = self.has_hooks(slot, point, brief);
        if has_hooks && gate.policy != Some(policy.digest) {
            if self.take_room(slot.step, Lane::Commands) {
                self.record(Fact::CallStarted { slot, intent: Intent::Hook(point) });
            }
            return false;
        }
        let is_settled = gate.approved || (point == Point::PlanReady && self.definition.only_plans);
        let doubts = gate.ask.clone().filter(|_| has_hooks).into_iter().chain(doubt);
        let Some(doubt) = doubts.reduce(Doubt::and).filter(|_| !is_settled) else {
            return true;
        };
        let what = match point {
            Point::PlanReady => "run this plan".to_owned(),
            Point::BeforeModel => "call its model".to_owned(),
            Point::AfterModel => "use its model's reply".to_owned(),
            Point::BeforeTool => format!("call `{}`", self.tool_call(slot).name),
            Point::AfterTool => format!("see the result of `{}`", self.tool_call(slot).name),
        };
        let message = format!("May `{}` {what}? ({})", brief.agent.id, doubt.reason);
        let mut content = self.call_as_json(slot, point, brief);
        gate.value.iter().for_each(|value| replace_in(&mut content, point, value));
        let kind =
            if point == Point::PlanReady { DecisionKind::Plan } else { DecisionKind::Approval };
        self.ask(slot, kind, message, content, Some((point, doubt.timeout)));
        false
    }

    pub(super) fn pass_gate(&mut self, step: StepId, brief: &Brief) {
        let doubt = brief
            .agent
            .coordinator
            .approve_plan
            .then(|| Doubt { reason: "`approve_plan` is set".into(), timeout: None });
        if self.is_cleared(Slot { step, tool: None }, Point::PlanReady, brief, doubt) {
            self.end(step, Status::Completed, None, None);
        }
    }

    /// What the first hook is given. A call that is still to be made is shown as the agent made it,
    /// so that consulting the hooks again does not pile one replacement on another.
    fn call_as_json(&self, slot: Slot, point: Point, brief: &Brief) -> Value {
        let step = slot.step;
        let mut call = json!({"on": point, "run": self.id, "node": self.node(step).agent.id, "task": self.task_id(step), "agent": brief.agent.id});
        match (point, self.conversation(step).turns.last()) {
            (Point::PlanReady, _) => call["plan"] = brief.content(),
            (Point::BeforeModel, _) => {
                let (prompt, (provider, model)) =
                    (self.own_prompt(step, brief), self.model_of(step, brief));
                (call["provider"], call["model"], call["system"]) =
                    (json!(provider), json!(model), json!(prompt.system));
                (call["history"], call["message"]) = (json!(prompt.history), json!(prompt.message));
                call["turns"] = prompt.turns.iter().filter_map(Turn::to_json).collect();
            }
            (Point::AfterModel, Some(turn)) => {
                let mut reply = turn.to_json().unwrap_or_default();
                (call["text"], call["tool_calls"]) =
                    (reply["text"].take(), reply["tool_calls"].take());
            }
            (_, turn) => {
                let replaced = self.call(slot).before.value.clone().filter(|_| !point.is_before());
                call["tool"] = json!(self.requested(brief, slot).ok().map(|tool| &tool.id));
                call["arguments"] = json!(replaced.or_else(|| self.written_arguments(slot).ok()));
                if let (Point::AfterTool, Some(Turn::Reply(_, results)), Some(at)) =
                    (point, turn, slot.tool)
                {
                    call["result"] = json!(results[at]);
                }
            }
        }
        call
    }

    pub(super) fn screening(&self, slot: Slot, point: Point, brief: &Brief) -> Screening {
        Screening {
            hooks: self.hooks(slot, point, brief),
            policy: self.agenda.policy.digest,
            point,
            call: self.call_as_json(slot, point, brief),
            parameters: slot
                .tool
                .and_then(|_| self.requested(brief, slot).ok())
                .map(|tool| tool.spec.parameters.clone()),
        }
    }

    pub(super) fn take_verdict(&mut self, slot: Slot, point: Point, verdict: Verdict) {
        let denial = verdict.deny.clone();
        self.record(Fact::Screened { slot, point, verdict });
        denial
            .into_iter()
            .for_each(|reason| self.deny(slot, point, Code::HookDenied.because(reason)));
    }

    /// A tool's denial goes back to the model, in place of any result. A model's fails the step.
    pub(super) fn deny(&mut self, slot: Slot, point: Point, failure: Failure) {
        if point == Point::PlanReady {
            return self.fail(slot.step, Code::PlanRejected.because(failure.message));
        }
        if point == Point::AfterModel {
            self.record(Fact::Retracted { step: slot.step });
        }
        let what = if point == Point::AfterTool {
            "the call was made, but its result is withheld"
        } else {
            "the call was not made"
        };
        self.give_up(slot, if point == Point::AfterModel { failure } else { failure.within(what) });
    }
}

impl Screening {
    /// The value as it is recorded: a tool's arguments, or else text.
    fn check_replacement(&self, value: Value) -> Result<Value, String> {
        limits::check_depth("it", &value).map_err(|failure| failure.message)?;
        match (self.point, &self.parameters) {
            (Point::BeforeTool, Some(parameters)) => parameters.check(&value).map(|()| value),
            (Point::PlanReady, _) => {
                Err("a plan can be allowed or denied, but not replaced".into())
            }
            (Point::BeforeModel, _) if !value.is_string() => {
                Err("it must be the new message, as text".into())
            }
            _ => Ok(Output::Json(value.into()).text().into()),
        }
    }

    pub fn open(&self) -> Hearing<'_> {
        let verdict = Verdict { policy: self.policy, ..Verdict::default() };
        Hearing { screening: self, verdict, call: self.call.clone() }
    }
}

/// The hooks' answers so far. Each hook sees what the one before it replaced.
pub struct Hearing<'a> {
    screening: &'a Screening,
    pub verdict: Verdict,
    pub call: Value,
}

impl Hearing<'_> {
    /// False once the call is denied, which outranks a question.
    pub fn heed(&mut self, hook: &Hook, answer: HookAnswer, secrets: &Secrets) -> bool {
        let (HookAnswer { action, reason, value }, verdict) = (answer, &mut self.verdict);
        let reason = reason
            .or(hook.description.clone())
            .map(|reason| format!(": {}", excerpt(&secrets.scrub(&reason), 1_000)));
        let said = |verb: &str| {
            format!("the hook `{}` {verb}{}", hook.id, reason.as_deref().unwrap_or_default())
        };
        match (action, value.map(|value| self.screening.check_replacement(value))) {
            (HookAction::Allow, _) => {}
            (HookAction::Ask, _) => {
                let timeout = hook.timeout.filter(|_| hook.action.is_some());
                let doubt = Doubt { reason: said("asks"), timeout };
                verdict.ask = verdict.ask.take().into_iter().chain([doubt]).reduce(Doubt::and);
            }
            (HookAction::Replace, Some(Ok(value))) => {
                replace_in(&mut self.call, self.screening.point, &value);
                verdict.value = Some(value);
            }
            (HookAction::Replace, None) => {
                verdict.deny = Some(said("answered `replace` with no `value`"))
            }
            (HookAction::Replace, Some(Err(fault))) => {
                verdict.deny = Some(said(&format!("gave a `value` that cannot be used ({fault})")))
            }
            (HookAction::Deny, _) => verdict.deny = Some(said("denied it")),
        }
        verdict.deny.is_none()
    }
}

fn replace_in(call: &mut Value, point: Point, value: &Value) {
    let field = match point {
        Point::BeforeModel => "message",
        Point::PlanReady => "plan",
        Point::AfterModel => "text",
        Point::BeforeTool => "arguments",
        Point::AfterTool => "result",
    };
    call[field] = value.clone();
}

impl Doubt {
    /// A person is asked once, with every reason and the shortest time.
    pub fn and(self, other: Doubt) -> Doubt {
        Doubt {
            reason: format!("{}; {}", self.reason, other.reason),
            timeout: self.timeout.into_iter().chain(other.timeout).min_by_key(|limit| limit.0),
        }
    }
}
