//! What triggers keep: receipts that belong to no run, unsent webhooks, and skills under way.

use super::pages::decode;
use super::store::Key;
use super::{Journal, Space};
use crate::config::{EventName, Id, Millis};
use crate::digest::Digest;
use crate::failure::{Failure, Result};
use crate::run::Chain;
use crate::text;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use uuid::Uuid;

/// An event on its way to one webhook.
#[derive(Clone, Serialize, Deserialize)]
pub struct Delivery {
    pub webhook: Id,
    /// Names the event at this webhook, on every attempt.
    pub receipt: Digest,
    pub event: EventName,
    pub chain: Chain,
    pub body: String,
    pub failures: usize,
    pub due: Millis,
    /// Orders those that are due together.
    pub order: Uuid,
}

impl Delivery {
    fn key(&self) -> Key {
        let (webhook, due) = (self.webhook.as_bytes(), self.due.to_be_bytes());
        Space::Delivery.key(&[webhook, b"\0", &due, self.order.as_bytes()])
    }
}

/// A holder's output and error.
pub type Contribution = (Value, Option<Failure>);

fn gathering_key(activation: Digest, holder: &str) -> Key {
    Space::Gathering.key(&[activation.bytes(), holder.as_bytes(), b"\0"])
}

impl Journal {
    pub fn has_receipt(&self, receipt: Digest) -> Result<bool> {
        Ok(self.pages.get(&Space::Receipt.key(&[receipt.bytes()]))?.is_some())
    }

    pub fn note_receipt(&mut self, receipt: Digest) {
        self.pages.put(Space::Receipt.key(&[receipt.bytes()]), []);
    }

    pub fn forget_receipt(&mut self, receipt: Digest) {
        self.pages.delete(Space::Receipt.key(&[receipt.bytes()]));
    }

    /// Puts `next` in the place of what was under way with this receipt.
    pub fn set_delivery(&mut self, receipt: Digest, next: Option<&Delivery>) -> Result<()> {
        let pointer = Space::Underway.key(&[receipt.bytes()]);
        if let Some(before) = self.pages.get(&pointer)? {
            self.pages.delete_long(&before)?;
            self.pages.delete(pointer.clone());
        }
        if let Some(next) = next {
            self.pages.put_long(&next.key(), text::json(next).as_bytes());
            self.pages.put(pointer, next.key());
        }
        Ok(())
    }

    /// The one that is due first.
    pub fn next_delivery(&self, webhook: &str) -> Result<Option<Delivery>> {
        self.first_delivery(&[webhook.as_bytes(), b"\0"], &[webhook.as_bytes(), b"\0"])
    }

    fn first_delivery(&self, prefix: &[&[u8]], from: &[&[u8]]) -> Result<Option<Delivery>> {
        let (prefix, from) = (Space::Delivery.key(prefix), Space::Delivery.key(from));
        let first = self.pages.scan_long(&prefix, &from)?.next();
        first.map(|entry| decode("an unsent webhook", &entry?.1)).transpose()
    }

    /// The webhooks that have deliveries waiting.
    pub fn awaited_webhooks(&self) -> Result<Vec<Id>> {
        let mut names: Vec<Id> = Vec::new();
        loop {
            let last = names.last().map_or(&[][..], |name| name.as_bytes());
            match self.first_delivery(&[], &[last, b"\x01"])? {
                Some(delivery) => names.push(delivery.webhook),
                None => return Ok(names),
            }
        }
    }

    /// How far each schedule has been followed.
    pub fn schedules<T: DeserializeOwned>(&self) -> Result<BTreeMap<Id, T>> {
        let prefix = Space::Schedule.key(&[]);
        self.pages
            .scan_long(&prefix, &prefix)?
            .map(|entry| decode("a schedule", &entry?.1))
            .collect()
    }

    pub fn set_schedule(&mut self, id: &Id, progress: Option<&impl Serialize>) -> Result<()> {
        let key = Space::Schedule.key(&[id.as_bytes(), b"\0"]);
        match progress {
            Some(progress) => self.pages.write(&key, &(id, progress)),
            None => self.pages.delete_long(&key),
        }
    }

    pub fn forget_gathering(&mut self, activation: Digest) -> Result<()> {
        self.pages.delete_long(&Space::Gathering.key(&[activation.bytes()]))
    }

    /// The holders that have not ended, while there are any.
    pub fn gathering(&self, activation: Digest) -> Result<Option<Vec<Id>>> {
        self.pages.read("a skill under way", &gathering_key(activation, ""))
    }

    pub fn set_gathering(&mut self, activation: Digest, pending: &[Id]) -> Result<()> {
        self.pages.write(&gathering_key(activation, ""), &pending)
    }

    pub fn contribute(
        &mut self,
        activation: Digest,
        holder: &Id,
        what: &Contribution,
    ) -> Result<()> {
        self.pages.write(&gathering_key(activation, holder), what)
    }

    /// Removes the gathering, and gives what each of `holders` brought to it.
    pub fn take_gathered(
        &mut self,
        activation: Digest,
        holders: &[Id],
    ) -> Result<Vec<Contribution>> {
        let read = |holder: &Id| {
            let found = self.pages.read("a holder's output", &gathering_key(activation, holder));
            found.map(Option::unwrap_or_default)
        };
        let gathered = holders.iter().map(read).collect::<Result<_>>()?;
        self.forget_gathering(activation).map(|()| gathered)
    }
}
