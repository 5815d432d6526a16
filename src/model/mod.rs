//! Calls a model once. Whether to call again is the run machine's decision.

mod assembly;
mod embed;
mod errors;
mod gate;
mod ollama;
mod openai;
mod wire;

pub use embed::embed;
pub use gate::Gates;

use crate::config::{Egress, Protocol, Provider, Secrets};
use crate::failure::Code;
use crate::run::{CallError, ModelCall, Reply, Trouble};
use crate::web;
use assembly::Assembly;

/// `today` is the provider as the files have it now, if they still do.
pub async fn call(
    call: &ModelCall,
    today: Option<&Provider>,
    gates: &Gates,
    secrets: &Secrets,
    egress: &Egress,
    on_text: &(dyn Fn(&str) + Sync),
) -> Result<Reply, CallError> {
    // Today's key is only for the address that it was given with.
    let provider =
        today.filter(|today| today.base_url == call.provider.base_url).unwrap_or(&call.provider);
    let base = secrets.reveal("base_url", &provider.base_url)?;
    let key = provider.api_key.as_ref().map(|key| secrets.reveal("api_key", key)).transpose()?;
    let gate =
        gates.get(&call.provider_name, &base, &key, today.unwrap_or(provider).max_concurrency());
    let _turn = gate.enter().await;

    let protocol = call.provider.kind.unwrap_or(Protocol::Openai);
    let (url, body) = match protocol {
        Protocol::Ollama => ollama::request(call, &base, gate.window(ollama::window_for(call)))?,
        _ => openai::request(call, &base)?,
    };
    let mut request =
        web::client(&url, egress)?.post(url).header("content-type", "application/json").body(body);
    if let Some(key) = web::credential(&key) {
        request = request.bearer_auth(key);
    }
    let exchange = async {
        let response = request.send().await.map_err(errors::transport)?;
        if !response.status().is_success() {
            let error = errors::refusal(response, call, secrets).await;
            if let Trouble::Passing { retry_after } = error.trouble {
                gate.close_for(retry_after);
            }
            return Err(error);
        }
        let mut assembly = Assembly::new(call, secrets, on_text);
        match protocol {
            Protocol::Ollama => ollama::read(response, &mut assembly).await?,
            _ => openai::read(response, &mut assembly).await?,
        }
        assembly.finish()
    };
    let timed_out = |_| {
        Trouble::CutOff.with(
            Code::Timeout
                .because(format!("no whole reply within the `call_timeout` of {}", call.timeout)),
        )
    };
    let reply =
        tokio::time::timeout(call.timeout.into(), exchange).await.map_err(timed_out).flatten();
    reply.map_err(|error| {
        error.trouble.with(error.failure.within(format_args!("provider `{}`", call.provider_name)))
    })
}
