//! `--server`: a daemon that is reached over HTTP.

use super::args::{Command, Fire, Goal};
use super::client::Refused;
use super::note;
use crate::config::is_loopback;
use crate::failure::Code;
use crate::web;
use anyhow::{Result, bail};
use reqwest::header::HeaderValue;
use reqwest::{Method, RequestBuilder, Response, Url};
use std::time::{Duration, Instant};

/// How long a daemon that has answered before may be away, as for a restart.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(250);
/// A daemon keeps its event streams alive well within this.
const SILENCE: Duration = Duration::from_secs(90);

#[derive(Clone)]
pub struct Server {
    /// Ends in a slash.
    pub address: Url,
    pub token: String,
    http: reqwest::Client,
    has_answered: bool,
}

/// The daemon that `command` should go to, if it is not the folder's.
pub fn choose(flag: Option<String>, command: &Command) -> Result<Option<Server>> {
    let refuse = |why: &str| bail!(Code::BadRequest.because(why));
    let variable = || std::env::var("LATTICE_SERVER").ok().filter(|text| !text.trim().is_empty());
    let Some(address) = flag.clone().or_else(variable) else { return Ok(None) };
    match command {
        // The variable may be set for a whole shell, where these must still work.
        Command::Init { .. }
        | Command::Schema
        | Command::Completions { .. }
        | Command::Serve(_)
        | Command::Check
        | Command::Test { record: None, .. }
        | Command::Graph(_)
        | Command::Reference { .. } => match flag {
            Some(_) => refuse("this command calls no daemon, so it takes no --server"),
            None => Ok(None),
        },
        Command::Export { .. } | Command::Import { .. } => refuse(
            "`export` and `import` work only in the daemon's own folder; run this there, without --server or LATTICE_SERVER",
        ),
        Command::Plan(_)
        | Command::Fire(
            Fire { plan: Some(_), .. } | Fire { goal: Goal { coordinator: Some(_), .. }, .. },
        ) => refuse(
            "`plan`, --plan and --coordinator work only in the daemon's own folder, since a plan can name any command; run this there, without --server or LATTICE_SERVER",
        ),
        _ => Server::at(&address).map(Some),
    }
}

impl Server {
    fn at(address: &str) -> Result<Server> {
        let bad = |why: &str| Code::BadRequest.because(why);
        // The address is not repeated, since it may hold a password.
        let mut address = web::parse(address).map_err(|_| {
            bad("--server or LATTICE_SERVER must be a whole address, as in http://127.0.0.1:7420")
        })?;
        let has_more = address.password().or(address.query()).or(address.fragment()).is_some();
        if has_more || !address.username().is_empty() {
            bail!(bad(
                "the server's address takes no user, `?` or `#`; put the token in LATTICE_TOKEN"
            ));
        }
        address.set_path(&format!("{}/", address.path().trim_end_matches('/')));
        // The folder's own token is never sent to an address that somebody typed.
        let token = std::env::var("LATTICE_TOKEN").unwrap_or_default().trim().to_owned();
        if token.is_empty() || HeaderValue::try_from(&token).is_err() {
            bail!(Code::Unauthorized.because(format!(
                "set LATTICE_TOKEN to the token of {address}: its own LATTICE_TOKEN, or the line in its .lattice/token"
            )));
        }
        let builder = if address.scheme() == "https" { web::secure() } else { web::plain() };
        let builder = if is_loopback(&address) { builder.no_proxy() } else { builder };
        let http = builder.read_timeout(SILENCE).build()?;
        Ok(Server::new(address, token, http))
    }

    pub fn new(address: Url, token: String, http: reqwest::Client) -> Server {
        Server { address, token, http, has_answered: false }
    }

    /// As `Client::exchange`. A wrong address fails at once.
    pub async fn exchange<T, F: Future<Output = reqwest::Result<T>>>(
        &mut self,
        method: Method,
        route: Url,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
        read: impl Fn(Response) -> F,
    ) -> Result<T> {
        let mut url = self.address.clone();
        url.set_path(&format!("{}{}", url.path(), &route.path()[1..]));
        url.set_query(route.query());
        let mut lost_at = None;
        loop {
            let request = self.http.request(method.clone(), url.clone()).bearer_auth(&self.token);
            let loss = match fill(request).send().await {
                Ok(response) if response.status().is_success() => match read(response).await {
                    Ok(value) => {
                        self.has_answered = true;
                        return Ok(value);
                    }
                    Err(error) => web::describe(error),
                },
                Ok(response) => match (response.status(), response.json().await) {
                    (_, Ok(Refused { error })) => match error.code {
                        Code::Unavailable => error.message,
                        Code::Unauthorized => bail!(error.code.because(format!(
                            "{} does not accept the token in LATTICE_TOKEN",
                            self.address
                        ))),
                        _ => bail!(error),
                    },
                    (status, Err(_)) => format!("something else answered, with {status}"),
                },
                Err(error) => format!("{:#}", anyhow::Error::from(error.without_url())),
            };
            let address = &self.address;
            if !self.has_answered || lost_at.is_some_and(|at: Instant| at.elapsed() > PATIENCE) {
                bail!(Code::Unavailable.because(format!("no daemon answers at {address}: {loss}")));
            }
            lost_at.get_or_insert_with(|| {
                note(&format!("lost {address}; trying again for {PATIENCE:?}"));
                Instant::now()
            });
            tokio::time::sleep(PAUSE).await;
        }
    }
}
