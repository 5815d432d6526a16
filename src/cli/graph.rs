//! `lattice graph`.

use super::folder::Folder;
use super::{Exit, note, print};
use crate::config::{Fallback, Loader};
use crate::diagram::Format;
use anyhow::Result;

#[derive(clap::Args)]
pub struct Graph {
    /// A workflow's id or, failing that, an agent's [default: everything]
    target: Option<String>,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

/// It draws what a daemon would serve, and the exit status says if errors have left something out.
pub fn draw(folder: &Folder, Graph { target, format }: &Graph, json: bool) -> Result<Exit> {
    folder.expect_workflows()?;
    let lattice = Loader::new(&folder.project, Default::default(), Some(Fallback::default()))
        .load()
        .unwrap_or_default();
    let diagram = lattice.diagram(target.as_deref())?;
    print(&if json { diagram.to_json().to_string() } else { diagram.write(*format) });
    lattice.errors.iter().for_each(|error| note(&format!("{error}\n")));
    Ok(if lattice.errors.is_empty() { Exit::Done } else { Exit::Usage })
}
