//! The landing queue as a stack, and the jobs that should be running.
//!
//! Each slice is built on the one ahead of it. Only a slice that stands on the branch's tip is blamed or landed.

use std::collections::BTreeMap;

use super::batch::Ask;
use super::id::{Oid, TaskKey};
use super::outcome::Verdict;
use super::slice::Stage;
use super::state::State;
use super::task::{Phase, Task};

/// What one task needs done now. A job names its inputs, so one that is no longer listed is stale.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Job {
    Work {
        turn: u64,
    },
    /// `grounded` says that `parent` is taken for the branch's tip, which the job must confirm.
    Build {
        work: Oid,
        parent: Oid,
        grounded: bool,
    },
    Check {
        commit: Oid,
    },
    Confirm {
        commit: Oid,
    },
    Review {
        work: Oid,
    },
    Land {
        commit: Oid,
    },
    /// Waits until the user's checkout is out of the way.
    Await,
}

impl Job {
    /// Whether a build's parent is the tip may change while it runs, and its result is good either way.
    pub fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Build { work, parent, .. }, Self::Build { work: same, parent: on, .. }) => {
                (work, parent) == (same, on)
            }
            _ => self == other,
        }
    }
}

pub struct Place<'a> {
    pub task: &'a Task,
    /// `None` while a slice ahead of it is unbuilt or red.
    pub parent: Option<&'a Oid>,
    pub grounded: bool,
    /// Its candidate, if that was built on `parent`.
    pub stage: Option<&'a Stage>,
}

impl State {
    pub fn stack(&self) -> Vec<Place<'_>> {
        let mut heads = BTreeMap::new();
        let mut places = Vec::new();
        for task in self.queue.iter().map(|key| &self.tasks[key]) {
            let batch = self.batch_of(task);
            if !batch.is_live() && task.phase != Phase::Landing {
                continue;
            }
            let tip = self.tips.get(&batch.header.branch);
            let head = heads.entry(&batch.header.branch).or_insert(tip);
            let parent = *head;
            let stage = task.candidate.as_ref().filter(|it| Some(&it.parent) == parent).map(|it| &it.stage);
            match stage {
                // It will leave the queue, so nothing is built on it.
                _ if self.stop_for_person(task).is_some() => {}
                Some(Stage::Faulty(_)) => {}
                Some(Stage::Built(commit) | Stage::Green(commit)) => *head = Some(commit),
                Some(Stage::Suspect(..)) | None => *head = None,
            }
            places.push(Place { task, parent, grounded: parent == tip, stage });
        }
        places
    }

    /// What a person must be asked before this work may land, however its checks turn out.
    pub fn stop_for_person(&self, task: &Task) -> Option<Ask> {
        if task.released || task.spec.reverts.is_some() {
            None
        } else if self.checks(task).is_empty() {
            Some(Ask::Unchecked)
        } else if task.review.as_ref().is_some_and(|review| review.verdict != Verdict::Approve) {
            Some(Ask::Review)
        } else {
            self.batch_of(task).terms.hold.then_some(Ask::Hold)
        }
    }

    pub fn is_landing_on(&self, branch: &str) -> bool {
        let mut queue = self.queue.iter().map(|key| &self.tasks[key]);
        queue.any(|task| task.phase == Phase::Landing && self.batch_of(task).header.branch == branch)
    }

    pub fn wanted(&self) -> BTreeMap<TaskKey, Job> {
        let mut jobs = BTreeMap::new();
        for task in self.open_tasks() {
            let job = match (&task.phase, task.candidate.as_ref().and_then(|candidate| candidate.commit())) {
                (Phase::Working, _) => Job::Work { turn: task.turn },
                (Phase::Obstructed { .. }, _) => Job::Await,
                (Phase::Landing, Some(commit)) => Job::Land { commit: commit.clone() },
                _ => continue,
            };
            if self.batch_of(task).is_live() {
                jobs.insert(task.key, job);
            }
        }
        let mut unchecked = 0;
        for Place { task, parent, grounded, stage } in self.stack() {
            let Some(work) = task.work.as_ref().filter(|_| task.phase == Phase::Checking) else { continue };
            let (work, slots) = (work.commit.clone(), self.batch_of(task).terms.check_slots);
            let job = match (stage, parent) {
                // A review is of the work, so it is not paid for again when the stack changes.
                _ if self.awaits_review(task) => Job::Review { work },
                (Some(Stage::Built(commit)), _) => {
                    unchecked += 1;
                    if unchecked > slots {
                        continue;
                    }
                    Job::Check { commit: commit.clone() }
                }
                (Some(Stage::Suspect(commit, _)), _) if grounded && unchecked < slots => {
                    unchecked += 1;
                    Job::Confirm { commit: commit.clone() }
                }
                // One slice is built ahead of the checks, so that a slot never waits for git.
                (None, Some(parent)) if unchecked <= slots => Job::Build { work, parent: parent.clone(), grounded },
                _ => continue,
            };
            jobs.insert(task.key, job);
        }
        jobs
    }
}
