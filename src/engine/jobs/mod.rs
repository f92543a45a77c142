//! Starts the jobs that the rules want and cancels the rest. A task has one job at a time, beside a probe, and
//! each runs to its end.
//!
//! A job turns its input into a spec or a landing call, and the result into an input for the rules.

mod build;
mod check;
mod hosts;
mod input;
mod land;
mod live_files;
mod probe;
mod recover;
mod relay;
mod review;
mod running;
mod visits;
mod work;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use check::{check_unplanned, check_unplanned_with};
use futures_util::future::BoxFuture;
pub use input::{JobInput, conversation, owner};
use probe::Probes;
pub use recover::{for_recovery, recover, rescue_orphans};
use running::RunningJob;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
pub use visits::{HandEdit, LiveEdit, LiveEdits};
pub use work::{saved_edits, tip};

use super::state_loop::Message;
use super::{EngineHandle, own_thread};
use crate::context::BatchContext;
use crate::plan::decide::{Input, JobOutcome};
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::queue::Job;
use crate::plan::state::State;
use crate::process::Pause;

/// The jobs that are running. It belongs to the loop.
#[derive(Default)]
pub struct Jobs {
    running: BTreeMap<TaskKey, Started>,
    probes: Probes,
    /// Stops the jobs' commands, and the time that their limits count.
    paused: watch::Sender<bool>,
}

#[derive(Clone)]
struct Started {
    job: Job,
    cancel: CancellationToken,
    steered: Arc<Notify>,
}

/// Frees the task for its next job. With no input, a job that is still wanted runs again.
pub struct Ended {
    pub task: TaskKey,
    pub input: Option<Box<Input>>,
}

impl Jobs {
    pub fn reconcile(
        &mut self,
        state: &State,
        contexts: &BTreeMap<BatchId, BatchContext>,
        engine: &EngineHandle,
    ) {
        let is_stopping = engine.stopping.is_cancelled();
        let is_paused = state.paused && !is_stopping;
        self.paused
            .send_if_modified(|was| std::mem::replace(was, is_paused) != is_paused);

        let wanted = if is_stopping {
            BTreeMap::new()
        } else {
            state.wanted()
        };
        for (key, started) in &self.running {
            if !wanted.get(key).is_some_and(|job| job.is(&started.job)) {
                started.cancel.cancel();
            }
        }

        let pause = Pause::new(self.paused.subscribe());
        self.probes
            .reconcile(state, &wanted, contexts, engine, &pause);

        // A turn that has ended still has its worktree for a moment. The next waits for that, and makes no new one.
        let is_turn = |job: &Job| matches!(job, Job::Work { .. });
        let wanted_turns = wanted.values().filter(|job| is_turn(job)).count();
        let mut turns = self
            .running
            .values()
            .filter(|started| is_turn(&started.job))
            .count();
        for (key, job) in wanted {
            if self.running.contains_key(&key) || is_turn(&job) && turns >= wanted_turns {
                continue;
            }
            if let Some(task) = state.tasks.get(&key)
                && let Some(context) = contexts.get(&task.batch)
            {
                turns += usize::from(is_turn(&job));
                self.start(job, JobInput::new(state, task), context, engine);
            }
        }
    }

    fn start(&mut self, job: Job, input: JobInput, context: &BatchContext, engine: &EngineHandle) {
        let input = Arc::new(input);
        let started = Started {
            job,
            cancel: CancellationToken::new(),
            steered: Arc::default(),
        };
        self.running.insert(input.task.key, started.clone());

        let pause = Pause::new(self.paused.subscribe());
        let run = running::run(
            engine.clone(),
            context.clone(),
            input.clone(),
            started,
            pause,
        );
        tokio::spawn(supervise(
            engine.clone(),
            context.clone(),
            input,
            Box::pin(run),
        ));
    }

    pub fn remove(&mut self, task: TaskKey) {
        self.running.remove(&task);
    }

    pub fn remove_probe(&mut self, task: TaskKey) {
        self.probes.remove(task);
    }

    pub fn on_steered(&self, task: TaskKey) {
        if let Some(started) = self.running.get(&task) {
            started.steered.notify_one();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.probes.is_empty()
    }

    pub fn has(&self, task: TaskKey) -> bool {
        self.running.contains_key(&task)
    }

    /// Its job has been cancelled, and has not ended yet.
    pub fn is_ending(&self, task: TaskKey) -> bool {
        self.running
            .get(&task)
            .is_some_and(|started| started.cancel.is_cancelled())
    }

    pub fn all_wait_for_a_person(&self, state: &State) -> bool {
        self.running.iter().all(|(task, started)| {
            !started.cancel.is_cancelled()
                && (started.job == Job::Await || state.request_of(*task).is_some())
        })
    }
}

/// Runs a job on its own thread, and reports its end however that comes. A panic fails its task alone.
pub(super) async fn supervise(
    engine: EngineHandle,
    context: BatchContext,
    input: Arc<JobInput>,
    job: BoxFuture<'static, Option<Input>>,
) {
    let task = input.task.key;
    let result = match own_thread::run(job).await {
        Ok(result) => result,
        Err(cause) => {
            let crashed = Input::Done(task, JobOutcome::Crashed(cause.full()));
            let recover = recover::after_crash(engine.clone(), context, input, crashed.clone());
            match own_thread::run(recover).await.flatten() {
                Ok(()) => None,
                Err(_) => Some(crashed),
            }
        }
    };
    engine.send(Message::JobEnded(Ended {
        task,
        input: result.map(Box::new),
    }));
}
