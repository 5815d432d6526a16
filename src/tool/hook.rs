//! Consults hooks. One that fails, times out or answers nonsense denies.

use super::{Site, command, http};
use crate::config::{Duration, FixedAction, Hook, Http, HttpMethod, to_template_value};
use crate::digest::Digest;
use crate::run::{CallError, Caller, Doubt, Screening, Verdict};
use crate::text::excerpt;
use serde::Deserialize;
use serde_json::{Value, json};

const USUAL_TIMEOUT: Duration = Duration(30_000);

#[derive(Deserialize)]
struct Answer {
    action: Action,
    reason: Option<String>,
    value: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Allow,
    Deny,
    Ask,
    Replace,
}

/// Each hook sees what the one before it replaced. A denial outranks a question.
pub async fn screen(screening: &Screening, caller: &Caller, site: &Site<'_>) -> Verdict {
    let (mut verdict, mut call) =
        (Verdict { policy: screening.policy, ..Verdict::default() }, screening.call.clone());
    for hook in &screening.hooks {
        let answer = consult(hook, &call, caller, site).await;
        let Answer { action, reason, value } = answer.unwrap_or_else(|reason| Answer {
            action: Action::Deny,
            reason: Some(reason),
            value: None,
        });
        let reason = reason
            .or(hook.description.clone())
            .map(|reason| format!(": {}", excerpt(&site.secrets.scrub(&reason), 1_000)));
        let said = |verb: &str| {
            format!("the hook `{}` {verb}{}", hook.id, reason.as_deref().unwrap_or_default())
        };
        match (action, value.map(|value| screening.check_replacement(value))) {
            (Action::Allow, _) => {}
            (Action::Ask, _) => {
                let timeout = hook.timeout.filter(|_| hook.action.is_some());
                let doubt = Doubt { reason: said("asks"), timeout };
                verdict.ask = verdict.ask.take().into_iter().chain([doubt]).reduce(Doubt::and);
            }
            (Action::Replace, Some(Ok(value))) => {
                screening.replace_in(&mut call, &value);
                verdict.value = Some(value);
            }
            (Action::Replace, None) => {
                verdict.deny = Some(said("answered `replace` with no `value`"))
            }
            (Action::Replace, Some(Err(fault))) => {
                verdict.deny = Some(said(&format!("gave a `value` that cannot be used ({fault})")))
            }
            (Action::Deny, _) => verdict.deny = Some(said("denied it")),
        }
        if verdict.deny.is_some() {
            break;
        }
    }
    verdict
}

async fn consult(
    hook: &Hook,
    call: &Value,
    caller: &Caller,
    site: &Site<'_>,
) -> Result<Answer, String> {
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
            (None, None) => Ok(if hook.action == Some(FixedAction::Ask) {
                r#"{"action": "ask"}"#
            } else {
                r#"{"action": "deny"}"#
            }
            .into()),
        }
    };
    let text =
        asked.await.map_err(|error: CallError| format!("it failed ({})", error.failure.message))?;
    // A list would be read field by field.
    let object = serde_json::from_str::<serde_json::Map<_, _>>(&site.secrets.scrub(&text));
    object
        .and_then(|fields| Answer::deserialize(Value::Object(fields)))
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
