//! Runs checks on one exact commit, in a worktree that no worker wrote to, and reports how each went.

pub mod sources;

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::git::{PoolTree, lossy};
use crate::plan::id::Oid;
use crate::plan::slice::{CheckRun, Fault, Reuse};
use crate::process::End;
use crate::text;
use crate::workspace::{
    Access, Lease, Purpose, Scan, Start, Unready, Workspace, offer_caches, prepare,
};

const SEARCHED_LOG_BYTES: u64 = 8 * 1024 * 1024;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Checked {
    pub runs: Vec<CheckRun>,
    pub fault: Option<Fault>,
    /// If `setup` failed, the same as a red command, for a caller that can tell whether the commit is to blame.
    pub red_setup: Option<Fault>,
    pub reuse: Reuse,
}

/// Whether the worktree may hold output of earlier runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tree {
    Warm,
    Clean,
    /// Warm, and then clean if that output could explain a red.
    CleanIfRed,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Broken(error.full())
    }
}

/// Sets a worktree up, then runs each command, in order, up to the first that is red.
pub async fn run(workspace: &Workspace, commit: &Oid, commands: &[String], tree: Tree) -> Checked {
    let mut lease = workspace.lease(Purpose::Check);
    let mut start = match tree {
        Tree::Warm | Tree::CleanIfRed => Start::WarmForChecks,
        Tree::Clean => Start::Clean,
    };
    loop {
        let (checked, had_caches) = run_once(workspace, &mut lease, commit, commands, start).await;
        let Some(Fault::Red { lines, .. }) = checked.red_setup.as_ref().or(checked.fault.as_ref())
        else {
            return checked;
        };
        let recipes = &workspace.context.config.recipes;
        if tree == Tree::CleanIfRed && checked.reuse != Reuse::Nothing {
            workspace.print("Once more, on a clean tree.\n");
            start = Start::Clean;
        } else if start == Start::Clean && had_caches && recipes.suggests_damage(lines) {
            workspace.print("Once more, with the dependencies built anew.\n");
            start = Start::Cold;
        } else {
            return checked;
        }
    }
}

/// Also says whether the worktree may have begun with caches.
async fn run_once(
    workspace: &Workspace,
    lease: &mut Lease,
    commit: &Oid,
    commands: &[String],
    start: Start,
) -> (Checked, bool) {
    let mut checked = Checked::default();
    let prepared = match prepare(workspace, lease, commit, start).await {
        Ok(prepared) => prepared,
        Err(unready) => {
            if let Unready::Setup {
                command,
                failure,
                reuse,
            } = &unready
            {
                checked.reuse = *reuse;
                checked.red_setup = Some(Fault::Red {
                    command: command.clone(),
                    how: failure.how.clone(),
                    lines: failure.lines.clone(),
                    already: false,
                });
            }
            checked.fault = Some(unready.into_error(workspace).into());
            return (checked, true);
        }
    };

    checked.reuse = prepared.reuse;
    let runs = &mut checked.runs;
    let ran = run_each(workspace, lease, &prepared.tree, commit, commands, runs).await;
    if matches!(ran, Ok(()) | Err(Fault::Red { .. })) {
        offer_caches(workspace, lease, commit, &prepared, ran.is_ok()).await;
    }
    checked.fault = ran.err();
    (checked, prepared.had_caches)
}

async fn run_each(
    workspace: &Workspace,
    lease: &mut Lease,
    tree: &PoolTree,
    commit: &Oid,
    commands: &[String],
    runs: &mut Vec<CheckRun>,
) -> Result<(), Fault> {
    let launcher = workspace.launcher(lease, Access::Write).await;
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
                how = tracked_changes(tree, commit).await?;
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
