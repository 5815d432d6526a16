//! Incoming webhooks. Their signature stands in for the token.

use super::json;
use super::routes::{Path, read_bytes};
use crate::config::{Scheme, Webhook};
use crate::digest::Digest;
use crate::engine::{Engine, Event, now};
use crate::failure::{Code, Result};
use crate::trigger::signature;
use crate::{limits, text};
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use serde_json::{Value, json};

pub(super) const PATH: &str = "/hooks/";

pub(super) async fn receive(
    State(engine): State<Engine>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let webhook = engine.lattice().webhooks.get(&*name).cloned();
    let Some((scheme, webhook)) = webhook.and_then(|webhook| Some((webhook.verify?, webhook)))
    else {
        return Err(Code::NotFound.because("there is no such incoming webhook"));
    };
    let accepted = accept(&engine, &webhook, scheme, &headers, body).await;
    accepted.inspect_err(|why| {
        tracing::warn!(
            webhook = name,
            "refused: {:?}",
            engine.secrets().scrub_excerpts(&why.to_string())
        )
    })
}

async fn accept(
    engine: &Engine,
    webhook: &Webhook,
    scheme: Scheme,
    headers: &HeaderMap,
    body: Body,
) -> Result<Response> {
    let body = read_bytes("the payload", body, limits::PAYLOAD_BYTES).await?;
    // The caller is a stranger so far, and is not told what is wrong with the files.
    let key = webhook.key(engine.secrets()).inspect_err(|why| tracing::error!("{why}"));
    let key = key.ok().flatten();
    let key = key.ok_or_else(|| Code::Unavailable.because("the webhook has no usable secret"))?;
    signature::verify(scheme, &key, headers, &body, now())?;

    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let payload = text::decode(&body)
        .ok_or_else(|| Code::BadRequest.because("the payload is not UTF-8 text"))?;
    let mut payload = String::from(payload);
    let (id, kind) = match scheme {
        Scheme::Github => {
            // Unless it is told otherwise, GitHub sends its JSON as the one field of a form.
            if payload.starts_with("payload=") {
                let field = url::form_urlencoded::parse(&body).next();
                payload = field.map(|(_, value)| value.into_owned()).unwrap_or_default();
            }
            (header("x-github-delivery"), header("x-github-event").map(str::to_owned))
        }
        Scheme::Standard => {
            let fields: Value = serde_json::from_str(&payload).unwrap_or_default();
            (header(signature::ID), fields["type"].as_str().map(str::to_owned))
        }
    };
    let id = id.map_or(&body[..], str::as_bytes);
    let receipt = Digest::of([PATH.as_bytes(), webhook.name.as_bytes(), id]);
    let names = event_names(webhook, kind.as_deref().unwrap_or_default());
    let event = |name: &String| {
        Event::outside(name, payload.clone(), Some(Digest::of([receipt.bytes(), name.as_bytes()])))
    };
    let is_new = engine.emit_once(receipt, names.iter().map(event).collect::<Result<_>>()?).await?;
    Ok(json(StatusCode::ACCEPTED, json!({"events": names, "duplicate": !is_new}).to_string()))
}

/// The sender's name for the `kind` of event, as far as a name can hold it, after each of `emits`.
fn event_names(webhook: &Webhook, kind: &str) -> Vec<String> {
    let parts = kind.split('.').filter(|part| !part.is_empty());
    let kind: String = parts
        .map(|part| format!(".{}", part.replace(|c: char| !c.is_alphanumeric() && c != '-', "_")))
        .collect();
    let own = webhook.emits.is_empty().then_some(&*webhook.name);
    webhook
        .emits
        .iter()
        .map(|name| &**name)
        .chain(own)
        .map(|name| format!("{name}{kind}"))
        .collect()
}
