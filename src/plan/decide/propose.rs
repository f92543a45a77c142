//! A new or amended batch. A task that is under way or done already joins it as it is, and is never run twice.

use std::collections::{BTreeMap, BTreeSet};

use super::{AttachContext, Said, Step};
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

    /// It brings work that was saved earlier.
    pub fn has_work(&self) -> bool {
        matches!(self, Self::Begun(_) | Self::Finished(_))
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

struct Placement {
    /// Its index in the proposal.
    entry: usize,
    fate: Fate,
    task: TaskKey,
    needs: Vec<TaskKey>,
}

impl State {
    /// The task that each id stands for: one for this branch before any other, and a newer one before an older.
    pub(super) fn keys_by_id(&self, branch: &str) -> BTreeMap<&str, TaskKey> {
        let stands = |task: &&Task| !task.replaced && !self.is_only_offered(task);
        let tasks = self.tasks.values().filter(stands);
        let own = tasks.clone().filter(|task| self.branch_of(task) == branch);
        let mut keys = BTreeMap::new();
        for task in tasks.chain(own) {
            keys.insert(task.id(), task.key);
        }
        keys
    }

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

        if batch.is_live() {
            for task in self.still_open(batch).filter(|task| task.batch == batch.id) {
                if let Some(replaced) = self.describe_replacement(task) {
                    sentences.push(format!("`{}` replaces {replaced}.", task.id()));
                }
            }
        }

        let mut followers = self.followers(batch);
        let mut tasks: Vec<_> = self.tasks_of(batch).map(|task| task.key).collect();
        for task in &tasks {
            followers.remove(task);
        }
        tasks.extend(followers);
        Said {
            text: sentences.join("\n"),
            tasks,
            cards: if batch.is_on_card() {
                vec![batch.id]
            } else {
                Vec::new()
            },
        }
    }
}

impl Step<'_> {
    pub(super) fn propose(&mut self, by: By, mut proposal: Proposal) -> BatchId {
        self.state.keep_amendments(&mut proposal);
        let placements = self.place_entries(&proposal);
        self.state.find_replaced(&mut proposal);
        let context = AttachContext {
            settings: proposal.settings.clone(),
            untrusted: proposal.untrusted.clone(),
            ..AttachContext::default()
        };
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
        let mut keys = vec![TaskKey::default(); entries.len()];
        for placement in &placements {
            keys[placement.entry] = placement.task;
        }

        self.take_base_for_tip(&header);
        match amends {
            Some(_) => self.amend_batch(by, batch, header, &keys),
            None => self.emit(Event::Proposed {
                batch,
                header,
                tasks: keys,
            }),
        }
        self.set_settings(batch, settings, untrusted, budget);

        let refused = self
            .state
            .tasks
            .values()
            .filter(|task| task.failed_for_its_branch());
        let refused: Vec<_> = refused.map(|task| task.key).collect();
        let mut lost_a_task = BTreeSet::new();
        for Placement {
            entry,
            fate,
            task,
            needs,
        } in placements
        {
            let Entry {
                spec,
                mut git_status,
            } = entries[entry].clone();
            if git_status == GitStatus::Open
                && let Some(work) = self.work_refused_elsewhere(&spec, batch, &refused)
            {
                git_status = GitStatus::Finished(work);
            }
            let mut spec = Box::new(spec);
            if let Fate::Adopt(same) | Fate::New(Some(same)) = fate {
                spec.replaces.take_if(|old| *old == same);
            }
            match fate {
                Fate::Join(_) => {}
                Fate::Adopt(_) => {
                    lost_a_task.insert(self.task(task).batch);
                    spec.hash.clone_from(&self.task(task).spec.hash);
                    self.adopt(task, batch, spec, needs);
                }
                Fate::New(in_place_of) => {
                    if let Some(earlier) = in_place_of {
                        lost_a_task.insert(self.task(earlier).batch);
                        self.withdraw(earlier, "A later batch took its place.");
                    }
                    self.emit(Event::Added {
                        task,
                        batch,
                        spec,
                        needs,
                    });
                    if !again {
                        self.take_git_status(task, git_status);
                    }
                }
            }
        }

        lost_a_task.remove(&batch);
        for other in lost_a_task {
            self.revise_card(other);
        }
        self.present_card(by, batch);
        if self.state.batches.contains_key(&batch) {
            self.wake_followers(by, batch, &context);
        }
        batch
    }

    /// The finished work of the same task, which a hook kept off another branch than this batch's.
    fn work_refused_elsewhere(
        &self,
        spec: &Spec,
        batch: BatchId,
        refused: &[TaskKey],
    ) -> Option<Work> {
        let state = &*self.state;
        let branch = &state.batches[&batch].header.branch;
        let earlier = refused.iter().map(|key| self.task(*key)).rfind(|task| {
            task.id() == spec.packet.id
                && task.spec.hash == spec.hash
                && state.branch_of(task) != branch
        });
        earlier?.work.clone()
    }

    /// New keys follow the start order, so that a dependency is always seen before its dependant.
    fn place_entries(&self, proposal: &Proposal) -> Vec<Placement> {
        let fates = self.fates(proposal);
        let packets: Vec<_> = proposal
            .entries
            .iter()
            .map(|entry| &entry.spec.packet)
            .collect();
        let order = start_order(&packets).unwrap_or_else(|_| (0..packets.len()).collect());

        let mut last = self.state.last_task;
        let mut placements = Vec::new();
        for entry in order {
            let fate = fates[entry];
            let task = match fate {
                Fate::Join(key) | Fate::Adopt(key) => key,
                Fate::New(_) => {
                    last.0 += 1;
                    last
                }
            };
            placements.push(Placement {
                entry,
                fate,
                task,
                needs: Vec::new(),
            });
        }

        // The batch's own tasks count before earlier ones of the same id.
        let mut by_id = self.state.keys_by_id(&proposal.header.branch);
        by_id.extend(
            placements
                .iter()
                .map(|placed| (packets[placed.entry].id.as_str(), placed.task)),
        );
        for placement in &mut placements {
            for id in packets[placement.entry].after.iter() {
                let by_hash = || Some(self.state.find(id).ok()?.key);
                placement
                    .needs
                    .extend(by_id.get(id.as_str()).copied().or_else(by_hash));
            }
        }
        placements
    }

    /// Unless slices are on their way there, the branch is where the proposer has just seen it.
    fn take_base_for_tip(&mut self, header: &Header) {
        let state = &*self.state;
        let is_quiet = !state
            .open_tasks()
            .any(|task| task.phase.is_running() && state.branch_of(task) == header.branch);
        if is_quiet
            && state
                .tips
                .get(&header.branch)
                .is_some_and(|tip| *tip != header.base)
        {
            self.emit(Event::Tip {
                branch: header.branch.clone(),
                commit: header.base.clone(),
            });
        }
    }

    fn fates(&self, proposal: &Proposal) -> Vec<Fate> {
        let state = &*self.state;
        let on_branch = |task: &&Task| {
            !task.replaced
                && !state.is_only_offered(task)
                && state.branch_of(task) == proposal.header.branch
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
            if proposal.header.amends_task {
                return Fate::New(None);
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
            let stands = local_task.phase == Phase::Answered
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
                _ if in_git && !proposal.again || local_task.is_untouched(false) => {
                    Fate::New(Some(local_task.key))
                }
                _ => Fate::Adopt(local_task.key),
            }
        };
        proposal.entries.iter().map(fate).collect()
    }

    fn amend_batch(&mut self, by: By, batch: BatchId, header: Header, keys: &[TaskKey]) {
        let kept: BTreeSet<_> = keys.iter().collect();
        let mut tasks = Vec::new();
        let mut left_out = Vec::new();
        for task in self
            .state
            .tasks_of(&self.state.batches[&batch])
            .filter(|task| !kept.contains(&task.key))
        {
            if task.phase.is_settled() {
                tasks.push(task.key);
            } else if !task.phase.is_running() && task.batch == batch {
                left_out.push(task.key);
            }
        }
        tasks.extend(keys);

        self.record(by, "amend", format!("batch {batch}"));
        self.emit(Event::Amended {
            batch,
            header,
            tasks,
        });
        self.emit(Event::ClockStopped { batch });
        let reason = "It was left out on the card.";
        for task in left_out {
            if self.task(task).approved {
                self.cancel(task, reason.into());
            } else {
                self.withdraw(task, reason);
            }
        }
    }

    pub(super) fn withdraw(&mut self, task: TaskKey, reason: &str) {
        self.cancel(task, reason.into());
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
