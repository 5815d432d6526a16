//! Stays with a run until it ends or waits.

use super::client::url;
use super::commands::Session;
use super::{CLOSED, Exit, note, print, render};
use crate::failure::{Code, Failure};
use anyhow::{Result, bail};
use futures_util::StreamExt;
use reqwest::{Method, Response};
use serde_json::Value;
use sse_stream::{Sse, SseByteStream};
use std::cell::Cell;
use std::sync::atomic::Ordering;

pub fn id_of(run: &Value) -> String {
    run["id"].as_str().unwrap_or_default().to_owned()
}

/// Reads a stream of events to its end, or until nobody reads the output.
pub async fn each_event(response: Response, take: impl Fn(Sse)) -> reqwest::Result<()> {
    let mut events = SseByteStream::new(response.bytes_stream());
    while !CLOSED.load(Ordering::Relaxed)
        && let Some(Ok(event)) = events.next().await
    {
        take(event);
    }
    Ok(())
}

impl Session {
    /// Shows progress until the run ends or waits, and then its answer.
    pub async fn follow(&mut self, id: String, since: u64) -> Result<Exit> {
        self.following = Some(id.clone());
        let (mut address, seen) = (url(&["v1", "runs", &id, "events"]), Cell::new(since));
        address.set_query(Some("wait=true"));
        let settled = Cell::new(None);
        let take = |event: Sse| {
            let Some((position, kind)) = event.id.and_then(|id| id.parse().ok()).zip(event.event)
            else {
                return;
            };
            seen.set(position);
            let body: Value =
                serde_json::from_str(&event.data.unwrap_or_default()).unwrap_or_default();
            render::progress(&kind, &body).iter().for_each(|line| note(line));
            // With a short `retain`, the run may be gone before it can be asked for.
            settled.set((kind == "run" && render::exit(&body).is_some()).then_some(body));
        };
        let run = loop {
            let resume =
                |request: reqwest::RequestBuilder| request.header("last-event-id", seen.get());
            self.client
                .exchange(Method::GET, address.clone(), resume, |response| {
                    each_event(response, &take)
                })
                .await?;
            match (self.client.get(url(&["v1", "runs", &id])).await, settled.take()) {
                (Ok(run), _) if render::exit(&run).is_none() => {}
                (Ok(run), _) | (Err(_), Some(run)) => break run,
                (Err(error), None) => return Err(error),
            }
        };
        self.following = None;
        if self.only_plans && run["status"] == "completed" {
            let plan: Value = serde_json::from_str(run["output"].as_str().unwrap_or_default())?;
            print(&format!("{plan:#}"));
            return Ok(Exit::Done);
        }
        let exit = render::outcome(&run, self.json);
        self.stay_for(run["cause"]["root"].as_str().unwrap_or(&id)).await?;
        Ok(exit)
    }

    /// Without a daemon, nobody else would carry the runs that `root` caused.
    pub async fn stay_for(&mut self, root: &str) -> Result<()> {
        if self.client.server().is_some() {
            return Ok(());
        }
        let runs: Vec<Value> = serde_json::from_value(
            self.client.post(url(&["local", "chains", root]), &Value::Null).await?,
        )?;
        runs.iter().for_each(|run| note(&render::caused(run)));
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
            bail!(Code::Interrupted.because(format!(
                "stopped watching; the run goes on at the server, and `lattice cancel {id}` ends it"
            )))
        }
        let run =
            match self.client.post(url(&["local", "runs", &id, "interrupt"]), &Value::Null).await {
                Err(error)
                    if error
                        .downcast_ref::<Failure>()
                        .is_some_and(|failure| failure.code == Code::Conflict) =>
                {
                    self.client.get(url(&["v1", "runs", &id])).await?
                }
                run => run?,
            };
        Ok(render::outcome(&run, self.json))
    }
}
