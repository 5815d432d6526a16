//! Names what went wrong with a call, says whether it may pass, and gives the remedy.

use super::connection::Connection;
use crate::config::{Millis, Protocol};
use crate::failure::Code;
use crate::run::{CallError, Trouble};
use crate::text::excerpt;
use crate::web;
use reqwest::Response;
use reqwest::header::HeaderMap;
use serde_json::Value;

const LONGEST_WAIT: f64 = 86_400_000.0;
pub(super) const SHORTEN: &str = "shorten the input, or use a model with a larger window";

pub(super) fn transport(error: reqwest::Error) -> CallError {
    let (trouble, advice) = match () {
        () if error.is_builder() => (Trouble::Refused, "; check its `base_url` and `api_key`"),
        () if error.is_connect() => (Trouble::PASSING, "; is it running at that address?"),
        () => (Trouble::CutOff, ""),
    };
    trouble.with(Code::ProviderUnavailable.because(web::describe(error) + advice))
}

/// A reply that stopped, or that is not in the protocol's form.
pub(super) fn garbled(what: impl std::fmt::Display) -> CallError {
    Trouble::CutOff.with(Code::ProviderError.because(format!("the reply cannot be read: {what}")))
}

/// The provider ended the reply for a reason that would recur, such as a refusal.
pub(super) fn stopped(reason: &str, detail: &Value) -> CallError {
    let detail = detail.as_str().map(|detail| format!(": {detail}")).unwrap_or_default();
    Trouble::Stopped
        .with(Code::ProviderError.because(format!("it stopped the reply ({reason}){detail}")))
}

fn retry_after(headers: &HeaderMap, error: &Value) -> Millis {
    let header = |name| headers.get(name)?.to_str().ok().map(str::trim);
    // Gemini names the wait in the body.
    let mut details = error["details"].as_array().into_iter().flatten();
    let seconds = header("retry-after")
        .or_else(|| details.find_map(|detail| detail["retryDelay"].as_str()?.strip_suffix('s')))
        .and_then(web::seconds_to_wait);
    let millis =
        seconds.map(|seconds| seconds * 1000.0).or_else(|| header("retry-after-ms")?.parse().ok());
    millis.unwrap_or(0.0).min(LONGEST_WAIT).ceil() as Millis
}

pub(super) async fn refusal(response: Response, connection: &Connection<'_>) -> CallError {
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let body = web::read(response, 1 << 20).await.unwrap_or_default();
    let body = serde_json::from_slice(&body)
        .unwrap_or_else(|_| Value::from(String::from_utf8_lossy(&body)));
    let body = body.get(0).unwrap_or(&body);
    classify(status, &headers, body.get("error").unwrap_or(body), connection)
}

/// For an error inside a reply that began well. Tokens may have been spent on it.
pub(super) fn check(error: Option<&Value>, connection: &Connection) -> Result<(), CallError> {
    let Some(error) = error.filter(|error| !error.is_null()) else { return Ok(()) };
    let status = match (error["code"].as_u64(), error["type"].as_str()) {
        (Some(code @ 400..600), _) => code as u16,
        (_, Some("invalid_request_error")) => 400,
        (_, Some("authentication_error" | "permission_error")) => 401,
        (_, Some("not_found_error")) => 404,
        (_, Some("rate_limit_error")) => 429,
        _ => 500,
    };
    let error = classify(status, &HeaderMap::new(), error, connection);
    Err(if error.trouble == Trouble::Refused { error } else { Trouble::CutOff.with(error.failure) })
}

/// Providers agree on no status for these, so they are known by their words.
const NO_CREDIT: &[&str] = &[
    "insufficient_quota",
    "billing_error",
    "credit balance is too low",
    "credits are depleted",
    "api usage limits",
    "spending cap",
];
const BAD_KEY: &[&str] = &["api_key_invalid", "api key not valid"];
const NO_SUCH_MODEL: &[&str] = &["model_not_found", "invalid_model", "not a valid model id"];
const OVER_THE_WINDOW: &[&str] = &[
    "context_length",
    "context length",
    "context size",
    "context window",
    "context_size",
    "context limit",
    "prompt is too long",
    "request_too_large",
    "exceeds the maximum number of tokens",
];

/// Closes the provider's gate for as long as the error asks.
fn classify(status: u16, headers: &HeaderMap, error: &Value, connection: &Connection) -> CallError {
    let whole = error.to_string();
    let mut said = error["message"].as_str().or(error.as_str()).unwrap_or(&whole).to_owned();
    // OpenRouter's own message says only that its upstream failed.
    if let Some(upstream) = error["metadata"]["raw"].as_str() {
        said = format!("{said}: {upstream}");
    }
    let said = excerpt(&crate::text::without_markup(&connection.secrets.scrub(&said)), 400);
    let said = format!("HTTP {status}: {said}");
    let lower = whole.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let passing = || {
        let retry_after = retry_after(headers, error);
        connection.gate.close_for(retry_after);
        Trouble::Passing { retry_after }.with(Code::ProviderUnavailable.because(said.clone()))
    };
    let pull = format!("run `ollama pull {}`, or correct `model`", connection.model);
    let settings = (Code::ProviderError, "correct the agent's settings, then fire again");
    let (code, remedy) = match status {
        _ if status == 402 || says(NO_CREDIT) => {
            (Code::ProviderQuota, "add credit, then fire again")
        }
        // Gemini's daily quota comes with a delay of seconds, which would not help.
        429 if connection.protocol == Protocol::Gemini && says(&["perday"]) => {
            (Code::ProviderQuota, "raise the daily quota, or fire again tomorrow")
        }
        403 if says(&["flagged"]) => {
            (Code::ProviderError, "reword the prompt, or use another model")
        }
        _ if matches!(status, 401 | 403) || says(BAD_KEY) => {
            (Code::ProviderAuth, "check the provider's `api_key`, then fire again")
        }
        429 => return passing(),
        _ if status == 413 || says(OVER_THE_WINDOW) => (Code::ContextExceeded, SHORTEN),
        404 if says(&["requested parameters", "support tool use"]) => settings,
        404 if connection.protocol == Protocol::Ollama && says(&["model"]) => {
            (Code::ModelNotFound, &*pull)
        }
        _ if says(NO_SUCH_MODEL)
            || (status == 404 && says(&["model", "no endpoints found for"])) =>
        {
            (Code::ModelNotFound, "correct `model`, then fire again")
        }
        404 | 300..=399 => (Code::ProviderError, "check the provider's `base_url` and `kind`"),
        // Ollama answers a bad schema with 500.
        500 if says(&["invalid json schema"]) => (Code::ProviderError, "simplify the schema"),
        408 | 409 | 500.. => return passing(),
        _ => settings,
    };
    code.because(format!("{said}; {remedy}")).into()
}
