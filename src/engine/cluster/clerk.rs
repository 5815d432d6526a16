//! The clerk's rounds: it notes what has been sent, finds stranded runs, and trims the journal.

use super::append::Proposal;
use super::entry::{Entry, Progress, progress_subject};
use super::{Cluster, persist};
use crate::config::{Id, Millis};
use crate::engine::{Core, now};
use crate::failure::Result;
use crate::journal::{Journal, Litter};
use crate::run::RunId;
use futures_util::{StreamExt, TryStreamExt, stream};
use std::time::Duration;

/// A clerk that takes over sends at most this much again.
const BEAT: Duration = Duration::from_millis(500);
const SWEEP: Duration = Duration::from_secs(3);
/// A run that has not moved for this long should have a message in its queue.
const STILL: Millis = 3_000;
/// A stranded run comes to be among the oldest of its queue.
const OLDEST: usize = 64;
const LITTER_AT_ONCE: usize = 2_048;
const REQUESTS_AT_ONCE: usize = 16;

impl Cluster {
    /// Never returns.
    pub(super) async fn keep_books(&self) {
        let notes = async {
            let mut noted = self.engine.lock().member().progress;
            loop {
                tokio::time::sleep(BEAT).await;
                if self.engine.lock().member().progress != noted {
                    noted = self.note().await;
                }
            }
        };
        let sweeps = async {
            loop {
                tokio::time::sleep(SWEEP).await;
                persist("look for stranded runs", || self.wake_stranded()).await;
            }
        };
        let trims = async {
            loop {
                if !persist("trim the journal", || self.trim()).await {
                    tokio::time::sleep(SWEEP).await;
                }
            }
        };
        tokio::join!(notes, sweeps, trims);
    }

    pub(super) async fn note(&self) -> Progress {
        let progress = self.engine.lock().member().progress;
        self.append(&Proposal::of(Entry::Progress(progress))).await;
        progress
    }

    pub(super) async fn noted_progress(&self) -> anyhow::Result<Progress> {
        let last = self.log.last_of(progress_subject()).await?;
        Ok(match last.map(|(_, bytes)| serde_json::from_slice(&bytes)) {
            Some(Ok(Entry::Progress(progress))) => progress,
            _ => Progress::default(),
        })
    }

    /// A daemon may die between its append and its offer, and a thawed one may acknowledge late.
    async fn wake_stranded(&self) -> anyhow::Result<()> {
        let (still, after) = (self.engine.lock().still_runs()?, *self.reached.borrow());
        stream::iter(still)
            .map(|(id, target)| async move { self.work.ensure(&target, id.0, after).await })
            .buffer_unordered(REQUESTS_AT_ONCE)
            .try_collect()
            .await
    }

    /// Whether there was anything to remove.
    async fn trim(&self) -> anyhow::Result<bool> {
        let litter = self.engine.lock().due_litter()?;
        let Some(last) = litter.last().map(Litter::place) else { return Ok(false) };
        // First, so that a daemon which finds a gap can tell whether a tombstone was in it.
        let trimmed = litter.iter().map(|litter| litter.sequence).max().unwrap_or(0);
        self.engine.lock().note_progress(Progress { trimmed, ..Progress::default() })?;
        self.note().await;
        let remove = |litter: Litter| async move {
            if let Some((_, first)) = litter.first {
                self.log.delete(first).await?;
            }
            match litter.subject {
                Some(subject) => self.log.purge(subject, litter.sequence).await,
                None => self.log.delete(litter.sequence).await,
            }
        };
        // In order, so that a tombstone outlasts what it stands for.
        stream::iter(litter).map(remove).buffered(REQUESTS_AT_ONCE).try_collect::<()>().await?;
        self.engine.lock().note_progress(Progress { swept: last, ..Progress::default() })?;
        Ok(true)
    }
}

impl Core {
    /// Progress only grows, whatever a clerk that was frozen says.
    pub(super) fn note_progress(&mut self, noted: Progress) -> Result<()> {
        let known = &mut self.member().progress;
        known.trimmed = known.trimmed.max(noted.trimmed);
        known.swept = known.swept.max(noted.swept);
        self.journal.swept(noted.swept)?;
        self.note_sent(noted.unsent)
    }

    /// Every message before `unsent` has been sent.
    pub(in crate::engine) fn note_sent(&mut self, unsent: u64) -> Result<()> {
        if let Some(member) = &mut self.member {
            member.progress.unsent = member.progress.unsent.max(unsent);
        }
        self.journal.sent(unsent)
    }

    fn still_runs(&mut self) -> Result<Vec<(RunId, Id)>> {
        let mut runs = self.journal.active()?;
        for target in self.journal.queued_targets()? {
            runs.extend(self.journal.queue(&target)?.take(OLDEST).collect::<Result<Vec<_>>>()?);
        }
        let mut still = Vec::new();
        for id in runs {
            if self.journal.head(id.0)?.at + STILL < now() {
                still.extend(self.journal.summary(id)?.map(|(_, target)| (id, target)));
            }
        }
        Ok(still)
    }

    /// An entry stays until the messages that it caused are sent.
    fn due_litter(&mut self) -> Result<Vec<Litter>> {
        let unsent = self.journal.unsent(0)?.first().map_or(u64::MAX, |(number, _)| *number);
        let is_due = |litter: &Litter| {
            litter.due <= now() && Journal::first_message_of(litter.sequence + 1) <= unsent
        };
        let litter = self.journal.litter()?.take(LITTER_AT_ONCE);
        litter.take_while(|litter| litter.as_ref().map_or(true, is_due)).collect()
    }
}
