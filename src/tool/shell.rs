//! The `shell` tool.

use super::workspace::{Access, Workspace};
use super::{ROOM, Site, process, refuse, sandbox};
use crate::config::{Agent, Duration};
use crate::run::CallError;
use crate::text::{ending, shortened};
use tokio::process::Command;

/// The end of standard error has room of its own, since it says why a command failed.
const ERROR_BYTES: usize = 16 << 10;

/// A command's failure is a result like any other: it may have changed things all the same.
pub(super) async fn call(
    line: &str,
    agent: &Agent,
    timeout: Duration,
    site: &Site<'_>,
) -> Result<String, CallError> {
    let workspace = Workspace::new(agent.cwd.as_ref(), site);
    let cannot =
        |error: &dyn std::fmt::Display| refuse(format!("cannot set up the shell: {error}"));
    let base = workspace.resolve(".", Access::Read)?;
    workspace.open(&base, Access::Write).map_err(|error| cannot(&error))?;
    let scratch = tempfile::tempdir().map_err(|error| cannot(&error))?;

    let mut command = match agent.shell_command.split_first() {
        Some((executor, arguments)) => {
            let mut command = process::program(executor, site.project);
            command.args(arguments);
            command
        }
        None => {
            let mut command = Command::new("/bin/sh");
            command.arg("-c");
            command
        }
    };
    command
        .arg(line)
        .current_dir(&workspace.base)
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("HOME", &workspace.base).env("TMPDIR", scratch.path()).env("LANG", "C.UTF-8");
    // Where it is not available, a person has approved this call.
    if agent.wants_sandbox() && sandbox::is_available() {
        sandbox::confine(&mut command, &workspace, scratch.path(), site)
            .map_err(|error| cannot(&error))?;
    }
    let finished = process::run(command, b"", timeout).await?;
    let [output, errors] = [&finished.stdout, &finished.stderr_end]
        .map(|bytes| site.secrets.scrub(&String::from_utf8_lossy(bytes)).into_owned());
    let errors = match ending(&errors, ERROR_BYTES) {
        "" => String::new(),
        end => format!("\n[standard error]\n{end}"),
    };
    let text = shortened(&output, ROOM - errors.len()).into_owned() + &errors;
    Ok(match (finished.status.success(), text.is_empty()) {
        (true, true) => "The command printed nothing.".into(),
        (true, false) => text,
        (false, _) => format!("[{}]\n{text}", finished.status),
    })
}
