//! The job that builds a task's slice on one parent.

use super::{RunningJob, relay, tip};
use crate::landing::{self, Draft, Message, SliceSource, Tracked};
use crate::plan::decide::{Input, JobOutcome};
use crate::plan::id::Oid;
use crate::plan::slice::{Built, Fault};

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
            built: Err(error.into()),
        }),
    }
}

pub(super) async fn run(job: &RunningJob, work: Oid, parent: Oid) -> Input {
    let built = build(job, &parent).await;
    job.done(JobOutcome::Built {
        work,
        parent,
        built,
    })
}

/// A hook or a regenerated file may touch the `paths` of a further check, which the trailers must then name too.
async fn build(job: &RunningJob, parent: &Oid) -> Result<Built, Fault> {
    let input = &job.input;
    // A check that an earlier build added is in `input.checks` by now, and must stay.
    let earlier = input.task.candidate.iter();
    let mut added: Vec<_> = earlier.flat_map(|old| old.added_checks.clone()).collect();
    let mut checks = input.checks.clone();
    loop {
        let built = build_with(job, parent, &checks).await?;
        let count = checks.len();
        if !input.other_path_checks.is_empty() {
            let changes = job.context.repo.changes(parent, &built.commit).await?;
            for (check, paths) in &input.other_path_checks {
                let is_touched = changes.iter().any(|change| paths.contains(&change.path));
                if is_touched && !checks.contains(check) {
                    checks.push(check.clone());
                    added.push(check.clone());
                }
            }
        }
        if checks.len() == count {
            return Ok(Built {
                added_checks: added,
                host: job.host.clone(),
                ..built
            });
        }
    }
}

async fn build_with(job: &RunningJob, parent: &Oid, checks: &[String]) -> Result<Built, Fault> {
    let task = job.task();
    let source = SliceSource {
        work: task.work.clone().ok_or(Fault::Empty)?,
        may_hold_markers: task.turn > 1
            || task.attempts.len() > 1
            || task.spec.reverts.is_some()
            || task.spec.replaces.is_some(),
        checks: checks.to_vec(),
        tracked: Tracked {
            id: task.id().to_owned(),
            hash: task.spec.hash.clone(),
            list: task.spec.list.clone(),
            closes: task.spec.packet.closed_debt().map(String::from).collect(),
        },
        draft: Draft {
            message: Message::of_slice(task, checks, &job.host, &job.context.secrets),
            gate: job.input.gate.clone(),
            dropped: task.dropped.clone(),
        },
    };
    let step =
        |workspace| async move { landing::build(&workspace, &job.branch, &source, parent).await };
    relay::locally(job, step).await
}
