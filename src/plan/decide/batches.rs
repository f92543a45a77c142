//! A batch's life: its card, its approval, its engine's death, and its leaving the plan.

use std::collections::{BTreeMap, BTreeSet};

use super::Step;
use crate::error::{Error, Result};
use crate::plan::batch::{Ask, Batch, By, Source, Untrusted};
use crate::plan::budget::{Level, Unit};
use crate::plan::card::{AMENDS_TASK, DODGES_BUDGET};
use crate::plan::event::Event;
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::money::{Money, Usage};
use crate::plan::settings::BatchSettings;
use crate::plan::state::State;
use crate::plan::task::{Next, Phase, Task};
use crate::text;

/// Tasks of cleared batches that stay in memory, for `show` and `revert`.
const REMEMBERED_TASKS: usize = 200;

impl State {
    /// Why `by` can't approve the batch, if that is so.
    pub(super) fn why_not_start(&self, by: By, batch: BatchId) -> Option<String> {
        let batch = &self.batches[&batch];
        match by {
            By::Key | By::Cli => None,
            _ if batch.settings.approval.require_operator => {
                Some("only an operator may approve".into())
            }
            _ if self.loosens_a_task(batch) => Some(AMENDS_TASK.into()),
            By::Yes | By::Rule if self.dodges_budget(batch) => Some(DODGES_BUDGET.into()),
            By::Yes | By::Rule => None,
            By::Timer => self.why_no_timer(batch),
            By::Supervisor | By::Coordinator => Some("it waits for a person".into()),
        }
    }
}

impl Step<'_> {
    pub(super) fn set_settings(
        &mut self,
        batch: BatchId,
        settings: BatchSettings,
        untrusted: Option<Untrusted>,
        budget: Option<Money>,
    ) {
        self.emit(Event::Supplied {
            batch,
            settings: Box::new(settings),
            untrusted,
        });
        self.set_budget(batch, budget);
    }

    pub(super) fn set_budget(&mut self, batch: BatchId, budget: Option<Money>) {
        if let Some(Money(limit)) = budget {
            self.emit(Event::Raised {
                level: Level::Batch,
                task: None,
                batch: Some(batch),
                unit: Unit::Usd,
                limit,
                configured: None,
            });
        }
    }

    pub(super) fn note_secrets(&mut self, batch: BatchId, values: &[String]) {
        if values.is_empty() {
            return;
        }
        let Batch {
            mut header, tasks, ..
        } = self.state.batches[&batch].clone();
        header.note_secrets(values);
        self.emit(Event::Amended {
            batch,
            header,
            tasks,
        });
    }

    /// Puts the batch on a card under a new id, or starts it if `by` needs no card.
    pub(super) fn present_card(&mut self, by: By, batch: BatchId) {
        let own = &self.state.batches[&batch];
        let was_on_card = own.is_on_card();
        let trusted = own.untrusted.is_none();
        let is_revert = self
            .state
            .still_open(own)
            .all(|task| task.spec.reverts.is_some());
        if !self.state.still_open(own).any(|task| task.batch == batch) {
            self.close_card(batch);
            self.emit(Event::Declined { batch });
            return self.replace_and_clear(batch);
        }
        let at_once = by == By::Yes || trusted && (by == By::Rule || by.is_person() && is_revert);
        if at_once && !was_on_card && self.may_start(by, batch).is_ok() {
            self.start(by, batch);
        } else {
            self.ask_to_start(batch);
        }
    }

    pub(super) fn ask_to_start(&mut self, batch: BatchId) {
        self.close_card(batch);
        let ids: Vec<_> = self
            .state
            .still_open(&self.state.batches[&batch])
            .map(Task::id)
            .collect();
        let text = format!(
            "Start {}: {}.",
            text::count(ids.len(), "task"),
            text::some_of(&ids, 10)
        );
        self.ask(Ask::Batch(batch), None, text);
    }

    fn close_card(&mut self, batch: BatchId) {
        if let Some(card) = self.state.card_of(batch) {
            self.emit(Event::Closed {
                request: card.id.clone(),
            });
        }
    }

    /// The batch has lost a task, so an answer to its card as it was must not count.
    pub(super) fn revise_card(&mut self, batch: BatchId) {
        let own = &self.state.batches[&batch];
        if own.is_on_card() && self.state.still_open(own).any(|task| task.batch == batch) {
            self.ask_to_start(batch);
        } else if own.is_on_card() {
            self.close_card(batch);
            self.emit(Event::Declined { batch });
        }
    }

    pub(super) fn may_start(&self, by: By, batch: BatchId) -> Result<()> {
        let Some(why) = self.state.why_not_start(by, batch) else {
            return Ok(());
        };
        let id = self.state.card_of(batch).map_or("ID", |card| &card.id);

        let error = Error::new(format!(
            "the batch can't be started by {}: {why}",
            by.name()
        ));
        Err(error.hint(format!(
            "A person starts it in the TUI, or with `fanout approve {id}`."
        )))
    }

    pub(super) fn start(&mut self, by: By, batch: BatchId) {
        let is_users =
            by.is_person() || self.state.batches[&batch].header.source != Source::Supervisor;
        if self.state.paused && is_users && self.state.is_idle() {
            self.pause(by, false);
        }
        self.effects.trusted = self.state.batches[&batch]
            .untrusted
            .as_ref()
            .map(|untrusted| untrusted.digest.clone());
        self.record(by, "approve", self.audit_subject(batch));
        self.close_card(batch);
        self.emit(Event::Approved { batch, by });
        for instruction in self.state.batches[&batch].header.instructions.clone() {
            self.remember(instruction);
        }
        let proposed = self.proposed(batch);
        for task in &proposed {
            self.queue(*task, Next::FIRST);
        }
        self.take_places(by, &proposed);
        self.replace_and_clear(batch);
    }

    pub(super) fn remember(&mut self, instruction: String) {
        if !self.state.instructions.contains(&instruction) {
            self.emit(Event::Remembered { instruction });
        }
    }

    pub(super) fn decline(&mut self, by: By, batch: BatchId) {
        self.record(by, "reject", self.audit_subject(batch));
        self.close_card(batch);
        self.emit(Event::Declined { batch });
        let own = &self.state.batches[&batch];
        // They stay on the state branch, from which the next `resume` offers them again.
        if own.header.recalled && own.approved_by().is_none() {
            let unseen = self
                .state
                .still_open(own)
                .filter(|task| task.batch == batch && !task.approved);
            for task in unseen.map(|task| task.key).collect::<Vec<_>>() {
                self.withdraw(task, "Its batch was declined.");
            }
        }
        let repeats: BTreeSet<_> = self
            .earlier_runs(batch)
            .into_iter()
            .map(|(_, newer)| newer)
            .collect();
        for task in self.proposed(batch) {
            self.cancel(task, "Its batch was declined.".into());
            // The earlier run of it, with whatever work it saved, stands again.
            let own = self.task(task);
            if repeats.contains(&task) || self.state.earlier_version(own).is_some() {
                self.emit(Event::Replaced { task });
            }
        }
    }

    fn audit_subject(&self, batch: BatchId) -> String {
        let ids = self
            .state
            .still_open(&self.state.batches[&batch])
            .map(Task::id);
        format!("batch {batch}: {}", text::some_of(ids, 10))
    }

    fn proposed(&self, batch: BatchId) -> Vec<TaskKey> {
        let tasks = self.state.tasks_of(&self.state.batches[&batch]);
        tasks
            .filter(|task| task.batch == batch && task.phase == Phase::Proposed)
            .map(|task| task.key)
            .collect()
    }

    /// Settled runs of this batch's tasks, each with the task that repeats it.
    fn earlier_runs(&self, batch: BatchId) -> Vec<(TaskKey, TaskKey)> {
        let state = &*self.state;
        let name = |task: &Task| {
            (
                task.id().to_owned(),
                task.spec.hash.clone(),
                state.branch_of(task),
            )
        };
        let own: BTreeMap<_, _> = state
            .tasks_of(&state.batches[&batch])
            .map(|task| (name(task), task.key))
            .collect();
        let settled = state
            .tasks
            .values()
            .filter(|task| task.phase.is_settled() && !task.replaced);
        settled
            .filter_map(|task| Some((task.key, *own.get(&name(task))?)))
            .filter(|(old, new)| old < new)
            .collect()
    }

    /// The batch takes the place of its tasks' earlier runs, and of the batches that are over.
    fn replace_and_clear(&mut self, batch: BatchId) {
        for (task, _) in self.earlier_runs(batch) {
            if let Some(request) = self.state.request_of(task) {
                self.emit(Event::Closed {
                    request: request.id.clone(),
                });
            }
            self.emit(Event::Replaced { task });
        }
        self.clear_other_batches(batch);
    }

    fn clear_other_batches(&mut self, batch: BatchId) {
        let state = &*self.state;
        let header = &state.batches[&batch].header;
        // What is recalled, or follows from work that is under way, is no new beginning.
        if header.recalled || header.sequel || header.mends_branch || header.amends_task {
            return;
        }

        let untold = state.unnoted().filter(|task| task.approved);
        let awaited = state.open_tasks().flat_map(|task| state.dependencies(task));
        let awaited = awaited.filter(|need| !need.phase.is_success());
        let in_use: BTreeSet<_> = untold.chain(awaited).map(|task| task.key).collect();
        let over = |other: &&Batch| {
            let mut own = state.tasks_of(other).filter(|task| task.batch == other.id);
            other.id != batch
                && !other.is_cleared()
                && !other.is_on_card()
                && own.all(|task| task.phase.is_settled() && !in_use.contains(&task.key))
        };
        for batch in state
            .batches
            .values()
            .filter(over)
            .map(|other| other.id)
            .collect::<Vec<_>>()
        {
            self.emit(Event::Cleared { batch });
        }
        self.forget_old_batches();
    }

    /// Drops the oldest cleared batches that nothing refers to, so that state stays small.
    fn forget_old_batches(&mut self) {
        let state = &*self.state;
        let listed = state
            .batches
            .values()
            .filter(|batch| !batch.is_cleared())
            .flat_map(|batch| &batch.tasks);
        let needed = state
            .tasks
            .values()
            .filter(|task| !task.phase.is_success() && !task.replaced)
            .flat_map(|task| &task.needs);
        let asked = state.requests.iter().flat_map(|request| &request.task);
        let paying = state
            .reservations
            .values()
            .flat_map(|call| &call.payer.task);
        let unlanded = state
            .tasks
            .values()
            .filter(|task| task.work.is_some() && !task.phase.is_success())
            .map(|task| &task.key);
        let kept = listed
            .chain(needed)
            .chain(asked)
            .chain(paying)
            .chain(unlanded)
            .chain(&state.open);
        let mut kept: BTreeSet<_> = kept
            .filter_map(|key| Some(state.tasks.get(key)?.batch))
            .collect();
        kept.extend(state.pushes.values().map(|push| push.batch));
        let mut remembered = 0;
        let old = state
            .batches
            .values()
            .rev()
            .filter(|batch| batch.is_cleared())
            .filter(|batch| {
                let was_full = remembered >= REMEMBERED_TASKS;
                remembered += batch.tasks.len().max(1);
                was_full && !kept.contains(&batch.id)
            });
        for batch in old.map(|batch| batch.id).collect::<Vec<_>>() {
            self.emit(Event::Forgotten { batch });
        }
    }

    pub(super) fn stop_clock(&mut self, request: &str) {
        if let Ok(Ask::Batch(batch)) = self
            .state
            .request(request)
            .map(|request| request.ask.clone())
            && !self.state.batches[&batch].clock_stopped
        {
            self.emit(Event::ClockStopped { batch });
        }
    }

    pub(super) fn pause(&mut self, by: By, paused: bool) {
        if self.state.paused != paused {
            self.record(by, if paused { "pause" } else { "resume" }, "all work");
            self.emit(Event::Paused { paused });
        }
    }

    pub(super) fn halt(&mut self) {
        if self.state.batches.values().any(|batch| batch.has_context) {
            self.emit(Event::Restarted);
        }
    }

    pub(super) fn restart(&mut self) {
        self.halt();
        self.close_turn_requests(None);
        if self.state.paused {
            self.emit(Event::Paused { paused: false });
        }
        // The provider may have billed a call that was in flight, so it counts at its worst.
        for (call, open) in self.state.reservations.clone() {
            self.emit(Event::Charged {
                call: Some(call),
                payer: open.payer,
                usage: Usage {
                    estimated: true,
                    ..open.worst
                },
            });
        }
        let ticking = self
            .state
            .batches
            .values()
            .filter(|batch| batch.is_on_card() && !batch.clock_stopped);
        for batch in ticking.map(|batch| batch.id).collect::<Vec<_>>() {
            self.emit(Event::ClockStopped { batch });
        }
        for task in self.state.open.clone() {
            match self.task(task).phase {
                Phase::Working => self.queue(task, Next::Interrupted),
                Phase::Checking | Phase::Landing => self.queue(task, Next::Check),
                _ => {}
            }
        }
    }
}
