//! Which waiting tasks are worth a look, so that the cost of an event does not grow with the plan.
//!
//! A task that can't start is filed under what holds it up, and is looked at again only when that changes. All of
//! this follows from the state, and is made anew after any event that is about a whole batch. The simulation checks
//! that the rules decide the same with it and without it.

use std::collections::{BTreeMap, BTreeSet};

use super::batch::Ask;
use super::event::Event;
use super::id::{BatchId, TaskKey};
use super::scope_index::ScopeIndex;
use super::state::State;
use super::task::{Phase, Task};

#[derive(Debug, Clone, Default)]
pub struct WaitingIndex {
    unexamined: BTreeSet<TaskKey>,
    without_slot: BTreeMap<BatchId, BTreeSet<TaskKey>>,
    /// For a task, those that wait for its scope.
    behind: BTreeMap<TaskKey, Vec<TaskKey>>,
    /// For a task, those that can't begin until it has landed.
    dependants: BTreeMap<TaskKey, Vec<TaskKey>>,
    /// The queued tasks of live batches, but for those that stand aside.
    queued: ScopeIndex,
    /// Queued tasks that wait for a later one. They hold up nobody, or that one could be behind them for ever.
    aside: BTreeSet<TaskKey>,
    running: ScopeIndex,
}

impl WaitingIndex {
    pub fn of(state: &State) -> Self {
        let mut index = Self::default();
        for task in state.open_tasks() {
            index.file(state, task);
        }
        for task in state
            .tasks
            .values()
            .filter(|task| task.minds_order() && !task.replaced)
        {
            for need in state.dependencies(task) {
                index.dependants.entry(need.key).or_default().push(task.key);
            }
        }
        index
    }

    /// Whether an index can follow this event, or must be made anew.
    pub fn can_follow(event: &Event) -> bool {
        match event {
            Event::Asked { request } => !matches!(request.ask, Ask::Batch(_)),
            Event::Restarted
            | Event::Paused { .. }
            | Event::Added { .. }
            | Event::Adopted { .. }
            | Event::Revised { .. }
            | Event::Replaced { .. }
            | Event::Supplied { .. }
            | Event::Approved { .. }
            | Event::Declined { .. }
            | Event::Forgotten { .. } => false,
            _ => true,
        }
    }

    /// Follows an event that has just been applied to `task`.
    pub fn on_event(&mut self, state: &State, task: &Task, event: &Event) {
        match event {
            Event::Moved { phase, .. } => {
                self.file(state, task);
                // On its way through work and checks, it holds up the same tasks as before.
                if !phase.is_running() {
                    self.unexamined
                        .extend(self.behind.remove(&task.key).unwrap_or_default());
                    self.look_at_dependants(task.key);
                }
            }
            Event::Widened { .. } | Event::Contended { .. } => self.file(state, task),
            // A worker that asks for a permission can't come further by itself.
            Event::Asked { .. } | Event::Closed { .. } => self.look_at_dependants(task.key),
            _ => {}
        }
    }

    fn file(&mut self, state: &State, task: &Task) {
        self.queued.remove(task);
        self.running.remove(task);
        self.aside.remove(&task.key);
        let is_live = state.batch_of(task).is_live();
        match &task.phase {
            Phase::Queued(_) if is_live => {
                self.queued.insert(task);
                self.unexamined.insert(task.key);
            }
            Phase::Blocked { .. } if is_live => {
                self.unexamined.insert(task.key);
            }
            phase if phase.is_running() => self.running.insert(task),
            _ => {}
        }
    }

    fn look_at_dependants(&mut self, task: TaskKey) {
        self.unexamined
            .extend(self.dependants.get(&task).into_iter().flatten());
    }

    /// Takes out the first task, in plan order, for which something has changed. It may have stopped waiting.
    pub fn next(&mut self, has_slot: impl Fn(BatchId) -> bool) -> Option<TaskKey> {
        let with_slot = self
            .without_slot
            .iter_mut()
            .filter(|(batch, _)| has_slot(**batch));
        let lists = with_slot
            .map(|(_, tasks)| tasks)
            .chain([&mut self.unexamined]);
        lists
            .filter(|tasks| !tasks.is_empty())
            .min_by_key(|tasks| tasks.first().copied())?
            .pop_first()
    }

    /// Takes a queued task out of the order of scopes while it waits for a later one, and puts it back afterwards.
    pub fn keep_order(&mut self, state: &State, task: &Task) {
        let is_later = |need: &Task| {
            !need.phase.is_success() && (need.key > task.key || self.aside.contains(&need.key))
        };
        let stands_aside = task.minds_order() && state.dependencies(task).any(is_later);
        if stands_aside && self.aside.insert(task.key) {
            self.queued.remove(task);
            self.unexamined
                .extend(self.behind.remove(&task.key).unwrap_or_default());
            self.look_at_dependants(task.key);
        } else if !stands_aside && self.aside.remove(&task.key) {
            self.queued.insert(task);
            self.look_at_dependants(task.key);
        }
    }

    pub fn wait_for_slot(&mut self, task: &Task) {
        self.without_slot
            .entry(task.batch)
            .or_default()
            .insert(task.key);
    }

    pub fn wait_behind(&mut self, task: TaskKey, holder: TaskKey) {
        self.behind.entry(holder).or_default().push(task);
    }

    /// A task whose turn on part of this one's scope comes first: one for the same branch that is queued before it,
    /// or is running.
    pub fn scope_holder(&self, state: &State, task: &Task) -> Option<TaskKey> {
        // The nearest earlier one, so that each task that ends wakes one follower and not all of them.
        let earlier = self
            .queued
            .near(task)
            .flat_map(|keys| keys.range(..task.key).rev());
        let running = self.running.near(task).flatten();
        let contends = |other: &Task| {
            state.branch_of(other) == state.branch_of(task) && other.contends_with(task)
        };
        earlier
            .chain(running)
            .copied()
            .find(|other| contends(&state.tasks[other]))
    }
}
