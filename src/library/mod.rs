//! A project that is open in the program that uses this crate.

mod shapes;

pub use shapes::{Decision, Error, Fire, Run, Update, Usage};

use crate::cli::{Folder, Holder, SHARED_SOCKET, lock_daemon, take_store};
use crate::config::Duration;
use crate::engine::{self, DaemonOptions, Engine, Event};
use crate::failure::Code;
use crate::plugin::Plugins;
use crate::run::RunId;
use crate::traceparent::Traceparent;
use std::collections::VecDeque;
use std::fs::File;
use std::path::Path;
use tokio::sync::mpsc;

/// As `lattice serve` has it.
const RETAIN: Duration = Duration(30 * 24 * 3_600_000);

/// A project folder, served by this process as `lattice serve` would, but with no HTTP or NATS.
///
/// Unfinished runs resume, the files are watched, schedules tick, and `lattice` commands in the
/// folder reach this process. It needs a Tokio runtime with time and I/O.
///
/// Wherever a method takes a run, that is an id, a unique prefix of one, or `last`.
pub struct Project {
    engine: Engine,
    /// With the daemon's lock, and the folder that a long socket path goes through.
    held: Option<(Holder, File, Folder)>,
}

impl Project {
    /// Opens the folder that holds `workflows/`, with its store in `.lattice`.
    ///
    /// Fails if the files have errors, if they name a plugin that is missing, or if a daemon serves the folder.
    pub async fn open(folder: impl AsRef<Path>, plugins: Plugins) -> Result<Project, Error> {
        Project::open_with_data(&folder, folder.as_ref().join(".lattice"), plugins).await
    }

    /// As [`Project::open`], with the store in `data`.
    pub async fn open_with_data(
        folder: impl AsRef<Path>,
        data: impl AsRef<Path>,
        plugins: Plugins,
    ) -> Result<Project, Error> {
        let mut folder = Folder::new(folder.as_ref(), Some(data.as_ref())).map_err(Error::of)?;
        folder.plugins = plugins;
        let project = Project::hold(folder).await.map_err(Error::of)?;
        match project.start().await {
            Ok(()) => Ok(project),
            Err(error) => {
                project.close().await;
                Err(Error::of(error))
            }
        }
    }

    async fn hold(mut folder: Folder) -> anyhow::Result<Project> {
        folder.expect_workflows()?;
        folder.prepare()?;
        let lock = lock_daemon(&folder).await?;
        let options = DaemonOptions {
            retain: RETAIN,
            prefix: "lattice".into(),
            has_nats: false,
            is_cluster: false,
        };
        let holder = Holder::open(&folder, take_store(&folder).await?, Some(options))?;
        Ok(Project { engine: holder.engine.clone(), held: Some((holder, lock, folder)) })
    }

    async fn start(&self) -> anyhow::Result<()> {
        self.engine.refresh().await;
        let lattice = self.engine.lattice();
        lattice.refusal().map_or(Ok(()), Err)?;
        self.engine.find_plugins(
            lattice.providers.values(),
            lattice.tools.values(),
            &lattice.policy,
        )?;
        self.engine.start().await?;
        let (holder, _, folder) = self.held.as_ref().expect("held until it is closed");
        holder.listen(folder.socket(SHARED_SOCKET)?)
    }

    /// Starts a workflow or an agent, or resumes its unfinished run for this goal. Returns once
    /// the run is on disk; [`Project::wait`] gives its outcome.
    pub async fn fire(&self, target: &str, fire: impl Into<Fire>) -> Result<Run, Error> {
        let Fire { goal, input, key, fresh, traceparent } = fire.into();
        let fire = engine::Fire {
            goal: Some(goal),
            input,
            key,
            fresh: Some(fresh),
            traceparent: traceparent.as_deref().and_then(Traceparent::read),
            ..Default::default()
        };
        Run::read(self.engine.fire(target, fire, false).await?.0)
    }

    /// The run as it is now.
    pub async fn run(&self, run: &str) -> Result<Run, Error> {
        Run::read(self.engine.show(self.engine.resolve(run).await?, false, false).await?)
    }

    /// The run, once it ends or waits for a decision or an event.
    pub async fn wait(&self, run: &str) -> Result<Run, Error> {
        Run::read(self.engine.show(self.engine.resolve(run).await?, true, false).await?)
    }

    /// All that the run has done, and then what it does until it ends.
    pub async fn watch(&self, run: &str) -> Result<Watch, Error> {
        let (engine, id) = (self.engine.clone(), self.engine.resolve(run).await?);
        let updates = engine.watch(id, 0, false).await?;
        Ok(Watch { engine, id, updates, ready: VecDeque::new(), seen: 0, is_fresh: true })
    }

    /// Says yes to a decision. `answer` is for an agent's question.
    pub async fn approve(
        &self,
        run: &str,
        decision: &str,
        answer: Option<&str>,
    ) -> Result<Run, Error> {
        self.decide(run, decision, true, answer).await
    }

    /// Says no to a decision.
    pub async fn reject(
        &self,
        run: &str,
        decision: &str,
        reason: Option<&str>,
    ) -> Result<Run, Error> {
        self.decide(run, decision, false, reason).await
    }

    async fn decide(
        &self,
        run: &str,
        decision: &str,
        approve: bool,
        text: Option<&str>,
    ) -> Result<Run, Error> {
        let id = self.engine.resolve(run).await?;
        Run::read(self.engine.decide(id, decision, approve, text.map(str::to_owned)).await?)
    }

    /// Ends a run, and stops its calls.
    pub async fn cancel(&self, run: &str) -> Result<Run, Error> {
        let why = Code::Cancelled.because("the run was cancelled");
        Run::read(self.engine.stop(self.engine.resolve(run).await?, why).await?)
    }

    /// Publishes an event, and gives the ids of the runs that it started or woke.
    pub async fn emit(&self, name: &str, payload: &str) -> Result<Vec<String>, Error> {
        let runs = self.engine.emit(Event::outside(name, payload.to_owned(), None)?).await?;
        Ok(runs.iter().map(RunId::to_string).collect())
    }

    /// Lets the calls in flight finish, and frees the folder. Unfinished runs go on when it is next opened.
    ///
    /// Dropping the project, or this future, cuts those calls off instead.
    pub async fn close(mut self) {
        self.engine.drain().await;
        if let Some((holder, ..)) = &self.held {
            holder.close().await;
        }
        self.held = None;
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        // With no runtime left, nothing runs any more, and the store is as after a crash.
        if let (Some(held), Ok(runtime)) = (self.held.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move {
                let held = held;
                held.0.close().await;
            });
        }
    }
}

/// The updates of one run. A slow reader loses streamed text, and nothing else.
pub struct Watch {
    engine: Engine,
    id: RunId,
    updates: mpsc::Receiver<engine::Update>,
    ready: VecDeque<Update>,
    seen: u64,
    /// `updates` has brought nothing new yet.
    is_fresh: bool,
}

impl Watch {
    /// `None` once the run has ended, or the project is closed.
    pub async fn next(&mut self) -> Option<Update> {
        while self.ready.is_empty() {
            match self.updates.recv().await {
                Some(engine::Update::Notices(notices)) => {
                    self.is_fresh &= notices.is_empty();
                    self.seen = notices.last().map_or(self.seen, |notice| notice.position);
                    self.ready.extend(notices.iter().map(|it| Update::read(it.kind, &it.json)));
                }
                Some(engine::Update::Token(json)) => {
                    self.is_fresh = false;
                    return Some(Update::read("token", &json));
                }
                Some(engine::Update::Settled) => {}
                None if self.is_fresh => return None,
                // The engine drops a watcher that falls behind, and the journal has the rest.
                None => {
                    self.updates = self.engine.watch(self.id, self.seen, false).await.ok()?;
                    self.is_fresh = true;
                }
            }
        }
        self.ready.pop_front()
    }
}
