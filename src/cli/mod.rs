//! The `lattice` command. Results go to standard output; progress and logs go to standard error.

mod args;
mod check;
mod client;
mod commands;
mod folder;
mod follow;
mod holder;
mod input;
mod look;
mod memory;
mod reference;
mod remote;
mod render;
mod serve;
mod signals;
mod steer;

use crate::failure::{Code, Failure};
use crate::text::printable;
use args::{Args, Command};
use clap::Parser;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Waiting = 3,
}

/// Runs the command that this process was started with.
pub fn main() -> ExitCode {
    let args = Args::parse();
    start_logging(matches!(args.command, Command::Serve(_)));
    raise_open_file_limit();
    // One thread: the engine's work is short, and handing it between threads costs more than it.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("the system can start a runtime");
    let json = args.json;
    let exit = runtime.block_on(commands::run(args)).unwrap_or_else(|error| report(&error, json));
    // Everything is on disk, so nothing is gained by taking it all apart.
    std::process::exit(exit as i32)
}

fn report(error: &anyhow::Error, json: bool) -> Exit {
    let failure = error
        .downcast_ref::<Failure>()
        .cloned()
        .unwrap_or_else(|| Code::Unavailable.because(format!("{error:#}")));
    note(&format!(
        "error: {}",
        if error.is::<Failure>() { failure.to_string() } else { failure.message.clone() }
    ));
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

fn start_logging(is_daemon: bool) {
    let usual = Targets::new()
        .with_target("latticed", if is_daemon { LevelFilter::INFO } else { LevelFilter::ERROR });
    let filter = std::env::var("RUST_LOG")
        .ok()
        .filter(|text| !text.is_empty())
        .and_then(|text| text.parse().ok())
        .unwrap_or(usual);
    let format = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(format).with(filter).init();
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
    let mut out = std::io::stdout().lock();
    let text =
        if out.is_terminal() { printable(text).into() } else { std::borrow::Cow::from(text) };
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
