//! What a store keeps when it is one daemon's index of a cluster's journal.

use super::pages::decode;
use super::store::Key;
use super::{Journal, Space};
use crate::config::{Definition, Millis};
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::run::{Record, Run, RunId};
use crate::text;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use uuid::Uuid;

const CLUSTER: &str = "cluster";

/// The latest of a subject on which appends are conditional.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Head {
    pub sequence: u64,
    pub at: Millis,
    /// Of a run: its last writer had a lease, and meant to go on.
    pub is_held: bool,
    /// Of a run whose first entry is on the subject of its name: that name, and the sequence.
    pub first: Option<(Uuid, u64)>,
}

/// What is to leave the stream when it is due.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Litter {
    pub due: Millis,
    pub sequence: u64,
    /// All of this subject up to `sequence`. Without it, only that one entry.
    pub subject: Option<Uuid>,
    pub first: Option<(Uuid, u64)>,
    /// A name that goes with it.
    pub name: Option<Digest>,
}

impl Litter {
    /// Litter is swept in this order.
    pub fn place(&self) -> (Millis, u64) {
        (self.due, self.sequence)
    }

    fn key(&self) -> Key {
        let subject = self.subject.unwrap_or_default();
        Space::Litter.key(&[
            &self.due.to_be_bytes(),
            &self.sequence.to_be_bytes(),
            subject.as_bytes(),
        ])
    }
}

fn head_key(subject: Uuid) -> Key {
    Space::Head.key(&[subject.as_bytes()])
}

/// Keeps a definition that no run may name yet, for good.
const NO_RUN: RunId = RunId(Uuid::nil());

impl Journal {
    /// The cluster whose index this store is.
    pub fn cluster(&self) -> Result<Option<String>> {
        self.meta(CLUSTER)
    }

    /// Refuses a store that has anything of its own, or is another cluster's index.
    pub fn enlist(&mut self, cluster: &str) -> Result<()> {
        let is_used = |space: Space| self.pages.scan(&space.key(&[])).map(|mut it| it.next());
        let refusal = match self.cluster()? {
            Some(known) if known == cluster => return Ok(()),
            Some(known) => format!(
                "is the index of \"{known}\", and the streams are those of \"{cluster}\"; if the \
                 old streams are lost, `lattice export` saves what it has. Use another --data"
            ),
            None if is_used(Space::Summary)?.or(is_used(Space::Keeper)?).is_some() => {
                "holds the runs of a single daemon, which a cluster cannot see; use another --data"
                    .to_owned()
            }
            None => {
                self.is_replica = true;
                return self.set_meta(CLUSTER, &cluster);
            }
        };
        Err(Code::Conflict.because(format!("this data folder {refusal}")))
    }

    /// The sequence of the last entry that is in this index.
    pub fn followed(&self) -> Result<u64> {
        let stored = self.pages.get(&Space::Meta.key(&[b"followed"]))?;
        stored.map_or(Ok(0), |bytes| decode("the place in the journal", &bytes))
    }

    /// The messages that an entry causes are numbered by it, alike on every daemon.
    pub fn follow(&mut self, sequence: u64) {
        self.pages.put(Space::Meta.key(&[b"followed"]), sequence.to_string());
        self.next_message = Journal::first_message_of(sequence);
    }

    pub fn first_message_of(sequence: u64) -> u64 {
        sequence << 20
    }

    pub fn head(&self, subject: Uuid) -> Result<Head> {
        let stored = self.pages.get(&head_key(subject))?;
        stored.map_or(Ok(Head::default()), |bytes| decode("a subject's head", &bytes))
    }

    pub fn set_head(&mut self, subject: Uuid, head: Head) {
        match head {
            Head { sequence: 0, first: None, .. } => self.pages.delete(head_key(subject)),
            head => self.pages.put(head_key(subject), text::json(&head)),
        }
    }

    pub fn has_definition(&self, digest: Digest) -> Result<bool> {
        Ok(self.definitions.contains_key(&digest) || self.is_used(digest)?)
    }

    pub fn add_definition(&mut self, definition: &Arc<Definition>) -> Result<()> {
        self.keep_definition(NO_RUN, definition)
    }

    /// Applies a record that another process decided. A run begins with its first.
    pub fn fold(&mut self, id: RunId, run: Option<Run>, record: &Record) -> Result<Run> {
        let Some(mut run) = run else {
            return Run::replay(id, [Ok(record.clone())], |it| self.definition(it), |_, _| {});
        };
        run.fold(record, |digest| self.definition(digest)).map(|()| run)
    }

    pub fn drop_litter(&mut self, litter: &Litter) {
        self.pages.put(litter.key(), text::json(litter));
    }

    /// In the order in which it is due.
    pub fn litter(&self) -> Result<impl Iterator<Item = Result<Litter>>> {
        Ok(self.pages.scan(&Space::Litter.key(&[]))?.map(|entry| decode("litter", &entry?.1)))
    }

    /// Forgets the litter up to `last`, which has left the stream, and what led to it.
    pub fn swept(&mut self, last: (Millis, u64)) -> Result<()> {
        let is_swept = |it: &Result<Litter>| it.as_ref().map_or(true, |it| it.place() <= last);
        let swept = self.litter()?.take_while(is_swept).collect::<Result<Vec<_>>>()?;
        for litter in swept {
            self.pages.delete(litter.key());
            let own = litter.subject.map(|subject| (subject, litter.sequence));
            for (subject, sequence) in own.into_iter().chain(litter.first) {
                if self.head(subject)?.sequence <= sequence {
                    self.pages.delete(head_key(subject));
                }
            }
            if let Some(name) = litter.name {
                self.pages.delete(Space::Name.key(&[name.bytes()]));
            }
        }
        Ok(())
    }
}
