//! Moves the branch, by fast-forward only and only from where it was. A checkout of it moves along, and no file that
//! the user has changed, added or ignored there is touched.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::checkout::{self, Checkout, CheckoutState};
use super::recovery::{Forward, StepNote};
use super::{LandingState, commit};
use crate::context::BatchContext;
use crate::error::{Error, ErrorKind, Result};
use crate::git::{Presence, SliceIndex, TaskName};
use crate::plan::gate::Change;
use crate::plan::id::Oid;
use crate::plan::task::Task;
use crate::text;
use crate::workspace::{Pool, Workspace};

/// How long an editor's or a prompt's git may hold the index before the slice is said to wait.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

pub enum Landing {
    Landed(Oid),
    /// The branch's real tip.
    Moved(Oid),
    /// A sentence that names what is in the way.
    Obstructed(String),
}

/// What a commit that is to land is known by.
pub struct SliceName {
    id: String,
    /// `None` for a commit that is no task's slice.
    task: Option<TaskName>,
    slug: String,
    /// What a person types to try it again.
    retry: String,
}

impl SliceName {
    pub fn of(task: &Task) -> Self {
        let flag = if task.work.is_some() { "--checks " } else { "" };
        Self {
            id: task.id().to_owned(),
            task: Some(TaskName::of(&task.spec)),
            slug: task.slug(),
            retry: format!("fanout retry {flag}{}", task.operand()),
        }
    }

    /// For a commit that fanout makes of its own accord.
    pub fn plain(name: &str) -> Self {
        Self {
            id: name.into(),
            task: None,
            slug: name.into(),
            retry: "fanout resume".into(),
        }
    }
}

/// The branch that a batch lands on.
#[derive(Clone)]
pub struct Branch {
    pub name: String,
    pub context: BatchContext,
    pub pool: Arc<Pool>,
    pub state: Arc<LandingState>,
}

impl Branch {
    pub fn is_gone(&self, slice: &SliceName) -> Error {
        Error::new(format!("the branch {} is gone", self.name)).hint(format!(
            "Run the plan on the branch that it should land on; or make this one again, and run `{}`.",
            slice.retry
        ))
    }

    /// Idempotent: a slice that is on the branch already has landed.
    pub async fn land(
        &self,
        workspace: &Workspace,
        slice: &SliceName,
        parent: &Oid,
        commit: &Oid,
    ) -> Result<Landing> {
        let repo = &self.context.repo;
        let _moving = self.state.moving.lock().await;
        let started = Instant::now();
        let changes = repo.changes(parent, commit).await?;
        loop {
            if let Some(settled) = self.settled(slice, parent, commit).await? {
                return Ok(settled);
            }
            let patient = started.elapsed() < LOCK_PATIENCE;
            let checkout = match self.checkout_state(&changes).await? {
                CheckoutState::Free(checkout) => checkout,
                CheckoutState::Obstructed(sentence) => return Ok(Landing::Obstructed(sentence)),
            };

            let moved = self
                .advance(&slice.id, checkout.as_ref(), parent, commit)
                .await;
            if let Some(settled) = self.settled(slice, parent, commit).await? {
                if let (Landing::Landed(_), Some(checkout)) = (&settled, checkout) {
                    let _ = commit::run_post_commit(workspace, &repo.at(&checkout.path)).await;
                }
                return Ok(settled);
            }

            match moved {
                Err(error) if patient && error.kind == ErrorKind::GitLocked => {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                Err(error) => return Ok(self.refused(slice, &error.message)),
                Ok(()) => return Ok(self.refused(slice, "its checkout left it")),
            }
        }
    }

    /// Lands a stack of slices, from `parent` up to `top`, in one move: each move scans the whole checkout.
    ///
    /// False if anything at all is out of the ordinary, which `land` then deals with.
    pub async fn land_together(&self, ids: &[&str], parent: &Oid, top: &Oid) -> Result<bool> {
        let repo = &self.context.repo;
        let _moving = self.state.moving.lock().await;
        let changes = repo.changes(parent, top).await?;
        let CheckoutState::Free(checkout) = self.checkout_state(&changes).await? else {
            return Ok(false);
        };
        if let Some(checkout) = &checkout
            && commit::has_hook_for_each_landing(&repo.at(&checkout.path)).await?
        {
            return Ok(false);
        }

        if self.tip().await?.as_ref() == Some(parent) {
            let ids = text::some_of(ids, ids.len());
            self.advance(&ids, checkout.as_ref(), parent, top).await?;
        }
        Ok(self.tip().await?.as_ref() == Some(top))
    }

    pub async fn tip(&self) -> Result<Option<Oid>> {
        self.context.repo.tip(&self.name).await
    }

    /// The task's slice, if the branch has gained it since it was built, even rebased or amended.
    pub async fn landed(&self, task: &Task) -> Result<Option<Oid>> {
        let Some((parent, commit)) = task.slice() else {
            return Ok(None);
        };
        if self.tip().await?.is_none() {
            return Ok(None);
        }
        match self.settled(&SliceName::of(task), parent, commit).await? {
            Some(Landing::Landed(commit)) => Ok(Some(commit)),
            _ => Ok(None),
        }
    }

    /// A slice of this task that stands in the branch, and that `base` did not have.
    pub async fn gained_since(&self, task: &Task, base: &Oid) -> Result<Option<Oid>> {
        let Some(tip) = self.tip().await? else {
            return Ok(None);
        };
        if !self.state.may_have_gained(base, &tip, &task.spec.hash) {
            return Ok(None);
        }

        let slices = SliceIndex::read_since(&self.context.repo, base, &tip).await?;
        let hashes = slices
            .standing()
            .iter()
            .map(|slice| slice.name.hash.clone());
        self.state.note_gained(base, &tip, hashes.collect());
        Ok(slices.find(&TaskName::of(&task.spec)).standing())
    }

    /// What keeps this task's slice from landing, if anything still does.
    pub async fn obstruction(&self, task: &Task) -> Result<Option<String>> {
        if let Some(sentence) = self.state.recent_refusal(&task.slug()) {
            return Ok(Some(sentence));
        }
        let changes = match task.slice() {
            Some((parent, commit)) => self.context.repo.changes(parent, commit).await?,
            None => task.changes().cloned().collect(),
        };

        let _moving = self.state.moving.lock().await;
        Ok(match self.checkout_state(&changes).await? {
            CheckoutState::Obstructed(sentence) => Some(sentence),
            CheckoutState::Free(_) => None,
        })
    }

    /// Whether a checkout of the branch has uncommitted edits in this file.
    pub async fn is_being_edited(&self, path: &str) -> Result<bool> {
        let repo = &self.context.repo;
        let _moving = self.state.moving.lock().await;
        for checkout in self.pool.checkouts_of(repo, &self.name).await? {
            if !repo.at(&checkout).edited(&[path]).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `None` while the branch is at `parent`.
    async fn settled(
        &self,
        name: &SliceName,
        parent: &Oid,
        commit: &Oid,
    ) -> Result<Option<Landing>> {
        let tip = self.tip().await?.ok_or_else(|| self.is_gone(name))?;
        if tip == *parent {
            return Ok(None);
        }
        if tip == *commit {
            return Ok(Some(Landing::Landed(tip)));
        }

        let Some(task) = &name.task else {
            return Ok(Some(Landing::Moved(tip)));
        };
        let repo = &self.context.repo;
        let slices = SliceIndex::read_since(repo, parent, &tip).await?;
        Ok(Some(match slices.find(task) {
            Presence::Present(slice) => Landing::Landed(slice),
            // Landing it again would undo the revert. Another clone's reverted slice says nothing of this one.
            Presence::Reverted(slice, _) if repo.is_copy_of(&slice, commit).await => {
                Landing::Landed(slice)
            }
            Presence::Reverted(..) | Presence::Absent => Landing::Moved(tip),
        }))
    }

    async fn checkout_state(&self, changes: &[Change]) -> Result<CheckoutState> {
        checkout::state(&self.context.repo, &self.pool, &self.name, changes).await
    }

    /// `ids` name the slices in the reflog.
    async fn advance(
        &self,
        ids: &str,
        checkout: Option<&Checkout>,
        parent: &Oid,
        commit: &Oid,
    ) -> Result<()> {
        let repo = &self.context.repo;
        let reference = format!("refs/heads/{}", self.name);
        let action = format!("fanout: land {ids}");
        self.state.note_landing(parent, commit);

        let mut locks = vec![repo.common.join(format!("{reference}.lock"))];
        let Some(Checkout { path, admin }) = checkout else {
            let note = StepNote::begin(repo, locks, None)?;
            let update = repo.git(["update-ref", "-m", &action, &reference]);
            let moved = update.args([commit.as_str(), parent.as_str()]).run().await;
            note.end();
            return moved;
        };

        for name in ["index", "HEAD", "ORIG_HEAD", "AUTO_MERGE"] {
            locks.push(admin.join(format!("{name}.lock")));
        }
        locks.push(repo.common.join("packed-refs.lock"));
        let forward = Forward {
            checkout: path.clone(),
            branch: self.name.clone(),
            from: parent.clone(),
            to: commit.clone(),
        };
        let note = StepNote::begin(repo, locks, Some(forward.clone()))?;

        // Moving only the ref would make the user's next commit revert the slice.
        let merge = repo
            .at(path)
            .git(["merge", "-q", "--ff-only", "--no-overwrite-ignore"])
            .args(["--no-autostash", "--no-verify-signatures", "--no-stat"])
            .args([commit.as_str()])
            .env("GIT_REFLOG_ACTION", action)
            .set(&format!("branch.{}.mergeOptions", self.name), "")
            .set("maintenance.auto", "false");
        let moved = merge.run().await;
        if moved.is_err() {
            forward.undo(repo).await?;
        }
        note.end();
        moved
    }

    fn refused(&self, slice: &SliceName, why: &str) -> Landing {
        let why = why.trim_end_matches('.');
        let sentence = format!("{} could not be moved: {why}.", self.name);
        self.state.note_refusal(&slice.slug, &sentence);
        Landing::Obstructed(sentence)
    }
}
