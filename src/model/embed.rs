//! A provider's embeddings.

use super::{Gates, errors};
use crate::config::{Egress, ModelName, Protocol, Provider, Secrets};
use crate::run::CallError;
use crate::web;
use serde_json::{Value, json};

pub async fn embed(
    name: &ModelName,
    provider: &Provider,
    texts: &[String],
    gates: &Gates,
    secrets: &Secrets,
    egress: &Egress,
) -> Result<Vec<Vec<f32>>, CallError> {
    let base = secrets.reveal("base_url", &provider.base_url)?;
    let key = provider.api_key.as_ref().map(|key| secrets.reveal("api_key", key)).transpose()?;
    let gate = gates.get(&name.provider, &base, &key, provider.max_concurrency());
    let _turn = gate.enter().await;
    let is_ollama = provider.kind == Some(Protocol::Ollama);
    let url = if is_ollama {
        web::endpoint(&super::ollama::address(&base), "/api/embed")?
    } else {
        web::endpoint(&base, "/embeddings")?
    };
    let mut request =
        web::client(&url, egress)?.post(url).json(&json!({"model": name.model, "input": texts}));
    if let Some(key) = web::credential(&key) {
        request = request.bearer_auth(key);
    }
    let answer: Value = request
        .send()
        .await
        .and_then(|response| response.error_for_status())
        .map_err(errors::transport)?
        .json()
        .await
        .map_err(errors::garbled)?;
    let vectors = if is_ollama {
        answer["embeddings"].clone()
    } else {
        answer["data"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|item| item["embedding"].clone())
            .collect()
    };
    serde_json::from_value(vectors).map_err(errors::garbled)
}
