//! What a dead engine left: landings whose outcome is not on record, and worktrees whose work was not saved.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{JobInput, owner, work};
use crate::context::BatchContext;
use crate::engine::{EngineHandle, redact};
use crate::error::{Context, Result};
use crate::executor::TurnEnd;
use crate::git::Repo;
use crate::link::frame::Live;
use crate::plan::decide::{Input, JobOutcome, Landing, Left, Topic, Worked};
use crate::plan::outcome::Outcome;
use crate::plan::state::State;
use crate::plan::task::{Phase, Task};
use crate::secrets::Secrets;
use crate::store;
use crate::workspace::{Pool, Workspace, Worktree};

const FILTER_LIMIT: Duration = Duration::from_secs(20);

/// Saving takes a while. With this on disk, a kill meanwhile does not make a finished turn run again.
pub(super) struct EndFile {
    path: PathBuf,
    turn: u64,
    profile: String,
    /// The engine that reads it will not know them.
    secrets: Arc<Secrets>,
}

impl EndFile {
    /// Named for the moment at which the turn began, so that it is never taken for another turn's.
    pub fn new(workspace: &Workspace, task: &Task) -> Self {
        Self {
            secrets: workspace.context.secrets.clone(),
            path: workspace
                .folder()
                .join(format!("ended-{}-{}.json", task.turn, task.since)),
            turn: task.turn,
            profile: task.profile().to_owned(),
        }
    }

    pub fn write(&self, mut end: TurnEnd) {
        if end.outcome == Outcome::Stopped {
            return;
        }
        redact::worker_outcome(&mut end.outcome, &self.secrets);
        let worked = Worked {
            ignored: Vec::new(),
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

pub async fn recover(engine: &EngineHandle, context: &BatchContext) -> Result<()> {
    let context = &for_recovery(context);
    engine.decide(Input::Halt).await?;
    rescue_orphans(engine, &context.repo).await?;
    let pool = engine.pool.clone();
    for input in engine.read(move |state| interrupted(state, &pool)).await {
        recover_landing(engine, context, &input.branch, &input.task).await?;
        recover_work(engine, context, &input.task).await?;
    }
    engine.decide(Input::Restart).await?;
    Ok(())
}

/// No client is served during recovery, so a filter that hangs must not hold it up for long. What is not saved then
/// stays in its worktree.
pub fn for_recovery(context: &BatchContext) -> BatchContext {
    let mut context = context.clone();
    let limit = context.repo.patience().limit.min(FILTER_LIMIT);
    context.repo = context.repo.with_hook_limit(limit);
    context
}

/// Saves the worktrees that no task accounts for, and brings the warning about them up to date. Gives that warning.
pub async fn rescue_orphans(engine: &EngineHandle, repo: &Repo) -> Result<Option<String>> {
    let marks = engine.pool.marks();
    let unknown = engine.read(move |state| unknown_to(state, marks)).await;
    engine.pool.rescue_orphans(repo, &unknown).await;

    let warning = engine.pool.orphan_warning(repo).await?;
    let input = Input::Warning(Topic::Orphans, warning.clone());
    engine.decide(input).await?;
    Ok(warning)
}

fn unknown_to(state: &State, mut slugs: Vec<String>) -> Vec<String> {
    slugs.retain(|slug| !state.tasks.values().any(|task| task.slug() == *slug));
    slugs
}

/// A job that panicked leaves what a kill would. Its task fails with `crashed`, unless its slice has landed.
pub(super) async fn after_crash(
    engine: EngineHandle,
    context: BatchContext,
    input: Arc<JobInput>,
    crashed: Input,
) -> Result<()> {
    let task = &input.task;
    engine
        .feed
        .change_live(task.key, |live| *live = Live::default());
    for landing in [task].into_iter().chain(&input.behind) {
        recover_landing(&engine, &context, &input.branch, landing).await?;
    }
    engine.decide(crashed).await?;
    if task.phase == Phase::Working {
        recover_work(&engine, &context, task).await?;
    }
    Ok(())
}

fn interrupted(state: &State, pool: &Pool) -> Vec<JobInput> {
    let mut tasks: Vec<_> = state.tasks.values().collect();
    tasks.retain(|task| {
        matches!(task.phase, Phase::Working | Phase::Landing) || pool.holds(&task.slug())
    });
    // Slices that landed together are recorded in the order of their commits.
    tasks.sort_by_key(|task| state.queue.iter().position(|key| *key == task.key));
    tasks
        .iter()
        .map(|task| JobInput::new(state, task))
        .collect()
}

async fn recover_landing(
    engine: &EngineHandle,
    context: &BatchContext,
    branch: &str,
    task: &Task,
) -> Result<()> {
    if task.phase != Phase::Landing {
        return Ok(());
    }
    let Some(commit) = engine.branch(context, branch).landed(task).await? else {
        return Ok(());
    };
    engine
        .decide(Input::Done(
            task.key,
            JobOutcome::Landing(Landing::Landed(commit)),
        ))
        .await?;
    if let Err(error) = engine.forget(&context.repo, &[task.slug()]).await {
        tracing::warn!("{error}");
    }
    Ok(())
}

async fn recover_work(engine: &EngineHandle, context: &BatchContext, task: &Task) -> Result<()> {
    let workspace = Workspace::new(context, &engine.pool, owner(task));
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
        ignored: Vec::new(),
    };
    if (abandoned.is_some() || task.is_explore())
        && let Some(ended) = EndFile::new(&workspace, task).read()
    {
        worked = ended;
    }
    if let Some((_, saved)) = &abandoned {
        worked.ignored.clone_from(&saved.ignored);
    }
    let left = match &abandoned {
        Some((_, saved)) if !task.is_explore() => work::left(Some(saved)),
        _ => Left::Unsaved,
    };
    engine
        .decide(Input::Done(task.key, JobOutcome::Worked(worked, left)))
        .await?;
    if let Some((worktree, _)) = abandoned {
        worktree.release();
    }
    Ok(())
}
