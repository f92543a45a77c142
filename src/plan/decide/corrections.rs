//! What git and task lists have to say of tasks that the journal already holds. Work under way is never cut short.

use super::{GitStatus, Proposal, Said, Step, TaskCommand};
use crate::error::Result;
use crate::plan::batch::{Ask, Batch, By};
use crate::plan::event::Event;
use crate::plan::id::{BatchId, Oid, TaskKey};
use crate::plan::task::{Handoff, Inheritance, Next, Phase, Task};

#[derive(Debug, Clone)]
pub struct Correction {
    pub task: TaskKey,
    /// It counts only if the task has not moved since.
    pub since: u64,
    pub git_status: GitStatus,
}

/// What a plan on the state branch adds to the journal.
#[derive(Debug, Clone, Default)]
pub struct Import {
    pub corrections: Vec<Correction>,
    /// The user's own standing instructions.
    pub instructions: Vec<String>,
    pub proposals: Vec<Proposal>,
    /// By `ID@HASH`.
    pub handoffs: Vec<(String, Handoff)>,
}

/// What an edit to its list has done to a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edited {
    Ticked,
    Removed,
    Changed,
}

impl Task {
    /// No worker has had it. `starting` says that its first one is about to.
    pub fn is_untouched(&self, starting: bool) -> bool {
        let waits =
            self.attempts.is_empty() && !self.phase.is_settled() && !self.phase.is_running();
        let has_work = self.work.is_some() || self.inherited.is_some();
        !has_work && (waits || starting && self.phase == Phase::Working && self.turn == 1)
    }
}

impl Step<'_> {
    pub(super) fn import(&mut self, by: By, import: Import) -> Result<Said> {
        for correction in import.corrections {
            self.correct(correction);
        }
        for instruction in import.instructions {
            self.remember(instruction);
        }
        let mut all = Said::default();
        for proposal in import.proposals {
            let batch = self.propose(by, proposal);
            let said = self.state.describe_proposed(batch, None);
            all.tasks.extend(said.tasks);
            all.cards.extend(said.cards);
        }
        self.recall_successors(&all.tasks);
        for (name, handoff) in import.handoffs {
            let task = self.state.find(&name)?.key;
            self.carry_out(By::Rule, task, TaskCommand::SetHandoff(handoff))?;
        }
        Ok(all)
    }

    pub(super) fn correct(
        &mut self,
        Correction {
            task,
            since,
            git_status,
        }: Correction,
    ) {
        let Some(own) = self
            .state
            .tasks
            .get(&task)
            .filter(|own| own.since == since && !own.phase.is_running())
        else {
            return;
        };
        let batch = own.batch;
        if git_status.has_work() {
            if self.state.is_moving(own) || !own.approved {
                return;
            }
            self.emit(Event::ClockStopped { batch });
            self.queue(task, Next::FIRST);
        } else if own.phase.is_success() && !git_status.is_done() {
            self.emit(Event::Saved { task, work: None });
        }
        self.take_git_status(task, git_status);
        self.revise_card(batch);
    }

    pub(super) fn take_git_status(&mut self, task: TaskKey, git_status: GitStatus) {
        match git_status {
            GitStatus::Open => return,
            // A command's own work is never gone on from, so this is what it took over.
            GitStatus::Begun(work) if self.task(task).starts_from_another_task() => {
                let left_out = self.state.outside_scope(self.task(task), &work);
                return self.set_inheritance(task, Some(Inheritance { work, left_out }));
            }
            GitStatus::Begun(work) => {
                return self.emit(Event::Saved {
                    task,
                    work: Some(work),
                });
            }
            GitStatus::Finished(work) => {
                self.emit(Event::Saved {
                    task,
                    work: Some(work),
                });
                return self.queue(task, Next::Check);
            }
            GitStatus::Landed(commit) => self.go(task, Phase::Landed { commit }),
            GitStatus::Vouched(commit) => {
                self.go(task, Phase::Landed { commit });
                self.emit(Event::Vouched { task });
            }
            GitStatus::PendingOperator(commit) => self.await_operator(task, commit),
            GitStatus::Answered(answer) => {
                self.emit(Event::Recalled {
                    task,
                    report: answer,
                });
                self.go(task, Phase::Answered);
            }
            GitStatus::Ended(phase) => self.go(task, phase),
            GitStatus::Squashed(commit) => {
                let text = format!(
                    "It landed as {}, but no commit on the branch has its trailers now, as after a squash merge. \
                     Has it landed, or is it to be redone?",
                    commit.short()
                );
                return self.need_person(task, Ask::Squashed(commit), text);
            }
        }
        self.emit(Event::Noted { task });
    }

    pub(super) fn unlist(&mut self, task: TaskKey, edited: Edited, starting: bool) {
        let Some(own) = self
            .state
            .tasks
            .get(&task)
            .filter(|own| own.is_untouched(starting))
        else {
            return;
        };
        let batch = own.batch;
        let id = own.id().to_owned();
        let inherited = own.needs.clone();
        let how = match edited {
            Edited::Ticked => "ticked in",
            Edited::Removed => "taken out of, or put on hold in,",
            Edited::Changed => "changed in",
        };
        self.record(By::Rule, "withdraw", format!("{id}: {how} its list"));
        self.withdraw(task, &format!("It was {how} its list before it began."));
        let Batch {
            header, mut tasks, ..
        } = self.state.batches[&batch].clone();
        tasks.retain(|other| *other != task);
        self.emit(Event::Amended {
            batch,
            header,
            tasks,
        });
        // A changed task comes back under its id, and those that need it wait for that.
        let dependants = self
            .state
            .open_tasks()
            .filter(|other| edited != Edited::Changed && other.needs.contains(&task));
        for other in dependants.cloned().collect::<Vec<_>>() {
            let mut needs: Vec<_> = other
                .needs
                .iter()
                .chain(&inherited)
                .copied()
                .filter(|need| *need != task)
                .collect();
            needs.sort();
            needs.dedup();
            self.emit(Event::Adopted {
                task: other.key,
                batch: other.batch,
                spec: Box::new(other.spec),
                needs,
            });
        }
        self.revise_card(batch);
    }

    /// A commit of late ticks has moved the branch.
    pub(super) fn ticked(&mut self, batch: BatchId, commit: Oid, pushes: bool) {
        let Some(branch) = self
            .state
            .batches
            .get(&batch)
            .map(|batch| batch.header.branch.clone())
        else {
            return;
        };
        self.record(By::Rule, "tick", format!("{branch}: {}", commit.short()));
        if pushes {
            self.emit(Event::PushDue {
                branch,
                batch,
                commit,
            });
        }
    }
}
