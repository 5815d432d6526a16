//! Finds runs without reading their journals.

use super::pages::decode;
use super::store::Key;
use super::{Journal, Space};
use crate::config::{Id, Millis};
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::run::{Run, RunId, Status};
use crate::text;
use uuid::Uuid;

/// Keys that end in a run's id.
fn run_at_end(bytes: &[u8]) -> Result<RunId> {
    let id = bytes
        .last_chunk()
        .ok_or_else(|| Code::StoreFailed.because("an index in the store is damaged"))?;
    Ok(RunId(Uuid::from_bytes(*id)))
}

fn queue_key(target: &str, run: &[u8]) -> Key {
    Space::Queue.key(&[target.as_bytes(), b"\0", run])
}

/// Where the runs with `status` are listed. Most runs end as completed, and are listed as all are.
fn of_status(status: Status) -> Option<Key> {
    match status {
        Status::Completed => None,
        Status::Running => Some(Space::Active.key(&[])),
        _ => Some(Space::Facet.key(&[b"\0", status.to_string().as_bytes(), b"\0"])),
    }
}

fn of_target(target: &str) -> Key {
    Space::Facet.key(&[target.as_bytes(), b"\0"])
}

#[derive(Clone, Copy)]
pub enum Clock {
    /// The chore is due at its time.
    Timer,
    /// The chore is due `--retain` after its time, whatever that flag is by then.
    Ended,
}

impl Clock {
    fn space(self) -> Space {
        match self {
            Clock::Timer => Space::Timer,
            Clock::Ended => Space::Ended,
        }
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Chore {
    /// Wake the run if it waits, or prune it if it has ended.
    Run(RunId),
    /// Forget the payload of this message.
    Payload(String),
    /// Consolidate this memory, if it has anything new.
    Consolidate(Digest),
    /// Forget this receipt.
    Receipt(Digest),
    /// Forget this event, unless a run may still wait for it.
    Event(super::Kept),
}

impl Journal {
    /// Moves `run` from the indexes of the status `before` to those of its status now.
    pub fn index(&mut self, run: &Run, before: Option<Status>) {
        self.reindex(run, before, Some(run.state.status));
    }

    pub(super) fn reindex(&mut self, run: &Run, before: Option<Status>, now: Option<Status>) {
        let (id, request) = (&run.id.0.as_bytes()[..], &run.request);
        let keys_for = |status| {
            let queue = (status == Status::Queued).then(|| queue_key(&request.target, id));
            queue.into_iter().chain(of_status(status).map(|list| [&list, id].concat()))
        };
        before.into_iter().flat_map(keys_for).for_each(|key| self.pages.delete(key));
        now.into_iter().flat_map(keys_for).for_each(|key| self.pages.put(key, []));
        match (before, now) {
            (None, _) => self.pages.put([&of_target(&request.target), id].concat(), []),
            (_, None) => self.pages.delete([&of_target(&request.target), id].concat()),
            _ => {}
        }
        match now {
            Some(now) => {
                self.pages.put(Space::Summary.key(&[id]), text::json(&(now, &request.target)))
            }
            None => self.pages.delete(Space::Summary.key(&[id])),
        }
        if let (None, Some(cause)) = (before, &request.cause) {
            self.pages.put(Space::Chain.key(&[cause.chain.root.0.as_bytes(), id]), []);
        }
        let is_queued = now == Some(Status::Queued);
        if (before == Some(Status::Queued)) != is_queued {
            self.queued = if is_queued { self.queued + 1 } else { self.queued.saturating_sub(1) };
            self.pages.put(Space::Meta.key(&[b"queued"]), self.queued.to_string());
        }
    }

    pub fn queued(&self) -> u64 {
        self.queued
    }

    pub(super) fn count_queued(&self) -> Result<u64> {
        self.pages
            .get(&Space::Meta.key(&[b"queued"]))?
            .map_or(Ok(0), |count| decode("the queue's length", &count))
    }

    fn runs_under<'a>(
        &'a self,
        prefix: &[u8],
    ) -> Result<impl Iterator<Item = Result<RunId>> + use<'a>> {
        Ok(self.pages.scan(prefix)?.map(|entry| run_at_end(&entry?.0)))
    }

    /// Oldest first.
    pub fn queue<'a>(
        &'a self,
        target: &str,
    ) -> Result<impl Iterator<Item = Result<RunId>> + use<'a>> {
        self.runs_under(&queue_key(target, &[]))
    }

    pub fn queued_targets(&self) -> Result<Vec<Id>> {
        let (prefix, mut targets) = (Space::Queue.key(&[]), Vec::new());
        let mut next = prefix.clone();
        while let Some((key, _)) = self.pages.scan_from(&prefix, &next)?.next().transpose()? {
            let target = key[1..].split(|&byte| byte == 0).next().unwrap_or_default();
            next = Space::Queue.key(&[target, b"\x01"]);
            targets.extend(Id::try_from(String::from_utf8_lossy(target).into_owned()));
        }
        Ok(targets)
    }

    pub fn active(&self) -> Result<Vec<RunId>> {
        self.runs_under(&Space::Active.key(&[]))?.collect()
    }

    /// The runs that events have started from `root`.
    pub fn chain(&self, root: RunId) -> Result<Vec<RunId>> {
        self.runs_under(&Space::Chain.key(&[root.0.as_bytes()]))?.collect()
    }

    pub fn status(&self, run: RunId) -> Result<Option<Status>> {
        Ok(self.summary(run)?.map(|(status, _)| status))
    }

    /// Its status and target.
    pub fn summary(&self, run: RunId) -> Result<Option<(Status, Id)>> {
        let summary = self.pages.get(&Space::Summary.key(&[run.0.as_bytes()]))?;
        summary.map(|bytes| decode("a run's summary", &bytes)).transpose()
    }

    /// The runs on disk with ids in `range`, newest first, each with its status and target.
    pub fn summaries(
        &self,
        range: std::ops::Range<u128>,
    ) -> Result<impl Iterator<Item = Result<(RunId, Status, Id)>>> {
        let key = |id: u128| Space::Summary.key(&[&id.to_be_bytes()]);
        Ok(self.pages.scan_back(key(range.start)..key(range.end))?.map(|entry| {
            let (key, value) = entry?;
            let (status, target) = decode("a run's summary", &value)?;
            Ok((run_at_end(&key)?, status, target))
        }))
    }

    /// As `summaries`, for the runs before `end` among which are all with this status and target.
    pub fn candidates(
        &self,
        status: Option<Status>,
        target: Option<&str>,
        end: u128,
    ) -> Result<impl Iterator<Item = Result<(RunId, Status, Id)>>> {
        let list = status.and_then(of_status).or(target.map(of_target));
        let list = list.unwrap_or(Space::Summary.key(&[]));
        let end = [&list[..], &end.to_be_bytes()].concat();
        Ok(self.pages.scan_back(list..end)?.filter_map(|entry| {
            let found = entry
                .and_then(|(key, _)| run_at_end(&key))
                .and_then(|id| Ok(self.summary(id)?.map(|(status, target)| (id, status, target))));
            found.transpose()
        }))
    }

    pub fn named(&self, name: Digest) -> Result<Option<RunId>> {
        self.pages.get(&Space::Name.key(&[name.bytes()]))?.map(|id| run_at_end(&id)).transpose()
    }

    pub fn name(&mut self, name: Digest, run: RunId) {
        self.pages.put(Space::Name.key(&[name.bytes()]), run.0.into_bytes());
    }

    pub fn schedule(&mut self, clock: Clock, at: Millis, chore: &Chore) {
        self.pages.put(clock.space().key(&[&at.to_be_bytes(), text::json(chore).as_bytes()]), []);
    }

    /// Takes out up to `most` chores with times up to `until`. Also gives the time of the next one.
    pub fn take_chores(
        &mut self,
        clock: Clock,
        until: Millis,
        most: usize,
    ) -> Result<(Vec<Chore>, Option<Millis>)> {
        let (mut keys, mut next) = (Vec::new(), None);
        for entry in self.pages.scan(&clock.space().key(&[]))? {
            let key = entry?.0;
            let at = key[1..].first_chunk().map_or(0, |time| Millis::from_be_bytes(*time));
            if at > until || keys.len() == most {
                next = Some(at);
                break;
            }
            keys.push(key);
        }
        keys.iter().for_each(|key| self.pages.delete(key.to_vec()));
        let chores = keys.iter().map(|key| decode("a chore", key.get(9..).unwrap_or_default()));
        Ok((chores.collect::<Result<_>>()?, next))
    }
}
