//! The machine's one entry point, and the life of the run as a whole.

use super::effect::{CallId, Outcome};
use super::fact::*;
use super::legacy::Legacy;
use super::state::Run;
use crate::config::{Definition, EventName, Millis, Policy};
use crate::digest::Digest;
use crate::failure::{Code, Failure};
use std::sync::Arc;

const MOST_RECOVERIES: u32 = 5;

#[derive(Clone)]
pub enum Input {
    /// A run that has just been created is to keep what another finished.
    Inherit(Arc<Legacy>),
    /// A queued run may begin.
    Begin,
    /// A failed or partial run is fired again, on today's definition.
    Reopen(Arc<Definition>),
    /// This process takes on a run that was cut off. A `Tick` must follow, once this is on disk, so
    /// that a run which brings the process down is counted before it does.
    Recover,
    Tick,
    Receive(Digest),
    Result(CallId, Outcome),
    Answer {
        decision: DecisionId,
        approve: bool,
        answer: Option<String>,
    },
    /// An event that came at `at` has the cue that `step` waits for.
    Heard {
        step: StepId,
        payload: crate::text::Text,
        at: Millis,
    },
    Stop(Failure),
    /// Start no more calls.
    Drain,
    Suspend,
}

impl Run {
    /// A new run, queued.
    pub fn create(
        id: RunId,
        request: Request,
        definition: Arc<Definition>,
        now: Millis,
    ) -> (Run, Record) {
        let mut run = Run::blank(id, Arc::new(request), definition, now);
        run.agenda.now = now;
        run.record(Fact::Created(run.request.clone()));
        run.record(Fact::Opened { definition: run.definition.digest });
        let record = run.take_record();
        (run, record)
    }

    /// An input that no longer applies, such as a repeated result, gives no facts.
    pub fn decide(&mut self, input: Input, now: Millis, policy: &Arc<Policy>) -> Record {
        if !Arc::ptr_eq(&self.agenda.policy, policy) {
            self.agenda.policy = policy.clone();
            self.look_at_every_step();
        }
        // The clock may be set back; the journal's time never is.
        let now = now.max(self.state.active_at);
        self.agenda.now = now;
        match (input, self.state.status) {
            (Input::Reopen(definition), Status::Failed | Status::Partial) => {
                self.definition = definition;
                self.record(Fact::Opened { definition: self.definition.digest });
            }
            (_, status) if status.has_ended() => {}
            (Input::Inherit(legacy), _) => self.record(Fact::Inherited(legacy)),
            (Input::Begin, Status::Queued) => {
                self.record(Fact::Began {
                    deadline: self.definition.workflow.timeout.map(|limit| now + limit.0),
                });
            }
            (Input::Recover, Status::Running) if self.state.recoveries >= MOST_RECOVERIES => {
                let message = format!(
                    "the run was recovered {MOST_RECOVERIES} times with no progress; fire it again to go on"
                );
                self.stop(Code::RecoveryLimit.because(message));
            }
            (Input::Recover, Status::Running) => {
                self.record(Fact::Recovered);
                return self.take_record();
            }
            (Input::Receive(receipt), _) => {
                self.record(Fact::Received(receipt));
                return self.take_record();
            }
            (Input::Suspend, Status::Running) => {
                self.record(Fact::Suspended);
                return self.take_record();
            }
            (Input::Result(call, outcome), _) => self.take_result(call, outcome),
            (Input::Answer { decision, approve, answer }, _) => {
                self.take_answer(decision, approve, answer)
            }
            (Input::Heard { step, payload, at }, _) => self.hear(step, payload, at),
            (Input::Stop(failure), _) => self.stop(failure),
            (Input::Drain, _) => self.agenda.draining = true,
            (
                Input::Tick | Input::Begin | Input::Reopen(_) | Input::Recover | Input::Suspend,
                _,
            ) => {}
        }
        if matches!(self.state.status, Status::Running | Status::Waiting) {
            self.carry_on();
        }
        self.take_record()
    }

    /// When the run next needs a `Tick`.
    pub fn wakes_at(&self) -> Option<Millis> {
        let timers = [&self.agenda.retries, &self.agenda.deadlines]
            .into_iter()
            .filter_map(|timers| timers.first());
        timers
            .map(|(at, _)| *at)
            .chain(self.state.deadline)
            .min()
            .filter(|_| !self.state.status.has_ended())
    }

    pub fn calls_in_flight(&self) -> usize {
        self.state.ledger.calls_in_flight()
    }

    /// The attempts whose results are no longer wanted.
    pub fn take_abandoned(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.agenda.abandoned)
    }

    pub(super) fn record(&mut self, fact: Fact) {
        debug_assert!(self.can_follow(&fact, self.agenda.now), "replay would refuse {fact:?}");
        self.apply(&fact, self.agenda.now);
        self.agenda.facts.push(fact);
    }

    fn take_record(&mut self) -> Record {
        Record { at: self.agenda.now, facts: std::mem::take(&mut self.agenda.facts) }
    }

    fn carry_on(&mut self) {
        if let Some(limit) = self.definition.workflow.timeout
            && self.state.deadline.is_some_and(|deadline| deadline <= self.agenda.now)
            && self.state.open_nodes > 0
        {
            return self
                .stop(Code::Timeout.because(format!("the run passed its timeout of {limit}")));
        }
        self.schedule();
        if self.state.open_nodes == 0 {
            return self.finish();
        }
        let mut idle = self.calls_in_flight() == 0;
        if idle && let Some(failure) = self.agenda.exhausted.take() {
            return self.stop(failure);
        }
        let waits = !self.state.decisions.is_empty() || self.state.sleepers > 0;
        if idle && waits {
            let steps = &self.state.steps;
            self.agenda.retries.retain(|(_, step)| !steps[step.0].status.has_ended());
            idle = self.agenda.retries.is_empty()
                && !self.agenda.policy.is_incomplete
                && self.agenda.held.values().all(|held| held.is_empty() || !self.agenda.draining);
        }
        match (self.state.status, idle && waits) {
            (Status::Running, true) => self.record(Fact::Parked),
            (Status::Waiting, false) => self.record(Fact::Unparked),
            _ => {}
        }
    }

    fn finish(&mut self) {
        let (status, output, error) = self.verdict(None);
        self.record(Fact::Ended { status, error, output });
        if status == Status::Completed {
            self.emit(None, "", self.definition.workflow.emits.clone());
        }
    }

    /// How a workflow ends once its nodes have. There is an output only if it has a template for one.
    pub(super) fn verdict(
        &self,
        frame: Option<StepId>,
    ) -> (Status, Option<Output>, Option<Failure>) {
        let cause = self.first_cause(self.nodes_in(frame));
        let status = cause.map_or(Status::Completed, |step| self[step].status);
        let template = self.graph(frame).0.output.as_ref().filter(|_| status.delivered());
        let rendered = template.map(|template| {
            let text = self.render_output(frame, template)?;
            crate::limits::check_output(text.len()).map(|()| text)
        });
        match rendered.transpose() {
            Ok(text) => (
                status,
                text.map(|text| Output::Text(text.into())),
                cause.map(|step| self.cause(step)),
            ),
            Err(failure) => (Status::Failed, None, Some(failure.within("the workflow's output"))),
        }
    }

    /// Ends the run now, and with it every step.
    fn stop(&mut self, failure: Failure) {
        for node in self.nodes() {
            self.abort(node, &failure);
        }
        let status =
            if failure.code == Code::Cancelled { Status::Cancelled } else { Status::Failed };
        self.record(Fact::Ended { status, error: Some(failure), output: None });
    }

    /// Publishes an output, unless an earlier attempt published the same. `list` tells a
    /// node's own `emits` from those of the workflow that it is.
    pub(super) fn emit(&mut self, step: Option<StepId>, list: &str, events: Vec<EventName>) {
        if events.is_empty() {
            return;
        }
        let mark = self.mark_of(step, list);
        if !self.state.emitted.contains(&mark) {
            self.record(Fact::Emitted { step, events, mark });
        }
    }

    pub(super) fn mark_of(&self, step: Option<StepId>, list: &str) -> Digest {
        let source = step.map(|step| self[step].key).unwrap_or_default();
        Digest::of([&[source.bytes(), list.as_bytes()].concat(), self.payload(step).as_bytes()])
    }

    pub(super) fn warn(&mut self, warning: String) {
        if !self.state.warnings.contains(&warning) {
            self.record(Fact::Warned(warning));
        }
    }
}
