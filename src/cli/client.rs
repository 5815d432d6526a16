//! How a command reaches the engine: over the socket of whoever holds the store, which may be this
//! process. If that holder leaves, the request goes to the next. With `--server`, over HTTP.

use super::folder::Folder;
use super::holder::{Holder, SHARED_SOCKET};
use super::note;
use super::remote::Server;
use crate::api::{POSITION, RECEIPT};
use crate::failure::{Code, Failure};
use crate::traceparent::Traceparent;
use crate::web;
use anyhow::{Result, bail};
use bytes::Bytes;
use reqwest::{Method, RequestBuilder, Response, Url};
use serde_json::Value;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::net::UnixStream;

const PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Stay {
    /// Takes on nobody's run, since it could not leave until that run's calls were in.
    Briefly,
    Serving,
}

pub struct Client {
    folder: Folder,
    server: Option<Server>,
    stay: Stay,
    http: Option<reqwest::Client>,
    holder: Option<Arc<Holder>>,
    /// The span that what this client starts comes under.
    pub traceparent: Option<Traceparent>,
}

pub fn over(socket: &Path) -> Result<reqwest::Client> {
    Ok(web::plain().no_proxy().unix_socket(socket).build()?)
}

/// Each of `path` is one segment, whatever it holds.
pub fn url(path: &[&str]) -> Url {
    let mut url = Url::parse("http://localhost").expect("a fixed address");
    // A URL would drop these, and so name another route.
    let segments = path
        .iter()
        .map(|segment| if segment.trim_matches('.').is_empty() { "\u{2026}" } else { segment });
    url.path_segments_mut().expect("an http address has a path").extend(segments);
    url
}

impl Client {
    pub fn new(mut folder: Folder, server: Option<Server>, stay: Stay) -> Result<Client> {
        if server.is_none() {
            folder.prepare()?;
        }
        let traceparent =
            std::env::var(Traceparent::VARIABLE).ok().as_deref().and_then(Traceparent::read);
        Ok(Client { folder, server, stay, http: None, holder: None, traceparent })
    }

    /// A remote daemon, which has none of the `/local` routes.
    pub fn server(&self) -> Option<&Server> {
        self.server.as_ref()
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    pub fn has_daemon(&self) -> Result<bool> {
        Ok(self.server.is_some() || self.folder.has_daemon()?)
    }

    async fn connect(&mut self) -> Result<reqwest::Client> {
        let (shared, mut began) = (self.folder.socket(SHARED_SOCKET)?, Some(Instant::now()));
        loop {
            if UnixStream::connect(&shared).await.is_ok() {
                return over(&shared);
            }
            if !self.folder.has_daemon()?
                && let Some(lock) = self.folder.lock_store()?
            {
                let socket = if self.stay == Stay::Serving {
                    shared
                } else {
                    self.folder.socket("own-socket")?
                };
                let holder =
                    self.holder.insert(Arc::new(Holder::open(&self.folder, lock, None)?)).clone();
                holder.listen(socket.clone())?;
                tokio::spawn(async move {
                    holder.release.notified().await;
                    holder.engine.drain().await;
                    holder.close().await;
                });
                return over(&socket);
            }
            if began.take_if(|began| began.elapsed() > Duration::from_secs(3)).is_some() {
                note(&format!("waiting for the process that holds {}", self.folder.data.display()));
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Sends until a holder answers, and `read`s the answer. The request must be safe to repeat.
    pub async fn exchange<T, F: Future<Output = reqwest::Result<T>>>(
        &mut self,
        method: Method,
        url: Url,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
        read: impl Fn(Response) -> F,
    ) -> Result<T> {
        let context = self.traceparent;
        let fill = |request| fill(Traceparent::put(context, request));
        if let Some(server) = &mut self.server {
            return server.exchange(method, url, fill, read).await;
        }
        // Holders come and go, but not this often in one request.
        const MOST_LOSSES: usize = 200;
        let mut loss = String::new();
        for _ in 0..MOST_LOSSES {
            let http = match self.http.clone() {
                Some(http) => http,
                None => self.connect().await?,
            };
            let attempt = async {
                let response = fill(http.request(method.clone(), url.clone())).send().await?;
                if response.status().is_success() {
                    read(response).await.map(Ok)
                } else {
                    response.json::<Refused>().await.map(Err)
                }
            };
            self.http = Some(http.clone());
            loss = match attempt.await {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(Refused { error })) if error.code != Code::Unavailable => bail!(error),
                Ok(Err(Refused { error })) => error.message,
                Err(error) => web::describe(error),
            };
            self.http = None;
            tokio::time::sleep(PAUSE).await;
        }
        bail!("the process that holds the store does not answer: {loss}")
    }

    pub async fn get(&mut self, url: Url) -> Result<Value> {
        self.exchange(Method::GET, url, |request| request, Response::json).await
    }

    /// As `get`, for an answer that may be too large to build a tree of.
    pub async fn bytes(&mut self, url: Url) -> Result<Bytes> {
        self.exchange(Method::GET, url, |request| request, Response::bytes).await
    }

    pub async fn post(&mut self, url: Url, body: &Value) -> Result<Bytes> {
        self.exchange(Method::POST, url, |request| request.json(body), Response::bytes).await
    }

    /// Gives the run's position before this fire, and the run. Sent again, it is the same fire.
    pub async fn fire(&mut self, url: Url, body: &Value) -> Result<(u64, bytes::Bytes)> {
        let receipt = uuid::Uuid::new_v4().to_string();
        let fill = |request: RequestBuilder| request.header(RECEIPT, &receipt).json(body);
        let read = |response: Response| async move {
            let since =
                response.headers().get(POSITION).and_then(|it| it.to_str().ok()?.parse().ok());
            Ok((since.unwrap_or(0), response.bytes().await?))
        };
        self.exchange(Method::POST, url, fill, read).await
    }

    /// Lets calls in flight finish first: they may be another command's, and are paid for.
    pub async fn leave(&mut self, impatience: impl Future) {
        let Some(holder) = self.holder.take() else { return };
        if let calls @ 1.. = holder.engine.calls_in_flight() {
            note(&format!(
                "letting other runs' calls finish ({calls} in flight); Ctrl-C cuts them off"
            ));
        }
        tokio::select! {
            () = holder.engine.drain() => {}
            _ = impatience => {}
        }
        holder.close().await;
    }
}

#[derive(serde::Deserialize)]
pub struct Refused {
    pub error: Failure,
}
