//! Reads the whole store as it was at one moment, while commits go on.
//!
//! sled has no snapshots. So each commit first saves, for every reader, the values that it is about to
//! change and that the reader has yet to reach.

use super::store::{Batch, Key, Store, failed};
use crate::failure::{Code, Result};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

/// A commit waits while one page is read.
const PAGE_BYTES: usize = 256 << 10;
/// A reader that has stalled must not use up the daemon's memory.
const MOST_SAVED_BYTES: usize = 256 << 20;
/// What an entry costs beside its key and value.
const OVERHEAD: usize = 64;

pub(super) type Readers = Mutex<Vec<Weak<Mutex<Reader>>>>;

#[derive(Default)]
pub(super) struct Reader {
    /// The first key that has not been read.
    next: Key,
    saved: Batch,
    saved_bytes: usize,
    has_ended: bool,
}

/// It does not hold the store open.
pub struct Snapshot {
    reader: Arc<Mutex<Reader>>,
    of: Weak<Readers>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic holds this lock")
}

impl Store {
    pub fn snapshot(&self) -> Snapshot {
        let reader = Arc::default();
        lock(&self.readers).push(Arc::downgrade(&reader));
        Snapshot { reader, of: Arc::downgrade(&self.readers) }
    }

    /// `batch` must be applied before the guard is dropped, so that no snapshot begins in between.
    pub(super) fn save_for_readers(&self, batch: &Batch) -> Result<impl Drop> {
        let mut readers = lock(&self.readers);
        readers.retain(|reader| reader.strong_count() > 0);
        for reader in readers.iter().filter_map(Weak::upgrade) {
            let reader = &mut *lock(&reader);
            for (key, _) in batch.range(reader.next.clone()..) {
                if reader.saved_bytes <= MOST_SAVED_BYTES && !reader.saved.contains_key(key) {
                    let value = self.db.get(key).map_err(failed)?.map(|value| value.to_vec());
                    reader.saved_bytes += OVERHEAD + key.len() + value.as_ref().map_or(0, Vec::len);
                    reader.saved.insert(key.clone(), value);
                }
            }
        }
        Ok(readers)
    }
}

impl Snapshot {
    /// The next entries, in order of key. `None` after the last.
    pub(super) fn page(&self, store: &Store) -> Result<Option<Batch>> {
        let reader = &mut *lock(&self.reader);
        let lost = |why: &str| Err(Code::StoreFailed.because(format!("{why}; export again")));
        if reader.has_ended {
            return Ok(None);
        } else if self.of.as_ptr() != Arc::as_ptr(&store.readers) {
            return lost("the store was opened anew during the export");
        } else if reader.saved_bytes > MOST_SAVED_BYTES {
            return lost("the store changed much faster than the export was read");
        }
        let (mut page, mut bytes) = (Batch::new(), 0);
        let mut entries = store.db.range(&reader.next[..]..);
        let rest = loop {
            let Some((key, value)) = entries.next().transpose().map_err(failed)? else {
                reader.has_ended = true;
                break Batch::new();
            };
            if bytes >= PAGE_BYTES {
                reader.next = key.to_vec();
                break reader.saved.split_off(&reader.next);
            }
            bytes += OVERHEAD + key.len() + value.len();
            page.insert(key.to_vec(), Some(value.to_vec()));
        };
        page.extend(std::mem::replace(&mut reader.saved, rest));
        Ok(Some(page))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_sees_no_later_commit() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let entry = |key: u8, value: Option<u8>| (vec![key], value.map(|it| vec![it; 20_000]));
        let first: Batch = (0..100).map(|key| entry(key * 2, Some(key))).collect();
        store.commit(&first).unwrap();
        let (snapshot, mut seen, mut pages) = (store.snapshot(), Batch::new(), 0);
        while let Some(page) = snapshot.page(&store).unwrap() {
            seen.extend(page.into_iter().filter(|(_, value)| value.is_some()));
            pages += 1;
            // Adds, changes and removes keys on both sides of the reader.
            let changes = (0..=255).map(|key| entry(key, (key % 3 != pages % 3).then_some(255)));
            store.commit(&changes.collect()).unwrap();
        }
        assert!(pages > 3 && seen == first);
    }
}
