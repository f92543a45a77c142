//! The job that has a reviewer read a green slice. A review that can't be had is unclear, so a person sees the slice.

use super::{RunningJob, relay};
use crate::error::Result;
use crate::executor::{JobKind, JobResult, JobSpec, ModelTurn, Performer, TurnPurpose, WorkSpec};
use crate::plan::decide::{Input, JobOutcome};
use crate::plan::id::Oid;
use crate::plan::outcome::{Outcome, Verdict};
use crate::plan::settings::Role;
use crate::plan::task::Review;
use crate::{landing, worker};

pub(super) async fn run(job: &RunningJob, work: Oid) -> Option<Input> {
    let outcome = match spec(job).await {
        Ok(Some(spec)) => match relay::execute(job, spec, None).await {
            JobResult::Worked { end, .. } => end.outcome,
            JobResult::Checked(_) | JobResult::Lost => return None,
        },
        Ok(None) => Outcome::Stopped,
        Err(error) => Outcome::Failed(error.full()),
    };
    if let Some(worktree) = job.executor.take_saved_worktree() {
        worktree.release();
    }

    let (verdict, findings) = match outcome {
        Outcome::Done(findings) => (worker::review::verdict(&findings), findings),
        Outcome::OverBudget => return Some(job.done(JobOutcome::ReviewOverBudget)),
        Outcome::Stopped => (Verdict::Unclear, "the review was stopped".into()),
        Outcome::Asked(why)
        | Outcome::GaveUp(why)
        | Outcome::Stuck(why)
        | Outcome::Failed(why)
        | Outcome::NotSetUp(why)
        | Outcome::ProviderStopped(why)
        | Outcome::WantsScope { reason: why, .. } => (Verdict::Unclear, why),
    };
    let review = Review { verdict, findings };
    Some(job.done(JobOutcome::Reviewed { work, review }))
}

async fn spec(job: &RunningJob) -> Result<Option<JobSpec>> {
    let task = job.task();
    let (Some(reviewer), Some(work)) = (&task.spec.reviewer, &task.work) else {
        return Ok(None);
    };
    let (from, to) = task.slice().unwrap_or((&work.base, &work.commit));
    let config = &job.context.config;
    let debt_rows = landing::debt_rows(&job.context, &task.spec.packet, to).await?;

    let review = WorkSpec {
        task: task.key,
        role: Role::Reviewer,
        edits: None,
        briefing: job.input.briefing(config, debt_rows),
        is_approved: job.input.is_approved,
        performer: Performer::Model(ModelTurn {
            profile: reviewer.clone(),
            turn: task.turn,
            // A review that a budget or a crash cut short goes on from the steps that were paid for.
            conversation: format!("review-{}-{}", task.turn, work.commit),
            purpose: TurnPurpose::Review { from: from.clone() },
        }),
    };
    let kind = JobKind::Work(Box::new(review));
    Ok(Some(job.input.spec(config, to, kind)))
}
