//! Compiles one file: all that can be checked without looking at the others.

mod agents;
mod connections;
mod flow;
mod teams;
mod triggers;

use super::agent::{self, Agent, Reaction};
use super::diagnostic::{Cursor, Diagnostic, Place, Source};
use super::methods::{self, Method, Methods};
use super::policy::{Egress, Hook};
use super::reader::read;
use super::scan::Scan;
use super::scripts;
use super::secrets::{Env, Secrets, Setting, named};
use super::sections::{Provider, Workflow};
use super::template::Scope;
use super::tools::{McpServer, Tool, WebSearch};
use super::triggers::{Schedule, Skill, Webhook};
use super::values::{Command, Id};
use super::yaml::{self, Kind, Yaml};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// What a file declares, with the files that it names read in. It holds no secret.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Content {
    #[serde(skip)]
    pub warnings: Vec<Diagnostic>,
    pub providers: Vec<(Id, Arc<Provider>)>,
    pub agents: Vec<Arc<Agent>>,
    pub workflows: Vec<Arc<Workflow>>,
    pub tools: Vec<Arc<Tool>>,
    pub web_search: Vec<Arc<WebSearch>>,
    pub mcp_servers: Vec<Arc<McpServer>>,
    pub hooks: Vec<Arc<Hook>>,
    pub egress: Vec<Arc<Egress>>,
    pub schedules: Vec<Arc<Schedule>>,
    pub webhooks: Vec<Arc<Webhook>>,
    pub skills: Vec<Arc<Skill>>,
    /// By `htn_methods_file`.
    pub methods: BTreeMap<String, Arc<Methods>>,
}

impl Content {
    /// Every connection setting, with the name that it stands under and its place.
    pub fn settings(&self) -> Vec<(&str, &Setting, Cursor<'_>)> {
        fn placed<'a>(
            settings: impl Iterator<Item = (&'a str, &'a Setting)>,
            at: Cursor<'a>,
        ) -> impl Iterator<Item = (&'a str, &'a Setting, Cursor<'a>)> {
            // A step that leads nowhere stays put, so this finds the name wherever the item has it.
            settings.map(move |(name, setting)| {
                (
                    name,
                    setting,
                    at.key(name)
                        .key("http")
                        .key(name)
                        .key("env")
                        .key(name)
                        .key("headers")
                        .key(name),
                )
            })
        }
        let mut all = Vec::new();
        all.extend(
            self.providers
                .iter()
                .flat_map(|(_, provider)| placed(provider.settings(), provider.place.at())),
        );
        all.extend(
            self.web_search.iter().flat_map(|search| placed(search.settings(), search.place.at())),
        );
        all.extend(self.tools.iter().flat_map(|tool| placed(tool.settings(), tool.place.at())));
        all.extend(
            self.mcp_servers.iter().flat_map(|server| placed(server.settings(), server.place.at())),
        );
        all.extend(self.egress.iter().flat_map(|egress| {
            placed(egress.allow.iter().map(|entry| ("allow", entry)), egress.place.at())
        }));
        all.extend(self.webhooks.iter().flat_map(|hook| placed(hook.settings(), hook.place.at())));
        for hook in &self.hooks {
            all.extend(placed(
                named(&hook.env)
                    .chain(named(&hook.headers))
                    .chain(hook.url.iter().map(|url| ("url", url))),
                hook.place.at(),
            ));
        }
        for agent in &self.agents {
            let others = agent
                .fallback
                .iter()
                .chain(agent.memory().and_then(|memory| memory.embedder.as_ref()));
            let models = agent.model.iter().chain(others.map(|other| &other.model));
            all.extend(placed(
                models.map(|model| ("model", model)).chain(named(&agent.env)),
                agent.place.at(),
            ));
        }
        let subtasks =
            self.methods.values().flat_map(|set| set.iter()).flat_map(Method::placed_subtasks);
        all.extend(subtasks.flat_map(|(subtask, at)| placed(named(&subtask.env), at)));
        all
    }
}

#[derive(Default)]
pub(super) struct Compiled {
    pub content: Content,
    pub errors: Vec<Diagnostic>,
    /// The errors of each `htn_methods_file` that has any.
    pub methods_errors: BTreeMap<String, Vec<Diagnostic>>,
    /// The real paths of the files that it names, which are not config themselves.
    pub named: Vec<PathBuf>,
}

pub(super) fn compile(source: &Arc<Source>, scan: &mut Scan, secrets: &Secrets) -> Compiled {
    let mut compiler = Compiler { source, scan, secrets, out: Compiled::default() };
    compiler.documents();
    compiler.out
}

pub(super) fn compile_agent(
    source: &Arc<Source>,
    yaml: Yaml,
    scan: &mut Scan,
    secrets: &Secrets,
) -> Compiled {
    let mut compiler = Compiler { source, scan, secrets, out: Compiled::default() };
    compiler.agent(yaml, true);
    compiler.out
}

struct Compiler<'a> {
    source: &'a Arc<Source>,
    scan: &'a mut Scan,
    secrets: &'a Secrets,
    out: Compiled,
}

/// Only lists the sections. Their items are read one by one, so an error costs only its item.
#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default)]
#[schemars(
    rename = "File",
    description = "A file under workflows/. Keys that begin with `x-` are your own."
)]
pub(super) struct Document {
    /// Addresses that serve models, by name.
    #[serde(rename = "providers")]
    #[schemars(with = "Option<BTreeMap<Id, Provider>>")]
    _providers: Option<BTreeMap<Id, IgnoredAny>>,
    /// Keys for each agent of this file that they can apply to.
    #[serde(rename = "defaults")]
    #[schemars(with = "Option<Agent>")]
    _defaults: Option<IgnoredAny>,
    /// The nodes and the workers.
    #[serde(rename = "agents")]
    #[schemars(with = "Option<Vec<Agent>>")]
    _agents: Option<IgnoredAny>,
    /// Named parts of the graph.
    #[serde(rename = "workflows")]
    #[schemars(with = "Option<Vec<Workflow>>")]
    _workflows: Option<IgnoredAny>,
    /// Your own tools for models.
    #[serde(rename = "tools")]
    #[schemars(with = "Option<Vec<Tool>>")]
    _tools: Option<IgnoredAny>,
    /// What backs the `web_search` tool.
    #[serde(rename = "web_search")]
    #[schemars(with = "Option<Vec<WebSearch>>")]
    _web_search: Option<IgnoredAny>,
    /// Servers whose tools agents may be granted.
    #[serde(rename = "mcp_servers")]
    #[schemars(with = "Option<Vec<McpServer>>")]
    _mcp_servers: Option<IgnoredAny>,
    /// Policy on model and tool calls.
    #[serde(rename = "hooks")]
    #[schemars(with = "Option<Vec<Hook>>")]
    _hooks: Option<IgnoredAny>,
    /// Where requests may go.
    #[serde(rename = "egress")]
    #[schemars(with = "Option<Vec<super::schema::Or<super::EgressMode, Egress>>>")]
    _egress: Option<IgnoredAny>,
    /// Runs that start by the clock.
    #[serde(rename = "schedules")]
    #[schemars(with = "Option<Vec<Schedule>>")]
    _schedules: Option<IgnoredAny>,
    /// Events from and to other services.
    #[serde(rename = "webhooks")]
    #[schemars(with = "Option<Vec<Webhook>>")]
    _webhooks: Option<IgnoredAny>,
    /// Reactions that several agents share.
    #[serde(rename = "skills")]
    #[schemars(with = "Option<Vec<Skill>>")]
    _skills: Option<IgnoredAny>,
}

impl Compiler<'_> {
    fn documents(&mut self) {
        let mut documents = yaml::parse(self.source, &mut self.out.errors).unwrap_or_default();
        let mut defaults = Vec::new();
        for document in &mut documents {
            document.drop_extensions();
            read::<Document>(document, self.source, &mut self.out.errors);
            defaults.push(document.get("defaults").cloned().and_then(|yaml| self.defaults(yaml)));
        }
        for (document, own_defaults) in documents.iter().zip(&defaults) {
            let items = |section| document.get(section).into_iter().flat_map(Yaml::items).cloned();
            if let Some(Yaml { kind: Kind::Map(providers), .. }) = document.get("providers") {
                providers.iter().for_each(|(name, item)| self.provider(name, item.clone()));
            }
            for mut item in items("agents") {
                let mut sound = true;
                for (defaults, clean) in own_defaults.iter().chain(defaults.iter().flatten()) {
                    agent::inherit(&mut item, defaults);
                    sound &= clean;
                }
                self.agent(item, sound);
            }
            items("workflows").for_each(|item| self.workflow(item));
            items("tools").for_each(|item| self.tool(item));
            items("web_search").for_each(|item| self.web_search(item));
            items("mcp_servers").for_each(|item| self.mcp_server(item));
            items("hooks").for_each(|item| self.hook(item));
            items("egress").for_each(|item| self.egress(item));
            items("schedules").for_each(|item| self.schedule(item));
            items("webhooks").for_each(|item| self.webhook(item));
            items("skills").for_each(|item| self.skill(item));
        }
    }

    /// The item, its place, and whether it was read without error. What an unsound item seems to
    /// lack is not reported, since it may be what was misspelled.
    fn read<T: serde::de::DeserializeOwned>(&mut self, mut yaml: Yaml) -> Option<(T, Place, bool)> {
        let before = self.out.errors.len();
        let item = read(&mut yaml, self.source, &mut self.out.errors)?;
        Some((item, Place::new(self.source, yaml), self.out.errors.len() == before))
    }

    fn error(&mut self, at: Cursor, message: impl Into<String>, help: &str) {
        self.out.errors.push(at.error(message).help(help));
    }

    fn defaults(&mut self, mut yaml: Yaml) -> Option<(Yaml, bool)> {
        let before = self.out.errors.len();
        read::<Agent>(&mut yaml, self.source, &mut self.out.errors)?;
        if let Some(id) = yaml.get("id") {
            let error = self.source.locate(id.span).error("`id` cannot have a default");
            self.out.errors.push(error.help("give each agent its own"));
        }
        Some((yaml, self.out.errors.len() == before))
    }

    fn has_id(&mut self, id: &Id, at: Cursor, sound: bool) -> bool {
        if id.is_empty() && sound {
            self.error(at, "missing key `id`", "add `id:`");
        }
        !id.is_empty()
    }

    fn workflow(&mut self, yaml: Yaml) {
        let Some((mut workflow, place, sound)) = self.read::<Workflow>(yaml) else { return };
        let at = place.at();
        if !self.has_id(&workflow.id, at, sound) {
            return;
        }
        if sound && workflow.entry_point.is_none() && workflow.agents.is_empty() {
            self.error(
                at.key("id"),
                format!("the workflow `{}` runs nothing", workflow.id),
                "add `entry_point:`",
            );
        }
        self.reactions(&workflow.reacts_to, at);
        self.methods(&mut workflow.htn_methods_file, at);
        self.out.content.workflows.push(Arc::new(Workflow { place, ..workflow }));
    }

    fn command(&mut self, command: Option<&mut Command>, env: &mut Env, scope: &Scope, at: Cursor) {
        let Some(command) = command else { return };
        for (argument, at) in command.templates().iter().zip(at.key("command").items()) {
            argument.check(scope, at, &mut self.out.errors);
        }
        self.connect(command, env, Path::new(&self.source.name));
    }

    /// Ties a command that is written in `file` to its scripts and secrets.
    fn connect(&mut self, command: &mut Command, env: &mut Env, file: &Path) {
        scripts::look_beside(command, file, &self.scan.project);
        // A script that arrives after its file changes the command, though no YAML changed.
        self.scan.note(crate::text::json(command).as_bytes());
        env.iter_mut().for_each(|(name, setting)| self.secrets.seal(name, setting));
    }

    fn reactions(&mut self, reactions: &[Reaction], at: Cursor) {
        for (reaction, at) in reactions.iter().zip(at.key("reacts_to").items()) {
            if reaction.event.is_some() && reaction.subject.is_some() {
                self.error(at.key("subject"), "`event` is also set", "make them two entries");
            }
            if let Some((message, help)) = reaction.subject.as_ref().and_then(|it| it.fault()) {
                self.error(at.key("subject"), message, help);
            }
            for (key, expression) in [("when", &reaction.when), ("key", &reaction.key)] {
                expression
                    .iter()
                    .for_each(|code| code.check(&["input"], at.key(key), &mut self.out.errors));
            }
        }
    }

    /// Looks beside this file, then in the project folder.
    fn find(&mut self, written: &str, at: Cursor) -> Option<PathBuf> {
        let relative = written.trim_start_matches("./");
        let beside = Path::new(&self.source.name).with_file_name(relative);
        let found =
            [beside, PathBuf::from(relative)].into_iter().find(|path| self.scan.exists(path));
        if found.is_none() {
            self.error(
                at,
                format!("cannot find `{written}`"),
                "put it beside this file or in the project folder",
            );
        }
        found
    }

    fn read_named(&mut self, path: &Path) -> Result<Arc<Source>, Box<Diagnostic>> {
        self.out.named.extend(self.scan.real(path));
        let (source, error) = self.scan.read(path);
        error.map_or(Ok(source), |error| Err(Box::new(error)))
    }

    /// Reads the methods in, and rewrites `name` to the path where they were found.
    fn methods(&mut self, name: &mut Option<String>, at: Cursor) {
        let at = at.key("htn_methods_file");
        let Some(root) = name.as_ref().and_then(|written| self.find(written, at)) else { return };
        let name = name.insert(root.to_string_lossy().into_owned());
        if self.out.content.methods.contains_key(name) {
            return;
        }
        let (mut all, mut errors) = (Methods::default(), Vec::new());
        for path in self.scan.yaml_files(&root) {
            match self.read_named(&path) {
                Ok(source) => {
                    let mut methods = methods::parse(&source, &mut all.state, &mut errors);
                    for subtask in methods.iter_mut().flat_map(|method| &mut method.subtasks) {
                        subtask
                            .command
                            .iter_mut()
                            .for_each(|command| self.connect(command, &mut subtask.env, &path));
                    }
                    all.methods.append(&mut methods);
                }
                Err(error) => errors.push(*error),
            }
        }
        super::methods_check::check(&all, &mut errors);
        if !errors.is_empty() {
            self.out.methods_errors.insert(name.clone(), errors);
        }
        self.out.content.methods.insert(name.clone(), all.into());
    }
}
