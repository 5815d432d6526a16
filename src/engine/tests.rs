use super::*;
use crate::journal::{Batch, Store};
use crate::limits;
use tempfile::TempDir;

/// A daemon whose store begins with `stored`, and whose target `a` fails without making a call.
async fn daemon(folder: &TempDir, stored: Batch) -> Engine {
    let project = folder.path().to_owned();
    std::fs::create_dir(project.join("workflows")).unwrap();
    let yaml = "agents: [{id: a, command: [cat], prompt: '{{ input.missing }}', reacts_to: [E]}]";
    std::fs::write(project.join("workflows/main.yaml"), yaml).unwrap();
    let daemon = DaemonOptions {
        retain: Duration(3_600_000),
        prefix: "lattice".into(),
        has_nats: false,
        is_cluster: false,
    };
    let options = Options {
        data: project.join("data"),
        project,
        plugins: Default::default(),
        daemon: Some(daemon),
    };
    Store::open(&options.store()).unwrap().commit(&stored).unwrap();
    let engine = Engine::open(options).unwrap();
    engine.refresh().await;
    engine
}

fn goal(number: usize) -> Fire {
    Fire { goal: Some(format!("goal {number:04}")), ..Fire::default() }
}

#[tokio::test]
async fn the_thousandth_run_reads_and_writes_as_much_as_the_second() {
    let folder = TempDir::new().unwrap();
    let engine = daemon(&folder, Batch::new()).await;
    let cost = async |number| {
        engine.lock().journal.pages.traffic.take();
        engine.fire("a", goal(number), true).await.unwrap();
        engine.lock().journal.pages.traffic.take()
    };
    cost(1).await;
    let second = cost(2).await;
    let others = (3..1000).map(|number| engine.fire("a", goal(number), true));
    futures_util::future::try_join_all(others).await.unwrap();
    assert!(second.reads > 0 && second.bytes_written > 0);
    assert_eq!(cost(1000).await, second);
}

#[tokio::test]
async fn a_full_queue_refuses_fires_and_events_until_a_run_leaves_it() {
    let folder = TempDir::new().unwrap();
    let almost = (limits::QUEUED_RUNS - 1).to_string().into_bytes();
    let engine = daemon(&folder, [(b"mqueued".to_vec(), Some(almost))].into()).await;
    engine.drain().await;
    let (last, _) = engine.fire("a", goal(1), false).await.unwrap();
    let refusal = engine.fire("a", goal(2), false).await.err().unwrap();
    assert_eq!(refusal.to_string(), "QUEUE_FULL: 1000000 runs are queued; the limit is 1000000");
    let event = || Event::outside("E", "x".into(), None).unwrap();
    assert_eq!(engine.emit(event()).await, Err(refusal.clone()));
    assert_eq!(engine.deliver(event(), true).await, Err(refusal));
    assert_eq!(engine.fire("a", goal(1), false).await.unwrap().0.id, last.id);
    engine.stop(last.id, Code::Cancelled.because("")).await.unwrap();
    assert!(engine.fire("a", goal(2), false).await.is_ok());
}
