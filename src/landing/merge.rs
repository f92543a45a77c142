//! Brings saved work, or the undoing of a slice, onto another commit. No worktree is needed.

use super::tracking;
use crate::error::Result;
use crate::git::{Merged, Repo};
use crate::plan::id::Oid;
use crate::plan::task::Work;

/// The work, less the paths that were dropped from it.
pub async fn work_onto(repo: &Repo, work: &Work, dropped: &[String], onto: &Oid) -> Result<Merged> {
    let mut commit = work.commit.clone();
    if !dropped.is_empty() {
        let is_dropped = |path: &str| dropped.iter().any(|other| other == path);
        let kept = repo.take_paths(&commit, &work.base, is_dropped).await?;
        commit = repo.scratch_commit(&kept, &work.base, "Work").await?;
    }
    repo.merge(&work.base, &commit, onto).await
}

pub async fn revert_onto(repo: &Repo, slice: &Oid, onto: &Oid) -> Result<Merged> {
    let before = repo.parent(slice).await?;
    let revert = repo.scratch_commit(&before, slice, "Revert").await?;
    let mut merged = repo.merge(slice, &revert, onto).await?;

    for path in std::mem::take(&mut merged.conflicts) {
        match tracking::untick(repo, &path, &before, slice, onto).await? {
            Some(tree) => {
                merged.tree = repo
                    .take_paths(&merged.tree, &tree, |other| other == path)
                    .await?;
            }
            None => merged.conflicts.push(path),
        }
    }
    Ok(merged)
}
