//! Commits what the run machine decides, and only then acts on it.
//!
//! All state is in one [`Core`] behind one lock, which is never held across an await. Work done
//! under the lock adds writes to the journal's open batch and actions to `after_commit`; `commit`
//! syncs the batch and then runs the actions.

mod admission;
mod archive;
mod browse;
mod calls;
mod change;
mod chores;
mod cluster;
mod commit;
mod events;
mod memory;
mod observe;
mod outbox;
mod plugins;
mod queries;
mod reactions;
mod recall;
mod reload;
mod rerun;
mod runs;
mod schedules;
mod services;
mod skills;
#[cfg(test)]
mod tests;
mod waits;
mod webhooks;

pub use admission::{Fire, Local};
pub use browse::Search;
pub use cluster::{ASKING, FORMING};
pub use events::Event;
pub use memory::Selection;
pub use queries::{Filter, Update};
pub use reactions::Signal;

use crate::bus::Message;
use crate::config::{Definition, Duration, Id, Lattice, Millis, Policy, Secrets, Subject};
use crate::failure::{Code, Failure, Result};
use crate::journal::Journal;
use crate::model::Gates;
use crate::run::RunId;
use crate::tool::Servers;
use change::Change;
use cluster::Role;
use futures_util::future::Either;
use std::collections::{HashMap, HashSet};
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::SystemTime;
use tokio::sync::{Notify, broadcast, mpsc, oneshot, watch};

pub struct Options {
    pub project: PathBuf,
    pub data: PathBuf,
    pub plugins: crate::Plugins,
    /// Without these, the engine serves a command: it carries only the runs that it is asked about.
    pub daemon: Option<DaemonOptions>,
}

pub struct DaemonOptions {
    pub retain: Duration,
    pub prefix: String,
    pub has_nats: bool,
    pub is_cluster: bool,
}

#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    options: Options,
    core: Mutex<Core>,
    secrets: Arc<Secrets>,
    gates: Gates,
    servers: Servers,
    /// Empty until the first connection is made.
    nats: watch::Sender<Option<Arc<crate::bus::Nats>>>,
    cluster: std::sync::OnceLock<Arc<cluster::Cluster>>,
    indexes: recall::Indexes,
    reloader: reload::Handle,
    /// Every message once it is on disk, and `None` when the engine closes.
    subjects: broadcast::Sender<Option<Arc<Message>>>,
    outside_subjects: watch::Sender<Vec<Subject>>,
    has_work: Notify,
    has_chore: Notify,
    has_unsent: Notify,
    has_tick: Notify,
    courier_left: Notify,
    call_landed: Notify,
}

/// A run as JSON, once that is on disk.
#[derive(Clone)]
pub struct Answer {
    pub id: RunId,
    pub json: bytes::Bytes,
}

type Action = Box<dyn FnOnce(&mut Core, Result<(), &Failure>) + Send>;

struct Core {
    engine: Weak<Shared>,
    journal: Journal,
    observer: observe::Observer,
    after_commit: Vec<Action>,
    /// Only with `--cluster`.
    member: Option<cluster::Member>,
    /// The store is to be emptied when it is next opened.
    discards_store: bool,
    lattice: Arc<Lattice>,
    policy: Arc<Policy>,
    /// Today's, by target and whether it is an agent.
    definitions: HashMap<(String, bool), Arc<Definition>>,
    /// The running runs. A waiting or queued run lives in the store only.
    live: HashMap<RunId, Box<runs::Live>>,
    running: HashMap<Id, usize>,
    /// Without a daemon, the queued runs that somebody here is waiting for.
    wanted: HashSet<RunId>,
    /// Without a daemon, the runs that events have woken, each with the root of its chain.
    woken: HashMap<RunId, RunId>,
    waiters: HashMap<RunId, Vec<oneshot::Sender<Result<Answer>>>>,
    watchers: HashMap<RunId, Vec<mpsc::Sender<Update>>>,
    /// Events that no run has been started for yet, in this batch.
    unrouted: std::collections::VecDeque<Event>,
    /// Likewise the other messages under the prefix that something reacts to, with their payloads.
    overheard: std::collections::VecDeque<(Signal, String)>,
    /// By webhook, the bell of the task that sends to it.
    couriers: HashMap<Id, Arc<Notify>>,
    /// Targets that may have room for a queued run.
    freed: Vec<Id>,
    next_chore: Millis,
    /// Since when NATS has been connected.
    nats_since: Option<Millis>,
    draining: bool,
    closed: bool,
}

struct Locked<'a>(MutexGuard<'a, Core>, &'a Shared);

impl Deref for Locked<'_> {
    type Target = Core;

    fn deref(&self) -> &Core {
        &self.0
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Core {
        &mut self.0
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.0.follow_up();
        self.0.send_off();
        if self.0.journal.pages.has_changes() || !self.0.after_commit.is_empty() {
            self.1.has_work.notify_one();
        }
    }
}

pub fn now() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as Millis)
}

fn leaving() -> Failure {
    Code::Unavailable
        .because("Lattice is stopping; the run goes on when it is next fired or served")
}

impl Options {
    fn store(&self) -> PathBuf {
        self.data.join("store")
    }

    fn scratch(&self) -> PathBuf {
        self.data.join("tmp")
    }
}

impl Engine {
    /// The caller holds the lock on the data folder. No run moves until [`Engine::start`] or a request.
    pub fn open(options: Options) -> Result<Engine> {
        let journal = Journal::open(&options.store())?;
        // What is here was left by a process that was killed.
        let _ = std::fs::remove_dir_all(options.scratch());
        std::fs::create_dir_all(options.scratch()).map_err(|error| {
            Code::StoreFailed
                .because(format!("cannot write in {}: {error}", options.data.display()))
        })?;
        let is_cluster = options.daemon.as_ref().is_some_and(|daemon| daemon.is_cluster);
        let secrets = Arc::new(Secrets::inherited());
        let fallback = options
            .daemon
            .as_ref()
            .map(|_| journal.meta(reload::FALLBACK))
            .transpose()?
            .map(Option::unwrap_or_default);
        let engine = Engine(Arc::new_cyclic(|engine| Shared {
            reloader: reload::Handle::spawn(
                engine.clone(),
                &options.project,
                secrets.clone(),
                fallback,
            ),
            options,
            core: Mutex::new(Core::new(engine.clone(), journal, is_cluster)),
            secrets,
            gates: Gates::default(),
            servers: Servers::default(),
            nats: Default::default(),
            cluster: Default::default(),
            indexes: Default::default(),
            subjects: broadcast::channel(4096).0,
            outside_subjects: watch::Sender::default(),
            has_work: Notify::new(),
            has_chore: Notify::new(),
            has_unsent: Notify::new(),
            has_tick: Notify::new(),
            courier_left: Notify::new(),
            call_landed: Notify::new(),
        }));
        engine.lock().observer.trace(&engine.0.secrets);
        if engine.is_daemon() {
            engine.lock().check_ownership()?;
        }
        tokio::spawn(commit::run(engine.clone()));
        Ok(engine)
    }

    /// Loads the files, resumes every run that was cut off, and takes up the queue and the chores.
    pub async fn start(&self) -> Result<()> {
        self.refresh().await;
        self.locally(Core::recover).await?;
        if let Some(cluster) = self.0.cluster.get() {
            self.take_part(cluster).await?;
        }
        tokio::spawn(chores::run(self.clone()));
        tokio::spawn(schedules::run(self.clone()));
        Ok(())
    }

    /// Starts no more calls, and returns when those in flight have finished.
    pub async fn drain(&self) {
        self.lock().drain();
        loop {
            let landed = self.0.call_landed.notified();
            if self.calls_in_flight() == 0 {
                return;
            }
            landed.await;
        }
    }

    pub fn calls_in_flight(&self) -> usize {
        self.lock().live.values().map(|live| live.run.calls_in_flight()).sum()
    }

    /// Cuts off whatever is still in flight, and lets go of the store.
    pub async fn close(&self) {
        self.see_couriers_off().await;
        // If this cannot be written, the next start finds what a crash would have left.
        let _ = self.locally(Core::suspend).await;
        if let Some(cluster) = self.0.cluster.get() {
            self.leave(cluster).await;
        }
        self.send_last_spans().await;
        let mut core = self.lock();
        core.closed = true;
        core.abandon(leaving());
        let _ = self.0.subjects.send(None);
        self.0.has_work.notify_one();
        self.0.has_chore.notify_one();
        self.0.has_tick.notify_one();
    }

    pub fn is_daemon(&self) -> bool {
        self.0.options.daemon.is_some()
    }

    pub fn secrets(&self) -> &Secrets {
        &self.0.secrets
    }

    fn lock(&self) -> Locked<'_> {
        Locked(self.0.core.lock().expect("no panic holds this lock"), &self.0)
    }

    /// Answers once all that `work` wrote or saw is on disk. A single daemon does it at once. A
    /// cluster's does it on an index that is up to date, and again if another daemon comes between.
    /// There, `work` does not read what it has written.
    fn transact<T, W: FnMut(&mut Core) -> Result<T>>(
        &self,
        work: W,
    ) -> impl Future<Output = Result<T>> + use<T, W> {
        match self.0.cluster.get() {
            None => Either::Left(self.locally(work)),
            Some(cluster) => Either::Right(Box::pin(cluster.clone().agree(work))),
        }
    }

    /// Does `work` as `transact` does, and answers with the run that it names: at once or, with
    /// `wait`, when that ends or waits.
    fn act<T, W: FnMut(&mut Core) -> Result<(RunId, T)>>(
        &self,
        mut work: W,
        wait: bool,
    ) -> impl Future<Output = Result<(Answer, T)>> + use<T, W> {
        let reply = move |core: &mut Core, (id, value)| Ok((core.reply(id, wait, false)?, value));
        let replied = match self.0.cluster.get() {
            None => {
                let mut core = self.lock();
                Either::Left(std::future::ready(
                    work(&mut core).and_then(|done| reply(&mut core, done)),
                ))
            }
            Some(cluster) => {
                let (engine, agreed) = (self.clone(), cluster.clone().agree(work));
                Either::Right(Box::pin(async move {
                    let done = agreed.await?;
                    reply(&mut engine.lock(), done)
                }))
            }
        };
        async move {
            let (reply, value) = replied.await?;
            Ok((reply.await.unwrap_or_else(|_| Err(leaving()))?, value))
        }
    }

    /// Does `work` now on this daemon's own store, and answers once all that it wrote or saw is on disk.
    fn locally<T, W: FnOnce(&mut Core) -> Result<T>>(
        &self,
        work: W,
    ) -> impl Future<Output = Result<T>> + use<T, W> {
        let (done, committed) = oneshot::channel();
        let mut core = self.lock();
        let result = core.journal.pages.store().map(drop).and_then(|()| work(&mut core));
        if result.is_ok() {
            core.after_commit
                .push(Box::new(move |_, outcome| drop(done.send(outcome.map_err(Failure::clone)))));
        }
        async move {
            let value = result?;
            committed.await.unwrap_or_else(|_| Err(leaving())).map(|()| value)
        }
    }
}

impl Core {
    fn new(engine: Weak<Shared>, journal: Journal, is_cluster: bool) -> Core {
        Core {
            engine,
            journal,
            observer: Default::default(),
            after_commit: Vec::new(),
            member: is_cluster.then(Default::default),
            discards_store: false,
            lattice: Arc::default(),
            policy: Arc::new(Policy { is_incomplete: true, ..Policy::default() }),
            definitions: HashMap::new(),
            live: HashMap::new(),
            running: HashMap::new(),
            wanted: HashSet::new(),
            woken: HashMap::new(),
            waiters: HashMap::new(),
            watchers: HashMap::new(),
            unrouted: Default::default(),
            overheard: Default::default(),
            couriers: HashMap::new(),
            freed: Vec::new(),
            next_chore: 0,
            nats_since: None,
            draining: false,
            closed: false,
        }
    }

    fn engine(&self) -> Engine {
        Engine(self.engine.upgrade().expect("the core is reached only through its engine"))
    }

    /// Runs `action` once what has been written so far is on disk, and not at all if that fails.
    fn then(&mut self, action: impl FnOnce(&mut Core) + Send + 'static) {
        self.after_commit.push(Box::new(move |core, outcome| {
            if outcome.is_ok() {
                action(core);
            }
        }));
    }

    /// Starts the runs that this batch has made possible, so that they commit with their cause.
    fn follow_up(&mut self) {
        loop {
            if let Some(event) = self.unrouted.pop_front() {
                report(self.route(&event).map(drop));
            } else if let Some((signal, payload)) = self.overheard.pop_front() {
                report(self.react(&signal, &payload).map(drop));
            } else if let Some(target) = self.freed.pop() {
                report(self.begin_queued(&target));
            } else {
                return;
            }
        }
    }
}

/// For work that nobody waits on. A failure of the store itself also stops the next commit.
fn report(outcome: Result<()>) {
    if let Err(failure) = outcome
        && failure.code != Code::Unavailable
    {
        tracing::error!("{failure}");
    }
}
