//! Starts a run for each tick of each schedule.
//!
//! How far a schedule has been followed commits with the runs that this started, so a tick starts
//! one run whatever crashes. Its receipt still holds if the schedule is taken out and put back.

use super::{Change, Core, Engine, Role, now};
use crate::config::{Id, Millis, Overlap, Schedule};
use crate::digest::Digest;
use crate::failure::Result;
use crate::run::{Cause, Chain, Request, Run, RunId, Status};
use crate::text;
use crate::trigger::{date_time, ticks};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// What the `cause` of a scheduled run begins with.
const CAUSE: &str = "schedule.";
/// The ticks that one schedule may have waiting. Past that, the oldest are dropped.
const MOST_OWED: usize = 1_000;
/// A timer stands still while the machine sleeps, so the clock is read at least this often.
const GLANCE: Millis = 30_000;
/// A tick that is noticed later than this was missed.
const LATEST: Millis = 2 * GLANCE;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    /// Of the keys that say when it ticks.
    timing: Digest,
    /// Each tick up to here has been started, dropped, or put in `owed`.
    seen: Millis,
    owed: VecDeque<Millis>,
    last_run: Option<RunId>,
}

pub(super) async fn run(engine: Engine) {
    // In a cluster a tick may have fallen due while its role was passing from one daemon to another.
    let up_since = if engine.0.cluster.get().is_some() { 0 } else { now() };
    while !engine.lock().closed {
        let next = engine.transact(|core| core.follow_schedules(up_since)).await;
        let woken = engine.0.has_tick.notified();
        // A failure of the store is reported where it is handled.
        match next.unwrap_or(Some(now() + 1_000)) {
            Some(at) => {
                let wait = Duration::from_millis(at.saturating_sub(now()).min(GLANCE));
                let _ = tokio::time::timeout(wait, woken).await;
            }
            None => woken.await,
        }
    }
}

impl Core {
    /// A queued tick may be waiting for `run`, which has just ended.
    pub(super) fn release_schedule(&self, run: &Run) {
        if run.request.cause.as_ref().is_some_and(|cause| cause.event.starts_with(CAUSE)) {
            self.engine().0.has_tick.notify_one();
        }
    }

    /// Gives the time of the next tick.
    fn follow_schedules(&mut self, up_since: Millis) -> Result<Option<Millis>> {
        let (lattice, now) = (self.lattice.clone(), now());
        let before: BTreeMap<Id, Progress> = self.journal.schedules()?;
        let mut next = Vec::new();
        for schedule in lattice.schedules.values() {
            if !self.has_role(|| Role::Schedule(schedule.id.clone())) {
                continue;
            }
            self.begin_anew();
            let mut progress = before.get(&schedule.id).cloned().unwrap_or_default();
            let Schedule { every, cron, timezone, .. } = &**schedule;
            let timing = Digest::of([text::json(&(every, cron, timezone, schedule.is_enabled()))]);
            // A schedule that is new, moved or switched on has missed nothing.
            if progress.timing != timing {
                (progress.timing, progress.seen) = (timing, progress.seen.max(now));
            }
            if schedule.is_enabled() {
                let since = up_since.max(now.saturating_sub(LATEST));
                progress.advance(schedule, since, now);
                self.start_owed(schedule, &mut progress)?;
                next.extend(ticks::next(schedule, progress.seen));
            } else {
                progress.owed.clear();
            }
            if before.get(&schedule.id) != Some(&progress) {
                self.change(Change::Schedule(schedule.id.clone(), Some(progress)))?;
            }
        }
        // In a cluster it may be in another daemon's files, so that is left to one that had it.
        for gone in before.into_keys().filter(|id| !lattice.schedules.contains_key(id)) {
            if self.member.is_none() {
                self.change(Change::Schedule(gone, None))?;
            }
        }
        Ok(next.into_iter().min())
    }

    fn start_owed(&mut self, schedule: &Schedule, progress: &mut Progress) -> Result<()> {
        let started_before = progress.last_run;
        while let Some(&tick) = progress.owed.front().filter(|_| self.check_queue().is_ok()) {
            let last = progress.last_run.map(|id| self.journal.status(id)).transpose()?.flatten();
            // In a cluster, one that has just been started is not in the index yet.
            let last = last.or((progress.last_run != started_before).then_some(Status::Queued));
            match (schedule.overlap, last.is_some_and(|status| !status.has_ended())) {
                (Overlap::Queue, true) => break,
                (Overlap::Skip, true) => {
                    let (schedule, tick) = (&schedule.id, date_time(tick));
                    match progress.last_run.filter(|_| last == Some(Status::Waiting)) {
                        Some(run) => tracing::warn!(
                            %schedule,
                            tick,
                            "skipped a tick: the last run waits for a decision; \
                             `lattice approve {run}` or `lattice reject {run}` lets it go on"
                        ),
                        None => {
                            tracing::info!(%schedule, tick, "skipped a tick: the last run has not ended");
                        }
                    }
                }
                _ => progress.last_run = Some(self.start_tick(schedule, tick)?),
            }
            progress.owed.pop_front();
        }
        Ok(())
    }

    fn start_tick(&mut self, schedule: &Schedule, tick: Millis) -> Result<RunId> {
        let (name, time) = (format!("{CAUSE}{}", schedule.id), date_time(tick));
        let receipt = Digest::of([&name, &time]);
        let goal = schedule.goal.as_deref().filter(|goal| !goal.trim().is_empty());
        let request = Request {
            target: schedule.workflow.clone(),
            goal: goal.unwrap_or(&schedule.id).into(),
            input: json!({"scheduled_at": time}),
            cause: Some(Cause::new(&name, Chain::new(RunId(receipt.as_uuid()), 0))),
            ..Request::default()
        };
        match self.started_for(&request, Some(receipt))? {
            Some(earlier) => Ok(earlier),
            None => self.launch(request, Some(receipt), Ok(())),
        }
    }
}

impl Progress {
    /// Takes in the ticks up to `now`. Those up to `since` were missed.
    fn advance(&mut self, schedule: &Schedule, since: Millis, now: Millis) {
        let Some(first) = ticks::next(schedule, self.seen).filter(|&first| first <= now) else {
            return;
        };
        let after = if schedule.catch_up { self.seen } else { self.seen.max(since) };
        // Of several that are due at once, all but one would overlap.
        let most = if schedule.overlap == Overlap::Skip { 1 } else { MOST_OWED };
        let due: Vec<_> = ticks::between(schedule, after, now).take(most).collect();
        if due.last() != Some(&first) {
            let since = date_time(first);
            tracing::warn!(schedule = %schedule.id, since, "missed ticks that are not made up for");
        }
        self.owed.extend(due.into_iter().rev());
        if let excess @ 1.. = self.owed.len().saturating_sub(MOST_OWED) {
            tracing::warn!(schedule = %schedule.id, "{MOST_OWED} ticks are queued; dropped {excess}");
            self.owed.drain(..excess);
        }
        self.seen = now;
    }
}
