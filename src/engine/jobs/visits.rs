//! People in the worktrees of running workers.
//!
//! If the worker ends first, its worktree waits for the person, so that no other task gets what they go on to write.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use crate::engine::lock;
use crate::engine::server::LiveFeed;
use crate::plan::id::{Oid, TaskKey};
use crate::workspace::{Workspace, Worktree};

/// A worktree that a person may write to.
pub struct HandEdit {
    pub workspace: Workspace,
    pub worktree: Worktree,
    /// What it held when it was last saved.
    pub saved: Oid,
}

/// Each person in a worker's worktree holds one. It gets the worktree when the worker ends.
#[derive(Default)]
pub struct LiveEdit(Mutex<Option<HandEdit>>);

/// The running turns whose worktrees a person has opened, even if that person has left again.
#[derive(Default)]
pub struct LiveEdits(Mutex<BTreeMap<TaskKey, Weak<LiveEdit>>>);

impl LiveEdit {
    /// The worktree, if its worker has ended and this was the last person in it.
    pub fn leave(self: Arc<Self>) -> Option<HandEdit> {
        lock(&Arc::into_inner(self)?.0).take()
    }
}

impl LiveEdits {
    /// `None` if the task's worker is not running.
    pub fn enter(&self, task: TaskKey, feed: &LiveFeed) -> Option<(PathBuf, Arc<LiveEdit>)> {
        // A job takes its worktree off the feed before it looks here, so it can't miss this person.
        let mut edits = lock(&self.0);
        let path = feed.worktree(task)?;
        let edit = edits.get(&task).and_then(Weak::upgrade).unwrap_or_default();
        edits.insert(task, Arc::downgrade(&edit));
        Some((path, edit))
    }

    /// Gives up the worktree of a turn whose result is on record. `work` is what it saved, if anything.
    pub(super) fn release(
        &self,
        task: TaskKey,
        workspace: &Workspace,
        worktree: Worktree,
        work: Option<Oid>,
    ) {
        let Some(visitors) = lock(&self.0).remove(&task) else {
            return worktree.release();
        };
        let mut worktree = worktree.for_a_person();
        worktree.unmark();
        if let Some(edit) = visitors.upgrade() {
            let saved = work.unwrap_or_else(|| worktree.base.clone());
            *lock(&edit.0) = Some(HandEdit {
                workspace: workspace.clone(),
                worktree,
                saved,
            });
        }
    }
}
