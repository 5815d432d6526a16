//! Where providers differ in ways that both `check` and the adapters must know.

use super::secrets::Secrets;
use super::sections::{Protocol, Provider};
use url::Url;

/// Of OpenAI's protocol.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Openai,
    Mistral,
    Openrouter,
    Other,
}

impl Dialect {
    /// The name counts too, so that a preset keeps its ways behind a gateway. Not so `openai`, whose
    /// address variable is how people reach other servers.
    pub fn of(provider: &str, url: &Url) -> Dialect {
        let host = format!(".{}", url.domain().unwrap_or_default());
        match provider {
            _ if host.ends_with(".openai.com") || host.ends_with(".openai.azure.com") => {
                Dialect::Openai
            }
            _ if provider == "mistral" || host.ends_with(".mistral.ai") => Dialect::Mistral,
            _ if provider == "openrouter" || host.ends_with(".openrouter.ai") => {
                Dialect::Openrouter
            }
            _ => Dialect::Other,
        }
    }
}

impl Protocol {
    /// The numeric sampling settings that it has no place for.
    pub fn lacks(self, dialect: Dialect) -> &'static [&'static str] {
        match (self, dialect) {
            (Protocol::Anthropic, _) => &["min_p", "frequency_penalty", "presence_penalty"],
            (Protocol::Openai, Dialect::Openai) => &["top_k", "min_p"],
            (Protocol::Gemini, _) | (Protocol::Openai, Dialect::Mistral) => &["min_p"],
            (Protocol::Openai | Protocol::Ollama, _) => &[],
        }
    }
}

impl Provider {
    pub(super) fn lacks(&self, name: &str, secrets: &Secrets) -> &'static [&'static str] {
        let url = secrets.reveal("base_url", &self.base_url).ok().and_then(|url| url.parse().ok());
        let dialect = url.map_or(Dialect::Other, |url| Dialect::of(name, &url));
        self.kind.map_or(&[], |protocol| protocol.lacks(dialect))
    }
}
