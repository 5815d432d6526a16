//! Hands events to the steps that `wait_for` them.
//!
//! An event is first kept, and a step always takes it from there. So one that comes before its step,
//! one that comes after, and one that a re-fire needs again are the same case.

use super::runs::Live;
use super::{Change, Core, Event, now, report};
use crate::config::Millis;
use crate::digest::Digest;
use crate::failure::Result;
use crate::journal::{Chore, Clock, Kept};
use crate::run::{Fact, Input, Run, RunId, Status, StepId};
use crate::text::Text;

/// Longer than a redelivery takes.
const KEPT_AT_LEAST: Millis = 600_000;
/// In the event's own commit. Further runs are woken by the chores, a few at a time.
const WOKEN_AT_ONCE: usize = 64;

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
            if !self.journal.is_kept(&kept)? {
                woken.extend(self.journal.sleepers(cue)?.into_iter().map(|(run, _)| run));
                self.change(Change::Heard(kept, event.payload.clone()))?;
            }
        }
        woken.dedup();
        Ok(woken)
    }

    pub(super) fn keep_event(&mut self, kept: Kept, payload: &str) -> Result<()> {
        self.journal.keep_event(&kept, payload);
        let sleepers = self.journal.sleepers(kept.cue)?;
        self.schedule(Clock::Timer, kept.at + KEPT_AT_LEAST, Chore::Event(kept));
        for (nth, steps) in sleepers.chunk_by(|a, b| a.0 == b.0).enumerate() {
            let id = steps[0].0;
            let is_put_off =
                self.member.is_some() || (nth >= WOKEN_AT_ONCE && self.engine().is_daemon());
            if is_put_off && !self.live.contains_key(&id) {
                self.schedule(Clock::Timer, now(), Chore::Run(id));
                continue;
            }
            // One damaged run must not keep the event from the others.
            report(self.take(id).and_then(|mut live| {
                let heard = steps.iter().try_for_each(|(_, step)| self.offer(&mut live, *step));
                if !self.engine().is_daemon() {
                    self.woken.insert(id, live.run.chain().root);
                }
                self.put_back(live).and(heard)
            }));
        }
        Ok(())
    }

    /// Gives the run the events that have come for it, and the time.
    pub(super) fn rouse(&mut self, id: RunId) -> Result<()> {
        let mut live = self.take(id)?;
        let offered = self.offer_all(&mut live);
        self.put_back(live).and(offered)
    }

    pub(super) fn offer_all(&self, live: &mut Live) -> Result<()> {
        // Before the time, since an event that came in time counts however late it is seen.
        live.run.sleepers().into_iter().try_for_each(|step| self.offer(live, step))?;
        live.feed(Input::Tick);
        Ok(())
    }

    pub(super) fn has_news_for(&self, run: &Run) -> Result<bool> {
        let mut events = run.sleepers().into_iter().map(|step| self.event_for(run, step));
        events.find_map(Result::transpose).transpose().map(|event| event.is_some())
    }

    fn event_for(&self, run: &Run, step: StepId) -> Result<Option<(Millis, Text)>> {
        let heard = |(cue, skip)| self.journal.heard(cue, run.state.created_at, skip);
        run.wait_of(step).map_or(Ok(None), heard)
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
        if let Some((at, payload)) = self.event_for(&live.run, step)? {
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
        if self.journal.forget_event(&kept)? {
            self.litter_event(&kept)?;
        } else {
            let wait = now().saturating_sub(kept.at).clamp(KEPT_AT_LEAST, 86_400_000);
            self.schedule(Clock::Timer, now() + wait, Chore::Event(kept));
        }
        Ok(())
    }
}
