//! A model server that costs little. The model's name says how it answers.

use crate::support::Project;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::CONTENT_TYPE;
use axum::serve::ListenerExt;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

pub const SLOW: Duration = Duration::from_secs(5);

pub struct Server {
    url: String,
    calls: Arc<AtomicUsize>,
}

#[derive(serde::Deserialize)]
struct Request {
    model: String,
    messages: Vec<IgnoredAny>,
}

fn stream(delta: Value) -> Bytes {
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 10});
    let chunk = json!({"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": usage});
    format!("data: {chunk}\n\ndata: [DONE]\n\n").into()
}

/// `m` gives 1 KiB at once, and `slow` after a while. `bytes-N` gives N, and `turns-N` calls a tool N times.
async fn answer(request: Request) -> Bytes {
    static KIBIBYTE: LazyLock<Bytes> =
        LazyLock::new(|| stream(json!({"content": "some words, ok? ".repeat(64)})));
    let (kind, number) = request.model.split_once('-').unwrap_or((&request.model, "0"));
    let (number, turn): (usize, _) = (number.parse().unwrap(), request.messages.len() / 2);
    match kind {
        "slow" => tokio::time::sleep(SLOW).await,
        "bytes" => return stream(json!({"content": "x".repeat(number)})),
        "turns" if turn < number => {
            let arguments = json!({"name": "Turn", "payload": turn.to_string()}).to_string();
            let function = json!({"name": "emit_event", "arguments": arguments});
            return stream(
                json!({"tool_calls": [{"id": format!("c{turn}"), "function": function}]}),
            );
        }
        _ => {}
    }
    KIBIBYTE.clone()
}

impl Server {
    pub fn start() -> Server {
        let (calls, runtime) = (Arc::<AtomicUsize>::default(), crate::load::runtime());
        let listener = runtime.block_on(async {
            let socket = tokio::net::TcpSocket::new_v4().unwrap();
            socket.bind(([127, 0, 0, 1], 0).into()).and_then(|()| socket.listen(16_384)).unwrap()
        });
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let handle = async |State(calls): State<Arc<AtomicUsize>>, body: Bytes| {
            calls.fetch_add(1, Relaxed);
            let reply = answer(serde_json::from_slice(&body).unwrap()).await;
            ([(CONTENT_TYPE, "text/event-stream")], reply)
        };
        let routes = axum::Router::new().fallback(handle).layer(DefaultBodyLimit::disable());
        let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
        let served = axum::serve(listener, routes.with_state(calls.clone())).into_future();
        std::thread::spawn(move || runtime.block_on(served));
        Server { url, calls }
    }

    pub fn calls(&self) -> usize {
        self.calls.load(Relaxed)
    }

    /// A project of `config`, whose agents call this server unless they are something else.
    pub fn project(&self, mut config: Value, max_concurrency: usize) -> Project {
        let provider =
            json!({"kind": "openai", "base_url": self.url, "max_concurrency": max_concurrency});
        config["providers"] = json!({"bench": provider});
        config["defaults"] = json!({"provider": "bench", "model": "m"});
        Project::new(&config.to_string())
    }
}

/// `NAME0` → `NAME1` → …
pub fn chain(name: &str, length: usize) -> impl Iterator<Item = Value> {
    (0..length).map(move |at| {
        let needs: Vec<_> =
            at.checked_sub(1).map(|last| format!("{name}{last}")).into_iter().collect();
        json!({"id": format!("{name}{at}"), "depends_on": needs})
    })
}

/// `NAME` → `width` nodes → one.
pub fn fan(name: &str, width: usize) -> Vec<Value> {
    let ids: Vec<_> = (0..width).map(|at| format!("{name}{at}")).collect();
    let branches = ids.iter().map(|id| json!({"id": id, "depends_on": [name]}));
    let ends = [json!({"id": name}), json!({"id": format!("{name}-join"), "depends_on": ids})];
    branches.chain(ends).collect()
}
