//! Export and import. They move the whole store, so only the local socket has them.

use super::json;
use super::routes::read_json;
use crate::engine::Engine;
use crate::failure::Result;
use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use futures_util::TryStreamExt;
use std::path::PathBuf;

pub(super) fn routes() -> Router<Engine> {
    Router::new().route("/local/export", get(export)).route("/local/import", get(room).post(import))
}

/// A failure on the way breaks the body off, so the client cannot take it for whole.
async fn export(State(engine): State<Engine>) -> Result<Body> {
    let lines = engine.export().await?;
    Ok(Body::from_stream(lines.inspect_err(|failure| tracing::error!("{failure}"))))
}

async fn room(State(engine): State<Engine>) -> Result<Response> {
    let room = engine.room_for_import()?;
    Ok(json(StatusCode::OK, crate::text::json(&room.to_string_lossy())))
}

async fn import(State(engine): State<Engine>, body: Body) -> Result<Response> {
    let folder: PathBuf = read_json(body, "a command sends").await?;
    engine.import(&folder).await.map(|()| json(StatusCode::OK, "{}"))
}
