//! Who may call the API. Agents run commands, so a web page in the user's browser must not.

use super::webhooks;
use crate::failure::{Code, Result};
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method};
use axum::middleware::Next;
use axum::response::Response;
use std::net::IpAddr;
use std::sync::Arc;

pub struct Guard {
    /// Hashes compare in constant time.
    token: blake3::Hash,
    is_loopback: bool,
    allowed_hosts: Vec<Authority>,
}

impl Guard {
    pub fn new(token: &str, listener: IpAddr, allowed_hosts: Vec<Authority>) -> Guard {
        Guard {
            token: blake3::hash(token.as_bytes()),
            is_loopback: listener.is_loopback(),
            allowed_hosts,
        }
    }

    fn allows(&self, found: &Authority) -> bool {
        let same = |allowed: &Authority| {
            allowed.host().eq_ignore_ascii_case(found.host())
                && (allowed.port().is_none() || allowed.port() == found.port())
        };
        self.allowed_hosts.iter().any(same)
    }

    fn admit(&self, request: &Request) -> Result<()> {
        // A webhook proves itself by its signature, and comes through whatever proxy or tunnel.
        if request.method() == Method::POST && request.uri().path().starts_with(webhooks::PATH) {
            return Ok(());
        }
        let header =
            |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let authority = |text: &str| text.parse::<Authority>().ok().filter(|_| !text.contains('@'));
        let host = header(HOST)
            .and_then(authority)
            .filter(|host| !self.is_loopback || names_loopback(host) || self.allows(host));
        let Some(host) = host else {
            return Err(Code::Forbidden.because(
                "the Host header is missing or foreign; name the host with --allow-host",
            ));
        };
        if let Some(origin) = header(ORIGIN) {
            let origin = origin
                .strip_prefix("http://")
                .or(origin.strip_prefix("https://"))
                .and_then(authority);
            if !origin.is_some_and(|origin| origin == host || self.allows(&origin)) {
                return Err(Code::Forbidden
                    .because("the Origin header is foreign; name the host with --allow-host"));
            }
        }
        let path = request.uri().path();
        if path == "/healthz"
            || crate::dashboard::is_open(path)
            || bearer(request.headers())
                .is_some_and(|token| blake3::hash(token.as_bytes()) == self.token)
        {
            return Ok(());
        }
        Err(Code::Unauthorized.because("send `Authorization: Bearer TOKEN`, with LATTICE_TOKEN or else the one in .lattice/token"))
    }
}

pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn names_loopback(host: &Authority) -> bool {
    let name = host.host();
    name.eq_ignore_ascii_case("localhost")
        || name
            .trim_matches(['[', ']'])
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback())
}

pub(super) async fn check(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    guard.admit(&request)?;
    Ok(next.run(request).await)
}
