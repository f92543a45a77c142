//! `path` and `try`: a task's work where a person can look at it or run it. Nothing done there reaches the task.

use std::path::PathBuf;

use tokio_util::sync::CancellationToken;

use super::context;
use super::task::key_of;
use crate::config::SandboxMode;
use crate::context::BatchContext;
use crate::engine::EngineHandle;
use crate::engine::jobs::{self, JobInput};
use crate::engine::server::Client;
use crate::error::{Error, Result};
use crate::link::frame::Receipt;
use crate::plan::id::{Oid, TaskKey};
use crate::process::Env;
use crate::store::trust;
use crate::workspace::{Access, Lease, Owner, Purpose, Workspace, ready};

pub async fn path(client: &Client, name: String) -> Result<Receipt> {
    let engine = &client.engine;
    let key = key_of(engine, name).await?;
    let mut receipt = Receipt {
        path: engine.feed.worktree(key),
        ..Receipt::default()
    };
    if receipt.path.is_some() {
        return Ok(receipt);
    }

    let context = context::read(client).await?;
    let input = job_input(engine, key).await?;
    let workspace = Workspace::new(&context, &engine.pool, input.owner());
    let commit = work(engine, &workspace, &input).await?;
    let slug = input.task.slug();
    let copy = engine.pool.copy_of(&context.repo, &slug, &commit).await?;
    if copy.is_behind {
        receipt.text = "You have changed this copy, so it lacks the task's later work.".into();
    }
    receipt.path = Some(copy.path);
    Ok(receipt)
}

/// A set-up worktree that carries no mark, with the environment for a person's command in it.
pub(super) async fn throwaway(
    engine: &EngineHandle,
    context: &BatchContext,
    key: TaskKey,
    cancel: CancellationToken,
) -> Result<(Lease, PathBuf, Env)> {
    let input = job_input(engine, key).await?;
    refuse_untrusted(engine, context, &input)?;
    let own = input.owner();
    // Under its own name it would take the worktree that the task's worker comes back to.
    let owner = Owner {
        slug: format!("try-{}", own.slug),
        operand: None,
        ..own
    };
    let workspace = Workspace {
        cancel,
        rules: input.rules(&context.config),
        ..Workspace::new(context, &engine.pool, owner)
    };
    engine.open_folder(&workspace)?;
    let commit = work(engine, &workspace, &input).await?;
    context.read_included(&commit).await?;
    let mut lease = workspace.lease(Purpose::Work);
    ready(&workspace, &mut lease, &commit).await?;
    let launcher = unconfined(&workspace).launcher(&lease, Access::Write).await;
    Ok((lease, launcher.cwd, launcher.env))
}

/// For the environment of a command that a person runs on their own terminal.
pub(super) fn unconfined(workspace: &Workspace) -> Workspace {
    let mut workspace = workspace.clone();
    workspace.rules.sandbox = SandboxMode::Off;
    workspace
}

pub(super) fn refuse_untrusted(
    engine: &EngineHandle,
    context: &BatchContext,
    input: &JobInput,
) -> Result<()> {
    if trust::untrusted(&engine.layout, &context.config).is_none() {
        return Ok(());
    }
    let message = format!(
        "`{}` needs this repository's commands, which are not trusted yet",
        input.task.id()
    );
    Err(Error::refused(message).hint("Resume or retry it first."))
}

async fn job_input(engine: &EngineHandle, key: TaskKey) -> Result<JobInput> {
    engine
        .read(move |state| Ok(JobInput::new(state, state.task(key)?)))
        .await
}

/// Its slice; else what its worker has now; else its saved work, on the branch's tip unless the two conflict.
async fn work(engine: &EngineHandle, workspace: &Workspace, input: &JobInput) -> Result<Oid> {
    let (task, context) = (&input.task, &workspace.context);
    if let Some(commit) = task.phase.commit() {
        return Ok(commit.clone());
    }
    if let Some(worktree) = engine.feed.worktree(task.key) {
        let tree = context.repo.pool_tree(&worktree);
        let base = tree.git(["rev-parse", "HEAD"]).oid().await?;
        let now = tree.snapshot(&base).await?.tree;
        return context
            .repo
            .scratch_commit(&now, &base, "Work so far")
            .await;
    }

    let inherited = task.inherited.as_ref().map(|other| &other.work);
    let Some(saved) = task.work.as_ref().or(inherited) else {
        let error = Error::refused(format!("`{}` has changed nothing yet", task.id()));
        return Err(error.hint("`fanout status` shows what it waits for."));
    };
    let tip = jobs::tip(&engine.branch(context, &input.branch), input).await?;
    let edits = jobs::saved_edits(workspace, task, task.work.as_ref(), &tip).await?;
    let edits = edits.filter(|edits| edits.conflicts.is_empty());
    Ok(edits.map_or(saved.commit.clone(), |edits| edits.commit))
}
