//! Signals that something the last scan touched may have changed. It never says what.

use super::scan::Scan;
use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub struct Watcher {
    inner: RecommendedWatcher,
    interest: Arc<Mutex<Interest>>,
    watched: HashSet<PathBuf>,
}

/// Real paths. Commands write in the project folder, so there only certain names matter.
#[derive(Default)]
struct Interest {
    folders: HashSet<PathBuf>,
    names: HashSet<PathBuf>,
}

impl Interest {
    /// Adds `path`, each link on the way to it, and the first part of it that is missing.
    fn trace(&mut self, path: &Path) {
        for part in path.ancestors() {
            let link = part.read_link();
            if part != path && link.is_err() && part.exists() {
                continue;
            }
            let Some((Ok(folder), name)) =
                part.parent().map(Path::canonicalize).zip(part.file_name())
            else {
                continue;
            };
            if self.names.insert(folder.join(name))
                && let Ok(target) = link
            {
                self.trace(&folder.join(target));
            }
        }
    }

    fn covers(&self, path: &Path) -> bool {
        self.names.contains(path)
            || path.parent().is_some_and(|folder| self.folders.contains(folder))
    }
}

impl Watcher {
    pub fn new(signal: impl Fn() + Send + 'static) -> notify::Result<Watcher> {
        let interest = Arc::new(Mutex::new(Interest::default()));
        let shared = interest.clone();
        let handler = move |event: notify::Result<Event>| {
            let interest = shared.lock().expect("no panic holds this lock");
            // An error or an overflow hides what happened, so it counts as a change.
            if event.is_ok_and(|event| {
                !event.need_rescan() && !event.paths.iter().any(|path| interest.covers(path))
            }) {
                return;
            }
            signal();
        };
        let inner = RecommendedWatcher::new(
            handler,
            Config::default().with_event_kinds(EventKindMask::CORE),
        )?;
        Ok(Watcher { inner, interest, watched: HashSet::new() })
    }

    /// Watches what `scan` touched. False if that changed before the watches were in place.
    pub fn follow(&mut self, scan: &Scan) -> bool {
        let mut interest = Interest::default();
        interest.folders.extend(scan.folders.iter().filter_map(|folder| scan.real(folder)));
        scan.touched.keys().for_each(|path| interest.trace(&scan.project.join(path)));
        let parents = interest.names.iter().filter_map(|name| name.parent());
        let wanted: HashSet<_> =
            parents.map(Path::to_owned).chain(interest.folders.iter().cloned()).collect();
        *self.interest.lock().expect("no panic holds this lock") = interest;
        for folder in self.watched.difference(&wanted) {
            // The watch of a deleted folder is gone already.
            let _ = self.inner.unwatch(folder);
        }
        // All of them anew, since a folder may have been replaced under its old name.
        for folder in &wanted {
            if let Err(error) = self.inner.watch(folder, RecursiveMode::NonRecursive) {
                tracing::warn!("cannot watch {} for changes: {error}", folder.display());
            }
        }
        self.watched = wanted;
        scan.is_current()
    }
}
