//! The record of `setup` in one slot: what it ran on, what it read, and every file that it made.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::reads::Reads;
use super::slot::Slot;
use super::sweep::{self, Swept};
use super::{Workspace, build_cache};
use crate::error::{Context, Result};
use crate::plan::id::Oid;
use crate::store;

const FILE: &str = "setup.json";

/// Some of the `setup` commands, as they last ran to the end.
#[derive(Serialize, Deserialize)]
pub struct Stage {
    pub run: Run,
    pub made: Made,
    /// It changed what an earlier stage made, so it can't be run again without that one.
    pub alters_earlier: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    /// Of all that the commands were given, other than the commit.
    pub digest: String,
    pub commit: Oid,
    pub reads: Reads,
}

/// Its paths are as `Slot::locate` takes them.
#[derive(Default, Serialize, Deserialize)]
pub struct Made {
    pub files: BTreeMap<String, Stamp>,
    /// Checks may change these, but they must be there.
    pub caches: Vec<String>,
}

/// Mode, size and time. A folder has only the first, as its files are listed too.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp(u32, u64, i64, i64);

impl Stamp {
    pub fn of(found: &Metadata) -> Self {
        if found.is_dir() {
            return Self(found.mode(), 0, 0, 0);
        }
        Self(found.mode(), found.len(), found.mtime(), found.mtime_nsec())
    }
}

/// None, if the record is missing or damaged or has been withdrawn.
pub fn load(slot: &Slot) -> Vec<Stage> {
    if slot.record.setup.is_none() {
        return Vec::new();
    }
    let bytes = std::fs::read(slot.folder.join(FILE)).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}

pub fn save(slot: &mut Slot, stages: &[Stage]) -> Result<()> {
    let digest = stages.first().map(|stage| stage.run.digest.clone());
    if digest.is_some() {
        let bytes = serde_json::to_vec(stages).context("record what setup made")?;
        store::replace(&slot.folder.join(FILE), &bytes)?;
    }
    if slot.record.setup != digest {
        slot.record.setup = digest;
        slot.store()?;
    }
    Ok(())
}

/// Drops all but the first `count` stages, and those that can't stand without the others.
pub fn keep_first(stages: &mut Vec<Stage>, count: usize) {
    if stages.iter().skip(count).any(|stage| stage.alters_earlier) {
        stages.clear();
    }
    stages.truncate(count);
}

/// All that is untracked in a slot, with nothing removed.
#[derive(Default)]
pub struct Census {
    /// Less the caches and the included files.
    pub files: BTreeMap<String, Stamp>,
    pub swept: Swept,
}

impl Census {
    pub async fn take(workspace: &Workspace, slot: &Slot, commit: &Oid) -> Result<Self> {
        let recipes = &workspace.context.config.recipes;
        let mut census = Self::default();
        for path in sweep::untracked(workspace, slot, commit).await? {
            if !workspace.rules.cache.contains(&path.to_string_lossy())
                && let Some(cache) = build_cache::at(recipes, slot, &path)
            {
                for product in build_cache::parts(&slot.locate(&path), &cache.products) {
                    census.add(workspace, slot, &path.join(product));
                }
                census.swept.known.push(path.clone());
            } else {
                census.add(workspace, slot, &path);
            }
            census.swept.untracked.insert(path);
        }
        Ok(census)
    }

    fn add(&mut self, workspace: &Workspace, slot: &Slot, path: &Path) {
        let Ok(found) = slot.locate(path).symlink_metadata() else {
            return;
        };
        let key = path.to_string_lossy();
        if workspace.rules.cache.contains(&key) {
            self.swept.named.push(path.to_owned());
            return;
        }
        let name = key.rsplit('/').next().unwrap_or_default();
        let recipes = &workspace.context.config.recipes;
        if slot.record.included.contains(&*key)
            || found.is_dir() && recipes.is_bytecode_folder(name)
        {
            return;
        }

        self.files.insert(key.into_owned(), Stamp::of(&found));
        if found.is_dir() {
            for child in sweep::children(slot, path) {
                self.add(workspace, slot, &child);
            }
        }
    }
}

impl Made {
    /// The files and folders that lie in no other of them.
    pub fn topmost(&self) -> Vec<PathBuf> {
        let is_topmost = |path: &&String| match path.rsplit_once('/') {
            Some((folder, _)) => !self.files.contains_key(folder),
            None => true,
        };
        let topmost = self.files.keys().filter(is_topmost);
        topmost.map(PathBuf::from).collect()
    }
}
