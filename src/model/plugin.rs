//! A provider that is a Rust function. It has the same gate, timeout, limits and scrubbing as any.

use super::assembly::{Assembly, CallDelta};
use super::connection::Connection;
use super::messages;
use crate::failure::Code;
use crate::plugin::{Message, ModelRequest, Plugins, ToolCall, ToolSpec};
use crate::run::{CallError, ModelCall, Prompt, Reply};
use crate::traceparent::Traceparent;
use serde_json::{Value, json};

pub(super) async fn chat(
    name: &str,
    plugins: &Plugins,
    call: &ModelCall,
    connection: &Connection<'_>,
    on_text: &(dyn Fn(&str) + Sync),
) -> Result<Reply, CallError> {
    let (pieces, mut streamed) = tokio::sync::mpsc::unbounded_channel();
    let tools = call.prompt.tools.iter().map(|tool| ToolSpec {
        name: tool.name.clone(),
        description: tool.description.clone(),
        parameters: tool.parameters.json().clone(),
    });
    let request = ModelRequest {
        model: call.model.clone(),
        system: call.prompt.system.as_deref().map(str::to_owned),
        messages: conversation(&call.prompt),
        tools: tools.collect(),
        schema: call.prompt.schema.clone(),
        max_tokens: call.max_tokens,
        sampling: call
            .sampling
            .knobs()
            .into_iter()
            .chain(call.sampling.extra_body.clone())
            .collect(),
        traceparent: Traceparent::current(),
        pieces,
    };
    let codes = [Code::ProviderError, Code::ProviderUnavailable];
    let (mut answer, mut was_streamed) =
        (Box::pin(plugins.providers.call(name, request, codes)), false);
    let mut show = |piece: String| {
        was_streamed = true;
        on_text(&piece);
    };
    let reply = loop {
        tokio::select! {
            reply = &mut answer => break reply?,
            Some(piece) = streamed.recv() => show(piece),
        }
    };
    std::iter::from_fn(|| streamed.try_recv().ok()).for_each(show);

    let mut assembly =
        Assembly::new(call, connection, if was_streamed { &|_| {} } else { on_text });
    assembly.add_text(&reply.text)?;
    for (index, ToolCall { id, name, arguments }) in (0..).zip(reply.tool_calls) {
        let arguments = if arguments.is_null() { json!({}) } else { arguments };
        let named = json!({"id": id, "name": name});
        assembly.add_call(CallDelta::of(
            &named,
            Some(index),
            Some(arguments),
            Default::default(),
        ))?;
    }
    (assembly.input_tokens, assembly.output_tokens) =
        (Some(reply.input_tokens), Some(reply.output_tokens));
    assembly.end(reply.truncated);
    assembly.finish()
}

fn conversation(prompt: &Prompt) -> Vec<Message> {
    let mut all = Vec::new();
    for message in messages::list(prompt, true, |_| true) {
        match message {
            messages::Message::User(text) => all.push(Message::User(text.into_owned())),
            messages::Message::Assistant(reply, answered) => {
                let calls = answered.iter().map(|it| ToolCall {
                    id: it.id.clone(),
                    name: it.call.name.clone(),
                    arguments: Value::Object(it.arguments().unwrap_or_default()),
                });
                all.push(Message::Assistant(reply.text.to_string(), calls.clone().collect()));
                let results = answered.iter().map(|it| it.result.to_owned());
                all.extend(
                    calls.zip(results).map(|(call, result)| Message::ToolResult(call, result)),
                );
            }
        }
    }
    all
}
