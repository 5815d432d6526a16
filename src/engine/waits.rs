//! Hands events to the steps that `wait_for` them.
//!
//! An event is first kept, and a step always takes it from there. So one that comes before its step,
//! one that comes after, and one that a re-fire needs again are the same case.

use super::runs::Live;
use super::{Core, Event, now, report};
use crate::config::Millis;
use crate::digest::Digest;
use crate::failure::Result;
use crate::journal::{Chore, Clock, Kept};
use crate::run::{Fact, Input, Run, RunId, Status, StepId};

/// Longer than a redelivery takes.
const KEPT_AT_LEAST: Millis = 600_000;

impl Core {
    /// Gives the runs that the event has woken.
    pub(super) fn wake_sleepers(&mut self, event: &Event) -> Result<Vec<RunId>> {
        let name = Digest::of([&*event.name]);
        let (topics, mut woken) = (self.journal.topics(name)?, Vec::new());
        if topics.is_empty() {
            return Ok(woken);
        }
        let payload = serde_json::from_str(&event.payload).unwrap_or_default();
        for topic in topics {
            let Some(cue) = topic.cue_of(&payload) else { continue };
            let (at, id) = (now(), uuid::Uuid::now_v7());
            let kept =
                Kept { at, topic: topic.digest(), event: name, cue, id, receipt: event.receipt };
            if !self.journal.keep_event(&kept, &event.payload)? {
                continue;
            }
            self.schedule(Clock::Timer, at + KEPT_AT_LEAST, Chore::Event(kept));
            for steps in self.journal.sleepers(cue)?.chunk_by(|a, b| a.0 == b.0) {
                // One damaged run must not keep the event from the others.
                report(self.take(steps[0].0).and_then(|mut live| {
                    let heard = steps.iter().try_for_each(|(_, step)| self.offer(&mut live, *step));
                    woken.push(live.run.id);
                    if !self.engine().is_daemon() {
                        self.woken.insert(live.run.id, live.run.chain().root);
                    }
                    self.put_back(live).and(heard)
                }));
            }
        }
        Ok(woken)
    }

    /// The runs that `root` has caused, and those that were woken here with what they have caused.
    pub(super) fn set_going(&self, root: RunId) -> Result<indexmap::IndexSet<RunId>> {
        let mut runs: indexmap::IndexSet<_> = self.woken.keys().copied().collect();
        for &root in self.woken.values().chain([&root]) {
            runs.extend(self.journal.chain(root)?);
        }
        Ok(runs)
    }

    fn offer(&self, live: &mut Live, step: StepId) -> Result<()> {
        if let Some((cue, skip)) = live.run.wait_of(step)
            && let Some((at, payload)) = self.journal.heard(cue, live.run.state.created_at, skip)?
        {
            live.feed(Input::Heard { step, payload, at });
        }
        Ok(())
    }

    /// Gives each step that has just begun to wait its event, if that has come already.
    pub(super) fn catch_up(&self, live: &mut Live) -> Result<()> {
        let mut next = 0;
        while let Some(fact) =
            live.unwritten_facts().get(next).filter(|_| !live.run.state.topics.is_empty())
        {
            if let Fact::Awaited { step, .. } = *fact {
                self.offer(live, step)?;
            }
            next += 1;
        }
        Ok(())
    }

    pub(super) fn index_wait(&mut self, run: &Run, fact: &Fact) {
        match *fact {
            Fact::Opened { .. } => self.journal.listen(run),
            Fact::Awaited { step, cue } => self.journal.sleep(cue, run.id, step),
            Fact::StepEnded { step, .. } => run
                .wait_of(step)
                .into_iter()
                .for_each(|(cue, _)| self.journal.wake(cue, run.id, step)),
            // A failed run may be fired again, so it listens until it is pruned.
            Fact::Ended { status: Status::Completed | Status::Cancelled, .. } => {
                self.journal.stop_listening(run)
            }
            _ => {}
        }
    }

    pub(super) fn forget_event(&mut self, kept: Kept) -> Result<()> {
        if !self.journal.forget_event(&kept)? {
            let wait = now().saturating_sub(kept.at).clamp(KEPT_AT_LEAST, 86_400_000);
            self.schedule(Clock::Timer, now() + wait, Chore::Event(kept));
        }
        Ok(())
    }
}
