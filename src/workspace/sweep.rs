//! Removes whatever is not tracked from a slot, ignored or not.
//!
//! Only this stays: what `setup` made and nothing has changed since, the included files, and ignored caches that a recipe
//! knows or `cache` names.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::installed::{Stage, Stamp};
use super::slot::{OUTSIDE, Slot};
use super::surroundings::ENVIRONMENT_FOLDER;
use super::{Workspace, build_cache, submodules};
use crate::error::{Error, Result};
use crate::git::fields;
use crate::plan::id::Oid;
use crate::store::{entries, remove};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caches {
    Keep,
    Remove,
}

/// What is left. Its paths are as `Slot::locate` takes them.
#[derive(Default)]
pub struct Swept {
    /// The topmost files and folders that hold nothing tracked.
    pub untracked: BTreeSet<PathBuf>,
    /// The caches that a recipe knows.
    pub known: Vec<PathBuf>,
    /// Those that `cache` names.
    pub named: Vec<PathBuf>,
    /// How many stages, from the first, still have all that they made.
    pub intact: usize,
    /// An untracked `.gitattributes` was removed.
    pub had_attributes: bool,
}

impl Swept {
    pub fn caches(&self) -> impl Iterator<Item = &PathBuf> {
        self.known.iter().chain(&self.named)
    }

    pub fn has_caches(&self) -> bool {
        self.caches().next().is_some()
    }
}

/// The tracked files must be as `commit` has them.
pub async fn sweep(
    workspace: &Workspace,
    slot: &Slot,
    commit: &Oid,
    stages: &[Stage],
    caches: Caches,
) -> Result<Swept> {
    let mut sweep = Sweep {
        workspace,
        slot,
        stages,
        caches,
        found: vec![0; stages.len()],
        removed: Vec::new(),
        swept: Swept::default(),
    };
    for path in untracked(workspace, slot, commit).await? {
        if sweep.keeps_topmost(&path) {
            sweep.swept.untracked.insert(path);
        } else if path.ends_with(".gitattributes") {
            sweep.swept.had_attributes = true;
        }
    }

    let mut whole = BTreeSet::new();
    if sweep.swept.has_caches() {
        let unignored = others(workspace, slot, commit, "--exclude-standard").await?;
        whole = sweep.remove_from_caches(unignored);
    }

    let is_left = |place: &&PathBuf| place.symlink_metadata().is_ok();
    if let Some(place) = sweep.removed.iter().find(is_left) {
        return Err(Error::new(format!("could not remove {}", place.display())));
    }
    let is_intact = |(stage, found): &(&Stage, usize)| {
        let has_cache = |path: &String| whole.contains(Path::new(path));
        stage.made.files.len() == *found && stage.made.caches.iter().all(has_cache)
    };
    let counted = stages.iter().zip(sweep.found);
    sweep.swept.intact = counted.take_while(is_intact).count();
    Ok(sweep.swept)
}

/// The topmost files and folders that hold nothing tracked, and the output that the slot has outside its worktree.
pub async fn untracked(workspace: &Workspace, slot: &Slot, commit: &Oid) -> Result<Vec<PathBuf>> {
    let mut paths = others(workspace, slot, commit, "--directory").await?;
    paths.extend(outside(workspace, slot));
    Ok(paths)
}

fn outside(workspace: &Workspace, slot: &Slot) -> Vec<PathBuf> {
    let mut paths = build_cache::outside(&workspace.context.config.recipes, slot);
    // With no `setup`, it is emptied for each use anyway.
    if !workspace.rules.setup.is_empty() {
        paths.extend(children(slot, &Path::new(OUTSIDE).join(ENVIRONMENT_FOLDER)));
    }
    paths
}

async fn others(
    workspace: &Workspace,
    slot: &Slot,
    commit: &Oid,
    how: &str,
) -> Result<Vec<PathBuf>> {
    let repo = &workspace.context.repo;
    let tree = slot.tree(repo);
    let command = ["ls-files", "-z", "--others", how];
    let untracked = slot.folders.untracked(repo, &tree.path, commit).await;
    let listing = untracked.list(tree.git(command)).await?;
    let mut paths: Vec<_> = fields(&listing)
        .map(|path| PathBuf::from(OsStr::from_bytes(path)))
        .collect();
    paths.extend(submodules::list(repo, &tree, commit, &command).await?);
    // This drops a folder's closing slash.
    Ok(paths.iter().map(|path| path.iter().collect()).collect())
}

pub fn children(slot: &Slot, folder: &Path) -> Vec<PathBuf> {
    let child = |entry: &PathBuf| folder.join(entry.file_name().unwrap_or_default());
    entries(&slot.locate(folder)).iter().map(child).collect()
}

struct Sweep<'a> {
    workspace: &'a Workspace,
    slot: &'a Slot,
    stages: &'a [Stage],
    caches: Caches,
    /// For each stage, how many of its files are as it left them.
    found: Vec<usize>,
    removed: Vec<PathBuf>,
    swept: Swept,
}

impl Sweep<'_> {
    fn keeps_topmost(&mut self, path: &Path) -> bool {
        let recipes = &self.workspace.context.config.recipes;
        if self.caches == Caches::Keep
            && !self.workspace.rules.cache.contains(&path.to_string_lossy())
            && let Some(cache) = build_cache::at(recipes, self.slot, path)
        {
            for product in build_cache::parts(&self.slot.locate(path), &cache.products) {
                self.keeps(&path.join(product), false);
            }
            self.swept.known.push(path.to_owned());
            return true;
        }
        self.keeps(path, false)
    }

    /// Removes what may not stay at or below `path`, and says whether anything is left.
    fn keeps(&mut self, path: &Path, is_in_made: bool) -> bool {
        let place = self.slot.locate(path);
        let Ok(found) = place.symlink_metadata() else {
            return false;
        };
        let key = path.to_string_lossy();
        let stamp = Stamp::of(&found);
        let has_made = |stage: &Stage| stage.made.files.get(&*key) == Some(&stamp);
        let maker = self.stages.iter().position(has_made);
        if let Some(stage) = maker {
            self.found[stage] += 1;
        } else if self.caches == Caches::Keep && self.workspace.rules.cache.contains(&key) {
            self.swept.named.push(path.to_owned());
            return true;
        }

        let mut stays = maker.is_some();
        if found.is_dir() {
            let recipes = &self.workspace.context.config.recipes;
            let name = key.rsplit('/').next().unwrap_or_default();
            if is_in_made && recipes.is_bytecode_folder(name) {
                return true;
            }
            for child in children(self.slot, path) {
                stays |= self.keeps(&child, maker.is_some());
            }
        } else {
            stays |= self.slot.record.included.contains(&*key);
        }
        if !stays {
            remove(&place);
            if place.symlink_metadata().is_ok() {
                // It may yet go with the folder that it is in.
                self.removed.push(place);
            }
        }
        stays
    }

    /// What no rule ignores would become part of the next task's work. Gives the caches that held none of it.
    fn remove_from_caches(&mut self, unignored: Vec<PathBuf>) -> BTreeSet<PathBuf> {
        let all: BTreeSet<_> = self.swept.caches().cloned().collect();
        let mut whole = all.clone();
        for path in unignored {
            if let Some(cache) = path.ancestors().find(|above| all.contains(*above))
                && !self.slot.record.included.contains(&*path.to_string_lossy())
            {
                whole.remove(cache);
                remove(&self.slot.locate(&path));
                self.removed.push(self.slot.locate(&path));
            }
        }
        for cache in all.difference(&whole) {
            if !has_a_file(&self.slot.locate(cache)) {
                remove(&self.slot.locate(cache));
                self.swept.known.retain(|path| path != cache);
                self.swept.named.retain(|path| path != cache);
            }
        }
        whole
    }
}

fn has_a_file(place: &Path) -> bool {
    match place.symlink_metadata() {
        Ok(found) if found.is_dir() => entries(place).iter().any(|entry| has_a_file(entry)),
        found => found.is_ok(),
    }
}
