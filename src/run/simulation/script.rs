//! The world as a test describes it.
//!
//! Things happen in order of time, and then of step. A call that a crash cuts off gets the same result
//! at the same time when it is made again, so a crash changes only what the machine makes of it.

use super::simulator::{Move, World};
use crate::config::*;
use crate::failure::Code;
use crate::run::*;
use crate::text::{self, Text, estimate_tokens, excerpt, listing};
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    Event(usize),
    Person(Slot),
    Hooks(Slot),
    Call(Slot),
}

#[derive(Clone)]
pub struct Script<'t> {
    test: &'t Test,
    /// How much of each list is used, by its section and name.
    used: HashMap<(&'static str, &'t str), usize>,
    due: BTreeMap<(Millis, Cause), Input>,
    /// The events that are still to come, last first.
    events: Vec<(Millis, usize)>,
    /// The results that a crash has cut off, each with its time.
    lost: BTreeMap<Cause, (Millis, Outcome)>,
    /// The tool calls of each step's latest reply, and whether each has been tried.
    turns: HashMap<StepId, Vec<(&'t ScriptedCall, bool)>>,
    /// What a person was asked only because of a crash: each step's path, and the question.
    pub questions: IndexSet<(String, String)>,
    /// The run needs something that the test does not give.
    pub gap: Option<Diagnostic>,
}

fn as_text(value: &Value) -> Text {
    value.as_str().map_or_else(|| value.to_string().into(), Text::from)
}

fn delay(after: Option<Duration>) -> Millis {
    after.map_or(0, |after| after.0)
}

/// It is retried, or not, as a real error with this code is.
fn failing(error: &ScriptedError, usual: Code) -> Outcome {
    let code = error.code.unwrap_or(usual);
    let trouble = match code {
        Code::Timeout => Trouble::CutOff,
        Code::ProviderUnavailable
        | Code::CommandFailed
        | Code::ServiceFailed
        | Code::ToolFailed => Trouble::PASSING,
        _ => Trouble::Refused,
    };
    Outcome::Error(trouble.with(code.because(&error.message)))
}

impl<'t> Script<'t> {
    pub fn new(test: &'t Test) -> Script<'t> {
        let mut events: Vec<_> =
            test.events.iter().map(|event| delay(event.after)).zip(0..).collect();
        events.sort_by(|a, b| b.cmp(a));
        Script {
            test,
            events,
            used: HashMap::new(),
            due: BTreeMap::new(),
            lost: BTreeMap::new(),
            turns: HashMap::new(),
            questions: IndexSet::new(),
            gap: None,
        }
    }

    /// The next item under the first of `names` that has one left.
    fn take<'n, T>(
        &mut self,
        section: &'static str,
        lists: &'t IndexMap<String, Vec<T>>,
        names: impl IntoIterator<Item = &'n str>,
        stays: fn(&T) -> bool,
    ) -> Option<&'t T> {
        names.into_iter().find_map(|name| {
            let (name, list) = lists.get_key_value(name)?;
            let used = self.used.entry((section, name)).or_default();
            let item = list.get(*used)?;
            *used += usize::from(!stays(item));
            Some(item)
        })
    }

    /// A part of the script that nothing asked for is most likely a mistake.
    pub fn unused(&self, run: &Run) -> Vec<Diagnostic> {
        let Test { replies, decisions, hooks, place, .. } = self.test;
        let needed = |list: &[ScriptedReply]| list.iter().take_while(|reply| !reply.always).count();
        let lists = (replies.iter().map(|(name, list)| ("replies", name, needed(list))))
            .chain(decisions.iter().map(|(name, list)| ("decisions", name, list.len())))
            .chain(hooks.iter().map(|(name, list)| ("hooks", name, list.len())));
        let unused = lists.filter_map(|(section, name, count)| {
            let used = self.used.get(&(section, name)).copied().unwrap_or(0);
            let at = (used < count).then(|| place.at().key(section).key(name).nth(used))?;
            let known: IndexSet<_> = run.every_step().flat_map(|step| run.names(step)).collect();
            let help = if section == "hooks" || known.contains(name) {
                "remove the rest, or find out why the run did not ask for it".into()
            } else {
                let hint = text::suggestion(name, known.iter().map(String::as_str));
                format!("no step has this name; {hint}")
            };
            let message = format!("the run used {used} of the {count} under `{section}.{name}`");
            Some(at.error(message).help(help))
        });
        unused.collect()
    }

    fn lacks(&mut self, what: String, help: String) -> Option<(Outcome, Millis)> {
        self.gap.get_or_insert(self.test.place.at().key("replies").error(what).help(help));
        None
    }

    /// `asked` says what the call was, should there be no reply for it.
    fn reply(&mut self, run: &Run, step: StepId, asked: String) -> Option<&'t ScriptedReply> {
        let names = run.names(step);
        let each = names.iter().map(String::as_str);
        let reply = self.take("replies", &self.test.replies, each, |reply| reply.always);
        if reply.is_none() {
            let what = format!("there is no reply left for `{}`, {asked}", run.path(step, false));
            self.lacks(
                what,
                format!("add one to `replies`, under {}", listing(names.iter().rev())),
            );
        }
        reply
    }

    fn answer_model(
        &mut self,
        run: &Run,
        step: StepId,
        prompt: &Prompt,
    ) -> Option<(Outcome, Millis)> {
        let summary = ScriptedReply { text: Some("(a summary)".into()), ..Default::default() };
        let reply = if run.conversation(step).summarizing.is_some() {
            &summary
        } else {
            let asked = match prompt.turns.last() {
                None => format!("whose model is asked: {}", excerpt(&prompt.message, 200)),
                Some(Turn::Correction(text)) => {
                    format!("whose model is told: {}", excerpt(text, 300))
                }
                Some(_) => "whose model is given its tools' results".into(),
            };
            let reply = self.reply(run, step, asked)?;
            self.turns.insert(step, reply.calls.iter().map(|call| (call, false)).collect());
            reply
        };
        let call = |call: &ScriptedCall| ToolCall {
            name: call.tool.clone(),
            arguments: call.arguments.as_ref().map_or("{}".into(), as_text).to_string(),
            ..ToolCall::default()
        };
        let (text, tokens) = (reply.said(), reply.tokens.as_ref());
        let said = Reply {
            input_tokens: tokens.map_or(estimate_tokens(prompt.bytes), |tokens| tokens.input),
            output_tokens: tokens.map_or(estimate_tokens(text.len()), |tokens| tokens.output),
            tool_calls: reply.calls.iter().map(call).collect(),
            truncated: reply.truncated,
            text,
            ..Reply::default()
        };
        let error = reply.error.as_ref().map(|error| failing(error, Code::ProviderError));
        Some((error.unwrap_or(Outcome::Reply(said)), delay(reply.after)))
    }

    fn answer_program(
        &mut self,
        run: &Run,
        step: StepId,
        what: &str,
        usual: Code,
    ) -> Option<(Outcome, Millis)> {
        let reply = self.reply(run, step, format!("which runs {}", excerpt(what, 200)))?;
        if !reply.calls.is_empty() {
            let what = format!("`{}` has no model, so it calls no tool", run.path(step, false));
            return self.lacks(what, "give what it prints".into());
        }
        let error = reply.error.as_ref().map(|error| failing(error, usual));
        Some((error.unwrap_or(Outcome::Printed(reply.said())), delay(reply.after)))
    }

    fn answer_tool(&mut self, run: &Run, slot: Slot) -> Option<(Outcome, Millis)> {
        let (call, was_tried) = self.turns.get_mut(&slot.step)?.get_mut(slot.tool?)?;
        let (call, is_retry) = (*call, std::mem::replace(was_tried, true));
        let result = call.result.as_ref().map(|result| Outcome::Printed(as_text(result)));
        let error = call.error.as_ref().map(|error| failing(error, Code::ToolFailed));
        let Some(outcome) = (if is_retry { result.or(error) } else { error.or(result) }) else {
            let (step, tool) = (run.path(slot.step, false), &call.tool);
            let what = format!("the call to `{tool}` by `{step}` has no result");
            return self.lacks(what, "give that call a `result` or an `error`".into());
        };
        Some((outcome, delay(call.after)))
    }

    /// A hook with a fixed `action` does as it says, and one with no answer left allows.
    fn answer_hooks(&mut self, screening: &Screening) -> Outcome {
        let (mut hearing, secrets) = (screening.open(), Secrets::default());
        for hook in &screening.hooks {
            let scripted = || self.take("hooks", &self.test.hooks, [&*hook.id], |_| false).cloned();
            if !hearing.heed(
                hook,
                hook.fixed_answer().or_else(scripted).unwrap_or(HookAction::Allow.into()),
                &secrets,
            ) {
                break;
            }
        }
        Outcome::Verdict(hearing.verdict)
    }

    /// No server is asked, so each has the tools that the test and the files name.
    fn list_tools(&self, run: &Run, step: StepId) -> Vec<McpTool> {
        let (agent, mut tools) = (run.performer(step), IndexMap::new());
        let hooked = run.agenda.policy.hooks.iter().flat_map(|hook| &hook.tools);
        let named = agent.tools.iter().chain(&agent.disallowed_tools).chain(hooked);
        let calls = self.test.replies.values().flatten().flat_map(|reply| &reply.calls);
        let all =
            named.map(|id| (&**id, false)).chain(calls.map(|call| (&*call.tool, call.idempotent)));
        for (id, idempotent) in all.filter(|(id, _)| id.contains('.')) {
            *tools.entry(id).or_default() |= idempotent;
        }
        let tool = |(id, idempotent): (&str, bool)| {
            let parameters = Schema::try_from(json!({"type": "object"})).ok()?;
            let (id, description) = (id.to_owned(), String::new());
            Some(McpTool { id, description, parameters, read_only: false, idempotent })
        };
        tools.into_iter().filter_map(tool).collect()
    }

    /// The result, and how long it takes.
    fn answer(&mut self, run: &Run, slot: Slot, effect: &Effect) -> Option<(Outcome, Millis)> {
        let step = slot.step;
        let (answer, limit) = match effect {
            Effect::Model(call) => (self.answer_model(run, step, &call.prompt), call.timeout),
            Effect::Job(caller, job) => {
                let answer = match &**job {
                    Job::Command { line, .. } => {
                        self.answer_program(run, step, &line.join(" "), Code::CommandFailed)
                    }
                    Job::Service { .. } => {
                        self.answer_program(run, step, "on NATS", Code::ServiceFailed)
                    }
                    Job::Screen(screening) => Some((self.answer_hooks(screening), 0)),
                    Job::AwaitWorker(_) => Some((Outcome::Prepared(Preparation::default()), 0)),
                    Job::Prepare { .. } => {
                        let tools = self.list_tools(run, step);
                        Some((Outcome::Prepared(Preparation { tools, ..Default::default() }), 0))
                    }
                    _ => self.answer_tool(run, slot),
                };
                (answer, caller.timeout)
            }
        };
        answer.map(|(outcome, takes)| {
            let late = || Code::Timeout.because(format!("the call passed its timeout of {limit}"));
            if takes > limit.0 {
                (Outcome::Error(Trouble::CutOff.with(late())), limit.0)
            } else {
                (outcome, takes)
            }
        })
    }
}

impl ScriptedReply {
    fn said(&self) -> Text {
        let json = || self.json.as_ref().map(Value::to_string);
        self.text.clone().or_else(json).unwrap_or_default().into()
    }
}

impl World for Script<'_> {
    fn next_move(&mut self, run: &Run, now: Millis) -> Option<Move> {
        match run.state.status {
            status if status.has_ended() || self.gap.is_some() => return None,
            Status::Queued => return Some(Move::Feed(Input::Begin)),
            _ => {}
        }
        self.due.retain(|_, input| match input {
            Input::Result(call, _) => run.intent(*call).is_some(),
            Input::Answer { decision, .. } => run.decision(*decision).is_some(),
            _ => true,
        });
        let event = self.events.last().map(|&(at, which)| (at, Cause::Event(which)));
        let next = event.into_iter().chain(self.due.keys().next().copied()).min();
        match next {
            Some((at, Cause::Event(which))) if at <= now => {
                self.events.pop();
                let ScriptedEvent { event, payload, .. } = &self.test.events[which];
                Some(Move::Publish(
                    event.to_string(),
                    payload.as_ref().map(as_text).unwrap_or_default(),
                ))
            }
            Some(key @ (at, _)) if at <= now => self.due.remove(&key).map(Move::Feed),
            // Otherwise no test could see a run that waits with a timeout.
            None if run.state.status == Status::Waiting && self.test.expects_to_wait() => None,
            _ => next.map(|(at, _)| at).into_iter().chain(run.wakes_at()).min().map(Move::Wait),
        }
    }

    fn see(&mut self, run: &Run, fact: &Fact, now: Millis) {
        let Fact::Asked(Decision { id, slot, kind, message, .. }) = fact else { return };
        let usual = ScriptedDecision::default();
        let ruling = if *kind == DecisionKind::UnknownOutcome
            && self.lost.contains_key(&Cause::Call(*slot))
        {
            self.questions.insert((run.path(slot.step, false), message.clone()));
            Some(&usual)
        } else {
            let names = run.names(slot.step);
            self.take("decisions", &self.test.decisions, names.iter().map(String::as_str), |_| {
                false
            })
        };
        if let Some(ScriptedDecision { action, answer, after }) = ruling {
            let (approve, answer) = (*action == Ruling::Approve, answer.clone());
            let input = Input::Answer { decision: *id, approve, answer };
            self.due.insert((now + delay(*after), Cause::Person(*slot)), input);
        }
    }

    fn perform(&mut self, run: &Run, call: CallId, effect: &Effect, now: Millis) {
        let is_hook = matches!(run.intent(call), Some(Intent::Hook(_)));
        let cause = if is_hook { Cause::Hooks(call.slot) } else { Cause::Call(call.slot) };
        let anew = |script: &mut Self| {
            script.answer(run, call.slot, effect).map(|(outcome, takes)| (now + takes, outcome))
        };
        if let Some((at, outcome)) = self.lost.remove(&cause).or_else(|| anew(self)) {
            self.due.insert((at, cause), Input::Result(call, outcome));
        }
    }

    fn lose_process(&mut self) {
        for ((at, cause), input) in std::mem::take(&mut self.due) {
            match input {
                Input::Result(_, outcome) => drop(self.lost.insert(cause, (at, outcome))),
                input => drop(self.due.insert((at, cause), input)),
            }
        }
    }
}

impl Test {
    fn expects_to_wait(&self) -> bool {
        let status = self.expect.status.as_ref().and_then(|check| check.equals.as_ref());
        status.is_some_and(|status| status == "waiting")
    }
}
