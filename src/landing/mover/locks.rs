//! The locks that git itself takes to change a checkout. While both are held, no git can switch it, commit in it, reset
//! it or move the branch.

use std::fs::{self, File};
use std::io::ErrorKind::{AlreadyExists, NotFound};
use std::path::{Path, PathBuf};

use super::Move;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::git::{Git, Repo, Session, link_index};

/// Held until it is dropped. git is given a copy of the index to work on, as it would not take this lock for its own.
pub(super) struct IndexLock {
    lock: PathBuf,
    index: PathBuf,
    copy: PathBuf,
}

impl IndexLock {
    /// The copy goes in `folder`, which is on the file system of `admin`.
    pub fn take(admin: &Path, folder: &Path) -> Result<Self> {
        let index = admin.join("index");
        let index = index.canonicalize().unwrap_or(index);
        let mut lock = index.clone().into_os_string();
        lock.push(".lock");
        let lock = PathBuf::from(lock);

        match File::create_new(&lock) {
            Err(cause) if cause.kind() == AlreadyExists => {
                let message = format!(
                    "another git holds {}; remove that file if none is running",
                    lock.display()
                );
                return Err(Error::new(message).kind(ErrorKind::GitLocked));
            }
            made => made.context(format_args!("make {}", lock.display()))?,
        };
        let held = Self {
            lock,
            index,
            copy: folder.join("index"),
        };

        let _ = fs::remove_file(&held.copy);
        match link_index(&held.index, &held.copy) {
            // A clone that was never checked out has none.
            Err(cause) if cause.kind() == NotFound => {}
            linked => linked.context("read the index")?,
        }
        Ok(held)
    }

    /// No hook may see the copy.
    pub fn on_copy(&self, git: Git) -> Git {
        git.without_hooks().env("GIT_INDEX_FILE", &self.copy)
    }

    /// Makes the copy the index. The lock stays.
    pub fn install_copy(&self) -> Result<()> {
        fs::rename(&self.copy, &self.index).context("write the index")
    }
}

impl Drop for IndexLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.lock);
    }
}

/// Those that git takes in a checkout's own git directory to move its branch.
pub(super) fn of_refs(admin: &Path) -> [PathBuf; 3] {
    ["HEAD.lock", "ORIG_HEAD.lock", "reftable/tables.list.lock"].map(|name| admin.join(name))
}

/// A git that has found the branch where it should be, and has locked it and any `HEAD` of its own that names it.
pub(super) struct RefLock(Session);

impl RefLock {
    /// The user's `reference-transaction` hook may refuse.
    pub async fn take(repo: &Repo, step: &Move) -> Result<Self> {
        let mut message = step.action.clone();
        let mut commands = format!(
            "start\nupdate {} {} {}\n",
            step.reference(),
            step.to,
            step.from
        );
        // These two are as `git merge` leaves them.
        if step.checkout.is_some() {
            message.push_str(": Fast-forward");
            commands.push_str(&format!("update ORIG_HEAD {}\n", step.from));
        }
        commands.push_str("prepare\n");

        let git = repo.git(["update-ref", "-m", &message, "--stdin"]);
        let mut session = git.runs_hook("reference-transaction").session()?;
        session.say(&commands).await;
        session.until_it_says("prepare: ok").await?;
        Ok(Self(session))
    }

    /// The branch moves at once. This returns when the hook has been told of it too.
    pub async fn commit(mut self) -> Result<()> {
        self.0.say("commit\n").await;
        self.0.finish().await
    }

    pub async fn abort(mut self) {
        self.0.say("abort\n").await;
        let _ = self.0.finish().await;
    }
}
