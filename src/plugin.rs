//! Providers, tools and hooks that are written in Rust. The files declare each, with `plugin: NAME`.

use crate::failure::{Code, Result};
use crate::run::{CallError, Trouble};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use serde_json::{Map, Value};
use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;

/// The Rust functions that a project's files may name with `plugin:`.
///
/// Each is called as a built-in one is: its intent is on disk first, its result is recorded once,
/// and its future is dropped at a timeout or a cancel. It must not block its thread.
#[derive(Clone, Default)]
pub struct Plugins {
    pub(crate) providers: Registry<ModelRequest, ModelReply>,
    pub(crate) tools: Registry<ToolRequest, String>,
    pub(crate) hooks: Registry<Value, Verdict>,
}

impl Plugins {
    /// Has none yet.
    pub fn new() -> Plugins {
        Plugins::default()
    }

    /// Answers for each entry of `providers:` that has `plugin: NAME`.
    pub fn provider<F>(
        mut self,
        name: &str,
        call: impl Fn(ModelRequest) -> F + Send + Sync + 'static,
    ) -> Plugins
    where
        F: Future<Output = Result<ModelReply, Fault>> + Send + 'static,
    {
        self.providers.add(name, call);
        self
    }

    /// Runs each entry of `tools:` that has `plugin: NAME`. The model is told the text.
    pub fn tool<F>(
        mut self,
        name: &str,
        call: impl Fn(ToolRequest) -> F + Send + Sync + 'static,
    ) -> Plugins
    where
        F: Future<Output = Result<String, Fault>> + Send + 'static,
    {
        self.tools.add(name, call);
        self
    }

    /// Decides for each entry of `hooks:` that has `plugin: NAME`. It gets the JSON that a hook's
    /// command reads. Any fault denies.
    pub fn hook<F>(
        mut self,
        name: &str,
        call: impl Fn(Value) -> F + Send + Sync + 'static,
    ) -> Plugins
    where
        F: Future<Output = Result<Verdict, Fault>> + Send + 'static,
    {
        self.hooks.add(name, call);
        self
    }
}

/// Why a plugin gave no result. `?` makes any error [`Fault::Unknown`], which is always safe.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Fault {
    /// It had no effect, and would fail again. A tool's is told to the model.
    Refused(String),
    /// It had no effect, and may work later. A provider is called again, and a tool's is told to the model.
    Unavailable {
        /// What went wrong.
        message: String,
        /// The least time to wait.
        retry_after: Duration,
    },
    /// It may have had its effect. A provider or an `idempotent` tool is called again. For any
    /// other tool, a person is asked.
    Unknown(String),
    /// The prompt is over the model's window, so the agent's `context` settings apply.
    ContextExceeded,
}

impl<E: std::error::Error> From<E> for Fault {
    fn from(error: E) -> Fault {
        Fault::Unknown(error.to_string())
    }
}

/// One call of a tool.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ToolRequest {
    /// The tool's id in the files.
    pub tool: String,
    /// These fit the tool's `parameters`.
    pub arguments: Value,
    /// The run's id.
    pub run: String,
    /// The same for every attempt at this call, also after a crash.
    pub idempotency_key: String,
    /// The W3C trace context of this call, if there is one.
    pub traceparent: Option<String>,
}

/// What a hook decides.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Verdict {
    /// The call goes on.
    Allow,
    /// It does not, for this reason.
    Deny(String),
    /// A person is asked, with this reason.
    Ask(String),
    /// It goes on with this in place of its arguments, message, reply or result.
    Replace(Value),
}

/// One call of a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelRequest {
    /// As the agent names it.
    pub model: String,
    /// The system prompt.
    pub system: Option<String>,
    /// The conversation so far.
    pub messages: Vec<Message>,
    /// What the model may call.
    pub tools: Vec<ToolSpec>,
    /// A JSON Schema for the answer. The step's message states it too, and Lattice checks the answer.
    pub schema: Option<Value>,
    /// The agent's cap on the reply, or what its budget has left.
    pub max_tokens: Option<u64>,
    /// The agent's `sampling` numbers by name, and its `extra_body`.
    pub sampling: Map<String, Value>,
    /// The W3C trace context of this call, if there is one.
    pub traceparent: Option<String>,
    pub(crate) pieces: mpsc::UnboundedSender<String>,
}

impl ModelRequest {
    /// Shows a piece of the answer to whoever watches the run. The reply must still hold all of it.
    pub fn stream(&self, text: &str) {
        // The call may have been cut off.
        let _ = self.pieces.send(text.to_owned());
    }
}

/// One message of a conversation.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Message {
    /// From the user, or from Lattice.
    User(String),
    /// The text and the tool calls of an earlier reply.
    Assistant(String, Vec<ToolCall>),
    /// The result of that call. One follows for each, in order.
    ToolResult(ToolCall, String),
}

/// A tool, as a model is told of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ToolSpec {
    /// What a [`ToolCall`] names.
    pub name: String,
    /// What it does.
    pub description: String,
    /// A JSON Schema of its arguments.
    pub parameters: Value,
}

/// A model's wish to call a tool.
#[derive(Clone, Debug, Default)]
pub struct ToolCall {
    /// If this is empty, Lattice makes one.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// A JSON object.
    pub arguments: Value,
}

/// A model's answer.
#[derive(Clone, Debug, Default)]
pub struct ModelReply {
    /// All of its text.
    pub text: String,
    /// With none, the text is the step's answer.
    pub tool_calls: Vec<ToolCall>,
    /// It was cut off by length.
    pub truncated: bool,
    /// Estimated if it is zero.
    pub input_tokens: u64,
    /// Estimated if it is zero.
    pub output_tokens: u64,
}

type Function<I, O> = Arc<dyn Fn(I) -> BoxFuture<'static, Result<O, Fault>> + Send + Sync>;

pub(crate) struct Registry<I, O>(HashMap<String, Function<I, O>>);

impl<I, O> Clone for Registry<I, O> {
    fn clone(&self) -> Self {
        Registry(self.0.clone())
    }
}

impl<I, O> Default for Registry<I, O> {
    fn default() -> Self {
        Registry(HashMap::new())
    }
}

impl<I: Send, O> Registry<I, O> {
    fn add<F>(&mut self, name: &str, call: impl Fn(I) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<O, Fault>> + Send + 'static,
    {
        self.0.insert(name.to_owned(), Arc::new(move |input| call(input).boxed()));
    }

    pub fn find(&self, name: &str) -> Result<&Function<I, O>> {
        self.0.get(name).ok_or_else(|| {
            Code::ConfigInvalid.because(format!(
                "this program has no plugin `{name}` of that kind; use the program that registers it, or leave that one running"
            ))
        })
    }

    /// A refusal gets the code `refused`, and any other fault `failed`. A panic is a fault too.
    pub async fn call(
        &self,
        name: &str,
        input: I,
        [refused, failed]: [Code; 2],
    ) -> Result<O, CallError> {
        let function = self.find(name)?;
        let result = AssertUnwindSafe(async { function(input).await }).catch_unwind();
        let panicked = |_| Err(Fault::Unknown(format!("the plugin `{name}` panicked")));
        result.unwrap_or_else(panicked).await.map_err(|fault| match fault {
            Fault::Refused(message) => refused.because(message).into(),
            Fault::Unavailable { message, retry_after } => {
                let retry_after = retry_after.as_millis().min(u32::MAX.into()) as u64;
                Trouble::Passing { retry_after }.with(failed.because(message))
            }
            Fault::Unknown(message) => Trouble::CutOff.with(failed.because(message)),
            Fault::ContextExceeded => {
                Code::ContextExceeded.because("the prompt is over the model's window").into()
            }
        })
    }

    /// For a tool or a hook.
    pub async fn call_within(
        &self,
        name: &str,
        input: I,
        limit: crate::config::Duration,
    ) -> Result<O, CallError> {
        let call = self.call(name, input, [Code::ToolFailed; 2]);
        tokio::time::timeout(limit.into(), call).await.unwrap_or_else(|_| {
            let message = format!("the plugin `{name}` did not answer in {limit}");
            Err(Trouble::CutOff.with(Code::Timeout.because(message)))
        })
    }
}
