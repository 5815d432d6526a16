//! Gets proposals into the journal, and learns for certain whether each is there.

use super::entry::{Entry, Guard};
use super::{Cluster, PAUSE, complain, persist};
use crate::config::Id;
use crate::engine::change::Change;
use crate::engine::{Core, report};
use crate::failure::{Code, Result};
use crate::journal::{Head, Outcome};
use crate::run::RunId;
use futures_util::future::join_all;
use std::sync::Arc;
use std::time::{Duration, Instant};
use uuid::Uuid;

/// Longer than a takeover, which a request may have to wait for.
const PATIENCE: Duration = Duration::from_secs(20);
const FIRST_BACKOFF: Duration = Duration::from_millis(2);
const LONGEST_BACKOFF: Duration = Duration::from_millis(500);
const STALL: Duration = Duration::from_secs(1);

pub(super) struct Proposal {
    pub id: Uuid,
    pub subject: Uuid,
    pub guard: Guard,
    pub expected: u64,
    pub entry: Entry,
    /// The queue in which the run then needs a holder.
    pub wakes: Option<Id>,
}

impl Proposal {
    /// One whose guard is not the head.
    pub fn of(entry: Entry) -> Proposal {
        let (subject, guard, _) = entry.placement();
        Proposal { id: Uuid::now_v7(), subject, guard, expected: 0, entry, wakes: None }
    }

    fn run(&self) -> Option<RunId> {
        match &self.entry {
            Entry::Facts(facts) => Some(facts.run),
            Entry::Pruned(run) => Some(*run),
            _ => None,
        }
    }
}

pub(super) async fn in_time<T>(began: Instant, work: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout_at((began + PATIENCE).into(), work).await.map_err(|_| {
        Code::Unavailable.because(format!(
            "the cluster did not answer in {PATIENCE:?}, so this may or may not take effect; \
             see whether NATS is up and has a majority"
        ))
    })
}

impl Core {
    /// On the condition that its subject stays as the index has it now.
    pub(super) fn proposal(&self, entry: Entry) -> Result<Proposal> {
        let mut proposal = Proposal::of(entry);
        if proposal.guard == Guard::Head {
            proposal.expected = self.journal.head(proposal.subject)?.sequence;
        }
        Ok(proposal)
    }

    pub(super) fn propose(&mut self, proposal: Proposal) {
        match self.member().proposals.last_mut() {
            Some(earlier) => earlier.push(proposal),
            None => self.member().proposals.push(vec![proposal]),
        }
    }

    pub(in crate::engine) fn propose_change(&mut self, change: Change) -> Result<()> {
        self.proposal(Entry::Change(Box::new(change))).map(|proposal| self.propose(proposal))
    }

    pub(in crate::engine) fn propose_pruning(&mut self, run: RunId) -> Result<()> {
        self.proposal(Entry::Pruned(run)).map(|proposal| self.propose(proposal))
    }

    /// What is proposed from now on does not depend on what was before.
    pub(in crate::engine) fn begin_anew(&mut self) {
        self.member.iter_mut().for_each(|member| member.proposals.push(Vec::new()));
    }

    pub(in crate::engine) fn has_proposed(&self) -> bool {
        self.member
            .as_ref()
            .and_then(|member| member.proposals.last())
            .is_some_and(|list| !list.is_empty())
    }

    /// Appends what was proposed by work that nobody waits on.
    pub(in crate::engine) fn send_off(&mut self) {
        if self.member.as_ref().is_some_and(|member| !member.proposals.is_empty())
            && let Some(cluster) = self.engine().0.cluster.get()
        {
            drop(cluster.submit(self));
        }
    }
}

impl Cluster {
    /// Does `work` on an index that is up to date, until all that it proposes is in the journal.
    pub(in crate::engine) async fn agree<T>(
        self: Arc<Self>,
        mut work: impl FnMut(&mut Core) -> Result<T>,
    ) -> Result<T> {
        let (began, mut backoff, mut borrowed) = (Instant::now(), FIRST_BACKOFF, None);
        loop {
            in_time(began, self.catch_up()).await?;
            let (tried, lacking) = {
                let mut core = self.engine.lock();
                core.journal.pages.store()?;
                let definition = borrowed.map(|it| core.journal.definition(it)).transpose()?;
                (core.member().borrowed, core.member().lacking) = (definition, None);
                let outcome = work(&mut core);
                core.member().borrowed = None;
                if outcome.is_err() {
                    core.member().proposals.clear();
                }
                (outcome.map(|value| (value, self.submit(&mut core))), core.member().lacking.take())
            };
            match (tried, lacking.filter(|_| borrowed.is_none())) {
                (Ok((value, submitted)), _) => {
                    if in_time(began, submitted).await? {
                        return self.engine.locally(|_| Ok(())).await.map(|()| value);
                    }
                }
                (Err(unknown), Some((target, as_agent))) if unknown.code == Code::UnknownTarget => {
                    borrowed = Some(self.borrow(&target, as_agent).await.unwrap_or(Err(unknown))?);
                }
                (Err(failure), _) => return Err(failure),
            }
            // Uneven, so that those who have lost a race do not meet again.
            let share = f64::from(Uuid::new_v4().as_bytes()[0]) / 255.0;
            tokio::time::sleep(backoff.mul_f64(0.5 + share)).await;
            backoff = (backoff * 2).min(LONGEST_BACKOFF);
        }
    }

    /// Whether all that was proposed has taken effect. That goes on if nobody waits for it.
    fn submit(self: &Arc<Self>, core: &mut Core) -> impl Future<Output = bool> + use<> {
        let lists = core.member().proposals.drain(..).filter(|list| !list.is_empty());
        let tasks = join_all(lists.map(|list| {
            let cluster = self.clone();
            tokio::spawn(async move { cluster.append_all(list).await.is_some() })
        }));
        async { tasks.await.into_iter().all(|taken| taken.unwrap_or(false)) }
    }

    /// Gives the sequence of the last, unless one must be decided again.
    pub(super) async fn append_all(self: &Arc<Self>, proposals: Vec<Proposal>) -> Option<u64> {
        let mut last = 0;
        for proposal in proposals {
            last = match self.append(&proposal).await {
                // Its sender looks again, until it sees that the errand is done.
                _ if matches!(proposal.entry, Entry::Letter { .. }) => return None,
                None if proposal.guard == Guard::Empty || proposal.entry.is_deed() => last,
                appended => appended?,
            };
            if let Some((run, queue)) = proposal.run().zip(proposal.wakes) {
                let cluster = self.clone();
                // If this is lost, the clerk finds the run.
                tokio::spawn(async move { cluster.work.offer(&queue, run.0, last).await });
            }
        }
        Some(last)
    }

    /// Gives its sequence once it is in the index, or `None` if it never will be. It outlasts any
    /// outage, since it may hold a result that was paid for.
    pub(super) async fn append(&self, proposal: &Proposal) -> Option<u64> {
        let (id, subject, run) = (proposal.id, proposal.subject, proposal.run());
        let bytes = bytes::Bytes::from(crate::text::json(&proposal.entry));
        let keeper = run.map_or(subject, |run| run.0);
        let draft =
            persist("store a long entry", || self.log.draft(id, keeper, bytes.clone())).await;
        let expected = (proposal.guard != Guard::None).then_some(proposal.expected);
        self.engine.lock().member().awaited.insert(id, None);
        let seen = || self.engine.lock().member().awaited.get(&id).copied().flatten();
        let mut last_error = String::new();
        let outcome = loop {
            let outcome = self.log.append(subject, &draft, expected, run.is_none()).await;
            let is_refused = matches!(outcome, Outcome::Refused);
            match outcome {
                Outcome::Appended(sequence) => {
                    self.reach(sequence).await;
                    // One that the index never saw was replaced at once, or its run is gone.
                    break seen().unwrap_or((sequence, run.is_none()));
                }
                Outcome::Unknown(error) => {
                    complain("append to the journal", &error, &mut last_error).await
                }
                Outcome::Refused => {}
            }
            let Some(expected) = expected else { continue };
            let mut last = self.last_of(subject).await;
            if is_refused && last < expected {
                // A new leader may not have applied all that is agreed, until it has appended.
                Box::pin(self.append(&Proposal::of(Entry::Mark))).await;
                last = self.last_of(subject).await;
            }
            self.reach(last).await;
            if let Some(seen) = seen() {
                break seen;
            } else if last > expected || (is_refused && last < expected) {
                report(self.engine.lock().correct_head(proposal, last));
                let _ = self.log.discard(draft).await;
                break (last, false);
            } else if is_refused {
                tokio::time::sleep(PAUSE / 10).await;
            }
        };
        self.engine.lock().member().awaited.remove(&id);
        outcome.1.then_some(outcome.0)
    }

    async fn last_of(&self, subject: Uuid) -> u64 {
        let last = persist("read the journal", || self.log.last_of(subject)).await;
        last.map_or(0, |(sequence, _)| sequence)
    }

    /// Returns once the index has all that was in the stream when this was called.
    pub(super) async fn catch_up(&self) {
        let called = Instant::now();
        let end = {
            // Those who wait for the lock share the next answer.
            let mut end = self.end.lock().await;
            if end.0 < called {
                let ask = || async {
                    let asked = Instant::now();
                    Ok((asked, self.log.last_sequence().await?))
                };
                *end = persist("find the journal's end", ask).await;
            }
            end.1
        };
        self.reach(end).await;
    }

    pub(super) async fn reach(&self, sequence: u64) {
        let mut reached = self.reached.subscribe();
        while *reached.borrow_and_update() < sequence {
            // The entry may have been removed, with none after it to show that.
            if tokio::time::timeout(STALL, reached.changed()).await.is_err() {
                self.nudge().await;
            }
        }
    }

    /// One mark at a time serves all who wait.
    async fn nudge(&self) {
        if let Ok(_turn) = self.nudging.try_lock() {
            let mark = Proposal::of(Entry::Mark);
            let bytes = crate::text::json(&mark.entry).into();
            if let Ok(draft) = self.log.draft(mark.id, mark.subject, bytes).await {
                self.log.append(mark.subject, &draft, None, true).await;
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}

impl Core {
    /// The subject ends at `last`, which the index has passed. It differs if entries were purged.
    fn correct_head(&mut self, proposal: &Proposal, last: u64) -> Result<()> {
        let head = self.journal.head(proposal.subject)?;
        if proposal.guard != Guard::Head || head.sequence != proposal.expected {
            return Ok(());
        }
        match proposal.run().filter(|run| run.0 == proposal.subject && last == 0) {
            Some(run) => self.forget_run(run)?,
            None => self.journal.set_head(proposal.subject, Head { sequence: last, ..head }),
        }
        Ok(())
    }
}
