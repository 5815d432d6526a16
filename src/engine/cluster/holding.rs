//! A run in a cluster: taken under a lease and carried on, or else only appended to.

use super::append::Proposal;
use super::entry::{Entry, Errand, Facts};
use super::{Cluster, PAUSE};
use crate::bus::Lease;
use crate::config::Millis;
use crate::digest::Digest;
use crate::engine::runs::Live;
use crate::engine::{Core, report};
use crate::failure::Result;
use crate::run::{CallId, Fact, Input, Record, RunId, Status};
use std::sync::Arc;
use tokio::sync::Notify;
use uuid::Uuid;

/// What has been decided for a held run, and is not yet on its way to the journal.
pub(super) struct Hold {
    /// Rung for the task that appends, which also knows its hold by it.
    bell: Arc<Notify>,
    /// The sequence of the lease's message.
    lease: u64,
    /// The run's last entry before the claim.
    since: u64,
    /// The entry that is on its way. Any other shows that the run has been lost.
    entry: Option<Uuid>,
    /// The run's position after the records that have been sent.
    position: u64,
    records: Vec<Record>,
    calls: Vec<CallId>,
    /// These go first.
    changes: Vec<Proposal>,
    wakes_at: Option<Millis>,
    leaving: Option<Leaving>,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.bell.notify_one();
    }
}

#[derive(Clone, Copy)]
enum Leaving {
    /// The run has ended, or waits.
    Done,
    /// The daemon is stopping.
    Suspended,
}

enum Standing {
    /// The message has nothing to wake.
    Idle,
    Free,
    /// Its last writer meant to go on, after this entry.
    Held(u64),
    /// It is held here, under the message with this sequence.
    Mine(u64),
    /// It is on its way out of this daemon's hands.
    Leaving,
}

impl Cluster {
    /// Carries the leased run as far as it goes, unless another daemon does.
    pub(super) async fn take_on(self: Arc<Self>, lease: Lease) {
        let id = RunId(lease.item);
        self.reach(lease.after).await;
        if lease.is_redelivered {
            self.catch_up().await;
        }
        let mut silent_at = None;
        loop {
            let Ok(standing) = self.engine.lock().standing(id) else { return };
            match standing {
                Standing::Idle => return lease.finish().await,
                Standing::Mine(sequence) => return lease.defer_to(sequence).await,
                Standing::Leaving => tokio::time::sleep(PAUSE / 50).await,
                Standing::Held(head) if silent_at != Some(head) => {
                    if let Some(sequence) = self.work.holder_of(id.0).await {
                        return lease.defer_to(sequence).await;
                    }
                    silent_at = Some(head);
                    self.catch_up().await;
                }
                Standing::Free | Standing::Held(_) => {
                    let claimed = self.engine.lock().claim(id, lease.sequence);
                    let (bell, head, is_recovered) = match claimed {
                        Ok(Some(claimed)) => claimed,
                        Ok(None) => return lease.hand_over().await,
                        Err(failure) => return report(Err(failure)),
                    };
                    lease.claim();
                    let carried = self.carry(id, &bell, head, is_recovered).await;
                    self.engine.lock().let_go(id, &bell);
                    match carried {
                        Ok(Leaving::Done) => return lease.finish().await,
                        Ok(Leaving::Suspended) => return lease.hand_over().await,
                        // The claim itself lost a race, so the message is still this daemon's.
                        Err(last) if last == head => lease.disclaim(),
                        // Any word on the message would take it from the run's new holder.
                        Err(_) => {
                            return tracing::warn!(run = %id, "another daemon has taken it over");
                        }
                    }
                    tokio::time::sleep(PAUSE / 50).await;
                }
            }
        }
    }

    /// Appends what is decided, one entry at a time, and starts each call once its intent is in.
    /// If the run is lost, gives the last entry that it had here.
    async fn carry(
        self: &Arc<Self>,
        id: RunId,
        bell: &Arc<Notify>,
        mut head: u64,
        mut is_recovered: bool,
    ) -> Result<Leaving, u64> {
        loop {
            let (proposals, calls, leaving) =
                self.engine.lock().outgoing(id, bell, head).ok_or(head)?;
            head = self.append_all(proposals).await.ok_or(head)?;
            if let Some(leaving) = leaving {
                return Ok(leaving);
            }
            {
                let mut core = self.engine.lock();
                core.hold(id, bell).ok_or(head)?;
                calls.into_iter().for_each(|call| core.start_call(id, call));
                if std::mem::take(&mut is_recovered) {
                    report(core.rouse(id));
                }
            }
            while self.engine.lock().hold(id, bell).ok_or(head)?.records.is_empty() {
                bell.notified().await;
            }
        }
    }
}

impl Core {
    fn standing(&mut self, id: RunId) -> Result<Standing> {
        let head = self.journal.head(id.0)?;
        Ok(match self.member().holds.get(&id).map(|hold| (hold.lease, hold.leaving)) {
            Some((lease, None)) => Standing::Mine(lease),
            Some(_) => Standing::Leaving,
            None => match self.journal.status(id)? {
                Some(Status::Running) if head.is_held => Standing::Held(head.sequence),
                Some(Status::Running | Status::Queued) => Standing::Free,
                _ => Standing::Idle,
            },
        })
    }

    /// Gives the hold's bell, the entry that the claim must follow, and whether calls were cut off.
    fn claim(&mut self, id: RunId, lease: u64) -> Result<Option<(Arc<Notify>, u64, bool)>> {
        if !self.takes_work() {
            return Ok(None);
        }
        let (head, run) = (self.journal.head(id.0)?, self.journal.replay(id, |_, _| {})?);
        let (bell, is_recovered) =
            (Arc::<Notify>::default(), head.is_held || run.calls_in_flight() > 0);
        let hold = Hold {
            bell: bell.clone(),
            lease,
            since: head.sequence,
            entry: None,
            position: run.state.position,
            records: Vec::new(),
            calls: Vec::new(),
            changes: Vec::new(),
            wakes_at: None,
            leaving: None,
        };
        let mut live = Live::new(run, None, self.policy.clone());
        live.is_held = true;
        if is_recovered {
            tracing::info!(run = %id, target = %live.run.request.target, "resuming");
            live.feed(Input::Recover);
        } else {
            live.feed(Input::Begin);
            self.offer_all(&mut live)?;
        }
        self.member().holds.insert(id, hold);
        self.put_back(live).inspect_err(|_| self.let_go(id, &bell))?;
        Ok(Some((bell, head.sequence, is_recovered)))
    }

    fn hold(&mut self, id: RunId, bell: &Arc<Notify>) -> Option<&mut Hold> {
        self.member().holds.get_mut(&id).filter(|hold| Arc::ptr_eq(&hold.bell, bell))
    }

    fn let_go(&mut self, id: RunId, bell: &Arc<Notify>) {
        if self.hold(id, bell).is_some() {
            self.fence_out(id, None);
        }
    }

    /// Stops carrying the run, and its calls, unless `entry` is what its holder here appended.
    pub(super) fn fence_out(&mut self, id: RunId, entry: Option<Uuid>) {
        let holds = &mut self.member().holds;
        if holds.get(&id).is_some_and(|hold| entry.is_none() || hold.entry != entry) {
            holds.remove(&id);
            self.live.remove(&id);
            self.engine().0.call_landed.notify_waiters();
        }
    }

    fn outgoing(
        &mut self,
        run: RunId,
        bell: &Arc<Notify>,
        head: u64,
    ) -> Option<(Vec<Proposal>, Vec<CallId>, Option<Leaving>)> {
        let hold = self.hold(run, bell)?;
        let (records, from) = (std::mem::take(&mut hold.records), hold.position);
        hold.position += records.iter().map(|record| record.facts.len() as u64).sum::<u64>();
        let (is_held, wakes_at) = (hold.leaving.is_none(), hold.wakes_at);
        let facts = Facts { run, from, records, name: None, is_held, wakes_at };
        let proposal = Proposal { expected: head, ..Proposal::of(Entry::Facts(facts)) };
        hold.entry = Some(proposal.id);
        let proposals = hold.changes.drain(..).chain([proposal]).collect();
        Some((proposals, std::mem::take(&mut hold.calls), hold.leaving))
    }

    /// Sends what was decided for `live` on its way. Says whether the run is carried on here.
    pub(in crate::engine) fn propose_record(
        &mut self,
        live: &Live,
        record: Option<Record>,
    ) -> Result<bool> {
        let (run, id, status) = (&live.run, live.run.id, live.run.state.status);
        let Some(record) = record else { return Ok(live.is_held) };
        // A run's memories go first, and only once: the run may be pruned long before them.
        let others = std::mem::take(&mut self.member().proposals);
        let remembered = self.share_definition(&run.definition).and(self.remember(run, &record));
        let changes = std::mem::replace(&mut self.member().proposals, others).into_iter().flatten();
        remembered?;
        let wakes_at = run.wakes_at().filter(|_| status == Status::Waiting);
        if let Some(hold) = self.member().holds.get_mut(&id).filter(|_| live.is_held) {
            hold.leaving = match record.facts.last() {
                _ if status != Status::Running => Some(Leaving::Done),
                Some(Fact::Suspended) => Some(Leaving::Suspended),
                _ => None,
            };
            hold.changes.extend(changes);
            hold.calls.extend(record.calls(run.state.position));
            hold.records.push(record);
            hold.wakes_at = wakes_at;
            hold.bell.notify_one();
            return Ok(hold.leaving.is_none());
        }
        let from = run.state.position - record.facts.len() as u64;
        // A new run's first entry is on the subject of its name, so that one name gets one run.
        let name = live.name.filter(|_| !live.is_fresh).or(run.state.receipts.first().copied());
        let subject = name.filter(|_| from == 0).map_or(id.0, Digest::as_uuid);
        let needs_holder = |status| matches!(status, Status::Queued | Status::Running);
        let is_woken = needs_holder(status) && !live.indexed.is_some_and(needs_holder);
        let records = vec![record];
        let facts = Facts { run: id, from, records, name: live.name, is_held: false, wakes_at };
        let proposal = Proposal {
            subject,
            expected: self.journal.head(subject)?.sequence,
            wakes: is_woken.then(|| run.request.target.clone()),
            ..Proposal::of(Entry::Facts(facts))
        };
        changes.chain([proposal]).for_each(|proposal| self.propose(proposal));
        Ok(false)
    }

    /// Whether somebody's lease covers the run, so that only they should append to it.
    pub(in crate::engine) fn is_leased(&self, id: RunId) -> Result<bool> {
        Ok(self.member.is_some() && self.journal.head(id.0)?.is_held)
    }

    /// Asks the run's holder to feed it `input`. The work that asks is done again, until it has.
    pub(in crate::engine) fn send_letter(&mut self, run: RunId, input: Input) -> Result<()> {
        let head = self.journal.head(run.0)?.sequence;
        if let Some(errand) = Errand::of(input) {
            self.propose(Proposal::of(Entry::Letter { run, head, errand }));
        }
        Ok(())
    }

    pub(super) fn read_letter(&mut self, run: RunId, head: u64, errand: Errand) {
        // One that was written for an earlier holder may be for an earlier attempt.
        if self.member().holds.get(&run).is_some_and(|hold| head > hold.since) {
            self.drive_live(run, errand.into_input());
        }
    }

    pub(super) fn takes_work(&self) -> bool {
        !self.draining && self.lattice.held_by.is_none()
    }

    pub(in crate::engine) fn holds_any(&self) -> bool {
        self.member.as_ref().is_some_and(|member| !member.holds.is_empty())
    }
}
