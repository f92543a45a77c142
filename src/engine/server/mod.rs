//! The socket: it accepts clients for as long as the engine is needed, whatever they do to it.

mod broadcaster;
mod connection;
mod live_feed;
mod outbox;
mod pane;

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use broadcaster::{Activity, Broadcaster, Interest};
pub use connection::Client;
pub use live_feed::{LiveFeed, PastOutput};
pub use outbox::Outbox;
pub use pane::Pane;
use rustix::process::{Resource, getrlimit};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::EngineHandle;
use crate::error::{Context, Result};

/// How long the client that started the engine has to connect.
const FIRST_CLIENT: Duration = Duration::from_secs(10);
/// How long slow clients have to read the last frames.
const FAREWELL: Duration = Duration::from_secs(1);
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);
/// What the engine needs for itself and one job.
const OWN_FILES: u64 = 48;
const LOOK_FOR_REPOSITORY: Duration = Duration::from_secs(1);

pub struct Server {
    engine: EngineHandle,
    listener: UnixListener,
    socket: PathBuf,
    places: Arc<Semaphore>,
}

/// The connections that are open. They outlast the socket, so that each hears how the engine ended.
#[derive(Clone, Default)]
pub struct Connections {
    tasks: TaskTracker,
    /// Clients that have not left.
    attached: watch::Sender<usize>,
    /// A client other than the one that hosts the engine has given it work.
    shared: Arc<AtomicBool>,
    engine_ended: CancellationToken,
}

impl Server {
    pub fn listen(engine: &EngineHandle) -> Result<Self> {
        let socket = engine.layout.socket()?;
        let _ = std::fs::remove_file(&socket);
        let listener =
            UnixListener::bind(&socket).context(format_args!("listen at {}", socket.display()))?;
        let _ = std::fs::set_permissions(&socket, PermissionsExt::from_mode(0o600));
        Ok(Self {
            engine: engine.clone(),
            listener,
            socket,
            places: Arc::new(Semaphore::new(most_clients())),
        })
    }

    /// Returns once the engine is stopping, has neither a client nor work, or has lost its repository.
    pub async fn serve(self) -> Connections {
        let connections = Connections::default();
        let mut first_client = std::pin::pin!(tokio::time::sleep(FIRST_CLIENT));
        let mut is_expecting = true;
        let mut look_for_repository = tokio::time::interval(LOOK_FOR_REPOSITORY);
        loop {
            tokio::select! {
                biased;
                () = self.engine.stopping.cancelled() => break,
                _ = look_for_repository.tick() => {
                    if self.engine.has_lost_repository() {
                        break;
                    }
                }
                (stream, place) = self.accept() => {
                    // The socket moves with the repository. This client then starts an engine in the new place.
                    if self.engine.has_lost_repository() {
                        break;
                    }
                    connections.attached.send_modify(|attached| *attached += 1);
                    let serve = connection::serve_client(self.engine.clone(), connections.clone(), stream);
                    connections.tasks.spawn(async move {
                        serve.await;
                        drop(place);
                    });
                    is_expecting = false;
                }
                () = &mut first_client, if is_expecting => is_expecting = false,
                () = self.until_unneeded(&connections), if !is_expecting => break,
            }
        }
        drop(self.listener);
        if !self.engine.has_lost_repository() {
            let _ = std::fs::remove_file(&self.socket);
        }
        connections
    }

    async fn accept(&self) -> (UnixStream, Option<OwnedSemaphorePermit>) {
        let place = self.places.clone().acquire_owned().await.ok();
        let mut backoff = FIRST_BACKOFF;
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) => return (stream, place),
                // It may be out of files, until a job or a client gives some back.
                Err(error) => tracing::warn!("could not accept a client: {error}"),
            }
            tokio::time::sleep(backoff).await;
            backoff = LONGEST_BACKOFF.min(backoff * 2);
        }
    }

    async fn until_unneeded(&self, connections: &Connections) {
        let _ = connections
            .attached
            .subscribe()
            .wait_for(|attached| *attached == 0)
            .await;
        self.engine.until_true(|owner| !owner.has_work()).await;
    }
}

/// Further clients wait their turn, so that they can't take the files that the journal and the jobs need.
fn most_clients() -> usize {
    let open_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (open_files.saturating_sub(OWN_FILES) / 2).clamp(4, 4096) as usize
}

impl Connections {
    /// The engine then outlives the client that hosts it.
    fn share(&self) {
        self.shared.store(true, Ordering::SeqCst);
    }

    /// Counts a client out. True if nobody else needs the engine.
    fn detach(&self) -> bool {
        let mut left = 0;
        self.attached.send_modify(|attached| {
            *attached -= 1;
            left = *attached;
        });
        left == 0 && !self.shared.load(Ordering::SeqCst)
    }

    pub async fn close(self) {
        self.engine_ended.cancel();
        self.tasks.close();
        let _ = tokio::time::timeout(FAREWELL, self.tasks.wait()).await;
    }
}
