//! Keeps the engine's lattice in step with the files, on a thread of its own.

use super::{Engine, Shared, report};
use crate::config::{Fallback, Lattice, Loader, Policy, Secrets, Watcher};
use std::path::Path;
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};
use tokio::sync::oneshot;

pub(super) const FALLBACK: &str = "last good files";
/// A save is several events. It is over when they stop for this long, or go on for `PATIENCE`.
const QUIET: Duration = Duration::from_millis(60);
const PATIENCE: Duration = Duration::from_millis(300);
/// How often a command that holds the store looks for changed hooks. Most end before they look once.
const GLANCE: Duration = Duration::from_millis(500);

enum Prompt {
    Changed,
    Refresh(oneshot::Sender<()>),
}

pub(super) struct Handle(mpsc::Sender<Prompt>);

impl Handle {
    /// Only a daemon has a `fallback`, and only a daemon watches.
    pub fn spawn(
        engine: Weak<Shared>,
        project: &Path,
        secrets: Arc<Secrets>,
        fallback: Option<Fallback>,
    ) -> Handle {
        let (sender, prompts) = mpsc::channel();
        let changed = sender.clone();
        let signal = move || drop(changed.send(Prompt::Changed));
        let watcher = fallback.as_ref().map(|_| Watcher::new(signal)).and_then(|watcher| {
            watcher
                .inspect_err(|error| {
                    tracing::error!("cannot watch the files, so changes need a restart: {error}")
                })
                .ok()
        });
        let (loader, runtime) =
            (Loader::new(project, secrets, fallback), tokio::runtime::Handle::current());
        let work = move || {
            let _runtime = runtime.enter();
            serve(&engine, loader, watcher, &prompts);
        };
        std::thread::Builder::new()
            .name("reload".into())
            .spawn(work)
            .expect("the system can start a thread");
        Handle(sender)
    }
}

impl Drop for Handle {
    /// The watcher holds a sender too, so the thread has to be woken to find the engine gone.
    fn drop(&mut self) {
        let _ = self.0.send(Prompt::Changed);
    }
}

fn serve(
    engine: &Weak<Shared>,
    mut loader: Loader,
    mut watcher: Option<Watcher>,
    prompts: &mpsc::Receiver<Prompt>,
) {
    let pause = if loader.fallback().is_some() { Duration::MAX } else { GLANCE };
    loop {
        let first = match prompts.recv_timeout(pause) {
            Ok(prompt) => prompt,
            Err(mpsc::RecvTimeoutError::Timeout) if loader.scan().is_current() => continue,
            Err(mpsc::RecvTimeoutError::Timeout) => Prompt::Changed,
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
        };
        let (began, mut changed, mut askers) = (Instant::now(), false, Vec::new());
        let mut next = Some(first);
        while let Some(prompt) = next {
            match prompt {
                Prompt::Changed => changed = true,
                Prompt::Refresh(asker) => askers.push(asker),
            }
            next = (changed && began.elapsed() < PATIENCE)
                .then(|| prompts.recv_timeout(QUIET).ok())
                .flatten();
        }
        let mut stale = changed || !loader.scan().is_current();
        while stale {
            let (lattice, Some(engine)) = (loader.load(), engine.upgrade()) else { return };
            lattice
                .into_iter()
                .for_each(|lattice| Engine(engine.clone()).adopt(lattice, loader.fallback()));
            if loader.fallback().is_some() {
                super::commit::give_back_free_memory();
            }
            stale = watcher.as_mut().is_some_and(|watcher| !watcher.follow(loader.scan()))
                && began.elapsed() < 10 * PATIENCE;
        }

        for asker in askers {
            let _ = asker.send(());
        }
    }
}

impl Engine {
    /// Returns once the lattice is what the files say now.
    pub async fn refresh(&self) {
        let (asker, done) = oneshot::channel();
        let _ = self.0.reloader.0.send(Prompt::Refresh(asker));
        let _ = done.await;
    }

    fn adopt(&self, mut lattice: Lattice, fallback: Option<&Fallback>) {
        if self.is_daemon() {
            lattice.errors.iter().for_each(|error| tracing::error!("{error}"));
            lattice.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
            if let Some(file) = &lattice.held_by {
                tracing::error!(
                    "{file:?} is broken and may hold a policy, so new runs stay queued until it is fixed"
                );
            }
            let (agents, workflows, errors) =
                (lattice.agents.len(), lattice.workflows.len(), lattice.errors.len());
            tracing::info!(agents, workflows, errors, "loaded the files");
        }
        let mut core = self.lock();
        self.adopt_subjects(&lattice);
        core.member.iter().for_each(super::cluster::Member::files_changed);
        self.0.has_tick.notify_one();
        let mut is_incomplete = lattice.held_by.is_some();
        if !self.is_daemon() && !lattice.errors.is_empty() {
            // Nothing more is taken on. What is under way goes on only if its hooks still stand.
            is_incomplete |= lattice.policy.digest != core.lattice.policy.digest;
            lattice.policy = core.lattice.policy.clone();
            if is_incomplete && !core.live.is_empty() {
                lattice.errors.iter().for_each(|error| tracing::error!("{error}"));
                tracing::error!(
                    "the policy may have changed, so no call starts until this is fixed"
                );
            }
        }
        let can_confine = crate::tool::can_confine();
        let policy = Arc::new(Policy { is_incomplete, can_confine, ..lattice.policy.clone() });
        let was_incomplete = std::mem::replace(&mut core.policy, policy).is_incomplete;
        let was_held = std::mem::replace(&mut core.lattice, Arc::new(lattice)).held_by.is_some();
        core.definitions.clear();
        fallback.into_iter().for_each(|fallback| report(core.journal.set_meta(FALLBACK, fallback)));
        if was_incomplete {
            core.drive_all(crate::run::Input::Tick);
        }
        if was_held {
            core.then(|core| {
                report(core.journal.queued_targets().map(|targets| core.freed = targets))
            });
        }
    }
}
