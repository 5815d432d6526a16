//! The one graph scheduler, for nodes and tasks alike. A completion costs its own out-edges.

use super::agenda::Lane;
use super::brief::Brief;
use super::fact::*;
use super::state::Run;

use crate::failure::{Code, Failure};
use crate::text::excerpt;
use std::cmp::Reverse;

/// Processes at once in one run. More would only be cut off together by a crash.
const MOST_COMMANDS: usize = 128;
/// A decision that has made this many facts starts no more passes. Passes that make no call end at
/// once, so a loop of them would otherwise keep the engine from every other run.
const LONG_DECISION: usize = 1_000;

impl Run {
    pub(super) fn schedule(&mut self) {
        let now = self.agenda.now;
        for timers in [&mut self.agenda.retries, &mut self.agenda.deadlines] {
            while timers.first().is_some_and(|(at, _)| *at <= now) {
                self.agenda.ready.extend(timers.pop_first().map(|(_, step)| step));
            }
        }
        loop {
            while let Some(step) = self.agenda.ready.pop_front() {
                self.advance(step);
            }
            let open = self
                .agenda
                .held
                .iter()
                .position(|(lane, held)| !held.is_empty() && self.has_room(lane));
            let Some((at, (_, step))) =
                open.and_then(|at| Some((at, self.agenda.held[at].pop_first()?)))
            else {
                return self.come_back_to_loops();
            };
            // Nested loops are many, and each is looked at here for as long as it has a lane.
            let (lane, held) = self.agenda.held.get_index(at).expect("it was just found");
            if matches!(lane, Lane::Passes(_)) && held.is_empty() {
                self.agenda.held.swap_remove_index(at);
            }
            match self[step].status {
                Status::Pending
                    if self[step].broken_need.is_none()
                        && self[step].unmet == 0
                        && !self.is_held_still(step) =>
                {
                    self.start(step)
                }
                _ => self.advance(step),
            }
        }
    }

    fn is_long_decision(&self) -> bool {
        self.agenda.facts.len() >= LONG_DECISION
    }

    /// Sets a timer for the loops that a long decision has left waiting.
    fn come_back_to_loops(&mut self) {
        if self.is_long_decision() {
            let soon = self.agenda.now + 1;
            self.agenda.retries.extend(self.agenda.held.keys().filter_map(|lane| match lane {
                Lane::Passes(looping) => Some((soon, *looping)),
                _ => None,
            }));
        }
    }

    fn has_room(&self, lane: &Lane) -> bool {
        let in_use = || self.state.ledger.in_flight(lane);
        let stopping = self.agenda.draining
            || self.agenda.exhausted.is_some()
            || self.agenda.policy.is_incomplete;
        !stopping
            && match lane {
                Lane::Provider(name) => {
                    in_use() < self.definition.providers[name].max_concurrency()
                }
                Lane::Commands => in_use() < MOST_COMMANDS,
                Lane::Team(node) => {
                    self.team(*node).running_tasks
                        < self.node(*node).agent.coordinator.max_parallel.get() as usize
                }
                Lane::Passes(looping) => {
                    !self.is_long_decision()
                        && self.flow(*looping).running_passes
                            < self.node(*looping).agent.max_parallel()
                }
                Lane::Budget => !self.agenda.budget_is_tight,
            }
    }

    /// Whether the step may use `lane` now. If not, it is looked at again when it may.
    pub(super) fn take_room(&mut self, step: StepId, lane: Lane) -> bool {
        let has_room = self.has_room(&lane);
        if !has_room {
            self.hold(step, lane);
        }
        has_room
    }

    pub(super) fn hold(&mut self, step: StepId, lane: Lane) {
        let priority = self[step].task().map(|task| task.priority).unwrap_or_default();
        self.agenda.held.entry(lane).or_default().insert((Reverse(priority), step));
    }

    /// Does whatever the step's state calls for. Calling it again does nothing more.
    fn advance(&mut self, step: StepId) {
        match (self[step].status, self[step].deadline) {
            (Status::Pending, _) if self[step].is_node() => self.consider_node(step),
            (Status::Pending, _) => self.consider(step),
            (Status::Running, Some(deadline)) if deadline <= self.agenda.now => {
                // An answer that has just come in is paid for.
                if self.has_answer(step) {
                    self.converse(step);
                }
                let limit =
                    self.timeout(step).map(|limit| format!(" of {limit}")).unwrap_or_default();
                self.abort(
                    step,
                    &Code::Timeout.because(format!("the step passed its timeout{limit}")),
                );
            }
            (Status::Running, deadline) => {
                self.agenda.deadlines.extend(deadline.map(|deadline| (deadline, step)));
                self.watch_decisions(step);
                match self[step].conversation {
                    _ if self[step].status.has_ended() => {}
                    Some(_) => self.converse(step),
                    None if self[step].flow.is_some() => self.steer(step),
                    None => self.coordinate(step),
                }
            }
            _ => {}
        }
    }

    fn has_answer(&self, step: StepId) -> bool {
        self[step].conversation.as_ref().is_some_and(|conversation| conversation.answer().is_some())
    }

    fn is_held_still(&self, step: StepId) -> bool {
        self[step].task().is_some() && self[step].parent.is_some_and(|team| self.is_frozen(team))
    }

    fn consider(&mut self, step: StepId) {
        match self.reason_to_skip(step) {
            _ if self.is_held_still(step) => {}
            Some(reason) => self.end(step, Status::Skipped, None, Some(reason)),
            None if self[step].unmet > 0 => {}
            None if self[step].task().is_some() => self.hold(step, Lane::Team(self[step].node)),
            None => self.start(step),
        }
    }

    pub(super) fn reason_to_skip(&self, step: StepId) -> Option<Failure> {
        let need = self[step].broken_need?;
        let code =
            if self.is_outside(need) { Code::DependencyOutsideRun } else { Code::DependencyFailed };
        let fate = if self[need].status == Status::Skipped { "was skipped" } else { "failed" };
        Some(
            code.because(format!(
                "it depends on `{}`, which {fate}",
                excerpt(self.label(need), 80)
            )),
        )
    }

    pub(super) fn start(&mut self, step: StepId) {
        let deadline = self.timeout(step).map(|limit| self.agenda.now + limit.0);
        if !self.has_conversation(step) {
            return self.record(Fact::StepStarted { step, print: None, from: None, deadline });
        }
        let brief = match self.brief(step) {
            Ok(brief) => brief,
            Err(failure) => return self.fail(step, failure),
        };
        let from = self.state.past.find(self[step].key, brief.print);
        if from.is_none()
            && !self[step].may_redo
            && let Some(why) = self.reason_to_doubt(step, &brief)
        {
            let message = format!("`{}` {why}. Start it?", excerpt(self.label(step), 80));
            return self.ask(
                Slot { step, tool: None },
                DecisionKind::Redo,
                message,
                brief.content(),
                None,
            );
        }
        self.record(Fact::StepStarted { step, print: Some(brief.print), from, deadline });
    }

    /// Why starting the step afresh could repeat a side effect.
    fn reason_to_doubt(&mut self, step: StepId, brief: &Brief) -> Option<&'static str> {
        let (past, node) = (&self.state.past, self.root(step));
        if self[step].follows_effect && brief.can_act() {
            return Some("takes the place of a failed task that has already had a side effect");
        }
        if brief.can_act() && self[step].task().is_some_and(|task| past.has_abandoned(task)) {
            return Some(
                "repeats a task of a method that was given up, which has had a side effect, or may have",
            );
        }
        if !self.state.resumed || brief.is_idempotent() {
            return None;
        }
        if past.had_side_effect(self[step].key) {
            return Some("has changed, but it has already had a side effect, or may have");
        }
        if !brief.can_act()
            || past.knows(self[step].identity())
            || !matches!(self[step].work, Work::Node | Work::Task { .. })
        {
            return None;
        }
        let node_key = self[node].key;
        let has_orphan = *self
            .agenda
            .orphans
            .entry(node)
            .or_insert_with(|| past.has_orphan(node_key, &self.state.steps));
        has_orphan.then_some(
            "is new, and may be a step that has already had a side effect, moved or renamed",
        )
    }

    pub(super) fn end(
        &mut self,
        step: StepId,
        status: Status,
        output: Option<Output>,
        error: Option<Failure>,
    ) {
        self.record(Fact::StepEnded { step, status, output, error });
        if status == Status::Completed && self[step].is_declared() {
            self.emit(Some(step), "", self.node(step).agent.emits.clone());
        }
    }

    pub(super) fn fail(&mut self, step: StepId, failure: Failure) {
        self.abort_children(step, &failure);
        self.end(step, Status::Failed, None, Some(failure));
    }

    pub(super) fn abort_children(&mut self, step: StepId, failure: &Failure) {
        for child in self[step].children.clone() {
            self.abort(child, failure);
        }
    }

    /// Ends a step and all that is under it. What had not started is skipped.
    pub(super) fn abort(&mut self, step: StepId, failure: &Failure) {
        if self[step].status.has_ended() {
            return;
        }
        self.abort_children(step, failure);
        let status = match (self[step].status, failure.code) {
            (Status::Pending, _) => Status::Skipped,
            (_, Code::Cancelled) => Status::Cancelled,
            _ => Status::Failed,
        };
        self.end(step, status, None, Some(failure.clone()));
    }
}
