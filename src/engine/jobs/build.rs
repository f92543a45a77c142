//! The job that builds a task's slice on one parent.

use super::{RunningJob, relay, tip};
use crate::landing::{self, Draft, Message, SliceSource, Tracked};
use crate::plan::decide::{Input, JobOutcome};
use crate::plan::id::Oid;
use crate::plan::slice::{Fault, Stage};

/// Builds only if `parent` is still the branch's tip.
pub(super) async fn run_on_tip(job: &RunningJob, work: Oid, parent: Oid) -> Input {
    match tip(&job.branch, &job.input).await {
        Ok(tip) if tip == parent => run(job, work, parent).await,
        Ok(tip) => Input::Tip {
            branch: job.input.branch.clone(),
            from: parent,
            to: tip,
        },
        Err(error) => job.done(JobOutcome::Built {
            work,
            parent,
            stage: Stage::Faulty(error.into()),
            flags: Vec::new(),
            judge_changes: Vec::new(),
        }),
    }
}

pub(super) async fn run(job: &RunningJob, work: Oid, parent: Oid) -> Input {
    let (stage, flags, judge_changes) = match build(job, &parent).await {
        Ok(built) => (Stage::Built(built.commit), built.flags, built.judge_changes),
        Err(fault) => (Stage::Faulty(fault), Vec::new(), Vec::new()),
    };
    job.done(JobOutcome::Built {
        work,
        parent,
        stage,
        flags,
        judge_changes,
    })
}

async fn build(job: &RunningJob, parent: &Oid) -> Result<landing::Built, Fault> {
    let task = job.task();
    let source = SliceSource {
        work: task.work.clone().ok_or(Fault::Empty)?,
        may_hold_markers: task.turn > 1 || task.attempts.len() > 1 || task.spec.reverts.is_some(),
        checks: job.input.checks.clone(),
        tracked: Tracked {
            id: task.id().to_owned(),
            hash: task.spec.hash.clone(),
            list: task.spec.list.clone(),
            closes: task.spec.packet.closes.to_vec(),
        },
        draft: Draft {
            message: Message::of_slice(task, &job.input.checks),
            gate: job.input.gate.clone(),
            dropped: task.dropped.clone(),
        },
    };
    let step =
        |workspace| async move { landing::build(&workspace, &job.branch, &source, parent).await };
    relay::locally(job, step).await
}
