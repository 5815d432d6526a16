//! The ways in to a daemon, and many clients at once.

use crate::support::{Daemon, Nats, Project};
use bytes::Bytes;
use futures_util::future::join_all;
use std::cell::Cell;
use std::time::{Duration, Instant};
use tokio::runtime::Runtime;

const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Http,
    /// HTTP, to a daemon that publishes to NATS.
    Publishing,
    /// `lattice.call`.
    Nats,
    /// HTTP, to the one daemon of a cluster on one NATS server.
    Cluster,
}

pub fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

pub struct Front {
    pub daemon: Daemon,
    http: reqwest::Client,
    calls: Option<async_nats::Client>,
    runtime: Runtime,
    fired: Cell<usize>,
    _server: Option<Nats>,
}

impl Front {
    pub fn open(project: &Project, mode: Mode) -> Front {
        let (server, runtime) = ((mode != Mode::Http).then(Nats::new), runtime());
        let daemon = match &server {
            None => project.serve(&[]),
            Some(server) if mode == Mode::Cluster => server.join(project, &[]),
            Some(server) => server.serve(project),
        };
        let connect = |server: &Nats| {
            let options = async_nats::ConnectOptions::new().request_timeout(Some(PATIENCE));
            runtime.block_on(options.connect(server.url())).unwrap()
        };
        let calls = server.as_ref().filter(|_| mode == Mode::Nats).map(connect);
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Front { daemon, http, calls, runtime, fired: Cell::new(0), _server: server }
    }

    /// Fires the goal `gN`, and checks how the run has settled.
    async fn fire(&self, target: &str, status: &str) {
        let goal = format!("g{}", self.fired.replace(self.fired.get() + 1));
        let run: Bytes = match &self.calls {
            Some(nats) => {
                nats.request(format!("lattice.call.{target}"), goal.into()).await.unwrap().payload
            }
            None => {
                let url = format!("http://{}/v1/fire/{target}?wait=true", self.daemon.address);
                let request = self.http.post(url).bearer_auth(&self.daemon.token);
                let response = request.body(format!(r#"{{"goal":"{goal}"}}"#)).send().await;
                response.unwrap().bytes().await.unwrap()
            }
        };
        // The run's own status comes before its nodes'.
        let start = String::from_utf8_lossy(&run[..run.len().min(1_000)]);
        let found = start.split_once(r#""status":""#).map(|(_, rest)| rest);
        assert!(found.is_some_and(|rest| rest.starts_with(status)), "{start}");
    }

    /// `clients` fire back to back while `goes_on` says so, given how many have begun. Gives each latency.
    pub fn load(
        &self,
        (target, status): (&str, &str),
        clients: usize,
        goes_on: impl Fn(usize) -> bool,
    ) -> Vec<Duration> {
        let first = self.fired.get();
        let client = async || {
            let mut latencies = Vec::new();
            while goes_on(self.fired.get() - first) {
                let began = Instant::now();
                self.fire(target, status).await;
                latencies.push(began.elapsed());
            }
            latencies
        };
        self.runtime.block_on(join_all((0..clients).map(|_| client()))).concat()
    }

    pub fn once(&self, target: &str) -> Duration {
        self.load((target, "completed"), 1, |begun| begun == 0)[0]
    }
}
