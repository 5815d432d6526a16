//! Hands each command to the code that does it.

use super::args::{Args, Command, Fire, Goal};
use super::check::check;
use super::client::{Client, Stay, url};
use super::folder::Folder;
use super::input::text_or_stdin;
use super::screen::Screen;
use super::signals::Signals;
use super::{Exit, doctor, init, look, memory, print, reference, remote, render, serve};
use crate::failure::Code;
use anyhow::{Result, bail};
use serde_json::json;

pub async fn run(
    Args { project, data, server, json, mut command, .. }: Args,
    plugins: crate::Plugins,
) -> Result<Exit> {
    let server = remote::choose(server, &command)?;
    match command {
        Command::Init { template } => return init::init(&project, template, json),
        Command::Schema => return Ok(init::schema()),
        Command::Completions { shell } => return Ok(init::completions(shell)),
        _ => {}
    }
    let mut folder = Folder::new(&project, data.as_deref())?;
    folder.plugins = plugins;
    let has_store = server.is_some() || folder.data.join("store.lock").exists();
    match &mut command {
        Command::Fire(Fire { goal: Goal { goal, .. }, .. }) | Command::Plan(Goal { goal, .. }) => {
            *goal = text_or_stdin("the goal", goal)?
        }
        Command::Emit { payload, .. } => *payload = text_or_stdin("the payload", payload)?,
        _ => {}
    }
    let stay = match command {
        Command::Serve(args) => return serve::serve(folder, *args).await.map(|()| Exit::Done),
        Command::Mcp => return super::mcp::serve(folder, server).await,
        Command::Doctor(nats) => return doctor::run(folder, server, &nats, json).await,
        Command::Check => return check(&folder, json),
        Command::Test { filter, crash, record: None } => {
            return super::test::run(&folder, &filter, crash, json);
        }
        Command::Reference { page } => return Ok(reference::print(page)),
        Command::Graph(args) => return super::graph::draw(&folder, &args, json),
        Command::Open(args) => return super::open::open(&folder, server, &args, json).await,
        // Looking leaves no store behind.
        Command::Runs(_) if !has_store => return look::list(&[], json),
        Command::Memory { command: None } if !has_store => {
            return Ok(memory::list(&json!([]), json));
        }
        Command::Show { .. }
        | Command::Cancel { .. }
        | Command::Rerun { .. }
        | Command::Export { .. }
        | Command::Test { .. }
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
        | Command::Export { .. }
        | Command::Import { .. }
        | Command::Test { .. }
        | Command::Learn { .. }
        | Command::Memory { .. }
        | Command::Cancel { .. }
        | Command::Fire(Fire { detach: true, .. }) => Stay::Briefly,
        _ => Stay::Serving,
    };
    let mut session = Session {
        client: Client::new(folder, server, stay)?,
        json,
        following: None,
        screen: None,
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

pub struct Session {
    pub client: Client,
    pub json: bool,
    /// The run that Ctrl-C interrupts.
    pub following: Option<String>,
    /// Its live tree.
    pub screen: Option<Screen>,
    pub only_plans: bool,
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
            Command::Test { record: Some(run), .. } => {
                super::test::record(&mut self.client, &run, self.json).await
            }
            Command::Export { file } => {
                super::archive::export(&mut self.client, file, self.json).await
            }
            Command::Import { file } => {
                super::archive::import(&mut self.client, file, self.json).await
            }
            Command::Rerun { run, from } => self.rerun(&run, from).await,
            Command::Emit { name, payload } => self.emit(&name, payload).await,
            Command::Runs(filter) => self.runs(filter).await,
            Command::Memory { command } => memory::run(&mut self.client, command, self.json).await,
            Command::Events { subject } => self.events(subject).await,
            Command::Approve(decide) => self.decide(decide, true).await,
            Command::Reject(decide) => self.decide(decide, false).await,
            Command::Show { run } => self.show(&run).await,
            Command::Cancel { run } => self.cancel(&run).await,
            _ => unreachable!("the others need no session"),
        }
    }
}
