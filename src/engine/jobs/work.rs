//! The job that runs one turn of a task. Its worktree keeps its mark until the result is in the journal.

use std::time::Duration;

use super::input::conversation;
use super::recover::EndFile;
use super::{JobInput, RunningJob, live_files, relay};
use crate::confinement;
use crate::engine::redact;
use crate::engine::services::lists;
use crate::error::{Error, Result};
use crate::executor::{
    JobKind, JobResult, JobSpec, ModelTurn, Performer, TurnEnd, TurnPurpose, WorkSpec,
};
use crate::landing::{self, Branch, CheckoutSnapshot, SliceName};
use crate::link::frame::Live;
use crate::plan::decide::{Input, JobOutcome, Left, Worked};
use crate::plan::id::Oid;
use crate::plan::outcome::{Outcome, Wait};
use crate::plan::settings::Role;
use crate::plan::state::State;
use crate::plan::task::{Task, Work};
use crate::process::own_thread::step;
use crate::workspace::{Edits, Saved, Workspace, Worktree};

const DISK_POLL: Duration = Duration::from_secs(2);

pub(super) async fn run(job: &RunningJob, turn: u64) {
    let task = job.task();
    let end_file = EndFile::new(&job.workspace, task);
    let result = match step(|| prepare(job)).await {
        Ok(spec) => execute(job, spec, end_file).await,
        Err(error) => {
            let outcome = if job.cancel.is_cancelled() {
                Outcome::Stopped
            } else {
                Outcome::Failed(error.full())
            };
            let end = TurnEnd::without_profile(outcome);
            JobResult::Worked { end, saved: None }
        }
    };
    job.show_live(|live| {
        *live = Live {
            items: live.items,
            ..Live::default()
        }
    });

    let (mut end, saved) = match result {
        JobResult::Worked { end, saved } => (end, saved),
        JobResult::Checked(_) | JobResult::Lost => (lost(job), None),
    };
    // The batch may have been given a new context meanwhile, which has not read the included files yet.
    redact::worker_outcome(&mut end.outcome, &job.context.secrets);
    let worked = Worked {
        turn,
        outcome: end.outcome,
        profile: end.profile.unwrap_or_else(|| task.profile().to_owned()),
        ignored: saved
            .iter()
            .flat_map(|saved| saved.ignored.clone())
            .collect(),
    };
    step(|| report(job, worked, saved)).await;
}

/// The same turn goes on elsewhere from the work that had come, unless it may have done what can't be done twice.
fn lost(job: &RunningJob) -> TurnEnd {
    let task = job.task();
    let mut outcome = Outcome::Stopped;
    if task.spec.packet.irreversible && !task.has_model() && !job.cancel.is_cancelled() {
        outcome = Outcome::Failed(format!(
            "The host {} was lost, and its command, which is irreversible, may have run. If it has not, run \
             `fanout retry {}`.",
            job.host, job.input.operand
        ));
    }
    TurnEnd::without_profile(outcome)
}

async fn report(job: &RunningJob, worked: Worked, saved: Option<Saved>) {
    let mut inputs = Vec::new();
    let mut saved_commit = None;
    if let Some(saved) = &saved {
        for warning in &saved.warnings {
            job.pane.line("!", warning);
            inputs.push(Input::TaskWarning(job.task().key, warning.clone()));
        }
        saved_commit = saved.work.as_ref().map(|work| work.commit.clone());
    }
    inputs.push(job.done(JobOutcome::Worked(worked, left(saved.as_ref()))));

    if job.engine.record(inputs).await
        && let Some(worktree) = job.executor.take_saved_worktree()
    {
        job.engine
            .live_edits
            .release(job.task().key, &job.workspace, worktree, saved_commit);
    }
}

pub(super) fn left(saved: Option<&Saved>) -> Left {
    match saved {
        Some(Saved {
            work: Some(work), ..
        }) => Left::Work(work.clone()),
        Some(_) => Left::NoChange,
        None => Left::Unsaved,
    }
}

/// Runs the turn with its files in view. If it is unconfined, the user's checkout is compared before and after.
async fn execute(job: &RunningJob, spec: JobSpec, end_file: EndFile) -> JobResult {
    let snapshot = || step(|| CheckoutSnapshot::take(&job.context.repo, &job.branch.state));
    let mut before = None;
    let may_write_here = !job.task().is_explore() && job.host.remote().is_none();
    if may_write_here && !confinement::is_in_force(spec.rules.sandbox) {
        before = snapshot().await.ok();
    }

    let base = spec.commit.clone();
    let mut result = tokio::select! {
        result = step(|| relay::execute(job, spec, Some(end_file))) => result,
        never = step(|| live_files::show(job, &base)) => match never {},
    };

    if let JobResult::Worked {
        saved: Some(saved), ..
    } = &mut result
        && let Some(before) = before
        && let Ok(after) = snapshot().await
    {
        saved.warnings.extend(before.warnings(&after));
    }
    result
}

async fn prepare(job: &RunningJob) -> Result<JobSpec> {
    let task = job.task();
    if task.spec.wording.is_some() && task.is_untouched(true) {
        lists::sync_list(job.engine.clone(), task.batch, Some(task.key)).await;
        job.workspace.stop_if_cancelled()?;
    }
    // The batch may have been resumed under a config that has lost it.
    if let Some(host) = &task.spec.packet.host {
        job.context.config.check_host(host)?;
    }
    if job.host.remote().is_none() {
        wait_for_disk_space(job).await?;
    }

    // The last turn's work may have been left unsaved, as on a full disk.
    let mut work = task.work.clone();
    if let Some((earlier, saved)) = Worktree::save_abandoned(&job.workspace).await? {
        work = saved.work.or(work);
        earlier.release();
    }
    // A command starts over. A model carries on from its saved work.
    if !task.has_model() {
        work = None;
    }

    let mut task = task.clone();
    if let Some(replaced) = task.spec.replaces {
        // Its worker may still be saving.
        job.engine.until_cancelled_job_ends(replaced).await;
        let key = task.key;
        let inherited = move |state: &State| state.tasks.get(&key)?.inherited.clone();
        task.inherited = job.engine.read(inherited).await;
    }
    let task = &task;

    let tip = tip(&job.branch, &job.input).await?;
    let (role, edits) = if task.is_explore() {
        (Role::Explorer, None)
    } else {
        (
            Role::Worker,
            saved_edits(&job.workspace, task, work.as_ref(), &tip).await?,
        )
    };
    let config = &job.context.config;
    let debt_rows = landing::debt_rows(&job.context, &task.spec.packet, &tip).await?;
    let turn = WorkSpec {
        task: task.key,
        role,
        edits,
        briefing: job.input.briefing(config, debt_rows),
        performer: performer(&job.input),
        is_approved: job.input.is_approved,
    };
    Ok(job.input.spec(config, &tip, JobKind::Work(Box::new(turn))))
}

fn performer(input: &JobInput) -> Performer {
    let task = &input.task;
    let Some(rung) = task.spec.ladder.get(task.rung()) else {
        return match &task.spec.packet.run {
            Some(script) => Performer::Command(script.clone()),
            None => Performer::Revert,
        };
    };
    let cause = task
        .attempts
        .last()
        .map_or("first", |attempt| attempt.cause.name());
    Performer::Model(ModelTurn {
        profile: rung.profile.clone(),
        turn: task.turn,
        conversation: conversation(task),
        purpose: TurnPurpose::Attempt {
            cause: cause.into(),
            message: task.message_for_worker(),
            predecessor: input.predecessor.clone(),
        },
    })
}

async fn wait_for_disk_space(job: &RunningJob) -> Result<()> {
    let key = job.task().key;
    let low_disk = || job.workspace.pool.low_disk(job.context.config.min_free_mb);
    let Some(why) = low_disk() else {
        return Ok(());
    };

    job.engine
        .record(vec![Input::Wait(key, Some(Wait { why, until: None }))])
        .await;
    while low_disk().is_some() {
        let poll = job
            .cancel
            .run_until_cancelled(tokio::time::sleep(DISK_POLL));
        poll.await.ok_or_else(|| Error::new("it was cancelled"))?;
    }
    job.engine.record(vec![Input::Wait(key, None)]).await;
    Ok(())
}

/// What a worktree at `tip` starts with: `work`, or else what the task has taken over, or the revert that it is.
pub async fn saved_edits(
    workspace: &Workspace,
    task: &Task,
    work: Option<&Work>,
    tip: &Oid,
) -> Result<Option<Edits>> {
    let repo = &workspace.context.repo;
    let merged = match (work, &task.inherited, &task.spec.reverts) {
        (Some(work), ..) => landing::work_onto(repo, work, &task.dropped, tip).await?,
        (None, Some(other), _) => {
            landing::work_onto(repo, &other.work, &other.left_out, tip).await?
        }
        (None, None, Some(slice)) => landing::revert_onto(repo, slice, tip).await?,
        (None, None, None) => return Ok(None),
    };
    let mut submodules = work.map(|work| work.flags.clone()).unwrap_or_default();
    submodules.retain(|flag| flag.submodule_edit().is_some() && !task.answered.contains(flag));
    Ok(Some(Edits {
        commit: repo
            .scratch_commit(&merged.tree, tip, "Work so far")
            .await?,
        conflicts: merged.conflicts,
        submodules,
    }))
}

/// The branch's tip. A branch that the batch was meant to make is made now.
pub async fn tip(branch: &Branch, input: &JobInput) -> Result<Oid> {
    if let Some(tip) = branch.tip().await? {
        return Ok(tip);
    }
    let Some(start) = &input.branch_start else {
        return Err(branch.is_gone(&SliceName::of(&input.task, &input.operand)));
    };
    branch.context.repo.make_branch(&branch.name, start).await?;
    Ok(branch.tip().await?.unwrap_or_else(|| start.clone()))
}
