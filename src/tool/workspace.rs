//! Where an agent's file tools and shell may read and write.

use super::{Site, refuse};
use crate::config::Cwd;
use crate::failure::Result;
use crate::text::excerpt;
use cap_std::fs::Dir;
use std::path::{Component, Path, PathBuf};

/// All of its paths are real: they hold no links.
pub(super) struct Workspace {
    /// Where relative paths start.
    pub base: PathBuf,
    /// Nothing outside this is reached.
    pub root: PathBuf,
    /// Never reached, even inside `root`.
    pub hidden: Vec<PathBuf>,
    /// Never written: an agent must not rewrite its own rules.
    pub fixed: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Write,
}

/// `path` with its links resolved, as far as it exists.
fn real(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    resolved
}

impl Workspace {
    pub fn new(cwd: Option<&Cwd>, site: &Site) -> Workspace {
        let base = real(&site.project.join(match cwd {
            None => "workspace",
            Some(Cwd::Folder(folder)) => folder,
            Some(Cwd::Anywhere) => "",
        }));
        let root = if matches!(cwd, Some(Cwd::Anywhere)) { "/".into() } else { base.clone() };
        let hidden = [site.data, &site.project.join(".lattice")].map(real).into();
        let config = ["workflows", "methods"]
            .into_iter()
            .map(Path::new)
            .chain(site.lattice.sources.iter().map(PathBuf::as_path));
        let mut fixed: Vec<_> = config.map(|path| real(&site.project.join(path))).collect();
        fixed.sort();
        fixed.dedup_by(|inner, outer| inner.starts_with(outer));
        Workspace { base, root, hidden, fixed }
    }

    pub fn is_hidden(&self, real: &Path) -> bool {
        // /proc would show this process's environment and its open store.
        self.hidden.iter().any(|hidden| real.starts_with(hidden)) || real.starts_with("/proc")
    }

    /// The path within [`Workspace::open`]. Refuses in the same words whether or not it exists.
    pub fn resolve(&self, written: &str, access: Access) -> Result<PathBuf> {
        let (path, shown) = (real(&self.base.join(written)), excerpt(written, 200));
        match path.strip_prefix(&self.root) {
            Err(_) => Err(refuse(format!("`{shown}` is outside the workspace"))),
            _ if self.is_hidden(&path) => {
                Err(refuse(format!("`{shown}` is Lattice's own, and no tool reaches it")))
            }
            _ if access == Access::Write
                && self.fixed.iter().any(|fixed| path.starts_with(fixed)) =>
            {
                Err(refuse(format!(
                    "`{shown}` is among the project's workflows and methods, which no tool writes"
                )))
            }
            Ok(inside) => Ok(Path::new(".").join(inside)),
        }
    }

    /// Work through this stays inside, even if a link is swapped in after `resolve`. The workspace
    /// is made on the first write.
    pub fn open(&self, access: Access) -> std::io::Result<Dir> {
        if access == Access::Write {
            std::fs::create_dir_all(&self.root)?;
        }
        Dir::open_ambient_dir(&self.root, cap_std::ambient_authority())
    }

    /// A path within [`Workspace::open`], as the agent would write it.
    pub fn show(&self, inside: &Path) -> String {
        let full: PathBuf = self.root.join(inside).components().collect();
        full.strip_prefix(&self.base).unwrap_or(&full).to_string_lossy().into_owned()
    }
}
