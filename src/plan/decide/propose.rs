//! A new or amended batch. A task that is under way or done already joins it as it is, and is never run twice.

use std::collections::BTreeMap;

use super::{Said, Step};
use crate::plan::batch::{Ask, By, Header, Untrusted};
use crate::plan::event::Event;
use crate::plan::file::start_order;
use crate::plan::id::{BatchId, Oid, TaskKey};
use crate::plan::money::Money;
use crate::plan::settings::BatchSettings;
use crate::plan::state::State;
use crate::plan::task::{Next, Phase, Spec, Task, Work};
use crate::text;

/// Its tasks have been validated.
#[derive(Debug, Clone, Default)]
pub struct Proposal {
    pub header: Header,
    pub settings: BatchSettings,
    pub untrusted: Option<Untrusted>,
    pub entries: Vec<Entry>,
    /// Repeats tasks that are done.
    pub again: bool,
    pub budget: Option<Money>,
    /// When git was asked what has landed.
    pub read_at: u64,
    /// The pending batch whose open tasks these replace.
    pub amends: Option<BatchId>,
}

#[derive(Debug, Clone, Default)]
pub struct Entry {
    pub spec: Spec,
    pub git_status: GitStatus,
}

/// What git says of a task.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum GitStatus {
    #[default]
    Open,
    /// Another clone began it, and left this.
    Begun(Work),
    /// Its worker was done there, so only the checks are left.
    Finished(Work),
    Landed(Oid),
    /// A person has said that it landed as this commit, whose trailers are gone.
    Vouched(Oid),
    /// It landed elsewhere, and its operator checks have not been recorded.
    PendingOperator(Oid),
    Answered(String),
    /// It landed as this commit, and may be in the branch without its trailers.
    Squashed(Oid),
    /// It failed or was cancelled, and stays so.
    Ended(Phase),
}

impl GitStatus {
    pub fn is_done(&self) -> bool {
        matches!(
            self,
            Self::Landed(_) | Self::Vouched(_) | Self::PendingOperator(_) | Self::Answered(_)
        )
    }

    /// Approving its batch sets it going.
    pub fn is_unfinished(&self) -> bool {
        matches!(self, Self::Open | Self::Begun(_) | Self::Finished(_))
    }
}

/// What becomes of one entry.
#[derive(Clone, Copy)]
enum Fate {
    Join(TaskKey),
    Adopt(TaskKey),
    /// A new task, in place of one that never began.
    New(Option<TaskKey>),
}

impl State {
    /// What became of a batch that has just been proposed under this budget.
    pub fn describe_proposed(&self, batch: BatchId, budget: Option<Money>) -> Said {
        let Some(batch) = self.batches.get(&batch) else {
            return Said::default();
        };
        let mut sentences = Vec::new();

        let done: Vec<_> = self
            .tasks_of(batch)
            .filter(|task| task.phase.is_success())
            .map(Task::id)
            .collect();
        if !done.is_empty() {
            sentences.push(format!(
                "Already done, and not redone: {}. --again repeats them.",
                text::some_of(done, 10)
            ));
        } else if self.still_open(batch).next().is_none() {
            sentences.push("Nothing is open.".into());
        }

        let has_other_budget =
            |task: &&Task| budget.is_some_and(|budget| budget != self.batch_of(task).limit().usd);
        let unbound = text::some_of(
            self.still_open(batch)
                .filter(has_other_budget)
                .map(Task::id),
            10,
        );
        if !unbound.is_empty() {
            sentences.push(format!("Under way already, and under another budget: {unbound}. `fanout resume --budget` sets that one."));
        }

        Said {
            text: sentences.join("\n"),
            tasks: self.tasks_of(batch).map(|task| task.key).collect(),
            cards: if batch.is_on_card() {
                vec![batch.id]
            } else {
                Vec::new()
            },
        }
    }
}

impl Step<'_> {
    pub(super) fn propose(&mut self, by: By, proposal: Proposal) -> BatchId {
        let fates = self.fates(&proposal);
        let Proposal {
            header,
            settings,
            untrusted,
            entries,
            again,
            budget,
            amends,
            ..
        } = proposal;
        let batch = amends.unwrap_or(BatchId(self.state.last_batch.0 + 1));

        // Keys follow the start order, so that a dependency is always seen before its dependant.
        let packets: Vec<_> = entries.iter().map(|entry| &entry.spec.packet).collect();
        let order = start_order(&packets).unwrap_or_else(|_| (0..entries.len()).collect());
        let (mut keys, mut last) = (
            vec![TaskKey::default(); entries.len()],
            self.state.last_task.0,
        );
        for at in &order {
            last += u64::from(matches!(fates[*at], Fate::New(_)));
            keys[*at] = if let Fate::Join(key) | Fate::Adopt(key) = fates[*at] {
                key
            } else {
                TaskKey(last)
            };
        }
        let by_id: BTreeMap<_, _> = packets
            .iter()
            .map(|packet| packet.id.as_str())
            .zip(keys.iter().copied())
            .collect();
        let find = |id: &String| {
            by_id
                .get(id.as_str())
                .copied()
                .or_else(|| self.state.find(id).ok().map(|task| task.key))
        };
        let needs: Vec<Vec<_>> = packets
            .iter()
            .map(|packet| packet.after.iter().filter_map(find).collect())
            .collect();

        let on_branch = |task: &Task| self.state.batch_of(task).header.branch == header.branch;
        let is_quiet = !self
            .state
            .open_tasks()
            .any(|task| task.phase.is_running() && on_branch(task));
        if is_quiet
            && self
                .state
                .tips
                .get(&header.branch)
                .is_some_and(|tip| *tip != header.base)
        {
            self.emit(Event::Tip {
                branch: header.branch.clone(),
                commit: header.base.clone(),
            });
        }
        match amends {
            Some(_) => self.amend(by, batch, header, &keys),
            None => self.emit(Event::Proposed {
                batch,
                header,
                tasks: keys.clone(),
            }),
        }
        self.set_settings(batch, settings, untrusted, budget);
        let mut bereft = Vec::new();
        for at in order {
            let (task, mut spec, needs) = (
                keys[at],
                Box::new(entries[at].spec.clone()),
                needs[at].clone(),
            );
            match fates[at] {
                Fate::Join(_) => {}
                Fate::Adopt(_) => {
                    bereft.push(self.task(task).batch);
                    spec.hash.clone_from(&self.task(task).spec.hash);
                    self.adopt(task, batch, spec, needs);
                }
                Fate::New(local_task) => {
                    if let Some(local_task) = local_task {
                        bereft.push(self.task(local_task).batch);
                        self.withdraw(local_task, "A later batch took its place.");
                    }
                    self.emit(Event::Added {
                        task,
                        batch,
                        spec,
                        needs,
                    });
                    if !again {
                        self.take_git_status(task, entries[at].git_status.clone());
                    }
                }
            }
        }
        bereft.sort();
        bereft.dedup();
        bereft
            .into_iter()
            .filter(|other| *other != batch)
            .for_each(|other| self.revise_card(other));
        self.present_card(by, batch);
        batch
    }

    fn fates(&self, proposal: &Proposal) -> Vec<Fate> {
        let state = &*self.state;
        let on_branch = |task: &&Task| {
            !task.replaced && state.batch_of(task).header.branch == proposal.header.branch
        };
        let local_tasks: BTreeMap<_, _> = state
            .tasks
            .values()
            .filter(on_branch)
            .map(|task| ((task.id(), task.spec.hash.as_str()), task))
            .collect();
        let amended = proposal
            .amends
            .iter()
            .flat_map(|batch| state.still_open(&state.batches[batch]));
        let amended: BTreeMap<_, _> = amended.map(|task| (task.id(), task)).collect();
        let fate = |Entry { spec, git_status }: &Entry| {
            if let Some(task) = amended.get(spec.packet.id.as_str()) {
                return if state.is_moving(task) || task.phase.is_running() {
                    Fate::Join(task.key)
                } else {
                    Fate::Adopt(task.key)
                };
            }
            let Some(local_task) = local_tasks.get(&(spec.packet.id.as_str(), spec.hash.as_str()))
            else {
                return Fate::New(None);
            };
            let in_git = matches!(
                git_status,
                GitStatus::Landed(_) | GitStatus::Vouched(_) | GitStatus::PendingOperator(_)
            );
            let accepted =
                local_task.attempts.is_empty() && matches!(git_status, GitStatus::Squashed(_));
            let stands = local_task.is_explore()
                || in_git
                || accepted
                || local_task.since >= proposal.read_at;
            match &local_task.phase {
                phase if phase.is_success() && stands && !proposal.again => {
                    Fate::Join(local_task.key)
                }
                phase if phase.is_settled() => Fate::New(None),
                phase if phase.is_running() || state.is_moving(local_task) => {
                    Fate::Join(local_task.key)
                }
                // Another batch would bring another budget.
                _ if proposal.header.source.is_model()
                    && state.is_stopped_by_budget(local_task) =>
                {
                    Fate::Join(local_task.key)
                }
                _ if in_git && !proposal.again
                    || local_task.attempts.is_empty() && local_task.work.is_none() =>
                {
                    Fate::New(Some(local_task.key))
                }
                _ => Fate::Adopt(local_task.key),
            }
        };
        proposal.entries.iter().map(fate).collect()
    }

    fn amend(&mut self, by: By, batch: BatchId, header: Header, keys: &[TaskKey]) {
        let left: Vec<_> = self
            .state
            .tasks_of(&self.state.batches[&batch])
            .filter(|task| !keys.contains(&task.key))
            .collect();
        let tasks = left
            .iter()
            .filter(|task| task.phase.is_settled())
            .map(|task| task.key)
            .chain(keys.iter().copied());
        let own = |task: &&&Task| {
            !task.phase.is_settled() && !task.phase.is_running() && task.batch == batch
        };
        let (tasks, left_out): (_, Vec<_>) = (
            tasks.collect(),
            left.iter().filter(own).map(|task| task.key).collect(),
        );
        self.record(by, "amend", format!("batch {batch}"));
        self.emit(Event::Amended {
            batch,
            header,
            tasks,
        });
        self.emit(Event::ClockStopped { batch });
        for task in left_out {
            match self.task(task).approved {
                true => self.go(
                    task,
                    Phase::Cancelled {
                        reason: "It was left out on the card.".into(),
                    },
                ),
                false => self.withdraw(task, "It was left out on the card."),
            }
        }
    }

    pub(super) fn withdraw(&mut self, task: TaskKey, reason: &str) {
        self.go(
            task,
            Phase::Cancelled {
                reason: reason.into(),
            },
        );
        self.emit(Event::Replaced { task });
    }

    fn adopt(&mut self, task: TaskKey, batch: BatchId, spec: Box<Spec>, needs: Vec<TaskKey>) {
        let checks = |step: &Self| {
            step.state
                .checks(step.task(task))
                .into_iter()
                .map(str::to_owned)
                .collect::<Vec<_>>()
        };
        let before = checks(self);
        self.emit(Event::Adopted {
            task,
            batch,
            spec,
            needs,
        });
        if checks(self) != before {
            self.check_anew(task);
        }
    }

    /// Its checks have changed, so what they said no longer counts.
    pub(super) fn check_anew(&mut self, task: TaskKey) {
        let asked = self
            .state
            .request_of(task)
            .is_some_and(|request| matches!(request.ask, Ask::Unchecked | Ask::Hold));
        if asked || matches!(self.task(task).phase, Phase::Obstructed { .. }) {
            self.queue(task, Next::Check);
        }
        if self.task(task).phase != Phase::Landing {
            self.unstack(task);
        }
    }
}
