//! Starts the runs that react to a message, be it an event or on any other subject.

use super::admission::{check_sizes, name_of};
use super::{Core, Engine};
use crate::bus::{Message, OVERHEARD};
use crate::config::{Definition, Id, Lattice, Millis, Reaction, Subject, to_template_value};
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::limits;
use crate::run::{Cause, Chain, Input, Request, RunId};
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;

/// For each subject that is read from a stream, a time up to which nothing of it was missed.
const HEARD: &str = "subjects";
type Heard = BTreeMap<String, Millis>;

/// All of a message but its payload.
pub struct Signal {
    /// With the prefix, if it is one of Lattice's own.
    pub subject: String,
    /// The subscription that a live message came by. One that matches two comes twice.
    /// The copies of a stream's message are told by their receipt instead.
    pub via: Option<Subject>,
    pub chain: Chain,
    /// Names the message, if it may be delivered again.
    pub receipt: Option<Digest>,
}

/// A message that something reacts to.
pub(super) struct Occasion<'a> {
    pub signal: &'a Signal,
    /// Its name, if it is an event.
    event: Option<&'a str>,
    goal: Arc<str>,
    input: Value,
}

fn hears(reaction: &Reaction, signal: &Signal, event: Option<&str>) -> bool {
    reaction.subject.as_ref().is_some_and(|subject| subject.matches(&signal.subject))
        || reaction.event.as_ref().zip(event).is_some_and(|(pattern, name)| pattern.matches(name))
}

/// The payload as JSON, or else as text.
pub(super) fn read_payload(payload: &str) -> Value {
    limits::read_json(payload).unwrap_or_else(|| payload.into())
}

impl Occasion<'_> {
    /// `None` unless one of `reactions` takes the message. Otherwise the run's key, if it has one.
    pub fn key_under(&self, reactions: &[Reaction]) -> Option<Result<Option<String>>> {
        let (reaction, key) = reactions
            .iter()
            .filter(|reaction| hears(reaction, self.signal, self.event))
            .find_map(|reaction| Some((reaction, key_for(reaction, &self.input).transpose()?)))?;
        (self.signal.via.is_none() || self.signal.via == reaction.subject).then_some(key)
    }

    pub fn request(&self, target: &Id, as_agent: bool, key: Option<String>) -> Request {
        let name = self.event.unwrap_or(&self.signal.subject);
        Request {
            target: target.clone(),
            as_agent,
            goal: self.goal.clone(),
            input: self.input.clone(),
            key,
            cause: Some(Cause::new(name, self.signal.chain)),
            ..Request::default()
        }
    }
}

impl Engine {
    /// Starts the runs for a message from outside the prefix. That takes effect when this is called.
    pub fn hear(
        &self,
        mut signal: Signal,
        payload: String,
    ) -> impl Future<Output = Result<()>> + use<> {
        let is_kept = signal.receipt.is_some();
        // A cluster may try twice.
        if !is_kept && self.0.cluster.get().is_some() {
            signal.receipt = Some(Digest::of([uuid::Uuid::now_v7()]));
        }
        self.transact(move |core| {
            core.check_queue()?;
            // It was on its way when a reload removed the subject, and must stay in its stream.
            let is_wanted = core.lattice.subjects.iter().any(|it| it.matches(&signal.subject));
            if !is_wanted && is_kept {
                return Err(Code::Unavailable.because("nothing reacts to the subject any more"));
            }
            core.react(&signal, &payload).map(drop)
        })
    }

    /// Starts the runs for a lifecycle message that a cluster has passed on.
    pub async fn overhear(&self, signal: Signal, payload: String) -> Result<()> {
        let _turn = self.turn_in(signal.chain).await;
        self.transact(|core| {
            core.check_queue().and_then(|()| core.react(&signal, &payload)).map(drop)
        })
        .await
    }

    pub fn heard_until(&self, subject: &Subject) -> Result<Option<Millis>> {
        let heard: Heard = self.lock().journal.meta(HEARD)?.unwrap_or_default();
        Ok(heard.get(subject.as_str()).copied())
    }

    pub async fn note_heard(&self, subject: &Subject, until: Millis) -> Result<()> {
        self.locally(|core| {
            let mut heard: Heard = core.journal.meta(HEARD)?.unwrap_or_default();
            heard.retain(|known, _| core.lattice.subjects.iter().any(|it| it.as_str() == known));
            heard.insert(subject.as_str().to_owned(), until);
            core.journal.set_meta(HEARD, &heard)
        })
        .await
    }

    /// The subjects outside the prefix that something reacts to, as the files change.
    pub fn outside_subjects(&self) -> tokio::sync::watch::Receiver<Vec<Subject>> {
        self.0.outside_subjects.subscribe()
    }

    pub(super) fn adopt_subjects(&self, lattice: &Lattice) {
        let mut outside = Vec::new();
        for subject in lattice.subjects.iter().filter(|_| self.is_daemon()) {
            let shown = subject.as_str();
            if let Some(fix) = subject.misses(self.prefix()) {
                tracing::warn!("no message on `{shown}` can be reacted to; {fix}");
            } else if subject.below(self.prefix()).is_none() {
                outside.push(subject.clone());
                if !self.has_nats() {
                    tracing::warn!("nothing can arrive on `{shown}` without --nats");
                }
            }
        }
        self.0.outside_subjects.send_replace(outside);
    }
}

impl Core {
    /// Has one of Lattice's own messages reacted to: in this batch or, in a cluster, as an event is.
    pub(super) fn overhear(&mut self, message: &Message, chain: Chain) -> Result<()> {
        let subject = format!("{}.{}", self.engine().prefix(), message.subject);
        if !self.overheard_subjects().any(|wanted| wanted.matches(&subject)) {
            return Ok(());
        }
        if self.member.is_some() {
            let subject = format!("{OVERHEARD}{}", message.subject);
            return self.publish(Message { subject, chain: Some(chain), ..message.clone() });
        }
        let signal = Signal { subject, via: None, chain, receipt: None };
        self.overheard.push_back((signal, message.payload.clone()));
        Ok(())
    }

    /// Starts one run for each target that reacts, and for each holder of each skill that does.
    pub(super) fn react(&mut self, signal: &Signal, payload: &str) -> Result<Vec<RunId>> {
        let (lattice, engine) = (self.lattice.clone(), self.engine());
        let below = signal.subject.strip_prefix(engine.prefix());
        let event = below.and_then(|below| below.strip_prefix(".event."));
        let any_hears =
            |all: &[Reaction]| all.iter().any(|reaction| hears(reaction, signal, event));
        let reactors: Vec<_> = lattice.reactors().filter(|(.., all)| any_hears(all)).collect();
        let skills: Vec<_> =
            lattice.skills.values().filter(|skill| any_hears(&skill.reacts_to)).collect();
        let mut started = Vec::new();
        if reactors.is_empty() && skills.is_empty() {
            return Ok(started);
        }
        let input = read_payload(payload);
        let goal = input["goal"].as_str().or(input.as_str()).unwrap_or(payload);
        let goal = if goal.trim().is_empty() { event.unwrap_or(&signal.subject) } else { goal };
        let occasion = Occasion { signal, event, goal: goal.into(), input };
        let mut in_chain = self.journal.chain(signal.chain.root)?.len();
        for (target, as_agent, reactions) in reactors {
            let Some(key) = occasion.key_under(reactions) else { continue };
            let receipt = signal.receipt.map(|receipt| {
                Digest::of([receipt.bytes(), target.as_bytes(), &[as_agent.into()]])
            });
            let request = occasion.request(target, as_agent, key.clone().ok().flatten());
            started.push(match self.started_for(&request, receipt)? {
                Some(earlier) => earlier,
                None => {
                    let allowed =
                        join_chain(signal.chain, &mut in_chain, target).and(key.map(drop));
                    self.launch(request, receipt, allowed)?
                }
            });
        }
        for skill in skills {
            started.extend(self.activate(skill, &occasion, &mut in_chain)?);
        }
        Ok(started)
    }

    /// The run that this receipt, or the request's key, already stands for.
    pub(super) fn started_for(
        &self,
        request: &Request,
        receipt: Option<Digest>,
    ) -> Result<Option<RunId>> {
        let mut names = [receipt, name_of(request)].into_iter().flatten();
        names.find_map(|name| self.journal.named(name).transpose()).transpose()
    }

    /// Starts a run that no caller waits for. So one that cannot start is recorded as failed.
    pub(super) fn launch(
        &mut self,
        request: Request,
        receipt: Option<Digest>,
        allowed: Result<()>,
    ) -> Result<RunId> {
        let definition = allowed
            .and_then(|()| check_sizes(&request))
            .and_then(|()| self.definition(&request.target, request.as_agent))
            .and_then(|definition| {
                self.check_plugins(&definition)?;
                definition.workflow.check_input(&request.input).map(|()| definition)
            });
        let (name, definition, refusal) = match definition {
            Ok(definition) => (name_of(&request), definition, None),
            Err(failure) => (None, Arc::new(Definition::empty(&request.target)), Some(failure)),
        };
        let mut live = self.create(request, name, definition);
        receipt.into_iter().for_each(|receipt| live.feed(Input::Receive(receipt)));
        match refusal {
            Some(failure) => live.feed(Input::Stop(failure)),
            None => self.begin(&mut live),
        }
        let id = live.run.id;
        self.put_back(live).map(|()| id)
    }
}

/// `None` if `when` is false. Otherwise the run's key, if it has one.
fn key_for(reaction: &Reaction, input: &Value) -> Result<Option<Option<String>>> {
    if reaction.when.is_none() && reaction.key.is_none() {
        return Ok(Some(None));
    }
    let scope = minijinja::Value::from_pairs([("input", to_template_value(input))]);
    if let Some(when) = &reaction.when
        && !when.holds(&scope)?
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

/// Counts one more of the chain's `runs`, and refuses it past the limits.
pub(super) fn join_chain(chain: Chain, runs: &mut usize, target: &Id) -> Result<()> {
    *runs += 1;
    let passed = match () {
        () if chain.hops > limits::EVENT_HOPS => format!("{} hops", limits::EVENT_HOPS),
        () if *runs > limits::EVENT_RUNS => format!("{} runs", limits::EVENT_RUNS),
        () => return Ok(()),
    };
    Err(Code::EventLoop.because(format!(
        "the chain of events from {} passed the limit of {passed}, so `{target}` was not started",
        chain.root
    )))
}
