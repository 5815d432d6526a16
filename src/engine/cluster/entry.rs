//! What a cluster's journal holds, and on which subjects. These types are a stored format.

use crate::config::{Definition, Id, Millis, Subject};
use crate::digest::Digest;
use crate::engine::change::Change;
use crate::failure::Failure;
use crate::memory::Amendment;
use crate::run::{DecisionId, Input, Record, RunId};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use uuid::Uuid;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Entry {
    Facts(Facts),
    /// The run's tombstone.
    Pruned(RunId),
    /// For whoever held the run when `head` was its last entry.
    Letter {
        run: RunId,
        head: u64,
        errand: Errand,
    },
    Definition(Digest, Arc<Definition>),
    Change(Box<Change>),
    /// A subject below the prefix that some daemon reacts to.
    Wanted(Subject),
    /// The process that has the role now.
    Claimed(Role, Uuid),
    Progress(Progress),
    /// Only moves the stream's end.
    Mark,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Facts {
    pub run: RunId,
    /// The run's position before the records. With none, the entry is only a claim.
    pub from: u64,
    pub records: Vec<Record>,
    /// What leads a fire to the new run.
    pub name: Option<Digest>,
    /// The writer has the run's lease, and goes on.
    pub is_held: bool,
    /// Of a run that now waits.
    pub wakes_at: Option<Millis>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Errand {
    Answer { decision: DecisionId, approve: bool, answer: Option<String> },
    Stop(Failure),
}

impl Errand {
    pub fn of(input: Input) -> Option<Errand> {
        match input {
            Input::Answer { decision, approve, answer } => {
                Some(Errand::Answer { decision, approve, answer })
            }
            Input::Stop(why) => Some(Errand::Stop(why)),
            _ => None,
        }
    }

    pub fn into_input(self) -> Input {
        match self {
            Errand::Answer { decision, approve, answer } => {
                Input::Answer { decision, approve, answer }
            }
            Errand::Stop(why) => Input::Stop(why),
        }
    }
}

/// A duty that one daemon has at a time, under a lease as a run is.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Sends the outbox, finds stranded runs, and trims the journal.
    Clerk,
    Schedule(Id),
    Webhook(Id),
}

impl Role {
    /// No target's id has a tilde.
    pub(super) fn queue(&self) -> String {
        match self {
            Role::Clerk => "~clerk".into(),
            Role::Schedule(id) => format!("~schedule~{id}"),
            Role::Webhook(id) => format!("~webhook~{id}"),
        }
    }
}

/// How far the clerk has come.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The messages before this one are sent.
    pub unsent: u64,
    /// No entry after this has been purged.
    pub trimmed: u64,
    /// The place of the last litter that has left the stream.
    pub swept: (Millis, u64),
}

/// What must hold of its subject for an entry to be appended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Guard {
    None,
    /// It has no entry. If it has, the same thing has been done by another.
    Empty,
    /// Its last entry is the last that the proposer knew.
    Head,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Life {
    /// Until it is replaced, or something else makes litter of it.
    Open,
    /// Until every daemon has had the time to see it.
    Brief,
    Until(Millis),
}

pub(super) fn subject<P: AsRef<[u8]>>(kind: &str, name: P) -> Uuid {
    Digest::of([kind.as_bytes(), name.as_ref()]).as_uuid()
}

pub(super) fn block_subject(home: Digest, label: Digest) -> Uuid {
    subject("block", [home.bytes(), label.bytes()].concat())
}

pub(super) fn heard_subject(kept: &crate::journal::Kept) -> Uuid {
    let event = kept.receipt.map_or(kept.id, Digest::as_uuid);
    subject("heard", [event.as_bytes(), kept.topic.bytes()].concat())
}

pub(super) fn progress_subject() -> Uuid {
    subject("progress", "")
}

impl Entry {
    pub fn is_deed(&self) -> bool {
        matches!(self, Entry::Change(it) if matches!(**it, Change::Memory(Amendment::Remember { .. })))
    }

    pub fn placement(&self) -> (Uuid, Guard, Life) {
        let lasting = |kind, name: &[u8]| (subject(kind, name), Guard::None, Life::Open);
        // It is never replaced, so that it stays ahead of the entries that rely on it.
        let once = |kind, name: &[u8]| (subject(kind, name), Guard::Empty, Life::Open);
        let passing = || (Uuid::new_v4(), Guard::None, Life::Brief);
        let change = match self {
            Entry::Facts(Facts { run, .. }) | Entry::Pruned(run) => {
                return (run.0, Guard::Head, Life::Open);
            }
            Entry::Letter { .. } => return passing(),
            Entry::Definition(digest, _) => return once("definition", digest.bytes()),
            Entry::Wanted(wanted) => return once("wanted", wanted.as_str().as_bytes()),
            Entry::Claimed(role, _) => return lasting("role", role.queue().as_bytes()),
            Entry::Progress(_) => return (progress_subject(), Guard::None, Life::Open),
            Entry::Mark => return lasting("mark", b""),
            Entry::Change(change) => change,
        };
        match &**change {
            Change::Posted(_) | Change::Named(..) => passing(),
            Change::Receipt(receipt, until) => {
                (subject("receipt", receipt.bytes()), Guard::None, Life::Until(*until))
            }
            Change::Payload(id, _, until) => {
                (subject("payload", id), Guard::None, Life::Until(*until))
            }
            Change::Heard(kept, _) => (heard_subject(kept), Guard::Empty, Life::Open),
            Change::Delivery { receipt, until, is_new, next } => (
                subject("delivery", receipt.bytes()),
                if *is_new { Guard::Empty } else { Guard::None },
                if next.is_some() { Life::Open } else { Life::Until(*until) },
            ),
            Change::Schedule(id, _) => lasting("schedule", id.as_bytes()),
            Change::Memory(Amendment::Remember { mark, .. }) => {
                // One whose writer was fenced out, or died before its record, gives way to the next holder's.
                (subject("deed", mark.bytes()), Guard::Head, Life::Open)
            }
            Change::Memory(Amendment::Block { home, label, .. }) => {
                (block_subject(*home, Digest::of([label])), Guard::Head, Life::Open)
            }
            Change::Memory(Amendment::Consolidated { memory, .. }) => {
                lasting("consolidated", memory.bytes())
            }
            Change::Memory(Amendment::Forget { .. }) => passing(),
        }
    }
}
