//! The engine, the models, the commands and the person, as one deterministic stand-in.

use super::project::{self, Version};
use crate::config::{Definition, Id, Millis, Policy};
use crate::digest::Digest;
use crate::failure::Code;
use crate::run::*;
use crate::text;
use fastrand::Rng;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

pub struct World {
    pub run: Run,
    outside: Outside,
}

/// All that survives the process.
#[derive(Clone)]
struct Outside {
    rng: Rng,
    now: Millis,
    definitions: [Arc<Definition>; 2],
    policy: Arc<Policy>,
    /// As it is stored.
    journal: Vec<Arc<str>>,
    /// How many more things go wrong.
    mishaps: u32,
    /// Each with the request that it answers. Stale ones stay, and are delivered like the rest.
    results: Vec<(CallId, Outcome, Digest)>,
    answered: HashSet<Digest>,
    started: HashSet<StepId>,
    attempts: u32,
    /// The side effects that have happened, by step and parent, since a person last approved a repeat.
    effects: HashMap<(Digest, Option<Digest>), HashSet<String>>,
    keys: HashMap<Digest, Digest>,
    screened: HashSet<(Digest, Option<usize>, bool)>,
}

impl World {
    /// A failed run is fired again on `edited`.
    pub fn new(seed: u64, (first, policy): &Version, (edited, _): &Version, mishaps: u32) -> World {
        let request =
            Request { target: Id::known("all"), goal: "the goal".into(), ..Request::default() };
        let (run, record) = Run::create(RunId::default(), request, first.clone(), 0);
        let outside = Outside {
            rng: Rng::with_seed(seed),
            now: 0,
            definitions: [first.clone(), edited.clone()],
            journal: vec![text::json(&record).into()],
            policy: policy.clone(),
            mishaps,
            results: Vec::new(),
            answered: HashSet::new(),
            started: HashSet::new(),
            attempts: 0,
            effects: HashMap::new(),
            keys: HashMap::new(),
            screened: HashSet::new(),
        };
        World { run, outside }
    }

    pub fn replay(&self) -> Run {
        let records =
            self.outside.journal.iter().map(|line| Ok(serde_json::from_str(line).unwrap()));
        let definition = |digest| {
            Ok(self
                .outside
                .definitions
                .iter()
                .find(|known| known.digest == digest)
                .unwrap()
                .clone())
        };
        Run::replay(self.run.id, records, definition, |_, _| {}).unwrap()
    }

    /// This world, had the process been killed now.
    pub fn restarted(&self) -> World {
        let mut world = World { run: self.replay(), outside: self.outside.clone() };
        world.feed(Input::Recover);
        world.feed(Input::Tick);
        world
    }

    /// A repaired plan has other tasks, and a join may have other winners.
    pub fn may_differ(&self) -> bool {
        self.run.state.steps.iter().any(|step| {
            step.is_superseded
                || step.joined.is_some()
                || step.task().is_some_and(|task| task.is_added)
        })
    }

    pub fn is_edited(&self) -> bool {
        self.run.definition.digest != self.outside.definitions[0].digest
    }

    /// Every word in quotes in the journal.
    pub fn kinds_of_fact(&self) -> BTreeSet<String> {
        let words = self
            .outside
            .journal
            .iter()
            .flat_map(|line| line.split('"'))
            .filter(|word| word.len() < 20);
        words.collect::<HashSet<_>>().into_iter().map(str::to_owned).collect()
    }

    /// Carries the run on, firing it again as often as it fails, and gives its answer.
    pub fn finish(&mut self) -> String {
        for _ in 0..10_000 {
            if !self.step() {
                return self.run.payload(None).into_owned();
            }
        }
        panic!("the run does not end: {:#?}", self.run.state);
    }

    fn mishap(&mut self, one_in: u8) -> bool {
        let happens = self.outside.mishaps > 0 && self.outside.rng.u8(..one_in) == 0;
        self.outside.mishaps -= u32::from(happens);
        happens
    }

    /// One thing happens. False once the run has completed.
    pub fn step(&mut self) -> bool {
        let decision = self.outside.rng.choice(self.run.state.decisions.values()).cloned();
        let input = match (self.run.state.status, decision) {
            (Status::Completed, _) => return false,
            (Status::Queued, _) => Input::Begin,
            (Status::Failed | Status::Partial, _) => {
                Input::Reopen(self.outside.definitions[1].clone())
            }
            _ if self.mishap(40) => Input::Stop(Code::Interrupted.because("Ctrl-C")),
            (status, Some(decision))
                if status == Status::Waiting || self.outside.rng.u8(..4) == 0 =>
            {
                let approve = !self.mishap(3);
                if approve {
                    let asks_to_repeat =
                        matches!(decision.kind, DecisionKind::Redo | DecisionKind::UnknownOutcome);
                    let step = self.run[decision.slot.step].key;
                    self.outside.effects.retain(|(own, parent), _| {
                        !asks_to_repeat || (*own != step && *parent != Some(step))
                    });
                }
                Input::Answer { decision: decision.id, approve, answer: None }
            }
            _ if self.outside.results.is_empty() || self.mishap(30) => {
                let stuck = self.outside.results.is_empty() && self.run.wakes_at().is_none();
                assert!(
                    !stuck,
                    "the run neither ends, nor waits for anything: {:#?}",
                    self.run.state
                );
                self.outside.now = self.run.wakes_at().unwrap_or_default().max(self.outside.now);
                Input::Tick
            }
            _ => {
                let Outside { rng, results, answered, .. } = &mut self.outside;
                let at = rng.usize(..results.len());
                let (call, outcome, request) =
                    if rng.u8(..4) == 0 { results[at].clone() } else { results.swap_remove(at) };
                let is_usable = matches!(&outcome, Outcome::Reply(reply) if !reply.truncated)
                    || matches!(outcome, Outcome::Printed(_));
                if is_usable && self.run.intent(call).is_some() {
                    answered.insert(request);
                }
                Input::Result(call, outcome)
            }
        };
        self.feed(input);
        true
    }

    fn feed(&mut self, input: Input) {
        let record = self.run.decide(input, self.outside.now, &self.outside.policy);
        if !record.facts.is_empty() {
            self.outside.journal.push(text::json(&record).into());
        }
        record.facts.iter().for_each(|fact| self.check(fact));
        for call in record.calls(self.run.state.position) {
            if let Some(effect) = self.run.effect(call) {
                self.perform(call, &effect);
            }
        }
        let state = &self.run.state;
        match state.status {
            Status::Waiting => {
                assert!(!state.decisions.is_empty() && self.run.calls_in_flight() == 0)
            }
            status if status.has_ended() => {
                assert!(
                    state.steps.iter().all(|step| step.status.has_ended())
                        && state.decisions.is_empty()
                );
                assert_eq!(
                    (self.run.calls_in_flight(), state.error.is_some()),
                    (0, status != Status::Completed)
                );
            }
            _ => {}
        }
    }

    fn check(&mut self, fact: &Fact) {
        match fact {
            Fact::Opened { .. } => {
                self.outside.started.clear();
                self.outside.attempts += 1;
            }
            // A reply that was denied is asked for again.
            Fact::Retracted { .. } => self.outside.answered.clear(),
            Fact::StepStarted { step, print, .. } => {
                assert!(
                    self.outside.started.insert(*step),
                    "{} starts twice",
                    self.run.label(*step)
                );
                let message = print.map(|_| self.run.make_brief(*step).unwrap().message);
                if let (Some(_), Some(team)) = (self.run[*step].task(), self.run[*step].parent) {
                    let gates: Vec<_> = self.run[team]
                        .children
                        .iter()
                        .filter(|child| matches!(self.run[**child].work, Work::Gate))
                        .collect();
                    assert!(
                        !self.run.has_gate(team)
                            || !self.run[team].is_node()
                            || gates
                                .first()
                                .is_some_and(|gate| self.run[**gate].status == Status::Completed)
                    );
                }
                let (started, given) = (&self.run[*step], self.run.inputs(*step));
                if started.is_declared() {
                    let quorum = self.run.quorum(*step);
                    assert!(
                        quorum.map_or(
                            started.unmet == 0 && started.broken_need.is_none(),
                            |quorum| given.len() == quorum
                        )
                    );
                    assert_eq!(given.is_empty(), started.needs.is_empty());
                }
                for &need in if started.is_declared() { &given } else { &started.needs } {
                    assert!(self.run[need].status.delivered());
                    assert!(
                        message.iter().all(
                            |message| message.contains(self.run.payload(Some(need)).trim_end())
                        )
                    );
                }
            }
            _ => {}
        }
    }

    fn perform(&mut self, call: CallId, effect: &Effect) {
        let step = self.run[call.slot.step].key;
        let failure = Code::ProviderError.because("a mishap");
        let trouble = self.mishap(8).then(|| {
            self.outside
                .rng
                .choice([Trouble::Refused, Trouble::PASSING, Trouble::CutOff, Trouble::CutOff])
                .unwrap()
        });
        let (request, outcome) = match effect {
            Effect::Model(model) => {
                let Prompt { system, message, tools, turns, .. } = &model.prompt;
                let turns: Vec<_> = turns.iter().filter_map(Turn::to_json).collect();
                // A repair that came to nothing is asked for again by the next attempt.
                let is_repair = matches!(self.run[call.slot.step].work, Work::Replan { .. });
                let attempt = is_repair.then_some(self.outside.attempts);
                let said = format!("{system:?} {message} {} {turns:?} {attempt:?}", tools.len());
                (
                    Digest::of([step.bytes(), said.as_bytes()]),
                    Outcome::Reply(self.reply(&model.prompt)),
                )
            }
            Effect::Job(caller, job) => {
                let (line, stdin) = match &**job {
                    Job::Command { line, stdin, .. } => (line, stdin.to_string()),
                    Job::Tool { line: Some(line), arguments, .. } => (line, arguments.to_string()),
                    Job::Screen(screening) => {
                        let ask = self.mishap(4).then(|| Doubt {
                            reason: "a mishap".into(),
                            timeout: Some(crate::config::Duration(5_000)),
                        });
                        let verdict = Verdict {
                            policy: screening.policy,
                            ask,
                            deny: self.mishap(12).then(|| "a mishap".into()),
                            value: None,
                        };
                        self.outside.screened.insert((
                            step,
                            call.slot.tool,
                            screening.point.is_before(),
                        ));
                        return self.outside.results.push((
                            call,
                            Outcome::Verdict(verdict),
                            Digest::default(),
                        ));
                    }
                    Job::Prepare { .. } => {
                        return self.outside.results.push((
                            call,
                            Outcome::Prepared(Preparation::default()),
                            Digest::default(),
                        ));
                    }
                    _ => unreachable!("no agent has such a tool"),
                };
                let said = format!("{line:?} {stdin}");
                let request = Digest::of([said.as_bytes(), caller.key.bytes()]);
                assert_eq!(
                    *self.outside.keys.entry(caller.key).or_insert(request),
                    request,
                    "two calls share a key"
                );
                if matches!(self.run.intent(call), Some(Intent::SideEffect))
                    && matches!(trouble, None | Some(Trouble::CutOff))
                {
                    // An edited command is still the same side effect.
                    let which = if call.slot.tool.is_some() { stdin } else { String::new() };
                    let parent = self.run[call.slot.step].parent.map(|parent| self.run[parent].key);
                    assert!(
                        self.outside.effects.entry((step, parent)).or_default().insert(which),
                        "a side effect repeats unasked: {said}"
                    );
                }
                (
                    request,
                    Outcome::Printed(if line[0] == "list" {
                        "[1,2]".into()
                    } else {
                        format!("{}\n", Digest::of([said])).into()
                    }),
                )
            }
        };
        let is_hooked = !self.outside.policy.hooks.is_empty()
            && (call.slot.tool.is_some() || matches!(effect, Effect::Model(_)));
        assert!(
            !is_hooked || self.outside.screened.contains(&(step, call.slot.tool, true)),
            "a call passes no hook"
        );
        assert!(
            !self.outside.answered.contains(&request),
            "a recorded call of {} is made again",
            self.run.label(call.slot.step)
        );
        self.outside.results.push((
            call,
            trouble.map_or(outcome, |trouble| Outcome::Error(trouble.with(failure))),
            request,
        ));
    }

    /// The final text follows from the prompt alone, so that every way to the end gives one answer.
    fn reply(&mut self, call: &Prompt) -> Reply {
        let mut reply = Reply {
            input_tokens: 100,
            output_tokens: 50,
            truncated: self.mishap(30),
            ..Reply::default()
        };
        let hash = Digest::of([&*call.message]);
        let mut used_tools = false;
        for turn in &call.turns {
            if let Turn::Reply(reply, results) = turn {
                let ids: HashSet<_> = reply.tool_calls.iter().map(|call| &call.id).collect();
                assert_eq!(
                    results.iter().flatten().count(),
                    ids.len(),
                    "each tool call has one result"
                );
                used_tools |= !ids.is_empty();
            }
        }
        if call.system.as_deref() == Some("fixer") {
            let situation: serde_json::Value =
                serde_json::from_str(call.message.lines().last().unwrap()).unwrap();
            let patch = serde_json::json!({"replace": [{"task": situation["failed"]["id"], "title": hash, "description": hash}], "add": [{"title": "more", "description": hash}]});
            reply.text =
                if self.outside.rng.u8(..4) == 0 { "{}".into() } else { patch.to_string().into() };
        } else if call.system.as_deref().is_some_and(|system| system.starts_with('j')) {
            // The judges of one answer mostly agree.
            let doubts = self.outside.mishaps > 0 && hash.bytes()[0].is_multiple_of(3);
            self.mishap(2);
            reply.text =
                serde_json::json!({"accept": !doubts, "critique": "a mishap"}).to_string().into();
        } else if call.schema.is_some() {
            let plan = project::plan(hash.bytes()[0].into(), &hash.to_string());
            reply.text = if self.mishap(4) { "no plan".into() } else { plan.to_string().into() };
        } else if call.tools.is_empty() || used_tools {
            reply.text = hash.to_string().into();
        } else {
            let calls = ["look", "pay", "look", "pay"].into_iter().enumerate();
            let call = |(at, name): (usize, &str)| ToolCall {
                id: "same".into(),
                name: name.into(),
                arguments: format!(r#"{{"n":{at}}}"#),
                ..ToolCall::default()
            };
            reply.tool_calls = calls.map(call).collect();
            let arguments = serde_json::json!({"agent": "w0", "task": hash}).to_string();
            reply.tool_calls.push(ToolCall {
                name: "delegate_to_agent".into(),
                arguments,
                ..ToolCall::default()
            });
        }
        reply
    }
}
