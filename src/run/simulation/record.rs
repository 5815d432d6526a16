//! Writes a run out as a test. It is read from the steps, which also hold what earlier attempts did.

use crate::config::{Builtin, FixedAction, Point, Policy, Secrets};
use crate::failure::{Code, Result};
use crate::run::brief::Brief;
use crate::run::grants::Implementation;
use crate::run::state::Conversation;
use crate::run::{Reply, Run, Status, StepId, ToolCall, Turn, Work};
use crate::text::{Text, excerpt};
use serde_json::{Map, Value, json};
use std::collections::HashMap;

/// What a step is told in place of the result of a call that a person refused.
const REFUSALS: [&str; 2] =
    ["Error: the call was not made: a person rejected it", "Error: the person declined"];

/// Without its nulls and empty lists, which mean the same as leaving a key out.
fn tidy(mut map: Value) -> Value {
    let is_empty = |value: &Value| {
        value.is_null() || *value == json!([]) || *value == json!({}) || *value == false
    };
    map.as_object_mut().into_iter().for_each(|map| map.retain(|_, value| !is_empty(value)));
    map
}

fn rejection(said: &str) -> Value {
    match said.strip_prefix(": ") {
        Some(answer) => json!({"action": "reject", "answer": answer}),
        None => "reject".into(),
    }
}

struct Recorder<'a> {
    run: &'a Run,
    policy: &'a Policy,
    replies: Vec<Value>,
    decisions: Vec<Value>,
}

impl Recorder<'_> {
    /// The question that comes before a step starts, if one did.
    fn admission(&mut self, id: StepId) {
        let (step, agent) = (&self.run[id], &self.run.node(id).agent);
        let is_gate = matches!(step.work, Work::Gate);
        let has_approval = agent.approval.as_ref().is_some_and(|switch| switch.0.is_some());
        if (step.is_declared() && has_approval) || (is_gate && agent.coordinator.approve_plan) {
            let is_let_in =
                if is_gate { step.status == Status::Completed } else { step.started_at.is_some() };
            let refusal = step
                .error
                .as_ref()
                .and_then(|error| error.message.split_once("a person rejected it"));
            let refusal = refusal.map(|(_, said)| rejection(said));
            self.decisions.extend(is_let_in.then(|| "approve".into()).or(refusal));
        }
    }

    fn call(&mut self, id: StepId, brief: &Brief, call: &ToolCall, result: Option<&str>) -> Value {
        let tool =
            brief.tools().iter().find(|tool| [&tool.spec.name, &tool.id].contains(&&call.name));
        let (name, how) =
            (tool.map_or(&call.name, |tool| &tool.id), tool.map(|tool| &tool.implementation));
        let mut hooks =
            self.policy.hooks_for(Point::BeforeTool, &self.run.declared_agent(id).id, Some(name));
        let is_question = matches!(how, Some(Implementation::Builtin(Builtin::AskHuman)));
        let needs_approval = matches!(how, Some(Implementation::Declared(tool)) if tool.approval.0.is_some())
            || hooks.any(|hook| hook.action == Some(FixedAction::Ask));
        let refusal = REFUSALS.iter().find_map(|refusal| result?.strip_prefix(refusal));
        // A call that was malformed or denied reached nobody.
        let was_asked = result.is_some_and(|result| {
            !["Error: the arguments ", "Error: the call was not made"]
                .iter()
                .any(|no| result.starts_with(no))
        });
        match refusal {
            Some(said) => self.decisions.push(rejection(said)),
            None if is_question && was_asked => self.decisions.push(json!({"answer": result})),
            None if needs_approval && was_asked => self.decisions.push("approve".into()),
            None => {}
        }
        let arguments = serde_json::from_str(&call.arguments).ok().filter(Value::is_object);
        tidy(json!({
            "tool": name,
            "arguments": arguments.unwrap_or_else(|| call.arguments.clone().into()),
            "result": result.filter(|_| refusal.is_none() && !is_question),
            "idempotent": matches!(how, Some(Implementation::Mcp { idempotent: true, .. })),
        }))
    }

    fn reply(
        &mut self,
        id: StepId,
        brief: &Brief,
        reply: &Reply,
        results: &[Option<Text>],
    ) -> Value {
        let calls = reply.tool_calls.iter().zip(results);
        let mut calls: Vec<_> =
            calls.map(|(call, result)| self.call(id, brief, call, result.as_deref())).collect();
        let is_over_budget =
            self.run.state.error.as_ref().is_some_and(|error| error.code == Code::BudgetExceeded);
        let tokens = is_over_budget
            .then(|| json!({"input": reply.input_tokens, "output": reply.output_tokens}));
        match (&*reply.text, calls.len(), &tokens) {
            (text, 0, None) => text.into(),
            ("", 1, None) => calls.remove(0),
            (text, ..) => tidy(json!({"text": text, "calls": calls, "tokens": tokens})),
        }
    }

    fn conversation(&mut self, id: StepId, talk: &Conversation) {
        let Ok(brief) = self.run.make_brief(id) else { return };
        for turn in &talk.turns {
            let reply = match turn {
                Turn::Reply(reply, results) => self.reply(id, &brief, reply, results),
                Turn::Printed(text) => json!(text),
                Turn::Correction(_) => continue,
            };
            self.replies.push(reply);
        }
        // The machine comes to these by itself.
        let own = [Code::MaxTurns, Code::LoopDetected, Code::BudgetExceeded, Code::PlanRejected];
        let error = self.run[id].error.as_ref().filter(|error| !own.contains(&error.code));
        if let Some(error) = error.filter(|_| talk.answer().is_none()) {
            let error = error.to_string();
            let once = error.rsplit_once(" (tried ").map_or(&*error, |(once, _)| once);
            self.replies.push(json!({"error": once, "always": true}));
        }
    }
}

impl Run {
    /// A test file in which the world does what it did in this run. It is meant to be shared, so
    /// it has none of the secrets that a goal, an input or an event brought into the run.
    pub fn as_test(&self, policy: &Policy, secrets: &Secrets) -> Result<Value> {
        let (request, state) = (&self.request, &self.state);
        if !state.status.is_settled() || state.status == Status::Cancelled {
            let message = format!(
                "run {} is {}; record one that has ended by itself, or waits",
                self.id, state.status
            );
            return Err(Code::Conflict.because(message));
        }
        if request.plan.is_some() || request.variant.is_some() || self.definition.consolidates {
            let message = format!(
                "run {} did not run a target as the files give it, so no test can repeat it",
                self.id
            );
            return Err(Code::Conflict.because(message));
        }
        let mut bearers: HashMap<String, usize> = HashMap::new();
        self.every_step()
            .flat_map(|step| self.names(step))
            .for_each(|name| *bearers.entry(name).or_default() += 1);
        let (mut replies, mut decisions, mut events) = (Map::new(), Map::new(), Vec::new());
        for id in self.every_step() {
            let mut recorder =
                Recorder { run: self, policy, replies: Vec::new(), decisions: Vec::new() };
            recorder.admission(id);
            self[id].conversation.iter().for_each(|talk| recorder.conversation(id, talk));
            // A title that was cut from the goal may end in half a secret, which nothing would find.
            let name =
                self.names(id).into_iter().rfind(|name| bearers[name] == 1 && !name.contains('…'));
            let name = name.unwrap_or_else(|| self.path(id, true));
            for (lists, more) in
                [(&mut replies, recorder.replies), (&mut decisions, recorder.decisions)]
            {
                if !more.is_empty()
                    && let Value::Array(list) = lists.entry(&name).or_insert(json!([]))
                {
                    list.extend(more);
                }
            }
            let wait = self
                .node(id)
                .agent
                .wait_for
                .as_ref()
                .filter(|_| self.is_flow(id) && !self.is_loop(id));
            let heard = wait.zip(self[id].output.as_ref());
            events.extend(
                heard.map(|(wait, payload)| json!({"event": wait.event, "payload": payload})),
            );
        }
        let nodes =
            self.nodes().map(|node| (self.label(node).to_owned(), json!(self.shown_status(node))));
        let output = state.output.as_ref().map(|output| match json!(output) {
            text @ Value::String(_) => text,
            _ => json!({"equals": output}),
        });
        let expect = json!({
            "status": state.status, "output": output, "error": state.error.as_ref().map(|error| error.code),
            "nodes": nodes.collect::<Map<_, _>>(),
        });
        let test = json!({
            "name": excerpt(&secrets.scrub(&request.goal), 60), "fire": request.target, "goal": request.goal,
            "input": request.input, "mode": request.mode,
            "replies": replies, "decisions": decisions, "events": events, "expect": tidy(expect),
        });
        Ok(json!({"tests": [secrets.scrub_json(tidy(test))]}))
    }
}
