//! A task's change, and what it takes away from tests.

use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::git::Repo;
use crate::link::Client;
use crate::link::frame::{Command, Hello};
use crate::plan::batch::By;
use crate::plan::id::Oid;
use crate::plan::task::{Phase, Task};
use crate::recipes::kinds::is_named_as_test;
use crate::text;

/// What gives a test away in a file that also holds other code.
const TEST_MARKS: [&str; 6] = [
    "assert",
    "debug_assert",
    "prop_assert",
    "#[test]",
    "#[tokio::test",
    "#[should_panic",
];

/// Its slice if it has landed; else what `worktree` holds now; else its saved work. It is as git gives it, so it may
/// hold terminal codes. Empty if nothing has changed.
pub async fn diff(repo: &Repo, task: &Task, worktree: Option<&Path>) -> Result<String> {
    if let Some(commit) = task.phase.commit() {
        return repo.diff(&repo.parent(commit).await?, commit).await;
    }
    // A worktree may be given back at any moment, and by then its work has been saved.
    if let Some(worktree) = worktree
        && let Ok(base) = base(repo, worktree).await
        && let Ok(live) = repo.live_diff(worktree, &base).await
    {
        return Ok(live);
    }
    match &task.work {
        Some(work) => repo.diff(&work.base, &work.commit).await,
        None => Ok(String::new()),
    }
}

/// The commit that a worktree was cut from. A worker may have made commits of its own since.
async fn base(repo: &Repo, worktree: &Path) -> Result<Oid> {
    let tree = repo.pool_tree(worktree);
    let own = tree
        .git(["rev-list", "--boundary", "HEAD", "--not", "--branches"])
        .text()
        .await?;
    match own.lines().find_map(|line| line.strip_prefix('-')) {
        Some(boundary) => Ok(Oid(boundary.into())),
        None => tree.git(["rev-parse", "HEAD"]).oid().await,
    }
}

/// Where its worker is at work now. Only a running engine knows.
pub async fn worktree(hello: &Hello, task: &Task) -> Result<Option<PathBuf>> {
    if !matches!(task.phase, Phase::Working) {
        return Ok(None);
    }
    let Some(client) = Client::connect(hello).await? else {
        return Ok(None);
    };
    // An engine that has just gone sends nothing, and has no worker left.
    let _ = client.call(By::Rule, Command::Watch { panes: true }).await;
    let live = client.take().live.remove(&task.key);
    Ok(live.and_then(|live| live.worktree))
}

/// Each line that a unified diff removes from an existing test, with its file. A weakened test still passes, so a
/// person should see these. Both texts are free of terminal codes.
pub fn removed_test_lines(diff: &str) -> Vec<(String, String)> {
    let mut removed = Vec::new();
    let mut path = "";
    let mut in_hunk = false;
    for line in diff.lines() {
        if line.starts_with("diff ") {
            in_hunk = false;
        } else if line.starts_with("@@") {
            in_hunk = true;
        } else if !in_hunk && let Some(old) = line.strip_prefix("--- ") {
            let old = old.trim_end_matches('\t').trim_matches('"');
            path = old.strip_prefix("a/").unwrap_or(old);
        } else if let Some(gone) = line
            .strip_prefix('-')
            .map(str::trim)
            .filter(|gone| in_hunk && !gone.is_empty())
            && (is_named_as_test(path) || TEST_MARKS.iter().any(|mark| gone.starts_with(mark)))
        {
            removed.push((text::visible(path), text::visible(gone)));
        }
    }
    removed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_taken_from_tests_are_found_and_others_are_not() {
        let file = |path: &str, hunk: &str| {
            format!("diff --git a b\n--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n{hunk}\n")
        };
        let diff = [
            file("tests/q.sql", "--- a/comment\n-\n+new"),
            file("src/lib.rs", "-let a = 1;\n-    assert_eq!(a, 1);"),
            file("web/a.spec.ts", " kept\n-expect(a).toBe(1)"),
            file("src/latest.rs", "-old"),
        ];
        let found = removed_test_lines(&diff.concat());
        let found: Vec<_> = found
            .iter()
            .map(|(path, line)| format!("{path}: {line}"))
            .collect();
        assert_eq!(
            found,
            [
                "tests/q.sql: -- a/comment",
                "src/lib.rs: assert_eq!(a, 1);",
                "web/a.spec.ts: expect(a).toBe(1)"
            ]
        );
    }
}
