//! The store as the engine sees it: what is on disk, with the writes that are on their way laid
//! over it, so that a decision can rely on the one before it without waiting for a sync.

use super::store::{Batch, Key, LARGEST_VALUE, Store, failed};
use crate::failure::{Code, Failure, Result};
use sled::IVec;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct Pages {
    /// The error says why the store is closed.
    store: Result<Store>,
    open: Batch,
    sealed: Arc<Batch>,
    /// A read failed, so the open batch may be incomplete and must not be committed.
    fault: RefCell<Option<Failure>>,
    #[cfg(test)]
    pub traffic: RefCell<Traffic>,
}

#[cfg(test)]
#[derive(Debug, Default, PartialEq)]
pub struct Traffic {
    pub reads: usize,
    pub bytes_written: usize,
}

fn joined(key: &[u8], rest: &[u8]) -> Key {
    [key, rest].concat()
}

/// The writes that store a long value.
pub(super) fn parts(key: &[u8], value: &[u8]) -> impl Iterator<Item = (Key, Option<Vec<u8>>)> {
    let numbered = (0u32..).zip(value.chunks(LARGEST_VALUE));
    numbered.map(|(part, bytes)| (joined(key, &part.to_be_bytes()), Some(bytes.to_vec())))
}

impl Pages {
    pub fn new(store: Result<Store>) -> Pages {
        Pages {
            store,
            open: Batch::new(),
            sealed: Arc::default(),
            fault: RefCell::new(None),
            #[cfg(test)]
            traffic: RefCell::default(),
        }
    }

    pub fn store(&self) -> Result<&Store> {
        self.store.as_ref().map_err(Failure::clone)
    }

    pub fn has_changes(&self) -> bool {
        !self.open.is_empty() || self.fault.borrow().is_some()
    }

    /// Whether the store itself is at fault, and not what was read from it.
    pub fn has_failed(&self) -> bool {
        self.store.is_err() || self.fault.borrow().is_some()
    }

    /// Hands over the writes so far. The previous batch must be on disk by now.
    pub fn seal(&mut self) -> Result<(Store, Arc<Batch>)> {
        self.sealed = Arc::new(std::mem::take(&mut self.open));
        #[cfg(test)]
        for (key, value) in self.sealed.iter() {
            self.traffic.get_mut().bytes_written += key.len() + value.as_ref().map_or(0, Vec::len);
        }
        self.fault.take().map_or(Ok(()), Err)?;
        Ok((self.store()?.clone(), self.sealed.clone()))
    }

    /// Makes the next commit fail with `why`.
    pub fn spoil(&mut self, why: Failure) {
        *self.fault.get_mut() = Some(why);
    }

    pub fn committed(&mut self) {
        self.sealed = Arc::default();
    }

    fn checked<T>(&self, read: sled::Result<T>) -> Result<T> {
        #[cfg(test)]
        {
            self.traffic.borrow_mut().reads += 1;
        }
        read.map_err(|error| self.fault.borrow_mut().insert(failed(error)).clone())
    }

    pub(super) fn put(&mut self, key: Key, value: impl Into<Vec<u8>>) {
        self.open.insert(key, Some(value.into()));
    }

    pub(super) fn delete(&mut self, key: Key) {
        self.open.insert(key, None);
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<IVec>> {
        match self.open.get(key).or_else(|| self.sealed.get(key)) {
            Some(pending) => Ok(pending.as_deref().map(IVec::from)),
            None => self.checked(self.store()?.db.get(key)),
        }
    }

    /// The entries whose keys begin with `prefix`, in order.
    pub(super) fn scan<'a>(
        &'a self,
        prefix: &[u8],
    ) -> Result<impl Iterator<Item = Result<(IVec, IVec)>> + use<'a>> {
        self.scan_from(prefix, prefix)
    }

    pub(super) fn scan_from<'a>(
        &'a self,
        prefix: &[u8],
        first: &[u8],
    ) -> Result<impl Iterator<Item = Result<(IVec, IVec)>> + use<'a>> {
        let layers = [&*self.sealed, &self.open].into_iter();
        let pending = layers.flat_map(|layer| {
            layer.range(first.to_vec()..).take_while(|(key, _)| key.starts_with(prefix))
        });
        let mut pending = pending.collect::<BTreeMap<_, _>>().into_iter().peekable();
        let prefix = prefix.to_vec();
        let is_inside = move |entry: &sled::Result<(IVec, IVec)>| {
            entry.as_ref().map_or(true, |(key, _)| key.starts_with(&prefix))
        };
        let mut stored = self.store()?.db.range(first..).take_while(is_inside).peekable();
        Ok(std::iter::from_fn(move || {
            loop {
                let next = pending.next_if(|(key, _)| match stored.peek() {
                    Some(Ok((stored_key, _))) => key[..] <= stored_key[..],
                    Some(Err(_)) => false,
                    None => true,
                });
                let Some((key, value)) = next else {
                    return stored.next().map(|entry| self.checked(entry));
                };
                stored.next_if(|entry| {
                    entry.as_ref().is_ok_and(|(stored_key, _)| *stored_key == key[..])
                });
                if let Some(value) = value {
                    return Some(Ok((key[..].into(), value[..].into())));
                }
            }
        }))
    }

    /// Stored keys in `range`, last first. Writes that are still on their way are not seen.
    pub(super) fn scan_back(
        &self,
        range: std::ops::Range<Key>,
    ) -> Result<impl Iterator<Item = Result<(IVec, IVec)>>> {
        Ok(self.store()?.db.range(range).rev().map(|entry| self.checked(entry)))
    }

    /// A value of any size, split over the keys that begin with `key`.
    pub(super) fn put_long(&mut self, key: &[u8], value: &[u8]) {
        self.open.extend(parts(key, value));
    }

    /// Adds to the long value under `key`. `order` must grow from one call to the next.
    pub(super) fn append_long(&mut self, key: &[u8], order: u64, value: &[u8]) {
        let next = joined(key, &order.to_be_bytes());
        // A fan-out's results share a value: sled's cost is mostly per key.
        match self.open.range_mut(key.to_vec()..next.clone()).next_back() {
            Some((_, Some(last))) if last.len() + value.len() <= LARGEST_VALUE => {
                last.extend(value)
            }
            _ => self.put_long(&next, value),
        }
    }

    /// The long values under `prefix`, from the key `first` on, each with its key.
    pub(super) fn scan_long<'a>(
        &'a self,
        prefix: &[u8],
        first: &[u8],
    ) -> Result<impl Iterator<Item = Result<(Key, Vec<u8>)>> + use<'a>> {
        let mut parts = self.scan_from(prefix, first)?.peekable();
        Ok(std::iter::from_fn(move || {
            Some(parts.next()?.and_then(|(key, part)| {
                let (key, mut value) =
                    (key[..key.len().saturating_sub(size_of::<u32>())].to_vec(), part.to_vec());
                while let Some(part) = parts
                    .next_if(|part| part.as_ref().map_or(true, |(next, _)| next.starts_with(&key)))
                {
                    value.extend_from_slice(&part?.1);
                }
                Ok((key, value))
            }))
        }))
    }

    pub(super) fn read<T: serde::de::DeserializeOwned>(
        &self,
        what: &str,
        key: &[u8],
    ) -> Result<Option<T>> {
        let bytes = self.get_long(key)?;
        if bytes.is_empty() { Ok(None) } else { decode(what, &bytes) }
    }

    pub(super) fn write(&mut self, key: &[u8], value: &impl serde::Serialize) -> Result<()> {
        self.delete_long(key).map(|()| self.put_long(key, crate::text::json(value).as_bytes()))
    }

    /// Empty if there is none.
    pub(super) fn get_long(&self, key: &[u8]) -> Result<Vec<u8>> {
        let mut value = Vec::new();
        for entry in self.scan(key)? {
            value.extend_from_slice(&entry?.1);
        }
        Ok(value)
    }

    pub(super) fn delete_long(&mut self, key: &[u8]) -> Result<()> {
        let keys: Vec<_> =
            self.scan(key)?.map(|entry| Ok(entry?.0.to_vec())).collect::<Result<_>>()?;
        keys.into_iter().for_each(|key| self.delete(key));
        Ok(())
    }
}

pub(super) fn decode<'a, T: serde::Deserialize<'a>>(
    what: impl std::fmt::Display,
    bytes: &'a [u8],
) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| {
        Code::StoreFailed.because(format!("{what} cannot be read from the store: {error}"))
    })
}
