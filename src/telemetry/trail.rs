//! Pairs each call and decision of a run with its end.

use crate::config::Millis;
use crate::failure::{Code, Failure};
use crate::run::{
    Callee, DecisionId, DecisionKind, Fact, Intent, Record, Reply, Run, Slot, Status, StepId,
};
use std::collections::BTreeMap;

/// What is open in one run.
#[derive(Default)]
pub struct Trail(BTreeMap<(Slot, Lane), Open>);

/// A slot can have one of each open at a time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Call,
    Hooks,
    Decision,
}

pub struct Open {
    pub step: StepId,
    /// Of the fact that began it.
    pub position: u64,
    pub since: Millis,
    pub subject: Subject,
}

pub enum Subject {
    Call(Callee),
    Decision(DecisionId, DecisionKind),
}

pub enum Ending<'a> {
    Replied(&'a Reply),
    Done,
    Failed { code: Code, is_retried: bool },
}

pub enum Happening<'a> {
    Closed(Open, Ending<'a>),
    StepEnded(StepId),
    Recovered,
    RunEnded(Status, Option<&'a Failure>),
}

impl Ending<'_> {
    pub fn error(&self) -> Option<Code> {
        if let Ending::Failed { code, .. } = self { Some(*code) } else { None }
    }
}

fn failed(code: Code) -> Ending<'static> {
    Ending::Failed { code, is_retried: false }
}

impl Trail {
    /// Tells what has ended in the record that `run` has just applied.
    pub fn follow<'a>(
        &mut self,
        run: &Run,
        record: &'a Record,
        mut tell: impl FnMut(Happening<'a>),
    ) {
        for (position, fact) in record.positions(run.state.position) {
            let mut open = |slot: Slot, lane, subject| {
                let open = Open { step: slot.step, position, since: record.at, subject };
                self.0.insert((slot, lane), open);
            };
            let (key, ending) = match fact {
                Fact::CallStarted { slot, intent } => {
                    let lane = if let Intent::Hook(_) = intent { Lane::Hooks } else { Lane::Call };
                    if let Some(callee) = run.callee(*slot, intent) {
                        open(*slot, lane, Subject::Call(callee));
                    }
                    continue;
                }
                Fact::Asked(asked) => {
                    open(asked.slot, Lane::Decision, Subject::Decision(asked.id, asked.kind));
                    continue;
                }
                Fact::Replied { step, reply } => (own_call(*step), Ending::Replied(reply)),
                Fact::Prepared { step, .. } => (own_call(*step), Ending::Done),
                Fact::Returned { slot, .. } => ((*slot, Lane::Call), Ending::Done),
                Fact::CallFailed { slot, error, retry_at, .. } => (
                    (*slot, Lane::Call),
                    Ending::Failed { code: error.code, is_retried: retry_at.is_some() },
                ),
                Fact::Screened { slot, verdict, .. } => (
                    (*slot, Lane::Hooks),
                    if verdict.deny.is_some() { failed(Code::HookDenied) } else { Ending::Done },
                ),
                Fact::Answered { decision, approve, .. } => {
                    let is_it = |open: &Open| matches!(open.subject, Subject::Decision(id, _) if id == *decision);
                    let Some((key, _)) = self.0.iter().find(|(_, open)| is_it(open)) else {
                        continue;
                    };
                    (*key, if *approve { Ending::Done } else { failed(Code::Rejected) })
                }
                Fact::StepEnded { step, error, .. } => {
                    let last = (Slot { step: *step, tool: Some(usize::MAX) }, Lane::Decision);
                    let code = error.as_ref().map_or(Code::Cancelled, |error| error.code);
                    for (_, open) in self.0.extract_if(own_call(*step)..=last, |_, _| true) {
                        tell(Happening::Closed(open, failed(code)));
                    }
                    tell(Happening::StepEnded(*step));
                    continue;
                }
                Fact::Recovered => {
                    for (_, open) in self.0.extract_if(.., |key, _| key.1 != Lane::Decision) {
                        tell(Happening::Closed(open, failed(Code::Interrupted)));
                    }
                    tell(Happening::Recovered);
                    continue;
                }
                Fact::Ended { status, error, .. } => {
                    tell(Happening::RunEnded(*status, error.as_ref()));
                    continue;
                }
                _ => continue,
            };
            if let Some(open) = self.0.remove(&key) {
                tell(Happening::Closed(open, ending));
            }
        }
    }
}

fn own_call(step: StepId) -> (Slot, Lane) {
    (Slot { step, tool: None }, Lane::Call)
}
