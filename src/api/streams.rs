//! Server-sent events: one run's, and the subjects'.

use super::routes::{Flags, Path, Query};
use crate::bus::Message;
use crate::config::Pattern;
use crate::engine::{Engine, Update};
use crate::failure::{Code, Result};
use crate::limits;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, mpsc};

fn respond(events: impl Stream<Item = Event> + Send + 'static) -> Response {
    Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default()).into_response()
}

/// Ends with the run or, with `wait`, also when it waits for a decision.
pub(super) async fn run(
    State(engine): State<Engine>,
    Path(id): Path<String>,
    Query(flags): Query<Flags>,
    headers: HeaderMap,
) -> Result<Response> {
    let since =
        headers.get("last-event-id").map_or(Some(0), |value| value.to_str().ok()?.parse().ok());
    let since = since.ok_or_else(|| {
        Code::BadRequest.because("Last-Event-ID must be the id of an event in this stream")
    })?;
    let updates = engine.watch(engine.resolve(&id).await?, since, flags.wait).await?;
    let batches = stream::unfold(updates, move |mut updates| async move {
        let events = match updates.recv().await? {
            Update::Notices(notices) => notices
                .iter()
                .map(|notice| {
                    Event::default()
                        .event(notice.kind)
                        .id(notice.position.to_string())
                        .data(&notice.json)
                })
                .collect(),
            Update::Token(json) => vec![Event::default().event("token").data(json)],
            Update::Settled if flags.wait => return None,
            Update::Settled => Vec::new(),
        };
        Some((stream::iter(events), updates))
    });
    Ok(respond(batches.flatten()))
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Subjects {
    /// A subject or an event's name, with NATS wildcards.
    subject: Option<String>,
}

/// A pattern matches with or without the prefix, and an event's bare name.
pub(super) async fn subjects(
    State(engine): State<Engine>,
    Query(query): Query<Subjects>,
) -> Result<Response> {
    let pattern = Pattern::try_from(query.subject.unwrap_or(">".into()))
        .map_err(|error| Code::BadRequest.because(error.replace('\n', "; ")))?;
    let (client, events) = mpsc::channel(1);
    let (messages, prefix) = (engine.subscribe(), engine.prefix().to_owned());
    tokio::spawn(tail(messages, client, prefix, pattern));
    let events = stream::unfold(events, async |mut events| Some((events.recv().await?, events)));
    Ok(respond(events))
}

/// What one client has yet to be sent. The oldest messages give way.
#[derive(Default)]
struct Backlog {
    messages: VecDeque<Arc<Message>>,
    bytes: usize,
    missed: u64,
}

impl Backlog {
    const MESSAGES: usize = 4096;
    const BYTES: usize = 4 * limits::OUTPUT_BYTES;

    fn is_empty(&self) -> bool {
        self.missed == 0 && self.messages.is_empty()
    }

    fn push(&mut self, message: Arc<Message>) {
        while self.bytes > Backlog::BYTES || self.messages.len() >= Backlog::MESSAGES {
            self.pop();
            self.missed += 1;
        }
        self.bytes += message.payload.len();
        self.messages.push_back(message);
    }

    fn pop(&mut self) -> Option<Arc<Message>> {
        self.messages.pop_front().inspect(|message| self.bytes -= message.payload.len())
    }

    fn next_event(&mut self, prefix: &str) -> Option<Event> {
        if let missed @ 1.. = std::mem::take(&mut self.missed) {
            return Some(Event::default().event("missed").data(missed.to_string()));
        }
        let message = self.pop()?;
        let subject = format!("{prefix}.{}", message.subject);
        let payload = serde_json::from_str(&message.payload)
            .unwrap_or_else(|_| Value::from(&*message.payload));
        Some(Event::default().data(json!({"subject": subject, "payload": payload}).to_string()))
    }
}

/// Reads on while the client does not, since the engine keeps each message until all have read it.
async fn tail(
    mut messages: broadcast::Receiver<Option<Arc<Message>>>,
    client: mpsc::Sender<Event>,
    prefix: String,
    pattern: Pattern,
) {
    let is_wanted = |message: &Message| {
        let subject = format!("{prefix}.{}", message.subject);
        let names = [Some(&*subject), Some(&message.subject), message.event_name()];
        names.into_iter().flatten().any(|name| pattern.matches(name))
    };
    let (mut backlog, mut is_open) = (Backlog::default(), true);
    while is_open || !backlog.is_empty() {
        tokio::select! {
            biased;
            () = client.closed() => return,
            Ok(room) = client.reserve(), if !backlog.is_empty() => {
                room.send(backlog.next_event(&prefix).expect("the backlog is not empty"))
            }
            received = messages.recv(), if is_open => match received {
                Ok(Some(message)) if is_wanted(&message) => backlog.push(message),
                Ok(Some(_)) => {}
                Err(RecvError::Lagged(missed)) => backlog.missed += missed,
                Err(RecvError::Closed) | Ok(None) => is_open = false,
            },
        }
    }
}
