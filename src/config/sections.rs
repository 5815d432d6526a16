//! The entries of `workflows:` and `providers:`.

use super::agent::Reaction;
use super::diagnostic::Place;
use super::secrets::Setting;
use super::template::Template;
use super::values::{Duration, EventName, Id};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::num::NonZeroU32;

/// An entry of `workflows`: a named part of the graph.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["id"]))]
pub struct Workflow {
    /// What is fired.
    pub id: Id,
    /// A name for people.
    pub name: Option<String>,
    /// What it is for.
    pub description: Option<String>,
    /// The node that a run starts at.
    pub entry_point: Option<Id>,
    /// Its nodes, if not everything downstream of `entry_point`, and its coordinators' workers.
    pub agents: Vec<Id>,
    /// Its coordinators' methods: a file, or a folder of them.
    pub htn_methods_file: Option<String>,
    /// The events that start a run.
    pub reacts_to: Vec<Reaction>,
    /// The events that it publishes, with its output, when it completes.
    pub emits: Vec<EventName>,
    /// A fire whose `input` does not fit is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_schema: Option<super::Schema>,
    /// The run's output, if not that of its final nodes. `deps` holds every node.
    pub output: Option<Template>,
    /// Covers every call of a run.
    pub budget: Budget,
    /// For one attempt at a run.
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

impl Workflow {
    /// No input is checked as one with no fields, so that the refusal names those that are missing.
    pub fn check_input(&self, input: &serde_json::Value) -> crate::failure::Result<()> {
        let Some(schema) = &self.input_schema else { return Ok(()) };
        let checked = schema.check(input).or_else(|faults| {
            if input.is_null() { schema.check(&serde_json::json!({})) } else { Err(faults) }
        });
        checked.map_err(|faults| {
            crate::failure::Code::BadRequest.because(format!(
                "the input does not fit the `input_schema` of `{}`: {faults}",
                self.id
            ))
        })
    }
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
            input_schema: None,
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

/// Limits on a run.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Budget {
    /// In and out. By default 5,000,000.
    tokens: Option<u64>,
    /// Retries included.
    pub model_calls: Option<u64>,
    /// In the currency of the providers' `prices`.
    pub cost: Option<f64>,
}

impl Budget {
    /// The default only stops a runaway.
    pub fn tokens(&self) -> u64 {
        self.tokens.unwrap_or(5_000_000)
    }

    pub fn is_declared(&self) -> bool {
        self.tokens.is_some() || self.model_calls.is_some() || self.cost.is_some()
    }
}

/// An entry of `providers`: an address that serves models.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Provider {
    /// A name for people.
    pub name: Option<String>,
    /// What it is for.
    pub description: Option<String>,
    /// Its protocol. A built-in provider has its own.
    pub kind: Option<Protocol>,
    /// Its address.
    pub base_url: Setting,
    /// Its key, usually as `${NAME}`.
    pub api_key: Option<Setting>,
    /// The name of a Rust function that the running program has registered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin: Option<Id>,
    /// Calls at once. By default 4 for Ollama, and otherwise 64.
    pub max_concurrency: Option<NonZeroU32>,
    /// By model.
    pub prices: BTreeMap<String, Price>,
    #[serde(skip)]
    pub(super) place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    Ollama,
    Openai,
    Anthropic,
    Gemini,
}

/// The price of a million tokens.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Price {
    /// Of those that are sent.
    pub input: f64,
    /// Of those that come back.
    pub output: f64,
}

impl Price {
    pub fn of(self, input_tokens: u64, output_tokens: u64) -> f64 {
        (input_tokens as f64 * self.input + output_tokens as f64 * self.output) / 1e6
    }
}

impl Provider {
    pub(super) const BUILT_IN: [&str; 6] =
        ["ollama", "openai", "anthropic", "gemini", "mistral", "openrouter"];

    pub(super) fn built_in(name: &str) -> Option<Provider> {
        let (kind, base_url, api_key) = match name {
            "ollama" => (Protocol::Ollama, "${OLLAMA_HOST:-http://127.0.0.1:11434}", None),
            "openai" => (
                Protocol::Openai,
                "${OPENAI_BASE_URL:-https://api.openai.com/v1}",
                Some("${OPENAI_API_KEY}"),
            ),
            "anthropic" => (
                Protocol::Anthropic,
                "${ANTHROPIC_BASE_URL:-https://api.anthropic.com}",
                Some("${ANTHROPIC_API_KEY}"),
            ),
            "gemini" => (
                Protocol::Gemini,
                "https://generativelanguage.googleapis.com",
                Some("${GEMINI_API_KEY}"),
            ),
            "mistral" => {
                (Protocol::Openai, "https://api.mistral.ai/v1", Some("${MISTRAL_API_KEY}"))
            }
            "openrouter" => {
                (Protocol::Openai, "https://openrouter.ai/api/v1", Some("${OPENROUTER_API_KEY}"))
            }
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

/// What a task needs of its worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Requires {
    /// Tools that it must hold.
    pub tools: Vec<String>,
    /// Capabilities that it must have.
    pub capabilities: Vec<String>,
    /// The provider that it must use.
    pub provider: Option<String>,
}
