//! Where the machine looks next. Losing it loses nothing: looking at every open step rebuilds it.

use super::brief::Brief;
use super::fact::{Fact, StepId};
use crate::config::{Id, Millis, Policy, Priority};
use crate::failure::Failure;
use indexmap::IndexMap;
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Agenda {
    pub now: Millis,
    /// Today's, as it was handed in with the latest input.
    pub policy: Arc<Policy>,
    /// The facts of the decision under way.
    pub facts: Vec<Fact>,
    /// Steps for which something has changed.
    pub ready: VecDeque<StepId>,
    /// Steps that wait for room, highest priority first.
    pub held: IndexMap<Lane, BTreeSet<(Reverse<Priority>, StepId)>>,
    /// No reservation has been settled since one last failed to fit.
    pub budget_is_tight: bool,
    pub retries: BTreeSet<(Millis, StepId)>,
    pub deadlines: BTreeSet<(Millis, StepId)>,
    /// The run's budget is spent. It ends once the calls in flight, which are paid for, are in.
    pub exhausted: Option<Failure>,
    /// The process is leaving, so no call starts.
    pub draining: bool,
    /// The calls that a step's end cut off, by attempt.
    pub abandoned: Vec<u64>,
    /// By node, what `Past::has_orphan` said once its tasks were known.
    pub orphans: HashMap<StepId, bool>,
    pub briefs: HashMap<StepId, Arc<Brief>>,
}

/// Something of which a run may use only so much at once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    Provider(Id),
    Commands,
    /// A coordinator's tasks.
    Team(StepId),
    /// A loop's passes.
    Passes(StepId),
    Budget,
}
