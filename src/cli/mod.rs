//! The `lattice` command. Results go to standard output; progress and logs go to standard error.

mod archive;
mod args;
mod ask;
mod check;
mod client;
mod commands;
mod doctor;
mod folder;
mod follow;
mod graph;
mod holder;
mod init;
mod input;
mod logs;
mod look;
mod mcp;
mod memory;
mod open;
mod reference;
mod remote;
mod render;
mod screen;
mod serve;
mod show;
mod signals;
mod steer;
mod styled;
mod test;
mod tree;
mod view;

pub use folder::Folder;
pub use holder::{Holder, SHARED_SOCKET};
pub use serve::{lock_daemon, take_store};

use crate::failure::{Code, Failure};
use crate::text::printable;
use args::{Args, Command};
use clap::Parser;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;

#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Waiting = 3,
}

/// Runs this process as the `lattice` command, with `plugins`. It starts a runtime of its own, and
/// ends the process.
pub fn main(plugins: crate::Plugins) -> ExitCode {
    let args = Args::parse();
    let is_daemon = matches!(args.command, Command::Serve(_));
    logs::start(is_daemon, args.log_format);
    let only_logs = is_daemon && args.log_format == logs::Format::Json;
    raise_open_file_limit();
    // One thread: the engine's work is short, and handing it between threads costs more than it.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("the system can start a runtime");
    let json = args.json;
    let exit = runtime
        .block_on(commands::run(args, plugins))
        .unwrap_or_else(|error| report(&error, json, only_logs));
    // Everything is on disk, so nothing is gained by taking it all apart.
    std::process::exit(exit as i32)
}

fn report(error: &anyhow::Error, json: bool, only_logs: bool) -> Exit {
    let failure = error
        .downcast_ref::<Failure>()
        .cloned()
        .unwrap_or_else(|| Code::Unavailable.because(format!("{error:#}")));
    let said = if error.is::<Failure>() { failure.to_string() } else { failure.message.clone() };
    if only_logs {
        tracing::error!("{said}");
    } else {
        note(&format!("error: {said}"));
    }
    if json {
        print(&failure.to_body());
    }
    match failure.code {
        Code::Unavailable
        | Code::StoreFailed
        | Code::MemoryUnavailable
        | Code::QueueFull
        | Code::Interrupted
        | Code::Conflict => Exit::Failed,
        _ => Exit::Usage,
    }
}

/// Each call in flight holds a socket or three pipes.
fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.map_or(65_536, |maximum| maximum.min(65_536));
    // If this is refused, the limit that we have still serves.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit { current: limit.current.map(|current| current.max(wanted)), ..limit },
    );
}

/// A result. A pipe gets it exactly, and a terminal gets it with its control characters spelled out.
fn print(text: &str) {
    if std::io::stdout().is_terminal() { write_out(&printable(text)) } else { write_out(text) }
}

/// A result that is laid out for wherever it goes.
fn print_lines(lay_out: impl FnOnce(styled::Surface) -> Vec<styled::Line>) {
    let surface = styled::Surface::of(&console::Term::stdout());
    write_out(&surface.text(&lay_out(surface)));
}

fn write_out(text: &str) {
    let mut out = std::io::stdout().lock();
    let ending = if text.ends_with('\n') { "" } else { "\n" };
    match write!(out, "{text}{ending}").and_then(|()| out.flush()) {
        // The reader has all that it wants.
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {
            CLOSED.store(true, std::sync::atomic::Ordering::Relaxed)
        }
        Err(error) => {
            note(&format!("error: cannot write the result: {error}"));
            std::process::exit(Exit::Failed as i32);
        }
        Ok(()) => {}
    }
}

/// Nobody reads standard output any more.
static CLOSED: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);

/// Progress, or advice.
fn note(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(text));
}
