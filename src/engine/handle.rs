//! How jobs, commands and services reach the loop that owns the state.
//!
//! The closures that they send run on the loop's thread. They may look at the state, and must do no I/O.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::jobs::LiveEdits;
use super::server::LiveFeed;
use super::services::lists::ListMemory;
use super::state_loop::{Decide, Message, StateLoop};
use super::{lock, own_thread};
use crate::context::BatchContext;
use crate::error::Result;
use crate::git::Repo;
use crate::hosts::Links;
use crate::landing::{Branch, LandingState};
use crate::plan::decide::{Input, Reply};
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::state::State;
use crate::store::home::{FolderIdentity, Home};
use crate::store::layout::Layout;
use crate::workspace::{Pool, Workspace};

#[derive(Clone)]
pub struct EngineHandle {
    messages: mpsc::Sender<Message>,
    pub layout: Layout,
    /// Of the layout's folder, when the engine began.
    place: Option<FolderIdentity>,
    pub home: Home,
    pub pool: Arc<Pool>,
    pub links: Arc<Links>,
    pub landings: Arc<LandingState>,
    pub feed: Arc<LiveFeed>,
    pub live_edits: Arc<LiveEdits>,
    pub lists: Arc<tokio::sync::Mutex<ListMemory>>,
    /// Held while a task's folder is taken into use, or deleted for its age.
    pub task_folders: Arc<Mutex<()>>,
    /// The worktrees that are open for hand edits. The engine saves them before it ends.
    pub hand_edits: TaskTracker,
    /// Cancelled when the engine must save its work and end.
    pub stopping: CancellationToken,
}

impl EngineHandle {
    pub fn new(layout: Layout, home: Home, pool: Arc<Pool>) -> (Self, mpsc::Receiver<Message>) {
        let (messages, inbox) = mpsc::channel();
        let handle = Self {
            messages,
            feed: Arc::new(LiveFeed::new(layout.clone())),
            place: FolderIdentity::of(&layout.folder),
            layout,
            home,
            pool,
            links: Arc::default(),
            landings: Arc::default(),
            live_edits: Arc::default(),
            lists: Arc::default(),
            task_folders: Arc::default(),
            hand_edits: TaskTracker::new(),
            stopping: CancellationToken::new(),
        };
        (handle, inbox)
    }

    /// Messages are taken in the order in which they were sent.
    pub fn send(&self, message: impl Into<Message>) {
        // The loop lasts as long as the process.
        let _ = self.messages.send(message.into());
    }

    /// Returns once watchers have been told of whatever the message changed.
    pub async fn deliver(&self, message: impl Into<Message>) {
        self.send(message);
        self.look(|_| ()).await;
    }

    /// Sends a message that carries the way back for its answer.
    pub async fn ask<T>(&self, message: impl FnOnce(oneshot::Sender<T>) -> Message) -> T {
        let (reply, answer) = oneshot::channel();
        self.send(message(reply));
        answer.await.expect("a look at the plan panicked")
    }

    /// Runs work on a thread of its own, and tells the loop how it ended.
    pub fn start<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
        ended: impl FnOnce(Result<T>) -> Message + Send + 'static,
    ) {
        let engine = self.clone();
        let result = own_thread::run(work);
        tokio::spawn(async move { engine.send(ended(result.await)) });
    }

    pub async fn decide(&self, input: Input) -> Result<Reply> {
        self.decide_with(None, |_| Ok(input), |_, reply| reply)
            .await
    }

    /// For an input that offers a context, or that brings a batch with it.
    pub async fn decide_in(&self, context: Option<&BatchContext>, input: Input) -> Result<Reply> {
        self.decide_with(context, |_| Ok(input), |_, reply| reply)
            .await
    }

    /// Makes the input from the state, and reads the state that it leads to, with no other input between.
    pub async fn decide_with<T: Send + 'static>(
        &self,
        context: Option<&BatchContext>,
        input: impl FnOnce(&State) -> Result<Input> + Send + 'static,
        then: impl FnOnce(&State, Reply) -> T + Send + 'static,
    ) -> Result<T> {
        self.ask(|answer| {
            Message::Decide(Decide {
                input: Box::new(input),
                context: context.cloned(),
                then: Box::new(move |state, reply| {
                    let _ = answer.send(reply.map(|reply| then(state, reply)));
                }),
            })
        })
        .await
    }

    /// For an input whose sender has no use for the reply. A refusal is logged.
    pub fn report(&self, input: Input) {
        self.send(Message::Record(vec![input], oneshot::channel().0));
    }

    /// Gives the inputs in order, with no job started or cancelled between them. True if all are in the journal.
    pub async fn record(&self, inputs: Vec<Input>) -> bool {
        self.ask(|recorded| Message::Record(inputs, recorded)).await
    }

    pub async fn read<T: Send + 'static>(
        &self,
        look: impl FnOnce(&State) -> T + Send + 'static,
    ) -> T {
        self.look(|owner| look(owner.state())).await
    }

    /// Waits until `look` finds something.
    pub async fn until<T: Send + 'static>(
        &self,
        mut look: impl FnMut(&State) -> Option<T> + Send + 'static,
    ) -> T {
        self.wait(move |owner| look(owner.state())).await
    }

    /// The context that the batch runs in, or last ran in under this engine.
    pub async fn context_of(&self, batch: BatchId) -> Option<BatchContext> {
        self.look(move |owner| owner.context_of(batch).cloned())
            .await
    }

    pub async fn has_job(&self, task: TaskKey) -> bool {
        self.look(move |owner| owner.jobs().has(task)).await
    }

    /// Returns once a job of the task that was cancelled has saved its work and ended.
    pub async fn until_cancelled_job_ends(&self, task: TaskKey) {
        self.until_true(move |owner| !owner.jobs().is_ending(task))
            .await;
    }

    pub(super) async fn until_true(&self, holds: impl Fn(&StateLoop) -> bool + Send + 'static) {
        self.wait(move |owner| holds(owner).then_some(())).await;
    }

    pub(super) async fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(&StateLoop) -> T + Send + 'static,
    ) -> T {
        self.ask(|answer| {
            Message::Look(Box::new(move |owner| {
                let _ = answer.send(look(owner));
            }))
        })
        .await
    }

    async fn wait<T: Send + 'static>(
        &self,
        mut look: impl FnMut(&StateLoop) -> Option<T> + Send + 'static,
    ) -> T {
        self.ask(|answer| {
            let mut waiting = Some(answer);
            Message::Wait(Box::new(move |owner| {
                if let Some(answer) = waiting.take().filter(|answer| !answer.is_closed()) {
                    match look(owner) {
                        Some(found) => {
                            let _ = answer.send(found);
                        }
                        None => waiting = Some(answer),
                    }
                }
                waiting.is_none()
            }))
        })
        .await
    }
}

/// What all jobs share on this machine. None of it reaches the loop.
impl EngineHandle {
    pub fn branch(&self, context: &BatchContext, name: &str) -> Branch {
        Branch {
            name: name.to_owned(),
            context: context.clone(),
            pool: self.pool.clone(),
            state: self.landings.clone(),
        }
    }

    /// Whether the repository was moved or deleted. Every path that this engine knows is then wrong.
    pub fn has_lost_repository(&self) -> bool {
        FolderIdentity::of(&self.layout.folder) != self.place
    }

    /// Makes the owner's folder of logs, or keeps it from expiring.
    pub fn open_folder(&self, workspace: &Workspace) -> Result<PathBuf> {
        let _not_being_deleted = lock(&self.task_folders);
        workspace.open_folder()
    }

    /// Lets go of all that is kept of tasks that have landed or were discarded.
    pub async fn forget(&self, repo: &Repo, slugs: &[String]) -> Result<()> {
        for slug in slugs {
            self.pool.discard_unsaved(slug);
        }
        self.landings.forget(repo, slugs).await
    }
}
