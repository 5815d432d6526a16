//! The library, as another crate uses it.

use crate::support::{self, PATIENCE, assert_has};
use latticed::{
    Fault, Fire, Message, ModelReply, Plugins, Project, Run, Status, ToolCall, Update, Verdict,
};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[allow(dead_code, reason = "its `main` only reads the arguments")]
#[path = "../../examples/library/main.rs"]
mod example;

const SHOP: &str = "providers: {own: {plugin: caller}}
tools:
  - {id: pay, plugin: work}
  - {id: look, plugin: work, idempotent: true}
agents: [{id: a, provider: own, model: m, tools: [pay, look], call_timeout: 30s}]";

/// Ending `work` drops its runtime with all its tasks, as a crash would.
fn in_runtime<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await.unwrap() })
}

/// A model that calls the tool which the goal names, and answers with its result.
fn caller() -> Plugins {
    Plugins::new().provider("caller", async |request| {
        Ok(match request.messages.last().unwrap() {
            Message::ToolResult(_, result) => {
                request.stream(result);
                ModelReply { text: result.clone(), output_tokens: 7, ..Default::default() }
            }
            Message::User(name) => {
                let call = ToolCall { name: name.clone(), ..Default::default() };
                ModelReply { tool_calls: vec![call], output_tokens: 3, ..Default::default() }
            }
            other => panic!("{other:?}"),
        })
    })
}

/// The idempotency key of each call of the tool.
type Keys = Arc<Mutex<Vec<String>>>;

/// The tool's first call ends as `first` does, and any other succeeds.
fn with_tool<F>(keys: &Keys, first: impl Fn() -> F + Copy + Send + Sync + 'static) -> Plugins
where
    F: Future<Output = Result<String, Fault>> + Send + 'static,
{
    let keys = keys.clone();
    caller().tool("work", move |call| {
        keys.lock().unwrap().push(call.idempotency_key);
        let is_first = keys.lock().unwrap().len() == 1;
        async move { if is_first { first().await } else { Ok("done".into()) } }
    })
}

async fn settle(project: &Project, goal: &str) -> Run {
    project.wait(&project.fire("a", goal).await.unwrap().id).await.unwrap()
}

#[track_caller]
fn assert_called_twice_with_one_key(keys: &Keys) {
    let keys = keys.lock().unwrap();
    assert!(keys.len() == 2 && keys[0] == keys[1], "{keys:?}");
}

#[test]
fn the_example_refunds_after_its_hook_has_asked() {
    let folder = support::Project::new(include_str!("../../examples/library/workflows/shop.yaml"));
    let run = in_runtime(example::serve(&folder.path(""), "Refund 250")).unwrap();
    assert_has(run.output, "Refunded 250, receipt");
    let daemon = folder.serve(&[]);
    assert_has(
        daemon.post("/v1/runs/last/decisions/d1", json!({"approve": true})).1,
        "no longer open",
    );
}

#[test]
fn a_tool_cut_off_by_a_crash_is_repeated_only_if_idempotent_or_approved() {
    for tool in ["pay", "look"] {
        let (folder, keys) = (support::Project::new(SHOP), Keys::default());
        let open = || Project::open(folder.path(""), with_tool(&keys, std::future::pending));
        let crashed = in_runtime(async {
            let project = open().await.unwrap();
            project.fire("a", tool).await.unwrap();
            while keys.lock().unwrap().is_empty() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            project
        });
        drop(crashed);
        // The plain command lacks the plugins, and must not spoil the run.
        assert_has(folder.run(&["fire", "a", tool]).expect(2).stderr, "no plugin `caller`");
        in_runtime(async {
            let project = open().await.unwrap();
            let run = project.wait("last").await.unwrap();
            if tool == "pay" {
                assert_eq!(
                    (run.status, &*run.decisions[0].kind),
                    (Status::Waiting, "unknown_outcome")
                );
                assert_eq!(keys.lock().unwrap().len(), 1);
                project.approve(&run.id, &run.decisions[0].id, None).await.unwrap();
            }
            let run = project.wait("last").await.unwrap();
            assert_eq!(
                (run.output, run.usage.model_calls, run.usage.output_tokens),
                (json!("done"), 2, 10)
            );
            project.close().await;
        });
        assert_called_twice_with_one_key(&keys);
    }
}

#[test]
fn a_refusal_is_told_to_the_model_but_an_error_a_panic_or_a_timeout_asks_a_person() {
    let keys = || Keys::default();
    for (plugins, status, said) in [
        (
            with_tool(&keys(), async || Err(Fault::Refused("no funds".into()))),
            Status::Completed,
            "no funds",
        ),
        (
            with_tool(&keys(), async || Ok("x".parse::<u8>()?.to_string())),
            Status::Waiting,
            "invalid digit",
        ),
        (with_tool(&keys(), async || panic!("on purpose")), Status::Waiting, "panicked"),
        (with_tool(&keys(), std::future::pending), Status::Waiting, "did not answer"),
    ] {
        let limit = if said == "did not answer" { "300ms" } else { "30s" };
        let folder = support::Project::new(&SHOP.replace("30s", limit));
        let run = in_runtime(async {
            settle(&Project::open(folder.path(""), plugins).await.unwrap(), "pay").await
        });
        assert_eq!(run.status, status);
        assert_has(run.json, said);
    }
}

#[test]
fn a_provider_that_is_unavailable_is_called_again_and_one_that_refuses_is_not() {
    let (folder, calls) = (support::Project::new(SHOP), Arc::new(Mutex::new(0)));
    let count = calls.clone();
    let plugins = with_tool(&Keys::default(), std::future::pending).provider("caller", move |_| {
        *count.lock().unwrap() += 1;
        std::future::ready(match *count.lock().unwrap() {
            1 => Err(Fault::Unavailable { message: "busy".into(), retry_after: Duration::ZERO }),
            2 => Ok(ModelReply { text: "here".into(), ..Default::default() }),
            _ => Err(Fault::Refused("never".into())),
        })
    });
    in_runtime(async {
        let project = Project::open(folder.path(""), plugins).await.unwrap();
        assert_eq!(settle(&project, "x").await.output, "here");
        assert_eq!(settle(&project, "y").await.error.unwrap().code, "PROVIDER_ERROR");
    });
    assert_eq!(*calls.lock().unwrap(), 3);
}

#[test]
fn a_hook_denies_replaces_and_fails_closed() {
    let hooks =
        "\nhooks: [{id: h, on: before_tool, plugin: gate}, {id: i, on: after_tool, plugin: gate}]";
    let (folder, keys) = (support::Project::new(&format!("{SHOP}{hooks}")), Keys::default());
    let verdicts = Mutex::new(vec![
        Ok(Verdict::Replace("hidden".into())),
        Ok(Verdict::Allow),
        Err(Fault::Unknown("broken".into())),
        Ok(Verdict::Deny("not today".into())),
    ]);
    let plugins = with_tool(&keys, async || Ok("paid".into())).hook("gate", move |call: Value| {
        assert_eq!(call["tool"], "pay");
        std::future::ready(verdicts.lock().unwrap().pop().unwrap())
    });
    in_runtime(async {
        let project = Project::open(folder.path(""), plugins).await.unwrap();
        assert_has(settle(&project, "pay").await.output, "not today");
        assert_has(settle(&project, "pay").await.output, "broken");
        assert!(keys.lock().unwrap().is_empty());
        assert_eq!(settle(&project, "pay").await.output, "hidden");
    });
}

#[test]
fn an_open_project_is_watched_serves_commands_and_is_freed_by_closing() {
    let folder = support::Project::new(SHOP);
    // Streamed text is not stored, so the tool holds the run until it is watched.
    static WATCHED: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(0);
    let work = async || WATCHED.acquire().await.map(|_| Ok("done".into()))?;
    let open = || Project::open(folder.path(""), with_tool(&Keys::default(), work));
    in_runtime(async {
        let missing = Project::open(folder.path(""), caller()).await.err().unwrap();
        assert_has(missing.to_string(), "CONFIG_INVALID: this program has no plugin `work`");
        let project = open().await.unwrap();
        assert_eq!(open().await.err().unwrap().code, "CONFLICT");
        assert_eq!(project.fire("b", "x").await.unwrap_err().code, "UNKNOWN_TARGET");

        let fire = Fire { key: Some("once".into()), .."look".into() };
        let run = project.fire("a", fire.clone()).await.unwrap();
        let (mut watch, mut seen) = (project.watch(&run.id).await.unwrap(), Vec::new());
        WATCHED.add_permits(1);
        while let Some(update) = watch.next().await {
            seen.push(match update {
                Update::Run(run) => format!("run {}", run.status),
                Update::Step { node, status, .. } => format!("{node} {status}"),
                Update::Text { text, .. } => text,
                other => panic!("{other:?}"),
            });
        }
        assert_eq!(seen, ["run running", "a running", "done", "a completed", "run completed"]);
        assert_eq!(project.fire("a", fire).await.unwrap().id, run.id);

        let mut command = folder.start(&["fire", "a", "pay"]);
        while !command.has_exited() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        assert_eq!(command.finish().expect(0).stdout, "done\n");
        project.close().await;
        assert_eq!(open().await.unwrap().run(&run.id).await.unwrap().output, "done");
    });
}
