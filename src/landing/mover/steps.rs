//! The steps of a fast-forward. Only the named branch moves, and only from the commit that the slice was checked on.
//!
//! `git merge` can't promise that: it moves whatever `HEAD` names by the time it runs.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::locks::{self, IndexLock, RefLock};
use super::{Move, Report};
use crate::error::{Error, ErrorKind, Result};
use crate::git::{Repo, is_of_the_pool};
use crate::landing::checkout::{self, Checkout};
use crate::landing::undo::Backup;
use crate::store::{entries, remove};

const POLL: Duration = Duration::from_millis(10);
/// An index that has been locked for longer is held by an editor or by nobody, and not by a switch.
const LONGEST_SWITCH: Duration = Duration::from_secs(10);
const SWITCH_LOCKS: [&str; 3] = ["index.lock", "HEAD.lock", "reftable/tables.list.lock"];
/// A switch frees the index before it locks `HEAD`.
const BETWEEN_LOCKS: Duration = Duration::from_millis(200);
const TRIES_TO_LIST: usize = 5;

pub(super) struct Steps {
    pub repo: Repo,
    pub step: Move,
    /// For temporary files.
    pub folder: PathBuf,
}

/// All is ready for the branch to move. A checkout of it has the new files and index already.
struct Ready {
    index: Option<IndexLock>,
    refs: RefLock,
}

impl Steps {
    /// Calls `report` once, as soon as no lock is held. Gives the warnings.
    pub async fn run(&self, report: impl FnOnce(Report)) -> Vec<String> {
        match self.prepare().await {
            Ok(Some(ready)) => return self.commit(ready, report).await,
            Ok(None) => report(Report::LookAgain),
            Err(error) => report(Report::Failed(error)),
        }
        Vec::new()
    }

    /// `None` if things are not as the engine found them. Unless it gives `Ready`, the checkout is as it was.
    async fn prepare(&self) -> Result<Option<Ready>> {
        // A switch locks the index before `HEAD`. In the other order, one could be stopped with its files changed.
        let mut index = None;
        let mut repo = self.repo.clone();
        if let Some(checkout) = &self.step.checkout {
            index = Some(IndexLock::take(&checkout.admin, &self.folder)?);
            repo = repo.at(&checkout.path);
        }
        let refs = RefLock::take(&repo, &self.step).await?;

        match self.update_checkout(index.as_ref()).await {
            Ok(true) => Ok(Some(Ready { index, refs })),
            not_updated => {
                drop(index);
                refs.abort().await;
                not_updated.map(|_| None)
            }
        }
    }

    async fn update_checkout(&self, index: Option<&IndexLock>) -> Result<bool> {
        let step = &self.step;
        let checkouts = self.checkouts().await?;
        let expected = step.checkout.iter().map(|checkout| &checkout.path);
        if !checkouts.iter().eq(expected) || self.repo.is_being_rebased(&step.branch) {
            return Ok(false);
        }
        let (Some(checkout), Some(index)) = (&step.checkout, index) else {
            return Ok(true);
        };

        let backup = Backup::take(&checkout.path, &step.changes, &self.folder);
        if checkout.operation().is_some() || self.is_occupied(checkout) {
            return Ok(false);
        }
        if let Err(error) = self.update_files(checkout, index).await {
            let forward = step.forward(checkout);
            let _ = forward.put_back(&self.repo, &step.changes, &backup).await;
            return Err(error);
        }
        Ok(true)
    }

    /// `read-tree` refuses to overwrite an edited or untracked file, but not an ignored one.
    fn is_occupied(&self, checkout: &Checkout) -> bool {
        !checkout::occupied(&checkout.path, &self.step.changes).is_empty()
    }

    /// It looks only at the files that change, unless git's record of one of them is stale.
    async fn update_files(&self, checkout: &Checkout, index: &IndexLock) -> Result<()> {
        let repo = self.repo.at(&checkout.path);
        let read_tree = || {
            let git = repo.git(["read-tree", "-m", "-u", "--no-recurse-submodules"]);
            let ends = [self.step.from.as_str(), self.step.to.as_str()];
            index.on_copy(git.args(ends)).run()
        };

        if let Err(error) = read_tree().await {
            if error.kind == ErrorKind::Hung {
                return Err(error);
            }
            // git takes a file that was only touched for an edited one, until it has compared them.
            let refresh = repo.git(["update-index", "-q", "--ignore-submodules", "--refresh"]);
            index.on_copy(refresh).output().await?;

            // It would still refuse one that it shows as changed right after checkout, but not one that is gone.
            let paths: Vec<_> = self.step.changes.iter().map(|it| &*it.path).collect();
            let unedited = repo.unedited(&repo.edited(&paths).await?).await?;
            for path in &unedited {
                remove(&checkout.path.join(path));
            }
            if read_tree().await.is_err() {
                if !unedited.is_empty() {
                    repo.git(["checkout-index"])
                        .paths(&unedited)
                        .output()
                        .await?;
                }
                return Err(error);
            }
        }
        index.install_copy()
    }

    async fn commit(&self, ready: Ready, report: impl FnOnce(Report)) -> Vec<String> {
        let step = &self.step;
        let mut committing = std::pin::pin!(ready.refs.commit());
        // git answers only after its hook, and the user's index does not stay locked for that.
        let answer = tokio::select! {
            biased;
            answer = &mut committing => Some(answer),
            () = self.until_moved() => None,
        };
        drop(ready.index);

        if let Some(Err(error)) = &answer
            && !self.has_moved().await
        {
            if let Some(checkout) = &step.checkout {
                let _ = step.forward(checkout).undo(&self.repo).await;
            }
            report(Report::Failed(error.clone()));
            return Vec::new();
        }

        let mut warnings = self.catch_up_others().await;
        report(Report::Moved);

        let mut hooks = vec![match answer {
            Some(answer) => answer,
            None => committing.await,
        }];
        if let Some(checkout) = &step.checkout
            && !step.lacks_hooks
        {
            let files_changed = ["1", "0"];
            let not_squashed = ["0"];
            hooks.push(
                self.hook(checkout, "post-index-change", &files_changed)
                    .await,
            );
            hooks.push(self.hook(checkout, "post-merge", &not_squashed).await);
        }
        // The status of a hook that runs after the fact changes nothing, as in git.
        for error in hooks.into_iter().filter_map(Result::err) {
            if error.kind == ErrorKind::Hung {
                warnings.push(format!("It landed, but {}", error.full()));
            }
        }
        warnings
    }

    async fn has_moved(&self) -> bool {
        let tip = self.repo.tip(&self.step.branch).await;
        tip.is_ok_and(|tip| tip.as_ref() != Some(&self.step.from))
    }

    /// git moves the branch before it frees its other locks. A kill after the report would leave those unaccounted for.
    async fn until_moved(&self) {
        let is_locked = |checkout: &Checkout| {
            let locks = locks::of_refs(&checkout.admin);
            locks.iter().any(|lock| lock.exists())
        };
        loop {
            tokio::time::sleep(POLL).await;
            if self.has_moved().await && !self.step.checkout.as_ref().is_some_and(is_locked) {
                return;
            }
        }
    }

    async fn hook(&self, checkout: &Checkout, name: &'static str, args: &[&str]) -> Result<()> {
        let repo = self.repo.at(&checkout.path);
        repo.git(["hook", "run", "--ignore-missing", name, "--"])
            .args(args)
            .env("GIT_REFLOG_ACTION", &self.step.action)
            .runs_hook(name)
            .run()
            .await
    }

    /// No lock keeps a worktree from switching to a branch. One that did so during the move has the old files.
    async fn catch_up_others(&self) -> Vec<String> {
        if self.step.checkout.is_none() {
            self.wait_for_switches().await;
        }
        let mut others = self.checkouts().await.unwrap_or_default();
        if let Some(checkout) = &self.step.checkout {
            others.retain(|path| *path != checkout.path);
        }

        let mut warnings = Vec::new();
        for path in others {
            if let Err(error) = self.catch_up(&path).await {
                let Move { from, to, .. } = &self.step;
                warnings.push(format!(
                    "{} was switched to the branch as it moved, and lacks this commit's changes: {error}. \
                     Run `git read-tree -m -u {from} {to}` there.",
                    path.display()
                ));
            }
        }
        warnings
    }

    async fn catch_up(&self, path: &Path) -> Result<()> {
        let step = &self.step;
        let repo = self.repo.at(path);
        let paths: Vec<_> = step
            .changes
            .iter()
            .map(|change| change.path.as_str())
            .collect();
        if repo.edited(&paths).await?.is_empty() {
            return Ok(());
        }

        let checkout = Checkout::at(&repo);
        let index = IndexLock::take(&checkout.admin, &self.folder)?;
        if repo.head().await.as_ref() != Some(&step.branch)
            || repo.tip(&step.branch).await?.as_ref() != Some(&step.to)
        {
            return Ok(());
        }
        if self.is_occupied(&checkout) {
            return Err(Error::new("a file of yours is in the way"));
        }
        self.update_files(&checkout, &index).await
    }

    /// A switch that is still writing its files may have read the branch before it moved.
    async fn wait_for_switches(&self) {
        let mut admins = entries(&self.repo.common.join("worktrees"));
        admins.retain(|admin| !is_of_the_pool(admin));
        admins.push(self.repo.common.clone());
        let mut locks = Vec::new();
        for admin in admins {
            locks.extend(SWITCH_LOCKS.map(|name| admin.join(name)));
        }
        let is_fresh = |lock: &PathBuf| {
            let since = lock.metadata().and_then(|lock| lock.modified());
            since.is_ok_and(|since| since.elapsed().unwrap_or_default() < LONGEST_SWITCH)
        };

        let started = Instant::now();
        let mut quiet_at = started;
        while started.elapsed() < LONGEST_SWITCH {
            if locks.iter().any(is_fresh) {
                quiet_at = Instant::now() + BETWEEN_LOCKS;
            } else if Instant::now() >= quiet_at {
                return;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// git fails now and then to list its worktrees while the engine is adding one.
    async fn checkouts(&self) -> Result<Vec<PathBuf>> {
        let mut listed = self.repo.checkouts_of(&self.step.branch).await;
        for _ in 1..TRIES_TO_LIST {
            if listed.is_ok() {
                break;
            }
            tokio::time::sleep(POLL).await;
            listed = self.repo.checkouts_of(&self.step.branch).await;
        }

        let mut checkouts = listed?;
        checkouts.retain(|path| !self.step.pools.iter().any(|pool| path.starts_with(pool)));
        Ok(checkouts)
    }
}
