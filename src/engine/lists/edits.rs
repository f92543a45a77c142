//! Edits to a list while its batch runs. The list is read again before each task starts and after each one ends.
//!
//! A task that has begun is left alone. One that is new or changed starts only from a card, or under `--yes`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::context::BatchContext;
use crate::engine::thread::ThreadContext;
use crate::engine::{Core, Engine};
use crate::error::{Error, Result};
use crate::intake::list::{self, read, wording};
use crate::intake::{Draft, Intake};
use crate::plan::batch::{Batch, By, Header, Listing};
use crate::plan::decide::{Edited, Entry, Input, Proposal};
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::task::Task;
use crate::store::plan_text::PlanText;
use crate::tasklist::Status;

/// An editor that is halfway through saving has finished by then.
const SETTLE: Duration = Duration::from_millis(100);

pub struct Reading {
    text: PlanText,
    /// The branch that the checkout was on at the first reading.
    head: Option<String>,
    /// What a run would take now, by id: its hash and its wording.
    open: BTreeMap<String, (String, String)>,
    ticked: BTreeSet<String>,
    /// Those of the ids given to `--only` that the list still has.
    only: Vec<String>,
}

#[derive(Default)]
struct Edits {
    withdrawn: Vec<(TaskKey, Edited)>,
    /// Ids and wordings.
    added: BTreeSet<(String, String)>,
}

impl Reading {
    fn new(
        text: PlanText,
        head: Option<String>,
        header: &Header,
        listing: &Listing,
    ) -> Result<Self> {
        let list = read(&text)?;
        let only: Vec<_> = listing
            .only
            .iter()
            .filter(|id| list.position(id).is_ok())
            .cloned()
            .collect();
        let is_emptied = only.is_empty() && !listing.only.is_empty();
        let taken = list
            .select(&only, |_| header.again)?
            .entries
            .into_iter()
            .filter(|_| !is_emptied);
        let taken: BTreeSet<_> = taken.map(|entry| entry.packet.id).collect();
        let open = list
            .entries
            .iter()
            .filter(|entry| taken.contains(&entry.packet.id));
        let open = open
            .map(|entry| {
                (
                    entry.packet.id.clone(),
                    (entry.packet.hash(), wording(entry)),
                )
            })
            .collect();
        let ticked = list
            .entries
            .into_iter()
            .filter(|it| it.status == Status::Done)
            .map(|it| it.packet.id)
            .collect();
        Ok(Self {
            text,
            head,
            open,
            ticked,
            only,
        })
    }

    fn edits(&self, core: &Core, batch: &Batch, starting: Option<TaskKey>) -> Edits {
        let (state, mut edits) = (&core.state, Edits::default());
        let is_sibling = |task: &&Task| {
            let header = &state.batch_of(task).header;
            let path =
                |header: &Header| header.listing.as_ref().map(|listing| listing.path.clone());
            task.batch == batch.id
                || header.branch == batch.header.branch && path(header) == path(&batch.header)
        };
        let mut unknown: BTreeMap<_, _> = self
            .open
            .iter()
            .map(|(id, listed)| (id.as_str(), listed))
            .collect();
        let mut renumbered = BTreeSet::new();
        // What was left out on a card stays out. What the list itself withdrew may come back.
        for task in state
            .tasks
            .values()
            .filter(|task| !task.replaced || !task.approved)
            .filter(is_sibling)
        {
            let listed = self.open.get(task.id());
            let is_same =
                listed.is_some_and(|(_, wording)| task.spec.wording.as_ref() == Some(wording));
            let is_same_task = listed.is_some_and(|(hash, _)| *hash == task.spec.hash);
            let is_untouched = task.approved && task.is_untouched(starting == Some(task.key));
            if is_untouched && !is_same && task.batch == batch.id && task.spec.wording.is_some() {
                let gone = if self.ticked.contains(task.id()) {
                    Edited::Ticked
                } else {
                    Edited::Removed
                };
                edits.withdrawn.push((
                    task.key,
                    if listed.is_some() {
                        Edited::Changed
                    } else {
                        gone
                    },
                ));
                continue;
            }
            // A new wording of a task that has begun waits for the old one to end.
            if is_same || is_same_task && task.phase.is_success() || !task.phase.is_settled() {
                unknown.remove(task.id());
            }
            renumbered
                .extend((!is_same_task && !task.attempts.is_empty()).then_some(&task.spec.hash));
        }
        let added = unknown
            .into_iter()
            .filter(|(_, (hash, _))| !renumbered.contains(hash));
        edits.added = added
            .map(|(id, (_, wording))| (id.to_owned(), wording.clone()))
            .collect();
        edits
            .added
            .retain(|added| !core.lists.offered.contains(added));
        edits
    }
}

impl Engine {
    /// `starting` is the task whose first worker waits for this.
    pub(in crate::engine) async fn sync_list(
        self: &Arc<Self>,
        id: BatchId,
        starting: Option<TaskKey>,
    ) {
        let found = self.read(|core| {
            let batch = core
                .state
                .batches
                .get(&id)
                .filter(|batch| batch.is_live())?;
            Some((
                batch.header.listing.clone()?,
                batch.clone(),
                core.sites.get(&id)?.clone(),
                core.lists.readings.clone(),
            ))
        });
        let Some((listing, batch, site, readings)) = found else {
            return;
        };
        let mut readings = readings.lock().await;
        let mut looked = self
            .look(&site, &batch, &listing, &mut readings, starting)
            .await;
        if !looked
            .as_ref()
            .is_ok_and(|edits| edits.withdrawn.is_empty() && edits.added.is_empty())
        {
            tokio::time::sleep(SETTLE).await;
            looked = self
                .look(&site, &batch, &listing, &mut readings, starting)
                .await;
            // Another branch's copy of the list says nothing of this batch.
            let now = site.repo.head().await;
            if now.as_ref() != Some(&batch.header.branch)
                && readings.get(&id).is_some_and(|reading| reading.head != now)
            {
                return;
            }
        }
        self.change(|core| {
            let trouble = looked
                .as_ref()
                .err()
                .map(|error| format!("Edits to the list are not followed: {}", error.full()));
            let _ = core.decide(Input::Warning("list", trouble));
            let (Ok(Edits { withdrawn, added }), Some(reading)) = (looked, readings.get(&id))
            else {
                return;
            };
            if !withdrawn.is_empty() {
                let _ = core.decide(Input::Unlist(withdrawn, starting));
            }
            if !added.is_empty() && !self.stopping.is_cancelled() {
                core.lists.offered.extend(added.iter().cloned());
                let (engine, text, only) =
                    (self.clone(), reading.text.clone(), reading.only.clone());
                self.list_job(core, async move {
                    let error = engine.add(site, batch, text, only, added).await.err();
                    let trouble = error.map(|error| {
                        format!(
                            "What was added to the list is not started: {}",
                            error.full()
                        )
                    });
                    let _ = engine.decide(Input::Warning("added", trouble));
                });
            }
        });
    }

    async fn look(
        &self,
        site: &BatchContext,
        batch: &Batch,
        listing: &Listing,
        readings: &mut BTreeMap<BatchId, Reading>,
        starting: Option<TaskKey>,
    ) -> Result<Edits> {
        let text = self
            .landings
            .between_landings(|| {
                PlanText::read(&listing.path, &site.repo.checkout.join(&listing.path))
            })
            .await?;
        if readings.get(&batch.id).is_none_or(|last| last.text != text) {
            let head = if let Some(last) = readings.get(&batch.id) {
                last.head.clone()
            } else {
                site.repo.head().await
            };
            let reading =
                tokio::task::block_in_place(|| Reading::new(text, head, &batch.header, listing))?;
            readings.insert(batch.id, reading);
        }
        Ok(self.read(|core| readings[&batch.id].edits(core, batch, starting)))
    }

    async fn add(
        self: &Arc<Self>,
        site: BatchContext,
        batch: Batch,
        text: PlanText,
        only: Vec<String>,
        added: BTreeSet<(String, String)>,
    ) -> Result<()> {
        let mut intake = Intake::open(
            &site.repo,
            site.config.clone(),
            Some(&batch.header.branch),
            None,
        )
        .await?;
        let ids: BTreeSet<_> = added.iter().map(|(id, _)| id).collect();
        let mut draft: Draft = list::draft(&mut intake, &text, &only, false)?
            .with_only(|packet| ids.contains(&packet.id));
        intake
            .read_history(&mut draft, &self.read(|core| core.state.clone()))
            .await?;
        let seat = ThreadContext {
            site: site.clone(),
            budget: batch.raise.usd,
            by: By::Coordinator,
            offers: None,
        };
        self.scope(&seat, &intake, &mut draft).await?;
        self.change(|core| {
            let state = &core.state;
            let batch = state.batches.get(&batch.id).filter(|batch| batch.is_live());
            let batch = batch
                .ok_or_else(|| Error::new("its batch has stopped").hint("Run the list again."))?;
            let mut proposal = intake.proposal(draft, state)?;
            let is_covered =
                batch.approved_by() == Some(By::Yes) || core.lists.covered.contains(&batch.id);
            let by = if is_covered
                && !batch.settings.approval.require_operator
                && proposal.untrusted.is_none()
            {
                // They join the batch, so that its budget holds them too.
                let open = state.still_open(batch).map(|task| Entry {
                    spec: task.spec.clone(),
                    ..Entry::default()
                });
                proposal.entries.splice(..0, open);
                proposal = Proposal {
                    header: batch.header.clone(),
                    amends: Some(batch.id),
                    ..proposal
                };
                By::Yes
            } else {
                let Header {
                    source, listing, ..
                } = batch.header.clone();
                proposal.header = Header {
                    source,
                    listing,
                    sequel: true,
                    ..proposal.header
                };
                proposal.header.warnings.insert(
                    0,
                    format!(
                        "These were added to or changed in {} during the run.",
                        text.name
                    ),
                );
                proposal.budget = batch.raise.usd;
                By::Coordinator
            };
            core.lists
                .offered
                .retain(|offered| !added.contains(offered));
            core.propose(&site, by, proposal).map(drop)
        })
    }
}
