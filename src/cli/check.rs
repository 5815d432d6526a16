//! `lattice check`.

use super::folder::Folder;
use super::{Exit, note, print, render};
use crate::config::Loader;
use crate::text;
use anyhow::Result;

pub fn check(folder: &Folder, json: bool) -> Result<Exit> {
    folder.expect_workflows()?;
    let lattice = Loader::new(&folder.project, Default::default(), None).load().unwrap_or_default();
    lattice
        .errors
        .iter()
        .chain(&lattice.warnings)
        .for_each(|diagnostic| note(&format!("{diagnostic}\n")));
    for (file, tasks) in
        lattice.frontiers().into_iter().filter(|(_, tasks)| !json && !tasks.is_empty())
    {
        print(&text::printable(&format!("{file} leaves to a model: {}", text::listing(tasks))));
    }
    let counts = [
        (lattice.agents.len(), "agent"),
        (lattice.workflows.len(), "workflow"),
        (lattice.errors.len(), "error"),
        (lattice.warnings.len(), "warning"),
    ];
    print(&if json {
        lattice.overview().to_string()
    } else {
        counts.map(|(count, noun)| render::counted(count as u64, noun)).join(", ")
    });
    Ok(if lattice.errors.is_empty() { Exit::Done } else { Exit::Usage })
}
