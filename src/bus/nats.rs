//! The connection to NATS, and Lattice's streams on it. Uses nothing newer than server 2.9.

mod outside;
mod pull;
mod work;

pub use outside::{Keeper, Source, Sources};
pub use work::{Lease, Work};

use super::{Message, OVERHEARD, PAYLOADS_PATH, REJECTED, header};
use anyhow::{Context, Result, anyhow, bail};
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull::Config};
use async_nats::jetstream::context::GetStreamErrorKind;
use async_nats::jetstream::stream::{self, DiscardPolicy, RetentionPolicy};
use async_nats::jetstream::{self, ErrorCode};
use async_nats::{Client, ConnectOptions, Event, HeaderMap, ServerAddr, Subscriber};
use serde_json::{Value, json};
use std::path::PathBuf;
use std::time::Duration;
use tokio::sync::watch;

/// What the description of a cluster's streams begins with, before its id.
pub const CLUSTER: &str = "Lattice cluster ";
const CONSUMER: &str = "daemon";
/// A message is acknowledged as soon as its run is on disk, so this need not cover any call.
const ACK_WAIT: Duration = Duration::from_secs(5);
/// Room for the headers and the subject.
const OVERHEAD: usize = 1024;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "NATS")]
pub struct Settings {
    /// The NATS servers, with commas between. Without any, subjects live in this process
    #[arg(
        long = "nats",
        env = "LATTICE_NATS",
        value_name = "URL",
        value_delimiter = ',',
        hide_env_values = true
    )]
    pub servers: Vec<ServerAddr>,
    /// Share the work with the other daemons on this prefix, and keep the journals in JetStream
    #[arg(long, env = "LATTICE_CLUSTER", requires = "servers", value_parser = clap::builder::BoolishValueParser::new())]
    pub cluster: bool,
    /// A .creds file, with a user's JWT and seed
    #[arg(long, env = "LATTICE_NATS_CREDS", value_name = "FILE", requires = "servers")]
    nats_creds: Option<PathBuf>,
    /// The server's token
    #[arg(
        long,
        env = "LATTICE_NATS_TOKEN",
        value_name = "TOKEN",
        requires = "servers",
        hide_env_values = true
    )]
    nats_token: Option<String>,
    /// A user's NKey seed
    #[arg(
        long,
        env = "LATTICE_NATS_NKEY",
        value_name = "SEED",
        requires = "servers",
        hide_env_values = true
    )]
    nats_nkey: Option<String>,
    /// The certificate authority to trust, as PEM. Makes TLS required
    #[arg(long, env = "LATTICE_NATS_CA", value_name = "FILE", requires = "servers")]
    nats_ca: Option<PathBuf>,
    /// A client certificate, as PEM
    #[arg(long, env = "LATTICE_NATS_CERT", value_name = "FILE", requires = "nats_key")]
    nats_cert: Option<PathBuf>,
    /// The client certificate's private key, as PEM
    #[arg(long, env = "LATTICE_NATS_KEY", value_name = "FILE", requires_all = ["nats_cert", "servers"])]
    nats_key: Option<PathBuf>,
}

impl Settings {
    /// Without credentials, so that it can be shown.
    pub fn addresses(&self) -> String {
        self.servers
            .iter()
            .map(|server| format!("{}:{}", server.host(), server.port()))
            .collect::<Vec<_>>()
            .join(",")
    }

    async fn options(&self) -> Result<ConnectOptions> {
        let mut options = ConnectOptions::new().name("lattice").max_reconnects(None);
        if self.cluster {
            // A daemon that is slower than the others to come back loses its runs to them.
            options = options.reconnect_delay_callback(|attempts| {
                Duration::from_millis(50 * attempts.saturating_sub(1).min(6) as u64)
            });
        }
        match self.servers.iter().find_map(|server| Some((server.username()?, server.password()))) {
            Some((user, Some(password))) => {
                options = options.user_and_password(unescape(user), unescape(password))
            }
            Some((token, None)) => options = options.token(unescape(token)),
            None => {}
        }
        if let Some(path) = &self.nats_creds {
            options = options
                .credentials_file(path)
                .await
                .with_context(|| format!("cannot read {}", path.display()))?;
        }
        if let Some(token) = self.nats_token.clone() {
            options = options.token(token);
        }
        if let Some(seed) = self.nats_nkey.as_deref().map(str::trim) {
            if nkeys::KeyPair::from_seed(seed).is_err() {
                bail!("--nats-nkey is not an NKey seed; a user's begins with SU");
            }
            options = options.nkey(seed.to_owned());
        }
        // The client's own error does not say which file it missed.
        for path in [&self.nats_ca, &self.nats_cert, &self.nats_key].into_iter().flatten() {
            std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        }
        if let Some(authority) = self.nats_ca.clone() {
            options = options.add_root_certificates(authority).require_tls(true);
        }
        if let Some((certificate, key)) = self.nats_cert.clone().zip(self.nats_key.clone()) {
            options = options.add_client_certificate(certificate, key).require_tls(true);
        }
        Ok(options)
    }
}

fn intake(name: &str) -> Config {
    Config {
        durable_name: Some(name.into()),
        ack_policy: AckPolicy::Explicit,
        ack_wait: ACK_WAIT,
        // Fires for an unknown target stay pending for a while, and must not hold up the rest.
        max_ack_pending: 100_000,
        ..Default::default()
    }
}

fn unescape(part: &str) -> String {
    percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned()
}

/// Trying again would not help.
#[derive(Debug)]
pub struct Refusal(String);

impl Refusal {
    pub fn new(why: String) -> Refusal {
        Refusal(why)
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct Nats {
    pub client: Client,
    pub jetstream: jetstream::Context,
    pub prefix: String,
    is_cluster: bool,
    /// Changes when the connection is lost or made.
    pub connected: watch::Receiver<bool>,
}

pub struct Intake {
    pub fires: PullConsumer,
    pub events: PullConsumer,
    /// In a cluster, the events again, for this daemon alone.
    pub own_events: Option<PullConsumer>,
}

impl Nats {
    pub async fn connect(settings: &Settings, prefix: &str) -> Result<Nats> {
        let (state, connected) = watch::channel(true);
        let options = settings.options().await?.event_callback(move |event| {
            match event {
                Event::Connected => drop(state.send_if_modified(|up| !std::mem::replace(up, true))),
                Event::Disconnected | Event::Closed => drop(state.send_replace(false)),
                Event::ServerError(error) => tracing::warn!("NATS: {error}"),
                _ => {}
            }
            async {}
        });
        let client = options.connect(&settings.servers).await;
        let client = client.map_err(|error| {
            anyhow!("cannot connect to NATS at {}: {error}", settings.addresses())
        })?;
        let mut jetstream = jetstream::new(client.clone());
        if settings.cluster {
            // A request that a dying server swallowed is soon made again.
            jetstream.set_timeout(Duration::from_secs(3));
        }
        Ok(Nats {
            jetstream,
            is_cluster: settings.cluster,
            client,
            prefix: prefix.to_owned(),
            connected,
        })
    }

    /// A stream's name cannot hold a dot, and no prefix holds a tilde.
    pub fn stream_name(&self, kind: &str) -> String {
        format!("{}_{kind}", self.prefix.replace('.', "~"))
    }

    pub fn expect_jetstream(&self) -> Result<()> {
        if !self.client.server_info().jetstream {
            bail!(Refusal("this NATS server has JetStream turned off; start it with `-js`".into()));
        }
        Ok(())
    }

    /// Makes what is missing of the streams and consumers, which `owner` then has.
    pub async fn claim(&self, owner: &str) -> Result<Intake> {
        self.expect_jetstream()?;
        let work_queue =
            |config: &mut stream::Config| config.retention = RetentionPolicy::WorkQueue;
        let fires = self.stream(owner, "fires", &["fire.>"], work_queue).await?;
        let subjects = ["event.>", &format!("{OVERHEARD}>")];
        let subjects = &subjects[..if self.is_cluster { 2 } else { 1 }];
        let events = self.stream(owner, "events", subjects, |_| {}).await?;
        let month = |config: &mut stream::Config| config.max_age = Duration::from_secs(30 * 86_400);
        self.stream(owner, "rejected", &[REJECTED], month).await?;
        Ok(Intake {
            fires: fires.get_or_create_consumer(CONSUMER, intake(CONSUMER)).await?,
            events: events.get_or_create_consumer(CONSUMER, intake(CONSUMER)).await?,
            own_events: None,
        })
    }

    /// Every event that the cluster has not consumed, for one daemon alone: the daemon that
    /// takes an event for the cluster may lack this one's files. It lapses after `patience`.
    pub async fn events_for(&self, store: &str, patience: Duration) -> Result<PullConsumer> {
        let (name, start_sequence) = (format!("store-{store}"), self.consumed("events").await? + 1);
        let config = Config {
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence },
            inactive_threshold: patience,
            ..intake(&name)
        };
        let events = self.jetstream.get_stream_no_info(self.stream_name("events")).await?;
        Ok(events.get_or_create_consumer(&name, config).await?)
    }

    pub async fn find_stream(&self, kind: &str) -> Result<Option<stream::Stream>> {
        let name = self.stream_name(kind);
        match self.jetstream.get_stream(&name).await {
            Err(error) if matches!(error.kind(), GetStreamErrorKind::JetStream(error) if error.error_code() == ErrorCode::STREAM_NOT_FOUND) => {
                Ok(None)
            }
            found => found.map(Some).with_context(|| format!("cannot look up the stream {name}")),
        }
    }

    /// `subjects` are below the prefix.
    pub async fn stream(
        &self,
        owner: &str,
        kind: &str,
        subjects: &[&str],
        adjust: impl FnOnce(&mut stream::Config),
    ) -> Result<stream::Stream> {
        let is_replicated = self.is_cluster && self.client.server_info().cluster.is_some();
        let mut config = stream::Config {
            name: self.stream_name(kind),
            description: Some(owner.to_owned()),
            subjects: subjects.iter().map(|it| format!("{}.{it}", self.prefix)).collect(),
            discard: DiscardPolicy::New,
            num_replicas: if is_replicated { 3 } else { 1 },
            ..Default::default()
        };
        adjust(&mut config);
        let Some(stream) = self.find_stream(kind).await? else {
            let refusal = format!("cannot create the stream {}", config.name);
            return self.jetstream.create_stream(config).await.context(refusal);
        };
        let found = &stream.cached_info().config;
        match found.description.as_deref().filter(|other| !other.is_empty()) {
            None => {
                let stream::Config { description, subjects, .. } = config;
                let claimed = stream::Config { description, subjects, ..found.clone() };
                self.jetstream.update_stream(claimed).await?;
            }
            Some(other) if other == owner => {}
            Some(other) => bail!(self.taken(kind, other, owner)),
        }
        Ok(stream)
    }

    pub fn taken(&self, kind: &str, other: &str, owner: &str) -> Refusal {
        let remedy = if other.starts_with(CLUSTER) && !self.is_cluster {
            "add --cluster"
        } else {
            "--data with that store's folder"
        };
        Refusal(format!(
            "the NATS prefix `{}` belongs to another store (stream {} says \"{other}\"; this is \"{owner}\"). \
             Use another --prefix, or {remedy}. If that store is gone for good, clear the \
             description of the streams {}, or delete them",
            self.prefix,
            self.stream_name(kind),
            self.stream_name("*")
        ))
    }

    /// The largest payload that is sure to fit a message.
    pub fn room(&self) -> usize {
        self.client.max_payload().saturating_sub(OVERHEAD)
    }

    pub fn fits(&self, payload: &str) -> bool {
        payload.len() <= self.room()
    }

    /// What stands in for a payload that does not fit: its small fields, and where to get it all.
    pub fn reference(&self, id: &str, payload: &str) -> (String, String) {
        let path = format!("{PAYLOADS_PATH}{id}");
        let fields = serde_json::from_str::<serde_json::Map<_, _>>(payload)
            .unwrap_or_default()
            .into_iter()
            .take(20);
        let small = fields.filter(|(name, _)| name.len() < 40).map(|(name, value)| {
            (name, if value.to_string().len() < 512 { value } else { Value::Null })
        });
        let mut stand_in = Value::Object(small.collect());
        stand_in["ref"] = json!(path);
        let stand_in = Some(stand_in.to_string()).filter(|text| self.fits(text));
        (path.clone(), stand_in.unwrap_or_else(|| json!({"ref": path}).to_string()))
    }

    /// Sends in order, and returns once the server has them all.
    pub async fn send(&self, messages: Vec<Message>) -> Result<()> {
        let connection =
            || self.client.statistics().connects.load(std::sync::atomic::Ordering::Relaxed);
        let (before, mut acks) = (connection(), Vec::new());
        for mut message in messages {
            let mut headers = HeaderMap::new();
            headers.insert(async_nats::header::NATS_MESSAGE_ID, message.id.as_str());
            if let Some(chain) = message.chain {
                headers.insert(header::EVENT_ID, message.id.as_str());
                headers.insert(header::ROOT, chain.root.to_string());
                headers.insert(header::HOPS, chain.hops.to_string());
                if let Some(context) = chain.traceparent {
                    headers.insert(crate::traceparent::Traceparent::HEADER, context.to_string());
                }
            }
            if !self.fits(&message.payload) {
                let (path, stand_in) = self.reference(&message.id, &message.payload);
                headers.insert(header::REFERENCE, path);
                message.payload = stand_in;
            }
            let subject = format!("{}.{}", self.prefix, message.subject);
            if message.chain.is_some() || message.subject == REJECTED {
                acks.push(
                    self.jetstream
                        .publish_with_headers(subject, headers, message.payload.into())
                        .await?,
                );
            } else {
                self.client.publish_with_headers(subject, headers, message.payload.into()).await?;
            }
        }
        for ack in acks {
            ack.await?;
        }
        self.round_trip().await?;
        if connection() != before {
            bail!("the connection was lost while sending");
        }
        Ok(())
    }

    /// Returns once the server has the subscription.
    pub async fn subscribe_to_calls(&self) -> Result<Subscriber> {
        let subject = format!("{}.call.>", self.prefix);
        let calls = self.client.queue_subscribe(subject, "lattice".into()).await?;
        self.round_trip().await.map(|()| calls)
    }

    /// Confirms what has no ack: the server handles one connection's messages in order.
    async fn round_trip(&self) -> Result<()> {
        // `query_account` cannot read the answer of a 2.9 server.
        Ok(self.client.request("$JS.API.INFO", "".into()).await.map(drop)?)
    }

    /// The sequence up to which every message of `fires` or `events` has been consumed.
    pub async fn consumed(&self, kind: &str) -> Result<u64> {
        let stream = self.jetstream.get_stream_no_info(self.stream_name(kind)).await?;
        Ok(stream.consumer_info(CONSUMER).await?.ack_floor.stream_sequence)
    }

    /// Tells apart two streams of events that had the same name.
    pub async fn events_created(&self) -> Result<String> {
        let stream = self.jetstream.get_stream(self.stream_name("events")).await?;
        Ok(stream.cached_info().created.to_string())
    }

    pub async fn trim_events(&self, up_to: u64) -> Result<()> {
        self.jetstream
            .get_stream_no_info(self.stream_name("events"))
            .await?
            .purge()
            .sequence(up_to + 1)
            .await?;
        Ok(())
    }
}
