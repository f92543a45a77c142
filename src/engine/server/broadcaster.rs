//! Tells watching clients how the plan has changed. It belongs to the loop, and makes only the views that events
//! have touched.

use std::collections::BTreeSet;
use std::sync::Weak;

use super::{LiveFeed, Outbox};
use crate::engine::lock;
use crate::engine::services::coordinator::CoordinatorThread;
use crate::link::frame::{Summary, Update};
use crate::plan::batch::Ask;
use crate::plan::event::Event;
use crate::plan::id::TaskKey;
use crate::plan::state::State;
use crate::plan::view::RequestView;

/// What the engine is doing, beside what the state says.
pub struct Activity<'a> {
    pub idle: bool,
    pub publishing: bool,
    pub coordinator: &'a CoordinatorThread,
}

#[derive(Default)]
pub struct Broadcaster {
    watchers: Vec<Watcher>,
    changed: ChangedViews,
    /// The tasks and requests as watchers last heard of them.
    listed: BTreeSet<TaskKey>,
    requests: Vec<RequestView>,
}

struct Watcher {
    outbox: Weak<Outbox>,
    /// As it last heard it, less the requests.
    summary: Option<Summary>,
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
    pub fn add(&mut self, outbox: Weak<Outbox>) {
        self.watchers
            .retain(|watcher| !watcher.outbox.ptr_eq(&outbox));
        self.changed.all |= self.watchers.is_empty();
        self.watchers.push(Watcher {
            outbox,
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
        let news = self.changed_tasks(state, changed);
        for watcher in &mut self.watchers {
            let Some(outbox) = watcher.outbox.upgrade() else {
                continue;
            };
            let summary = summary(state, activity, &outbox);
            let mut update = if watcher.summary.is_some() {
                news.clone()
            } else {
                whole_plan(state)
            };
            if has_other_requests || watcher.summary.as_ref() != Some(&summary) {
                update.summary = Some(Summary {
                    requests: self.requests.clone(),
                    ..summary.clone()
                });
                watcher.summary = Some(summary);
            }
            if !update.is_empty() {
                outbox.update(|pending| pending.merge(update));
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
        }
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

fn whole_plan(state: &State) -> Update {
    let plan = state.plan();
    Update {
        order: Some(plan.iter().map(|task| task.key).collect()),
        tasks: plan
            .iter()
            .map(|task| (task.key, state.view(task)))
            .collect(),
        ..Update::default()
    }
}

fn summary(state: &State, activity: &Activity, outbox: &Outbox) -> Summary {
    Summary {
        requests: Vec::new(),
        meter: state.meter(*lock(&outbox.day_limit)),
        paused: state.paused,
        idle: activity.idle,
        publishing: activity.publishing,
        thinking: activity.coordinator.is_busy(),
        queued: activity.coordinator.queued(),
        context: activity.coordinator.context_use(),
        warnings: state.warnings(),
    }
}
