//! Subjects. They are the same with or without a NATS server.

mod nats;
mod request;

pub use nats::{CLUSTER, Intake, Keeper, Lease, Nats, Refusal, Settings, Source, Sources, Work};

use crate::config::Millis;
use crate::digest::Digest;
use crate::run::Chain;
use serde::{Deserialize, Serialize};

pub const REJECTED: &str = "rejected";
/// In a cluster, before the subject of a lifecycle message that something reacts to.
pub const OVERHEARD: &str = "overheard.";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    /// Below the prefix.
    pub subject: String,
    /// The same each time that this message is sent.
    pub id: String,
    pub payload: String,
    /// Only on what may start runs.
    pub chain: Option<Chain>,
    pub at: Millis,
}

impl Message {
    pub fn event_name(&self) -> Option<&str> {
        self.subject.strip_prefix("event.")
    }
}

/// Names the event that is sent as the message `id`. `subject` has its prefix.
pub fn event_receipt(id: &str, subject: &str) -> Digest {
    Digest::of([header::EVENT_ID, id, subject])
}

pub mod header {
    pub const KEY: &str = "Lattice-Key";
    pub const ROOT: &str = "Lattice-Root";
    pub const HOPS: &str = "Lattice-Hops";
    /// Outlasts the two minutes for which JetStream remembers a `Nats-Msg-Id`.
    pub const EVENT_ID: &str = "Lattice-Event-Id";
    /// The HTTP path of a payload that is too large for a message.
    pub const REFERENCE: &str = "Lattice-Ref";
    pub const RUN: &str = "Lattice-Run";
    pub const IDEMPOTENCY_KEY: &str = "Lattice-Idempotency-Key";
    /// The bytes of a reply that comes in several messages.
    pub const SIZE: &str = "Lattice-Size";
    /// As NATS's own service framework reports a failure.
    pub const ERROR: &str = "Nats-Service-Error";
}

/// Where the API serves the payloads that were sent by reference.
pub const PAYLOADS_PATH: &str = "/v1/payloads/";
