//! What the rules and views take for granted. State that was read from disk is checked against it before any use.

use super::batch::{Ask, Request};
use super::id::TaskKey;
use super::state::State;
use super::task::Task;

impl State {
    /// Whether all that is looked up by key exists, and every counter can go on counting.
    pub fn is_sound(&self) -> bool {
        let countable = |count: u64| count <= u64::MAX / 2;
        let known = |key: &TaskKey| self.tasks.contains_key(key);
        let task = |(key, task): (&TaskKey, &Task)| {
            *key == task.key
                && *key <= self.last_task
                && self.batches.contains_key(&task.batch)
                && countable(task.turn)
        };
        let request = |request: &Request| match request.ask {
            Ask::Batch(batch) if !self.batches.contains_key(&batch) => false,
            _ => request.task.iter().all(known),
        };
        let counters = [
            self.last_task.0,
            self.last_batch.0,
            self.last_call.0,
            self.requests_made,
        ];
        self.tasks.iter().all(task)
            && self
                .batches
                .iter()
                .all(|(id, batch)| *id == batch.id && *id <= self.last_batch)
            && self
                .open
                .iter()
                .chain(&self.queue)
                .chain(&self.stacked)
                .chain(&self.active)
                .all(known)
            && self.requests.iter().all(request)
            && counters
                .into_iter()
                .chain(self.ledger.history.values().map(|(tasks, _)| *tasks))
                .all(countable)
    }
}
