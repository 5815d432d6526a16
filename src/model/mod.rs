//! Calls a model once. Whether to call again is the run machine's decision.

mod anthropic;
mod assembly;
mod catalogue;
mod connection;
mod embed;
mod errors;
mod gate;
mod gemini;
mod layout;
mod messages;
mod ollama;
mod openai;
mod plugin;
mod sampling;
mod schema;
mod wire;

pub use catalogue::catalogue;
pub use embed::embed;
pub use gate::Gates;

use crate::config::{Egress, Protocol, Provider, Secrets};
use crate::run::{CallError, ModelCall, Reply};
use assembly::Assembly;
use connection::Connection;

/// `today` is the provider as the files have it now, if they still do.
pub async fn call(
    call: &ModelCall,
    today: Option<&Provider>,
    gates: &Gates,
    secrets: &Secrets,
    egress: &Egress,
    plugins: &crate::Plugins,
    on_text: &(dyn Fn(&str) + Sync),
) -> Result<Reply, CallError> {
    let (name, model) = (&call.provider_name, &call.model);
    let connection = Connection::new(name, &call.provider, today, model, gates, secrets, egress)?;
    let exchange = async {
        if let Some(name) = &call.provider.plugin {
            return Box::pin(plugin::chat(name, plugins, call, &connection, on_text)).await;
        }
        let mut assembly = Assembly::new(call, &connection, on_text);
        match connection.protocol {
            Protocol::Ollama => ollama::chat(&mut assembly).await?,
            Protocol::Openai => openai::chat(&mut assembly).await?,
            Protocol::Anthropic => anthropic::chat(&mut assembly).await?,
            Protocol::Gemini => gemini::chat(&mut assembly).await?,
        }
        assembly.finish()
    };
    connection.in_turn(call.timeout, exchange).await
}
