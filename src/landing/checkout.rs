//! Looks at the user's checkout and changes nothing there: what is in a slice's way, and what has changed over a time.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::LandingState;
use crate::error::Result;
use crate::git::Repo;
use crate::plan::gate::{Change, ChangeKind};
use crate::text;
use crate::workspace::Pool;

/// The worktree that has the branch checked out.
pub(super) struct Checkout {
    pub path: PathBuf,
    pub admin: PathBuf,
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
    let paths: Vec<_> = changes.iter().map(|it| it.path.as_str()).collect();
    let (head, mut in_the_way) = tokio::try_join!(repo.git_path("HEAD"), repo.edited(&paths))?;
    let admin = head.parent().unwrap_or(&head).to_owned();
    for (file, operation) in [("MERGE_HEAD", "merge"), ("CHERRY_PICK_HEAD", "cherry-pick")] {
        if admin.join(file).exists() {
            let what = format!("A {operation} is under way on {branch}");
            return waits(what, "that is over");
        }
    }

    for occupied in occupied(&path, changes) {
        // One that has been committed since is a matter for the next merge.
        if repo.git(["ls-files"]).paths([occupied]).text().await? != occupied {
            in_the_way.push(occupied.to_owned());
        }
    }
    if in_the_way.is_empty() {
        return Ok(CheckoutState::Free(Some(Checkout { path, admin })));
    }

    in_the_way.sort();
    in_the_way.dedup();
    let files = text::some_of(in_the_way, 5);
    let what = format!("You have uncommitted changes in {files}");
    waits(what, "you commit, stash or remove them")
}

/// What is in the checkout where the slice would put a new file, or a folder above one.
fn occupied<'a>(checkout: &Path, changes: &'a [Change]) -> Vec<&'a str> {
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
        if let Some(file) = above.find(|folder| found(folder).is_some_and(|it| !it.is_dir())) {
            if !deleted.contains(file) {
                occupied.push(file);
            }
        } else if let Some(entry) = found(path) {
            // A folder that the slice empties gives way, and git refuses if more is in it.
            let gives_way =
                entry.is_dir() && deleted.iter().any(|gone| Path::new(gone).starts_with(path));
            if !gives_way {
                occupied.push(path);
            }
        }
    }
    occupied
}

/// Where no sandbox keeps a worker from the user's files, they are compared before and after its turn.
pub struct CheckoutSnapshot {
    stash: String,
    /// The size and time of each file that is there.
    uncommitted: BTreeMap<String, Option<(u64, SystemTime)>>,
}

impl CheckoutSnapshot {
    pub async fn take(repo: &Repo, landings: &LandingState) -> Result<Self> {
        let _moving = landings.moving.lock().await;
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
