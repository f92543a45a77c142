//! Keeps the engine alive while a supervisor's tasks need it.

use std::collections::BTreeSet;

use crate::link::Client;
use crate::link::frame::{Command, Update};
use crate::plan::batch::By;
use crate::plan::id::TaskKey;
use crate::plan::view::Status;

/// A batch's environment lives only in its engine, which would exit while the batch waits for a person. So this stays
/// attached for as long as any of the tasks is under way or waits for an answer, and no longer.
pub fn keep_environment(client: Client, tasks: Vec<TaskKey>) {
    tokio::spawn(async move {
        let watch = Command::Watch { panes: false };
        if client.call(By::Supervisor, watch).await.is_err() {
            return;
        }
        let mut open = OpenTasks::among(tasks);
        while let Ok(update) = client.next().await {
            open.absorb(&update);
            if open.open.is_empty() {
                return;
            }
        }
    });
}

/// Which of some tasks are under way or wait for an answer, kept current at the cost of each update alone.
struct OpenTasks {
    all: BTreeSet<TaskKey>,
    open: BTreeSet<TaskKey>,
}

impl OpenTasks {
    fn among(tasks: Vec<TaskKey>) -> Self {
        Self {
            all: tasks.into_iter().collect(),
            open: BTreeSet::new(),
        }
    }

    fn absorb(&mut self, update: &Update) {
        for (key, task) in &update.tasks {
            let waits = matches!(
                task.state,
                Status::Proposed | Status::NeedsYou | Status::Waiting
            );
            if self.all.contains(key) && (task.moving || waits) {
                self.open.insert(*key);
            } else {
                self.open.remove(key);
            }
        }
    }
}
