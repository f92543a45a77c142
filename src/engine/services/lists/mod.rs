//! Keeps a task list and its batch in step. This file says when a list is read again and when it is ticked.

mod edits;
mod scopes;
mod ticks;

use std::collections::{BTreeMap, BTreeSet};

pub use edits::{ListMemory, sync_list};
pub use scopes::{Offers, submit_unscoped};
use tokio_util::sync::DropGuard;

use self::ticks::EditedList;
use crate::context::BatchContext;
use crate::engine::{EngineHandle, own_thread, state_loop};
use crate::plan::batch::By;
use crate::plan::event::Event;
use crate::plan::id::BatchId;
use crate::plan::state::State;

pub enum Message {
    Resumed(BatchContext, By),
    Synced(BatchId),
    /// Tasks of a list are on their way to a batch. Followers wait for that, and so does the engine's end.
    ProposalBegan,
    ProposalEnded,
    /// With the lists that are owed a tick, and have uncommitted edits.
    Ticked(Vec<EditedList>),
    ListCommitted,
}

impl From<Message> for state_loop::Message {
    fn from(message: Message) -> Self {
        Self::Lists(message)
    }
}

#[derive(Default)]
pub struct ListSync {
    /// Batches whose lists should be read again, and those whose lists are being read.
    due: BTreeSet<BatchId>,
    syncing: BTreeSet<BatchId>,
    /// Batches that `--yes` has resumed, which covers what is added to their lists.
    covered: BTreeSet<BatchId>,
    proposals: usize,
    /// For each branch, the context of the batch that last ran or resumed a list on it.
    tick_contexts: BTreeMap<String, BatchContext>,
    ticks: Ticks,
}

/// Ticks that slices could not carry.
#[derive(Default)]
enum Ticks {
    #[default]
    NoneOwed,
    Due,
    Running {
        is_due_again: bool,
    },
    /// The watch on the edited lists ends when this is dropped.
    AwaitingCommit {
        _watch: DropGuard,
    },
}

impl Ticks {
    fn fall_due(&mut self) {
        *self = match self {
            Self::Running { .. } => Self::Running { is_due_again: true },
            _ => Self::Due,
        };
    }
}

impl ListSync {
    pub fn is_busy(&self) -> bool {
        self.proposals > 0
            || !self.syncing.is_empty()
            || matches!(self.ticks, Ticks::Running { .. })
    }

    pub fn is_covered(&self, batch: BatchId) -> bool {
        self.covered.contains(&batch)
    }

    pub fn on_event(
        &mut self,
        event: &Event,
        state: &State,
        contexts: &BTreeMap<BatchId, BatchContext>,
    ) {
        match event {
            Event::Proposed { batch, header, .. } if header.listing.is_some() => {
                self.look_for_ticks(&header.branch, contexts.get(batch))
            }
            Event::Approved { batch, .. } => {
                self.due.insert(*batch);
            }
            Event::Moved { task, phase } if !phase.is_running() => {
                let Some(task) = state
                    .tasks
                    .get(task)
                    .filter(|task| task.spec.wording.is_some() || task.spec.replaces.is_some())
                else {
                    return;
                };
                if task.spec.wording.is_some() {
                    self.due.insert(task.batch);
                }
                if phase.is_success() {
                    self.look_for_ticks(state.branch_of(task), contexts.get(&task.batch));
                }
            }
            _ => {}
        }
    }

    fn look_for_ticks(&mut self, branch: &str, context: Option<&BatchContext>) {
        if let Some(context) = context {
            self.tick_contexts
                .insert(branch.to_owned(), context.clone());
            self.ticks.fall_due();
        }
    }

    pub fn take(&mut self, message: Message, state: &State, engine: &EngineHandle) {
        match message {
            Message::Resumed(context, by) => {
                for batch in state
                    .batches
                    .values()
                    .filter(|batch| batch.header.listing.is_some())
                {
                    self.look_for_ticks(&batch.header.branch, Some(&context));
                    if state.still_open(batch).next().is_some() {
                        self.due.insert(batch.id);
                        if by == By::Yes {
                            self.covered.insert(batch.id);
                        }
                    }
                }
                // A warning of ticks goes once nothing is owed, even if its batch has left the plan.
                self.ticks.fall_due();
            }
            Message::Synced(batch) => {
                self.syncing.remove(&batch);
            }
            Message::ProposalBegan => self.proposals += 1,
            Message::ProposalEnded => self.proposals -= 1,
            Message::Ticked(_) if matches!(self.ticks, Ticks::Running { is_due_again: true }) => {
                self.ticks = Ticks::Due
            }
            Message::Ticked(edited) if edited.is_empty() => self.ticks = Ticks::NoneOwed,
            Message::Ticked(edited) => {
                let watch = engine.stopping.child_token();
                tokio::spawn(own_thread::run(ticks::await_commit(
                    engine.clone(),
                    edited,
                    watch.clone(),
                )));
                self.ticks = Ticks::AwaitingCommit {
                    _watch: watch.drop_guard(),
                };
            }
            Message::ListCommitted => self.ticks.fall_due(),
        }
    }

    pub fn start_what_is_due(&mut self, state: &State, engine: &EngineHandle) {
        let ready: Vec<_> = self.due.difference(&self.syncing).copied().collect();
        for id in ready {
            self.due.remove(&id);
            if state
                .batches
                .get(&id)
                .is_some_and(|batch| batch.is_live() && batch.header.listing.is_some())
            {
                self.syncing.insert(id);
                engine.start(sync_list(engine.clone(), id, None), move |_| {
                    Message::Synced(id).into()
                });
            }
        }

        // A commit of ticks would make every slice in the queue be checked again, so it waits for an empty one.
        if matches!(self.ticks, Ticks::Due) && !state.paused && state.is_idle() {
            self.ticks = Ticks::Running {
                is_due_again: false,
            };
            let tick = ticks::tick_late(engine.clone(), self.tick_contexts.clone());
            engine.start(tick, |edited| {
                Message::Ticked(edited.unwrap_or_default()).into()
            });
        }
    }
}

/// Runs the making of a batch on a thread of its own. Watchers know of it when this returns.
async fn start_proposal(engine: &EngineHandle, propose: impl Future<Output = ()> + Send + 'static) {
    engine.deliver(Message::ProposalBegan).await;
    engine.start(propose, |_| Message::ProposalEnded.into());
}
