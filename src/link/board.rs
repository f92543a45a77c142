//! A client's copy of the plan, kept current by updates.

use std::collections::BTreeMap;

use super::frame::{Summary, Update};
use crate::plan::id::TaskKey;
use crate::plan::view::TaskView;

#[derive(Debug, Clone, Default)]
pub struct Board {
    pub summary: Summary,
    /// The plan's tasks, in order.
    pub order: Vec<TaskKey>,
    /// Every task that this client has seen, those that have left the plan since included.
    pub tasks: BTreeMap<TaskKey, TaskView>,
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

    pub fn plan(&self) -> impl Iterator<Item = &TaskView> {
        self.order.iter().filter_map(|key| self.tasks.get(key))
    }
}
