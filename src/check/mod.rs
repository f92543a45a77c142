//! Runs checks on one exact commit, in a worktree that no worker wrote to, and reports how each went.

pub mod sources;

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::git::{PoolTree, lossy};
use crate::plan::id::Oid;
use crate::plan::slice::{CheckRun, Fault};
use crate::process::End;
use crate::text;
use crate::workspace::{Access, Purpose, Scan, Workspace, ready};

const SEARCHED_LOG_BYTES: u64 = 8 * 1024 * 1024;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Checked {
    pub runs: Vec<CheckRun>,
    pub fault: Option<Fault>,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Broken(error.full())
    }
}

/// Sets a worktree up, then runs each command once, in order, up to the first that is red.
pub async fn run(workspace: &Workspace, commit: &Oid, commands: &[String]) -> Checked {
    let mut runs = Vec::new();
    let fault = run_each(workspace, commit, commands, &mut runs).await.err();
    Checked { runs, fault }
}

async fn run_each(
    workspace: &Workspace,
    commit: &Oid,
    commands: &[String],
    runs: &mut Vec<CheckRun>,
) -> Result<(), Fault> {
    let mut lease = workspace.lease(Purpose::Check);
    let tree = ready(workspace, &mut lease, commit).await?;
    let launcher = workspace.launcher(&lease, Access::Write).await;
    let index = tree.index_stamp();
    let folder = workspace.folder();
    let mut untouched = true;

    for command in commands {
        let log = unused_log(&folder, commit);
        let finished = workspace.run_check(&launcher, command, &log).await?;
        let mut how = workspace.how_it_failed(&finished);
        if how.is_none() {
            untouched = untouched && tree.is_untouched(commit).await?;
            if !untouched {
                how = tracked_changes(&tree, commit).await?;
            }
        } else if !tree.path.is_dir() {
            // A worktree that was deleted under a check says nothing about the slice.
            return Err(Fault::Broken("the check's worktree was deleted".into()));
        }

        runs.push(CheckRun {
            command: command.clone(),
            commit: commit.clone(),
            status: match finished.end {
                End::Exited(status) => Some(status),
                End::TimedOut | End::Cancelled => None,
            },
            passed: how.is_none(),
            millis: finished.elapsed.as_millis() as u64,
            flaky: false,
            log: log.clone(),
        });
        if let Some(how) = how {
            let output = whole_output(&folder.join(log)).unwrap_or(finished.output);
            return Err(Fault::Red {
                command: command.clone(),
                how,
                lines: workspace.failing_lines(&output, &tree.path),
                already: false,
            });
        }
    }

    // With no command, nothing has looked at the files.
    if untouched
        && !commands.is_empty()
        && let Some(index) = index
    {
        lease.remember(Scan::new(commit, Vec::new(), true, index));
    }
    Ok(())
}

fn unused_log(folder: &Path, commit: &Oid) -> String {
    (1..)
        .map(|number| format!("check-{}-{number}.log", commit.short()))
        .find(|name| !folder.join(name).exists())
        .unwrap_or_default()
}

/// Only the head and tail are in memory, and the error may lie between them.
fn whole_output(log: &Path) -> Option<String> {
    if log.metadata().ok()?.len() > SEARCHED_LOG_BYTES {
        return None;
    }
    Some(lossy(&std::fs::read(log).ok()?))
}

/// A check that mends the tree has passed on another tree than the one that would land.
async fn tracked_changes(tree: &PoolTree, commit: &Oid) -> Result<Option<String>> {
    let changed = tree.edited(commit).await?;
    if changed.is_empty() {
        return Ok(None);
    }
    let files = text::some_of(changed, 8);
    Ok(Some(format!("changed tracked files: {files}")))
}
