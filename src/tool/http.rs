//! JSON to an address that the files give: `http` tools, and hooks with a `url`.

use super::{Site, refuse};
use crate::config::{Duration, Http, HttpMethod};
use crate::digest::Digest;
use crate::run::{CallError, Trouble};
use crate::traceparent::Traceparent;
use crate::{limits, web};
use reqwest::Method;
use serde_json::Value;

pub(super) async fn call(
    http: &Http,
    body: &Value,
    key: Digest,
    timeout: Duration,
    site: &Site<'_>,
) -> Result<String, CallError> {
    let url = web::parse(&site.secrets.reveal("url", &http.url)?)?;
    let method = match http.method {
        HttpMethod::Get => Method::GET,
        HttpMethod::Post => Method::POST,
        HttpMethod::Put => Method::PUT,
        HttpMethod::Patch => Method::PATCH,
        HttpMethod::Delete => Method::DELETE,
    };
    let request = web::client(&url, site.egress())?.request(method, url).timeout(timeout.into());
    let request = Traceparent::pass_on(request)
        .header("idempotency-key", key.to_string())
        .headers(web::headers(&http.headers, site.secrets)?);
    let request = if http.method == HttpMethod::Get {
        let fields = body.as_object().into_iter().flatten();
        request.query(
            &fields
                .map(|(name, value)| {
                    (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned))
                })
                .collect::<Vec<_>>(),
        )
    } else {
        request.json(body)
    };
    let response = request.send().await.map_err(|error| {
        let trouble = if error.is_connect() || error.is_builder() {
            Trouble::PASSING
        } else {
            Trouble::CutOff
        };
        trouble.with(refuse(web::describe(error)))
    })?;
    let status = response.status();
    let body = web::read(response, limits::OUTPUT_BYTES)
        .await
        .map_err(|error| Trouble::CutOff.with(refuse(error)))?;
    let text = String::from_utf8_lossy(&body).into_owned();
    let failure = || refuse(format!("HTTP {status}: {}", crate::text::without_markup(&text)));
    match status.as_u16() {
        200..=299 => Ok(text),
        // A gateway lost the reply, so the request may have taken effect.
        502 | 504 => Err(Trouble::CutOff.with(failure())),
        _ => Err(Trouble::PASSING.with(failure())),
    }
}
