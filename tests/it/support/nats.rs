//! A nats-server of the test's own, and a client for it.

use super::{Daemon, PATIENCE, Project, wait_for};
use async_nats::jetstream::{self, stream};
use async_nats::{Client, HeaderMap, Request};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use std::fs::{self, File};
use std::process::{Child, Command};
use tempfile::TempDir;

/// Killed when dropped.
pub struct Nats {
    folder: TempDir,
    flags: Vec<String>,
    port: String,
    server: Option<Child>,
}

#[derive(Debug)]
pub struct Stored {
    pub subject: String,
    pub text: String,
    headers: HeaderMap,
}

impl Stored {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.as_str())
    }
}

impl Nats {
    /// With JetStream.
    pub fn new() -> Nats {
        Nats::with_flags(&["-js"])
    }

    pub fn with_flags(flags: &[&str]) -> Nats {
        let flags = flags.iter().map(|flag| flag.to_string()).collect();
        // With port -1, the server picks a free one.
        let mut nats =
            Nats { folder: TempDir::new().unwrap(), flags, port: "-1".into(), server: None };
        nats.start();
        nats
    }

    /// After `stop`, on the same port and with the same streams.
    pub fn start(&mut self) {
        let log = self.folder.path().join("log");
        let server = Command::new("nats-server")
            .args(["-a", "127.0.0.1", "-p", &self.port, "-sd"])
            .arg(self.folder.path().join("data"))
            .args(&self.flags)
            .stderr(File::create(&log).unwrap())
            .spawn()
            .expect("nats-server must be on PATH; scripts/test installs it");
        let server = self.server.insert(server);
        self.port = wait_for("nats-server to be ready", || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(server.try_wait().unwrap().is_none(), "nats-server exited:\n{log}");
            let (before, _) = log.split_once("Server is ready")?;
            Some(before.split_once("client connections on 127.0.0.1:")?.1.lines().next()?.into())
        });
    }

    pub fn stop(&mut self) {
        let mut server = self.server.take().unwrap();
        kill_process(Pid::from_child(&server), Signal::INT).unwrap();
        server.wait().unwrap();
    }

    /// Removes the streams of a stopped server.
    pub fn wipe(&self) {
        fs::remove_dir_all(self.folder.path().join("data")).unwrap();
    }

    /// A copy of the streams of a stopped server.
    pub fn back_up(&self) -> TempDir {
        let backup = TempDir::new().unwrap();
        copy_data(&self.folder, &backup);
        backup
    }

    pub fn restore(&self, backup: &TempDir) {
        self.wipe();
        copy_data(backup, &self.folder);
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// Runs `work` on a new connection, so that a restart of the server leaves nothing stale.
    pub fn client<T>(&self, work: impl AsyncFnOnce(Client) -> T) -> T {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { work(async_nats::connect(self.url()).await.unwrap()).await })
    }

    pub fn jetstream<T>(&self, work: impl AsyncFnOnce(jetstream::Context) -> T) -> T {
        self.client(async |client| work(jetstream::new(client)).await)
    }

    /// The reply, which for a subject that a stream keeps is the stream's acknowledgement.
    pub fn request(&self, subject: &str, headers: &[(&str, &str)], body: &[u8]) -> Value {
        let mut request = Request::new().payload(body.to_vec().into()).timeout(Some(PATIENCE));
        if !headers.is_empty() {
            let mut map = HeaderMap::new();
            headers.iter().for_each(|(name, value)| map.insert(*name, *value));
            request = request.headers(map);
        }
        let reply =
            self.client(async |client| client.send_request(subject.to_owned(), request).await);
        serde_json::from_slice(&reply.unwrap().payload).unwrap()
    }

    pub fn send(&self, subject: &str, body: &str) -> Value {
        self.request(subject, &[], body.as_bytes())
    }

    /// Keeps the lifecycle subjects in the stream `seen`, which misses nothing across a restart.
    pub fn record_lifecycle(&self) {
        let subjects = vec!["lattice.run.>".into(), "lattice.node.>".into()];
        let config = stream::Config { name: "seen".into(), subjects, ..Default::default() };
        self.jetstream(async |jetstream| drop(jetstream.create_stream(config).await.unwrap()));
    }

    pub fn stored(&self, stream: &str) -> Vec<Stored> {
        self.jetstream(async |jetstream| {
            let stream = jetstream.get_stream(stream).await.unwrap();
            let (state, mut all) = (&stream.cached_info().state, Vec::new());
            for sequence in state.first_sequence.max(1)..=state.last_sequence {
                all.extend(stream.get_raw_message(sequence).await.map(|message| Stored {
                    subject: message.subject.to_string(),
                    text: String::from_utf8_lossy(&message.payload).into_owned(),
                    headers: message.headers,
                }));
            }
            all
        })
    }

    /// All that `stream` holds, once that is at least `count` messages.
    #[track_caller]
    pub fn wait_for_stored(&self, stream: &str, count: usize) -> Vec<Stored> {
        wait_for(&format!("{count} messages in {stream}"), || {
            Some(self.stored(stream)).filter(|all| all.len() >= count)
        })
    }

    /// Returns once the daemon has acknowledged every message in `stream`.
    #[track_caller]
    pub fn wait_until_consumed(&self, stream: &str) {
        wait_for(&format!("{stream} to be consumed"), || {
            let info = self.jetstream(async |jetstream| {
                jetstream.get_stream(stream).await.ok()?.consumer_info("daemon").await.ok()
            })?;
            (info.num_pending == 0 && info.num_ack_pending == 0).then_some(())
        })
    }

    #[track_caller]
    pub fn join(&self, project: &Project, flags: &[&str]) -> Daemon {
        project.serve(&[&["--nats", &self.url(), "--cluster"], flags].concat())
    }

    #[track_caller]
    pub fn serve(&self, project: &Project) -> Daemon {
        project.serve(&["--nats", &self.url()])
    }
}

fn copy_data(from: &TempDir, to: &TempDir) {
    let copied = Command::new("cp").arg("-R").arg(from.path().join("data")).arg(to.path()).status();
    assert!(copied.unwrap().success());
}

impl Drop for Nats {
    fn drop(&mut self) {
        if let Some(server) = &mut self.server {
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }
}

/// Runs `test` without NATS, with it, and as a cluster. It is given the flags for `serve`.
pub fn in_every_mode(test: impl Fn(&[&str]) + Sync) {
    let (nats, shared) = (Nats::new(), Nats::new());
    let modes: [&[&str]; 3] =
        [&[], &["--nats", &nats.url()], &["--nats", &shared.url(), "--cluster"]];
    // Side by side, since a cluster spends its time waiting for leases to lapse.
    std::thread::scope(|scope| {
        for flags in modes {
            let name = format!("{} {flags:?}", std::thread::current().name().unwrap_or_default());
            std::thread::Builder::new().name(name).spawn_scoped(scope, || test(flags)).unwrap();
        }
    });
}
