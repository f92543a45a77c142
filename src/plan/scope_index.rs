//! Finds the tasks whose scopes may overlap a task's, without comparing it with all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::id::TaskKey;
use super::task::Task;

/// Tasks by the stems of their patterns. Two patterns overlap only if one stem begins with the other.
#[derive(Debug, Clone, Default)]
pub struct ScopeIndex {
    by_stem: BTreeMap<String, BTreeSet<TaskKey>>,
}

fn stems(task: &Task) -> impl Iterator<Item = &str> {
    task.scope.stems().chain(task.contended.stems())
}

impl ScopeIndex {
    pub fn insert(&mut self, task: &Task) {
        for stem in stems(task) {
            self.by_stem
                .entry(stem.to_owned())
                .or_default()
                .insert(task.key);
        }
    }

    /// Its scope may have grown since it was inserted, but not shrunk.
    pub fn remove(&mut self, task: &Task) {
        for stem in stems(task) {
            if let Some(tasks) = self.by_stem.get_mut(stem) {
                tasks.remove(&task.key);
                if tasks.is_empty() {
                    self.by_stem.remove(stem);
                }
            }
        }
    }

    /// Groups that hold every task which overlaps this one, and perhaps others.
    pub fn near<'a>(&'a self, task: &'a Task) -> impl Iterator<Item = &'a BTreeSet<TaskKey>> {
        stems(task).flat_map(|stem| {
            let folder_ends = stem.rmatch_indices('/').map(|(at, _)| at + 1);
            let same_or_above = folder_ends
                .chain([0])
                .filter_map(|end| self.by_stem.get(&stem[..end]));
            let below = self
                .by_stem
                .range::<str, _>((Bound::Excluded(stem), Bound::Unbounded))
                .take_while(move |(other, _)| other.starts_with(stem))
                .map(|(_, tasks)| tasks);
            same_or_above.chain(below)
        })
    }
}
