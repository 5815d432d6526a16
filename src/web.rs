//! The HTTP client that providers and tools share.

use crate::config::{Egress, Env, Secrets, is_loopback};
use crate::failure::{Code, Result};
use crate::limits;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, ClientBuilder, Response, Url};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

/// Reads a `Retry-After`, which is a number of seconds or a date.
pub fn seconds_to_wait(text: &str) -> Option<f64> {
    let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().or_else(|| Some(until()?.as_secs_f64()))
}

/// For a peer that speaks no TLS: it skips loading the system's certificates, which takes long.
pub fn plain() -> ClientBuilder {
    secure().tls_certs_only([])
}

pub fn secure() -> ClientBuilder {
    Client::builder()
        .user_agent(concat!("lattice/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(20))
        // A redirect would carry a prompt or a key to an address that nobody configured.
        .redirect(reqwest::redirect::Policy::none())
        // The run machine is the one retry layer.
        .retry(reqwest::retry::never())
}

pub fn build(builder: ClientBuilder) -> Result<Client> {
    builder.build().map_err(|error| {
        Code::ProviderError.because(format!("cannot set up HTTP: {}", describe(error)))
    })
}

/// Every request goes through here, so `egress` binds them all.
pub fn client(url: &Url, egress: &Egress) -> Result<&'static Client> {
    static CLIENTS: [[OnceLock<Result<Client>>; 2]; 2] =
        [const { [const { OnceLock::new() }; 2] }; 2];
    egress.check(url)?;
    let (is_secure, is_local) = (url.scheme() == "https", is_loopback(url));
    let client = CLIENTS[usize::from(is_secure)][usize::from(is_local)].get_or_init(|| {
        let builder = if is_secure { secure() } else { plain() };
        // A proxy's loopback is not this machine's.
        build(if is_local { builder.no_proxy() } else { builder })
    });
    client.as_ref().map_err(Clone::clone)
}

pub fn headers(written: &Env, secrets: &Secrets) -> Result<HeaderMap> {
    let header = |(name, setting): (&String, _)| {
        let value = HeaderValue::try_from(secrets.reveal(name, setting)?.trim());
        HeaderName::try_from(name).ok().zip(value.ok()).ok_or_else(|| {
            Code::ConfigInvalid
                .because(format!("the header `{name}` has a character that no header can carry"))
        })
    };
    written.iter().map(header).collect()
}

pub fn parse(address: &str) -> Result<Url> {
    let url =
        Url::parse(address.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| {
        Code::ConfigInvalid.because(format!(
            "`{address}` is not an http:// or https:// address; correct `base_url` or `url`"
        ))
    })
}

/// A key as a header can carry it: one that was read from a file often ends in a line break.
pub fn credential(key: &Option<String>) -> Option<&str> {
    key.as_deref().map(str::trim).filter(|key| !key.is_empty())
}

/// `path` below `base`, unless `base` ends in it already.
pub fn endpoint(base: &str, path: &str) -> Result<Url> {
    let mut url = parse(base)?;
    let own = url.path().trim_end_matches('/');
    url.set_path(&format!("{}{path}", own.strip_suffix(path).unwrap_or(own)));
    Ok(url)
}

/// The error with its causes, which reqwest keeps out of its own message.
pub fn describe(error: reqwest::Error) -> String {
    let address = error
        .url()
        .map(|url| format!("{}: ", url.origin().ascii_serialization()))
        .unwrap_or_default();
    format!("{address}{:#}", anyhow::Error::from(error.without_url()))
}

pub async fn read(mut response: Response, limit: usize) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        body.extend_from_slice(&chunk);
        limits::check_size("the reply", body.len(), limit).map_err(|failure| failure.message)?;
    }
    Ok(body)
}
