//! Compares each record of a plan with the journal's own task of that name. Git is read once for a record, and a pure
//! function then decides what becomes of it. Work under way here is never touched.

use std::collections::BTreeMap;

use crate::git::TaskName;
use crate::intake::Intake;
use crate::intake::git_status::Finding;
use crate::plan::batch::Batch;
use crate::plan::decide::{Correction, GitStatus};
use crate::plan::state::State;
use crate::plan::task::{Phase, Task};
use crate::plan::view::Status;
use crate::state_branch::{Plan, Record};
use crate::text;

#[derive(Default)]
pub struct Comparison<'a> {
    /// What the journal must learn of its own tasks.
    pub corrections: Vec<Correction>,
    /// The tasks that it must be given.
    pub restored: Vec<Restored<'a>>,
    /// All that would then be worked on.
    pub open: Vec<TaskName>,
}

pub struct Restored<'a> {
    pub record: &'a Record,
    pub git_status: GitStatus,
}

/// One record, and all that is known of it without git.
struct Case<'a> {
    record: &'a Record,
    local: Option<LocalTask<'a>>,
    /// Another journal wrote the record.
    is_foreign: bool,
    /// The user asked for this task by its id, so it is wanted however it ended.
    is_named: bool,
}

/// The journal's own task of a record's name.
#[derive(Clone, Copy)]
struct LocalTask<'a> {
    task: &'a Task,
    batch: &'a Batch,
}

/// What becomes of one record. The default is nothing.
#[derive(Default)]
struct Decision {
    /// What the local task learns.
    correct: Option<GitStatus>,
    /// The task is proposed from its record, in this state.
    restore: Option<GitStatus>,
    /// It would be worked on here.
    is_open: bool,
    /// Why it is open again though it had landed.
    reopened: Option<String>,
}

pub async fn compare_plans<'a>(
    intake: &mut Intake,
    plan: &'a Plan,
    state: &State,
    only: Option<&str>,
) -> Comparison<'a> {
    let mut local_tasks = BTreeMap::new();
    for task in state.tasks.values().filter(|task| !task.replaced) {
        let batch = state.batch_of(task);
        if batch.header.branch == plan.branch {
            local_tasks.insert(TaskName::of(&task.spec), LocalTask { task, batch });
        }
    }
    let records: Vec<_> = match only {
        Some(id) => {
            let named = plan.tasks.iter().filter(|record| record.id() == id);
            Vec::from_iter(named.max_by_key(|record| record.since))
        }
        None => plan.tasks.iter().collect(),
    };

    let mut comparison = Comparison::default();
    for record in records {
        let case = Case {
            record,
            local: local_tasks.get(&record.name()).copied(),
            is_foreign: record.journal != intake.journal,
            is_named: only.is_some(),
        };
        if case.is_past() || case.is_under_way(intake.read_at) {
            continue;
        }
        let decision = case.decide(intake.examine(record).await);

        if let (Some(git_status), Some(local)) = (decision.correct, case.local) {
            comparison.corrections.push(Correction {
                task: local.task.key,
                since: local.task.since,
                git_status,
            });
        }
        if let Some(git_status) = decision.restore {
            comparison.restored.push(Restored { record, git_status });
        }
        if decision.is_open {
            comparison.open.push(record.name());
        }
        if let Some(why) = decision.reopened {
            let warning = format!("`{}` is open again. {why}", record.id());
            intake.header.warnings.push(warning);
        }
    }
    comparison
}

impl Case<'_> {
    /// It was cleared, and this clone has no more to do with it.
    fn is_past(&self) -> bool {
        let is_done_with = |LocalTask { task, batch }| {
            // Another clone may have cleared a task that this one still shows as landed, after taking it back.
            let is_shown = task.phase.is_success() && !batch.is_cleared();
            task.phase.is_settled() && !is_shown
        };
        self.record.cleared && !self.is_named && self.local.is_none_or(is_done_with)
    }

    /// A slice that has landed since git was read would seem to be gone, so it counts as under way.
    fn is_under_way(&self, read_at: u64) -> bool {
        self.local.is_some_and(|LocalTask { task, .. }| {
            task.phase.is_running() || task.phase.is_success() && task.since >= read_at
        })
    }

    fn decide(&self, finding: Finding) -> Decision {
        let (git_status, why_undone) = match finding {
            Finding::Undone(undone) if undone.withdrawn && !self.is_named => {
                return self.withdrawn(GitStatus::Ended(undone.phase()));
            }
            Finding::Undone(undone) => (GitStatus::Open, Some(undone.why)),
            Finding::Status(git_status) => (git_status, None),
        };
        let git_status = self.with_ending(git_status);

        match self.local {
            Some(local) if local.task.phase.is_success() => match why_undone {
                Some(why) => self.undone_here(local, git_status, why),
                None => self.done_here(local, git_status),
            },
            Some(local) if local.task.approved || !self.is_named => {
                self.unfinished_here(local, git_status)
            }
            _ => Decision {
                is_open: git_status.is_unfinished(),
                restore: Some(git_status),
                reopened: why_undone,
                ..Decision::default()
            },
        }
    }

    /// `fanout revert` took its slice back.
    fn withdrawn(&self, cancelled: GitStatus) -> Decision {
        match self.local {
            Some(local) if local.task.phase.is_success() => Decision::correct(cancelled),
            Some(_) => Decision::default(),
            None => Decision {
                restore: Some(cancelled),
                ..Decision::default()
            },
        }
    }

    /// Git shows neither that a task was cancelled nor that its operator checks failed.
    fn with_ending(&self, git_status: GitStatus) -> GitStatus {
        let reason = text::plain(self.record.reason.as_deref().unwrap_or_default());
        match self.record.state {
            Status::Failed if matches!(git_status, GitStatus::PendingOperator(_)) => failed(reason),
            Status::Cancelled if git_status.is_unfinished() && !self.is_named => {
                GitStatus::Ended(Phase::Cancelled { reason })
            }
            _ => git_status,
        }
    }

    /// The journal has it as landed, and the branch no longer has its slice.
    fn undone_here(&self, local: LocalTask, git_status: GitStatus, why: String) -> Decision {
        let mut decision = Decision::correct(failed(why.clone()));
        // `retry` goes on with a task that was approved here, and needs no new card.
        if !self.is_named || !local.task.approved {
            decision.restore = Some(git_status);
            decision.reopened = Some(why);
        }
        decision
    }

    /// The journal has it as landed or answered, and git has nothing against that.
    fn done_here(&self, local: LocalTask, git_status: GitStatus) -> Decision {
        let is_news = match &git_status {
            GitStatus::Landed(slice) => {
                !matches!(&local.task.phase, Phase::Landed { commit } if commit == slice)
            }
            GitStatus::Ended(_) => self.is_newer_than(local),
            _ => false,
        };
        Decision::correct_if(is_news, git_status)
    }

    /// The journal has it as open, failed or cancelled.
    fn unfinished_here(&self, local: LocalTask, git_status: GitStatus) -> Decision {
        let LocalTask { task, batch } = local;
        let is_repeat = batch.header.again;
        let is_newer = self.is_newer_than(local);

        if !git_status.is_unfinished() {
            let is_news = match git_status {
                GitStatus::Ended(_) => is_newer && !task.phase.is_settled(),
                GitStatus::Squashed(_) => is_newer,
                GitStatus::Answered(_) => !is_repeat || self.record.since > task.added,
                _ => !is_repeat,
            };
            return Decision::correct_if(is_news, git_status);
        }

        if !task.phase.is_settled() && !is_repeat {
            let recorded_work = self.record.work.as_ref().map(|work| &work.commit);
            let has_other_work = git_status != GitStatus::Open
                && recorded_work != task.work.as_ref().map(|work| &work.commit);
            return Decision {
                is_open: true,
                ..Decision::correct_if(is_newer && has_other_work, git_status)
            };
        }

        // It ended here, and another clone has taken it up since.
        if task.phase.is_settled() && is_newer && !self.record.is_settled() {
            return Decision {
                is_open: true,
                restore: Some(git_status),
                ..Decision::default()
            };
        }
        Decision::default()
    }

    fn is_newer_than(&self, local: LocalTask) -> bool {
        self.is_foreign && self.record.since > local.task.since
    }
}

impl Decision {
    fn correct(git_status: GitStatus) -> Self {
        Self {
            correct: Some(git_status),
            ..Self::default()
        }
    }

    fn correct_if(is_news: bool, git_status: GitStatus) -> Self {
        if is_news {
            Self::correct(git_status)
        } else {
            Self::default()
        }
    }
}

pub(super) fn failed(reason: String) -> GitStatus {
    GitStatus::Ended(Phase::Failed {
        reason,
        replan: false,
    })
}
