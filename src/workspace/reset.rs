//! Brings a slot to exactly one commit, whatever was done in it. Only what `sweep` spares stays.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use super::git_folder::mend_pointer;
use super::installed::{self, Stage};
use super::pool::Lease;
use super::ready::{Preparation, Start};
use super::scan::Scan;
use super::sweep::{Caches, Swept, sweep};
use super::{Workspace, build_cache, submodules};
use crate::error::{Context, Error, Result};
use crate::git::{CheckedOut, MOST_PATHS, PoolTree, Repo};
use crate::plan::gate::ChangeKind;
use crate::plan::id::Oid;
use crate::plan::slice::Reuse;
use crate::store::{entries, remove};

/// What an operation that a worker began and never finished leaves in the git directory.
const UNFINISHED: [&str; 7] = [
    "rebase-merge",
    "rebase-apply",
    "sequencer",
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "SQUASH_MSG",
];
/// More of that, which a repository with reftable keeps in its tables and any other as files.
const UNFINISHED_REFS: [&str; 4] = [
    "AUTO_MERGE",
    "CHERRY_PICK_HEAD",
    "MERGE_AUTOSTASH",
    "REVERT_HEAD",
];
/// The clock that stamps files lags a little behind the one that is read.
const A_FILES_SECOND: Duration = Duration::from_millis(1_020);

pub async fn reset(workspace: &Workspace, lease: &mut Lease, commit: &Oid) -> Result<PoolTree> {
    Ok(begin(workspace, lease, commit).await?.tree)
}

/// Resets the slot, and says what it still holds.
pub(super) async fn begin<'a>(
    workspace: &'a Workspace,
    lease: &'a mut Lease,
    commit: &'a Oid,
) -> Result<Preparation<'a>> {
    workspace.context.repo.config().await?;
    let waiting = workspace.pool.wait_if_that_pays(lease);
    let making = workspace.cancel.run_until_cancelled(waiting).await;
    let mut turn = None;
    if lease.slot.is_made() {
        let taking = workspace.pool.cores.take();
        turn = workspace.cancel.run_until_cancelled(taking).await;
    } else {
        workspace.stop_if_cancelled()?;
    }
    let dependencies = workspace.make_room(lease, commit).await?;
    let (tree, kept) = recycle_or_make(workspace, lease, commit).await?;
    drop(turn);
    drop(making);
    workspace.surround(lease, &dependencies)?;
    let imports = workspace.context.imports().await;
    imports.write_hook(&lease.slot.folder, &tree.path)?;

    let is_new = kept.is_none();
    let Kept { stages, swept } = kept.unwrap_or_default();
    let mut preparation = Preparation {
        workspace,
        lease,
        tree,
        commit,
        start: Start::Warm,
        stages,
        swept,
        is_new,
        is_touched: is_new,
        cached: Reuse::Nothing,
    };
    let record = &preparation.lease.slot.record;
    // A change in its surroundings withdraws the record.
    let intact = record
        .setup
        .as_ref()
        .map_or(0, |_| preparation.swept.intact);
    // A record of `setup` that was withdrawn, or that another version wrote, leaves its list of leftovers behind.
    let has_stale_leftovers =
        preparation.stages.is_empty() && !preparation.tree.leftovers().is_subset(&record.included);
    if intact < preparation.stages.len() || has_stale_leftovers {
        preparation.keep_stages(intact, Caches::Keep).await?;
    }
    Ok(preparation)
}

/// What a recycled slot holds beside the commit's files.
#[derive(Default)]
struct Kept {
    stages: Vec<Stage>,
    swept: Swept,
}

/// A slot that can't be recycled is replaced, and one that can't be made leaves nothing behind.
async fn recycle_or_make(
    workspace: &Workspace,
    lease: &mut Lease,
    commit: &Oid,
) -> Result<(PoolTree, Option<Kept>)> {
    let scan = lease.slot.scan.take();
    if lease.slot.is_made() {
        match recycle(workspace, lease, scan, commit).await {
            Ok((tree, kept)) => return Ok((tree, Some(kept))),
            Err(error) => tracing::warn!("replacing {}: {error}", lease.slot.path().display()),
        }
        lease.start_over().await;
    }
    let made = make(workspace, lease, commit).await;
    if made.is_err() {
        lease.start_over().await;
    }
    Ok((made.context("make a worktree")?, None))
}

async fn make(workspace: &Workspace, lease: &Lease, commit: &Oid) -> Result<PoolTree> {
    let repo = &workspace.context.repo;
    let slot = &lease.slot;
    let tree = slot.tree(repo);
    slot.begin()?;

    let registry = workspace.pool.registry.lock().await;
    let add = repo
        .git(["worktree", "add", "-q", "--no-checkout", "--detach"])
        .without_hooks();
    add.args([slot.root().as_os_str(), commit.0.as_ref()])
        .run()
        .await?;
    slot.move_to_place(&tree)?;
    drop(registry);

    // git copies the user's sparse patterns, and a check must see every file.
    tree.follow(lease.cone.as_ref())?;
    tree.git(["read-tree", "--reset", "-u", commit.as_str()])
        .set("checkout.workers", "0")
        .run()
        .await?;
    tree.note_checkout(commit);
    submodules::fill(repo, &tree, commit).await?;
    slot.store()?;
    Ok(tree)
}

async fn recycle(
    workspace: &Workspace,
    lease: &Lease,
    scan: Option<Scan>,
    commit: &Oid,
) -> Result<(PoolTree, Kept)> {
    let repo = &workspace.context.repo;
    let slot = &lease.slot;
    let tree = slot.tree(repo);
    remove(&slot.temporary());

    let locks = entries(&tree.admin).into_iter().filter(|path| {
        path.extension()
            .is_some_and(|extension| extension == "lock")
    });
    let unfinished = UNFINISHED
        .iter()
        .chain(&UNFINISHED_REFS)
        .map(|name| tree.admin.join(name));
    for path in locks.chain(unfinished) {
        remove(&path);
    }
    if tree.admin.join("reftable").exists() {
        let deletions = UNFINISHED_REFS
            .map(|name| format!("delete {name}\n"))
            .concat();
        tree.git(["update-ref", "--no-deref", "--stdin"])
            .input(deletions)
            .run()
            .await?;
    }
    mend_pointer(&tree)?;
    tree.follow(lease.cone.as_ref())?;

    // Only a checkout of everything applies a cone.
    let scan = scan.filter(|_| lease.cone.is_none());
    let checked_out = tree.checked_out();
    let known = known_differences(repo, &tree, scan, checked_out.as_ref(), commit).await;
    let changed = check_out(&tree, known, checked_out, commit).await?;
    if tree.has_respelled().await? {
        return Err(Error::new(
            "it has a file under a name in another letter case",
        ));
    }
    submodules::fill(repo, &tree, commit).await?;

    let stages = installed::load(slot);
    let swept = sweep(workspace, slot, commit, &stages, Caches::Keep).await?;
    if swept.had_attributes {
        return Err(Error::new(
            "its files were written under a .gitattributes that the commit lacks",
        ));
    }
    build_cache::drop_generated(&workspace.context.config.recipes, slot, &swept, &changed)?;
    Ok((tree, Kept { stages, swept }))
}

/// The files to write, if they are known without git's scan, and few enough to be written by name.
async fn known_differences(
    repo: &Repo,
    tree: &PoolTree,
    scan: Option<Scan>,
    checked_out: Option<&CheckedOut<'_>>,
    commit: &Oid,
) -> Option<Vec<String>> {
    let Scan {
        commit: old,
        touched,
        ..
    } = match scan.filter(|scan| scan.holds_for(tree)) {
        Some(scan) => scan,
        None => Scan::of(tree, checked_out?)?,
    };
    let changes = repo.changes(&old, commit).await.ok()?;
    // With a deletion, a file may become a folder or change its case, and then the order of the writes matters.
    if changes.len() + touched.len() > MOST_PATHS
        || changes
            .iter()
            .any(|change| change.kind == ChangeKind::Deleted)
    {
        return None;
    }
    let changed = changes.into_iter().map(|change| change.path);
    Some(changed.chain(touched).collect())
}

/// Makes every tracked file as `commit` has it, and so that caches can tell which have changed. Gives those
/// that it had otherwise.
async fn check_out(
    tree: &PoolTree,
    known: Option<Vec<String>>,
    checked_out: Option<CheckedOut<'_>>,
    commit: &Oid,
) -> Result<Vec<String>> {
    let stamp = |path: &str| {
        let file = tree.path.join(path).symlink_metadata().ok()?;
        Some((file.len(), file.mtime()))
    };
    let paths = match &known {
        Some(paths) => paths.clone(),
        None => tree.staged_otherwise(commit).await.unwrap_or_default(),
    };
    let before: Vec<_> = paths
        .iter()
        .filter_map(|path| Some((path, stamp(path)?)))
        .collect();
    if known.is_some() && write(tree, checked_out, commit, &paths).await.is_ok() {
        tree.detach_at(commit).await?;
    } else {
        restore(tree, commit).await?;
    }
    // Python's bytecode, like other caches, takes a file for unchanged if its size and second are.
    let alike: Vec<_> = before
        .into_iter()
        .filter(|(path, old)| stamp(path) == Some(*old))
        .map(|(path, _)| path)
        // One that lies beyond a link is no file of this worktree's.
        .filter(|path| tree.metadata(path.as_ref()).is_some())
        .collect();
    if !alike.is_empty() {
        let into_second = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .subsec_nanos();
        tokio::time::sleep(A_FILES_SECOND - Duration::from_nanos(into_second.into())).await;
        for file in alike
            .into_iter()
            .map(|path| tree.path.join(path))
            .filter(|file| file.is_file())
        {
            remove(&file);
        }
        restore(tree, commit).await?;
    }
    Ok(paths)
}

async fn write(
    tree: &PoolTree,
    checked_out: Option<CheckedOut<'_>>,
    commit: &Oid,
    paths: &[String],
) -> Result<()> {
    if let Some(checked_out) = checked_out
        && checked_out.move_to(commit, paths).await.is_some()
    {
        return Ok(());
    }
    if paths.is_empty() {
        Ok(())
    } else {
        tree.git(["checkout", "-q", "-f", commit.as_str()])
            .paths(paths)
            .run()
            .await
    }
}

/// Puts every tracked file back.
pub(super) async fn restore(tree: &PoolTree, commit: &Oid) -> Result<()> {
    tree.git(["read-tree", "--reset", "-u", commit.as_str()])
        .run()
        .await?;
    tree.note_checkout(commit);
    tree.detach_at(commit).await
}
