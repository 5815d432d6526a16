//! What a fire means: a new run, or one to join, resume or return.

use super::runs::Live;
use super::{Answer, Change, Core, Engine, now};
use crate::config::{Definition, Given, Id, Mode, Obligation};
use crate::coordinator::PlanFile;
use crate::digest::Digest;
use crate::failure::{Code, Failure, Result};
use crate::limits;
use crate::run::{Input, Request, Run, RunId, Status};
use crate::text::{self, excerpt};
use serde::Deserialize;
use serde_json::Value;
use std::sync::Arc;
use unicode_normalization::UnicodeNormalization;

/// The body of a fire, over HTTP and NATS alike.
#[derive(Clone, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Fire {
    /// What the run is for. Without one, the input is the goal.
    pub goal: Option<String>,
    /// Data that templates see as `input`.
    pub input: Value,
    /// Makes the fire idempotent: this key means this run, finished or not.
    pub key: Option<String>,
    /// Start a new run even if one with this goal could be resumed.
    pub fresh: Option<bool>,
    /// In place of the coordinators' own.
    pub mode: Option<Mode>,
    /// These can name any command or tool, so only the local socket takes them.
    #[serde(skip)]
    pub local: Local,
    /// Names this delivery. Another with the same receipt means the same run, and changes nothing.
    #[serde(skip)]
    pub receipt: Option<Digest>,
    /// Without a daemon nobody would stay for the run, so it is only queued.
    #[serde(skip)]
    pub detached: bool,
    #[serde(skip)]
    pub traceparent: Option<crate::traceparent::Traceparent>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Local {
    pub plan: Option<Given>,
    pub coordinator: Option<Given>,
    pub only_plan: bool,
}

impl Fire {
    /// Takes the key from a header.
    pub fn set_key(&mut self, key: String) -> Result<()> {
        if self.key.as_ref().is_some_and(|own| *own != key) {
            return Err(Code::BadRequest.because("the header and the body give different keys"));
        }
        self.key = Some(key);
        Ok(())
    }
}

/// The run that was fired last, which need not be the newest.
pub(super) fn last_fired() -> Digest {
    Digest::of(["last"])
}

/// The same for goals that differ only in outer white space, line ends, Unicode form and key order.
fn goal_name(request: &Request) -> Digest {
    let goal = request.goal.trim().replace("\r\n", "\n").replace('\r', "\n");
    let goal = if goal.is_ascii() { goal } else { goal.nfc().collect() };
    let mut input = request.input.clone();
    input.sort_all_objects();
    let input =
        if input.as_object().is_some_and(|fields| fields.is_empty()) { Value::Null } else { input };
    Digest::of([
        "goal",
        &request.target,
        &goal,
        &text::json(&(input, request.mode, &request.plan, request.variant)),
    ])
}

/// What leads a later fire to this run. A run that an event started is found only by a key.
pub(super) fn name_of(request: &Request) -> Option<Digest> {
    match (&request.key, &request.cause) {
        (Some(key), _) => Some(Digest::of([
            if request.as_agent { "agent key" } else { "key" },
            &request.target,
            key,
        ])),
        (None, None) => Some(goal_name(request)),
        (None, Some(_)) => None,
    }
}

/// Whether a fire that finds the finished `run` goes on with it. A key returns what it finds, unless
/// that was only interrupted.
pub(super) fn can_reopen(run: &Run) -> bool {
    let interrupted = run.state.error.as_ref().is_some_and(|error| error.code == Code::Interrupted);
    matches!(run.state.status, Status::Failed | Status::Partial)
        && (run.request.key.is_none() || interrupted)
}

pub(super) fn check_sizes(request: &Request) -> Result<()> {
    limits::check_size("the key", request.key.as_ref().map_or(0, String::len), limits::KEY_BYTES)?;
    limits::check_depth("the input", &request.input)?;
    let size = request.input.as_str().map_or_else(|| text::json(&request.input).len(), str::len);
    limits::check_size("the input", size, limits::PAYLOAD_BYTES)?;
    // Last, since a fire with no goal has its input as one.
    limits::check_size("the goal", request.goal.len(), limits::PAYLOAD_BYTES)
}

impl Engine {
    /// Answers once the run is on disk or, with `wait`, once it ends or waits. Also gives the
    /// run's position before this fire. Outside a cluster, it takes effect when this is called.
    pub fn fire(
        &self,
        target: &str,
        mut fire: Fire,
        wait: bool,
    ) -> impl Future<Output = Result<(Answer, u64)>> + use<> {
        let target = target.to_owned();
        let admit = move |core: &mut Core| {
            // Only a cluster tries twice.
            let fire = if core.member.is_some() { fire.clone() } else { std::mem::take(&mut fire) };
            core.admit(&target, fire)
        };
        self.act(admit, wait)
    }
}

impl Core {
    /// Only a daemon has older versions to fall back on, and a broken file may hold a hook.
    pub(super) fn check_files(&self) -> Result<()> {
        if self.engine().is_daemon() { Ok(()) } else { self.lattice.refusal().map_or(Ok(()), Err) }
    }

    /// `target` as the files define it now.
    pub(super) fn definition(&mut self, target: &str, as_agent: bool) -> Result<Arc<Definition>> {
        let (engine, name) = (self.engine(), (target.to_owned(), as_agent));
        let project = &engine.0.options.project;
        if let Some(known) =
            self.definitions.get(&name).filter(|known| known.scripts_are_current(project))
        {
            return Ok(known.clone());
        }
        self.check_files()?;
        let definition = match self.lattice.define(target, as_agent, project, engine.secrets()) {
            Ok(definition) => Arc::new(definition),
            Err(why) if why.code == Code::UnknownTarget => {
                return self.borrowed(target, as_agent).ok_or(why);
            }
            Err(why) => return Err(why),
        };
        self.definitions.insert(name, definition.clone());
        Ok(definition)
    }

    /// The target as this one fire has it, if the fire's flags suit it.
    pub(super) fn definition_for(
        &mut self,
        request: &Request,
        local: &Local,
    ) -> Result<Arc<Definition>> {
        let mut definition = self.definition(&request.target, request.as_agent)?;
        definition.workflow.check_input(&request.input)?;
        if request.plan.is_some() || request.variant.is_some() {
            definition.planner(request.plan.as_ref().and_then(|plan| plan.node.as_ref()))?;
        }
        if request.mode.is_some() && definition.coordinators().next().is_none() {
            return Err(Code::BadRequest.because(format!(
                "`{}` has no coordinator for a mode to apply to",
                request.target
            )));
        }
        if request.variant.is_some() {
            let (engine, mut lattice) = (self.engine(), self.lattice.clone());
            let (project, secrets) = (&engine.0.options.project, engine.secrets());
            if let Some(given) = &local.coordinator {
                let declared: Vec<_> = definition
                    .coordinators()
                    .map(|agent| &*self.lattice.agents[&agent.id])
                    .collect();
                lattice = Arc::new(lattice.overlaid(given, &declared, project, secrets)?);
            }
            let own = lattice.define(&request.target, false, project, secrets)?;
            definition = Arc::new(if local.only_plan { own.only_planning()? } else { own });
        }
        self.check_plugins(&definition)?;
        if let Some(id) = definition.service().filter(|_| !local.only_plan) {
            self.engine().check_nats(id)?;
        }
        for agent in definition
            .coordinators()
            .filter(|agent| request.mode.unwrap_or(agent.coordinator.mode) == Mode::Single)
        {
            let refusal = match &agent.coordinator.governance {
                _ if local.only_plan => "has no plan to show in `mode: single`",
                Some(governance) if governance.intent == Obligation::Required => {
                    "has required governance, which refuses `mode: single`"
                }
                _ => continue,
            };
            return Err(Code::BadRequest.because(format!("`{}` {refusal}", agent.id)));
        }
        Ok(definition)
    }

    fn admit(&mut self, target: &str, fire: Fire) -> Result<(RunId, u64)> {
        if let Some(id) =
            fire.receipt.map(|receipt| self.journal.named(receipt)).transpose()?.flatten()
        {
            return Ok((id, 0));
        }
        let goal = Request::goal_from(fire.goal, &fire.input).ok_or_else(|| {
            Code::BadRequest.because("the goal is empty; say what the run is for")
        })?;
        if fire.key.as_ref().is_some_and(String::is_empty) {
            return Err(Code::BadRequest.because("the key is empty; give one, or leave it out"));
        }
        let target =
            Id::try_from(target.to_owned()).map_err(|_| self.lattice.unknown_target(target))?;
        let Local { plan, coordinator, only_plan } = &fire.local;
        let mut plan: Option<PlanFile> = plan.as_ref().map(Given::read).transpose()?;
        for (name, setting) in
            plan.iter_mut().flat_map(|plan| &mut plan.tasks).flat_map(|task| &mut task.env)
        {
            self.engine().secrets().seal(name, setting);
        }
        let request = Request {
            target,
            goal: goal.into(),
            input: fire.input,
            key: fire.key,
            mode: fire.mode,
            traceparent: fire.traceparent,
            plan: plan.map(Arc::new),
            variant: (coordinator.is_some() || *only_plan).then(|| {
                Digest::of([
                    coordinator.as_ref().map_or("", |given| &given.text),
                    &only_plan.to_string(),
                ])
            }),
            ..Request::default()
        };
        check_sizes(&request)?;

        let name = name_of(&request);
        let earlier = name
            .filter(|_| request.key.is_some() || fire.fresh != Some(true))
            .map(|name| self.journal.named(name));
        let earlier = earlier
            .transpose()?
            .flatten()
            .map(|id| self.same_run(id, &request))
            .transpose()?
            .flatten();
        let (mut live, since) = match earlier {
            Some((id, since, reopens)) => {
                let today = reopens
                    .then(|| {
                        self.check_queue().and_then(|()| self.definition_for(&request, &fire.local))
                    })
                    .transpose()?;
                if fire.detached && today.is_none() && !self.engine().is_daemon() {
                    return Ok((id, since));
                }
                // A new run becomes the last when its record is written.
                self.journal.name(last_fired(), id);
                if today.is_none() && self.member.is_some() {
                    // Its holder may be another daemon, whose appends this must not come between.
                    fire.receipt
                        .map(|receipt| self.change(Change::Named(receipt, id)))
                        .transpose()?;
                    return Ok((id, since));
                }
                let mut live = self.take(id)?;
                today.into_iter().for_each(|definition| live.feed(Input::Reopen(definition)));
                (live, since)
            }
            None => {
                self.check_queue()?;
                let definition = self.definition_for(&request, &fire.local)?;
                let is_fresh = fire.fresh == Some(true) && request.key.is_none();
                let mut live = self.create(request, name, definition);
                live.is_fresh = is_fresh;
                (live, 0)
            }
        };
        let id = live.run.id;

        fire.receipt.into_iter().for_each(|receipt| live.feed(Input::Receive(receipt)));
        if !fire.detached || self.engine().is_daemon() {
            self.begin(&mut live);
        }
        self.put_back(live).map(|()| (id, since))
    }

    /// If the fire means the run `id`: that id, its position, and whether it must be reopened.
    fn same_run(&mut self, id: RunId, request: &Request) -> Result<Option<(RunId, u64, bool)>> {
        if request.key.is_none()
            && matches!(
                self.journal.status(id)?,
                None | Some(Status::Completed | Status::Cancelled)
            )
        {
            return Ok(None);
        }
        let is_live = self.live.contains_key(&id)
            || (self.member.is_some() && self.journal.status(id)? == Some(Status::Running));
        let found = self.peek(id, |_, run| {
            let lapsed =
                now().saturating_sub(run.state.active_at) > run.definition.workflow.resume_within.0;
            let under_way = is_live || matches!(run.state.status, Status::Queued | Status::Waiting);
            match &request.key {
                Some(key) if goal_name(&run.request) != goal_name(request) => {
                    Err(key_conflict(key, run))
                }
                None if lapsed && !under_way => Ok(None),
                _ => Ok(Some((id, run.state.position, can_reopen(run)))),
            }
        })??;
        // Left as it is, the next daemon would resume it, and the goal would be carried out twice.
        if found.is_none() && self.journal.status(id)? == Some(Status::Running) {
            self.drive(
                id,
                Input::Stop(Code::Interrupted.because(
                    "the run was cut off, and its goal was fired again too late to resume it",
                )),
            )?;
        }
        Ok(found)
    }

    pub(super) fn check_queue(&self) -> Result<()> {
        match self.journal.queued() {
            ..limits::QUEUED_RUNS => Ok(()),
            queued => Err(Code::QueueFull.because(format!(
                "{queued} runs are queued; the limit is {}",
                limits::QUEUED_RUNS
            ))),
        }
    }

    pub(super) fn create(
        &mut self,
        request: Request,
        name: Option<Digest>,
        definition: Arc<Definition>,
    ) -> Box<Live> {
        let (run, record) = Run::create(RunId(uuid::Uuid::now_v7()), request, definition, now());
        let mut live = Live::new(run, Some(record), self.policy.clone());
        live.name = name;
        live
    }

    /// Begins a queued run if there is room, or else leaves it for when there is. In a cluster, that
    /// is for whoever takes it from the queue.
    pub(super) fn begin(&mut self, live: &mut Live) {
        if live.run.state.status != Status::Queued || self.member.is_some() {
            return;
        }
        if self.has_room(&live.run) {
            live.feed(Input::Begin);
        } else if !self.engine().is_daemon() {
            self.wanted.insert(live.run.id);
        }
    }
}

fn key_conflict(key: &str, run: &Run) -> Failure {
    let (key, goal) = (excerpt(key, 80), excerpt(&run.request.goal, 80));
    Code::KeyConflict.because(format!(
        "the key `{key}` belongs to run {}, which has another goal, input, mode, plan or coordinator (its goal is `{goal}`)",
        run.id
    ))
}
