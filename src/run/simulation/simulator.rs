//! Does for one run what the engine does: journals what it decides, keeps its events and its time,
//! and brings it back after a crash. All else is the world's doing.

use crate::config::{Definition, Millis, Policy};
use crate::run::{CallId, Effect, Fact, Input, Record, Request, Run, RunId, StepId};
use crate::text::{self, Text};
use std::sync::Arc;

/// The models, commands, people and other senders around a run. It is copied for each crash.
pub trait World: Clone {
    /// `None` once it has nothing more to do.
    fn next_move(&mut self, run: &Run, now: Millis) -> Option<Move>;
    /// Each fact, once its record is in the journal.
    fn see(&mut self, run: &Run, fact: &Fact, now: Millis);
    /// The result is for a later move to give.
    fn perform(&mut self, run: &Run, call: CallId, effect: &Effect, now: Millis);
    /// The process has died, with its calls in flight.
    fn lose_process(&mut self) {}
}

pub enum Move {
    Feed(Input),
    /// An event's name and payload.
    Publish(String, Text),
    /// Time passes until then.
    Wait(Millis),
}

#[derive(Clone)]
pub struct Event {
    pub name: String,
    pub payload: Text,
    pub is_from_run: bool,
    at: Millis,
}

/// All that survives the process.
#[derive(Clone)]
pub struct Kept {
    pub now: Millis,
    /// As it is stored.
    pub journal: Vec<Arc<str>>,
    pub events: Vec<Event>,
    definitions: Vec<Arc<Definition>>,
    policy: Arc<Policy>,
}

pub struct Simulator<W> {
    pub run: Run,
    pub world: W,
    pub kept: Kept,
}

impl<W: World> Simulator<W> {
    pub fn new(
        request: Request,
        definition: Arc<Definition>,
        policy: Arc<Policy>,
        world: W,
    ) -> Self {
        let (run, record) = Run::create(RunId::default(), request, definition.clone(), 0);
        let (events, definitions) = (Vec::new(), vec![definition]);
        let kept = Kept { now: 0, journal: Vec::new(), events, definitions, policy };
        let mut simulator = Simulator { run, world, kept };
        simulator.commit(record);
        simulator
    }

    pub fn replay(&self) -> Run {
        let read = |line: &Arc<str>| Ok(serde_json::from_str(line).expect("it was written here"));
        let definition = |digest| {
            let known = self.kept.definitions.iter().find(|known| known.digest == digest);
            Ok(known.expect("each attempt's definition is kept").clone())
        };
        Run::replay(self.run.id, self.kept.journal.iter().map(read), definition, |_, _| {})
            .expect("the journal has its beginning")
    }

    /// This simulation, had the process been killed now and started again.
    pub fn restarted(&self) -> Self {
        let mut copy =
            Simulator { run: self.replay(), world: self.world.clone(), kept: self.kept.clone() };
        copy.world.lose_process();
        copy.feed(Input::Recover);
        copy.feed(Input::Tick);
        copy
    }

    /// One thing happens. False if nothing does.
    pub fn step(&mut self) -> bool {
        match self.world.next_move(&self.run, self.kept.now) {
            None => return false,
            Some(Move::Feed(input)) => self.feed(input),
            Some(Move::Publish(name, payload)) => {
                self.kept.events.push(Event {
                    name,
                    payload,
                    is_from_run: false,
                    at: self.kept.now,
                });
                self.wake_sleepers();
            }
            Some(Move::Wait(until)) => {
                self.kept.now = self.kept.now.max(until);
                self.feed(Input::Tick);
            }
        }
        true
    }

    /// False if things still happen after `most` of them.
    pub fn finish(&mut self, most: usize) -> bool {
        (0..most).any(|_| !self.step())
    }

    fn feed(&mut self, input: Input) {
        if let Input::Reopen(definition) = &input {
            self.kept.definitions.push(definition.clone());
        }
        let record = self.decide(input);
        self.commit(record);
    }

    fn decide(&mut self, input: Input) -> Record {
        self.run.decide(input, self.kept.now, &self.kept.policy)
    }

    fn commit(&mut self, mut record: Record) {
        // A step that begins to wait takes an event that has come already, in the same record.
        let mut next = 0;
        while let Some(fact) = record.facts.get(next) {
            if let Fact::Awaited { step, .. } = *fact
                && let Some(heard) = self.event_for(step)
            {
                record.facts.extend(self.decide(heard).facts);
            }
            next += 1;
        }
        if record.facts.is_empty() {
            return;
        }
        let now = self.kept.now;
        self.kept.journal.push(text::json(&record).into());
        record.facts.iter().for_each(|fact| self.world.see(&self.run, fact, now));
        for call in record.calls(self.run.state.position) {
            if let Some(effect) = self.run.effect(call) {
                self.world.perform(&self.run, call, &effect, now);
            }
        }
        let published = self.run.events(&record);
        if !published.is_empty() {
            self.kept.events.extend(published.into_iter().map(|(_, name, payload)| Event {
                name: name.to_string(),
                payload: payload.into(),
                is_from_run: true,
                at: now,
            }));
            self.wake_sleepers();
        }
    }

    fn wake_sleepers(&mut self) {
        for step in (0..self.run.state.steps.len()).map(StepId) {
            if let Some(heard) = self.event_for(step) {
                self.feed(heard);
            }
        }
    }

    fn event_for(&self, step: StepId) -> Option<Input> {
        let (cue, skip) = self.run.wait_of(step).filter(|_| self.run.is_asleep(step))?;
        let topic = self.run.node(step).agent.wait_for.as_ref()?.topic();
        let has_cue = |event: &&Event| {
            let payload = || serde_json::from_str(&event.payload).unwrap_or_default();
            event.name == topic.event && topic.cue_of(&payload()) == Some(cue)
        };
        let Event { payload, at, .. } = self.kept.events.iter().filter(has_cue).nth(skip)?.clone();
        Some(Input::Heard { step, payload, at })
    }
}
