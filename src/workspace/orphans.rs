//! Worktrees that no task accounts for. What one holds goes under a ref before it is removed, and if that can't be
//! done it is left alone. Both are named until the person has dealt with them.

use std::path::PathBuf;

use super::pool::Pool;
use super::slot::Slot;
use crate::error::{Error, Result};
use crate::git::{PoolTree, Repo};
use crate::plan::gate::ChangeKind;
use crate::plan::id::Oid;
use crate::text;

const RESCUED: &str = "refs/fanout/rescued/";
const MOST_NAMED: usize = 5;

pub(super) enum Orphan {
    Own(Slot),
    /// It may belong to the repository that this one was copied from, and is only read.
    Foreign(Slot),
}

impl Orphan {
    pub fn slot(&self) -> &Slot {
        match self {
            Self::Own(slot) | Self::Foreign(slot) => slot,
        }
    }
}

/// An orphan that could not be saved.
pub(super) struct LeftAlone {
    path: PathBuf,
    why: String,
}

impl Pool {
    /// Saves and removes the orphans, and the worktrees that are marked for one of these `unknown` tasks.
    pub async fn rescue_orphans(&self, repo: &Repo, unknown: &[String]) {
        for orphan in self.take_orphans(unknown) {
            let tree = orphan.slot().tree(repo);
            match (rescue(repo, &tree, orphan.slot()).await, &orphan) {
                (Ok(()), Orphan::Own(slot)) => self.destroy(slot).await,
                (Ok(()), Orphan::Foreign(slot)) => self.unregister(slot).await,
                (Err(error), _) => self.state().left_alone.push(LeftAlone {
                    path: tree.path,
                    why: error.message,
                }),
            }
        }
    }

    /// What is kept of orphans, and how to get it back. `None` if nothing is.
    pub async fn orphan_warning(&self, repo: &Repo) -> Result<Option<String>> {
        let mut sentences = Vec::new();
        let rescued = repo.refs_in(RESCUED).await?;
        if let Some(first) = rescued.first() {
            sentences.push(format!(
                "Work was found in a worktree that no task accounts for, and is kept as {}. \
                 `git show {first}` shows it, and `git cherry-pick -n {first}` brings it into your checkout. \
                 To drop it, run `git update-ref -d {first}` and then `fanout clean`.",
                text::some_of(&rescued, MOST_NAMED)
            ));
        }

        let left_alone = &mut self.state().left_alone;
        left_alone.retain(|orphan| orphan.path.exists());
        for LeftAlone { path, why } in left_alone.iter().take(MOST_NAMED) {
            sentences.push(format!(
                "The worktree {} may hold work that no task accounts for, and is left alone: {}. \
                 Take what you need from it, delete it, and run `fanout clean`.",
                path.display(),
                why.trim_end_matches('.')
            ));
        }

        if sentences.is_empty() {
            return Ok(None);
        }
        Ok(Some(sentences.join(" ")))
    }
}

/// Gives the refs that it has deleted.
pub async fn drop_rescued(repo: &Repo) -> Result<Vec<String>> {
    let rescued = repo.refs_in(RESCUED).await?;
    for name in &rescued {
        let delete = repo.git(["update-ref", "-d", name]);
        delete.without_hooks().run().await?;
    }
    Ok(rescued)
}

/// If this passes, nothing but ignored files is lost with the worktree.
async fn rescue(repo: &Repo, tree: &PoolTree, slot: &Slot) -> Result<()> {
    if !tree.path.is_dir() {
        return Ok(());
    }
    let base = base_of(repo, tree, slot).await?;
    let snapshot = tree.snapshot(&base).await?;

    // One that git never finished checking out has no index, and only lacks files.
    let changes = repo.changes(&base, &snapshot.tree).await?;
    let only_lacks_files = changes
        .iter()
        .all(|change| change.kind == ChangeKind::Deleted);
    let is_unfinished = only_lacks_files && tree.index_stamp().is_none() && tree.has_admin();
    if !changes.is_empty() && !is_unfinished {
        let message = format!("Work found in {}", tree.path.display());
        let commit = repo.scratch_commit(&snapshot.tree, &base, &message).await?;
        // Named for its content, so that saving it again adds no ref.
        let name = format!("{RESCUED}{}", snapshot.tree.short());
        let keep = repo.git(["update-ref", &name, commit.as_str()]);
        keep.without_hooks().run().await?;
    }

    if !snapshot.nested.is_empty() {
        return Err(Error::new("it has a repository of its own inside"));
    }
    if tree.path.join(".gitmodules").exists() {
        return Err(Error::new("changes inside its submodules would be lost"));
    }
    Ok(())
}

/// The commit that its work is taken to start from. Commits that a worker made there count as work.
async fn base_of(repo: &Repo, tree: &PoolTree, slot: &Slot) -> Result<Oid> {
    if let Some(base) = &slot.record.unsaved_on
        && repo.tree(base).await.is_ok()
    {
        return Ok(base.clone());
    }
    if tree.has_admin() {
        let off_branches = tree.git(["rev-list", "--first-parent", "HEAD", "--not", "--branches"]);
        let own = off_branches.text().await?;
        return match own.lines().next_back() {
            Some(oldest) => repo.parent(&Oid(oldest.to_owned())).await,
            None => tree.git(["rev-parse", "HEAD"]).oid().await,
        };
    }
    repo.git(["rev-parse", "--verify", "HEAD"]).oid().await
}
