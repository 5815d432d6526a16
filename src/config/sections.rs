//! The entries of `workflows:`, `providers:`, `tools:` and `web_search:`.

use super::agent::Reaction;
use super::diagnostic::Place;
use super::secrets::{Env, Setting};
use super::template::Template;
use super::values::{Command, Duration, EventName, Id, Schema};
use serde::{Deserialize, Serialize};
use std::num::NonZeroU32;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Workflow {
    pub id: Id,
    pub name: Option<String>,
    pub description: Option<String>,
    pub entry_point: Option<Id>,
    pub agents: Vec<Id>,
    pub htn_methods_file: Option<String>,
    pub reacts_to: Vec<Reaction>,
    pub emits: Vec<EventName>,
    pub output: Option<Template>,
    pub budget: Budget,
    pub timeout: Option<Duration>,
    /// More are queued in the store.
    pub max_concurrent_runs: NonZeroU32,
    /// How long after its last activity firing the same goal goes on with a run.
    pub resume_within: Duration,
    /// By default the daemon's `--retain`.
    pub retain: Option<Duration>,
    #[serde(skip)]
    pub(super) place: Place,
}

impl Default for Workflow {
    fn default() -> Workflow {
        Workflow {
            id: Id::default(),
            name: None,
            description: None,
            entry_point: None,
            agents: Vec::new(),
            htn_methods_file: None,
            reacts_to: Vec::new(),
            emits: Vec::new(),
            output: None,
            budget: Budget::default(),
            timeout: None,
            max_concurrent_runs: const { NonZeroU32::new(1000).unwrap() },
            resume_within: Duration(24 * 3_600_000),
            retain: None,
            place: Place::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Budget {
    /// The default only stops a runaway.
    pub tokens: u64,
    pub model_calls: Option<u64>,
}

impl Default for Budget {
    fn default() -> Budget {
        Budget { tokens: 5_000_000, model_calls: None }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Provider {
    pub name: Option<String>,
    pub description: Option<String>,
    /// Always present once loaded.
    pub kind: Option<Protocol>,
    pub base_url: Setting,
    pub api_key: Option<Setting>,
    pub max_concurrency: Option<NonZeroU32>,
    #[serde(skip)]
    pub(super) place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    Ollama,
    Openai,
}

impl Provider {
    pub(super) const BUILT_IN: [&str; 2] = ["ollama", "openai"];

    pub(super) fn built_in(name: &str) -> Option<Provider> {
        let (kind, base_url, api_key) = match name {
            "ollama" => (Protocol::Ollama, "${OLLAMA_HOST:-http://127.0.0.1:11434}", None),
            "openai" => (
                Protocol::Openai,
                "${OPENAI_BASE_URL:-https://api.openai.com/v1}",
                Some("${OPENAI_API_KEY}"),
            ),
            _ => return None,
        };
        let (base_url, api_key) = (base_url.into(), api_key.map(Setting::from));
        Some(Provider { kind: Some(kind), base_url, api_key, ..Provider::default() })
    }

    pub fn max_concurrency(&self) -> usize {
        let default = if self.kind == Some(Protocol::Ollama) { 4 } else { 64 };
        self.max_concurrency.map_or(default, NonZeroU32::get) as usize
    }

    pub(super) fn settings(&self) -> impl Iterator<Item = (&str, &Setting)> {
        [("base_url", &self.base_url)]
            .into_iter()
            .chain(self.api_key.iter().map(|key| ("api_key", key)))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tool {
    pub id: Id,
    pub name: Option<String>,
    pub description: Option<String>,
    pub parameters: Option<Schema>,
    pub command: Command,
    #[serde(default)]
    pub env: Env,
    #[serde(default)]
    pub idempotent: bool,
    #[serde(skip)]
    pub(super) place: Place,
}

/// The id of the built-in tool that [`WebSearch`] configures.
pub const WEB_SEARCH: &str = "web_search";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WebSearch {
    pub name: Option<String>,
    pub description: Option<String>,
    pub provider: SearchProvider,
    pub base_url: Option<Setting>,
    pub api_key: Option<Setting>,
    #[serde(skip)]
    pub(super) place: Place,
}

impl WebSearch {
    pub(super) fn settings(&self) -> impl Iterator<Item = (&str, &Setting)> {
        let settings = [("base_url", &self.base_url), ("api_key", &self.api_key)];
        settings.into_iter().filter_map(|(name, setting)| Some((name, setting.as_ref()?)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SearchProvider {
    Searxng,
    Tavily,
    Brave,
}

/// What a task needs of its worker, besides `tools`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Requires {
    pub tools: Vec<String>,
    pub capabilities: Vec<String>,
    pub provider: Option<String>,
}
