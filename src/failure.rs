//! The one error type that users see. `scripts/references` writes `docs/errors.md` from this list.

use serde::{Deserialize, Serialize};
use std::fmt;

/// Declares each code as `Name: "cause" => "remedy"`, in Markdown, under a heading.
macro_rules! codes {
    ($($heading:literal { $($name:ident: $cause:literal => $remedy:literal,)* })*) => {
        /// What kind of thing went wrong.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "SCREAMING_SNAKE_CASE")]
        pub enum Code {
            $($(#[doc = $cause] $name,)*)*
        }

        /// Each heading, with its codes and their causes and remedies.
        pub(crate) const CODES: &[(&str, &[(Code, &str, &str)])] =
            &[$(($heading, &[$((Code::$name, $cause, $remedy)),*])),*];
    };
}

codes! {
    "A request is refused" {
        BadRequest: "The body, query or arguments cannot be read"
            => "Correct what the message names",
        Unauthorized: "The token or a webhook's signature is missing or wrong"
            => "Send `LATTICE_TOKEN`, or the one in `.lattice/token`; for a webhook, compare secrets and clocks",
        Forbidden: "A foreign `Host` or `Origin`"
            => "Name it with `--allow-host`",
        NotFound: "No such run, decision, payload or route"
            => "See `lattice runs`; it may have been pruned",
        UnknownTarget: "No such workflow or node"
            => "See `lattice check`",
        KeyConflict: "The key belongs to another goal"
            => "Use another key",
        Conflict: "The run has ended, the decision is answered, or a daemon is running"
            => "See `lattice show`",
        TooLarge: "Past a [limit](limits.md)"
            => "Pass a path or an address instead",
        ConfigInvalid: "The files have errors"
            => "Fix what `lattice check` reports",
        VariableUnset: "A `${NAME}` or a typed secret is missing"
            => "Set it where Lattice runs",
        QueueFull: "Too many runs are queued"
            => "Try later, or raise `max_concurrent_runs`",
        Unavailable: "Lattice is stopping, or cannot be reached"
            => "Try again",
        StoreFailed: "The store cannot be read or written, or is of a newer format"
            => "Free some space, or upgrade. The daemon reopens the store by itself",
    }
    "A run ends early" {
        Cancelled: "It was cancelled"
            => "Fire again for a new run",
        Interrupted: "Ctrl-C"
            => "Fire again",
        Timeout: "A `timeout` or `call_timeout` passed"
            => "Raise it",
        BudgetExceeded: "A `budget` or `token_budget` is spent"
            => "Raise it",
        EventLoop: "A chain of events passed its limit"
            => "Break the loop, or add a `when`",
        WebhookFailed: "An [outgoing webhook](events.md#outgoing-webhooks) answered 410, or failed for three days"
            => "Mend the endpoint; the run's `input` is the message",
        RecoveryLimit: "It was recovered five times with no progress"
            => "Find what stops the daemon, then fire again",
        StepLimit: "It would have too many steps"
            => "Split the work into several runs",
    }
    "A step fails or is skipped" {
        DependencyFailed: "Something that it depends on failed"
            => "Fix that",
        DependencyOutsideRun: "It also needs a node that is not in this run"
            => "Fire a workflow that lists both",
        ConditionFalse: "Its `when` is false, or that of what it depends on"
            => "None: the run does not fail",
        RepeatLimit: "`until` was still false after `max` rounds, so the result is partial"
            => "Raise `max`, and fire again",
        TemplateError: "A template or expression failed"
            => "Pass the missing input, or use `default`",
        CommandFailed: "A command could not start, or exited with an error"
            => "See the end of its standard error in the message",
        ServiceFailed: "A NATS agent replied with an error"
            => "See its reason in the message",
        ServiceUnavailable: "No worker answered for a NATS agent, or the server stayed down"
            => "Start it, and fire again",
        ToolFailed: "A tool call was invalid or failed"
            => "None: the model is told",
        OutcomeUnknown: "A call was cut off, and a person chose not to repeat it"
            => "Check its effect; fire again to be asked again",
        Rejected: "A node was not approved, or a person chose not to start a step over"
            => "Fire again to be asked again; or undo the edit, or use `--fresh`",
        MaxTurns: "The model used its turns without answering"
            => "Raise `max_turns`, or fire again for more",
        LoopDetected: "The model kept repeating its calls, also after being told"
            => "Give it a way forward, or for polling set `loop_detection: off`",
        HookDenied: "A hook denied a model call or its reply, or failed"
            => "See the hook's reason in the message",
        EgressDenied: "`egress` forbids the address"
            => "Add it to `egress.allow`",
        McpUnavailable: "An MCP server does not start or answer, or lacks a tool that a grant or a hook names"
            => "Start it, or correct its `command`, its `url` or the grant",
        MemoryUnavailable: "The embedder cannot be downloaded or called"
            => "Allow the download, or set `memory.embedder`",
        OutputInvalid: "The output is empty, or does not fit `output_schema`"
            => "Clarify the prompt, or loosen the schema",
        OutputTruncated: "The reply was cut off by length"
            => "Raise `sampling.max_tokens`",
        OutputTooLarge: "The output passed 16 MiB"
            => "Write it to a file, and print the path",
        ContextExceeded: "The prompt does not fit the model's window"
            => "Shorten it, or use a larger window",
        ProviderAuth: "The provider refused the key"
            => "Correct `api_key`",
        ProviderQuota: "The account's credit is spent"
            => "Add credit",
        ModelNotFound: "The provider has no such model"
            => "Correct `model`, or `ollama pull` it",
        ProviderUnavailable: "The provider stayed unreachable or overloaded"
            => "Start it, or fire again later",
        ProviderError: "It refused the request, or its reply cannot be read"
            => "See its words in the message",
    }
    "A coordinator cannot finish" {
        CoordinatorPlanInvalid: "No usable task list, unknown keys, or too many tasks"
            => "Use a stronger model or methods, or raise `max_tasks`",
        InvalidAssignee: "An assignee is not in the pool"
            => "Add the worker, or set `strict_assignees: false`",
        InvalidTaskDependencies: "An unknown or ambiguous title, or a cycle"
            => "Fire again, or use a stronger model",
        InvalidTaskRequirements: "Nobody can meet a task's needs"
            => "Grant the tool or capability, or list it in `adhoc_tools`",
        RoutingDeclarationRequired: "The profiler finds side effects, or a need for separate permissions"
            => "Declare `governance`, or choose a `mode`",
        PlanRejected: "A person or a hook rejected the plan"
            => "Edit the output of `lattice plan`, and fire it with `--plan`; or use `--fresh`",
        VerificationRejected: "The judges gave no quorum"
            => "See their critiques. Firing again asks the author to revise",
        NotRun: "A task was only planned, or its method was given up"
            => "None",
        HtnNoPlan: "Every method fails a precondition, as the message shows; or none covers the goal, and there is no model"
            => "Change the input or the goal, or add a method",
        HtnLimit: "The plan is too deep or too large"
            => "Look for a method that refers to itself",
        TasksFailed: "Some tasks failed, so the result is partial"
            => "Fire again to run only those",
        AllWorkersFailed: "No task completed"
            => "Fix the first cause, which the message gives",
    }
}

impl Code {
    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure { code: self, message: message.into() }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Failure {
    pub code: Code,
    pub message: String,
}

impl Failure {
    /// The same failure, saying where it happened.
    pub fn within(&self, place: impl fmt::Display) -> Failure {
        self.code.because(format!("{place}: {}", self.message))
    }

    /// The body of a refusal, over HTTP and NATS alike.
    pub fn to_body(&self) -> String {
        serde_json::json!({ "error": self }).to_string()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Failure {}

pub type Result<T, E = Failure> = std::result::Result<T, E>;
