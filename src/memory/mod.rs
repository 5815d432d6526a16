//! What an agent carries from run to run: sessions, the daily log, core blocks and recall by meaning.
//!
//! One entry is written for each step, in the commit that ends it. The log is the entries by date, a
//! session is some of them in order, and recall searches their vectors.

mod amendment;
mod blocks;
mod embedder;
mod index;
#[cfg(feature = "embedder")]
mod local;
mod log;
#[cfg(feature = "embedder")]
mod minilm;
mod passages;

pub use amendment::Amendment;
pub use embedder::Embedder;
pub use index::{Index, Vector};
pub use log::{Entry, Keeper, entry_id, listed};
pub use passages::query;

use crate::digest::Digest;
use crate::run::Mind;

/// Names an agent's memory in one scope. The blocks that agents share are kept by no agent.
pub fn digest(agent: &str, scope: &str) -> Digest {
    Digest::of(["memory", agent, scope])
}

impl Mind {
    pub fn digest(&self) -> Digest {
        digest(&self.agent, &self.scope)
    }
}
