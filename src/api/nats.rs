//! Fires, calls and events that arrive over NATS, and the upkeep of the connection.

mod outside;

use crate::bus::{
    Intake, Nats, OVERHEARD, PAYLOADS_PATH, Refusal, Settings, event_receipt, header,
};
use crate::digest::Digest;
use crate::engine::{ASKING, Engine, Event, FORMING, Fire, Signal};
use crate::failure::{Code, Failure};
use crate::run::{Chain, RunId};
use crate::traceparent::Traceparent;
use crate::{limits, text};
use anyhow::{Result, anyhow, bail};
use async_nats::Subscriber;
use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::{self, AckKind};
use futures_util::future::OptionFuture;
use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use serde_json::Value;
use std::cell::RefCell;
use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};
use tokio::sync::{Mutex, OnceCell};

const PAUSE: Duration = Duration::from_secs(1);
/// A fire for an unknown target is offered this often, a pause apart: its file may be on its way.
const OFFERS: i64 = 11;
/// In a cluster, each offer also waits for the other daemons' answers.
const CLUSTER_OFFERS: i64 = 1 + OFFERS / (PAUSE.as_secs() + ASKING.as_secs()) as i64;
const HEAD_START: Duration = Duration::from_millis(500);
/// After an outage, subscribers get this long to come back: most clients try every two seconds,
/// and the lifecycle subjects are kept by no stream.
const GRACE: Duration = Duration::from_secs(3);

pub struct Front {
    engine: Engine,
    settings: Settings,
    nats: OnceLock<Arc<Nats>>,
    /// No stream keeps calls, so this is made before the daemon says that it is up, and outlives
    /// each session: the client renews it as it reconnects.
    calls: OnceCell<Mutex<Subscriber>>,
}

impl Front {
    /// A server that this store has never reached must answer now, since its address may be a typo.
    /// One that is known may be down, unless it has a cluster's journal: runs go on, and their messages wait.
    pub async fn connect(engine: Engine, settings: Settings) -> Result<Front> {
        let front = Front { engine, settings, nats: OnceLock::new(), calls: OnceCell::new() };
        let (began, mut claimed) = (std::time::Instant::now(), front.claim().await);
        // A cluster's servers may be there, and still be choosing their leaders.
        while claimed.as_ref().is_err_and(|error| !error.is::<Refusal>())
            && front.settings.cluster
            && front.nats.get().is_some()
            && began.elapsed() < FORMING
        {
            tokio::time::sleep(PAUSE / 4).await;
            claimed = front.claim().await;
        }
        match claimed {
            Err(error)
                if error.is::<Refusal>()
                    || front.settings.cluster
                    || !front.engine.knows_nats(&front.settings.addresses())? =>
            {
                Err(error)
            }
            _ => Ok(front),
        }
    }

    async fn claim(&self) -> Result<(Arc<Nats>, Intake)> {
        if self.nats.get().is_none() {
            let _ =
                self.nats.set(Arc::new(Nats::connect(&self.settings, self.engine.prefix()).await?));
        }
        let nats = self.nats.get().expect("just set").clone();
        nats.connected.clone().wait_for(|up| *up).await?;
        let store = self.engine.store_id().await?;
        let mut intake = match self.settings.cluster {
            true => nats.claim(&self.engine.join(&nats, &self.settings).await?).await?,
            false => nats.claim(&format!("Lattice store {store}")).await?,
        };
        if let Some(grace) = self.engine.grace() {
            intake.own_events = Some(nats.events_for(&store, grace).await?);
        }
        self.calls.get_or_try_init(|| nats.subscribe_to_calls().map_ok(Mutex::new)).await?;
        self.engine.nats_is_up(&self.settings.addresses())?;
        self.engine.use_nats(nats.clone());
        Ok((nats, intake))
    }

    /// Returns only if the server refuses this store.
    pub async fn serve(&self) -> anyhow::Error {
        let mut last_error = String::new();
        loop {
            let grace = if last_error.is_empty() { Duration::ZERO } else { GRACE };
            let session = async {
                let (nats, intake) = self.claim().await?;
                tracing::info!("connected to NATS at {}", self.settings.addresses());
                last_error.clear();
                self.session(&nats, intake, grace).await
            };
            let Err(error) = session.await;
            self.engine.nats_is_down();
            if error.is::<Refusal>() {
                return error;
            }
            if last_error != error.to_string() {
                tracing::warn!("NATS: {error:#}; runs go on, and their messages wait");
                last_error = error.to_string();
            }
            tokio::time::sleep(PAUSE / 2).await;
        }
    }

    /// Sends what is left, if the server is there.
    pub async fn flush(&self) {
        let Some(nats) = self.nats.get().filter(|nats| *nats.connected.borrow()) else { return };
        let all = async { while self.engine.send_some(nats).await.is_ok_and(|sent| sent) {} };
        let _ = tokio::time::timeout(5 * PAUSE, all).await;
    }

    async fn session(
        &self,
        nats: &Arc<Nats>,
        intake: Intake,
        grace: Duration,
    ) -> Result<Infallible> {
        let mut connected = nats.connected.clone();
        connected.mark_unchanged();
        let fire = async |message: &_, receipt| self.fire(message, receipt).await;
        let event = async |message: &_, receipt| self.event(message, receipt, true).await;
        let again = async |message: &_, receipt| self.event(message, receipt, false).await;
        let own_events =
            intake.own_events.map(|own| self.consume(nats, own, Some("events"), again));
        tokio::select! {
                    _ = connected.changed() => bail!("the connection was lost"),
                    ended = self.consume(nats, intake.fires, Some("fires"), fire) => ended,
                    ended = self.consume(nats, intake.events, Some("events"), event) => ended,
                    Some(ended) = OptionFuture::from(own_events) => ended,
        ended = self.answer_calls(nats) => ended,
                    ended = self.follow_subjects(nats) => ended,
                    ended = tokio::time::sleep(grace).then(|()| self.engine.send_outbox(nats)) => ended,
                    ended = self.engine.trim_events(nats) => ended,
                }
    }

    /// Takes messages in order, and acknowledges each once what it caused is on disk.
    /// `kind` names the stream, if it is one of Lattice's own.
    async fn consume(
        &self,
        nats: &Nats,
        consumer: PullConsumer,
        kind: Option<&str>,
        take: impl AsyncFn(&jetstream::Message, Digest) -> Result<(), Failure>,
    ) -> Result<Infallible> {
        let most_offers = if self.settings.cluster { CLUSTER_OFFERS } else { OFFERS };
        let in_hand = RefCell::new(HashSet::new());
        let handle = async |message: jetstream::Message| {
            let info = message.info().map_err(|error| anyhow!(error))?;
            // One that is slow is delivered again meanwhile, and its copies would slow the rest.
            if !in_hand.borrow_mut().insert(info.stream_sequence) {
                return Ok(());
            }
            // The time tells apart two streams that had the same name.
            let receipt = Digest::of([
                info.stream,
                &info.stream_sequence.to_string(),
                &info.published.to_string(),
            ]);
            // A daemon that was frozen or away may hold a message whose run has been pruned since.
            let is_old = self.engine.grace().is_some_and(|grace| age(&message) > grace / 2);
            let is_done = match kind.filter(|_| is_old) {
                Some(kind) => nats.consumed(kind).await? >= info.stream_sequence,
                None => false,
            };
            let taken = if is_done { Ok(()) } else { take(&message, receipt).await };
            let verdict = match taken {
                Ok(()) => AckKind::Ack,
                Err(why)
                    if matches!(
                        why.code,
                        Code::QueueFull | Code::Unavailable | Code::StoreFailed
                    ) =>
                {
                    AckKind::Nak(Some(5 * PAUSE))
                }
                Err(why) if why.code == Code::UnknownTarget && info.delivered < most_offers => {
                    AckKind::Nak(Some(PAUSE))
                }
                Err(why) => self
                    .engine
                    .reject(receipt, &message.subject, &message.payload, &why)
                    .await
                    .map(|()| AckKind::Ack)?,
            };
            in_hand.borrow_mut().remove(&info.stream_sequence);
            message.ack_with(verdict).await.map_err(|error| anyhow!(error))
        };
        nats.pull(consumer).await?.try_for_each_concurrent(1024, handle).await?;
        bail!("the consumer has gone")
    }

    /// What follows `lattice.KIND.` in the message's subject.
    fn name_in<'m>(&self, message: &'m async_nats::Message) -> &'m str {
        let below = message.subject.get(self.engine.prefix().len() + 1..).unwrap_or_default();
        below.split_once('.').map_or("", |(_, name)| name)
    }

    async fn fire(&self, message: &jetstream::Message, receipt: Digest) -> Result<(), Failure> {
        let fire = Fire { receipt: Some(receipt), ..read_fire(message)? };
        self.engine.fire(self.name_in(message), fire, false).await.map(drop)
    }

    /// In a cluster an event comes to one daemon first, and then to each for itself.
    async fn event(
        &self,
        message: &jetstream::Message,
        receipt: Digest,
        is_first: bool,
    ) -> Result<(), Failure> {
        let payload = match header(message, header::REFERENCE)
            .and_then(|path| path.strip_prefix(PAYLOADS_PATH))
        {
            Some(id) => self.engine.payload(id).await?,
            None => read_payload(message)?,
        };
        let receipt = header(message, header::EVENT_ID)
            .map_or(receipt, |id| event_receipt(id, &message.subject));
        let (prefix, name) = (self.engine.prefix(), self.name_in(message));
        let (chain, receipt) = (chain_of(message, Some(receipt)), Some(receipt));
        // By then the runs that the first has started are known here, and are not raced for.
        let head_start = async || {
            if !is_first {
                tokio::time::sleep(HEAD_START.saturating_sub(age(message))).await;
            }
        };
        if message.subject[prefix.len() + 1..].starts_with(OVERHEARD) {
            let signal = Signal { subject: format!("{prefix}.{name}"), via: None, chain, receipt };
            head_start().await;
            return self.engine.overhear(signal, payload).await;
        }
        let event = Event { chain, ..Event::outside(name, payload, receipt)? };
        if is_first != self.settings.cluster {
            self.engine.display(&event);
        }
        head_start().await;
        self.engine.deliver(event, is_first).await
    }

    async fn answer_calls(&self, nats: &Arc<Nats>) -> Result<Infallible> {
        let mut calls = self.calls.get().expect("a session follows a claim").lock().await;
        while let Some(call) = calls.next().await {
            let fired =
                read_fire(&call).map(|fire| self.engine.fire(self.name_in(&call), fire, true));
            let (engine, nats) = (self.engine.clone(), nats.clone());
            // On its own, since the caller may outwait an outage.
            tokio::spawn(async move {
                let id = Digest::of([uuid::Uuid::new_v4()]);
                let reply = async {
                    let json = String::from_utf8_lossy(&fired?.await?.0.json).into_owned();
                    if nats.fits(&json) {
                        return Ok(json);
                    }
                    engine
                        .keep_payload(&id.to_string(), &json)
                        .await
                        .map(|()| nats.reference(&id.to_string(), &json).1)
                };
                match (reply.await, call.reply) {
                    (reply, Some(inbox)) => drop(
                        nats.client
                            .publish(
                                inbox,
                                reply.unwrap_or_else(|why: Failure| why.to_body()).into(),
                            )
                            .await,
                    ),
                    (Err(why), None) => {
                        drop(engine.reject(id, &call.subject, &call.payload, &why).await)
                    }
                    (Ok(_), None) => {}
                }
            });
        }
        bail!("the subscription for calls has ended")
    }
}

fn age(message: &jetstream::Message) -> Duration {
    let published = message.info().map(|info| SystemTime::from(info.published));
    published.ok().and_then(|published| published.elapsed().ok()).unwrap_or_default()
}

fn header<'m>(message: &'m async_nats::Message, name: &str) -> Option<&'m str> {
    let found = message
        .headers
        .as_ref()?
        .iter()
        .find(|(found, _)| AsRef::<str>::as_ref(found).eq_ignore_ascii_case(name));
    Some(found?.1.first()?.as_str())
}

/// The chain that the headers name, or else a new one.
fn chain_of(message: &async_nats::Message, receipt: Option<Digest>) -> Chain {
    let root = header(message, header::ROOT).and_then(|root| root.parse().ok());
    let chain = match root.zip(header(message, header::HOPS).and_then(|hops| hops.parse().ok())) {
        Some((root, hops)) => Chain::new(RunId(root), hops),
        None => Event::first_of_chain(receipt),
    };
    Chain { traceparent: traceparent_of(message), ..chain }
}

fn traceparent_of(message: &async_nats::Message) -> Option<Traceparent> {
    Traceparent::read(header(message, Traceparent::HEADER)?)
}

fn read_payload(message: &async_nats::Message) -> Result<String, Failure> {
    limits::check_size("the payload", message.payload.len(), limits::PAYLOAD_BYTES)?;
    read_text(message)
}

fn read_text(message: &async_nats::Message) -> Result<String, Failure> {
    text::decode(&message.payload)
        .map(String::from)
        .ok_or_else(|| Code::BadRequest.because("the message is not UTF-8 text"))
}

/// The goal as text, or the HTTP body's JSON. Any other JSON is the input, and its text the goal.
fn read_fire(message: &async_nats::Message) -> Result<Fire, Failure> {
    let text = read_text(message)?;
    let is_body = |fields: &serde_json::Map<String, Value>| {
        ["goal", "input"].iter().any(|name| fields.contains_key(*name))
            && fields
                .keys()
                .all(|name| ["goal", "input", "key", "fresh", "mode"].contains(&name.as_str()))
    };
    let mut fire = match serde_json::from_str(&text) {
        Ok(Value::Object(fields)) if is_body(&fields) => serde_json::from_value(fields.into())
            .map_err(|error| {
                Code::BadRequest.because(format!("the fire cannot be read: {error}"))
            })?,
        Ok(Value::String(goal)) => Fire { goal: Some(goal), ..Fire::default() },
        parsed => Fire { input: parsed.unwrap_or_default(), goal: Some(text), ..Fire::default() },
    };
    header(message, header::KEY).map(|key| fire.set_key(key.to_owned())).transpose()?;
    Ok(Fire { traceparent: traceparent_of(message), ..fire })
}
