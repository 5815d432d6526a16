//! A provider's embeddings.

use super::connection::Connection;
use super::{Gates, errors, gemini, ollama, wire};
use crate::config::{Duration, Egress, ModelName, Protocol, Provider, Secrets};
use crate::failure::Code;
use crate::run::CallError;
use crate::web;
use serde::Deserialize;
use serde_json::{Value, json};

/// Gemini refuses more than 100 texts at once.
const BATCH: usize = 64;
const TIMEOUT: Duration = Duration(120_000);

/// One vector for each text, in their order.
pub async fn embed(
    name: &ModelName,
    provider: &Provider,
    texts: &[String],
    gates: &Gates,
    secrets: &Secrets,
    egress: &Egress,
) -> Result<Vec<Vec<f32>>, CallError> {
    if provider.plugin.is_some() {
        let message = format!(
            "`{}` is a plugin, which gives no embeddings; name another provider",
            name.provider
        );
        return Err(Code::ConfigInvalid.because(message).into());
    }
    let model = secrets.reveal("model", &name.model)?;
    let connection =
        Connection::new(&name.provider, provider, None, &model, gates, secrets, egress)?;
    let mut vectors = Vec::with_capacity(texts.len());
    for batch in texts.chunks(BATCH) {
        vectors.extend(connection.in_turn(TIMEOUT, embed_batch(&connection, batch)).await?);
    }
    Ok(vectors)
}

#[derive(Deserialize)]
struct Answer {
    #[serde(default, alias = "data")]
    embeddings: Vec<Embedding>,
    error: Option<Value>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Embedding {
    Bare(Vec<f32>),
    Wrapped {
        #[serde(alias = "embedding")]
        values: Vec<f32>,
        index: Option<usize>,
    },
}

async fn embed_batch(
    connection: &Connection<'_>,
    texts: &[String],
) -> Result<Vec<Vec<f32>>, CallError> {
    let plain = || json!({"model": connection.model, "input": texts});
    let (url, body) = match connection.protocol {
        Protocol::Ollama => {
            (web::endpoint(&ollama::address(&connection.base), "/api/embed")?, plain())
        }
        Protocol::Openai => (web::endpoint(&connection.base, "/embeddings")?, plain()),
        Protocol::Gemini => {
            let model = gemini::resource(connection.model);
            let request = |text| json!({"model": model, "content": {"parts": [{"text": text}]}});
            let requests: Value = texts.iter().map(request).collect();
            (gemini::method(connection, "batchEmbedContents")?, json!({"requests": requests}))
        }
        Protocol::Anthropic => {
            let message = "`kind: anthropic` has no embeddings; name another `memory.embedder`";
            return Err(Code::ConfigInvalid.because(message).into());
        }
    };
    let response = connection.post(url, body).await?;
    let answer: Answer = wire::parse(&wire::whole(response).await?)?;
    errors::check(answer.error.as_ref(), connection)?;
    let mut vectors: Vec<_> = (answer.embeddings.into_iter())
        .map(|embedding| match embedding {
            Embedding::Bare(values) => (None, values),
            Embedding::Wrapped { values, index } => (index, values),
        })
        .collect();
    if vectors.len() != texts.len() {
        let (got, asked) = (vectors.len(), texts.len());
        return Err(errors::garbled(format_args!("it has {got} vectors for {asked} texts")));
    }
    vectors.sort_by_key(|(index, _)| *index);
    Ok(vectors.into_iter().map(|(_, values)| values).collect())
}
