//! The HTTP client that providers and tools share.

use crate::failure::{Code, Result};
use crate::limits;
use reqwest::{Client, ClientBuilder, Response, Url};
use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

/// For a peer that speaks no TLS: it skips loading the system's certificates, which takes long.
pub fn plain() -> ClientBuilder {
    builder().tls_certs_only([])
}

fn builder() -> ClientBuilder {
    Client::builder()
        .user_agent(concat!("lattice/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(20))
        // A redirect would carry a prompt or a key to an address that nobody configured.
        .redirect(reqwest::redirect::Policy::none())
        // The run machine is the one retry layer.
        .retry(reqwest::retry::never())
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    // `OLLAMA_HOST=0.0.0.0` is usual, and leads to this machine.
    host == "localhost"
        || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified())
}

pub fn client(url: &Url) -> Result<&'static Client> {
    static CLIENTS: [[OnceLock<Result<Client, String>>; 2]; 2] =
        [const { [const { OnceLock::new() }; 2] }; 2];
    let (secure, local) = (url.scheme() == "https", is_loopback(url));
    let client = CLIENTS[usize::from(secure)][usize::from(local)].get_or_init(|| {
        let builder = if secure { builder() } else { plain() };
        // A proxy's loopback is not this machine's.
        if local { builder.no_proxy() } else { builder }.build().map_err(describe)
    });
    client
        .as_ref()
        .map_err(|error| Code::ProviderError.because(format!("cannot set up HTTP: {error}")))
}

/// A key as a header can carry it: one that was read from a file often ends in a line break.
pub fn credential(key: &Option<String>) -> Option<&str> {
    key.as_deref().map(str::trim).filter(|key| !key.is_empty())
}

/// `path` below `base`, unless `base` ends in it already.
pub fn endpoint(base: &str, path: &str) -> Result<Url> {
    let url = Url::parse(base.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or_else(|| {
        Code::ConfigInvalid
            .because(format!("`{base}` is not an http:// or https:// address; correct `base_url`"))
    })?;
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
