//! The engine as a process: it takes the lock, recovers, serves until it is stopped or unneeded, and saves its work.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use tracing_appender::rolling::{RollingFileAppender, Rotation};

use super::server::Server;
use super::services::coordinator::Coordinator;
use super::services::expiry;
use super::services::publisher::Publisher;
use super::state_loop::StateLoop;
use super::{EngineHandle, jobs, own_thread};
use crate::config::{Config, Flags};
use crate::context::BatchContext;
use crate::error::{Context, Result};
use crate::landing;
use crate::link::frame::Hello;
use crate::link::wire;
use crate::plan::decide::Input;
use crate::recipes::Recipes;
use crate::store::journal::Journal;
use crate::store::layout::{Layout, make_private};
use crate::store::thread;
use crate::workspace::Pool;

const LOG_FILES_KEPT: usize = 7;

struct Started {
    engine: EngineHandle,
    server: Server,
    lock: File,
    /// Unknown if the starter's config is broken.
    keep_days: Option<u64>,
}

/// Reads its starter's `Hello`, and reports whether it has become the engine.
pub fn main() -> ! {
    // Its one thread only drives sockets, pipes and timers. This thread starts and ends the engine.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_keep_alive(std::time::Duration::from_millis(500))
        .enable_all()
        .build();
    let status = runtime
        .as_ref()
        .map_or(1, |runtime| runtime.block_on(live()));
    std::process::exit(status)
}

async fn live() -> i32 {
    let started = start().await;
    let report = started.as_ref().map(Option::is_some).map_err(Clone::clone);
    if let Ok(line) = wire::encode(&report) {
        let mut out = std::io::stdout();
        let _ = out.write_all(&line).and_then(|()| out.flush());
    }
    let Ok(Some(Started {
        engine,
        server,
        lock,
        keep_days,
    })) = started
    else {
        return i32::from(report.is_err());
    };

    // There may be many thousands of folders to look at, and no client waits for that.
    let expiry = keep_days.map(|days| own_thread::run(expiry::expire(engine.clone(), days)));
    let connections = server.serve().await;
    wind_down(&engine).await;
    if let Some(expiry) = expiry {
        let _ = expiry.await;
    }
    tracing::info!("stopped");

    drop(lock);
    connections.close().await;
    i32::from(engine.look(|owner| owner.failure().is_some()).await)
}

async fn start() -> Result<Option<Started>> {
    // The first decision needs the zone, and finding it reads some twenty folders.
    tokio::task::spawn_blocking(jiff::tz::TimeZone::system);
    tokio::task::spawn_blocking(Recipes::parse_ahead);
    // One line, as the pipe's end may never come.
    let line = std::io::stdin().lines().next().and_then(|line| line.ok());
    let hello: Hello =
        serde_json::from_str(&line.unwrap_or_default()).context("read the engine's settings")?;
    let layout = Layout::new(&hello.common);
    let Some(lock) = layout.lock()? else {
        return Ok(None);
    };
    keep_log(&layout);

    // A broken config must not keep work from being recovered, cancelled or discarded.
    let config = hello.config().ok();
    let keep_days = config.as_ref().map(|config| config.keep_days);
    let repo = hello.repo();
    // It serves to save what a dead engine left, and no batch runs in it.
    let starter = BatchContext::new(&repo, Arc::new(config.unwrap_or_default()), hello.env);

    let engine = open(layout, &starter).await?;
    stop_on_signals(&engine)?;
    jobs::recover(&engine, &starter).await?;

    let server = Server::listen(&engine)?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "started");
    Ok(Some(Started {
        engine,
        server,
        lock,
        keep_days,
    }))
}

/// Reads the journal, and starts the loop that owns it. The caller holds the engine's lock.
pub(super) async fn open(layout: Layout, starter: &BatchContext) -> Result<EngineHandle> {
    let (journal, state) = Journal::open(&layout)?;
    let home = layout.make_home(&starter.env, starter.config.worktrees.as_deref())?;
    if layout.lone_thread().exists() {
        // Not the branch of a `--branch`, which may be new to this repository.
        let config = Config::load(&starter.repo.checkout, &starter.env, &Flags::default());
        let named = config.ok().and_then(|config| config.target);
        let branch = starter.repo.target_name(named.as_deref()).await;
        thread::adopt_lone_thread(&layout, &home.threads(), &branch)?;
    }
    let coordinator = Coordinator::restored(&layout, &home);
    landing::recover(&jobs::for_recovery(starter).repo).await?;
    let pool = Pool::open(&starter.repo, &home)?;
    let (engine, inbox) = EngineHandle::new(layout, home, pool);
    let publisher = Publisher::new(starter.repo.clone().hurried_by(&engine.stopping));
    StateLoop::new(engine.clone(), journal, state, coordinator, publisher).start(inbox)?;
    Ok(engine)
}

fn keep_log(layout: &Layout) {
    let files = RollingFileAppender::builder()
        .rotation(Rotation::DAILY)
        .max_log_files(LOG_FILES_KEPT)
        .filename_prefix("engine")
        .filename_suffix("log");
    if make_private(&layout.logs()).is_ok()
        && let Ok(writer) = files.build(layout.logs())
    {
        tracing_subscriber::fmt()
            .with_writer(writer)
            .with_max_level(tracing::Level::INFO)
            .init();
    }
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
}

fn stop_on_signals(engine: &EngineHandle) -> Result<()> {
    for kind in [
        SignalKind::terminate(),
        SignalKind::interrupt(),
        SignalKind::hangup(),
    ] {
        let mut signals = signal(kind).context("listen for signals")?;
        let stopping = engine.stopping.clone();
        tokio::spawn(async move {
            signals.recv().await;
            stopping.cancel();
        });
    }
    Ok(())
}

/// Ends every job, keeps what each has done, and leaves the journal as the next engine should find it.
async fn wind_down(engine: &EngineHandle) {
    engine.stopping.cancel();
    engine.report(Input::Halt);
    engine.hand_edits.close();
    engine.hand_edits.wait().await;
    engine
        .until_true(|owner| owner.jobs().is_empty() && !owner.coordinator().is_busy())
        .await;

    engine.report(Input::Restart);
    engine
        .until_true(|owner| !owner.is_publishing() && !owner.is_notifying())
        .await;
}
