//! What follows when a slice can't land on the tip: a fix round, a stronger profile, a person, or the end.

use super::Step;
use crate::plan::attempt::{Attempt, AttemptResult, Cause};
use crate::plan::batch::Ask;
use crate::plan::event::Event;
use crate::plan::id::TaskKey;
use crate::plan::slice::Fault;
use crate::plan::task::{Next, Task};
use crate::text;

/// Attempts that follow one another with no word from a person.
pub const MOST_ATTEMPTS: usize = 6;

/// The attempts since a person last had a say.
fn streak(task: &Task) -> &[Attempt] {
    let start = task
        .attempts
        .iter()
        .rposition(|attempt| matches!(attempt.cause, Cause::Retry | Cause::Comment));
    &task.attempts[start.unwrap_or(0)..]
}

fn may_try_again(task: &Task) -> bool {
    streak(task).len() < MOST_ATTEMPTS && !task.checks_only
}

pub(super) fn has_fix_round_left(task: &Task) -> bool {
    let rung = task.rung();
    let fixes = streak(task)
        .iter()
        .filter(|attempt| attempt.cause == Cause::Fix && attempt.rung == rung)
        .count();
    let allowed = task.spec.ladder.get(rung).map_or(0, |rung| rung.fix_rounds);
    fixes < allowed as usize && may_try_again(task)
}

pub(super) fn has_stronger_profile_left(task: &Task) -> bool {
    task.rung() + 1 < task.spec.ladder.len() && may_try_again(task)
}

impl Step<'_> {
    pub(super) fn blame(&mut self, task: TaskKey, fault: Fault) {
        if self.ask_for_hosts_after(task, &fault) {
            return;
        }
        match fault {
            Fault::Red { already: true, .. } => self.stop_for_red_branch(task),
            Fault::Red {
                command,
                how,
                lines,
                ..
            } => {
                self.conclude(task, AttemptResult::CheckFailed);
                let kind = if self.state.is_setup(self.task(task), &command) {
                    "setup command"
                } else {
                    "check"
                };
                let what = format!("The {kind} `{}` {how}.", text::visible(&command));
                self.fix(task, &what, &lines);
            }
            Fault::Hook(lines) => {
                self.conclude(task, AttemptResult::HookRejected);
                self.fix(task, "A git hook rejected the commit.", &lines);
            }
            Fault::Message(lines) => {
                let id = self.state.operand(self.task(task));
                let what = format!(
                    "A git hook refuses its commit message. Give a subject: `fanout approve {id} \"SUBJECT\"`. \
                     Or set `commit.subject` in the config, and run `fanout retry --checks {id}`."
                );
                self.need_person(task, Ask::Subject, with_lines(&what, &lines));
            }
            Fault::Branch(lines) => {
                self.conclude(task, AttemptResult::BranchRefused);
                let own = self.task(task);
                let what = format!(
                    "A git hook refuses commits on {}. Run the plan again with `--branch NAME`, and this work lands \
                     there. Or let the hook pass, and run `fanout retry --checks {}`.",
                    self.state.branch_of(own),
                    self.state.operand(own)
                );
                self.fail(task, with_lines(&what, &lines));
            }
            Fault::Conflict(paths) => self.conflict(task, paths),
            Fault::Strays(strays) => self.strayed(task, strays),
            Fault::Empty => {
                let why = "The branch has this change already, so there is nothing to land.";
                if self.task(task).spec.reverts.is_none() {
                    self.ask_to_accept(task, why.into());
                } else {
                    self.conclude(task, AttemptResult::ChangedNothing);
                    self.fail(task, why.into());
                }
            }
            Fault::Unsigned(why) => self.need_person(
                task,
                Ask::Signing,
                format!("git could not sign its commit: {why}"),
            ),
            Fault::Broken(why) => self.fail(task, why),
            Fault::Machine(why) => {
                self.conclude(task, AttemptResult::MachineFault);
                self.fail(task, why);
            }
        }
    }

    fn fix(&mut self, key: TaskKey, what: &str, lines: &str) {
        let task = self.task(key);
        let failure = format!("{what}\n\n{lines}");
        let rung = task.rung();
        if has_fix_round_left(task) {
            let message = Some(format!(
                "{failure}\n\nYour changes are on the branch's new tip. Mend this, within your scope."
            ));
            self.queue(
                key,
                Next::Attempt {
                    cause: Cause::Fix,
                    rung,
                    message,
                },
            );
        } else {
            self.escalate(key, &failure, with_lines(what, lines));
        }
    }

    /// Hands the work to the next profile, or fails the task for `reason` if there is none.
    pub(super) fn escalate(&mut self, key: TaskKey, failure: &str, reason: String) {
        let task = self.task(key);
        let rung = task.rung() + 1;
        if has_stronger_profile_left(task) {
            let message = format!(
                "You take over from another worker, whose changes are in the worktree.\n\n{failure}"
            );
            self.queue(
                key,
                Next::Attempt {
                    cause: Cause::Escalate,
                    rung,
                    message: Some(message),
                },
            );
        } else {
            self.fail(key, reason);
        }
    }

    fn conflict(&mut self, key: TaskKey, paths: Vec<String>) {
        let named = text::some_of(paths.iter().map(|path| text::visible(path)), 20);
        self.conclude(key, AttemptResult::Conflict);
        let task = self.task(key);
        // A command that runs again starts from a clean tree, which would lose a hand edit.
        let repeatable = task.has_model() || !task.spec.packet.irreversible;
        if repeatable && may_try_again(task) {
            let message = format!(
                "The branch has moved, and your changes conflict with it. Resolve the markers in: {named}"
            );
            let next = Next::Attempt {
                cause: Cause::Conflict,
                rung: task.rung(),
                message: Some(message),
            };
            self.emit(Event::Contended { task: key, paths });
            self.queue(key, next);
        } else {
            self.fail(
                key,
                format!("Its changes conflict with the branch in {named}."),
            );
        }
    }
}

pub(super) fn with_lines(what: &str, lines: &str) -> String {
    format!("{what}\n{}", text::clip(lines.trim(), 1_000))
        .trim_end()
        .to_owned()
}
