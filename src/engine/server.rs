//! One client's connection. Whatever is for the client waits in its outbox, so a slow one slows nobody else.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::hand_edits::{HandEdit, LiveEdit};
use super::{Engine, lock};
use crate::error::{Error, Result};
use crate::link::frame::{Call, Command, Frame, Greeting, Hello, Update};
use crate::link::wire::{self, Reader};
use crate::plan::id::TaskKey;
use crate::process::family;

/// Output that comes faster than this is sent in larger frames.
const OUTPUT_PACE: Duration = Duration::from_millis(8);

#[derive(Default)]
pub struct Clients {
    pub attached: usize,
    /// A client other than the host has given the engine work.
    pub shared: bool,
    /// Worktrees that are open for hand edits.
    pub lent: usize,
    /// The running turns whose worktrees a person has opened, even if that person has left again.
    pub visits: BTreeMap<TaskKey, Weak<LiveEdit>>,
}

pub struct Client {
    pub hello: Hello,
    pub outbox: Arc<Outbox>,
    pub loans: Mutex<BTreeMap<TaskKey, HandEdit>>,
    pub visits: Mutex<BTreeMap<TaskKey, Arc<LiveEdit>>>,
    left: AtomicBool,
}

#[derive(Default)]
pub struct Outbox {
    mail: Mutex<(Update, Vec<Frame>)>,
    filled: Notify,
}

impl Outbox {
    pub fn update(&self, change: impl FnOnce(&mut Update)) {
        change(&mut lock(&self.mail).0);
        self.filled.notify_one();
    }

    fn send(&self, frame: Frame) {
        lock(&self.mail).1.push(frame);
        self.filled.notify_one();
    }

    /// Updates go first, so that a reply never overtakes what its command caused.
    async fn flush(&self, writer: &mut OwnedWriteHalf) -> Result<()> {
        let (update, frames) = std::mem::take(&mut *lock(&self.mail));
        let had_output = !update.output.is_empty() || !update.streaming.is_empty();
        for frame in (!update.is_empty())
            .then(|| Frame::Update(Box::new(update)))
            .into_iter()
            .chain(frames)
        {
            wire::send(writer, &frame).await?;
        }
        if had_output {
            tokio::time::sleep(OUTPUT_PACE).await;
        }
        Ok(())
    }
}

/// Serves one connection until it closes, or until the engine has `ended`.
pub async fn serve_client(engine: Arc<Engine>, stream: UnixStream, ended: CancellationToken) {
    let peer = stream.peer_cred().ok();
    let is_user =
        peer.is_some_and(|peer| [0, rustix::process::getuid().as_raw()].contains(&peer.uid()));
    let own = std::process::id();
    let is_worker = peer
        .and_then(|peer| peer.pid())
        .is_some_and(|pid| family::descends_from(pid, own as i32));
    let (reader, mut writer) = stream.into_split();
    let mut reader = Reader::new(reader);
    let greeting = Greeting {
        version: env!("CARGO_PKG_VERSION").into(),
        pid: own,
    };
    let greeted = is_user && wire::send(&mut writer, &greeting).await.is_ok();
    let hello = if greeted {
        reader.next::<Hello>().await.ok().flatten()
    } else {
        None
    };
    let Some(hello) = hello else {
        return engine.change(|core| core.clients.attached -= 1);
    };

    let (outbox, loans, visits, left) = Default::default();
    let client = Arc::new(Client {
        hello,
        outbox,
        loans,
        visits,
        left,
    });
    let stops = Mutex::new(Vec::new());
    let listen = async {
        while let Ok(Some(Call { id, by, command })) = reader.next().await {
            let result = match command {
                Command::Leave if engine.disconnect(&client).await => continue,
                Command::Leave => Ok(Default::default()),
                Command::Watch { panes } => Ok(engine.watch(&client, panes)),
                _ if is_worker => Err(Error::refused("a worker can't give fanout orders")
                    .hint("Report what is needed.")),
                _ if engine.stopping.is_cancelled() && !matches!(command, Command::Stop) => {
                    Err(Error::new("the engine is stopping").hint("Try again."))
                }
                Command::TryChecks => {
                    let cancel = engine.stopping.child_token();
                    let gone = async {
                        let _ = reader.next::<Call>().await;
                        cancel.cancel();
                        std::future::pending().await
                    };
                    tokio::select! {
                        result = engine.try_checks(&client.hello, by, cancel.clone()) => result,
                        never = gone => never,
                    }
                }
                command => {
                    let is_stop = matches!(command, Command::Stop);
                    let result = engine.run_command(&client, by, command).await;
                    if is_stop {
                        lock(&stops).push(Frame::Reply { id, result });
                        continue;
                    }
                    result
                }
            };
            client.outbox.send(Frame::Reply { id, result });
        }
        engine.disconnect(&client).await;
    };
    let speak = async {
        loop {
            tokio::select! {
                () = client.outbox.filled.notified() => {}
                () = ended.cancelled() => break,
            }
            // A client that can't be written to has gone, which `listen` will find.
            let _ = client.outbox.flush(&mut writer).await;
        }
        // `stop` returns only once the lock is free.
        lock(&stops)
            .drain(..)
            .for_each(|reply| client.outbox.send(reply));
        engine
            .read(|core| core.failure.clone())
            .into_iter()
            .for_each(|error| client.outbox.send(Frame::Failed(error)));
        let _ = client.outbox.flush(&mut writer).await;
    };
    let give_back = async {
        engine.stopping.cancelled().await;
        engine.close_edits(&client).await;
        std::future::pending().await
    };
    tokio::select! {
        () = listen => {}
        () = speak => {}
        () = give_back => {}
    }
}

impl Engine {
    /// The client has gone, or is about to. True if the engine ends with it.
    async fn disconnect(self: &Arc<Self>, client: &Client) -> bool {
        if !client.left.swap(true, Ordering::SeqCst) {
            self.close_edits(client).await;
            self.change(|core| {
                core.clients.attached -= 1;
                if client.hello.hosts && core.clients.attached == 0 && !core.clients.shared {
                    self.stopping.cancel();
                }
            });
        }
        self.stopping.is_cancelled()
    }
}
