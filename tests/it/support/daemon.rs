use super::{PATIENCE, Project, Running, wait_for};
use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

/// `lattice serve` on a free loopback port. Killed when dropped.
pub struct Daemon {
    pub process: Running,
    /// As `127.0.0.1:PORT`.
    pub address: String,
    pub token: String,
    client: Client,
}

impl Daemon {
    #[track_caller]
    pub(super) fn start(project: &Project, flags: &[&str]) -> Daemon {
        let mut process = project.start(&[&["serve", "--listen", "127.0.0.1:0"], flags].concat());
        let address = wait_for("the daemon to listen", || {
            assert!(!process.has_exited(), "the daemon exited");
            Some(
                process
                    .stderr()
                    .split_once("listening on http://")?
                    .1
                    .split_once('\n')?
                    .0
                    .to_owned(),
            )
        });
        let client =
            Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap();
        Daemon { process, address, token: project.read(".lattice/token"), client }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client
            .request(method, format!("http://{}{path}", self.address))
            .bearer_auth(&self.token)
    }

    /// The status and the JSON body.
    #[track_caller]
    pub fn send(request: RequestBuilder) -> (u16, Value) {
        let response = request.send().unwrap();
        (response.status().as_u16(), response.json().unwrap())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, body) = Daemon::send(self.request(Method::GET, path));
        assert_eq!(status, 200, "{body}");
        body
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> (u16, Value) {
        Daemon::send(self.request(Method::POST, path).json(&body))
    }

    /// The run, once it is on disk.
    #[track_caller]
    pub fn submit(&self, target: &str, goal: &str) -> Value {
        let (status, run) = self.post(&format!("/v1/fire/{target}"), json!({"goal": goal}));
        assert_eq!(status, 202, "{run}");
        run
    }

    /// The run, once it ends or waits.
    #[track_caller]
    pub fn fire(&self, target: &str, goal: &str) -> Value {
        let (status, run) =
            self.post(&format!("/v1/fire/{target}?wait=true"), json!({"goal": goal}));
        assert_eq!(status, 200, "{run}");
        run
    }

    /// `run` again, once it ends or waits.
    #[track_caller]
    pub fn settled(&self, run: &Value) -> Value {
        self.get(&format!("/v1/runs/{}?wait=true", run["id"].as_str().unwrap()))
    }

    /// Newest first.
    #[track_caller]
    pub fn runs(&self) -> Vec<Value> {
        self.get("/v1/runs?limit=1000")["runs"].as_array().unwrap().clone()
    }

    /// `kill -9`.
    pub fn kill(self) {}
}
