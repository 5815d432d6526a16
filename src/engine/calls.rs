//! Makes the calls whose intents are on disk, and feeds their results back.

use super::{Core, Engine, Update};
use crate::config::Lattice;
use crate::run::{CallError, CallId, Effect, Input, Outcome, Owner, RunId};
use crate::tool::command::Folders;
use crate::{model, tool};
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
        let task = Task::spawn(async move {
            let outcome = engine.perform(effect, &today, id, call).await.unwrap_or_else(|error| {
                let message = engine.secrets().scrub(&error.failure.message);
                Outcome::Error(error.trouble.with(error.failure.code.because(message)))
            });
            let mut core = engine.lock();
            core.live.get_mut(&id).and_then(|live| live.calls.remove(&call.attempt));
            core.drive_live(id, Input::Result(call, outcome));
        });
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

impl Engine {
    async fn perform(
        &self,
        effect: Effect,
        today: &Lattice,
        id: RunId,
        call: CallId,
    ) -> Result<Outcome, CallError> {
        let (options, secrets) = (&self.0.options, self.secrets());
        match &effect {
            Effect::Model(request) => {
                let provider =
                    today.providers.get(&request.provider_name).map(|provider| &**provider);
                let held = Mutex::new(String::new());
                let held = || held.lock().expect("no panic holds this lock");
                let on_text = |text: &str| {
                    held().push_str(text);
                    self.lock().stream(id, call, &secrets.release(&mut held()));
                };
                let reply =
                    model::call(request, provider, &self.0.gates, secrets, &on_text).await?;
                self.lock().stream(id, call, &held());
                Ok(Outcome::Reply(reply))
            }
            // Boxed, so that the common call's future stays small.
            Effect::Command(request) => {
                let env = match &request.owner {
                    Owner::Agent(id) => today.agents.get(id).map(|agent| &agent.env),
                    Owner::Tool(id) => today.tools.get(id).map(|tool| &tool.env),
                };
                let folders = Folders { project: &options.project, scratch: &options.scratch() };
                Box::pin(tool::command::call(request, env, folders, secrets))
                    .await
                    .map(Outcome::Printed)
            }
            Effect::Search(request) => {
                Box::pin(tool::search::call(request, today.web_search.as_deref(), secrets))
                    .await
                    .map(Outcome::Printed)
            }
        }
    }
}
