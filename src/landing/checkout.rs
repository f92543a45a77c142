//! Looks at the user's checkout and changes nothing there: what is in a slice's way, and what has changed over a time.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::LandingState;
use crate::error::Result;
use crate::git::Repo;
use crate::plan::gate::{Change, ChangeKind};
use crate::store::entries;
use crate::text;
use crate::workspace::Pool;

/// The worktree that has the branch checked out.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Checkout {
    pub path: PathBuf,
    /// Its own part of the git directory.
    pub admin: PathBuf,
}

impl Checkout {
    pub fn at(repo: &Repo) -> Self {
        Self {
            path: repo.checkout.clone(),
            admin: repo.git_dir(),
        }
    }

    /// What the user has begun there and not concluded.
    pub fn operation(&self) -> Option<&'static str> {
        if self.admin.join("MERGE_HEAD").exists() {
            Some("merge")
        } else if self.admin.join("CHERRY_PICK_HEAD").exists() {
            Some("cherry-pick")
        } else {
            None
        }
    }
}

pub(super) enum CheckoutState {
    Free(Option<Checkout>),
    Obstructed(String),
}

/// Whether `branch` can take these changes now.
pub(super) async fn state(
    repo: &Repo,
    pool: &Pool,
    branch: &str,
    changes: &[Change],
) -> Result<CheckoutState> {
    let waits = |what: String, until: &str| {
        let sentence = format!("{what}. It lands once {until}.");
        Ok(CheckoutState::Obstructed(sentence))
    };
    if repo.is_being_rebased(branch) {
        return waits(format!("{branch} is being rebased"), "that is over");
    }
    let path = match &pool.checkouts_of(repo, branch).await?[..] {
        [] => return Ok(CheckoutState::Free(None)),
        [only] => only.clone(),
        _ => {
            let what = format!("{branch} is checked out in several worktrees");
            return waits(what, "only one has it");
        }
    };

    let repo = repo.at(&path);
    let paths: Vec<_> = changes.iter().map(|change| change.path.as_str()).collect();
    let mut in_the_way = repo.edited(&paths).await?;
    let checkout = Checkout::at(&repo);
    if let Some(operation) = checkout.operation() {
        let what = format!("A {operation} is under way on {branch}");
        return waits(what, "that is over");
    }

    let unedited = repo.unedited(&in_the_way).await?;
    in_the_way.retain(|path| !unedited.contains(path));
    for occupied in occupied(&path, changes) {
        // One that has been committed since is a matter for the next merge.
        let listed = repo.git(["ls-files", "-z"]).paths([occupied]).text();
        if listed.await?.trim_end_matches('\0') != occupied {
            in_the_way.push(occupied.to_owned());
        }
    }
    if in_the_way.is_empty() {
        return Ok(CheckoutState::Free(Some(checkout)));
    }

    in_the_way.sort();
    in_the_way.dedup();
    let files = text::some_of(in_the_way, 5);
    let what = format!("You have uncommitted changes in {files}");
    waits(what, "you commit, stash or remove them")
}

/// What is in the checkout where the slice would put a new file, or a folder above one.
pub(super) fn occupied<'a>(checkout: &Path, changes: &'a [Change]) -> Vec<&'a str> {
    let of_kind = |kind| {
        changes
            .iter()
            .filter(move |change| change.kind == kind)
            .map(|change| change.path.as_str())
    };
    let deleted: HashSet<_> = of_kind(ChangeKind::Deleted).collect();
    let found = |path: &str| checkout.join(path).symlink_metadata().ok();

    let mut occupied = Vec::new();
    for path in of_kind(ChangeKind::Added) {
        let mut above = path.match_indices('/').map(|(at, _)| &path[..at]);
        if let Some(file) = above.find(|folder| found(folder).is_some_and(|entry| !entry.is_dir()))
        {
            if !deleted.contains(file) {
                occupied.push(file);
            }
        } else if let Some(entry) = found(path) {
            // A folder that the slice empties gives way.
            let gives_way = entry.is_dir()
                && deleted.iter().any(|gone| Path::new(gone).starts_with(path))
                && holds_only(checkout, &checkout.join(path), &deleted);
            if !gives_way {
                occupied.push(path);
            }
        }
    }
    occupied
}

fn holds_only(checkout: &Path, entry: &Path, files: &HashSet<&str>) -> bool {
    if entry.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        let inside = entries(entry);
        return inside
            .iter()
            .all(|entry| holds_only(checkout, entry, files));
    }
    let path = entry.strip_prefix(checkout).unwrap_or(entry);
    files.contains(&*path.to_string_lossy())
}

/// Where no sandbox keeps a worker from the user's files, they are compared before and after its turn.
pub struct CheckoutSnapshot {
    stash: String,
    /// The size and time of each file that is there.
    uncommitted: BTreeMap<String, Option<(u64, SystemTime)>>,
}

impl CheckoutSnapshot {
    pub async fn take(repo: &Repo, landings: &LandingState) -> Result<Self> {
        let _moving = landings.lock_unless_hurried(repo).await?;
        let stash = repo.git(["rev-list", "--walk-reflogs", "refs/stash", "--"]);
        let stash = stash.text().await.unwrap_or_default();

        let mut uncommitted = BTreeMap::new();
        for path in repo.uncommitted().await? {
            let found = repo.checkout.join(&path).symlink_metadata().ok();
            let stamp = found.and_then(|found| Some((found.len(), found.modified().ok()?)));
            uncommitted.insert(path, stamp);
        }
        Ok(Self { stash, uncommitted })
    }

    pub fn warnings(&self, after: &Self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.stash != after.stash {
            let commits = self.stash.lines().filter_map(|commit| commit.get(..12));
            let mut was = text::some_of(commits, 5);
            if was.is_empty() {
                was = "nothing".to_owned();
            }
            warnings.push(format!(
                "Your stash changed while this worker ran unconfined. It held {was}."
            ));
        }

        // A file that is clean again has most likely been committed.
        let changed: Vec<_> = after
            .uncommitted
            .keys()
            .filter(|path| self.uncommitted.get(*path) != after.uncommitted.get(*path))
            .collect();
        if !changed.is_empty() {
            let changed = text::some_of(changed, 5);
            warnings.push(format!(
                "Your checkout changed while this worker ran unconfined: {changed}."
            ));
        }
        warnings
    }
}
