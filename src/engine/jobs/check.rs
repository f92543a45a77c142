//! The jobs that run a slice's checks. Each gives no result if its executor was lost, and is then run again.

use super::{RunningJob, relay};
use crate::check::Checked;
use crate::executor::{Executor, JobControl, JobEvents, JobKind, JobSpec};
use crate::plan::decide::{Input, JobOutcome};
use crate::plan::id::Oid;
use crate::plan::slice::{Fault, Stage};
use crate::workspace::Workspace;

pub(super) async fn run(job: &RunningJob, commit: Oid) -> Option<Input> {
    let Checked { runs, fault } = check(job, &commit, &job.input.checks).await?;
    Some(job.done(JobOutcome::Checked {
        commit,
        runs,
        fault,
        confirmed: false,
    }))
}

/// Settles whether a red check is the slice's fault: it may be flaky, or have been red before.
pub(super) async fn confirm(job: &RunningJob, commit: Oid) -> Option<Input> {
    let candidate = job.task().candidate.as_ref()?;
    let Stage::Suspect(_, suspected) = &candidate.stage else {
        return None;
    };

    let retries = job.context.config.settings.check_retries as usize;
    let mut fault = Some(suspected.clone());
    let mut runs = Vec::new();
    let mut reds = Vec::new();
    while let Some(Fault::Red { command, .. }) = &fault {
        reds.push(command.clone());
        if reds.iter().filter(|red| *red == command).count() > retries {
            break;
        }
        // From the first check on, as a later one may use what an earlier one built.
        let again = check(job, &commit, &job.input.checks).await?;
        for mut run in again.runs {
            run.flaky = run.passed && reds.contains(&run.command);
            runs.push(run);
        }
        fault = again.fault;
    }

    if let Some(Fault::Red {
        command, already, ..
    }) = &mut fault
    {
        *already = was_red_before(job, &candidate.parent, command).await?;
    }
    Some(job.done(JobOutcome::Checked {
        commit,
        runs,
        fault,
        confirmed: true,
    }))
}

async fn was_red_before(job: &RunningJob, parent: &Oid, command: &String) -> Option<bool> {
    let checks = &job.input.checks;
    let Some(last) = checks.iter().position(|check| check == command) else {
        return Some(false);
    };
    // A packet's own check is meant to be red without its slice.
    if job.task().spec.packet.verify.contains(command)
        || job.branch.state.has_passed(parent, command)
    {
        return Some(false);
    }

    job.pane.print("Was it red before this slice?\n");
    let before = check(job, parent, &checks[..=last]).await?;
    Some(matches!(before.fault, Some(Fault::Red { command: red, .. }) if red == *command))
}

async fn check(job: &RunningJob, commit: &Oid, commands: &[String]) -> Option<Checked> {
    if commands.is_empty() {
        return Some(Checked::default());
    }
    let kind = JobKind::Check {
        commands: commands.to_vec(),
    };
    let spec = job.input.spec(&job.context.config, commit, kind);
    let checked = relay::execute(job, spec, None).await.into_checked()?;
    job.branch.state.note_checks(&checked.runs);
    Some(checked)
}

/// Runs the config's `setup` and checks for what has no task: it has no pane, and no pause holds it back.
pub async fn check_unplanned(workspace: &Workspace, commit: &Oid) -> Checked {
    let spec = JobSpec {
        owner: workspace.owner.clone(),
        commit: commit.clone(),
        rules: workspace.rules.clone(),
        kind: JobKind::Check {
            commands: workspace.context.config.settings.verify.clone(),
        },
    };
    let executor = Executor::new(&workspace.context, &workspace.pool);
    let control = JobControl::cancelled_by(workspace.cancel.clone());
    let result = executor.run(spec, JobEvents::ignored(), control).await;
    result.into_checked().unwrap_or_else(|| Checked {
        runs: Vec::new(),
        fault: Some(Fault::Broken("the checks were cut short".into())),
    })
}
