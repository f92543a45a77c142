//! Commits for a pull request of its own: a copy of a slice on another parent, and a merge. No ref is changed.

use super::command::complaint;
use super::{CHECK_TRAILER, Git, RED_TRAILER, Repo, TASK_TRAILER, fields, lossy};
use crate::error::{Error, Result};
use crate::plan::id::Oid;
use crate::text;

impl Repo {
    /// The commit itself if `onto` is its parent. A copy has another tree, so it names no check as passed.
    pub async fn copy_onto(&self, commit: &Oid, onto: &Oid) -> Result<Oid> {
        let parent = self.parent(commit).await?;
        if parent == *onto {
            return Ok(commit.clone());
        }
        let merged = self.merge(&parent, commit, onto).await?;
        if !merged.conflicts.is_empty() {
            return Err(conflict(&merged.conflicts));
        }

        let shown = self
            .git(["rev-list", "-1", "--no-commit-header", "--date=raw"])
            .args(["--format=%an%n%ae%n%ad%n%B", commit.as_str(), "--"])
            .text()
            .await?;
        let mut parts = shown.splitn(4, '\n');
        let mut git = self.git(["commit-tree", "-p", onto.as_str(), merged.tree.as_str()]);
        for (name, value) in ["NAME", "EMAIL", "DATE"].iter().zip(&mut parts) {
            git = git.env(format!("GIT_AUTHOR_{name}"), value);
        }
        let message = without_checks(parts.next().unwrap_or_default());
        self.commit_as_user(git.input(message)).await
    }

    /// `ours` itself if it has `theirs`.
    pub async fn merge_commit(&self, ours: &Oid, theirs: &Oid, message: &str) -> Result<Oid> {
        if self.is_ancestor(theirs, ours).await {
            return Ok(ours.clone());
        }
        let output = self
            .git(["merge-tree", "--write-tree", "-z", "--name-only"])
            .args(["--no-messages", ours.as_str(), theirs.as_str()])
            .output()
            .await?;
        let listed: Vec<_> = fields(&output.stdout).map(lossy).collect();
        match &listed[..] {
            [tree] if output.status.success() => {
                let parents = ["-p", ours.as_str(), "-p", theirs.as_str()];
                let git = self.git(["commit-tree", tree]).args(parents);
                self.commit_as_user(git.input(format!("{message}\n"))).await
            }
            [_, paths @ ..] if !paths.is_empty() => Err(conflict(paths)),
            _ => Err(Error::new(format!(
                "git merge-tree failed: {}",
                complaint(&output)
            ))),
        }
    }

    /// The time of writing and the task of each commit in a range. A copy, even a rebased one, has its original's.
    pub async fn likenesses(&self, range: &str) -> Result<Vec<String>> {
        let key = TASK_TRAILER.trim_end_matches([':', ' ']);
        let format = format!("--format=%at %(trailers:key={key},valueonly,unfold,separator=%x20)");
        let listed = self.git(["rev-list", "--no-commit-header", &format, range, "--"]);
        Ok(listed.text().await?.lines().map(String::from).collect())
    }

    async fn commit_as_user(&self, commit_tree: Git) -> Result<Oid> {
        let signs = self.config().await?.is_on("commit.gpgsign");
        commit_tree.args(signs.then_some("-S")).oid().await
    }
}

fn conflict(paths: &[String]) -> Error {
    Error::new(format!("it conflicts in {}", text::some_of(paths, 5)))
}

fn without_checks(message: &str) -> String {
    let mut kept = String::new();
    let mut is_check = false;
    for line in message.lines() {
        let goes_on = is_check && line.starts_with(' ');
        is_check = goes_on || line.starts_with(CHECK_TRAILER) || line.starts_with(RED_TRAILER);
        if !is_check {
            kept += &format!("{line}\n");
        }
    }
    kept
}
