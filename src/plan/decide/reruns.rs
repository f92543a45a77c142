//! Whether a red check is the slice's fault. It may be flaky, be due to stale output, to another check that ran beside
//! it or to the machine, or have been red before the slice.
//!
//! The check runs again on a clean tree, on another host if there is one, and alone if company may explain it. One that
//! stays red is then run on the slice's parent, unless its verdict there is known. A failed `setup` is treated alike.

use super::blame::{has_fix_round_left, has_stronger_profile_left, with_lines};
use super::{Checked, Step};
use crate::plan::event::Event;
use crate::plan::id::{Oid, TaskKey};
use crate::plan::queue::Job;
use crate::plan::session::KnownRed;
use crate::plan::slice::{Candidate, CheckRun, Excused, Fault, Reuse, Stage};
use crate::plan::state::State;
use crate::plan::task::Task;
use crate::text;

const CARRY_ON: &str =
    "Mend it; `fanout resume` then carries on, with no model call for this work.";

impl State {
    /// The next run of the checks on the task's candidate.
    pub fn check_job(&self, task: &Task) -> Option<Job> {
        let candidate = task.candidate.as_ref()?;
        let commands = self.next_checks(task, candidate);
        let is_suspect = matches!(candidate.stage, Stage::Suspect(..));
        let is_rerun = is_suspect || candidate.reds.iter().any(|red| commands.contains(red));
        let host = if is_suspect {
            self.rerun_host(task, &candidate.host)
        } else {
            candidate.host.clone()
        };
        Some(Job::Check {
            commit: candidate.commit()?.clone(),
            commands,
            round: candidate.rounds,
            clean: is_rerun || self.red_probe(task).is_some(),
            alone: self.reruns_alone(task, candidate),
            host,
        })
    }

    /// The next run that a suspect slice needs. `None` once it is plain whose fault it is.
    pub fn job_for_suspect(&self, task: &Task) -> Option<Job> {
        let candidate = task.candidate.as_ref()?;
        let Stage::Suspect(commit, Fault::Red { command, .. }) = &candidate.stage else {
            return None;
        };
        let doubts = &candidate.doubts;
        let is_known_red = self.session.red_on(&candidate.parent, command).is_some();

        let reds = candidate.reds.iter().filter(|red| *red == command).count();
        let reds = reds + usize::from(self.was_red_in_probe(task, command, &candidate.host));
        let retries = self.batch_of(task).settings.check_retries as usize;
        let may_pass_again = if is_known_red && !self.is_about_its_change(task, command) {
            candidate.reuse == Reuse::Named
        } else {
            reds <= retries || candidate.reuse != Reuse::Nothing
        };
        if may_pass_again || self.suspects_company(candidate) {
            return self.check_job(task);
        }

        let is_settled = match &doubts.machine {
            Some(fault) => fault.is_certain,
            None => {
                self.is_about_its_change(task, command)
                    || self.session.has_passed(&candidate.parent, command)
            }
        };
        if is_settled || is_known_red {
            return None;
        }
        Some(Job::CheckParent {
            commit: commit.clone(),
            parent: candidate.parent.clone(),
            commands: self.checks_for_parent(task, &candidate.parent, command),
            host: candidate.host.clone(),
        })
    }

    /// A task's own checks may well be red without it. One that all tasks share is the branch's once its worker has had
    /// every try.
    fn is_about_its_change(&self, task: &Task, check: &String) -> bool {
        task.spec.packet.verify.contains(check)
            && (!self.is_shared_check(task, check)
                || self.batch_of(task).header.mends_branch
                || has_fix_round_left(task)
                || has_stronger_profile_left(task))
    }

    /// The red check, after those that may build what it uses.
    fn checks_for_parent(&self, task: &Task, parent: &Oid, red: &str) -> Vec<String> {
        if self.is_setup(task, red) {
            return Vec::new();
        }
        let mut commands = Vec::new();
        if self.is_shared_check(task, red) {
            let checks = self.checks(task).into_iter();
            let earlier = checks.take_while(|check| *check != red);
            commands.extend(earlier.filter(|check| self.session.red_on(parent, check).is_none()));
        }
        commands.push(red);
        commands.into_iter().map(String::from).collect()
    }

    /// Whether this red command is one of `setup`, and no check.
    pub(super) fn is_setup(&self, task: &Task, command: &str) -> bool {
        let setup = &self.batch_of(task).settings.setup;
        setup.iter().any(|own| own == command) && !self.checks(task).contains(&command)
    }

    /// Whether a red may be for want of what a check builds that comes before it in the lists, and was not in this run.
    fn ran_out_of_order(&self, task: &Task, old: &Candidate, checked: &Checked) -> bool {
        let Some(fault @ Fault::Red { command, .. }) = &checked.fault else {
            return false;
        };
        if old.in_full || self.is_setup(task, command) {
            return false;
        }
        let is_as_before =
            matches!(&old.stage, Stage::Suspect(_, before) if fails_alike(before, fault));
        let has_run = |check: &str| checked.runs.iter().any(|run| run.command == check);
        let checks = self.checks(task).into_iter();
        let mut skipped = checks
            .take_while(|check| check != command)
            .filter(|check| !has_run(check) && !old.excuses(check));
        skipped.any(|check| checked.doubts.lacks_output || old.has_passed(check) && !is_as_before)
    }
}

/// Times, ports and the order of parallel tests differ from run to run.
fn fails_alike(one: &Fault, other: &Fault) -> bool {
    let gist = |fault: &Fault| {
        let Fault::Red {
            command,
            how,
            lines,
            ..
        } = fault
        else {
            return None;
        };
        let lines = lines.lines().map(|line| line.replace(char::is_numeric, ""));
        let mut lines: Vec<_> = lines.collect();
        lines.sort();
        Some((command.clone(), how.clone(), lines))
    };
    gist(one) == gist(other)
}

impl Step<'_> {
    fn candidate_of(&self, task: TaskKey, commit: &Oid) -> Option<Candidate> {
        self.task(task)
            .candidate
            .clone()
            .filter(|candidate| candidate.commit() == Some(commit))
    }

    pub(super) fn checked(&mut self, task: TaskKey, commit: Oid, mut checked: Checked) {
        let Some(mut candidate) = self.candidate_of(task, &commit) else {
            return;
        };
        let is_on_its_host = checked.host == candidate.host;
        if !is_on_its_host && !self.take_second_opinion(task, &candidate, &checked) {
            return;
        }
        let out_of_order = self
            .state
            .ran_out_of_order(self.task(task), &candidate, &checked);
        for run in checked
            .runs
            .iter_mut()
            .filter(|run| run.passed && is_on_its_host)
        {
            self.explain_pass(task, &candidate, run);
            self.state.session.clear_probe(task, &run.command);
            if !candidate.has_passed(&run.command) {
                candidate.passed.push(run.command.clone());
            }
        }
        self.emit(Event::Checked {
            task,
            runs: checked.runs,
        });

        // It would be red again, and red without the slice too.
        if let Some(fault) = &checked.fault
            && self.task(task).hosts.open.by_checks
            && self.ask_for_hosts_after(task, fault)
        {
            return;
        }

        candidate.rounds += 1;
        candidate.reuse = checked.reuse;
        if out_of_order {
            candidate.in_full = true;
            candidate.passed.clear();
            return self.go_on_checking(task, candidate, commit);
        }
        candidate.doubts = checked.doubts;
        candidate.stage = match checked.fault {
            None => return self.go_on_checking(task, candidate, commit),
            Some(fault) => match &fault {
                Fault::Red { command, .. } => {
                    candidate.passed.retain(|passed| passed != command);
                    candidate.reds.push(command.clone());
                    self.state.session.batch_with_red = Some(self.task(task).batch);
                    Stage::Suspect(commit, fault)
                }
                _ => Stage::Faulty(fault),
            },
        };
        self.stack(task, candidate);
    }

    /// A check that passes where it was red had stale output, or company, or else is flaky.
    fn explain_pass(&mut self, task: TaskKey, before: &Candidate, run: &mut CheckRun) {
        if !before.reds.contains(&run.command) || before.reuse == Reuse::Named {
            return;
        }
        let ran_alone = self.state.reruns_alone(self.task(task), before);
        if before.doubts.crowded {
            self.state.session.note_upset_by_company(&run.command);
        }
        if !ran_alone || before.reds.last() != Some(&run.command) {
            run.flaky = true;
        } else if !self.state.lone_checks.contains(&run.command) {
            let mut checks = self.state.lone_checks.clone();
            checks.push(run.command.clone());
            self.set_lone_checks(checks);
            let warning = format!(
                "The check `{}` failed beside another and passed alone, so it runs alone from now on. If they share a \
                 database, a port or a file, list them in the config's `verify` with the same `lock`.",
                text::clip(&text::visible(&run.command), 200)
            );
            self.warn_of_task(task, warning);
        }
    }

    pub(super) fn set_lone_checks(&mut self, checks: Vec<String>) {
        if self.state.lone_checks != checks {
            self.emit(Event::RunAlone { checks });
        }
    }

    /// No check is in doubt. A slice is green once each has passed, or is red without it too and has been waived.
    fn go_on_checking(&mut self, task: TaskKey, mut candidate: Candidate, commit: Oid) {
        let own = self.task(task);
        let mut excused = candidate.excused.iter();
        let unwaived = excused.find(|red| !own.waived.contains(&red.command));
        candidate.stage = if !self.state.checks_left(own, &candidate).is_empty() {
            Stage::Built(commit)
        } else if let Some(red) = unwaived {
            Stage::Faulty(Fault::Red {
                command: red.command.clone(),
                how: red.how.clone(),
                lines: red.lines.clone(),
                already: true,
            })
        } else if own.waived.iter().all(|check| candidate.excuses(check)) {
            Stage::Green(commit)
        } else {
            // Its trailers call a check red that has passed, so it needs another commit.
            let checks = candidate.excused_checks();
            self.emit(Event::Waived { task, checks });
            return self.unstack(task);
        };
        self.stack(task, candidate);
    }

    /// `checked` is what was found on `parent`, the parent of `commit`.
    pub(super) fn parent_checked(
        &mut self,
        task: TaskKey,
        commit: &Oid,
        parent: Oid,
        checked: Checked,
    ) {
        let mut is_news = false;
        if let Some(Fault::Red { command, lines, .. }) = checked.fault {
            is_news = self.state.session.red_on(&parent, &command).is_none();
            self.state.session.note_red(KnownRed {
                commit: parent,
                command,
                lines,
                machine: checked.doubts.machine,
            });
        }
        // After news, the queue sees by itself whether that was the check in question or one before it.
        let is_suspect = self.task(task).phase.is_in_landing_queue()
            && self.candidate_of(task, commit).is_some();
        if is_suspect && !is_news {
            self.confirm_fault(task);
        }
    }

    /// The suspect slice needs no further run of its red check.
    pub(super) fn confirm_fault(&mut self, task: TaskKey) {
        let own = self.task(task);
        let Some(mut candidate) = own.candidate.clone() else {
            return;
        };
        let Stage::Suspect(commit, fault) = candidate.stage.clone() else {
            return;
        };
        let Fault::Red {
            command,
            how,
            lines,
            ..
        } = fault.clone()
        else {
            candidate.stage = Stage::Faulty(fault);
            return self.stack(task, candidate);
        };

        let before = self.state.session.red_on(&candidate.parent, &command);
        let machine = candidate.doubts.machine.as_ref().filter(|fault| {
            fault.is_certain || before.is_some_and(|red| red.machine.as_ref() == Some(fault))
        });
        let is_setup = self.state.is_setup(own, &command);
        let shown = text::visible(&command);
        let fault = match (machine, before) {
            (_, Some(_)) if is_setup => Fault::Machine(format!(
                "setup `{shown}` {how}, and fails without this task too. {CARRY_ON}\n{lines}"
            )),
            (Some(machine), _) => {
                let kind = if is_setup { "setup command" } else { "check" };
                let what = format!(
                    "The {kind} `{shown}` {how}, and that is the machine's fault. {} {CARRY_ON}",
                    machine.cause
                );
                Fault::Machine(with_lines(&what, &lines))
            }
            (None, Some(before)) if !self.state.is_about_its_change(own, &command) => {
                candidate.excused.push(Excused {
                    command,
                    how,
                    lines,
                    lines_without: before.lines.clone(),
                });
                let branch = self.state.branch_of(own).to_owned();
                let parent = candidate.parent.clone();
                self.note_red_branch(&branch, parent, candidate.excused_checks());
                return self.go_on_checking(task, candidate, commit);
            }
            (None, _) => fault,
        };
        candidate.stage = Stage::Faulty(fault);
        self.stack(task, candidate);
    }
}
