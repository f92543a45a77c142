//! A branch whose checks are red before any slice. A person may land on it all the same, or have it mended.

use super::Step;
use super::blame::with_lines;
use crate::error::Result;
use crate::plan::attempt::AttemptResult;
use crate::plan::batch::{Ask, By};
use crate::plan::event::Event;
use crate::plan::id::{Oid, TaskKey};
use crate::plan::session::KnownRed;
use crate::plan::state::{RedBranch, State};
use crate::plan::task::Task;
use crate::text;

impl State {
    /// The tasks that have failed only because this branch is red.
    pub fn waiting_for_mend<'a>(&'a self, branch: &'a str) -> impl Iterator<Item = &'a Task> {
        let repeated = self.repeated();
        self.tasks.values().filter(move |task| {
            !task.replaced
                && !repeated.contains(&task.key)
                && !task.red_already().is_empty()
                && self.branch_of(task) == branch
        })
    }
}

impl Step<'_> {
    pub(super) fn note_red_branch(&mut self, branch: &str, commit: Oid, checks: Vec<String>) {
        let is_known = match self.state.red_branches.get(branch) {
            Some(known) => known.commit == commit && known.checks == checks,
            None => checks.is_empty(),
        };
        if !is_known {
            self.emit(Event::BranchRed {
                branch: branch.to_owned(),
                commit,
                checks,
            });
        }
    }

    pub(super) fn stop_for_red_branch(&mut self, task: TaskKey) {
        let own = self.task(task);
        let id = self.state.operand(own);
        let mut sentences = Vec::new();
        let mut evidence = Vec::new();
        for red in own.candidate.iter().flat_map(|built| &built.excused) {
            sentences.push(format!(
                "The check `{}` {}, and was already red before this task.",
                text::visible(&red.command),
                red.how
            ));
            if !red.lines.trim().is_empty() || !red.lines_without.trim().is_empty() {
                evidence.push(with_lines("With this task:", &red.lines));
                evidence.push(with_lines("Without it:", &red.lines_without));
            }
        }
        if self.state.checks(own).len() > sentences.len() {
            sentences.push("Its other checks pass.".into());
        }
        sentences.push(format!(
            "`fanout land {id}` lands it all the same, and `fanout mend {id}` asks for a task that mends the branch. \
             Or mend it yourself, or give worktrees what it lacks with `setup` or .worktreeinclude; then retry with \
             --checks."
        ));
        evidence.insert(0, sentences.join(" "));

        self.conclude(task, AttemptResult::RedAlready);
        self.fail(task, evidence.join("\n"));
    }

    /// Its checks all run again on the commit that lands, and each that is red must still be red without it.
    pub(super) fn land_anyway(&mut self, by: By, task: TaskKey) -> Result<&'static str> {
        self.may_reopen(by, task)?;
        if !by.is_person() {
            return Err(self.refusal(
                task,
                "may be landed only by a person",
                "Ask for `fanout land`.",
            ));
        }
        let own = self.task(task);
        let ask = self.state.request_of(task).map(|request| &request.ask);
        if matches!(ask, Some(Ask::Unchecked | Ask::Hold | Ask::Review)) {
            return Ok(self.release(task));
        }
        let checks = own.red_already();
        if checks.is_empty() {
            let hint = match self.state.next_command(own) {
                Some(next) => format!("`{next}` takes it further."),
                None => "It lands by itself if its checks pass.".into(),
            };
            let what = "has not stopped only at checks that are red without it too";
            return Err(self.refusal(task, what, &hint));
        }

        if own.spec.reviewer.is_none() {
            self.emit(Event::Released { task });
        }
        self.emit(Event::Waived { task, checks });
        self.recheck(task);
        Ok("goes on to land, with its red checks named in its trailers")
    }

    /// The task's slice is the branch's tip now. If it has mended a check, the slices that waited for that go on.
    pub(super) fn follow_red_branch(&mut self, landed: TaskKey, commit: &Oid) {
        let own = self.task(landed);
        let branch = self.state.branch_of(own).to_owned();
        let (Some(known), Some(slice)) = (self.state.red_branches.get(&branch), &own.candidate)
        else {
            return;
        };
        let RedBranch {
            commit: mut seen_at,
            mut checks,
        } = known.clone();
        let slice = slice.clone();

        let is_mended = checks.iter().any(|check| slice.has_passed(check));
        checks.retain(|check| !slice.has_passed(check));
        if !slice.excused.is_empty() {
            seen_at = commit.clone();
            checks = slice.excused_checks();
        }
        self.note_red_branch(&branch, seen_at, checks);
        for red in &slice.excused {
            self.state.session.note_red(KnownRed {
                commit: commit.clone(),
                command: red.command.clone(),
                lines: red.lines.clone(),
                machine: None,
            });
        }
        if !is_mended {
            return;
        }

        let may_follow = |task: &&Task| {
            self.state.batch_of(task).is_live()
                && task.red_already().iter().any(|red| slice.has_passed(red))
        };
        let followers = self.state.waiting_for_mend(&branch).filter(may_follow);
        for task in followers.map(|task| task.key).collect::<Vec<_>>() {
            self.recheck(task);
        }
    }
}
