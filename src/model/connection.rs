//! The way to one model of a provider: its address, key, gate and timeout.

use super::errors;
use super::gate::{Gate, Gates};
use crate::config::{Duration, Egress, Id, Protocol, Provider, Secrets};
use crate::failure::Code;
use crate::run::{CallError, Trouble};
use crate::traceparent::Traceparent;
use crate::web;
use reqwest::{Response, Url};
use serde_json::Value;
use std::sync::Arc;

pub(super) struct Connection<'a> {
    pub name: &'a Id,
    pub protocol: Protocol,
    pub base: String,
    pub model: &'a str,
    pub gate: Arc<Gate>,
    pub secrets: &'a Secrets,
    key: Option<String>,
    egress: &'a Egress,
}

impl<'a> Connection<'a> {
    pub fn new(
        name: &'a Id,
        provider: &Provider,
        today: Option<&Provider>,
        model: &'a str,
        gates: &Gates,
        secrets: &'a Secrets,
        egress: &'a Egress,
    ) -> Result<Connection<'a>, CallError> {
        let protocol = provider.kind.unwrap_or(Protocol::Openai);
        let base = secrets.reveal("base_url", &provider.base_url)?;
        // Today's key is only for the address that it was given with.
        let keyed = today.filter(|today| today.base_url == provider.base_url).unwrap_or(provider);
        let key = keyed.api_key.as_ref().map(|key| secrets.reveal("api_key", key)).transpose()?;
        let gate = gates.get(name, &base, &key, today.unwrap_or(provider).max_concurrency());
        Ok(Connection { name, protocol, base, model, gate, secrets, key, egress })
    }

    /// Waiting at the gate does not count against `timeout`.
    pub async fn in_turn<T>(
        &self,
        timeout: Duration,
        exchange: impl Future<Output = Result<T, CallError>>,
    ) -> Result<T, CallError> {
        let _turn = self.gate.enter().await;
        let timed_out = |_| {
            let message = format!("no whole reply within the `call_timeout` of {timeout}");
            Trouble::CutOff.with(Code::Timeout.because(message))
        };
        let result = tokio::time::timeout(timeout.into(), exchange).await.map_err(timed_out);
        result.flatten().map_err(|CallError { mut failure, trouble }| {
            // A parser's complaint may quote the reply.
            failure.message = self.secrets.scrub(&failure.message).into_owned();
            trouble.with(failure.within(format_args!("provider `{}`", self.name)))
        })
    }

    /// `path` below the address, and below `version` unless the address ends in one.
    pub fn versioned(&self, version: &str, path: &str) -> Result<Url, CallError> {
        let own = web::parse(&self.base)?;
        let has_version = own.path().split('/').any(|segment| segment.starts_with("v1"));
        let path = if has_version { path.to_owned() } else { format!("/{version}{path}") };
        Ok(web::endpoint(&self.base, &path)?)
    }

    /// Gives only a response that began well.
    pub async fn post(&self, url: Url, body: Value) -> Result<Response, CallError> {
        let request = web::client(&url, self.egress)?.post(url).json(&body);
        drop(body);
        self.send(request).await
    }

    pub async fn get(&self, url: Url) -> Result<Response, CallError> {
        self.send(web::client(&url, self.egress)?.get(url)).await
    }

    async fn send(&self, mut request: reqwest::RequestBuilder) -> Result<Response, CallError> {
        if self.protocol == Protocol::Anthropic {
            request = request.header("anthropic-version", "2023-06-01");
        }
        request = match (web::credential(&self.key), self.protocol) {
            (None, _) => request,
            (Some(key), Protocol::Anthropic) => request.header("x-api-key", key),
            (Some(key), Protocol::Gemini) => request.header("x-goog-api-key", key),
            (Some(key), Protocol::Ollama | Protocol::Openai) => request.bearer_auth(key),
        };
        let response = Traceparent::pass_on(request).send().await.map_err(errors::transport)?;
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(errors::refusal(response, self).await)
        }
    }
}
