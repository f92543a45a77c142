//! Takes back a fast-forward that stopped before the branch moved. A file that holds anything but the slice's version is
//! the user's, and stays.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::git::{Repo, fields, lossy};
use crate::plan::gate::{Change, ChangeKind};
use crate::plan::id::Oid;
use crate::store::remove;

const PATHS_AT_ONCE: usize = 200;

/// A fast-forward of a checked-out branch, begun when none of the slice's files had uncommitted edits.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Forward {
    pub checkout: PathBuf,
    pub branch: String,
    pub from: Oid,
    pub to: Oid,
}

/// Copies of the files that a fast-forward replaces. git deletes a file before it runs the smudge filter for the new
/// one, and a filter that has hung or failed can't bring the old one back.
#[derive(Default)]
pub(super) struct Backup(HashMap<String, PathBuf>);

impl Backup {
    /// A file that can't be copied is left to git.
    pub fn take(checkout: &Path, changes: &[Change], folder: &Path) -> Self {
        let mut copies = HashMap::new();
        for (number, change) in changes.iter().enumerate() {
            let file = checkout.join(&change.path);
            let copy = folder.join(number.to_string());
            if change.kind != ChangeKind::Added
                && file.symlink_metadata().is_ok_and(|found| found.is_file())
                && fs::copy(&file, &copy).is_ok()
            {
                copies.insert(change.path.clone(), copy);
            }
        }
        Self(copies)
    }

    /// It spares a filter that may hang a run for each file that git never came to.
    fn is_same(&self, path: &str, checkout: &Path) -> bool {
        let content = |file: &Path| {
            let mode = file.symlink_metadata().ok()?.permissions();
            Some((mode, fs::read(file).ok()?))
        };
        let copied = self.0.get(path).and_then(|copy| content(copy));
        copied.is_some() && copied == content(&checkout.join(path))
    }

    fn restore(&self, path: &str, file: &Path) -> bool {
        let (Some(copy), Some(folder)) = (self.0.get(path), file.parent()) else {
            return false;
        };
        fs::create_dir_all(folder).is_ok() && fs::copy(copy, file).is_ok()
    }
}

impl Forward {
    /// If the branch has not moved, puts back the index and the files.
    pub async fn undo(&self, repo: &Repo) -> Result<()> {
        let repo = repo.at(&self.checkout);
        let Self { from, to, .. } = self;
        if repo.head().await.as_ref() != Some(&self.branch)
            || repo.tip(&self.branch).await?.as_ref() != Some(from)
        {
            return Ok(());
        }

        let changes = repo.changes(from, to).await?;
        let diff = repo.git(["diff-index", "--cached", "--name-only", "-z", to.as_str()]);
        let unlike: HashSet<_> = fields(&diff.bytes().await?).map(lossy).collect();
        let mut staged: Vec<_> = changes.iter().map(|change| &change.path).collect();
        staged.retain(|path| !unlike.contains(*path));
        for some in staged.chunks(PATHS_AT_ONCE) {
            let reset = repo.git(["reset", "-q", from.as_str()]).without_hooks();
            reset.paths(some).run().await?;
        }
        self.put_back(&repo, &changes, &Backup::default()).await
    }

    /// Puts back the files alone, and takes no lock. The index must be the old one.
    pub async fn put_back(&self, repo: &Repo, changes: &[Change], backup: &Backup) -> Result<()> {
        let repo = repo.at(&self.checkout);
        for change in changes {
            if change.kind != ChangeKind::Deleted
                && !backup.is_same(&change.path, &self.checkout)
                && self.wrote(&repo, &change.path).await
            {
                remove(&self.checkout.join(&change.path));
            }
            if change.kind == ChangeKind::Added {
                self.remove_empty_folders_above(&change.path);
            }
        }

        let mut missing = Vec::new();
        for change in changes {
            let file = self.checkout.join(&change.path);
            if change.kind != ChangeKind::Added
                && file.symlink_metadata().is_err()
                && !backup.restore(&change.path, &file)
            {
                missing.push(&change.path);
            }
        }
        for some in missing.chunks(PATHS_AT_ONCE) {
            // It reports a failure for the files that a sparse checkout leaves out.
            let check_out = repo.git(["checkout-index", "-q"]).without_hooks();
            check_out.paths(some).output().await?;
        }
        Ok(())
    }

    /// Folders that were made for a new file would stand in the way of an old one.
    fn remove_empty_folders_above(&self, path: &str) {
        for (end, _) in path.rmatch_indices('/') {
            if fs::remove_dir(self.checkout.join(&path[..end])).is_err() {
                return;
            }
        }
    }

    /// Whether the file holds the slice's version, or a start of it that can't be an edit of the old one.
    async fn wrote(&self, repo: &Repo, path: &str) -> bool {
        let file = self.checkout.join(path);
        let found = match fs::read_link(&file) {
            Ok(target) => Ok(target.into_os_string().into_vec()),
            Err(_) => fs::read(&file),
        };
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
