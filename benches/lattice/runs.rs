//! One run of each large shape, at its size and at a tenth of it.

use crate::load::{Front, Mode};
use crate::measure::{command_time, peak};
use crate::model::{SLOW, Server, chain, fan};
use serde_json::{Value, json};

/// The agents, the first of which begins the run, and how many calls they make.
type Shape = fn(usize) -> (Vec<Value>, usize);

const SHAPES: [(&str, usize, Shape); 5] = [
    ("A chain of nodes", 10_000, |size| (chain("n", size).collect(), size)),
    ("A fan of nodes", 10_000, |size| {
        let mut agents = fan("n", size);
        agents.swap(0, size);
        agents[size + 1]["prompt"] = "Done.".into();
        (agents, size + 2)
    }),
    ("Items of a `for_each`", 50_000, |size| {
        let list = json!({"id": "list", "command": ["seq", "-s", ",", size.to_string()]});
        let each = json!({
            "id": "each", "depends_on": "list", "for_each": "deps.list | split(',')",
            "max_parallel": 64, "prompt": "{{ item }}", "model": "bytes-100",
        });
        (vec![list, each], size)
    }),
    ("Turns of one agent", 500, |size| {
        let model = format!("turns-{size}");
        (
            vec![
                json!({"id": "n", "model": model, "max_turns": size + 1, "tools": ["emit_event"]}),
            ],
            size + 1,
        )
    }),
    ("Bytes of each of three outputs", 5_000_000, |size| {
        let mut agents: Vec<_> = chain("n", 3).collect();
        agents.iter_mut().for_each(|agent| agent["model"] = format!("bytes-{size}").into());
        (agents, 3)
    }),
];

fn config(agents: Vec<Value>) -> Value {
    let budget = json!({"tokens": 1_000_000_000_000_u64});
    json!({"workflows": [{"id": "w", "entry_point": agents[0]["id"], "budget": budget}], "agents": agents})
}

pub fn large_runs() {
    let server = Server::start();
    println!("| Shape | Size | Command | HTTP | Peak memory | NATS | Cluster |");
    for (name, full, shape) in SHAPES {
        for size in [full / 10, full] {
            let ((agents, calls), before) = (shape(size), server.calls());
            let project = || server.project(config(agents.clone()), 256);
            let command = command_time(&project(), &["fire", "w", "go"]);
            let [(http, memory), (nats, _), (cluster, _)] = [Mode::Http, Mode::Nats, Mode::Cluster]
                .map(|mode| {
                    let project = project();
                    let front = Front::open(&project, mode);
                    (front.once("w"), peak(&front.daemon))
                });
            assert_eq!(server.calls() - before, 4 * calls);
            println!(
                "| {name} | {size} | {command:.0?} | {http:.0?} | {memory} | {nats:.0?} | {cluster:.0?} |"
            );
        }
    }
}

pub fn calls_in_flight() {
    let server = Server::start();
    for size in [1_000, 10_000] {
        let mut agents = fan("n", size);
        agents.truncate(size + 1);
        agents[..size].iter_mut().for_each(|agent| agent["model"] = "slow".into());
        agents.swap(0, size);
        let project = server.project(config(agents), size);
        let front = Front::open(&project, Mode::Http);
        let (took, memory) = (front.once("w"), peak(&front.daemon));
        println!("{size} calls of {SLOW:?} at once: {took:.2?}, at most {memory}");
    }
}
