//! Mends what a kill left half done in the user's repository.
//!
//! git and the mover outlive a killed engine and finish their step, and workers take a moment to end, so the next engine
//! first waits for them. If they were killed too, a note written before the step says which locks and files are
//! fanout's to put right.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::undo::Forward;
use crate::error::{Context, Error, Result};
use crate::git::{Repo, STATE_BRANCH};
use crate::process;
use crate::store::layout::{Layout, make_private};
use crate::store::{self, entries, remove};

const NOTE_VERSION: u32 = 1;
const ORPHAN_PATIENCE: Duration = Duration::from_secs(120);
/// A lock that was last written later than this after the note is somebody else's.
const STEP_TIME: Duration = Duration::from_secs(10);
/// A live git lets go of a lock well within this.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// The note of a step that takes the user's locks. There is one at a time.
pub(super) struct StepNote(PathBuf);

#[derive(Serialize, Deserialize)]
struct Note {
    version: u32,
    locks: Vec<PathBuf>,
    forward: Option<Forward>,
    /// The git directory in which it was written.
    #[serde(default)]
    common: Option<PathBuf>,
}

impl Note {
    /// Its paths, in a repository that has since been moved or copied. A copy must not touch the original's files.
    fn relocate(&mut self, common: &Path) {
        let Some(old) = self.common.take_if(|old| old != common) else {
            return;
        };
        let relocated = |lock: &PathBuf| Some(common.join(lock.strip_prefix(&old).ok()?));
        self.locks = self.locks.iter().filter_map(relocated).collect();

        if let Some(mut forward) = self.forward.take()
            && old.parent() == Some(&forward.checkout)
            && let Some(checkout) = common.parent()
        {
            forward.checkout = checkout.to_owned();
            self.forward = Some(forward);
        }
    }
}

impl StepNote {
    pub fn begin(repo: &Repo, mut locks: Vec<PathBuf>, forward: Option<Forward>) -> Result<Self> {
        locks.push(repo.common.join("reftable/tables.list.lock"));
        locks.retain(|lock| !lock.exists());
        let note = serde_json::to_vec(&Note {
            version: NOTE_VERSION,
            locks,
            forward,
            common: Some(repo.common.clone()),
        })
        .context("note a landing")?;
        store::replace_synced(&note_path(repo), &note).map(|()| Self(note_path(repo)))
    }

    pub fn end(self) {
        remove(&self.0);
    }

    /// For a step whose process was killed while the engine lived.
    pub async fn mend(self, repo: &Repo) {
        mend(repo, &self.0).await;
    }
}

fn note_path(repo: &Repo) -> PathBuf {
    Layout::new(&repo.common).folder.join("underway.json")
}

/// Waits for the processes of a dead engine, and mends whatever it left half done.
pub async fn recover(repo: &Repo) -> Result<()> {
    wait_for_orphans(&Layout::new(&repo.common).folder).await?;
    remove(&repo.scratch());
    remove_locks_below(&repo.common.join("refs/fanout"));
    remove(&repo.common.join(format!("refs/heads/{STATE_BRANCH}.lock")));

    mend(repo, &note_path(repo)).await;
    Ok(())
}

async fn mend(repo: &Repo, path: &Path) {
    let bytes = fs::read(path).unwrap_or_default();
    let Ok(mut note) = serde_json::from_slice::<Note>(&bytes) else {
        return;
    };
    let Ok(began) = written(path) else { return };
    if note.version != NOTE_VERSION {
        return;
    }
    note.relocate(&repo.common);

    let is_ours =
        |lock: &Path| written(lock).is_ok_and(|time| (began..began + STEP_TIME).contains(&time));
    let started = Instant::now();
    while note.locks.iter().any(|lock| is_ours(lock)) && started.elapsed() < LOCK_PATIENCE {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    for lock in &note.locks {
        if is_ours(lock) {
            remove(lock);
        }
    }

    if let Some(forward) = note.forward
        && forward.checkout.is_dir()
        && let Err(error) = forward.undo(repo).await
    {
        // What is left counts as the user's edits, and the slice waits for them.
        tracing::warn!("a half-finished fast-forward stays as it is: {error}");
    }
    remove(path);
}

async fn wait_for_orphans(folder: &Path) -> Result<()> {
    make_private(folder)?;
    let path = folder.join("children.lock");
    let lock = File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(&path);
    let lock = lock.context(format_args!("open {}", path.display()))?;
    let started = Instant::now();
    while !store::lock::was_granted(lock.try_lock(), &path)? {
        if started.elapsed() > ORPHAN_PATIENCE {
            let error = Error::new("a process that an earlier fanout started is still running");
            return Err(error.hint(format!(
                "Let it finish or end it; `lsof {}` names it.",
                path.display()
            )));
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    process::share_lock(lock);
    Ok(())
}

fn written(path: &Path) -> std::io::Result<std::time::SystemTime> {
    path.symlink_metadata()?.modified()
}

fn remove_locks_below(folder: &Path) {
    for path in entries(folder) {
        if path.is_dir() {
            remove_locks_below(&path);
        } else if path
            .extension()
            .is_some_and(|extension| extension == "lock")
        {
            remove(&path);
        }
    }
}
