//! Publishes what runs do, and starts the runs that react to events.

use super::admission::{check_sizes, name_of};
use super::{Core, Engine, Update, now};
use crate::bus::{Message, REJECTED};
use crate::config::{Definition, EventName, Id, Reaction, to_template_value};
use crate::digest::Digest;
use crate::failure::{Code, Failure, Result};
use crate::limits;
use crate::run::{Cause, Chain, Input, Record, Request, Run, RunId};
use serde_json::{Value, json};
use std::sync::Arc;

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
        // Every delivery of it begins the same chain.
        let root = RunId(receipt.map_or_else(uuid::Uuid::now_v7, Digest::as_uuid));
        Ok(Event { name, payload, chain: Chain { root, hops: 1 }, receipt })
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
            core.publish(event.message(event.chain.root.to_string()));
            if self.has_nats() { Ok(Vec::new()) } else { core.route(&event) }
        })
        .await
    }

    /// Starts the runs for an event that came from the stream. That takes effect when this is called.
    pub fn deliver(&self, event: Event) -> impl Future<Output = Result<()>> + use<> {
        let engine = self.clone();
        self.transact(move |core| {
            core.check_queue()?;
            if engine.0.subjects.receiver_count() > 0 {
                core.show(event.message(String::new()));
            }
            core.route(&event).map(drop)
        })
    }

    /// Says on `rejected` why the message `id` started nothing.
    pub async fn reject(
        &self,
        id: Digest,
        subject: &str,
        payload: &[u8],
        why: &Failure,
    ) -> Result<()> {
        tracing::warn!(subject, "rejected: {:?}", why.to_string());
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
            core.publish(message);
            Ok(())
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
    pub(super) fn announce(&mut self, run: &Run, record: &Record) {
        let engine = self.engine();
        let id = |position: u64| format!("{}-{position}", run.id);
        let has_subscribers = engine.has_nats() || engine.0.subjects.receiver_count() > 0;
        if has_subscribers || self.watchers.contains_key(&run.id) {
            let notices: Arc<[_]> = run.notices(record).collect();
            for notice in notices.iter().filter(|_| has_subscribers) {
                if let Some(subject) = notice.subject.clone() {
                    self.publish(Message {
                        subject,
                        id: id(notice.position),
                        payload: notice.json.clone(),
                        chain: None,
                        at: record.at,
                    });
                }
            }
            self.tell_watchers(run.id, Update::Notices(notices));
        }
        for (position, name, payload) in run.events(record) {
            let event = Event { name: name.clone(), payload, chain: run.chain(), receipt: None };
            if has_subscribers {
                self.publish(event.message(format!("{}-{}", id(position), Digest::of([&**name]))));
            }
            if !engine.has_nats() {
                self.unrouted.push_back(event);
            }
        }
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

    fn publish(&mut self, message: Message) {
        let engine = self.engine();
        if engine.has_nats() {
            self.journal.post(&message);
            self.then(|core| core.engine().0.has_unsent.notify_one());
        }
        // With NATS, an event is shown when it comes back from the stream.
        if engine.0.subjects.receiver_count() > 0
            && !(engine.has_nats() && message.event_name().is_some())
        {
            self.show(message);
        }
    }

    fn show(&mut self, message: Message) {
        self.then(move |core| drop(core.engine().0.subjects.send(Some(Arc::new(message)))));
    }

    /// Starts one run for each target that reacts. One that cannot start is recorded as failed.
    pub(super) fn route(&mut self, event: &Event) -> Result<Vec<RunId>> {
        let lattice = self.lattice.clone();
        let reacts = |reaction: &Reaction| reaction.event.matches(&event.name);
        let mut reactors =
            lattice.reactors().filter(|(.., reactions)| reactions.iter().any(reacts)).peekable();
        let mut started = Vec::new();
        if reactors.peek().is_none() {
            return Ok(started);
        }
        let parsed = serde_json::from_str(&event.payload)
            .ok()
            .filter(|input| limits::check_depth("", input).is_ok());
        let input: Value = parsed.unwrap_or_else(|| event.payload.as_str().into());
        let goal = input["goal"].as_str().or(input.as_str()).unwrap_or(&event.payload);
        let goal: Arc<str> = if goal.trim().is_empty() { &*event.name } else { goal }.into();
        let mut in_chain = self.journal.chain(event.chain.root)?.len();
        for (target, as_agent, reactions) in reactors {
            let receipt = event.receipt.map(|receipt| {
                Digest::of([receipt.bytes(), target.as_bytes(), &[as_agent.into()]])
            });
            let Some(key) = reactions
                .iter()
                .filter(|reaction| reacts(reaction))
                .find_map(|reaction| key_for(reaction, &input).transpose())
            else {
                continue;
            };
            let cause = Some(Cause { event: event.name.clone(), chain: event.chain });
            let request = Request {
                target: target.clone(),
                as_agent,
                goal: goal.clone(),
                input: input.clone(),
                key: key.clone().ok().flatten(),
                cause,
                ..Request::default()
            };
            let name = name_of(&request);
            if let Some(earlier) = [receipt, name]
                .into_iter()
                .flatten()
                .find_map(|name| self.journal.named(name).transpose())
            {
                started.push(earlier?);
                continue;
            }
            in_chain += 1;
            let allowed = key
                .and_then(|_| check_chain(event.chain, in_chain, target))
                .and_then(|()| check_sizes(&request));
            let (mut live, refusal) = match allowed.and_then(|()| self.definition(target, as_agent))
            {
                Ok(definition) => (self.create(request, name, definition), None),
                Err(failure) => {
                    (self.create(request, None, Arc::new(Definition::empty(target))), Some(failure))
                }
            };
            receipt.into_iter().for_each(|receipt| live.feed(Input::Receive(receipt)));
            match refusal {
                Some(failure) => live.feed(Input::Stop(failure)),
                None => self.begin(&mut live),
            }
            started.push(live.run.id);
            self.put_back(live)?;
        }
        Ok(started)
    }
}

/// `None` if `when` is false. Otherwise the run's key, if it has one.
fn key_for(reaction: &Reaction, input: &Value) -> Result<Option<Option<String>>> {
    if reaction.when.is_none() && reaction.key.is_none() {
        return Ok(Some(None));
    }
    let scope = minijinja::Value::from_pairs([("input", to_template_value(input))]);
    if let Some(when) = &reaction.when
        && !when.evaluate(&scope)?.is_true()
    {
        return Ok(None);
    }
    // Events that lack the key's field are not all duplicates of each other.
    let key = reaction.key.as_ref().map(|key| key.evaluate(&scope)).transpose()?;
    Ok(Some(
        key.filter(|key| !key.is_undefined() && !key.is_none())
            .map(|key| key.to_string())
            .filter(|key| !key.is_empty()),
    ))
}

fn check_chain(chain: Chain, runs: usize, target: &Id) -> Result<()> {
    let passed = match () {
        () if chain.hops > limits::EVENT_HOPS => format!("{} hops", limits::EVENT_HOPS),
        () if runs > limits::EVENT_RUNS => format!("{} runs", limits::EVENT_RUNS),
        () => return Ok(()),
    };
    Err(Code::EventLoop.because(format!(
        "the chain of events from {} passed the limit of {passed}, so `{target}` was not started",
        chain.root
    )))
}
