//! What triggers keep: receipts that belong to no run, unsent webhooks, and skills under way.

use super::pages::decode;
use super::store::Key;
use super::{Journal, Space};
use crate::config::{EventName, Id, Millis};
use crate::digest::Digest;
use crate::failure::{Failure, Result};
use crate::run::Chain;
use crate::text;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

/// An event on its way to one webhook.
#[derive(Serialize, Deserialize)]
pub struct Delivery {
    pub webhook: Id,
    /// The same on each attempt.
    pub id: String,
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

/// A skill whose holders have not all ended.
#[derive(Serialize, Deserialize)]
pub struct Gathering {
    pub emits: Vec<EventName>,
    pub holders: Vec<Id>,
    pub pending: Vec<Id>,
}

/// A holder's output and error.
pub type Contribution = (Value, Option<Failure>);

fn gathering_key(activation: Digest, holder: &str) -> Key {
    Space::Gathering.key(&[activation.bytes(), holder.as_bytes(), b"\0"])
}

impl Journal {
    /// Whether `receipt` is new. From now on it is not.
    pub fn note_receipt(&mut self, receipt: Digest) -> Result<bool> {
        let key = Space::Receipt.key(&[receipt.bytes()]);
        let is_new = self.pages.get(&key)?.is_none();
        if is_new {
            self.pages.put(key, []);
        }
        Ok(is_new)
    }

    pub fn forget_receipt(&mut self, receipt: Digest) {
        self.pages.delete(Space::Receipt.key(&[receipt.bytes()]));
    }

    pub fn add_delivery(&mut self, delivery: &Delivery) {
        self.pages.put_long(&delivery.key(), text::json(delivery).as_bytes());
    }

    pub fn remove_delivery(&mut self, delivery: &Delivery) -> Result<()> {
        self.pages.delete_long(&delivery.key())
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

    pub fn gathering(&self, activation: Digest) -> Result<Option<Gathering>> {
        self.pages.read("a skill under way", &gathering_key(activation, ""))
    }

    pub fn set_gathering(&mut self, activation: Digest, gathering: &Gathering) -> Result<()> {
        self.pages.write(&gathering_key(activation, ""), gathering)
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
        self.pages.delete_long(&Space::Gathering.key(&[activation.bytes()]))?;
        Ok(gathered)
    }
}
