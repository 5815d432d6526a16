//! The dashboard's own routes. They change with its scripts, and are no part of the public API.

use super::routes::{Path, Query, read_json};
use crate::config::Lattice;
use crate::dashboard::{self, ASSETS_PATH, SIGN_IN_PATH, TICKETS_PATH, Tickets};
use crate::diagram::Sketch;
use crate::engine::{Engine, Search};
use crate::failure::{Code, Result};
use crate::run::{Run, StepId};
use crate::text;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Instant;
use uuid::Uuid;

#[derive(Clone, Default)]
struct Desk(Arc<Mutex<Memo>>);

#[derive(Default)]
struct Memo {
    tickets: Tickets,
    /// The lattice that a page was last told of, and a name for that version of it.
    edition: (Weak<Lattice>, Uuid),
}

impl Desk {
    fn lock(&self) -> MutexGuard<'_, Memo> {
        self.0.lock().expect("no panic holds this lock")
    }
}

pub(super) fn routes() -> Router<Engine> {
    Router::new()
        .route("/", get(|headers| file(Path("index.html".into()), headers)))
        .route(&format!("{ASSETS_PATH}{{name}}"), get(file))
        .route(TICKETS_PATH, post(ticket))
        .route(SIGN_IN_PATH, post(sign_in))
        .route("/ui/pulse", get(pulse))
        .route("/ui/project", get(project))
        .route("/ui/diagram", get(diagram))
        .route("/ui/layout", post(layout))
        .route("/ui/runs", get(search))
        .route("/ui/runs/{id}", get(|engine, id| piece(engine, id, Run::glance)))
        .route("/ui/runs/{id}/texts", get(|engine, id| piece(engine, id, Run::texts)))
        .route("/ui/runs/{id}/steps", get(steps))
        .route("/ui/runs/{id}/steps/{step}", get(step))
        .layer(Extension(Desk::default()))
}

/// Nothing of a run is left in a browser's cache.
fn private(json: String) -> Response {
    ([(header::CACHE_CONTROL, "no-store")], super::json(StatusCode::OK, json)).into_response()
}

fn answer(value: impl Serialize) -> Response {
    private(text::json(&value))
}

async fn file(Path(name): Path<String>, headers: HeaderMap) -> Result<Response> {
    dashboard::file(&name, &headers)
        .ok_or_else(|| Code::NotFound.because("the dashboard has no such file"))
}

async fn ticket(Extension(desk): Extension<Desk>, headers: HeaderMap) -> Response {
    let token = super::guard::bearer(&headers).unwrap_or_default();
    answer(json!({"ticket": desk.lock().tickets.issue(token, Instant::now())}))
}

/// Anybody may call this, so it reads no body.
async fn sign_in(Extension(desk): Extension<Desk>, headers: HeaderMap) -> Result<Response> {
    let ticket = super::guard::bearer(&headers).unwrap_or_default();
    let token = desk.lock().tickets.redeem(ticket, Instant::now()).ok_or_else(|| {
        Code::Unauthorized.because("this link was used or has expired; run `lattice open` again")
    })?;
    Ok(answer(json!({"token": token})))
}

/// What every page asks each second.
async fn pulse(State(engine): State<Engine>, Extension(desk): Extension<Desk>) -> Result<Response> {
    const MOST_ASKING: usize = 1000;
    let asking = engine.asking(MOST_ASKING).await?;
    let (current, edition) = (Arc::downgrade(&engine.lattice()), &mut desk.lock().edition);
    if !edition.0.ptr_eq(&current) {
        *edition = (current, Uuid::new_v4());
    }
    Ok(answer(
        json!({"edition": edition.1, "has_more": asking.len() == MOST_ASKING, "asking": asking}),
    ))
}

async fn project(State(engine): State<Engine>) -> Response {
    let lattice = engine.lattice();
    let workflows = lattice.workflows.values().map(|workflow| {
        json!({"id": workflow.id, "description": workflow.description, "input_schema": workflow.input_schema})
    });
    let agents = lattice.agents.values().filter(|agent| {
        agent.role != crate::config::Role::Worker && !lattice.workflows.contains_key(&agent.id)
    });
    let agents = agents.map(|agent| json!({"id": agent.id, "description": agent.description}));
    let written = |all: &[_]| all.iter().map(ToString::to_string).collect::<Vec<_>>();
    answer(json!({"workflows": workflows.collect::<Vec<_>>(), "agents": agents.collect::<Vec<_>>(),
                  "errors": written(&lattice.errors), "warnings": written(&lattice.warnings),
                  "held_by": lattice.held_by}))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Scope {
    target: Option<String>,
}

async fn diagram(State(engine): State<Engine>, Query(scope): Query<Scope>) -> Result<Response> {
    Ok(answer(engine.lattice().diagram(scope.target.as_deref())?.to_json()))
}

async fn layout(body: Body) -> Result<Response> {
    let sketch: Sketch = read_json(body, r#"{"sizes": [[180, 52]], "edges": []}"#).await?;
    sketch.check()?;
    // Off the engine's thread, so that no run waits for a picture.
    let layout = tokio::task::spawn_blocking(move || sketch.lay_out()).await;
    layout.map(answer).map_err(|error| Code::Unavailable.because(error.to_string()))
}

async fn search(State(engine): State<Engine>, Query(search): Query<Search>) -> Result<Response> {
    engine.search(&search).await.map(answer)
}

async fn piece<T: Serialize>(
    State(engine): State<Engine>,
    Path(id): Path<String>,
    look: fn(&Run) -> T,
) -> Result<Response> {
    engine.look_at(engine.resolve(&id).await?, look).await.map(answer)
}

async fn steps(State(engine): State<Engine>, Path(id): Path<String>) -> Result<Response> {
    engine.step_list(engine.resolve(&id).await?).await.map(private)
}

async fn step(
    State(engine): State<Engine>,
    Path((id, step)): Path<(String, usize)>,
) -> Result<Response> {
    engine
        .look_at(engine.resolve(&id).await?, |run| run.step_texts(StepId(step)))
        .await?
        .map(answer)
}
