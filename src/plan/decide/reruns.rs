//! Whether a red check is the slice's fault. It may be flaky, be due to stale output, or have been red before the slice.
//!
//! The checks run again on a clean tree, from the first, since a later one may use what an earlier one built. One that
//! stays red is then run on the slice's parent, unless it is known to pass there. A failed `setup` is treated alike.

use super::Step;
use crate::plan::event::Event;
use crate::plan::id::{Oid, TaskKey};
use crate::plan::queue::Job;
use crate::plan::slice::{Candidate, CheckRun, Fault, Reuse, Stage};
use crate::plan::state::State;
use crate::plan::task::Task;
use crate::text;

impl State {
    /// The next run that a suspect slice needs. `None` once it is plain that the fault is its own.
    pub fn job_for_suspect(&self, task: &Task) -> Option<Job> {
        let candidate = task.candidate.as_ref()?;
        let Stage::Suspect(commit, Fault::Red { command, .. }) = &candidate.stage else {
            return None;
        };

        let reds = candidate.reds.iter().filter(|red| *red == command).count();
        let settings = &self.batch_of(task).settings;
        if reds <= settings.check_retries as usize || candidate.reuse != Reuse::Nothing {
            return Some(Job::Check {
                commit: commit.clone(),
                reds: candidate.reds.len(),
                clean: true,
            });
        }
        if self.is_setup(task, command) {
            return Some(Job::CheckParent {
                commit: commit.clone(),
                parent: candidate.parent.clone(),
                checks: 0,
            });
        }

        // The task's own checks are about its change, so they may well be red without it.
        if task.spec.packet.verify.contains(command)
            || self.session.has_passed(&candidate.parent, command)
        {
            return None;
        }
        let last = self
            .checks(task)
            .iter()
            .position(|check| check == command)?;
        Some(Job::CheckParent {
            commit: commit.clone(),
            parent: candidate.parent.clone(),
            checks: last + 1,
        })
    }

    /// Whether this red command is one of `setup`, and no check.
    pub(super) fn is_setup(&self, task: &Task, command: &str) -> bool {
        let setup = &self.batch_of(task).settings.setup;
        setup.iter().any(|own| own == command) && !self.checks(task).contains(&command)
    }
}

impl Step<'_> {
    fn candidate_of(&self, task: TaskKey, commit: &Oid) -> Option<Candidate> {
        self.task(task)
            .candidate
            .clone()
            .filter(|candidate| candidate.commit() == Some(commit))
    }

    pub(super) fn checked(
        &mut self,
        task: TaskKey,
        commit: Oid,
        mut runs: Vec<CheckRun>,
        fault: Option<Fault>,
        reuse: Reuse,
    ) {
        let Some(mut candidate) = self.candidate_of(task, &commit) else {
            return;
        };
        let was_stale = candidate.reuse == Reuse::Named;
        for run in &mut runs {
            run.flaky = run.passed && candidate.reds.contains(&run.command) && !was_stale;
        }
        candidate.reuse = reuse;
        if let Some(Fault::Red { command, .. }) = &fault {
            candidate.reds.push(command.clone());
        }
        candidate.stage = match fault {
            None => Stage::Green(commit),
            Some(fault @ Fault::Red { .. }) => Stage::Suspect(commit, fault),
            Some(fault) => Stage::Faulty(fault),
        };
        self.emit(Event::Checked { task, runs });
        self.emit(Event::Stacked {
            task,
            candidate: Some(candidate),
        });
    }

    /// `without` is what the checks found on the parent of `commit`.
    pub(super) fn parent_checked(&mut self, task: TaskKey, commit: &Oid, without: Option<Fault>) {
        if self.candidate_of(task, commit).is_some() {
            self.confirm_fault(task, without);
        }
    }

    /// The suspect slice is red for good.
    pub(super) fn confirm_fault(&mut self, task: TaskKey, without: Option<Fault>) {
        let Some(mut candidate) = self.task(task).candidate.clone() else {
            return;
        };
        let Stage::Suspect(_, mut fault) = candidate.stage else {
            return;
        };
        if let Fault::Red {
            command,
            how,
            lines,
            already,
        } = &mut fault
        {
            *already =
                matches!(without, Some(Fault::Red { command: before, .. }) if before == *command);
            if *already && self.state.is_setup(self.task(task), command) {
                fault = Fault::Broken(format!(
                    "setup `{}` {how}, and fails without this task too. Mend it, then retry with --checks.\n{lines}",
                    text::visible(command)
                ));
            }
        }
        candidate.stage = Stage::Faulty(fault);
        self.emit(Event::Stacked {
            task,
            candidate: Some(candidate),
        });
    }
}
