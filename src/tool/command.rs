//! A program as an agent or a tool: its variables, and what its exit means.

use super::process;
use crate::config::{Env, Secrets};
use crate::failure::Code;
use crate::limits;
use crate::run::{CallError, CommandCall, Trouble};
use crate::text::Text;
use rustix::process::Signal;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use tokio::process::Command;

/// Linux refuses a variable of 128 KiB.
const LARGEST_VARIABLE: usize = 64 << 10;
const REASON_BYTES: usize = 2_000;
/// The daemon's own credentials, and what a Lattice that runs this one may have set.
const WITHHELD: [&str; 9] = [
    "LATTICE_TOKEN",
    "LATTICE_NATS",
    "LATTICE_NATS_TOKEN",
    "LATTICE_NATS_NKEY",
    "LATTICE_GOAL",
    "LATTICE_GOAL_FILE",
    "LATTICE_INPUT",
    "LATTICE_INPUT_FILE",
    "LATTICE_MISSING",
];

pub struct Folders<'a> {
    pub project: &'a Path,
    pub scratch: &'a Path,
}

/// `today` is the owner's `env` as the files have it now. Only its credentials are used.
pub async fn call(
    call: &CommandCall,
    today: Option<&Env>,
    folders: Folders<'_>,
    secrets: &Secrets,
) -> Result<Text, CallError> {
    let (program, arguments) =
        call.arguments.split_first().expect("config refuses an empty command");
    let mut command = Command::new(if program.contains('/') {
        folders.project.join(program)
    } else {
        program.into()
    });
    command.args(arguments).current_dir(folders.project);
    WITHHELD.iter().fold(&mut command, Command::env_remove);
    command
        .env("LATTICE_RUN", call.run.to_string())
        .env("LATTICE_IDEMPOTENCY_KEY", call.idempotency_key.to_string());
    command.envs(call.missing.iter().map(|missing| ("LATTICE_MISSING", missing.replace('\0', ""))));

    let mut files = Vec::new();
    for (name, value) in
        [("LATTICE_GOAL", &*call.request.goal), ("LATTICE_INPUT", &call.request.input.to_string())]
    {
        if value.len() <= LARGEST_VARIABLE && !value.contains('\0') {
            command.env(name, value);
            continue;
        }
        let file = tempfile::NamedTempFile::new_in(folders.scratch)
            .and_then(|mut file| file.write_all(value.as_bytes()).map(|()| file));
        let file = file.map_err(|error| {
            Code::CommandFailed.because(format!("cannot write {name}_FILE: {error}"))
        })?;
        command.env(format!("{name}_FILE"), file.path());
        files.push(file.into_temp_path());
    }
    for (name, setting) in &call.env {
        let current = today.and_then(|env| env.get(name)).filter(|_| setting.is_secret(name));
        command.env(name, secrets.reveal(name, current.unwrap_or(setting))?);
    }

    let finished = process::run(command, call.stdin.as_bytes(), call.timeout).await?;
    if finished.status.success() {
        let text: Text = secrets.scrub(&String::from_utf8_lossy(&finished.stdout)).into();
        // Bytes that are not UTF-8 grow as they are replaced.
        limits::check_output(text.len()).map_err(|failure| Trouble::Stopped.with(failure))?;
        return Ok(text);
    }
    let said = [&finished.stderr_end, &finished.stdout]
        .into_iter()
        .find(|bytes| !bytes.trim_ascii().is_empty());
    let said = said
        .map(|bytes| secrets.scrub(String::from_utf8_lossy(bytes).trim()).into_owned())
        .unwrap_or_default();
    let reason = &said[said.ceil_char_boundary(said.len().saturating_sub(REASON_BYTES))..];
    let message = format!(
        "the command ended with {}{}{reason}",
        finished.status,
        if reason.is_empty() { "" } else { ": " }
    );
    // These come from outside, as when a service manager stops the daemon and all its children.
    let interrupted =
        [Signal::KILL, Signal::TERM, Signal::INT, Signal::HUP].map(|signal| Some(signal.as_raw()));
    let trouble = if interrupted.contains(&finished.status.signal()) {
        Trouble::CutOff
    } else {
        Trouble::PASSING
    };
    Err(trouble.with(Code::CommandFailed.because(message)))
}
