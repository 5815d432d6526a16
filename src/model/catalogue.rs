//! Asks a provider which models it has. None charges for that.

use super::connection::Connection;
use super::{Gates, errors, ollama};
use crate::config::{Duration, Egress, Id, Protocol, Provider, Secrets};
use crate::failure::{Code, Result};
use crate::{limits, web};
use serde_json::Value;

pub async fn catalogue(
    name: &Id,
    provider: &Provider,
    secrets: &Secrets,
    egress: &Egress,
) -> Result<Vec<String>> {
    let connection = Connection::new(name, provider, None, "", &Gates::default(), secrets, egress);
    let connection = connection.map_err(|error| error.failure)?;
    let ask = async {
        let (mut url, page, list, key) = match connection.protocol {
            Protocol::Ollama => (
                web::endpoint(&ollama::address(&connection.base), "/api/tags")?,
                None,
                "models",
                "name",
            ),
            Protocol::Openai => {
                let chat = web::endpoint(&connection.base, "/chat/completions")?;
                let mut url = chat.clone();
                url.set_path(&chat.path().replace("/chat/completions", "/models"));
                (url, None, "data", "id")
            }
            Protocol::Anthropic => {
                (connection.versioned("v1", "/models")?, Some("limit"), "data", "id")
            }
            Protocol::Gemini => {
                (connection.versioned("v1beta", "/models")?, Some("pageSize"), "models", "name")
            }
        };
        if let Some(size) = page {
            url.query_pairs_mut().append_pair(size, "1000");
        }
        let body = web::read(connection.get(url).await?, limits::OUTPUT_BYTES).await;
        let body: Value =
            serde_json::from_slice(&body.map_err(errors::garbled)?).unwrap_or_default();
        let models = body[list].as_array().ok_or_else(|| {
            Code::ProviderError
                .because("it gives no list of models; check its `base_url` and `kind`")
        })?;
        Ok(models.iter().filter_map(|model| Some(model[key].as_str()?.to_owned())).collect())
    };
    connection.in_turn(Duration(15_000), ask).await.map_err(|error| error.failure)
}
