//! Gives the store out whole, and takes another in place of an empty one.

use super::{Core, Engine, report};
use crate::failure::{Code, Failure, Result};
use crate::journal::{Export, Journal};
use futures_util::{Stream, stream};
use std::fs::rename;
use std::path::{Path, PathBuf};

fn cannot(error: impl std::fmt::Display) -> Failure {
    Code::StoreFailed.because(format!("the imported store cannot be put in place: {error}"))
}

impl Engine {
    /// The lines of an export, with all that has been acknowledged by now.
    pub async fn export(&self) -> Result<impl Stream<Item = Result<String>> + use<>> {
        self.transact(|_| Ok(())).await?;
        let export = Export::of(self.lock().journal.pages.store()?);
        Ok(stream::try_unfold((self.clone(), export), async |(engine, mut export)| {
            let store = engine.lock().journal.pages.store()?.clone();
            let read = tokio::task::spawn_blocking(move || (export.more(&store), export));
            let (lines, export) = read.await.map_err(|_| super::leaving())?;
            Ok(lines?.map(|lines| (lines, (engine, export))))
        }))
    }

    /// Where to unpack an import: on the store's file system, and cleared at the next start.
    pub fn room_for_import(&self) -> Result<PathBuf> {
        self.lock().journal.check_empty().map(|()| self.0.options.scratch())
    }

    /// Puts the store in `folder/store` in place of this one. A crash leaves either that or an empty one.
    pub async fn import(&self, folder: &Path) -> Result<()> {
        self.locally(|core| core.adopt_store(folder)).await?;
        for bell in [&self.0.has_chore, &self.0.has_unsent, &self.0.has_tick] {
            bell.notify_one();
        }
        Ok(())
    }
}

impl Core {
    /// All under the lock, so that no run starts between the check and the change.
    fn adopt_store(&mut self, folder: &Path) -> Result<()> {
        self.journal.check_empty()?;
        let engine = self.engine();
        let (place, new, old) =
            (engine.0.options.store(), folder.join("store"), folder.join("old"));
        // The streams know this daemon by its store's id.
        let id: Option<String> = self.journal.meta("id")?.filter(|_| engine.has_nats());
        rename(&place, &old).map_err(cannot)?;
        let opened = rename(&new, &place)
            .map_err(cannot)
            .and_then(|()| Journal::open(&place).inspect_err(|_| drop(rename(&place, &new))));
        self.journal = opened.inspect_err(|_| drop(rename(&old, &place)))?;
        id.iter().try_for_each(|id| self.journal.set_meta("id", id))?;
        if engine.is_daemon() {
            report(self.recover());
        }
        Ok(())
    }
}
