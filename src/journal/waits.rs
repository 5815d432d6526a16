//! Brings events and the runs that wait for them together, whichever comes first, with no scan.

use super::pages::decode;
use super::store::Key;
use super::{Journal, Space};
use crate::config::{Millis, Topic};
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::run::{Run, RunId, StepId};
use crate::text::{self, Text};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// An event that is kept for the runs that listen to its topic.
#[derive(Serialize, Deserialize)]
pub struct Kept {
    pub at: Millis,
    pub topic: Digest,
    pub event: Digest,
    pub cue: Digest,
    /// Orders the events of one millisecond.
    pub id: Uuid,
    pub receipt: Option<Digest>,
}

impl Kept {
    fn key(&self) -> Key {
        Space::Heard.key(&[self.cue.bytes(), &self.at.to_be_bytes(), self.id.as_bytes()])
    }

    fn receipt_key(&self) -> Option<Key> {
        Some(Space::HeardReceipt.key(&[self.receipt?.bytes(), self.topic.bytes()]))
    }
}

fn listener_key(topic: &Topic, run: &Run) -> Key {
    let (event, since) = (Digest::of([&topic.event]), run.state.created_at.to_be_bytes());
    Space::Listener.key(&[event.bytes(), topic.digest().bytes(), &since, run.id.0.as_bytes()])
}

fn sleeper_key(cue: Digest, run: RunId, step: StepId) -> Key {
    Space::Sleeper.key(&[cue.bytes(), run.0.as_bytes(), &(step.0 as u64).to_be_bytes()])
}

fn time_at(key: &[u8], offset: usize) -> Result<Millis> {
    let time = key.get(offset..).and_then(|rest| rest.first_chunk());
    time.map(|time| Millis::from_be_bytes(*time))
        .ok_or_else(|| Code::StoreFailed.because("an index in the store is damaged"))
}

impl Journal {
    /// From now on, the events that `run` may come to wait for are kept.
    pub fn listen(&mut self, run: &Run) {
        for topic in &run.state.topics {
            self.pages.put(listener_key(topic, run), text::json(topic));
        }
    }

    pub fn stop_listening(&mut self, run: &Run) {
        run.state.topics.iter().for_each(|topic| self.pages.delete(listener_key(topic, run)));
    }

    /// One read for each topic, however many runs listen to it.
    pub fn topics(&self, event: Digest) -> Result<Vec<Topic>> {
        let prefix = Space::Listener.key(&[event.bytes()]);
        let (mut topics, mut next) = (Vec::new(), prefix.clone());
        while let Some((_, value)) = self.pages.scan_from(&prefix, &next)?.next().transpose()? {
            let topic: Topic = decode("a topic", &value)?;
            next = [&prefix, topic.digest().bytes(), &[u8::MAX]].concat();
            topics.push(topic);
        }
        Ok(topics)
    }

    pub fn sleep(&mut self, cue: Digest, run: RunId, step: StepId) {
        self.pages.put(sleeper_key(cue, run, step), text::json(&(run, step)));
    }

    pub fn wake(&mut self, cue: Digest, run: RunId, step: StepId) {
        self.pages.delete(sleeper_key(cue, run, step));
    }

    /// A run's steps are next to each other.
    pub fn sleepers(&self, cue: Digest) -> Result<Vec<(RunId, StepId)>> {
        self.pages
            .scan(&Space::Sleeper.key(&[cue.bytes()]))?
            .map(|entry| decode("a waiting step", &entry?.1))
            .collect()
    }

    /// Whether this delivery repeats one that is kept.
    pub fn is_kept(&self, kept: &Kept) -> Result<bool> {
        Ok(kept.receipt_key().map(|key| self.pages.get(&key)).transpose()?.flatten().is_some())
    }

    pub fn keep_event(&mut self, kept: &Kept, payload: &str) {
        kept.receipt_key().into_iter().for_each(|key| self.pages.put(key, []));
        self.pages.put_long(&kept.key(), text::json(&payload).as_bytes());
    }

    /// The time and payload of the first event with `cue` since `since`, once `skip` are passed over.
    pub fn heard(&self, cue: Digest, since: Millis, skip: usize) -> Result<Option<(Millis, Text)>> {
        let prefix = Space::Heard.key(&[cue.bytes()]);
        let first = [&prefix[..], &since.to_be_bytes()].concat();
        let found = self.pages.scan_long(&prefix, &first)?.nth(skip).transpose()?;
        found
            .map(|(key, payload)| Ok((time_at(&key, prefix.len())?, decode("an event", &payload)?)))
            .transpose()
    }

    /// False if it stays, since a run that began before it still listens.
    pub fn forget_event(&mut self, kept: &Kept) -> Result<bool> {
        let prefix = Space::Listener.key(&[kept.event.bytes(), kept.topic.bytes()]);
        let oldest = self.pages.scan(&prefix)?.next().transpose()?;
        if oldest
            .map(|(key, _)| time_at(&key, prefix.len()))
            .transpose()?
            .is_some_and(|since| since <= kept.at)
        {
            return Ok(false);
        }
        kept.receipt_key().into_iter().for_each(|key| self.pages.delete(key));
        self.pages.delete_long(&kept.key()).map(|()| true)
    }
}
