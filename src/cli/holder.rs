//! The process that holds the store, and serves the others over a socket beside it.

use super::folder::Folder;
use crate::api;
use crate::engine::{DaemonOptions, Engine, Options};
use anyhow::{Context, Result};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use tokio::net::UnixListener;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

pub const SHARED_SOCKET: &str = "socket";

pub struct Holder {
    pub engine: Engine,
    /// Notified when a daemon asks for the store.
    pub release: Arc<Notify>,
    held: Mutex<Vec<(PathBuf, AbortHandle)>>,
    lock: Mutex<Option<File>>,
}

impl Holder {
    pub fn open(folder: &Folder, lock: File, daemon: Option<DaemonOptions>) -> Result<Holder> {
        let engine = Engine::open(Options {
            project: folder.project.clone(),
            data: folder.data.clone(),
            plugins: folder.plugins.clone(),
            daemon,
        })?;
        for token in std::env::var("LATTICE_TOKEN")
            .into_iter()
            .chain(fs::read_to_string(folder.data.join("token")))
        {
            engine.secrets().protect(token.trim());
        }
        Ok(Holder {
            engine,
            release: Arc::default(),
            held: Mutex::default(),
            lock: Mutex::new(Some(lock)),
        })
    }

    pub fn listen(&self, socket: PathBuf) -> Result<()> {
        // Left by a holder that was killed.
        let _ = fs::remove_file(&socket);
        let listener = UnixListener::bind(&socket)
            .with_context(|| format!("cannot listen on {}", socket.display()))?;
        fs::set_permissions(&socket, Permissions::from_mode(0o600))?;
        let server = tokio::spawn(
            axum::serve(listener, api::local(self.engine.clone(), self.release.clone()))
                .into_future(),
        );
        self.held.lock().expect("no panic holds this lock").push((socket, server.abort_handle()));
        Ok(())
    }

    /// Whoever was being served takes the store next.
    pub async fn close(&self) {
        for (socket, server) in self.held.lock().expect("no panic holds this lock").drain(..) {
            server.abort();
            let _ = fs::remove_file(socket);
        }
        self.engine.close().await;
        self.lock.lock().expect("no panic holds this lock").take();
    }
}
