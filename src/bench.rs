//! Lets `benches/` time the planner apart from the store. No part of the API.

use crate::config::Loader;
use crate::coordinator;
use anyhow::Context;
use std::path::Path;
use std::sync::Arc;

/// A function that plans a goal by the methods of the coordinator `chief`, and counts the tasks.
pub fn planner(project: &Path) -> anyhow::Result<impl Fn(&str) -> anyhow::Result<usize>> {
    let secrets = Arc::default();
    let lattice = Loader::new(project, Arc::clone(&secrets), None).load().context("no files")?;
    lattice.refusal().map_or(Ok(()), Err)?;
    let definition = lattice.define("chief", false, project, &secrets)?;
    let methods = definition.nodes[0].methods.clone().context("no methods")?;
    Ok(move |goal: &str| {
        let outline = coordinator::expand(&methods, goal, &[("goal", goal.into())], &[])?;
        Ok(outline.context("no root matches the goal")?.flatten()?.len())
    })
}
