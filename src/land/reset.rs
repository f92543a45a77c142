//! Brings a slot to exactly one commit, whatever was done in it. Ignored files and the set-up's leftovers stay.

use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use super::pool::Lease;
use super::{Imports, Site, submodules};
use crate::error::{Context, Error, Result};
use crate::git::{IndexStamp, PoolTree};
use crate::plan::gate::ChangeKind;
use crate::plan::id::Oid;
use crate::store::layout::make_private;
use crate::store::{entries, remove};

/// What an operation that a worker began and never finished leaves in the git directory.
const UNFINISHED: [&str; 8] = [
    "rebase-merge",
    "rebase-apply",
    "sequencer",
    "info/sparse-checkout",
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "SQUASH_MSG",
];
/// More of that, which a repository with reftable keeps in its tables and any other as files.
const UNFINISHED_REFS: [&str; 4] = ["AUTO_MERGE", "CHERRY_PICK_HEAD", "MERGE_AUTOSTASH", "REVERT_HEAD"];
/// A worktree that has lain idle for longer is scanned again, as anything may have touched it.
const SCAN_HOLDS: Duration = Duration::from_secs(10);
/// git compares every path that it is given with every file, so for more of them a scan is quicker.
const MOST_PATHS: usize = 64;

/// What the last look at every tracked file found, after the last command had ended. It spares the next use a look.
pub(super) struct Scan {
    commit: Oid,
    /// The files that are not as they were checked out.
    touched: Vec<String>,
    /// From before the first command, which may have run git.
    index: IndexStamp,
    at: Instant,
}

impl Scan {
    pub fn new(commit: &Oid, touched: Vec<String>, index: IndexStamp) -> Self {
        Self { commit: commit.clone(), touched, index, at: Instant::now() }
    }
}

impl Site {
    pub(super) async fn reset(&self, lease: &mut Lease, commit: &Oid) -> Result<PoolTree> {
        let tree = self.recycle_or_make(lease, commit).await?;
        self.imports.get_or_init(|| Imports::find(&self.repo)).await.write_hook(&lease.slot)?;
        Ok(tree)
    }

    /// A slot that can't be recycled is replaced, and one that can't be made leaves nothing behind.
    async fn recycle_or_make(&self, lease: &mut Lease, commit: &Oid) -> Result<PoolTree> {
        let scan = lease.slot.scan.take();
        if lease.slot.is_made() {
            match self.recycle(lease, scan, commit).await {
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
        tree.git(["read-tree", "--reset", "-u", commit.as_str()]).set("checkout.workers", "0").run().await?;
        submodules::fill(repo, &tree, commit).await?;
        slot.store()?;
        Ok(tree)
    }

    async fn recycle(&self, lease: &Lease, scan: Option<Scan>, commit: &Oid) -> Result<PoolTree> {
        let (repo, slot) = (&self.repo, &lease.slot);
        let tree = slot.tree(repo);
        remove(&slot.temporary());
        make_private(&slot.temporary())?;
        let locks = entries(&tree.admin).into_iter().filter(|path| path.extension().is_some_and(|it| it == "lock"));
        let unfinished = UNFINISHED.iter().chain(&UNFINISHED_REFS).map(|name| tree.admin.join(name));
        locks.chain(unfinished).for_each(|path| remove(&path));
        if tree.admin.join("reftable").exists() {
            let deletions = UNFINISHED_REFS.map(|name| format!("delete {name}\n")).concat();
            tree.git(["update-ref", "--no-deref", "--stdin"]).input(deletions).run().await?;
        }
        mend_pointer(&tree)?;
        if self.catch_up(&tree, scan, commit).await.is_none() {
            restore(&tree, commit).await?;
        }
        if clean(&tree).await?.contains(".gitattributes") {
            return Err(Error::new("its files were written under a .gitattributes that the commit lacks"));
        }
        submodules::fill(repo, &tree, commit).await?;
        Ok(tree)
    }

    /// Does what `restore` does, by writing only the files that are known to differ. `None` if that won't do.
    async fn catch_up(&self, tree: &PoolTree, scan: Option<Scan>, commit: &Oid) -> Option<()> {
        let scan = scan.filter(|scan| scan.at.elapsed() < SCAN_HOLDS && Some(scan.index) == tree.index_stamp())?;
        let changes = self.repo.changes(&scan.commit, commit).await.ok()?;
        // With a deletion, a file may become a folder or change its case, and then the order of the writes matters.
        if changes.len() + scan.touched.len() > MOST_PATHS || changes.iter().any(|it| it.kind == ChangeKind::Deleted) {
            return None;
        }
        let paths: Vec<_> = changes.iter().map(|change| &change.path).chain(&scan.touched).collect();
        if !paths.is_empty() {
            tree.git(["checkout", "-q", "-f", commit.as_str()]).paths(paths).run().await.ok()?;
        }
        tree.detach_at(commit).await.ok()
    }
}

/// Puts every tracked file back.
pub(super) async fn restore(tree: &PoolTree, commit: &Oid) -> Result<()> {
    tree.git(["read-tree", "--reset", "-u", commit.as_str()]).run().await?;
    tree.detach_at(commit).await
}

/// Removes the untracked files, and gives git's words on what they were.
pub(super) async fn clean(tree: &PoolTree) -> Result<String> {
    let spared = tree.leftovers().into_iter().flat_map(|path| ["-e".to_owned(), literal_pattern(&path)]);
    tree.git(["clean", "-ffd"]).args(spared).text().await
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
