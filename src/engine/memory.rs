//! Writes to memory with the facts that cause them, consolidates it, and shows it.

use super::{Change, Core, Engine, now};
use crate::config::{Agent, Builtin, Definition, Id, Memory, Millis, Recall, Role, Switch};
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::journal::{Chore, Clock};
use crate::memory::{self, Amendment, Entry, Keeper};
use crate::run::{
    CallError, Cause, Chain, Fact, Mind, Preparation, Record, Request, Run, RunId, Status,
};
use crate::text::{excerpt, listing};
use serde_json::{Value, json};
use std::sync::Arc;
use uuid::Uuid;

/// Entries in one consolidation. More bring on another.
const CONSOLIDATED_AT_ONCE: usize = 10;

const CONSOLIDATION_PAUSE: Millis = 1_000;

/// Which memory, and what of it to search or forget. With no entry and no block, all is forgotten.
#[derive(Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    /// The value of the agent's `memory.scope`.
    pub scope: String,
    /// What to search for.
    pub query: Option<String>,
    /// An entry's id.
    pub entry: Option<Uuid>,
    /// A block's label.
    pub block: Option<String>,
}

/// Leads to the latest run that consolidates `memory`.
pub(super) fn consolidation_name(memory: Digest) -> Digest {
    Digest::of([&b"consolidation"[..], memory.bytes()])
}

/// Of a run that consolidates.
pub(super) fn memory_of(run: &Run) -> Digest {
    memory::digest(&run.request.target, run.request.input["scope"].as_str().unwrap_or_default())
}

impl Core {
    /// Adds what the record that `run` has just applied leaves in memory.
    pub(super) fn remember(&mut self, run: &Run, record: &Record) -> Result<()> {
        if run.definition.consolidates {
            return self.consolidated(run, record);
        }
        for deed in run.deeds(record) {
            let mind = deed.mind.clone();
            self.change(Change::Memory(deed.amendment(
                run.id,
                record.at,
                self.engine().secrets(),
            )))?;
            if self.engine().is_daemon() && mind.settings.recall.passive_inject {
                self.then(|core| drop(tokio::spawn(core.engine().index_ahead(mind))));
            }
        }
        Ok(())
    }

    /// Carries out one of the `core_memory_` tools, as the call with the key `by`.
    pub(super) fn edit_memory(
        &mut self,
        mind: &Mind,
        tool: Builtin,
        arguments: &Value,
        by: Digest,
    ) -> Result<String> {
        // In a cluster the edit is stored before its result, and its maker may have died between.
        if self.journal.has_receipt(by)? {
            return Ok("Saved.".into());
        }
        let (amendment, told) = mind.edit(tool, arguments, by, &self.journal)?;
        self.change(Change::Memory(amendment)).map(|()| told)
    }

    /// `place` is the time and sequence of the amendment in a cluster's journal.
    pub(super) fn amend(
        &mut self,
        amendment: Amendment,
        place: Option<(Millis, u64)>,
    ) -> Result<()> {
        let at = place.map_or_else(now, |(at, _)| at);
        match amendment {
            Amendment::Remember { mind, session, entry, .. } => {
                let place = (at, place.map(|(_, sequence)| sequence));
                if mind.add(*entry, session, place, &mut self.journal)? {
                    let interval = mind.settings.consolidate.map_or(0, |interval| interval.0);
                    self.schedule(Clock::Timer, at + interval, Chore::Consolidate(mind.digest()));
                }
            }
            Amendment::Block { mind, home, label, value, by } => {
                self.journal.set_block(home, &label, value.as_deref())?;
                if value.is_some() {
                    mind.update(&mut self.journal, |_| {})?;
                }
                if let Some(by) = by.filter(|_| place.is_some()) {
                    self.note_receipt(by, at + 86_400_000)?;
                }
            }
            Amendment::Consolidated { memory, until } => {
                let Some(Keeper { mind, .. }) = self.journal.keeper(memory)? else { return Ok(()) };
                let has_more = mind.update(&mut self.journal, |keeper| {
                    keeper.consolidated = keeper.consolidated.max(until);
                    keeper.newest > keeper.consolidated
                        && !std::mem::replace(&mut keeper.is_due, true)
                })?;
                if has_more {
                    self.schedule(Clock::Timer, at, Chore::Consolidate(memory));
                }
            }
            Amendment::Forget { memory, entry } => {
                let keeper: Option<Keeper> = self.journal.keeper(memory)?;
                match entry.map(|id| id.as_u128()) {
                    None => self.journal.forget_memory(memory)?,
                    Some(id) => {
                        let is_there = self.journal.entry::<Entry>(memory, id)?.is_some();
                        if let Some(Keeper { mind, .. }) = keeper.filter(|_| is_there) {
                            self.journal.forget_entry(memory, id)?;
                            mind.update(&mut self.journal, |keeper| {
                                keeper.entries = keeper.entries.saturating_sub(1)
                            })?;
                        }
                    }
                }
                self.engine().0.indexes.unload(memory);
            }
        }
        Ok(())
    }

    /// Starts a run in which the agent moves the lasting facts of its new entries into its blocks.
    pub(super) fn consolidate(&mut self, memory: Digest) -> Result<()> {
        let Some(Keeper { mind, consolidated, .. }) = self.journal.keeper(memory)? else {
            return Ok(());
        };
        // Every daemon of a cluster comes here, and one consolidation at a time is enough.
        let name = consolidation_name(memory);
        let last = self.journal.named(name)?.map(|id| self.journal.status(id)).transpose()?;
        if last.flatten().is_some_and(|status| !status.has_ended()) {
            self.schedule(Clock::Timer, now() + CONSOLIDATION_PAUSE, Chore::Consolidate(memory));
            return Ok(());
        }
        mind.update(&mut self.journal, |keeper| keeper.is_due = false)?;
        let Some(mind) = self.as_declared(&mind)? else { return Ok(()) };
        let entries = mind.entries(
            consolidated.as_u128() + 1..u128::MAX,
            CONSOLIDATED_AT_ONCE,
            &self.journal,
        )?;
        let (Some(last), Some(model), Some(_)) =
            (entries.last(), mind.model, mind.settings.consolidate)
        else {
            return Ok(());
        };
        let scope = (!mind.scope.is_empty())
            .then(|| "{{ input.scope }}".to_owned().try_into().expect("a fixed template"));
        let settings = Memory {
            scope,
            session: None,
            recall: Recall { passive_inject: false, ..mind.settings.recall },
            embedder: None,
            ..mind.settings
        };
        let agent = Agent {
            id: mind.agent.clone(),
            provider: Some(model.provider),
            model: Some(model.model),
            system_prompt: Some(include_str!("consolidate.txt").trim_end().into()),
            prompt: "{{ goal }}".to_owned().try_into().ok(),
            memory: Some(Switch(Some(settings))),
            disallowed_tools: [
                Builtin::RecallSearch,
                Builtin::RecallTimeframe,
                Builtin::CoreMemorySet,
            ]
            .map(|tool| Id::known(tool.name()))
            .into(),
            ..Agent::default()
        };
        let chain = Chain::new(RunId(Uuid::now_v7()), 0);
        let request = Request {
            target: mind.agent,
            as_agent: true,
            goal: memory::listed(&entries).into(),
            input: json!({"scope": mind.scope, "until": last.id}),
            key: None,
            cause: Some(Cause::new("memory.consolidate", chain)),
            ..Request::default()
        };
        let mut live = self.create(
            request,
            Some(name),
            Arc::new(Definition::consolidating(agent, &self.lattice)?),
        );
        self.begin(&mut live);
        self.put_back(live)
    }

    /// After a failure the same entries are tried again, once there is another.
    fn consolidated(&mut self, run: &Run, record: &Record) -> Result<()> {
        if !record
            .facts
            .iter()
            .any(|fact| matches!(fact, Fact::Ended { status: Status::Completed, .. }))
        {
            return Ok(());
        }
        let until = serde_json::from_value(run.request.input["until"].clone()).unwrap_or_default();
        self.change(Change::Memory(Amendment::Consolidated { memory: memory_of(run), until }))
    }

    /// With the settings that the files have today, unless they have switched it off.
    fn as_declared(&self, mind: &Mind) -> Result<Option<Mind>> {
        let Some(agent) = self.lattice.agents.get(&*mind.agent) else { return Ok(None) };
        let Some(mut settings) = agent.memory().cloned() else {
            let is_lent = agent.role == Role::Worker && agent.memory.is_none();
            return Ok(is_lent.then(|| mind.clone()));
        };
        if let Some(embedder) = &mut settings.embedder {
            embedder.model = (&*embedder.model.expand()?).into();
        }
        Ok(Some(Mind { settings, ..mind.clone() }))
    }

    fn keeper(&self, agent: &str, scope: &str) -> Result<Keeper> {
        if let Some(keeper) = self.journal.keeper::<Keeper>(memory::digest(agent, scope))? {
            // An embedder's variable need not be set for a memory to be shown or forgotten.
            let mind = self.as_declared(&keeper.mind).ok().flatten().unwrap_or(keeper.mind);
            return Ok(Keeper { mind, ..keeper });
        }
        let all: Vec<Keeper> = self.journal.keepers()?;
        let scopes = listing(
            all.iter()
                .filter(|keeper| *keeper.mind.agent == *agent)
                .map(|keeper| excerpt(&keeper.mind.scope, 60)),
        );
        Err(Code::NotFound.because(format!(
            "`{}` remembers nothing in the scope `{}`; its scopes are {scopes}",
            excerpt(agent, 60),
            excerpt(scope, 60)
        )))
    }
}

impl Engine {
    /// With a `cue`, also the session so far and the entries that bear on it.
    pub(super) async fn look_up(
        &self,
        mind: &Mind,
        cue: Option<&str>,
    ) -> Result<Preparation, CallError> {
        let history = if cue.is_some() { mind.history(&self.lock().journal)? } else { Vec::new() };
        let found = match cue.filter(|_| mind.settings.recall.passive_inject) {
            Some(cue) => self.recall(mind, cue, &history).await?,
            None => Vec::new(),
        };
        Ok(Preparation {
            tools: Vec::new(),
            core: mind.core(&self.lock().journal)?.into(),
            recalled: memory::listed(found.iter().map(|(entry, _)| entry)).into(),
            history: history.iter().map(Into::into).collect(),
        })
    }

    /// The tools that only read memory.
    pub(super) async fn read_memory(
        &self,
        tool: Builtin,
        arguments: &Value,
        mind: &Mind,
    ) -> Result<String, CallError> {
        if tool == Builtin::RecallTimeframe {
            return Ok(mind.timeframe(
                arguments["start"].as_str(),
                arguments["end"].as_str(),
                now(),
                &self.lock().journal,
            )?);
        }
        let found = self.recall(mind, crate::tool::text_of(arguments, "query"), &[]).await?;
        Ok(if found.is_empty() {
            "Nothing comes to mind.".into()
        } else {
            memory::listed(found.iter().map(|(entry, _)| entry))
        })
    }

    pub async fn memories(&self) -> Result<Value> {
        let mut all: Vec<Keeper> = self.transact(|core| core.journal.keepers()).await?;
        all.sort_by(|a, b| (&a.mind.agent, &a.mind.scope).cmp(&(&b.mind.agent, &b.mind.scope)));
        Ok(all.iter().map(|keeper| json!({"agent": keeper.mind.agent, "scope": keeper.mind.scope, "entries": keeper.entries})).collect())
    }

    /// Its blocks, and its latest entries or else those that bear on the query.
    pub async fn memory(
        &self,
        agent: &str,
        Selection { scope, query, .. }: Selection,
    ) -> Result<Value> {
        let Keeper { mind, entries: count, .. } =
            self.transact(|core| core.keeper(agent, &scope)).await?;
        let mut entries = Vec::new();
        if let Some(query) = query {
            let found = self.recall(&mind, &query, &[]).await.map_err(|error| {
                error.failure.code.because(self.secrets().scrub(&error.failure.message))
            })?;
            entries.extend(
                found
                    .into_iter()
                    .map(|(entry, score)| (entry, Some((f64::from(score) * 1e3).round() / 1e3))),
            );
        } else {
            let journal = &self.lock().journal;
            for id in journal.latest_entries(mind.digest(), None)?.take(50) {
                entries
                    .extend(journal.entry::<Entry>(mind.digest(), id?)?.map(|entry| (entry, None)));
            }
        }
        let entries = entries.into_iter().map(|(entry, score)| {
            let mut shown = json!(entry);
            shown["score"] = score.into();
            shown
        });
        let journal = &self.lock().journal;
        let blocks = mind.settings.core.blocks.iter().map(|block| Ok(json!({"label": block.label, "value": mind.value_of(block, journal)?, "limit": block.limit, "shared": block.shared})));
        Ok(
            json!({"agent": agent, "scope": scope, "count": count, "blocks": blocks.collect::<Result<Value>>()?, "entries": entries.collect::<Value>()}),
        )
    }

    pub async fn forget(
        &self,
        agent: &str,
        Selection { scope, entry, block, .. }: Selection,
    ) -> Result<()> {
        let memory = memory::digest(agent, &scope);
        self.transact(|core| {
            let mind = core.keeper(agent, &scope)?.mind;
            let mut amendments = vec![Amendment::Forget { memory, entry }];
            match (entry, &block) {
                (Some(id), _) => {
                    core.journal.entry::<Entry>(memory, id.as_u128())?.ok_or_else(|| {
                        Code::NotFound.because(format!("this memory has no entry {id}"))
                    })?;
                }
                (None, Some(label)) => amendments = vec![mind.forget_block(label)?],
                (None, None) => {
                    // A shared block goes with the last memory in its scope.
                    let all: Vec<Keeper> = core.journal.keepers()?;
                    if all
                        .iter()
                        .all(|other| other.mind.scope != scope || other.mind.agent == mind.agent)
                    {
                        amendments
                            .push(Amendment::Forget { memory: memory::digest("", &scope), entry });
                    }
                }
            }
            amendments.into_iter().try_for_each(|amendment| core.change(Change::Memory(amendment)))
        })
        .await
    }
}
