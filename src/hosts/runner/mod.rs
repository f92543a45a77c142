//! fanout's process on a host. It takes orders on standard input, and reports on standard output.
//!
//! It ends at once when its input closes or its engine falls silent, and every command's supervisor then ends that
//! command. It keeps nothing that the engine needs, so there is nothing to wind down.

mod job;
mod mirror;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use self::job::RunningJob;
use self::mirror::Mirror;
use super::launch::{MARK, VERSION, platform};
use super::lock;
use super::protocol::{Call, Facts, Id, JobReport, Order, Report};
use super::wire::Wire;
use crate::context::BatchContext;
use crate::error::{Context, Error, Result};
use crate::process::{Env, Program, memory, own_thread, probe, sandbox};
use crate::workspace::{HeldLock, Pool};

/// The first argument that makes the binary a runner. Its folder and its timeout in seconds follow.
pub const ARGUMENT: &str = "__runner";

struct Runner {
    wire: Arc<Wire>,
    folder: PathBuf,
    env: Env,
    contexts: Mutex<HashMap<usize, (BatchContext, Arc<Pool>)>>,
    jobs: Mutex<HashMap<Id, RunningJob>>,
    last_lock: AtomicU64,
    /// The checks that wait for a named lock.
    lock_waiters: Mutex<HashMap<Id, oneshot::Sender<()>>>,
}

/// One of the engine's named locks, held or asked for.
struct EngineLock(Arc<Wire>, Id);

pub fn main(mut args: impl Iterator<Item = OsString>) -> ! {
    let folder = PathBuf::from(args.next().unwrap_or_default());
    let seconds = args.next().and_then(|it| it.to_str()?.parse().ok());
    let timeout = Duration::from_secs(seconds.unwrap_or_default());
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build();
    // The runtime is never dropped, as that would wait for a read of standard input.
    match &runtime {
        Ok(runtime) => runtime.block_on(serve(folder, timeout)),
        Err(cause) => eprintln!("fanout: could not start: {cause}"),
    }
    std::process::exit(i32::from(runtime.is_err()))
}

async fn serve(folder: PathBuf, timeout: Duration) {
    let mut out = std::io::stdout();
    let _ = write!(out, "\n{MARK} runner {VERSION}\n").and_then(|()| out.flush());

    let (wire, pump) = Wire::new(folder.clone());
    let runner = Arc::new(Runner {
        wire,
        folder,
        env: Env::current(),
        contexts: Mutex::default(),
        jobs: Mutex::default(),
        last_lock: AtomicU64::new(0),
        lock_waiters: Mutex::default(),
    });
    let (calls, called) = mpsc::unbounded_channel();
    let answering = own_thread::run(runner.clone().answer_calls(called));
    let take = |order| match order {
        Order::Call(id, call) => _ = calls.send((id, call)),
        Order::Start { job, context, spec } => {
            let Some((context, pool)) = lock(&runner.contexts).get(&context).cloned() else {
                let failed = JobReport::Failed(Error::new("its batch is unknown there"));
                return runner.wire.send(&Report::Job(job, failed.into()));
            };
            job::start(&runner, job, context, pool, *spec);
        }
        Order::Job(id, order) => {
            if let Some(job) = lock(&runner.jobs).get(&id) {
                job.take(order);
            }
        }
        Order::Locked(id) => drop(lock(&runner.lock_waiters).remove(&id)),
    };

    let input = tokio::io::BufReader::with_capacity(128 << 10, tokio::io::stdin());
    tokio::select! {
        why = pump.run(input, tokio::io::stdout(), timeout, take) => {
            if why != super::wire::closed() {
                // Whoever would read it may be what has frozen, so nothing waits for this.
                std::thread::spawn(move || eprintln!("fanout gave up its engine: {why}"));
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
        _ = answering => {}
    }
}

impl Runner {
    async fn answer_calls(self: Arc<Self>, mut calls: mpsc::UnboundedReceiver<(Id, Call)>) {
        let mut mirror = None;
        while let Some((id, call)) = calls.recv().await {
            let reply = self.answer(call, &mut mirror).await;
            self.wire.send(&Report::Reply(id, reply));
        }
    }

    async fn answer(self: &Arc<Self>, call: Call, mirror: &mut Option<Mirror>) -> Result<Value> {
        match (call, mirror) {
            (Call::Examine { programs }, _) => reply(self.facts(programs).await),
            (Call::MissingGuards { may_mount }, _) => {
                reply(&probe::support(may_mount).await.missing)
            }
            (Call::Open(opening), place @ None) => {
                let pool = &place
                    .insert(Mirror::open(&self.folder, &self.env, &opening).await?)
                    .pool;
                let runner = self.clone();
                let take_lock = move |name: &str| runner.take_lock(name);
                pool.check_turns.take_locks_from(Box::new(take_lock));

                let wire = self.wire.clone();
                let report = move |is_short| wire.send(&Report::ShortOfMemory(is_short));
                tokio::spawn(memory::watch(opening.min_free_memory_mb, false, report));
                reply(pool.has_idle_worktree())
            }
            (Call::Tips(store), Some(mirror)) => reply(mirror.tips(&store).await?),
            (Call::Refs, Some(mirror)) => reply(mirror.refs()),
            (Call::Unpack { store, pack, tips }, Some(mirror)) => reply(
                mirror
                    .unpack(&store, self.wire.take_file(pack)?, &tips)
                    .await?,
            ),
            (Call::Lacking(area, listing), Some(mirror)) => reply(mirror.lacking(area, listing)),
            (Call::Put(area, files), Some(mirror)) => {
                for (name, stamp, file) in files {
                    mirror
                        .put(area, &name, stamp, self.wire.take_file(file)?)
                        .await?;
                }
                reply(())
            }
            (Call::Context(number, supplies), Some(mirror)) => {
                let context = mirror.context(number, *supplies)?;
                lock(&self.contexts).insert(number, (context, mirror.pool.clone()));
                reply(())
            }
            _ => Err(Error::new("a call came out of turn")),
        }
    }

    async fn facts(&self, mut programs: Vec<String>) -> Facts {
        programs.retain(|program| self.env.which(program).is_none());
        let git = Program::new("git", Path::new("/"), self.env.clone()).args(["version"]);
        let git = git.output().await.ok().filter(|it| it.status.success());
        Facts {
            platform: platform(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            free_memory_mb: memory::free_mb(),
            git: git.map(|it| String::from_utf8_lossy(&it.stdout).trim().to_owned()),
            no_sandbox: sandbox::unavailable().map(String::from),
            missing_programs: programs,
        }
    }

    fn take_lock(&self, name: &str) -> futures_util::future::BoxFuture<'static, HeldLock> {
        let id = self.last_lock.fetch_add(1, Relaxed);
        let (waiter, granted) = oneshot::channel();
        lock(&self.lock_waiters).insert(id, waiter);
        self.wire.send(&Report::Lock(id, name.into()));
        let held = EngineLock(self.wire.clone(), id);
        Box::pin(async move {
            let _ = granted.await;
            Box::new(held) as HeldLock
        })
    }
}

impl Drop for EngineLock {
    fn drop(&mut self) {
        self.0.send(&Report::Unlock(self.1));
    }
}

fn reply(value: impl Serialize) -> Result<Value> {
    serde_json::to_value(value).context("answer")
}
