//! `--coordinator FILE`: agent keys that are laid over a coordinator for one fire.

use super::agent::{Agent, Role};
use super::diagnostic::{Diagnostic, Source, Span};
use super::lattice::Lattice;
use super::scan::Scan;
use super::secrets::Secrets;
use super::yaml::{self, Kind, Yaml};
use super::{Coordination, agent, file, link, reader};
use crate::failure::{Code, Failure, Result};
use crate::text;
use serde::de::DeserializeOwned;
use std::path::Path;
use std::sync::Arc;

/// A file that a command was given.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Given {
    pub path: String,
    pub text: String,
}

pub fn refusal(what: &str, mut errors: Vec<Diagnostic>) -> Option<Failure> {
    errors.sort();
    errors.dedup();
    let errors: Vec<_> = errors.iter().map(Diagnostic::to_string).collect();
    let count =
        if errors.len() == 1 { "an error".to_owned() } else { format!("{} errors", errors.len()) };
    (!errors.is_empty())
        .then(|| Code::ConfigInvalid.because(format!("{what} {count}\n\n{}", errors.join("\n\n"))))
}

impl Given {
    fn parse(&self, errors: &mut Vec<Diagnostic>) -> (Arc<Source>, Yaml) {
        let source =
            Arc::new(Source { name: self.path.clone(), text: self.text.replace("\r\n", "\n") });
        let mut documents = yaml::parse(&source, errors).unwrap_or_default().into_iter();
        let first =
            documents.next().unwrap_or(Yaml { kind: Kind::Map(Vec::new()), span: Span::default() });
        errors.extend(documents.map(|more| {
            source.locate(more.span).error("this is a second document").help("keep one")
        }));
        (source, first)
    }

    /// Reads it as the config files are read.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        let mut errors = Vec::new();
        let (source, mut yaml) = self.parse(&mut errors);
        let value =
            errors.is_empty().then(|| reader::read(&mut yaml, &source, &mut errors)).flatten();
        refusal("the file has", errors).map_or_else(
            || value.ok_or_else(|| Code::ConfigInvalid.because("the file is empty")),
            Err,
        )
    }
}

/// Settings that belong under `coordinator:` may stand at the top.
fn nest(overlay: &mut Yaml) {
    let (own, shared) =
        (serde_json::json!(Coordination::default()), serde_json::json!(Agent::default()));
    let Kind::Map(entries) = &mut overlay.kind else { return };
    let is_setting = |(key, _): &mut (Yaml, Yaml)| {
        key.text().is_some_and(|key| own.get(key).is_some() && shared.get(key).is_none())
    };
    let settings: Vec<_> = entries.extract_if(.., is_setting).collect();
    let span = settings.first().map_or(overlay.span, |(key, _)| key.span);
    agent::fill(
        overlay,
        &Yaml { kind: Kind::Text("coordinator".into()), span },
        &Yaml { kind: Kind::Map(settings), span },
        true,
    );
}

impl Lattice {
    /// This lattice, with `given` laid over the coordinator that it names by `id`, or else over each
    /// of `coordinators`. It is checked as any config is.
    pub fn overlaid(
        &self,
        given: &Given,
        coordinators: &[&Agent],
        project: &Path,
        secrets: &Secrets,
    ) -> Result<Lattice> {
        let mut errors = Vec::new();
        let (source, mut overlay) = given.parse(&mut errors);
        for (key, _) in overlay.entries().filter(|(key, _)| {
            matches!(key.text(), Some("role" | "depends_on" | "reacts_to" | "emits"))
        }) {
            errors.push(
                source
                    .locate(key.span)
                    .error("one fire cannot rewire the lattice")
                    .help("remove this key"),
            );
        }
        nest(&mut overlay);
        let named = overlay.get("id");
        let chosen: Vec<_> = coordinators
            .iter()
            .filter(|agent| named.is_none_or(|id| id.text() == Some(&agent.id)))
            .collect();
        if let Some(id) = named.filter(|_| chosen.is_empty()) {
            errors.push(source.locate(id.span).unknown(
                "coordinator",
                id.text().unwrap_or_default(),
                coordinators.iter().map(|agent| &*agent.id),
            ));
        }
        let mut lattice = self.clone();
        for base in chosen {
            debug_assert!(base.role == Role::Coordinator);
            let mut yaml = overlay.clone();
            agent::underlay(
                &mut yaml,
                &Yaml::of(
                    serde_json::from_str(&text::json(base)).unwrap_or_default(),
                    overlay.span,
                ),
            );
            let compiled = file::compile_agent(&source, yaml, &mut Scan::new(project), secrets);
            errors.extend(
                compiled.errors.into_iter().chain(compiled.methods_errors.into_values().flatten()),
            );
            lattice.methods.extend(compiled.content.methods);
            for agent in compiled.content.agents {
                lattice.agents.insert(base.id.clone(), agent.clone());
                errors.extend(link::check_agent(&lattice, &agent));
            }
        }
        refusal("the file has", errors).map_or(Ok(lattice), Err)
    }
}
