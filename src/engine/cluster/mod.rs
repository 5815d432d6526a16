//! `--cluster`: the same engine, with JetStream as its journal, queue and lease.
//!
//! Nothing that is shared is written to the store directly. The engine proposes an [`Entry`], the
//! stream takes it if its subject is as the proposer last saw it, and every daemon, the proposer
//! too, builds its store from the stream. So a store is only an index, and all of them agree.
//!
//! Calls are made only for a run that is held under a lease, and only once their intents are in the
//! stream. Any daemon may append to a run that nobody holds, and then offers it to the queue.

mod append;
mod borrow;
mod clerk;
mod entry;
mod follow;
mod holding;
mod queues;

pub use borrow::ASKING;
pub(super) use entry::Role;

use super::{Core, Engine};
use crate::bus::{Nats, Refusal, Settings, Work};
use crate::config::{Definition, Id, Millis, Subject};
use crate::failure::{Code, Result};
use crate::journal::Log;
use crate::run::{Chain, Run, RunId};
use anyhow::anyhow;
use append::Proposal;
use entry::Progress;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{Notify, watch};
use uuid::Uuid;

const PAUSE: Duration = Duration::from_millis(250);
/// NATS servers that have just started need this long at most to choose their leaders.
pub const FORMING: Duration = Duration::from_secs(30);

/// This daemon's link to the others.
pub(super) struct Cluster {
    engine: Engine,
    nats: Arc<Nats>,
    log: Log,
    work: Work,
    /// Of this process.
    id: Uuid,
    /// The sequence up to which the journal is in the index.
    reached: watch::Sender<u64>,
    /// When the stream was last asked for its end, and the answer.
    end: tokio::sync::Mutex<(Instant, u64)>,
    nudging: tokio::sync::Mutex<()>,
    /// Shared out among the chains of events.
    turns: [tokio::sync::Mutex<()>; 64],
    /// Why this daemon cannot go on.
    refusal: watch::Sender<Option<String>>,
}

/// What the engine keeps under its lock in a cluster.
#[derive(Default)]
pub(super) struct Member {
    /// Each list is appended in order, up to the first that loses a race.
    proposals: Vec<Vec<Proposal>>,
    /// By entry: whether the index took it, once that has seen it.
    awaited: HashMap<Uuid, Option<(u64, bool)>>,
    /// While an entry is applied: whether this process wrote it.
    applying: Option<bool>,
    holds: HashMap<RunId, holding::Hold>,
    /// Runs that are under way anywhere, as the index has them, so that each record is folded once.
    mirrors: HashMap<RunId, Run>,
    /// The duties that are this daemon's.
    roles: watch::Sender<HashSet<Role>>,
    /// The targets whose queues have had work lately.
    busy: HashMap<Id, Instant>,
    /// Rung when what this daemon should take from the queues may have changed.
    has_news: Arc<Notify>,
    /// The subjects below the prefix that any daemon reacts to.
    wanted: Vec<Subject>,
    /// As the clerk last noted it, or on the clerk as it is now.
    progress: Progress,
    /// A target that the files here lack, and what another daemon's make of it.
    lacking: Option<(String, bool)>,
    borrowed: Option<Arc<Definition>>,
}

impl Member {
    /// Lets go of all that is in memory. The leases lapse, and others take the work.
    pub fn abandon(&mut self) {
        self.proposals.clear();
        self.holds.clear();
        self.mirrors.clear();
        self.roles.send_replace(HashSet::new());
    }

    pub fn is_applying(&self) -> bool {
        self.applying.is_some()
    }

    pub fn files_changed(&self) {
        self.has_news.notify_one();
    }
}

impl Core {
    /// Whether `role` falls to this daemon. A single daemon has them all.
    pub(super) fn has_role(&self, role: impl FnOnce() -> Role) -> bool {
        self.member.as_ref().is_none_or(|member| member.roles.borrow().contains(&role()))
    }

    /// Whether the record in hand was decided here, and so is this daemon's to log and count.
    pub(super) fn is_author(&self) -> bool {
        self.member.as_ref().is_none_or(|member| member.applying == Some(true))
    }

    /// The subjects of lifecycle messages that something reacts to.
    pub(super) fn overheard_subjects(&self) -> impl Iterator<Item = &Subject> {
        let own = self.member.is_none().then_some(&self.lattice.subjects);
        own.into_iter().flatten().chain(self.member.iter().flat_map(|member| &member.wanted))
    }

    /// A cluster's index can be read without its daemon, and nothing more.
    pub(super) fn check_ownership(&self) -> Result<()> {
        if self.journal.is_replica && self.member.is_none() {
            return Err(Code::Conflict.because(
                "this data folder is a cluster's index; start `lattice serve --cluster` on it, \
                 reach a daemon with --server, or use another --data",
            ));
        }
        Ok(())
    }

    /// How long an entry stays in the stream after it has lost its use, and a receipt is sure to be
    /// known. A daemon that is away for longer builds its index again.
    pub(super) fn grace(&self) -> Millis {
        self.retain().clamp(20_000, 3_600_000)
    }

    fn member(&mut self) -> &mut Member {
        self.member.as_mut().expect("only a cluster's tasks come here")
    }
}

impl Engine {
    /// Returns once the index has all of the cluster's journal. Gives the name of the streams' owner.
    pub async fn join(&self, nats: &Arc<Nats>, settings: &Settings) -> anyhow::Result<String> {
        if let Some(cluster) = self.0.cluster.get() {
            return Ok(cluster.log.owner.clone());
        }
        let began = Instant::now();
        let log = Log::open(nats.clone()).await?;
        let enlisted = self.locally(|core| core.journal.enlist(&log.owner)).await;
        enlisted.map_err(|failure| anyhow!(Refusal::new(failure.message)))?;
        let work = Work::open(nats.clone(), settings, &log.owner).await?;
        let cluster = self.0.cluster.get_or_init(|| {
            Arc::new(Cluster {
                engine: self.clone(),
                nats: nats.clone(),
                log,
                work,
                id: Uuid::new_v4(),
                reached: watch::Sender::new(0),
                end: (began, 0).into(),
                nudging: ().into(),
                turns: std::array::from_fn(|_| ().into()),
                refusal: watch::Sender::new(None),
            })
        });
        tokio::spawn(cluster.clone().follow());
        tokio::select! {
            () = cluster.catch_up() => Ok(cluster.log.owner.clone()),
            refusal = self.expelled() => Err(refusal),
        }
    }

    /// Takes up work. The files are loaded by now.
    pub(super) async fn take_part(&self, cluster: &Arc<Cluster>) -> Result<()> {
        cluster.lend().await?;
        self.transact(Core::ask_to_overhear).await?;
        tokio::spawn(cluster.clone().serve_queues());
        Ok(())
    }

    /// Returns once the runs that were held here are free for others to take.
    pub(super) async fn leave(&self, cluster: &Cluster) {
        let handed_over = async {
            while self.lock().holds_any() {
                tokio::time::sleep(PAUSE / 25).await;
            }
            if self.lock().has_role(|| Role::Clerk) {
                cluster.note().await;
            }
        };
        // Failing that, the leases lapse.
        let _ = tokio::time::timeout(20 * PAUSE, handed_over).await;
    }

    /// Returns if this daemon cannot stay in its cluster.
    pub async fn expelled(&self) -> anyhow::Error {
        let Some(cluster) = self.0.cluster.get() else { return std::future::pending().await };
        let mut refusal = cluster.refusal.subscribe();
        let why = refusal.wait_for(Option::is_some).await.ok().and_then(|why| why.clone());
        anyhow!(Refusal::new(why.unwrap_or_default()))
    }

    /// Returns once this daemon knows all that any other had acknowledged when this was called.
    pub async fn catch_up(&self) -> Result<()> {
        match self.0.cluster.get() {
            Some(cluster) => append::in_time(Instant::now(), cluster.catch_up()).await,
            None => Ok(()),
        }
    }

    /// A chain's runs are counted in the index, so a cluster's daemon starts them an event at a time.
    pub(super) async fn turn_in(&self, chain: Chain) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        let turns = &self.0.cluster.get().filter(|_| chain.hops > 1)?.turns;
        Some(turns[chain.root.0.as_u128() as usize % turns.len()].lock().await)
    }

    /// In a cluster, how long a message's receipt is sure to be known.
    pub fn grace(&self) -> Option<Duration> {
        self.0.cluster.get().map(|_| Duration::from_millis(self.lock().grace()))
    }
}

/// Does `work` until it succeeds, and logs each new kind of error.
async fn persist<T, F: Future<Output = anyhow::Result<T>>>(
    what: &str,
    mut work: impl FnMut() -> F,
) -> T {
    let mut last_error = String::new();
    loop {
        match work().await {
            Ok(value) => return value,
            Err(error) => complain(what, &error, &mut last_error).await,
        }
    }
}

async fn complain(what: &str, error: &anyhow::Error, last_error: &mut String) {
    let error = format!("{error:#}");
    if *last_error != error {
        tracing::warn!("cannot {what}: {error}; trying again");
        *last_error = error;
    }
    tokio::time::sleep(PAUSE).await;
}
