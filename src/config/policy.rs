//! Hooks and egress. They bind every run, and are always today's.

use super::diagnostic::Place;
use super::secrets::{Env, Setting};
use super::tools::{covers, tool_names};
use super::values::{Command, Duration, Id};
use crate::digest::Digest;
use crate::failure::{Code, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;
use std::sync::Arc;
use url::{Host, Url};

#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// In the order in which they are consulted.
    pub hooks: Vec<Arc<Hook>>,
    /// Of the hooks. A verdict holds for as long as this does.
    pub digest: Digest,
    pub egress: Arc<Egress>,
    /// Whether this machine can confine a shell. If not, each call needs approval.
    pub can_confine: bool,
    /// A file that may hold more of it cannot be read, so no call starts.
    pub is_incomplete: bool,
}

/// An entry of `hooks`: policy on calls.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Hook {
    /// Unique in the project.
    pub id: Id,
    /// A name for people.
    pub name: Option<String>,
    /// The reason, where its answer gives none.
    pub description: Option<String>,
    /// When it is consulted.
    pub on: Point,
    /// Only these tools. By default all.
    #[serde(default, deserialize_with = "tool_names")]
    #[schemars(with = "Vec<super::schema::ToolName>")]
    pub tools: Vec<Id>,
    /// Only these agents. By default all.
    #[serde(default)]
    pub agents: Vec<Id>,
    /// A fixed answer.
    pub action: Option<FixedAction>,
    /// Gets the call on standard input, and prints its answer.
    pub command: Option<Command>,
    /// More variables for the command.
    #[serde(default)]
    pub env: Env,
    /// Gets the call in a POST, and answers it.
    pub url: Option<Setting>,
    /// Sent to that address.
    #[serde(default)]
    pub headers: Env,
    /// The name of a Rust function that the running program has registered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin: Option<Id>,
    /// For the command or URL to answer or, with `action: ask`, for the person.
    pub timeout: Option<Duration>,
    #[serde(skip)]
    pub(super) place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Point {
    BeforeModel,
    AfterModel,
    BeforeTool,
    AfterTool,
    PlanReady,
}

impl Point {
    pub fn is_before(self) -> bool {
        matches!(self, Point::BeforeModel | Point::BeforeTool | Point::PlanReady)
    }

    pub fn is_for_tools(self) -> bool {
        matches!(self, Point::BeforeTool | Point::AfterTool)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FixedAction {
    Deny,
    Ask,
}

/// What a hook says of a call. In a test, a word alone is its `action`.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct HookAnswer {
    /// What becomes of the call.
    pub action: HookAction,
    /// Why.
    pub reason: Option<String>,
    /// What `replace` puts in.
    pub value: Option<serde_json::Value>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HookAction {
    Allow,
    Deny,
    Ask,
    Replace,
}

impl From<HookAction> for HookAnswer {
    fn from(action: HookAction) -> HookAnswer {
        HookAnswer { action, reason: None, value: None }
    }
}

impl Hook {
    /// `None` if a command, an address or a plugin is to be asked.
    pub fn fixed_answer(&self) -> Option<HookAnswer> {
        let asks = self.action == Some(FixedAction::Ask);
        let action = if asks { HookAction::Ask } else { HookAction::Deny };
        (self.command.is_none() && self.url.is_none() && self.plugin.is_none())
            .then(|| action.into())
    }

    pub fn binds(&self, agent: &str) -> bool {
        self.agents.is_empty() || self.agents.iter().any(|id| **id == *agent)
    }
}

impl Policy {
    pub fn hooks_for<'a>(
        &'a self,
        point: Point,
        agent: &'a str,
        tool: Option<&'a str>,
    ) -> impl Iterator<Item = &'a Arc<Hook>> {
        self.hooks.iter().filter(move |hook| {
            hook.on == point
                && hook.binds(agent)
                && (hook.tools.is_empty()
                    || hook.tools.iter().any(|name| tool.is_some_and(|tool| covers(name, tool))))
        })
    }
}

/// Where requests may go. A mode alone is its `mode`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Egress {
    /// A name for people.
    pub name: Option<String>,
    /// What it is for.
    pub description: Option<String>,
    /// Anywhere, to what `allow` lists, or to loopback only. By default `allowlist`.
    pub(super) mode: Option<EgressMode>,
    /// Origins, perhaps with a path or a leading `*.`.
    pub(super) allow: Vec<Setting>,
    #[serde(skip)]
    pub(super) place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EgressMode {
    /// Anywhere. `allow` then only opens private addresses to `http_fetch`.
    Open,
    Allowlist,
    /// Loopback only.
    Offline,
}

/// `OLLAMA_HOST=0.0.0.0` is usual, and leads to this machine too.
pub fn is_loopback(url: &Url) -> bool {
    url.domain() == Some("localhost")
        || address_in(url).is_some_and(|address| address.is_loopback() || address.is_unspecified())
}

/// The host, if it is written as an address.
pub fn address_in(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(IpAddr::from(address).to_canonical()),
        Host::Domain(_) => None,
    }
}

/// An entry of `allow`: an origin, perhaps with a path and a leading `*.`. With no scheme it is HTTPS.
pub(super) fn parse_entry(entry: &str) -> Option<(Url, bool)> {
    let (scheme, rest) = entry.trim().split_once("://").unwrap_or(("https", entry.trim()));
    let below = rest.strip_prefix("*.");
    let url = Url::parse(&format!("{scheme}://{}", below.unwrap_or(rest))).ok()?;
    let is_plain = matches!(url.scheme(), "http" | "https")
        && url.username().is_empty()
        && url.query().is_none();
    (is_plain && !url.as_str().contains('*')).then_some((url, below.is_some()))
}

impl Egress {
    pub fn is_open(&self) -> bool {
        self.mode.is_none_or(|mode| mode == EgressMode::Open)
    }

    pub fn lists(&self, url: &Url) -> bool {
        let mut entries = self.allow.iter().filter_map(|entry| parse_entry(&entry.expand().ok()?));
        entries.any(|(listed, below)| {
            let (host, listed_host) =
                (url.host_str().unwrap_or_default(), listed.host_str().unwrap_or_default());
            let path = url.path().strip_prefix(listed.path().trim_end_matches('/'));
            (url.scheme(), url.port()) == (listed.scheme(), listed.port())
                && if below {
                    host.strip_suffix(listed_host).is_some_and(|part| part.ends_with('.'))
                } else {
                    host == listed_host
                }
                && path.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        })
    }

    pub fn check(&self, url: &Url) -> Result<()> {
        let remedy = match self.mode {
            Some(EgressMode::Allowlist) if !self.lists(url) => "add it to `egress.allow`",
            Some(EgressMode::Offline) if !is_loopback(url) => "`egress.mode` is `offline`",
            _ => return Ok(()),
        };
        Err(Code::EgressDenied.because(format!(
            "no request may go to {}; {remedy}",
            url.origin().ascii_serialization()
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_admits_its_own_origin_and_path_and_no_lookalike() {
        let allow = ["https://api.example.test/v1", "*.docs.test", "http://127.0.0.1:8080"]
            .map(Setting::from)
            .into();
        let egress = Egress { mode: Some(EgressMode::Allowlist), allow, ..Egress::default() };
        for (url, allowed) in [
            ("https://API.example.test:443/v1/chat", true),
            ("https://a.b.docs.test/", true),
            ("http://127.0.0.1:8080/x", true),
            ("https://api.example.test/v10", false),
            ("https://api.example.test/v1/../admin", false),
            ("http://api.example.test/v1", false),
            ("https://api.example.test.other.test/v1", false),
            ("https://api.example.test@other.test/v1", false),
            ("https://notdocs.test/", false),
            ("http://127.0.0.1:8081/", false),
        ] {
            assert_eq!(egress.check(&url.parse().unwrap()).is_ok(), allowed, "{url}");
        }
    }

    #[test]
    fn offline_means_loopback_only() {
        let egress = Egress { mode: Some(EgressMode::Offline), ..Egress::default() };
        for (url, allowed) in [
            ("http://localhost:1", true),
            ("http://[::1]/", true),
            ("http://localhost.example.test", false),
        ] {
            assert_eq!(egress.check(&url.parse().unwrap()).is_ok(), allowed, "{url}");
        }
    }
}
