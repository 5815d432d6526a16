//! Agents and tools that are services on NATS.

use super::Engine;
use crate::bus::{Nats, header};
use crate::config::Id;
use crate::failure::{Code, Result};
use crate::run::{CallError, Caller, Trouble};
use crate::traceparent::Traceparent;
use async_nats::HeaderMap;
use serde_json::{Value, json};
use std::sync::Arc;
use tokio::time::timeout;

impl Engine {
    pub fn use_nats(&self, nats: Arc<Nats>) {
        self.0.nats.send_replace(Some(nats));
    }

    /// Refuses the agent or tool `id` if nothing here could reach it.
    pub(super) fn check_nats(&self, id: &Id) -> Result<()> {
        if self.has_nats() {
            return Ok(());
        }
        Err(Code::ConfigInvalid.because(format!(
            "`{id}` is a NATS service, so it needs a daemon that has NATS; start `lattice serve --nats URL`"
        )))
    }

    /// The connection, once it is up and any `ready` subject is answered. Nothing has had an effect yet.
    async fn reach(
        &self,
        id: &Id,
        ready: Option<String>,
        caller: &Caller,
    ) -> Result<Arc<Nats>, CallError> {
        self.check_nats(id)?;
        let reached = async {
            let mut slot = self.0.nats.subscribe();
            let nats = slot.wait_for(Option::is_some).await.ok().and_then(|nats| nats.clone());
            let nats = nats.expect("the engine holds the sender");
            match &ready {
                Some(subject) => nats.until_answered(subject).await?,
                None => nats.until_connected().await,
            }
            Ok(nats)
        };
        timeout(caller.timeout.into(), reached).await.unwrap_or_else(|_| {
            let why = match ready.filter(|_| self.lock().nats_since.is_some()) {
                Some(subject) => format!("no worker answered {subject}"),
                None => "NATS could not be reached".into(),
            };
            let message = format!("{why} in {}, so `{id}` was not called", caller.timeout);
            Err(Code::ServiceUnavailable.because(message).into())
        })
    }

    pub(super) async fn await_worker(
        &self,
        agent: &Id,
        caller: &Caller,
    ) -> Result<Arc<Nats>, CallError> {
        self.reach(agent, Some(format!("{}.ready.{agent}", self.prefix())), caller).await
    }

    pub(super) async fn call_service(
        &self,
        agent: &Id,
        message: &str,
        deps: Value,
        caller: &Caller,
    ) -> Result<String, CallError> {
        // The worker that answered the step's first wait may be gone by the time of a retry.
        let nats = self.await_worker(agent, caller).await?;
        let (key, mut headers) = (caller.key.to_string(), HeaderMap::new());
        let mut body = json!({
            "run": caller.run, "goal": caller.request.goal, "input": caller.request.input,
            "deps": deps, "message": message, "idempotency_key": key,
        });
        caller.missing.iter().for_each(|missing| body["missing"] = json!(missing));
        let mut body = body.to_string();
        if !nats.fits(&body) {
            self.keep_payload(&key, &body).await?;
            let (path, stand_in) = nats.reference(&key, &body);
            headers.insert(header::REFERENCE, path);
            body = stand_in;
        }
        request(&nats, &format!("{}.task.{agent}", self.prefix()), headers, body, caller).await
    }

    pub(super) async fn call_subject(
        &self,
        tool: &Id,
        subject: &str,
        arguments: &Value,
        caller: &Caller,
    ) -> Result<String, CallError> {
        let (nats, body) = (self.reach(tool, None, caller).await?, arguments.to_string());
        if !nats.fits(&body) {
            let message = "the arguments are over the NATS server's `max_payload`";
            return Err(Code::TooLarge.because(message).into());
        }
        request(&nats, subject, HeaderMap::new(), body, caller).await
    }
}

async fn request(
    nats: &Nats,
    subject: &str,
    mut headers: HeaderMap,
    body: String,
    caller: &Caller,
) -> Result<String, CallError> {
    headers.insert(header::RUN, caller.run.to_string());
    headers.insert(header::IDEMPOTENCY_KEY, caller.key.to_string());
    if let Some(context) = Traceparent::current() {
        headers.insert(Traceparent::HEADER, context);
    }
    timeout(caller.timeout.into(), nats.request(subject, headers, body)).await.unwrap_or_else(
        |_| {
            let message = format!("{subject} did not reply in {}", caller.timeout);
            Err(Trouble::CutOff.with(Code::Timeout.because(message)))
        },
    )
}
