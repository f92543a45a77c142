//! Keeps a worktree's copies of the files that `.worktreeinclude` lists as the checkout has them.

use std::fs;
use std::path::Path;

use super::pool::Lease;
use super::setup::MOST_LEFTOVERS;
use crate::context::BatchContext;
use crate::error::{Context, Result};
use crate::git::PoolTree;
use crate::store::remove;

/// Whether it changed any file.
pub async fn include(context: &BatchContext, lease: &mut Lease, tree: &PoolTree) -> Result<bool> {
    let wanted = context.list_included().await?;
    let mut changed = wanted != lease.slot.record.included;
    if changed {
        let mut leftovers = tree.leftovers();
        for path in lease.slot.record.included.difference(&wanted) {
            make_way(&tree.path, path).context(format_args!("remove {path}"))?;
            leftovers.remove(path);
        }
        leftovers.extend(wanted.iter().take(MOST_LEFTOVERS).cloned());
        tree.set_leftovers(&leftovers)?;
        lease.slot.record.included.clone_from(&wanted);
        lease.slot.store()?;
    }
    for path in &wanted {
        changed |= copy(&context.repo.checkout, &tree.path, path)
            .context(format_args!("copy {path} into a worktree"))?;
    }
    Ok(changed)
}

/// Whether the copy had to be made.
fn copy(checkout: &Path, worktree: &Path, path: &str) -> std::io::Result<bool> {
    let from = checkout.join(path);
    let to = worktree.join(path);
    let source = from.metadata()?;
    let time = source.modified()?;
    if to.symlink_metadata().is_ok_and(|existing| {
        existing.is_file()
            && existing.len() == source.len()
            && existing.modified().ok() == Some(time)
    }) {
        return Ok(false);
    }
    make_way(worktree, path)?;
    fs::copy(from, &to)?;
    fs::File::open(to)?.set_modified(time)?;
    Ok(true)
}

/// Leaves nothing at `path`, and real folders above it: a link that a worker left could lead anywhere.
fn make_way(worktree: &Path, path: &str) -> std::io::Result<()> {
    for folder in path
        .match_indices('/')
        .map(|(at, _)| worktree.join(&path[..at]))
    {
        if !folder.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            remove(&folder);
            fs::create_dir(folder)?;
        }
    }
    remove(&worktree.join(path));
    Ok(())
}
