//! Where things are. Decisions live in the git common directory. Whatever a worker may see or write lives in the
//! user's data folder, so that no path given to a worker leads into the checkout.

use std::fs::File;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::lock;
use crate::error::{Context, Error, Result};
use crate::plan::id::digest;
use crate::plan::task::Task;
use crate::process::Env;

/// Below the shortest limit on a socket's path, which is 104 bytes on macOS.
const MAX_SOCKET_PATH: usize = 100;

#[derive(Debug, Clone)]
pub struct Layout {
    pub common: PathBuf,
    /// `fanout/` in the git common directory.
    pub folder: PathBuf,
}

/// This repository's part of the user's data folder.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Home {
    /// The repository that it was made for. A copy of the repository gets a home of its own.
    common: PathBuf,
    pub path: PathBuf,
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

    pub fn thread(&self) -> PathBuf {
        self.folder.join("thread.jsonl")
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
            .is_ok_and(|it| it.is_dir() && it.uid() == user && it.mode() & 0o077 == 0)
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

    /// `None` until an engine has run here.
    pub fn home(&self) -> Option<Home> {
        let home: Home =
            serde_json::from_slice(&std::fs::read(self.folder.join("home.json")).ok()?).ok()?;
        (home.common == self.common).then_some(home)
    }

    pub fn make_home(&self, env: &Env) -> Result<Home> {
        if let Some(home) = self.home().filter(|home| make_private(&home.path).is_ok()) {
            return Ok(home);
        }
        let path = env
            .xdg("XDG_DATA_HOME", ".local/share")
            .join(format!("fanout/{:012x}", fastrand::u64(..1 << 48)));
        make_private(&path)
            .map_err(|error| error.hint("Set XDG_DATA_HOME to a folder that you can write."))?;
        let home = Home {
            common: self.common.clone(),
            path: path.canonicalize().unwrap_or(path),
        };
        super::replace_synced(
            &self.folder.join("home.json"),
            &serde_json::to_vec(&home).context("record the data folder")?,
        )?;
        Ok(home)
    }
}

impl Home {
    pub fn pool(&self) -> PathBuf {
        self.path.join("pool")
    }

    pub fn tasks(&self) -> PathBuf {
        self.path.join("tasks")
    }

    /// The task's packet, conversations and logs.
    pub fn task(&self, task: &Task) -> PathBuf {
        self.tasks().join(task.slug())
    }

    /// All that its pane showed of one attempt, counted from 1.
    pub fn attempt_log(&self, task: &Task, attempt: usize) -> PathBuf {
        self.task(task).join(format!("attempt-{attempt}.log"))
    }

    /// The coordinator's conversations, one folder a thread.
    pub fn threads(&self) -> PathBuf {
        self.path.join("threads")
    }
}
