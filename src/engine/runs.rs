//! Feeds inputs to a run, journals what it decides, and keeps the indexes in step.

use super::calls::Task;
use super::{Answer, Core, Update, now, report};
use crate::config::{Id, Millis, Policy};
use crate::digest::Digest;
use crate::failure::{Code, Failure, Result};
use crate::journal::{Chore, Clock};
use crate::run::{Detail, Fact, Input, Record, Run, RunId, Status};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

/// A run in memory. Dropping it stops its calls and its timer.
pub(super) struct Live {
    pub run: Run,
    /// The status that the indexes have it under, unless it is new.
    pub indexed: Option<Status>,
    /// Of a new run: what leads a later fire to it, and whether it starts whatever else has that name.
    pub name: Option<Digest>,
    pub is_fresh: bool,
    /// In a cluster, this daemon has its lease.
    pub is_held: bool,
    /// Decided, and not yet in the journal.
    unwritten: Option<Record>,
    /// By attempt.
    pub calls: HashMap<u64, Task>,
    timer: Option<(Millis, Task)>,
    policy: Arc<Policy>,
}

impl Live {
    pub fn new(run: Run, created: Option<Record>, policy: Arc<Policy>) -> Box<Live> {
        let indexed = created.is_none().then_some(run.state.status);
        Box::new(Live {
            run,
            indexed,
            unwritten: created,
            name: None,
            is_fresh: false,
            is_held: false,
            calls: HashMap::new(),
            timer: None,
            policy,
        })
    }

    pub fn unwritten_facts(&self) -> &[Fact] {
        self.unwritten.as_ref().map_or(&[], |record| &record.facts)
    }

    /// Inputs that are fed before the run is put back share one record, and so one moment.
    pub fn feed(&mut self, input: Input) {
        let record = self.run.decide(
            input,
            self.unwritten.as_ref().map_or_else(now, |record| record.at),
            &self.policy,
        );
        match &mut self.unwritten {
            Some(unwritten) => unwritten.facts.extend(record.facts),
            None => self.unwritten = Some(record),
        }
    }
}

impl Core {
    /// Takes a run out of memory, or else out of the store. It must be put back.
    pub(super) fn take(&mut self, id: RunId) -> Result<Box<Live>> {
        self.take_with(id, Input::Recover)
    }

    /// `first` is what a run that was cut off is fed before anything else.
    fn take_with(&mut self, id: RunId, first: Input) -> Result<Box<Live>> {
        if let Some(mut live) = self.live.remove(&id) {
            live.policy = self.policy.clone();
            return Ok(live);
        }
        if !matches!(first, Input::Stop(_)) {
            self.check_files()?;
        }
        let mut live = Live::new(self.journal.replay(id, |_, _| {})?, None, self.policy.clone());
        if self.member.is_some() {
            // Without a lease, no call may start.
            live.feed(Input::Drain);
            return Ok(live);
        }
        if !matches!(first, Input::Stop(_)) && !live.run.state.status.has_ended() {
            self.check_plugins(&live.run.definition)?;
        }
        if live.run.state.status == Status::Running {
            *self.running.entry(live.run.request.target.clone()).or_default() += 1;
            live.feed(first);
        }
        if live.run.state.status == Status::Running {
            self.then(move |core| core.drive_live(id, Input::Tick));
            tracing::info!(run = %id, target = %live.run.request.target, "resuming");
        }
        if self.draining {
            live.feed(Input::Drain);
        }
        Ok(live)
    }

    pub(super) fn drive(&mut self, id: RunId, input: Input) -> Result<()> {
        if self.is_leased(id)? {
            return self.send_letter(id, input);
        }
        self.drive_here(id, input)
    }

    /// In a cluster, this takes the run from any other daemon that holds it.
    pub(super) fn drive_here(&mut self, id: RunId, input: Input) -> Result<()> {
        // A run that is only being stopped is not recovered, which could fail it for another reason.
        let first = if matches!(input, Input::Stop(_)) { input.clone() } else { Input::Recover };
        let mut live = self.take_with(id, first)?;
        live.feed(input);
        self.put_back(live)
    }

    /// For a timer or a result, which means nothing once its run has left memory.
    pub(super) fn drive_live(&mut self, id: RunId, input: Input) {
        if self.live.contains_key(&id) {
            report(self.drive_here(id, input));
        }
    }

    /// Journals what was decided, and arranges what follows once that is on disk.
    pub(super) fn put_back(&mut self, mut live: Box<Live>) -> Result<()> {
        let (id, engine) = (live.run.id, self.engine());
        report(self.catch_up(&mut live));
        for attempt in live.run.take_abandoned() {
            live.calls.remove(&attempt);
        }
        self.check_ownership()?;
        let record = live.unwritten.take().filter(|record| !record.facts.is_empty());
        let goes_on = match self.member {
            Some(_) => self.propose_record(&live, record)?,
            None => self.commit_record(&mut live, record)?,
        };
        let wakes_at = live.run.wakes_at();
        if goes_on {
            if wakes_at != live.timer.as_ref().map(|(at, _)| *at) {
                live.timer = wakes_at.map(|at| (at, Task::spawn(wake(engine.clone(), id, at))));
            }
            self.live.insert(id, live);
        } else if live.run.state.status != Status::Running {
            wakes_at.into_iter().for_each(|at| self.schedule(Clock::Timer, at, Chore::Run(id)));
        }
        if self.draining {
            engine.0.call_landed.notify_waiters();
        }
        Ok(())
    }

    /// Says whether the run is running.
    fn commit_record(&mut self, live: &mut Live, record: Option<Record>) -> Result<bool> {
        let (run, id, status) = (&live.run, live.run.id, live.run.state.status);
        live.name.take().into_iter().for_each(|name| self.journal.name(name, id));
        if let Some(record) = record {
            let calls: Vec<_> = record.calls(run.state.position).collect();
            if !calls.is_empty() {
                self.then(move |core| calls.into_iter().for_each(|call| core.start_call(id, call)));
            }
            self.write(run, &record)?;
            self.remember(run, &record)?;
        }
        if live.indexed != Some(status) {
            self.moved(run, live.indexed.replace(status));
        }
        Ok(status == Status::Running)
    }

    /// Stores the record that `run` has just applied, with all that follows from it alone.
    pub(super) fn write(&mut self, run: &Run, record: &Record) -> Result<()> {
        let id = run.id;
        for fact in &record.facts {
            self.index_wait(run, fact);
            match fact {
                Fact::Opened { .. } => {
                    self.journal.keep_definition(id, &run.definition)?;
                    if run.request.cause.is_none() {
                        self.journal.name(super::admission::last_fired(), id);
                    }
                }
                Fact::Received(receipt) => self.journal.name(*receipt, id),

                _ if !self.is_author() => {}
                Fact::Warned(warning) => tracing::warn!(run = %id, "{:?}", self.for_log(warning)),
                Fact::Asked(decision) => {
                    tracing::warn!(run = %id, decision = %decision.id, "{:?}", self.for_log(&decision.message))
                }
                _ => {}
            }
        }
        self.observe(run, record);
        self.journal.append(run, record);
        self.announce(run, record)
    }

    pub(super) fn moved(&mut self, run: &Run, before: Option<Status>) {
        let (id, target, status) = (run.id, &run.request.target, run.state.status);
        self.journal.index(run, before);
        if before.is_none() {
            report(self.await_holders(run));
        }
        if self.member.is_some() {
            // The queue's consumer does the counting.
        } else if status == Status::Running {
            *self.running.entry(target.clone()).or_default() += 1;
        } else if before == Some(Status::Running) {
            self.running.entry(target.clone()).and_modify(|count| *count -= 1);
            self.freed.extend((self.journal.queued() > 0).then(|| target.clone()));
        }
        if status != Status::Queued {
            self.wanted.remove(&id);
        }
        if status.has_ended() {
            match run.definition.workflow.retain {
                Some(retain) => {
                    self.schedule(Clock::Timer, run.state.active_at + retain.0, Chore::Run(id))
                }
                None => self.schedule(Clock::Ended, run.state.active_at, Chore::Run(id)),
            }
            let error = run.state.error.as_ref().map(|error| self.for_log(error));
            if self.is_author() {
                tracing::info!(run = %id, %target, error, "{status}");
            }
            self.release_schedule(run);
            report(self.gather(run));
        }
        if status.is_settled() {
            if let Some(waiters) = self.waiters.remove(&id) {
                let answer = self.answer(run, false);
                self.after_commit.push(Box::new(move |_, outcome| {
                    let outcome = outcome.map(|()| answer).map_err(Failure::clone);
                    waiters.into_iter().for_each(|waiter| drop(waiter.send(outcome.clone())));
                }));
            }
            self.tell_watchers(id, Update::Settled);
        }
        if status.has_ended() {
            self.watchers.remove(&id);
        }
    }

    /// What a run says may quote its goal or its input, which are stored as they were given.
    pub(super) fn for_log(&self, said: &impl ToString) -> String {
        self.engine().secrets().scrub_excerpts(&said.to_string())
    }

    pub(super) fn answer(&mut self, run: &Run, prompts: bool) -> Answer {
        let (request, status) = (&run.request, run.state.status);
        let mut today = || {
            self.definition(&request.target, request.as_agent)
                .map(|definition| definition.digest)
                .ok()
        };
        let files_differ = (!status.has_ended() || run.state.resumed)
            && !run.definition.nodes.is_empty()
            && !run.definition.consolidates
            && request.variant.is_none()
            && today() != Some(run.definition.digest);
        Answer { id: run.id, json: run.to_json(Detail { prompts, files_differ }).into() }
    }

    pub(super) fn has_room(&self, run: &Run) -> bool {
        let limit = run.definition.workflow.max_concurrent_runs.get() as usize;
        !self.draining
            && self.lattice.held_by.is_none()
            && self.running.get(&run.request.target).is_none_or(|count| *count < limit)
    }

    pub(super) fn begin_queued(&mut self, target: &Id) -> Result<()> {
        if self.member.is_some() {
            return Ok(());
        }
        let (is_daemon, mut damaged) = (self.engine().is_daemon(), Vec::new());
        loop {
            let ours = |entry: &Result<RunId>| {
                entry.as_ref().map_or(true, |id| {
                    (is_daemon || self.wanted.contains(id)) && !damaged.contains(id)
                })
            };
            let Some(id) = self.journal.queue(target)?.find(ours).transpose()? else {
                return Ok(());
            };
            let mut live = match self.take(id) {
                // One damaged run must not hold up the queue.
                Err(failure)
                    if failure.code == Code::StoreFailed && !self.journal.pages.has_failed() =>
                {
                    report(Err(failure));
                    damaged.push(id);
                    continue;
                }
                taken => taken?,
            };
            if !self.has_room(&live.run) {
                return Ok(());
            }
            live.feed(Input::Begin);
            self.put_back(live)?;
        }
    }

    pub(super) fn recover(&mut self) -> Result<()> {
        for id in if self.member.is_some() { Vec::new() } else { self.journal.active()? } {
            // One damaged run must not keep the others down.
            report(self.take(id).and_then(|live| self.put_back(live)));
        }
        self.freed = self.journal.queued_targets()?;
        self.resume_deliveries()
    }

    pub(super) fn drive_all(&mut self, input: Input) {
        for id in self.live.keys().copied().collect::<Vec<_>>() {
            self.drive_live(id, input.clone());
        }
    }

    pub(super) fn drain(&mut self) {
        self.draining = true;
        self.member.iter().for_each(super::cluster::Member::files_changed);
        self.drive_all(Input::Drain);
    }

    pub(super) fn suspend(&mut self) -> Result<()> {
        self.drain();
        self.drive_all(Input::Suspend);
        Ok(())
    }
}

async fn wake(engine: super::Engine, id: RunId, at: Millis) {
    // A run that has only paused is due at once, and must not go before the sockets.
    tokio::task::yield_now().await;
    // The timer's clock is not the journal's, so it may ring early.
    while let wait @ 1.. = at.saturating_sub(now()) {
        tokio::time::sleep(Duration::from_millis(wait)).await;
    }
    engine.lock().drive_live(id, Input::Tick);
}
