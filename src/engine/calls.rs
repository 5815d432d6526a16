//! Makes the calls whose intents are on disk, and feeds their results back.

use super::{Core, Engine, Update};
use crate::config::{Lattice, Secrets};
use crate::run::{
    CallError, CallId, Caller, Effect, Input, Job, ModelCall, Outcome, Preparation, RunId, Trouble,
};
use crate::text::shortened;
use crate::tool::{self, Site};
use crate::traceparent::Traceparent;
use crate::{limits, model};
use serde_json::Value;
use std::sync::Mutex;
use tokio::task::AbortHandle;

/// Stops when it is dropped.
pub(super) struct Task(AbortHandle);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Task {
        Task(tokio::spawn(work).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Core {
    pub(super) fn start_call(&mut self, id: RunId, call: CallId) {
        let (engine, today) = (self.engine(), self.lattice.clone());
        let Some(live) = self.live.get_mut(&id) else { return };
        let Some(effect) = live.run.effect(call) else { return };
        // An edit of memory commits with its result, so it happens once whatever is resumed.
        if let Effect::Job(caller, job) = &effect
            && let Job::Memory { tool, arguments, mind } = &**job
            && tool.edits_memory()
            && self.member.is_none()
        {
            let arguments = without_secrets(arguments, engine.secrets());
            let edited =
                self.edit_memory(mind, *tool, &arguments, caller.key).map_err(CallError::from);
            let outcome =
                scrubbed(edited.map(|text| Outcome::Printed(text.into())), engine.secrets());
            return self.drive_live(id, Input::Result(call, outcome));
        }
        let context = self.observer.context_of(&live.run, call);
        let task = Task::spawn(Traceparent::around(context, async move {
            let outcome = match effect {
                Effect::Model(request) => engine.call_model(&request, &today, id, call).await,
                // Boxed, so that the common call's future stays small.
                Effect::Job(caller, job) => Box::pin(engine.work(*job, &caller, &today)).await,
            };
            let outcome = scrubbed(outcome, engine.secrets());
            let mut core = engine.lock();
            core.live.get_mut(&id).and_then(|live| live.calls.remove(&call.attempt));
            core.drive_live(id, Input::Result(call, outcome));
        }));
        live.calls.insert(call.attempt, task);
    }

    /// Streamed text is not journalled, and a watcher who falls behind goes without.
    fn stream(&self, id: RunId, call: CallId, text: &str) {
        let watched = self.watchers.get(&id).filter(|_| !text.is_empty());
        let Some((watchers, live)) = watched.zip(self.live.get(&id)) else { return };
        let Some(mut token) = live.run.speaker(call) else { return };
        token["text"] = text.into();
        for watcher in
            watchers.iter().filter(|watcher| watcher.capacity() > watcher.max_capacity() / 2)
        {
            let _ = watcher.try_send(Update::Token(token.to_string()));
        }
    }
}

/// The arguments of an edit of memory, which are all text.
fn without_secrets(arguments: &Value, secrets: &Secrets) -> Value {
    let mut arguments = arguments.clone();
    for value in arguments.as_object_mut().into_iter().flat_map(|fields| fields.values_mut()) {
        *value = secrets.scrub(value.as_str().unwrap_or_default()).into();
    }
    arguments
}

/// Every result passes through here on its way to the journal.
fn scrubbed(outcome: Result<Outcome, CallError>, secrets: &Secrets) -> Outcome {
    const ERROR_BYTES: usize = 4_000;
    let outcome = outcome.and_then(|outcome| {
        let Outcome::Printed(text) = &outcome else { return Ok(outcome) };
        let text = secrets.scrub(text);
        limits::check_output(text.len()).map_err(|failure| Trouble::Stopped.with(failure))?;
        Ok(Outcome::Printed(text.into()))
    });
    outcome.unwrap_or_else(|CallError { failure, trouble }| {
        Outcome::Error(
            trouble.with(
                failure.code.because(shortened(&secrets.scrub(&failure.message), ERROR_BYTES)),
            ),
        )
    })
}

impl Engine {
    async fn call_model(
        &self,
        request: &ModelCall,
        today: &Lattice,
        id: RunId,
        call: CallId,
    ) -> Result<Outcome, CallError> {
        let (provider, secrets) = (
            today.providers.get(&request.provider_name).map(|provider| &**provider),
            self.secrets(),
        );
        let held = Mutex::new(String::new());
        let held = || held.lock().expect("no panic holds this lock");
        let on_text = |text: &str| {
            held().push_str(text);
            self.lock().stream(id, call, &secrets.release(&mut held()));
        };
        let (gates, plugins) = (&self.0.gates, &self.0.options.plugins);
        let reply =
            model::call(request, provider, gates, secrets, &today.policy.egress, plugins, &on_text)
                .await?;
        self.lock().stream(id, call, &held());
        Ok(Outcome::Reply(reply))
    }

    async fn work(
        &self,
        job: Job,
        caller: &Caller,
        lattice: &Lattice,
    ) -> Result<Outcome, CallError> {
        let options = &self.0.options;
        let site = Site {
            project: &options.project,
            data: &options.data,
            scratch: &options.scratch(),
            lattice,
            secrets: &self.0.secrets,
            servers: &self.0.servers,
            plugins: &options.plugins,
        };
        let text = match job {
            Job::Command { agent, line, stdin, env } => {
                site.run_agent(&agent, &line, &stdin, &env, caller).await
            }
            Job::AwaitWorker(agent) => {
                return self
                    .await_worker(&agent, caller)
                    .await
                    .map(|_| Outcome::Prepared(Preparation::default()));
            }
            Job::Service { agent, message, deps } => {
                self.call_service(&agent, &message, deps, caller).await
            }
            Job::Tool { tool, line, arguments } => match &tool.nats {
                Some(subject) => self.call_subject(&tool.id, subject, &arguments, caller).await,
                None => site.call_declared(&tool, line.as_deref(), &arguments, caller).await,
            },
            Job::Mcp { server, tool, arguments } => {
                site.call_listed(&server, &tool, &arguments, caller).await
            }
            Job::Builtin { tool, arguments, agent, search } => {
                site.call_builtin(tool, &arguments, &agent, search.as_deref(), caller).await
            }
            Job::Memory { tool, arguments, mind } if tool.edits_memory() => {
                let arguments = without_secrets(&arguments, self.secrets());
                loop {
                    match self
                        .transact(|core| core.edit_memory(&mind, tool, &arguments, caller.key))
                        .await
                    {
                        Err(why)
                            if why.code == crate::failure::Code::Unavailable
                                && !self.lock().closed => {}
                        edited => break edited.map_err(CallError::from),
                    }
                }
            }
            Job::Memory { tool, arguments, mind } => {
                self.read_memory(tool, &arguments, &mind).await
            }
            Job::Screen(screening) => {
                return Ok(Outcome::Verdict(tool::screen(&screening, caller, &site).await));
            }
            Job::Prepare { servers, mind, cue } => {
                let mut preparation = match &mind {
                    Some(mind) => self.look_up(mind, cue.as_deref()).await?,
                    None => Preparation::default(),
                };
                for server in &servers {
                    preparation.tools.extend(site.list_tools(server).await.map_err(|failure| {
                        if failure.code == crate::failure::Code::McpUnavailable {
                            Trouble::PASSING.with(failure)
                        } else {
                            failure.into()
                        }
                    })?);
                }
                return Ok(Outcome::Prepared(preparation));
            }
        };
        text.map(|text| Outcome::Printed(text.into()))
    }
}
