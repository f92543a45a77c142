//! The jobs that run a slice's checks. Each gives no result if its executor was lost, and is then run again.

use super::{RunningJob, relay};
use crate::check::{Check, Checked, Tree};
use crate::executor::{Executor, JobControl, JobEvents, JobKind, JobSpec};
use crate::plan::decide::{self, Input, JobOutcome};
use crate::plan::id::Oid;
use crate::plan::slice::Fault;
use crate::workspace::Workspace;

pub(super) async fn run(
    job: &RunningJob,
    commit: Oid,
    commands: &[String],
    clean: bool,
) -> Option<Input> {
    let tree = if clean { Tree::Clean } else { Tree::Warm };
    let mut checked = Checked::default();
    if !commands.is_empty() {
        checked = check(job, &commit, commands, tree, &job.input.lone_checks).await?;
    }
    Some(job.done(JobOutcome::Checked {
        commit,
        checked: for_the_rules(job, checked),
    }))
}

pub(super) async fn run_on_parent(
    job: &RunningJob,
    commit: Oid,
    parent: Oid,
    commands: &[String],
) -> Option<Input> {
    job.pane.print("Was it red before this change?\n");
    // Many slices go by this one run, so nothing else may be able to explain a red.
    let checked = check(job, &parent, commands, Tree::Clean, commands).await?;
    Some(job.done(JobOutcome::ParentChecked {
        commit,
        parent,
        checked: for_the_rules(job, checked),
    }))
}

fn for_the_rules(job: &RunningJob, checked: Checked) -> decide::Checked {
    decide::Checked {
        runs: checked.runs,
        fault: checked.red_setup.or(checked.fault),
        reuse: checked.reuse,
        doubts: checked.doubts,
        passed_in_company: checked.passed_in_company,
        host: job.host.clone(),
    }
}

async fn check(
    job: &RunningJob,
    commit: &Oid,
    commands: &[String],
    tree: Tree,
    alone: &[String],
) -> Option<Checked> {
    let config = &job.context.config;
    let check = |command: &String| Check {
        alone: alone.contains(command),
        ..Check::new(command, &config.settings)
    };
    let kind = JobKind::Check {
        checks: commands.iter().map(check).collect(),
        tree,
    };
    let spec = job.input.spec(config, commit, kind);
    relay::execute(job, spec, None).await.into_checked()
}

/// Runs the config's `setup` and checks for what has no task: it has no pane, and no pause holds it back.
pub async fn check_unplanned(workspace: &Workspace, commit: &Oid) -> Checked {
    check_unplanned_with(
        workspace,
        commit,
        &workspace.context.config.settings.verify,
        Tree::CleanIfRed,
    )
    .await
}

/// The same, with these checks.
pub async fn check_unplanned_with(
    workspace: &Workspace,
    commit: &Oid,
    commands: &[String],
    tree: Tree,
) -> Checked {
    let settings = &workspace.context.config.settings;
    let spec = JobSpec {
        owner: workspace.owner.clone(),
        commit: commit.clone(),
        rules: workspace.rules.clone(),
        kind: JobKind::Check {
            checks: commands
                .iter()
                .map(|command| Check::new(command, settings))
                .collect(),
            tree,
        },
    };
    let executor = Executor::new(&workspace.context, &workspace.pool);
    let control = JobControl::cancelled_by(workspace.cancel.clone());
    let result = executor.run(spec, JobEvents::ignored(), control).await;
    result.into_checked().unwrap_or_else(|| Checked {
        fault: Some(Fault::Broken("the checks were cut short".into())),
        ..Checked::default()
    })
}
