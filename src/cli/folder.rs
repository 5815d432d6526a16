//! The project folder, and the data folder with its locks, socket and token.

use crate::failure::Code;
use anyhow::{Context, Result, bail};
use std::fs::{self, File, Permissions, TryLockError};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub struct Folder {
    pub project: PathBuf,
    pub data: PathBuf,
    /// For the engine, if this process comes to hold the store.
    pub plugins: crate::Plugins,
    opened: OnceLock<File>,
}

impl Folder {
    pub fn new(project: &Path, data: Option<&Path>) -> Result<Folder> {
        if !project.is_dir() {
            bail!(
                Code::BadRequest
                    .because(format!("the project folder {} does not exist", project.display()))
            );
        }
        // Links are not resolved: one of them may be swapped while the daemon runs.
        let project = std::path::absolute(project)?;
        let data = data.map_or(Ok(project.join(".lattice")), std::path::absolute)?;
        Ok(Folder { project, data, plugins: Default::default(), opened: OnceLock::new() })
    }

    pub fn expect_workflows(&self) -> Result<()> {
        if !self.project.join("workflows").is_dir() {
            let message = format!(
                "there is no workflows/ folder in {}; start one with `lattice init`, or name the project with -C",
                self.project.display()
            );
            bail!(Code::ConfigInvalid.because(message));
        }
        Ok(())
    }

    /// A folder that holds other things is not ours to close off.
    pub fn prepare(&mut self) -> Result<()> {
        let prepare = || {
            fs::create_dir_all(&self.data)?;
            if self.data.ends_with(".lattice") || self.data.read_dir()?.next().is_none() {
                fs::set_permissions(&self.data, Permissions::from_mode(0o700))?;
                if !self.data.join(".gitignore").exists() {
                    fs::write(self.data.join(".gitignore"), "*\n")?;
                }
            }
            self.data.canonicalize()
        };
        self.data = prepare()
            .with_context(|| format!("cannot set up the data folder {}", self.data.display()))?;
        Ok(())
    }

    /// `None` if another process has the lock. It is released when the file is dropped.
    fn try_lock(
        &self,
        name: &str,
        lock: fn(&File) -> Result<(), TryLockError>,
    ) -> Result<Option<File>> {
        let path = self.data.join(name);
        let file = File::options()
            .create(true)
            .append(true)
            .open(&path)
            .with_context(|| format!("cannot open {}", path.display()))?;
        match lock(&file) {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock {}", path.display()))
            }
        }
    }

    pub fn lock_store(&self) -> Result<Option<File>> {
        self.try_lock("store.lock", File::try_lock)
    }

    /// Held by a daemon from before it has the store, so that no command takes the store meanwhile.
    pub fn lock_daemon(&self) -> Result<Option<File>> {
        self.try_lock("daemon.lock", File::try_lock)
    }

    pub fn has_daemon(&self) -> Result<bool> {
        Ok(self.try_lock("daemon.lock", File::try_lock_shared)?.is_none())
    }

    /// A socket's path holds about 100 bytes, so a longer one goes through an open folder.
    pub fn socket(&self, name: &str) -> Result<PathBuf> {
        let path = self.data.join(name);
        if path.as_os_str().len() < 100 {
            return Ok(path);
        }
        let folder = File::open(&self.data)?;
        Ok(format!("/proc/self/fd/{}/{name}", self.opened.get_or_init(|| folder).as_raw_fd())
            .into())
    }

    /// `LATTICE_TOKEN`, or else the one that the first start made.
    pub fn token(&self) -> Result<String> {
        let path = self.data.join("token");
        let given = std::env::var("LATTICE_TOKEN").into_iter().chain(fs::read_to_string(&path));
        if let Some(token) =
            given.map(|token| token.trim().to_owned()).find(|token| !token.is_empty())
        {
            return Ok(token);
        }
        let token = [(); 2].map(|()| uuid::Uuid::new_v4().simple().to_string()).concat();
        let mut file = tempfile::NamedTempFile::new_in(&self.data)?;
        file.write_all(token.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(&path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(token)
    }
}
