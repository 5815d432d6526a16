//! Compiles one file: all that can be checked without looking at the others.

use super::agent::{self, Agent, Reaction, Role, Synthesis};
use super::diagnostic::{Cursor, Diagnostic, Place, Source};
use super::methods::{self, Method};
use super::reader::read;
use super::scan::Scan;
use super::scripts;
use super::secrets::{Env, Secrets, Setting};
use super::sections::{Provider, SearchProvider, Tool, WEB_SEARCH, WebSearch, Workflow};
use super::template::Scope;
use super::values::{Command, Id};
use super::yaml::{self, Kind, Yaml};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// What a file declares, with the files that it names read in. It holds no secret.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Content {
    pub providers: Vec<(Id, Arc<Provider>)>,
    pub agents: Vec<Arc<Agent>>,
    pub workflows: Vec<Arc<Workflow>>,
    pub tools: Vec<Arc<Tool>>,
    pub web_search: Vec<Arc<WebSearch>>,
    /// By `htn_methods_file`.
    pub methods: BTreeMap<String, Arc<[Method]>>,
}

impl Content {
    /// Every connection setting, with the name that it stands under and its place.
    pub fn settings(&self) -> Vec<(&str, &Setting, Cursor<'_>)> {
        fn env<'a>(
            env: &'a Env,
            at: Cursor<'a>,
        ) -> impl Iterator<Item = (&'a str, &'a Setting, Cursor<'a>)> {
            env.iter().map(move |(name, setting)| (name.as_str(), setting, at.key("env").key(name)))
        }
        let mut all = Vec::new();
        for (_, provider) in &self.providers {
            all.extend(
                provider
                    .settings()
                    .map(|(name, setting)| (name, setting, provider.place.at().key(name))),
            );
        }
        for search in &self.web_search {
            all.extend(
                search
                    .settings()
                    .map(|(name, setting)| (name, setting, search.place.at().key(name))),
            );
        }
        for agent in &self.agents {
            all.extend(
                agent.model.iter().map(|model| ("model", model, agent.place.at().key("model"))),
            );
            all.extend(env(&agent.env, agent.place.at()));
        }
        all.extend(self.tools.iter().flat_map(|tool| env(&tool.env, tool.place.at())));
        let subtasks =
            self.methods.values().flat_map(|set| set.iter()).flat_map(Method::placed_subtasks);
        all.extend(subtasks.flat_map(|(subtask, at)| env(&subtask.env, at)));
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

struct Compiler<'a> {
    source: &'a Arc<Source>,
    scan: &'a mut Scan,
    secrets: &'a Secrets,
    out: Compiled,
}

/// Only lists the sections. Their items are read one by one, so an error costs only its item.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    #[serde(rename = "providers")]
    _providers: Option<BTreeMap<Id, IgnoredAny>>,
    #[serde(rename = "defaults")]
    _defaults: Option<IgnoredAny>,
    #[serde(rename = "agents")]
    _agents: Option<IgnoredAny>,
    #[serde(rename = "workflows")]
    _workflows: Option<IgnoredAny>,
    #[serde(rename = "tools")]
    _tools: Option<IgnoredAny>,
    #[serde(rename = "web_search")]
    _web_search: Option<IgnoredAny>,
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

    fn provider(&mut self, name: &Yaml, yaml: Yaml) {
        let Ok(name) = Id::try_from(name.text().unwrap_or_default().to_owned()) else { return };
        let Some((mut provider, place, sound)) = self.read::<Provider>(yaml) else { return };
        let at = place.at();
        if let Some(usual) = Provider::built_in(&name) {
            provider.kind = provider.kind.or(usual.kind);
            // The usual key belongs to the usual address, and is not sent to another.
            if !at.has("base_url") {
                provider.base_url = usual.base_url;
                provider.api_key = provider.api_key.or(usual.api_key);
            }
        } else if sound && !(at.has("kind") && at.has("base_url")) {
            let help = "as in {kind: openai, base_url: \"http://127.0.0.1:8000/v1\"}";
            self.error(at, format!("the provider `{name}` needs `kind` and `base_url`"), help);
        }
        self.secrets.seal("base_url", &mut provider.base_url);
        provider.api_key.iter_mut().for_each(|key| self.secrets.seal("api_key", key));
        self.out.content.providers.push((name, Arc::new(Provider { place, ..provider })));
    }

    fn agent(&mut self, yaml: Yaml, defaults_sound: bool) {
        let mut misfits = Vec::new();
        agent::report_misfits(&yaml, self.source, &mut misfits);
        let misspelled_kind =
            |place: &Place| ["role", "command"].iter().all(|key| !place.at().has(key));
        let Some((mut agent, place, sound)) = self.read::<Agent>(yaml) else { return };
        if sound || !misspelled_kind(&place) {
            self.out.errors.append(&mut misfits);
        }
        let at = place.at();
        if !self.has_id(&agent.id, at, sound) {
            return;
        }
        if sound && defaults_sound {
            self.check_backing(&agent, at);
        }
        agent.depends_on = agent
            .depends_on
            .iter()
            .cloned()
            .collect::<indexmap::IndexSet<_>>()
            .into_iter()
            .collect();
        agent.tools =
            agent.tools.iter().cloned().collect::<indexmap::IndexSet<_>>().into_iter().collect();
        let scope = Scope {
            names: &["goal", "input", "deps"],
            deps: sound.then_some(&agent.depends_on[..]),
        };
        agent
            .prompt
            .iter()
            .for_each(|prompt| prompt.check(&scope, at.key("prompt"), &mut self.out.errors));
        self.command(agent.command.as_mut(), &mut agent.env, &scope, at);
        self.reactions(&agent.reacts_to, at);
        if let Some(path) = agent.system_prompt_file.take() {
            if agent.system_prompt.is_some() {
                self.error(
                    at.key("system_prompt_file"),
                    "`system_prompt` is also set",
                    "keep one of the two",
                );
            }
            match self.find(&path, at.key("system_prompt_file")).map(|path| self.read_named(&path))
            {
                Some(Ok(source)) => agent.system_prompt = Some(source.text.as_str().into()),
                Some(Err(error)) => self.out.errors.push(*error),
                None => {}
            }
        }
        self.methods(&mut agent.htn_methods_file, at);
        self.out.content.agents.push(Arc::new(Agent { place, ..agent }));
    }

    fn check_backing(&mut self, agent: &Agent, at: Cursor) {
        let id = &agent.id;
        match (agent.role, &agent.provider, &agent.model) {
            _ if agent.command.is_some() => {}
            (Role::Node | Role::Coordinator, Some(_), None) => {
                self.error(
                    at.key("provider"),
                    format!("`{id}` has a provider but no model"),
                    "add `model:`; none is implied",
                );
            }
            (Role::Worker, Some(_), None) | (Role::Worker, None, None) => {}
            (_, None, Some(_)) => {
                self.error(
                    at.key("model"),
                    format!("`{id}` has a model but no provider"),
                    "add `provider:`, such as `ollama`; none is assumed",
                );
            }
            (Role::Node, None, None) => {
                self.error(
                    at.key("id"),
                    format!("nothing backs the agent `{id}`"),
                    "give it `provider` and `model`, or a `command`",
                );
            }
            _ => {}
        }
        let (settings, at_settings) = (&agent.coordinator, at.key("coordinator"));
        if settings.instructions.is_some() && settings.system_prompt.is_some() {
            let message = "`instructions` adds to the guidance that `system_prompt` replaces";
            self.error(at_settings.key("instructions"), message, "keep one of the two");
        }
        let by_model =
            settings.synthesis.map_or(agent.has_model(), |synthesis| synthesis == Synthesis::Model);
        if by_model && agent.model.is_none() {
            self.error(
                at_settings.key("synthesis"),
                format!("`{id}` has no model to synthesize with"),
                "give it one, or use `join`",
            );
        }
        if agent.role == Role::Coordinator && agent.output_schema.is_some() && !by_model {
            self.error(
                at.key("output_schema"),
                "joined outputs follow no schema",
                "use `synthesis: model`",
            );
        }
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

    fn tool(&mut self, yaml: Yaml) {
        let Some((mut tool, place, _)) = self.read::<Tool>(yaml) else { return };
        if *tool.id == *WEB_SEARCH {
            return self.error(
                place.at().key("id"),
                "`web_search` is a built-in tool",
                "choose another id",
            );
        }
        let scope = Scope { names: &["goal", "input", "args"], deps: None };
        self.command(Some(&mut tool.command), &mut tool.env, &scope, place.at());
        self.out.content.tools.push(Arc::new(Tool { place, ..tool }));
    }

    fn web_search(&mut self, yaml: Yaml) {
        let Some((mut search, place, sound)) = self.read::<WebSearch>(yaml) else { return };
        let needed =
            if search.provider == SearchProvider::Searxng { "base_url" } else { "api_key" };
        if sound && !place.at().has(needed) {
            self.error(
                place.at().key("provider"),
                format!("this search provider needs `{needed}`"),
                "add it",
            );
        }
        search.base_url.iter_mut().for_each(|url| self.secrets.seal("base_url", url));
        search.api_key.iter_mut().for_each(|key| self.secrets.seal("api_key", key));
        self.out.content.web_search.push(Arc::new(WebSearch { place, ..search }));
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
        scripts::look_beside(command, file.parent().unwrap_or(file), &self.scan.project);
        // A script that arrives after its file changes the command, though no YAML changed.
        command.templates().iter().for_each(|word| self.scan.note(word.source().as_bytes()));
        env.iter_mut().for_each(|(name, setting)| self.secrets.seal(name, setting));
    }

    fn reactions(&mut self, reactions: &[Reaction], at: Cursor) {
        for (reaction, at) in reactions.iter().zip(at.key("reacts_to").items()) {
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
        let (mut all, mut errors) = (Vec::new(), Vec::new());
        for path in self.scan.yaml_files(&root) {
            match self.read_named(&path) {
                Ok(source) => {
                    let mut methods = methods::parse(&source, &mut errors);
                    for subtask in methods.iter_mut().flat_map(|method| &mut method.subtasks) {
                        subtask
                            .command
                            .iter_mut()
                            .for_each(|command| self.connect(command, &mut subtask.env, &path));
                    }
                    all.append(&mut methods);
                }
                Err(error) => errors.push(*error),
            }
        }
        methods::check(&all, &mut errors);
        if !errors.is_empty() {
            self.out.methods_errors.insert(name.clone(), errors);
        }
        self.out.content.methods.insert(name.clone(), all.into());
    }
}
