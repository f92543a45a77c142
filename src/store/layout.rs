//! Where things are. Decisions live in the git common directory. Whatever a worker may see or write lives in the
//! user's data folder or the pool of worktrees, so that no path given to a worker leads into the checkout.

use std::fs::File;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::lock;
use crate::error::{Context, Error, Result};
use crate::plan::id::digest;

/// Below the shortest limit on a socket's path, which is 104 bytes on macOS.
const MAX_SOCKET_PATH: usize = 100;

#[derive(Debug, Clone)]
pub struct Layout {
    pub common: PathBuf,
    /// `fanout/` in the git common directory.
    pub folder: PathBuf,
}

pub fn make_private(folder: &Path) -> Result<()> {
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .context(format_args!("make {}", folder.display()))
}

impl Layout {
    pub fn new(common: &Path) -> Self {
        Self {
            common: common.to_owned(),
            folder: common.join("fanout"),
        }
    }

    pub fn journal(&self) -> PathBuf {
        self.folder.join("journal")
    }

    /// The one thread of 0.2.0, until an engine has given it to a branch.
    pub fn lone_thread(&self) -> PathBuf {
        self.folder.join("thread.jsonl")
    }

    /// A folder for each branch's thread.
    pub fn threads(&self) -> PathBuf {
        self.folder.join("threads")
    }

    /// The engine's own logs.
    pub fn logs(&self) -> PathBuf {
        self.folder.join("logs")
    }

    pub(super) fn trusted(&self) -> PathBuf {
        self.folder.join("trusted")
    }

    /// In a folder that only the user can enter.
    pub fn socket(&self) -> Result<PathBuf> {
        let beside = self.folder.join("socket");
        if beside.as_os_str().len() <= MAX_SOCKET_PATH {
            return Ok(beside);
        }
        let user = rustix::process::getuid().as_raw();
        let folder = PathBuf::from(format!("/tmp/fanout-{user}"));
        make_private(&folder)?;
        if !folder
            .symlink_metadata()
            .is_ok_and(|found| found.is_dir() && found.uid() == user && found.mode() & 0o077 == 0)
        {
            let error = Error::refused(format!(
                "{} is not a private folder of yours",
                folder.display()
            ));
            return Err(error.hint("Remove it, or move the repository to a shorter path."));
        }
        Ok(folder.join(&digest(self.folder.as_os_str().as_encoded_bytes())[..24]))
    }

    /// Makes this process the repository's one engine until the file is closed. `None` if another is.
    pub fn lock(&self) -> Result<Option<File>> {
        make_private(&self.folder)?;
        let path = self.engine_lock();
        let file = File::options()
            .create(true)
            .append(true)
            .open(&path)
            .context(format_args!("open {}", path.display()))?;
        Ok(lock::was_granted(file.try_lock(), &path)?.then_some(file))
    }

    pub fn has_engine(&self) -> Result<bool> {
        let path = self.engine_lock();
        let file = match File::open(&path) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(false),
            opened => opened.context(format_args!("open {}", path.display()))?,
        };
        Ok(!lock::was_granted(file.try_lock_shared(), &path)?)
    }

    fn engine_lock(&self) -> PathBuf {
        self.folder.join("engine.lock")
    }
}
