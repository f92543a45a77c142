//! A Markdown task list as a batch, and keeping the two in step while the batch runs.

mod edits;
mod scopes;
mod ticks;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use scopes::{Offers, complete};
use tokio_util::task::AbortOnDropHandle;

use super::intake::{Draft, Intake, Mark};
use super::{Core, Engine};
use crate::error::Result;
use crate::plan::batch::{By, Listing};
use crate::plan::event::Event;
use crate::plan::file::{PlanFile, Problem};
use crate::plan::id::{BatchId, digest};
use crate::plan::state::State;
use crate::store::plan_text::PlanText;
use crate::tasklist::{Entry, Status, TaskList};
use crate::text;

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
    pub fn take_in(&mut self, event: &Event, state: &State) {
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
                self.list_job(core, async move { engine.heed_list(batch, None).await });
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

fn read(text: &PlanText) -> Result<TaskList> {
    let files: Vec<_> = text
        .files
        .iter()
        .map(|file| (file.name.clone(), file.text.clone().into_bytes()))
        .collect();
    TaskList::read(&text.name, &files)
}

/// Stays the same whichever other tasks are ticked.
fn wording(entry: &Entry) -> String {
    digest(serde_json::json!(entry.packet).to_string())[..16].to_owned()
}

pub fn draft(intake: &mut Intake, text: &PlanText, only: &[String], again: bool) -> Result<Draft> {
    let list = read(text)?;
    let selection = list.select(only, |_| again)?;
    let inside = |path: &std::path::Path| {
        Some(
            path.strip_prefix(&intake.repo.checkout)
                .ok()?
                .to_str()?
                .to_owned(),
        )
    };
    let path = inside(&text.path).map(|path| if path.is_empty() { ".".into() } else { path });
    let listing = Listing {
        path: path.unwrap_or_else(|| text.path.display().to_string()),
        only: only.to_vec(),
    };

    let files: BTreeMap<_, _> = text
        .files
        .iter()
        .map(|file| (&file.name, inside(&file.path)))
        .collect();
    let wordings: BTreeMap<_, _> = list
        .entries
        .iter()
        .map(|entry| (&entry.packet.id, wording(entry)))
        .collect();
    let mark = |entry: &Entry| Mark {
        hash: Some(entry.packet.hash()),
        list: files.get(&entry.file).cloned().flatten(),
        wording: wordings.get(&entry.packet.id).cloned(),
        ..Mark::default()
    };
    let marks = selection.entries.iter().map(mark).collect();
    let ticked: Vec<_> = list
        .entries
        .iter()
        .filter(|entry| entry.status == Status::Done)
        .collect();
    let undone = ticked.iter().filter(|_| !again).filter_map(|entry| {
        let (id, place) = (&entry.packet.id, entry.place());
        let slice = intake.history.reverted(&(id.clone(), entry.packet.hash()))?.short();
        Some(format!(
            "{place}: task `{id}` is ticked, but its slice {slice} was reverted. Untick it to have it redone."
        ))
    });
    let warnings: Vec<_> = undone
        .chain(list.warnings.iter().cloned())
        .chain(selection.left_out.iter().cloned())
        .collect();
    intake.header.warnings.extend(warnings);
    intake.header.listing = Some(listing);

    let nothing = selection.entries.is_empty().then(|| {
        let among = if only.is_empty() {
            ""
        } else {
            " among those named"
        };
        let (all, held) = (
            text::count(list.entries.len(), "task"),
            selection.left_out.len(),
        );
        let held = if held > 0 {
            format!(", and {held} left out as blocked or deferred")
        } else {
            String::new()
        };
        format!(
            "{} has no open task{among}: {} of {all} done{held}.",
            text.name,
            ticked.len()
        )
    });
    let places: Vec<_> = selection
        .entries
        .iter()
        .map(|entry| entry.place())
        .collect();
    let place = Box::new(move |problem: Problem| match problem.place {
        Some((index, _)) => problem.error.at(&places[index]),
        None => problem.error,
    });
    let plan = PlanFile {
        tasks: selection
            .entries
            .into_iter()
            .map(|entry| entry.packet)
            .collect(),
        ..PlanFile::default()
    };
    Ok(Draft {
        marks,
        place,
        unscoped: true,
        again,
        nothing,
        ..Draft::given(plan)
    })
}
