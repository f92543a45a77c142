//! A Markdown task list as a batch, and keeping the two in step while the batch runs.

mod edits;
mod scopes;
mod ticks;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use scopes::Offers;
use tokio_util::task::AbortOnDropHandle;

use super::{Core, Engine};
use crate::plan::batch::By;
use crate::plan::event::Event;
use crate::plan::id::BatchId;
use crate::plan::state::State;

#[derive(Default)]
pub struct Lists {
    /// A slice may have landed without its tick.
    pub ticks_due: bool,
    ticking: bool,
    awaiting_commit: Option<AbortOnDropHandle<()>>,
    /// Batches whose lists should be read again.
    due: BTreeSet<BatchId>,
    /// Batches that `--yes` has resumed, which covers what is added to their lists.
    covered: BTreeSet<BatchId>,
    readings: Arc<tokio::sync::Mutex<BTreeMap<BatchId, edits::Reading>>>,
    /// Ids and wordings that are being proposed, or that could not be.
    offered: BTreeSet<(String, String)>,
    jobs: usize,
}

impl Lists {
    pub fn on_event(&mut self, event: &Event, state: &State) {
        match event {
            Event::Proposed { header, .. } => self.ticks_due |= header.listing.is_some(),
            Event::Approved { batch, .. } => self.due.extend(
                state
                    .batches
                    .get(batch)
                    .and_then(|it| it.header.listing.as_ref().and(Some(it.id))),
            ),
            Event::Moved { task, phase } if !phase.is_running() => {
                if let Some(task) = state
                    .tasks
                    .get(task)
                    .filter(|task| task.spec.wording.is_some())
                {
                    self.ticks_due |= phase.commit().is_some();
                    self.due.insert(task.batch);
                }
            }
            _ => {}
        }
    }

    pub fn resumed(&mut self, batch: BatchId, by: By) {
        self.covered.extend((by == By::Yes).then_some(batch));
        self.due.insert(batch);
    }

    pub fn is_busy(&self) -> bool {
        self.jobs > 0
    }
}

impl Engine {
    pub(super) fn start_list_jobs(self: &Arc<Self>, core: &mut Core) {
        if self.stopping.is_cancelled() {
            return;
        }
        for batch in std::mem::take(&mut core.lists.due) {
            if core
                .state
                .batches
                .get(&batch)
                .is_some_and(|batch| batch.is_live() && batch.header.listing.is_some())
            {
                let engine = self.clone();
                self.list_job(core, async move { engine.sync_list(batch, None).await });
            }
        }
        // A commit of ticks would make every slice in the queue be checked again, so it waits for an empty one.
        if core.lists.ticks_due && !core.lists.ticking && !core.state.paused && core.state.is_idle()
        {
            (core.lists.ticks_due, core.lists.ticking) = (false, true);
            self.list_job(core, self.clone().tick_late());
        }
    }

    /// Followers wait for it, and so does the engine's end.
    fn list_job(self: &Arc<Self>, core: &mut Core, job: impl Future<Output = ()> + Send + 'static) {
        let engine = self.clone();
        core.lists.jobs += 1;
        tokio::spawn(async move {
            job.await;
            engine.change(|core| core.lists.jobs -= 1);
        });
    }
}
