//! Consults hooks. One that fails, times out or answers nonsense denies.

use super::{Site, command, http};
use crate::config::{Duration, Hook, HookAction, HookAnswer, Http, HttpMethod, to_template_value};
use crate::digest::Digest;
use crate::run::{CallError, Caller, Screening, Verdict};
use serde::Deserialize;
use serde_json::{Value, json};

const USUAL_TIMEOUT: Duration = Duration(30_000);

pub async fn screen(screening: &Screening, caller: &Caller, site: &Site<'_>) -> Verdict {
    let mut hearing = screening.open();
    for hook in &screening.hooks {
        let denial = |reason| HookAnswer { reason: Some(reason), ..HookAction::Deny.into() };
        let answer = match hook.fixed_answer() {
            Some(answer) => answer,
            None => consult(hook, &hearing.call, caller, site).await.unwrap_or_else(denial),
        };
        if !hearing.heed(hook, answer, site.secrets) {
            break;
        }
    }
    hearing.verdict
}

async fn consult(
    hook: &Hook,
    call: &Value,
    caller: &Caller,
    site: &Site<'_>,
) -> Result<HookAnswer, String> {
    let text = call.to_string();
    // A service that remembers answers by key must not give one question the answer to another.
    let key = Digest::of([caller.key.bytes(), hook.id.as_bytes(), text.as_bytes()]);
    let caller = Caller { key, timeout: hook.timeout.unwrap_or(USUAL_TIMEOUT), ..caller.clone() };
    let asked = async {
        if let Some(name) = &hook.plugin {
            return site
                .plugins
                .hooks
                .call_within(name, call.clone(), caller.timeout)
                .await
                .map(spelled);
        }
        match (&hook.command, &hook.url) {
            (Some(command), _) => {
                let scope = to_template_value(
                    &json!({"goal": caller.request.goal, "input": caller.request.input}),
                );
                command::call(&command.render(&scope)?, &text, &hook.env, &caller, site).await
            }
            (None, Some(url)) => {
                let address = Http {
                    url: url.clone(),
                    method: HttpMethod::Post,
                    headers: hook.headers.clone(),
                };
                http::call(&address, call, caller.key, caller.timeout, site).await
            }
            (None, None) => unreachable!("such a hook has a fixed answer"),
        }
    };
    let text =
        asked.await.map_err(|error: CallError| format!("it failed ({})", error.failure.message))?;
    // A list would be read field by field.
    let object = serde_json::from_str::<serde_json::Map<_, _>>(&site.secrets.scrub(&text));
    object
        .and_then(|fields| HookAnswer::deserialize(Value::Object(fields)))
        .map_err(|error| format!("its answer cannot be read ({error})"))
}

/// As a command would print it, so that it is scrubbed and read in the same way.
fn spelled(verdict: crate::Verdict) -> String {
    let answer = match verdict {
        crate::Verdict::Allow => json!({"action": "allow"}),
        crate::Verdict::Deny(reason) => json!({"action": "deny", "reason": reason}),
        crate::Verdict::Ask(reason) => json!({"action": "ask", "reason": reason}),
        crate::Verdict::Replace(value) => json!({"action": "replace", "value": value}),
    };
    answer.to_string()
}
