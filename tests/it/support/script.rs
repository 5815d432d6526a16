//! A Python script in `tests/` that reads and prints lines of JSON.

use super::wait_for;
use serde_json::Value;
use std::io::Write;
use std::process::{Child, Command, Stdio};
use tempfile::NamedTempFile;

pub const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/python/bin/python");

/// Killed when dropped.
pub struct Script {
    child: Child,
    stdout: NamedTempFile,
    taken: usize,
}

impl Script {
    pub fn start(name: &str, args: &[&str], env: &[(&str, &str)]) -> Script {
        let stdout = NamedTempFile::new().unwrap();
        let child = Command::new(PYTHON)
            .arg(format!("{}/tests/{name}.py", env!("CARGO_MANIFEST_DIR")))
            .args(args)
            .env_clear()
            .env("PATH", std::env::var("PATH").unwrap())
            .envs(env.iter().copied())
            .stdin(Stdio::piped())
            .stdout(stdout.reopen().unwrap())
            .spawn()
            .unwrap();
        Script { child, stdout, taken: 0 }
    }

    pub fn send(&mut self, line: impl std::fmt::Display) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn close_input(&mut self) {
        self.child.stdin.take();
    }

    /// The whole lines that have not been taken.
    pub fn lines(&self) -> Vec<Value> {
        let text = std::fs::read_to_string(self.stdout.path()).unwrap();
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.skip(self.taken).map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn take(&mut self) -> Value {
        let line = wait_for("a line from the script", || {
            let (exit, line) = (self.child.try_wait().unwrap(), self.lines().into_iter().next());
            assert!(exit.is_none() || line.is_some(), "the script ended with {exit:?}");
            line
        });
        self.taken += 1;
        line
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}
