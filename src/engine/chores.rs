//! What falls due for runs that are in the store only: timeouts while waiting, and pruning.

use super::admission::{can_reopen, last_fired, name_of};
use super::memory::{consolidation_name, memory_of};
use super::{Change, Core, Engine, Role, now, report};
use crate::config::Millis;

use crate::failure::{Code, Result};
use crate::journal::{Chore, Clock};
use crate::run::{Run, RunId, Status};
use std::time::Duration;

/// In one commit, so that a backlog does not stall the runs under way.
const AT_ONCE: usize = 64;
/// Chores that fall due close together share a commit.
const SLACK: Millis = 50;
/// Whoever fired a run must be able to collect its answer.
const LEAST_RETAIN: Millis = 2_000;
/// By then NATS has redelivered any message whose acknowledgement was lost.
const REDELIVERY: Millis = 15_000;
/// In a cluster every daemon has every chore. The others come this much after the clerk, and
/// mostly find it done.
const SECOND_LOOK: Millis = 3_000;
/// An append that a chore proposes may be lost, so the chore is looked at again after this.
const RECHECK: Millis = 10_000;

pub(super) async fn run(engine: Engine) {
    while !engine.lock().closed {
        // A failure of the store is reported where it is handled, and wakes this when it is over.
        let wait = engine.transact(Core::do_chores).await.unwrap_or(60_000);
        let _ =
            tokio::time::timeout(Duration::from_millis(wait), engine.0.has_chore.notified()).await;
    }
}

impl Core {
    pub(super) fn retain(&self) -> Millis {
        self.engine().0.options.daemon.as_ref().map_or(0, |daemon| daemon.retain.0)
    }

    fn delay(&self, clock: Clock) -> Millis {
        let lag = if self.has_role(|| Role::Clerk) { 0 } else { SECOND_LOOK };
        lag + if matches!(clock, Clock::Ended) { self.retain() } else { 0 }
    }

    pub(super) fn schedule(&mut self, clock: Clock, at: Millis, chore: Chore) {
        self.journal.schedule(clock, at, &chore);
        if at + self.delay(clock) < self.next_chore {
            self.next_chore = at + self.delay(clock);
            self.engine().0.has_chore.notify_one();
        }
    }

    /// Gives the time until there is more to do.
    fn do_chores(&mut self) -> Result<Millis> {
        let now = now();
        // Looks again daily, in case the clock has been set.
        self.next_chore = now + 86_400_000;
        let mut oldest_unsent = None;
        for clock in [Clock::Timer, Clock::Ended] {
            let (chores, next) =
                self.journal.take_chores(clock, now.saturating_sub(self.delay(clock)), AT_ONCE)?;
            self.next_chore =
                self.next_chore.min(next.map_or(Millis::MAX, |at| at + self.delay(clock)));
            // Without NATS nothing is sent, so what an earlier daemon left would keep every later run.
            // A message is whole without its run, and waits for the next daemon that has NATS.
            if !chores.is_empty() && oldest_unsent.is_none() && self.engine().has_nats() {
                oldest_unsent = self.journal.unsent(0)?.first().map(|(_, message)| message.at);
            }
            for chore in chores {
                self.begin_anew();
                report(match chore {
                    Chore::Run(id) => self.look_after(id, oldest_unsent),
                    Chore::Event(kept) => self.forget_event(kept),
                    Chore::Payload(id) => self.forget_payload(id),
                    Chore::Consolidate(memory) => self.consolidate(memory),
                    Chore::Receipt(receipt) => {
                        self.journal.forget_receipt(receipt);
                        Ok(())
                    }
                });
            }
        }
        Ok(if self.next_chore <= now { 0 } else { self.next_chore - now + SLACK })
    }

    fn look_after(&mut self, id: RunId, oldest_unsent: Option<Millis>) -> Result<()> {
        match self.journal.status(id)? {
            Some(Status::Waiting) => {
                self.rouse(id)?;
                if self.has_proposed() {
                    self.schedule(Clock::Timer, now() + RECHECK, Chore::Run(id));
                }
                Ok(())
            }
            Some(status) if status.has_ended() => {
                let run = self.journal.replay(id, |_, _| {})?;
                let name = name_of(&run.request);
                let is_found_again =
                    name.map(|name| self.journal.named(name)).transpose()?.flatten() == Some(id);
                match self.kept_until(&run, is_found_again, oldest_unsent) {
                    until if until > now() => self.schedule(Clock::Timer, until, Chore::Run(id)),
                    _ if self.is_awaited_by_skill(&run)? => {
                        self.schedule(Clock::Timer, now() + self.grace(), Chore::Run(id))
                    }
                    _ if self.member.is_some() => {
                        self.schedule(Clock::Timer, now() + RECHECK, Chore::Run(id));
                        self.propose_pruning(id)?
                    }
                    _ => self.prune(&run)?,
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn prune(&mut self, run: &Run) -> Result<()> {
        let consolidation = run.definition.consolidates.then(|| consolidation_name(memory_of(run)));
        let names = [name_of(&run.request), consolidation, Some(last_fired())];
        self.journal
            .prune(run, run.state.receipts.iter().copied().chain(names.into_iter().flatten()))?;
        self.forget_gathering(run)
    }

    fn kept_until(&self, run: &Run, is_found_again: bool, oldest_unsent: Option<Millis>) -> Millis {
        let (workflow, ended) = (&run.definition.workflow, run.state.active_at);
        let retained =
            ended + workflow.retain.map_or(self.retain(), |retain| retain.0).max(LEAST_RETAIN);
        let resumable =
            (is_found_again && can_reopen(run)).then_some(ended + workflow.resume_within.0);
        let unsent = oldest_unsent
            .filter(|&at| at <= ended)
            .map(|at| now() + (now().saturating_sub(at) / 4).clamp(1_000, 3_600_000));
        let redeliverable =
            (!run.state.receipts.is_empty()).then(|| self.redelivered_by(run.state.created_at));
        [resumable, unsent, redeliverable].into_iter().flatten().fold(retained, Millis::max)
    }

    fn redelivered_by(&self, received: Millis) -> Millis {
        if self.member.is_some() {
            received + self.grace()
        } else if self.engine().has_nats() {
            self.nats_since.unwrap_or_else(now).max(received) + REDELIVERY
        } else {
            0
        }
    }

    fn forget_payload(&mut self, id: String) -> Result<()> {
        match self.redelivered_by(0) {
            until if until > now() => self.schedule(Clock::Timer, until, Chore::Payload(id)),
            _ => self.journal.forget_payload(&id)?,
        }
        Ok(())
    }
}

impl Engine {
    /// A payload that was sent by reference.
    pub async fn payload(&self, id: &str) -> Result<String> {
        self.catch_up().await?;
        let unknown =
            || Code::NotFound.because("there is no such payload; it may have been pruned");
        self.lock().journal.payload(id)?.ok_or_else(unknown)
    }

    /// Keeps a payload that is sent by reference for `--retain`, and at least ten minutes.
    pub async fn keep_payload(&self, id: &str, payload: &str) -> Result<()> {
        self.transact(|core| {
            let until = now() + core.retain().max(600_000);
            core.change(Change::Payload(id.to_owned(), payload.to_owned(), until))
        })
        .await
    }
}
