//! Recall by meaning. Embedding and searching happen off the lock and off the runtime's thread, so
//! they hold up only the steps that use the same memory.

use super::Engine;
use crate::config::Lattice;
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::memory::{self, Embedder, Entry, Index};
use crate::run::{CallError, Mind};
use crate::tool::blocking;
use indexmap::IndexMap;
use std::sync::{Arc, Mutex};
use tokio::sync::OwnedMutexGuard;

/// Entries in one request to the embedder.
const BATCH: usize = 8;
/// Beyond these, the memories that were used longest ago are left to the store.
const MOST_KEPT: usize = 1_000;
const MOST_BYTES_KEPT: usize = 512 << 20;

/// The vectors of a memory's entries, from its first up to some entry.
#[derive(Default)]
struct Loaded {
    /// What made them.
    embedder: Option<Digest>,
    index: Index,
}

#[derive(Default)]
pub(super) struct Indexes {
    loaded: Mutex<IndexMap<Digest, Arc<tokio::sync::Mutex<Loaded>>>>,
    /// One memory at a time is embedded ahead, lest that take every turn at a provider that also chats.
    ahead: tokio::sync::Mutex<()>,
}

impl Indexes {
    fn get(&self, memory: Digest) -> Arc<tokio::sync::Mutex<Loaded>> {
        let mut all = self.loaded.lock().expect("no panic holds this lock");
        let wanted = all.shift_remove(&memory).unwrap_or_default();
        let bytes: usize =
            all.values().filter_map(|loaded| Some(loaded.try_lock().ok()?.index.bytes())).sum();
        if all.len() >= MOST_KEPT || bytes > MOST_BYTES_KEPT {
            all.shift_remove_index(0);
        }
        all.insert(memory, wanted.clone());
        wanted
    }

    pub fn unload(&self, memory: Digest) {
        self.loaded.lock().expect("no panic holds this lock").shift_remove(&memory);
    }
}

/// As it is stored: the embedder's digest, the number of vectors, and the vectors.
fn add_stored(index: &mut Index, entry: u128, stored: &[u8], embedder: Digest) -> Option<()> {
    let (&count, vectors) = stored.strip_prefix(embedder.bytes())?.split_first()?;
    let vectors =
        vectors.chunks_exact(vectors.len().checked_div(count.into()).filter(|size| *size > 0)?);
    index
        .suits(vectors.clone().next()?)
        .then(|| vectors.for_each(|vector| index.add(entry, vector)))
}

impl Engine {
    fn embedder<'a>(&'a self, mind: &'a Mind, lattice: &'a Lattice) -> Embedder<'a> {
        let model = mind.settings.embedder.as_ref();
        Embedder { model, lattice, gates: &self.0.gates, secrets: self.secrets() }
    }

    /// The entries that bear on `query`, best first, each with its score. `known` is oldest first.
    pub(super) async fn recall(
        &self,
        mind: &Mind,
        query: &str,
        known: &[Entry],
    ) -> Result<Vec<(Entry, f32)>, CallError> {
        let (lattice, memory, settings) = (self.lattice(), mind.digest(), mind.settings.recall);
        let embedder = self.embedder(mind, &lattice);
        // An empty memory needs no embedder.
        let is_empty = mind.entries(0..u128::MAX, 1, &self.lock().journal)?.is_empty();
        let Some(query) = memory::query(query).filter(|_| !is_empty) else {
            return Ok(Vec::new());
        };
        let query = embedder.embed(&[query]).await?.remove(0);
        let mut loaded =
            self.embed_new(mind, &embedder, self.0.indexes.get(memory).lock_owned().await).await?;
        if !loaded.index.suits(&query.0) {
            loaded.index = Index::default();
            loaded = self.embed_new(mind, &embedder, loaded).await?;
        }
        let known: Vec<_> = known.iter().map(|entry| entry.id.as_u128()).collect();
        let found = blocking(move || {
            Ok(loaded.index.search(
                &query,
                settings.top_k.get() as usize,
                settings.min_score as f32,
                &known,
            ))
        })
        .await?;
        let journal = &self.lock().journal;
        let entries = found.into_iter().filter_map(|(id, score)| {
            Some(journal.entry(memory, id).transpose()?.map(|entry| (entry, score)))
        });
        Ok(entries.collect::<Result<_>>()?)
    }

    /// Embeds what is new ahead of the next search, which would otherwise wait for it.
    pub(super) async fn index_ahead(self, mind: Mind) {
        let lattice = self.lattice();
        let embedder = self.embedder(&mind, &lattice);
        if let Ok(_turn) = self.0.indexes.ahead.try_lock()
            && let Ok(loaded) = self.0.indexes.get(mind.digest()).try_lock_owned()
            && let Err(error) = self.embed_new(&mind, &embedder, loaded).await
        {
            tracing::warn!(agent = %mind.agent, "{:?}", self.secrets().scrub(&error.failure.to_string()));
        }
    }

    /// Loads the stored vectors that this embedder made, and embeds the entries after them.
    async fn embed_new(
        &self,
        mind: &Mind,
        embedder: &Embedder<'_>,
        mut loaded: OwnedMutexGuard<Loaded>,
    ) -> Result<OwnedMutexGuard<Loaded>, CallError> {
        let (memory, made_by) = (mind.digest(), embedder.digest());
        if loaded.embedder != Some(made_by) {
            let stored = self.lock().journal.pages.store()?.vectors(memory);
            let load = move || {
                let mut index = Index::default();
                for entry in stored {
                    let (entry, vectors) = entry?;
                    if add_stored(&mut index, entry, &vectors, made_by).is_none() {
                        break;
                    }
                }
                Ok(index)
            };
            *loaded = Loaded { index: blocking(load).await?, embedder: Some(made_by) };
        }
        let mut has_started_over = false;
        'batches: loop {
            let next = loaded.index.last_entry().map_or(0, |last| last + 1);
            let entries = mind.entries(next..u128::MAX, BATCH, &self.lock().journal)?;
            if entries.is_empty() {
                return Ok(loaded);
            }
            let passages: Vec<_> = entries.iter().map(Entry::passages).collect();
            let mut vectors = embedder.embed(&passages.concat()).await?.into_iter();
            let journal = &mut self.lock().journal;
            for (id, passages) in entries.iter().map(|entry| entry.id.as_u128()).zip(passages) {
                let own = vectors.by_ref().take(passages.len()).flat_map(|vector| vector.0);
                let stored: Vec<_> = made_by
                    .bytes()
                    .iter()
                    .copied()
                    .chain([passages.len() as u8])
                    .chain(own)
                    .collect();
                if add_stored(&mut loaded.index, id, &stored, made_by).is_none() {
                    // Another model has taken this one's name.
                    loaded.index = Index::default();
                    if !std::mem::replace(&mut has_started_over, true) {
                        continue 'batches;
                    }
                    return Err(crate::run::Trouble::PASSING.with(
                        Code::MemoryUnavailable
                            .because("the embedder's vectors keep changing size"),
                    ));
                }
                // It may have been forgotten meanwhile.
                if journal.entry::<serde::de::IgnoredAny>(memory, id)?.is_some() {
                    journal.set_vectors(memory, id, stored);
                }
            }
        }
    }
}
