//! A repository's part of the user's data folder. It follows a repository that moves, and a copy gets one of its own.
//!
//! Its worktrees may be elsewhere, and their place is chosen anew whenever an engine starts.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::layout::{Layout, make_private};
use crate::error::{Context, Result};
use crate::plan::task::Task;
use crate::process::Env;

/// In the user's home. Some tools ignore or refuse whatever lies below a folder whose name starts with a dot.
const USUAL_WORKTREES: &str = "fanout-worktrees";
const RECORD_FILE: &str = "home.json";
/// In a home that has followed a move: the git directory that has it now. Copies made earlier then know it isn't theirs.
const OWNER_FILE: &str = "owner";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Home {
    /// Where the repository was when an engine last ran.
    common: PathBuf,
    /// Of that folder. Older records have none.
    #[serde(default)]
    identity: Option<FolderIdentity>,
    pub path: PathBuf,
    /// Where new worktrees go, then the earlier places that still hold some. Older records have none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pools: Vec<PathBuf>,
}

/// It stays the same through a rename, and a copy has another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FolderIdentity {
    device: u64,
    inode: u64,
}

impl FolderIdentity {
    pub fn of(folder: &Path) -> Option<Self> {
        let found = folder.metadata().ok()?;
        Some(Self {
            device: found.dev(),
            inode: found.ino(),
        })
    }
}

impl Layout {
    /// `None` until an engine has run here.
    pub fn home(&self) -> Option<Home> {
        self.recorded_home().filter(|home| self.owns(home))
    }

    /// `worktrees` is the config's.
    pub fn make_home(&self, env: &Env, worktrees: Option<&Path>) -> Result<Home> {
        let known = self.home();
        let path = match &known {
            Some(home) if make_private(&home.path).is_ok() => home.path.clone(),
            _ => new_folder(env)?,
        };
        let mut pools = vec![make_pool(&path, env, worktrees)?];
        for earlier in known.iter().flat_map(Home::pools) {
            // Only an empty one can be removed like this.
            if !pools.contains(&earlier) && fs::remove_dir(&earlier).is_err() && earlier.exists() {
                pools.push(earlier);
            }
        }
        let home = Home {
            common: self.common.clone(),
            identity: FolderIdentity::of(&self.common),
            path,
            pools,
        };
        if known.as_ref() == Some(&home) {
            return Ok(home);
        }

        if known.is_some_and(|known| known.common != self.common) {
            let owner = self.common.as_os_str().as_bytes();
            super::replace_synced(&home.path.join(OWNER_FILE), owner)?;
        }
        let record = serde_json::to_vec(&home).context("record the data folder")?;
        super::replace_synced(&self.folder.join(RECORD_FILE), &record)?;
        Ok(home)
    }

    fn recorded_home(&self) -> Option<Home> {
        serde_json::from_slice(&fs::read(self.folder.join(RECORD_FILE)).ok()?).ok()
    }

    /// The record may have come along with a copy.
    fn owns(&self, home: &Home) -> bool {
        if let Ok(owner) = fs::read(home.path.join(OWNER_FILE)) {
            let is_owner = |common: &Path| common.as_os_str().as_bytes() == owner;
            if !is_owner(&self.common) && !is_owner(&home.common) {
                return false;
            }
        }
        if home.common == self.common {
            return true;
        }

        // Within one file system, a move is a rename.
        if let Some(then) = home.identity
            && let Some(now) = FolderIdentity::of(&self.common)
            && then.device == now.device
        {
            return then.inode == now.inode;
        }
        let at_old_place = Layout::new(&home.common).recorded_home();
        at_old_place.is_none_or(|other| other.path != home.path)
    }
}

fn new_folder(env: &Env) -> Result<PathBuf> {
    let name = format!("fanout/{:012x}", fastrand::u64(..1 << 48));
    let path = env.xdg("XDG_DATA_HOME", ".local/share").join(name);
    make_private(&path)
        .map_err(|error| error.hint("Set XDG_DATA_HOME to a folder that you can write."))?;
    Ok(path.canonicalize().unwrap_or(path))
}

/// Whether it is named as `new_folder` names a home, and so that home's pool.
pub fn is_pool_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    name.len() == 12 && name.iter().all(u8::is_ascii_hexdigit)
}

/// The folder that has a pool for each repository, or with XDG_DATA_HOME a home for each.
pub fn worktrees_folder(env: &Env, worktrees: Option<&Path>) -> PathBuf {
    match (worktrees, chosen_data_folder(env)) {
        (Some(folder), _) => folder.to_owned(),
        (None, Some(data)) => data.join("fanout"),
        (None, None) => env.home().join(USUAL_WORKTREES),
    }
}

fn chosen_data_folder(env: &Env) -> Option<&Path> {
    let folder = Path::new(env.get("XDG_DATA_HOME")?);
    folder.is_absolute().then_some(folder)
}

fn make_pool(home: &Path, env: &Env, worktrees: Option<&Path>) -> Result<PathBuf> {
    let mut pool = worktrees_folder(env, worktrees).join(home.file_name().unwrap_or_default());
    if worktrees.is_none() && chosen_data_folder(env).is_some() {
        pool.push("pool");
    }
    match make_private(&pool) {
        Ok(()) => Ok(pool.canonicalize().unwrap_or(pool)),
        Err(_) if worktrees.is_none() => Ok(home.join("pool")),
        Err(error) => {
            Err(error.hint("Set `worktrees` in your config to a folder that you can write."))
        }
    }
}

impl Home {
    /// Where new worktrees go.
    pub fn pool(&self) -> PathBuf {
        self.pools().swap_remove(0)
    }

    /// That, then the earlier places.
    pub fn pools(&self) -> Vec<PathBuf> {
        if self.pools.is_empty() {
            return vec![self.path.join("pool")];
        }
        self.pools.clone()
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

    /// The worktrees that `fanout path` gives.
    pub fn copies(&self) -> PathBuf {
        self.path.join("copies")
    }

    /// Copies of what the user attached, where no commit holds it.
    pub fn attachments(&self) -> PathBuf {
        self.path.join("attachments")
    }
}
