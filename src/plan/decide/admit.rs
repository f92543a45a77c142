//! Starts the waiting tasks whose turn has come: their dependencies have landed, a slot is free, and no task that is
//! running or queued before them has part of their scope.

use super::Step;
use crate::plan::attempt::{Attempt, Cause};
use crate::plan::event::Event;
use crate::plan::hosts::LOCAL;
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::state::State;
use crate::plan::task::{Next, Phase, RUN_PROFILE, Task};
use crate::plan::waiting::WaitingIndex;

/// How far back a worker's predecessor is looked for.
const RECENT_TASKS: usize = 64;

/// What happens to a waiting task now.
enum Admission {
    Block {
        on: TaskKey,
    },
    Unblock,
    Begin,
    /// Its saved work joins the landing queue.
    Submit,
}

enum Needs {
    Met,
    Coming,
    Blocked(TaskKey),
}

impl Step<'_> {
    /// True if it put a task in the landing queue, which may have more to do now.
    pub(super) fn admit(&mut self) -> bool {
        let mut submitted = false;
        while let Some((task, admission)) = self.next_admission() {
            match admission {
                Admission::Block { on } => self.go(task, Phase::Blocked { on }),
                Admission::Unblock => {
                    let next = self.task(task).when_unblocked.clone();
                    self.queue(task, next.unwrap_or(Next::FIRST));
                }
                Admission::Begin => self.begin(task),
                Admission::Submit => {
                    self.submit(task);
                    submitted = true;
                }
            }
        }
        submitted
    }

    fn next_admission(&mut self) -> Option<(TaskKey, Admission)> {
        let state = &*self.state;
        let waiting = self.waiting.get_or_insert_with(|| WaitingIndex::of(state));
        let working = state
            .active_tasks()
            .filter(|task| task.phase == Phase::Working)
            .count();
        let has_slot = |batch: BatchId| {
            let settings = &state.batches[&batch].settings;
            // With hosts, memory is heeded when the task is given one.
            let is_held = settings.hosts.is_empty() && state.is_short_of_memory(LOCAL);
            working < if is_held { 1 } else { settings.workers }
        };

        while let Some(key) = waiting.next(has_slot) {
            let task = &state.tasks[&key];
            if let Some(admission) = examine(state, waiting, task, has_slot(task.batch)) {
                return Some((key, admission));
            }
        }
        None
    }

    fn begin(&mut self, key: TaskKey) {
        let Phase::Queued(next) = self.task(key).phase.clone() else {
            return;
        };
        // A fresh context has heard none of the steering so far.
        let is_fresh = matches!(
            next,
            Next::Attempt {
                cause: Cause::First | Cause::Escalate | Cause::Retry,
                ..
            }
        );
        let message = match next {
            Next::Check | Next::Interrupted => return self.go(key, Phase::Working),
            Next::Continue { message } => message,
            Next::Attempt {
                cause,
                rung,
                message,
            } => {
                let attempt = self.new_attempt(self.task(key), cause, rung);
                self.emit(Event::Attempted { task: key, attempt });
                message
            }
        };

        let unheard = self
            .task(key)
            .steering
            .iter()
            .filter(|steer| is_fresh || !steer.delivered);
        let steering: Vec<_> = unheard
            .map(|steer| format!("The user says: {}", steer.text))
            .collect();
        if !steering.is_empty() {
            self.emit(Event::Delivered { task: key });
        }
        let message = message
            .into_iter()
            .chain(steering)
            .reduce(|first, next| format!("{first}\n\n{next}"));
        self.emit(Event::Turned { task: key, message });
        self.go(key, Phase::Working);
    }

    fn new_attempt(&self, task: &Task, cause: Cause, rung: usize) -> Attempt {
        let rung = rung.min(task.spec.ladder.len().saturating_sub(1));
        let profile = task
            .spec
            .ladder
            .get(rung)
            .map_or(RUN_PROFILE, |rung| &rung.profile);
        let conversation = match (cause, task.attempts.last()) {
            (Cause::Fix | Cause::Conflict | Cause::Comment, Some(last)) => last.conversation,
            _ => task.attempts.len() + 1,
        };
        let predecessor = match cause {
            Cause::First => predecessor(self.state, task, profile),
            _ => None,
        };
        Attempt {
            cause,
            rung,
            profile: profile.to_owned(),
            conversation,
            predecessor,
            started: self.now,
            result: None,
        }
    }
}

/// `None` if it stays as it is. The index is then told what it waits for, unless it knows.
fn examine(
    state: &State,
    waiting: &mut WaitingIndex,
    task: &Task,
    has_slot: bool,
) -> Option<Admission> {
    let waits = matches!(task.phase, Phase::Queued(_) | Phase::Blocked { .. });
    if !waits || !state.batch_of(task).is_live() {
        return None;
    }
    if matches!(task.phase, Phase::Queued(_)) {
        waiting.keep_order(state, task);
    }
    match (needs(state, task), &task.phase) {
        (Needs::Blocked(on), Phase::Blocked { on: known }) if on == *known => return None,
        (Needs::Blocked(on), _) => return Some(Admission::Block { on }),
        (_, Phase::Blocked { .. }) => return Some(Admission::Unblock),
        (Needs::Coming, _) => return None,
        (Needs::Met, _) => {}
    }
    if state.paused {
        return None;
    }

    let needs_worker = task.phase != Phase::Queued(Next::Check);
    if needs_worker && !has_slot {
        waiting.wait_for_slot(task);
        return None;
    }
    if let Some(holder) = waiting.scope_holder(state, task) {
        waiting.wait_behind(task.key, holder);
        return None;
    }
    Some(if needs_worker {
        Admission::Begin
    } else {
        Admission::Submit
    })
}

fn needs(state: &State, task: &Task) -> Needs {
    let mut needs = Needs::Met;
    if !task.minds_order() {
        return needs;
    }
    for need in state
        .dependencies(task)
        .filter(|need| !need.phase.is_success())
    {
        let is_cycle = || need.key >= task.key && state.waits_for(need, task.key);
        if !state.is_moving(need) || is_cycle() {
            return Needs::Blocked(need.key);
        }
        needs = Needs::Coming;
    }
    needs
}

/// A landed task in the same area and on the same profile, whose worker's context is still free.
fn predecessor(state: &State, task: &Task, profile: &str) -> Option<TaskKey> {
    let recent = state
        .tasks
        .range(..task.key)
        .rev()
        .take(RECENT_TASKS)
        .map(|(_, other)| other);
    let free = |other: &&Task| {
        let landed = other.phase.commit().is_some() && !other.attempts.is_empty();
        task.has_model()
            && !task.is_explore()
            && landed
            && !other.context_reused
            && state.branch_of(other) == state.branch_of(task)
            && other.profile() == profile
    };
    recent
        .filter(free)
        .find(|other| task.needs.contains(&other.key) || other.scope.overlaps(&task.scope))
        .map(|other| other.key)
}
