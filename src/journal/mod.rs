//! Each run's facts, and the indexes over them, in one sled tree.
//!
//! Writes gather in one batch until the engine seals and commits it, so all that is written
//! between two commits is atomic. Keys begin with a [`Space`], and mostly grow in order.

mod archive;
mod asking;
mod index;
mod memory;
mod outbox;
mod pages;
mod replica;
mod snapshot;
mod store;
mod stream;
mod triggers;
mod waits;

pub use archive::{Export, unpack};
pub use index::{Chore, Clock};
pub use pages::Pages;
pub use replica::{Head, Litter};
pub use store::{Batch, Store};
pub use stream::{Log, Outcome, Stored};
pub use triggers::Delivery;
pub use waits::Kept;

use crate::config::Definition;
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::run::{Record, Run, RunId};
use crate::text;
use indexmap::IndexMap;
use pages::decode;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::path::Path;
use std::sync::Arc;
use store::Key;

/// Stored once for the store's layout, and at the start of each record.
const FORMAT: u32 = 1;
const DEFINITIONS_KEPT: usize = 64;

#[derive(Clone, Copy)]
#[repr(u8)]
enum Space {
    /// Run → nothing: running, or cut off.
    Active = b'a',
    /// Run → run and its open decisions.
    Asking = b'D',
    /// Message id → a payload that was too large for NATS.
    Payload = b'b',
    /// Root, run → nothing.
    Chain = b'c',
    /// Digest → definition.
    Definition = b'd',
    /// The time something ended, and a chore that is due `--retain` later.
    Ended = b'e',
    /// A skill's activation, and perhaps a holder → who is awaited, or what the holder gave.
    Gathering = b'g',
    /// Webhook, the time it is due, a sequence → an event to send there.
    Delivery = b'h',
    /// The receipt of a webhook that came in, or of an event that went out to some → nothing.
    Receipt = b'i',
    /// Cue, time, id → the payload of an event that a run may wait for.
    Heard = b'H',
    /// Receipt, topic → nothing: that event is kept.
    HeardReceipt = b'I',
    /// Event, topic, the time that a run began, run → topic.
    Listener = b'L',
    /// Cue, run, step → run and step.
    Sleeper = b'S',
    /// In a cluster's index: a subject → its last entry.
    Head = b'P',
    /// In a cluster's index: a time and a sequence → what is then to leave the stream.
    Litter = b'X',
    /// The receipt of a delivery → its key.
    Underway = b'W',
    /// A status that few runs have, or a target, then a run → nothing.
    Facet = b'f',
    /// Run → its records, one a line.
    Facts = b'j',
    /// The digest of a goal, key or receipt → run.
    Name = b'k',
    /// Name → a setting of the store.
    Meta = b'm',
    /// Number → messages for NATS.
    Outbox = b'o',
    /// Target, run → nothing.
    Queue = b'q',
    /// Schedule → its id, and how far it has been followed.
    Schedule = b's',
    /// Run → status and target.
    Summary = b'r',
    /// A time, and a chore that is due then.
    Timer = b't',
    /// Definition, run → nothing.
    Use = b'u',
    /// An agent's memory in one scope, a shelf of it, and so on.
    Memory = b'y',
    /// Memory → what there is to know of it as a whole.
    Keeper = b'z',
}

impl Space {
    fn key(self, parts: &[&[u8]]) -> Key {
        let mut key = Vec::with_capacity(48);
        key.push(self as u8);
        parts.iter().for_each(|part| key.extend_from_slice(part));
        key
    }
}

pub struct Journal {
    pub pages: Pages,
    /// Recently used, and known to be stored.
    definitions: IndexMap<Digest, Arc<Definition>>,
    queued: u64,
    next_message: u64,
    /// The messages before this one are sent, and the outbox has no value before the other.
    first_unsent: u64,
    first_kept: u64,
    /// The store is the index of a cluster's journal.
    pub is_replica: bool,
}

fn check_format(what: impl std::fmt::Display, found: u32) -> Result<()> {
    if found <= FORMAT {
        return Ok(());
    }
    Err(Code::StoreFailed.because(format!(
        "{what} has format {found}, and this Lattice reads up to format {FORMAT}; upgrade it"
    )))
}

impl Journal {
    pub fn open(folder: &Path) -> Result<Journal> {
        let mut journal = Journal::over(Ok(Store::open(folder)?));
        match journal.meta("format")? {
            Some(found) => check_format(format_args!("the store in {}", folder.display()), found)?,
            None => {
                journal.set_meta("format", &FORMAT)?;
                journal.set_meta("id", &uuid::Uuid::new_v4())?;
            }
        }
        journal.queued = journal.count_queued()?;
        journal.is_replica = journal.cluster()?.is_some();
        journal.next_message = journal.after_last_message()?;
        Ok(journal)
    }

    /// With an error, a journal that answers every read with it.
    pub fn over(store: Result<Store>) -> Journal {
        Journal {
            pages: Pages::new(store),
            definitions: IndexMap::new(),
            queued: 0,
            next_message: 0,
            first_unsent: 0,
            first_kept: 0,
            is_replica: false,
        }
    }

    pub fn meta<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.pages.read(name, &Space::Meta.key(&[name.as_bytes(), b"\0"]))
    }

    pub fn set_meta(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.pages.write(&Space::Meta.key(&[name.as_bytes(), b"\0"]), value)
    }

    /// Adds the record that `run` has just applied.
    pub fn append(&mut self, run: &Run, record: &Record) {
        let mut line = Vec::with_capacity(2048);
        serde_json::to_writer(&mut line, &(FORMAT, record)).expect("facts have only string keys");
        line.push(b'\n');
        self.pages.append_long(
            &Space::Facts.key(&[run.id.0.as_bytes()]),
            run.state.position,
            &line,
        );
        self.index_decisions(run);
    }

    /// Stores `definition` unless it is there, and keeps it for as long as `run`.
    pub fn keep_definition(&mut self, run: RunId, definition: &Arc<Definition>) -> Result<()> {
        let digest = definition.digest;
        if !self.definitions.contains_key(&digest) {
            if !self.is_used(digest)? {
                self.pages.put_long(
                    &Space::Definition.key(&[digest.bytes()]),
                    text::json(definition).as_bytes(),
                );
            }
            self.remember(definition.clone());
        }
        self.pages.put(Space::Use.key(&[digest.bytes(), run.0.as_bytes()]), []);
        Ok(())
    }

    fn is_used(&self, digest: Digest) -> Result<bool> {
        Ok(self.pages.scan(&Space::Use.key(&[digest.bytes()]))?.next().transpose()?.is_some())
    }

    fn remember(&mut self, definition: Arc<Definition>) {
        if self.definitions.len() >= DEFINITIONS_KEPT {
            self.definitions.shift_remove_index(0);
        }
        self.definitions.insert(definition.digest, definition);
    }

    pub fn definition(&mut self, digest: Digest) -> Result<Arc<Definition>> {
        if let Some(definition) = self.definitions.get(&digest) {
            return Ok(definition.clone());
        }
        let bytes = self.pages.get_long(&Space::Definition.key(&[digest.bytes()]))?;
        let mut definition: Definition = decode(format_args!("the definition {digest}"), &bytes)?;
        definition.digest = digest;
        let definition = Arc::new(definition);
        self.remember(definition.clone());
        Ok(definition)
    }

    /// Rebuilds a run from its facts. `seen` is shown each record once it is applied.
    pub fn replay(&mut self, id: RunId, seen: impl FnMut(&Run, &Record)) -> Result<Run> {
        let bytes = self.pages.get_long(&Space::Facts.key(&[id.0.as_bytes()]))?;
        if bytes.is_empty() {
            return Err(Code::NotFound.because(format!("there is no run {id}")));
        }
        let records = bytes.split_inclusive(|&byte| byte == b'\n').map(|line| {
            let what = format_args!("a record of run {id}");
            decode::<(u32, Record)>(what, line)
                .or_else(|failure| {
                    let (format, _) = decode::<(u32, serde::de::IgnoredAny)>(what, line)?;
                    check_format(what, format).and(Err(failure))
                })
                .and_then(|(format, record)| check_format(what, format).map(|()| record))
        });
        Run::replay(id, records, |digest| self.definition(digest), seen)
    }

    /// Removes a finished run, with the `names` that still lead to it and what only it used.
    pub fn prune(&mut self, run: &Run, names: impl IntoIterator<Item = Digest>) -> Result<()> {
        let id = &run.id.0.as_bytes()[..];
        self.pages.delete_long(&Space::Facts.key(&[id]))?;
        self.reindex(run, Some(run.state.status), None);
        self.stop_listening(run);
        if let Some(cause) = &run.request.cause {
            self.pages.delete(Space::Chain.key(&[cause.chain.root.0.as_bytes(), id]));
        }
        for name in names {
            if self.named(name)? == Some(run.id) {
                self.pages.delete(Space::Name.key(&[name.bytes()]));
            }
        }
        for &digest in &run.state.definitions {
            self.pages.delete(Space::Use.key(&[digest.bytes(), id]));
            if !self.is_used(digest)? {
                self.pages.delete_long(&Space::Definition.key(&[digest.bytes()]))?;
                self.definitions.shift_remove(&digest);
            }
        }
        Ok(())
    }
}
