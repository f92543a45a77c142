//! Sorts what is on disk when an engine starts: worktrees to use, orphans to save, and fanout's own rubbish.
//!
//! Only what fanout marked as half made, or set aside to delete, counts as rubbish. A lost record proves nothing.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::git_folder::{self, mend_pointer};
use super::orphans::Orphan;
use super::slot::Slot;
use super::{scratch, seeds};
use crate::git::{Repo, is_of_the_pool, pool_root};
use crate::store::entries;

#[derive(Default)]
pub(super) struct Inventory {
    pub idle: Vec<Slot>,
    pub orphans: Vec<Orphan>,
    pub rubbish: Vec<PathBuf>,
    /// Entries in the git directory that stand for none of those worktrees.
    pub stale_admins: Vec<PathBuf>,
}

impl Inventory {
    /// It also points each worktree at the repository, which may have moved.
    pub fn take(repo: &Repo, pools: &[PathBuf]) -> Self {
        let mut inventory = Self::default();
        for folder in pools.iter().flat_map(|pool| entries(pool)) {
            // The seeds of an earlier pool are rubbish.
            if folder != pools[0].join(seeds::FOLDER) {
                inventory.add(repo, Slot::load(&folder));
            }
        }

        let mut admins = entries(&repo.common.join("worktrees"));
        admins.retain(|admin| is_of_the_pool(admin));
        for admin in &admins {
            inventory.add_from_elsewhere(repo, pools, admin);
        }

        let orphans = inventory.orphans.iter().map(Orphan::slot);
        let slots = inventory.idle.iter().chain(orphans);
        let in_use: HashSet<_> = slots.map(|slot| slot.tree(repo).admin).collect();
        admins.retain(|admin| !in_use.contains(admin));
        inventory.stale_admins = admins;
        inventory
    }

    fn add(&mut self, repo: &Repo, slot: Slot) {
        scratch::remove_abandoned(&slot);
        if slot.is_rubbish() {
            self.rubbish.push(slot.folder);
            return;
        }
        if let Err(error) = mend_pointer(&slot.tree(repo)) {
            tracing::warn!("{error}");
        }
        if slot.has_record() {
            self.idle.push(slot);
        } else {
            self.orphans.push(Orphan::Own(slot));
        }
    }

    /// git may know of worktrees in another data folder: this repository's record of that folder was lost, or this is
    /// a copy of a repository.
    fn add_from_elsewhere(&mut self, repo: &Repo, pools: &[PathBuf], admin: &Path) {
        let Some(pointer) = path_in(&admin.join("gitdir")) else {
            return;
        };
        let Some(folder) = pool_root(&pointer).and_then(Path::parent) else {
            return;
        };
        let slot = Slot::load(folder);
        let is_known = pools.iter().any(|pool| folder.starts_with(pool));
        if is_known || slot.is_rubbish() || slot.tree(repo).admin != admin {
            return;
        }

        let Some(owner) = git_folder::owner(&slot) else {
            return;
        };
        let may_hold_work = !slot.has_record() || slot.record.unsaved_on.is_some();
        if owner == admin {
            self.add(repo, slot);
        } else if may_hold_work && !owner.exists() {
            // The original was deleted or has moved, and there is no telling which.
            self.orphans.push(Orphan::Foreign(slot));
        }
    }
}

/// The path that one of git's link files holds.
fn path_in(file: &Path) -> Option<PathBuf> {
    let content = fs::read(file).ok()?;
    let path = content.trim_ascii_end();
    Some(file.parent()?.join(OsStr::from_bytes(path)))
}
