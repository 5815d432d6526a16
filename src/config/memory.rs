//! An agent's `memory:`.

use super::secrets::Setting;
use super::template::Template;
use super::values::{Duration, Id, Switched};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::num::NonZeroU32;

/// What an agent remembers.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Memory {
    /// Each value has a memory of its own.
    pub scope: Option<Template>,
    /// Runs with the same value continue one conversation.
    pub session: Option<Template>,
    /// Text that is in every system prompt, and that the model can edit.
    pub core: Core,
    /// Search by meaning in what it has done.
    pub recall: Recall,
    /// By default all-MiniLM-L6-v2, in the process.
    pub embedder: Option<ModelName>,
    /// How long after a new entry its lasting facts are moved into the blocks.
    pub consolidate: Option<Duration>,
}

impl Switched for Memory {}

/// A model at a provider.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelName {
    /// A built-in or declared provider.
    pub provider: Id,
    /// As the provider names it.
    pub model: Setting,
}

/// An agent's core memory.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Core {
    /// By default `persona`, `human` and `project`.
    pub blocks: Vec<Block>,
}

impl Default for Core {
    fn default() -> Core {
        let block = |(label, description): (&str, &str)| Block {
            label: Id::known(label),
            description: Some(description.to_owned()),
            value: String::new(),
            limit: usual_limit(),
            shared: false,
        };
        let blocks = [
            ("persona", "Who you are"),
            ("human", "The person that you work for"),
            ("project", "The work at hand"),
        ];
        Core { blocks: blocks.map(block).into() }
    }
}

/// A block of core memory.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Block {
    /// Its name.
    pub label: Id,
    /// What belongs in it.
    pub description: Option<String>,
    /// What it holds until it is first edited.
    #[serde(default)]
    pub value: String,
    /// In characters.
    #[serde(default = "usual_limit")]
    pub limit: NonZeroU32,
    /// Every agent that shares this label, in the same scope, has the same block.
    #[serde(default)]
    pub shared: bool,
}

fn usual_limit() -> NonZeroU32 {
    const { NonZeroU32::new(2_000).unwrap() }
}

/// Search by meaning.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Recall {
    /// What bears on a step's message is put in its prompt, unasked.
    pub passive_inject: bool,
    /// The most entries that a search gives.
    pub top_k: NonZeroU32,
    /// The least cosine similarity. With all-MiniLM-L6-v2, unrelated texts score about 0.05.
    pub min_score: f64,
}

impl Default for Recall {
    fn default() -> Recall {
        Recall {
            passive_inject: true,
            top_k: const { NonZeroU32::new(5).unwrap() },
            min_score: 0.15,
        }
    }
}
