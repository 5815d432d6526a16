//! Names what went wrong with a call, says whether it may pass, and gives the remedy.

use crate::config::{Millis, Protocol, Secrets};
use crate::failure::Code;
use crate::run::{CallError, ModelCall, Trouble};
use crate::text::excerpt;
use crate::web;
use reqwest::Response;
use reqwest::header::HeaderMap;
use serde_json::Value;
use std::time::SystemTime;

const LONGEST_WAIT: f64 = 86_400_000.0;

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

fn retry_after(headers: &HeaderMap) -> Millis {
    let header = |name| headers.get(name)?.to_str().ok().map(str::trim);
    let until = |date| {
        Some(
            httpdate::parse_http_date(date)
                .ok()?
                .duration_since(SystemTime::now())
                .ok()?
                .as_secs_f64(),
        )
    };
    let seconds =
        header("retry-after").and_then(|text| text.parse::<f64>().ok().or_else(|| until(text)));
    let millis =
        seconds.map(|seconds| seconds * 1000.0).or_else(|| header("retry-after-ms")?.parse().ok());
    millis.unwrap_or(0.0).min(LONGEST_WAIT).ceil() as Millis
}

pub(super) async fn refusal(response: Response, call: &ModelCall, secrets: &Secrets) -> CallError {
    let (status, retry_after) = (response.status().as_u16(), retry_after(response.headers()));
    let body = web::read(response, 1 << 20).await.unwrap_or_default();
    let body = serde_json::from_slice(&body)
        .unwrap_or_else(|_| Value::from(String::from_utf8_lossy(&body)));
    let mut error = classify(status, body.get("error").unwrap_or(&body), call, secrets);
    if error.trouble == Trouble::PASSING {
        error.trouble = Trouble::Passing { retry_after };
    }
    error
}

/// An error inside a reply that began well. Tokens may have been spent on it.
pub(super) fn in_stream(error: &Value, call: &ModelCall, secrets: &Secrets) -> CallError {
    let status = error["code"]
        .as_u64()
        .and_then(|code| u16::try_from(code).ok())
        .filter(|code| (400..600).contains(code));
    let error = classify(status.unwrap_or(500), error, call, secrets);
    if error.trouble == Trouble::Refused { error } else { Trouble::CutOff.with(error.failure) }
}

fn classify(status: u16, error: &Value, call: &ModelCall, secrets: &Secrets) -> CallError {
    const OVER_THE_WINDOW: [&str; 6] = [
        "context_length",
        "context length",
        "context size",
        "context window",
        "context_size",
        "prompt is too long",
    ];
    let whole = error.to_string();
    let said = excerpt(
        &secrets.scrub(error["message"].as_str().or(error.as_str()).unwrap_or(&whole)),
        400,
    );
    let lower = whole.to_lowercase();
    let says = |phrase: &&str| lower.contains(*phrase);
    let is_ollama = call.provider.kind == Some(Protocol::Ollama);
    let (code, remedy) = match status {
        _ if status == 402 || says(&"insufficient_quota") => {
            (Code::ProviderQuota, "add credit, then fire again".into())
        }
        401 | 403 => (Code::ProviderAuth, "check the provider's `api_key`, then fire again".into()),
        429 => {
            return Trouble::PASSING
                .with(Code::ProviderUnavailable.because(format!("HTTP 429: {said}")));
        }
        _ if OVER_THE_WINDOW.iter().any(says) => {
            (Code::ContextExceeded, "shorten the input, or use a model with a larger window".into())
        }
        404 if is_ollama && says(&"model") => {
            (Code::ModelNotFound, format!("run `ollama pull {}`, or correct `model`", call.model))
        }
        _ if says(&"model_not_found") || (status == 404 && says(&"model")) => {
            (Code::ModelNotFound, "correct `model`, then fire again".into())
        }
        404 | 300..=399 => {
            (Code::ProviderError, "check the provider's `base_url` and `kind`".into())
        }
        // Ollama answers a bad schema with 500.
        500 if says(&"invalid json schema") => (Code::ProviderError, "simplify the schema".into()),
        408 | 409 | 500.. => {
            return Trouble::PASSING
                .with(Code::ProviderUnavailable.because(format!("HTTP {status}: {said}")));
        }
        _ => (Code::ProviderError, "correct the agent's settings, then fire again".into()),
    };
    code.because(format!("HTTP {status}: {said}; {remedy}")).into()
}
