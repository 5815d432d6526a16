//! Server-sent events: one run's, and the subjects'.

use super::routes::{Flags, Path, Query};
use crate::config::Pattern;
use crate::engine::{Engine, Update};
use crate::failure::{Code, Result};
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use std::convert::Infallible;
use tokio::sync::broadcast::error::RecvError;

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
    let messages = stream::unfold(engine.subscribe(), |mut messages| async move {
        match messages.recv().await {
            Err(RecvError::Closed) | Ok(None) => None,
            received => Some((received, messages)),
        }
    });
    Ok(respond(messages.filter_map(move |received| {
        std::future::ready(match received {
            Err(RecvError::Lagged(missed)) => {
                Some(Event::default().event("missed").data(missed.to_string()))
            }
            received => received.ok().flatten().and_then(|message| {
                let subject = format!("{}.{}", engine.prefix(), message.subject);
                [Some(&*subject), Some(&message.subject), message.event_name()]
                    .into_iter()
                    .flatten()
                    .find(|name| pattern.matches(name))?;
                let payload = serde_json::from_str(&message.payload)
                    .unwrap_or_else(|_| Value::from(&*message.payload));
                Some(
                    Event::default()
                        .data(json!({"subject": subject, "payload": payload}).to_string()),
                )
            }),
        })
    })))
}
