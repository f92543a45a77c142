//! The plan as the journal's events leave it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::batch::{Ask, Batch, Request};
use super::budget::{Raise, Reservation};
use super::gate::Gate;
use super::id::{BatchId, CallId, Oid, TaskKey, split_name};
use super::money::Usage;
use super::scope::Scope;
use super::session::Session;
use super::settings::Limit;
use super::task::{Next, Phase, Task};
use crate::error::{Error, Result};
use crate::text;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub tasks: BTreeMap<TaskKey, Task>,
    pub batches: BTreeMap<BatchId, Batch>,
    /// Tasks that have not settled.
    pub open: BTreeSet<TaskKey>,
    /// Tasks that have warnings.
    pub warned: BTreeSet<TaskKey>,
    /// The landing queue, in the order of finishing.
    pub queue: Vec<TaskKey>,
    /// How many of those land on each branch.
    pub queue_lengths: BTreeMap<String, usize>,
    /// Those in the queue that have a candidate.
    pub stacked: BTreeSet<TaskKey>,
    /// Tasks that are working, landing or obstructed.
    pub active: BTreeSet<TaskKey>,
    /// Oldest first.
    pub requests: Vec<Request>,
    /// Where each target branch was last seen.
    pub tips: BTreeMap<String, Oid>,
    /// The branches on which a check is known to be red.
    #[serde(default)]
    pub red_branches: BTreeMap<String, RedBranch>,
    /// The checks that have failed beside others, and passed alone.
    #[serde(default)]
    pub lone_checks: Vec<String>,
    pub pushes: BTreeMap<String, Push>,
    pub reservations: BTreeMap<CallId, Reservation>,
    pub ledger: Ledger,
    /// The user's standing instructions.
    pub instructions: Vec<String>,
    /// Warnings that belong to no task, by topic.
    pub general_warnings: BTreeMap<String, String>,
    pub paused: bool,
    pub last_task: TaskKey,
    pub last_batch: BatchId,
    pub last_call: CallId,
    pub requests_made: u64,
    #[serde(skip)]
    pub session: Session,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    pub total: Usage,
    /// The part of the total that no task caused: the coordinator and the mastermind.
    pub thread: Usage,
    #[serde(default)]
    pub branches: BTreeMap<String, BranchSpend>,
    /// The branch of the coordinator's latest batch. A call from when there was one thread for all is counted there.
    #[serde(default)]
    pub latest_thread: String,
    pub date: String,
    pub today: Usage,
    /// Today's own limits, whatever the config has.
    pub raise: Raise,
    /// Those that stand in for one limit of the config. Once the config has another, that one holds.
    #[serde(default)]
    pub raised_over: Vec<(Limit, Raise)>,
    /// For each first profile, how many tasks succeeded and what they used.
    pub history: BTreeMap<String, (u64, Usage)>,
}

/// What one target branch has cost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BranchSpend {
    pub tasks: Usage,
    pub thread: Usage,
}

impl Ledger {
    /// What the coordinator and the mastermind have spent in this branch's thread.
    pub fn thread_on(&self, branch: &str) -> Usage {
        let spend = self.branches.get(branch);
        spend.map(|spend| spend.thread).unwrap_or_default()
    }

    pub fn total_on(&self, branch: &str) -> Usage {
        let tasks = self.branches.get(branch).map(|spend| spend.tasks);
        tasks.into_iter().chain([self.thread_on(branch)]).sum()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RedBranch {
    /// Where they were last seen to be red.
    pub commit: Oid,
    pub checks: Vec<String>,
}

/// Slices that the remote does not have yet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Push {
    pub batch: BatchId,
    pub commit: Oid,
    /// Why the last try failed.
    pub error: Option<String>,
}

impl State {
    pub fn batch_of(&self, task: &Task) -> &Batch {
        &self.batches[&task.batch]
    }

    pub fn branch_of(&self, task: &Task) -> &str {
        &self.batch_of(task).header.branch
    }

    pub fn open_tasks(&self) -> impl Iterator<Item = &Task> {
        self.open.iter().map(|key| &self.tasks[key])
    }

    pub fn active_tasks(&self) -> impl Iterator<Item = &Task> {
        self.active.iter().map(|key| &self.tasks[key])
    }

    /// The landing queue.
    pub fn queued(&self) -> impl Iterator<Item = &Task> {
        self.queue.iter().map(|key| &self.tasks[key])
    }

    /// By a key that was read some time ago. The plan may have dropped the task since.
    pub fn task(&self, key: TaskKey) -> Result<&Task> {
        self.tasks.get(&key).ok_or_else(|| {
            Error::refused("the task has left the plan")
                .hint("Run its plan again if it is still wanted.")
        })
    }

    /// The tasks that must land before this one begins. A later run of one stands in its place.
    pub fn dependencies<'a>(&'a self, task: &'a Task) -> impl Iterator<Item = &'a Task> {
        let needs = task.needs.iter().filter_map(|key| self.tasks.get(key));
        needs.map(|need| self.latest_run_of(need))
    }

    /// The task itself, unless a later run stands in its place.
    pub fn latest_run_of<'a>(&'a self, task: &'a Task) -> &'a Task {
        if !task.replaced {
            return task;
        }
        self.find_on(self.branch_of(task), task.id())
            .unwrap_or(task)
    }

    /// Whether `task` waits for `other`, through any number of tasks.
    pub fn waits_for(&self, task: &Task, other: TaskKey) -> bool {
        let mut seen = BTreeSet::new();
        let mut ahead = vec![task];
        while let Some(task) = ahead.pop() {
            if task.key == other {
                return true;
            }
            if task.minds_order() && !task.phase.is_success() && seen.insert(task.key) {
                ahead.extend(self.dependencies(task));
            }
        }
        false
    }

    /// The open tasks that wait for one of these, through any number of tasks.
    pub fn dependants(&self, of: impl IntoIterator<Item = TaskKey>) -> BTreeSet<TaskKey> {
        let mut ahead = Vec::from_iter(of);
        let mut found = BTreeSet::new();
        if ahead.is_empty() {
            return found;
        }
        let mut direct = BTreeMap::<_, Vec<_>>::new();
        for task in self.open_tasks().filter(|task| task.minds_order()) {
            for need in self.dependencies(task) {
                direct.entry(need.key).or_default().push(task.key);
            }
        }
        while let Some(task) = ahead.pop() {
            let next = direct.remove(&task).unwrap_or_default();
            ahead.extend(next.into_iter().filter(|key| found.insert(*key)));
        }
        found
    }

    /// The newest task with this id that lands on this branch. An amendment that is only on offer does not count.
    pub fn find_on(&self, branch: &str, id: &str) -> Option<&Task> {
        let newest_first = self.tasks.values().rev().filter(|task| !task.replaced);
        newest_first
            .filter(|task| task.id() == id && self.branch_of(task) == branch)
            .find(|task| !self.is_only_offered(task))
    }

    /// Those of the tasks that took its place, or theirs in turn, that are still wanted.
    pub fn successors<'a>(&'a self, task: &'a Task) -> Vec<&'a Task> {
        let mut found = Vec::new();
        for next in task.successors.iter().filter_map(|key| self.tasks.get(key)) {
            if next.key <= task.key {
                continue;
            } else if !next.successors.is_empty() {
                found.extend(self.successors(next));
            } else if next.replaced {
                found.extend(self.find_on(self.branch_of(next), next.id()));
            } else {
                found.push(next);
            }
        }
        found.retain(|next| !matches!(next.phase, Phase::Cancelled { .. }));
        found
    }

    /// It has succeeded, or all the tasks that took its place have.
    pub fn is_done(&self, task: &Task) -> bool {
        let is_done = |key: &TaskKey| {
            let next = self.tasks.get(key).filter(|next| next.key > task.key);
            next.is_some_and(|next| self.is_done(next))
        };
        task.phase.is_success()
            || !task.successors.is_empty() && task.successors.iter().all(is_done)
    }

    /// Its worker has finished, so only the way to the branch is left.
    pub fn has_finished_work(&self, task: &Task) -> bool {
        let request = self.request_of(task.key);
        let is_finished = match &task.phase {
            Phase::Queued(next) => *next == Next::Check,
            Phase::Blocked { .. } => task.when_unblocked == Some(Next::Check),
            Phase::Checking | Phase::Landing | Phase::Obstructed { .. } => true,
            Phase::NeedsYou => request.is_some_and(|request| request.ask.is_about_finished_work()),
            _ => false,
        };
        is_finished && task.work.is_some()
    }

    pub fn tasks_of<'a>(&'a self, batch: &'a Batch) -> impl Iterator<Item = &'a Task> {
        batch
            .tasks
            .iter()
            .filter_map(|key| self.tasks.get(key))
            .filter(|task| !task.replaced)
    }

    /// Every task not yet cleared, in plan order.
    pub fn plan(&self) -> Vec<&Task> {
        let mut seen = BTreeSet::new();
        let listed = self
            .batches
            .values()
            .filter(|batch| !batch.is_cleared())
            .flat_map(|batch| self.tasks_of(batch));
        let asking = self
            .requests
            .iter()
            .filter_map(|request| self.tasks.get(&request.task?));
        listed
            .chain(self.open_tasks())
            .chain(asking)
            .filter(|task| seen.insert(task.key))
            .collect()
    }

    /// The batches of one branch that are not cleared. If work elsewhere has cleared them all, its latest that ran.
    pub fn batches_on(&self, branch: &str) -> Vec<&Batch> {
        let all = self.batches.values();
        let (cleared, listed): (Vec<_>, Vec<_>) = all
            .filter(|batch| batch.header.branch == branch)
            .partition(|batch| batch.is_cleared());
        if !listed.is_empty() {
            return listed;
        }
        let mut newest_first = cleared.into_iter().rev();
        Vec::from_iter(newest_first.find(|batch| batch.approved_by().is_some()))
    }

    /// The plan as one branch's thread sees it.
    pub fn plan_on(&self, branch: &str) -> Vec<&Task> {
        let mut plan = self.plan();
        plan.retain(|task| self.branch_of(task) == branch);
        if plan.is_empty() {
            let latest = self.batches_on(branch).into_iter();
            plan.extend(latest.flat_map(|batch| self.tasks_of(batch)));
        }
        plan
    }

    /// It is a model's amendment that waits on a card, while the task itself goes on.
    pub fn is_only_offered(&self, task: &Task) -> bool {
        self.batch_of(task).header.amends_task && !task.approved
    }

    /// The newest task with this id. `ID@HASH` picks an older one by the start of its packet's hash, and
    /// `ID@HASH:BRANCH` the one on that branch.
    pub fn find(&self, name: &str) -> Result<&Task> {
        let (id, hash, branch) = split_name(name);
        let newest_first = self.tasks.values().rev().filter(|task| !task.replaced);
        newest_first
            .filter(|task| task.id() == id && task.spec.hash.starts_with(hash))
            .filter(|task| branch.is_empty() || self.branch_of(task) == branch)
            .find(|task| !self.is_only_offered(task))
            .ok_or_else(|| {
                let error = Error::refused(format!(
                    "there is no task `{}`",
                    text::visible(&text::clip(name, 100))
                ));
                match text::nearest(id, self.tasks.values().map(Task::id)) {
                    Some(nearest) => error.hint(format!(
                        "Did you mean `{nearest}`? `fanout status` lists the plan."
                    )),
                    None => error.hint("The plan is empty; `fanout run PLAN` starts one."),
                }
            })
    }

    /// A pending request by its id, or by the id of its task.
    pub fn request(&self, name: &str) -> Result<&Request> {
        let by_task = || self.request_of(self.find(name).ok()?.key);
        let by_id = self.requests.iter().find(|request| request.id == name);
        if let Some(request) = by_id.or_else(by_task) {
            return Ok(request);
        }

        let task = self.find(name).ok();
        let hint = match task.and_then(|task| self.card_of(task.batch)) {
            Some(card) => format!(
                "That task waits with its whole batch, which is request {}.",
                card.id
            ),
            None => String::from(
                "It was answered, or it changed and has a new id. `fanout status` lists the pending ones.",
            ),
        };
        let name = text::visible(&text::clip(name, 100));
        Err(Error::refused(format!("no request `{name}` is pending")).hint(hint))
    }

    pub fn request_of(&self, task: TaskKey) -> Option<&Request> {
        self.requests
            .iter()
            .find(|request| request.task == Some(task))
    }

    /// The task's own request, or else the card of its batch.
    pub fn holding_request(&self, task: &Task) -> Option<&Request> {
        match self.request_of(task.key) {
            None if !task.phase.is_settled() => self.card_of(task.batch),
            own => own,
        }
    }

    pub fn card_of(&self, batch: BatchId) -> Option<&Request> {
        self.requests
            .iter()
            .find(|request| request.ask == Ask::Batch(batch))
    }

    pub fn batch_of_request(&self, request: &Request) -> Option<BatchId> {
        match request.ask {
            Ask::Batch(batch) => Some(batch),
            _ => Some(self.tasks.get(&request.task?)?.batch),
        }
    }

    pub fn branch_of_request(&self, request: &Request) -> Option<&str> {
        match self.batch_of_request(request) {
            Some(batch) => Some(&self.batches.get(&batch)?.header.branch),
            None => self.session.asking.get(&request.id).map(String::as_str),
        }
    }

    pub fn gate(&self, task: &Task) -> Gate {
        let settings = &self.batch_of(task).settings;
        let updates = Scope::parse(task.spec.packet.updates.iter()).unwrap_or_default();
        let shared = settings
            .shared
            .iter()
            .fold(updates, |all, shared| all.with(&shared.paths));
        Gate {
            write: task.scope.clone(),
            shared,
            protect: settings.protect.clone(),
        }
    }

    /// Nothing more can move without a person.
    pub fn is_idle(&self) -> bool {
        if self.paused {
            return !self.open_tasks().any(|task| self.is_moving(task));
        }
        let mut under_way = self.active_tasks().chain(self.queued());
        !under_way.any(|task| task.phase.is_running() && self.is_moving(task))
    }

    /// Whether it can come further with no word from anyone.
    pub fn is_moving(&self, task: &Task) -> bool {
        let asking = || self.request_of(task.key).is_some();
        self.batch_of(task).is_live()
            && (matches!(task.phase, Phase::Queued(_)) || task.phase.is_running() && !asking())
    }
}
