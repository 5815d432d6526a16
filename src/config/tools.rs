//! The entries of `tools:`, `mcp_servers:` and `web_search:`, and the built-in tools.

use super::diagnostic::Place;
use super::secrets::{Env, Setting, named};
use super::values::{Command, Duration, Id, Schema, Switch, Switched};
use crate::text::excerpt;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use std::sync::LazyLock;

/// An entry of `tools`: something of your own that a model can call.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Tool {
    /// What agents name in `tools`.
    pub id: Id,
    /// A name for people.
    pub name: Option<String>,
    /// What the model is told.
    pub description: Option<String>,
    /// For the arguments. By default any object.
    pub parameters: Option<Schema>,
    /// Gets the arguments as JSON on standard input, and as `args` in its templates.
    pub command: Option<Command>,
    /// More variables for the command.
    #[serde(default)]
    pub env: Env,
    /// A request that carries the arguments.
    pub http: Option<Http>,
    /// A whole subject, which is not put under the prefix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nats: Option<String>,
    /// The name of a Rust function that the running program has registered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin: Option<Id>,
    /// Calling it twice does no harm.
    #[serde(default)]
    pub idempotent: bool,
    /// A person approves each call.
    #[serde(default)]
    pub approval: Switch<Approval>,
    #[serde(skip)]
    pub(super) place: Place,
}

/// A tool's request.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Http {
    /// Where it goes.
    pub url: Setting,
    /// `GET` puts the arguments in the query, and the others in a JSON body.
    #[serde(default)]
    pub method: HttpMethod,
    /// Sent with it.
    #[serde(default)]
    pub headers: Env,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum HttpMethod {
    #[serde(alias = "get")]
    Get,
    #[default]
    #[serde(alias = "post")]
    Post,
    #[serde(alias = "put")]
    Put,
    #[serde(alias = "patch")]
    Patch,
    #[serde(alias = "delete")]
    Delete,
}

/// A person's word.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Approval {
    /// Running out of time is a rejection.
    pub timeout: Option<Duration>,
}

impl Switched for Approval {}

/// An entry of `mcp_servers`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct McpServer {
    /// What agents name in `tools`.
    #[serde(alias = "id")]
    pub name: Id,
    /// What it is for.
    pub description: Option<String>,
    /// By default, `http` if there is a `url`.
    pub transport: Option<Transport>,
    /// The program that serves over stdio.
    pub command: Option<Setting>,
    /// Its arguments.
    pub args: Vec<Setting>,
    /// More variables for it.
    pub env: Env,
    /// The address of one that serves over HTTP.
    pub url: Option<Setting>,
    /// Sent to that address.
    pub headers: Env,
    #[serde(skip)]
    pub(super) place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    Stdio,
    Http,
}

/// What backs the `web_search` tool.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WebSearch {
    /// A name for people.
    pub name: Option<String>,
    /// What it is for.
    pub description: Option<String>,
    /// The search service.
    pub provider: SearchProvider,
    /// Its address, which SearXNG needs.
    pub base_url: Option<Setting>,
    /// Its key, which the others need.
    pub api_key: Option<Setting>,
    #[serde(skip)]
    pub(super) place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SearchProvider {
    Searxng,
    Tavily,
    Brave,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Builtin {
    ReadFile,
    ListDir,
    Glob,
    Grep,
    WriteFile,
    EditFile,
    Shell,
    HttpFetch,
    WebSearch,
    DelegateToAgent,
    EmitEvent,
    AskHuman,
    RecallSearch,
    RecallTimeframe,
    CoreMemoryAppend,
    CoreMemoryReplace,
    CoreMemorySet,
}

impl Tool {
    pub(super) fn settings(&self) -> impl Iterator<Item = (&str, &Setting)> {
        let http =
            self.http.iter().flat_map(|http| named(&http.headers).chain([("url", &http.url)]));
        named(&self.env).chain(http)
    }
}

impl McpServer {
    pub(super) fn settings(&self) -> impl Iterator<Item = (&str, &Setting)> {
        let words = self.command.iter().chain(&self.args).map(|word| ("args", word));
        named(&self.env)
            .chain(named(&self.headers))
            .chain(self.url.iter().map(|url| ("url", url)))
            .chain(words)
    }
}

impl WebSearch {
    pub(super) fn settings(&self) -> impl Iterator<Item = (&str, &Setting)> {
        let settings = [("base_url", &self.base_url), ("api_key", &self.api_key)];
        settings.into_iter().filter_map(|(name, setting)| Some((name, setting.as_ref()?)))
    }
}

/// What a model is told of a built-in tool.
#[derive(Deserialize)]
pub struct Manual {
    pub description: String,
    pub parameters: Schema,
}

impl Builtin {
    pub const ALL: [(&str, Builtin); 17] = [
        ("read_file", Builtin::ReadFile),
        ("list_dir", Builtin::ListDir),
        ("glob", Builtin::Glob),
        ("grep", Builtin::Grep),
        ("write_file", Builtin::WriteFile),
        ("edit_file", Builtin::EditFile),
        ("shell", Builtin::Shell),
        ("http_fetch", Builtin::HttpFetch),
        ("web_search", Builtin::WebSearch),
        ("delegate_to_agent", Builtin::DelegateToAgent),
        ("emit_event", Builtin::EmitEvent),
        ("ask_human", Builtin::AskHuman),
        ("recall_search", Builtin::RecallSearch),
        ("recall_timeframe", Builtin::RecallTimeframe),
        ("core_memory_append", Builtin::CoreMemoryAppend),
        ("core_memory_replace", Builtin::CoreMemoryReplace),
        ("core_memory_set", Builtin::CoreMemorySet),
    ];

    pub fn named(name: &str) -> Option<Builtin> {
        Builtin::ALL.iter().find(|(known, _)| *known == name).map(|(_, tool)| *tool)
    }

    pub fn name(self) -> &'static str {
        Builtin::ALL[self as usize].0
    }

    pub fn manual(self) -> &'static Manual {
        static MANUALS: LazyLock<IndexMap<Builtin, Manual>> = LazyLock::new(|| {
            serde_json::from_str(include_str!("builtin_tools.json"))
                .expect("the shipped manuals parse")
        });
        &MANUALS[&self]
    }

    /// These come with `memory:`.
    pub fn is_for_memory(self) -> bool {
        self.edits_memory() || matches!(self, Builtin::RecallSearch | Builtin::RecallTimeframe)
    }

    pub fn edits_memory(self) -> bool {
        matches!(
            self,
            Builtin::CoreMemoryAppend | Builtin::CoreMemoryReplace | Builtin::CoreMemorySet
        )
    }

    /// An edit of memory is: it commits with its result, or not at all.
    pub fn is_idempotent(self) -> bool {
        !matches!(
            self,
            Builtin::WriteFile | Builtin::EditFile | Builtin::Shell | Builtin::EmitEvent
        )
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Preset {
    Readonly,
    Readwrite,
    Full,
}

impl Preset {
    pub(super) fn tools(self) -> impl Iterator<Item = Id> {
        let last = match self {
            Preset::Readonly => Builtin::Grep,
            Preset::Readwrite => Builtin::EditFile,
            Preset::Full => Builtin::Shell,
        };
        Builtin::ALL[..=last as usize].iter().map(|(name, _)| Id::known(name))
    }
}

/// Whether `grant` names `tool`, or the MCP server that has it.
pub fn covers(grant: &str, tool: &str) -> bool {
    tool.strip_prefix(grant).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The tool, or the MCP server, that a grant refers to.
pub fn holder_of(grant: &str) -> &str {
    grant.split_once('.').map_or(grant, |(server, _)| server)
}

/// Ids, each perhaps followed by a dot and the name of one of an MCP server's tools.
pub(super) fn tool_names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Id>, D::Error> {
    #[derive(Deserialize)]
    #[serde(try_from = "String")]
    struct Name(Id);

    impl TryFrom<String> for Name {
        type Error = String;

        fn try_from(text: String) -> Result<Name, String> {
            let fault = || {
                format!(
                    "`{}` is not a tool's name\nwrite an id, or SERVER.TOOL; write several as [a, b]",
                    excerpt(&text, 60)
                )
            };
            Id::of_tool(&text).map(Name).ok_or_else(fault)
        }
    }
    Ok(Vec::<Name>::deserialize(deserializer)?.into_iter().map(|name| name.0).collect())
}

#[cfg(test)]
mod tests {
    use super::Builtin;

    #[test]
    fn each_built_in_has_its_own_name_and_a_manual() {
        for (name, tool) in Builtin::ALL {
            assert_eq!((tool.name(), serde_json::json!(tool).as_str()), (name, Some(name)));
            assert!(!tool.manual().description.is_empty());
        }
    }
}
