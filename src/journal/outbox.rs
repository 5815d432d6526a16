//! Messages for NATS. Each is written in the batch that holds its fact, and removed once it is sent.
//!
//! The messages of one batch share a value, under the number of the first: sled's cost is mostly per
//! key. Each is a line of JSON, which ends in the payload's length, and then the payload as it is.

use super::pages::decode;
use super::store::{Key, LARGEST_VALUE};
use super::{Journal, Space};
use crate::bus::Message;
use crate::failure::{Code, Result};

fn number_of(key: &[u8]) -> u64 {
    key[1..].first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

fn payload_key(id: &str) -> Key {
    Space::Payload.key(&[id.as_bytes(), b"\0"])
}

/// Takes the first message off `bytes`.
fn take_message(bytes: &mut &[u8]) -> Result<(u64, Message)> {
    let damaged = || Code::StoreFailed.because("an unsent message in the store is damaged");
    let end = bytes.iter().position(|&byte| byte == b'\n').ok_or_else(damaged)?;
    let (number, subject, id, chain, at, length) = decode("an unsent message", &bytes[..end])?;
    let (payload, rest) = bytes[end + 1..].split_at_checked(length).ok_or_else(damaged)?;
    let payload = String::from_utf8(payload.to_vec()).map_err(|_| damaged())?;
    *bytes = rest;
    Ok((number, Message { subject, id, payload, chain, at }))
}

impl Journal {
    /// A value holds fewer messages than bytes.
    pub(super) fn after_last_message(&self) -> Result<u64> {
        let all = Space::Outbox.key(&[])..vec![Space::Outbox as u8 + 1];
        let last = self.pages.scan_back(all)?.next().transpose()?;
        Ok(last.map_or(0, |(key, _)| number_of(&key) + LARGEST_VALUE as u64))
    }

    pub fn post(&mut self, message: &Message) {
        let (number, Message { subject, id, payload, chain, at }) = (self.next_message, message);
        if number >= self.first_unsent {
            let head = crate::text::json(&(number, subject, id, chain, at, payload.len()));
            let bytes = [head.as_bytes(), b"\n", payload.as_bytes()].concat();
            self.pages.append_long(&Space::Outbox.key(&[]), number, &bytes);
        }
        self.next_message += 1;
    }

    /// The oldest messages with their numbers: at least one if there is any, and about `bytes` in all.
    pub fn unsent(&self, bytes: usize) -> Result<Vec<(u64, Message)>> {
        let (mut unsent, mut total, prefix) = (Vec::new(), 0, Space::Outbox.key(&[]));
        for entry in self.pages.scan_long(&prefix, &self.outbox_start())? {
            let value = entry?.1;
            let mut rest = &value[..];
            while !rest.is_empty() {
                let (number, message) = take_message(&mut rest)?;
                unsent.extend((number >= self.first_unsent).then_some((number, message)));
            }
            total += value.len();
            if total >= bytes && !unsent.is_empty() {
                break;
            }
        }
        Ok(unsent)
    }

    /// A scan from here does not wade through what sled still has of deleted keys.
    fn outbox_start(&self) -> Key {
        Space::Outbox.key(&[&self.first_kept.to_be_bytes()])
    }

    /// Removes the messages before `unsent`, but for those that share a value with a later one.
    pub fn sent(&mut self, unsent: u64) -> Result<()> {
        self.first_unsent = self.first_unsent.max(unsent);
        let (mut keys, mut next) = (Vec::new(), self.next_message);
        for entry in self.pages.scan_from(&Space::Outbox.key(&[]), &self.outbox_start())? {
            let key = entry?.0;
            if number_of(&key) >= self.first_unsent {
                next = number_of(&key);
                break;
            }
            keys.push(key.to_vec());
        }
        let Some(last) = keys.last().map(|key| number_of(key)) else { return Ok(()) };
        self.first_kept = last;
        if next > self.first_unsent && !self.ends_before(last, self.first_unsent)? {
            keys.retain(|key| number_of(key) < last);
        }
        keys.into_iter().for_each(|key| self.pages.delete(key));
        Ok(())
    }

    fn ends_before(&self, value: u64, unsent: u64) -> Result<bool> {
        let bytes = self.pages.get_long(&Space::Outbox.key(&[&value.to_be_bytes()]))?;
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            if take_message(&mut rest)?.0 >= unsent {
                return Ok(false);
            }
        }
        Ok(true)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_that_share_a_value_are_sent_once_and_in_order_and_then_leave_it() {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::open(folder.path()).unwrap();
        let payloads = ["a\nb".into(), "é".repeat(40_000), String::new(), "last".to_owned()];
        for payload in payloads.clone() {
            journal.post(&Message {
                subject: "s".into(),
                id: "i".into(),
                payload,
                chain: None,
                at: 0,
            });
        }
        for sent in 0..=payloads.len() {
            journal.sent(sent as u64).unwrap();
            let left = journal.unsent(usize::MAX).unwrap().into_iter().map(|(_, it)| it.payload);
            assert!(left.eq(payloads[sent..].iter().cloned()));
        }
        assert_eq!(journal.pages.scan(&Space::Outbox.key(&[])).unwrap().count(), 0);
    }
}
