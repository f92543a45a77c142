//! Hand edits: a worktree with a task's work is lent to a client, and what comes back goes to the checks.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use super::commands::said;
use super::jobs::RunningJob;
use super::server::Client;
use super::{Engine, lock};
use crate::error::{Error, Result};
use crate::land::Worktree;
use crate::link::frame::Receipt;
use crate::plan::batch::By;
use crate::plan::decide::TaskCommand;
use crate::plan::id::{Oid, TaskKey};
use crate::store::trust;

/// A worktree that is open for a hand edit.
pub struct HandEdit {
    post: RunningJob,
    worktree: Worktree,
    /// What it held when it was opened.
    opened: Oid,
}

/// A person is in a worker's own worktree. If the worker ends first, the worktree waits here, so that no other task
/// gets what the person goes on to write.
#[derive(Default)]
pub struct LiveEdit(Mutex<Option<HandEdit>>);

impl RunningJob {
    /// Gives up the worktree of a turn that had a visitor. `saved` is its work, if it left any.
    pub(super) fn leave_to(&self, visit: &Weak<LiveEdit>, worktree: Worktree, saved: Option<Oid>) {
        let mut worktree = worktree.for_a_person();
        worktree.unmark();
        if let Some(visit) = visit.upgrade() {
            let opened = saved.unwrap_or_else(|| worktree.base.clone());
            *lock(&visit.0) = Some(HandEdit {
                post: self.clone(),
                worktree,
                opened,
            });
        }
    }
}

impl Engine {
    pub(super) async fn open_edit(
        self: &Arc<Self>,
        client: &Client,
        key: TaskKey,
    ) -> Result<Receipt> {
        let at = |path| {
            Ok(Receipt {
                path: Some(path),
                ..Receipt::default()
            })
        };
        let lent = lock(&client.loans)
            .get(&key)
            .map(|loan| loan.worktree.launcher.cwd.clone());
        if let Some(path) = self.visit(client, key).or(lent) {
            return at(path);
        }
        let site = self.site(&client.hello).await?;
        let post = self.read(|core| {
            let task = &core.state.tasks[&key];
            let refuse = |what: &str, hint: &str| {
                Err(Error::refused(format!("`{}` {what}", task.id())).hint(hint))
            };
            match &task.phase {
                phase if phase.is_success() || task.is_explore() => {
                    refuse("has no unlanded work", "Its diff shows what it did.")
                }
                _ if core.state.is_moving(task) => {
                    refuse("is on its way", "Cancel it first, or wait until it stops.")
                }
                _ if !task.approved => refuse("was never approved", "Start its batch first."),
                _ if trust::untrusted(&self.layout, &site.config).is_some() => refuse(
                    "needs this repository's commands, which are not trusted yet",
                    "Resume or retry it first.",
                ),
                _ => Ok(self.post(&core.state, &site, task, false)),
            }
        })?;
        let mut worktree = site
            .prepare(&post.order, &post.tip().await?, true)
            .await?
            .for_a_person();
        let opened = site
            .save(&post.order, &mut worktree)
            .await?
            .work
            .map_or(worktree.base.clone(), |work| work.commit);
        let path = worktree.launcher.cwd.clone();
        lock(&client.loans).insert(
            key,
            HandEdit {
                post,
                worktree,
                opened,
            },
        );
        self.change(|core| core.clients.lent += 1);
        at(path)
    }

    /// The worktree of the task's worker, if that is running. An edit there is saved with the worker's.
    fn visit(self: &Arc<Self>, client: &Client, key: TaskKey) -> Option<PathBuf> {
        self.change(|core| {
            let path = self.broadcaster.worktree(key)?;
            let visit = core
                .clients
                .visits
                .get(&key)
                .and_then(Weak::upgrade)
                .unwrap_or_default();
            core.clients.visits.insert(key, Arc::downgrade(&visit));
            lock(&client.visits).insert(key, visit);
            Some(path)
        })
    }

    async fn end_visit(self: &Arc<Self>, client: &Client, key: TaskKey) -> Result<Receipt> {
        let visit = lock(&client.visits).remove(&key).and_then(Arc::into_inner);
        let Some(HandEdit {
            post,
            worktree,
            opened,
        }) = visit.and_then(|visit| lock(&visit.0).take())
        else {
            return Ok(Receipt::default());
        };
        let task = &post.order.task;
        let Some(kept) = post.site.keep_late_edit(task, &worktree, &opened).await? else {
            return Ok(Receipt::default());
        };
        let error = Error::new(format!(
            "the worker of `{}` had ended before you saved",
            task.id()
        ))
        .hint(format!(
            "Your edit is kept: `git cherry-pick {kept}` applies it."
        ));
        if self.read(|core| core.state.tasks.contains_key(&key)) {
            self.warn(key, vec![error.full()]);
        }
        Err(error)
    }

    pub(super) async fn close_edit(
        self: &Arc<Self>,
        client: &Client,
        key: TaskKey,
    ) -> Result<Receipt> {
        let Some(loan) = lock(&client.loans).remove(&key) else {
            return self.end_visit(client, key).await;
        };
        let receipt = self.take_edit(key, loan).await;
        self.change(|core| core.clients.lent -= 1);
        receipt
    }

    pub(super) async fn close_edits(self: &Arc<Self>, client: &Client) {
        let mut keys: Vec<_> = lock(&client.loans).keys().copied().collect();
        keys.extend(lock(&client.visits).keys());
        for key in keys {
            if let Err(error) = self.close_edit(client, key).await {
                tracing::warn!("{error}");
            }
        }
    }

    async fn take_edit(
        self: &Arc<Self>,
        key: TaskKey,
        HandEdit {
            post,
            mut worktree,
            opened,
        }: HandEdit,
    ) -> Result<Receipt> {
        let work = post.site.save(&post.order, &mut worktree).await?.work;
        let now = work
            .as_ref()
            .map_or(worktree.base.clone(), |work| work.commit.clone());
        let receipt = match post.site.repo.changes(&opened, &now).await?.is_empty() {
            true => Ok(said("Nothing was changed.")),
            false => self.change(|core| {
                core.order_work(
                    &Ok(post.site.clone()),
                    By::Key,
                    key,
                    TaskCommand::Edit(work),
                )
            }),
        };
        worktree.release();
        receipt.map_err(|error| error.hint(format!("Your edit is kept as commit {now}.")))
    }
}
