//! Headless Chromium, driven over WebDriver. Both programs are found on the `PATH`.

use super::{PATIENCE, wait_for};
use reqwest::Method;
use reqwest::blocking::Client;
use serde_json::{Value, json};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use tempfile::TempDir;

/// WebDriver's codes for keys.
pub const ENTER: &str = "\u{e007}";
pub const RIGHT: &str = "\u{e014}";
pub const END: &str = "\u{e010}";

/// Closed when dropped.
pub struct Browser {
    driver: Child,
    session: String,
    client: Client,
    _home: TempDir,
}

impl Browser {
    pub fn start() -> Browser {
        let home = TempDir::new().unwrap();
        let log = home.path().join("log");
        let driver = Command::new("chromedriver")
            .arg("--port=0")
            .env("TMPDIR", home.path())
            .stdout(std::fs::File::create(&log).unwrap())
            .process_group(0)
            .spawn()
            .expect("chromedriver is installed, as by scripts/test");
        let client =
            Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap();
        let mut browser = Browser { driver, session: String::new(), client, _home: home };
        let port = wait_for("chromedriver to listen", || {
            let log = std::fs::read_to_string(&log).unwrap();
            Some(log.split_once("successfully on port ")?.1.split_once('.')?.0.to_owned())
        });
        browser.session = format!("http://127.0.0.1:{port}/session");
        let flags = "--headless --window-size=1400,900 --disable-gpu --disable-quic --no-proxy-server \
            --disable-dev-shm-usage --disable-background-networking --disable-component-update";
        let as_root = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let args: Vec<_> = flags.split_whitespace().chain(as_root).collect();
        let wanted = json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, Value> {
        let request = self.client.request(Method::POST, format!("{}{path}", self.session));
        let response = request.json(&body).send().unwrap();
        let is_done = response.status().is_success();
        let value = response.json::<Value>().unwrap()["value"].take();
        if is_done { Ok(value) } else { Err(value) }
    }

    pub fn visit(&self, url: &str) {
        self.post("/url", json!({"url": url})).unwrap();
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .unwrap()
    }

    /// The path of the first element that matches `selector`, holds `text` and is drawn.
    fn find(&self, selector: &str, text: &str) -> Option<String> {
        let script = "return [...document.querySelectorAll(arguments[0])]
            .find((each) => each.checkVisibility() && each.textContent.includes(arguments[1]))";
        let found = self.post("/execute/sync", json!({"script": script, "args": [selector, text]}));
        Some(format!("/element/{}", found.ok()?.as_object()?.values().next()?.as_str()?))
    }

    #[track_caller]
    pub fn see(&self, selector: &str, text: &str) {
        wait_for(&format!("{selector} with {text:?}"), || self.find(selector, text));
    }

    /// A live page may replace an element between finding and using it, so this tries again.
    #[track_caller]
    fn use_element(&self, selector: &str, text: &str, action: &str, body: Value) {
        wait_for(&format!("{selector} with {text:?} to take {action}"), || {
            self.post(&format!("{}/{action}", self.find(selector, text)?), body.clone()).ok()
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str, text: &str) {
        self.use_element(selector, text, "click", json!({}));
    }

    #[track_caller]
    pub fn type_in(&self, selector: &str, keys: &str) {
        self.use_element(selector, "", "value", json!({"text": keys}));
    }

    pub fn count(&self, selector: &str) -> u64 {
        self.evaluate(&format!("document.querySelectorAll({selector:?}).length")).as_u64().unwrap()
    }

    /// Uncaught errors, failed requests and breaches of the content security policy, since the last call.
    pub fn errors(&self) -> Vec<Value> {
        serde_json::from_value(self.post("/se/log", json!({"type": "browser"})).unwrap()).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};
        if std::thread::panicking() && self.session.contains("/session/") {
            let page = json!({"script": "return document.body.innerText", "args": []});
            eprintln!("--- the page:\n{:.3000}", format!("{:?}", self.post("/execute/sync", page)));
        }
        kill_process_group(Pid::from_child(&self.driver), Signal::KILL).unwrap();
        self.driver.wait().unwrap();
    }
}
