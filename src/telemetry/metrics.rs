//! What `/metrics` shows. Counters begin at zero with each process.

use super::trail::{Ending, Happening, Open, Subject};
use crate::config::{Id, Millis};
use crate::run::{Callee, ModelUse, Run};
use crate::text::word;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};
use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

/// Files may be generated, so any further name of a target, model or tool is shown as `_other`.
const MOST_NAMES: usize = 1_000;
const SECONDS: [f64; 14] =
    [0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0, 14400.0];
const COMMIT_SECONDS: [f64; 10] = [0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 2.5];

type Label = (&'static str, Cow<'static, str>);
type Counts<const N: usize> = Family<[Label; N], Counter>;

struct Durations<const N: usize>(Family<[Label; N], Histogram>);

impl<const N: usize> Default for Durations<N> {
    fn default() -> Self {
        Durations(Family::new_with_constructor(|| Histogram::new(SECONDS)))
    }
}

impl<const N: usize> Durations<N> {
    fn add(&self, labels: &[Label; N], from: Millis, to: Millis) {
        self.0.get_or_create(labels).observe(to.saturating_sub(from) as f64 / 1e3);
    }
}

struct Commits(Histogram);

impl Default for Commits {
    fn default() -> Self {
        Commits(Histogram::new(COMMIT_SECONDS))
    }
}

#[derive(Default)]
pub struct Metrics {
    names: HashSet<String>,
    runs: Counts<2>,
    run_errors: Counts<2>,
    run_time: Durations<1>,
    recoveries: Counter,
    steps: Counts<2>,
    model_calls: Counts<3>,
    model_time: Durations<2>,
    tokens: Counts<4>,
    cost: Family<[Label; 3], Counter<f64, AtomicU64>>,
    calls: Counts<3>,
    call_time: Durations<2>,
    retries: Counts<2>,
    commits: Commits,
}

/// How things stand at the moment of a scrape.
#[derive(Default)]
pub struct Levels {
    pub running: Vec<(Id, usize)>,
    pub queued: usize,
    pub decisions: usize,
    pub calls_in_flight: usize,
    pub config_errors: usize,
    pub config_warnings: usize,
    pub store_is_up: bool,
    /// `None` without NATS.
    pub nats_is_up: Option<bool>,
    /// `None` without traces.
    pub lost_spans: Option<u64>,
}

fn outcome(ending: &Ending) -> Label {
    ("outcome", ending.error().map_or("ok".into(), |code| code.to_string().into()))
}

impl Metrics {
    fn named(&mut self, key: &'static str, name: &str) -> Label {
        let has_room = self.names.contains(name)
            || (self.names.len() < MOST_NAMES && self.names.insert(name.to_owned()));
        (key, if has_room { name.to_owned().into() } else { "_other".into() })
    }

    pub fn committed(&self, took: Duration) {
        self.commits.0.observe(took.as_secs_f64());
    }

    pub fn count(&mut self, run: &Run, happening: &Happening, now: Millis) {
        match happening {
            Happening::Closed(Open { subject: Subject::Call(callee), since, .. }, ending) => {
                self.call(run, callee, ending, *since, now)
            }
            Happening::Closed(..) => {}
            Happening::Recovered => drop(self.recoveries.inc()),
            Happening::StepEnded(step) => {
                let target = self.named("target", &run.request.target);
                let status = ("status", run[*step].status.to_string().into());
                self.steps.get_or_create(&[target, status]).inc();
            }
            Happening::RunEnded(status, error) => {
                let target = self.named("target", &run.request.target);
                let status = ("status", status.to_string().into());
                self.runs.get_or_create(&[target.clone(), status]).inc();
                if let Some(error) = error {
                    let code = ("code", error.code.to_string().into());
                    self.run_errors.get_or_create(&[target.clone(), code]).inc();
                }
                self.run_time.add(&[target], run.state.opened_at, now);
            }
        }
    }

    fn call(&mut self, run: &Run, callee: &Callee, ending: &Ending, since: Millis, now: Millis) {
        let (kind, name) = match callee {
            Callee::Model(_) => ("model", String::new()),
            Callee::Tool { name, .. } => ("tool", name.clone()),
            Callee::Command(agent) => ("command", agent.to_string()),
            Callee::Service(agent) => ("service", agent.to_string()),
            Callee::Hooks(point) => ("hooks", word(point)),
            Callee::Preparation => ("prepare", String::new()),
        };
        let kind: Label = ("kind", kind.into());
        if let Ending::Failed { code, is_retried: true } = ending {
            self.retries.get_or_create(&[kind.clone(), ("code", code.to_string().into())]).inc();
        }
        let Callee::Model(used) = callee else {
            let name = self.named("name", &name);
            self.calls.get_or_create(&[kind.clone(), name.clone(), outcome(ending)]).inc();
            return self.call_time.add(&[kind, name], since, now);
        };
        let ModelUse { provider, model, price, .. } = &**used;
        let (provider, model) = (self.named("provider", provider), self.named("model", model));
        self.model_calls.get_or_create(&[provider.clone(), model.clone(), outcome(ending)]).inc();
        if let Ending::Replied(reply) = ending {
            let target = self.named("target", &run.request.target);
            for (side, tokens) in [("input", reply.input_tokens), ("output", reply.output_tokens)] {
                let labels =
                    [target.clone(), provider.clone(), model.clone(), ("type", side.into())];
                self.tokens.get_or_create(&labels).inc_by(tokens);
            }
            if let Some(price) = price {
                let cost = price.of(reply.input_tokens, reply.output_tokens);
                self.cost.get_or_create(&[target, provider.clone(), model.clone()]).inc_by(cost);
            }
        }
        self.model_time.add(&[provider, model], since, now);
    }

    /// In Prometheus's text format.
    #[rustfmt::skip]
    pub fn render(&mut self, levels: Levels) -> String {
        fn level(value: usize) -> impl Metric {
            ConstGauge::new(value as i64)
        }
        let (running, build) = (Family::<[Label; 1], Gauge>::default(), Family::<[Label; 1], Gauge>::default());
        for (target, count) in levels.running {
            running.get_or_create(&[self.named("target", &target)]).inc_by(count as i64);
        }
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION").into())]).set(1);

        let mut all = Registry::with_prefix("lattice");
        all.register("runs", "Runs that ended", self.runs.clone());
        all.register("run_errors", "Runs that ended with an error", self.run_errors.clone());
        all.register("run_duration_seconds", "From a fire to the run's end", self.run_time.0.clone());
        all.register("runs_running", "Runs under way in this process", running);
        all.register("runs_queued", "Runs that wait for room", level(levels.queued));
        all.register("decisions_waiting", "Open decisions", level(levels.decisions));
        all.register("recoveries", "Runs taken on after a process stopped", self.recoveries.clone());
        all.register("steps", "Nodes, tasks and other steps that ended", self.steps.clone());
        all.register("model_calls", "Model calls that ended", self.model_calls.clone());
        all.register("model_call_duration_seconds", "From a model call's intent to its result", self.model_time.0.clone());
        all.register("tokens", "Tokens that providers reported", self.tokens.clone());
        all.register("cost", "Spent on models that have a price", self.cost.clone());
        all.register("calls", "Other calls that ended", self.calls.clone());
        all.register("call_duration_seconds", "From another call's intent to its result", self.call_time.0.clone());
        all.register("calls_in_flight", "Calls under way", level(levels.calls_in_flight));
        all.register("retries", "Failed calls that are made again", self.retries.clone());
        all.register("commit_duration_seconds", "To write and sync one batch", self.commits.0.clone());
        all.register("config_errors", "Errors in the files", level(levels.config_errors));
        all.register("config_warnings", "Warnings in the files", level(levels.config_warnings));
        all.register("store_up", "Whether the store can be written", level(levels.store_is_up.into()));
        if let Some(is_up) = levels.nats_is_up {
            all.register("nats_up", "Whether NATS is connected", level(is_up.into()));
        }
        if let Some(lost) = levels.lost_spans {
            let lost = prometheus_client::metrics::counter::ConstCounter::new(lost);
            all.register("spans_lost", "Spans that the collector did not take", lost);
        }
        all.register("build_info", "The version", build);
        let mut text = String::new();
        prometheus_text::encode(&mut text, &all).expect("a string takes any text");
        text
    }
}
