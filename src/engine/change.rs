//! All that is stored besides runs. A single daemon applies a change at once. A cluster appends it
//! to its journal, and every daemon applies it from there.

use super::schedules::Progress;
use super::{Core, now};
use crate::bus::Message;
use crate::config::{Id, Millis};
use crate::digest::Digest;
use crate::failure::Result;
use crate::journal::{Chore, Clock, Delivery, Kept};
use crate::memory::Amendment;
use crate::run::RunId;
use serde::{Deserialize, Serialize};

/// These are part of a cluster's stored format.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Change {
    /// A message that no run's record causes.
    Posted(Message),
    /// Known until then.
    Receipt(Digest, Millis),
    /// The receipt of a fire that found its run.
    Named(Digest, RunId),
    /// What is sent by reference, until then.
    Payload(String, String, Millis),
    /// An event that a run may wait for, and its payload.
    Heard(Kept, String),
    /// Where an event is on its way to a webhook. Its receipt is known until then.
    Delivery {
        receipt: Digest,
        until: Millis,
        is_new: bool,
        next: Option<Delivery>,
    },
    Schedule(Id, Option<Progress>),
    Memory(Amendment),
}

impl Core {
    pub(super) fn change(&mut self, change: Change) -> Result<()> {
        self.check_ownership()?;
        if self.member.is_some() { self.propose_change(change) } else { self.apply(change, None) }
    }

    /// `place` is the time and sequence of the change in a cluster's journal.
    pub(super) fn apply(&mut self, change: Change, place: Option<(Millis, u64)>) -> Result<()> {
        match change {
            Change::Posted(message) => self.publish(message)?,
            Change::Receipt(receipt, until) => self.note_receipt(receipt, until)?,
            Change::Named(name, run) => self.journal.name(name, run),
            Change::Payload(id, payload, until) => {
                self.journal.keep_payload(&id, &payload);
                self.schedule(Clock::Timer, until, Chore::Payload(id));
            }
            Change::Heard(kept, payload) => self.keep_event(kept, &payload)?,
            Change::Delivery { receipt, until, next, .. } => {
                self.note_receipt(receipt, until)?;
                self.journal.set_delivery(receipt, next.as_ref())?;
                next.into_iter().for_each(|next| self.call_courier(next.webhook));
            }
            Change::Schedule(id, progress) => self.journal.set_schedule(&id, progress.as_ref())?,
            Change::Memory(amendment) => self.amend(amendment, place)?,
        }
        Ok(())
    }

    /// For `--retain`, and at least a week: senders of webhooks try again for about three days.
    pub(super) fn receipts_last_until(&self) -> Millis {
        now() + self.retain().max(7 * 86_400_000)
    }

    pub(super) fn note_receipt(&mut self, receipt: Digest, until: Millis) -> Result<()> {
        if !self.journal.has_receipt(receipt)? {
            self.journal.note_receipt(receipt);
            self.schedule(Clock::Timer, until, Chore::Receipt(receipt));
        }
        Ok(())
    }
}
