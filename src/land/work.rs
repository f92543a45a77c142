//! A worker's worktree, and the saving of whatever it leaves there, committed or not.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::pool::{Lease, Purpose};
use super::recovery::StepNote;
use super::reset::Scan;
use super::setup::Inputs;
use super::{BatchContext, Order, submodules};
use crate::error::{Context, Result};
use crate::git::{IndexStamp, Merged, Snapshot};
use crate::plan::id::Oid;
use crate::plan::task::{Task, Work};
use crate::process::Launcher;
use crate::store::remove;
use crate::text;

/// Dropped without `release`, it stays marked as its task's, for `save_abandoned`.
pub struct Worktree {
    pub launcher: Launcher,
    pub base: Oid,
    /// The files that hold conflict markers.
    pub conflicts: Vec<String>,
    lease: Lease,
    /// Where no sandbox keeps a worker from the user's files, they are compared before and after.
    before: Option<CheckoutSnapshot>,
    /// The worker changed a manifest, and may have installed from it.
    setup_is_stale: bool,
    /// As it was handed over. `None` where writes may go on after the last save.
    index: Option<IndexStamp>,
}

pub struct Saved {
    /// `None` if nothing differs from the base.
    pub work: Option<Work>,
    pub warnings: Vec<String>,
}

struct CheckoutSnapshot {
    stash: String,
    uncommitted: BTreeMap<String, Option<(u64, SystemTime)>>,
}

impl Worktree {
    /// An editor, unlike a command, may still write to it after it has been saved.
    pub fn for_a_person(mut self) -> Self {
        self.lease.slot.scan = None;
        Self {
            index: None,
            ..self
        }
    }

    /// Lets it be recycled. Its work must be on record by now.
    pub fn release(mut self) {
        self.unmark();
    }

    /// Like `release`, but it stays out of the pool until it is dropped.
    pub fn unmark(&mut self) {
        let slot = &mut self.lease.slot;
        slot.record.unsaved_on = None;
        slot.record.setup.take_if(|_| self.setup_is_stale);
        if let Err(error) = slot.store() {
            // The mark on disk would later pass another task's files off as this one's.
            tracing::warn!("giving up a worktree: {error}");
            slot.abandon();
        }
    }
}

impl BatchContext {
    /// A set-up worktree at `tip`. With `keep`, the saved work is in it as uncommitted edits.
    pub async fn prepare(&self, order: &Order, tip: &Oid, keep: bool) -> Result<Worktree> {
        let task = &order.task;
        if !task.is_explore()
            && let Some((earlier, _)) = self.save_abandoned(order).await?
        {
            earlier.release();
        }
        let mut lease = self.pool.lease(Purpose::Work, &task.slug());
        if task.is_explore() {
            self.reset(&mut lease, tip).await?;
            return Ok(self.worktree(order, lease, tip.clone()));
        }
        let start = match (task.work.as_ref().filter(|_| keep), &task.spec.reverts) {
            (Some(work), _) => Some(self.merge_work(task, work, tip).await?),
            (None, Some(slice)) => Some(self.merge_revert(slice, tip).await?),
            (None, None) => None,
        };
        match &start {
            Some(start) => {
                self.ready_with_edits(order, &mut lease, tip, &start.tree)
                    .await?
            }
            None => drop(self.ready(order, &mut lease, tip).await?),
        }
        order.go_on()?;
        let mut worktree = self.worktree(order, lease, tip.clone());
        worktree.index = worktree.lease.slot.tree(&self.repo).index_stamp();
        worktree.conflicts = start.map(|start| start.conflicts).unwrap_or_default();
        if worktree.launcher.writable.is_none() {
            worktree.before = self.checkout_snapshot().await.ok();
        }
        worktree.lease.slot.record.unsaved_on = Some(tip.clone());
        if let Err(error) = worktree.lease.slot.store() {
            worktree.release();
            return Err(error);
        }
        Ok(worktree)
    }

    fn worktree(&self, order: &Order, lease: Lease, base: Oid) -> Worktree {
        let launcher = self.launcher(order, &lease, !order.task.is_explore());
        Worktree {
            launcher,
            base,
            conflicts: Vec::new(),
            lease,
            before: None,
            setup_is_stale: false,
            index: None,
        }
    }

    async fn ready_with_edits(
        &self,
        order: &Order,
        lease: &mut Lease,
        tip: &Oid,
        edited: &Oid,
    ) -> Result<()> {
        let edited = self.repo.scratch_commit(edited, tip, "Work so far").await?;
        let tree = match self.ready(order, lease, &edited).await {
            Ok(tree) => tree,
            // The edits may be what breaks the set-up, and then the worker needs them in front of it.
            Err(_) => {
                self.ready(order, lease, tip).await?;
                self.reset(lease, &edited).await?
            }
        };
        tree.git(["reset", "-q", "--intent-to-add", tip.as_str()])
            .paths(["."])
            .run()
            .await?;
        tree.detach_at(tip).await
    }

    /// The work, less what was dropped from it, on another commit.
    pub(super) async fn merge_work(&self, task: &Task, work: &Work, onto: &Oid) -> Result<Merged> {
        let (repo, mut commit) = (&self.repo, work.commit.clone());
        if !task.dropped.is_empty() {
            let kept = repo
                .take_paths(&commit, &work.base, |path| {
                    task.dropped.iter().any(|it| it == path)
                })
                .await?;
            commit = repo.scratch_commit(&kept, &work.base, "Work").await?;
        }
        repo.merge(&work.base, &commit, onto).await
    }

    async fn merge_revert(&self, slice: &Oid, onto: &Oid) -> Result<Merged> {
        let repo = &self.repo;
        let before = repo.parent(slice).await?;
        let mut merged = repo
            .merge(
                slice,
                &repo.scratch_commit(&before, slice, "Revert").await?,
                onto,
            )
            .await?;
        for path in std::mem::take(&mut merged.conflicts) {
            match self.untick(&path, &before, slice, onto).await? {
                Some(tree) => {
                    merged.tree = repo
                        .take_paths(&merged.tree, &tree, |it| it == path)
                        .await?
                }
                None => merged.conflicts.push(path),
            }
        }
        Ok(merged)
    }

    /// Snapshots the worktree under a ref of fanout's own. No command may be running in it.
    pub async fn save(&self, order: &Order, worktree: &mut Worktree) -> Result<Saved> {
        if order.task.is_explore() {
            return Ok(Saved {
                work: None,
                warnings: Vec::new(),
            });
        }
        let (repo, base, slot) = (&self.repo, &worktree.base, &worktree.lease.slot);
        let (tree, mut moved) = (slot.tree(repo), 0);
        let Snapshot {
            tree: snapshot,
            touched,
            has_untracked,
            ..
        } = loop {
            let snapshot = tree.snapshot(base).await?;
            if snapshot.nested.is_empty() {
                break snapshot;
            }
            // A project generator may run `git init`. Its files are the work, and git would see only a link.
            for folder in snapshot.nested {
                moved += 1;
                let aside = slot.folder.join(format!("nested-{moved}.git"));
                remove(&aside);
                std::fs::rename(folder.join(".git"), aside)
                    .context(format_args!("save {}", folder.display()))?;
            }
        };
        worktree.lease.slot.scan = worktree
            .index
            .map(|index| Scan::new(base, touched, has_untracked, index));
        let warnings = self.warnings(worktree).await;
        if snapshot == repo.tree(base).await? {
            return Ok(Saved {
                work: None,
                warnings,
            });
        }
        let message = format!("Unlanded work of {}", order.task.id());
        let (commit, changes) = tokio::try_join!(
            repo.scratch_commit(&snapshot, base, &message),
            repo.changes(base, &snapshot)
        )?;
        self.keep(&order.task, &commit).await?;
        let inputs = Inputs::of(&self.config.settings.setup);
        worktree.setup_is_stale = changes.iter().any(|change| inputs.has(&change.path));
        Ok(Saved {
            work: Some(Work {
                base: base.clone(),
                commit,
                changes,
            }),
            warnings,
        })
    }

    /// Keeps what a person wrote after the worktree was saved as `saved`, in a commit on top of that. Gives its
    /// ref, which outlasts the task.
    pub async fn keep_late_edit(
        &self,
        task: &Task,
        worktree: &Worktree,
        saved: &Oid,
    ) -> Result<Option<String>> {
        let repo = &self.repo;
        let snapshot = worktree
            .lease
            .slot
            .tree(repo)
            .snapshot(&worktree.base)
            .await?
            .tree;
        if snapshot == repo.tree(saved).await? {
            return Ok(None);
        }
        let commit = repo
            .scratch_commit(&snapshot, saved, &format!("Hand edit after {}", task.id()))
            .await?;
        let name = format!("fanout/edits/{}", commit.short());
        repo.git(["update-ref", &format!("refs/{name}"), commit.as_str()])
            .without_hooks()
            .run()
            .await?;
        Ok(Some(name))
    }

    /// Saves the worktree that is still marked as this task's, if there is one.
    pub async fn save_abandoned(&self, order: &Order) -> Result<Option<(Worktree, Saved)>> {
        let Some(mut lease) = self.pool.lease_marked(&order.task.slug()) else {
            return Ok(None);
        };
        let Some(base) = lease
            .slot
            .record
            .unsaved_on
            .clone()
            .filter(|_| lease.slot.path().is_dir())
        else {
            lease.start_over().await;
            return Ok(None);
        };
        let mut worktree = self.worktree(order, lease, base);
        let saved = self.save(order, &mut worktree).await?;
        Ok(Some((worktree, saved)))
    }

    /// Keeps saved work under a ref of the task's own.
    pub async fn keep(&self, task: &Task, commit: &Oid) -> Result<()> {
        let name = format!("{}{commit}", work_refs(task));
        self.repo
            .git(["update-ref", &name, commit.as_str()])
            .without_hooks()
            .run()
            .await
    }

    /// Lets go of all that is kept of tasks that have landed or were discarded.
    pub async fn forget(&self, orders: &[Order]) -> Result<()> {
        if orders.is_empty() {
            return Ok(());
        }
        for order in orders {
            if let Some(lease) = self.pool.lease_marked(&order.task.slug()) {
                Worktree {
                    setup_is_stale: true,
                    ..self.worktree(order, lease, Oid::default())
                }
                .release();
            }
            self.pool.state().refusals.remove(&order.task.key);
        }
        let (repo, folders) = (
            &self.repo,
            orders.iter().map(|order| work_refs(&order.task)),
        );
        let deletions = repo
            .git(["for-each-ref", "--format=delete %(refname)"])
            .args(folders)
            .bytes()
            .await?;
        if deletions.is_empty() {
            return Ok(());
        }
        let _moving = self.pool.moving.lock().await;
        let note = StepNote::begin(repo, vec![repo.common.join("packed-refs.lock")], None)?;
        let deleted = repo
            .git(["update-ref", "--stdin"])
            .without_hooks()
            .input(deletions)
            .run()
            .await;
        note.end();
        deleted
    }

    async fn checkout_snapshot(&self) -> Result<CheckoutSnapshot> {
        let (repo, _moving) = (&self.repo, self.pool.moving.lock().await);
        let stash = repo
            .git(["rev-list", "--walk-reflogs", "refs/stash", "--"])
            .text()
            .await
            .unwrap_or_default();
        let stamped = |path: String| {
            let found = repo.checkout.join(&path).symlink_metadata().ok();
            (
                path,
                found.and_then(|found| Some((found.len(), found.modified().ok()?))),
            )
        };
        Ok(CheckoutSnapshot {
            stash,
            uncommitted: repo.uncommitted().await?.into_iter().map(stamped).collect(),
        })
    }

    async fn warnings(&self, worktree: &Worktree) -> Vec<String> {
        let (repo, mut warnings) = (&self.repo, Vec::new());
        let edited =
            submodules::edited(repo, &worktree.lease.slot.tree(repo), &worktree.base).await;
        if let Some(edited) = edited.ok().filter(|edited| !edited.is_empty()) {
            warnings.push(format!(
                "Changes inside a submodule are not saved: {}.",
                text::some_of(edited, 5)
            ));
        }
        let Some(before) = &worktree.before else {
            return warnings;
        };
        let Ok(after) = self.checkout_snapshot().await else {
            return warnings;
        };
        if before.stash != after.stash {
            let was = text::some_of(
                before.stash.lines().filter_map(|commit| commit.get(..12)),
                5,
            );
            let was = if was.is_empty() {
                "nothing".to_owned()
            } else {
                was
            };
            warnings.push(format!(
                "Your stash changed while this worker ran unconfined. It held {was}."
            ));
        }
        let (old, new) = (&before.uncommitted, &after.uncommitted);
        // A file that is clean again has most likely been committed.
        let changed: Vec<_> = new
            .keys()
            .filter(|path| old.get(*path) != new.get(*path))
            .collect();
        if !changed.is_empty() {
            let changed = text::some_of(changed, 5);
            warnings.push(format!(
                "Your checkout changed while this worker ran unconfined: {changed}."
            ));
        }
        warnings
    }
}

fn work_refs(task: &Task) -> String {
    format!("refs/fanout/work/{}/", task.slug())
}
