//! What jobs report. A result counts only while its job is still the one that the task needs.

use serde::{Deserialize, Serialize};

use super::Step;
use crate::plan::attempt::AttemptResult;
use crate::plan::batch::Ask;
use crate::plan::event::Event;
use crate::plan::hosts::HostName;
use crate::plan::id::{Oid, TaskKey};
use crate::plan::outcome::Outcome;
use crate::plan::probes::Probed;
use crate::plan::remark::IgnoredFile;
use crate::plan::slice::{Built, Candidate, CheckRun, Doubts, Fault, Reuse, Stage};
use crate::plan::task::{Next, Phase, Review, Work};
use crate::text;

/// Reports are kept in memory and in the journal. The whole text is in the attempt's log.
const REPORT_BYTES: usize = 16 * 1024;

#[derive(Debug, Clone)]
pub enum JobOutcome {
    Worked(Worked, Left),
    /// What a worker on another host has done so far in this turn.
    Progressed {
        turn: u64,
        left: Left,
    },
    /// `passed_in_company` are as in `Checked`.
    Probed {
        probed: Probed,
        passed_in_company: Vec<String>,
    },
    Built {
        work: Oid,
        parent: Oid,
        built: Result<Built, Fault>,
    },
    Checked {
        commit: Oid,
        checked: Checked,
    },
    /// What was found on `parent`, for the sake of `commit`.
    ParentChecked {
        commit: Oid,
        parent: Oid,
        checked: Checked,
    },
    Reviewed {
        work: Oid,
        review: Review,
    },
    /// A budget refused the reviewer's next call.
    ReviewOverBudget,
    Landing(Landing),
    /// The branch has gained this slice of the task from elsewhere, as by a pull.
    Found(Oid),
    /// The user's checkout is out of the way.
    Unobstructed,
    /// The job panicked or could not be started, for this reason.
    Crashed(String),
}

/// One run of some checks, up to the first that is red.
#[derive(Debug, Clone, Default)]
pub struct Checked {
    pub runs: Vec<CheckRun>,
    pub fault: Option<Fault>,
    pub reuse: Reuse,
    pub doubts: Doubts,
    /// The checks that passed beside a run of themselves.
    pub passed_in_company: Vec<String>,
    pub host: HostName,
}

/// What a worker left in its worktree.
#[derive(Debug, Clone)]
pub enum Left {
    Work(Work),
    NoChange,
    /// Nothing was saved, so the earlier work stands.
    Unsaved,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Worked {
    pub turn: u64,
    pub outcome: Outcome,
    pub profile: String,
    /// Found as its work was saved.
    #[serde(skip)]
    pub ignored: Vec<IgnoredFile>,
}

#[derive(Debug, Clone)]
pub enum Landing {
    Landed(Oid),
    /// The branch is here instead.
    Moved(Oid),
    Obstructed(String),
    Failed(String),
    /// It was to land with the slice ahead of it, and has not.
    Behind,
}

impl Step<'_> {
    pub(super) fn done(&mut self, key: TaskKey, outcome: JobOutcome) {
        if let JobOutcome::Checked { checked, .. } | JobOutcome::ParentChecked { checked, .. } =
            &outcome
        {
            let session = &mut self.state.session;
            session.note_passes(&checked.runs);
            session.note_passes_in_company(&checked.passed_in_company);
        }
        let Some(task) = self.state.tasks.get(&key) else {
            return;
        };
        let is_checking = task.phase == Phase::Checking;
        let is_obstructed = matches!(task.phase, Phase::Obstructed { .. });
        let is_its_work = |commit: &Oid| {
            task.work
                .as_ref()
                .is_some_and(|work| work.commit == *commit)
        };

        match outcome {
            JobOutcome::Worked(worked, left) => {
                let is_current = task.phase == Phase::Working && task.turn == worked.turn;
                self.keep_work(key, left);
                if is_current {
                    self.worked(key, worked);
                }
            }
            JobOutcome::Progressed { turn, left }
                if task.phase == Phase::Working && task.turn == turn =>
            {
                self.keep_work(key, left)
            }
            JobOutcome::Probed {
                probed,
                passed_in_company,
            } => {
                let session = &mut self.state.session;
                session.note_passes_in_company(&passed_in_company);
                session.probes.insert(key, probed);
            }
            JobOutcome::Built {
                work,
                parent,
                built,
            } if is_checking && is_its_work(&work) => self.built(key, parent, built),
            JobOutcome::Checked { commit, checked } if is_checking => {
                self.checked(key, commit, checked)
            }
            JobOutcome::ParentChecked {
                commit,
                parent,
                checked,
            } => self.parent_checked(key, &commit, parent, checked),
            JobOutcome::Reviewed { work, review } if is_its_work(&work) => {
                let review = Review {
                    findings: text::clip(&review.findings, REPORT_BYTES),
                    ..review
                };
                self.emit(Event::Reviewed { task: key, review });
            }
            JobOutcome::ReviewOverBudget if is_checking => self.hold_for_budget(key),
            JobOutcome::Landing(landing) if task.phase == Phase::Landing => {
                self.landing(key, landing)
            }
            JobOutcome::Found(commit) if is_checking || task.phase == Phase::Working => {
                self.conclude(key, AttemptResult::LandedElsewhere);
                self.has_landed(key, commit);
            }
            JobOutcome::Unobstructed if is_obstructed => self.queue(key, Next::Check),
            JobOutcome::Crashed(why) if task.phase.is_running() || is_obstructed => {
                self.conclude(key, AttemptResult::Failed);
                self.fail(key, why);
            }
            _ => {}
        }
    }

    /// A flag that no person has allowed keeps the slice from its checks, and any other from being stacked on it.
    fn built(&mut self, task: TaskKey, parent: Oid, built: Result<Built, Fault>) {
        let own = self.task(task);
        let candidate = match built {
            Err(fault) => Candidate::new(parent, Stage::Faulty(fault)),
            Ok(built) => {
                let mut flags = built.flags;
                let changes = built.judge_changes.iter();
                flags.extend(changes.filter_map(|change| own.flag_for(change)));
                flags.retain(|flag| !own.answered.contains(flag));
                let stage = if !flags.is_empty() {
                    Stage::Faulty(Fault::Strays(Vec::new()))
                } else if self.state.checks(own).is_empty() && built.added_checks.is_empty() {
                    Stage::Green(built.commit)
                } else {
                    Stage::Built(built.commit)
                };
                Candidate {
                    host: built.host,
                    flags,
                    judge_changes: built.judge_changes,
                    added_checks: built.added_checks,
                    ..Candidate::new(parent, stage)
                }
            }
        };
        self.stack(task, candidate);
    }

    /// A cancelled worker's last edits are kept too.
    fn keep_work(&mut self, task: TaskKey, left: Left) {
        let own = self.task(task);
        if own.phase.is_success() || own.phase.is_in_landing_queue() {
            return;
        }
        let work = match left {
            Left::Work(work) => Some(work),
            Left::NoChange if own.work.is_some() || own.inherited.is_some() => None,
            Left::NoChange | Left::Unsaved => return,
        };

        let had_flags = own.open_flags().next().is_some();
        self.emit(Event::Saved { task, work });
        self.hand_down(task);

        // An answer to the old request must not count for flags that it never showed.
        let has_flags = self.task(task).open_flags().next().is_some();
        let request = self.state.request_of(task);
        if (had_flags || has_flags)
            && request.is_some_and(|request| matches!(request.ask, Ask::Scope(_)))
        {
            self.queue(task, Next::Check);
        }
    }

    fn worked(&mut self, task: TaskKey, worked: Worked) {
        let Worked {
            outcome,
            profile,
            ignored,
            ..
        } = worked;
        let said = match &outcome {
            Outcome::Done(said)
            | Outcome::Asked(said)
            | Outcome::GaveUp(said)
            | Outcome::Stuck(said)
            | Outcome::Failed(said)
            | Outcome::NotSetUp(said)
            | Outcome::ProviderStopped(said)
            | Outcome::WantsScope { reason: said, .. } => said,
            Outcome::OverBudget | Outcome::Stopped => "",
        };
        let said = text::clip(said.trim(), REPORT_BYTES);
        let mut report = None;
        if !said.is_empty()
            && !matches!(
                outcome,
                Outcome::Failed(_) | Outcome::NotSetUp(_) | Outcome::ProviderStopped(_)
            )
        {
            report = Some(said.clone());
        }
        let own = self.task(task);
        let ignored = own.ignored_after_turn(ignored);
        let adds = matches!(outcome, Outcome::Done(_)) && own.has_model() && own.work.is_some();
        self.emit(Event::Reported {
            task,
            profile,
            report,
            adds,
            ignored,
        });

        let own = self.task(task);
        let has_gone_wrong = match outcome {
            Outcome::Done(_) => {
                own.work.is_none() && !own.is_explore() && own.undelivered().next().is_none()
            }
            Outcome::WantsScope { .. } | Outcome::OverBudget | Outcome::Stopped => false,
            _ => true,
        };
        if has_gone_wrong && self.ask_for_hosts(task, &said) {
            return;
        }

        let own = self.task(task);
        match outcome {
            Outcome::Done(_) if own.undelivered().next().is_some() => {
                self.queue(task, Next::Continue { message: None })
            }
            Outcome::Done(_) if own.is_explore() => {
                self.conclude(task, AttemptResult::Answered);
                self.go(task, Phase::Answered);
            }
            Outcome::Done(_) => self.submit(task),
            Outcome::Asked(_) => self.need_person(task, Ask::Question, said),
            Outcome::WantsScope { paths, .. } => self.scope_wanted(task, paths, &said),
            Outcome::GaveUp(_) => {
                self.conclude(task, AttemptResult::GaveUp);
                self.go(
                    task,
                    Phase::Failed {
                        reason: format!("The worker gave up: {said}"),
                        replan: true,
                    },
                );
            }
            Outcome::Stuck(_) => {
                self.conclude(task, AttemptResult::Stuck);
                self.escalate(task, &said, format!("The worker got stuck: {said}"));
            }
            Outcome::Failed(_) => {
                self.conclude(task, AttemptResult::Failed);
                self.fail(task, said);
            }
            Outcome::NotSetUp(_) => {
                self.conclude(task, AttemptResult::MachineFault);
                self.fail(task, said);
            }
            Outcome::ProviderStopped(_) => {
                self.conclude(task, AttemptResult::ProviderStopped);
                self.fail(task, said);
            }
            Outcome::OverBudget => self.hold_for_budget(task),
            Outcome::Stopped => self.queue(task, Next::Interrupted),
        }
    }

    fn landing(&mut self, task: TaskKey, landing: Landing) {
        let batch = self.state.batch_of(self.task(task));
        let branch = batch.header.branch.clone();
        let pushes = batch.settings.push;
        let batch = batch.id;

        match landing {
            Landing::Landed(commit) => {
                self.emit(Event::Tip {
                    branch: branch.clone(),
                    commit: commit.clone(),
                });
                if pushes {
                    self.emit(Event::PushDue {
                        branch,
                        batch,
                        commit: commit.clone(),
                    });
                }
                self.conclude(task, AttemptResult::Landed);
                self.has_landed(task, commit.clone());
                self.follow_red_branch(task, &commit);
            }
            Landing::Moved(commit) => {
                self.emit(Event::Tip { branch, commit });
                self.go(task, Phase::Checking);
            }
            Landing::Obstructed(reason) => self.go(task, Phase::Obstructed { reason }),
            Landing::Failed(reason) => self.fail(task, reason),
            Landing::Behind => self.go(task, Phase::Checking),
        }
    }

    pub(super) fn has_landed(&mut self, task: TaskKey, commit: Oid) {
        self.mark_reverted(task, &commit);
        if self.task(task).spec.packet.operator.is_empty() {
            self.go(task, Phase::Landed { commit });
        } else {
            self.await_operator(task, commit);
        }
    }

    pub(super) fn await_operator(&mut self, task: TaskKey, commit: Oid) {
        let commands: Vec<_> = self
            .task(task)
            .spec
            .packet
            .operator
            .iter()
            .map(|command| text::visible(command))
            .collect();
        let text = format!(
            "It has landed, and a person must run: `{}`.",
            commands.join("`, `")
        );
        self.go(task, Phase::PendingOperator { commit });
        self.ask(Ask::Operator, Some(task), text);
    }

    fn mark_reverted(&mut self, revert: TaskKey, commit: &Oid) {
        let Some(slice) = self.task(revert).spec.reverts.as_ref() else {
            return;
        };
        if let Some(task) = self
            .state
            .tasks
            .values()
            .find(|task| task.phase.commit() == Some(slice))
            .map(|task| task.key)
        {
            self.cancel(
                task,
                format!("Its slice was reverted by {}.", commit.short()),
            );
            self.emit(Event::Saved { task, work: None });
            self.emit(Event::Noted { task });
        }
    }
}
