//! MCP servers, over stdio and HTTP. One connection to each serves all runs, and is made anew if it dies.

use super::pipe::{self, Meter};
use super::process::Group;
use super::{Site, command, refuse};
use crate::config::{Duration, Id, McpServer};
use crate::digest::Digest;
use crate::failure::{Code, Failure, Result};
use crate::run::{CallError, McpTool, Trouble};
use crate::text::{self, excerpt};
use crate::{limits, web};
use rmcp::model::{CallToolRequestParams, ErrorCode, ProtocolVersion};
use rmcp::service::{
    ClientLifecycleMode, ClientServiceExt, RoleClient, RunningService, ServiceError,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::common::client_side_sse::FixedInterval;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use tokio::io::AsyncReadExt;

const STARTUP: Duration = Duration(60_000);

/// By the digest of their settings: a run that began before an edit keeps to the earlier ones.
#[derive(Default)]
pub struct Servers(Mutex<HashMap<Digest, Slot>>);

type Slot = Arc<tokio::sync::Mutex<Option<Arc<Connection>>>>;

struct Connection {
    service: RunningService<RoleClient, ()>,
    /// Ends the server's processes when the last call lets go.
    _process: Option<(Group, tokio::process::Child)>,
    input: Option<Meter>,
}

fn down(server: &McpServer, why: impl std::fmt::Display) -> Failure {
    Code::McpUnavailable.because(format!("the MCP server `{}` {why}", server.name))
}

fn lifecycle() -> ClientLifecycleMode {
    ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::LATEST],
        legacy_version: None,
    }
}

impl Connection {
    /// Whether the server cannot have seen a request that was made once `mark` bytes had been written.
    async fn never_got(&self, mark: u64, error: &ServiceError) -> bool {
        match (&self.input, error) {
            (Some(input), ServiceError::TransportSend(_) | ServiceError::TransportClosed) => {
                input.was_left_by(mark).await
            }
            (None, ServiceError::TransportSend(sending)) => {
                let cause = sending.error.downcast_ref::<StreamableHttpError<reqwest::Error>>();
                matches!(cause, Some(StreamableHttpError::Client(error)) if error.is_connect())
            }
            _ => false,
        }
    }
}

async fn start(server: &McpServer, site: &Site<'_>) -> Result<Connection> {
    if let Some(url) = &server.url {
        let url = web::parse(&site.secrets.reveal("url", url)?)?;
        let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
        // By default a broken stream is resumed for ever, and a dead server's call would hang.
        let mut resuming = FixedInterval::default();
        resuming.max_times = Some(3);
        config.retry_config = Arc::new(resuming);
        config.custom_headers = web::headers(&server.headers, site.secrets)?
            .iter()
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        let transport = StreamableHttpClientTransport::with_client(
            web::client(&url, site.egress())?.clone(),
            config,
        );
        let service = ().serve_with_lifecycle(transport, lifecycle()).await;
        return Ok(Connection {
            service: service
                .map_err(|error| down(server, format_args!("does not answer: {error}")))?,
            _process: None,
            input: None,
        });
    }
    let words =
        server.command.iter().chain(&server.args).map(|word| site.secrets.reveal("args", word));
    let mut command = command::prepare(&words.collect::<Result<Vec<_>>>()?, &server.env, site)?;
    let cannot_start = |error| down(server, format_args!("cannot be started: {error}"));
    let group = Group::new().map_err(cannot_start)?;
    command
        .process_group(group.id())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().map_err(cannot_start)?;
    let (Some(input), Some(output), Some(mut errors)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        unreachable!("all three are piped")
    };
    // Its first words explain a failed start. The rest is read so that it never blocks.
    let said = tokio::spawn(async move {
        let mut first = Vec::new();
        let _ = (&mut errors).take(64 << 10).read_to_end(&mut first).await;
        let _ = tokio::io::copy(&mut errors, &mut tokio::io::sink()).await;
        first
    });
    let (input, meter) = pipe::metered(input).map_err(cannot_start)?;
    let transport =
        AsyncRwTransport::new_client(output, input).with_max_line_length(2 * limits::OUTPUT_BYTES);
    match ().serve_with_lifecycle(transport, lifecycle()).await {
        Ok(service) => {
            Ok(Connection { service, _process: Some((group, child)), input: Some(meter) })
        }
        Err(error) => {
            drop(group);
            let said = String::from_utf8_lossy(&said.await.unwrap_or_default()).into_owned();
            Err(down(
                server,
                format_args!(
                    "did not start: {error}. {}",
                    text::ending(&site.secrets.scrub(&said), 1_000)
                ),
            ))
        }
    }
}

impl Servers {
    /// Also lets go of the servers that the files no longer have.
    fn slot(&self, server: &McpServer, site: &Site) -> Slot {
        let digest = |server: &McpServer| Digest::of([text::json(server)]);
        let today = site.lattice.mcp_servers.values().map(|server| digest(server));
        let wanted: Vec<_> = [digest(server)].into_iter().chain(today).collect();
        let mut slots = self.0.lock().expect("no panic holds this lock");
        slots.retain(|digest, _| wanted.contains(digest));
        slots.entry(wanted[0]).or_default().clone()
    }

    async fn connection(&self, server: &McpServer, site: &Site<'_>) -> Result<Arc<Connection>> {
        // Egress may have changed since the connection was made.
        if let Some(url) = &server.url {
            site.egress().check(&web::parse(&site.secrets.reveal("url", url)?)?)?;
        }
        let slot = self.slot(server, site);
        let connect = async {
            let mut slot = slot.lock().await;
            match slot.take().filter(|connection| !connection.service.is_transport_closed()) {
                Some(connection) => Ok(slot.insert(connection).clone()),
                None => Ok(slot.insert(Arc::new(start(server, site).await?)).clone()),
            }
        };
        // The wait for another step's start counts, or each step would wait for all before it.
        let connected = tokio::time::timeout(STARTUP.into(), connect).await;
        connected.map_err(|_| down(server, format_args!("did not start within {STARTUP}")))?
    }

    async fn discard(&self, server: &McpServer, connection: &Arc<Connection>, site: &Site<'_>) {
        self.slot(server, site).lock().await.take_if(|current| Arc::ptr_eq(current, connection));
    }

    pub async fn list(&self, server: &McpServer, site: &Site<'_>) -> Result<Vec<McpTool>> {
        let connection = self.connection(server, site).await?;
        let listed =
            tokio::time::timeout(STARTUP.into(), connection.service.list_all_tools()).await;
        let tools = match listed.unwrap_or(Err(ServiceError::Timeout { timeout: STARTUP.into() })) {
            Ok(tools) => tools,
            Err(error) => {
                self.discard(server, &connection, site).await;
                return Err(down(server, format_args!("does not list its tools: {error}")));
            }
        };
        let usable = tools.into_iter().filter_map(|tool| {
            let (hints, schema) =
                (tool.annotations.unwrap_or_default(), Value::Object((*tool.input_schema).clone()));
            limits::check_depth("", &schema).ok()?;
            Some(McpTool {
                id: Id::of_tool(&format!("{}.{}", server.name, tool.name))?.to_string(),
                description: tool.description.unwrap_or_default().into_owned(),
                parameters: schema.try_into().ok()?,
                read_only: hints.read_only_hint == Some(true),
                idempotent: hints.read_only_hint == Some(true)
                    || hints.idempotent_hint == Some(true),
            })
        });
        Ok(usable.collect())
    }

    /// `None` if the server had gone, and never got the request.
    async fn send(
        &self,
        server: &McpServer,
        request: CallToolRequestParams,
        timeout: Duration,
        site: &Site<'_>,
    ) -> Result<Option<Value>, CallError> {
        let connection = self.connection(server, site).await?;
        let mark = connection.input.as_ref().map_or(0, Meter::written);
        let answer =
            tokio::time::timeout(timeout.into(), connection.service.call_tool(request)).await;
        match answer.unwrap_or(Err(ServiceError::Timeout { timeout: timeout.into() })) {
            Ok(result) => Ok(Some(json!(result))),
            // rmcp reports an HTTP session that is lost mid-call as the server's internal error.
            Err(ServiceError::McpError(error))
                if server.url.is_none() || error.code != ErrorCode::INTERNAL_ERROR =>
            {
                Err(refuse(error.message).into())
            }
            Err(error) => {
                self.discard(server, &connection, site).await;
                if connection.never_got(mark, &error).await {
                    return Ok(None);
                }
                Err(Trouble::CutOff
                    .with(down(server, format_args!("did not answer the call: {error}"))))
            }
        }
    }

    pub(super) async fn call(
        &self,
        server: &McpServer,
        tool: &str,
        arguments: &Value,
        timeout: Duration,
        site: &Site<'_>,
    ) -> Result<String, CallError> {
        let send = || {
            let mut request = CallToolRequestParams::new(tool.to_owned())
                .with_arguments(arguments.as_object().cloned().unwrap_or_default());
            if let Some(context) = crate::traceparent::Traceparent::current() {
                request.meta.get_or_insert_default().set_traceparent(context);
            }
            self.send(server, request, timeout, site)
        };
        let result = match send().await? {
            Some(result) => result,
            None => {
                send().await?.ok_or_else(|| down(server, "does not answer: it takes no call"))?
            }
        };
        let parts = result["content"].as_array().into_iter().flatten().map(|part| {
            let text = [&part["text"], &part["resource"]["text"], &part["uri"]]
                .into_iter()
                .find_map(Value::as_str);
            text.map_or_else(
                || {
                    format!(
                        "[{} content, which is not passed on]",
                        excerpt(part["type"].as_str().unwrap_or("other"), 20)
                    )
                },
                str::to_owned,
            )
        });
        let text = match parts.collect::<Vec<_>>().join("\n") {
            text if text.is_empty() && !result["structuredContent"].is_null() => {
                result["structuredContent"].to_string()
            }
            text => text,
        };
        if result["isError"] == true { Err(refuse(text).into()) } else { Ok(text) }
    }
}
