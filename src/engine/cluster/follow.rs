//! Builds the index from the journal, entry by entry.

use super::entry::{Entry, Facts, Guard, Life, Progress, block_subject, heard_subject};
use super::{Cluster, FORMING, complain};
use crate::bus::Refusal;
use crate::config::Millis;
use crate::digest::Digest;

use crate::engine::change::Change;
use crate::engine::{Core, now, report};
use crate::failure::{Code, Result};
use crate::journal::{Chore, Clock, Head, Kept, Litter, Stored};
use crate::memory::{self, Amendment};
use crate::run::{Run, RunId, Status};
use anyhow::{bail, ensure};
use futures_util::TryStreamExt;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;
use uuid::Uuid;

/// The journal's end when this index was begun.
const BEGUN: &str = "begun at";
const WANTED: &str = "wanted subjects";
/// Entries between two waits for the store, which bounds what a long catch-up holds in memory.
const STRIDE: u64 = 1_024;
/// Past this many, a queued run is read back from the store when it begins.
const MOST_MIRRORS: usize = 2_048;

impl Cluster {
    pub(super) async fn follow(self: Arc<Self>) {
        let (mut last_error, mut ahead_since) = (String::new(), None);
        while !self.engine.lock().closed {
            let Err(error) = self.read_on(&mut ahead_since).await;
            if error.is::<Refusal>() {
                self.refusal.send_replace(Some(error.to_string()));
                return;
            }
            complain("follow the journal", &error, &mut last_error).await;
        }
    }

    async fn read_on(&self, ahead_since: &mut Option<Instant>) -> anyhow::Result<Infallible> {
        let (end, progress) = (self.log.last_sequence().await?, self.noted_progress().await?);
        let (mut followed, begun) = self.engine.lock().go_on(&self.log.owner, end, progress)?;
        if end < followed {
            // A new leader may be behind for a moment.
            let why = format!(
                "the journal ends at entry {end}, and this daemon has seen {followed}, so NATS has \
                 lost entries or was restored from a backup"
            );
            ensure!(ahead_since.get_or_insert_with(Instant::now).elapsed() > FORMING / 3, why);
            bail!(Refusal::new(format!(
                "{why}. `lattice export` saves what it has; to join as things are, use another --data"
            )));
        }
        *ahead_since = None;
        self.reached.send_replace(followed);
        let mut entries = std::pin::pin!(self.log.read(followed).await?);
        while let Some(stored) = entries.try_next().await? {
            let sequence = stored.sequence;
            if sequence > followed.max(begun) + 1
                && self.noted_progress().await?.trimmed > followed.max(begun)
            {
                self.engine.lock().start_over();
                bail!("entries were trimmed before this daemon saw them");
            }
            {
                let mut core = self.engine.lock();
                ensure!(core.journal.followed()? == followed, "the store was opened again");
                core.take_in(stored, self.id);
            }
            self.reached.send_replace(sequence);
            if std::mem::replace(&mut followed, sequence) / STRIDE != sequence / STRIDE {
                self.engine.locally(|_| Ok(())).await?;
            }
        }
        bail!("the journal's consumer has gone")
    }
}

impl Core {
    /// Gives how far the index has come, and the journal's end when it was begun.
    fn go_on(&mut self, cluster: &str, end: u64, progress: Progress) -> Result<(u64, u64)> {
        self.journal.enlist(cluster)?;
        let begun = self.journal.meta(BEGUN)?.unwrap_or(end);
        self.journal.set_meta(BEGUN, &begun)?;
        self.member().wanted = self.journal.meta(WANTED)?.unwrap_or_default();
        self.note_sent(progress.unsent)?;
        Ok((self.journal.followed()?, begun))
    }

    fn start_over(&mut self) {
        self.discards_store = true;
        self.journal.pages.spoil(Code::StoreFailed.because(
            "this daemon was away for longer than the journal keeps tombstones, so its index is \
             built again",
        ));
    }

    fn take_in(&mut self, stored: Stored, process: Uuid) {
        let Stored { sequence, at, subject, entry } = stored;
        self.journal.follow(sequence);
        let Some((id, bytes)) = entry else { return };
        let is_own = self.member().awaited.contains_key(&id);
        self.member().applying = Some(is_own);
        let place = Place { id, subject, sequence, at };
        let taken = serde_json::from_slice(&bytes)
            .map_err(|error| Code::StoreFailed.because(error.to_string()))
            .and_then(|entry| self.enter(entry, place, process));
        self.member().applying = None;
        if is_own {
            self.member().awaited.insert(id, Some((sequence, taken == Ok(true))));
        }
        report(taken.map(drop).map_err(|why| why.within(format!("journal entry {sequence}"))));
    }

    /// Whether the entry counts. One for a run that is gone does not.
    fn enter(&mut self, entry: Entry, place: Place, process: Uuid) -> Result<bool> {
        let Place { subject, sequence, at, .. } = place;
        let (_, guard, life) = entry.placement();
        let litter = Litter { subject: Some(subject), ..self.litter_at(place) };
        let name = if let Entry::Change(change) = &entry
            && let Change::Named(name, _) = **change
        {
            Some(name)
        } else {
            None
        };
        match life {
            Life::Open => {}
            Life::Brief => self.journal.drop_litter(&Litter { name, ..litter.clone() }),
            Life::Until(due) => self.journal.drop_litter(&Litter { due, ..litter.clone() }),
        }
        let before =
            if guard == Guard::Head { self.journal.head(subject)? } else { Head::default() };
        if guard == Guard::Head {
            self.journal.set_head(subject, Head { sequence, at, is_held: false, ..before });
        }
        match entry {
            Entry::Facts(facts) => return self.enter_facts(facts, place),
            Entry::Pruned(run) => {
                self.journal.drop_litter(&Litter { first: before.first, ..litter });
                self.forget_run(run)?;
            }
            Entry::Letter { run, head, errand } => self.read_letter(run, head, errand),
            Entry::Definition(digest, mut definition) => {
                Arc::get_mut(&mut definition).expect("it was just read").digest = digest;
                self.journal.add_definition(&definition)?;
            }
            Entry::Change(change) => {
                match &*change {
                    Change::Memory(Amendment::Forget { memory, entry }) => {
                        self.litter_memory(*memory, *entry, place)?
                    }
                    Change::Memory(Amendment::Remember { mind, .. }) if before.sequence > 0 => {
                        let entry = Some(memory::entry_id(before.at, before.sequence));
                        self.amend(Amendment::Forget { memory: mind.digest(), entry }, None)?;
                    }
                    _ => {}
                }
                self.apply(*change, Some((at, sequence)))?;
            }
            Entry::Wanted(wanted) => {
                let all = &mut self.member().wanted;
                all.retain(|known| *known != wanted);
                all.push(wanted);
                let all = all.clone();
                self.journal.set_meta(WANTED, &all)?;
            }
            Entry::Claimed(role, holder) => self.assign(role, holder == process),
            Entry::Progress(progress) => self.note_progress(progress)?,
            Entry::Mark => {}
        }
        Ok(true)
    }

    fn enter_facts(&mut self, facts: Facts, place: Place) -> Result<bool> {
        let (id, Place { subject, sequence, at, .. }) = (facts.run, place);
        self.fence_out(id, Some(place.id));
        let mut run = self.take_mirror(id)?;
        if run.as_ref().map_or(0, |run| run.state.position) != facts.from {
            // Its earlier entries were purged, or its writer slept through the run's whole life.
            if run.is_none() {
                let litter = Litter { subject: Some(subject), ..self.litter_at(place) };
                self.journal.drop_litter(&litter);
            }
            return Ok(false);
        }
        let mut head = Head { at, is_held: facts.is_held, ..self.journal.head(id.0)? };
        head.first = head.first.or((subject != id.0).then_some((subject, sequence)));
        self.journal.set_head(id.0, head);
        facts.name.into_iter().for_each(|name| self.journal.name(name, id));
        for record in &facts.records {
            let before = run.as_ref().map(|run| run.state.status);
            let folded = self.journal.fold(id, run, record)?;
            self.write(&folded, record)?;
            if before != Some(folded.state.status) {
                self.moved(&folded, before);
            }
            run = Some(folded);
        }
        let Some(run) = run else { return Ok(false) };
        match run.state.status {
            Status::Waiting => {
                // An event may have come while the run's last holder was parking it.
                let wakes_at = if self.has_news_for(&run)? { Some(at) } else { facts.wakes_at };
                wakes_at.into_iter().for_each(|at| self.schedule(Clock::Timer, at, Chore::Run(id)));
            }
            status if status.has_ended() => {}
            status => {
                self.note_busy(&run.request.target);
                if status == Status::Running || self.member().mirrors.len() < MOST_MIRRORS {
                    self.member().mirrors.insert(id, run);
                }
            }
        }
        Ok(true)
    }

    fn take_mirror(&mut self, id: RunId) -> Result<Option<Run>> {
        match self.member().mirrors.remove(&id) {
            None if self.journal.status(id)?.is_some() => {
                self.journal.replay(id, |_, _| {}).map(Some)
            }
            mirror => Ok(mirror),
        }
    }

    /// Looks at a run as the journal has it, which is behind what its holder has decided.
    pub(in crate::engine) fn peek_mirror<T>(
        &mut self,
        id: RunId,
        look: impl FnOnce(&mut Core, &Run) -> T,
    ) -> Result<T> {
        let Some(run) = self.member().mirrors.remove(&id) else {
            return self.journal.replay(id, |_, _| {}).map(|run| look(self, &run));
        };
        let seen = look(self, &run);
        self.member().mirrors.insert(id, run);
        Ok(seen)
    }

    pub(super) fn forget_run(&mut self, id: RunId) -> Result<()> {
        self.fence_out(id, None);
        self.take_mirror(id)?.map_or(Ok(()), |run| self.prune(&run))
    }

    fn litter_at(&self, place: Place) -> Litter {
        Litter { due: place.at + self.grace(), sequence: place.sequence, ..Litter::default() }
    }

    /// What is forgotten must leave the stream too.
    fn litter_memory(&mut self, memory: Digest, only: Option<Uuid>, place: Place) -> Result<()> {
        let litter = self.litter_at(place);
        let (entries, blocks) = match only {
            Some(entry) => (vec![entry.as_u128()], Vec::new()),
            None => self.journal.contents(memory)?,
        };
        for entry in entries {
            // An entry's id ends in its sequence.
            self.journal.drop_litter(&Litter { sequence: entry as u64, ..litter.clone() });
        }
        for label in blocks {
            let subject = Some(block_subject(memory, label));
            self.journal.drop_litter(&Litter { subject, ..litter.clone() });
        }
        Ok(())
    }

    pub(in crate::engine) fn litter_event(&mut self, kept: &Kept) -> Result<()> {
        if self.member.is_some() {
            let (subject, sequence) = (Some(heard_subject(kept)), self.journal.followed()?);
            let due = now() + self.grace();
            self.journal.drop_litter(&Litter { due, sequence, subject, ..Litter::default() });
        }
        Ok(())
    }

    /// Has every daemon pass on the lifecycle messages that the files here react to.
    pub(super) fn ask_to_overhear(&mut self) -> Result<()> {
        for subject in &self.lattice.clone().subjects {
            if !self.member().wanted.contains(subject) {
                let proposal = self.proposal(Entry::Wanted(subject.clone()))?;
                self.propose(proposal);
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Place {
    id: Uuid,
    subject: Uuid,
    sequence: u64,
    at: Millis,
}
