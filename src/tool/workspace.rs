//! Where an agent's file tools and shell may read and write.

use super::{Site, refuse};
use crate::config::Cwd;
use crate::failure::Result;
use crate::text::excerpt;
use cap_std::fs::Dir;
use rustix::fs::{Mode, OFlags};
use std::path::{Component, Path, PathBuf};

/// All of its paths are real: they hold no links.
pub(super) struct Workspace {
    /// Where relative paths start.
    pub base: PathBuf,
    /// Nothing outside this is reached.
    pub root: PathBuf,
    /// It is the default one, which is empty until the first write makes it.
    pub is_usual: bool,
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

/// `path` with its links resolved, those that lead to nothing yet too. A circle of links is left as it is.
pub(super) fn real(path: &Path) -> PathBuf {
    fn follow(resolved: &mut PathBuf, path: &Path, links_left: &mut u8) {
        for part in path.components() {
            if part == Component::ParentDir {
                resolved.pop();
                continue;
            }
            resolved.push(part);
            if let Some(target) = resolved.read_link().ok().filter(|_| *links_left > 0) {
                *links_left -= 1;
                resolved.pop();
                follow(resolved, &target, links_left);
            }
        }
    }
    let mut resolved = PathBuf::new();
    follow(&mut resolved, &std::path::absolute(path).unwrap_or(path.into()), &mut 40);
    resolved.components().collect()
}

/// `folder` and the links in it, since what they lead to is loaded too.
fn with_links(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    let walk = walkdir::WalkDir::new(&folder).follow_links(true).min_depth(1).into_iter();
    let visible = walk.filter_entry(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    let links = visible.filter_map(|entry| match entry {
        Ok(entry) => entry.path_is_symlink().then(|| entry.into_path()),
        Err(error) => error.path().map(Path::to_owned),
    });
    links.chain([folder])
}

impl Workspace {
    pub fn new(cwd: Option<&Cwd>, site: &Site) -> Workspace {
        let base = real(&site.project.join(match cwd {
            None => Cwd::USUAL,
            Some(Cwd::Folder(folder)) => folder,
            Some(Cwd::Anywhere) => "",
        }));
        let root = if matches!(cwd, Some(Cwd::Anywhere)) { "/".into() } else { base.clone() };
        let hidden = [site.data, &site.project.join(".lattice")].map(real).into();
        let folders = ["workflows", "methods"].map(|name| site.project.join(name));
        let config = folders.into_iter().flat_map(with_links).chain(site.lattice.sources.clone());
        let mut fixed: Vec<_> = config.map(|path| real(&path)).collect();
        fixed.sort();
        fixed.dedup_by(|inner, outer| inner.starts_with(outer));
        let is_usual = base == real(&site.project.join(Cwd::USUAL));
        Workspace { base, root, is_usual, hidden, fixed }
    }

    pub fn is_hidden(&self, real: &Path) -> bool {
        // /proc would show this process's environment and its open store.
        self.hidden.iter().any(|hidden| real.starts_with(hidden)) || real.starts_with("/proc")
    }

    /// The path within `root`. Refuses in the same words whether or not it exists.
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

    /// Opens a folder that `resolve` gave, and for a write makes it. No link is followed, so one that
    /// a shell swaps in after `resolve` leads nowhere.
    pub fn open(&self, inside: &Path, access: Access) -> std::io::Result<Dir> {
        if access == Access::Write {
            std::fs::create_dir_all(&self.root)?;
        }
        let mut dir = Dir::open_ambient_dir(&self.root, cap_std::ambient_authority())?;
        for name in inside.iter().filter(|name| *name != ".") {
            if access == Access::Write {
                dir.create_dir_all(name)?;
            }
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            dir = rustix::fs::openat(&dir, name, flags, Mode::empty())?.into();
        }
        Ok(dir)
    }

    /// A path within `root`, as the agent would write it.
    pub fn show(&self, inside: &Path) -> String {
        let full: PathBuf = self.root.join(inside).components().collect();
        full.strip_prefix(&self.base).unwrap_or(&full).to_string_lossy().into_owned()
    }
}
