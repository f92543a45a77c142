//! Keeps a runner on each host that a batch under way may use, and tells the rules which hosts are up.
//!
//! A host that is lost is tried again, ever less often. One that no batch has needed for a minute is let go, so that a
//! Slurm job is not held for nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::config::Host;
use crate::context::BatchContext;
use crate::engine::{EngineHandle, own_thread};
use crate::hosts::Link;
use crate::plan::decide::Input;
use crate::plan::hosts::{HostName, HostState, LOCAL};
use crate::plan::id::BatchId;
use crate::plan::state::State;
use crate::process::memory;

const LINGER: Duration = Duration::from_secs(60);
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct HostKeepers {
    /// By key. Each has the context of a batch that needs the host, while there is one.
    keepers: BTreeMap<String, watch::Sender<Option<BatchContext>>>,
    /// Of this machine, with the least that should be free.
    memory_watch: Option<(u64, AbortOnDropHandle<()>)>,
}

impl HostKeepers {
    pub fn reconcile(
        &mut self,
        state: &State,
        contexts: &BTreeMap<BatchId, BatchContext>,
        engine: &EngineHandle,
    ) {
        let under_way = state.active_tasks().chain(state.queued().take(1));
        let mut batches: BTreeSet<_> = under_way.map(|task| task.batch).collect();
        if contexts.values().any(|it| !it.config.hosts.is_empty()) {
            batches.extend(state.queued().map(|task| task.batch));
        }
        batches.retain(|batch| state.batches[batch].is_live());
        let contexts: Vec<_> = batches.iter().filter_map(|it| contexts.get(it)).collect();
        self.watch_memory(state, contexts.last().copied(), engine);

        let mut wanted = BTreeMap::new();
        for context in contexts {
            for host in &context.config.hosts {
                if host.offer.workers + host.offer.checks > 0 {
                    wanted.insert(&host.offer.key, (host, context));
                }
            }
        }
        for (key, (host, _)) in &wanted {
            if !self.keepers.contains_key(*key) {
                let (need, needed) = watch::channel(None);
                let keeper = Keeper {
                    engine: engine.clone(),
                    key: host.offer.key.clone(),
                    name: host.offer.name.clone(),
                };
                drop(own_thread::run(keeper.run(needed)));
                self.keepers.insert((*key).clone(), need);
            }
        }
        for (key, need) in &self.keepers {
            let context = wanted.get(key).map(|(_, context)| *context);
            need.send_if_modified(|known| {
                let config = |context: &BatchContext| Arc::as_ptr(&context.config);
                let has_changed = known.as_ref().map(config) != context.map(config);
                if has_changed {
                    *known = context.cloned();
                }
                has_changed
            });
        }
    }

    /// An idle engine wakes for nothing.
    fn watch_memory(
        &mut self,
        state: &State,
        context: Option<&BatchContext>,
        engine: &EngineHandle,
    ) {
        let least = context.map(|context| context.config.min_free_memory_mb);
        if least == self.memory_watch.as_ref().map(|(least, _)| *least) {
            return;
        }
        let was_short = state.is_short_of_memory(LOCAL);
        self.memory_watch = least.map(|least| {
            let engine = engine.clone();
            let report = move |is_short_of_memory| {
                engine.report(Input::Host {
                    key: LOCAL.into(),
                    name: HostName::default(),
                    state: HostState::Up {
                        is_warm: true,
                        is_short_of_memory,
                    },
                })
            };
            let watch = tokio::spawn(memory::watch(least, was_short, report));
            (least, AbortOnDropHandle::new(watch))
        });
    }
}

#[derive(Clone)]
struct Keeper {
    engine: EngineHandle,
    key: String,
    name: HostName,
}

/// Closes a link however its use ends.
struct Closing(Arc<Link>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.close(crate::error::Error::new("it was let go"));
    }
}

impl Keeper {
    async fn run(self, mut needed: watch::Receiver<Option<BatchContext>>) {
        let mut wait = FIRST_WAIT;
        loop {
            let context = needed.wait_for(Option::is_some).await;
            let Some(context) = context.ok().and_then(|context| context.clone()) else {
                return;
            };
            let Some(host) = context.config.host(&self.name) else {
                return;
            };

            let began = Instant::now();
            let lost = tokio::select! {
                why = self.serve(host, &context) => Some(context.secrets.redact(&why)),
                () = until_unneeded(needed.clone()) => None,
            };
            tracing::info!(host = %self.name, ?lost, "out of use");
            self.report(lost.clone().map_or(HostState::Away(None), HostState::Down));
            let has_served = self.engine.links.give_up(host);

            if lost.is_none() || has_served || began.elapsed() > LONGEST_WAIT {
                wait = FIRST_WAIT;
            }
            // Whoever brings a new batch may have mended it.
            let is_new = |it: &Option<BatchContext>| {
                it.as_ref()
                    .is_some_and(|it| !Arc::ptr_eq(&it.config, &context.config))
            };
            if lost.is_some() && !is_new(&needed.borrow()) {
                let _ = tokio::time::timeout(wait, needed.wait_for(is_new)).await;
            } else {
                tokio::time::sleep(FIRST_WAIT).await;
            }
            wait = LONGEST_WAIT.min(wait * 2);
            if needed.borrow().is_none() {
                self.report(HostState::Away(None));
            }
        }
    }

    /// Says why the host is lost, or could not be had.
    async fn serve(&self, host: &Host, context: &BatchContext) -> String {
        let is_reached = Arc::new(AtomicBool::new(false));
        let (keeper, has_answered, secrets) =
            (self.clone(), is_reached.clone(), context.secrets.clone());
        let on_words = move |words: String| {
            if !has_answered.load(Relaxed) {
                let (key, name) = (keeper.key.clone(), keeper.name.clone());
                keeper.engine.report(Input::HostIsSlow {
                    key,
                    name,
                    words: secrets.redact(&words),
                });
            }
        };
        let checkout = &context.repo.checkout;
        let link = Link::connect(host, &context.config, checkout, &context.env, on_words).await;
        is_reached.store(true, Relaxed);
        let link = match link {
            Ok(link) => Closing(link),
            Err(error) => return error.full(),
        };
        if let Err(error) = link.0.open(host, context, &self.engine.pool).await {
            link.0.close(error);
            return link.0.until_closed().await;
        }

        self.engine.links.add(host, &link.0);
        let mut states = link.0.state();
        loop {
            let state = states.borrow_and_update().clone();
            match state {
                HostState::Down(why) => return why,
                state => self.report(state),
            }
            let _ = states.changed().await;
        }
    }

    fn report(&self, state: HostState) {
        self.engine.report(Input::Host {
            key: self.key.clone(),
            name: self.name.clone(),
            state,
        });
    }
}

async fn until_unneeded(mut needed: watch::Receiver<Option<BatchContext>>) {
    loop {
        let _ = needed.wait_for(Option::is_none).await;
        let again = tokio::time::timeout(LINGER, needed.wait_for(Option::is_some));
        if !again.await.is_ok_and(|context| context.is_ok()) {
            return;
        }
    }
}
