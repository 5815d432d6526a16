//! Shows each record to the metrics and the traces.

use super::{Core, Engine};
use crate::config::{Millis, Secrets};
use crate::run::{CallId, Fact, Record, Run, RunId, Status};
use crate::telemetry::{Happening, Levels, Metrics, Tracer, Trail};
use crate::traceparent::Traceparent;
use std::collections::HashMap;
use std::sync::Arc;

/// A process that was killed may not have sent the spans of its last moments, so they go again.
const UNSENT: Millis = 2_000;

#[derive(Default)]
pub(super) struct Observer {
    pub metrics: Metrics,
    tracer: Option<Tracer>,
    /// Of the running runs.
    trails: HashMap<RunId, Trail>,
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
}

impl Core {
    /// `run` has just applied `record`, which is not in the journal yet.
    pub(super) fn observe(&mut self, run: &Run, record: &Record) {
        if !self.is_author() {
            self.observer.trails.remove(&run.id);
            return;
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
        if !spans.is_empty() {
            self.then(move |core| {
                if let Some(tracer) = &core.observer.tracer {
                    spans.into_iter().for_each(|span| tracer.exporter.send(span));
                }
            });
        }
    }
}

impl Engine {
    /// In Prometheus's text format. It answers also while the store is down.
    pub fn metrics(&self) -> String {
        let core = &mut *self.lock();
        let asking = core.journal.asking().into_iter().flatten().flatten();
        let mut running: HashMap<_, _> =
            core.running.keys().map(|target| (target.clone(), 0)).collect();
        core.live
            .values()
            .for_each(|live| *running.entry(live.run.request.target.clone()).or_default() += 1);
        let levels = Levels {
            running: running.into_iter().collect(),
            queued: core.journal.queued() as usize,
            decisions: asking.map(|(_, open)| open.len()).sum(),
            calls_in_flight: core.live.values().map(|live| live.run.calls_in_flight()).sum(),
            config_errors: core.lattice.errors.len(),
            config_warnings: core.lattice.warnings.len(),
            store_is_up: core.journal.pages.store().is_ok(),
            nats_is_up: self.has_nats().then_some(core.nats_since.is_some()),
            lost_spans: core.observer.tracer.as_ref().map(|tracer| tracer.exporter.lost()),
        };
        core.observer.metrics.render(levels)
    }

    pub(super) async fn send_last_spans(&self) {
        let tracer = self.lock().observer.tracer.take();
        if let Some(tracer) = tracer {
            tracer.exporter.finish().await;
        }
    }
}
