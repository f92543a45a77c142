//! The repository. The git program moves every branch, converts every file, and signs or names the author of every commit
//! that lands, so the user's hooks, filters and signing apply. git2 serves reads, and writes trees, unsigned commits and
//! files that need no conversion. Where it can't, the same result comes from git.

mod blobs;
mod branch;
mod checked_out;
mod command;
mod commits;
mod config;
mod copies;
mod entries;
mod filters;
mod forge;
mod handles;
mod index_file;
mod letter_case;
mod named_files;
mod objects;
mod packs;
mod patch;
mod patch_names;
mod plain_files;
mod read;
mod refs;
mod remote;
mod session;
mod slices;
mod sparse;
mod touched;
mod trailers;
mod tree_edits;
mod trees;
mod unedited;
mod untracked;
mod worktree;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use blobs::{ChangedFile, Match};
pub use branch::{NO_BRANCH, STATE_BRANCH, check_version, is_in_the_way_of_state_branch};
pub use checked_out::CheckedOut;
pub use command::Git;
use config::ConfigCache;
pub use config::{GitConfig, Setting, config_text};
pub use entries::TreeEntry;
pub use forge::Fork;
use handles::Handles;
#[cfg(any(test, feature = "fuzz"))]
pub use index_file::{IndexFile, index_of};
pub use named_files::NameSearch;
pub use objects::Merged;
pub use packs::{Origin, lfs_path};
pub use refs::write_ref;
pub use session::{Session, hung_error};
pub use slices::{Presence, RevertedBy, Slice, SliceIndex, TaskName};
pub use sparse::Cone;
use tokio_util::sync::CancellationToken;
pub use trailers::{
    CHECK_TRAILER, HOST_TRAILER, MESSAGE_WIDTH, PACKET_TRAILER, RED_TRAILER, REVERT_PREFIX,
    REVERTS, TASK_TRAILER, WORKER_TRAILER, is_read_as_a_record, trailer, unfold_trailers,
};
pub use untracked::{SeenFolders, Untracked};
pub use worktree::{
    IndexStamp, POOL_PREFIX, PoolTree, Snapshot, copy_index, is_of_the_pool, link_index, pool_root,
};

use crate::error::{Context, Error, Result};
use crate::plan::settings::BatchSettings;
use crate::process::{Env, Patience};

#[derive(Debug, Clone)]
pub struct Repo {
    /// The top of the worktree that fanout was started in, or the git directory if there is none.
    pub checkout: PathBuf,
    /// The git common directory, canonical.
    pub common: PathBuf,
    env: Env,
    patience: Patience,
    config: Arc<ConfigCache>,
    handles: Arc<Handles>,
}

/// In the git folder that a worktree's commands get: the checkout that it stands for.
pub const CHECKOUT_FILE: &str = "fanout-checkout";

/// git compares every path that it is given with every file, so for more of them a scan is quicker.
pub const MOST_PATHS: usize = 64;

impl Repo {
    /// From a worktree that commands are using, it finds the user's repository and not their own git folder.
    pub async fn discover(cwd: &Path, env: &Env) -> Result<Self> {
        let repo = Self::nearest(cwd, env).await?;
        match std::fs::read(repo.common.join(CHECKOUT_FILE)) {
            Ok(checkout) => Self::nearest(printed_path(&checkout), env).await,
            Err(_) => Ok(repo),
        }
    }

    async fn nearest(cwd: &Path, env: &Env) -> Result<Self> {
        if env.which("git").is_none() {
            return Err(Error::refused("git is not on PATH").hint("Install git 2.39 or later."));
        }
        let patience = usual_patience();
        let ask = |question| {
            Git::new(cwd, env, &patience)
                .args(["rev-parse", question])
                .output()
        };
        let (common, top) = tokio::try_join!(ask("--git-common-dir"), ask("--show-toplevel"))?;
        if !common.status.success() {
            let said = command::complaint(&common);
            return Err(if said.contains("not a git repository") {
                Error::refused(format!("{} is not in a git repository", cwd.display()))
                    .hint("Go to your project, or run `git init` and make a first commit.")
            } else {
                Error::refused(format!(
                    "git can't open the repository at {}: {said}",
                    cwd.display()
                ))
            });
        }
        let resolve = |printed: &[u8]| {
            cwd.join(printed_path(printed))
                .canonicalize()
                .context("find the repository")
        };
        let common = resolve(&common.stdout)?;
        let checkout = if top.status.success() {
            resolve(&top.stdout)?
        } else {
            common.clone()
        };
        Ok(Self::known(checkout, common, env.clone(), patience))
    }

    /// For a repository that another process of fanout has discovered.
    pub fn known(checkout: PathBuf, common: PathBuf, env: Env, patience: Patience) -> Self {
        Self {
            checkout,
            common,
            env,
            patience,
            config: Arc::default(),
            handles: Arc::default(),
        }
    }

    /// The same repository, with git and its hooks started in another environment.
    pub fn with_env(&self, env: Env) -> Self {
        Self {
            env,
            config: Arc::default(),
            ..self.clone()
        }
    }

    /// The same repository, seen from another of its worktrees.
    pub fn at(&self, checkout: &Path) -> Self {
        if checkout == self.checkout {
            return self.clone();
        }
        Self {
            checkout: checkout.to_owned(),
            config: Arc::default(),
            ..self.clone()
        }
    }

    /// The same repository, with this time for each hook, filter and merge driver.
    pub fn with_hook_limit(mut self, limit: Duration) -> Self {
        self.patience.limit = limit;
        self
    }

    /// The same repository, with only a moment for each of those once `hurry` is cancelled.
    pub fn hurried_by(mut self, hurry: &CancellationToken) -> Self {
        self.patience.hurry = hurry.clone();
        self
    }

    pub fn patience(&self) -> &Patience {
        &self.patience
    }

    pub fn env(&self) -> &Env {
        &self.env
    }

    pub fn is_bare(&self) -> bool {
        self.checkout == self.common
    }

    pub fn git(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Git {
        Git::new(&self.checkout, &self.env, &self.patience).args(args)
    }

    /// This worktree's own git directory. It starts no process.
    pub fn git_dir(&self) -> PathBuf {
        let pointer = std::fs::read(self.checkout.join(".git")).unwrap_or_default();
        match pointer.strip_prefix(b"gitdir: ") {
            Some(path) => self.checkout.join(printed_path(path.trim_ascii_end())),
            None => self.common.clone(),
        }
    }

    /// A file of this worktree's git directory, such as `HEAD`, as git's config places it.
    pub async fn git_path(&self, name: &str) -> Result<PathBuf> {
        Ok(self.checkout.join(printed_path(
            &self.git(["rev-parse", "--git-path", name]).bytes().await?,
        )))
    }

    /// The folder of the hooks. It starts no process unless the config has moved that.
    pub async fn hooks(&self) -> Result<PathBuf> {
        match self.config().await?.get("core.hookspath") {
            Some(_) => self.git_path("hooks").await,
            None => Ok(self.common.join("hooks")),
        }
    }

    pub async fn setting(&self, key: &str) -> Option<String> {
        self.git(["config", "--get", key]).text().await.ok()
    }
}

/// For hooks and filters, until a config has been read.
pub fn usual_patience() -> Patience {
    Patience {
        limit: Duration::from_secs(BatchSettings::default().check_seconds),
        hurry: CancellationToken::new(),
    }
}

pub fn has_hook(hooks: &Path, name: &str) -> bool {
    let hook = hooks.join(name).metadata();
    hook.is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

fn printed_path(printed: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(
        printed.strip_suffix(b"\n").unwrap_or(printed),
    ))
}

/// The fields of output that git wrote under `-z`.
pub fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output
        .split(|byte| *byte == 0)
        .filter(|field| !field.is_empty())
}

pub fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[cfg(test)]
impl Repo {
    /// Makes an empty repository, whose git gets only `PATH` of the environment.
    pub async fn init(folder: &Path) -> Self {
        git2::Repository::init(folder).unwrap();
        let env = Env::default().with("PATH", std::env::var_os("PATH").unwrap());
        Self::discover(folder, &env).await.unwrap()
    }
}
