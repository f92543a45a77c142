//! Brings a slot to exactly one commit, whatever was done in it. Ignored files and the set-up's leftovers stay.

use std::os::unix::ffi::OsStrExt;

use super::pool::{Lease, entries, remove};
use super::{Site, submodules};
use crate::error::{Context, Result};
use crate::git::PoolTree;
use crate::plan::id::Oid;
use crate::store::layout::make_private;

/// What an operation that a worker began and never finished leaves in the git directory.
const UNFINISHED: [&str; 4] = ["rebase-merge", "rebase-apply", "sequencer", "info/sparse-checkout"];

impl Site {
    /// A slot that can't be recycled is replaced, and one that can't be made leaves nothing behind.
    pub(super) async fn reset(&self, lease: &mut Lease, commit: &Oid) -> Result<PoolTree> {
        if lease.slot.is_made() {
            match self.recycle(lease, commit).await {
                Ok(tree) => return Ok(tree),
                Err(error) => tracing::warn!("replacing {}: {error}", lease.slot.path().display()),
            }
            lease.start_over().await;
        }
        let made = self.make(lease, commit).await;
        if made.is_err() {
            lease.start_over().await;
        }
        made.context("make a worktree")
    }

    async fn make(&self, lease: &Lease, commit: &Oid) -> Result<PoolTree> {
        let (repo, slot) = (&self.repo, &lease.slot);
        let tree = slot.tree(repo);
        [slot.temporary(), slot.cache()].iter().try_for_each(|folder| make_private(folder))?;
        let registry = self.pool.registry.lock().await;
        let add = repo.git(["worktree", "add", "-q", "--no-checkout", "--detach"]).without_hooks();
        add.args([tree.path.as_os_str(), commit.0.as_ref()]).run().await?;
        drop(registry);
        // git copies the user's sparse patterns, and a check must see every file.
        remove(&tree.admin.join("info/sparse-checkout"));
        tree.git(["checkout", "-q", "-f", "--detach", commit.as_str()]).set("checkout.workers", "0").run().await?;
        submodules::fill(repo, &tree, commit).await?;
        slot.store()?;
        Ok(tree)
    }

    async fn recycle(&self, lease: &Lease, commit: &Oid) -> Result<PoolTree> {
        let (repo, slot) = (&self.repo, &lease.slot);
        let tree = slot.tree(repo);
        remove(&slot.temporary());
        make_private(&slot.temporary())?;
        let locks = entries(&tree.admin).into_iter().filter(|path| path.extension().is_some_and(|it| it == "lock"));
        locks.chain(UNFINISHED.map(|name| tree.admin.join(name))).for_each(|path| remove(&path));
        mend_pointer(&tree)?;
        restore(&tree, commit).await?;
        clean(&tree).await?;
        submodules::fill(repo, &tree, commit).await?;
        Ok(tree)
    }
}

/// Puts every tracked file back. Unlike `reset --hard`, this moves no branch that a worker has switched to.
pub(super) async fn restore(tree: &PoolTree, commit: &Oid) -> Result<()> {
    tree.git(["checkout", "-q", "-f", "--detach", commit.as_str()]).run().await
}

pub(super) async fn clean(tree: &PoolTree) -> Result<()> {
    let spared = tree.leftovers().into_iter().flat_map(|path| ["-e".to_owned(), literal_pattern(&path)]);
    tree.git(["clean", "-ffdq"]).args(spared).run().await
}

/// Commands find the repository through the `.git` file, which any of them can rewrite.
pub(super) fn mend_pointer(tree: &PoolTree) -> Result<()> {
    let (pointer, wanted) = (tree.path.join(".git"), [b"gitdir: ", tree.admin.as_os_str().as_bytes(), b"\n"].concat());
    let is_file = pointer.symlink_metadata().is_ok_and(|found| found.is_file());
    if is_file && std::fs::read(&pointer).is_ok_and(|found| found == wanted) {
        return Ok(());
    }
    remove(&pointer);
    std::fs::write(&pointer, wanted).context(format_args!("write {}", pointer.display()))
}

/// The ignore pattern that matches this path alone.
fn literal_pattern(path: &str) -> String {
    let escaped = path.chars().flat_map(|c| "\\*?[ ".contains(c).then_some('\\').into_iter().chain([c]));
    std::iter::once('/').chain(escaped).collect()
}
