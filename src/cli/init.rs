//! Setting up: `lattice init`, `schema` and `completions`.

use super::args::Args;
use super::{Exit, note, print};
use crate::config::{Loader, schema};
use crate::failure::Code;
use crate::text::listing;
use anyhow::{Context, Result, bail};
use clap::CommandFactory;
use serde_json::json;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

/// The templates' first lines point editors here.
const SCHEMA_FILE: &str = "lattice.schema.json";

/// No two share an id or a path, so one project can hold them all.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Template {
    /// Four commands in a graph. It needs no model
    #[default]
    Hello,
    /// A schedule, a condition and an event. It needs no model
    Monitor,
    /// A model that answers from your files, with tools (Ollama)
    Assistant,
    /// Models draft, criticize and revise, and you approve (Ollama)
    Review,
    /// A coordinator that plans by a method or a model, and its workers (Ollama)
    Team,
}

macro_rules! files {
    ($($path:literal),*) => { &[$(($path, include_str!(concat!("templates/", $path)))),*] };
}

impl Template {
    fn files(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Template::Hello => files!["workflows/hello.yaml", "workflows/hello.test.yaml"],
            Template::Monitor => files!["workflows/monitor.yaml", "workflows/monitor.test.yaml"],
            Template::Assistant => {
                files![
                    "workspace/notes.md",
                    "workflows/assistant.yaml",
                    "workflows/assistant.test.yaml"
                ]
            }
            Template::Review => files!["workflows/review.yaml", "workflows/review.test.yaml"],
            Template::Team => {
                files!["methods/team.yaml", "workflows/team.yaml", "workflows/team.test.yaml"]
            }
        }
    }
}

pub fn init(project: &Path, template: Template, json: bool) -> Result<Exit> {
    let exists = |path: &str| project.join(path).symlink_metadata().is_ok();
    let differs = |(path, text): &&(&str, &str)| {
        exists(path) && !fs::read(project.join(path)).is_ok_and(|own| own == text.as_bytes())
    };
    let taken: Vec<_> = template.files().iter().filter(differs).map(|(path, _)| path).collect();
    if !taken.is_empty() {
        bail!(Code::BadRequest.because(format!(
            "this would overwrite {}, so nothing was written; move that away, or name another folder with -C",
            listing(taken)
        )));
    }
    let (schema, mut written) = (format!("{:#}\n", schema::schema()), Vec::new());
    let files = template.files().iter().copied().chain([(SCHEMA_FILE, &*schema)]);
    for (name, text) in files.filter(|(path, _)| !exists(path)) {
        let path = project.join(name);
        fs::create_dir_all(path.parent().unwrap_or(project))
            .and_then(|()| File::create_new(&path)?.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
        written.push(name);
    }
    // Each workflow's header shows how to run it.
    let lines = template.files().iter().flat_map(|(_, text)| text.lines());
    let next: Vec<_> = lines.filter_map(|line| line.strip_prefix("#   ")).collect();
    if json {
        print(&json!({"written": written, "next": next}).to_string());
    } else {
        written.iter().for_each(|path| print(&format!("wrote {path}")));
        let place = if project == Path::new(".") {
            String::new()
        } else {
            format!(" in {}", project.display())
        };
        let opening = if written.is_empty() { "It is all there already. " } else { "\n" };
        note(&format!("{opening}Try this{place}:\n  {}", next.join("\n  ")));
    }
    let lattice = Loader::new(project, Default::default(), None).load().unwrap_or_default();
    if !lattice.errors.is_empty() {
        note("\nWith its other files, the project has errors. `lattice check` shows them.");
    }
    Ok(Exit::Done)
}

pub fn schema() -> Exit {
    print(&format!("{:#}", schema::schema()));
    Exit::Done
}

pub fn completions(shell: clap_complete::Shell) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "lattice", &mut script);
    print(&String::from_utf8_lossy(&script));
    Exit::Done
}
