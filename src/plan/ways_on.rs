//! What to type next. Every task that has stopped short has a command that takes it further.

use super::batch::{Ask, Request};
use super::state::State;
use super::task::{Phase, Task};
use crate::text;

/// How far a chain of blocked tasks is followed for each of them, so that a long one costs no more than its length.
const LONGEST_CHAIN: usize = 100;

impl Request {
    /// What a person types to say yes.
    pub fn command(&self) -> String {
        format!("fanout approve {} {}", self.id, self.ask.choice_flag())
            .trim_end()
            .to_owned()
    }
}

impl State {
    /// The task as a command's argument. Its id alone would mean a newer task of that id on another branch.
    pub fn operand(&self, task: &Task) -> String {
        let branch = self.branch_of(task);
        let elsewhere = self
            .batches
            .values()
            .filter(|batch| batch.header.branch != branch);
        let is_shadowed = elsewhere
            .flat_map(|batch| self.tasks_of(batch))
            .any(|other| other.key > task.key && other.id() == task.id());
        if is_shadowed {
            format!("{}@:{}", task.operand(), text::shell_word(branch))
        } else {
            task.operand()
        }
    }

    /// The command that takes it further, if it needs one.
    pub fn next_command(&self, task: &Task) -> Option<String> {
        let id = self.operand(task);
        Some(match (self.holding_request(task), &task.phase) {
            (Some(request), _) if request.ask == Ask::Question => {
                format!("fanout steer {id} ANSWER")
            }
            (Some(request), _) => request.command(),
            (None, Phase::Blocked { .. }) => self.way_past_dependency(task),
            (None, Phase::Failed { .. }) if !task.red_already().is_empty() => {
                format!("fanout retry --checks {id}")
            }
            (None, Phase::Failed { .. }) if task.failed_for_the_machine() => "fanout resume".into(),
            (None, Phase::Failed { .. } | Phase::Cancelled { .. })
                if task.approved && self.successors(task).is_empty() =>
            {
                format!("fanout retry {id}")
            }
            (None, Phase::Obstructed { .. }) => "fanout resume".into(),
            (None, Phase::Queued(_)) if !self.is_moving(task) => "fanout resume".into(),
            _ if self.paused && self.is_moving(task) => "fanout resume".into(),
            _ => return None,
        })
    }

    /// Commands that take it further in another way.
    pub fn other_ways(&self, task: &Task) -> Vec<String> {
        let id = self.operand(task);
        let ask = self.holding_request(task).map(|request| &request.ask);
        let steer = format!("fanout steer {id} 'what to do differently'");
        let mut ways = match (ask, &task.phase) {
            (Some(Ask::NoChange), _) if task.has_model() => vec![steer],
            (Some(Ask::MoreScope(_) | Ask::Host(_)), _) => vec![format!("fanout reject {id}")],
            (None, Phase::Blocked { .. }) => {
                vec![self.without_dependency(task), format!("fanout cancel {id}")]
            }
            (None, Phase::Failed { .. }) if !task.red_already().is_empty() => {
                vec![format!("fanout land {id}"), format!("fanout mend {id}")]
            }
            (None, Phase::Failed { .. }) if task.approved && task.spec.reverts.is_none() => {
                let mut ways = vec![format!("fanout amend {id}")];
                if task.has_model() {
                    ways.insert(0, steer);
                }
                ways
            }
            _ => Vec::new(),
        };
        if !ways.is_empty() {
            let next = self.next_command(task);
            ways.retain(|way| Some(way) != next.as_ref());
        }
        ways
    }

    /// Whatever moves the task at the root of its dependencies, or else what frees it of them.
    fn way_past_dependency(&self, task: &Task) -> String {
        let mut root = task;
        for _ in 0..LONGEST_CHAIN {
            match self.blocked_on(root) {
                Some(need) => root = need,
                None if root.phase.is_success() || self.is_moving(root) => {
                    return "fanout resume".into();
                }
                None => break,
            }
        }
        match root.phase {
            Phase::Blocked { .. } => None,
            _ => self.next_command(root),
        }
        .unwrap_or_else(|| self.without_dependency(task))
    }

    fn blocked_on<'a>(&'a self, task: &'a Task) -> Option<&'a Task> {
        let Phase::Blocked { on } = &task.phase else {
            return None;
        };
        Some(self.latest_run_of(self.tasks.get(on)?))
    }

    fn without_dependency(&self, task: &Task) -> String {
        let blocker = self.blocked_on(task).map(Task::id);
        let mut flags = String::new();
        for id in task.spec.packet.after.iter() {
            if id.split('@').next() != blocker {
                flags += &format!(" --after={id}");
            }
        }
        if flags.is_empty() {
            flags = " --after=".into();
        }
        format!("fanout amend{flags} {}", self.operand(task))
    }
}
