//! How far the tasks of a wait have come, kept current at the cost of the tasks that an event concerns.

use std::collections::{BTreeMap, BTreeSet};

use super::Wait;
use crate::error::Result;
use crate::plan::event::Event;
use crate::plan::id::TaskKey;
use crate::plan::state::State;

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Going,
    Ended,
    NeedsAnswer,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    Going,
    AllEnded,
    /// A task needs an answer, or with `any`, one has ended.
    Enough,
}

/// What the journal's new lines concern.
#[derive(Default)]
pub struct Concerned {
    tasks: BTreeSet<TaskKey>,
    pub whole_plan: bool,
}

impl Concerned {
    pub fn add(&mut self, event: &Event) {
        self.tasks.extend(event.task());
        self.whole_plan |= matches!(
            event,
            Event::Restarted
                | Event::Paused { .. }
                | Event::Supplied { .. }
                | Event::Approved { .. }
                | Event::Declined { .. }
                | Event::Cleared { .. }
                | Event::Amended { .. }
                | Event::Replaced { .. }
        );
    }
}

/// The tasks that are waited for.
pub struct Followed<'a> {
    wait: &'a Wait<'a>,
    /// Each with its id, under which an amended batch has a new task.
    tasks: Vec<(String, TaskKey)>,
    keys: BTreeSet<TaskKey>,
    going: BTreeSet<TaskKey>,
    /// The followed tasks whose progress is that of a task that blocks them.
    blocked_by: BTreeMap<TaskKey, Vec<TaskKey>>,
    #[cfg(test)]
    looks: usize,
}

impl<'a> Followed<'a> {
    pub fn new(wait: &'a Wait<'a>, state: &State) -> Result<Self> {
        let mut keys = BTreeSet::new();
        let mut tasks = Vec::new();
        for task in wait.chosen(state)? {
            if keys.insert(task.key) {
                tasks.push((task.id().to_owned(), task.key));
            }
        }
        Ok(Self {
            wait,
            tasks,
            keys,
            going: BTreeSet::new(),
            blocked_by: BTreeMap::new(),
            #[cfg(test)]
            looks: 0,
        })
    }

    pub fn keys_in_order(&self) -> Vec<TaskKey> {
        self.tasks.iter().map(|(_, key)| *key).collect()
    }

    pub fn check_all(&mut self, state: &State) -> Verdict {
        self.tasks.retain_mut(|(id, key)| {
            let current = state.tasks.get(key).filter(|task| !task.replaced);
            let Some(task) = current.or_else(|| state.find(id).ok()) else {
                return false;
            };
            *key = task.key;
            true
        });
        self.keys = self.tasks.iter().map(|(_, key)| *key).collect();
        self.going.clear();
        self.blocked_by.clear();
        self.check(state, self.keys.clone())
    }

    pub fn check_concerned(&mut self, state: &State, concerned: Concerned) -> Verdict {
        if concerned.whole_plan {
            return self.check_all(state);
        }
        let mut keys = BTreeSet::new();
        for key in concerned.tasks {
            keys.extend(self.keys.get(&key));
            keys.extend(self.blocked_by.remove(&key).unwrap_or_default());
        }
        self.check(state, keys)
    }

    fn check(&mut self, state: &State, keys: BTreeSet<TaskKey>) -> Verdict {
        let mut enough = false;
        for key in keys {
            #[cfg(test)]
            {
                self.looks += 1;
            }

            let progress = self.progress(state, key);
            if progress == Progress::Going {
                self.going.insert(key);
            } else {
                self.going.remove(&key);
                enough |= progress == Progress::NeedsAnswer || self.wait.any;
            }
        }
        if enough {
            Verdict::Enough
        } else if self.going.is_empty() {
            Verdict::AllEnded
        } else {
            Verdict::Going
        }
    }

    fn progress(&mut self, state: &State, key: TaskKey) -> Progress {
        // The plan drops only tasks that have settled.
        let Some(mut task) = state.tasks.get(&key) else {
            return Progress::Ended;
        };
        if let Some(blocker) = state.blocker(task) {
            self.blocked_by.entry(blocker.key).or_default().push(key);
            task = blocker;
        }

        // While the engine winds down, a task is still at work in a batch that has stopped.
        let at_work = task.phase.is_running() && state.request_of(task.key).is_none();
        if task.phase.is_settled() {
            Progress::Ended
        } else if at_work || state.is_moving(task) || (self.wait.patient)(state, task) {
            Progress::Going
        } else {
            Progress::NeedsAnswer
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::batch::By;
    use crate::plan::id::BatchId;
    use crate::plan::task::{Next, Phase};

    const BATCH: BatchId = BatchId(1);

    fn moved(task: u64, phase: Phase) -> Event {
        Event::Moved {
            task: TaskKey(task),
            phase,
        }
    }

    fn all_at_work(tasks: u64) -> State {
        let mut events = vec![Event::Proposed {
            batch: BATCH,
            header: Default::default(),
            tasks: (1..=tasks).map(TaskKey).collect(),
        }];
        for task in 1..=tasks {
            events.push(Event::Added {
                task: TaskKey(task),
                batch: BATCH,
                spec: Default::default(),
                needs: Vec::new(),
            });
        }
        events.push(Event::Supplied {
            batch: BATCH,
            settings: Default::default(),
            untrusted: None,
        });
        events.push(Event::Approved {
            batch: BATCH,
            by: By::Yes,
        });
        events.push(moved(1, Phase::Working));
        events.extend((2..=tasks).map(|task| moved(task, Phase::Queued(Next::FIRST))));

        let mut state = State::default();
        for event in &events {
            state.apply(event, 0).unwrap();
        }
        state
    }

    #[test]
    fn an_event_about_one_task_costs_one_look_and_the_last_one_ends_the_wait() {
        const TASKS: u64 = 10_000;
        let wait = Wait {
            names: &[],
            any: false,
            limit: None,
            published: false,
            patient: &|_, _| false,
        };

        let mut state = all_at_work(TASKS);
        let mut followed = Followed::new(&wait, &state).unwrap();
        assert_eq!(followed.check_all(&state), Verdict::Going);

        for task in (1..=TASKS).rev() {
            let event = moved(
                task,
                Phase::Cancelled {
                    reason: String::new(),
                },
            );
            state.apply(&event, 0).unwrap();
            let mut concerned = Concerned::default();
            concerned.add(&event);

            followed.looks = 0;
            let verdict = followed.check_concerned(&state, concerned);
            assert_eq!(followed.looks, 1);
            assert_eq!(verdict == Verdict::AllEnded, task == 1);
        }
    }
}
