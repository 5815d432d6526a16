//! Reads a consumer, and notices soon when the server that had it is gone.

use super::Nats;
use anyhow::{Result, bail, ensure};
use async_nats::StatusCode;
use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::{PullConsumer, pull::BatchConfig};
use futures_util::{Stream, StreamExt, stream};
use std::time::Duration;

const BATCH: usize = 256;
/// How much later than it is due the server's word that a request has expired may come.
const LATENESS: Duration = Duration::from_millis(500);
/// A request is lost if it comes while the consumer has no leader.
const TRIES: u32 = 2;

impl Nats {
    /// A frozen daemon is given messages until its request expires, so a cluster's are short.
    fn pull_expiry(&self) -> Duration {
        Duration::from_secs(if self.is_cluster { 1 } else { 30 })
    }

    /// Ends only with an error, after which the consumer should be looked up again.
    pub async fn pull(
        &self,
        consumer: PullConsumer,
    ) -> Result<impl Stream<Item = Result<Message>> + use<>> {
        let (inbox, expiry) = (self.client.new_inbox(), self.pull_expiry());
        // The server cuts off a client for which 64 MB are waiting.
        let max_bytes = (2 * self.client.max_payload()).max(16 << 20);
        let replies = self.client.subscribe(inbox.clone()).await?;
        let state = (replies, consumer, inbox, self.jetstream.clone(), 0);
        Ok(stream::try_unfold(state, move |mut state| async move {
            let (replies, consumer, inbox, context, awaited) = &mut state;
            let mut silences = 0;
            loop {
                if *awaited == 0 {
                    let (batch, expires) = (BATCH, Some(expiry));
                    let request = BatchConfig { batch, expires, max_bytes, ..Default::default() };
                    consumer.request_batch(request, inbox.clone().into()).await?;
                    *awaited = BATCH;
                }
                let Ok(Some(message)) =
                    tokio::time::timeout(expiry + LATENESS, replies.next()).await
                else {
                    (*awaited, silences) = (0, silences + 1);
                    ensure!(
                        silences < TRIES,
                        "the consumer {} does not answer",
                        consumer.cached_info().name
                    );
                    continue;
                };
                silences = 0;
                let description = message.description.as_deref().unwrap_or_default();
                match message.status {
                    None => {
                        *awaited -= 1;
                        let message = Message { message, context: context.clone() };
                        return Ok(Some((message, state)));
                    }
                    Some(StatusCode::TIMEOUT) => *awaited = 0,
                    Some(_) if description.contains("MaxBytes") => *awaited = 0,
                    // From 2.10, this follows the last message of a request that had bytes to spare.
                    Some(_) if description == "Batch Completed" => {}
                    Some(status) => bail!(
                        "the consumer {} answers {status} {description}",
                        consumer.cached_info().name
                    ),
                }
            }
        }))
    }
}
