//! Moves whatever can move: the head of each queue, dependants, and queued tasks whose turn has come.

use super::Step;
use crate::plan::batch::Ask;
use crate::plan::event::Event;
use crate::plan::id::TaskKey;
use crate::plan::outcome::Verdict;
use crate::plan::queue::QueueEntry;
use crate::plan::slice::{Fault, Stage};
use crate::plan::state::State;
use crate::plan::task::{Attempt, Cause, Next, Phase, RUN_PROFILE, Task};
use crate::text;

/// How far back a worker's predecessor is looked for.
const RECENT_TASKS: usize = 64;
/// How many slices land in one move of the branch.
const MOST_TOGETHER: usize = 8;

enum Move {
    Blame(Fault),
    Stop(Ask),
    Land,
}

enum Needs {
    Met,
    Coming,
    Blocked(TaskKey),
}

impl Step<'_> {
    pub(super) fn advance(&mut self) {
        self.continue_within_budget();
        loop {
            while let Some((task, next)) = self.next_in_queue() {
                match next {
                    Move::Blame(fault) => self.blame(task, fault),
                    Move::Stop(ask) => self.stop(task, ask),
                    Move::Land => self
                        .green_from(task)
                        .into_iter()
                        .for_each(|task| self.go(task, Phase::Landing)),
                }
            }
            if !self.admit() {
                return;
            }
        }
    }

    fn next_in_queue(&self) -> Option<(TaskKey, Move)> {
        let state = &*self.state;
        state
            .stack()
            .into_iter()
            .filter(|entry| entry.task.phase == Phase::Checking)
            .find_map(|entry| {
                let (task, branch) = (entry.task, &state.batch_of(entry.task).header.branch);
                let next = match (entry.stage?, state.stop_for_person(task)) {
                    (Stage::Faulty(fault), _) if entry.on_tip => Move::Blame(fault.clone()),
                    (Stage::Green(_), _) if state.awaits_review(task) => return None,
                    (Stage::Green(_), Some(ask)) => Move::Stop(ask),
                    (Stage::Green(_), None)
                        if entry.on_tip && !state.paused && !state.is_landing_on(branch) =>
                    {
                        Move::Land
                    }
                    _ => return None,
                };
                Some((task.key, next))
            })
    }

    /// The slice, and those of its batch right behind it that need nothing more either.
    fn green_from(&self, first: TaskKey) -> Vec<TaskKey> {
        let (state, batch) = (&*self.state, self.task(first).batch);
        let is_ready = |QueueEntry { task, stage, .. }: &QueueEntry| {
            let waits = state.awaits_review(task) || state.stop_for_person(task).is_some();
            task.batch == batch && matches!(stage, Some(Stage::Green(_))) && !waits
        };
        let entries = state
            .stack()
            .into_iter()
            .skip_while(|entry| entry.task.key != first);
        entries
            .take_while(is_ready)
            .take(MOST_TOGETHER)
            .map(|entry| entry.task.key)
            .collect()
    }

    fn stop(&mut self, task: TaskKey, ask: Ask) {
        let review = self
            .task(task)
            .review
            .as_ref()
            .filter(|review| review.verdict != Verdict::Approve)
            .map(|review| {
                let verdict = if review.verdict == Verdict::Unclear {
                    "gave no clear verdict"
                } else {
                    "requests changes"
                };
                format!(
                    "The reviewer {verdict}: {}",
                    text::clip(review.findings.trim(), 2_000)
                )
            });
        let own = match ask {
            Ask::Unchecked => {
                Some("It has no check, so it is unchecked and only a person can land it.")
            }
            Ask::Hold => Some("Its checks passed, and `hold` keeps it for a person."),
            _ => None,
        };
        let text = own
            .map(String::from)
            .into_iter()
            .chain(review)
            .collect::<Vec<_>>()
            .join(" ");
        self.need_person(task, ask, text);
    }

    /// One pass in plan order. True if it put a task in the landing queue, which may have more to do now.
    fn admit(&mut self) -> bool {
        let mut claimed: Vec<_> = self
            .state
            .open_tasks()
            .filter(|task| task.phase.is_running())
            .map(|task| task.key)
            .collect();
        let mut working = claimed
            .iter()
            .filter(|key| self.task(**key).phase == Phase::Working)
            .count();
        let mut submitted = false;
        let waits = |task: &&Task| matches!(task.phase, Phase::Queued(_) | Phase::Blocked { .. });
        for key in self
            .state
            .open_tasks()
            .filter(waits)
            .map(|task| task.key)
            .collect::<Vec<_>>()
        {
            let task = self.task(key);
            let batch = self.state.batch_of(task);
            if !batch.is_live() {
                continue;
            }
            let (slots, to_check) = (
                batch.settings.workers,
                task.phase == Phase::Queued(Next::Check),
            );
            let needs = if task.attempts.is_empty() {
                needs(self.state, task)
            } else {
                Needs::Met
            };
            match (&needs, &task.phase) {
                (Needs::Blocked(on), phase) => {
                    if *phase != (Phase::Blocked { on: *on }) {
                        self.go(key, Phase::Blocked { on: *on });
                    }
                    continue;
                }
                (_, Phase::Blocked { .. }) => self.queue(key, Next::FIRST),
                _ => {}
            }
            let task = self.task(key);
            let ready =
                matches!(needs, Needs::Met) && !self.state.paused && (to_check || working < slots);
            let free = ready
                && !claimed
                    .iter()
                    .any(|other| self.task(*other).contends_with(task));
            if free && to_check {
                self.submit(key);
                submitted = true;
            } else if free {
                self.begin(key);
                working += 1;
            }
            // A task that waits keeps its turn, so that overlapping tasks run in plan order.
            if self.task(key).phase != Phase::NeedsYou {
                claimed.push(key);
            }
        }
        submitted
    }

    fn begin(&mut self, key: TaskKey) {
        let task = self.task(key);
        let Phase::Queued(next) = task.phase.clone() else {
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
                let rung = rung.min(task.spec.ladder.len().saturating_sub(1));
                let profile = task
                    .spec
                    .ladder
                    .get(rung)
                    .map_or(RUN_PROFILE, |rung| &rung.profile)
                    .to_owned();
                let continued = task
                    .attempts
                    .last()
                    .filter(|_| matches!(cause, Cause::Fix | Cause::Conflict | Cause::Comment));
                let conversation =
                    continued.map_or(task.attempts.len() + 1, |last| last.conversation);
                let predecessor =
                    predecessor(self.state, task, &profile).filter(|_| cause == Cause::First);
                let attempt = Attempt {
                    cause,
                    rung,
                    profile,
                    conversation,
                    predecessor,
                    started: self.now,
                    result: None,
                };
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
}

fn needs(state: &State, task: &Task) -> Needs {
    let mut needs = Needs::Met;
    for need in task.needs.iter().filter_map(|key| state.tasks.get(key)) {
        let rerun = || {
            state
                .tasks
                .values()
                .rev()
                .find(|other| !other.replaced && other.id() == need.id())
        };
        let need = if need.replaced {
            rerun().unwrap_or(need)
        } else {
            need
        };
        if need.phase.is_success() {
            continue;
        }
        // Waiting in turn for a later task could wait for ever, since that one may be behind this one's scope.
        if !state.is_moving(need) || need.key >= task.key {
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
            && other.profile() == profile
    };
    recent
        .filter(free)
        .find(|other| task.needs.contains(&other.key) || other.scope.overlaps(&task.scope))
        .map(|other| other.key)
}
