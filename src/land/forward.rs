//! Moves the branch, by fast-forward only and only from where it was. A checkout of it moves along, and no file that
//! the user has changed, added or ignored there is touched.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::recovery::{Forward, StepNote};
use super::{BatchContext, Order};
use crate::error::Result;
use crate::git::{Presence, SliceIndex, TaskName};
use crate::plan::gate::{Change, ChangeKind};
use crate::plan::id::Oid;
use crate::text;

/// How long an editor's or a prompt's git may hold the index before the slice is said to wait.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub enum Landing {
    Landed(Oid),
    /// The branch's real tip.
    Moved(Oid),
    /// A sentence that names what is in the way.
    Obstructed(String),
}

/// git refused for a reason that can't be watched, so the next try waits, longer each time.
pub(super) struct Refusal {
    sentence: String,
    at: Instant,
    pause: Duration,
}

/// The worktree that has the branch checked out.
struct Checkout {
    path: PathBuf,
    admin: PathBuf,
}

enum CheckoutState {
    Free(Option<Checkout>),
    Obstructed(String),
}

impl BatchContext {
    /// Idempotent: a slice that is on the branch already has landed.
    pub async fn land(&self, order: &Order, parent: &Oid, commit: &Oid) -> Result<Landing> {
        let (_moving, started) = (self.pool.moving.lock().await, Instant::now());
        let changes = self.repo.changes(parent, commit).await?;
        loop {
            if let Some(settled) = self.settled(order, parent, commit).await? {
                return Ok(settled);
            }
            let patient = started.elapsed() < LOCK_PATIENCE;
            let checkout = match self.checkout_state(&order.branch, &changes).await? {
                CheckoutState::Free(checkout) => checkout,
                CheckoutState::Obstructed(sentence) => return Ok(Landing::Obstructed(sentence)),
            };
            let moved = self
                .move_branch(
                    std::slice::from_ref(order),
                    checkout.as_ref(),
                    parent,
                    commit,
                )
                .await;
            match (self.settled(order, parent, commit).await?, moved) {
                (Some(landed @ Landing::Landed(_)), _) => {
                    if let Some(checkout) = checkout {
                        let _ = self.run_post_commit(order, &checkout.path).await;
                    }
                    return Ok(landed);
                }
                (Some(moved), _) => return Ok(moved),
                (None, Err(error)) if patient && error.message.contains(".lock") => {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                (None, moved) => {
                    let why = moved
                        .err()
                        .map_or_else(|| "its checkout left it".to_owned(), |error| error.message);
                    return Ok(Landing::Obstructed(self.refused(order, &why)));
                }
            }
        }
    }

    /// Lands a stack of slices, from `parent` up to `top`, in one move: each move scans the whole checkout.
    ///
    /// False if anything at all is out of the ordinary, which `land` then deals with.
    pub async fn land_together(&self, orders: &[Order], parent: &Oid, top: &Oid) -> Result<bool> {
        let (_moving, repo, branch) =
            (self.pool.moving.lock().await, &self.repo, &orders[0].branch);
        let CheckoutState::Free(checkout) = self
            .checkout_state(branch, &repo.changes(parent, top).await?)
            .await?
        else {
            return Ok(false);
        };
        if let Some(checkout) = &checkout
            && self.has_hook_for_each_landing(&checkout.path).await?
        {
            return Ok(false);
        }
        if repo.tip(branch).await?.as_ref() == Some(parent) {
            self.move_branch(orders, checkout.as_ref(), parent, top)
                .await?;
        }
        Ok(repo.tip(branch).await?.as_ref() == Some(top))
    }

    /// The slice's commit, if the branch has gained it since it was built, even rebased or amended.
    pub async fn landed(&self, order: &Order) -> Result<Option<Oid>> {
        let Some((parent, commit)) = order.task.slice() else {
            return Ok(None);
        };
        if self.repo.tip(&order.branch).await?.is_none() {
            return Ok(None);
        }
        match self.settled(order, parent, commit).await? {
            Some(Landing::Landed(commit)) => Ok(Some(commit)),
            _ => Ok(None),
        }
    }

    /// A slice of this task that stands in the branch, and that `base` did not have.
    pub async fn gained_since(&self, order: &Order, base: &Oid) -> Result<Option<Oid>> {
        let Some(tip) = self.repo.tip(&order.branch).await? else {
            return Ok(None);
        };
        let foreign_base = |commit: &Oid| {
            self.pool
                .state()
                .foreign_bases
                .get(commit)
                .unwrap_or(commit)
                .clone()
        };
        let (span, hash) = ((base.clone(), foreign_base(&tip)), &order.task.spec.hash);
        if span.1 == foreign_base(base)
            || self
                .pool
                .state()
                .gained
                .get(&span)
                .is_some_and(|known| !known.contains(hash))
        {
            return Ok(None);
        }
        let slices = SliceIndex::read_since(&self.repo, base, &tip).await?;
        let mut state = self.pool.state();
        state.gained.retain(|(other, _), _| other != base);
        state.gained.insert(
            span,
            slices
                .standing()
                .iter()
                .map(|slice| slice.name.hash.clone())
                .collect(),
        );
        Ok(slices.find(&TaskName::of(&order.task.spec)).standing())
    }

    /// What keeps this task's slice from landing, if anything still does.
    pub async fn obstruction(&self, order: &Order) -> Result<Option<String>> {
        let pausing = |refusal: &Refusal| {
            (refusal.at.elapsed() < refusal.pause).then(|| refusal.sentence.clone())
        };
        if let Some(sentence) = self
            .pool
            .state()
            .refusals
            .get(&order.task.key)
            .and_then(pausing)
        {
            return Ok(Some(sentence));
        }
        let changes = match order.task.slice() {
            Some((parent, commit)) => self.repo.changes(parent, commit).await?,
            None => order.task.changes().cloned().collect(),
        };
        let _moving = self.pool.moving.lock().await;
        Ok(match self.checkout_state(&order.branch, &changes).await? {
            CheckoutState::Obstructed(sentence) => Some(sentence),
            CheckoutState::Free(_) => None,
        })
    }

    /// `None` while the branch is at `parent`.
    async fn settled(&self, order: &Order, parent: &Oid, commit: &Oid) -> Result<Option<Landing>> {
        let (repo, task, branch) = (&self.repo, &order.task, &order.branch);
        let tip = repo
            .tip(branch)
            .await?
            .ok_or_else(|| order.branch_is_gone())?;
        if tip == *parent {
            return Ok(None);
        } else if tip == *commit {
            return Ok(Some(Landing::Landed(tip)));
        }
        let slices = SliceIndex::read_since(repo, parent, &tip).await?;
        Ok(Some(match slices.find(&TaskName::of(&task.spec)) {
            Presence::Present(slice) | Presence::Reverted(slice, _) => Landing::Landed(slice),
            Presence::Absent => Landing::Moved(tip),
        }))
    }

    pub async fn checkouts_of(&self, branch: &str) -> Result<Vec<PathBuf>> {
        let _registry = self.pool.registry.lock().await;
        let mut checkouts = self.repo.checkouts_of(branch).await?;
        checkouts.retain(|path| !path.starts_with(self.pool.home.pool()));
        Ok(checkouts)
    }

    async fn checkout_state(&self, branch: &str, changes: &[Change]) -> Result<CheckoutState> {
        let waits = |what: String, until: &str| {
            Ok(CheckoutState::Obstructed(format!(
                "{what}. It lands once {until}."
            )))
        };
        if self.repo.is_being_rebased(branch) {
            return waits(format!("{branch} is being rebased"), "that is over");
        }
        let path = match &self.checkouts_of(branch).await?[..] {
            [] => return Ok(CheckoutState::Free(None)),
            [only] => only.clone(),
            _ => {
                return waits(
                    format!("{branch} is checked out in several worktrees"),
                    "only one has it",
                );
            }
        };
        let (repo, paths) = (
            self.repo.at(&path),
            changes
                .iter()
                .map(|it| it.path.as_str())
                .collect::<Vec<_>>(),
        );
        let (head, mut in_the_way) = tokio::try_join!(repo.git_path("HEAD"), repo.edited(&paths))?;
        let admin = head.parent().unwrap_or(&head).to_owned();
        for (file, operation) in [("MERGE_HEAD", "merge"), ("CHERRY_PICK_HEAD", "cherry-pick")] {
            if admin.join(file).exists() {
                return waits(
                    format!("A {operation} is under way on {branch}"),
                    "that is over",
                );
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
        waits(
            format!("You have uncommitted changes in {files}"),
            "you commit, stash or remove them",
        )
    }

    async fn move_branch(
        &self,
        orders: &[Order],
        checkout: Option<&Checkout>,
        parent: &Oid,
        commit: &Oid,
    ) -> Result<()> {
        let (repo, branch) = (&self.repo, &orders[0].branch);
        let ids = text::some_of(orders.iter().map(|order| order.task.id()), orders.len());
        let (name, action) = (
            format!("refs/heads/{branch}"),
            format!("fanout: land {ids}"),
        );
        self.pool.state().note_landing(parent, commit);
        let mut locks = vec![repo.common.join(format!("{name}.lock"))];
        let Some(Checkout { path, admin }) = checkout else {
            let note = StepNote::begin(repo, locks, None)?;
            let moved = repo
                .git([
                    "update-ref",
                    "-m",
                    &action,
                    &name,
                    commit.as_str(),
                    parent.as_str(),
                ])
                .run()
                .await;
            note.end();
            return moved;
        };
        locks.extend(
            ["index", "HEAD", "ORIG_HEAD", "AUTO_MERGE"]
                .map(|name| admin.join(format!("{name}.lock"))),
        );
        locks.push(repo.common.join("packed-refs.lock"));
        let forward = Forward {
            checkout: path.clone(),
            branch: branch.clone(),
            from: parent.clone(),
            to: commit.clone(),
        };
        let note = StepNote::begin(repo, locks, Some(forward.clone()))?;
        // Moving only the ref would make the user's next commit revert the slice.
        let merge = repo.at(path).git([
            "merge",
            "-q",
            "--ff-only",
            "--no-overwrite-ignore",
            "--no-autostash",
        ]);
        let merge = merge
            .args(["--no-verify-signatures", "--no-stat", commit.as_str()])
            .env("GIT_REFLOG_ACTION", action);
        let moved = merge
            .set(&format!("branch.{branch}.mergeOptions"), "")
            .set("maintenance.auto", "false")
            .run()
            .await;
        if moved.is_err() {
            forward.undo(repo).await?;
        }
        note.end();
        moved
    }

    fn refused(&self, order: &Order, why: &str) -> String {
        let sentence = format!(
            "{} could not be moved: {}.",
            order.branch,
            why.trim_end_matches('.')
        );
        let refusals = &mut self.pool.state().refusals;
        let pause = refusals
            .get(&order.task.key)
            .map_or(FIRST_PAUSE, |last| LONGEST_PAUSE.min(last.pause * 2));
        refusals.insert(
            order.task.key,
            Refusal {
                sentence: sentence.clone(),
                at: Instant::now(),
                pause,
            },
        );
        sentence
    }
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
    let is_folder = |path: &str| {
        checkout
            .join(path)
            .symlink_metadata()
            .ok()
            .map(|found| found.is_dir())
    };
    let obstacle = |path: &'a str| {
        let mut above = path.match_indices('/').map(|(at, _)| &path[..at]);
        match (
            above.find(|folder| is_folder(folder) == Some(false)),
            is_folder(path),
        ) {
            (Some(file), _) => (!deleted.contains(file)).then_some(file),
            // A folder that the slice empties gives way, and git refuses if more is in it.
            (None, Some(true)) => {
                (!deleted.iter().any(|gone| Path::new(gone).starts_with(path))).then_some(path)
            }
            (None, found) => found.map(|_| path),
        }
    };
    of_kind(ChangeKind::Added).filter_map(obstacle).collect()
}
