//! What runs need of this machine.

use super::{Finding, Health};
use crate::cli::client::{Client, Stay, url};
use crate::cli::folder::Folder;
use crate::cli::render::counted;
use crate::config::Lattice;
use rustix::fs::{Access, access, statvfs};
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

/// Under this, the store may soon be unable to add a segment.
const LITTLE_ROOM: u64 = 100 << 20;

/// Only a program that is named outright can be looked for.
pub fn programs(lattice: &Lattice, folder: &Folder) -> Vec<Finding> {
    let agents = lattice.agents.values().map(|it| (&it.id, &it.command, &it.env));
    let tools = lattice.tools.values().map(|it| (&it.id, &it.command, &it.env));
    let hooks = lattice.policy.hooks.iter().map(|it| (&it.id, &it.command, &it.env));
    let named = agents.chain(tools).chain(hooks).filter_map(|(id, command, env)| {
        let program = command.as_ref()?.templates().first().filter(|word| word.is_plain())?;
        (!env.contains_key("PATH")).then(|| (program.source(), id))
    });
    let (users, search) = (named.collect::<BTreeMap<_, _>>(), std::env::var_os("PATH"));
    let runs = |path: &Path| {
        let path = folder.project.join(path);
        path.is_file() && access(&path, Access::EXEC_OK).is_ok()
    };
    let is_found = |program: &str| match program.contains('/') {
        true => runs(program.as_ref()),
        false => search.iter().flat_map(std::env::split_paths).any(|bin| runs(&bin.join(program))),
    };
    let missing = users.iter().filter(|(program, _)| !is_found(program)).map(|(program, user)| {
        Health::Failed
            .of(
                format!("program {program}"),
                format!("`{user}` runs it, but it is missing or not executable"),
            )
            .remedy("install it, make it executable with `chmod +x`, or correct `command`")
    });
    let mut findings: Vec<_> = missing.collect();
    if findings.is_empty() && !users.is_empty() {
        findings.push(
            Health::Ok.of("commands", format!("{} found", counted(users.len() as u64, "program"))),
        );
    }
    findings
}

pub fn sandbox(lattice: &Lattice) -> Option<Finding> {
    lattice.agents.values().find(|agent| agent.holds("shell") && agent.wants_sandbox())?;
    Some(match crate::tool::can_confine() {
        true => Health::Ok.of("sandbox", "the shell can be confined"),
        false => Health::Warning
            .of("sandbox", "this kernel cannot confine the shell, so each call will need approval")
            .remedy("use a kernel with Landlock, or give the agent a `shell_command`"),
    })
}

/// Makes no store where there is none.
pub async fn store(folder: Folder) -> Vec<Finding> {
    let (data, elsewhere) = (folder.data.clone(), "name another folder with --data");
    let (place, nearest) =
        (data.display(), data.ancestors().find(|it| it.exists()).unwrap_or(&data));
    if !nearest.is_dir() || access(nearest, Access::WRITE_OK).is_err() {
        let finding = Health::Failed.of("store", format!("cannot write in {}", nearest.display()));
        return vec![finding.remedy(format!("correct its permissions, or {elsewhere}"))];
    }
    let free =
        statvfs(nearest).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
    let room = (free < LITTLE_ROOM).then(|| {
        let finding = Health::Warning.of("disk", format!("only {} MiB are free", free >> 20));
        finding.remedy(format!("free some space, shorten --retain, or {elsewhere}"))
    });
    let state = if data.join("store.lock").exists() {
        match open(folder).await {
            Ok(true) => Health::Ok.of("store", format!("a daemon is serving {place}")),
            Ok(false) => Health::Ok.of("store", format!("{place} opens; no daemon is serving it")),
            Err(error) => Health::Failed
                .of("store", format!("{error:#}"))
                .remedy(format!("stop what holds it, restore it from an export, or {elsewhere}")),
        }
    } else {
        Health::Ok.of("store", format!("the first run will make it in {place}"))
    };
    [state].into_iter().chain(room).collect()
}

/// Whether a daemon holds the store, once it has answered.
async fn open(folder: Folder) -> anyhow::Result<bool> {
    let mut client = Client::new(folder, None, Stay::Briefly)?;
    let health = tokio::time::timeout(Duration::from_secs(20), client.get(url(&["healthz"]))).await;
    client.leave(std::future::pending::<()>()).await;
    health.map_err(|_| anyhow::anyhow!("the process that holds it does not answer"))??;
    client.has_daemon()
}
