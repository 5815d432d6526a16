//! The routes. Every refusal is JSON with a code.

use super::{json, openapi, streams, webhooks};
use crate::bus::PAYLOADS_PATH;
use crate::digest::Digest;
use crate::engine::{Answer, Engine, Event, Filter, Fire, Local, Selection};
use crate::failure::{Code, Failure, Result};
use crate::run::RunId;
use crate::traceparent::Traceparent;
use crate::{limits, text};
use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use futures_util::StreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

/// Names a request, so that a client which lost the answer can send it again.
pub const RECEIPT: &str = "lattice-receipt";
/// The run's position before a fire: the `Last-Event-ID` from which to watch what it caused.
pub const POSITION: &str = "lattice-position";

pub(super) fn common() -> Router<Engine> {
    Router::new()
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .route("/openapi.json", get(async || json(StatusCode::OK, openapi::document().to_string())))
        .route(&format!("{}{{name}}", webhooks::PATH), post(webhooks::receive))
        .route("/v1/fire/{target}", post(fire))
        .route("/v1/events", get(streams::subjects))
        .route("/v1/events/{name}", post(emit))
        .route("/v1/lattice", get(lattice))
        .route("/v1/memory", get(memories))
        .route("/v1/memory/{agent}", get(memory).delete(forget))
        .route("/v1/runs", get(list))
        .route("/v1/runs/{id}", get(show))
        .route("/v1/runs/{id}/events", get(streams::run))
        .route("/v1/runs/{id}/methods", get(learn))
        .route("/v1/runs/{id}/test", get(record))
        .route("/v1/runs/{id}/cancel", post(cancel))
        .route("/v1/runs/{id}/rerun", post(rerun))
        .route("/v1/runs/{id}/decisions/{decision}", post(decide))
        .route(&format!("{PAYLOADS_PATH}{{id}}"), get(payload))
        .fallback(|uri: Uri| async move {
            Code::NotFound.because(format!("there is no route {}", text::excerpt(uri.path(), 200)))
        })
        .method_not_allowed_fallback(|method: Method| async move {
            json(
                StatusCode::METHOD_NOT_ALLOWED,
                Code::BadRequest.because(format!("this route does not take {method}")).to_body(),
            )
        })
}

pub(super) fn local() -> Router<Engine> {
    Router::new()
        .route("/local/runs/{id}/interrupt", post(interrupt))
        .route("/local/fire/{target}", post(fire_locally))
        .route("/local/chains/{root}", post(carry_chain))
}

/// axum's extractors, refusing in our form.
pub(super) struct Path<T>(pub T);
pub(super) struct Query<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Path(path.0)).map_err(|error| Code::BadRequest.because(error.body_text()))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query
            .map(|query| Query(query.0))
            .map_err(|error| Code::BadRequest.because(error.body_text()))
    }
}

pub(super) async fn read_bytes(what: &str, body: Body, limit: usize) -> Result<Vec<u8>> {
    let (announced, mut chunks, mut bytes) =
        (body.size_hint().lower() as usize, body.into_data_stream(), Vec::new());
    let mut size = 0;
    // A client that is still sending sees a reset, not the refusal, so a modest excess is read.
    while announced.max(size) <= 4 * limits::BODY_BYTES
        && let Some(chunk) = chunks.next().await
    {
        let chunk = chunk
            .map_err(|error| Code::BadRequest.because(format!("{what} broke off: {error}")))?;
        size += chunk.len();
        if announced.max(size) <= limit {
            bytes.extend_from_slice(&chunk);
        }
    }
    limits::check_size(what, announced.max(size), limit).map(|()| bytes)
}

async fn read_text(what: &str, body: Body, limit: usize) -> Result<String> {
    text::decode(&read_bytes(what, body, limit).await?)
        .map(String::from)
        .ok_or_else(|| Code::BadRequest.because(format!("{what} is not UTF-8 text")))
}

pub(super) async fn read_json<T: DeserializeOwned>(body: Body, example: &str) -> Result<T> {
    let body = read_text("the body", body, limits::BODY_BYTES).await?;
    #[derive(serde::Deserialize)]
    struct Unparsed<'a> {
        #[serde(borrow)]
        input: &'a serde_json::value::RawValue,
    }
    if body.len() > limits::PAYLOAD_BYTES
        && let Ok(Unparsed { input }) = serde_json::from_str(&body)
        && input.get().starts_with(['[', '{'])
    {
        limits::check_before_parsing("the input", input.get(), limits::PAYLOAD_BYTES)?;
    }
    // serde would also read a list, field by field.
    let parsed = if body.trim_start().starts_with('[') {
        Err("it is a list".to_owned())
    } else {
        serde_json::from_str(&body).map_err(|error| error.to_string())
    };
    parsed.map_err(|error| {
        Code::BadRequest.because(format!(
            "the body must be JSON such as {example}: {}",
            text::excerpt(&error, 300)
        ))
    })
}

fn receipt(headers: &HeaderMap) -> Option<Digest> {
    headers.get(RECEIPT).map(|receipt| Digest::of([RECEIPT.as_bytes(), receipt.as_bytes()]))
}

fn run(answer: Answer) -> Response {
    json(StatusCode::OK, answer.json)
}

fn array(answers: &[Answer]) -> String {
    format!(
        "[{}]",
        answers
            .iter()
            .map(|answer| String::from_utf8_lossy(&answer.json))
            .collect::<Vec<_>>()
            .join(",")
    )
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Flags {
    /// Stay until the run ends, or waits for a decision or an event.
    pub wait: bool,
    /// Add each step's prompt and conversation.
    prompts: bool,
    detach: bool,
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rerun {
    /// A node that runs again in any case, with all that follows it.
    from: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Verdict {
    approve: bool,
    /// The answer to an agent's question, or a reason that is recorded.
    answer: Option<String>,
}

async fn health(State(engine): State<Engine>) -> Result<Response> {
    engine.health().map(|()| json(StatusCode::OK, r#"{"status":"ok"}"#))
}

async fn metrics(State(engine): State<Engine>) -> Response {
    ([("content-type", "text/plain; version=0.0.4; charset=utf-8")], engine.metrics())
        .into_response()
}

async fn fire(
    State(engine): State<Engine>,
    Path(target): Path<String>,
    Query(flags): Query<Flags>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    admit(engine, &target, read_json(body, r#"{"goal": "…"}"#).await?, flags, headers).await
}

async fn fire_locally(
    State(engine): State<Engine>,
    Path(target): Path<String>,
    Query(flags): Query<Flags>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    #[derive(Deserialize)]
    struct WithFiles {
        fire: Fire,
        local: Local,
    }
    let WithFiles { fire, local } = read_json(body, "a command sends").await?;
    admit(engine, &target, Fire { local, ..fire }, flags, headers).await
}

async fn admit(
    engine: Engine,
    target: &str,
    mut fire: Fire,
    flags: Flags,
    headers: HeaderMap,
) -> Result<Response> {
    if let Some(key) = headers
        .get("idempotency-key")
        .map(|key| String::from_utf8_lossy(key.as_bytes()).into_owned())
    {
        fire.set_key(key)?;
    }
    (fire.receipt, fire.detached) = (receipt(&headers), flags.detach);
    fire.traceparent = Traceparent::in_headers(&headers);
    let (answer, since) = engine.fire(target, fire, flags.wait).await?;
    Ok((
        [(POSITION, since)],
        json(if flags.wait { StatusCode::OK } else { StatusCode::ACCEPTED }, answer.json),
    )
        .into_response())
}

async fn emit(
    State(engine): State<Engine>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let mut event = Event::outside(
        &name,
        read_text("the payload", body, limits::PAYLOAD_BYTES).await?,
        receipt(&headers),
    )?;
    event.chain.traceparent = Traceparent::in_headers(&headers);
    let root = event.chain.root;
    let runs = engine.emit(event).await?;
    Ok(json(StatusCode::ACCEPTED, json!({"event": name, "root": root, "runs": runs}).to_string()))
}

async fn lattice(State(engine): State<Engine>) -> Response {
    json(StatusCode::OK, engine.lattice().overview().to_string())
}

async fn list(State(engine): State<Engine>, Query(filter): Query<Filter>) -> Result<Response> {
    let (runs, next) = engine.list(&filter).await?;
    Ok(json(StatusCode::OK, format!(r#"{{"runs":{},"next":{}}}"#, array(&runs), json!(next))))
}

async fn show(
    State(engine): State<Engine>,
    Path(id): Path<String>,
    Query(flags): Query<Flags>,
) -> Result<Response> {
    engine.show(engine.resolve(&id).await?, flags.wait, flags.prompts).await.map(run)
}

async fn cancel(State(engine): State<Engine>, Path(id): Path<String>) -> Result<Response> {
    engine
        .stop(engine.resolve(&id).await?, Code::Cancelled.because("the run was cancelled"))
        .await
        .map(run)
}

async fn rerun(
    State(engine): State<Engine>,
    Path(id): Path<String>,
    Query(flags): Query<Flags>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let is_empty = body.is_end_stream();
    let Rerun { from } =
        if is_empty { Rerun::default() } else { read_json(body, r#"{"from": "…"}"#).await? };
    let id = engine.resolve(&id).await?;
    let answer = engine.rerun(id, from.as_deref(), receipt(&headers), flags.wait).await?;
    Ok(json(if flags.wait { StatusCode::OK } else { StatusCode::ACCEPTED }, answer.json))
}

async fn interrupt(State(engine): State<Engine>, Path(id): Path<RunId>) -> Result<Response> {
    engine
        .stop(
            id,
            Code::Interrupted.because("the run was interrupted; fire the same goal again to go on"),
        )
        .await
        .map(run)
}

async fn decide(
    State(engine): State<Engine>,
    Path((id, decision)): Path<(String, String)>,
    body: Body,
) -> Result<Response> {
    let Verdict { approve, answer } = read_json(body, r#"{"approve": true}"#).await?;
    engine.decide(engine.resolve(&id).await?, &decision, approve, answer).await.map(run)
}

async fn learn(State(engine): State<Engine>, Path(id): Path<String>) -> Result<Response> {
    Ok(json(
        StatusCode::OK,
        json!({"methods": engine.learn(engine.resolve(&id).await?).await?}).to_string(),
    ))
}

async fn record(State(engine): State<Engine>, Path(id): Path<String>) -> Result<Response> {
    Ok(json(StatusCode::OK, engine.record(engine.resolve(&id).await?).await?.to_string()))
}

async fn memories(State(engine): State<Engine>) -> Result<Response> {
    Ok(json(StatusCode::OK, engine.memories().await?.to_string()))
}

async fn memory(
    State(engine): State<Engine>,
    Path(agent): Path<String>,
    Query(selection): Query<Selection>,
) -> Result<Response> {
    Ok(json(StatusCode::OK, engine.memory(&agent, selection).await?.to_string()))
}

async fn forget(
    State(engine): State<Engine>,
    Path(agent): Path<String>,
    Query(selection): Query<Selection>,
) -> Result<Response> {
    if selection.query.is_some() || (selection.entry.is_some() && selection.block.is_some()) {
        return Err(Code::BadRequest
            .because("name one `entry` or one `block`, or neither to forget it all"));
    }
    engine.forget(&agent, selection).await.map(|()| json(StatusCode::OK, r#"{"forgotten":true}"#))
}

async fn payload(State(engine): State<Engine>, Path(id): Path<String>) -> Result<String> {
    engine.payload(&id).await
}

async fn carry_chain(State(engine): State<Engine>, Path(root): Path<RunId>) -> Result<Response> {
    Ok(json(StatusCode::OK, array(&engine.carry_chain(root).await?)))
}
