use super::{Daemon, Model, wait_for};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};
use serde_json::Value;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use tempfile::{NamedTempFile, TempDir};

pub struct Project {
    folder: TempDir,
    pub(super) env: Vec<(String, String)>,
    caps: Vec<(Resource, u64)>,
}

impl Project {
    /// A project with `yaml` as workflows/main.yaml.
    pub fn new(yaml: &str) -> Project {
        let project =
            Project { folder: TempDir::new().unwrap(), env: Vec::new(), caps: Vec::new() };
        project.write("workflows/main.yaml", yaml);
        project
    }

    /// As `new`, with `model` as the provider `mock` (OpenAI's protocol) and as `ollama`.
    pub fn with_model(model: &Model, yaml: &str) -> Project {
        let project = Project::new(yaml).env("OLLAMA_HOST", model.url());
        let provider =
            format!("providers: {{mock: {{kind: openai, base_url: '{}/v1'}}}}", model.url());
        project.write("workflows/providers.yaml", provider);
        project
    }

    pub fn env(mut self, name: &str, value: impl Into<String>) -> Project {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Each process dies once it has more memory, or has used more processor time, than this.
    pub fn capped(mut self, mebibytes: u64, seconds: u64) -> Project {
        self.caps =
            vec![(Resource::Data, mebibytes << 20), (Resource::Cpu, seconds), (Resource::Core, 0)];
        self
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), content).unwrap();
    }

    /// The store, which no process may hold.
    pub fn store(&self) -> sled::Db {
        sled::Config::new().path(self.path(".lattice/store")).segment_size(8 << 20).open().unwrap()
    }

    pub fn script(&self, relative: &str, body: &str) {
        self.write(relative, format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(self.path(relative), fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Empty if the file is not there.
    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_default()
    }

    /// Starts the binary in the project folder, with none of this machine's settings.
    pub fn start(&self, args: &[&str]) -> Running {
        self.start_with_stdin(args, b"")
    }

    pub fn start_with_stdin(&self, args: &[&str], stdin: &[u8]) -> Running {
        let [mut input, stdout, stderr] = [(); 3].map(|()| NamedTempFile::new().unwrap());
        input.write_all(stdin).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_lattice"));
        for &(resource, most) in &self.caps {
            let cap = Rlimit { current: Some(most), maximum: Some(most) };
            // SAFETY: between the fork and the exec, this makes one system call and nothing else.
            unsafe { command.pre_exec(move || Ok(setrlimit(resource, cap)?)) };
        }
        let child = command
            .args(args)
            .current_dir(self.folder.path())
            .env_clear()
            .env("PATH", std::env::var("PATH").unwrap())
            .envs(self.env.clone())
            .stdin(Stdio::from(File::open(input.path()).unwrap()))
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap();
        Running { child, stdout, stderr }
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Finished {
        self.start(args).finish()
    }

    /// The run that `lattice --json fire` prints.
    #[track_caller]
    pub fn fire(&self, target: &str, goal: &str) -> Value {
        self.run(&["--json", "fire", target, goal]).json()
    }

    #[track_caller]
    pub fn serve(&self, flags: &[&str]) -> Daemon {
        Daemon::start(self, flags)
    }
}

/// Killed when dropped.
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file.path()).unwrap()).into_owned()
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let status = wait_for("the command to end", || self.child.try_wait().unwrap());
        Finished { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }

    /// `kill -9`.
    pub fn kill(self) {}
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        if std::thread::panicking() {
            eprintln!("--- a process's standard error:\n{:.5000}", self.stderr());
        }
    }
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn expect(self, code: i32) -> Finished {
        assert_eq!(
            self.code,
            Some(code),
            "stdout:\n{:.3000}\nstderr:\n{:.3000}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => {
                panic!("{error}; stdout:\n{:.3000}\nstderr:\n{:.3000}", self.stdout, self.stderr)
            }
        }
    }
}
