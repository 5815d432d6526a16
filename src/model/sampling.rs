//! What the protocols share in reading `sampling`. A setting is sent or refused, never dropped.

use crate::config::Thinking;
use crate::failure::Code;
use crate::run::{CallError, ModelCall};
use serde_json::{Map, Value};

pub(super) fn refused(setting: &str, remedy: &str) -> CallError {
    Code::ConfigInvalid.because(format!("it cannot honour `sampling.{setting}`; {remedy}")).into()
}

/// The numeric settings, unless one of them is among those that the provider `lacks`.
pub(super) fn knobs(call: &ModelCall, lacks: &[&str]) -> Result<Map<String, Value>, CallError> {
    let knobs = call.sampling.knobs();
    match lacks.iter().find(|name| knobs.contains_key(**name)) {
        Some(name) => Err(refused(name, "remove it")),
        None => Ok(knobs),
    }
}

pub(super) fn thinking(call: &ModelCall) -> Option<&Thinking> {
    match &call.sampling.thinking {
        Some(Thinking::Tokens(0)) => Some(&Thinking::Switched(false)),
        other => other.as_ref(),
    }
}

pub(super) fn no_thinking_budget() -> CallError {
    refused("thinking", "write on, off or an effort such as low, not a number of tokens")
}

/// Providers refuse the setting in a request without tools, where it means nothing.
pub(super) fn parallel_tool_calls(call: &ModelCall) -> Option<bool> {
    call.sampling.parallel_tool_calls.filter(|_| !call.prompt.tools.is_empty())
}

/// For a protocol that cannot hold a model to one tool call a turn.
pub(super) fn check_calls_may_be_parallel(call: &ModelCall) -> Result<(), CallError> {
    match parallel_tool_calls(call) {
        Some(false) => Err(refused("parallel_tool_calls", "remove it")),
        _ => Ok(()),
    }
}
