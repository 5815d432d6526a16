//! One call of a tool: fire, report progress, and answer.

use super::tools::{self, GET_RUN};
use super::workflows;
use crate::cli::client::{Client, url};
use crate::cli::look::each_event;
use crate::cli::render;
use crate::failure::Code;
use crate::text::{excerpt, suggestion};
use crate::traceparent::Traceparent;
use anyhow::{Result, bail};
use reqwest::{Method, RequestBuilder};
use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock, ProgressNotificationParam};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use serde_json::Value;
use sse_stream::Sse;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::{mpsc, oneshot};

/// Clients put off their timeout at each report.
const HEARTBEAT: Duration = Duration::from_secs(10);

type Context = RequestContext<RoleServer>;

fn id_of(run: &Value) -> String {
    render::text(&run["id"]).into_owned()
}

pub async fn perform(
    client: &mut Client,
    request: CallToolRequestParams,
    context: &Context,
    answer: oneshot::Sender<Result<CallToolResult, ErrorData>>,
) {
    client.traceparent = context.meta.get_traceparent().and_then(Traceparent::read);
    let run = settle(client, request, context).await;
    let root = run
        .as_ref()
        .ok()
        .map(|run| run["cause"]["root"].as_str().map_or_else(|| id_of(run), str::to_owned));
    // A model can act on a refusal, so only an unknown tool is an error of the protocol.
    let refusal = |error: anyhow::Error| {
        let told = |error| CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))]);
        error.downcast::<ErrorData>().map_or_else(|error| Ok(told(error)), Err)
    };
    let _ = answer.send(run.map(|run| tools::result(&run)).or_else(refusal));
    if let Some(root) = root.filter(|_| client.server().is_none()) {
        // What is left of the chain goes on when it is next fired or served.
        let _ = client.post(url(&["local", "chains", &root]), &Value::Null).await;
    }
}

/// The run, once it ends or waits.
async fn settle(
    client: &mut Client,
    request: CallToolRequestParams,
    context: &Context,
) -> Result<Value> {
    let (name, arguments) = (&*request.name, request.arguments.unwrap_or_default());
    let known = workflows(client).await?;
    let workflow = known.iter().find(|workflow| workflow["id"] == name);
    let (run, since) = match workflow {
        Some(workflow) => {
            let body = tools::fire(workflow, arguments)?;
            let (since, run) = client.fire(url(&["v1", "fire", name]), &body).await?;
            (serde_json::from_slice(&run)?, since)
        }
        None if name == GET_RUN => {
            let Some(id) = arguments.get("run").and_then(Value::as_str) else {
                bail!(Code::BadRequest.because("give the run's id as `run`"))
            };
            let run = client.get(url(&["v1", "runs", id])).await?;
            let since = run["position"].as_u64().unwrap_or(0);
            (run, since)
        }
        None => {
            let hint =
                suggestion(name, known.iter().filter_map(|workflow| workflow["id"].as_str()));
            let message = format!(
                "there is no workflow `{}`, or its file has errors; {hint}",
                excerpt(name, 80)
            );
            bail!(ErrorData::invalid_params(message, None))
        }
    };
    let (id, (lines, mut unsent)) = (id_of(&run), mpsc::unbounded_channel());
    let _ = lines.send(format!("run {id}"));
    let reports = async {
        let mut count = 0.0;
        while let Some(line) = tokio::time::timeout(HEARTBEAT, unsent.recv())
            .await
            .unwrap_or(Some("still running".into()))
        {
            let Some(token) = context.meta.get_progress_token() else { continue };
            count += 1.0;
            let report = ProgressNotificationParam::new(token, count).with_message(line);
            let _ = context.peer.notify_progress(report).await;
        }
    };
    tokio::select! {
        (run, ()) = async { tokio::join!(follow(client, &id, since, lines), reports) } => return run,
        () = context.ct.cancelled() => {}
    }
    // A client that only looked, or that has gone away, has not asked to stop the run.
    if workflow.is_some() && !context.peer.is_transport_closed() {
        let route = match client.server() {
            Some(_) => ["v1", "runs", &id, "cancel"],
            None => ["local", "runs", &id, "interrupt"],
        };
        client.post(url(&route), &Value::Null).await?;
    }
    bail!(Code::Cancelled.because("the call was cancelled"))
}

async fn follow(
    client: &mut Client,
    id: &str,
    since: u64,
    lines: mpsc::UnboundedSender<String>,
) -> Result<Value> {
    let (mut address, seen) = (url(&["v1", "runs", id, "events"]), AtomicU64::new(since));
    address.set_query(Some("wait=true"));
    let take = |event: Sse| {
        let (Some(position), Some(kind)) = (event.id.and_then(|id| id.parse().ok()), event.event)
        else {
            return;
        };
        seen.store(position, Relaxed);
        let body = serde_json::from_str(&event.data.unwrap_or_default()).unwrap_or_default();
        if let Some(line) = render::progress(&kind, &body) {
            let _ = lines.send(line.trim().to_owned());
        }
    };
    loop {
        let resume = |request: RequestBuilder| request.header("last-event-id", seen.load(Relaxed));
        client
            .exchange(Method::GET, address.clone(), resume, |response| each_event(response, &take))
            .await?;
        let run = client.get(url(&["v1", "runs", id])).await?;
        if !matches!(run["status"].as_str(), Some("queued" | "running")) {
            return Ok(run);
        }
    }
}
