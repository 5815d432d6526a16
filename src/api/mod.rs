//! The fronts that other programs call: HTTP, the same routes on a local socket, and NATS.

mod archive;
mod dashboard;
mod guard;
pub mod nats;
mod openapi;
mod routes;
mod streams;
mod webhooks;

pub use guard::Guard;
pub use routes::{POSITION, RECEIPT};

use crate::engine::Engine;
use crate::failure::{Code, Failure};
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use std::sync::Arc;
use tokio::sync::Notify;

/// The API for a TCP listener.
pub fn public(engine: Engine, guard: Guard) -> Router {
    routes::common()
        .merge(dashboard::routes())
        .layer(middleware::from_fn_with_state(Arc::new(guard), guard::check))
        .with_state(engine)
}

/// The API for the socket in the data folder, which only its owner can reach. `release` is
/// notified when a daemon wants the store.
pub fn local(engine: Engine, release: Arc<Notify>) -> Router {
    routes::common()
        .merge(routes::local())
        .merge(archive::routes())
        .route("/local/release", post(move || async move { release.notify_one() }))
        .layer(middleware::from_fn_with_state(engine.clone(), with_current_files))
        .with_state(engine)
}

/// A command that is typed after a save must see that save, without waiting for the watcher.
async fn with_current_files(
    State(engine): State<Engine>,
    request: Request,
    next: Next,
) -> Response {
    if request.method() == Method::POST || !engine.is_daemon() {
        engine.refresh().await;
    }
    next.run(request).await
}

fn json(status: StatusCode, body: impl Into<axum::body::Body>) -> Response {
    let headers =
        [(header::CONTENT_TYPE, "application/json"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    (
        status,
        headers.map(|(name, value)| (name, header::HeaderValue::from_static(value))),
        body.into(),
    )
        .into_response()
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self.code {
            Code::Unauthorized => {
                return (
                    [(header::WWW_AUTHENTICATE, "Bearer")],
                    json(StatusCode::UNAUTHORIZED, self.to_body()),
                )
                    .into_response();
            }
            Code::Forbidden => StatusCode::FORBIDDEN,
            Code::NotFound | Code::UnknownTarget => StatusCode::NOT_FOUND,
            Code::KeyConflict | Code::Conflict => StatusCode::CONFLICT,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::ConfigInvalid | Code::VariableUnset => StatusCode::UNPROCESSABLE_ENTITY,
            Code::QueueFull => StatusCode::TOO_MANY_REQUESTS,
            Code::Unavailable | Code::StoreFailed | Code::MemoryUnavailable => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::BAD_REQUEST,
        };
        json(status, self.to_body())
    }
}
