//! What all runs share of a provider: its `max_concurrency`, and its `Retry-After`.

use crate::config::{Id, Millis};
use crate::digest::Digest;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

#[derive(Default)]
pub struct Gates(Mutex<HashMap<Digest, Arc<Gate>>>);

impl Gates {
    /// Another address or key is another account, which owes none of the first one's waits.
    pub(super) fn get(
        &self,
        provider: &Id,
        base: &str,
        key: &Option<String>,
        limit: usize,
    ) -> Arc<Gate> {
        let gate = self
            .0
            .lock()
            .expect("no panic holds this lock")
            .entry(Digest::of([provider, base, key.as_deref().unwrap_or_default()]))
            .or_insert_with(Gate::new)
            .clone();
        gate.resize(limit);
        gate
    }
}

pub(super) struct Gate {
    permits: Arc<Semaphore>,
    limit: AtomicU64,
    opens_at: Mutex<Instant>,
    window: AtomicU64,
}

impl Gate {
    fn new() -> Arc<Gate> {
        let permits = Arc::new(Semaphore::new(0));
        Arc::new(Gate {
            permits,
            limit: 0.into(),
            opens_at: Mutex::new(Instant::now()),
            window: 0.into(),
        })
    }

    fn resize(&self, limit: usize) {
        let before = self.limit.swap(limit as u64, Ordering::Relaxed) as usize;
        if limit >= before {
            return self.permits.add_permits(limit - before);
        }
        let in_use = before - limit - self.permits.forget_permits(before - limit);
        let permits = self.permits.clone();
        tokio::spawn(async move {
            permits.acquire_many(in_use as u32).await.map(|taken| taken.forget())
        });
    }

    pub async fn enter(&self) -> OwnedSemaphorePermit {
        let permit =
            self.permits.clone().acquire_owned().await.expect("the semaphore is never closed");
        loop {
            let opens_at = *self.opens_at.lock().expect("no panic holds this lock");
            if opens_at <= Instant::now() {
                return permit;
            }
            tokio::time::sleep_until(opens_at).await;
        }
    }

    pub fn close_for(&self, wait: Millis) {
        let mut opens_at = self.opens_at.lock().expect("no panic holds this lock");
        *opens_at = (Instant::now() + Duration::from_millis(wait)).max(*opens_at);
    }

    /// The largest context window asked for so far. Ollama reloads a model whenever it changes.
    pub fn window(&self, needed: u64) -> u64 {
        self.window.fetch_max(needed, Ordering::Relaxed).max(needed)
    }
}
