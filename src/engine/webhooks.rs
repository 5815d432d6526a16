//! Sends events to outgoing webhooks, at least once.
//!
//! A delivery is written in the batch that holds its event, and removed once it is accepted. Each
//! webhook with deliveries has a courier of its own, so a dead endpoint holds up no other.

use super::reactions::read_payload;
use super::{Change, Core, Engine, Event, Role, now};
use crate::config::{Id, Millis};
use crate::digest::Digest;
use crate::failure::{Code, Failure, Result};
use crate::journal::Delivery;
use crate::run::{Cause, Request};
use crate::trigger::{date_time, signature};
use crate::web;
use reqwest::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use reqwest::{Response, StatusCode};
use serde_json::json;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;

const HOUR: u64 = 3_600;
/// The seconds between attempts, which come to three days.
const PAUSES: [u64; 11] =
    [1, 5, 30, 300, HOUR / 2, 2 * HOUR, 5 * HOUR, 10 * HOUR, 14 * HOUR, 20 * HOUR, 24 * HOUR];
const TIMEOUT: Duration = Duration::from_secs(15);
/// How long a command stays for the deliveries that it caused.
const LINGER: Duration = Duration::from_secs(5);

/// The name of the time until which `webhook` has asked to be sent nothing.
fn rest_of(webhook: &Id) -> String {
    format!("retry-after.{webhook}")
}

fn id_of(delivery: &Delivery) -> String {
    format!("msg_{}", delivery.receipt)
}

impl Core {
    /// `receipt` names the event, which with NATS passes here on its way out and on its way back.
    pub(super) fn post_webhooks(&mut self, event: &Event, receipt: Digest) -> Result<()> {
        let lattice = self.lattice.clone();
        let mut webhooks = lattice.webhooks.values().collect::<Vec<_>>();
        webhooks.retain(|webhook| webhook.events.iter().any(|name| name.matches(&event.name)));
        if webhooks.is_empty() {
            return Ok(());
        }
        let (due, data) = (now(), read_payload(&event.payload));
        let body = json!({"type": event.name, "timestamp": date_time(due), "data": data});
        for webhook in webhooks {
            let receipt = Digest::of([receipt.bytes(), webhook.name.as_bytes()]);
            if self.journal.has_receipt(receipt)? {
                continue;
            }
            let delivery = Delivery {
                webhook: webhook.name.clone(),
                receipt,
                event: event.name.clone(),
                chain: event.chain,
                body: body.to_string(),
                failures: 0,
                due,
                order: uuid::Uuid::now_v7(),
            };
            self.track(receipt, Some(delivery))?;
        }
        Ok(())
    }

    fn track(&mut self, receipt: Digest, next: Option<Delivery>) -> Result<()> {
        let is_new = next.as_ref().is_some_and(|next| next.failures == 0);
        self.change(Change::Delivery { receipt, until: self.receipts_last_until(), is_new, next })
    }

    pub(super) fn resume_deliveries(&mut self) -> Result<()> {
        self.journal.awaited_webhooks()?.into_iter().for_each(|name| self.call_courier(name));
        Ok(())
    }

    pub(super) fn call_courier(&mut self, webhook: Id) {
        if !self.has_role(|| Role::Webhook(webhook.clone())) {
            return;
        }
        let engine = self.engine();
        let bell = self.couriers.entry(webhook.clone()).or_insert_with(|| {
            let bell = Arc::new(Notify::new());
            tokio::spawn(engine.courier(webhook, bell.clone()));
            bell
        });
        bell.notify_one();
    }

    /// Removes a delivery that was accepted, and puts off or gives up one that was not.
    fn settle(&mut self, mut delivery: Delivery, answer: &Result<Response>) -> Result<()> {
        let mut pause = PAUSES.get(delivery.failures).copied();
        let why = match answer {
            Ok(response) if response.status().is_success() => {
                return self.track(delivery.receipt, None);
            }
            Ok(response) => {
                let asked = response.headers().get(RETRY_AFTER);
                let asked = asked.and_then(|text| web::seconds_to_wait(text.to_str().ok()?.trim()));
                let asked = (asked.unwrap_or(0.0).ceil() as u64).min(24 * HOUR);
                if asked > 0 {
                    self.journal.set_meta(&rest_of(&delivery.webhook), &(now() + asked * 1_000))?;
                }
                pause = pause
                    .filter(|_| response.status() != StatusCode::GONE)
                    .map(|pause| pause.max(asked));
                format!("HTTP {}", response.status())
            }
            Err(failure) => self.engine().secrets().scrub(&failure.message).into_owned(),
        };
        delivery.failures += 1;
        let Some(pause) = pause else { return self.give_up(delivery, &why) };
        let (webhook, id) = (&delivery.webhook, id_of(&delivery));
        if self.engine().is_daemon() {
            tracing::warn!(%webhook, id, "not delivered: {why:?}; trying again in {pause}s");
        } else {
            tracing::error!(%webhook, id, "not delivered: {why:?}; the next daemon tries again");
        }
        delivery.due = now() + pause * 1_000;
        self.track(delivery.receipt, Some(delivery))
    }

    /// Leaves a failed run that holds the message.
    fn give_up(&mut self, delivery: Delivery, why: &str) -> Result<()> {
        let id = id_of(&delivery);
        let Delivery { webhook, receipt, event, chain, body, failures, .. } = delivery;
        let failure = Code::WebhookFailed
            .because(format!("`{webhook}` did not take {id}; attempt {failures} ended in {why}"));
        tracing::error!("{:?}", failure.to_string());
        let request = Request {
            target: webhook,
            goal: format!("Deliver {}", &*event).into(),
            input: read_payload(&body),
            cause: Some(Cause::new(&event, chain)),
            ..Request::default()
        };
        self.launch(request, None, Err(failure))?;
        self.track(receipt, None)
    }
}

impl Engine {
    /// Ends when nothing waits for `webhook` or, without a daemon, when nothing is due.
    async fn courier(self, webhook: Id, bell: Arc<Notify>) {
        loop {
            let mut is_dismissed = false;
            let next = self.transact(|core| {
                let next = core.journal.next_delivery(&webhook)?;
                let rest: Millis = core.journal.meta(&rest_of(&webhook))?.unwrap_or(0);
                let next = next.map(|next| (next.due.max(rest), next));
                let next = next.filter(|(due, _)| self.is_daemon() || *due <= now());
                let next = next.filter(|_| core.has_role(|| Role::Webhook(webhook.clone())));
                if next.is_none() {
                    core.couriers.remove(&webhook);
                    self.0.courier_left.notify_waiters();
                    is_dismissed = true;
                }
                Ok(next)
            });
            let wait: Millis = match next.await {
                Ok(Some((due, delivery))) if due <= now() => {
                    let answer = self.send(&delivery).await;
                    // If this is lost, the delivery is still in the store.
                    let _ = self.transact(|core| core.settle(delivery.clone(), &answer)).await;
                    continue;
                }
                Ok(Some((due, _))) => due.saturating_sub(now()),
                // A failure of the store is reported where it is handled.
                Err(_) if !is_dismissed && !self.lock().closed => 1_000,
                _ => return,
            };
            let _ = tokio::time::timeout(Duration::from_millis(wait), bell.notified()).await;
        }
    }

    /// By today's files, so that a corrected address or secret applies to what is waiting.
    async fn send(&self, delivery: &Delivery) -> Result<Response> {
        let unfit = |why: &str| -> Failure { Code::WebhookFailed.because(why) };
        let (webhook, policy) = {
            let core = self.lock();
            (core.lattice.webhooks.get(&delivery.webhook).cloned(), core.policy.clone())
        };
        let Some((webhook, url)) = webhook.as_ref().and_then(|it| Some((it, it.url.as_ref()?)))
        else {
            return Err(unfit("the webhook is in no file any more"));
        };
        if policy.is_incomplete {
            return Err(unfit("a file that may hold `egress` is broken"));
        }
        let url = web::parse(&self.secrets().reveal("url", url)?)?;
        let mut headers = web::headers(&webhook.headers, self.secrets())?;
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        let (id, body, seconds) = (&id_of(delivery), &delivery.body, (now() / 1_000).to_string());
        let mut request = web::client(&url, &policy.egress)?
            .post(url)
            .timeout(TIMEOUT)
            .headers(headers)
            .header(signature::ID, id)
            .header(signature::TIMESTAMP, &seconds);
        if let Some(key) = webhook.key(self.secrets())? {
            let signed = signature::standard(&key, id, &seconds, body.as_bytes());
            request = request.header(signature::SIGNATURE, signed);
        }
        request.body(body.clone()).send().await.map_err(|error| unfit(&web::describe(error)))
    }

    /// Gives a command's deliveries the time for one attempt. A daemon's wait for its next start.
    pub(super) async fn see_couriers_off(&self) {
        let all_left = async {
            loop {
                let left = self.0.courier_left.notified();
                if self.is_daemon() || self.lock().couriers.is_empty() {
                    return;
                }
                left.await;
            }
        };
        if tokio::time::timeout(LINGER, all_left).await.is_err() {
            tracing::error!("a webhook has not answered; the next daemon sends it again");
        }
    }
}
