//! What a dead engine left: landings whose outcome is not on record, and worktrees whose work was not saved.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{JobInput, owner};
use crate::context::BatchContext;
use crate::engine::{Core, Engine};
use crate::error::{Context, Result};
use crate::executor::TurnEnd;
use crate::plan::decide::{Input, JobOutcome, Landing, Worked};
use crate::plan::outcome::Outcome;
use crate::plan::task::{Phase, Task};
use crate::store;
use crate::workspace::{Workspace, Worktree};

/// Saving takes a while. With this on disk, a kill meanwhile does not make a finished turn run again.
pub(super) struct EndFile {
    path: PathBuf,
    turn: u64,
    profile: String,
}

impl EndFile {
    /// Named for the moment at which the turn began, so that it is never taken for another turn's.
    pub fn new(folder: &Path, task: &Task) -> Self {
        Self {
            path: folder.join(format!("ended-{}-{}.json", task.turn, task.since)),
            turn: task.turn,
            profile: task.profile().to_owned(),
        }
    }

    pub fn write(&self, end: TurnEnd) {
        if end.outcome == Outcome::Stopped {
            return;
        }
        let worked = Worked {
            turn: self.turn,
            outcome: end.outcome,
            profile: end.profile.unwrap_or_else(|| self.profile.clone()),
        };
        let bytes = serde_json::to_vec(&worked).context("note the end of a turn");
        if let Err(error) = bytes.and_then(|bytes| store::replace(&self.path, &bytes)) {
            tracing::warn!("{error}");
        }
    }

    fn read(&self) -> Option<Worked> {
        serde_json::from_slice(&std::fs::read(&self.path).ok()?).ok()
    }
}

impl Engine {
    pub(in crate::engine) async fn recover(self: &Arc<Self>, context: &BatchContext) -> Result<()> {
        self.decide(Input::Halt)?;
        for input in self.read(|core| self.interrupted(core)) {
            if input.task.phase == Phase::Landing {
                self.recover_landing(context, &input).await?;
            }
            self.recover_work(context, &input.task).await?;
        }
        self.decide(Input::Restart)?;
        Ok(())
    }

    fn interrupted(&self, core: &Core) -> Vec<JobInput> {
        let state = &core.state;
        let mut tasks: Vec<_> = state.tasks.values().collect();
        tasks.retain(|task| {
            matches!(task.phase, Phase::Working | Phase::Landing) || self.pool.holds(&task.slug())
        });
        // Slices that landed together are recorded in the order of their commits.
        tasks.sort_by_key(|task| state.queue.iter().position(|key| *key == task.key));
        tasks
            .iter()
            .map(|task| JobInput::new(state, task))
            .collect()
    }

    async fn recover_landing(
        self: &Arc<Self>,
        context: &BatchContext,
        input: &JobInput,
    ) -> Result<()> {
        let task = &input.task;
        let Some(commit) = self.branch(context, &input.branch).landed(task).await? else {
            return Ok(());
        };
        let landed = JobOutcome::Landing(Landing::Landed(commit));
        self.decide(Input::Done(task.key, landed))?;
        if let Err(error) = self.forget(context, &[task.slug()]).await {
            tracing::warn!("{error}");
        }
        Ok(())
    }

    async fn recover_work(self: &Arc<Self>, context: &BatchContext, task: &Task) -> Result<()> {
        let workspace = Workspace::new(context, &self.pool, owner(task));
        // If this fails, the worktree keeps its mark, and the next engine tries again.
        let abandoned = Worktree::save_abandoned(&workspace)
            .await
            .unwrap_or_else(|error| {
                tracing::warn!("{error}");
                None
            });

        let mut worked = Worked {
            turn: task.turn,
            outcome: Outcome::Stopped,
            profile: task.profile().into(),
        };
        if (abandoned.is_some() || task.is_explore())
            && let Some(ended) = EndFile::new(&workspace.folder(), task).read()
        {
            worked = ended;
        }
        let work = match &abandoned {
            Some((_, saved)) if !task.is_explore() => Some(saved.work.clone()),
            _ => None,
        };

        self.decide(Input::Done(task.key, JobOutcome::Worked(worked, work)))?;
        if let Some((worktree, _)) = abandoned {
            worktree.release();
        }
        Ok(())
    }
}
