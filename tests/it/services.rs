//! Agents and tools that are services on NATS.

use crate::providers::{failure, output};
use crate::support::*;
use crate::tools::{answers, assert_answers, assert_waits, one_call, workshop};
use async_nats::HeaderMap;
use futures_util::StreamExt;
use serde_json::{Value, json};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex, mpsc};

/// The messages of a reply, each with a header or none.
type Parts = Vec<(Option<(&'static str, String)>, String)>;

fn say(text: impl ToString) -> Parts {
    vec![(None, text.to_string())]
}

/// Takes the requests on a subject. Ends when it is dropped.
struct Service {
    /// Each one's idempotency key and body.
    taken: Arc<Mutex<Vec<(String, Value)>>>,
    _stop: tokio::sync::oneshot::Sender<()>,
}

impl Service {
    /// `script` is given how many requests came before, and the body.
    fn new(
        nats: &Nats,
        subject: &str,
        script: impl Fn(usize, &Value) -> Parts + Send + 'static,
    ) -> Service {
        let (url, subject) = (nats.url(), subject.to_owned());
        let ((_stop, stopped), (is_up, up)) = (tokio::sync::oneshot::channel(), mpsc::channel());
        let service = Service { taken: Arc::default(), _stop };
        let taken = service.taken.clone();
        let serve = async move {
            let client = async_nats::connect(url).await.unwrap();
            let mut requests = client.subscribe(subject).await.unwrap().take_until(stopped);
            client.request("$JS.API.INFO", "".into()).await.unwrap();
            is_up.send(()).unwrap();
            while let Some(request) = requests.next().await {
                let body: Value = serde_json::from_slice(&request.payload).unwrap_or_default();
                let key =
                    request.headers.as_ref().and_then(|all| all.get("Lattice-Idempotency-Key"));
                let parts = script(taken.lock().unwrap().len(), &body);
                taken
                    .lock()
                    .unwrap()
                    .push((key.map(|key| key.to_string()).unwrap_or_default(), body));
                for (header, text) in parts {
                    let mut headers = HeaderMap::new();
                    header.into_iter().for_each(|(name, value)| headers.insert(name, value));
                    let inbox = request.reply.clone().unwrap();
                    client.publish_with_headers(inbox, headers, text.into()).await.unwrap();
                }
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::spawn(move || runtime.block_on(serve));
        up.recv().unwrap();
        service
    }

    /// The tasks of the agent `s`, and what says that it is ready.
    fn worker(
        nats: &Nats,
        script: impl Fn(usize, &Value) -> Parts + Send + 'static,
    ) -> [Service; 2] {
        [
            Service::new(nats, "lattice.task.s", script),
            Service::new(nats, "lattice.ready.s", |_, _| say("")),
        ]
    }

    fn taken(&self) -> Vec<(String, Value)> {
        self.taken.lock().unwrap().clone()
    }

    fn wait_for(&self, count: usize) {
        wait_until("a request", || self.taken().len() >= count);
    }
}

fn service(keys: &str) -> Project {
    Project::new(&format!("agents: [{{id: s, provider: nats, {keys}}}]"))
}

#[test]
fn a_node_is_sent_its_task_and_the_reply_is_its_output() {
    let project = Project::new(
        "defaults: {provider: ollama, model: m, max_turns: 3}
agents:
  - {id: first, command: [tr, a-z, A-Z]}
  - {id: s, provider: nats, depends_on: [first], output_schema: {type: object}}
  - {id: last, depends_on: [s], command: [printf, '{{ deps.s.score }}']}",
    );
    let nats = Nats::new();
    let [tasks, _ready] = Service::worker(&nats, |_, _| say(json!({"score": 7})));
    let daemon = nats.serve(&project);
    let run = daemon.post("/v1/fire/first?wait=true", json!({"goal": "go", "input": [1]})).1;
    assert_eq!(output(&run), "7");
    let [(key, task)] = &tasks.taken()[..] else { panic!("not one task") };
    let message = &task["message"];
    assert_has(message.clone(), "GO");
    assert_eq!(
        *task,
        json!({"run": run["id"], "goal": "go", "input": [1], "deps": {"first": message}, "message": message, "idempotency_key": key})
    );
}

#[test]
fn a_service_can_be_a_coordinators_worker() {
    let model = Model::new(|request| match request.is_planning() {
        true => Reply::text(
            json!({"tasks": [{"title": "T", "description": "Score it.", "assignee": "s"}]}),
        ),
        false => Reply::text(request.user()),
    });
    let project = Project::with_model(
        &model,
        "agents:
  - {id: c, role: coordinator, provider: mock, model: m, workers: [s], coordinator: {mode: team}}
  - {id: s, role: worker, provider: nats}",
    );
    let nats = Nats::new();
    let [tasks, _ready] = Service::worker(&nats, |_, _| say("seven points"));
    assert_has(output(&nats.serve(&project).fire("c", "go")).clone(), "seven points");
    assert_has(tasks.taken()[0].1["message"].clone(), "Score it.");
}

#[test]
fn a_service_can_be_a_judge() {
    let project = Project::new(
        "agents: [{id: a, command: cat, verify: true, judges: [s]}, {id: s, role: worker, provider: nats}]",
    );
    let nats = Nats::new();
    let [tasks, _ready] =
        Service::worker(&nats, |_, _| say(json!({"accept": true, "critique": ""})));
    assert_eq!(output(&nats.serve(&project).fire("a", "a draft")), "a draft");
    assert_has(tasks.taken()[0].1["message"].clone(), "a draft");
}

#[test]
fn a_task_waits_for_a_worker_past_a_watcher_and_a_crash_and_is_sent_once() {
    let (nats, project) = (Nats::new(), service(""));
    let watcher = Service::new(&nats, "lattice.*.s", |_, _| Vec::new());
    let daemon = nats.serve(&project);
    let run = daemon.submit("s", "go");
    watcher.wait_for(2);
    daemon.kill();
    let daemon = nats.serve(&project);
    let [tasks, _ready] = Service::worker(&nats, |_, _| say("done"));
    assert_eq!((output(&daemon.settled(&run)), tasks.taken().len()), (&json!("done"), 1));
}

#[test]
fn with_no_worker_or_no_server_a_step_fails_cleanly_and_a_refire_asks_nobody() {
    let (mut nats, project) = (Nats::new(), service("call_timeout: 2s"));
    let daemon = nats.serve(&project);
    assert_has(failure(&daemon.fire("s", "go"), "SERVICE_UNAVAILABLE"), "lattice.ready.s");
    nats.stop();
    daemon.kill();
    let daemon = nats.serve(&project);
    assert_has(failure(&daemon.fire("s", "go"), "SERVICE_UNAVAILABLE"), "could not be reached");
    project.write("workflows/main.yaml", "agents: [{id: s, provider: nats}]");
    let fired = project.start(&["--json", "fire", "s", "go"]);
    nats.start();
    let _worker = Service::worker(&nats, |_, _| say("done"));
    assert_eq!(output(&fired.finish().json()), "done");
}

#[test]
fn a_task_that_is_cut_off_is_sent_again_only_if_idempotent_or_approved() {
    for (is_idempotent, is_crash) in [(true, true), (true, false), (false, true), (false, false)] {
        let limit = if is_crash { "10m" } else { "2s" };
        let (nats, project) =
            (Nats::new(), service(&format!("idempotent: {is_idempotent}, call_timeout: {limit}")));
        let [tasks, _ready] =
            Service::worker(&nats, |before, _| if before == 0 { Vec::new() } else { say("done") });
        let mut daemon = nats.serve(&project);
        let run = daemon.submit("s", "go");
        tasks.wait_for(1);
        if is_crash {
            daemon.kill();
            daemon = nats.serve(&project);
        }
        if !is_idempotent {
            assert_waits(&daemon.settled(&run), "unknown_outcome");
            assert_eq!(tasks.taken().len(), 1);
            project.run(&["approve", id_of(&run)]).expect(0);
        }
        assert_eq!(output(&daemon.settled(&run)), "done");
        let [first, second] = &tasks.taken()[..] else { panic!("not two tasks") };
        assert_eq!(first, second);
    }
}

#[test]
fn a_reported_error_is_retried_like_an_exit_status_and_a_wrong_size_is_not() {
    let (nats, project) = (Nats::new(), service("retries: 1"));
    let [tasks, _ready] = Service::worker(&nats, |_, task| {
        let header = match task["goal"].as_str().unwrap() {
            "error" => ("Nats-Service-Error", "no funds"),
            size => ("Lattice-Size", size),
        };
        vec![(Some((header.0, header.1.into())), "details".into())]
    });
    let daemon = nats.serve(&project);
    assert_has(failure(&daemon.fire("s", "error"), "SERVICE_FAILED"), "no funds\ndetails");
    assert_eq!(tasks.taken().len(), 2);
    for (size, code) in
        [("3", "SERVICE_FAILED"), ("big", "SERVICE_FAILED"), ("99999999999", "OUTPUT_TOO_LARGE")]
    {
        failure(&daemon.fire("s", size), code);
    }
    assert_eq!(tasks.taken().len(), 5);
}

#[test]
fn a_tool_sends_its_arguments_to_its_subject() {
    let project = workshop(
        "tools: [pay, gone, mute], call_timeout: 3s",
        "tools: [{id: pay, nats: shop.pay}, {id: gone, nats: shop.gone}, {id: mute, nats: shop.mute}]",
    )
    .env("SHOP_TOKEN", "open-sesame");
    let nats = Nats::new();
    let pay =
        Service::new(&nats, "shop.pay", |_, body| say(format!("paid {} open-sesame", body["sum"])));
    let mute = Service::new(&nats, "shop.mute", |_, _| Vec::new());
    let daemon = nats.serve(&project);
    assert_answers(
        &project,
        &[
            ("pay", json!({"sum": 1}), "paid 1 [secret]"),
            ("pay", json!({"sum": 2}), "paid 2 [secret]"),
            ("gone", json!({}), "…nothing subscribes"),
        ],
    );
    assert_ne!(pay.taken()[0].0, pay.taken()[1].0);
    let huge = daemon.fire("a", &one_call("pay", json!({"sum": "9".repeat(1 << 20)})));
    assert_has(answers(&huge).remove(0), "max_payload");
    assert_waits(&daemon.fire("a", &one_call("mute", json!({}))), "unknown_outcome");
    assert_eq!((pay.taken().len(), mute.taken().len()), (2, 1));
}

#[test]
fn without_nats_a_fire_is_refused_and_a_reaction_fails() {
    let tool = workshop("tools: [t]", "tools: [{id: t, nats: shop.pay}]");
    assert_has(tool.run(&["fire", "a", "go"]).expect(2).stderr, "serve --nats");
    let project = service("reacts_to: [E]");
    let daemon = project.serve(&[]);
    let (status, refusal) = daemon.post("/v1/fire/s", json!({"goal": "go"}));
    assert_eq!((status, daemon.runs().len()), (422, 0), "{refusal}");
    project.run(&["emit", "E", "go"]);
    assert_has(failure(&daemon.settled_runs(1)[0], "CONFIG_INVALID"), "serve --nats");
}

#[test]
fn a_wrong_service_is_one_error_that_names_the_fault() {
    for (yaml, message) in [
        ("agents: [{id: s, provider: nats, model: m}]", "`model` has no effect on a NATS agent"),
        ("agents: [{id: s, provider: nats, env: {A: b}}]", "`env` has no effect"),
        ("agents: [{id: s, provider: nats, command: cat}]", "`provider` has no effect"),
        ("agents: [{id: s, provider: nats, role: coordinator}]", "cannot be a coordinator"),
        ("providers: {nats: {kind: openai, base_url: 'http://a.test'}}", "means a NATS service"),
        ("tools: [{id: t, nats: 'shop.*'}]", "not a subject"),
        ("tools: [{id: t, nats: 'shop..pay'}]", "not a subject"),
        ("tools: [{id: t, nats: shop, command: cat}]", "exactly one of"),
    ] {
        let errors = Project::new(yaml).json(&["check"], 2)["errors"].clone();
        assert_eq!(errors.as_array().unwrap().len(), 1, "{errors}");
        assert_has(errors[0]["message"].clone(), message);
    }
}

/// The example's worker. Killed when dropped.
struct Python(Child);

impl Python {
    fn start(nats: &Nats, daemon: &Daemon) -> Python {
        let worker = Command::new(PYTHON)
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/nats-worker/worker.py"))
            .env_clear()
            .env("NATS_URL", nats.url())
            .env("LATTICE_URL", format!("http://{}", daemon.address))
            .env("LATTICE_TOKEN", daemon.token.trim())
            .spawn();
        Python(worker.expect("scripts/test installs Python's packages"))
    }
}

impl Drop for Python {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn the_python_worker_answers_fails_and_takes_and_gives_five_mebibytes() {
    let project = Project::new(include_str!("../../examples/nats-worker/workflows/words.yaml"));
    let nats = Nats::new();
    let daemon = nats.serve(&project);
    let _worker = Python::start(&nats, &daemon);
    assert_eq!(output(&daemon.fire("words", "To be or not to be")), "to: 2 times\n");

    project.write(
        "workflows/main.yaml",
        r#"agents:
  - {id: word, command: 'head -c "$LATTICE_GOAL" /dev/zero | tr "\0" x'}
  - {id: count, provider: nats, depends_on: [word]}
  - {id: size, depends_on: [count], command: [wc, -c]}"#,
    );
    let wrapping = r#"{"word": "", "times": 1}"#.len();
    let run = project.fire("word", &(5 << 20).to_string());
    assert_eq!(output(&run).as_str().unwrap().trim(), ((5 << 20) + wrapping).to_string());
    assert_has(project.fire("word", "0"), "there are no words");
}
