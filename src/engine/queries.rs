//! Finds, shows, watches and steers runs that exist.

use super::admission::last_fired;
use super::{Answer, Core, Engine, leaving};
use crate::config::Lattice;
use crate::failure::{Code, Failure, Result};
use crate::run::{Fact, Input, Notice, Run, RunId, Status};
use crate::text::{excerpt, listing};
use std::sync::Arc;
use tokio::sync::{mpsc, oneshot};

/// A page ends early once it is this large.
const PAGE_BYTES: usize = 32 << 20;
/// How long a run's holder in a cluster has to stop it.
const SILENCE: std::time::Duration = std::time::Duration::from_secs(2);

#[derive(Clone)]
pub enum Update {
    Notices(Arc<[Notice]>),
    /// Streamed text, as JSON.
    Token(String),
    /// The run has ended, or waits.
    Settled,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    /// Only the runs that stand so.
    status: Option<Status>,
    /// Only the runs of this workflow or agent.
    target: Option<String>,
    /// The `next` of the page before.
    before: Option<RunId>,
    /// 100 by default, and at most 1,000.
    limit: Option<std::num::NonZeroU16>,
}

impl Engine {
    pub fn lattice(&self) -> Arc<Lattice> {
        self.lock().lattice.clone()
    }

    /// Fails if nothing could be acknowledged now.
    pub fn health(&self) -> Result<()> {
        let core = self.lock();
        if core.member.is_some() && core.nats_since.is_none() {
            return Err(Code::Unavailable.because("the cluster's journal cannot be reached"));
        }
        core.journal.pages.store().map(drop)
    }

    /// `run` is an id, a unique prefix of one, or `last`.
    pub async fn resolve(&self, run: &str) -> Result<RunId> {
        self.catch_up().await?;
        let journal = &self.lock().journal;
        let unknown = || {
            Code::NotFound.because(format!(
                "there is no run `{}`; `lattice runs` lists them",
                excerpt(run, 60)
            ))
        };
        if run == "last" {
            let newest =
                || Ok(journal.summaries(0..u128::MAX)?.next().transpose()?.map(|(id, ..)| id));
            return journal
                .named(last_fired())?
                .map_or_else(newest, |id| Ok(Some(id)))?
                .ok_or_else(unknown);
        }
        let digits = run.replace('-', "");
        let bound = |fill: &str| {
            u128::from_str_radix(
                &(digits.clone() + &fill.repeat(32usize.checked_sub(digits.len())?)),
                16,
            )
            .ok()
        };
        let (low, high) =
            bound("0").zip(bound("f")).filter(|_| !digits.is_empty()).ok_or_else(unknown)?;
        match journal.summaries(low..high.saturating_add(1))?.take(2).collect::<Result<Vec<_>>>()?[..]
        {
            [] => Err(unknown()),
            [(id, ..)] => Ok(id),
            _ => Err(Code::BadRequest
                .because(format!("several runs begin with `{run}`; give more of the id"))),
        }
    }

    /// The run now or, with `wait`, once it ends or waits.
    pub async fn show(&self, id: RunId, wait: bool, prompts: bool) -> Result<Answer> {
        let reply = {
            let mut core = self.lock();
            if wait {
                core.carry(id)?;
            }
            core.reply(id, wait, prompts)?
        };
        reply.await.unwrap_or_else(|_| Err(leaving()))
    }

    pub async fn learn(&self, id: RunId) -> Result<String> {
        self.transact(|core| core.peek(id, |_, run| run.learn())?).await
    }

    /// The run as a test file.
    pub async fn record(&self, id: RunId) -> Result<serde_json::Value> {
        // Without a daemon, the files and their secrets may not have been read yet.
        self.refresh().await;
        self.transact(|core| {
            core.peek(id, |core, run| run.as_test(&core.policy, self.secrets()))?
        })
        .await
    }

    /// Newest first, and where the next page begins.
    pub async fn list(&self, filter: &Filter) -> Result<(Vec<Answer>, Option<RunId>)> {
        self.transact(|core| {
            let limit = filter.limit.map_or(100, |limit| usize::from(limit.get()).min(1000));
            let wanted = |(_, status, target): &(RunId, Status, crate::config::Id)| {
                filter.status.is_none_or(|wanted| wanted == *status)
                    && filter.target.as_deref().is_none_or(|wanted| *wanted == **target)
            };
            let end = filter.before.map_or(u128::MAX, |id| id.0.as_u128());
            let summaries =
                core.journal.candidates(filter.status, filter.target.as_deref(), end)?;
            let found = summaries
                .filter(|entry| entry.as_ref().map_or(true, wanted))
                .take(limit + 1)
                .collect::<Result<Vec<_>>>()?;
            let (mut page, mut bytes, mut last) = (Vec::new(), 0, None);
            for (at, (id, ..)) in found.into_iter().enumerate() {
                if at == limit || bytes > PAGE_BYTES {
                    return Ok((page, last));
                }
                last = Some(id);
                match core.peek(id, |core, run| core.answer(run, false)) {
                    Ok(answer) => {
                        bytes += answer.json.len();
                        page.push(answer);
                    }
                    // It is being pruned.
                    Err(failure) if failure.code == Code::NotFound => {}
                    // One damaged run must not hide the others. `show` names the damage.
                    Err(failure) if !core.journal.pages.has_failed() => {
                        tracing::error!("{failure}")
                    }
                    Err(failure) => return Err(failure),
                }
            }
            Ok((page, None))
        })
        .await
    }

    /// The notices after position `since`, and then all that happens until the run ends. With
    /// `carry`, a run that no process holds is taken on.
    pub async fn watch(
        &self,
        id: RunId,
        since: u64,
        carry: bool,
    ) -> Result<mpsc::Receiver<Update>> {
        self.transact(|core| {
            if carry {
                core.carry(id)?;
            }
            let (watcher, updates) = mpsc::channel(4096);
            let mut history = Vec::new();
            let run = core.journal.replay(id, |run, record| {
                if run.state.position > since {
                    history.extend(run.notices(record).filter(|notice| notice.position > since));
                }
            })?;
            let opening = [Update::Notices(history.into())]
                .into_iter()
                .chain(run.state.status.is_settled().then_some(Update::Settled));
            opening.for_each(|update| drop(watcher.try_send(update)));
            if !run.state.status.has_ended() {
                let watchers = core.watchers.entry(id).or_default();
                watchers.retain(|watcher| !watcher.is_closed());
                watchers.push(watcher);
            }
            Ok(updates)
        })
        .await
    }

    /// Without a daemon, stays until every run that `root` caused has ended or waits.
    pub async fn carry_chain(&self, root: RunId) -> Result<Vec<Answer>> {
        let mut settled: Vec<Answer> = Vec::new();
        while !self.is_daemon() {
            let known: std::collections::HashSet<_> =
                settled.iter().map(|answer| answer.id).collect();
            let chain = self.lock().set_going(root)?;
            let waits: Vec<_> = chain
                .into_iter()
                .filter(|id| !known.contains(id))
                .map(|id| self.show(id, true, false))
                .collect();
            if waits.is_empty() {
                break;
            }
            settled.extend(futures_util::future::try_join_all(waits).await?);
        }
        Ok(settled)
    }

    /// Ends a run that has not ended. One that was already stopped in this way is left as it is.
    pub async fn stop(&self, id: RunId, why: Failure) -> Result<Answer> {
        let began = std::time::Instant::now();
        let choose = |run: &Run| match (run.state.status, &run.state.error) {
            (status, error)
                if status.has_ended()
                    && error.as_ref().is_none_or(|error| error.code != why.code) =>
            {
                Err(Code::Conflict.because(format!("run {id} has already ended as {status}")))
            }
            _ => Ok(Input::Stop(why.clone())),
        };
        let stop = |core: &mut Core| {
            let input = core.peek(id, |_, run| choose(run))??;
            // A holder that does not answer may have no successor, and its calls are to end anyway.
            let drive = if began.elapsed() < SILENCE { Core::drive } else { Core::drive_here };
            drive(core, id, input).map(|()| (id, ()))
        };
        Ok(self.act(stop, false).await?.0)
    }

    pub async fn decide(
        &self,
        id: RunId,
        decision: &str,
        approve: bool,
        answer: Option<String>,
    ) -> Result<Answer> {
        crate::limits::check_size(
            "the answer",
            answer.as_ref().map_or(0, String::len),
            crate::limits::PAYLOAD_BYTES,
        )?;
        if answer.is_some() {
            // The files say what is secret.
            self.refresh().await;
        }
        let answer = answer.map(|answer| self.secrets().scrub(&answer).into_owned());
        let choose = |run: &Run| {
            let pending = || run.state.decisions.values().map(|decision| decision.id);
            let found =
                pending().find(|pending| pending.to_string() == decision).ok_or_else(|| {
                    let (code, what) = if run.has_asked(decision) {
                        (Code::Conflict, "is no longer open")
                    } else {
                        (Code::NotFound, "does not exist")
                    };
                    code.because(format!(
                        "the decision `{}` of run {id} {what}; open now: {}",
                        excerpt(decision, 40),
                        listing(pending())
                    ))
                });
            found.map(|decision| Input::Answer { decision, approve, answer: answer.clone() })
        };
        let mut was_open = false;
        let decide = |core: &mut Core| {
            match core.peek(id, |_, run| choose(run))? {
                Ok(input) => core.drive(id, input)?,
                // In a cluster, the run's holder has taken it in since the last try.
                Err(_) if was_open && core.was_answered(id, (decision, approve, &answer))? => {}
                Err(why) => return Err(why),
            }
            was_open = true;
            Ok((id, ()))
        };
        Ok(self.act(decide, false).await?.0)
    }
}

impl Core {
    fn was_answered(&mut self, id: RunId, given: (&str, bool, &Option<String>)) -> Result<bool> {
        let is_it = |fact: &Fact| {
            matches!(fact, Fact::Answered { decision, approve, answer }
                if (&*decision.to_string(), *approve, answer) == given)
        };
        let mut found = false;
        self.journal.replay(id, |_, record| found |= record.facts.iter().any(is_it))?;
        Ok(found)
    }

    /// Looks at a run without taking it on.
    pub(super) fn peek<T>(
        &mut self,
        id: RunId,
        look: impl FnOnce(&mut Core, &Run) -> T,
    ) -> Result<T> {
        if self.member.is_some() {
            return self.peek_mirror(id, look);
        }
        let Some(live) = self.live.remove(&id) else {
            let run = self.journal.replay(id, |_, _| {})?;
            return Ok(look(self, &run));
        };
        let seen = look(self, &live.run);
        self.live.insert(id, live);
        Ok(seen)
    }

    /// Without a daemon, a run moves only while somebody waits for it.
    fn carry(&mut self, id: RunId) -> Result<()> {
        if self.engine().is_daemon()
            || self.live.contains_key(&id)
            || self.journal.status(id)?.is_none_or(Status::has_ended)
        {
            return Ok(());
        }
        let mut live = self.take(id)?;
        if live.run.state.status == Status::Waiting {
            live.feed(Input::Tick);
        }
        self.begin(&mut live);
        self.put_back(live)
    }

    pub(super) fn reply(
        &mut self,
        id: RunId,
        wait: bool,
        prompts: bool,
    ) -> Result<oneshot::Receiver<Result<Answer>>> {
        let (waiter, reply) = oneshot::channel();
        let is_on_its_way = |status: Status| {
            status == Status::Queued || (status == Status::Running && self.member.is_some())
        };
        if wait
            && (self.live.contains_key(&id) || self.journal.status(id)?.is_some_and(is_on_its_way))
        {
            let waiters = self.waiters.entry(id).or_default();
            waiters.retain(|waiter| !waiter.is_closed());
            waiters.push(waiter);
        } else {
            let answer = self.peek(id, |core, run| core.answer(run, prompts))?;
            self.after_commit.push(Box::new(move |_, outcome| {
                drop(waiter.send(outcome.map(|()| answer).map_err(Failure::clone)))
            }));
        }
        Ok(reply)
    }
}
