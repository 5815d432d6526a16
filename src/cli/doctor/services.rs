//! What runs need of other processes.

use super::{Finding, Health};
use crate::bus::{self, Nats};
use crate::cli::folder::Folder;
use crate::cli::render::counted;
use crate::config::{Agent, Id, Lattice, McpServer, Protocol, Provider, Secrets, Setting, covers};
use crate::failure::Code;
use crate::model::catalogue;
use crate::text::suggestion;
use crate::tool::{Servers, Site};
use futures_util::future::join_all;
use indexmap::{IndexMap, IndexSet};
use std::sync::Arc;

/// Each model that `agent` names, with its provider.
fn models_of(agent: &Agent) -> impl Iterator<Item = (&Id, &Setting)> {
    let (routing, own) = (&agent.coordinator.routing, agent.provider.as_ref());
    let rules = agent.coordinator.model_routing.iter();
    let embedder = agent.memory().and_then(|memory| memory.embedder.as_ref());
    agent
        .models()
        .chain(embedder.map(|it| (&it.provider, &it.model)))
        .chain(routing.provider.as_ref().or(own).zip(routing.model.as_ref()))
        .chain(rules.filter_map(move |rule| Some((rule.provider.as_ref().or(own)?, &rule.model))))
}

/// Only those that an agent uses.
pub async fn providers(lattice: &Lattice, secrets: &Secrets) -> Vec<Finding> {
    let mut used: IndexMap<&Id, IndexSet<String>> = IndexMap::new();
    for agent in lattice.agents.values() {
        for name in agent.providers() {
            used.entry(name).or_default();
        }
        for (name, model) in models_of(agent) {
            // The files' warnings name a variable that is not set.
            used[name].extend(model.expand().map(String::from));
        }
    }
    let checks = used.iter().filter_map(|(&name, models)| {
        let declared = lattice.providers.get(name).filter(|it| it.plugin.is_none())?;
        Some(provider(name, declared, models, lattice, secrets))
    });
    join_all(checks).await.into_iter().flatten().collect()
}

async fn provider(
    name: &Id,
    provider: &Provider,
    models: &IndexSet<String>,
    lattice: &Lattice,
    secrets: &Secrets,
) -> Vec<Finding> {
    let (subject, is_ollama) =
        (format!("provider {name}"), provider.kind == Some(Protocol::Ollama));
    let listed = match catalogue(name, provider, secrets, &lattice.policy.egress).await {
        Ok(listed) => listed,
        Err(failure) => {
            let message = failure.message.trim_start_matches(&format!("provider `{name}`: "));
            let (health, remedy) = match failure.code {
                // A server may chat, and yet have no list.
                Code::ProviderError | Code::ModelNotFound if !is_ollama => (Health::Warning, None),
                Code::ProviderUnavailable | Code::Timeout if is_ollama => (
                    Health::Failed,
                    Some(
                        "install Ollama and run `ollama serve`, or correct OLLAMA_HOST or `base_url`",
                    ),
                ),
                Code::ProviderUnavailable | Code::Timeout => {
                    (Health::Failed, Some("start it, or correct its `base_url`"))
                }
                _ => (Health::Failed, None),
            };
            // The others' messages end in their remedy.
            let (message, remedy) = remedy
                .map(|remedy| (message, remedy))
                .or(message.rsplit_once("; "))
                .unwrap_or((message, "check its `base_url` and `kind`"));
            return vec![
                health.of(subject, message).remedy(remedy.trim_end_matches(", then fire again")),
            ];
        }
    };
    let bare =
        |name: &str| name.trim_start_matches("models/").trim_end_matches(":latest").to_lowercase();
    let listed: IndexSet<_> = listed.iter().map(|name| bare(name)).collect();
    let check = |model: &String| {
        let subject = format!("model {model}");
        let hint = || suggestion(model, listed.iter().map(String::as_str));
        match listed.contains(&bare(model)) {
            true => Health::Ok.of(subject, format!("`{name}` has it")),
            false if is_ollama => Health::Failed
                .of(subject, format!("`{name}` does not have it; {}", hint()))
                .remedy(format!("run `ollama pull {model}`, or correct `model`")),
            // Lists leave out aliases, and some servers answer to any name.
            false => Health::Warning
                .of(subject, format!("`{name}` does not list it; {}", hint()))
                .remedy("correct `model`, unless it is an alias"),
        }
    };
    let answers = format!("it answers, and lists {}", counted(listed.len() as u64, "model"));
    [Health::Ok.of(subject, answers)].into_iter().chain(models.iter().map(check)).collect()
}

/// Starts each, lists its tools, and calls none.
pub async fn mcp_servers(
    lattice: &Lattice,
    secrets: &Arc<Secrets>,
    folder: &Folder,
) -> Vec<Finding> {
    let site = Site {
        project: &folder.project,
        data: &folder.data,
        scratch: &std::env::temp_dir(),
        lattice,
        secrets,
        servers: &Servers::default(),
        plugins: &folder.plugins,
    };
    let check = async |server: &Arc<McpServer>| {
        let subject = format!("MCP server {}", server.name);
        let tools = match site.list_tools(server).await {
            Ok(tools) => tools,
            Err(failure) => {
                let finding = Health::Failed.of(subject, failure.message);
                return finding.remedy("start or install it, or correct its `command` or `url`");
            }
        };
        let names = || tools.iter().map(|tool| &*tool.id);
        let grants = lattice.agents.values().flat_map(|agent| &agent.tools);
        let mut granted =
            grants.filter(|grant| **grant != server.name && covers(&server.name, grant));
        match granted.find(|wanted| names().all(|name| name != &***wanted)) {
            Some(wanted) => Health::Failed
                .of(subject, format!("it has no tool `{wanted}`"))
                .remedy(format!("correct the agent's `tools`; {}", suggestion(wanted, names()))),
            None => {
                Health::Ok.of(subject, format!("it has {}", counted(tools.len() as u64, "tool")))
            }
        }
    };
    join_all(lattice.mcp_servers.values().map(check)).await
}

/// Only connects: it makes no stream, and claims none.
pub async fn nats(lattice: &Lattice, settings: &bus::Settings) -> Finding {
    if settings.servers.is_empty() {
        let services = lattice.agents.values().filter(|agent| agent.is_service()).map(|it| &it.id);
        let tools = lattice.tools.values().filter(|tool| tool.nats.is_some()).map(|it| &it.id);
        return match services.chain(tools).next() {
            None => Health::Ok.of("NATS", "none is named, so subjects live in the process"),
            Some(id) => Health::Warning
                .of("NATS", format!("`{id}` is a NATS service, and no server is named"))
                .remedy("give --nats or LATTICE_NATS, here and to `lattice serve`"),
        };
    }
    let info = match Nats::connect(settings, "lattice").await {
        Ok(nats) => nats.client.server_info(),
        Err(error) => {
            let finding = Health::Failed.of("NATS", format!("{error:#}"));
            return finding.remedy("run `nats-server -js`, or correct --nats and its credentials");
        }
    };
    let server = format!("version {} at {}", info.version, settings.addresses());
    match info.jetstream {
        true => Health::Ok.of("NATS", format!("{server}, with JetStream")),
        false => Health::Failed
            .of("NATS", format!("{server} has JetStream turned off"))
            .remedy("start it with `-js`"),
    }
}
