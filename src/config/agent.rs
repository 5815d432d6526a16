//! An entry of `agents:`, and which of its keys apply to which kind of agent.

use super::coordination::{Coordination, Synthesis, Verify};
use super::diagnostic::{Diagnostic, Place, Source};
use super::flow::{Join, Repeat, WaitFor};
use super::memory::{Memory, ModelName};
use super::secrets::{Env, Setting};
use super::template::{Expression, Template};
use super::tools::{Approval, Builtin, Preset, covers, tool_names};
use super::triggers::Subject;
use super::values::{Command, Duration, EventName, Id, Pattern, Schema, Switch, Switched, truth};
use super::yaml::{Kind, Yaml};
use crate::text::Text;
use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use std::num::{NonZeroU32, NonZeroU64};

/// An entry of `agents`: a node of the graph, or a coordinator's worker.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Agent {
    /// Unique in the project.
    pub id: Id,
    /// A name for people.
    pub name: Option<String>,
    /// What it is for. A coordinator sees this of a worker.
    pub description: Option<String>,
    /// A `coordinator` breaks its goal down into tasks, and a `worker` only runs such tasks.
    pub role: Role,
    /// The nodes that must complete before it starts. It is given their outputs.
    pub depends_on: Vec<Id>,
    /// The events that start a run at this node.
    pub reacts_to: Vec<Reaction>,
    /// The events that it publishes, with its output, when it completes.
    pub emits: Vec<EventName>,
    /// Replaces its usual message: the goal, the input and its dependencies' outputs.
    pub prompt: Option<Template>,
    /// Makes its output a JSON value that must fit.
    pub output_schema: Option<Schema>,
    /// Has `judges` check its output.
    pub verify: Option<Switch<Verify>>,
    /// The agents that check its output.
    pub judges: Vec<Id>,

    /// It is skipped unless this is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<Expression>,
    /// Starts it on the first one or N dependencies to complete, instead of all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub join: Option<Join>,
    /// It waits for a person before it starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Switch<Approval>>,
    /// Runs it once for each `item` of a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "super::shorthand::either")]
    #[schemars(with = "Option<super::schema::Items>")]
    pub for_each: Option<Expression>,
    /// How many `for_each` items run at once. By default 8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_parallel: Option<NonZeroU32>,
    /// Runs it again on its `last` output.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "super::shorthand::either")]
    #[schemars(with = "Option<super::schema::Or<NonZeroU32, Repeat>>")]
    pub repeat: Option<Repeat>,
    /// Runs another workflow, in place of a model or a command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow: Option<Id>,
    /// Sleeps until an event, in place of a model or a command.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "super::shorthand::either")]
    #[schemars(with = "Option<super::schema::Or<EventName, WaitFor>>")]
    pub wait_for: Option<WaitFor>,

    /// A built-in or declared provider, or `nats` for a service.
    pub provider: Option<Id>,
    /// As the provider names it.
    pub model: Option<Setting>,
    /// Other models, for when this one fails for good.
    pub fallback: Vec<ModelName>,
    /// The model's instructions.
    pub system_prompt: Option<Text>,
    /// A file that is read in as `system_prompt`.
    pub system_prompt_file: Option<String>,
    /// How the model writes.
    pub sampling: Option<Sampling>,
    /// What it remembers from one run to the next.
    pub memory: Option<Switch<Memory>>,
    /// When its conversation is compacted. By default `compact`: when the provider refuses it.
    pub context: Option<Switch<Context>>,
    /// Stops a model that keeps repeating its calls. By default on.
    pub loop_detection: Option<bool>,
    /// What it may call: built-in and declared tools, MCP servers, or SERVER.TOOL.
    #[serde(deserialize_with = "tool_names")]
    #[schemars(with = "Vec<super::schema::ToolName>")]
    pub tools: Vec<Id>,
    /// Adds the file tools, or those and the shell, to `tools`.
    pub tool_preset: Option<Preset>,
    /// What it may not call, whatever grants it.
    #[serde(deserialize_with = "tool_names")]
    #[schemars(with = "Vec<super::schema::ToolName>")]
    pub disallowed_tools: Vec<Id>,
    /// The folder that its file tools and shell are kept to. By default `workspace/`.
    pub cwd: Option<Cwd>,
    /// Confines its shell. By default on, unless it has a `shell_command`.
    pub sandbox: Option<bool>,
    /// Runs its shell lines, each as the last argument.
    pub shell_command: Vec<String>,
    /// Model replies in one attempt. By default 20, or 3 for a coordinator.
    pub max_turns: Option<NonZeroU32>,
    /// Limits its own calls.
    pub token_budget: Option<TokenBudget>,

    /// The program that backs it, with the message on standard input.
    pub command: Option<Command>,
    /// More variables for the command.
    pub env: Env,
    /// Running it twice does no harm, so after a crash it is repeated without asking.
    pub idempotent: bool,

    /// How often a failed call is tried again. By default 3 for a model, and 0 for a command that exits with an error.
    pub retries: Option<u32>,
    /// For the whole step.
    pub timeout: Option<Duration>,
    /// For one call. By default 10m.
    pub call_timeout: Option<Duration>,

    /// What a worker is good at. A task can require these.
    pub capabilities: Vec<String>,
    /// How costly a worker is, in words for the coordinator.
    pub cost_tier: Option<String>,

    /// Whom it may give tasks or delegate to.
    pub workers: Vec<Id>,
    /// A coordinator's methods: a file, or a folder of them.
    pub htn_methods_file: Option<String>,
    /// How a coordinator routes, plans and answers.
    pub coordinator: Coordination,

    #[serde(skip)]
    pub place: Place,
}

/// The `provider` of an agent that a NATS service backs.
pub(super) const NATS: &str = "nats";

impl Agent {
    pub fn is_service(&self) -> bool {
        self.provider.as_deref() == Some(NATS) && self.role != Role::Coordinator
    }

    /// Whether a command or a NATS service backs it, so that it has no use for a model.
    pub fn is_program(&self) -> bool {
        self.command.is_some() || self.is_service()
    }

    pub fn has_model(&self) -> bool {
        self.provider.is_some() && self.model.is_some()
    }

    pub fn granted_tools(&self) -> impl Iterator<Item = &Id> + Clone {
        self.tools.iter().filter(|tool| !self.disallows(tool))
    }

    pub fn disallows(&self, tool: &str) -> bool {
        self.disallowed_tools.iter().any(|name| covers(name, tool))
    }

    pub fn holds(&self, tool: &str) -> bool {
        self.tools.iter().any(|grant| covers(grant, tool)) && !self.disallows(tool)
    }

    pub fn delegates(&self) -> bool {
        self.holds(Builtin::DelegateToAgent.name())
    }

    pub fn verify(&self) -> Option<&Verify> {
        self.verify.as_ref()?.0.as_ref()
    }

    /// They may be listed beside `verify`, inside it, or under `coordinator:`.
    pub fn judges(&self) -> Vec<&Id> {
        let all = self
            .judges
            .iter()
            .chain(self.verify().into_iter().flat_map(|verify| &verify.judges))
            .chain(&self.coordinator.judges);
        all.collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }

    /// Its judges, profiler and replanner.
    pub fn helpers(&self) -> impl Iterator<Item = &Id> {
        self.judges()
            .into_iter()
            .chain(&self.coordinator.routing.profiler)
            .chain(&self.coordinator.recovery.replanner)
    }

    /// Whether a coordinator's model writes its answer.
    pub fn synthesizes(&self) -> bool {
        self.role == Role::Coordinator
            && self
                .coordinator
                .synthesis
                .map_or(self.has_model(), |synthesis| synthesis == Synthesis::Model)
    }

    /// Every provider that it may call.
    pub fn providers(&self) -> impl Iterator<Item = &Id> {
        let routed = self
            .coordinator
            .model_routing
            .iter()
            .flat_map(|rule| &rule.provider)
            .chain(&self.coordinator.routing.provider);
        let embedder = self.memory().and_then(|memory| memory.embedder.as_ref());
        self.provider
            .iter()
            .chain(self.fallback.iter().chain(embedder).map(|other| &other.provider))
            .chain(routed)
    }

    pub fn has_team(&self) -> bool {
        self.role == Role::Coordinator || self.delegates()
    }

    pub fn memory(&self) -> Option<&Memory> {
        self.memory.as_ref()?.0.as_ref()
    }

    /// `None` if the conversation is never compacted.
    pub fn compaction(&self) -> Option<Context> {
        self.context.map_or(Some(Context::default()), |switch| switch.0)
    }

    /// Another executor does its own confining.
    pub fn wants_sandbox(&self) -> bool {
        self.sandbox.unwrap_or(self.shell_command.is_empty())
    }

    /// Its own model, and then those to fall back on.
    pub fn models(&self) -> impl Iterator<Item = (&Id, &Setting)> {
        let fallbacks = self.fallback.iter().map(|other| (&other.provider, &other.model));
        self.provider.as_ref().zip(self.model.as_ref()).into_iter().chain(fallbacks)
    }

    pub fn call_timeout(&self) -> Duration {
        self.call_timeout.unwrap_or(Duration(600_000))
    }

    /// How many of its `for_each` items run at once.
    pub fn max_parallel(&self) -> usize {
        self.max_parallel.map_or(8, |limit| limit.get() as usize)
    }

    pub fn max_turns(&self) -> u32 {
        self.max_turns.map_or(if self.role == Role::Coordinator { 3 } else { 20 }, NonZeroU32::get)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Node,
    Coordinator,
    Worker,
}

/// How a model writes. Not every provider takes every setting.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sampling {
    /// Higher is more random.
    temperature: Option<f64>,
    /// Keeps the likeliest tokens, up to this share.
    top_p: Option<f64>,
    /// Keeps this many of the likeliest tokens.
    top_k: Option<u32>,
    /// Drops tokens under this share of the likeliest one's chance.
    min_p: Option<f64>,
    /// Discourages tokens by how often they have appeared.
    frequency_penalty: Option<f64>,
    /// Discourages tokens that have appeared.
    presence_penalty: Option<f64>,
    /// The longest reply.
    pub max_tokens: Option<NonZeroU64>,
    /// Whether one reply may call several tools.
    pub parallel_tool_calls: Option<bool>,
    /// Whether, or how much, the model reasons first.
    pub thinking: Option<Thinking>,
    /// Merged into the request last. `null` takes a field out.
    pub extra_body: Map<String, Value>,
}

impl Sampling {
    /// The settings that are given, under the names that both protocols use.
    pub fn knobs(&self) -> Map<String, Value> {
        let knobs = [
            ("temperature", Value::from(self.temperature)),
            ("top_p", self.top_p.into()),
            ("top_k", self.top_k.into()),
            ("min_p", self.min_p.into()),
            ("frequency_penalty", self.frequency_penalty.into()),
            ("presence_penalty", self.presence_penalty.into()),
        ];
        let given = knobs.into_iter().filter(|(_, value)| !value.is_null());
        given.map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, try_from = "Value")]
pub enum Thinking {
    Switched(bool),
    /// As the provider names it, such as `low` or `high`.
    Effort(String),
    Tokens(u64),
}

pub(super) const EFFORTS: [&str; 6] = ["minimal", "low", "medium", "high", "xhigh", "max"];

impl TryFrom<Value> for Thinking {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Thinking, &'static str> {
        let switched = value.as_bool().or(value.as_str().and_then(truth)).map(Thinking::Switched);
        let effort = value
            .as_str()
            .filter(|word| EFFORTS.contains(word))
            .map(|word| Thinking::Effort(word.into()));
        switched.or(effort).or(value.as_u64().map(Thinking::Tokens))
            .ok_or("this is no amount of thinking\nwrite on, off, low, medium, high, or a number of tokens")
    }
}

/// When a conversation is compacted.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Context {
    /// In tokens. Without it, the conversation is compacted when the provider refuses it.
    pub window: Option<NonZeroU64>,
}

impl Switched for Context {
    const ON: Option<&str> = Some("compact");
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum Cwd {
    /// Relative to the project folder.
    Folder(String),
    Anywhere,
}

impl Cwd {
    /// The workspace of an agent that names none.
    pub const USUAL: &str = "workspace";
}

impl TryFrom<Value> for Cwd {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Cwd, &'static str> {
        match value {
            Value::Null => Ok(Cwd::Anywhere),
            Value::Object(stored) if stored.contains_key("anywhere") => Ok(Cwd::Anywhere),
            Value::String(folder) if !folder.is_empty() => Ok(Cwd::Folder(folder)),
            _ => Err("this is not a folder\nwrite its path as text, or `null` for no confinement"),
        }
    }
}

/// `null` would read back as not set.
impl From<Cwd> for Value {
    fn from(cwd: Cwd) -> Value {
        if let Cwd::Folder(folder) = cwd {
            folder.into()
        } else {
            serde_json::json!({"anywhere": true})
        }
    }
}

/// Limits on one agent's tokens.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TokenBudget {
    /// For all of the agent's calls in one run.
    pub per_execution: Option<u64>,
    /// For one call.
    pub per_call: Option<u64>,
    /// Whether passing a limit fails the step or only warns.
    pub overflow_policy: Overflow,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Overflow {
    #[default]
    Abort,
    Warn,
}

/// An entry of `reacts_to`: a name, or this long form.
#[derive(Clone, Debug, Serialize)]
pub struct Reaction {
    /// It has either this or `subject`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<Pattern>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<Subject>,
    pub when: Option<Expression>,
    pub key: Option<Expression>,
}

/// An entry of `reacts_to`. A name alone is its `event`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Reaction")]
pub(super) struct LongReaction {
    /// An event's name.
    event: Option<Pattern>,
    /// A whole NATS subject, in place of `event`.
    subject: Option<Subject>,
    /// Only if this is true of the payload, which is `input`.
    when: Option<Expression>,
    /// Events with the same value start one run.
    key: Option<Expression>,
}

impl<'de> Deserialize<'de> for Reaction {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Reaction, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = Reaction;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str(
                    "an event\nwrite its name as text, or {event: NAME, when: EXPR, key: EXPR}",
                )
            }

            fn visit_str<E: de::Error>(self, name: &str) -> Result<Reaction, E> {
                let event = Pattern::try_from(name.to_owned()).map_err(E::custom)?;
                Ok(Reaction { event: Some(event), subject: None, when: None, key: None })
            }

            fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Reaction, A::Error> {
                let LongReaction { event, subject, when, key } =
                    LongReaction::deserialize(MapAccessDeserializer::new(entries))?;
                if event.is_none() && subject.is_none() {
                    return Err(de::Error::missing_field("event"));
                }
                Ok(Reaction { event, subject, when, key })
            }
        }

        deserializer.deserialize_any(Either)
    }
}

fn names_nats(agent: &Yaml) -> bool {
    agent.get("provider").and_then(Yaml::text) == Some(NATS)
}

/// Why `key` would have no effect on `agent`, if it would have none.
fn misfit(key: &str, agent: &Yaml) -> Option<&'static str> {
    let role = agent.get("role").and_then(Yaml::text);
    let (worker, coordinator) = (role == Some("worker"), role == Some("coordinator"));
    let has = |key| agent.get(key).is_some_and(|value| !value.is_null()) && !worker && !coordinator;
    let (waits, nests) = (has("wait_for"), has("workflow"));
    let command = agent.get("command").is_some() && !coordinator && !waits && !nests;
    let service = names_nats(agent) && !coordinator && !waits && !nests;
    let kind = match () {
        () if waits => "a node with `wait_for`",
        () if nests => "a node that is a `workflow`",
        () if command => "a command agent",
        () => "a NATS agent",
    };
    match key {
        "when" | "join" | "approval" | "for_each" | "repeat" | "workflow" | "wait_for"
            if worker =>
        {
            Some("a worker, which only runs a coordinator's tasks")
        }
        "max_parallel" if agent.get("for_each").is_none() => Some("an agent without `for_each`"),
        "workflow" | "wait_for" if coordinator => Some("a coordinator"),
        "workflow" | "prompt" | "timeout" if waits => Some(kind),
        "command" | "output_schema" | "verify" | "judges" | "retries" | "call_timeout"
            if waits || nests =>
        {
            Some(kind)
        }
        "depends_on" | "reacts_to" | "emits" | "prompt" | "verify" | "judges" if worker => {
            Some("a worker, which only runs a coordinator's tasks")
        }
        "capabilities" | "cost_tier" if !worker => Some("an agent without `role: worker`"),
        "workers" if worker => Some("a worker"),
        "htn_methods_file" | "coordinator" if !coordinator => {
            Some("an agent without `role: coordinator`")
        }
        "command" if coordinator => Some("a coordinator"),
        "env" if !command => Some("an agent without `command`"),
        "idempotent" if !command && !service => {
            Some("an agent without `command` or `provider: nats`")
        }
        "provider" if !command && !waits && !nests => None,
        "provider" | "model" | "system_prompt" | "system_prompt_file" | "sampling" | "tools"
        | "disallowed_tools" | "max_turns" | "token_budget" | "fallback" | "memory" | "context"
        | "loop_detection" | "tool_preset" | "cwd" | "sandbox" | "shell_command" | "workers"
            if command || service || waits || nests =>
        {
            Some(kind)
        }
        _ => None,
    }
}

/// Gives `agent` each of `defaults` that it lacks and that applies to it.
pub(super) fn inherit(agent: &mut Yaml, defaults: &Yaml) {
    // These decide what else applies.
    let mut entries: Vec<_> = defaults.entries().collect();
    entries.sort_by_key(|(key, _)| {
        ["role", "wait_for", "workflow", "command", "provider", "for_each"]
            .map(|first| key.text() != Some(first))
    });
    for (key, value) in entries {
        let name = key.text().unwrap_or_default();
        let overruled = match name {
            "command" => agent.get("model").is_some() || names_nats(agent),
            "provider" if names_nats(defaults) => {
                agent.get("model").is_some()
                    || agent.get("role").and_then(Yaml::text) == Some("coordinator")
            }
            "workflow" | "wait_for" => agent.get("model").or(agent.get("command")).is_some(),
            "system_prompt" => agent.get("system_prompt_file").is_some(),
            "system_prompt_file" => agent.get("system_prompt").is_some(),
            "workers" => agent.get("role").and_then(Yaml::text) != Some("coordinator"),
            "tools" | "tool_preset" => {
                agent.get("role").and_then(Yaml::text) == Some("coordinator")
            }
            _ => false,
        };
        if !overruled && misfit(name, agent).is_none() {
            fill(
                agent,
                key,
                value,
                matches!(name, "sampling" | "env" | "token_budget" | "coordinator"),
            );
        }
    }
}

/// Gives `overlay` all that `base` has and it lacks.
pub(super) fn underlay(overlay: &mut Yaml, base: &Yaml) {
    for (key, value) in base.entries() {
        let name = key.text().unwrap_or_default();
        if misfit(name, base).is_none()
            && !(name == "system_prompt" && overlay.get("system_prompt_file").is_some())
        {
            fill(overlay, key, value, matches!(name, "sampling" | "token_budget" | "coordinator"));
        }
    }
}

pub(super) fn fill(map: &mut Yaml, key: &Yaml, value: &Yaml, by_field: bool) {
    let Kind::Map(entries) = &mut map.kind else { return };
    match entries.iter_mut().find(|(name, _)| name.text() == key.text()) {
        None => entries.push((key.clone(), value.clone())),
        Some((_, own)) if own.is_null() => *own = value.clone(),
        Some((_, own)) if by_field => {
            value.entries().for_each(|(key, value)| fill(own, key, value, false))
        }
        Some(_) => {}
    }
}

/// A key that is accepted has an effect.
pub(super) fn report_misfits(agent: &Yaml, source: &Source, errors: &mut Vec<Diagnostic>) {
    for (key, value) in agent.entries() {
        let name = key.text().unwrap_or_default();
        if let Some(kind) = misfit(name, agent).filter(|_| value.items().next().is_some()) {
            let error = source.locate(key.span).error(format!("`{name}` has no effect on {kind}"));
            errors
                .push(error.help(format!("remove `{name}`, or change what kind of agent this is")));
        }
    }
}
