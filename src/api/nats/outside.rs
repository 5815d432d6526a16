//! Listens on the subjects outside the prefix that the files react to.

use super::{Front, PAUSE, chain_of, read_payload};
use crate::bus::{Keeper, Nats, Source, Sources};
use crate::config::{Millis, Subject};
use crate::digest::Digest;
use crate::engine::{Signal, now};
use crate::failure::Failure;
use anyhow::{Result, bail};
use async_nats::Message;
use futures_util::future::{AbortHandle, OptionFuture, abortable};
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::time::Duration;
use tokio::sync::watch;

/// How often the server is asked which streams there are.
const SURVEY: Duration = Duration::from_secs(3);
/// How often it is noted that a consumer is still there.
const ROLL_CALL: Duration = Duration::from_secs(60);

/// How far this machine's clock may be ahead of the server's.
const CLOCK_SKEW: Millis = 60_000;
/// Live messages under way at once, and in one look for a new stream.
const AT_ONCE: usize = 1024;

/// Tells which live messages a stream has too, from when it is made until the next survey finds it.
/// Holds, for each subject that has such a stream, what was heard on it.
#[derive(Default)]
struct Handover(HashMap<Subject, HashSet<Digest>>);

impl Handover {
    /// Takes out of `batch`, which came on `own`, what a consumer brings or is about to. That is
    /// offered to every reaction, so it does not matter whose subject the consumer is for.
    async fn sift(
        &mut self,
        nats: &Nats,
        own: &Subject,
        sources: Sources,
        batch: &mut Vec<Message>,
    ) {
        for (subject, source) in sources.into_iter().filter(|(it, _)| it.overlaps(own.as_str())) {
            let kept_from = match source {
                Source::Stream(_) | Source::Wider(_) => Some(0),
                Source::Clash(_) => None,
                Source::Live => self.kept_from(nats, &subject, batch).await,
            };
            let later = batch.split_off(kept_from.unwrap_or(batch.len()));
            batch.extend(later.into_iter().filter(|message| !subject.matches(&message.subject)));
        }
    }

    /// What came before the stream's first message was sent before there was a stream.
    async fn kept_from(
        &mut self,
        nats: &Nats,
        subject: &Subject,
        batch: &[Message],
    ) -> Option<usize> {
        let Some(first) = nats.first_kept(subject).await else {
            self.0.remove(subject);
            return None;
        };
        let mark = |subject: &str, payload: &[u8]| Digest::of([subject.as_bytes(), payload]);
        let first = first.map(|first| mark(&first.subject, &first.payload));
        let marks: Vec<_> = batch.iter().map(|it| mark(&it.subject, &it.payload)).collect();
        let heard = self.0.entry(subject.clone()).or_default();
        let from = first.and_then(|first| match heard.contains(&first) {
            true => Some(0),
            false => marks.iter().position(|mark| *mark == first),
        });
        heard.extend(marks);
        from
    }
}

impl Front {
    /// A reload, or a stream that comes or goes, disturbs only the subjects whose source changes.
    pub(super) async fn follow_subjects(&self, nats: &Nats) -> Result<Infallible> {
        let mut wanted = self.engine.outside_subjects();
        let current = watch::Sender::new(Sources::new());
        let mut handles: HashMap<Subject, AbortHandle> = HashMap::new();
        let mut listeners = FuturesUnordered::new();
        let (mut is_failing, mut surveyed_at) = (false, now());
        loop {
            let (subjects, asked_at) = (wanted.borrow_and_update().clone(), now());
            match beside(&mut listeners, nats.sources(&subjects)).await {
                Ok(sources) => {
                    is_failing = false;
                    let before = current.send_replace(sources.clone());
                    let has_changed = |it: &Subject| before.get(it) != sources.get(it);
                    for (subject, handle) in handles.extract_if(|it, _| has_changed(it)) {
                        if !sources.contains_key(&subject) {
                            tracing::info!("no longer listening on `{}`", subject.as_str());
                        }
                        handle.abort();
                    }
                    for (subject, source) in sources {
                        handles.entry(subject.clone()).or_insert_with(|| {
                            let was_live = before.get(&subject) == Some(&Source::Live);
                            // All that the stream holds of it was left to the stream by `Handover`.
                            let live_until =
                                was_live.then_some(surveyed_at.saturating_sub(CLOCK_SKEW));
                            let (listener, handle) = abortable(
                                self.keep_listening(nats, subject, source, live_until, &current),
                            );
                            listeners.push(listener);
                            handle
                        });
                    }
                    surveyed_at = asked_at;
                }
                Err(error) if !is_failing => {
                    tracing::error!("cannot list the streams: {error:#}; trying again");
                    is_failing = true;
                }
                Err(_) => {}
            }
            let changed = tokio::time::timeout(SURVEY, wanted.changed());
            beside(&mut listeners, changed).await.unwrap_or(Ok(()))?;
        }
    }

    /// Trouble with one subject, such as a stream that refuses a consumer, stops nothing else.
    async fn keep_listening(
        &self,
        nats: &Nats,
        subject: Subject,
        source: Source,
        live_until: Option<Millis>,
        sources: &watch::Sender<Sources>,
    ) {
        let (shown, mut last_error) = (subject.as_str(), String::new());
        loop {
            let Err(error) = match &source {
                Source::Live => self.listen(nats, &subject, sources).await,
                Source::Stream(keeper) => {
                    self.read_stream(nats, &subject, keeper, live_until, sources).await
                }
                Source::Clash(other) => {
                    return tracing::error!(
                        "`{shown}` is not consumed: it overlaps `{}` in part, and a work queue gives each \
                         message to one consumer; react to subjects that do not overlap, or to one that \
                         covers both",
                        other.as_str()
                    );
                }
                Source::Wider(wider) => {
                    return tracing::info!("`{shown}` is consumed with `{}`", wider.as_str());
                }
            };
            let error = format!("{error:#}");
            if error != last_error {
                tracing::error!("cannot listen on `{shown}`: {error}; trying again");
                last_error = error;
            }
            tokio::time::sleep(2 * PAUSE).await;
        }
    }

    async fn read_stream(
        &self,
        nats: &Nats,
        subject: &Subject,
        keeper: &Keeper,
        live_until: Option<Millis>,
        sources: &watch::Sender<Sources>,
    ) -> Result<Infallible> {
        let (since, asked_at) = (self.engine.heard_until(subject)?.max(live_until), now());
        let sources = sources.borrow().clone();
        let consumer = nats.consumer_of(subject, keeper, since, &sources).await?;
        self.engine.note_heard(subject, since.unwrap_or(asked_at)).await?;
        let (stream, name) = (&consumer.cached_info().stream_name, &consumer.cached_info().name);
        tracing::info!(stream, consumer = name, "consuming `{}`", subject.as_str());
        let mut watched = consumer.clone();
        let roll_call = async {
            loop {
                tokio::time::sleep(ROLL_CALL).await;
                let asked_at = now();
                let info = watched.info().await?;
                if info.num_pending == 0 && info.num_ack_pending == 0 {
                    self.engine.note_heard(subject, asked_at).await?;
                }
            }
        };
        let take = async |message: &async_nats::jetstream::Message, receipt| {
            self.hear(None, message, Some(receipt))?.await
        };
        tokio::select! {
            ended = self.consume(nats, consumer, None, take) => ended,
            ended = roll_call => ended,
        }
    }

    async fn listen(
        &self,
        nats: &Nats,
        subject: &Subject,
        sources: &watch::Sender<Sources>,
    ) -> Result<Infallible> {
        let (shown, live) = (subject.as_str(), nats.listen(subject).await?);
        tracing::warn!(
            "no stream covers `{shown}`, so messages sent while Lattice is down are missed"
        );
        let state = (live.ready_chunks(AT_ONCE), Handover::default());
        let live = stream::unfold(state, |(mut batches, mut handover)| async move {
            let mut batch = batches.next().await?;
            let sources = sources.borrow().clone();
            handover.sift(nats, subject, sources, &mut batch).await;
            Some((stream::iter(batch), (batches, handover)))
        });
        let handle = |message: Message| {
            let heard = self.hear(Some(subject), &message, None);
            async move {
                let Err(why) = async { heard?.await }.await else { return Ok(()) };
                let id = Digest::of([uuid::Uuid::new_v4()]);
                self.engine.reject(id, &message.subject, &message.payload, &why).await
            }
        };
        live.flatten().map(Ok).try_for_each_concurrent(AT_ONCE, handle).await?;
        bail!("the subscription has ended")
    }

    fn hear(
        &self,
        via: Option<&Subject>,
        message: &Message,
        receipt: Option<Digest>,
    ) -> Result<impl Future<Output = Result<(), Failure>> + use<>, Failure> {
        let (subject, chain) = (message.subject.to_string(), chain_of(message, receipt));
        // A wildcard can reach into the prefix, whose messages have been reacted to already.
        let below = subject.strip_prefix(self.engine.prefix());
        let is_outside = !below.is_some_and(|rest| rest.starts_with('.'));
        let payload = is_outside.then(|| read_payload(message)).transpose()?;
        let signal = Signal { subject, via: via.cloned(), chain, receipt };
        let heard = OptionFuture::from(payload.map(|payload| self.engine.hear(signal, payload)));
        Ok(heard.map(|heard| heard.unwrap_or(Ok(()))))
    }
}

/// Keeps `listeners` going until `work` is done.
async fn beside<T>(
    listeners: &mut FuturesUnordered<impl Future>,
    work: impl Future<Output = T>,
) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        tokio::select! {
            done = &mut work => return done,
            Some(_) = listeners.next() => {}
        }
    }
}
