//! Shows each record to the metrics and the traces.

use super::{Core, Engine};
use crate::config::{Millis, Secrets};
use crate::failure::Result;
use crate::run::{CallId, Fact, Record, Run, RunId, Status};
use crate::telemetry::{Happening, Levels, Metrics, Tracer, Trail};
use crate::traceparent::Traceparent;
use std::collections::HashMap;
use std::sync::Arc;

/// A process that was killed may not have sent the spans of its last moments, so they go again.
const UNSENT: Millis = 2_000;
/// How many runs are looked at under one hold of the lock.
const STRIDE: usize = 500;

#[derive(Default)]
pub(super) struct Observer {
    pub metrics: Metrics,
    tracer: Option<Tracer>,
    /// Of the running runs.
    trails: HashMap<RunId, Trail>,
    /// From the first scrape on: each waiting run, with how many decisions it has open.
    waiting: Option<HashMap<RunId, usize>>,
    /// The runs with ids below this may be missing from `waiting`.
    unread: Option<u128>,
}

impl Observer {
    pub fn trace(&mut self, secrets: &Arc<Secrets>) {
        self.tracer = Tracer::from_env(secrets);
    }

    /// With no traces of our own, the caller's context is passed on as it came.
    pub fn context_of(&self, run: &Run, call: CallId) -> Option<Traceparent> {
        let own = self.tracer.as_ref().map(|tracer| tracer.context_of_call(run, call.attempt));
        own.or_else(|| run.traceparent())
    }

    fn note_status(&mut self, run: &Run) {
        match &mut self.waiting {
            Some(waiting) if run.state.status == Status::Waiting => {
                waiting.insert(run.id, run.state.decisions.len());
            }
            Some(waiting) if !waiting.is_empty() => drop(waiting.remove(&run.id)),
            _ => {}
        }
    }
}

impl Core {
    /// `run` has just applied `record`, which is not in the journal yet.
    pub(super) fn observe(&mut self, run: &Run, record: &Record) {
        if !self.is_author() {
            self.observer.trails.remove(&run.id);
            return self.observer.note_status(run);
        }
        let Core { observer: Observer { metrics, tracer, trails, .. }, journal, live, .. } = self;
        let first = record.facts.first();
        let known = trails.remove(&run.id).filter(|_| !matches!(first, Some(Fact::Recovered)));
        let (is_known, mut trail, mut spans) =
            (known.is_some(), known.unwrap_or_default(), Vec::new());
        let is_new = matches!(first, Some(Fact::Created(_) | Fact::Opened { .. }));
        if let Some(tracer) = tracer.as_ref().filter(|_| !is_known && !is_new) {
            let (mut recent, mut was_killed) = (std::collections::VecDeque::new(), false);
            // The run was read from this journal a moment ago.
            let _ = journal.replay(run.id, |run, record| {
                while recent.front().is_some_and(|(at, _)| at + UNSENT < record.at) {
                    recent.pop_front();
                }
                trail.follow(run, record, |it| {
                    recent.extend(tracer.span(run, &it, record.at).map(|span| (record.at, span)))
                });
                was_killed = run.state.status == Status::Running
                    && !matches!(record.facts.last(), Some(Fact::Suspended));
            });
            spans.extend(recent.into_iter().filter(|_| was_killed).map(|(_, span)| span));
        }
        let resumed_at = (!is_known).then(|| run.state.position - record.facts.len() as u64);
        trail.follow(run, record, |it| {
            spans.extend(tracer.as_ref().and_then(|tracer| tracer.span(run, &it, record.at)));
            // Another process's call is not ours to count, and traces must not change the metrics.
            if !matches!(&it, Happening::Closed(open, _) if Some(open.position) < resumed_at) {
                metrics.count(run, &it, record.at);
            }
        });
        // A run can leave memory with no record, as when the store fails.
        if trails.len() > 2 * live.len() + 64 {
            trails.retain(|id, _| live.contains_key(id));
        }
        if run.state.status == Status::Running {
            trails.insert(run.id, trail);
        }
        self.observer.note_status(run);
        if !spans.is_empty() {
            self.then(move |core| {
                if let Some(tracer) = &core.observer.tracer {
                    spans.into_iter().for_each(|span| tracer.exporter.send(span));
                }
            });
        }
    }

    /// Notes the waiting runs among some that have not been looked at. Gives whether to go on.
    fn find_waiting(&mut self) -> Result<bool> {
        if self.observer.waiting.is_none() {
            (self.observer.waiting, self.observer.unread) = (Some(HashMap::new()), Some(u128::MAX));
        }
        let Some(end) = self.observer.unread else { return Ok(false) };
        let found = self.journal.summaries(0..end)?.take(STRIDE).collect::<Result<Vec<_>>>()?;
        for (id, ..) in found.iter().filter(|(_, status, _)| *status == Status::Waiting) {
            super::report(self.peek(*id, |core, run| core.observer.note_status(run)));
        }
        self.observer.unread = found.get(STRIDE - 1).map(|(id, ..)| id.0.as_u128());
        Ok(true)
    }
}

impl Engine {
    /// In Prometheus's text format. It answers also while the store is down.
    pub async fn metrics(&self) -> String {
        let store_is_up = self.find_waiting().await.and_then(|()| self.health()).is_ok();
        let core = &mut *self.lock();
        let (waiting, runs) = (core.observer.waiting.iter().flatten(), core.live.values());
        let open = runs.clone().map(|live| live.run.state.decisions.len());
        let mut running: HashMap<_, _> =
            core.running.keys().map(|target| (target.clone(), 0)).collect();
        runs.clone()
            .for_each(|live| *running.entry(live.run.request.target.clone()).or_default() += 1);
        let levels = Levels {
            running: running.into_iter().collect(),
            queued: core.journal.queued() as usize,
            waiting: waiting.clone().count(),
            decisions: waiting.map(|(_, open)| *open).chain(open).sum(),
            calls_in_flight: runs.map(|live| live.run.calls_in_flight()).sum(),
            config_errors: core.lattice.errors.len(),
            config_warnings: core.lattice.warnings.len(),
            store_is_up,
            nats_is_up: self.has_nats().then_some(core.nats_since.is_some()),
            lost_spans: core.observer.tracer.as_ref().map(|tracer| tracer.exporter.lost()),
        };
        core.observer.metrics.render(levels)
    }

    /// Reads the store once. From then on the records keep the count.
    async fn find_waiting(&self) -> Result<()> {
        while self.lock().find_waiting()? {
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    pub(super) async fn send_last_spans(&self) {
        let tracer = self.lock().observer.tracer.take();
        if let Some(tracer) = tracer {
            tracer.exporter.finish().await;
        }
    }
}
