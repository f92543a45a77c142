//! The one owner of state. It gives inputs to the rules, stores the events, and keeps running what the rules want.
//!
//! Nothing is done on an event's word before the event is in the journal.

mod broadcaster;
mod cleanup;
mod commands;
mod coordinator_requests;
mod hand_edits;
mod host_requests;
mod jobs;
mod lifecycle;
mod lists;
mod operator;
mod publish;
mod resume;
mod revert;
mod server;
mod thread;
mod try_checks;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use lifecycle::main;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::agent::HostRequest;
use crate::context::BatchContext;
use crate::error::{Error, Result};
use crate::landing::LandingState;
use crate::plan::decide::{self, Input, Reply};
use crate::plan::event::Event;
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::outcome::Payer;
use crate::plan::settings::Limit;
use crate::plan::state::State;
use crate::plan::task::Phase;
use crate::process::clock;
use crate::store::journal::Journal;
use crate::store::layout::{Home, Layout};
use crate::store::trust;
use crate::workspace::Pool;

pub struct Engine {
    layout: Layout,
    home: Home,
    pool: Arc<Pool>,
    landings: Arc<LandingState>,
    /// Stops the commands of tasks' jobs, and the time that their limits count.
    paused: watch::Sender<bool>,
    core: Mutex<Core>,
    broadcaster: broadcaster::Broadcaster,
    signals: mpsc::UnboundedSender<(Payer, HostRequest)>,
    /// Ticks after every change to the core.
    changed: watch::Sender<()>,
    /// Cancelled when the engine must save its work and end.
    stopping: CancellationToken,
}

struct Core {
    layout: Layout,
    state: State,
    journal: Journal,
    /// Each supplied batch's checkout, config and environment. They are never stored.
    sites: BTreeMap<BatchId, BatchContext>,
    running: BTreeMap<TaskKey, jobs::Running>,
    thread: thread::Thread,
    publisher: publish::Publisher,
    lists: lists::Lists,
    /// Permission requests that a person has approved, until their workers have heard.
    permitted: BTreeSet<String>,
    clients: server::Clients,
    /// Events that watchers have not been told of.
    news: broadcaster::ChangedViews,
    /// The day's budget in the config that was loaded last.
    day_limit: Limit,
    /// Why the journal can't be written. The state is then ahead of it, and nothing more is decided.
    failure: Option<Error>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Core {
    fn decide(&mut self, input: Input) -> Result<Reply> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let now = clock::now();
        let decision = decide::decide(&mut self.state, input, &now);
        if decision.events.is_empty() {
            return decision.reply;
        }
        let durable = decision.events.iter().any(|event| {
            matches!(
                event,
                Event::Moved {
                    phase: Phase::Landing,
                    ..
                }
            )
        });
        if let Err(error) = self
            .journal
            .append(now.ms, &decision.events, &self.state, durable)
        {
            tracing::error!("{error}");
            self.failure = Some(error.clone());
            return Err(error);
        }
        if let Some(Err(error)) = decision
            .trusted
            .map(|digest| trust::grant(&self.layout, &digest))
        {
            tracing::warn!("{error}");
        }
        for event in &decision.events {
            self.news.on_event(event);
            self.publisher.on_event(event);
            self.lists.on_event(event, &self.state);
        }
        decision.reply
    }
}

impl Engine {
    fn read<T>(&self, look: impl FnOnce(&Core) -> T) -> T {
        look(&lock(&self.core))
    }

    /// Changes the core, then brings jobs, the thread and watchers into line with it.
    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut Core) -> T) -> T {
        let mut core = lock(&self.core);
        let result = change(&mut core);
        if core.failure.is_some() {
            self.stopping.cancel();
        }
        let paused = core.state.paused && !self.stopping.is_cancelled();
        self.paused
            .send_if_modified(|was| std::mem::replace(was, paused) != paused);
        self.start_turn(&mut core);
        self.reconcile(&mut core);
        self.start_list_jobs(&mut core);
        self.start_publishing(&mut core);
        self.broadcaster.broadcast(&mut core);
        drop(core);
        self.changed.send_replace(());
        result
    }

    fn decide(self: &Arc<Self>, input: Input) -> Result<Reply> {
        self.change(|core| core.decide(input))
    }

    /// Waits until `look` finds something.
    async fn until<T>(&self, mut look: impl FnMut(&Core) -> Option<T>) -> T {
        let mut changed = self.changed.subscribe();
        loop {
            if let Some(found) = self.read(&mut look) {
                return found;
            }
            let _ = changed.changed().await;
        }
    }
}
