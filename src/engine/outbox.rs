//! The engine's side of NATS: sends the outbox, and trims the events that have been consumed.

use super::{Engine, Role, now};
use crate::bus::Nats;
use crate::config::Millis;
use crate::failure::Result;
use std::convert::Infallible;
use std::time::Duration;

const BATCH_BYTES: usize = 512 << 10;

impl Engine {
    pub async fn store_id(&self) -> Result<String> {
        self.locally(|core| core.journal.meta("id")).await.map(Option::unwrap_or_default)
    }

    /// Whether this store has been connected at `address` before.
    pub fn knows_nats(&self, address: &str) -> Result<bool> {
        Ok(self.lock().journal.meta::<String>("nats")?.as_deref() == Some(address))
    }

    pub fn nats_is_up(&self, address: &str) -> Result<()> {
        let mut core = self.lock();
        core.nats_since = Some(now());
        core.journal.set_meta("nats", &address)
    }

    pub fn nats_is_down(&self) {
        self.lock().nats_since = None;
    }

    /// At least once, and in order.
    pub async fn send_outbox(&self, nats: &Nats) -> anyhow::Result<Infallible> {
        loop {
            if !self.send_some(nats).await? {
                self.0.has_unsent.notified().await;
            }
        }
    }

    /// Whether there was anything to send.
    pub async fn send_some(&self, nats: &Nats) -> anyhow::Result<bool> {
        if !self.lock().has_role(|| Role::Clerk) {
            return Ok(false);
        }
        // A daemon that was frozen may learn here that it is the clerk no more.
        let unsent = self.transact(|core| match core.has_role(|| Role::Clerk) {
            true => core.journal.unsent(BATCH_BYTES),
            false => Ok(Vec::new()),
        });
        let (sequences, messages): (Vec<_>, Vec<_>) = unsent.await?.into_iter().unzip();
        let Some(last) = sequences.last() else { return Ok(false) };
        for message in messages.iter().filter(|message| !nats.fits(&message.payload)) {
            self.keep_payload(&message.id, &message.payload).await?;
        }
        nats.send(messages).await?;
        self.lock().note_sent(last + 1)?;
        Ok(true)
    }

    /// Removes what was already consumed `--retain` ago, so an event stays for one to two of those.
    pub async fn trim_events(&self, nats: &Nats) -> anyhow::Result<Infallible> {
        const MARK: &str = "events consumed";
        let retain = self.0.options.daemon.as_ref().map_or(0, |daemon| daemon.retain.0).max(10_000);
        loop {
            let mark: Option<(Millis, u64, String)> = self.lock().journal.meta(MARK)?;
            let due = mark.as_ref().map_or(0, |(at, ..)| at + retain);
            tokio::time::sleep(Duration::from_millis(due.saturating_sub(now()))).await;
            let (consumed, stream) = (nats.consumed("events").await?, nats.events_created().await?);
            if let Some((_, then, _)) =
                mark.filter(|(_, then, marked)| *then > 0 && *marked == stream)
            {
                nats.trim_events(then.min(consumed)).await?;
            }
            self.lock().journal.set_meta(MARK, &(now(), consumed, stream))?;
        }
    }
}
