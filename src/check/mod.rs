//! Runs checks on one exact commit, in a worktree that no worker wrote to, and reports how each went.

mod machine;
pub mod sources;

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::git::{PoolTree, lossy};
use crate::plan::id::Oid;
use crate::plan::settings::BatchSettings;
use crate::plan::slice::{CheckRun, Doubts, Fault, MachineFault, Reuse};
use crate::process::End;
use crate::text;
use crate::workspace::{
    Access, Lease, Purpose, Scan, Start, Unready, Workspace, offer_caches, prepare,
};

const SEARCHED_LOG_BYTES: u64 = 8 * 1024 * 1024;
const MOST_PATHS_ASKED: usize = 200;
/// How programs say that they lack something which a build may make, and which they know by no path.
const MISSING_BY_NAME: [&str; 6] = [
    "no module named",
    "cannot find module",
    "could not find or load main class",
    "cannot load such file",
    "error while loading shared libraries",
    "could not load cache",
];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Check {
    pub command: String,
    /// It never runs beside another check with this lock.
    pub lock: Option<String>,
    /// It runs beside no other check.
    pub alone: bool,
}

impl Check {
    pub fn new(command: &str, settings: &BatchSettings) -> Self {
        Self {
            command: command.to_owned(),
            lock: settings.lock_of(command).map(String::from),
            alone: false,
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Checked {
    pub runs: Vec<CheckRun>,
    pub fault: Option<Fault>,
    /// If `setup` failed, the same as a red command, for a caller that can tell whether the commit is to blame.
    pub red_setup: Option<Fault>,
    pub reuse: Reuse,
    pub doubts: Doubts,
    /// The checks that passed beside a run of themselves.
    pub passed_in_company: Vec<String>,
}

/// Whether the worktree may hold output of earlier runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tree {
    Warm,
    Clean,
    /// Warm, and then clean and alone if that output or another check could explain a red.
    CleanIfRed,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Broken(error.full())
    }
}

/// Sets a worktree up, then runs each command, in order, up to the first that is red.
pub async fn run(
    workspace: &Workspace,
    commit: &Oid,
    mut checks: Vec<Check>,
    tree: Tree,
) -> Checked {
    let mut lease = workspace.lease(Purpose::Check);
    let mut start = match tree {
        Tree::Warm | Tree::CleanIfRed => Start::WarmForChecks,
        Tree::Clean => Start::Clean,
    };
    loop {
        let (checked, had_caches) = run_once(workspace, &mut lease, commit, &checks, start).await;
        let Some(Fault::Red { lines, .. }) = checked.red_setup.as_ref().or(checked.fault.as_ref())
        else {
            return checked;
        };
        let recipes = &workspace.context.config.recipes;
        let is_in_doubt = checked.reuse != Reuse::Nothing || checked.doubts.crowded;
        if tree == Tree::CleanIfRed && is_in_doubt {
            workspace.print("Once more, on a clean tree.\n");
            for check in &mut checks {
                check.alone = true;
            }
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
    checks: &[Check],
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
                checked.doubts.machine = machine_fault(workspace, command, None, &failure.lines);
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
    let ran = run_each(
        workspace,
        lease,
        &prepared.tree,
        commit,
        checks,
        &mut checked,
    )
    .await;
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
    checks: &[Check],
    checked: &mut Checked,
) -> Result<(), Fault> {
    let launcher = workspace.launcher(lease, Access::Write).await;
    let index = tree.index_stamp();
    let folder = workspace.folder();
    let mut untouched = true;

    for check in checks {
        let command = &check.command;
        let turns = &workspace.pool.check_turns;
        let turn = turns.take(command, check.lock.as_deref(), check.alone);
        let turn = workspace.cancel.run_until_cancelled(turn).await;
        let log = unused_log(&folder, commit);
        let finished = workspace.run_check(&launcher, command, &log).await?;
        let company = turn.map(|turn| turn.company()).unwrap_or_default();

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

        let status = match finished.end {
            End::Exited(status) => Some(status),
            End::TimedOut | End::Cancelled => None,
        };
        checked.runs.push(CheckRun {
            command: command.clone(),
            commit: commit.clone(),
            status,
            passed: how.is_none(),
            millis: finished.elapsed.as_millis() as u64,
            flaky: false,
            log: log.clone(),
            host: workspace.context.config.runs_on.clone(),
        });
        if how.is_none() && company.contains(command.as_str()) {
            checked.passed_in_company.push(command.clone());
        }
        if let Some(how) = how {
            let output = whole_output(&folder.join(log)).unwrap_or(finished.output);
            let lines = workspace.failing_lines(&output, &tree.path);
            if status != Some(0) {
                let is_its_like = |other: &Arc<str>| checks.iter().any(|it| it.command == **other);
                checked.doubts = Doubts {
                    crowded: !company.is_empty(),
                    among_its_like: !company.is_empty() && company.iter().all(is_its_like),
                    lacks_output: names_missing_output(tree, command, &lines).await,
                    machine: machine_fault(workspace, command, status, &lines),
                };
            }
            return Err(Fault::Red {
                command: command.clone(),
                how,
                lines,
                already: false,
            });
        }
    }

    // With no command, nothing has looked at the files.
    if untouched
        && !checks.is_empty()
        && let Some(index) = index
    {
        lease.remember(Scan::new(commit, Vec::new(), index));
    }
    Ok(())
}

fn machine_fault(
    workspace: &Workspace,
    command: &str,
    status: Option<i32>,
    lines: &str,
) -> Option<MachineFault> {
    let config = &workspace.context.config;
    let failed = machine::Failed {
        command,
        status,
        lines,
        low_disk: workspace.pool.low_disk(config.min_free_mb),
    };
    machine::find(failed, &config.recipes)
}

/// Whether a failed command, or what it said, names a module that is not there, or such a path that git would ignore.
async fn names_missing_output(tree: &PoolTree, command: &str, lines: &str) -> bool {
    let lower = lines.to_lowercase();
    if MISSING_BY_NAME.iter().any(|sign| lower.contains(sign)) {
        return true;
    }
    let is_in_path = |c: char| c.is_alphanumeric() || "/._-+@".contains(c);
    let said = lines.split(|c| !is_in_path(c));
    let words = command
        .split(|c| !is_in_path(c))
        .chain(said.filter(|word| word.contains(['/', '.'])));
    let missing = words
        .map(|word| word.trim_start_matches("./").trim_start_matches("../"))
        .map(|word| word.trim_end_matches(['.', '/']))
        .filter(|path| !path.is_empty() && !path.starts_with('/') && !path.contains(".."))
        .filter(|path| !tree.path.join(path).exists());
    let listing: String = missing
        .take(MOST_PATHS_ASKED)
        .map(|path| format!("./{path}\0./{path}/\0"))
        .collect();
    let ask = ["check-ignore", "-z", "--no-index", "--stdin"];
    let ignored = tree.git(ask).input(listing).matches().await;
    ignored.is_ok_and(|ignored| !ignored.is_empty())
}

pub fn unused_log(folder: &Path, commit: &Oid) -> String {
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
