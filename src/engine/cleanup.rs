//! What is given up: `discard`, `clean`, and the expiry of old transcripts.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::commands::{receipt, said};
use crate::error::Result;
use crate::link::frame::{Hello, Receipt};
use crate::plan::batch::By;
use crate::plan::decide::{Input, TaskCommand};
use crate::plan::id::TaskKey;
use crate::plan::task::{Phase, Task};
use crate::{store, text};

const EXPIRED_AT_ONCE: usize = 32;

impl Engine {
    pub(super) async fn discard(
        self: &Arc<Self>,
        hello: &Hello,
        by: By,
        key: TaskKey,
    ) -> Result<Receipt> {
        let site = self.plain_site(hello).await?;
        // A worker saves as it ends, so it must have ended before there is nothing left.
        if self.read(|core| {
            core.state.tasks[&key].phase == Phase::Working || core.running.contains_key(&key)
        }) {
            self.cancel(by, key).await?;
        }
        let receipt = receipt(self.decide(Input::Command(by, key, TaskCommand::Discard))?);
        let slug = self.read(|core| core.state.tasks.get(&key).map(Task::slug));
        self.forget(&site, slug.as_slice()).await?;
        Ok(receipt)
    }

    pub(super) async fn clean(
        self: &Arc<Self>,
        hello: &Hello,
        by: By,
        unlanded: bool,
    ) -> Result<Receipt> {
        let has_work = |task: &&Task| {
            task.work.is_some() && task.phase.is_settled() && !task.phase.is_success()
        };
        let tasks: Vec<_> = self.read(|core| {
            let is_newest = |task: &Task| {
                core.state
                    .find(task.id())
                    .is_ok_and(|newest| newest.key == task.key)
            };
            let name = |task: &Task| {
                format!(
                    "{}{}",
                    if is_newest(task) { "" } else { "an earlier " },
                    task.id()
                )
            };
            core.state
                .tasks
                .values()
                .filter(has_work)
                .map(|task| (task.key, name(task)))
                .collect()
        });
        for (key, _) in tasks.iter().filter(|_| unlanded) {
            self.discard(hello, by, *key).await?;
        }
        let (worktrees, bytes) = self.pool.clean().await?;
        let ids = text::some_of(tasks.iter().map(|(_, id)| id), 10);
        let work = match (tasks.is_empty(), unlanded) {
            (true, _) => String::new(),
            (false, true) => format!(" Dropped the unlanded work of {ids}."),
            (false, false) => format!(" Kept the unlanded work of {ids}; --unlanded drops it."),
        };
        Ok(said(format!(
            "Removed {} ({:.1} MB).{work}",
            text::count(worktrees, "idle worktree"),
            bytes as f64 / 1e6
        )))
    }

    /// Deletes the transcripts and logs that nothing has touched for `days`, but none of open or unlanded work.
    pub(super) fn expire(&self, days: u64) {
        let age = Duration::from_secs(days.saturating_mul(24 * 60 * 60));
        let is_old = |folder: &PathBuf| {
            folder
                .metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|at| at.elapsed().is_ok_and(|since| since >= age))
        };
        let folders = [self.home.tasks(), self.home.threads()]
            .into_iter()
            .flat_map(|parent| store::entries(&parent));
        for some in folders
            .filter(is_old)
            .collect::<Vec<_>>()
            .chunks(EXPIRED_AT_ONCE)
        {
            // No task can be retried, and so use its folder again, between the look and the removal.
            self.read(|core| {
                let unfinished = |task: &&Task| {
                    !task.phase.is_settled() || task.work.is_some() && !task.phase.is_success()
                };
                let tasks = core
                    .state
                    .tasks
                    .values()
                    .filter(unfinished)
                    .map(|task| self.home.task(task));
                let kept: BTreeSet<_> = tasks.chain(core.thread.folder.clone()).collect();
                some.iter()
                    .filter(|folder| !kept.contains(*folder) && is_old(folder))
                    .for_each(|it| store::remove(it));
            });
        }
    }
}
