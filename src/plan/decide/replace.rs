//! A task that takes another's place: it starts from that one's saved work, takes over its dependants, and cancels it.
//!
//! A packet says so with `replaces`. A task that was edited in its plan replaces its earlier version. Nothing of this
//! happens before the new task's batch is approved.

use std::collections::{BTreeMap, BTreeSet};

use super::{GitStatus, Proposal, Step};
use crate::plan::attempt::AttemptResult;
use crate::plan::batch::{Batch, By, Source};
use crate::plan::event::Event;
use crate::plan::id::TaskKey;
use crate::plan::scope::Scope;
use crate::plan::state::State;
use crate::plan::task::{Inheritance, Next, Phase, Spec, Task, Work};
use crate::text;

impl Task {
    /// It is a command that runs on the work of the task that it replaces.
    pub fn starts_from_another_task(&self) -> bool {
        !self.has_model() && self.spec.packet.replaces.is_some()
    }

    fn can_be_replaced(&self) -> bool {
        !self.phase.is_success() && self.phase != Phase::Landing
    }

    /// All that it has to hand down.
    fn bequest(&self) -> Option<Inheritance> {
        match &self.work {
            Some(work) => Some(Inheritance {
                work: work.clone(),
                left_out: self.dropped.clone(),
            }),
            None => self.inherited.clone(),
        }
    }

    /// Whether `spec`, of the same id in the same plan, is this task with an edit, and not another one.
    fn was_edited_into(&self, spec: &Spec) -> bool {
        let (old, new) = (&self.spec.packet, &spec.packet);
        let scope = Scope::parse(new.write.iter()).unwrap_or_default();
        let is_related = old.goal == new.goal || self.scope.overlaps(&scope);
        is_related && old.kind == new.kind && (old != new || self.spec.checks != spec.checks)
    }
}

impl State {
    /// Notes in each of the proposal's tasks which one it would replace.
    pub(super) fn find_replaced(&self, proposal: &mut Proposal) {
        let header = &proposal.header;
        if header.amends_task {
            return;
        }
        let reads_edits = matches!(header.source, Source::File(_))
            && !(proposal.again || header.sequel || header.recalled);
        let mut newest = BTreeMap::new();
        for task in self.tasks.values().filter(|task| task.approved) {
            if !task.replaced && self.branch_of(task) == header.branch {
                newest.insert(task.id(), task);
            }
        }

        for entry in &mut proposal.entries {
            if entry.git_status != GitStatus::Open && !proposal.again {
                continue;
            }
            let spec = &mut entry.spec;
            let open = |id: &str| newest.get(id).copied().filter(|old| old.can_be_replaced());
            let edited = open(&spec.packet.id).filter(|old| {
                reads_edits
                    && self.batch_of(old).header.source == header.source
                    && old.was_edited_into(spec)
            });
            let named = spec.packet.replaces.as_deref().and_then(open);
            spec.replaces = edited.or(named).map(|old| old.key);
        }
    }

    fn task_it_replaces<'a>(&'a self, task: &Task) -> Option<&'a Task> {
        self.tasks.get(&task.spec.replaces?)
    }

    /// The tasks that have been proposed anew. One that went on would run, and land, beside its repeat.
    pub(super) fn repeated(&self) -> BTreeSet<TaskKey> {
        let mut newer = BTreeSet::new();
        let mut repeated = BTreeSet::new();
        for task in self.tasks.values().rev() {
            let name = (task.id(), &task.spec.hash, self.branch_of(task));
            if task.replaced || self.is_only_offered(task) {
                continue;
            } else if !newer.insert(name) {
                repeated.insert(task.key);
            }
        }
        repeated
    }

    /// Whether a model's amendment is of a task that has been proposed anew since.
    fn is_outdated(&self, amended: &Task, old: &Task) -> bool {
        let is_repeat = |other: &Task| {
            other.key > old.key
                && other.id() == old.id()
                && !other.replaced
                && !self.batch_of(other).header.amends_task
                && self.branch_of(other) == self.branch_of(old)
        };
        self.batch_of(amended).header.amends_task && self.tasks.values().any(is_repeat)
    }

    /// The task of the same id that it replaces.
    pub(super) fn earlier_version<'a>(&'a self, task: &Task) -> Option<&'a Task> {
        self.task_it_replaces(task)
            .filter(|old| old.id() == task.id())
    }

    /// Tasks of other batches that will go on once this one has done its work.
    pub(super) fn followers(&self, batch: &Batch) -> BTreeSet<TaskKey> {
        let mut leaders = Vec::new();
        for task in self.still_open(batch) {
            if let Some(old) = task.spec.replaces {
                leaders.extend([task.key, old]);
            }
        }
        let mut followers = BTreeSet::new();
        if batch.header.mends_branch {
            let waiting = self.waiting_for_mend(&batch.header.branch);
            followers.extend(waiting.map(|task| task.key));
        }
        let dependants = self.dependants(leaders.into_iter().chain(followers.iter().copied()));
        followers.extend(dependants);
        followers
    }

    pub(super) fn outside_scope(&self, task: &Task, work: &Work) -> Vec<String> {
        let gate = self.gate(task);
        let changes = work.changes.iter();
        let outside = changes.filter(|change| gate.judge(change).is_some());
        outside.map(|change| change.path.clone()).collect()
    }

    /// What `task` starts from. A new version takes all. Any other takes what its scope allows, unless a part before
    /// it in the same split takes that.
    fn inheritance(&self, task: &Task, old: &Task) -> Option<Inheritance> {
        let mut inheritance = old.bequest()?;
        if old.id() == task.id() {
            return if task.has_model() {
                Some(inheritance)
            } else {
                old.inherited.clone()
            };
        }

        let work = &inheritance.work;
        let mut left_out = self.outside_scope(task, work);
        let parts = self.tasks_of(self.batch_of(task));
        for part in parts.filter(|part| part.spec.replaces == Some(old.key) && part.key < task.key)
        {
            let gate = self.gate(part);
            let taken = work.changes.iter().filter(|it| gate.judge(it).is_none());
            left_out.extend(taken.map(|change| change.path.clone()));
        }
        inheritance.left_out.extend(left_out);
        let is_taken = |path: &String| !inheritance.left_out.contains(path);
        let takes_some = work.changes.iter().any(|change| is_taken(&change.path));
        takes_some.then_some(inheritance)
    }

    /// For the card, after the word "replaces".
    pub fn describe_replacement(&self, task: &Task) -> Option<String> {
        let old = self.task_it_replaces(task)?;
        let is_version = old.id() == task.id();
        let name = if is_version {
            "its earlier version".to_owned()
        } else {
            format!("`{}`", old.id())
        };
        let is_kept = task.work.is_some() || is_version && self.work_stands(old, &task.spec);
        let Some(Inheritance { work, left_out }) = self.inheritance(task, old) else {
            let start = if is_kept {
                "goes on from its saved work"
            } else {
                "starts afresh"
            };
            return Some(format!("{name}, and {start}"));
        };
        let paths = work.changes.iter().map(|change| &change.path);
        let (left, taken): (Vec<_>, Vec<_>) = paths.partition(|path| left_out.contains(path));
        let mut words = format!(
            "{name}, and goes on from its saved work on {}",
            text::some_of(taken, 5)
        );
        if !left.is_empty() {
            words += &format!(", without {}", text::some_of(left, 5));
        }
        Some(text::visible(&words))
    }
}

impl Step<'_> {
    /// These tasks have just been approved, and queued.
    pub(super) fn take_places(&mut self, by: By, tasks: &[TaskKey]) {
        let mut splits = BTreeMap::<_, Vec<_>>::new();
        for task in tasks {
            let own = self.task(*task);
            let Some(old) = self.state.task_it_replaces(own) else {
                continue;
            };
            if old.can_be_replaced() && !old.replaced && !self.state.is_outdated(own, old) {
                splits.entry(old.key).or_default().push(*task);
            } else if self.state.batch_of(own).header.amends_task {
                self.withdraw(*task, "The task that it changes has moved on since.");
            }
        }
        for (old, parts) in splits {
            self.take_place(by, old, parts);
        }
    }

    fn take_place(&mut self, by: By, key: TaskKey, parts: Vec<TaskKey>) {
        let old = self.task(key).clone();
        let ids: Vec<_> = parts.iter().map(|part| self.task(*part).id()).collect();
        let is_version = ids.contains(&old.id());
        let reason = format!("It was replaced by {}.", text::some_of(&ids, 10));
        let ids: Vec<_> = ids.into_iter().map(String::from).collect();
        let ended = self.state.status(&old).1;

        for part in &parts {
            let own = self.task(*part);
            if own.id() == old.id() && self.state.work_stands(&old, &own.spec) {
                self.take_finished_work(*part, &old);
            } else if self.state.inheritance(own, &old).is_some() {
                let ended = ended
                    .iter()
                    .map(|why| format!(" It ended like this: {why}"));
                let message = format!(
                    "The changes of an earlier try at this are in the worktree.{}",
                    String::from_iter(ended)
                );
                self.queue(*part, Next::FIRST.telling(message));
            }
        }

        self.record(
            by,
            "replace",
            format!("{}: by {}", old.id(), ids.join(", ")),
        );
        if old.phase.is_running() {
            self.conclude(key, AttemptResult::Cancelled);
        }
        self.cancel(key, reason);
        self.emit(Event::Noted { task: key });
        self.pass_dependants(&old, &parts, &ids);
        // Where a split is run again, the parts that have landed stay.
        let stands = |part: &&TaskKey| {
            let part = self.state.tasks.get(part);
            part.is_some_and(|part| part.phase.is_success())
        };
        let landed = old.successors.iter().filter(stands).copied();
        self.emit(Event::Superseded {
            task: key,
            by: landed.chain(parts).collect(),
        });
        self.hand_down(key);
        if is_version {
            self.emit(Event::Replaced { task: key });
        }
        self.revise_card(old.batch);
    }

    fn take_finished_work(&mut self, task: TaskKey, old: &Task) {
        self.emit(Event::Saved {
            task,
            work: old.work.clone(),
        });
        if !self.task(task).has_model() {
            self.set_inheritance(task, old.inherited.clone());
        }
        if !old.dropped.is_empty() {
            self.emit(Event::Dropped {
                task,
                paths: old.dropped.clone(),
                flags: Vec::new(),
            });
        }
        self.queue(task, Next::Check);
    }

    /// Gives a task's work to those that took its place. Its worker saves once more as it ends, after they were queued.
    pub(super) fn hand_down(&mut self, old: TaskKey) {
        for key in self.task(old).successors.clone() {
            if let Some(task) = self.state.tasks.get(&key)
                && task.work.is_none()
                && !task.phase.is_settled()
            {
                self.set_inheritance(key, self.state.inheritance(task, self.task(old)));
            }
        }
    }

    /// Tasks that were read from the state branch say only by their packets which took the place of which.
    pub(super) fn recall_successors(&mut self, tasks: &[TaskKey]) {
        for key in tasks {
            let state = &*self.state;
            if let Some(task) = state.tasks.get(key)
                && let Some(id) = &task.spec.packet.replaces
                && let Some(old) = state.find_on(state.branch_of(task), id)
                && matches!(old.phase, Phase::Cancelled { .. })
                && !old.successors.contains(key)
            {
                self.emit(Event::Superseded {
                    task: old.key,
                    by: [old.successors.as_slice(), &[*key]].concat(),
                });
            }
        }
    }

    pub(super) fn set_inheritance(&mut self, task: TaskKey, inheritance: Option<Inheritance>) {
        if self.task(task).inherited != inheritance {
            self.emit(Event::Inherited { task, inheritance });
        }
    }

    /// Their packets are rewritten too, as another clone has only those.
    fn pass_dependants(&mut self, old: &Task, parts: &[TaskKey], ids: &[String]) {
        let state = &*self.state;
        let waits = |task: &&Task| {
            !task.phase.is_success()
                && !task.replaced
                && !parts.contains(&task.key)
                && state.dependencies(task).any(|need| need.key == old.key)
        };
        let mut events = Vec::new();
        for task in state.tasks.values().filter(waits) {
            let needs = state.dependencies(task).map(|need| need.key);
            let others = needs.filter(|need| *need != old.key && !parts.contains(need));
            let mut spec = task.spec.clone();
            let after = &mut spec.packet.after.0;
            after.retain(|id| id.split('@').next() != Some(old.id()) && !ids.contains(id));
            after.extend_from_slice(ids);
            events.push(Event::Adopted {
                task: task.key,
                batch: task.batch,
                spec: Box::new(spec),
                needs: others.chain(parts.iter().copied()).collect(),
            });
        }
        for event in events {
            self.emit(event);
        }
    }
}
