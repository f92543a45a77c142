//! What a person reviews: one task's change or a whole batch's, in full or since they last did.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::git::{Repo, fields, lossy};
use crate::plan::id::{Oid, TaskKey};
use crate::plan::task::Task;

/// More would not fit in a command line, so the diff is then of all paths.
const MOST_PATHS: usize = 1_000;

/// A task's change as it stood at some time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    pub base: Oid,
    pub commit: Oid,
}

/// By the tasks' slugs.
pub type Revisions = BTreeMap<String, Revision>;

pub struct Subject {
    pub task: Task,
    /// Where its worker is at work now.
    pub worktree: Option<PathBuf>,
}

/// A unified diff, which may hold terminal codes.
pub struct Piece {
    /// Whose change it is. Of several that have landed, the last.
    pub task: TaskKey,
    pub heading: String,
    pub text: String,
}

/// What is landed or saved of each task now.
pub async fn revisions(repo: &Repo, subjects: &[Subject]) -> Result<Revisions> {
    let mut revisions = Revisions::new();
    for Subject { task, .. } in subjects {
        let (base, commit) = match (task.phase.commit(), &task.work) {
            (Some(commit), _) => (repo.parent(commit).await?, commit.clone()),
            (None, Some(work)) => (work.base.clone(), work.commit.clone()),
            (None, None) => continue,
        };
        revisions.insert(task.slug(), Revision { base, commit });
    }
    Ok(revisions)
}

/// All that has landed as one piece, then each other task's change.
pub async fn whole(repo: &Repo, subjects: &[Subject], now: &Revisions) -> Result<Vec<Piece>> {
    let (mut landed, mut others): (Vec<_>, Vec<_>) = subjects
        .iter()
        .partition(|subject| subject.task.phase.commit().is_some());
    landed.sort_by_key(|subject| subject.task.since);

    let mut pieces = Vec::new();
    let revisions: Vec<_> = landed
        .iter()
        .filter_map(|it| now.get(&it.task.slug()))
        .collect();
    if revisions.len() > 1
        && let Some(subject) = landed.last()
        && let Some((first, last)) = ends(repo, &revisions).await
    {
        pieces.push(Piece {
            task: subject.task.key,
            heading: "Landed".into(),
            text: between(repo, &first.base, &last.commit, &revisions).await?,
        });
    } else {
        others.splice(..0, landed);
    }
    for subject in others {
        pieces.push(own_change(repo, subject).await?);
    }
    Ok(pieces)
}

/// The first and the last of these slices on the branch. They are in the order of their times, which those that
/// landed together share.
async fn ends<'a>(repo: &Repo, slices: &[&'a Revision]) -> Option<(&'a Revision, &'a Revision)> {
    let commits: BTreeSet<_> = slices.iter().map(|slice| &slice.commit).collect();
    let bases: BTreeSet<_> = slices.iter().map(|slice| &slice.base).collect();

    let mut bottoms = slices.iter().filter(|it| !commits.contains(&it.base));
    let mut first = *bottoms.next()?;
    for other in bottoms {
        if repo.is_ancestor(&other.commit, &first.commit).await {
            first = other;
        }
    }

    let mut tops = slices.iter().filter(|it| !bases.contains(&it.commit));
    let mut last = *tops.next()?;
    for other in tops {
        if !repo.is_ancestor(&other.commit, &last.commit).await {
            last = other;
        }
    }
    Some((first, last))
}

/// A task that was not reviewed is shown whole.
pub async fn since(
    repo: &Repo,
    subjects: &[Subject],
    reviewed: &Revisions,
    now: &Revisions,
) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    for subject in subjects {
        let slug = subject.task.slug();
        pieces.push(match reviewed.get(&slug).zip(now.get(&slug)) {
            Some((old, new)) => Piece {
                task: subject.task.key,
                heading: subject.task.id().into(),
                text: between(repo, &old.commit, &new.commit, &[old, new]).await?,
            },
            None => own_change(repo, subject).await?,
        });
    }
    Ok(pieces)
}

async fn own_change(repo: &Repo, Subject { task, worktree }: &Subject) -> Result<Piece> {
    Ok(Piece {
        task: task.key,
        heading: task.id().into(),
        text: super::diff(repo, task, worktree.as_deref()).await?,
    })
}

/// Only in the paths that these revisions change, as other work may have reached the branch in between.
async fn between(repo: &Repo, from: &Oid, to: &Oid, own: &[&Revision]) -> Result<String> {
    let mut paths = BTreeSet::new();
    for Revision { base, commit } in own {
        let names = repo.git(["diff-tree", "-r", "-z", "--name-only", "--no-renames"]);
        let names = names.args([base.as_str(), commit.as_str()]).bytes().await?;
        paths.extend(fields(&names).map(|path| format!(":(literal){}", lossy(path))));
    }
    if paths.is_empty() {
        return Ok(String::new());
    }
    if paths.len() > MOST_PATHS {
        paths.clear();
    }
    let git = repo
        .git([
            "-c",
            "core.quotePath=false",
            "diff-tree",
            "-r",
            "-p",
            "--no-renames",
        ])
        .args([from.as_str(), to.as_str(), "--"])
        .args(paths);
    Ok(lossy(&git.bytes().await?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_ends_of_a_batch_follow_the_branch_in_whatever_order_its_slices_come() {
        let folder = tempfile::tempdir().unwrap();
        let repo = Repo::init(folder.path()).await;
        let mut commits = Vec::new();
        for _ in 0..6 {
            let commit = repo.git(["commit", "-q", "--allow-empty", "-m", "More"]);
            let commit = commit
                .set("user.name", "A")
                .set("user.email", "a@example.com");
            commit.run().await.unwrap();
            commits.push(repo.git(["rev-parse", "HEAD"]).oid().await.unwrap());
        }

        // The third commit is somebody else's.
        let slices = [1, 2, 4, 5].map(|at| Revision {
            base: commits[at - 1].clone(),
            commit: commits[at].clone(),
        });
        let mut random = fastrand::Rng::with_seed(1);
        let mut shuffled = slices.each_ref();
        for _ in 0..20 {
            random.shuffle(&mut shuffled);
            assert_eq!(ends(&repo, &shuffled).await, Some((&slices[0], &slices[3])));
        }
    }
}
