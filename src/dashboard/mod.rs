//! The dashboard's files, and how a browser signs in. `api::dashboard` has the routes that it reads.

mod tickets;

pub use tickets::Tickets;

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};

pub const ASSETS_PATH: &str = "/assets/";
pub const TICKETS_PATH: &str = "/ui/tickets";
pub const SIGN_IN_PATH: &str = "/ui/sign-in";

/// Trusted Types make any parsing of a string as HTML an error, so text can only ever stay text.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("assets/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "index.html" "icon.svg" "base.css" "graph.css" "pages.css" "run.css" "timeline.css"
    "api.js" "app.js" "camera.js" "canvas.js" "decision.js" "dom.js" "fire.js" "format.js" "icons.js"
    "inbox.js" "lattice.js" "picture.js" "place.js" "pulse.js" "run.js" "runs.js" "scale.js" "sign-in.js"
    "step.js" "steps.js" "stream.js" "text.js" "timeline.js"
];

/// Whether `path` is served without the token. Nothing under these says anything of the project.
pub fn is_open(path: &str) -> bool {
    path == "/" || path == SIGN_IN_PATH || path.starts_with(ASSETS_PATH)
}

pub fn file(name: &str, request: &HeaderMap) -> Option<Response> {
    let (_, content) = FILES.iter().find(|(known, _)| *known == name)?;
    let kind = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let tag = format!("\"{}\"", crate::digest::Digest::of([content]));
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-cache"),
        (header::ETAG, &tag),
    ];
    Some(if request.get(header::IF_NONE_MATCH).is_some_and(|known| *known == *tag) {
        (StatusCode::NOT_MODIFIED, headers).into_response()
    } else {
        (headers, *content).into_response()
    })
}
