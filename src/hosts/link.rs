//! The engine's end of one runner. Once it has closed, nothing more is read from it, so no late result is seen.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::launch::{Launched, launch};
use super::lock;
use super::outbound::Sent;
use super::protocol::{Call, Id, JobReport, Order, Report};
use super::wire::{Wire, closed};
use crate::config::{Config, Host};
use crate::error::{Context, Error, Result};
use crate::plan::hosts::HostState;
use crate::process::{Env, own_thread};
use crate::workspace::Pool;

/// The links that are open, by their hosts' keys.
#[derive(Default)]
pub struct Links(Mutex<HashMap<String, Arc<Link>>>);

pub struct Link {
    pub(super) wire: Arc<Wire>,
    /// `None` once it has closed.
    pending: Mutex<Option<Pending>>,
    pub(super) sent: tokio::sync::Mutex<Sent>,
    /// Has the named locks, once the repository is open.
    pub(super) pool: OnceLock<Arc<Pool>>,
    state: watch::Sender<HostState>,
    has_served: AtomicBool,
    closing: CancellationToken,
    cause: OnceLock<Error>,
    /// Cancelled once the rules know that it has closed.
    given_up: CancellationToken,
}

#[derive(Default)]
struct Pending {
    last_id: Id,
    calls: HashMap<Id, oneshot::Sender<Result<Value>>>,
    jobs: HashMap<Id, mpsc::UnboundedSender<JobReport>>,
    locks: HashMap<Id, DropGuard>,
}

impl Links {
    pub fn get(&self, host: &Host) -> Option<Arc<Link>> {
        lock(&self.0).get(&host.offer.key).cloned()
    }

    pub fn add(&self, host: &Host, link: &Arc<Link>) {
        lock(&self.0).insert(host.offer.key.clone(), link.clone());
    }

    /// Lets its jobs end. The rules must have been told first, or they would start them there again.
    ///
    /// Says whether it had brought any job to its end.
    pub fn give_up(&self, host: &Host) -> bool {
        let Some(link) = lock(&self.0).remove(&host.offer.key) else {
            return false;
        };
        link.close(closed());
        link.given_up.cancel();
        link.has_served.load(Relaxed)
    }
}

impl Link {
    /// Starts a runner. The launcher runs in `cwd`, with `env` less the config's keys. Only `close` ends it.
    pub async fn connect(
        host: &Host,
        config: &Config,
        cwd: &Path,
        env: &Env,
        on_words: impl Fn(String) + Send + 'static,
    ) -> Result<Arc<Self>> {
        let temporary = env
            .get("TMPDIR")
            .map_or_else(std::env::temp_dir, Into::into);
        let env = env.clone().without(config.key_names());
        let Launched {
            launcher,
            input,
            output,
        } = launch(host, cwd, env, on_words).await?;
        let (wire, pump) = Wire::new(temporary);
        let link = Arc::new(Self {
            wire,
            pending: Mutex::new(Some(Pending::default())),
            sent: Default::default(),
            pool: OnceLock::new(),
            state: watch::Sender::new(HostState::Up {
                is_warm: false,
                is_short_of_memory: false,
            }),
            has_served: AtomicBool::new(false),
            closing: CancellationToken::new(),
            cause: OnceLock::new(),
            given_up: CancellationToken::new(),
        });

        let (own, timeout) = (link.clone(), host.timeout);
        let pumped = own_thread::run(async move {
            let pumping = pump.run(output, input, timeout, |report| own.take(report));
            let why = own.closing.run_until_cancelled(pumping).await;
            let why = why.or_else(|| own.cause.get().cloned());
            launcher.end(why.unwrap_or_else(closed)).await
        });
        let own = link.clone();
        tokio::spawn(async move {
            let why = pumped.await.unwrap_or_else(|panic| panic);
            own.state.send_replace(HostState::Down(why.full()));
            lock(&own.pending).take();
        });
        Ok(link)
    }

    /// It ends as `Down`, when the launcher has gone.
    pub fn state(&self) -> watch::Receiver<HostState> {
        self.state.subscribe()
    }

    pub fn close(&self, why: Error) {
        let _ = self.cause.set(why);
        self.closing.cancel();
    }

    /// Says why it closed.
    pub async fn until_closed(&self) -> String {
        let mut state = self.state();
        let down = state.wait_for(|state| matches!(state, HostState::Down(_)));
        match down.await.as_deref() {
            Ok(HostState::Down(why)) => why.clone(),
            _ => closed().message,
        }
    }

    pub(super) async fn until_given_up(&self) {
        self.given_up.cancelled().await;
    }

    /// Whether an error that was just met is the link's own.
    pub(super) fn is_closing(&self) -> bool {
        self.closing.is_cancelled() || self.wire.has_ended()
    }

    pub(super) fn note_served(&self) {
        self.has_served.store(true, Relaxed);
        self.note_warm();
    }

    pub(super) fn note_warm(&self) {
        self.state.send_if_modified(|state| match state {
            HostState::Up { is_warm, .. } => !std::mem::replace(is_warm, true),
            _ => false,
        });
    }

    /// A host that fails a call can't be used, so that closes the link.
    pub(super) async fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        let (sender, reply) = oneshot::channel();
        if let Some(pending) = &mut *lock(&self.pending) {
            pending.last_id += 1;
            pending.calls.insert(pending.last_id, sender);
            self.wire.send(&Order::Call(pending.last_id, call));
        } else {
            drop(sender);
        }
        let Ok(reply) = reply.await else {
            return Err(Error::new(self.until_closed().await));
        };
        reply
            .and_then(|value| serde_json::from_value(value).context("read the host's answer"))
            .inspect_err(|error| self.close(error.clone()))
    }

    /// The reports end if the link closes.
    pub(super) fn add_job(&self) -> (Id, mpsc::UnboundedReceiver<JobReport>) {
        let (sender, reports) = mpsc::unbounded_channel();
        let mut pending = lock(&self.pending);
        let Some(pending) = &mut *pending else {
            return (0, reports);
        };
        pending.last_id += 1;
        pending.jobs.insert(pending.last_id, sender);
        (pending.last_id, reports)
    }

    fn take(&self, report: Report) {
        let mut pending = lock(&self.pending);
        let Some(pending) = &mut *pending else {
            return;
        };
        match report {
            Report::Reply(id, reply) => {
                if let Some(caller) = pending.calls.remove(&id) {
                    let _ = caller.send(reply);
                }
            }
            Report::Job(id, report) => {
                let is_last = matches!(*report, JobReport::Ended { .. } | JobReport::Failed(_));
                if let Some(job) = pending.jobs.get(&id) {
                    let _ = job.send(*report);
                }
                if is_last {
                    pending.jobs.remove(&id);
                }
            }
            Report::Lock(id, name) => {
                pending.locks.insert(id, self.hold_lock(id, &name));
            }
            Report::Unlock(id) => {
                pending.locks.remove(&id);
            }
            Report::ShortOfMemory(is_short) => self.state.send_modify(|state| {
                if let HostState::Up {
                    is_short_of_memory, ..
                } = state
                {
                    *is_short_of_memory = is_short;
                }
            }),
        }
    }

    /// Takes a named lock for the runner, and keeps it until the guard is dropped.
    fn hold_lock(&self, id: Id, name: &str) -> DropGuard {
        let released = CancellationToken::new();
        if let Some(pool) = self.pool.get() {
            let (taking, wire) = (pool.check_turns.lock(name), self.wire.clone());
            tokio::spawn(released.clone().run_until_cancelled_owned(async move {
                let _held = taking.await;
                wire.send(&Order::Locked(id));
                std::future::pending::<()>().await;
            }));
        }
        released.drop_guard()
    }
}
