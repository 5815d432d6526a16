//! sled, made durable. `docs/architecture.md` gives the reason for each part of the recipe.

use crate::failure::{Code, Failure, Result};
use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub type Key = Vec<u8>;
/// `None` deletes.
pub type Batch = BTreeMap<Key, Option<Vec<u8>>>;

/// sled moves a page that outgrows a quarter of a segment into a blob file, and never syncs that.
/// A page holds up to 17 values.
pub const LARGEST_VALUE: usize = 32 << 10;
const SEGMENT_BYTES: usize = 8 << 20;
const CACHE_BYTES: u64 = 8 << 20;

#[derive(Clone)]
pub struct Store {
    pub(super) db: sled::Db,
    file: Arc<File>,
    pub(super) readers: Arc<super::snapshot::Readers>,
}

/// sled would show an I/O error in its debug form.
pub(super) fn failed(error: impl Into<std::io::Error>) -> Failure {
    Code::StoreFailed.because(format!("the store failed: {}", error.into()))
}

impl Store {
    pub fn open(folder: &Path) -> Result<Store> {
        let cannot = |error: &dyn std::fmt::Display| {
            Code::StoreFailed
                .because(format!("cannot open the store in {}: {error}", folder.display()))
        };
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)
            .map_err(|error| cannot(&error))?;
        let config = || {
            sled::Config::new()
                .path(folder)
                .flush_every_ms(None)
                .segment_size(SEGMENT_BYTES)
                .cache_capacity(CACHE_BYTES)
        };
        let began = Instant::now();
        let db = loop {
            match config().open() {
                // sled's last holder lets go of its lock a moment after it lets go of ours.
                Err(error)
                    if error.to_string().contains("could not acquire lock")
                        && began.elapsed().as_secs() < 5 =>
                {
                    std::thread::sleep(Duration::from_millis(10));
                }
                opened => break opened.map_err(|error| cannot(&error))?,
            }
        };
        // After a kill, what was just read back may be in the page cache only.
        let sync = || -> std::io::Result<File> {
            for entry in folder.read_dir()? {
                File::open(entry?.path())?.sync_all()?;
            }
            for folder in folder.ancestors().take(3) {
                File::open(folder)?.sync_all()?;
            }
            File::open(folder.join("db"))
        };
        db.flush().map_err(|error| cannot(&error))?;
        Ok(Store {
            db,
            readers: Arc::default(),
            file: Arc::new(sync().map_err(|error| cannot(&error))?),
        })
    }

    /// Returns once the whole batch would survive a power cut.
    pub fn commit(&self, batch: &Batch) -> Result<()> {
        let mut changes = sled::Batch::default();
        for (key, value) in batch {
            match value {
                Some(value) => changes.insert(&key[..], &value[..]),
                None => changes.remove(&key[..]),
            }
        }
        let readers = self.save_for_readers(batch)?;
        self.db.apply_batch(changes).map_err(failed)?;
        drop(readers);
        self.db.flush().map_err(failed)?;
        // `flush` only calls `sync_file_range`, which syncs neither the metadata nor the disk's cache.
        self.file.sync_data().map_err(failed)
    }
}
