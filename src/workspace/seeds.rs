//! Copies of what one worktree has built or installed, for others to start from.
//!
//! A worktree is wanted again as soon as it is idle, so the pool keeps a copy that no command can write to. One that is
//! replaced lasts until its last reader is done.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::installed::Run;
use crate::error::{Context, Result};
use crate::store::layout::make_private;
use crate::store::{self, entries, remove, size};
use crate::sync::lock;

/// In the pool's folder.
pub const FOLDER: &str = "seeds";
/// It is written last, so a seed without it is half made.
const LABEL_FILE: &str = "seed.json";

/// The place of one kind of seed.
pub struct Shelf {
    folder: PathBuf,
    current: Mutex<Option<Arc<Seed>>>,
    first: Mutex<Option<First>>,
    /// Held while a seed is made.
    pub filling: tokio::sync::Mutex<()>,
}

/// The slot whose output others are waiting for.
#[derive(Clone)]
pub struct First {
    pub slot: PathBuf,
    pub done: CancellationToken,
}

pub struct Seed {
    folder: PathBuf,
    pub label: Label,
    is_wanted: AtomicBool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Label {
    /// What it holds, as `Slot::locate` takes it.
    pub paths: Vec<PathBuf>,
    /// What the worktree had, whether or not it could be copied.
    pub bytes: u64,
    /// Of caches: the check that left them was green.
    pub passed: bool,
    /// Of what `setup` made, if all of it could be copied.
    pub run: Option<Run>,
}

impl Shelf {
    /// Gives the folders that a kill left there too, for the caller to remove.
    pub fn open(folder: PathBuf) -> (Self, Vec<PathBuf>) {
        let mut folders = entries(&folder);
        let written = |seed: &PathBuf| seed.join(LABEL_FILE).metadata().ok()?.modified().ok();
        folders.sort_by_key(written);
        let current = folders.last().and_then(|newest| Seed::load(newest));
        if current.is_some() {
            folders.pop();
        }
        let shelf = Self {
            folder,
            current: Mutex::new(current.map(Arc::new)),
            first: Mutex::default(),
            filling: Default::default(),
        };
        (shelf, folders)
    }

    pub fn seed(&self) -> Option<Arc<Seed>> {
        lock(&self.current).clone()
    }

    /// Makes `slot` the one that others wait for, until the guard is dropped; or gives the one that is.
    pub fn go_first(&self, slot: &Path) -> Result<DropGuard, First> {
        let mut first = lock(&self.first);
        if let Some(other) = &*first
            && !other.done.is_cancelled()
        {
            return Err(other.clone());
        }
        let done = CancellationToken::new();
        *first = Some(First {
            slot: slot.to_owned(),
            done: done.clone(),
        });
        Ok(done.drop_guard())
    }

    /// An empty seed, which is removed unless it is `put` here.
    pub fn begin(&self) -> Result<Seed> {
        let folder = self.folder.join(format!("{:08x}", fastrand::u32(..)));
        make_private(&folder)?;
        Ok(Seed {
            folder,
            label: Label::default(),
            is_wanted: AtomicBool::new(false),
        })
    }

    pub fn put(&self, seed: Seed) -> Result<()> {
        let label = serde_json::to_vec(&seed.label).context("record a copy of caches")?;
        store::replace(&seed.folder.join(LABEL_FILE), &label)?;
        seed.is_wanted.store(true, Ordering::Relaxed);
        self.replace(Some(Arc::new(seed)));
        Ok(())
    }

    /// Gives the bytes that this frees.
    pub fn clear(&self) -> u64 {
        let bytes = self.seed().map_or(0, |seed| size(&seed.folder));
        self.replace(None);
        bytes
    }

    fn replace(&self, seed: Option<Arc<Seed>>) {
        let old = std::mem::replace(&mut *lock(&self.current), seed);
        if let Some(old) = old {
            remove(&old.folder.join(LABEL_FILE));
            old.is_wanted.store(false, Ordering::Relaxed);
        }
    }
}

impl Seed {
    fn load(folder: &Path) -> Option<Self> {
        let label = fs::read(folder.join(LABEL_FILE)).ok()?;
        Some(Self {
            folder: folder.to_owned(),
            label: serde_json::from_slice(&label).ok()?,
            is_wanted: AtomicBool::new(true),
        })
    }

    pub fn place(&self, path: &Path) -> PathBuf {
        self.folder.join("files").join(path)
    }
}

impl Drop for Seed {
    fn drop(&mut self) {
        if !*self.is_wanted.get_mut() {
            remove(&self.folder);
        }
    }
}
