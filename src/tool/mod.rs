//! Commands, tools and hooks: all that a run asks of the outside world besides models and memory.

mod command;
mod fetch;
mod files;
mod hook;
mod http;
mod mcp;
mod pipe;
mod process;
mod sandbox;
mod search;
mod shell;
mod workspace;

pub use files::replace_once;
pub use hook::screen;
pub use mcp::Servers;
pub use sandbox::is_available as can_confine;

use crate::config::{
    Agent, Builtin, Egress, Env, Http, Id, Lattice, McpServer, Secrets, Tool, WebSearch,
    with_credentials,
};
use crate::failure::{Code, Failure, Result};
use crate::run::{CallError, Caller};
use crate::text::shortened;
use serde_json::Value;
use std::path::Path;
use workspace::Workspace;

/// A built-in tool's result is cut to this, so that one call cannot fill a model's window.
const RESULT_BYTES: usize = 64 << 10;
/// What a tool may fill, so that its own notes are not cut.
const ROOM: usize = RESULT_BYTES - 200;

/// Where a call is made, with today's files for its credentials and its policy.
pub struct Site<'a> {
    pub project: &'a Path,
    pub data: &'a Path,
    pub scratch: &'a Path,
    pub lattice: &'a Lattice,
    pub secrets: &'a std::sync::Arc<Secrets>,
    pub servers: &'a Servers,
    pub plugins: &'a crate::Plugins,
}

fn refuse(message: impl Into<String>) -> Failure {
    Code::ToolFailed.because(message)
}

/// An argument that the tool's schema has as a string.
pub fn text_of<'a>(arguments: &'a Value, name: &str) -> &'a str {
    arguments[name].as_str().unwrap_or_default()
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(refuse(error.to_string())))
}

impl Site<'_> {
    pub fn egress(&self) -> &Egress {
        &self.lattice.policy.egress
    }

    pub async fn run_agent(
        &self,
        agent: &Id,
        line: &[String],
        stdin: &str,
        env: &Env,
        caller: &Caller,
    ) -> Result<String, CallError> {
        let env = with_credentials(env, self.lattice.agents.get(agent).map(|today| &today.env));
        command::call(line, stdin, &env, caller, self).await
    }

    pub async fn call_declared(
        &self,
        tool: &Tool,
        line: Option<&[String]>,
        arguments: &Value,
        caller: &Caller,
    ) -> Result<String, CallError> {
        if let Some(name) = &tool.plugin {
            let request = crate::ToolRequest {
                tool: tool.id.to_string(),
                arguments: arguments.clone(),
                run: caller.run.to_string(),
                idempotency_key: caller.key.to_string(),
                traceparent: crate::traceparent::Traceparent::current(),
            };
            return self.plugins.tools.call_within(name, request, caller.timeout).await;
        }
        let today = self.lattice.tools.get(&tool.id);
        let Some(own) = &tool.http else {
            let env = with_credentials(&tool.env, today.map(|today| &today.env));
            return command::call(
                line.unwrap_or_default(),
                &arguments.to_string(),
                &env,
                caller,
                self,
            )
            .await;
        };
        // Today's credentials are only for the address that they were given with.
        let today =
            today.and_then(|today| today.http.as_ref()).filter(|today| today.url == own.url);
        let address = Http {
            headers: with_credentials(&own.headers, today.map(|today| &today.headers)),
            ..own.clone()
        };
        http::call(&address, arguments, caller.key, caller.timeout, self).await
    }

    fn with_credentials(&self, own: &McpServer) -> McpServer {
        let today = self
            .lattice
            .mcp_servers
            .get(&own.name)
            .filter(|today| (&today.url, &today.command) == (&own.url, &own.command));
        let mut server = own.clone();
        server.env = with_credentials(&own.env, today.map(|today| &today.env));
        server.headers = with_credentials(&own.headers, today.map(|today| &today.headers));
        server
    }

    pub async fn list_tools(&self, server: &McpServer) -> Result<Vec<crate::run::McpTool>> {
        self.servers.list(&self.with_credentials(server), self).await
    }

    pub async fn call_listed(
        &self,
        server: &McpServer,
        tool: &str,
        arguments: &Value,
        caller: &Caller,
    ) -> Result<String, CallError> {
        self.servers
            .call(&self.with_credentials(server), tool, arguments, caller.timeout, self)
            .await
    }

    pub async fn call_builtin(
        &self,
        tool: Builtin,
        arguments: &Value,
        agent: &Agent,
        search: Option<&WebSearch>,
        caller: &Caller,
    ) -> Result<String, CallError> {
        let text = match tool {
            Builtin::Shell => {
                shell::call(text_of(arguments, "command"), agent, caller.timeout, self).await?
            }
            Builtin::HttpFetch => {
                fetch::call(text_of(arguments, "url"), caller.timeout, self.egress()).await?
            }
            Builtin::WebSearch => {
                search::call(text_of(arguments, "query"), search, caller.timeout, self).await?
            }
            _ => {
                let (workspace, arguments) =
                    (Workspace::new(agent.cwd.as_ref(), self), arguments.clone());
                let secrets = self.secrets.clone();
                blocking(move || files::call(tool, &arguments, &workspace, &secrets)).await?
            }
        };
        // Scrubbed first, so that the cut cannot split a secret.
        Ok(shortened(&self.secrets.scrub(&text), RESULT_BYTES).into_owned())
    }
}
