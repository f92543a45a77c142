//! One client's connection. Its commands run in the order in which it sent them. Those that may take minutes have a
//! line of their own, so they hold up no other, and `stop` waits for nothing.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{OnceCell, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Connections, Outbox};
use crate::config::Config;
use crate::engine::commands::{self, HandEdits};
use crate::engine::{EngineHandle, lock, own_thread};
use crate::error::{Error, Result};
use crate::link::frame::{Call, Command, Frame, Greeting, Hello, Receipt};
use crate::link::refusal_for_worker;
use crate::link::wire::{self, Reader};
use crate::plan::decide::{Audited, Input};
use crate::process::family;

/// A connection that says nothing for this long gives up its place.
const HELLO_PATIENCE: Duration = Duration::from_secs(10);
/// Calls that wait behind a slow one. Past this, the client's next frame is not read.
const MOST_WAITING_CALLS: usize = 1024;

pub struct Client {
    pub engine: EngineHandle,
    pub hello: Hello,
    /// The target branch that it has switched to, in place of its `hello`'s.
    pub chosen_branch: Mutex<Option<String>>,
    pub outbox: Arc<Outbox>,
    connections: Connections,
    pub hand_edits: HandEdits,
    /// Cancelled when it leaves or the engine stops. That ends what runs only for its sake.
    pub leaving: CancellationToken,
    /// It descends from the engine.
    is_worker: bool,
    slow_calls: TaskTracker,
    /// Its `stop` calls, which are answered only once the engine's lock is free.
    stops: Mutex<Vec<u64>>,
    disconnected: OnceCell<()>,
}

/// Serves one connection until it closes, or until the engine has ended.
pub async fn serve_client(engine: EngineHandle, connections: Connections, stream: UnixStream) {
    let peer = stream.peer_cred().ok();
    let (reader, mut writer) = stream.into_split();
    let mut reader = Reader::new(reader);

    let is_user =
        peer.is_some_and(|peer| [0, rustix::process::getuid().as_raw()].contains(&peer.uid()));
    // This comes first: a peer that could take its time could end, and leave the socket to its child.
    let is_worker = is_worker(peer.and_then(|peer| peer.pid())).await;
    let hello = if is_user {
        greet(&mut reader, &mut writer).await
    } else {
        None
    };
    let Some(hello) = hello else {
        connections.detach();
        return;
    };

    let client = Arc::new(Client {
        is_worker,
        leaving: engine.stopping.child_token(),
        engine,
        hello,
        chosen_branch: Mutex::default(),
        outbox: Arc::default(),
        connections,
        hand_edits: HandEdits::default(),
        slow_calls: TaskTracker::new(),
        stops: Mutex::default(),
        disconnected: OnceCell::new(),
    });
    let (in_order, waiting) = mpsc::channel(MOST_WAITING_CALLS);
    let listen = async {
        let (slow, slow_waiting) = mpsc::unbounded_channel();
        let run_quick = async {
            client.run_in_order(waiting, slow).await;
            client.disconnect().await;
        };
        tokio::join!(
            client.read_calls(reader, in_order),
            run_quick,
            client.run_slow(slow_waiting)
        );
    };
    let save_edits_on_stop = async {
        client.engine.stopping.cancelled().await;
        client.close_edits().await;
        std::future::pending().await
    };
    tokio::select! {
        () = listen => {}
        () = client.write_frames(writer) => {}
        () = save_edits_on_stop => {}
    }
}

async fn greet(reader: &mut Reader<OwnedReadHalf>, writer: &mut OwnedWriteHalf) -> Option<Hello> {
    let greeting = Greeting {
        version: env!("CARGO_PKG_VERSION").into(),
        pid: std::process::id(),
    };
    wire::send(writer, &greeting).await.ok()?;
    tokio::time::timeout(HELLO_PATIENCE, reader.next())
        .await
        .ok()?
        .ok()?
}

async fn is_worker(peer: Option<i32>) -> bool {
    let Some(peer) = peer else { return false };
    let engine = std::process::id() as i32;
    tokio::task::spawn_blocking(move || family::descends_from(peer, engine))
        .await
        .unwrap_or(true)
}

impl Client {
    /// Its config as it stands now.
    pub fn config(&self) -> Result<Config> {
        let mut config = self.hello.config()?;
        config.target = lock(&self.chosen_branch).clone().or(config.target);
        Ok(config)
    }

    /// It has set work going. If it does not host the engine, the engine then outlives the client that does.
    pub fn rely_on_engine(&self) {
        if !self.hello.hosts {
            self.connections.share();
        }
    }

    async fn read_calls(&self, mut reader: Reader<OwnedReadHalf>, in_order: mpsc::Sender<Call>) {
        while let Ok(Some(call)) = reader.next::<Call>().await {
            if matches!(call.command, Command::Stop) && !self.is_worker {
                lock(&self.stops).push(call.id);
                self.engine.report(Input::Record(call.by, Audited::Stop));
                self.engine.stopping.cancel();
            } else {
                let _ = in_order.send(call).await;
            }
        }
    }

    async fn run_in_order(
        self: &Arc<Self>,
        mut calls: mpsc::Receiver<Call>,
        slow: mpsc::UnboundedSender<(Call, TaskTrackerToken)>,
    ) {
        while let Some(call) = calls.recv().await {
            match call.command {
                Command::Leave => {
                    self.disconnect().await;
                    // An engine that ends closes the connection instead.
                    if !self.engine.stopping.is_cancelled() {
                        self.reply(call.id, Ok(Receipt::default()));
                    }
                }
                Command::Open { .. }
                | Command::Attach { .. }
                | Command::Try { .. }
                | Command::Path { .. }
                | Command::Close { .. }
                | Command::TryChecks
                | Command::Clean { .. } => {
                    self.hand_edits.announce(&call.command, &self.leaving);
                    let _ = slow.send((call, self.slow_calls.token()));
                }
                _ => self.answer(call).await,
            }
        }
    }

    async fn run_slow(
        self: &Arc<Self>,
        mut calls: mpsc::UnboundedReceiver<(Call, TaskTrackerToken)>,
    ) {
        while let Some((call, _under_way)) = calls.recv().await {
            self.answer(call).await;
        }
    }

    async fn answer(self: &Arc<Self>, Call { id, by, command }: Call) {
        if let Err(refusal) = self.admit(&command) {
            return self.reply(id, Err(refusal));
        }
        let client = self.clone();
        let run = async move { commands::run_command(&client, by, command).await };
        self.reply(id, own_thread::run(run).await.flatten());
    }

    fn admit(&self, command: &Command) -> Result<()> {
        if matches!(command, Command::Watch { .. }) {
            Ok(())
        } else if self.is_worker {
            Err(refusal_for_worker())
        } else if self.engine.stopping.is_cancelled() {
            Err(Error::new("the engine is stopping").hint("Try again."))
        } else {
            Ok(())
        }
    }

    fn reply(&self, id: u64, result: Result<Receipt>) {
        self.outbox.send(Frame::Reply { id, result });
    }

    async fn write_frames(&self, mut writer: OwnedWriteHalf) {
        loop {
            tokio::select! {
                () = self.outbox.filled() => {}
                () = self.connections.engine_ended.cancelled() => break,
            }
            // A client that can't be written to has gone, which its reader will find.
            let _ = self.outbox.flush(&mut writer).await;
        }

        let stops = std::mem::take(&mut *lock(&self.stops));
        for id in stops {
            let stopped =
                "The engine has stopped, and all work is saved. `fanout resume` carries on.";
            self.reply(id, Ok(commands::said(stopped)));
        }
        if let Some(error) = self.engine.look(|owner| owner.failure().cloned()).await {
            self.outbox.send(Frame::Failed(error));
        }
        let _ = self.outbox.flush(&mut writer).await;
    }

    /// The client has gone, or is about to. The engine that it hosts ends with it, unless others need that.
    async fn disconnect(self: &Arc<Self>) {
        let once = async || {
            self.close_edits().await;
            if self.connections.detach() && self.hello.hosts {
                self.engine.stopping.cancel();
            }
        };
        self.disconnected.get_or_init(once).await;
    }

    async fn close_edits(self: &Arc<Self>) {
        self.leaving.cancel();
        self.slow_calls.close();
        self.slow_calls.wait().await;
        if !self.hand_edits.is_empty() {
            let client = self.clone();
            let _ = own_thread::run(async move { commands::close_edits(&client).await }).await;
        }
    }
}
