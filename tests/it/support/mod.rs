//! A project folder, the binary, a daemon and a scripted model server.

pub mod browser;
mod daemon;
#[path = "../../../src/fuzz.rs"]
pub mod fuzz;
mod model;
mod nats;
mod project;
mod script;
mod steps;
mod terminal;

pub use daemon::Daemon;
pub use model::{Gate, Model, Reply, Request};
pub use nats::{Nats, in_every_mode};
pub use project::{Finished, Project, Running};
pub use script::{PYTHON, Script};
pub use steps::{CHAIN, id_of};
pub use terminal::Terminal;

use std::time::{Duration, Instant};

/// Only bounds a test that has gone wrong: no test passes or fails by speed.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Asserts that `text`, a string or JSON, holds `part`.
#[track_caller]
pub fn assert_has(text: impl Into<serde_json::Value>, part: &str) {
    let text = text.into();
    let text = text.as_str().map_or_else(|| text.to_string(), str::to_owned);
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
