//! What jobs report. A result counts only while its job is still the one that the task needs.

use serde::{Deserialize, Serialize};

use super::Step;
use crate::plan::batch::Ask;
use crate::plan::event::Event;
use crate::plan::gate::{Change, Stray};
use crate::plan::id::{Oid, TaskKey};
use crate::plan::outcome::Outcome;
use crate::plan::slice::{Candidate, CheckRun, Fault, Stage};
use crate::plan::task::AttemptResult;
use crate::plan::task::{Next, Phase, Review, Work};
use crate::text;

/// Reports are kept in memory and in the journal. The whole text is in the attempt's log.
const REPORT_BYTES: usize = 16 * 1024;
const STRAY_CHOICES: &str = "\n`widen` lands them too, `drop` lands the rest without them, and `redo` sends the task back. \
                             A file that a tool makes belongs in .gitignore.";

#[derive(Debug, Clone)]
pub enum JobOutcome {
    Worked(Worked, Left),
    Built {
        work: Oid,
        parent: Oid,
        stage: Stage,
    },
    Checked {
        commit: Oid,
        runs: Vec<CheckRun>,
        fault: Option<Fault>,
    },
    /// The runs and the fault are those of the parent of `commit`.
    ParentChecked {
        commit: Oid,
        runs: Vec<CheckRun>,
        fault: Option<Fault>,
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
        if let JobOutcome::Checked { runs, .. } | JobOutcome::ParentChecked { runs, .. } = &outcome
        {
            self.state.session.note_passes(runs);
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
                self.keep(key, left);
                if is_current {
                    self.worked(key, worked);
                }
            }
            JobOutcome::Built {
                work,
                parent,
                stage,
            } if is_checking && is_its_work(&work) => {
                let stage = match stage {
                    Stage::Built(commit) if self.state.checks(task).is_empty() => {
                        Stage::Green(commit)
                    }
                    stage => stage,
                };
                let candidate = Candidate {
                    parent,
                    stage,
                    reds: Vec::new(),
                };
                self.emit(Event::Stacked {
                    task: key,
                    candidate: Some(candidate),
                });
            }
            JobOutcome::Checked {
                commit,
                runs,
                fault,
            } if is_checking => self.checked(key, commit, runs, fault),
            JobOutcome::ParentChecked { commit, fault, .. } if is_checking => {
                self.parent_checked(key, &commit, fault)
            }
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

    /// A cancelled worker's last edits are kept too.
    fn keep(&mut self, task: TaskKey, left: Left) {
        let own = self.task(task);
        if own.phase.is_success() || own.phase.is_in_landing_queue() {
            return;
        }
        match left {
            Left::Work(work) => self.emit(Event::Saved {
                task,
                work: Some(work),
            }),
            Left::NoChange if own.work.is_some() => self.emit(Event::Saved { task, work: None }),
            Left::NoChange | Left::Unsaved => {}
        }
    }

    fn worked(
        &mut self,
        task: TaskKey,
        Worked {
            outcome, profile, ..
        }: Worked,
    ) {
        let said = match &outcome {
            Outcome::Done(said)
            | Outcome::Asked(said)
            | Outcome::GaveUp(said)
            | Outcome::Stuck(said) => said,
            Outcome::Failed(said) => said,
            Outcome::OverBudget | Outcome::Stopped => "",
        };
        let said = text::clip(said.trim(), REPORT_BYTES);
        let report = Some(said.clone())
            .filter(|said| !said.is_empty() && !matches!(outcome, Outcome::Failed(_)));
        self.emit(Event::Reported {
            task,
            profile,
            report,
        });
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
            Outcome::OverBudget => self.hold_for_budget(task),
            Outcome::Stopped => self.queue(task, Next::Interrupted),
        }
    }

    /// Gates the saved work, and puts it in the landing queue if it passes.
    pub(super) fn submit(&mut self, task: TaskKey) {
        let own = self.task(task);
        let gate = self.state.gate(own);
        let strays: Vec<_> = own
            .changes()
            .filter(|change| gate.judge(change).is_some())
            .cloned()
            .collect();
        if own.changes().next().is_none() {
            let who = if own.has_model() {
                "The worker"
            } else {
                "The command"
            };
            let said = own
                .report
                .as_deref()
                .map(|report| format!(" It said: {}", text::clip(report, 2_000)));
            let text = match own.work {
                Some(_) => "Without the dropped paths, it has changed nothing.".into(),
                None => format!("{who} changed nothing.{}", said.unwrap_or_default()),
            };
            self.conclude(task, AttemptResult::ChangedNothing);
            self.need_person(task, Ask::Question, text);
        } else if strays.is_empty() {
            self.go(task, Phase::Checking);
        } else {
            self.strayed(task, strays);
        }
    }

    pub(super) fn strayed(&mut self, task: TaskKey, strays: Vec<Change>) {
        let gate = self.state.gate(self.task(task));
        let named = |protected: bool, what: &str| {
            let kind = strays
                .iter()
                .filter(|change| (gate.judge(change) == Some(Stray::Protected)) == protected);
            let paths = text::some_of(kind.map(|change| text::visible(&change.path)), 20);
            (!paths.is_empty()).then(|| format!("It changed {what}: {paths}."))
        };
        let sentences = named(false, "paths outside its scope")
            .into_iter()
            .chain(named(true, "protected files"));
        let text = sentences.collect::<Vec<_>>().join(" ") + STRAY_CHOICES;
        self.conclude(task, AttemptResult::Strayed);
        self.need_person(
            task,
            Ask::Scope(strays.into_iter().map(|change| change.path).collect()),
            text,
        );
    }

    fn landing(&mut self, task: TaskKey, landing: Landing) {
        let batch = self.state.batch_of(self.task(task));
        let (branch, pushes, batch) = (batch.header.branch.clone(), batch.settings.push, batch.id);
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
                self.has_landed(task, commit);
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
        match self.task(task).spec.packet.operator.is_empty() {
            true => self.go(task, Phase::Landed { commit }),
            false => self.await_operator(task, commit),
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
            self.go(
                task,
                Phase::Cancelled {
                    reason: format!("Its slice was reverted by {}.", commit.short()),
                },
            );
            self.emit(Event::Saved { task, work: None });
            self.emit(Event::Noted { task });
        }
    }
}
