//! Content hashes.

use serde::{Deserialize, Serialize};
use std::fmt;
use uuid::Uuid;

/// The first 128 bits of a BLAKE3 hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "uuid::serde::simple")] Uuid);

impl Digest {
    /// Hashes each part with its length, so that no two lists of parts run together.
    pub fn of<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Digest {
        let mut hasher = blake3::Hasher::new();
        for part in parts {
            hasher.update(&(part.as_ref().len() as u64).to_le_bytes()).update(part.as_ref());
        }
        let mut bytes = [0; 16];
        hasher.finalize_xof().fill(&mut bytes);
        Digest(Uuid::from_bytes(bytes))
    }

    pub fn as_uuid(self) -> Uuid {
        self.0
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.simple().fmt(f)
    }
}

impl From<u128> for Digest {
    fn from(bits: u128) -> Digest {
        Digest(Uuid::from_u128(bits))
    }
}
