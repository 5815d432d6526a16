//! The HTTP client that providers and tools share.

use crate::failure::{Code, Result};
use crate::limits;
use reqwest::{Client, ClientBuilder, Response, Url};
use std::sync::LazyLock;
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

pub fn client(url: &Url) -> Result<&'static Client> {
    static PLAIN: LazyLock<Result<Client, String>> =
        LazyLock::new(|| plain().build().map_err(describe));
    static SECURE: LazyLock<Result<Client, String>> =
        LazyLock::new(|| builder().build().map_err(describe));
    let client = if url.scheme() == "https" { &*SECURE } else { &*PLAIN };
    client
        .as_ref()
        .map_err(|error| Code::ProviderError.because(format!("cannot set up HTTP: {error}")))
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
