//! Tells watching clients how the plan has changed. It belongs to the loop, and makes only the views that events
//! have touched.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Weak;

use super::{LiveFeed, Outbox};
use crate::engine::lock;
use crate::engine::services::coordinator::Coordinator;
use crate::link::frame::{BranchView, Summary, Update};
use crate::plan::batch::Ask;
use crate::plan::event::Event;
use crate::plan::id::TaskKey;
use crate::plan::state::State;
use crate::plan::task::{Phase, Task};
use crate::plan::view::RequestView;

/// What the engine is doing, beside what the state says.
pub struct Activity<'a> {
    pub idle: bool,
    pub publishing: bool,
    pub coordinator: &'a Coordinator,
}

#[derive(Default)]
pub struct Broadcaster {
    watchers: Vec<Watcher>,
    changed: ChangedViews,
    /// The tasks and requests as watchers last heard of them.
    listed: BTreeSet<TaskKey>,
    requests: Vec<RequestView>,
    /// How many of those requests each branch has.
    request_counts: BTreeMap<String, usize>,
    /// By branch, the listed tasks that have failed and have no request.
    failed: BTreeMap<String, BTreeSet<TaskKey>>,
}

struct Watcher {
    outbox: Weak<Outbox>,
    interest: Interest,
    /// As it last heard it, less the requests.
    summary: Option<Summary>,
}

/// What a client watches.
pub struct Interest {
    /// Whose thread and meter it is told of.
    pub branch: String,
    /// It gets the plan and the requests of that branch alone, and a glance at the others.
    pub is_narrow: bool,
}

/// Which views may have changed since watchers were last told.
#[derive(Default)]
struct ChangedViews {
    tasks: BTreeSet<TaskKey>,
    requests: bool,
    all: bool,
}

impl Broadcaster {
    /// Its first update has everything.
    pub fn add(&mut self, outbox: Weak<Outbox>, interest: Interest) {
        self.watchers
            .retain(|watcher| !watcher.outbox.ptr_eq(&outbox));
        self.changed.all |= self.watchers.is_empty();
        self.watchers.push(Watcher {
            outbox,
            interest,
            summary: None,
        });
    }

    pub fn on_event(&mut self, event: &Event) {
        self.changed.tasks.extend(event.task());
        match event {
            Event::Asked { request } if matches!(request.ask, Ask::Batch(_)) => {
                self.changed.all = true
            }
            Event::Restarted
            | Event::Paused { .. }
            | Event::Supplied { .. }
            | Event::Approved { .. }
            | Event::Declined { .. }
            | Event::Cleared { .. }
            | Event::Replaced { .. } => self.changed.all = true,
            Event::Asked { .. }
            | Event::Closed { .. }
            | Event::ClockStopped { .. }
            | Event::Raised { .. } => {
                self.changed.requests = true;
            }
            // A card's estimate, and so its clock, may hang on a task that it shares with another batch.
            Event::Moved { phase, .. } if phase.is_settled() => {
                self.changed.requests |= self.requests.iter().any(|request| request.key.is_none());
            }
            _ => {}
        }
    }

    pub fn broadcast(&mut self, state: &State, activity: &Activity, feed: &LiveFeed) {
        let mut changed = std::mem::take(&mut self.changed);
        self.watchers
            .retain(|watcher| watcher.outbox.strong_count() > 0);
        feed.forget_those_who_left();
        if self.watchers.is_empty() {
            return;
        }

        let has_other_requests = self.renew_requests(state, &mut changed);
        let mut news = self.changed_tasks(state, changed);
        let branches = self.branches(state, activity);
        let last = self.watchers.len() - 1;
        for (number, watcher) in self.watchers.iter_mut().enumerate() {
            let Some(outbox) = watcher.outbox.upgrade() else {
                continue;
            };
            let Interest { branch, is_narrow } = &watcher.interest;
            let mut summary = summary(state, activity, &outbox, branch);
            let mut update = match (&watcher.summary, is_narrow) {
                (Some(_), _) if number == last => std::mem::take(&mut news),
                (Some(_), _) => news.clone(),
                (None, true) => whole_plan(state, state.plan_on(branch)),
                (None, false) => whole_plan(state, state.plan()),
            };
            if *is_narrow {
                summary.branches.clone_from(&branches);
                if let Some(order) = &mut update.order {
                    *order = state.plan_on(branch).iter().map(|task| task.key).collect();
                }
            }
            if has_other_requests || watcher.summary.as_ref() != Some(&summary) {
                let requests = self.requests.iter();
                let own = requests.filter(|request| !is_narrow || request.branch == *branch);
                update.summary = Some(Summary {
                    requests: own.cloned().collect(),
                    ..summary.clone()
                });
                watcher.summary = Some(summary);
            }
            if !update.is_empty() {
                outbox.update(|pending| pending.merge(update));
            }
        }
    }

    fn branches(&self, state: &State, activity: &Activity) -> Vec<BranchView> {
        let mut watchers = self.watchers.iter();
        if !watchers.any(|watcher| watcher.interest.is_narrow) {
            return Vec::new();
        }
        let planned = state.batches.values().filter(|batch| !batch.is_cleared());
        let planned = planned.map(|batch| batch.header.branch.as_str());
        let names: BTreeSet<_> = planned.chain(activity.coordinator.branches()).collect();
        let view = |name: &str| {
            let is_at_work = |task: &&Task| {
                task.phase == Phase::Working
                    && state.branch_of(task) == name
                    && state.is_moving(task)
            };
            BranchView {
                name: name.into(),
                running: state.active_tasks().filter(is_at_work).count()
                    + state.queue_lengths.get(name).unwrap_or(&0),
                needs: self.request_counts.get(name).unwrap_or(&0)
                    + self.failed.get(name).map_or(0, BTreeSet::len),
                thinking: activity.coordinator.is_busy_on(name),
                usage: state.ledger.total_on(name),
            }
        };
        names.into_iter().map(view).collect()
    }

    fn count_failures(&mut self, state: &State, changed: &BTreeSet<TaskKey>) {
        for task in changed.iter().filter_map(|key| state.tasks.get(key)) {
            let branch = state.branch_of(task);
            if matches!(task.phase, Phase::Failed { .. })
                && self.listed.contains(&task.key)
                && state.request_of(task.key).is_none()
            {
                let failed = self.failed.entry(branch.into()).or_default();
                failed.insert(task.key);
            } else if let Some(failed) = self.failed.get_mut(branch) {
                failed.remove(&task.key);
            }
        }
    }

    /// True if they have changed. A task whose request has gone has changed too.
    fn renew_requests(&mut self, state: &State, changed: &mut ChangedViews) -> bool {
        if !changed.requests && !changed.all {
            return false;
        }
        let requests: Vec<_> = state
            .requests
            .iter()
            .map(|request| state.request_view(request))
            .collect();
        let pending: BTreeSet<_> = requests.iter().map(|request| &request.id).collect();
        let gone = self
            .requests
            .iter()
            .filter(|request| !pending.contains(&request.id));
        changed.tasks.extend(gone.filter_map(|request| request.key));

        self.request_counts.clear();
        for request in &requests {
            *self
                .request_counts
                .entry(request.branch.clone())
                .or_default() += 1;
        }
        let is_news = requests != self.requests;
        self.requests = requests;
        is_news
    }

    fn changed_tasks(
        &mut self,
        state: &State,
        ChangedViews { mut tasks, all, .. }: ChangedViews,
    ) -> Update {
        let mut update = Update::default();
        if all || !tasks.is_subset(&self.listed) {
            let order: Vec<_> = state.plan().iter().map(|task| task.key).collect();
            tasks.extend(order.iter().filter(|key| all || !self.listed.contains(key)));
            self.listed = order.iter().copied().collect();
            update.order = Some(order);
            for failed in self.failed.values_mut() {
                failed.retain(|key| self.listed.contains(key));
            }
        }
        self.count_failures(state, &tasks);
        // A watcher that has only just come gets the whole plan instead.
        if self
            .watchers
            .iter()
            .any(|watcher| watcher.summary.is_some())
        {
            let known = tasks.iter().filter_map(|key| state.tasks.get(key));
            update.tasks = known.map(|task| (task.key, state.view(task))).collect();
        }
        update
    }
}

fn whole_plan(state: &State, plan: Vec<&Task>) -> Update {
    Update {
        order: Some(plan.iter().map(|task| task.key).collect()),
        tasks: plan
            .iter()
            .map(|task| (task.key, state.view(task)))
            .collect(),
        ..Update::default()
    }
}

fn summary(state: &State, activity: &Activity, outbox: &Outbox, branch: &str) -> Summary {
    let thread = activity.coordinator.thread(branch);
    Summary {
        branch: branch.into(),
        branches: Vec::new(),
        requests: Vec::new(),
        meter: state.meter(*lock(&outbox.day_limit), branch),
        paused: state.paused,
        idle: activity.idle,
        publishing: activity.publishing,
        thinking: activity.coordinator.is_busy_on(branch),
        queued: thread.map(|thread| thread.queued()).unwrap_or_default(),
        context: thread.and_then(|thread| thread.context_use),
        warnings: state.warnings(),
    }
}
