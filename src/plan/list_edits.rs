//! What the edits to a task list mean for its running batch.

use std::collections::{BTreeMap, BTreeSet};

use super::batch::{Batch, By, Header};
use super::decide::{Edited, Entry, Input, Proposal};
use super::id::{BatchId, TaskKey};
use super::state::State;
use super::task::Task;

/// A list as it stands now.
#[derive(Debug, Default)]
pub struct ListContents {
    /// What a run would take, by id.
    pub open: BTreeMap<String, Listed>,
    pub ticked: BTreeSet<String>,
}

#[derive(Debug)]
pub struct Listed {
    pub hash: String,
    pub wording: String,
}

#[derive(Debug, Default)]
pub struct ListEdits {
    pub withdrawn: Vec<(TaskKey, Edited)>,
    /// Ids and wordings.
    pub added: BTreeSet<(String, String)>,
}

impl State {
    /// `starting` is the task whose first worker is about to start.
    pub fn list_edits(
        &self,
        batch: BatchId,
        list: &ListContents,
        starting: Option<TaskKey>,
    ) -> ListEdits {
        let mut edits = ListEdits::default();
        let Some(batch) = self.batches.get(&batch) else {
            return edits;
        };
        let mut known = BTreeSet::new();
        let mut renumbered = BTreeSet::new();

        for task in self
            .tasks
            .values()
            .filter(|task| self.is_from_list_of(batch, task))
        {
            let listed = list.open.get(task.id());
            let has_same_wording =
                listed.is_some_and(|listed| task.spec.wording.as_ref() == Some(&listed.wording));
            let is_same_task = listed.is_some_and(|listed| listed.hash == task.spec.hash);
            let is_untouched = task.approved && task.is_untouched(starting == Some(task.key));

            if is_untouched
                && !has_same_wording
                && task.batch == batch.id
                && task.spec.wording.is_some()
            {
                let edited = match listed {
                    Some(_) => Edited::Changed,
                    None if list.ticked.contains(task.id()) => Edited::Ticked,
                    None => Edited::Removed,
                };
                edits.withdrawn.push((task.key, edited));
                continue;
            }
            // A new wording of a task that has begun waits for the old one to end.
            if has_same_wording
                || is_same_task && task.phase.is_success()
                || !task.phase.is_settled()
            {
                known.insert(task.id());
            }
            if !is_same_task && !task.attempts.is_empty() {
                renumbered.insert(&task.spec.hash);
            }
        }

        for (id, listed) in &list.open {
            if !known.contains(id.as_str()) && !renumbered.contains(&listed.hash) {
                edits.added.insert((id.clone(), listed.wording.clone()));
            }
        }
        edits
    }

    fn is_from_list_of(&self, batch: &Batch, task: &Task) -> bool {
        // What was left out on a card stays out. What the list itself withdrew may come back.
        if task.replaced && task.approved {
            return false;
        }
        let header = &self.batch_of(task).header;
        let is_same_list = match (&header.listing, &batch.header.listing) {
            (Some(own), Some(other)) => own.path == other.path,
            _ => false,
        };
        task.batch == batch.id || is_same_list && header.branch == batch.header.branch
    }

    /// How tasks that were added to `list` during the batch's run are proposed. Only `--yes` spares them a card.
    pub fn list_addition(
        &self,
        batch: &Batch,
        mut added: Proposal,
        list: &str,
        was_resumed_with_yes: bool,
    ) -> Input {
        let is_covered = batch.approved_by() == Some(By::Yes) || was_resumed_with_yes;
        if is_covered && !batch.settings.approval.require_operator && added.untrusted.is_none() {
            // They join the batch, so that its budget holds them too.
            let open = self.still_open(batch).map(|task| Entry {
                spec: task.spec.clone(),
                ..Entry::default()
            });
            added.entries.splice(..0, open);
            added.header = batch.header.clone();
            added.amends = Some(batch.id);
            return Input::Propose(By::Yes, Box::new(added));
        }

        let Header {
            source, listing, ..
        } = batch.header.clone();
        added.header = Header {
            source,
            listing,
            sequel: true,
            ..added.header
        };
        added.header.warnings.insert(
            0,
            format!("These were added to or changed in {list} during the run."),
        );
        added.budget = batch.raise.usd;
        Input::Propose(By::Coordinator, Box::new(added))
    }
}
