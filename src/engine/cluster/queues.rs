//! Takes work from the queues that this daemon's files let it serve.

use super::append::Proposal;
use super::entry::{Entry, Role};
use super::{Cluster, PAUSE, persist};
use crate::config::{Id, Workflow};
use crate::digest::Digest;
use crate::engine::calls::Task;
use crate::engine::change::Change;
use crate::engine::{Core, report};
use crate::failure::Result;
use anyhow::bail;
use futures_util::TryStreamExt;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

const ROUND: Duration = Duration::from_secs(5);
/// A target's queue is watched for this long after it last had work.
const LINGER: Duration = Duration::from_secs(60);
/// The queues that this daemon has served while its files had their target, schedule or webhook.
const SERVED: &str = "served queues";

#[derive(PartialEq, Eq, Hash)]
enum Duty {
    /// With its `max_concurrent_runs`.
    Runs(Id, u32),
    /// A target that the files here lack, and whether they once had it.
    Orphans(Id, bool),
    Role(Role),
}

impl Cluster {
    pub(super) async fn serve_queues(self: Arc<Self>) {
        let has_news = self.engine.lock().member().has_news.clone();
        let mut tasks = HashMap::new();
        loop {
            let duties = {
                let mut core = self.engine.lock();
                core.ask_to_overhear().and_then(|()| core.duties())
            };
            let duties = duties.unwrap_or_default();
            tasks.retain(|duty, _| duties.contains(duty));
            for duty in duties {
                tasks.entry(duty).or_insert_with_key(|duty| match duty {
                    Duty::Runs(target, most) => {
                        Task::spawn(self.clone().take_runs(target.clone(), Some(*most)))
                    }
                    Duty::Orphans(target, was_served) => {
                        Task::spawn(self.clone().adopt(target.clone(), *was_served))
                    }
                    Duty::Role(role) => Task::spawn(self.clone().stand_for(role.clone())),
                });
            }
            let _ = tokio::time::timeout(ROUND, has_news.notified()).await;
        }
    }

    /// A run ends on the definition that it began with, if need be where its files once were.
    async fn adopt(self: Arc<Self>, target: Id, was_served: bool) {
        let until_known_is = async |is_known: bool| {
            while self.borrow(&target, false).await.is_some() != is_known {
                tokio::time::sleep(if is_known { PAUSE } else { ROUND }).await;
            }
        };
        loop {
            until_known_is(false).await;
            if !was_served {
                tracing::warn!(
                    "no daemon has `{target}` in its files, so its runs wait for one that has"
                );
            }
            tokio::select! {
                () = until_known_is(true) => {}
                () = self.clone().take_runs(target.clone(), None), if was_served => {}
            }
        }
    }

    async fn take_runs(self: Arc<Self>, target: Id, most: Option<u32>) {
        let _: Infallible = persist(&format!("take runs of `{target}`"), || async {
            let mut leases = std::pin::pin!(self.work.leases(&target, most).await?);
            while let Some(lease) = leases.try_next().await? {
                tokio::spawn(self.clone().take_on(lease));
            }
            bail!("the queue's consumer has gone")
        })
        .await;
    }

    /// Takes the role whenever it is free.
    async fn stand_for(self: Arc<Self>, role: Role) {
        let (queue, _resigns) = (role.queue(), Resignation(&self, &role));
        let item = Digest::of([&queue]).as_uuid();
        loop {
            let lease = persist(&format!("stand for {queue}"), || async {
                self.work.ensure(&queue, item, 0).await?;
                let mut leases = std::pin::pin!(self.work.leases(&queue, Some(1)).await?);
                while let Some(lease) = leases.try_next().await? {
                    if !lease.is_redelivered || self.work.holder_of(item).await.is_none() {
                        return Ok(lease);
                    }
                }
                bail!("the queue's consumer has gone")
            })
            .await;
            lease.claim();
            self.append(&Proposal::of(Entry::Claimed(role.clone(), self.id))).await;
            let mut roles = self.engine.lock().member().roles.subscribe();
            tokio::select! {
                _ = roles.wait_for(|roles| !roles.contains(&role)) => {}
                () = self.keep_books(), if role == Role::Clerk => {}
            }
            if self.engine.lock().closed {
                return lease.hand_over().await;
            }
        }
    }
}

/// Gives up a role when the task that has its lease ends.
struct Resignation<'a>(&'a Cluster, &'a Role);

impl Drop for Resignation<'_> {
    fn drop(&mut self) {
        self.0.engine.lock().assign(self.1.clone(), false);
    }
}

impl Core {
    pub(super) fn note_busy(&mut self, target: &Id) {
        if self.member().busy.insert(target.clone(), Instant::now()).is_none() {
            self.member().has_news.notify_one();
        }
    }

    fn duties(&mut self) -> Result<HashSet<Duty>> {
        let (lattice, now) = (self.lattice.clone(), Instant::now());
        let schedules = lattice.schedules.keys().cloned().map(Role::Schedule);
        let webhooks = lattice.webhooks.values().filter(|webhook| webhook.url.is_some());
        let roles = schedules.chain(webhooks.map(|webhook| Role::Webhook(webhook.name.clone())));
        let mut roles: HashSet<_> = roles.chain([Role::Clerk]).collect();
        let known: BTreeSet<String> = self.journal.meta(SERVED)?.unwrap_or_default();
        let mut served: BTreeSet<_> = roles.iter().map(Role::queue).chain(known.clone()).collect();
        // What waits for a webhook that has left the files must still come to its end.
        let awaited = self.journal.awaited_webhooks()?.into_iter().map(Role::Webhook);
        roles.extend(awaited.filter(|role| served.contains(&role.queue())));
        // A schedule that is put back has missed nothing.
        for id in self.journal.schedules::<serde::de::IgnoredAny>()?.into_keys() {
            let role = Role::Schedule(id.clone());
            if !roles.contains(&role) && lattice.errors.is_empty() && served.remove(&role.queue()) {
                self.change(Change::Schedule(id, None))?;
            }
        }
        let mut duties: HashSet<_> = roles.into_iter().map(Duty::Role).collect();

        let mut unfinished = self.journal.queued_targets()?;
        for id in self.journal.active()? {
            unfinished.extend(self.journal.summary(id)?.map(|(_, target)| target));
        }
        let busy = &mut self.member().busy;
        busy.extend(unfinished.into_iter().map(|target| (target, now)));
        busy.retain(|_, since| now - *since < LINGER);
        let busy: Vec<_> = busy.keys().cloned().collect();

        for target in busy.into_iter().filter(|_| self.takes_work()) {
            let most = match lattice.workflows.get(&target) {
                Some(workflow) => Some(workflow.max_concurrent_runs),
                None => (lattice.agents.contains_key(&target))
                    .then(|| Workflow::default().max_concurrent_runs),
            };
            duties.insert(match most {
                Some(most) => {
                    served.insert(target.to_string());
                    Duty::Runs(target, most.into())
                }
                None => Duty::Orphans(target.clone(), served.contains(&*target)),
            });
        }
        if served != known {
            self.journal.set_meta(SERVED, &served)?;
        }
        Ok(duties)
    }

    pub(super) fn assign(&mut self, role: Role, is_mine: bool) {
        self.member().roles.send_if_modified(|roles| {
            if is_mine { roles.insert(role.clone()) } else { roles.remove(&role) }
        });
        if is_mine {
            tracing::info!("this daemon now has the role {}", role.queue());
            let engine = self.engine();
            let bells = [&engine.0.has_unsent, &engine.0.has_chore, &engine.0.has_tick];
            bells.into_iter().for_each(tokio::sync::Notify::notify_one);
            report(self.resume_deliveries());
        }
    }
}
