//! The jobs at the head of the queue: moving the branch, and waiting until the user's checkout lets it move.

use std::time::{Duration, Instant};

use super::{RunningJob, relay};
use crate::landing::{self, SliceName};
use crate::plan::decide::{Input, JobOutcome, Landing};
use crate::plan::id::Oid;
use crate::plan::slice::Stage;
use crate::plan::state::State;
use crate::plan::task::Task;

/// How often a slice that waits on the user's edits looks again.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// The most that a move is drawn out, so that more slices share the next one.
const LONGEST_REST: Duration = Duration::from_millis(500);

/// Lands this task's slice, and those that are landing with it.
pub(super) async fn run(job: &RunningJob) {
    let mut tasks = vec![job.task()];
    tasks.extend(&job.input.behind);
    let started = Instant::now();
    let mut warnings = Vec::new();
    let mut landings = move_branch(job, &tasks, &mut warnings).await.into_iter();
    rest(job, LONGEST_REST.min(started.elapsed() * 4)).await;

    let mut inputs = Vec::new();
    for warning in warnings {
        job.pane.line("!", &warning);
        inputs.push(Input::TaskWarning(job.task().key, warning));
    }
    let mut landed = Vec::new();
    for (place, task) in tasks.iter().enumerate() {
        let landing = landings.next().unwrap_or(Landing::Behind);
        if matches!(landing, Landing::Landed(_)) && landed.len() == place {
            landed.push(task.slug());
        }
        inputs.push(Input::Done(task.key, JobOutcome::Landing(landing)));
    }

    // The next slices may land while the refs of these are dropped, so the report comes first.
    if job.engine.record(inputs).await
        && let Err(error) = job.engine.forget(&job.context.repo, &landed).await
    {
        tracing::warn!("{error}");
    }
}

/// Each move rewrites the user's whole index. Where checks are so quick that this counts, the slices that are still
/// in theirs get the time to join the next move.
async fn rest(job: &RunningJob, most: Duration) {
    let task = job.task();
    let slice = task.slice().map(|(_, commit)| commit);
    let own = task
        .evidence
        .iter()
        .filter(|run| Some(&run.commit) == slice);
    let checking = Duration::from_millis(own.map(|run| run.millis).sum());
    if checking <= most {
        let branch = job.input.branch.clone();
        let checked = job
            .engine
            .until_true(move |owner| !is_being_checked(owner.state(), &branch));
        let _ = tokio::time::timeout(most, checked).await;
    }
}

/// Whether a slice for the branch has yet to be built or checked.
fn is_being_checked(state: &State, branch: &str) -> bool {
    state.stack().iter().any(|entry| {
        matches!(entry.stage, None | Some(Stage::Built(_))) && state.branch_of(entry.task) == branch
    })
}

/// How it went for the first slice, and for each further one that has landed.
async fn move_branch(
    job: &RunningJob,
    tasks: &[&Task],
    warnings: &mut Vec<String>,
) -> Vec<Landing> {
    let slices: Vec<(&Oid, &Oid)> = tasks.iter().map_while(|task| task.slice()).collect();
    let Some(&(parent, commit)) = slices.first() else {
        return Vec::new();
    };
    if let [_, .., (_, top)] = slices[..] {
        let ids: Vec<_> = tasks[..slices.len()].iter().map(|task| task.id()).collect();
        if let Ok(Some(said)) = job.branch.land_together(&ids, parent, top).await {
            warnings.extend(said);
            let commits = slices.iter().map(|(_, commit)| (*commit).clone());
            return commits.map(Landing::Landed).collect();
        }
    }

    let name = SliceName::of(job.task(), &job.input.operand);
    let step = |workspace| async move { job.branch.land(&workspace, &name, parent, commit).await };
    let first = match relay::locally(job, step).await {
        Ok(landing::Landing::Landed(commit, said)) => {
            warnings.extend(said);
            Landing::Landed(commit)
        }
        Ok(landing::Landing::Moved(tip)) => Landing::Moved(tip),
        Ok(landing::Landing::Obstructed(why)) => Landing::Obstructed(why),
        Err(error) => found(job, job.task())
            .await
            .unwrap_or(Landing::Failed(error.full())),
    };

    let mut landings = vec![first];
    for task in &tasks[1..] {
        let Some(landed) = found(job, task).await else {
            break;
        };
        landings.push(landed);
    }
    landings
}

/// git may fail after it has moved the branch, and the user may move it further at once.
async fn found(job: &RunningJob, task: &Task) -> Option<Landing> {
    let commit = job.branch.landed(task).await.ok()??;
    Some(Landing::Landed(commit))
}

pub(super) async fn await_checkout(job: &RunningJob) -> Option<Input> {
    let cleared = async {
        loop {
            tokio::time::sleep(LOOK_AGAIN).await;
            let obstruction = job.branch.obstruction(job.task()).await;
            if !matches!(obstruction, Ok(Some(_))) {
                return;
            }
        }
    };
    job.cancel.run_until_cancelled(cleared).await?;
    Some(job.done(JobOutcome::Unobstructed))
}
