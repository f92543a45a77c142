//! Hand edits: a worktree with a task's work is lent to a client, and what comes back goes to the checks.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use super::broadcaster::Pane;
use super::commands::said;
use super::jobs::{self, JobInput};
use super::server::Client;
use super::{Engine, lock};
use crate::context::BatchContext;
use crate::error::{Error, Result};
use crate::link::frame::Receipt;
use crate::plan::batch::By;
use crate::plan::decide::TaskCommand;
use crate::plan::id::{Oid, TaskKey};
use crate::store::trust;
use crate::workspace::{Progress, Workspace, Worktree};

/// A worktree that is open for a hand edit.
pub struct HandEdit {
    workspace: Workspace,
    worktree: Worktree,
    /// What it held when it was opened.
    opened: Oid,
}

/// A person is in a worker's own worktree. If the worker ends first, the worktree waits here, so that no other task
/// gets what the person goes on to write.
#[derive(Default)]
pub struct LiveEdit(Mutex<Option<HandEdit>>);

/// Gives up the worktree of a turn that had a visitor. `saved` is its work, if it left any.
pub(super) fn leave_to(
    visit: &Weak<LiveEdit>,
    workspace: &Workspace,
    worktree: Worktree,
    saved: Option<Oid>,
) {
    let mut worktree = worktree.for_a_person();
    worktree.unmark();
    if let Some(visit) = visit.upgrade() {
        let opened = saved.unwrap_or_else(|| worktree.base.clone());
        *lock(&visit.0) = Some(HandEdit {
            workspace: workspace.clone(),
            worktree,
            opened,
        });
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
            .map(|loan| loan.worktree.path());
        if let Some(path) = self.visit(client, key).or(lent) {
            return at(path);
        }
        let site = self.site(&client.hello).await?;
        let input = self.read(|core| {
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
                _ => Ok(JobInput::new(&core.state, task)),
            }
        })?;

        let edit = self.prepare_edit(&site, &input).await?;
        let path = edit.worktree.path();
        lock(&client.loans).insert(key, edit);
        self.change(|core| core.clients.lent += 1);
        at(path)
    }

    /// A person is waiting for it, so no pause holds its `setup` back.
    async fn prepare_edit(
        self: &Arc<Self>,
        context: &BatchContext,
        input: &JobInput,
    ) -> Result<HandEdit> {
        let task = &input.task;
        let pane = Pane::new(self, task.key, None);
        let mut workspace = Workspace::new(context, &self.pool, jobs::owner(task));
        workspace.report = Arc::new(move |progress| {
            if let Progress::Output(text) = progress {
                pane.print(text);
            }
        });

        let tip = jobs::tip(&self.branch(context, &input.branch), input).await?;
        let edits = jobs::saved_edits(&workspace, task, task.work.as_ref(), &tip).await?;
        let worktree = Worktree::for_writing(&workspace, &tip, edits.as_ref()).await?;
        let mut worktree = worktree.for_a_person();
        let saved = worktree.save(&workspace).await?;
        Ok(HandEdit {
            workspace,
            worktree,
            opened: saved.work.map_or(tip, |work| work.commit),
        })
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
            workspace,
            worktree,
            opened,
        }) = visit.and_then(|visit| lock(&visit.0).take())
        else {
            return Ok(Receipt::default());
        };
        let Some(kept) = worktree.keep_late_edit(&workspace, &opened).await? else {
            return Ok(Receipt::default());
        };
        let error = Error::new(format!(
            "the worker of `{}` had ended before you saved",
            workspace.owner.id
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
            workspace,
            mut worktree,
            opened,
        }: HandEdit,
    ) -> Result<Receipt> {
        let work = worktree.save(&workspace).await?.work;
        let now = work
            .as_ref()
            .map_or(worktree.base.clone(), |work| work.commit.clone());
        let receipt = match workspace
            .context
            .repo
            .changes(&opened, &now)
            .await?
            .is_empty()
        {
            true => Ok(said("Nothing was changed.")),
            false => self.change(|core| {
                core.order_work(
                    &Ok(workspace.context.clone()),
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
