//! Finds and reads the project's files, and remembers what it touched.

use super::diagnostic::{Diagnostic, Location, Source};
use crate::digest::Digest;
use crate::{limits, text};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use walkdir::WalkDir;

/// Changes when a path is written, replaced or removed.
pub(super) type Stamp = Option<(u64, u64, i64, i64)>;

pub(super) fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

/// One pass over the project folder. Paths are relative to it.
#[derive(Default)]
pub struct Scan {
    pub(super) project: PathBuf,
    /// Every path that was looked at, present or not, as it was then.
    pub(super) touched: BTreeMap<PathBuf, Stamp>,
    /// The folders that were listed.
    pub(super) folders: BTreeSet<PathBuf>,
    /// Covers the name and text of everything that was read.
    pub(super) digest: Digest,
}

impl Scan {
    pub(super) fn new(project: &Path) -> Scan {
        Scan { project: project.to_owned(), ..Scan::default() }
    }

    pub(super) fn exists(&mut self, path: &Path) -> bool {
        self.touched
            .entry(path.to_owned())
            .or_insert_with(|| stamp(&self.project.join(path)))
            .is_some()
    }

    /// Whether nothing that was touched has changed since.
    pub fn is_current(&self) -> bool {
        !self.touched.is_empty()
            && self.touched.iter().all(|(path, then)| stamp(&self.project.join(path)) == *then)
    }

    pub(super) fn filled_files(&self) -> HashSet<PathBuf> {
        let filled = self.touched.iter().filter(|(path, stamp)| {
            stamp.is_some_and(|(_, size, ..)| size > 0) && !self.folders.contains(*path)
        });
        filled.map(|(path, _)| path.clone()).collect()
    }

    pub(super) fn real(&self, path: &Path) -> Option<PathBuf> {
        self.project.join(path).canonicalize().ok()
    }

    /// The YAML files at any depth of `root`, or `root` itself if it is a file. A file that is
    /// reached by two links counts once.
    pub(super) fn yaml_files(&mut self, root: &Path) -> Vec<PathBuf> {
        if !self.exists(root) {
            return Vec::new();
        }
        let (mut files, mut seen) = (Vec::new(), HashSet::new());
        let project = self.project.clone();
        let walk = WalkDir::new(project.join(root)).follow_links(true).sort_by_file_name();
        let visible = walk.into_iter().filter_entry(|entry| {
            entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with(['.', '#', '~'])
        });
        for entry in visible {
            let (full, is_folder, is_root) = match &entry {
                Ok(entry) => (entry.path(), entry.file_type().is_dir(), entry.depth() == 0),
                // A dangling link: reading it gives the error, if it is named as YAML.
                Err(error) => (error.path().unwrap_or(&project), false, false),
            };
            let path = full.strip_prefix(&project).unwrap_or(full).to_owned();
            let name = path.to_string_lossy().to_lowercase();
            let stem = name.strip_suffix(".yaml").or(name.strip_suffix(".yml"));
            if is_folder {
                self.exists(&path);
                self.folders.insert(path);
            } else if (is_root || stem.is_some_and(|stem| !stem.ends_with(".test")))
                && seen.insert(self.real(&path).unwrap_or(path.clone()))
            {
                files.push(path);
            }
        }
        files
    }

    pub(super) fn read(&mut self, path: &Path) -> Result<Arc<Source>, Box<Diagnostic>> {
        self.exists(path);
        let name = path.to_string_lossy().into_owned();
        let text = read_text(&self.project.join(path));
        let (Ok(content) | Err((content, _))) = &text;
        self.digest = Digest::of([self.digest.bytes(), name.as_bytes(), content.as_bytes()]);
        match text {
            Ok(text) => Ok(Arc::new(Source { name, text })),
            Err((message, help)) => {
                Err(Box::new(Location::whole_file(&name).error(message).help(help)))
            }
        }
    }
}

fn read_text(path: &Path) -> Result<String, (String, &'static str)> {
    let unreadable =
        |error| (format!("cannot read this file: {error}"), "check its permissions and links");
    let file = path.metadata().map_err(unreadable)?;
    if !file.is_file() {
        return Err(("this is not a regular file".into(), "name a file"));
    }
    limits::check_size("this file", file.len() as usize, limits::FILE_BYTES)
        .map_err(|failure| (failure.message, "split it into several files"))?;
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|mut file| file.read_to_end(&mut bytes))
        .map_err(unreadable)?;
    let text =
        text::decode(&bytes).ok_or(("this file is not UTF-8 text".into(), "save it as UTF-8"))?;
    Ok(text.replace("\r\n", "\n"))
}
