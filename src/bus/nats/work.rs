//! A cluster's work queue. To hold a message of it, unacknowledged, is to have a lease.

use super::{ACK_WAIT, Nats, Settings};
use anyhow::{Result, anyhow};
use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::stream::{LastRawMessageErrorKind, RetentionPolicy, Stream};
use async_nats::jetstream::{AckKind, Message};
use async_nats::{Client, Request, Subject};
use futures_util::{StreamExt, TryStreamExt};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use uuid::Uuid;

/// A lease outlasts two renewals that are lost.
const RENEWAL: Duration = Duration::from_millis(1_200);
/// A holder whose server has just died gets the time to connect to another.
const PINGS: [Duration; 2] = [Duration::from_secs(1); 2];

struct Held {
    reply: Subject,
    sequence: u64,
    since: Instant,
}

#[derive(Default)]
struct Leases {
    next: u64,
    held: HashMap<u64, Held>,
    /// By what is worked on, the lease that it is worked on under.
    claimed: HashMap<Uuid, u64>,
}

#[derive(Clone, Default)]
struct Table(Arc<Mutex<Leases>>);

impl Table {
    fn lock(&self) -> MutexGuard<'_, Leases> {
        self.0.lock().expect("no panic holds this lock")
    }
}

pub struct Work {
    nats: Arc<Nats>,
    stream: Stream<()>,
    table: Table,
}

/// Renewed until it is dropped. JetStream then gives the message to another daemon.
pub struct Lease {
    /// What is to be worked on.
    pub item: Uuid,
    /// How far the journal had come when the work was offered.
    pub after: u64,
    pub sequence: u64,
    pub is_redelivered: bool,
    number: u64,
    message: Message,
    table: Table,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.disclaim();
        self.table.lock().held.remove(&self.number);
    }
}

impl Lease {
    /// From now on, whoever asks is told that the item is in hand.
    pub fn claim(&self) {
        self.table.lock().claimed.insert(self.item, self.number);
    }

    pub fn disclaim(&self) {
        let claimed = &mut self.table.lock().claimed;
        if claimed.get(&self.item) == Some(&self.number) {
            claimed.remove(&self.item);
        }
    }

    /// The item is in hand under the message `sequence`. That is this one if renewals came late.
    pub async fn defer_to(self, sequence: u64) {
        if sequence != self.sequence {
            self.finish().await;
        }
    }

    /// If this is lost, whoever gets the message next finds nothing to do.
    pub async fn finish(self) {
        let _ = self.message.ack().await;
    }

    pub async fn hand_over(self) {
        let _ = self.message.ack_with(AckKind::Nak(None)).await;
    }
}

impl Work {
    pub async fn open(nats: Arc<Nats>, settings: &Settings, owner: &str) -> Result<Work> {
        nats.stream(owner, "work", &["work.>"], |config| {
            config.retention = RetentionPolicy::WorkQueue
        })
        .await?;
        let stream = nats.jetstream.get_stream_no_info(nats.stream_name("work")).await?;
        let (table, (ready, is_ready)) = (Table::default(), tokio::sync::oneshot::channel());
        let (settings, prefix, leases) = (settings.clone(), nats.prefix.clone(), table.clone());
        // With a thread and a connection of its own, so that a busy engine loses no lease.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("leases".into()).spawn(move || {
            runtime.block_on(async {
                let subscribed = async {
                    let nats = Nats::connect(&settings, &prefix).await?;
                    let pings = nats.client.subscribe(format!("{prefix}.held.*")).await?;
                    nats.round_trip().await.map(|()| (nats.client, pings))
                };
                match subscribed.await {
                    Err(error) => drop(ready.send(Err(error))),
                    Ok((client, pings)) => {
                        let _ = ready.send(Ok(()));
                        let answers = pings.for_each(|ping| answer(&client, &leases, ping));
                        tokio::join!(renew(&client, &leases), answers);
                    }
                }
            })
        })?;
        is_ready.await?.map(|()| Work { nats, stream, table })
    }

    fn subject(&self, queue: &str, item: &str) -> String {
        format!("{}.work.{queue}.{item}", self.nats.prefix)
    }

    pub async fn offer(&self, queue: &str, item: Uuid, after: u64) -> Result<()> {
        let subject = self.subject(queue, &item.to_string());
        self.nats.jetstream.publish(subject, after.to_string().into()).await?.await?;
        Ok(())
    }

    /// Offers `item` unless the queue has it.
    pub async fn ensure(&self, queue: &str, item: Uuid, after: u64) -> Result<()> {
        let subject = self.subject(queue, &item.to_string());
        match self.stream.get_last_raw_message_by_subject(&subject).await {
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => {
                self.offer(queue, item, after).await
            }
            found => Ok(found.map(drop)?),
        }
    }

    /// The whole cluster has at most `most` leases of `queue` at once. Without it, that stays as it is.
    pub async fn leases(
        &self,
        queue: &str,
        most: Option<u32>,
    ) -> Result<impl futures_util::Stream<Item = Result<Lease>> + use<>> {
        let config = pull::Config {
            durable_name: Some(queue.into()),
            filter_subject: self.subject(queue, "*"),
            ack_policy: AckPolicy::Explicit,
            ack_wait: ACK_WAIT,
            max_ack_pending: most.map_or(0, i64::from),
            ..Default::default()
        };
        let mut consumer = self.stream.get_or_create_consumer(queue, config.clone()).await?;
        if most.is_some() && consumer.cached_info().config.max_ack_pending != config.max_ack_pending
        {
            consumer = self.stream.create_consumer(config).await?;
        }
        let table = self.table.clone();
        let messages = self.nats.pull(consumer).await?;
        Ok(messages.and_then(move |message| std::future::ready(lease(message, table.clone()))))
    }

    /// The sequence of the message under which a daemon that still answers works on `item`.
    pub async fn holder_of(&self, item: Uuid) -> Option<u64> {
        let subject = format!("{}.held.{item}", self.nats.prefix);
        for patience in PINGS {
            let ping = Request::new().timeout(Some(patience));
            if let Ok(reply) = self.nats.client.send_request(subject.clone(), ping).await {
                return String::from_utf8_lossy(&reply.payload).parse().ok();
            }
        }
        None
    }
}

fn item_of(subject: &str) -> Uuid {
    subject.rsplit('.').next().and_then(|item| item.parse().ok()).unwrap_or_default()
}

fn lease(message: Message, table: Table) -> Result<Lease> {
    let info = message.info().map_err(|error| anyhow!(error))?;
    let (sequence, is_redelivered) = (info.stream_sequence, info.delivered > 1);
    let reply = message.reply.clone().expect("the info is read from it");
    let number = {
        let mut leases = table.lock();
        leases.next += 1;
        let number = leases.next;
        leases.held.insert(number, Held { reply, sequence, since: Instant::now() });
        number
    };
    Ok(Lease {
        item: item_of(&message.subject),
        after: String::from_utf8_lossy(&message.payload).parse().unwrap_or(0),
        sequence,
        is_redelivered,
        number,
        message,
        table,
    })
}

async fn renew(client: &Client, table: &Table) {
    loop {
        tokio::time::sleep(RENEWAL).await;
        let due: Vec<_> = (table.lock().held.values())
            .filter(|held| held.since.elapsed() > RENEWAL / 2)
            .map(|held| held.reply.clone())
            .collect();
        for reply in due {
            let _ = client.publish(reply, AckKind::Progress.into()).await;
        }
    }
}

async fn answer(client: &Client, table: &Table, ping: async_nats::Message) {
    let sequence = {
        let leases = table.lock();
        leases.claimed.get(&item_of(&ping.subject)).map(|number| leases.held[number].sequence)
    };
    if let Some((reply, sequence)) = ping.reply.zip(sequence) {
        let _ = client.publish(reply, sequence.to_string().into()).await;
    }
}
