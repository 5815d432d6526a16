//! Subjects outside the prefix. They are the user's, so no stream is ever made for them.

use super::{ACK_WAIT, Nats};
use crate::config::{Millis, Subject};
use crate::digest::Digest;
use anyhow::{Context, Result};
use async_nats::Subscriber;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{Info, RetentionPolicy, Stream};
use futures_util::TryStreamExt;
use std::collections::HashMap;
use std::time::{Duration, SystemTime};

/// A subscriber may have a message this long before a replicated stream does.
const STORING: Duration = Duration::from_millis(250);

/// Where a subject's messages are read from.
#[derive(Clone, PartialEq)]
pub enum Source {
    Stream(Keeper),
    /// The consumer of this wider subject, since a work queue gives a message to only one.
    Wider(Subject),
    /// Nowhere: a work queue gives some of its messages to the consumer of this other subject.
    Clash(Subject),
    /// No stream keeps the subject.
    Live,
}

/// The stream that keeps a subject.
#[derive(Clone, PartialEq)]
pub struct Keeper {
    name: String,
    /// Tells apart two streams that had the same name.
    created: String,
    is_work_queue: bool,
}

pub type Sources = HashMap<Subject, Source>;

fn keeps(stream: &Info, subject: &Subject) -> bool {
    stream.config.subjects.iter().any(|kept| subject.is_within(kept))
}

impl Nats {
    pub async fn sources(&self, subjects: &[Subject]) -> Result<Sources> {
        if subjects.is_empty() {
            return Ok(Sources::new());
        }
        let streams: Vec<_> = self.jetstream.streams().try_collect().await?;
        // A subject comes after all that cover it, and otherwise keeps its place.
        let mut in_order: Vec<_> = subjects.iter().collect();
        in_order.sort_by_cached_key(|it| {
            subjects.iter().filter(|other| it.is_within(other.as_str())).count()
        });
        let (mut sources, mut from_queues) = (Sources::new(), Vec::<&Subject>::new());
        for subject in in_order {
            let Some(stream) = streams.iter().find(|it| keeps(it, subject)) else {
                sources.insert(subject.clone(), Source::Live);
                continue;
            };
            // No two streams keep the same subject, so one that overlaps is in the same queue.
            let source = match from_queues.iter().find(|other| subject.overlaps(other.as_str())) {
                Some(&other) if subject.is_within(other.as_str()) => Source::Wider(other.clone()),
                Some(&other) => Source::Clash(other.clone()),
                None => {
                    let is_work_queue = stream.config.retention == RetentionPolicy::WorkQueue;
                    from_queues.extend(is_work_queue.then_some(subject));
                    let (name, created) = (stream.config.name.clone(), stream.created.to_string());
                    Source::Stream(Keeper { name, created, is_work_queue })
                }
            };
            sources.insert(subject.clone(), source);
        }
        Ok(sources)
    }

    /// `None` unless a stream keeps all of `subject`. Otherwise its first message there, if it has one.
    pub async fn first_kept(&self, subject: &Subject) -> Option<Option<StreamMessage>> {
        let name = self.jetstream.stream_by_subject(subject.as_str()).await.ok()?;
        let stream = self.jetstream.get_stream(name).await.ok();
        let stream = stream.filter(|stream| keeps(stream.cached_info(), subject))?;
        let first = || stream.get_first_raw_message_by_subject(subject.as_str(), 1);
        if let Ok(message) = first().await {
            return Some(Some(message));
        }
        tokio::time::sleep(STORING).await;
        Some(first().await.ok())
    }

    fn listener_name(&self, subject: &str) -> String {
        self.stream_name(&Digest::of([subject]).to_string())
    }

    /// Returns once the server has the subscription.
    pub async fn listen(&self, subject: &Subject) -> Result<Subscriber> {
        let group = self.listener_name(subject.as_str());
        let live = self.client.queue_subscribe(subject.as_str().to_owned(), group).await?;
        self.round_trip().await.map(|()| live)
    }

    /// If it has to be made, it goes on from `heard_until`.
    pub async fn consumer_of(
        &self,
        subject: &Subject,
        keeper: &Keeper,
        heard_until: Option<Millis>,
        sources: &Sources,
    ) -> Result<PullConsumer> {
        let name = self.listener_name(subject.as_str());
        let config = pull::Config {
            durable_name: Some(name.clone()),
            description: Some(format!("Lattice reacts to {}", subject.as_str())),
            filter_subject: subject.as_str().to_owned(),
            // A stream's history is not news, but what lies in a work queue is still to be done.
            deliver_policy: match heard_until {
                _ if keeper.is_work_queue => DeliverPolicy::All,
                Some(time) => DeliverPolicy::ByStartTime {
                    start_time: (SystemTime::UNIX_EPOCH + Duration::from_millis(time)).into(),
                },
                None => DeliverPolicy::New,
            },
            ack_policy: AckPolicy::Explicit,
            ack_wait: ACK_WAIT,
            ..Default::default()
        };
        let stream = self.jetstream.get_stream_no_info(&keeper.name).await?;
        let mut refusal = format!("the stream {} refuses", keeper.name);
        if keeper.is_work_queue
            && let Some(obstacle) = self.make_way(&stream, &keeper.name, subject, sources).await?
        {
            refusal = obstacle;
        }
        stream.get_or_create_consumer(&name, config).await.context(refusal)
    }

    /// Deletes this prefix's unused consumers of a work queue, which keeps their messages.
    /// Tells of any other that is in the way of `subject`.
    async fn make_way(
        &self,
        stream: &Stream<()>,
        queue: &str,
        subject: &Subject,
        sources: &Sources,
    ) -> Result<Option<String>> {
        let consumers: Vec<_> = stream.consumers().try_collect().await?;
        let mut obstacle = None;
        for consumer in consumers {
            let (name, filter) = (&consumer.name, consumer.config.filter_subject.as_str());
            let is_own = *name == self.listener_name(filter);
            let is_used = sources
                .iter()
                .any(|(it, source)| it.as_str() == filter && matches!(source, Source::Stream(_)));
            if is_own && !is_used {
                // Another subject's listener may have been quicker.
                if stream.delete_consumer(name).await.is_ok() {
                    tracing::info!(stream = queue, "deleted the unused consumer of `{filter}`");
                }
            } else if !is_own && (filter.is_empty() || subject.overlaps(filter)) {
                obstacle = Some(format!(
                    "the work queue {queue} gives these messages to the consumer {name}; react to \
                     another subject, or remove it with `nats consumer rm {queue} {name}`"
                ));
            }
        }
        Ok(obstacle)
    }
}
