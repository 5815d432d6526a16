//! The models, the commands, the senders of events and the person, as one deterministic stand-in.

use super::project::{self, Version};
use crate::config::{Definition, Id, Millis};
use crate::digest::Digest;
use crate::failure::Code;
use crate::run::simulation::simulator::{Move, Simulator, World};
use crate::run::*;
use fastrand::Rng;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

pub type Simulation = Simulator<Mayhem>;

#[derive(Clone)]
pub struct Mayhem {
    rng: Rng,
    definitions: [Arc<Definition>; 2],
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

impl Simulation {
    /// A failed run is fired again on `edited`.
    pub fn random(
        seed: u64,
        (first, policy): &Version,
        (edited, _): &Version,
        mishaps: u32,
    ) -> Self {
        let request =
            Request { target: Id::known("all"), goal: "the goal".into(), ..Request::default() };
        let world = Mayhem {
            rng: Rng::with_seed(seed),
            definitions: [first.clone(), edited.clone()],
            mishaps,
            results: Vec::new(),
            answered: HashSet::new(),
            started: HashSet::new(),
            attempts: 0,
            effects: HashMap::new(),
            keys: HashMap::new(),
            screened: HashSet::new(),
        };
        Simulator::new(request, first.clone(), policy.clone(), world)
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
        self.run.definition.digest != self.world.definitions[0].digest
    }

    /// Every word in quotes in the journal.
    pub fn kinds_of_fact(&self) -> BTreeSet<String> {
        let words = self
            .kept
            .journal
            .iter()
            .flat_map(|line| line.split('"'))
            .filter(|word| word.len() < 20);
        words.collect::<HashSet<_>>().into_iter().map(str::to_owned).collect()
    }

    /// Carries the run on, firing it again as often as it fails, and gives its answer.
    pub fn answer(&mut self) -> String {
        assert!(self.finish(10_000), "the run does not end: {:#?}", self.run.state);
        self.run.payload(None).into_owned()
    }
}

impl Mayhem {
    fn mishap(&mut self, one_in: u8) -> bool {
        let happens = self.mishaps > 0 && self.rng.u8(..one_in) == 0;
        self.mishaps -= u32::from(happens);
        happens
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
            reply.text = if self.rng.u8(..4) == 0 { "{}".into() } else { patch.to_string().into() };
        } else if call.system.as_deref().is_some_and(|system| system.starts_with('j')) {
            // The judges of one answer mostly agree.
            let doubts = self.mishaps > 0 && hash.bytes()[0].is_multiple_of(3);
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

/// What holds whenever a record has been committed.
fn check_state(run: &Run) {
    let state = &run.state;
    match state.status {
        Status::Waiting => {
            assert!(
                (!state.decisions.is_empty() || state.sleepers > 0) && run.calls_in_flight() == 0
            )
        }
        status if status.has_ended() => {
            assert!(
                state.steps.iter().all(|step| step.status.has_ended())
                    && state.decisions.is_empty()
                    && state.sleepers == 0
            );
            assert_eq!(
                (run.calls_in_flight(), state.error.is_some()),
                (0, status != Status::Completed)
            );
        }
        _ => {}
    }
}

impl World for Mayhem {
    fn next_move(&mut self, run: &Run, _: Millis) -> Option<Move> {
        check_state(run);
        let decision = self.rng.choice(run.state.decisions.values()).cloned();
        let input = match (run.state.status, decision) {
            (Status::Completed, _) => return None,
            (Status::Queued, _) => Input::Begin,
            (Status::Failed | Status::Partial, _) => Input::Reopen(self.definitions[1].clone()),
            _ if self.mishap(40) => Input::Stop(Code::Interrupted.because("Ctrl-C")),
            (status, Some(decision)) if status == Status::Waiting || self.rng.u8(..4) == 0 => {
                let approve = !self.mishap(3);
                if approve {
                    let asks_to_repeat =
                        matches!(decision.kind, DecisionKind::Redo | DecisionKind::UnknownOutcome);
                    let step = run[decision.slot.step].key;
                    self.effects.retain(|(own, parent), _| {
                        !asks_to_repeat || (*own != step && *parent != Some(step))
                    });
                }
                Input::Answer { decision: decision.id, approve, answer: None }
            }
            // Some events come before their steps wait, and some are for nobody.
            _ if !run.state.topics.is_empty()
                && (self.rng.u8(..12) == 0
                    || (run.state.sleepers > 0 && self.results.is_empty() && !self.mishap(4)))
                || (run.state.status == Status::Waiting && run.wakes_at().is_none()) =>
            {
                let payload = format!(r#"{{"for":"{}"}}"#, self.rng.choice(["x", "y", "z"])?);
                return Some(Move::Publish("go".into(), payload.into()));
            }
            _ if self.results.is_empty() || self.mishap(30) => {
                let stuck = self.results.is_empty() && run.wakes_at().is_none();
                assert!(!stuck, "the run neither ends, nor waits for anything: {:#?}", run.state);
                return Some(Move::Wait(run.wakes_at().unwrap_or_default()));
            }
            _ => {
                let Mayhem { rng, results, answered, .. } = self;
                let at = rng.usize(..results.len());
                let (call, outcome, request) =
                    if rng.u8(..4) == 0 { results[at].clone() } else { results.swap_remove(at) };
                let is_usable = matches!(&outcome, Outcome::Reply(reply) if !reply.truncated)
                    || matches!(outcome, Outcome::Printed(_));
                if is_usable && run.intent(call).is_some() {
                    answered.insert(request);
                }
                Input::Result(call, outcome)
            }
        };
        Some(Move::Feed(input))
    }

    fn see(&mut self, run: &Run, fact: &Fact, _: Millis) {
        match fact {
            Fact::Opened { .. } => {
                self.started.clear();
                self.attempts += 1;
            }
            // A reply that was denied is asked for again.
            Fact::Retracted { .. } => self.answered.clear(),
            Fact::StepStarted { step, print, .. } => {
                assert!(self.started.insert(*step), "{} starts twice", run.label(*step));
                let message = print.map(|_| run.make_brief(*step).unwrap().message);
                if let (Some(_), Some(team)) = (run[*step].task(), run[*step].parent) {
                    let gates: Vec<_> = run[team]
                        .children
                        .iter()
                        .filter(|child| matches!(run[**child].work, Work::Gate))
                        .collect();
                    assert!(
                        !run.has_gate(team)
                            || !run[team].is_node()
                            || gates
                                .first()
                                .is_some_and(|gate| run[**gate].status == Status::Completed)
                    );
                }
                let (started, given) = (&run[*step], run.inputs(*step));
                if started.is_declared() {
                    let quorum = run.quorum(*step);
                    assert!(
                        quorum.map_or(
                            started.unmet == 0 && started.broken_need.is_none(),
                            |quorum| given.len() == quorum
                        )
                    );
                    assert_eq!(given.is_empty(), started.needs.is_empty());
                }
                for &need in if started.is_declared() { &given } else { &started.needs } {
                    assert!(run[need].status.delivered());
                    assert!(
                        message
                            .iter()
                            .all(|message| message.contains(run.payload(Some(need)).trim_end()))
                    );
                }
            }
            _ => {}
        }
    }

    fn perform(&mut self, run: &Run, call: CallId, effect: &Effect, _: Millis) {
        let step = run[call.slot.step].key;
        let failure = Code::ProviderError.because("a mishap");
        let trouble = self.mishap(8).then(|| {
            self.rng
                .choice([Trouble::Refused, Trouble::PASSING, Trouble::CutOff, Trouble::CutOff])
                .unwrap()
        });
        let (request, outcome) = match effect {
            Effect::Model(model) => {
                let Prompt { system, message, tools, turns, .. } = &model.prompt;
                let turns: Vec<_> = turns.iter().filter_map(Turn::to_json).collect();
                // A repair that came to nothing is asked for again by the next attempt.
                let is_repair = matches!(run[call.slot.step].work, Work::Replan { .. });
                let attempt = is_repair.then_some(self.attempts);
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
                        self.screened.insert((step, call.slot.tool, screening.point.is_before()));
                        return self.results.push((
                            call,
                            Outcome::Verdict(verdict),
                            Digest::default(),
                        ));
                    }
                    Job::Prepare { .. } => {
                        return self.results.push((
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
                    *self.keys.entry(caller.key).or_insert(request),
                    request,
                    "two calls share a key"
                );
                if matches!(run.intent(call), Some(Intent::SideEffect))
                    && matches!(trouble, None | Some(Trouble::CutOff))
                {
                    // An edited command is still the same side effect.
                    let which = if call.slot.tool.is_some() { stdin } else { String::new() };
                    let parent = run[call.slot.step].parent.map(|parent| run[parent].key);
                    assert!(
                        self.effects.entry((step, parent)).or_default().insert(which),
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
        let is_hooked = !run.agenda.policy.hooks.is_empty()
            && (call.slot.tool.is_some() || matches!(effect, Effect::Model(_)));
        assert!(
            !is_hooked || self.screened.contains(&(step, call.slot.tool, true)),
            "a call passes no hook"
        );
        assert!(
            !self.answered.contains(&request),
            "a recorded call of {} is made again",
            run.label(call.slot.step)
        );
        self.results.push((
            call,
            trouble.map_or(outcome, |trouble| Outcome::Error(trouble.with(failure))),
            request,
        ));
    }
}
