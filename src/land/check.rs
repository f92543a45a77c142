//! Runs a slice's checks on its exact tree, in a worktree that no worker wrote to.

use std::path::Path;

use super::pool::Purpose;
use super::reset::Scan;
use super::{BatchContext, Order};
use crate::error::Result;
use crate::git::{PoolTree, lossy};
use crate::plan::id::Oid;
use crate::plan::slice::{CheckRun, Fault};
use crate::process::End;
use crate::text;

const REMEMBERED_PASSES: usize = 1024;
const SEARCHED_LOG_BYTES: u64 = 8 * 1024 * 1024;

pub struct Checked {
    pub runs: Vec<CheckRun>,
    pub fault: Option<Fault>,
}

impl BatchContext {
    /// Runs each check once, in order, up to the first that is red.
    pub async fn check(&self, order: &Order, commit: &Oid) -> Checked {
        self.check_with(order, commit, &order.checks).await
    }

    pub async fn try_setup(&self, order: &Order, commit: &Oid) -> Result<()> {
        self.ready(
            order,
            &mut self.pool.lease(Purpose::Check, &order.task.slug()),
            commit,
        )
        .await
        .map(drop)
    }

    /// Settles whether a red check is the slice's fault: it may be flaky, or have been red before.
    pub async fn confirm(
        &self,
        order: &Order,
        parent: &Oid,
        commit: &Oid,
        mut fault: Fault,
    ) -> Checked {
        let (mut runs, mut reds) = (Vec::new(), Vec::new());
        while let Fault::Red { command, .. } = &fault {
            reds.push(command.clone());
            if reds.iter().filter(|red| *red == command).count()
                > self.config.settings.check_retries as usize
            {
                break;
            }
            // From the first check on, as a later one may use what an earlier one built.
            let again = self.check(order, commit).await;
            let judged = |run: CheckRun| CheckRun {
                flaky: run.passed && reds.contains(&run.command),
                ..run
            };
            runs.extend(again.runs.into_iter().map(judged));
            match again.fault {
                Some(next) => fault = next,
                None => return Checked { runs, fault: None },
            }
        }
        if let Fault::Red {
            command, already, ..
        } = &mut fault
            && !order.task.spec.packet.verify.contains(command)
            && let Some(last) = order.checks.iter().position(|check| check == command)
            && !self.has_passed(parent, command)
        {
            (order.print)("Was it red before this slice?\n");
            *already = matches!(self.check_with(order, parent, &order.checks[..=last]).await.fault,
                Some(Fault::Red { command: before, .. }) if before == *command);
        }
        Checked {
            runs,
            fault: Some(fault),
        }
    }

    fn has_passed(&self, commit: &Oid, command: &str) -> bool {
        self.pool
            .state()
            .passed
            .iter()
            .any(|(on, check)| on == commit && check == command)
    }

    async fn check_with(&self, order: &Order, commit: &Oid, checks: &[String]) -> Checked {
        let mut runs = Vec::new();
        let fault = self
            .run_checks(order, commit, checks, &mut runs)
            .await
            .err();
        let passed = &mut self.pool.state().passed;
        passed.extend(
            runs.iter()
                .filter(|run| run.passed)
                .map(|run| (commit.clone(), run.command.clone())),
        );
        passed.drain(..passed.len().saturating_sub(REMEMBERED_PASSES));
        Checked { runs, fault }
    }

    async fn run_checks(
        &self,
        order: &Order,
        commit: &Oid,
        checks: &[String],
        runs: &mut Vec<CheckRun>,
    ) -> Result<(), Fault> {
        if checks.is_empty() {
            return Ok(());
        }
        let mut lease = self.pool.lease(Purpose::Check, &order.task.slug());
        let tree = self.ready(order, &mut lease, commit).await?;
        let (launcher, index, mut untouched) =
            (self.launcher(order, &lease, true), tree.index_stamp(), true);
        for command in checks {
            let mut names = (1..).map(|n| format!("check-{}-{n}.log", commit.short()));
            let log = names
                .find(|name| !order.folder.join(name).exists())
                .unwrap_or_default();
            let (finished, log_path) = (
                self.run(order, &launcher, command, &log).await?,
                order.folder.join(&log),
            );
            let how = match self.how_it_failed(&finished) {
                None => {
                    untouched = untouched && tree.is_untouched(commit).await?;
                    if untouched {
                        None
                    } else {
                        tracked_changes(&tree, commit).await?
                    }
                }
                // A worktree that was deleted under a check says nothing about the slice.
                Some(_) if !tree.path.is_dir() => {
                    return Err(Fault::Broken("the check's worktree was deleted".into()));
                }
                failed => failed,
            };
            runs.push(CheckRun {
                command: command.clone(),
                commit: commit.clone(),
                status: if let End::Exited(status) = finished.end {
                    Some(status)
                } else {
                    None
                },
                passed: how.is_none(),
                millis: finished.elapsed.as_millis() as u64,
                flaky: false,
                log,
            });
            if let Some(how) = how {
                let lines = self.failing_lines(
                    &whole_output(&log_path).unwrap_or(finished.output),
                    &tree.path,
                );
                return Err(Fault::Red {
                    command: command.clone(),
                    how,
                    lines,
                    already: false,
                });
            }
        }
        lease.slot.scan = index
            .filter(|_| untouched)
            .map(|index| Scan::new(commit, Vec::new(), true, index));
        Ok(())
    }
}

/// Only the head and tail are in memory, and the error may lie between them.
fn whole_output(log: &Path) -> Option<String> {
    log.metadata()
        .ok()
        .filter(|found| found.len() <= SEARCHED_LOG_BYTES)?;
    Some(lossy(&std::fs::read(log).ok()?))
}

/// A check that mends the tree has passed on another tree than the one that would land.
async fn tracked_changes(tree: &PoolTree, commit: &Oid) -> Result<Option<String>> {
    let changed = tree.edited(commit).await?;
    Ok((!changed.is_empty())
        .then(|| format!("changed tracked files: {}", text::some_of(changed, 8))))
}
