//! The `web_search` tool, on SearXNG, Tavily or Brave.

use super::Site;
use crate::config::{Duration, SearchProvider, WebSearch};
use crate::failure::Code;
use crate::run::{CallError, Trouble};
use crate::text::{excerpt, without_markup};
use crate::web;
use serde_json::{Value, json};

const RESULTS: usize = 8;

pub(super) async fn call(
    query: &str,
    own: Option<&WebSearch>,
    timeout: Duration,
    site: &Site<'_>,
) -> Result<String, CallError> {
    let (today, secrets) = (site.lattice.web_search.as_deref(), site.secrets);
    let failed = |message: String| Code::ToolFailed.because(format!("web_search {message}"));
    let own = own.ok_or_else(|| {
        failed("is not configured: the project has no `web_search:` section".into())
    })?;
    let search = today
        .filter(|today| (today.provider, &today.base_url) == (own.provider, &own.base_url))
        .unwrap_or(own);
    let base = search.base_url.as_ref().map(|url| secrets.reveal("base_url", url)).transpose()?;
    let key = search.api_key.as_ref().map(|key| secrets.reveal("api_key", key)).transpose()?;

    let (usual, path, list, extract) = match search.provider {
        SearchProvider::Searxng => ("", "/search", "/results", "content"),
        SearchProvider::Tavily => ("https://api.tavily.com", "/search", "/results", "content"),
        SearchProvider::Brave => {
            ("https://api.search.brave.com", "/res/v1/web/search", "/web/results", "description")
        }
    };
    let url = web::endpoint(base.as_deref().unwrap_or(usual), path)?;
    let client = web::client(&url, site.egress())?;
    let request = match search.provider {
        SearchProvider::Searxng => client.get(url).query(&[("q", query), ("format", "json")]),
        SearchProvider::Tavily => {
            client.post(url).json(&json!({"query": query, "max_results": RESULTS}))
        }
        SearchProvider::Brave => {
            // Its extracts are otherwise marked up as HTML.
            client.get(url).query(&[
                ("q", query),
                ("count", &RESULTS.to_string()),
                ("text_decorations", "false"),
            ])
        }
    };
    let request = match (search.provider, web::credential(&key)) {
        (SearchProvider::Brave, Some(key)) => request.header("x-subscription-token", key),
        (_, Some(key)) => request.bearer_auth(key),
        (_, None) => request,
    };
    let lost = |error: String| Trouble::CutOff.with(failed(format!("got no answer: {error}")));
    let request = request.header("accept", "application/json").timeout(timeout.into());
    let response = request.send().await.map_err(web::describe).map_err(lost)?;
    let status = response.status();
    let body = web::read(response, 8 << 20).await.map_err(lost)?;
    let Some(answer) = serde_json::from_slice::<Value>(&body).ok().filter(|_| status.is_success())
    else {
        let said = excerpt(&without_markup(&secrets.scrub(&String::from_utf8_lossy(&body))), 300);
        let hint = if search.provider == SearchProvider::Searxng {
            " (SearXNG needs `json` among its `search.formats`)"
        } else {
            ""
        };
        return Err(failed(format!(
            "was answered with HTTP {status} and no results{hint}: {said}"
        ))
        .into());
    };
    let results =
        answer.pointer(list).and_then(Value::as_array).into_iter().flatten().take(RESULTS).map(
            |result| {
                ["title", "url", extract]
                    .map(|field| {
                        excerpt(&secrets.scrub(result[field].as_str().unwrap_or_default()), 1000)
                    })
                    .join("\n")
            },
        );
    let text = results.collect::<Vec<_>>().join("\n\n");
    Ok(if text.is_empty() { "No results.".into() } else { text })
}
