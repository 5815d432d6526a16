//! The log, on standard error.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    /// One object a line
    Json,
}

pub fn start(is_daemon: bool, format: Format) {
    let usual = Targets::new()
        .with_target("latticed", if is_daemon { LevelFilter::INFO } else { LevelFilter::ERROR });
    let filter = std::env::var("RUST_LOG")
        .ok()
        .filter(|text| !text.is_empty())
        .and_then(|text| text.parse().ok())
        .unwrap_or(usual);
    let text = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    let lines = match format {
        Format::Text => text.boxed(),
        Format::Json => text.json().flatten_event(true).with_span_list(false).boxed(),
    };
    // A program that has plugins may have a log of its own.
    let _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
}
