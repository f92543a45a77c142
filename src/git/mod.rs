//! The repository. The git program makes every change, so the user's hooks, filters and signing apply. git2 serves
//! reads, and where it can't, the same answer comes from git.

mod blobs;
mod branch;
mod command;
mod objects;
mod read;
mod remote;
mod slices;
mod trailers;
mod worktree;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub use blobs::{ChangedFile, Match};
pub use branch::{STATE_BRANCH, is_in_the_way_of_state_branch};
pub use command::Git;
pub use objects::Merged;
pub use slices::{Presence, RevertedBy, Slice, SliceIndex, TaskName};
pub use trailers::{
    CHECK_TRAILER, PACKET_TRAILER, REVERT_PREFIX, REVERTS, TASK_TRAILER, WORKER_TRAILER,
};
pub use worktree::{IndexStamp, PoolTree, Snapshot};

use crate::error::{Context, Error, Result};
use crate::process::Env;

#[derive(Debug, Clone)]
pub struct Repo {
    /// The top of the worktree that fanout was started in, or the git directory if there is none.
    pub checkout: PathBuf,
    /// The git common directory, canonical.
    pub common: PathBuf,
    env: Env,
}

impl Repo {
    pub async fn discover(cwd: &Path, env: &Env) -> Result<Self> {
        if env.which("git").is_none() {
            return Err(Error::refused("git is not on PATH").hint("Install git 2.39 or later."));
        }
        let ask = |question| Git::new(cwd, env, ["rev-parse", question]).output();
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
        Ok(Self {
            checkout,
            common,
            env: env.clone(),
        })
    }

    /// The same repository, with git and its hooks started in another environment.
    pub fn with_env(&self, env: Env) -> Self {
        Self {
            env,
            ..self.clone()
        }
    }

    /// The same repository, seen from another of its worktrees.
    pub fn at(&self, checkout: &Path) -> Self {
        Self {
            checkout: checkout.to_owned(),
            ..self.clone()
        }
    }

    pub fn env(&self) -> &Env {
        &self.env
    }

    pub fn is_bare(&self) -> bool {
        self.checkout == self.common
    }

    pub fn git(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Git {
        Git::new(&self.checkout, &self.env, args)
    }

    /// A file of this worktree's git directory, such as `index` or `hooks`, as git's config places it.
    pub async fn git_path(&self, name: &str) -> Result<PathBuf> {
        Ok(self.checkout.join(printed_path(
            &self.git(["rev-parse", "--git-path", name]).bytes().await?,
        )))
    }

    pub async fn setting(&self, key: &str) -> Option<String> {
        self.git(["config", "--get", key]).text().await.ok()
    }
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
