//! Subjects outside the prefix. They are the user's, so no stream is ever made for them.

use super::{ACK_WAIT, Nats};
use crate::config::Subject;
use crate::digest::Digest;
use anyhow::{Context, Result};
use async_nats::Subscriber;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use async_nats::jetstream::stream::RetentionPolicy;
use futures_util::TryStreamExt;

pub enum Source {
    Stream(Box<PullConsumer>),
    /// No stream keeps the subject.
    Live(Subscriber),
}

impl Nats {
    /// Returns once the server has the consumer or the subscription.
    pub async fn listen(&self, subject: &Subject) -> Result<Source> {
        let name = self.stream_name(&Digest::of([subject.as_str()]).to_string());
        let streams: Vec<_> = self.jetstream.streams().try_collect().await?;
        let covering = streams
            .into_iter()
            .map(|stream| stream.config)
            .find(|stream| stream.subjects.iter().any(|kept| subject.is_within(kept)));
        let Some(stream) = covering else {
            let live = self.client.queue_subscribe(subject.as_str().to_owned(), name).await?;
            return self.round_trip().await.map(|()| Source::Live(live));
        };
        let config = pull::Config {
            durable_name: Some(name.clone()),
            description: Some(format!("Lattice reacts to {}", subject.as_str())),
            filter_subject: subject.as_str().to_owned(),
            // A stream's history is not news, but what lies in a work queue is still to be done.
            deliver_policy: match stream.retention {
                RetentionPolicy::WorkQueue => DeliverPolicy::All,
                _ => DeliverPolicy::New,
            },
            ack_policy: AckPolicy::Explicit,
            ack_wait: ACK_WAIT,
            ..Default::default()
        };
        let found = self.jetstream.get_stream_no_info(&stream.name).await?;
        let consumer = found.get_or_create_consumer(&name, config).await;
        let consumer = consumer.with_context(|| format!("the stream {} refuses", stream.name))?;
        Ok(Source::Stream(Box::new(consumer)))
    }
}
