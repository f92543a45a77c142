//! Hand edits: a client gets a worktree with a task's work, and what it leaves there goes to the checks.
//!
//! An edit is never lost. One that the task can't take, because it has moved on or left the plan, is kept under a ref.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::task::{command_task, key_of};
use super::{context, copies, said};
use crate::context::BatchContext;
use crate::engine::jobs::{self, HandEdit, JobInput, LiveEdit};
use crate::engine::server::{Client, Pane};
use crate::engine::{EngineHandle, lock};
use crate::error::{Error, Result};
use crate::link::frame::{Command, Invitation, Receipt};
use crate::plan::batch::By;
use crate::plan::decide::{Input, TaskCommand};
use crate::plan::id::TaskKey;
use crate::plan::remark;
use crate::screening;
use crate::worker::outside::takeover;
use crate::workspace::{Lease, Progress, Saved, Workspace, Worktree};

/// One client's, by the names that it gave for the tasks. A name still counts when its task has left the plan.
#[derive(Default)]
pub struct HandEdits {
    open: Mutex<BTreeMap<String, OpenEdit>>,
    opening: Mutex<BTreeMap<String, CancellationToken>>,
}

struct OpenEdit {
    task: TaskKey,
    path: PathBuf,
    place: Place,
    _saved_before_the_end: TaskTrackerToken,
}

enum Place {
    Own(Box<HandEdit>),
    /// An edit there is saved with the worker's.
    WithWorker(Arc<LiveEdit>),
    /// An edit there is thrown away.
    Copy {
        _lease: Box<Lease>,
    },
}

impl HandEdits {
    /// Hears of a command before its turn comes, so that a `Close` ends the `setup` that its `Open` is waiting for.
    pub fn announce(&self, command: &Command, leaving: &CancellationToken) {
        let mut opening = lock(&self.opening);
        match command {
            Command::Open { task } | Command::Attach { task } | Command::Try { task } => {
                opening
                    .entry(task.clone())
                    .or_insert_with(|| leaving.child_token());
            }
            Command::Close { task } => {
                if let Some(open) = opening.remove(task) {
                    open.cancel();
                }
            }
            _ => {}
        }
    }

    /// What ends the wait for this task's worktree. An error if a `Close` has done so already.
    fn cancel_of(&self, name: &str) -> Result<CancellationToken> {
        let cancel = lock(&self.opening).get(name).cloned();
        let cancel = cancel.filter(|cancel| !cancel.is_cancelled());
        cancel.ok_or_else(|| Error::new("it was cancelled"))
    }

    /// The worktree is the client's until it closes it or leaves.
    fn lend(&self, name: String, open: OpenEdit, invitation: Option<Invitation>) -> Receipt {
        let receipt = Receipt {
            path: Some(open.path.clone()),
            invitation,
            ..Receipt::default()
        };
        lock(&self.open).insert(name, open);
        receipt
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.open).is_empty()
    }
}

pub async fn open_edit(client: &Client, name: String) -> Result<Receipt> {
    let engine = &client.engine;
    let edits = &client.hand_edits;
    if let Some(open) = lock(&edits.open).get(&name) {
        return Ok(Receipt {
            path: Some(open.path.clone()),
            ..Receipt::default()
        });
    }

    let token = engine.hand_edits.token();
    let cancel = edits.cancel_of(&name)?;
    let task = key_of(engine, name.clone()).await?;
    let (path, place) = match engine.live_edits.enter(task, &engine.feed) {
        Some((path, edit)) => (path, Place::WithWorker(edit)),
        None => {
            let edit = prepare(engine, &context::read(client).await?, task, cancel).await?;
            (edit.worktree.path(), Place::Own(Box::new(edit)))
        }
    };
    let open = OpenEdit {
        task,
        path,
        place,
        _saved_before_the_end: token,
    };
    Ok(edits.lend(name, open, None))
}

pub async fn open_copy(client: &Client, name: String) -> Result<Receipt> {
    let (engine, edits) = (&client.engine, &client.hand_edits);
    let token = engine.hand_edits.token();
    let cancel = edits.cancel_of(&name)?;
    let task = key_of(engine, name.clone()).await?;
    let context = context::read(client).await?;
    let (lease, path, env) = copies::throwaway(engine, &context, task, cancel).await?;
    let open = OpenEdit {
        task,
        path,
        place: Place::Copy {
            _lease: Box::new(lease),
        },
        _saved_before_the_end: token,
    };
    let words = Vec::new();
    Ok(edits.lend(name, open, Some(Invitation { words, env })))
}

pub async fn attach(client: &Client, name: String) -> Result<Receipt> {
    let (engine, edits) = (&client.engine, &client.hand_edits);
    let token = engine.hand_edits.token();
    let cancel = edits.cancel_of(&name)?;
    let task = key_of(engine, name.clone()).await?;
    let edit = prepare(engine, &context::read(client).await?, task, cancel).await?;
    let (invitation, text) = match invite(engine, task, &edit).await {
        Ok(invited) => invited,
        Err(error) => {
            edit.worktree.release();
            return Err(error);
        }
    };
    let open = OpenEdit {
        task,
        path: edit.worktree.path(),
        place: Place::Own(Box::new(edit)),
        _saved_before_the_end: token,
    };
    Ok(Receipt {
        text,
        ..edits.lend(name, open, Some(invitation))
    })
}

/// The worker's own agent, or else the person's shell, and what to tell them first.
async fn invite(
    engine: &EngineHandle,
    key: TaskKey,
    edit: &HandEdit,
) -> Result<(Invitation, String)> {
    const HAND_BACK: &str =
        "Leave it to hand the work back; what you changed then goes to the checks.";
    let task = engine.read(move |state| state.task(key).cloned()).await?;
    let workspace = copies::unconfined(&edit.workspace);
    let (cwd, env) = {
        let launcher = edit.worktree.launcher(&workspace).await;
        (launcher.cwd, launcher.env)
    };
    let context = &workspace.context;
    let conversation = workspace.folder().join(jobs::conversation(&task));
    let mut taken = None;
    if let Ok(profile) = context.config.profile(task.profile(), None) {
        taken = takeover::prepare(&profile, &conversation, &cwd, env.clone(), &context.env)?;
    }
    Ok(match taken {
        Some(agent) => {
            let caveat = agent.caveat.map(|words| words + " ").unwrap_or_default();
            let invitation = Invitation {
                words: agent.words,
                env: agent.env,
            };
            let text = format!("Opening the agent of `{}`. {caveat}{HAND_BACK}", task.id());
            (invitation, text)
        }
        None => {
            let words = vec![env.get("SHELL").unwrap_or("/bin/sh").to_owned()];
            let text = format!(
                "`{}` has no agent to talk to, so this is a shell in its work. {HAND_BACK}",
                task.id()
            );
            (Invitation { words, env }, text)
        }
    })
}

/// A person is waiting for it, so no pause holds its `setup` back.
async fn prepare(
    engine: &EngineHandle,
    context: &BatchContext,
    key: TaskKey,
    cancel: CancellationToken,
) -> Result<HandEdit> {
    let input = engine.read(move |state| {
        let task = state.task(key)?;
        state
            .may_edit_by_hand(task)
            .map(|()| JobInput::new(state, task))
    });
    let input = input.await?;
    let task = &input.task;
    copies::refuse_untrusted(engine, context, &input)?;
    // A worker that was cancelled a moment ago may still be saving.
    engine.until_cancelled_job_ends(key).await;

    let pane = Pane::new(&engine.feed, key, None);
    let workspace = Workspace {
        cancel,
        rules: input.rules(&context.config),
        report: Arc::new(move |progress| match progress {
            Progress::Command(command) => pane.line("$", command),
            Progress::Output(text) => pane.print(text),
            Progress::SettingUp(_) | Progress::Denied(_) => {}
        }),
        ..Workspace::new(context, &engine.pool, input.owner())
    };
    engine.open_folder(&workspace)?;
    let tip = jobs::tip(&engine.branch(context, &input.branch), &input).await?;
    let edits = jobs::saved_edits(&workspace, task, task.work.as_ref(), &tip).await?;
    let mut worktree = Worktree::for_writing(&workspace, &tip, edits.as_ref(), None)
        .await?
        .for_a_person();
    let saved = worktree
        .save(&workspace)
        .await?
        .work
        .map_or(tip, |work| work.commit);
    Ok(HandEdit {
        workspace,
        worktree,
        saved,
    })
}

pub async fn close_edit(client: &Client, name: String) -> Result<Receipt> {
    let Some(open) = lock(&client.hand_edits.open).remove(&name) else {
        return Ok(Receipt::default());
    };
    match open.place {
        Place::Own(edit) => take_edit(&client.engine, open.task, *edit).await,
        Place::Copy { .. } => Ok(Receipt::default()),
        Place::WithWorker(edit) => match edit.leave() {
            Some(edit) => keep_late_edit(&client.engine, open.task, edit).await,
            None => Ok(Receipt::default()),
        },
    }
}

pub async fn close_edits(client: &Client) {
    let names: Vec<_> = lock(&client.hand_edits.open).keys().cloned().collect();
    for name in names {
        if let Err(error) = close_edit(client, name).await {
            tracing::warn!("{}", error.full());
        }
    }
}

async fn take_edit(engine: &EngineHandle, task: TaskKey, edit: HandEdit) -> Result<Receipt> {
    let HandEdit {
        workspace,
        mut worktree,
        saved,
    } = edit;
    let Saved { work, ignored, .. } = worktree.save(&workspace).await?;
    let left_out = remark::on_left_out(&ignored, work.as_ref());
    let with_remark = |mut receipt: Receipt| {
        if let Some(remark) = &left_out {
            receipt.text = format!("{} {remark}", receipt.text);
        }
        receipt
    };
    let now = work
        .as_ref()
        .map_or(&worktree.base, |work| &work.commit)
        .clone();
    let repo = &workspace.context.repo;
    // An edit inside a submodule shows only in the flags.
    if repo.changes(&saved, &now).await?.is_empty()
        && screening::noted(repo, &saved).await? == screening::noted(repo, &now).await?
    {
        worktree.release();
        return Ok(with_remark(said("Nothing was changed.")));
    }

    let context = Ok(workspace.context.clone());
    let result = match command_task(engine, &context, By::Key, task, TaskCommand::Edit(work)).await
    {
        Ok(receipt) => Ok(with_remark(receipt)),
        Err(refusal) => {
            let kept = worktree.keep_late_edit(&workspace, &saved).await?;
            let way = kept
                .map(|command| format!(" `{command}` applies it."))
                .unwrap_or_default();
            Err(refusal.hint(format!("Your edit is kept as commit {now}.{way}")))
        }
    };
    worktree.release();
    result
}

async fn keep_late_edit(engine: &EngineHandle, task: TaskKey, edit: HandEdit) -> Result<Receipt> {
    let Some(kept) = edit
        .worktree
        .keep_late_edit(&edit.workspace, &edit.saved)
        .await?
    else {
        return Ok(Receipt::default());
    };
    let error = Error::new(format!(
        "the worker of `{}` had ended before you saved",
        edit.workspace.owner.id
    ))
    .hint(format!("Your edit is kept: `{kept}` applies it."));
    engine
        .record(vec![Input::TaskWarning(task, error.full())])
        .await;
    Err(error)
}
