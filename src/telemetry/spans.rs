//! A run as one trace, in OpenTelemetry's conventions for generative AI.
//!
//! Ids and times come from the journal, so every process that carries a run adds to the same
//! trace. A span holds names, numbers and error codes, and never an error's message.

use super::export::Exporter;
use super::trail::{Ending, Happening, Open, Subject};
use crate::config::{Millis, Protocol, Secrets};
use crate::digest::Digest;
use crate::failure::Code;
use crate::run::{Callee, ModelUse, Run, StepId};
use crate::text::{excerpt, word};
use crate::traceparent::Traceparent;
use opentelemetry::trace::{
    SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceFlags, TraceId,
};
use opentelemetry::{Array, Context, InstrumentationScope, KeyValue, Value};
use opentelemetry_sdk::trace::{Config, SamplingDecision, ShouldSample, SpanData};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

pub struct Tracer {
    pub exporter: Exporter,
    sampler: Box<dyn ShouldSample>,
}

/// Which span of a run. Each holds the position of the fact that began it, or its attempt.
#[derive(Clone, Copy)]
enum Place {
    Attempt(u64),
    Step(u64, StepId),
    Call(u64),
}

/// That of `Opened`, which follows `Created`.
const FIRST_ATTEMPT: u64 = 1;

impl Place {
    fn id(self, run: &Run) -> [u8; 8] {
        let (position, step) = match self {
            Place::Attempt(position) | Place::Call(position) => (position, u64::MAX),
            Place::Step(attempt, step) => (attempt, step.0 as u64),
        };
        let digest =
            Digest::of([run.id.0.as_bytes(), &position.to_le_bytes()[..], &step.to_le_bytes()]);
        digest.as_uuid().as_u64_pair().0.max(1).to_be_bytes()
    }
}

fn trace_of(run: &Run) -> [u8; 16] {
    run.traceparent().map_or(run.id.0.into_bytes(), |caller| caller.trace)
}

fn span_context(context: Traceparent, is_remote: bool) -> SpanContext {
    let (trace, span) = (TraceId::from_bytes(context.trace), SpanId::from_bytes(context.span));
    let flags = TraceFlags::default().with_sampled(context.sampled);
    SpanContext::new(trace, span, flags, is_remote, Default::default())
}

struct Draft {
    name: String,
    kind: SpanKind,
    attributes: Vec<KeyValue>,
}

impl Draft {
    fn plain(name: String) -> Draft {
        Draft { name, kind: SpanKind::Internal, attributes: Vec::new() }
    }

    /// The conventions name a span for its operation and for the value of one `key`.
    fn of(operation: &'static str, key: &'static str, subject: &str) -> Draft {
        Draft::plain(format!("{operation} {subject}"))
            .with("gen_ai.operation.name", operation)
            .with(key, subject.to_owned())
    }

    fn workflow(name: &str) -> Draft {
        Draft::of("invoke_workflow", "gen_ai.workflow.name", name)
    }

    fn with(self, key: &'static str, value: impl Into<Value>) -> Draft {
        self.with_any(key, Some(value))
    }

    fn with_any(mut self, key: &'static str, value: Option<impl Into<Value>>) -> Draft {
        self.attributes.extend(value.map(|value| KeyValue::new(key, value)));
        self
    }
}

fn count(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

impl Tracer {
    /// `None` unless the environment asks for traces. A wrong setting stops no run.
    pub fn from_env(secrets: &Arc<Secrets>) -> Option<Tracer> {
        let exporter = Exporter::from_env(secrets).inspect_err(|error| {
            tracing::error!("traces are off: {}", secrets.scrub(&error.to_string()))
        });
        Some(Tracer { exporter: exporter.ok()??, sampler: Config::default().sampler })
    }

    fn is_sampled(&self, run: &Run) -> bool {
        let caller = run.traceparent();
        let parent =
            caller.map(|it| Context::new().with_remote_span_context(span_context(it, true)));
        // A ratio is taken of the id's bits, and a run's are not all random.
        let bits =
            caller.map_or_else(|| Digest::of([run.id.0]).as_uuid().into_bytes(), |it| it.trace);
        let id = TraceId::from_bytes(bits);
        let verdict =
            self.sampler.should_sample(parent.as_ref(), id, "", &SpanKind::Internal, &[], &[]);
        verdict.decision == SamplingDecision::RecordAndSample
    }

    /// What the call whose intent is at `position` passes on.
    pub fn context_of_call(&self, run: &Run, position: u64) -> Traceparent {
        let span = Place::Call(position).id(run);
        Traceparent { trace: trace_of(run), span, sampled: self.is_sampled(run) }
    }

    pub fn span(&self, run: &Run, happening: &Happening, now: Millis) -> Option<SpanData> {
        if !self.is_sampled(run) {
            return None;
        }
        let attempt = run.state.opened_position;
        let (draft, place, parent, since, error) = match happening {
            Happening::Recovered => return None,
            Happening::Closed(open, ending) => {
                let (place, parent) = (Place::Call(open.position), Place::Step(attempt, open.step));
                (closed(open, ending), place, Some(parent), open.since, ending.error())
            }
            &Happening::StepEnded(id) => {
                let step = &run[id];
                let parent =
                    step.parent.map_or(Place::Attempt(attempt), |it| Place::Step(attempt, it));
                let error =
                    step.error.as_ref().filter(|_| step.status != crate::run::Status::Skipped);
                let since = step.started_at.unwrap_or(now);
                (
                    ended_step(run, id),
                    Place::Step(attempt, id),
                    Some(parent),
                    since,
                    error.map(|it| it.code),
                )
            }
            Happening::RunEnded(status, error) => {
                let cause = run.request.cause.as_ref();
                let draft = Draft::workflow(&run.request.target)
                    .with("lattice.status", status.to_string())
                    .with("lattice.resumed", run.state.resumed)
                    .with_any("lattice.cause.root", cause.map(|it| it.chain.root.to_string()));
                // A fire that goes on with a failed run adds to a trace that has its root already.
                let parent = (attempt != FIRST_ATTEMPT).then_some(Place::Attempt(FIRST_ATTEMPT));
                (
                    draft,
                    Place::Attempt(attempt),
                    parent,
                    run.state.opened_at,
                    error.map(|it| it.code),
                )
            }
        };
        let Draft { name, kind, attributes } = draft
            .with("lattice.run.id", run.id.to_string())
            .with_any("error.type", error.as_ref().map(Code::to_string));
        let caller = run.traceparent().filter(|_| parent.is_none());
        let parent = parent.map(|parent| parent.id(run)).or(caller.map(|caller| caller.span));
        let own = Traceparent { trace: trace_of(run), span: place.id(run), sampled: true };
        let time = |millis| UNIX_EPOCH + Duration::from_millis(millis);
        Some(SpanData {
            span_context: span_context(own, false),
            parent_span_id: parent.map_or(SpanId::INVALID, SpanId::from_bytes),
            parent_span_is_remote: caller.is_some(),
            span_kind: kind,
            name: name.into(),
            start_time: time(since),
            end_time: time(now.max(since)),
            attributes,
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: error.map_or(Status::Unset, |code| Status::error(code.to_string())),
            instrumentation_scope: InstrumentationScope::builder("lattice")
                .with_version(env!("CARGO_PKG_VERSION"))
                .build(),
        })
    }
}

fn ended_step(run: &Run, step: StepId) -> Draft {
    let activity = run.activity(step);
    let operation =
        if matches!(activity.kind, "decompose" | "replan") { "plan" } else { "invoke_agent" };
    let draft = match activity.workflow {
        Some(workflow) => Draft::workflow(workflow),
        None => Draft::of(operation, "gen_ai.agent.name", activity.agent),
    };
    draft
        .with("lattice.node", activity.node.to_string())
        .with("lattice.step.kind", activity.kind)
        .with("lattice.status", run[step].status.to_string())
        .with("lattice.reused", activity.reused)
}

fn closed(open: &Open, ending: &Ending) -> Draft {
    let client = |name: &str| Draft { kind: SpanKind::Client, ..Draft::plain(name.into()) };
    let draft = match &open.subject {
        Subject::Call(Callee::Model(used)) => chat(used, ending),
        Subject::Call(Callee::Tool { name, call_id }) => {
            Draft::of("execute_tool", "gen_ai.tool.name", name)
                .with("gen_ai.tool.call.id", excerpt(call_id, 128))
        }
        Subject::Call(Callee::Command(_)) => client("command"),
        Subject::Call(Callee::Service(_)) => client("service"),
        Subject::Call(Callee::Hooks(point)) => Draft::plain(format!("hooks {}", word(point))),
        Subject::Call(Callee::Preparation) => Draft::plain("prepare".into()),
        Subject::Decision(id, kind) => Draft::plain(format!("decision {}", word(kind)))
            .with("lattice.decision.id", id.to_string()),
    };
    let is_retried = matches!(ending, Ending::Failed { is_retried: true, .. });
    draft.with_any("lattice.retried", is_retried.then_some(true))
}

fn chat(used: &ModelUse, ending: &Ending) -> Draft {
    let is_gemini = used.protocol == Some(Protocol::Gemini);
    let provider = match &*used.provider {
        "gemini" => "gcp.gemini",
        "mistral" => "mistral_ai",
        own => own,
    };
    let operation = if is_gemini { "generate_content" } else { "chat" };
    let sampling = used.agent.sampling.clone().unwrap_or_default();
    let (knobs, draft) =
        (sampling.knobs(), Draft::of(operation, "gen_ai.request.model", &used.model));
    let knob = |name| knobs.get(name).and_then(serde_json::Value::as_f64);
    let draft = Draft { kind: SpanKind::Client, ..draft }
        .with("gen_ai.provider.name", provider.to_owned())
        .with_any("gen_ai.request.max_tokens", sampling.max_tokens.map(|it| count(it.get())))
        .with_any("gen_ai.request.temperature", knob("temperature"))
        .with_any("gen_ai.request.top_p", knob("top_p"));
    let Ending::Replied(reply) = ending else { return draft };
    let finish = match (reply.truncated, reply.tool_calls.is_empty()) {
        (true, _) => "length",
        (false, true) => "stop",
        (false, false) => "tool_call",
    };
    draft
        .with("gen_ai.usage.input_tokens", count(reply.input_tokens))
        .with("gen_ai.usage.output_tokens", count(reply.output_tokens))
        .with("gen_ai.response.finish_reasons", Value::Array(Array::String(vec![finish.into()])))
        .with_any(
            "lattice.cost",
            used.price.map(|it| it.of(reply.input_tokens, reply.output_tokens)),
        )
}
