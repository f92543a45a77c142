//! Saved work and disk: hand edits, `discard`, `clean`, and the expiry of old transcripts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::commands::{receipt, said};
use super::jobs::Post;
use super::server::Client;
use super::{Engine, lock};
use crate::error::{Error, Result};
use crate::land::Worktree;
use crate::link::frame::{Hello, Receipt};
use crate::plan::batch::By;
use crate::plan::decide::{Input, Order};
use crate::plan::id::{Oid, TaskKey};
use crate::plan::task::{Phase, Task};
use crate::text;

/// A worktree that is open for a hand edit.
pub struct Loan {
    post: Post,
    worktree: Worktree,
    /// What it held when it was opened.
    opened: Oid,
}

impl Engine {
    pub(super) async fn lend(self: &Arc<Self>, client: &Client, key: TaskKey) -> Result<Receipt> {
        let at = |path| Ok(Receipt { path: Some(path), ..Receipt::default() });
        // An edit in a worker's own worktree is saved with the worker's.
        let lent = lock(&client.loans).get(&key).map(|loan| loan.worktree.launcher.cwd.clone());
        if let Some(path) = self.hub.worktree(key).or(lent) {
            return at(path);
        }
        let site = self.site(&client.hello).await?;
        let post = self.read(|core| {
            let task = &core.state.tasks[&key];
            let refuse = |what: &str, hint: &str| Err(Error::refused(format!("`{}` {what}", task.id())).hint(hint));
            match &task.phase {
                phase if phase.is_success() || task.is_explore() => {
                    refuse("has no unlanded work", "Its diff shows what it did.")
                }
                _ if core.state.is_moving(task) => refuse("is on its way", "Cancel it first, or wait until it stops."),
                _ if !task.approved => refuse("was never approved", "Start its batch first."),
                _ if crate::store::trust::untrusted(&self.layout, &site.config).is_some() => {
                    refuse("needs this repository's commands, which are not trusted yet", "Resume or retry it first.")
                }
                _ => Ok(self.post(&core.state, &site, task, false)),
            }
        })?;
        let worktree = site.prepare(&post.order, &post.tip().await?, true).await?;
        let opened = site.save(&post.order, &worktree).await?.work.map_or(worktree.base.clone(), |work| work.commit);
        let path = worktree.launcher.cwd.clone();
        lock(&client.loans).insert(key, Loan { post, worktree, opened });
        self.change(|core| core.clients.lent += 1);
        at(path)
    }

    pub(super) async fn take_back(self: &Arc<Self>, client: &Client, key: TaskKey) -> Result<Receipt> {
        let Some(loan) = lock(&client.loans).remove(&key) else { return Ok(Receipt::default()) };
        let receipt = self.take_edit(key, loan).await;
        self.change(|core| core.clients.lent -= 1);
        receipt
    }

    pub(super) async fn take_back_all(self: &Arc<Self>, client: &Client) {
        let keys: Vec<_> = lock(&client.loans).keys().copied().collect();
        for key in keys {
            if let Err(error) = self.take_back(client, key).await {
                tracing::warn!("{error}");
            }
        }
    }

    async fn take_edit(self: &Arc<Self>, key: TaskKey, Loan { post, worktree, opened }: Loan) -> Result<Receipt> {
        let work = post.site.save(&post.order, &worktree).await?.work;
        let now = work.as_ref().map_or(worktree.base.clone(), |work| work.commit.clone());
        let receipt = match post.site.repo.changes(&opened, &now).await?.is_empty() {
            true => Ok(said("Nothing was changed.")),
            false => self.change(|core| core.order_work(&Ok(post.site.clone()), By::Key, key, Order::Edit(work))),
        };
        worktree.release();
        receipt.map_err(|error| error.hint(format!("Your edit is kept as commit {now}.")))
    }

    pub(super) async fn discard(self: &Arc<Self>, hello: &Hello, by: By, key: TaskKey) -> Result<Receipt> {
        let site = self.plain_site(hello).await?;
        // A worker saves as it ends, so it must have ended before there is nothing left.
        if self.read(|core| core.state.tasks[&key].phase == Phase::Working || core.running.contains_key(&key)) {
            self.cancel(by, key).await?;
        }
        let receipt = receipt(self.decide(Input::Order(by, key, Order::Discard))?);
        let post = self.read(|core| self.post(&core.state, &site, &core.state.tasks[&key], false));
        site.forget(&post.order).await?;
        Ok(receipt)
    }

    pub(super) async fn clean(self: &Arc<Self>, hello: &Hello, by: By, unlanded: bool) -> Result<Receipt> {
        let has_work = |task: &&Task| task.work.is_some() && task.phase.is_settled() && !task.phase.is_success();
        let tasks: Vec<_> = self.read(|core| {
            core.state.tasks.values().filter(has_work).map(|task| (task.key, task.id().to_owned())).collect()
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
        Ok(said(format!("Removed {} ({:.1} MB).{work}", text::count(worktrees, "idle worktree"), bytes as f64 / 1e6)))
    }

    /// Deletes the transcripts and logs that nothing has touched for `days`, but none of open or unlanded work.
    pub(super) fn expire(&self, days: u64) {
        let kept: BTreeSet<_> = self.read(|core| {
            let unfinished = |task: &&Task| !task.phase.is_settled() || task.work.is_some() && !task.phase.is_success();
            let tasks = core.state.tasks.values().filter(unfinished).map(|task| self.home.task(task));
            tasks.chain(core.thread.folder.clone()).collect()
        });
        let age = Duration::from_secs(days.saturating_mul(24 * 60 * 60));
        let is_old = |entry: &std::fs::DirEntry| {
            entry.metadata().and_then(|it| it.modified()).is_ok_and(|at| at.elapsed().is_ok_and(|since| since >= age))
        };
        for entry in
            [self.home.tasks(), self.home.threads()].iter().flat_map(|folder| folder.read_dir()).flatten().flatten()
        {
            if is_old(&entry) && !kept.contains(&entry.path()) {
                let _ = std::fs::remove_dir_all(entry.path());
            }
        }
    }
}
