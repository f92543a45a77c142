//! Worktrees in which a person looks at a task's work. They are no part of the pool, and outlast the engine.
//!
//! One that a person has changed is neither updated nor removed.

use std::fs;
use std::path::{Path, PathBuf};

use super::Pool;
use crate::error::Result;
use crate::git::Repo;
use crate::plan::id::Oid;
use crate::store::{self, layout::make_private};

pub struct WorkCopy {
    pub path: PathBuf,
    /// It has a person's changes, so it lacks the task's later work.
    pub is_behind: bool,
}

impl Pool {
    pub async fn copy_of(&self, repo: &Repo, slug: &str, commit: &Oid) -> Result<WorkCopy> {
        let _registry = self.registry.lock().await;
        make_private(&self.home.copies())?;
        let path = self.home.copies().join(slug);
        let mut is_behind = false;
        match given(&path).filter(|_| path.exists()) {
            Some(old) if repo.tree(&old).await.ok() == Some(repo.tree(commit).await?) => {}
            Some(_) if is_changed(repo, &path).await => is_behind = true,
            Some(_) => {
                let checkout = ["checkout", "--quiet", "--detach", commit.as_str()];
                repo.at(&path).git(checkout).without_hooks().run().await?;
                store::replace(&record(&path), commit.as_str().as_bytes())?;
            }
            None => {
                // Only this function has been in a folder with no record, and it was cut short.
                store::remove(&path);
                let add = repo.git(["worktree", "add", "--quiet", "--detach", "--force"]);
                let add = add.args([&path]).args([commit.as_str()]);
                add.without_hooks().run().await?;
                store::replace(&record(&path), commit.as_str().as_bytes())?;
            }
        }
        Ok(WorkCopy { path, is_behind })
    }

    /// Gives how many were removed, and those that a person has changed.
    pub async fn remove_copies(&self, repo: &Repo) -> (usize, Vec<PathBuf>) {
        let _registry = self.registry.lock().await;
        let (mut removed, mut kept) = (0, Vec::new());
        let mut copies = store::entries(&self.home.copies());
        copies.retain(|path| path.is_dir());
        for path in copies {
            let remove = repo.git(["worktree", "remove"]).args([&path]);
            if is_changed(repo, &path).await || remove.run().await.is_err() {
                kept.push(path);
            } else {
                store::remove(&record(&path));
                removed += 1;
            }
        }
        (removed, kept)
    }
}

/// Holds the commit that the copy was last given.
fn record(copy: &Path) -> PathBuf {
    copy.with_added_extension("commit")
}

fn given(copy: &Path) -> Option<Oid> {
    fs::read_to_string(record(copy)).ok().map(Oid)
}

/// In doubt, it is.
async fn is_changed(repo: &Repo, copy: &Path) -> bool {
    let own = repo.at(copy);
    let head = own.git(["rev-parse", "HEAD"]).oid().await;
    let edits = own.uncommitted().await;
    head.ok() != given(copy) || !edits.is_ok_and(|edits| edits.is_empty())
}
