//! Durable steps: how many a second, and how long one run takes alone.

use crate::load::{Front, Mode};
use crate::measure::{median, resident};
use crate::model::{Server, chain, fan};
use serde_json::json;
use std::time::{Duration, Instant};

const WARMING: Duration = Duration::from_secs(1);
const TIMING: Duration = Duration::from_secs(4);

pub fn through_each_front() {
    let server = Server::start();
    let agents: Vec<_> = chain("c", 10).chain(fan("f", 100)).collect();
    println!("| Mode | Steps per second | Chain of 10 | Fan of 100 | Idle | Loaded |");
    for mode in [Mode::Http, Mode::Publishing, Mode::Nats, Mode::Cluster] {
        let project = server.project(json!({"agents": agents}), 256);
        let front = Front::open(&project, mode);
        let idle = resident(&front.daemon);
        let measure = |target, steps, clients| {
            let [_, timed] = [WARMING, TIMING].map(|time| {
                let (before, began) = (server.calls(), Instant::now());
                let latencies =
                    front.load((target, "completed"), clients, |_| began.elapsed() < time);
                assert_eq!(server.calls() - before, latencies.len() * steps);
                (
                    (latencies.len() * steps) as f64 / began.elapsed().as_secs_f64(),
                    median(latencies),
                )
            });
            timed
        };
        let (chain, fan, rate) =
            (measure("c0", 10, 1).1, measure("f", 102, 1).1, measure("c0", 10, 64).0);
        let loaded = resident(&front.daemon);
        println!("| {mode:?} | {rate:.0} | {chain:.1?} | {fan:.1?} | {idle} | {loaded} |");
    }
}
