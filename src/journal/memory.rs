//! Agents' memories. Each lies under keys that begin with its own digest, so none can read another's.

use super::pages::decode;
use super::store::{Key, Store, failed};
use super::{Journal, Space};
use crate::digest::Digest;
use crate::failure::Result;
use crate::text;
use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Clone, Copy)]
#[repr(u8)]
enum Shelf {
    /// Label → text.
    Blocks = b'c',
    /// Entry id → entry.
    Entries = b'e',
    /// Session, entry id → nothing.
    Sessions = b's',
    /// Entry id → the embedder's digest, and the entry's vectors.
    Vectors = b'v',
}

impl Shelf {
    fn key(self, memory: Digest, rest: &[u8]) -> Key {
        Space::Memory.key(&[memory.bytes(), &[self as u8], rest])
    }
}

fn id_at_end(key: &[u8]) -> u128 {
    key.last_chunk().map_or(0, |id| u128::from_be_bytes(*id))
}

impl Journal {
    /// What there is to know of each memory as a whole.
    pub fn keepers<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let prefix = Space::Keeper.key(&[]);
        self.pages.scan_long(&prefix, &prefix)?.map(|entry| decode("a memory", &entry?.1)).collect()
    }

    pub fn keeper<T: DeserializeOwned>(&self, memory: Digest) -> Result<Option<T>> {
        self.pages.read("a memory", &Space::Keeper.key(&[memory.bytes()]))
    }

    pub fn set_keeper(&mut self, memory: Digest, keeper: &impl Serialize) -> Result<()> {
        self.pages.write(&Space::Keeper.key(&[memory.bytes()]), keeper)
    }

    pub fn block(&self, memory: Digest, label: &str) -> Result<Option<String>> {
        self.pages.read("a memory", &Shelf::Blocks.key(memory, Digest::of([label]).bytes()))
    }

    pub fn set_block(&mut self, memory: Digest, label: &str, value: Option<&str>) -> Result<()> {
        self.pages.write(&Shelf::Blocks.key(memory, Digest::of([label]).bytes()), &value)
    }

    pub fn add_entry(
        &mut self,
        memory: Digest,
        id: u128,
        session: Option<Digest>,
        entry: &impl Serialize,
    ) {
        self.pages
            .put_long(&Shelf::Entries.key(memory, &id.to_be_bytes()), text::json(entry).as_bytes());
        if let Some(session) = session {
            self.pages.put(
                Shelf::Sessions.key(memory, &[session.bytes(), &id.to_be_bytes()].concat()),
                [],
            );
        }
    }

    pub fn entry<T: DeserializeOwned>(&self, memory: Digest, id: u128) -> Result<Option<T>> {
        self.pages.read("a memory", &Shelf::Entries.key(memory, &id.to_be_bytes()))
    }

    /// Oldest first.
    pub fn entries_from<T: DeserializeOwned>(
        &self,
        memory: Digest,
        first: u128,
    ) -> Result<impl Iterator<Item = Result<T>>> {
        let found = self.pages.scan_long(
            &Shelf::Entries.key(memory, &[]),
            &Shelf::Entries.key(memory, &first.to_be_bytes()),
        )?;
        Ok(found.map(|entry| decode("a memory", &entry?.1)))
    }

    /// The ids of the entries on disk, or of one session's, newest first.
    pub fn latest_entries(
        &self,
        memory: Digest,
        session: Option<Digest>,
    ) -> Result<impl Iterator<Item = Result<u128>>> {
        let start = session.map_or(Shelf::Entries.key(memory, &[]), |session| {
            Shelf::Sessions.key(memory, session.bytes())
        });
        let (id_end, end) = (start.len() + 16, [&start[..], &[0xff; 16]].concat());
        // An entry's later parts have a number other than zero after its id.
        let firsts = self.pages.scan_back(start..end)?.filter(move |entry| {
            entry.as_ref().map_or(true, |(key, _)| key[id_end..].iter().all(|&byte| byte == 0))
        });
        Ok(firsts.map(move |entry| Ok(id_at_end(&entry?.0[..id_end]))))
    }

    pub fn set_vectors(&mut self, memory: Digest, id: u128, vectors: Vec<u8>) {
        self.pages.put(Shelf::Vectors.key(memory, &id.to_be_bytes()), vectors);
    }

    /// A session's pointer to it stays, and leads nowhere.
    pub fn forget_entry(&mut self, memory: Digest, id: u128) -> Result<()> {
        [Shelf::Entries, Shelf::Vectors]
            .into_iter()
            .try_for_each(|shelf| self.pages.delete_long(&shelf.key(memory, &id.to_be_bytes())))
    }

    /// The ids of its entries, and the digests of its blocks' labels.
    pub fn contents(&self, memory: Digest) -> Result<(Vec<u128>, Vec<Digest>)> {
        let ids = |shelf: Shelf| -> Result<Vec<u128>> {
            let prefix = shelf.key(memory, &[]);
            self.pages.scan_long(&prefix, &prefix)?.map(|entry| Ok(id_at_end(&entry?.0))).collect()
        };
        Ok((ids(Shelf::Entries)?, ids(Shelf::Blocks)?.into_iter().map(Digest::from).collect()))
    }

    pub fn forget_memory(&mut self, memory: Digest) -> Result<()> {
        [Space::Memory, Space::Keeper]
            .into_iter()
            .try_for_each(|space| self.pages.delete_long(&space.key(&[memory.bytes()])))
    }
}

impl Store {
    /// Oldest first. It reads past the engine's lock, since there may be very many.
    pub fn vectors(
        &self,
        memory: Digest,
    ) -> impl Iterator<Item = Result<(u128, sled::IVec)>> + use<> {
        let found = self.db.scan_prefix(Shelf::Vectors.key(memory, &[]));
        found.map(|entry| entry.map(|(key, vectors)| (id_at_end(&key), vectors)).map_err(failed))
    }
}
