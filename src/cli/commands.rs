//! What each command does.

use super::args::{Args, Command, Decide, Fire, Goal, Runs};
use super::client::{Client, Stay, url};
use super::folder::Folder;
use super::{CLOSED, Exit, memory, note, print, render, serve};
use crate::api::{POSITION, RECEIPT};
use crate::config::{Given, Loader};
use crate::failure::{Code, Failure};
use crate::{limits, text};
use anyhow::{Result, bail};
use futures_util::StreamExt;
use reqwest::{Method, Response};
use serde_json::{Value, json};
use sse_stream::{Sse, SseByteStream};
use std::cell::Cell;
use std::io::Read;
use std::sync::atomic::Ordering;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Ctrl-C and SIGTERM.
pub struct Signals([Signal; 2]);

impl Signals {
    pub fn new() -> Result<Signals> {
        Ok(Signals([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

pub async fn run(Args { project, data, json, mut command }: Args) -> Result<Exit> {
    let folder = Folder::new(&project, data.as_deref())?;
    let has_store = folder.data.join("store.lock").exists();
    match &mut command {
        Command::Fire(Fire { goal: Goal { goal, .. }, .. }) | Command::Plan(Goal { goal, .. }) => {
            *goal = text_or_stdin("the goal", goal)?
        }
        Command::Emit { payload, .. } => *payload = text_or_stdin("the payload", payload)?,
        _ => {}
    }
    let stay = match command {
        Command::Serve(args) => return serve::serve(folder, *args).await.map(|()| Exit::Done),
        Command::Check => return check(&folder, json),
        // Looking leaves no store behind.
        Command::Runs(_) if !has_store => return Ok(render::runs(&[], json)),
        Command::Memory { command: None } if !has_store => {
            return Ok(memory::list(&json!([]), json));
        }
        Command::Show { .. }
        | Command::Cancel { .. }
        | Command::Approve(_)
        | Command::Reject(_)
        | Command::Memory { .. }
        | Command::Learn { .. }
            if !has_store =>
        {
            bail!(Code::NotFound.because(format!(
                "there are no runs, and no memories, in {}",
                folder.data.display()
            )))
        }
        Command::Fire(_) | Command::Plan(_) | Command::Emit { .. } | Command::Events { .. }
            if !has_store && folder.expect_workflows().is_err() =>
        {
            return folder.expect_workflows().map(|()| Exit::Usage);
        }
        Command::Runs(_)
        | Command::Show { .. }
        | Command::Learn { .. }
        | Command::Memory { .. }
        | Command::Cancel { .. }
        | Command::Fire(Fire { detach: true, .. }) => Stay::Briefly,
        _ => Stay::Serving,
    };
    let mut session = Session {
        client: Client::new(folder, stay)?,
        json,
        following: None,
        only_plans: matches!(command, Command::Plan(_)),
    };
    let mut signals = Signals::new()?;
    let is_tail = matches!(command, Command::Events { .. });
    let outcome = tokio::select! {
        outcome = session.perform(command) => outcome,
        () = signals.next() => tokio::select! {
            outcome = session.interrupt(), if !is_tail => outcome,
            () = signals.next(), if !is_tail => Ok(Exit::Failed),
            else => Ok(Exit::Done),
        },
    };
    session.client.leave(signals.next()).await;
    outcome
}

fn text_or_stdin(what: &str, argument: &str) -> Result<String> {
    if argument == "-" { read_text(what, std::io::stdin()) } else { Ok(argument.to_owned()) }
}

fn read_text(what: &str, from: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    from.take(limits::BODY_BYTES as u64)
        .read_to_end(&mut bytes)
        .map_err(|error| Code::BadRequest.because(format!("cannot read {what}: {error}")))?;
    limits::check_size(&format!("{what} read so far"), bytes.len(), limits::PAYLOAD_BYTES)?;
    Ok(text::decode(&bytes)
        .ok_or_else(|| Code::BadRequest.because(format!("{what} is not UTF-8 text")))?
        .into_owned())
}

fn given(path: Option<&std::path::Path>) -> Result<Option<Given>> {
    let Some(path) = path else { return Ok(None) };
    let name = path.display().to_string();
    let file = std::fs::File::open(path)
        .map_err(|error| Code::BadRequest.because(format!("cannot read {name}: {error}")))?;
    Ok(Some(Given {
        text: read_text(&name, file)?,
        path: std::path::absolute(path)?.display().to_string(),
    }))
}

fn check(folder: &Folder, json: bool) -> Result<Exit> {
    folder.expect_workflows()?;
    let lattice = Loader::new(&folder.project, Default::default(), None).load().unwrap_or_default();
    lattice
        .errors
        .iter()
        .chain(&lattice.warnings)
        .for_each(|diagnostic| note(&format!("{diagnostic}\n")));
    for (file, tasks) in
        lattice.frontiers().into_iter().filter(|(_, tasks)| !json && !tasks.is_empty())
    {
        print(&text::printable(&format!("{file} leaves to a model: {}", text::listing(tasks))));
    }
    let counts = [
        (lattice.agents.len(), "agent"),
        (lattice.workflows.len(), "workflow"),
        (lattice.errors.len(), "error"),
        (lattice.warnings.len(), "warning"),
    ];
    print(&if json {
        lattice.overview().to_string()
    } else {
        counts.map(|(count, noun)| render::counted(count as u64, noun)).join(", ")
    });
    Ok(if lattice.errors.is_empty() { Exit::Done } else { Exit::Usage })
}

struct Session {
    client: Client,
    json: bool,
    /// The run that Ctrl-C interrupts.
    following: Option<String>,
    only_plans: bool,
}

fn id_of(run: &Value) -> String {
    run["id"].as_str().unwrap_or_default().to_owned()
}

/// Reads a stream of events to its end, or until nobody reads the output.
async fn each_event(response: Response, take: impl Fn(Sse)) -> reqwest::Result<()> {
    let mut events = SseByteStream::new(response.bytes_stream());
    while !CLOSED.load(Ordering::Relaxed)
        && let Some(Ok(event)) = events.next().await
    {
        take(event);
    }
    Ok(())
}

impl Session {
    async fn perform(&mut self, command: Command) -> Result<Exit> {
        match command {
            Command::Fire(fire) => self.fire(fire).await,
            Command::Plan(goal) => {
                self.fire(Fire { goal, plan: None, key: None, fresh: false, detach: false }).await
            }
            Command::Learn { run } => {
                let learned = self.client.get(url(&["v1", "runs", &run, "methods"])).await?;
                print(&if self.json {
                    learned.to_string()
                } else {
                    render::text(&learned["methods"]).into_owned()
                });
                Ok(Exit::Done)
            }
            Command::Emit { name, payload } => self.emit(&name, payload).await,
            Command::Runs(filter) => self.runs(filter).await,
            Command::Memory { command } => memory::run(&mut self.client, command, self.json).await,
            Command::Events { subject } => self.events(subject).await,
            Command::Approve(decide) => self.decide(decide, true).await,
            Command::Reject(decide) => self.decide(decide, false).await,
            Command::Show { run } => {
                let mut address = url(&["v1", "runs", &run]);
                address.set_query(Some("prompts=true"));
                let run = self.client.get(address).await?;
                print(&if self.json { run.to_string() } else { render::run(&run) });
                Ok(Exit::Done)
            }
            Command::Cancel { run } => {
                let run =
                    self.client.post(url(&["v1", "runs", &run, "cancel"]), &Value::Null).await?;
                print(&if self.json {
                    run.to_string()
                } else {
                    format!("cancelled {}", id_of(&run))
                });
                Ok(Exit::Done)
            }
            Command::Serve(_) | Command::Check => unreachable!("these need no session"),
        }
    }

    async fn fire(&mut self, fire: Fire) -> Result<Exit> {
        let Goal { target, goal, input, mode, coordinator } = &fire.goal;
        let body = json!({
            "fire": {"goal": goal, "input": input, "key": fire.key, "fresh": fire.fresh, "mode": mode},
            "local": {"plan": given(fire.plan.as_deref())?, "coordinator": given(coordinator.as_deref())?, "only_plan": self.only_plans},
        });
        let (mut address, receipt) =
            (url(&["local", "fire", target]), uuid::Uuid::new_v4().to_string());
        address.set_query(fire.detach.then_some("detach=true"));
        let read = async |response: Response| {
            let since = response
                .headers()
                .get(POSITION)
                .and_then(|value| value.to_str().ok()?.parse().ok());
            Ok((since.unwrap_or(0), response.json::<Value>().await?))
        };
        let (since, run) = self
            .client
            .exchange(
                Method::POST,
                address,
                |request| request.header(RECEIPT, &receipt).json(&body),
                read,
            )
            .await?;
        if !fire.detach {
            note(&render::opening(&run, since > 0));
            return self.follow(id_of(&run), since).await;
        }
        if !self.client.has_daemon()? && run["status"] == "queued" {
            note(
                "no daemon is running, so the run stays queued until `lattice serve` starts or this goal is fired again",
            );
        }
        print(&if self.json { run.to_string() } else { id_of(&run) });
        Ok(Exit::Done)
    }

    /// Shows progress until the run ends or waits, and then its answer.
    async fn follow(&mut self, id: String, since: u64) -> Result<Exit> {
        self.following = Some(id.clone());
        let (mut address, seen) = (url(&["v1", "runs", &id, "events"]), Cell::new(since));
        address.set_query(Some("wait=true"));
        let settled = Cell::new(None);
        let take = |event: Sse| {
            let Some((position, kind)) = event.id.and_then(|id| id.parse().ok()).zip(event.event)
            else {
                return;
            };
            seen.set(position);
            let body: Value =
                serde_json::from_str(&event.data.unwrap_or_default()).unwrap_or_default();
            render::progress(&kind, &body).iter().for_each(|line| note(line));
            // With a short `retain`, the run may be gone before it can be asked for.
            settled.set((kind == "run" && render::exit(&body).is_some()).then_some(body));
        };
        let run = loop {
            let resume =
                |request: reqwest::RequestBuilder| request.header("last-event-id", seen.get());
            self.client
                .exchange(Method::GET, address.clone(), resume, |response| {
                    each_event(response, &take)
                })
                .await?;
            match (self.client.get(url(&["v1", "runs", &id])).await, settled.take()) {
                (Ok(run), _) if render::exit(&run).is_none() => {}
                (Ok(run), _) | (Err(_), Some(run)) => break run,
                (Err(error), None) => return Err(error),
            }
        };
        self.following = None;
        if self.only_plans && run["status"] == "completed" {
            let plan: Value = serde_json::from_str(run["output"].as_str().unwrap_or_default())?;
            print(&format!("{plan:#}"));
            return Ok(Exit::Done);
        }
        let exit = render::outcome(&run, self.json);
        self.stay_for(run["cause"]["root"].as_str().unwrap_or(&id)).await?;
        Ok(exit)
    }

    /// Without a daemon, nobody else would carry the runs that `root` caused.
    async fn stay_for(&mut self, root: &str) -> Result<Vec<Value>> {
        let runs: Vec<Value> = serde_json::from_value(
            self.client.post(url(&["local", "chains", root]), &Value::Null).await?,
        )?;
        runs.iter().for_each(|run| note(&render::caused(run)));
        Ok(runs)
    }

    async fn interrupt(&mut self) -> Result<Exit> {
        let Some(id) = self.following.take() else {
            bail!(
                Code::Interrupted
                    .because("stopped; any run under way goes on when it is next fired or served")
            )
        };
        let run =
            match self.client.post(url(&["local", "runs", &id, "interrupt"]), &Value::Null).await {
                Err(error)
                    if error
                        .downcast_ref::<Failure>()
                        .is_some_and(|failure| failure.code == Code::Conflict) =>
                {
                    self.client.get(url(&["v1", "runs", &id])).await?
                }
                run => run?,
            };
        Ok(render::outcome(&run, self.json))
    }

    async fn emit(&mut self, name: &str, payload: String) -> Result<Exit> {
        let receipt = uuid::Uuid::new_v4().to_string();
        let fill = |request: reqwest::RequestBuilder| {
            request.header(RECEIPT, &receipt).body(payload.clone())
        };
        let emitted: Value = self
            .client
            .exchange(Method::POST, url(&["v1", "events", name]), fill, Response::json)
            .await?;
        print(&if self.json { emitted.to_string() } else { format!("published {name}") });
        self.stay_for(emitted["root"].as_str().unwrap_or_default()).await?;
        Ok(Exit::Done)
    }

    async fn runs(&mut self, filter: Runs) -> Result<Exit> {
        let limit = filter.limit.map_or(if self.json { usize::MAX } else { 50 }, usize::from);
        let (mut runs, mut before) = (Vec::new(), None);
        loop {
            let mut address = url(&["v1", "runs"]);
            let page_size = Some((limit - runs.len()).min(1000).to_string());
            let query = [
                ("status", &filter.status),
                ("target", &filter.target),
                ("before", &before),
                ("limit", &page_size),
            ];
            address.query_pairs_mut().extend_pairs(
                query.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?))),
            );
            let mut page = self.client.get(address).await?;
            runs.extend(serde_json::from_value::<Vec<Value>>(page["runs"].take())?);
            before = page["next"].as_str().map(str::to_owned);
            if before.is_none() || runs.len() >= limit {
                let exit = render::runs(&runs, self.json);
                before
                    .filter(|_| filter.limit.is_none())
                    .iter()
                    .for_each(|_| note("there are more; list them with --limit"));
                return Ok(exit);
            }
        }
    }

    async fn events(&mut self, subject: Option<String>) -> Result<Exit> {
        let mut address = url(&["v1", "events"]);
        address.query_pairs_mut().extend_pairs(subject.iter().map(|subject| ("subject", subject)));
        let json = self.json;
        let take = |event: Sse| match (event.event.as_deref(), event.data) {
            (Some("missed"), Some(count)) => {
                note(&format!("fell behind, and missed {count} messages"))
            }
            (_, Some(data)) if json => print(&data),
            (_, Some(data)) => {
                print(&render::message(&serde_json::from_str(&data).unwrap_or_default()))
            }
            (_, None) => {}
        };
        while !CLOSED.load(Ordering::Relaxed) {
            let read = |response| {
                note("watching");
                each_event(response, &take)
            };
            self.client.exchange(Method::GET, address.clone(), |request| request, read).await?;
        }
        Ok(Exit::Done)
    }

    async fn decide(
        &mut self,
        Decide { run, decision, answer }: Decide,
        approve: bool,
    ) -> Result<Exit> {
        let run = self.client.get(url(&["v1", "runs", &run])).await?;
        let (id, open) = (id_of(&run), run["decisions"].as_array().map_or(&[][..], Vec::as_slice));
        let decision = match (decision, open) {
            (Some(decision), _) => decision,
            (None, [only]) => id_of(only),
            (None, []) => bail!(Code::BadRequest.because(format!(
                "run {id} has no open decision; it is {}",
                run["status"].as_str().unwrap_or_default()
            ))),
            (None, _) => bail!(Code::BadRequest.because(format!(
                "run {id} has several open decisions; name one\n{}",
                render::decisions(&run)
            ))),
        };
        self.client
            .post(
                url(&["v1", "runs", &id, "decisions", &decision]),
                &json!({"approve": approve, "answer": answer}),
            )
            .await?;
        self.follow(id, run["position"].as_u64().unwrap_or(0)).await
    }
}
