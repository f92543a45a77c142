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
    /// `on_tip` says that `parent` is taken for the branch's tip, which the job must confirm.
    Build {
        work: Oid,
        parent: Oid,
        on_tip: bool,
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
    /// The slices that are landing behind it have no job of their own.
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
            (
                Self::Build { work, parent, .. },
                Self::Build {
                    work: same,
                    parent: on,
                    ..
                },
            ) => (work, parent) == (same, on),
            _ => self == other,
        }
    }
}

pub struct QueueEntry<'a> {
    pub task: &'a Task,
    /// `None` while a slice ahead of it is unbuilt, or red for a reason that is not known yet.
    pub parent: Option<&'a Oid>,
    /// Its parent is the branch's tip, and no slice ahead of it may yet land there.
    pub on_tip: bool,
    /// Every slice that it stands on has passed, so a red check is its own.
    proven: bool,
    /// Its candidate, if that was built on `parent`.
    pub stage: Option<&'a Stage>,
}

/// The top of one branch's stack.
struct Top<'a> {
    commit: Option<&'a Oid>,
    proven: bool,
    /// The stack goes round a red slice, which keeps its turn until its rerun has ended.
    bypasses: bool,
}

impl State {
    pub fn stack(&self) -> Vec<QueueEntry<'_>> {
        let mut tops = BTreeMap::new();
        let mut entries = Vec::new();
        for task in self.queued() {
            let batch = self.batch_of(task);
            if !batch.is_live() && task.phase != Phase::Landing {
                continue;
            }
            let tip = self.tips.get(&batch.header.branch);
            let top = tops.entry(&batch.header.branch).or_insert(Top {
                commit: tip,
                proven: true,
                bypasses: false,
            });
            let parent = top.commit;
            let stage = task
                .candidate
                .as_ref()
                .filter(|it| Some(&it.parent) == parent)
                .map(|it| &it.stage);
            entries.push(QueueEntry {
                task,
                parent,
                on_tip: parent == tip && !top.bypasses,
                proven: top.proven,
                stage,
            });
            match stage {
                // It will leave the queue, so nothing is built on it.
                _ if self.stop_for_person(task).is_some() => {}
                Some(Stage::Faulty(_)) => {}
                Some(Stage::Green(commit)) => top.commit = Some(commit),
                Some(Stage::Built(commit)) => (top.commit, top.proven) = (Some(commit), false),
                // A rerun is seldom green, so the others don't wait for it, unless that would waste a pass of theirs.
                Some(Stage::Suspect(commit, _)) if top.proven && !self.has_passed_on(commit) => {
                    top.bypasses = true
                }
                Some(Stage::Suspect(..)) | None => (top.commit, top.proven) = (None, false),
            }
        }
        entries
    }

    fn queued(&self) -> impl Iterator<Item = &Task> {
        self.queue.iter().map(|key| &self.tasks[key])
    }

    fn has_passed_on(&self, parent: &Oid) -> bool {
        let mut candidates = self.queued().flat_map(|task| &task.candidate);
        candidates.any(|it| it.parent == *parent && matches!(it.stage, Stage::Green(_)))
    }

    /// What a person must be asked before this work may land, however its checks turn out.
    pub fn stop_for_person(&self, task: &Task) -> Option<Ask> {
        if task.released || task.spec.reverts.is_some() {
            None
        } else if self.checks(task).is_empty() {
            Some(Ask::Unchecked)
        } else if task
            .review
            .as_ref()
            .is_some_and(|review| review.verdict != Verdict::Approve)
        {
            Some(Ask::Review)
        } else {
            self.batch_of(task).settings.hold.then_some(Ask::Hold)
        }
    }

    /// The slices for which the branch is about to move, in the order of their commits.
    pub fn landing_on(&self, branch: &str) -> impl Iterator<Item = &Task> {
        self.queued().filter(move |task| {
            task.phase == Phase::Landing && self.batch_of(task).header.branch == branch
        })
    }

    pub fn is_landing_on(&self, branch: &str) -> bool {
        self.landing_on(branch).next().is_some()
    }

    pub fn wanted(&self) -> BTreeMap<TaskKey, Job> {
        let mut jobs = BTreeMap::new();
        for task in self.open_tasks() {
            let batch = self.batch_of(task);
            let leads = || {
                self.landing_on(&batch.header.branch)
                    .next()
                    .is_some_and(|first| first.key == task.key)
            };
            let job = match (&task.phase, task.slice()) {
                (Phase::Working, _) => Job::Work { turn: task.turn },
                (Phase::Obstructed { .. }, _) => Job::Await,
                (Phase::Landing, Some((_, commit))) if leads() => Job::Land {
                    commit: commit.clone(),
                },
                _ => continue,
            };
            if batch.is_live() {
                jobs.insert(task.key, job);
            }
        }
        let mut unchecked = 0;
        for QueueEntry {
            task,
            parent,
            on_tip,
            proven,
            stage,
        } in self.stack()
        {
            let Some(work) = task.work.as_ref().filter(|_| task.phase == Phase::Checking) else {
                continue;
            };
            let (work, slots) = (
                work.commit.clone(),
                self.batch_of(task).settings.check_slots,
            );
            let job = match (stage, parent) {
                // A review is of the work, so it is not paid for again when the stack changes.
                _ if self.awaits_review(task) => Job::Review { work },
                (Some(Stage::Built(commit)), _) => {
                    unchecked += 1;
                    if unchecked > slots {
                        continue;
                    }
                    Job::Check {
                        commit: commit.clone(),
                    }
                }
                (Some(Stage::Suspect(commit, _)), _) if proven && unchecked < slots => {
                    unchecked += 1;
                    Job::Confirm {
                        commit: commit.clone(),
                    }
                }
                // One slice is built ahead of the checks, so that a slot never waits for git.
                (None, Some(parent)) if unchecked <= slots => Job::Build {
                    work,
                    parent: parent.clone(),
                    on_tip,
                },
                _ => continue,
            };
            jobs.insert(task.key, job);
        }
        jobs
    }
}
