//! The daemon's start and stop.

use super::args::Serve;
use super::client;
use super::folder::Folder;
use super::holder::{Holder, SHARED_SOCKET};
use super::signals::Signals;
use crate::api::{self, Guard, nats::Front};
use crate::engine::DaemonOptions;
use crate::failure::Code;
use anyhow::{Context, Result, bail};
use axum::serve::ListenerExt;
use futures_util::FutureExt;
use std::fs::File;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::net::{TcpListener, TcpSocket};

const DRAIN: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(20);

pub async fn serve(mut folder: Folder, args: Serve) -> Result<()> {
    folder.prepare()?;
    let _daemon_lock = lock_daemon(&folder).await?;
    let listener = bind(args.listen).with_context(|| {
        format!("cannot listen on {}; choose another address with --listen", args.listen)
    })?;
    super::open::announce(&folder, listener.local_addr()?)?;
    let token = folder.token()?;
    let has_nats = !args.nats.servers.is_empty();
    let options = DaemonOptions {
        retain: args.retain,
        prefix: args.prefix.to_string(),
        has_nats,
        is_cluster: args.nats.cluster,
    };
    let holder = Holder::open(&folder, take_store(&folder).await?, Some(options))?;
    let engine = &holder.engine;
    let nats = if has_nats { Some(Front::connect(engine.clone(), args.nats).await?) } else { None };

    let mut signals = Signals::new()?;
    engine.start().await?;
    holder.listen(folder.socket(SHARED_SOCKET)?)?;
    let address = listener.local_addr()?;
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::spawn(
        axum::serve(
            listener,
            api::public(engine.clone(), Guard::new(&token, address.ip(), args.allow_host)),
        )
        .into_future(),
    );
    tracing::info!("listening on http://{address}");

    let until_stopped = async {
        signals.next().await;
        tracing::info!(
            "stopping; {} calls in flight have {DRAIN:?} to finish",
            engine.calls_in_flight()
        );
        tokio::select! {
            _ = tokio::time::timeout(DRAIN, engine.drain()) => {}
            () = signals.next() => {}
        }
    };
    let outcome = match &nats {
        None => until_stopped.map(Ok).await,
        Some(nats) => tokio::select! {
                    () = until_stopped => nats.flush().map(Ok).await,
                    refusal = nats.serve() => Err(refusal),
        refusal = engine.expelled() => Err(refusal),
                },
    };
    holder.close().await;
    // Lets the last answers reach those who were waiting.
    tokio::time::sleep(PAUSE).await;
    outcome
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

pub async fn lock_daemon(folder: &Folder) -> Result<File> {
    // A command that looks for a daemon holds this lock for an instant.
    for _ in 0..25 {
        if let Some(lock) = folder.lock_daemon()? {
            return Ok(lock);
        }
        tokio::time::sleep(PAUSE).await;
    }
    bail!(Code::Conflict.because(format!(
        "a daemon is already serving {}; stop it, or use another --data",
        folder.data.display()
    )))
}

/// A command that holds the store hands it over once its calls in flight are in.
pub async fn take_store(folder: &Folder) -> Result<File> {
    let mut asked = false;
    loop {
        if let Some(lock) = folder.lock_store()? {
            return Ok(lock);
        }
        let request =
            client::over(&folder.socket(SHARED_SOCKET)?)?.post(client::url(&["local", "release"]));
        if !asked && request.timeout(Duration::from_secs(5)).send().await.is_ok() {
            asked = true;
            tracing::info!("waiting for a command to hand over the store");
        }
        tokio::time::sleep(PAUSE).await;
    }
}
