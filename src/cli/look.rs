//! The commands that only look.

use super::args::Runs;
use super::client::url;
use super::commands::Session;
use super::follow::each_event;
use super::{CLOSED, Exit, note, print, render};
use anyhow::Result;
use reqwest::Method;
use serde_json::Value;
use sse_stream::Sse;
use std::sync::atomic::Ordering;

impl Session {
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
            let mut page = self.client.get(address).await?;
            runs.extend(serde_json::from_value::<Vec<Value>>(page["runs"].take())?);
            before = page["next"].as_str().map(str::to_owned);
            if before.is_none() || runs.len() >= limit {
                let exit = render::runs(&runs, self.json);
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
