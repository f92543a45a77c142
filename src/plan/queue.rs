//! The landing queue as a stack, and the jobs that should be running.
//!
//! Each slice is built on the one ahead of it. Only a slice that stands on the branch's tip is blamed or landed.

use std::collections::{BTreeMap, BTreeSet};

use super::batch::Ask;
use super::hosts::{Duty, HostName, Load};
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
        host: HostName,
    },
    /// `on_tip` says that `parent` is taken for the branch's tip, which the job must confirm.
    Build {
        work: Oid,
        parent: Oid,
        on_tip: bool,
        /// Where it will be checked.
        host: HostName,
    },
    /// Runs each command once, up to the first that is red. `round` tells a rerun from the run before it.
    Check {
        commit: Oid,
        commands: Vec<String>,
        round: usize,
        /// The worktree may hold no output of earlier runs.
        clean: bool,
        /// The check that was red runs beside no other.
        alone: bool,
        host: HostName,
    },
    /// Runs these checks on the parent of `commit`, to see whether the last was red before the slice.
    /// With none, it runs `setup` alone.
    CheckParent {
        commit: Oid,
        parent: Oid,
        commands: Vec<String>,
        host: HostName,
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
    pub fn host(&self) -> Option<&HostName> {
        match self {
            Self::Work { host, .. } => Some(host),
            _ => self.check_host(),
        }
    }

    /// The host on which it takes a check's slot, or will.
    pub fn check_host(&self) -> Option<&HostName> {
        match self {
            Self::Build { host, .. }
            | Self::Check { host, .. }
            | Self::CheckParent { host, .. } => Some(host),
            _ => None,
        }
    }

    /// Whether a build's parent is the tip, and which host is the best, may change while it runs. Its result is good
    /// either way.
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
    /// `None` if the branch has not been seen.
    pub parent: Option<&'a Oid>,
    /// Its parent is the branch's tip, and no slice ahead of it may yet land there.
    pub on_tip: bool,
    /// Every slice that it stands on has passed, so a red check is its own.
    pub proven: bool,
    /// Its candidate, if that was built on `parent`.
    pub stage: Option<&'a Stage>,
}

/// The top of one branch's stack.
struct Top<'a> {
    commit: Option<&'a Oid>,
    proven: bool,
    /// The stack goes round a red slice, which keeps its turn until its rerun has ended.
    bypasses: bool,
    /// The branch's tasks that are further back in the queue.
    left: usize,
}

impl State {
    /// The queue, as far as anything can be done in it: on each branch, up to the first slice that nothing can be
    /// built on. However many wait behind that one, they cost nothing.
    pub fn stack(&self) -> Vec<QueueEntry<'_>> {
        let mut tops = BTreeMap::new();
        for (branch, length) in &self.queue_lengths {
            tops.insert(
                branch,
                Top {
                    commit: self.tips.get(branch),
                    proven: true,
                    bypasses: false,
                    left: *length,
                },
            );
        }

        let mut entries = Vec::new();
        for task in self.queued() {
            let batch = self.batch_of(task);
            let branch = &batch.header.branch;
            let Some(top) = tops.get_mut(branch) else {
                continue;
            };
            if batch.is_live() || task.phase == Phase::Landing {
                entries.push(self.put_on(top, task));
            }
            top.left = top.left.saturating_sub(1);
            if top.commit.is_none() || top.left == 0 {
                tops.remove(branch);
            }
            if tops.is_empty() {
                break;
            }
        }
        entries
    }

    fn put_on<'a>(&'a self, top: &mut Top<'a>, task: &'a Task) -> QueueEntry<'a> {
        let parent = top.commit;
        let tip = self.tips.get(self.branch_of(task));
        let candidate = task
            .candidate
            .as_ref()
            .filter(|candidate| Some(&candidate.parent) == parent);
        let stage = candidate.map(|candidate| &candidate.stage);
        let entry = QueueEntry {
            task,
            parent,
            on_tip: parent == tip && !top.bypasses,
            proven: top.proven,
            stage,
        };
        let mut excused = candidate.iter().flat_map(|candidate| &candidate.excused);
        let stays_red = excused.any(|red| !task.waived.contains(&red.command));

        match stage {
            // It will leave the queue, so nothing is built on it.
            _ if self.stop_for_person(task).is_some() || stays_red => {}
            Some(Stage::Faulty(_)) => {}
            // The host that it names may be away for hours.
            None if task.spec.packet.host.is_some() && self.lacks_check_host(task) => {}
            // It is likely to be red, and keeps its turn until that is plain.
            None if self.red_probe(task).is_some() => top.bypasses = true,
            Some(Stage::Built(commit) | Stage::Suspect(commit, _))
                if self.red_probe(task).is_some() && !self.has_passed_on(commit) =>
            {
                top.bypasses = true
            }
            Some(Stage::Green(commit)) => top.commit = Some(commit),
            Some(Stage::Built(commit)) => {
                top.commit = Some(commit);
                top.proven = false;
            }
            // A rerun is seldom green, so the others don't wait for it, unless that would waste a pass of theirs.
            Some(Stage::Suspect(commit, _)) if top.proven && !self.has_passed_on(commit) => {
                top.bypasses = true
            }
            Some(Stage::Suspect(..)) | None => top.commit = None,
        }
        entry
    }

    pub fn stacked_tasks(&self) -> impl Iterator<Item = &Task> {
        self.stacked.iter().map(|key| &self.tasks[key])
    }

    fn has_passed_on(&self, parent: &Oid) -> bool {
        let mut candidates = self.stacked_tasks().flat_map(|task| &task.candidate);
        candidates.any(|other| other.parent == *parent && matches!(other.stage, Stage::Green(_)))
    }

    /// Its slice is green, and its reviewer has not spoken.
    pub fn awaits_review(&self, task: &Task) -> bool {
        let green = task
            .candidate
            .as_ref()
            .is_some_and(|candidate| matches!(candidate.stage, Stage::Green(_)));
        green && task.spec.reviewer.is_some() && task.review.is_none() && !task.released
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
        } else if self.batch_of(task).settings.hold {
            Some(Ask::Hold)
        } else {
            None
        }
    }

    /// The slices for which the branch is about to move, in the order of their commits.
    pub fn landing_on(&self, branch: &str) -> impl Iterator<Item = &Task> {
        let lands =
            move |task: &&Task| task.phase == Phase::Landing && self.branch_of(task) == branch;
        // They are at the head of the queue, so the rest of it is not looked at.
        let count = self.active_tasks().filter(lands).count();
        self.queued().filter(lands).take(count)
    }

    pub fn is_landing_on(&self, branch: &str) -> bool {
        self.landing_on(branch).next().is_some()
    }

    pub fn wanted(&self) -> BTreeMap<TaskKey, Job> {
        let mut jobs = BTreeMap::new();
        self.add_active_jobs(&mut jobs);
        self.add_reviews(&mut jobs);
        self.add_builds_and_checks(&mut jobs);
        jobs
    }

    /// For the tasks that are working, landing or obstructed.
    fn add_active_jobs(&self, jobs: &mut BTreeMap<TaskKey, Job>) {
        for task in self.active_tasks() {
            let batch = self.batch_of(task);
            let leads = || {
                self.landing_on(&batch.header.branch)
                    .next()
                    .is_some_and(|first| first.key == task.key)
            };
            let job = match (&task.phase, task.slice()) {
                (Phase::Working, _) => match self.worker_host(task) {
                    Some(host) => Job::Work {
                        turn: task.turn,
                        host,
                    },
                    None => continue,
                },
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
    }

    /// A review is of the work, so it is not paid for again when the stack changes.
    fn add_reviews(&self, jobs: &mut BTreeMap<TaskKey, Job>) {
        for task in self.stacked_tasks() {
            if let Some(work) = &task.work
                && task.phase == Phase::Checking
                && self.batch_of(task).is_live()
                && self.awaits_review(task)
            {
                jobs.insert(
                    task.key,
                    Job::Review {
                        work: work.commit.clone(),
                    },
                );
            }
        }
    }

    fn add_builds_and_checks(&self, jobs: &mut BTreeMap<TaskKey, Job>) {
        let mut unchecked = 0;
        let mut load = Load::default();
        let mut suspected_on = BTreeSet::new();
        for QueueEntry {
            task,
            parent,
            on_tip,
            proven,
            stage,
        } in self.stack()
        {
            let (Phase::Checking, Some(work)) = (&task.phase, &task.work) else {
                continue;
            };
            let work = work.commit.clone();
            let slots = self.batch_of(task).settings.check_slots;
            let is_behind_suspect =
                matches!(stage, Some(Stage::Suspect(..))) && !suspected_on.insert(parent);
            let job = match (stage, parent) {
                _ if self.awaits_review(task) => continue,
                (Some(Stage::Built(_)), _) => {
                    unchecked += 1;
                    match self.check_job(task) {
                        Some(job) if unchecked <= slots => job,
                        _ => continue,
                    }
                }
                (Some(Stage::Suspect(..)), _) if proven && unchecked < slots => {
                    let Some(job) = self.job_for_suspect(task) else {
                        continue;
                    };
                    // One run on a commit serves all that are built on it, and the first of them has it.
                    if matches!(job, Job::CheckParent { .. }) && is_behind_suspect {
                        continue;
                    }
                    unchecked += 1;
                    job
                }
                // One slice is built ahead of the checks, so that a slot never waits for git.
                (None, Some(parent)) if unchecked <= slots => {
                    let Some(host) = self.choose_host(task, Duty::Check, &load) else {
                        continue;
                    };
                    Job::Build {
                        work,
                        parent: parent.clone(),
                        on_tip,
                        host,
                    }
                }
                _ => continue,
            };
            if let Some(host) = job.check_host() {
                if !self.has_check_slot(task, host, &load) {
                    continue;
                }
                load.add(host);
            }
            jobs.insert(task.key, job);
        }
    }
}
