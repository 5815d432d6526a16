//! Sends spans over OTLP/HTTP. Nothing waits for the collector: what it cannot take is lost.

use crate::config::{Egress, Secrets};
use crate::web;
use anyhow::{Result, bail};
use opentelemetry::KeyValue;
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinHandle;
use tokio::time::timeout;

const QUEUE: usize = 16_384;
const BATCH: usize = 1_024;
/// How long a span waits for others to share its request.
const LINGER: Duration = Duration::from_millis(250);
/// OpenTelemetry's default, in milliseconds.
const USUAL_TIMEOUT: u64 = 10_000;
/// How long a process that is leaving waits for the collector.
const FAREWELL: Duration = Duration::from_secs(2);

pub struct Exporter {
    queue: mpsc::Sender<Box<SpanData>>,
    lost: Arc<AtomicU64>,
    hurry: Arc<Notify>,
    sender: JoinHandle<()>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// The setting for traces, or else the one for every signal.
fn setting(name: &str) -> Option<String> {
    ["TRACES_", ""]
        .iter()
        .find_map(|signal| variable(&format!("OTEL_EXPORTER_OTLP_{signal}{name}")))
}

impl Exporter {
    /// `None` unless the environment asks for traces.
    pub fn from_env(secrets: &Arc<Secrets>) -> Result<Option<Exporter>> {
        let is =
            |name, value: &str| variable(name).is_some_and(|it| it.eq_ignore_ascii_case(value));
        let is_off = is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none");
        let Some(endpoint) = setting("ENDPOINT").filter(|_| !is_off) else { return Ok(None) };
        let Ok(url) = web::parse(&endpoint) else {
            bail!("the OTLP endpoint must be an http:// or https:// address")
        };
        if setting("PROTOCOL").is_some_and(|protocol| protocol == "grpc") {
            bail!("OTLP is sent as http/protobuf, not grpc; use the collector's port 4318")
        }
        for (_, value) in setting("HEADERS")
            .iter()
            .flat_map(|all| all.split(','))
            .filter_map(|header| header.split_once('='))
        {
            secrets.protect(value.trim());
        }
        let patience = setting("TIMEOUT").and_then(|millis| millis.parse().ok());
        let patience = Duration::from_millis(patience.unwrap_or(USUAL_TIMEOUT));
        let mut exporter = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            // The operator chose this address, so the files' `egress` does not bind it.
            .with_http_client(web::client(&url, &Egress::default())?.clone())
            .build()?;
        exporter.set_resource(&resource());

        let (queue, mut spans) = mpsc::channel(QUEUE);
        let (lost, hurry) = (Arc::<AtomicU64>::default(), Arc::<Notify>::default());
        let (count, bell, secrets) = (lost.clone(), hurry.clone(), secrets.clone());
        let sender = tokio::spawn(async move {
            let (mut batch, mut is_failing) = (Vec::<Box<SpanData>>::new(), false);
            while spans.recv_many(&mut batch, BATCH).await > 0 {
                if batch.len() < BATCH && !spans.is_closed() {
                    let _ = timeout(LINGER, bell.notified()).await;
                    batch.extend(std::iter::from_fn(|| spans.try_recv().ok()).take(BATCH));
                }
                let size = batch.len() as u64;
                let sent =
                    timeout(patience, exporter.export(batch.drain(..).map(|it| *it).collect()));
                let fault = match sent.await {
                    Ok(sent) => sent.err().map(|error| error.to_string()),
                    Err(elapsed) => Some(elapsed.to_string()),
                };
                if let Some(fault) = &fault {
                    count.fetch_add(size, Relaxed);
                    if !is_failing {
                        let fault = crate::text::excerpt(&secrets.scrub(fault), 300);
                        tracing::warn!("spans are lost until the collector takes them: {fault:?}");
                    }
                }
                is_failing = fault.is_some();
            }
        });
        Ok(Some(Exporter { queue, lost, hurry, sender }))
    }

    pub fn send(&self, span: SpanData) {
        if self.queue.try_send(Box::new(span)).is_err() {
            self.lost.fetch_add(1, Relaxed);
        }
    }

    pub fn lost(&self) -> u64 {
        self.lost.load(Relaxed)
    }

    pub async fn finish(self) {
        let Exporter { queue, hurry, mut sender, .. } = self;
        drop(queue);
        hurry.notify_one();
        let _ = timeout(FAREWELL, &mut sender).await;
        sender.abort();
    }
}

/// `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES` outrank our own name and version.
fn resource() -> Resource {
    let given = Resource::builder().build();
    let given = given.iter().filter(|(_, value)| !value.as_str().starts_with("unknown_service"));
    Resource::builder_empty()
        .with_service_name("lattice")
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_attributes(given.map(|(key, value)| KeyValue::new(key.clone(), value.clone())))
        .build()
}
