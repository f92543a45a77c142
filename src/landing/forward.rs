//! Moves the branch, by fast-forward only and only from where it was. A checkout of it moves along, and no file that
//! the user has changed, added or ignored there is touched.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::checkout::{self, Checkout, CheckoutState};
use super::mover::{Move, Mover, Report};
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
/// How often a slice is tried at once on a checkout that changes between the look and the move.
const MOST_LOOKS: usize = 5;

pub enum Landing {
    /// With a sentence for each thing that went wrong after the branch had moved.
    Landed(Oid, Vec<String>),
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
    /// `operand` is the task as a command's argument.
    pub fn of(task: &Task, operand: &str) -> Self {
        let flag = if task.work.is_some() { "--checks " } else { "" };
        Self {
            id: task.id().to_owned(),
            task: Some(TaskName::of(&task.spec)),
            slug: task.slug(),
            retry: format!("fanout retry {flag}{operand}"),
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
        let changes = repo.changes(parent, commit).await?;
        let started = Instant::now();
        let mut looks = 1;
        loop {
            let moving = self.state.moving.lock().await;
            if let Some(settled) = self.settled(slice, parent, commit).await? {
                return Ok(settled);
            }
            let is_patient = started.elapsed() < LOCK_PATIENCE;
            let checkout = match self.checkout_state(&changes).await {
                Ok(CheckoutState::Free(checkout)) => checkout,
                Ok(CheckoutState::Obstructed(why)) => return Ok(Landing::Obstructed(why)),
                Err(error) if error.kind == ErrorKind::Hung => {
                    return Ok(self.refused(slice, &error.full()));
                }
                Err(error) => return Err(error),
            };

            let step = self.step(&slice.id, checkout.clone(), parent, commit, &changes);
            let (report, mover) = Mover::run(repo, step.await).await?;
            // Hooks may take minutes, and other jobs look at the checkout meanwhile.
            drop(moving);
            let settled = self.settled(slice, parent, commit).await;
            let mut warnings = mover.warnings().await;

            match settled? {
                Some(Landing::Landed(commit, _)) => {
                    if let Some(checkout) = checkout.map(|checkout| repo.at(&checkout.path))
                        && let Err(error) = commit::run_post_commit(workspace, &checkout).await
                    {
                        warnings.push(format!("It landed, but {}", error.full()));
                    }
                    return Ok(Landing::Landed(commit, warnings));
                }
                Some(other) => return Ok(other),
                None => {}
            }

            match report {
                Report::Failed(error) if is_patient && error.kind == ErrorKind::GitLocked => {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                Report::Failed(error) => return Ok(self.refused(slice, &error.full())),
                Report::LookAgain if looks < MOST_LOOKS => looks += 1,
                Report::LookAgain => return Ok(self.refused(slice, "its checkout kept changing")),
                Report::Moved => return Ok(self.refused(slice, "it was put back at once")),
            }
        }
    }

    /// Lands a stack of slices, from `parent` up to `top`, in one move: each move rewrites the checkout's whole index.
    /// Gives the warnings.
    ///
    /// `None` if anything at all is out of the ordinary, which `land` then deals with.
    pub async fn land_together(
        &self,
        ids: &[&str],
        parent: &Oid,
        top: &Oid,
    ) -> Result<Option<Vec<String>>> {
        let repo = &self.context.repo;
        let moving = self.state.moving.lock().await;
        let changes = repo.changes(parent, top).await?;
        let CheckoutState::Free(checkout) = self.checkout_state(&changes).await? else {
            return Ok(None);
        };
        if let Some(checkout) = &checkout
            && commit::has_hook_for_each_landing(&repo.at(&checkout.path)).await?
        {
            return Ok(None);
        }
        if self.tip().await?.as_ref() != Some(parent) {
            return Ok(None);
        }

        let ids = text::some_of(ids, ids.len());
        let step = self.step(&ids, checkout, parent, top, &changes);
        let (_, mover) = Mover::run(repo, step.await).await?;
        drop(moving);
        let tip = self.tip().await;
        let warnings = mover.warnings().await;
        if tip?.as_ref() != Some(top) {
            return Ok(None);
        }
        Ok(Some(warnings))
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
        let name = SliceName::of(task, &task.operand());
        match self.settled(&name, parent, commit).await? {
            Some(Landing::Landed(commit, _)) => Ok(Some(commit)),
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
        let _moving = self.state.lock_unless_hurried(repo).await?;
        for checkout in self.pool.checkouts_of(repo, &self.name).await? {
            let repo = repo.at(&checkout);
            let shown = repo.edited(&[path]).await?;
            if repo.unedited(&shown).await?.len() < shown.len() {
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
            return Ok(Some(Landing::Landed(tip, Vec::new())));
        }

        let Some(task) = &name.task else {
            return Ok(Some(Landing::Moved(tip)));
        };
        let repo = &self.context.repo;
        let slices = SliceIndex::read_since(repo, parent, &tip).await?;
        Ok(Some(match slices.find(task) {
            Presence::Present(slice) => Landing::Landed(slice, Vec::new()),
            // Landing it again would undo the revert. Another clone's reverted slice says nothing of this one.
            Presence::Reverted(slice, _) if repo.is_copy_of(&slice, commit).await => {
                Landing::Landed(slice, Vec::new())
            }
            Presence::Reverted(..) | Presence::Absent => Landing::Moved(tip),
        }))
    }

    async fn checkout_state(&self, changes: &[Change]) -> Result<CheckoutState> {
        checkout::state(&self.context.repo, &self.pool, &self.name, changes).await
    }

    /// `ids` name the slices in the reflog.
    async fn step(
        &self,
        ids: &str,
        checkout: Option<Checkout>,
        parent: &Oid,
        commit: &Oid,
        changes: &[Change],
    ) -> Move {
        self.state.note_landing(parent, commit);
        let mut lacks_hooks = false;
        if let Some(checkout) = &checkout {
            let repo = self.context.repo.at(&checkout.path);
            lacks_hooks = commit::has_hook_after_a_move(&repo).await == Ok(false);
        }
        Move {
            branch: self.name.clone(),
            from: parent.clone(),
            to: commit.clone(),
            changes: changes.to_vec(),
            checkout,
            action: format!("fanout: land {ids}"),
            pools: self.pool.folders(),
            lacks_hooks,
        }
    }

    fn refused(&self, slice: &SliceName, why: &str) -> Landing {
        let why = why.trim_end_matches('.');
        let sentence = format!("{} could not be moved: {why}.", self.name);
        self.state.note_refusal(&slice.slug, &sentence);
        Landing::Obstructed(sentence)
    }
}
