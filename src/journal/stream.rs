//! A cluster's journal: one JetStream stream, with a subject for each thing that has a history.

use crate::bus::{CLUSTER, Nats, Refusal};
use crate::config::Millis;
use anyhow::{Context, Result, anyhow, bail, ensure};
use async_nats::HeaderMap;
use async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::{LastRawMessageErrorKind, RawMessageErrorKind, Stream};
use async_nats::jetstream::{self, message::StreamMessage};
use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use serde::de::IgnoredAny;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use uuid::Uuid;

const KIND: &str = "journal";
const FORMAT: &str = "Lattice-Format";
/// Lets a writer that got no answer recognize its entry. It is no `Nats-Msg-Id`, since the server
/// acknowledges a duplicate of that without checking the expected sequence.
const ID: &str = "Lattice-Entry";
/// The sequences of the messages that hold the beginning of a long entry.
const PARTS: &str = "Lattice-Parts";
const LARGEST_PART: usize = 1 << 20;

pub struct Log {
    nats: Arc<Nats>,
    stream: Stream<()>,
    /// As the streams' descriptions have it.
    pub owner: String,
}

/// An entry that is ready to be appended, as often as that takes.
pub struct Draft {
    id: Uuid,
    parts: Vec<u64>,
    rest: Bytes,
}

pub enum Outcome {
    Appended(u64),
    /// The subject's last sequence was another.
    Refused,
    /// It may have been appended, or may be yet.
    Unknown(anyhow::Error),
}

pub struct Stored {
    pub sequence: u64,
    pub at: Millis,
    pub subject: Uuid,
    /// Its id and bytes. A part has neither.
    pub entry: Option<(Uuid, Bytes)>,
}

fn parts_named(header: &str) -> impl Iterator<Item = Result<u64>> {
    header.split_whitespace().map(|sequence| Ok(sequence.parse()?))
}

fn delivered(message: jetstream::Message) -> Result<StreamMessage> {
    let info = message.info().map_err(|error| anyhow!(error))?;
    let (sequence, time) = (info.stream_sequence, info.published);
    let async_nats::Message { subject, headers, payload, .. } = message.message;
    Ok(StreamMessage { subject, sequence, headers: headers.unwrap_or_default(), payload, time })
}

impl Log {
    /// The first daemon to come makes the stream, and names the cluster.
    pub async fn open(nats: Arc<Nats>) -> Result<Log> {
        nats.expect_jetstream()?;
        let found = nats.find_stream(KIND).await?;
        let owner = (found.and_then(|found| found.cached_info().config.description.clone()))
            .unwrap_or_else(|| format!("{CLUSTER}{}", Uuid::new_v4()));
        // Before anything is made under a prefix that a single daemon has.
        if let Some(fires) = nats.find_stream("fires").await?
            && let Some(other) = &fires.cached_info().config.description
            && !other.is_empty()
            && !other.starts_with(CLUSTER)
        {
            bail!(nats.taken("fires", other, &owner));
        }
        let made = nats.stream(&owner, KIND, &["journal.>"], |config| config.allow_rollup = true);
        // Another daemon may have been quicker, so this is no refusal.
        made.await.map_err(|error| anyhow!("{error:#}"))?;
        let log = Log {
            stream: nats.jetstream.get_stream_no_info(nats.stream_name(KIND)).await?,
            nats,
            owner,
        };
        // Nor is the name relied on until the stream's leader gives it back.
        log.last_sequence().await.map_err(|error| anyhow!("{error:#}")).map(|_| log)
    }

    fn subject(&self, subject: Uuid, kind: &str) -> String {
        format!("{}.{KIND}.{}.{kind}", self.nats.prefix, subject.simple())
    }

    /// Stores what of `bytes` does not fit one message. It is removed when `keeper` is purged.
    pub async fn draft(&self, id: Uuid, keeper: Uuid, mut bytes: Bytes) -> Result<Draft> {
        let (size, mut parts) = (self.nats.room().min(LARGEST_PART), Vec::new());
        // The last message also lists the parts.
        while bytes.len() + 21 * parts.len() > size {
            ensure!(!bytes.is_empty(), "the server's max_payload is too small");
            let part = bytes.split_to(size.min(bytes.len()));
            let stored = self.nats.jetstream.publish(self.subject(keeper, "part"), part).await?;
            parts.push(stored.await?.sequence);
        }
        Ok(Draft { id, parts, rest: bytes })
    }

    pub async fn discard(&self, draft: Draft) -> Result<()> {
        for part in draft.parts {
            self.delete(part).await?;
        }
        Ok(())
    }

    /// With `expected`, only if that is the subject's last sequence. With `replaces`, the
    /// subject's earlier entries are removed.
    pub async fn append(
        &self,
        subject: Uuid,
        draft: &Draft,
        expected: Option<u64>,
        replaces: bool,
    ) -> Outcome {
        let mut headers = HeaderMap::new();
        headers.insert(FORMAT, super::FORMAT.to_string());
        headers.insert(ID, draft.id.to_string());
        if !draft.parts.is_empty() {
            let parts: Vec<_> = draft.parts.iter().map(u64::to_string).collect();
            headers.insert(PARTS, parts.join(" "));
        }
        if let Some(expected) = expected {
            headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, expected.to_string());
        }
        if replaces {
            headers.insert("Nats-Rollup", "sub");
        }
        let (subject, body) = (self.subject(subject, "entry"), draft.rest.clone());
        let sent = self.nats.jetstream.publish_with_headers(subject, headers, body);
        match async { sent.await?.await }.await {
            Ok(ack) => Outcome::Appended(ack.sequence),
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Outcome::Refused,
            Err(error) => Outcome::Unknown(error.into()),
        }
    }

    /// The sequence and bytes of the subject's last entry.
    pub async fn last_of(&self, subject: Uuid) -> Result<Option<(u64, Bytes)>> {
        match self.stream.get_last_raw_message_by_subject(&self.subject(subject, "entry")).await {
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            found => Ok(found.map(|found| Some((found.sequence, found.payload)))?),
        }
    }

    pub async fn last_sequence(&self) -> Result<u64> {
        let info = self.stream.get_info().await?;
        if info.config.description.as_ref() != Some(&self.owner) {
            bail!(Refusal::new(format!("the stream {} has been replaced", info.config.name)));
        }
        // Without a leader, any replica answers.
        let has_leader = info.cluster.is_none_or(|cluster| cluster.leader.is_some());
        ensure!(has_leader || info.config.num_replicas == 1, "the journal's stream has no leader");
        Ok(info.state.last_sequence)
    }

    /// All that follows `after`, in order, and whatever comes. It ends only with an error.
    pub async fn read(
        &self,
        after: u64,
    ) -> Result<impl futures_util::Stream<Item = Result<Stored>>> {
        let config = pull::Config {
            name: Some(Uuid::new_v4().simple().to_string()),
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: after + 1 },
            ack_policy: AckPolicy::None,
            inactive_threshold: Duration::from_secs(10),
            num_replicas: 1,
            memory_storage: true,
            ..Default::default()
        };
        let consumer = self.stream.create_consumer(config).await?;
        let messages = Box::pin(self.nats.pull(consumer).await?);
        Ok(stream::try_unfold((messages, after, None), async |(mut messages, after, mut ahead)| {
            while ahead.as_ref().is_none_or(|ahead: &StreamMessage| ahead.sequence <= after) {
                ahead = Some(delivered(messages.try_next().await?.context("no more entries")?)?);
            }
            // A gap may be more than what was removed: on 2.9, a purge of one subject moves
            // consumers past others.
            let next = match ahead.take_if(|ahead| ahead.sequence == after + 1) {
                Some(next) => next,
                None => {
                    let all = format!("{}.{KIND}.>", self.nats.prefix);
                    self.stream.get_first_raw_message_by_subject(all, after + 1).await?
                }
            };
            let sequence = next.sequence;
            Ok(Some((self.open_entry(next).await?, (messages, sequence, ahead))))
        }))
    }

    async fn open_entry(&self, message: StreamMessage) -> Result<Stored> {
        let at = SystemTime::from(message.time).duration_since(SystemTime::UNIX_EPOCH)?;
        let subject = message.subject.rsplit('.').nth(1).and_then(|token| token.parse().ok());
        let (sequence, at) = (message.sequence, at.as_millis() as Millis);
        let mut stored = Stored { sequence, at, subject: subject.unwrap_or_default(), entry: None };
        let header = |name| Some(message.headers.get(name)?.as_str());
        let Some(id) = header(ID).and_then(|id| id.parse().ok()) else { return Ok(stored) };
        let format = header(FORMAT).and_then(|format| format.parse().ok()).unwrap_or_default();
        super::check_format("the cluster's journal", format)
            .map_err(|failure| anyhow!(Refusal::new(failure.message)))?;
        let mut whole = Vec::new();
        for part in parts_named(header(PARTS).unwrap_or_default()) {
            match self.stream.get_raw_message(part?).await {
                // The entry is being purged.
                Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => {
                    return Ok(stored);
                }
                part => whole.extend(part.context("cannot read a part of an entry")?.payload),
            }
        }
        let rest = message.payload.clone();
        stored.entry =
            Some((id, if whole.is_empty() { rest } else { [&whole, &rest[..]].concat().into() }));
        Ok(stored)
    }

    /// Removes the subject's entries and parts up to the sequence `last`.
    pub async fn purge(&self, subject: Uuid, last: u64) -> Result<()> {
        self.stream.purge().filter(self.subject(subject, "*")).sequence(last + 1).await?;
        Ok(())
    }

    /// One that is gone already is no error.
    pub async fn delete(&self, sequence: u64) -> Result<()> {
        let subject = format!("STREAM.MSG.DELETE.{}", self.nats.stream_name(KIND));
        // The client's own call has the server overwrite and sync the message's bytes.
        let request = serde_json::json!({"seq": sequence, "no_erase": true});
        let answer: Response<IgnoredAny> = self.nats.jetstream.request(subject, &request).await?;
        let Response::Err { error } = answer else { return Ok(()) };
        match self.stream.get_raw_message(sequence).await {
            Err(absent) if absent.kind() == RawMessageErrorKind::NoMessageFound => Ok(()),
            _ => Err(error.into()),
        }
    }
}
