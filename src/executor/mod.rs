//! Runs a `JobSpec`, and supplies the environment, the worktree and the folders for it.
//!
//! It knows nothing of the plan or the journal. All that it learns while a job runs comes through `JobControl`.

mod opening;
mod remote_loop;
mod requests;
mod shell;
mod spec;
mod work;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub use remote_loop::run_loop;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use shell::ThrowawayShell;
pub use spec::{
    Answer, Briefing, JobEvent, JobKind, JobResult, JobSpec, ModelTurn, Performer, Predecessor,
    Request, RequestId, TurnEnd, TurnPurpose, WorkSpec,
};
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::agent::ToolOrder;
use crate::check;
use crate::context::BatchContext;
use crate::process::Pause;
use crate::process::own_thread::step;
use crate::sync::lock;
use crate::workspace::{Pool, Progress, Workspace, Worktree};

/// Takes each event before the job goes on, so output that nobody can keep up with holds its command back.
#[derive(Clone)]
pub struct JobEvents(Arc<dyn Fn(JobEvent) + Send + Sync>);

impl JobEvents {
    pub fn new(take: impl Fn(JobEvent) + Send + Sync + 'static) -> Self {
        Self(Arc::new(take))
    }

    pub fn ignored() -> Self {
        Self::new(|_| {})
    }

    /// Sends a workspace's progress as events.
    pub fn reporter(&self) -> Arc<dyn Fn(Progress) + Send + Sync> {
        let events = self.clone();
        Arc::new(move |progress| match progress {
            Progress::Command(command) => events.line("$", command),
            Progress::Output(text) => events.print(text),
            Progress::Denied(denial) => {
                events.line("!", &denial.to_string());
                if let Some(host) = denial.entry() {
                    events.send(JobEvent::HostRefused(host));
                }
            }
            Progress::SettingUp(running) => events.send(JobEvent::SettingUp(running)),
        })
    }

    pub fn send(&self, event: JobEvent) {
        (self.0)(as_if_sent(event));
    }

    fn print(&self, text: &str) {
        (self.0)(JobEvent::Output(text.to_owned()));
    }

    fn line(&self, mark: &str, text: &str) {
        self.send(JobEvent::Line {
            mark: mark.into(),
            text: text.into(),
        });
    }
}

/// All that reaches a running job.
pub struct JobControl {
    /// A cancelled worker still charges what it used, and its work is saved.
    pub cancel: CancellationToken,
    pub pause: Pause,
    /// Signalled when `Request::Steering` has something new.
    pub steered: Arc<Notify>,
    pub answers: mpsc::UnboundedReceiver<(RequestId, Answer)>,
    /// On a runner, from the loop of a built-in worker, which stays with the engine.
    pub tool_orders: Option<mpsc::UnboundedReceiver<ToolOrder>>,
}

impl JobControl {
    /// For a job that asks nothing and is never paused.
    pub fn cancelled_by(cancel: CancellationToken) -> Self {
        Self {
            cancel,
            pause: Pause::never(),
            steered: Arc::default(),
            answers: mpsc::unbounded_channel().1,
            tool_orders: None,
        }
    }
}

/// Runs one job at a time on this machine.
pub struct Executor {
    context: BatchContext,
    pool: Arc<Pool>,
    /// Where a worker is running now.
    in_use: watch::Sender<Option<PathBuf>>,
    /// The worktree whose work was saved last. It keeps its mark until the result is on record.
    saved: Mutex<Option<Worktree>>,
}

impl Executor {
    pub fn new(context: &BatchContext, pool: &Arc<Pool>) -> Self {
        Self {
            context: context.clone(),
            pool: pool.clone(),
            in_use: watch::Sender::new(None),
            saved: Mutex::default(),
        }
    }

    pub async fn run(&self, spec: JobSpec, events: JobEvents, control: JobControl) -> JobResult {
        let spec = as_if_sent(spec);
        let workspace = Workspace {
            commands: spec.kind.commands(),
            rules: spec.rules,
            cancel: control.cancel.clone(),
            pause: control.pause.clone(),
            report: events.reporter(),
            ..Workspace::new(&self.context, &self.pool, spec.owner)
        };

        let result = match spec.kind {
            JobKind::Check { checks, tree } => {
                let checking = || check::run(&workspace, &spec.commit, checks, tree);
                JobResult::Checked(step(checking).await)
            }
            JobKind::Work(work) => {
                let turn = work::Turn {
                    workspace: &workspace,
                    commit: &spec.commit,
                    spec: &work,
                    events: &events,
                    in_use: &self.in_use,
                };
                let (result, worktree) = step(|| turn.run(control)).await;
                *lock(&self.saved) = worktree;
                result
            }
        };
        as_if_sent(result)
    }

    /// Where the job's worker runs, for as long as it does. Only a local executor can be looked in on.
    pub fn worktree_in_use(&self) -> watch::Receiver<Option<PathBuf>> {
        self.in_use.subscribe()
    }

    /// The worktree that the last job saved, to be released once its result is in the journal.
    pub fn take_saved_worktree(&self) -> Option<Worktree> {
        let mut saved = lock(&self.saved);
        saved.take()
    }
}

/// A debug build, and so every test, passes a job's data through JSON, as a transport would.
fn as_if_sent<T: Serialize + DeserializeOwned>(value: T) -> T {
    if !cfg!(debug_assertions) {
        return value;
    }
    match serde_json::to_vec(&value).and_then(|bytes| serde_json::from_slice(&bytes)) {
        Ok(received) => received,
        Err(error) => panic!("a job's data does not pass through JSON: {error}"),
    }
}
