//! One job as it runs: what it is given, and which step it goes to.

use std::sync::Arc;

use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;

use super::{JobInput, Started, build, check, land, review, work};
use crate::agent::{HostRequest, PaidRequest};
use crate::context::BatchContext;
use crate::engine::EngineHandle;
use crate::engine::host_requests::HostRequests;
use crate::engine::server::Pane;
use crate::executor::Executor;
use crate::landing::Branch;
use crate::link::frame::Live;
use crate::plan::decide::{Input, JobOutcome};
use crate::plan::hosts::HostName;
use crate::plan::id::Oid;
use crate::plan::outcome::Payer;
use crate::plan::queue::Job;
use crate::plan::task::Task;
use crate::process::Pause;
use crate::process::own_thread::step;
use crate::workspace::Workspace;

pub struct RunningJob {
    pub engine: EngineHandle,
    pub input: Arc<JobInput>,
    pub context: BatchContext,
    pub branch: Branch,
    /// Where its worker or its checks run, or where the slice that it builds will be checked.
    pub host: HostName,
    pub executor: Executor,
    /// For what the job does locally. It reports to nobody.
    pub workspace: Workspace,
    pub pane: Arc<Pane>,
    pub cancel: CancellationToken,
    pub steered: Arc<Notify>,
    pub pause: Pause,
    requests: mpsc::UnboundedSender<PaidRequest>,
}

/// Gives the job's result, unless the job has reported for itself or was cancelled.
pub(super) async fn run(
    engine: EngineHandle,
    context: BatchContext,
    input: Arc<JobInput>,
    started: Started,
    pause: Pause,
) -> Option<Input> {
    tracing::info!(task = input.task.id(), job = ?started.job, "began");
    let job = RunningJob::new(engine, context, input, &started, pause);
    if matches!(started.job, Job::Work { .. } | Job::Build { .. })
        && let Some(commit) = step(|| job.landed_elsewhere()).await
    {
        return Some(job.done(JobOutcome::Found(commit)));
    }

    let result = match started.job {
        // These two report for themselves, even if they were cancelled, and tidy up afterwards.
        Job::Work { turn, .. } => {
            step(|| work::run(&job, turn)).await;
            None
        }
        Job::Land { .. } => {
            step(|| land::run(&job)).await;
            None
        }
        Job::Build {
            work,
            parent,
            on_tip: true,
            ..
        } => Some(step(|| build::run_on_tip(&job, work, parent)).await),
        Job::Build { work, parent, .. } => Some(step(|| build::run(&job, work, parent)).await),
        Job::Check {
            commit,
            commands,
            clean,
            ..
        } => step(|| check::run(&job, commit, &commands, clean)).await,
        Job::CheckParent {
            commit,
            parent,
            commands,
            ..
        } => step(|| check::run_on_parent(&job, commit, parent, &commands)).await,
        Job::Review { work } => step(|| review::run(&job, work)).await,
        Job::Await => step(|| land::await_checkout(&job)).await,
    };
    if job.cancel.is_cancelled() {
        None
    } else {
        result
    }
}

impl RunningJob {
    /// Makes the task's folder, and for a worker's turn opens the attempt's log.
    fn new(
        engine: EngineHandle,
        mut context: BatchContext,
        input: Arc<JobInput>,
        started: &Started,
        pause: Pause,
    ) -> Self {
        context.repo = context.repo.hurried_by(&started.cancel);
        let task = &input.task;
        let workspace = Workspace {
            cancel: started.cancel.clone(),
            pause: pause.clone(),
            rules: input.rules(&context.config),
            ..Workspace::new(&context, &engine.pool, input.owner())
        };
        if let Err(error) = engine.open_folder(&workspace) {
            tracing::warn!("{error}");
        }
        let log = match started.job {
            Job::Work { .. } => Some(engine.home.attempt_log(task, task.attempts.len())),
            _ => None,
        };
        Self {
            pane: Pane::new(&engine.feed, task.key, log.as_deref()),
            branch: engine.branch(&context, &input.branch),
            host: started.job.host().cloned().unwrap_or_default(),
            executor: Executor::new(&context, &engine.pool),
            requests: HostRequests::new(&engine, &context).into_channel(),
            cancel: started.cancel.clone(),
            steered: started.steered.clone(),
            workspace,
            engine,
            input,
            context,
            pause,
        }
    }

    pub fn task(&self) -> &Task {
        &self.input.task
    }

    pub fn done(&self, outcome: JobOutcome) -> Input {
        Input::Done(self.task().key, outcome)
    }

    pub fn ask(&self, payer: Payer, request: HostRequest) {
        let _ = self.requests.send(Box::new((payer, request)));
    }

    pub fn show_live(&self, change: impl FnOnce(&mut Live)) {
        self.engine.feed.change_live(self.task().key, change);
    }

    /// The task's slice, if a pull or a merge has brought it since its batch was proposed.
    async fn landed_elsewhere(&self) -> Option<Oid> {
        let base = self.input.found_since.as_ref()?;
        self.branch.gained_since(self.task(), base).await.ok()?
    }
}
