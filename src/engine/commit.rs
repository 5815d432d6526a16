//! Group commit. One batch is synced at a time, and the next gathers meanwhile.

use super::{Action, Core, Engine, report};
use crate::failure::{Code, Failure, Result};
use crate::journal::{Batch, Journal, Store};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use tokio::sync::oneshot;

const REOPEN_PAUSE: Duration = Duration::from_secs(1);

const TRIM_EVERY: Duration = Duration::from_secs(1);

type Job = (Store, Arc<Batch>, oneshot::Sender<Result<()>>);

pub(super) async fn run(engine: Engine) {
    let (writer, jobs) = mpsc::channel::<Job>();
    let write = move || {
        let mut trimmed = Instant::now();
        for (store, batch, done) in jobs {
            let _ = done.send(store.commit(&batch));
            if trimmed.elapsed() > TRIM_EVERY {
                give_back_free_memory();
                trimmed = Instant::now();
            }
        }
    };
    std::thread::Builder::new()
        .name("journal".into())
        .spawn(write)
        .expect("the system can start a thread");
    loop {
        engine.0.has_work.notified().await;
        let (sealed, actions) = {
            let mut core = engine.lock();
            if core.closed {
                return;
            }
            (core.journal.pages.seal(), std::mem::take(&mut core.after_commit))
        };
        let outcome = match sealed {
            Ok((_, batch)) if batch.is_empty() => Ok(()),
            Ok((store, batch)) => {
                let ((done, written), began) = (oneshot::channel(), Instant::now());
                let _ = writer.send((store, batch, done));
                let written = written.await;
                engine.lock().observer.metrics.committed(began.elapsed());
                written.unwrap_or_else(|_| {
                    Err(Code::StoreFailed.because("the store's writer has stopped"))
                })
            }
            Err(failure) => Err(failure),
        };
        engine.lock().release(actions, &outcome);
        if let Err(failure) = outcome {
            reopen(&engine, failure).await;
        }
    }
}

/// sled's pages and a parsed file are freed in an order that leaves glibc's heaps full of holes.
pub(super) fn give_back_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// sled refuses every write after a failed one, so the engine starts over from what is on disk.
async fn reopen(engine: &Engine, failure: Failure) {
    if engine.lock().closed {
        return;
    }
    engine.lock().abandon(failure.clone());
    if !engine.is_daemon() {
        return;
    }
    tracing::error!("{failure}; nothing is acknowledged until it can be written again");
    let journal = loop {
        tokio::time::sleep(REOPEN_PAUSE).await;
        let folder = engine.0.options.store();
        let discarded = std::mem::take(&mut engine.lock().discards_store)
            .then(|| engine.0.options.scratch().join(uuid::Uuid::new_v4().to_string()));
        let open = move || {
            // Moved first, so that no half of it is ever opened.
            if let Some(away) = discarded {
                let _ =
                    std::fs::rename(&folder, &away).and_then(|()| std::fs::remove_dir_all(away));
            }
            Journal::open(&folder)
        };
        match tokio::task::spawn_blocking(open).await {
            _ if engine.lock().closed => return,
            Ok(Ok(journal)) => break journal,
            Ok(Err(failure)) => tracing::debug!("{failure}"),
            Err(_) => return,
        }
    };
    tracing::warn!("the store is open again");
    let mut core = engine.lock();
    core.journal = journal;
    report(core.recover());
    engine.0.has_chore.notify_one();
    engine.0.has_unsent.notify_one();
}

impl Core {
    fn release(&mut self, actions: Vec<Action>, outcome: &Result<()>) {
        self.journal.pages.committed();
        for action in actions {
            action(self, outcome.as_ref().copied());
        }
    }

    /// Closes the store, forgets all that is in memory, and tells everyone who waits why.
    pub(super) fn abandon(&mut self, why: Failure) {
        self.journal = Journal::over(Err(why.clone()));
        for action in std::mem::take(&mut self.after_commit) {
            action(self, Err(&why));
        }
        self.waiters
            .drain()
            .flat_map(|(_, waiters)| waiters)
            .for_each(|waiter| drop(waiter.send(Err(why.clone()))));
        self.watchers.clear();
        self.live.clear();
        self.member.iter_mut().for_each(super::cluster::Member::abandon);
        self.running.clear();
        self.engine().0.call_landed.notify_waiters();
    }
}
