//! The one error type that users see. `docs/errors.md` gives each code's remedy.

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    // A request is refused.
    BadRequest,
    Unauthorized,
    Forbidden,
    NotFound,
    UnknownTarget,
    ConfigInvalid,
    VariableUnset,
    KeyConflict,
    Conflict,
    TooLarge,
    QueueFull,
    Unavailable,
    StoreFailed,
    // A run ends early.
    Cancelled,
    Interrupted,
    Timeout,
    BudgetExceeded,
    EventLoop,
    WebhookFailed,
    RecoveryLimit,
    StepLimit,
    // A step fails or is skipped.
    DependencyFailed,
    DependencyOutsideRun,
    ConditionFalse,
    RepeatLimit,
    TemplateError,
    CommandFailed,
    ServiceFailed,
    ServiceUnavailable,
    ToolFailed,
    OutcomeUnknown,
    Rejected,
    MaxTurns,
    OutputInvalid,
    OutputTruncated,
    OutputTooLarge,
    LoopDetected,
    HookDenied,
    EgressDenied,
    McpUnavailable,
    MemoryUnavailable,
    // A provider refuses.
    ContextExceeded,
    ProviderAuth,
    ProviderQuota,
    ProviderUnavailable,
    ProviderError,
    ModelNotFound,
    // A coordinator cannot finish.
    InvalidAssignee,
    InvalidTaskDependencies,
    InvalidTaskRequirements,
    CoordinatorPlanInvalid,
    RoutingDeclarationRequired,
    PlanRejected,
    VerificationRejected,
    NotRun,
    HtnLimit,
    HtnNoPlan,
    AllWorkersFailed,
    TasksFailed,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
