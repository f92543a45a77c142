//! Which tasks, batches and charges belong to one command, in an engine that others may use too.

use std::collections::BTreeSet;

use crate::error::Result;
use crate::plan::batch::{Listing, Source};
use crate::plan::event::Event;
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::money::Usage;
use crate::plan::outcome::Payer;
use crate::store::journal::{self, Cursor};
use crate::store::layout::Layout;

pub struct OwnWork {
    /// The coordinator's turns belong to this command.
    pub converses: bool,
    /// The task lists whose later batches belong to this command.
    pub lists: Vec<Listing>,
    /// The batches whose cards are this command's to show.
    pub batches: BTreeSet<BatchId>,
    /// Its tasks, as they came.
    pub in_order: Vec<TaskKey>,
    tasks: BTreeSet<TaskKey>,
    /// The journal as far as it has been read for new batches and charges.
    cursor: Cursor,
    /// Everybody's, as a task may turn out to be this command's only later.
    charges: Vec<(Option<TaskKey>, Usage)>,
}

impl OwnWork {
    pub fn from_now_on(layout: &Layout) -> Result<Self> {
        Ok(Self {
            converses: false,
            lists: Vec::new(),
            batches: BTreeSet::new(),
            in_order: Vec::new(),
            tasks: BTreeSet::new(),
            cursor: journal::end(layout)?,
            charges: Vec::new(),
        })
    }

    pub fn has(&self, task: TaskKey) -> bool {
        self.tasks.contains(&task)
    }

    /// False if it has the task already.
    pub fn add(&mut self, task: TaskKey) -> bool {
        let is_new = self.tasks.insert(task);
        if is_new {
            self.in_order.push(task);
        }
        is_new
    }

    /// Takes in the journal's new lines. Gives the tasks that they propose in batches of this command's.
    /// `branch` is that of its thread.
    pub fn read_journal(&mut self, layout: &Layout, branch: &str) -> Result<Vec<TaskKey>> {
        let mut proposed = Vec::new();
        journal::read(layout, &mut self.cursor, |line| {
            for event in line.events {
                match event {
                    Event::Charged {
                        payer:
                            Payer {
                                branch: Some(other),
                                ..
                            },
                        ..
                    } if other != branch => {}
                    Event::Charged { payer, usage, .. } => self.charges.push((payer.task, usage)),
                    Event::Proposed {
                        batch,
                        header,
                        tasks,
                    } => {
                        let of_thread = header.branch == branch
                            && (header.source == Source::Coordinator || header.sequel);
                        let of_lists = header
                            .listing
                            .is_some_and(|listing| self.lists.contains(&listing));
                        if self.converses && of_thread || of_lists {
                            self.batches.insert(batch);
                            proposed.extend(tasks);
                        }
                    }
                    Event::Amended { batch, tasks, .. } if self.batches.contains(&batch) => {
                        proposed.extend(tasks)
                    }
                    _ => {}
                }
            }
            Some(())
        })?;
        Ok(proposed)
    }

    /// What was charged for its tasks, and for the coordinator if that took part.
    pub fn usage(&self) -> Usage {
        let is_own = |payer: Option<TaskKey>| payer.map_or(self.converses, |task| self.has(task));
        let own = self.charges.iter().filter(|(payer, _)| is_own(*payer));
        own.map(|(_, usage)| *usage).sum()
    }
}
