//! Tasks before they are validated. However they were written, an error can say where one of them is.

use super::{Intake, lacks_scope};
use crate::error::Error;
use crate::plan::decide::GitStatus;
use crate::plan::file::{PlanFile, Problem};
use crate::plan::packet::Packet;
use crate::plan::task::Row;
use crate::tasklist::Mentions;

const MOST_NAMED: usize = 50;

/// Tasks as they were written, and how to say where one of them is.
pub struct Draft {
    pub plan: PlanFile,
    /// One for each task, or none.
    pub marks: Vec<Mark>,
    pub place: Box<dyn Fn(Problem) -> Error + Send + Sync>,
    /// Tasks may have no scope yet.
    pub unscoped: bool,
    pub only: Vec<String>,
    pub again: bool,
    /// Why it has no task, if it has none.
    pub nothing: Option<String>,
}

/// What is settled about a task beside its packet.
#[derive(Clone, Default)]
pub struct Mark {
    /// Its hash as it was first written, which a scope given later does not change.
    pub hash: Option<String>,
    pub row: Option<Row>,
    pub list: Option<String>,
    pub wording: Option<String>,
    pub git_status: Option<GitStatus>,
    /// Where its scope is to be looked for, until that has been done.
    pub mentions: Option<Mentions>,
}

impl Draft {
    pub fn given(plan: PlanFile) -> Self {
        let place = Box::new(|problem: Problem| problem.error);
        Self {
            plan,
            marks: Vec::new(),
            place,
            unscoped: false,
            only: Vec::new(),
            again: false,
            nothing: None,
        }
    }

    /// Keeps some of a list's tasks, which errors still place where they were written.
    pub fn with_only(self, keeps: impl Fn(&Packet) -> bool) -> Self {
        let kept: Vec<_> = (0..self.plan.tasks.len())
            .filter(|at| keeps(&self.plan.tasks[*at]))
            .collect();
        let (tasks, marks) = kept
            .iter()
            .map(|at| (self.plan.tasks[*at].clone(), self.marks[*at].clone()))
            .unzip();
        let place = Box::new(move |problem: Problem| {
            (self.place)(Problem {
                place: problem.place.map(|(at, key)| (kept[at], key)),
                ..problem
            })
        });
        Self {
            plan: PlanFile { tasks, ..self.plan },
            marks,
            place,
            ..self
        }
    }

    /// The hash of the task that was written at `index`, and is now `packet`.
    pub fn hash(&self, index: usize, packet: &Packet) -> String {
        let written = self.marks.get(index).and_then(|mark| mark.hash.clone());
        written.unwrap_or_else(|| packet.hash())
    }

    /// The tasks that can't start for want of a scope.
    pub fn without_scope(&self, intake: &Intake) -> Vec<usize> {
        if !self.unscoped {
            return Vec::new();
        }
        let would_run = |at: usize, packet: &Packet| {
            let git_status = intake.git_status(packet, self.hash(at, packet));
            self.again || matches!(git_status, GitStatus::Open | GitStatus::Squashed(_))
        };
        let tasks = self.plan.tasks.iter().enumerate();
        tasks
            .filter(|(at, packet)| lacks_scope(packet) && would_run(*at, packet))
            .map(|(at, _)| at)
            .collect()
    }

    pub fn no_scope(&self, tasks: &[usize], why: &str) -> Error {
        let mut lines = Vec::new();
        for at in tasks.iter().take(MOST_NAMED) {
            let problem = Problem::new(*at, "write", Error::new(&self.plan.tasks[*at].id));
            lines.push((self.place)(problem).message);
        }
        if tasks.len() > MOST_NAMED {
            lines.push(format!("and {} more", tasks.len() - MOST_NAMED));
        }

        let subject = match tasks {
            [_] => "this task has",
            _ => "these tasks have",
        };
        let lines = lines.join("\n  ");
        Error::refused(format!("{subject} no write scope, and {why}:\n  {lines}")).hint(
            "Name each one's files, as in `Touch: src/a.rs` or in JSON `\"files\": [\"src/a.rs\"]`, or pick other tasks with --only.",
        )
    }
}
