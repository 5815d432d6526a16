//! `lattice memory`: shows, searches and forgets.

use super::args::{Memory, Whose};
use super::client::{Client, url};
use super::render::{counted, items, text};
use super::{Exit, note, print};
use crate::text::{excerpt, printable};
use anyhow::Result;
use reqwest::{Method, Response};
use serde_json::Value;

pub async fn run(client: &mut Client, command: Option<Memory>, json: bool) -> Result<Exit> {
    let (method, Whose { agent, scope }, more) = match command {
        None => {
            let all = client.get(url(&["v1", "memory"])).await?;
            return Ok(list(&all, json));
        }
        Some(Memory::Show(whose)) => (Method::GET, whose, None),
        Some(Memory::Search { whose, query }) => (Method::GET, whose, Some(("query", query))),
        Some(Memory::Forget { whose, entry, block, .. }) => (
            Method::DELETE,
            whose,
            entry.map(|id| ("entry", id)).or(block.map(|label| ("block", label))),
        ),
    };
    let (mut address, is_search) = (url(&["v1", "memory", &agent]), more.is_some());
    address.query_pairs_mut().append_pair("scope", &scope).extend_pairs(more);
    let answer: Value =
        client.exchange(method.clone(), address, |request| request, Response::json).await?;
    print(&match method {
        _ if json => answer.to_string(),
        Method::DELETE => "forgotten".into(),
        _ => show(&answer, is_search),
    });
    Ok(Exit::Done)
}

pub fn list(all: &Value, json: bool) -> Exit {
    let line = |memory: &Value| {
        let scope = memory["scope"]
            .as_str()
            .filter(|scope| !scope.is_empty())
            .map(|scope| format!(" --scope {:?}", excerpt(scope, 200)));
        format!(
            "{}{}  ({})",
            text(&memory["agent"]),
            scope.unwrap_or_default(),
            counted(memory["entries"].as_u64().unwrap_or(0), "step")
        )
    };
    match items(all) {
        _ if json => print(&all.to_string()),
        [] => note("no agent remembers anything yet"),
        all => print(&printable(&all.iter().map(line).collect::<Vec<_>>().join("\n"))),
    }
    Exit::Done
}

fn show(memory: &Value, is_search: bool) -> String {
    let mut parts = Vec::new();
    for block in items(&memory["blocks"]).iter().filter(|_| !is_search) {
        let value = text(&block["value"]);
        let shared = if block["shared"] == true { ", shared" } else { "" };
        parts.push(
            format!(
                "{} ({} of {} characters{shared})\n{value}",
                text(&block["label"]),
                value.chars().count(),
                block["limit"]
            )
            .trim_end()
            .to_owned(),
        );
    }
    for entry in items(&memory["entries"]) {
        let score =
            entry["score"].as_f64().map(|score| format!("  score {score}")).unwrap_or_default();
        let mut lines = vec![format!("{}  {}{score}", text(&entry["at"]), text(&entry["id"]))];
        let actions = items(&entry["actions"]).iter().map(|action| ("called", action));
        let fields = [("asked", &entry["asked"])]
            .into_iter()
            .chain(actions)
            .chain([("answer", &entry["answer"]), ("failed", &entry["error"]["message"])]);
        lines.extend(
            fields
                .filter(|(_, value)| !text(value).is_empty())
                .map(|(name, value)| format!("  {name:6} {}", excerpt(&text(value), 300))),
        );
        parts.push(lines.join("\n"));
    }
    if parts.is_empty() { "nothing comes to mind".into() } else { printable(&parts.join("\n\n")) }
}
