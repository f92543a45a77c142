//! What a look at every tracked file of a worktree has found. While it holds, the next use of the worktree needs no look.

use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::sync::oneshot::error::TryRecvError;

use super::Workspace;
use super::pool::Pool;
use super::slot::{Purpose, Slot};
use crate::git::{CheckedOut, IndexStamp, PoolTree, Repo, lossy};
use crate::plan::id::Oid;

/// A worktree that has lain idle for longer is scanned again, as anything may have touched it.
const HOLDS: Duration = Duration::from_secs(10);
/// By then the commands that began together have started, and a quick one has ended.
const SCAN_AHEAD_AFTER: Duration = Duration::from_millis(300);

/// It was made after the last command there had ended.
pub struct Scan {
    pub(super) commit: Oid,
    /// The files that are not as they were checked out.
    pub(super) touched: Vec<String>,
    /// From before the first command, which may have run git.
    index: IndexStamp,
    at: Instant,
}

impl Scan {
    pub fn new(commit: &Oid, touched: Vec<String>, index: IndexStamp) -> Self {
        Self {
            commit: commit.clone(),
            touched,
            index,
            at: Instant::now(),
        }
    }

    /// Looks now. `None` if git had better.
    pub(super) fn of(tree: &PoolTree, checked_out: &CheckedOut) -> Option<Self> {
        let index = tree.index_stamp()?;
        let touched = checked_out.touched()?.into_iter().map(lossy);
        Some(Self::new(&checked_out.commit, touched.collect(), index))
    }

    pub(super) fn holds_for(&self, tree: &PoolTree) -> bool {
        self.is_recent() && Some(self.index) == tree.index_stamp()
    }

    fn is_recent(&self) -> bool {
        self.at.elapsed() < HOLDS
    }
}

/// Scans one idle check worktree while a command is at work, so that its check starts sooner. It writes nothing, and
/// the worktree stays free to be taken.
pub async fn scan_ahead(workspace: &Workspace) {
    tokio::time::sleep(SCAN_AHEAD_AFTER).await;
    let _turn = workspace.pool.cores.take().await;
    let context = &workspace.context;
    let (sender, receiver) = oneshot::channel();
    let slots = context.config.settings.check_slots;
    let Some(tree) = workspace.pool.expect_scan(&context.repo, slots, receiver) else {
        return;
    };
    let scan = move || {
        if let Some(scan) = tree.checked_out().and_then(|it| Scan::of(&tree, &it)) {
            let _ = sender.send(scan);
        }
    };
    let _ = tokio::task::spawn_blocking(scan).await;
}

impl Pool {
    /// Picks one of the check worktrees that are next in line, if it lacks a scan.
    fn expect_scan(
        &self,
        repo: &Repo,
        check_slots: usize,
        scan: oneshot::Receiver<Scan>,
    ) -> Option<PoolTree> {
        let mut state = self.state();
        let last_used_first = state.idle.iter_mut().rev();
        let for_checks = last_used_first.filter(|slot| slot.record.purpose == Purpose::Check);
        for slot in for_checks.take(check_slots) {
            slot.receive_scan();
            if slot.coming_scan.is_none() && !slot.scan.as_ref().is_some_and(Scan::is_recent) {
                slot.coming_scan = Some(scan);
                return Some(slot.tree(repo));
            }
        }
        None
    }
}

impl Slot {
    /// For a slot that is about to be used. A scan that is still under way might see half of that use.
    pub(super) fn end_scanning(&mut self) {
        self.receive_scan();
        self.coming_scan = None;
    }

    fn receive_scan(&mut self) {
        match self.coming_scan.as_mut().map(oneshot::Receiver::try_recv) {
            None | Some(Err(TryRecvError::Empty)) => return,
            Some(received) => self.scan = received.ok(),
        }
        self.coming_scan = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_scan_counts_only_if_it_ended_before_the_worktree_was_taken() {
        let folder = tempfile::tempdir().unwrap();
        let repo = Repo::init(folder.path()).await;
        let tree = repo.pool_tree(folder.path());
        std::fs::create_dir_all(&tree.admin).unwrap();
        std::fs::write(tree.admin.join("index"), "").unwrap();
        let scan = || Scan::new(&Oid::default(), Vec::new(), tree.index_stamp().unwrap());

        for ends_in_time in [true, false] {
            let (sender, receiver) = oneshot::channel();
            let mut slot = Slot {
                coming_scan: Some(receiver),
                ..Slot::default()
            };
            if ends_in_time {
                let _ = sender.send(scan());
                slot.end_scanning();
            } else {
                slot.end_scanning();
                let _ = sender.send(scan());
            }
            slot.end_scanning();
            assert_eq!(slot.scan.is_some(), ends_in_time);
        }
    }
}
