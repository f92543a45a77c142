//! What a dead engine left: landings whose outcome is not on record, and worktrees whose work was not saved.

use std::path::PathBuf;
use std::sync::Arc;

use crate::engine::Engine;
use crate::error::Result;
use crate::land::{BatchContext, Order, Worktree};
use crate::plan::decide::{Input, JobOutcome, Landing, Worked};
use crate::plan::outcome::Outcome;
use crate::plan::task::{Phase, Task};
use crate::store;

/// Named for the moment at which the turn began, so that it is never taken for another turn's.
fn end_file(order: &Order) -> PathBuf {
    order.folder.join(format!(
        "ended-{}-{}.json",
        order.task.turn, order.task.since
    ))
}

/// Saving takes a while. With this on disk, a kill meanwhile does not make a finished turn run again.
pub fn note_end(order: &Order, worked: &Worked) {
    let bytes = serde_json::to_vec(worked)
        .ok()
        .filter(|_| worked.outcome != Outcome::Stopped);
    if let Some(Err(error)) = bytes.map(|bytes| store::replace(&end_file(order), &bytes)) {
        tracing::warn!("{error}");
    }
}

impl Engine {
    pub(in crate::engine) async fn recover(self: &Arc<Self>, site: &BatchContext) -> Result<()> {
        self.decide(Input::Halt)?;
        let posts = self.read(|core| {
            let touched = |task: &&Task| {
                matches!(task.phase, Phase::Working | Phase::Landing)
                    || self.pool.holds(&task.slug())
            };
            let mut tasks: Vec<_> = core.state.tasks.values().filter(touched).collect();
            // Slices that landed together are recorded in the order of their commits.
            tasks.sort_by_key(|task| core.state.queue.iter().position(|key| *key == task.key));
            tasks
                .into_iter()
                .map(|task| self.post(&core.state, site, task, false))
                .collect::<Vec<_>>()
        });
        for order in posts.iter().map(|post| &post.order) {
            let task = &order.task;
            if task.phase == Phase::Landing
                && let Some(commit) = site.landed(order).await?
            {
                self.decide(Input::Done(
                    task.key,
                    JobOutcome::Landing(Landing::Landed(commit)),
                ))?;
                site.forget(std::slice::from_ref(order))
                    .await
                    .unwrap_or_else(|error| tracing::warn!("{error}"));
            }
            // If this fails, the worktree stays marked as the task's, and the next engine tries again.
            let abandoned = site
                .save_abandoned(order)
                .await
                .inspect_err(|error| tracing::warn!("{error}"))
                .ok()
                .flatten();
            let ended = std::fs::read(end_file(order))
                .ok()
                .and_then(|bytes| serde_json::from_slice(&bytes).ok());
            let stopped = Worked {
                turn: task.turn,
                outcome: Outcome::Stopped,
                profile: task.profile().into(),
            };
            let worked = ended
                .filter(|_| abandoned.is_some() || task.is_explore())
                .unwrap_or(stopped);
            let (worktree, saved) = abandoned.unzip();
            let work = saved.filter(|_| !task.is_explore()).map(|saved| saved.work);
            self.decide(Input::Done(task.key, JobOutcome::Worked(worked, work)))?;
            worktree.into_iter().for_each(Worktree::release);
        }
        self.decide(Input::Restart).map(drop)
    }
}
