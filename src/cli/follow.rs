//! Stays with a run until it ends or waits.

use super::ask::{self, Verdict};
use super::client::url;
use super::commands::Session;
use super::screen::Screen;
use super::tree::Tree;
use super::view::{Decision, Nodes, Notice, Run};
use super::{Exit, note, print, render};
use crate::failure::{Code, Failure};
use crate::run::Status;
use anyhow::{Result, bail};
use bytes::Bytes;
use futures_util::StreamExt;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use sse_stream::{Sse, SseByteStream};
use std::collections::HashSet;
use std::time::{Duration, SystemTime};
use tokio::time::{Instant, sleep, sleep_until};

const FRAME: Duration = Duration::from_millis(100);
/// Usage changes with no event, and a decision may be answered elsewhere.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// Looking at a large run is work for the engine, so it rests this many times as long in between.
const REST: u32 = 10;

/// How far a run has been followed.
struct Watch<'a> {
    id: &'a str,
    seen: u64,
    /// The run's latest event. With a short `retain`, the run may be gone before it can be asked for.
    latest: Option<Bytes>,
    /// The decisions that have been put to the person. `None` if there is nobody to ask.
    asked: Option<HashSet<String>>,
}

impl Watch<'_> {
    fn next_decision<'a, N>(&self, run: &'a Run<N>) -> Option<&'a Decision> {
        let asked = self.asked.as_ref()?;
        run.decisions.iter().find(|decision| !asked.contains(&decision.id) && ask::is_possible())
    }

    fn take(&mut self, event: Sse, screen: &mut Option<Screen>) {
        self.seen = event.id.and_then(|id| id.parse().ok()).unwrap_or(self.seen);
        let Some((kind, data)) = event.event.zip(event.data) else { return };
        let notice = || serde_json::from_str::<Notice>(&data).unwrap_or_default();
        match (&*kind, screen) {
            ("run", _) => self.latest = Some(data.into()),
            ("token", Some(screen)) => screen.hear(notice()),
            ("token", None) | ("node" | "task" | "route", Some(_)) => {}
            (_, screen) => {
                if let Some(line) = render::progress(&kind, &notice()) {
                    screen.iter_mut().for_each(Screen::clear);
                    note(&line);
                }
            }
        }
    }
}

fn is(error: &anyhow::Error, code: Code) -> bool {
    error.downcast_ref::<Failure>().is_some_and(|failure| failure.code == code)
}

impl Session {
    /// Shows progress after position `since` until the run ends or waits, and then its answer.
    pub async fn follow(&mut self, id: String, since: u64) -> Result<Exit> {
        self.following = Some(id.clone());
        self.screen = Screen::open();
        let asked = (!self.json && ask::is_possible()).then(HashSet::new);
        let mut watch = Watch { id: &id, seen: since, latest: None, asked };
        loop {
            self.listen(&mut watch).await?;
            let json =
                match (self.client.bytes(url(&["v1", "runs", &id])).await, watch.latest.take()) {
                    (Ok(json), _) => json,
                    (Err(error), Some(json)) if is(&error, Code::NotFound) => json,
                    (Err(error), _) => return Err(error),
                };
            let run: Run = serde_json::from_slice(&json)?;
            if let Some(decision) = watch.next_decision(&run) {
                watch.asked.get_or_insert_default().insert(decision.id.clone());
                self.leave_tree(&json)?;
                self.put(&id, decision).await?;
            } else if run.exit().is_some() {
                self.following = None;
                let exit = self.conclude(&run, &json)?;
                self.stay_for(run.root()).await?;
                return Ok(exit);
            }
        }
    }

    /// Until the events end, or there is a decision to ask.
    async fn listen(&mut self, watch: &mut Watch<'_>) -> Result<()> {
        let mut address = url(&["v1", "runs", watch.id, "events"]);
        address.set_query(Some("wait=true"));
        let resume = |request: RequestBuilder| request.header("last-event-id", watch.seen);
        let response =
            self.client.exchange(Method::GET, address, resume, async |it| Ok(it)).await?;
        let mut events = SseByteStream::new(response.bytes_stream());
        let mut next_frame = Instant::now() + FRAME;
        // When the run was last looked at, at which position, and for how long.
        let mut looked: Option<(Instant, u64, Duration)> = None;
        loop {
            tokio::select! {
                event = events.next() => match event {
                    Some(Ok(event)) => watch.take(event, &mut self.screen),
                    _ => return Ok(()),
                },
                () = sleep_until(next_frame), if self.screen.is_some() => {
                    let is_due = looked.is_none_or(|(at, position, took)| {
                        at.elapsed() > took * REST && (position != watch.seen || at.elapsed() > LOOK_AGAIN)
                    });
                    if is_due {
                        let began = Instant::now();
                        if self.look(watch).await? {
                            return Ok(());
                        }
                        looked = Some((Instant::now(), watch.seen, began.elapsed()));
                    }
                    self.screen.iter_mut().for_each(Screen::draw);
                    next_frame = Instant::now() + FRAME;
                }
            }
        }
    }

    /// Brings the tree up to date, and says whether there is a decision to ask.
    async fn look(&mut self, watch: &Watch<'_>) -> Result<bool> {
        let json = match self.client.bytes(url(&["v1", "runs", watch.id])).await {
            Err(error) if is(&error, Code::NotFound) => return Ok(false),
            json => json?,
        };
        let run: Run<Nodes> = serde_json::from_slice(&json)?;
        self.screen.iter_mut().for_each(|screen| screen.show(Tree::of(&run)));
        Ok(watch.next_decision(&run).is_some())
    }

    fn leave_tree(&mut self, run: &[u8]) -> Result<()> {
        if let Some(screen) = &mut self.screen {
            screen.show(Tree::of(&serde_json::from_slice(run)?));
            screen.leave();
        }
        Ok(())
    }

    /// Asks the person for as long as the decision is open. The rest of the run goes on meanwhile.
    async fn put(&mut self, id: &str, decision: &Decision) -> Result<()> {
        let until_closed = async {
            let mut pause = LOOK_AGAIN;
            loop {
                sleep(pause).await;
                let began = Instant::now();
                let run = self.fetch(id).await?;
                pause = LOOK_AGAIN.max(began.elapsed() * REST);
                if decision.deadline.is_some_and(|deadline| deadline.0 < SystemTime::now())
                    || run.decisions.iter().all(|open| open.id != decision.id)
                {
                    note(&format!("\n{} was answered elsewhere, or its time is up", decision.id));
                    return anyhow::Ok(None);
                }
            }
        };
        let verdict = tokio::select! {
            verdict = ask::ask(decision) => verdict,
            closed = until_closed => closed?,
        };
        if let Some(verdict) = verdict {
            match self.answer(id, &decision.id, verdict).await {
                Err(error) if is(&error, Code::Conflict) => note(&error.to_string()),
                outcome => outcome?,
            }
        }
        note("");
        Ok(())
    }

    pub async fn fetch(&mut self, run: &str) -> Result<Run> {
        Ok(serde_json::from_slice(&self.client.bytes(url(&["v1", "runs", run])).await?)?)
    }

    pub async fn answer(&mut self, id: &str, decision: &str, verdict: Verdict) -> Result<()> {
        let body = json!({"approve": verdict.approve, "answer": verdict.answer});
        self.client.post(url(&["v1", "runs", id, "decisions", decision]), &body).await.map(drop)
    }

    /// Prints the answer of a settled run, which `json` spells.
    pub fn conclude(&mut self, run: &Run, json: &[u8]) -> Result<Exit> {
        if self.only_plans && run.status == Status::Completed {
            self.screen.iter_mut().for_each(Screen::clear);
            print(&render::indented(run.output.as_ref().map_or("", |plan| &plan.0))?);
            return Ok(Exit::Done);
        }
        self.leave_tree(json)?;
        match &run.output {
            _ if self.json => print(str::from_utf8(json)?),
            Some(output) => print(&output.0),
            None => {}
        }
        Ok(render::outcome(run))
    }

    /// Without a daemon, nobody else would carry the runs that `root` caused.
    pub async fn stay_for(&mut self, root: &str) -> Result<()> {
        if self.client.server().is_none() && !self.only_plans {
            let json = self.client.post(url(&["local", "chains", root]), &Value::Null).await?;
            let runs: Vec<Run> = serde_json::from_slice(&json)?;
            runs.iter().for_each(|run| note(&render::caused(run)));
        }
        Ok(())
    }

    pub async fn interrupt(&mut self) -> Result<Exit> {
        let Some(id) = self.following.take() else {
            bail!(
                Code::Interrupted
                    .because("stopped; any run under way goes on when it is next fired or served")
            )
        };
        if self.client.server().is_some() {
            self.screen.iter_mut().for_each(Screen::leave);
            bail!(Code::Interrupted.because(format!(
                "stopped watching; the run goes on at the server, and `lattice cancel {id}` ends it"
            )))
        }
        // Walking away from a question leaves it open.
        if self.fetch(&id).await?.exit().is_none() {
            match self.client.post(url(&["local", "runs", &id, "interrupt"]), &Value::Null).await {
                Err(error) if !is(&error, Code::Conflict) => return Err(error),
                _ => {}
            }
        }
        let json = self.client.bytes(url(&["v1", "runs", &id])).await?;
        self.conclude(&serde_json::from_slice(&json)?, &json)
    }
}
