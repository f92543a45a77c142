//! Turns saved work into the commit that would land on one parent, and judges its paths.

use super::pool::{Lease, Purpose};
use super::setup::Inputs;
use super::{BatchContext, Order};
use crate::config::project;
use crate::error::Error;
use crate::git::{fields, lossy};
use crate::plan::gate::Change;
use crate::plan::id::Oid;
use crate::plan::settings::Shared;
use crate::plan::slice::{Fault, Stage};

/// A marker as `Repo::merge` writes it, which no file holds on purpose.
const MARKER: &str = "^(<{7}|>{7}) [0-9a-f]{40,64}(:.*)?\r?$";

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Broken(error.full())
    }
}

impl BatchContext {
    pub async fn build(&self, order: &Order, parent: &Oid) -> Stage {
        self.try_build(order, parent)
            .await
            .map_or_else(Stage::Faulty, Stage::Built)
    }

    async fn try_build(&self, order: &Order, parent: &Oid) -> Result<Oid, Fault> {
        let (repo, task) = (&self.repo, &order.task);
        let merged = self
            .merge_work(task, task.work.as_ref().ok_or(Fault::Empty)?, parent)
            .await?;
        let changes = repo.changes(parent, &merged.tree).await?;
        let mut conflicts = merged.conflicts;
        // A worker that was handed markers may have left some in.
        if task.turn > 1 || task.attempts.len() > 1 || task.spec.reverts.is_some() {
            conflicts.extend(self.marked(&merged.tree, &changes).await?);
            conflicts.sort();
            conflicts.dedup();
        }
        let stale: Vec<_> = self
            .config
            .settings
            .shared
            .iter()
            .filter(|shared| is_stale(shared, order))
            .collect();
        let is_remade = |path: &str| stale.iter().any(|shared| shared.paths.contains(path));
        let (remade, conflicts): (Vec<_>, Vec<_>) =
            conflicts.into_iter().partition(|path| is_remade(path));
        if !conflicts.is_empty() {
            return Err(Fault::Conflict(conflicts));
        }
        if changes.is_empty() {
            return Err(Fault::Empty);
        }
        gate(order, &changes)?;

        let (mut tree, mut lease) = (merged.tree, None);
        if !stale.is_empty() {
            tree = repo
                .take_paths(&tree, parent, |path| remade.iter().any(|it| it == path))
                .await?;
            let lease = lease.insert(self.pool.lease(Purpose::Check, &task.slug()));
            tree = self.regenerate(order, lease, parent, &tree, &stale).await?;
            if tree == repo.tree(parent).await? {
                return Err(Fault::Empty);
            }
        }
        let (tree, tracked) = self.track(order, tree).await?;
        self.commit(order, lease, parent, tree, &tracked).await
    }

    /// Those of the changed files that hold conflict markers.
    async fn marked(&self, tree: &Oid, changes: &[Change]) -> Result<Vec<String>, Fault> {
        let mut marked = Vec::new();
        for some in changes.chunks(200) {
            let grep = self.repo.git([
                "grep",
                "--no-color",
                "-l",
                "-z",
                "-E",
                MARKER,
                tree.as_str(),
            ]);
            let found = grep
                .paths(some.iter().map(|change| &change.path))
                .output()
                .await?
                .stdout;
            marked.extend(
                fields(&found).filter_map(|found| Some(lossy(found).split_once(':')?.1.to_owned())),
            );
        }
        Ok(marked)
    }

    /// `tree`, with each of these shared files as its command makes it. Whatever else a command changes is left out.
    async fn regenerate(
        &self,
        order: &Order,
        lease: &mut Lease,
        parent: &Oid,
        tree: &Oid,
        stale: &[&Shared],
    ) -> Result<Oid, Fault> {
        let repo = &self.repo;
        let commit = repo.scratch_commit(tree, parent, "To regenerate").await?;
        // On the merged tree the lockfile is out of date, which an installer would refuse.
        self.ready(order, lease, parent).await?;
        let worktree = self.reset(lease, &commit).await?;
        let launcher = self.launcher(order, lease, true);
        for command in stale.iter().filter_map(|shared| shared.regenerate.as_ref()) {
            let finished = self
                .run(order, &launcher, command, "regenerate.log")
                .await?;
            if let Some(how) = self.how_it_failed(&finished) {
                let lines = self.failing_lines(&finished.output, &worktree.path);
                return Err(Fault::Red {
                    command: command.clone(),
                    how,
                    lines,
                    already: false,
                });
            }
        }
        let made = worktree.snapshot(&commit).await?.tree;
        Ok(repo
            .take_paths(tree, &made, |path| {
                stale.iter().any(|shared| shared.paths.contains(path))
            })
            .await?)
    }
}

pub(super) fn gate(order: &Order, changes: &[Change]) -> Result<(), Fault> {
    let strays: Vec<_> = changes
        .iter()
        .filter(|change| order.gate.judge(change).is_some())
        .cloned()
        .collect();
    if strays.is_empty() {
        Ok(())
    } else {
        Err(Fault::Strays(strays))
    }
}

/// A package manager's lockfile follows from the manifests. What any other command reads can't be known.
fn is_stale(shared: &Shared, order: &Order) -> bool {
    let Some(command) = &shared.regenerate else {
        return false;
    };
    let inputs = Inputs::of([command]);
    !project::is_usual_regenerate(command)
        || order
            .task
            .changes()
            .any(|change| inputs.has(&change.path) || shared.paths.contains(&change.path))
}
