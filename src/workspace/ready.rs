//! Makes a slot ready for commands: as a fresh clone would be after `setup`, but for the caches that are sound.

use tokio_util::sync::DropGuard;

use super::include::include;
use super::installed::{self, Stage};
use super::pool::Lease;
use super::sweep::{Caches, Swept, sweep};
use super::{Failure, Workspace, git_folder, reset, setup, submodules, warm};
use crate::error::{Error, ErrorKind, Result};
use crate::git::PoolTree;
use crate::plan::id::Oid;
use crate::plan::slice::Reuse;
use crate::text;

/// What a worktree may hold of earlier runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// Its caches, or a copy of another's.
    Warm,
    /// The same, and it waits for the pool's first build if that is under way.
    WarmForChecks,
    /// Only built dependencies, from the pool's copy. `setup` runs again.
    Clean,
    /// Nothing.
    Cold,
}

pub struct Prepared {
    pub tree: PoolTree,
    pub reuse: Reuse,
    /// It began with caches, if only with those of dependencies.
    pub had_caches: bool,
    pub(super) start: Start,
    pub(super) swept: Swept,
    /// Others wait for its build.
    pub(super) _first: Option<DropGuard>,
}

pub enum Unready {
    /// This command of `setup` failed.
    Setup {
        command: String,
        failure: Failure,
        reuse: Reuse,
    },
    Other(Error),
}

impl From<Error> for Unready {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl Unready {
    pub fn into_error(self, workspace: &Workspace) -> Error {
        let (command, Failure { how, lines }) = match self {
            Self::Setup {
                command, failure, ..
            } => (text::visible(&command), failure),
            Self::Other(error) => return error,
        };
        let error =
            Error::new(format!("setup `{command}` {how}:\n{lines}")).kind(ErrorKind::SetupFailed);
        match &workspace.owner.operand {
            Some(task) => error.hint(format!("Mend it, then run `fanout retry {task}`.")),
            None => error,
        }
    }
}

/// A slot that has been reset, on its way to being ready.
pub(super) struct Preparation<'a> {
    pub workspace: &'a Workspace,
    pub lease: &'a mut Lease,
    pub tree: PoolTree,
    pub commit: &'a Oid,
    pub start: Start,
    /// Of `setup`: those whose files are all in place.
    pub stages: Vec<Stage>,
    pub swept: Swept,
    /// Nothing has run in it yet.
    pub is_new: bool,
    /// The tracked files that need to be newer than any output are.
    pub is_touched: bool,
    /// The caches that it had before `setup`.
    pub cached: Reuse,
}

impl Preparation<'_> {
    pub fn reuse(&self) -> Reuse {
        let is_of_another = |stage: &Stage| stage.run.commit != *self.commit;
        if self.cached == Reuse::Nothing && self.stages.iter().any(is_of_another) {
            return Reuse::Known;
        }
        self.cached
    }

    pub async fn sweep(&mut self, caches: Caches) -> Result<()> {
        let slot = &self.lease.slot;
        self.swept = sweep(self.workspace, slot, self.commit, &self.stages, caches).await?;
        Ok(())
    }

    /// Brings git's indexes up to date with the files' new times.
    pub async fn note_touch(&mut self) -> Result<()> {
        self.is_touched = true;
        reset::restore(&self.tree, self.commit).await?;
        submodules::fill(&self.workspace.context.repo, &self.tree, self.commit).await
    }

    /// Removes what all but the first `count` stages made.
    pub async fn keep_stages(&mut self, count: usize, caches: Caches) -> Result<()> {
        installed::keep_first(&mut self.stages, count);
        if self.stages.is_empty() {
            git_folder::forget_setup(&self.lease.slot);
        }
        installed::save(&mut self.lease.slot, &self.stages)?;
        self.sweep(caches).await?;
        setup::set_leftovers(&self.tree, &self.lease.slot.record.included).await
    }
}

/// A worktree at `commit` in which commands can run.
pub async fn ready(workspace: &Workspace, lease: &mut Lease, commit: &Oid) -> Result<PoolTree> {
    let mut prepared = prepare(workspace, lease, commit, Start::Warm).await;
    if let Err(Unready::Setup {
        reuse: Reuse::Named,
        ..
    }) = prepared
    {
        workspace.print("Once more, without what `cache` names.\n");
        prepared = prepare(workspace, lease, commit, Start::Clean).await;
    }
    match prepared {
        Ok(prepared) => Ok(prepared.tree),
        Err(unready) => Err(unready.into_error(workspace)),
    }
}

pub async fn prepare(
    workspace: &Workspace,
    lease: &mut Lease,
    commit: &Oid,
    start: Start,
) -> Result<Prepared, Unready> {
    let mut preparation = reset::begin(workspace, lease, commit).await?;
    preparation.start = start;
    workspace.stop_if_cancelled()?;
    let has_included = include(&workspace.context, preparation.lease, &preparation.tree).await?;
    workspace.context.read_included(commit).await?;

    let is_warm = matches!(start, Start::Warm | Start::WarmForChecks);
    let has_stages = !preparation.stages.is_empty();
    if !is_warm && (has_stages || preparation.swept.has_caches()) {
        preparation.keep_stages(0, Caches::Remove).await?;
    } else if has_included && has_stages {
        preparation.keep_stages(0, Caches::Keep).await?;
    }

    let first = warm::take_caches(&mut preparation).await?;
    let had_caches = preparation.swept.has_caches();
    if !preparation.swept.named.is_empty() {
        preparation.cached = Reuse::Named;
    } else if had_caches && is_warm {
        preparation.cached = Reuse::Known;
    }
    if !setup::bring_up_to_date(&mut preparation).await? && has_included {
        // A file that is no longer included may be tracked now.
        reset::restore(&preparation.tree, commit).await?;
    }

    Ok(Prepared {
        reuse: preparation.reuse(),
        tree: preparation.tree,
        had_caches,
        start,
        swept: preparation.swept,
        _first: first,
    })
}
