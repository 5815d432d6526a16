//! Recall from one large memory, and what `memory:` costs an agent, through the real binary.

use crate::measure::{median, resident, start_time, timed};
use crate::support::{Daemon, Model, Project, Reply, Request};
use reqwest::Method;
use serde_json::json;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

const DIMENSIONS: usize = 384;
const CLIENTS: usize = 16;
const SEARCHES: usize = 101;
const STARTS: usize = 11;
/// With no passive recall, filling the memory does not search it each time.
const MEMORY: &str = "memory: {embedder: {provider: mock, model: e}, core: {blocks: []}, recall: {passive_inject: false, min_score: 0}},
  disallowed_tools: [recall_search, recall_timeframe]";

/// Answers a chat with one word, and a text with a vector that is drawn from its hash.
fn answer(request: &Request) -> Reply {
    let Some(texts) = request.body["input"].as_array() else { return Reply::text("noted") };
    let items = texts.iter().map(|text| {
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        let mut random = fastrand::Rng::with_seed(hasher.finish());
        let vector: Vec<_> = (0..DIMENSIONS).map(|_| random.i8(-9..=9)).collect();
        format!(r#"{{"embedding":{vector:?}}}"#)
    });
    let body = format!(r#"{{"data":[{}]}}"#, items.collect::<Vec<_>>().join(","));
    Reply::Raw(200, Vec::new(), vec![body.into()])
}

fn project(model: &Model, keys: &str) -> Project {
    Project::with_model(model, &format!("agents: [{{id: a, provider: mock, model: m, {keys}}}]"))
}

fn print_costs(name: &str, project: &Project) {
    let start = median((0..STARTS).map(|_| start_time(project)));
    let daemon = project.serve(&[]);
    let idle = resident(&daemon);
    assert_eq!(daemon.fire("a", "hello")["output"], "noted");
    println!("{name}: starts in {start:.1?}; {idle} idle, {} after a run", resident(&daemon));
}

fn search(daemon: &Daemon, fact: usize) -> Duration {
    let request = daemon.request(Method::GET, &format!("/v1/memory/a?query=fact+{fact}"));
    timed(|| {
        let (_, found) = Daemon::send(request.timeout(Duration::from_secs(3_600)));
        assert_eq!(found["entries"][0]["asked"], format!("fact {fact}"), "{found}");
    })
}

pub fn recall() {
    let size = 100_000;
    let model = Model::new(answer);
    print_costs("without memory", &project(&model, ""));
    print_costs("with an empty memory", &project(&model, MEMORY));

    let project = project(&model, MEMORY);
    let daemon = project.serve(&[]);
    let fill = |client: usize| {
        for fact in (client..size).step_by(CLIENTS) {
            assert_eq!(daemon.fire("a", &format!("fact {fact}"))["output"], "noted");
        }
    };
    let filling = timed(|| {
        std::thread::scope(|threads| {
            for client in 0..CLIENTS {
                threads.spawn(move || fill(client));
            }
        })
    });
    assert_eq!(daemon.get("/v1/memory")[0]["entries"], json!(size));
    println!(
        "{size} entries of two vectors each, {DIMENSIONS} dimensions: written in {filling:.1?}"
    );
    println!("the search that embeds them all: {:.1?}", search(&daemon, 0));
    let usual = median((0..SEARCHES).map(|at| search(&daemon, at * size / SEARCHES)));
    println!("a search over HTTP, the query's embedding included: median {usual:.2?}");
    daemon.kill();

    let (daemon, calls) = (project.serve(&[]), model.calls());
    let first = search(&daemon, size - 1);
    assert_eq!(model.calls(), calls + 1, "only the query is embedded");
    println!("the first search after a restart: {first:.1?}; {} after it", resident(&daemon));
    daemon.kill();
    print_costs("with the full memory, unsearched", &project);
}
