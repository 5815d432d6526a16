//! Listens on the subjects outside the prefix that the files react to.

use super::{Front, PAUSE, chain_of, read_payload};
use crate::bus::{Nats, Source};
use crate::config::Subject;
use crate::digest::Digest;
use crate::engine::Signal;
use crate::failure::Failure;
use anyhow::{Result, bail};
use futures_util::future::{AbortHandle, OptionFuture, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use std::collections::HashMap;
use std::convert::Infallible;

impl Front {
    /// A reload disturbs only the subjects that it adds or removes.
    pub(super) async fn follow_subjects(&self, nats: &Nats) -> Result<Infallible> {
        let mut wanted = self.engine.outside_subjects();
        let mut handles: HashMap<Subject, AbortHandle> = HashMap::new();
        let mut listeners = FuturesUnordered::new();
        loop {
            let subjects = wanted.borrow_and_update().clone();
            for (subject, handle) in handles.extract_if(|subject, _| !subjects.contains(subject)) {
                tracing::info!("no longer listening on `{}`", subject.as_str());
                handle.abort();
            }
            for subject in subjects {
                handles.entry(subject.clone()).or_insert_with(|| {
                    let (listener, handle) = abortable(self.keep_listening(nats, subject));
                    listeners.push(listener);
                    handle
                });
            }
            tokio::select! {
                changed = wanted.changed() => changed?,
                Some(_) = listeners.next() => {}
            }
        }
    }

    /// Trouble with one subject, such as a stream that refuses a consumer, stops nothing else.
    async fn keep_listening(&self, nats: &Nats, subject: Subject) {
        let mut last_error = String::new();
        loop {
            let Err(error) = self.listen(nats, &subject).await;
            let error = format!("{error:#}");
            if error != last_error {
                tracing::error!("cannot listen on `{}`: {error}; trying again", subject.as_str());
                last_error = error;
            }
            tokio::time::sleep(2 * PAUSE).await;
        }
    }

    async fn listen(&self, nats: &Nats, subject: &Subject) -> Result<Infallible> {
        let shown = subject.as_str();
        let live = match nats.listen(subject).await? {
            Source::Live(live) => live,
            Source::Stream(consumer) => {
                let (stream, name) =
                    (&consumer.cached_info().stream_name, &consumer.cached_info().name);
                tracing::info!(stream, consumer = name, "consuming `{shown}`");
                let take = |message: &_, receipt| self.hear(subject, message, Some(receipt));
                return self.consume(*consumer, take).await;
            }
        };
        tracing::warn!(
            "no stream covers `{shown}`, so messages sent while Lattice is down are missed"
        );
        let handle = |message: async_nats::Message| {
            let heard = self.hear(subject, &message, None);
            async move {
                let Err(why) = async { heard?.await }.await else { return Ok(()) };
                let id = Digest::of([uuid::Uuid::new_v4()]);
                self.engine.reject(id, &message.subject, &message.payload, &why).await
            }
        };
        live.map(Ok).try_for_each_concurrent(1024, handle).await?;
        bail!("the subscription has ended")
    }

    fn hear(
        &self,
        via: &Subject,
        message: &async_nats::Message,
        receipt: Option<Digest>,
    ) -> Result<impl Future<Output = Result<(), Failure>> + use<>, Failure> {
        let (subject, chain) = (message.subject.to_string(), chain_of(message, receipt));
        // A wildcard can reach into the prefix, whose messages have been reacted to already.
        let below = subject.strip_prefix(self.engine.prefix());
        let is_outside = !below.is_some_and(|rest| rest.starts_with('.'));
        let payload = is_outside.then(|| read_payload(message)).transpose()?;
        let signal = Signal { subject, via: Some(via.clone()), chain, receipt };
        let heard = OptionFuture::from(payload.map(|payload| self.engine.hear(signal, payload)));
        Ok(heard.map(|heard| heard.unwrap_or(Ok(()))))
    }
}
