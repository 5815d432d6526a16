//! `lattice mcp`: each workflow as an MCP tool, over standard input and output.
//!
//! Each call is a client of its own, as a command is. So an idle server holds no store.

mod call;
mod tools;

use super::Exit;
use super::client::{Client, Stay, url};
use super::folder::Folder;
use super::remote::Server;
use super::signals::Signals;
use anyhow::{Context, Result};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, InitializeResult, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;
use std::sync::{Arc, Mutex};
use tokio::sync::{oneshot, watch};

#[derive(Clone)]
struct Front(Arc<Shared>);

struct Shared {
    folder: Folder,
    server: Option<Server>,
    /// How many clients are in use or leaving.
    busy: watch::Sender<usize>,
    /// Those whose call is over. One may hold the store for calls that are not.
    idle: Mutex<(usize, Vec<Client>)>,
    stopping: watch::Sender<bool>,
}

pub async fn serve(folder: Folder, server: Option<Server>) -> Result<Exit> {
    if server.is_none() {
        folder.expect_workflows()?;
    }
    let (busy, idle, stopping) = Default::default();
    let front = Front(Arc::new(Shared { folder, server, busy, idle, stopping }));
    let mut signals = Signals::new()?;
    let served = async {
        match front.clone().serve((tokio::io::stdin(), tokio::io::stdout())).await {
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            running => {
                Ok(running.context("the client does not speak MCP")?.waiting().await.map(drop)?)
            }
        }
    };
    let outcome: Result<()> = tokio::select! {
        outcome = served => outcome,
        () = signals.next() => Ok(()),
    };
    front.0.stopping.send_replace(true);
    let mut busy = front.0.busy.subscribe();
    tokio::select! {
        _ = busy.wait_for(|busy| *busy == 0) => {}
        () = signals.next() => {}
    }
    outcome.map(|()| Exit::Done)
}

impl Front {
    fn enter(&self, stay: Stay) -> Result<Client, ErrorData> {
        let Shared { folder, server, busy, idle, .. } = &*self.0;
        let mut own = Folder::new(&folder.project, Some(&folder.data)).map_err(internal)?;
        own.plugins = folder.plugins.clone();
        let client = Client::new(own, server.clone(), stay).map_err(internal)?;
        busy.send_modify(|busy| *busy += 1);
        idle.lock().expect("no panic holds this lock").0 += 1;
        Ok(client)
    }

    /// The last one out lets go of the store.
    async fn leave(&self, client: Client) {
        let leaving = {
            let (in_use, idle) = &mut *self.0.idle.lock().expect("no panic holds this lock");
            idle.push(client);
            *in_use -= 1;
            if *in_use == 0 { std::mem::take(idle) } else { Vec::new() }
        };
        for mut client in leaving {
            client.leave(std::future::pending::<()>()).await;
        }
        self.0.busy.send_modify(|busy| *busy -= 1);
    }

    async fn stopping(&self) {
        let _ = self.0.stopping.subscribe().wait_for(|stopping| *stopping).await;
    }
}

fn internal(error: anyhow::Error) -> ErrorData {
    ErrorData::internal_error(format!("{error:#}"), None)
}

async fn workflows(client: &mut Client) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(client.get(url(&["v1", "lattice"])).await?["workflows"].take())?)
}

impl ServerHandler for Front {
    fn get_info(&self) -> InitializeResult {
        InitializeResult::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("lattice", env!("CARGO_PKG_VERSION")))
            .with_instructions(tools::INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let mut client = self.enter(Stay::Serving)?;
        let found = workflows(&mut client).await;
        self.leave(client).await;
        Ok(ListToolsResult::with_all_items(tools::list(&found.map_err(internal)?)))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (front, mut client) = (self.clone(), self.enter(Stay::Serving)?);
        let (answer, answered) = oneshot::channel();
        // On its own, since it stays after the answer for the runs that this one causes.
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = front.stopping() => {}
                () = call::perform(&mut client, request, &context, answer) => {}
            }
            front.leave(client).await;
        });
        let stopped = |_| Err(ErrorData::internal_error("the server is stopping", None));
        answered.await.unwrap_or_else(stopped).map(Into::into)
    }
}
