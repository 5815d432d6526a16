//! Messages for NATS. Each is written in the batch that holds its fact, and removed once it is sent.

use super::pages::decode;
use super::{Journal, Space};
use crate::bus::Message;
use crate::failure::Result;
use crate::text;

fn sequence(key: &[u8]) -> u64 {
    key[1..].first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

fn message_key(sequence: u64) -> Vec<u8> {
    Space::Outbox.key(&[&sequence.to_be_bytes()])
}

fn payload_key(id: &str) -> Vec<u8> {
    Space::Payload.key(&[id.as_bytes(), b"\0"])
}

impl Journal {
    pub(super) fn after_last_message(&self) -> Result<u64> {
        let last = self
            .pages
            .scan_back(Space::Outbox.key(&[])..vec![Space::Outbox as u8 + 1])?
            .next()
            .transpose()?;
        Ok(last.map_or(0, |(key, _)| sequence(&key) + 1))
    }

    pub fn post(&mut self, message: &Message) {
        if self.next_message >= self.first_unsent {
            self.pages.put_long(&message_key(self.next_message), text::json(message).as_bytes());
        }
        self.next_message += 1;
    }

    /// The oldest messages with their sequences: at least one if there is any, and about `bytes` in all.
    pub fn unsent(&self, bytes: usize) -> Result<Vec<(u64, Message)>> {
        let (mut unsent, mut total, prefix) = (Vec::new(), 0, Space::Outbox.key(&[]));
        for entry in self.pages.scan_long(&prefix, &message_key(self.first_unsent))? {
            let (key, value) = entry?;
            unsent.push((sequence(&key), decode("an unsent message", &value)?));
            total += value.len();
            if total >= bytes {
                break;
            }
        }
        Ok(unsent)
    }

    /// Removes the messages before `unsent`.
    pub fn sent(&mut self, unsent: u64) -> Result<()> {
        let first = message_key(self.first_unsent);
        let keys = self.pages.scan_from(&Space::Outbox.key(&[]), &first)?.map(|entry| Ok(entry?.0));
        let is_sent =
            |key: &Result<sled::IVec>| key.as_ref().map_or(true, |key| sequence(key) < unsent);
        for key in keys.take_while(is_sent).collect::<Result<Vec<_>>>()? {
            self.pages.delete(key.to_vec());
        }
        self.first_unsent = self.first_unsent.max(unsent);
        Ok(())
    }

    pub fn keep_payload(&mut self, id: &str, payload: &str) {
        self.pages.put_long(&payload_key(id), payload.as_bytes());
    }

    pub fn payload(&self, id: &str) -> Result<Option<String>> {
        let bytes = self.pages.get_long(&payload_key(id))?;
        Ok(String::from_utf8(bytes).ok().filter(|payload| !payload.is_empty()))
    }

    pub fn forget_payload(&mut self, id: &str) -> Result<()> {
        self.pages.delete_long(&payload_key(id))
    }
}
