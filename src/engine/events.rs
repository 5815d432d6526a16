//! Publishes events, and what runs do.

use super::{Change, Core, Engine, Signal, Update, now};
use crate::bus::{Message, REJECTED, event_receipt};
use crate::config::EventName;
use crate::digest::Digest;
use crate::failure::{Code, Failure, Result};
use crate::limits;
use crate::run::{Chain, Record, Run, RunId};
use serde_json::json;
use std::sync::Arc;

#[derive(Clone)]
pub struct Event {
    pub name: EventName,
    pub payload: String,
    pub chain: Chain,
    /// Names this event, if it may be delivered again.
    pub receipt: Option<Digest>,
}

impl Event {
    /// An event that no run caused.
    pub fn outside(name: &str, payload: String, receipt: Option<Digest>) -> Result<Event> {
        let name = EventName::try_from(name.to_owned())
            .map_err(|error| Code::BadRequest.because(error.replace('\n', "; ")))?;
        Ok(Event { name, payload, chain: Event::first_of_chain(receipt), receipt })
    }

    /// For a message that no run caused. Every delivery of it begins the same chain.
    pub fn first_of_chain(receipt: Option<Digest>) -> Chain {
        Chain::new(RunId(receipt.map_or_else(uuid::Uuid::now_v7, Digest::as_uuid)), 1)
    }

    fn subject(&self, prefix: &str) -> String {
        format!("{prefix}.event.{}", &*self.name)
    }

    fn message(&self, id: String) -> Message {
        Message {
            subject: format!("event.{}", &*self.name),
            id,
            payload: self.payload.clone(),
            chain: Some(self.chain),
            at: now(),
        }
    }
}

impl Engine {
    /// Publishes an event. Gives the runs that it started, which with NATS is none yet.
    pub async fn emit(&self, event: Event) -> Result<Vec<RunId>> {
        limits::check_size("the payload", event.payload.len(), limits::PAYLOAD_BYTES)?;
        limits::check_depth(
            "the payload",
            &serde_json::from_str(&event.payload).unwrap_or_default(),
        )?;
        self.transact(|core| {
            core.check_queue()?;
            core.check_files()?;
            core.send_out(&event, event.chain.root.to_string())?;
            if self.has_nats() { Ok(Vec::new()) } else { core.route(&event) }
        })
        .await
    }

    /// Publishes `events` together, unless `receipt` has been seen. Gives whether it was new.
    pub async fn emit_once(&self, receipt: Digest, events: Vec<Event>) -> Result<bool> {
        self.transact(|core| {
            core.check_queue()?;
            if core.journal.has_receipt(receipt)? {
                return Ok(false);
            }
            for event in &events {
                core.raise(event.clone(), event.chain.root.to_string())?;
            }
            core.change(Change::Receipt(receipt, core.receipts_last_until())).map(|()| true)
        })
        .await
    }

    /// Starts the runs for an event that came from the stream. Of a cluster's daemons, one
    /// `is_first` to see each event, and wakes the runs that wait for it.
    pub async fn deliver(&self, event: Event, is_first: bool) -> Result<()> {
        let _turn = self.turn_in(event.chain).await;
        self.transact(|core| {
            core.check_queue()?;
            event
                .receipt
                .into_iter()
                .try_for_each(|receipt| core.post_webhooks(&event, receipt))?;
            if is_first {
                core.wake_sleepers(&event)?;
            }
            core.react_to(&event).map(drop)
        })
        .await
    }

    /// Tells those who tail the subjects of an event that came from the stream.
    pub fn display(&self, event: &Event) {
        if self.0.subjects.receiver_count() > 0 {
            self.lock().show(event.message(String::new()));
        }
    }

    /// Says on `rejected` why the message `id` started nothing.
    pub async fn reject(
        &self,
        id: Digest,
        subject: &str,
        payload: &[u8],
        why: &Failure,
    ) -> Result<()> {
        tracing::warn!(subject, "rejected: {:?}", self.secrets().scrub_excerpts(&why.to_string()));
        let payload =
            json!({"subject": subject, "error": why, "payload": String::from_utf8_lossy(payload)})
                .to_string();
        let message = Message {
            subject: REJECTED.into(),
            id: format!("rejected-{id}"),
            payload,
            chain: None,
            at: now(),
        };
        self.transact(|core| {
            core.overhear(&message, Event::first_of_chain(Some(id)))?;
            core.publish(message.clone())
        })
        .await
    }

    pub(super) fn has_nats(&self) -> bool {
        self.0.options.daemon.as_ref().is_some_and(|daemon| daemon.has_nats)
    }

    pub fn prefix(&self) -> &str {
        self.0.options.daemon.as_ref().map_or("lattice", |daemon| &daemon.prefix)
    }

    pub fn subscribe(&self) -> tokio::sync::broadcast::Receiver<Option<Arc<Message>>> {
        self.0.subjects.subscribe()
    }
}

impl Core {
    /// Tells the world of the record that `run` has just applied, once it is on disk.
    pub(super) fn announce(&mut self, run: &Run, record: &Record) -> Result<()> {
        let engine = self.engine();
        let id = |position: u64| format!("{}-{position}", run.id);
        let has_subscribers = engine.has_nats() || engine.0.subjects.receiver_count() > 0;
        // The run that records the end of a chain must not carry it on.
        let is_overheard = self.overheard_subjects().next().is_some()
            && run.state.error.as_ref().is_none_or(|error| error.code != Code::EventLoop);
        if has_subscribers || is_overheard || self.watchers.contains_key(&run.id) {
            let notices: Arc<[_]> = run.notices(record).collect();
            for notice in notices.iter().filter(|_| has_subscribers || is_overheard) {
                let Some(subject) = notice.subject.clone() else { continue };
                let (id, payload) = (id(notice.position), notice.json.clone());
                let message = Message { subject, id, payload, chain: None, at: record.at };
                if is_overheard {
                    self.overhear(&message, run.chain())?;
                }
                self.publish(message)?;
            }
            self.tell_watchers(run.id, Update::Notices(notices));
        }
        for (position, name, payload) in run.events(record) {
            let event = Event { name: name.clone(), payload, chain: run.chain(), receipt: None };
            self.raise(event, format!("{}-{}", id(position), Digest::of([&**name])))?;
        }
        Ok(())
    }

    /// Publishes `event` as the message `id`. With NATS, its runs start when it comes back.
    pub(super) fn raise(&mut self, event: Event, id: String) -> Result<()> {
        self.send_out(&event, id)?;
        if !self.engine().has_nats() {
            self.unrouted.push_back(event);
        }
        Ok(())
    }

    fn send_out(&mut self, event: &Event, id: String) -> Result<()> {
        let engine = self.engine();
        // In a cluster that waits until the event comes back, to daemons with other files too.
        if self.member.is_none() {
            self.post_webhooks(event, event_receipt(&id, &event.subject(engine.prefix())))?;
        }
        if engine.has_nats() || engine.0.subjects.receiver_count() > 0 {
            self.publish(event.message(id))?;
        }
        Ok(())
    }

    /// A watcher who has fallen too far behind is dropped, and can resume from the journal.
    pub(super) fn tell_watchers(&mut self, id: RunId, update: Update) {
        let Some(watchers) = self.watchers.get(&id).cloned() else { return };
        self.then(move |core| {
            for gone in watchers.iter().filter(|watcher| watcher.try_send(update.clone()).is_err())
            {
                core.watchers
                    .entry(id)
                    .and_modify(|watchers| watchers.retain(|watcher| !watcher.same_channel(gone)));
            }
            if core.watchers.get(&id).is_some_and(Vec::is_empty) {
                core.watchers.remove(&id);
            }
        });
    }

    pub(super) fn publish(&mut self, message: Message) -> Result<()> {
        if self.member.as_ref().is_some_and(|member| !member.is_applying()) {
            return self.change(Change::Posted(message));
        }
        let engine = self.engine();
        if engine.has_nats() {
            self.journal.post(&message);
            self.then(|core| core.engine().0.has_unsent.notify_one());
        }
        // With NATS, an event is shown when it comes back from the stream.
        if engine.0.subjects.receiver_count() > 0 && !(engine.has_nats() && message.chain.is_some())
        {
            self.show(message);
        }
        Ok(())
    }

    fn show(&mut self, message: Message) {
        self.then(move |core| drop(core.engine().0.subjects.send(Some(Arc::new(message)))));
    }

    /// Wakes the runs that wait for it, and starts one for each target that reacts.
    /// One that cannot start is recorded as failed.
    pub(super) fn route(&mut self, event: &Event) -> Result<Vec<RunId>> {
        let mut runs = self.wake_sleepers(event)?;
        runs.extend(self.react_to(event)?);
        Ok(runs)
    }

    fn react_to(&mut self, event: &Event) -> Result<Vec<RunId>> {
        let subject = event.subject(self.engine().prefix());
        let signal = Signal { subject, via: None, chain: event.chain, receipt: event.receipt };
        self.react(&signal, &event.payload)
    }
}
