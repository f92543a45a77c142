//! Mends what a kill left half done in the user's repository.
//!
//! git outlives a killed engine and finishes its step, and workers take a moment to end, so the next engine first waits
//! for them. If git was killed too, a note written before the step says which locks and files are fanout's to put right.

use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::git::{Repo, STATE_BRANCH, fields, lossy};
use crate::plan::gate::ChangeKind;
use crate::plan::id::Oid;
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
}

/// A fast-forward of a checked-out branch, begun when none of the slice's files had uncommitted edits.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Forward {
    pub checkout: PathBuf,
    pub branch: String,
    pub from: Oid,
    pub to: Oid,
}

impl StepNote {
    pub fn begin(repo: &Repo, mut locks: Vec<PathBuf>, forward: Option<Forward>) -> Result<Self> {
        locks.push(repo.common.join("reftable/tables.list.lock"));
        locks.retain(|lock| !lock.exists());
        let note = serde_json::to_vec(&Note {
            version: NOTE_VERSION,
            locks,
            forward,
        })
        .context("note a landing")?;
        store::replace_synced(&note_path(repo), &note).map(|()| Self(note_path(repo)))
    }

    pub fn end(self) {
        remove(&self.0);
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

    let path = note_path(repo);
    let note = fs::read(&path)
        .ok()
        .and_then(|bytes| serde_json::from_slice::<Note>(&bytes).ok());
    let (Some(note), Ok(began)) = (
        note.filter(|note| note.version == NOTE_VERSION),
        written(&path),
    ) else {
        return Ok(());
    };
    let is_ours = |lock: &&PathBuf| {
        written(lock).is_ok_and(|time| (began..began + STEP_TIME).contains(&time))
    };
    let started = Instant::now();
    while note.locks.iter().any(|lock| is_ours(&lock)) && started.elapsed() < LOCK_PATIENCE {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    for lock in note.locks.iter().filter(is_ours) {
        remove(lock);
    }

    if let Some(forward) = note.forward.filter(|forward| forward.checkout.is_dir())
        && let Err(error) = forward.undo(repo).await
    {
        // What is left counts as the user's edits, and the slice waits for them.
        tracing::warn!("a half-finished fast-forward stays as it is: {error}");
    }
    remove(&path);
    Ok(())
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

impl Forward {
    /// If the branch has not moved, puts back what git had changed. A file that holds anything else is the user's.
    pub async fn undo(&self, repo: &Repo) -> Result<()> {
        let repo = repo.at(&self.checkout);
        let Self { from, to, .. } = self;
        if repo.head().await.as_ref() != Some(&self.branch)
            || repo.tip(&self.branch).await?.as_ref() != Some(from)
        {
            return Ok(());
        }
        let changes = repo.changes(from, to).await?;
        let unlike = repo
            .git(["diff-index", "--cached", "--name-only", "-z", to.as_str()])
            .bytes()
            .await?;
        let unlike: std::collections::HashSet<_> = fields(&unlike).map(lossy).collect();
        let staged: Vec<_> = changes
            .iter()
            .map(|change| &change.path)
            .filter(|path| !unlike.contains(*path))
            .collect();
        for some in staged.chunks(200) {
            repo.git(["reset", "-q", from.as_str()])
                .without_hooks()
                .paths(some)
                .run()
                .await?;
        }
        let mut missing = Vec::new();
        for change in &changes {
            let file = self.checkout.join(&change.path);
            if change.kind != ChangeKind::Deleted && self.wrote(&repo, &change.path).await {
                remove(&file);
                // Folders that were made for it would stand in the way of a file.
                let mut above = file
                    .ancestors()
                    .skip(1)
                    .take_while(|folder| *folder != self.checkout);
                let _ = above.try_for_each(fs::remove_dir);
            }
            if change.kind != ChangeKind::Added {
                missing.push(&change.path);
            }
        }
        missing.retain(|path| self.checkout.join(path).symlink_metadata().is_err());
        for some in missing.chunks(200) {
            // It reports a failure for the files that a sparse checkout leaves out.
            repo.git(["checkout-index", "-q", "-u"])
                .without_hooks()
                .paths(some)
                .output()
                .await?;
        }
        Ok(())
    }

    /// Whether the file holds the slice's version, or a start of it that can't be an edit of the old one.
    async fn wrote(&self, repo: &Repo, path: &str) -> bool {
        let file = self.checkout.join(path);
        let found = fs::read_link(&file)
            .map(|target| target.into_os_string().into_vec())
            .or_else(|_| fs::read(&file));
        let Ok(found) = found else { return false };
        let version = |commit: &Oid| {
            repo.git(["cat-file", "--filters", &format!("{commit}:{path}")])
                .bytes()
        };
        let (old, new) = tokio::join!(version(&self.from), version(&self.to));
        let is_cut_short = found.is_empty() || !old.is_ok_and(|old| old.starts_with(&found));
        new.is_ok_and(|new| new == found || new.starts_with(&found) && is_cut_short)
    }
}
