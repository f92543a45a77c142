//! What the coordinator is told: landing notes and plan rows, built from state and never from narration.

use std::collections::BTreeSet;

use super::batch::{Batch, Source};
use super::id::BatchId;
use super::state::State;
use super::task::{Phase, Task};
use crate::text;

const ANSWER_BYTES: usize = 8_000;
const REPORT_BYTES: usize = 400;
const MOST_ROWS: usize = 100;

impl State {
    /// The coordinator's tasks that have come to rest since it was last told.
    pub fn unnoted(&self) -> impl Iterator<Item = &Task> {
        // A task that was proposed again while under way is in both batches.
        let mut seen = BTreeSet::new();
        self.coordinated()
            .flat_map(|batch| self.tasks_of(batch))
            .filter(move |task| is_news(task) && seen.insert(task.key))
    }

    /// Those of its batches that have settled or need replanning since it was last told, newest first.
    pub fn batches_to_report(&self) -> Vec<BatchId> {
        let is_due = |batch: &&Batch| {
            let news = || self.tasks_of(batch).filter(|task| is_news(task));
            let gave_up =
                news().any(|task| matches!(task.phase, Phase::Failed { replan: true, .. }));
            gave_up || self.tasks_of(batch).all(is_at_rest) && news().next().is_some()
        };
        let approved = self
            .coordinated()
            .rev()
            .filter(|batch| batch.approved_by().is_some());
        approved.filter(is_due).map(|batch| batch.id).collect()
    }

    fn coordinated(&self) -> impl DoubleEndedIterator<Item = &Batch> {
        self.batches
            .values()
            .filter(|batch| batch.header.source == Source::Coordinator && !batch.is_cleared())
    }

    pub fn landing_note(&self, task: &Task) -> String {
        let (status, reason) = self.status(task);
        let mut lines = vec![format!("{} {}", task.id(), status.name())];
        if let Some(commit) = task.phase.commit() {
            let files = text::some_of(task.changes().map(|change| text::visible(&change.path)), 8);
            let checks = match (self.checks(task).len(), task.waived.len()) {
                (0, _) => "unchecked".to_owned(),
                (all, 0) => format!("{} passed", text::count(all, "check")),
                (all, red) => format!("{red} of {} red, as without it", text::count(all, "check")),
            };
            lines[0] += &format!(" as {}: {files}; {checks}", commit.short());
        }
        let room = if task.is_explore() {
            ANSWER_BYTES
        } else {
            REPORT_BYTES
        };
        let is_worth_reading = task.phase.is_success() && task.has_model() || task.is_explore();
        let report = if is_worth_reading {
            task.report.as_deref()
        } else {
            None
        };
        // A stuck explorer's reason ends with its findings, which get more room as its report.
        let reason = reason.as_deref().map(|reason| {
            report
                .and_then(|report| reason.strip_suffix(report))
                .unwrap_or(reason)
        });
        lines.extend(reason.map(|reason| text::clip(reason.trim_end(), 1_500)));
        lines.extend(task.remarks().iter().map(|remark| text::clip(remark, 600)));
        lines.extend(report.map(|report| text::clip(report.trim(), room)));

        // An empty line stands only between two notes.
        let note = text::plain(&lines.join("\n"));
        let lines: Vec<_> = note
            .lines()
            .filter(|line| !line.trim().is_empty())
            .collect();
        lines.join("\n")
    }

    /// One line a task.
    pub fn rows(&self, branch: &str) -> String {
        let plan = self.plan_on(branch);
        let row = |task: &&Task| {
            let (status, reason) = self.status(task);
            let scope = text::some_of(task.scope.entries(), 4);
            let reason = reason
                .map(|reason| format!(" ({})", text::clip(&reason, 200)))
                .unwrap_or_default();
            text::one_line(&format!(
                "{} {}: {} [{scope}]{reason}",
                task.id(),
                status.name(),
                task.spec.packet.subject()
            ))
        };
        // Where there is no room for all, landed tasks matter least.
        let shown = plan
            .iter()
            .filter(|task| plan.len() <= MOST_ROWS || !task.phase.is_success());
        let mut rows: Vec<_> = shown.take(MOST_ROWS).map(row).collect();
        match plan.len() - rows.len() {
            0 if rows.is_empty() => rows.push("No tasks.".into()),
            0 => {}
            more => rows.push(format!("and {more} more")),
        }
        rows.join("\n")
    }

    /// What a fresh thread starts from.
    pub fn opening(&self, branch: &str) -> String {
        let mut newest_first = self.batches_on(branch).into_iter().rev();
        let goal = newest_first.find_map(|batch| batch.header.goal.as_ref());
        let mut parts = Vec::new();
        if !self.instructions.is_empty() {
            parts.push(format!(
                "The user's standing instructions:\n- {}",
                self.instructions.join("\n- ")
            ));
        }
        parts.extend(goal.map(|goal| format!("Goal: {goal}")));
        if !self.plan_on(branch).is_empty() {
            parts.push(format!("The plan:\n{}", self.rows(branch)));
        }
        parts.join("\n\n")
    }
}

fn is_at_rest(task: &Task) -> bool {
    task.phase.is_settled() || matches!(task.phase, Phase::Blocked { .. })
}

fn is_news(task: &Task) -> bool {
    !task.noted && is_at_rest(task)
}
