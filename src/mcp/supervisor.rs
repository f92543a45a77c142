//! One supervisor's session: where it works, and what it has been told.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::git::Repo;
use crate::link::frame::Hello;
use crate::plan::batch::{Ask, By};
use crate::plan::state::State;
use crate::plan::task::{Phase, Task};
use crate::store::layout::Layout;
use crate::sync::lock;
use crate::text;

pub struct Supervisor {
    pub repo: Repo,
    pub hello: Hello,
    pub layout: Layout,
    pub yes: bool,
    /// Warnings, and waits for a person, that it has read. It need not be woken for them, or pay for them, again.
    told: Mutex<BTreeSet<String>>,
}

impl Supervisor {
    pub fn new(repo: Repo, hello: Hello, yes: bool) -> Self {
        Self {
            layout: Layout::new(&hello.common),
            repo,
            hello,
            yes,
            told: Mutex::default(),
        }
    }

    fn told(&self) -> MutexGuard<'_, BTreeSet<String>> {
        lock(&self.told)
    }

    /// True the first time.
    pub fn tell(&self, news: &str) -> bool {
        self.told().insert(news.to_owned())
    }

    /// Whether it knows already that the task waits for a person.
    pub fn expects_person(&self, state: &State, task: &Task) -> bool {
        self.wait_for_person(state, task)
            .is_some_and(|wait| self.told().contains(&wait))
    }

    /// A name for what the task waits for, if only a person can give it.
    fn wait_for_person(&self, state: &State, task: &Task) -> Option<String> {
        match (state.holding_request(task), &task.phase) {
            (Some(request), _) => {
                (!state.may_answer(self.approver(), request)).then(|| request.id.clone())
            }
            (None, Phase::Obstructed { .. }) if state.batch_of(task).is_live() => {
                Some(format!("{}@{}", task.key, task.since))
            }
            _ => None,
        }
    }

    /// Who approves. All else is done in the supervisor's own name.
    pub fn approver(&self) -> By {
        if self.yes { By::Yes } else { By::Supervisor }
    }

    /// What takes the task further, in terms of tools. From here on, the supervisor counts as told.
    pub fn next(&self, state: &State, task: &Task) -> Option<String> {
        if let Some(blocker) = state.blocker(task) {
            self.next(state, blocker);
            return Some(format!("See to `{}` first.", text::clip(blocker.id(), 40)));
        }
        self.told().extend(self.wait_for_person(state, task));
        Some(match (state.holding_request(task), &task.phase) {
            (Some(request), _) if state.may_answer(self.approver(), request) => match request.ask {
                Ask::Question => "Answer with continue_task.".into(),
                Ask::NoChange => format!(
                    "Answer with continue_task. A person may accept it: `{}`.",
                    request.command()
                ),
                _ => "approve_task starts it.".into(),
            },
            (Some(request), phase) => {
                let then = match request.ask {
                    _ if phase.is_settled() => "",
                    Ask::Scope(_) | Ask::Hold | Ask::Review if task.has_model() => {
                        " Or send it back with continue_task."
                    }
                    Ask::MoreScope(_) => " Or refuse with continue_task.",
                    _ => " Then wait_task.",
                };
                format!(
                    "A person must answer, in the TUI or with `{}`.{then}",
                    request.command()
                )
            }
            (None, Phase::Obstructed { .. }) if state.batch_of(task).is_live() => {
                "Free those files, then wait_task.".into()
            }
            (None, phase) if phase.is_success() => return None,
            (None, Phase::Failed { replan: true, .. }) => {
                "amend_task it, or delegate_tasks a split that `replaces` it.".into()
            }
            _ if !state.successors(task).is_empty() => return None,
            _ if !task.red_already().is_empty() => format!(
                "delegate_tasks a mend of the branch, and it follows. Or a person runs `fanout land {}`.",
                state.operand(task)
            ),
            _ if task.failed_for_the_machine() && task.failed_in_the_queue() => {
                "Have the machine mended, then continue_task with how: checks.".into()
            }
            (None, Phase::Failed { .. } | Phase::Cancelled { .. })
                if state.may_rerun_unasked(task) =>
            {
                "continue_task retries it.".into()
            }
            (None, Phase::Failed { .. } | Phase::Cancelled { .. }) => {
                "delegate_tasks proposes it anew.".into()
            }
            _ if state.paused => "A person paused the work, and must run `fanout resume`.".into(),
            _ if state.is_moving(task) => return None,
            _ => "continue_task carries it on.".into(),
        })
    }

    /// A task's id and state, and what to do if it can't move.
    pub fn line(&self, state: &State, task: &Task) -> Value {
        let mut line = json!({"id": task.id(), "state": state.status(task).0});
        if let Some(request) = state.holding_request(task) {
            line["request"] = request.id.clone().into();
        }
        if let Some(next) = self.next(state, task) {
            line["next"] = next.into();
        }
        line
    }
}
