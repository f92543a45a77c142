//! A client's copy of the plan, kept current by updates.

use std::collections::BTreeMap;

use super::frame::{Summary, Update};
use crate::plan::id::TaskKey;
use crate::plan::view::TaskView;

#[cfg(test)]
thread_local! {
    /// How many tasks this thread has read from boards.
    pub static TASKS_READ: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

#[derive(Debug, Clone, Default)]
pub struct Board {
    pub summary: Summary,
    /// The plan's tasks, in order.
    pub order: Vec<TaskKey>,
    /// Every task that this client has seen, those that have left the plan since included.
    tasks: BTreeMap<TaskKey, TaskView>,
}

impl Board {
    /// Takes the plan's part of an update. Panes and the thread are left in it.
    pub fn absorb(&mut self, update: &mut Update) {
        if let Some(summary) = update.summary.take() {
            self.summary = summary;
        }
        if let Some(order) = update.order.take() {
            self.order = order;
        }
        self.tasks.extend(std::mem::take(&mut update.tasks));
    }

    pub fn task(&self, key: TaskKey) -> Option<&TaskView> {
        #[cfg(test)]
        TASKS_READ.set(TASKS_READ.get() + 1);
        self.tasks.get(&key)
    }

    /// Every task that this client has seen.
    pub fn seen(&self) -> impl Iterator<Item = &TaskView> {
        self.tasks.keys().filter_map(|key| self.task(*key))
    }

    pub fn plan(&self) -> impl Iterator<Item = &TaskView> {
        self.order.iter().filter_map(|key| self.task(*key))
    }
}
