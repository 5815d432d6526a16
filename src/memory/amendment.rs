//! The ways in which a memory changes. These are part of a cluster's stored format.

use super::Entry;
use crate::digest::Digest;
use crate::run::Mind;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Amendment {
    /// The entry gets its id when it is added.
    Remember {
        mark: Digest,
        mind: Mind,
        session: Option<Digest>,
        entry: Box<Entry>,
    },
    /// With no value, the block has its declared one again. `by` is the key of the call.
    Block {
        mind: Mind,
        home: Digest,
        label: String,
        value: Option<String>,
        by: Option<Digest>,
    },
    Consolidated {
        memory: Digest,
        until: Uuid,
    },
    /// With no entry, all of it.
    Forget {
        memory: Digest,
        entry: Option<Uuid>,
    },
}
