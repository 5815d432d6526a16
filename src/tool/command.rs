//! A program as an agent or a tool: its variables, and what its exit means.

use super::{Site, process};
use crate::config::Env;
use crate::failure::{Code, Result};
use crate::run::{CallError, Caller, Trouble};
use crate::text::ending;
use crate::traceparent::Traceparent;
use rustix::process::Signal;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;

use tokio::process::Command;

/// Linux refuses a variable of 128 KiB.
const LARGEST_VARIABLE: usize = 64 << 10;
const REASON_BYTES: usize = 2_000;
/// The daemon's own credentials, and what a Lattice that runs this one may have set.
const WITHHELD: [&str; 10] = [
    Traceparent::VARIABLE,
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

/// To run in the project folder, with Lattice's environment less its credentials, and with `env`.
pub(super) fn prepare(line: &[String], env: &Env, site: &Site) -> Result<Command> {
    let (program, arguments) = line.split_first().expect("config refuses an empty command");
    let mut command = process::program(program, site.project);
    command.args(arguments).current_dir(site.project);
    WITHHELD.iter().fold(&mut command, Command::env_remove);
    for (name, setting) in env {
        command.env(name, site.secrets.reveal(name, setting)?);
    }
    Ok(command)
}

pub(super) async fn call(
    line: &[String],
    stdin: &str,
    env: &Env,
    call: &Caller,
    site: &Site<'_>,
) -> Result<String, CallError> {
    let mut command = prepare(line, env, site)?;
    command
        .env("LATTICE_RUN", call.run.to_string())
        .env("LATTICE_IDEMPOTENCY_KEY", call.key.to_string());
    command.envs(Traceparent::current().map(|context| (Traceparent::VARIABLE, context)));
    command.envs(call.missing.iter().map(|missing| ("LATTICE_MISSING", missing.replace('\0', ""))));

    let mut files = Vec::new();
    for (name, value) in
        [("LATTICE_GOAL", &*call.request.goal), ("LATTICE_INPUT", &call.request.input.to_string())]
    {
        if value.len() <= LARGEST_VARIABLE && !value.contains('\0') {
            command.env(name, value);
            continue;
        }
        let file = tempfile::NamedTempFile::new_in(site.scratch)
            .and_then(|mut file| file.write_all(value.as_bytes()).map(|()| file));
        let file = file.map_err(|error| {
            Code::CommandFailed.because(format!("cannot write {name}_FILE: {error}"))
        })?;
        command.env(format!("{name}_FILE"), file.path());
        files.push(file.into_temp_path());
    }

    let finished = process::run(command, stdin.as_bytes(), call.timeout).await?;
    if finished.status.success() {
        return Ok(String::from_utf8_lossy(&finished.stdout).into_owned());
    }
    let said = [&finished.stderr_end, &finished.stdout]
        .into_iter()
        .find(|bytes| !bytes.trim_ascii().is_empty());
    let said = said
        .map(|bytes| site.secrets.scrub(&String::from_utf8_lossy(bytes)).into_owned())
        .unwrap_or_default();
    let reason = ending(&said, REASON_BYTES);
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
