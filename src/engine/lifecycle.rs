//! The engine as a process: it takes the lock, recovers, serves until it is stopped or unneeded, and saves its work.

use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing_appender::rolling::{RollingFileAppender, Rotation};

use super::{Core, Engine, server};
use crate::config::Config;
use crate::context::BatchContext;
use crate::error::{Context, Result};
use crate::git::Repo;
use crate::link::frame::Hello;
use crate::link::wire;
use crate::plan::decide::Input;
use crate::store::journal::Journal;
use crate::store::layout::{Layout, make_private};
use crate::workspace::Pool;

const LOG_FILES_KEPT: usize = 7;
/// How long the client that started the engine has to connect.
const FIRST_CLIENT: Duration = Duration::from_secs(10);
/// How long slow clients have to read the last frames.
const FAREWELL: Duration = Duration::from_secs(1);

struct Started {
    engine: Arc<Engine>,
    listener: UnixListener,
    lock: File,
    expiry: JoinHandle<()>,
}

/// Reads its starter's `Hello`, and reports whether it has become the engine.
pub fn main() -> ! {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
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
    let mut out = std::io::stdout();
    let _ = wire::encode(&report).map(|line| out.write_all(&line).and_then(|()| out.flush()));
    let Ok(Some(Started {
        engine,
        listener,
        lock,
        expiry,
    })) = started
    else {
        return i32::from(report.is_err());
    };

    let (connections, ended) = (TaskTracker::new(), CancellationToken::new());
    engine.serve(&listener, &connections, &ended).await;
    drop(listener);
    let _ = engine.layout.socket().map(std::fs::remove_file);
    engine.wind_down().await;
    let _ = expiry.await;
    tracing::info!("stopped");
    drop(lock);
    ended.cancel();
    connections.close();
    let _ = tokio::time::timeout(FAREWELL, connections.wait()).await;
    i32::from(engine.read(|core| core.failure.is_some()))
}

async fn start() -> Result<Option<Started>> {
    let hello: Hello =
        serde_json::from_reader(std::io::stdin().lock()).context("read the engine's settings")?;
    let layout = Layout::new(&hello.common);
    let Some(lock) = layout.lock()? else {
        return Ok(None);
    };
    for name in crate::model::HTTPS_VARIABLES.into_iter().chain(["TZ"]) {
        if let Some(value) = hello.env.get(name) {
            // SAFETY: no other thread has work yet, so none reads the environment.
            unsafe { std::env::set_var(name, value) };
        }
    }
    keep_log(&layout);
    let (journal, state) = Journal::open(&layout)?;
    let (home, repo) = (
        layout.make_home(&hello.env)?,
        Repo::discover(&hello.checkout, &hello.env).await?,
    );
    crate::landing::recover(&repo).await?;
    let pool = Pool::open(&repo, &home)?;
    // A broken config must not keep work from being recovered, cancelled or discarded.
    let config = Config::load(&hello.checkout, &hello.env, &hello.flags).ok();
    let keep_days = config.as_ref().map(|config| config.keep_days);
    let site = BatchContext::new(&repo, Arc::new(config.unwrap_or_default()), hello.env);

    let (signals, signalled) = mpsc::unbounded_channel();
    let core = Core {
        layout: layout.clone(),
        state,
        journal,
        sites: Default::default(),
        running: Default::default(),
        thread: super::thread::Thread::restored(&home),
        publisher: super::publish::Publisher::new(&site),
        lists: Default::default(),
        permitted: Default::default(),
        clients: Default::default(),
        news: Default::default(),
        day_limit: site.config.settings.budget.day,
        failure: None,
    };
    let (core, changed, stopping) = (
        Mutex::new(core),
        watch::Sender::new(()),
        CancellationToken::new(),
    );
    let engine = Arc::new(Engine {
        layout,
        home,
        pool,
        landings: Arc::default(),
        paused: watch::Sender::new(false),
        core,
        broadcaster: Default::default(),
        signals,
        changed,
        stopping,
    });
    stop_on_panic_or_signal(&engine)?;
    tokio::spawn(engine.clone().take_signals(signalled));
    engine.recover(&site).await?;
    // There may be many thousands of folders to look at, and no client waits for that.
    let own = engine.clone();
    let expiry = tokio::task::spawn_blocking(move || {
        keep_days.into_iter().for_each(|days| own.expire(days))
    });

    let socket = engine.layout.socket()?;
    let _ = std::fs::remove_file(&socket);
    let listener =
        UnixListener::bind(&socket).context(format_args!("listen at {}", socket.display()))?;
    let _ = std::fs::set_permissions(&socket, std::os::unix::fs::PermissionsExt::from_mode(0o600));
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "started");
    Ok(Some(Started {
        engine,
        listener,
        lock,
        expiry,
    }))
}

fn keep_log(layout: &Layout) {
    let files = RollingFileAppender::builder()
        .rotation(Rotation::DAILY)
        .max_log_files(LOG_FILES_KEPT);
    let files = files.filename_prefix("engine").filename_suffix("log");
    if let Some(writer) = make_private(&layout.logs())
        .ok()
        .and_then(|()| files.build(layout.logs()).ok())
    {
        tracing_subscriber::fmt()
            .with_writer(writer)
            .with_max_level(tracing::Level::INFO)
            .init();
    }
}

fn stop_on_panic_or_signal(engine: &Arc<Engine>) -> Result<()> {
    // A job that panicked would never report. Recovery from a sudden end is the path that is well trodden.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("{panic}");
        std::process::exit(101);
    }));
    for kind in [
        SignalKind::terminate(),
        SignalKind::interrupt(),
        SignalKind::hangup(),
    ] {
        let (mut signal, stopping) = (
            signal(kind).context("listen for signals")?,
            engine.stopping.clone(),
        );
        tokio::spawn(async move { signal.recv().await.map(|()| stopping.cancel()) });
    }
    Ok(())
}

impl Engine {
    async fn serve(
        self: &Arc<Self>,
        listener: &UnixListener,
        connections: &TaskTracker,
        ended: &CancellationToken,
    ) {
        let patience = tokio::time::sleep(FIRST_CLIENT);
        tokio::pin!(patience);
        let mut expecting = true;
        loop {
            let unneeded =
                |core: &Core| (core.clients.attached == 0 && !core.has_work()).then_some(());
            tokio::select! {
                biased;
                () = self.stopping.cancelled() => return,
                Ok((stream, _)) = listener.accept() => {
                    self.change(|core| core.clients.attached += 1);
                    connections.spawn(server::serve_client(self.clone(), stream, ended.clone()));
                    expecting = false;
                }
                () = &mut patience, if expecting => expecting = false,
                () = self.until(unneeded), if !expecting => return,
            }
        }
    }

    /// Ends every job, keeps what each has done, and leaves the journal as the next engine should find it.
    async fn wind_down(self: &Arc<Self>) {
        self.stopping.cancel();
        let _ = self.decide(Input::Halt);
        self.until(|core| {
            (core.running.is_empty() && !core.thread.is_busy() && core.clients.lent == 0)
                .then_some(())
        })
        .await;
        let _ = self.decide(Input::Restart);
        self.until(|core| (!core.is_publishing()).then_some(()))
            .await;
    }
}

impl Core {
    fn has_work(&self) -> bool {
        !self.running.is_empty()
            || !self.state.is_idle()
            || self.thread.is_busy()
            || self.is_publishing()
    }

    pub(super) fn is_publishing(&self) -> bool {
        self.publisher.is_busy() || self.lists.is_busy()
    }
}
