//! Folds one fact into the state. Nothing else changes it. `fold` has the facts of a conversation.

use super::fact::*;
use super::state::{CallState, Conversation, Run, Step, Team};
use crate::config::{Definition, Millis};
use crate::digest::Digest;
use crate::failure::{Code, Failure, Result};

use std::sync::Arc;

impl Run {
    /// Rebuilds a run. `seen` is shown each record once it is applied.
    pub fn replay(
        id: RunId,
        records: impl IntoIterator<Item = Result<Record>>,
        mut definition: impl FnMut(Digest) -> Result<Arc<Definition>>,
        mut seen: impl FnMut(&Run, &Record),
    ) -> Result<Run> {
        let damaged =
            || Code::StoreFailed.because(format!("the journal of run {id} has lost its beginning"));
        let mut records = records.into_iter();
        let first = records.next().ok_or_else(damaged)??;
        let [Fact::Created(request), Fact::Opened { definition: digest }, ..] = &first.facts[..]
        else {
            return Err(damaged());
        };
        let known =
            definition(*digest).map_err(|failure| failure.within(format_args!("run {id}")))?;
        let mut run = Run::blank(id, request.clone(), known, first.at);
        for record in [Ok(first)].into_iter().chain(records) {
            let record = record?;
            run.fold(&record, &mut definition)?;
            seen(&run, &record);
        }
        run.agenda = Default::default();
        run.look_at_every_step();
        Ok(run)
    }

    /// Applies the next record. Only a run that `replay` has made can go on to decide.
    pub fn fold(
        &mut self,
        record: &Record,
        mut definition: impl FnMut(Digest) -> Result<Arc<Definition>>,
    ) -> Result<()> {
        let id = self.id;
        for fact in &record.facts {
            if !self.can_follow(fact, record.at) {
                return Err(Code::StoreFailed.because(format!(
                    "the journal of run {id} is damaged: fact {} does not fit those before it",
                    self.state.position + 1
                )));
            }
            if let Fact::Opened { definition: digest } = fact {
                self.definition = definition(*digest)
                    .map_err(|failure| failure.within(format_args!("run {id}")))?;
            }
            self.apply(fact, record.at);
        }
        Ok(())
    }

    pub(super) fn look_at_every_step(&mut self) {
        self.agenda.ready = (0..self.state.steps.len())
            .map(StepId)
            .filter(|&step| !self[step].status.has_ended())
            .collect();
    }

    pub(super) fn apply(&mut self, fact: &Fact, at: Millis) {
        match fact {
            Fact::Created(_) => {}
            Fact::Inherited(legacy) => self.inherited(legacy),
            Fact::Opened { definition } => self.opened(*definition, at),
            Fact::Received(receipt) => self.state.receipts.push(*receipt),
            Fact::Began { deadline } => {
                (self.state.status, self.state.deadline) = (Status::Running, *deadline)
            }
            Fact::Parked => self.state.status = Status::Waiting,
            Fact::Unparked => self.state.status = Status::Running,
            Fact::Suspended => self.state.recoveries = 0,
            Fact::Recovered => self.recovered(at),
            Fact::Ended { status, error, output } => {
                self.state.output = output.clone().or_else(|| self.output_of_final_nodes(None));
                (self.state.status, self.state.error) = (*status, error.clone());
            }
            Fact::Routed { step, route, reason } => {
                self.change_team(*step, |team| team.route = Some((*route, reason.clone())))
            }
            Fact::Planned { step, order } => {
                self.reorder(*step, order);
                self.change_team(*step, |team| team.must_plan = false);
                self.thaw(*step);
            }
            Fact::Revised { step, task, needs } => self.revised(*step, task, needs),
            Fact::Superseded { step, by } => self.superseded(*step, *by),
            Fact::GaveUpMethod { step, key, method } => self.change_team(*step, |team| {
                team.bans.push((*key, *method));
                (team.must_plan, team.revisions) = (true, team.revisions + 1);
            }),
            Fact::Handled { step } => self.handled(*step),
            Fact::Critiqued { step, text } => self.change(*step, |conversation| {
                conversation.corrections = 0;
                conversation.tell(text.clone());
            }),
            Fact::Joined { step, with } => self[*step].joined = Some(with.clone()),
            Fact::Iterated { step, items } => self.iterated(*step, items),
            Fact::Entered { step, request } => self.entered(*step, request),
            Fact::Awaited { step, cue } => self.awaited(*step, *cue),
            Fact::Spawned { parent, steps } => self.spawned(*parent, steps),
            Fact::StepStarted { step, print, from, deadline } => {
                self.step_started(*step, *print, *from, *deadline, at)
            }
            Fact::StepEnded { step, status, output, error } => {
                self.step_ended(*step, *status, output, error, at)
            }
            Fact::CallStarted { slot, intent } => self.call_started(*slot, intent),
            Fact::Replied { step, reply } => self.replied(*step, reply),
            Fact::Returned { slot, text } => self.returned(*slot, text),
            Fact::CallFailed { slot, error, cut_off, retry_at } => {
                self.interrupt(*slot, *cut_off, &error.message, retry_at.unwrap_or(0));
                self.call_mut(*slot).failures += 1;
            }
            Fact::Corrected { step, text } => self.change(*step, |conversation| {
                conversation.corrections += 1;
                conversation.tell(text.clone());
            }),
            Fact::Nudged { step } => self.change(*step, |conversation| {
                conversation.nudged = true;
                conversation.tell(include_str!("prompts/nudge.txt").trim_end().into());
            }),
            Fact::Prepared { step, preparation } => self.prepared(*step, preparation),
            Fact::Screened { slot, point, verdict } => self.screened(*slot, *point, verdict),
            Fact::Retracted { step } => self.change(*step, |conversation| {
                conversation.turns.pop();
                conversation.tool_calls.clear();
                conversation.own_call.after.is_behind = true;
            }),
            Fact::Compacted { step, how } => {
                self.change(*step, |conversation| conversation.compacted(*how))
            }
            Fact::FellBack { step } => self.change(*step, |conversation| {
                conversation.fallbacks += 1;
                conversation.own_call.begin_afresh();
            }),
            Fact::Published { step, .. } => self.conversation_mut(*step).effects += 1,
            Fact::Asked(decision) => {
                self.state.decisions_asked += 1;
                self.state.decisions.insert(decision.slot, decision.clone());
            }
            Fact::Answered { decision, approve, .. } => self.answered(*decision, *approve),
            Fact::Emitted { mark, .. } => drop(self.state.emitted.insert(*mark)),
            Fact::Warned(warning) => drop(self.state.warnings.insert(warning.clone())),
        }
        self.state.position += 1;
        self.state.active_at = at;
    }

    fn opened(&mut self, digest: Digest, at: Millis) {
        let (state, definition) = (&mut self.state, &self.definition);
        (state.opened_at, state.opened_position) = (at, state.position);
        state.resumed = !state.steps.is_empty();
        state.past.absorb(std::mem::take(&mut state.steps));
        state.definitions.insert(digest);
        (state.status, state.recoveries, state.open_nodes) =
            (Status::Queued, 0, definition.nodes.len());
        (state.error, state.output, state.deadline) = (None, None, None);
        (state.counted_steps, state.sleepers, state.decisions) = Default::default();
        state.topics.extend(definition.topics());
        self.state.steps = self.lay_out(None);
        let facts = std::mem::take(&mut self.agenda.facts);
        self.agenda = super::agenda::Agenda {
            facts,
            now: self.agenda.now,
            policy: self.agenda.policy.clone(),
            ..Default::default()
        };
        self.enrol_from(0);
    }

    fn spawned(&mut self, parent: StepId, steps: &[NewStep]) {
        let (first, node) = (self.state.steps.len(), self[parent].node);
        let children = steps
            .iter()
            .map(|new| Step::new(new.key, new.work.clone(), node, Some(parent), new.needs.clone()));
        self.adopt(parent, children.collect());
        steps
            .iter()
            .zip(first..)
            .for_each(|(new, at)| self.child_spawned(parent, StepId(at), &new.work));
        if let [NewStep { work: Work::Delegate { tool, .. }, .. }] = steps {
            self.call_mut(Slot { step: parent, tool: Some(*tool) }).state =
                CallState::Delegated(StepId(first));
            self.conversation_mut(parent).own_call.after.is_behind = true;
        }
    }

    pub(super) fn adopt(&mut self, parent: StepId, children: Vec<Step>) {
        let first = self.state.steps.len();
        self[parent].children.extend((first..first + children.len()).map(StepId));
        self[parent].open_children += children.len();
        self.state.steps.extend(children);
        if self[parent].is_node() {
            self.agenda.orphans.remove(&self.root(parent));
        }
        self.enrol_from(first);
    }

    /// Takes in the steps that were just added.
    fn enrol_from(&mut self, first: usize) {
        for step in (first..self.state.steps.len()).map(StepId) {
            self[step].is_container = self[step].is_node() && !self.has_conversation(step);
            self.state.counted_steps += usize::from(self.counts_against_limit(step));
            self.wire(step);
        }
    }

    /// Some of what a step needs may have ended already, if a plan is being changed.
    pub(super) fn wire(&mut self, step: StepId) {
        (self[step].unmet, self[step].broken_need) = (0, None);
        for at in 0..self[step].needs.len() {
            let need = self[step].needs[at];
            self[need].feeds.push(step);
            if !self[need].status.has_ended() {
                self[step].unmet += 1;
            } else if !self[need].status.delivered() {
                self[step].broken_need.get_or_insert(need);
            }
        }
        self.agenda.ready.push_back(step);
    }

    fn recovered(&mut self, at: Millis) {
        // Time in which no process held the run counts against no timeout.
        let downtime = at.saturating_sub(self.state.active_at);
        self.state.deadline = self.state.deadline.map(|deadline| deadline + downtime);
        self.state.resumed = true;
        self.state.recoveries += 1;
        for step in (0..self.state.steps.len()).map(StepId) {
            if self[step].status == Status::Running {
                self[step].deadline = self[step].deadline.map(|deadline| deadline + downtime);
                self.cut_off(step, "Lattice stopped");
            }
        }
        self.look_at_every_step();
    }

    fn step_started(
        &mut self,
        step: StepId,
        print: Option<Digest>,
        from: Option<usize>,
        deadline: Option<Millis>,
        at: Millis,
    ) {
        let is_flow = self.is_flow(step);
        let seed = || Digest::of([self.id.0.as_bytes(), &self.state.position.to_le_bytes()[..]]);
        let fresh = print
            .map(|print| Box::new(Conversation { print, seed: seed(), ..Conversation::default() }));
        let mut taken_over = from.and_then(|at| self.state.past.take(at));
        if let Some(conversation) = &mut taken_over {
            conversation.resume();
            self.agenda.briefs.remove(&step);
        }
        let started = &mut self[step];
        (started.status, started.started_at, started.deadline) =
            (Status::Running, Some(at), deadline);
        started.conversation = taken_over.or(fresh);
        started.team = (print.is_none() && !is_flow)
            .then(|| Box::new(Team { must_plan: true, ..Team::default() }));
        started.flow = is_flow.then(Box::default);
        self.count_running(step, true);
        self.agenda.ready.push_back(step);
    }

    fn step_ended(
        &mut self,
        step: StepId,
        status: Status,
        output: &Option<Output>,
        error: &Option<Failure>,
        at: Millis,
    ) {
        self.cut_off(step, error.as_ref().map_or("", |error| &error.message));
        for slot in self.decisions_of(step).map(|decision| decision.slot).collect::<Vec<_>>() {
            self.close_decision(slot);
        }
        self.agenda.briefs.remove(&step);
        if let Some(deadline) = self[step].deadline {
            self.agenda.deadlines.remove(&(deadline, step));
        }
        let answer = || match &self[step].conversation {
            Some(conversation) => conversation.answer().cloned().map(Output::Text),
            None => self[self[step].team.as_ref()?.synthesis?].output.clone(),
        };
        let output = output.clone().or_else(|| answer().filter(|_| status.delivered()));
        self.count_running(step, false);
        self.state.sleepers -= usize::from(self.is_asleep(step));
        self[step].end_position = self.state.position;
        let ended = &mut self[step];
        (ended.status, ended.ended_at, ended.output, ended.error) =
            (status, Some(at), output, error.clone());

        if let Some(parent) = ended.parent {
            // What a delegate has done, its parent has done.
            let effects =
                self[step].conversation.as_ref().map_or(0, |conversation| conversation.effects);
            self[parent]
                .conversation
                .iter_mut()
                .for_each(|conversation| conversation.effects += effects);
            self[parent].open_children -= 1;
            self.child_ended(parent, step);
            self.agenda.ready.push_front(parent);
        } else {
            self.state.open_nodes -= 1;
        }
        let was_not_chosen = error.as_ref().is_some_and(|error| error.code == Code::ConditionFalse);
        for at in 0..self[step].feeds.len() {
            let fed = self[step].feeds[at];
            self[fed].unmet -= 1;
            if status.delivered() {
                self[fed].arrived.push(step);
            } else if !was_not_chosen {
                self[fed].broken_need.get_or_insert(step);
            }
            if self[fed].unmet == 0 || !status.delivered() || self.quorum(fed).is_some() {
                self.agenda.ready.push_back(fed);
            }
        }
    }
}
