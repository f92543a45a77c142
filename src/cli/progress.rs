//! The lines that a command prints while it follows work: one whenever a task has moved on, with the time so far.

use std::collections::BTreeMap;
use std::time::Instant;

use super::print;
use crate::link::Board;
use crate::plan::id::TaskKey;
use crate::plan::view::{Status, TaskView};
use crate::secrets::Secrets;
use crate::text;

const LINE_BYTES: usize = 200;

pub struct Progress {
    started: Instant,
    secrets: Secrets,
    last_lines: BTreeMap<TaskKey, String>,
}

impl Progress {
    /// Where the board's tasks stand now is no news.
    pub fn new(board: &Board, secrets: Secrets) -> Self {
        Self {
            started: Instant::now(),
            secrets,
            last_lines: board.seen().map(|task| (task.key, line_of(task))).collect(),
        }
    }

    pub fn note(&mut self, task: &TaskView) {
        let line = line_of(task);
        let is_quiet =
            task.state == Status::Proposed || task.trail.is_empty() && task.reason.is_none();
        if !is_quiet && self.last_lines.get(&task.key) != Some(&line) {
            self.print(&line);
        }
        self.last_lines.insert(task.key, line);
    }

    pub fn print(&self, line: &str) {
        let seconds = self.started.elapsed().as_secs();
        let line = text::clip(&self.secrets.redact(line), LINE_BYTES);
        print::aside(format!("{:>2}:{:02} {line}", seconds / 60, seconds % 60));
    }
}

fn line_of(task: &TaskView) -> String {
    let detail = match (&task.commit, &task.reason, task.trail.as_slice()) {
        (Some(commit), ..) => format!(" {}", commit.short()),
        (_, Some(reason), _) => format!(
            ": {}",
            reason
                .lines()
                .next()
                .unwrap_or_default()
                .trim_end_matches(':')
        ),
        (.., [.., before, now]) if task.state == Status::Working => {
            format!(": {now}, after {before}")
        }
        _ if task.state == Status::Working => format!(": {}", task.profile),
        _ => String::new(),
    };
    let host = task.host.as_ref().map(|host| format!(" on {host}"));
    format!(
        "{} {}{}{detail}",
        task.id,
        task.state.name(),
        host.unwrap_or_default()
    )
}
