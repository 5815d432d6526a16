//! The commands that only look.

use super::args::Runs;
use super::client::url;
use super::commands::Session;
use super::{CLOSED, Exit, note, print, print_lines, render, show};
use anyhow::Result;
use futures_util::StreamExt;
use reqwest::{Method, Response};
use serde_json::value::RawValue;
use sse_stream::{Sse, SseByteStream};
use std::sync::atomic::Ordering;

#[derive(serde::Deserialize)]
struct Page {
    runs: Vec<Box<RawValue>>,
    next: Option<String>,
}

pub fn list(runs: &[Box<RawValue>], json: bool) -> Result<Exit> {
    if json {
        print(&crate::text::json(&runs));
    } else if runs.is_empty() {
        note("no runs");
    } else {
        let runs = runs.iter().map(|run| serde_json::from_str(run.get()));
        let runs = runs.collect::<Result<Vec<_>, _>>()?;
        print_lines(|surface| show::runs(&runs, surface));
    }
    Ok(Exit::Done)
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
    pub async fn show(&mut self, run: &str) -> Result<Exit> {
        let mut address = url(&["v1", "runs", run]);
        address.set_query(Some("prompts=true"));
        let json = self.client.bytes(address).await?;
        if self.json {
            print(str::from_utf8(&json)?);
        } else {
            let run = serde_json::from_slice(&json)?;
            print_lines(|surface| show::run(&run, surface));
        }
        Ok(Exit::Done)
    }

    pub async fn runs(&mut self, filter: Runs) -> Result<Exit> {
        let limit = filter.limit.map_or(if self.json { usize::MAX } else { 50 }, usize::from);
        let (mut runs, mut before) = (Vec::new(), None);
        loop {
            let mut address = url(&["v1", "runs"]);
            let page_size = Some((limit - runs.len()).min(1000).to_string());
            let query = [
                ("status", &filter.status),
                ("target", &filter.target),
                ("before", &before),
                ("limit", &page_size),
            ];
            address.query_pairs_mut().extend_pairs(
                query.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?))),
            );
            let page: Page = serde_json::from_slice(&self.client.bytes(address).await?)?;
            runs.extend(page.runs);
            before = page.next;
            if before.is_none() || runs.len() >= limit {
                let exit = list(&runs, self.json)?;
                before
                    .filter(|_| filter.limit.is_none())
                    .iter()
                    .for_each(|_| note("there are more; list them with --limit"));
                return Ok(exit);
            }
        }
    }

    pub async fn events(&mut self, subject: Option<String>) -> Result<Exit> {
        let mut address = url(&["v1", "events"]);
        address.query_pairs_mut().extend_pairs(subject.iter().map(|subject| ("subject", subject)));
        let json = self.json;
        let take = |event: Sse| match (event.event.as_deref(), event.data) {
            (Some("missed"), Some(count)) => {
                note(&format!("fell behind, and missed {count} messages"))
            }
            (_, Some(data)) if json => print(&data),
            (_, Some(data)) => {
                print(&render::message(&serde_json::from_str(&data).unwrap_or_default()))
            }
            (_, None) => {}
        };
        while !CLOSED.load(Ordering::Relaxed) {
            let read = |response| {
                note("watching");
                each_event(response, &take)
            };
            self.client.exchange(Method::GET, address.clone(), |request| request, read).await?;
        }
        Ok(Exit::Done)
    }
}
