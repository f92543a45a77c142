//! Edits to a list while its batch runs. The list is read again before each task starts and after each one ends.
//!
//! A task that has begun is left alone. One that is new or changed starts only from a card, or under `--yes`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::{scopes, start_proposal};
use crate::context::BatchContext;
use crate::engine::EngineHandle;
use crate::engine::commands::submit;
use crate::engine::services::coordinator::ThreadContext;
use crate::error::{Error, Result};
use crate::intake::Intake;
use crate::intake::list::{self, wording};
use crate::plan::batch::{Batch, By, Header, Listing};
use crate::plan::decide::{Input, Topic};
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::list_edits::{ListContents, ListEdits, Listed};
use crate::plan::state::State;
use crate::store::plan_text::PlanText;
use crate::tasklist::Status;

/// An editor that is halfway through saving has finished by then.
const SETTLE: Duration = Duration::from_millis(100);

/// What has been read of lists. One list is read at a time.
#[derive(Default)]
pub struct ListMemory {
    readings: BTreeMap<BatchId, Arc<Reading>>,
    /// Ids and wordings that are being proposed, or that could not be.
    offered: BTreeSet<(String, String)>,
}

struct Reading {
    text: PlanText,
    /// The branch that the checkout was on at the first reading.
    head: Option<String>,
    contents: ListContents,
    /// Those of the ids given to `--only` that the list still has.
    only: Vec<String>,
}

/// A running batch and its list.
struct ListedBatch {
    engine: EngineHandle,
    context: BatchContext,
    batch: Batch,
    listing: Listing,
}

impl Reading {
    fn new(
        text: PlanText,
        head: Option<String>,
        header: &Header,
        listing: &Listing,
    ) -> Result<Self> {
        let list = list::read(&text)?;
        let only: Vec<_> = listing
            .only
            .iter()
            .filter(|id| list.has(id))
            .cloned()
            .collect();
        let mut taken = BTreeSet::new();
        if !only.is_empty() || listing.only.is_empty() {
            let selected = list.select(&only, |_| header.again)?.entries;
            taken.extend(selected.into_iter().map(|entry| entry.packet.id));
        }

        let mut contents = ListContents::default();
        for entry in &list.entries {
            let id = &entry.packet.id;
            if taken.contains(id) {
                contents.open.insert(
                    id.clone(),
                    Listed {
                        hash: entry.packet.hash(),
                        wording: wording(entry),
                    },
                );
            }
            if entry.status == Status::Done {
                contents.ticked.insert(id.clone());
            }
        }
        Ok(Self {
            text,
            head,
            contents,
            only,
        })
    }
}

/// `starting` is the task whose first worker waits for this.
pub async fn sync_list(engine: EngineHandle, id: BatchId, starting: Option<TaskKey>) {
    let batch = engine.read(move |state| {
        state
            .batches
            .get(&id)
            .filter(|batch| batch.is_live())
            .cloned()
    });
    if let Some(batch) = batch.await
        && let Some(listing) = batch.header.listing.clone()
        && let Some(context) = engine.context_of(id).await
    {
        let listed = ListedBatch {
            engine,
            context,
            batch,
            listing,
        };
        // Every worker's job would otherwise hold room for it.
        Box::pin(listed.sync(starting)).await;
    }
}

impl ListedBatch {
    async fn sync(self, starting: Option<TaskKey>) {
        let engine = self.engine.clone();
        let mut memory = engine.lists.lock().await;
        let mut looked = self.look(&mut memory, starting).await;
        if !looked
            .as_ref()
            .is_ok_and(|(_, edits)| edits.withdrawn.is_empty() && edits.added.is_empty())
        {
            tokio::time::sleep(SETTLE).await;
            looked = self.look(&mut memory, starting).await;
            if self.is_on_another_branch(&memory).await {
                return;
            }
        }

        let warning = looked
            .as_ref()
            .err()
            .map(|error| format!("Edits to the list are not followed: {}", error.full()));
        engine.report(Input::Warning(
            Topic::ListEdits,
            warning.map(|words| self.context.secrets.redact_values(&words)),
        ));
        let Ok((reading, ListEdits { withdrawn, added })) = looked else {
            return;
        };
        if !withdrawn.is_empty() {
            engine
                .record(vec![Input::Unlist(withdrawn, starting)])
                .await;
        }
        if !added.is_empty() && !engine.stopping.is_cancelled() {
            memory.offered.extend(added.iter().cloned());
            start_proposal(&engine, self.add_and_report(reading, added)).await;
        }
    }

    async fn look(
        &self,
        memory: &mut ListMemory,
        starting: Option<TaskKey>,
    ) -> Result<(Arc<Reading>, ListEdits)> {
        let repo = &self.context.repo;
        let read = || PlanText::read(&self.listing.path, &repo.checkout.join(&self.listing.path));
        let mut text = self.engine.landings.between_landings(read).await?;
        // The batch keeps to the tag that it began with, which its listing names.
        text.current_tag = None;

        let id = self.batch.id;
        let reading = match memory.readings.get(&id) {
            Some(last) if last.text == text => last.clone(),
            last => {
                let head = match last {
                    Some(last) => last.head.clone(),
                    None => repo.head().await,
                };
                Arc::new(Reading::new(text, head, &self.batch.header, &self.listing)?)
            }
        };
        memory.readings.insert(id, reading.clone());

        let shared = reading.clone();
        let mut edits = self
            .engine
            .read(move |state| state.list_edits(id, &shared.contents, starting))
            .await;
        edits.added.retain(|added| !memory.offered.contains(added));
        Ok((reading, edits))
    }

    /// Another branch's copy of the list says nothing of this batch.
    async fn is_on_another_branch(&self, memory: &ListMemory) -> bool {
        let head = self.context.repo.head().await;
        let reading = memory.readings.get(&self.batch.id);
        head.as_ref() != Some(&self.batch.header.branch)
            && reading.is_some_and(|reading| reading.head != head)
    }

    async fn add_and_report(self, reading: Arc<Reading>, added: BTreeSet<(String, String)>) {
        let result = self.add(&reading, &added).await;
        let warning = result.err().map(|error| {
            format!(
                "What was added to the list is not started: {}",
                error.full()
            )
        });
        let warning = warning.map(|words| self.context.secrets.redact_values(&words));
        self.engine
            .report(Input::Warning(Topic::ListAdditions, warning));
    }

    async fn add(&self, reading: &Reading, added: &BTreeSet<(String, String)>) -> Result<()> {
        let Self {
            engine,
            context,
            batch,
            ..
        } = self;
        let mut intake = Intake::open(
            &context.repo,
            context.config.clone(),
            Some(&batch.header.branch),
            None,
        )
        .await?;
        let ids: BTreeSet<_> = added.iter().map(|(id, _)| id).collect();
        let mut draft = list::draft(&mut intake, &reading.text, &reading.only, false)?
            .with_only(|packet| ids.contains(&packet.id));
        intake
            .read_history(&mut draft, &engine.read(State::clone).await)
            .await?;
        let thread = ThreadContext {
            branch: intake.header.branch.clone(),
            context: context.clone(),
            budget: batch.raise.usd,
            by: By::Coordinator,
        };
        scopes::fill_in(engine, &thread, &intake, &mut draft).await?;
        let proposal = intake.proposal(draft, &engine.read(State::clone).await)?;
        let proposal = submit::with_missed_files(engine, context, proposal).await;

        let id = batch.id;
        let list = reading.text.name.clone();
        let was_resumed_with_yes = engine.look(move |owner| owner.lists().is_covered(id)).await;
        let input = move |state: &State| {
            let batch = state.batches.get(&id).filter(|batch| batch.is_live());
            let batch = batch
                .ok_or_else(|| Error::new("its batch has stopped").hint("Run the list again."))?;
            Ok(state.list_addition(batch, proposal, &list, was_resumed_with_yes))
        };
        // No reading may come between the two, or it would offer these again.
        let mut memory = engine.lists.lock().await;
        engine.decide_with(Some(context), input, |_, _| ()).await?;
        memory.offered.retain(|offered| !added.contains(offered));
        Ok(())
    }
}
