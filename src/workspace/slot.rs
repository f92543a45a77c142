//! One place in the pool: where its worktree and folders lie, and what is recorded of it on disk.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::scan::Scan;
use crate::error::{Context, Result};
use crate::git::{POOL_PREFIX, PoolTree, Repo, SeenFolders};
use crate::plan::id::Oid;
use crate::store::layout::make_private;
use crate::store::{self, remove};

pub(super) const RECORD_VERSION: u32 = 1;
const RECORD_FILE: &str = "slot.json";
/// Is there until a new slot has its record. Without it, a slot with no record may hold work.
const HALF_MADE_FILE: &str = "half-made";
/// Where a path begins with this, which none in a worktree can, the rest is from the slot's folder.
pub(super) const OUTSIDE: &str = ".git";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    #[default]
    Work,
    /// Work that needs no more than the user's sparse checkout has.
    Sparse,
    Check,
}

/// A folder with a worktree, its temporary folder and its record.
#[derive(Default)]
pub(super) struct Slot {
    pub folder: PathBuf,
    /// Where the worktree is, from `root`. It is empty unless dependencies lie beside it.
    pub place: PathBuf,
    pub record: Record,
    pub scan: Option<Scan>,
    /// One that was begun while it was idle.
    pub coming_scan: Option<tokio::sync::oneshot::Receiver<Scan>>,
    pub folders: SeenFolders,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    pub version: u32,
    pub purpose: Purpose,
    /// The slug of the task that had it last.
    pub task: String,
    /// The mark: the commit on which that task's work, not known to be saved, is based.
    pub unsaved_on: Option<Oid>,
    /// A digest of what `setup` was given when it last ran here. Without it, the record of that run does not count.
    pub setup: Option<String>,
    /// What `.worktreeinclude` brought.
    pub included: BTreeSet<String>,
}

impl Slot {
    /// If its record is missing, damaged or of another version, it has none.
    pub fn load(folder: &Path) -> Self {
        let bytes = fs::read(folder.join(RECORD_FILE)).unwrap_or_default();
        let record = match serde_json::from_slice::<Record>(&bytes) {
            Ok(record) if record.version == RECORD_VERSION => record,
            _ => Record::default(),
        };
        Self {
            folder: folder.to_owned(),
            place: Self::read_place(folder),
            record,
            ..Self::default()
        }
    }

    pub fn has_record(&self) -> bool {
        self.record.version == RECORD_VERSION
    }

    /// It has no worktree, or one that was never handed to anybody.
    pub fn is_rubbish(&self) -> bool {
        let is_half_made = !self.has_record() && self.folder.join(HALF_MADE_FILE).exists();
        is_half_made || !self.path().is_dir()
    }

    /// Makes its folders. It counts as half made until its record is stored.
    pub fn begin(&self) -> Result<()> {
        make_private(&self.cache())?;
        let note = self.folder.join(HALF_MADE_FILE);
        fs::write(&note, "").context(format_args!("write {}", note.display()))
    }

    pub fn name(&self) -> String {
        format!(
            "{POOL_PREFIX}{}",
            self.folder.file_name().unwrap_or_default().display()
        )
    }

    pub fn root(&self) -> PathBuf {
        self.folder.join(self.name())
    }

    pub fn path(&self) -> PathBuf {
        let mut path = self.root();
        path.extend(&self.place);
        path
    }

    pub fn tree(&self, repo: &Repo) -> PoolTree {
        repo.pool_tree(&self.path())
    }

    /// For temporary files, on a machine with no shorter place for them.
    pub fn temporary(&self) -> PathBuf {
        self.folder.join("tmp")
    }

    /// For build output that the user's environment sends outside the worktree.
    pub fn cache(&self) -> PathBuf {
        self.folder.join("cache")
    }

    /// Its record is stored last as a worktree is handed over, and not again until it is given back.
    pub fn record_file(&self) -> PathBuf {
        self.folder.join(RECORD_FILE)
    }

    /// Where a path of the worktree is, or one that begins with `OUTSIDE`.
    pub fn locate(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(OUTSIDE) {
            Ok(rest) => self.folder.join(rest),
            Err(_) => self.path().join(path),
        }
    }

    pub fn is_made(&self) -> bool {
        self.folder.join(RECORD_FILE).exists()
    }

    /// With no record it is never used again, and the next engine takes it for an orphan.
    pub fn abandon(&self) {
        let _ = fs::remove_file(self.folder.join(RECORD_FILE));
    }

    pub fn unmark(&mut self) {
        self.record.unsaved_on = None;
        if let Err(error) = self.store() {
            // The mark on disk would later pass another task's files off as this one's.
            tracing::warn!("giving up a worktree: {error}");
            self.abandon();
        }
    }

    pub fn store(&self) -> Result<()> {
        let record = serde_json::to_vec(&self.record).context("record a worktree")?;
        let file = self.folder.join(RECORD_FILE);
        // A record that a power cut has emptied makes an orphan, which loses nothing if there was no work.
        if self.record.unsaved_on.is_some() {
            store::replace_synced(&file, &record)?;
        } else {
            store::replace(&file, &record)?;
        }
        remove(&self.folder.join(HALF_MADE_FILE));
        Ok(())
    }
}
