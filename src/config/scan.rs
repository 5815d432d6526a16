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
        self.list(root, false)
    }

    /// As `yaml_files`, which leaves these out.
    pub(super) fn test_files(&mut self, root: &Path) -> Vec<PathBuf> {
        self.list(root, true)
    }

    fn list(&mut self, root: &Path, tests: bool) -> Vec<PathBuf> {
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
            } else if (is_root || stem.is_some_and(|stem| stem.ends_with(".test") == tests))
                && seen.insert(self.real(&path).unwrap_or(path.clone()))
            {
                files.push(path);
            }
        }
        files
    }

    /// Makes `bytes` part of what tells one version of the project from another.
    pub(super) fn note(&mut self, bytes: &[u8]) {
        self.digest = Digest::of([self.digest.bytes(), bytes]);
    }

    /// With an error, the text is as much as could be made out.
    pub(super) fn read(&mut self, path: &Path) -> (Arc<Source>, Option<Diagnostic>) {
        self.exists(path);
        let (name, mut bytes) = (path.to_string_lossy().into_owned(), Vec::new());
        let unreadable = read_bytes(&self.project.join(path), &mut bytes).err();
        let (text, is_text) = match text::decode(&bytes) {
            Some(text) => (text, true),
            None => (String::from_utf8_lossy(&bytes), false),
        };
        let source = Source { name, text: text.replace("\r\n", "\n") };
        let error = match unreadable {
            Some((message, help)) => {
                Some(Location::whole_file(&source.name).error(message).help(help))
            }
            None if is_text => None,
            None => {
                let good =
                    source.text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
                let column = good.chars().rev().take_while(|c| *c != '\n').count() + 1;
                let at = source.locate(source.span_at(good.split('\n').count(), column));
                Some(at.error("this file is not UTF-8 text").help("save it as UTF-8"))
            }
        };
        for part in [&source.name, &source.text]
            .into_iter()
            .chain(error.as_ref().map(|error| &error.message))
        {
            self.note(part.as_bytes());
        }
        (Arc::new(source), error)
    }
}

fn read_bytes(path: &Path, bytes: &mut Vec<u8>) -> Result<(), (String, &'static str)> {
    let unreadable =
        |error| (format!("cannot read this file: {error}"), "check its permissions and links");
    let file = path.metadata().map_err(unreadable)?;
    if !file.is_file() {
        return Err(("this is not a regular file".into(), "name a file"));
    }
    std::fs::File::open(path)
        .and_then(|file| file.take(limits::FILE_BYTES as u64).read_to_end(bytes))
        .map_err(unreadable)?;
    limits::check_size("this file", file.len() as usize, limits::FILE_BYTES)
        .map_err(|failure| (failure.message, "split it into several files"))
}
