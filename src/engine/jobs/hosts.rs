//! Gives a job to the runner of its host. With no runner there, the job is lost at once, as the rules know by then.

use futures_util::future::BoxFuture;

use super::{RunningJob, live_files};
use crate::engine::EngineHandle;
use crate::executor::{JobControl, JobEvents, JobResult, JobSpec};
use crate::hosts::RemoteJob;
use crate::plan::decide::{JobOutcome, Left};
use crate::plan::hosts::HostName;
use crate::plan::task::Work;
use crate::workspace::Workspace;

pub(super) async fn run(
    job: &RunningJob,
    spec: JobSpec,
    events: JobEvents,
    control: JobControl,
) -> JobResult {
    let flagged = std::sync::Mutex::default();
    let on_progress = |work: Option<Work>| -> BoxFuture<'_, ()> {
        let changes = work.as_ref().map_or(&[][..], |work| &work.changes);
        live_files::show_changes(job, changes, &mut crate::engine::lock(&flagged));
        let progress = job.done(JobOutcome::Progressed {
            turn: job.task().turn,
            left: work.map_or(Left::NoChange, Left::Work),
        });
        Box::pin(async move {
            job.engine.record(vec![progress]).await;
        })
    };
    let Some(host) = job.context.config.host(&job.host) else {
        return JobResult::Lost;
    };
    let Some(link) = job.engine.links.get(host) else {
        return JobResult::Lost;
    };
    job.pane.line("·", &format!("on {}", job.host));
    let remote = RemoteJob {
        link: &link,
        host,
        workspace: &job.workspace,
        on_progress: &on_progress,
    };
    let result = remote.run(spec, events, control).await;
    if matches!(result, JobResult::Lost) && !job.cancel.is_cancelled() {
        job.pane.line("!", &format!("{} was lost", job.host));
    }
    result
}

/// For a check that has no pane.
pub(super) async fn run_check(
    engine: &EngineHandle,
    workspace: &Workspace,
    host: &HostName,
    spec: JobSpec,
    events: JobEvents,
    control: JobControl,
) -> JobResult {
    let Some(host) = workspace.context.config.host(host) else {
        return JobResult::Lost;
    };
    let Some(link) = engine.links.get(host) else {
        return JobResult::Lost;
    };
    let remote = RemoteJob {
        link: &link,
        host,
        workspace,
        on_progress: &|_| Box::pin(async {}),
    };
    remote.run(spec, events, control).await
}
