//! Starts the jobs that the rules want and cancels the rest. A task has one job at a time, and each runs to its end.
//!
//! A job turns its input into a spec or a landing call, and the result into an input for the rules. Whatever else it
//! asks of the engine is a method of `RunningJob` in this file.

mod build;
mod check;
mod input;
mod land;
mod live_files;
mod recover;
mod relay;
mod review;
mod work;

use std::sync::{Arc, Weak};

pub use check::check_unplanned;
pub use input::{JobInput, owner};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
pub use work::{saved_edits, tip};

use super::broadcaster::Pane;
use super::hand_edits::LiveEdit;
use super::{Core, Engine};
use crate::agent::HostRequest;
use crate::context::BatchContext;
use crate::error::Result;
use crate::executor::Executor;
use crate::landing::Branch;
use crate::link::frame::Live;
use crate::plan::decide::{Input, JobOutcome};
use crate::plan::id::{Oid, TaskKey};
use crate::plan::outcome::Payer;
use crate::plan::queue::{Job, QueueEntry};
use crate::plan::slice::Stage;
use crate::plan::state::State;
use crate::plan::task::Task;
use crate::process::Pause;
use crate::workspace::Workspace;

/// The engine's hold on a job.
pub struct Running {
    task: TaskKey,
    job: Job,
    cancel: CancellationToken,
    pub steered: Arc<Notify>,
}

impl Running {
    /// It is waiting for a person.
    pub fn is_waiting(&self, state: &State) -> bool {
        !self.cancel.is_cancelled()
            && (self.job == Job::Await || state.request_of(self.task).is_some())
    }

    pub fn is_ending(&self) -> bool {
        self.cancel.is_cancelled()
    }
}

impl Engine {
    pub(super) fn reconcile(self: &Arc<Self>, core: &mut Core) {
        let wanted = if self.stopping.is_cancelled() {
            Default::default()
        } else {
            core.state.wanted()
        };
        for (key, running) in &core.running {
            if !wanted.get(key).is_some_and(|job| job.is(&running.job)) {
                running.cancel.cancel();
            }
        }

        for (key, job) in wanted {
            if core.running.contains_key(&key) {
                continue;
            }
            let task = &core.state.tasks[&key];
            let Some(context) = core.sites.get(&task.batch) else {
                continue;
            };
            let running = Running {
                task: key,
                job: job.clone(),
                cancel: CancellationToken::new(),
                steered: Arc::default(),
            };
            let start = JobStart {
                job,
                input: JobInput::new(&core.state, task),
                context: context.clone(),
                cancel: running.cancel.clone(),
                steered: running.steered.clone(),
                pause: Pause::new(self.paused.subscribe()),
            };
            core.running.insert(key, running);
            tokio::spawn(run(self.clone(), start));
        }
    }

    pub(super) fn branch(&self, context: &BatchContext, name: &str) -> Branch {
        Branch {
            name: name.to_owned(),
            context: context.clone(),
            pool: self.pool.clone(),
            state: self.landings.clone(),
        }
    }

    /// Lets go of all that is kept of tasks that have landed or were discarded.
    pub(super) async fn forget(&self, context: &BatchContext, slugs: &[String]) -> Result<()> {
        for slug in slugs {
            self.pool.discard_unsaved(slug);
        }
        self.landings.forget(&context.repo, slugs).await
    }
}

/// All that a job is given.
struct JobStart {
    job: Job,
    input: JobInput,
    context: BatchContext,
    cancel: CancellationToken,
    steered: Arc<Notify>,
    pause: Pause,
}

async fn run(engine: Arc<Engine>, start: JobStart) {
    tracing::info!(task = start.input.task.id(), job = ?start.job, "began");
    let wanted = start.job.clone();
    let job = RunningJob::new(engine, start);

    if matches!(wanted, Job::Work { .. } | Job::Build { .. })
        && let Some(commit) = landed_elsewhere(&job).await
    {
        return job.finish(Some(job.done(JobOutcome::Found(commit))));
    }

    let result = match wanted {
        // A turn is reported even if it was cancelled, as its work has been saved.
        Job::Work { turn } => return work::run(&job, turn).await,
        Job::Land { .. } => {
            land::run(&job).await;
            None
        }
        Job::Build {
            work,
            parent,
            on_tip: true,
        } => Some(build::run_on_tip(&job, work, parent).await),
        Job::Build { work, parent, .. } => Some(build::run(&job, work, parent).await),
        Job::Check { commit } => check::run(&job, commit).await,
        Job::Confirm { commit } => check::confirm(&job, commit).await,
        Job::Review { work } => review::run(&job, work).await,
        Job::Await => land::await_checkout(&job).await,
    };
    if job.cancel.is_cancelled() {
        job.finish(None);
    } else {
        job.finish(result);
    }
}

/// The task's slice, if a pull or a merge has brought it since its batch was proposed.
async fn landed_elsewhere(job: &RunningJob) -> Option<Oid> {
    let base = job.input.found_since.as_ref()?;
    job.branch.gained_since(job.task(), base).await.ok()?
}

struct RunningJob {
    engine: Arc<Engine>,
    input: JobInput,
    context: BatchContext,
    branch: Branch,
    executor: Executor,
    /// For what the job does locally. It reports to nobody.
    workspace: Workspace,
    pane: Arc<Pane>,
    cancel: CancellationToken,
    steered: Arc<Notify>,
    pause: Pause,
}

impl RunningJob {
    /// Makes the task's folder, and for a worker's turn opens the attempt's log.
    fn new(engine: Arc<Engine>, start: JobStart) -> Self {
        let task = &start.input.task;
        let workspace = Workspace {
            cancel: start.cancel.clone(),
            pause: start.pause.clone(),
            ..Workspace::new(&start.context, &engine.pool, owner(task))
        };
        if let Err(error) = workspace.open_folder() {
            tracing::warn!("{error}");
        }
        let log = match start.job {
            Job::Work { .. } => Some(engine.home.attempt_log(task, task.attempts.len())),
            _ => None,
        };

        Self {
            pane: Pane::new(&engine, task.key, log.as_deref()),
            branch: engine.branch(&start.context, &start.input.branch),
            executor: Executor::new(&start.context, &engine.pool),
            workspace,
            engine,
            input: start.input,
            context: start.context,
            cancel: start.cancel,
            steered: start.steered,
            pause: start.pause,
        }
    }

    fn task(&self) -> &Task {
        &self.input.task
    }

    fn done(&self, outcome: JobOutcome) -> Input {
        Input::Done(self.task().key, outcome)
    }

    /// Gives inputs to the rules in one step, up to the first that fails. True if all are in the journal.
    async fn record(&self, inputs: Vec<Input>) -> bool {
        self.engine.change(|core| decide_all(core, inputs))
    }

    /// Reports, and frees the task for its next job. With no result, a job that is still wanted runs again.
    fn finish(&self, result: Option<Input>) {
        self.engine.change(|core| {
            core.running.remove(&self.task().key);
            decide_all(core, result);
        })
    }

    /// Like `finish`. If the result is in the journal, `give_up_worktree` is told who is in the worktree, if anyone is.
    ///
    /// That happens before any other job starts, so that the next turn finds the worktree free and makes no new one.
    fn finish_turn(
        &self,
        inputs: Vec<Input>,
        give_up_worktree: impl FnOnce(Option<Weak<LiveEdit>>) + Send + 'static,
    ) {
        let key = self.task().key;
        self.engine.change(|core| {
            core.running.remove(&key);
            let visitor = core.clients.visits.remove(&key);
            if decide_all(core, inputs) {
                give_up_worktree(visitor);
            }
        })
    }

    /// Waits until no slice for the job's branch is still being built or checked.
    async fn stack_is_checked(&self) {
        let look = |core: &Core| {
            let is_awaited = |entry: &QueueEntry| {
                matches!(entry.stage, None | Some(Stage::Built(_)))
                    && core.state.batch_of(entry.task).header.branch == self.input.branch
            };
            if core.state.stack().iter().any(is_awaited) {
                None
            } else {
                Some(())
            }
        };
        self.engine.until(look).await;
    }

    /// Takes in edits to the task's list, which may cancel this job.
    async fn sync_list(&self) {
        let task = self.task();
        self.engine.sync_list(task.batch, Some(task.key)).await;
    }

    async fn forget(&self, slugs: &[String]) -> Result<()> {
        self.engine.forget(&self.context, slugs).await
    }

    fn ask(&self, payer: Payer, request: HostRequest) {
        let _ = self.engine.signals.send((payer, request));
    }

    fn show_live(&self, change: impl FnOnce(&mut Live)) {
        self.engine.broadcaster.live(self.task().key, change);
    }

    /// Waits until some client shows panes.
    async fn is_watched(&self) {
        let mut has_panes = self.engine.broadcaster.has_panes.subscribe();
        let _ = has_panes.wait_for(|has| *has).await;
    }

    /// Stops the engine if its repository has been deleted, and says whether it has.
    fn stop_if_repository_is_gone(&self) -> bool {
        let is_gone = !self.engine.layout.folder.exists();
        if is_gone {
            self.engine.stopping.cancel();
        }
        is_gone
    }
}

/// Stops at the first input that fails. True if all are in the journal.
fn decide_all(core: &mut Core, inputs: impl IntoIterator<Item = Input>) -> bool {
    for input in inputs {
        if let Err(error) = core.decide(input) {
            tracing::warn!("{error}");
            return false;
        }
    }
    true
}
