//! One connection to the repository's engine.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Notify, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::frame::{Call, Command, ENGINE_ARGUMENT, Frame, Greeting, Hello, Receipt, Update};
use super::wire::{self, Reader};
use crate::error::{Context, Error, Result};
use crate::plan::batch::By;
use crate::process;
use crate::store::layout::Layout;

/// How often, and how long, a client looks again while an engine starts up or winds down.
const LOOK_AGAIN: Duration = Duration::from_millis(10);
const LOOKS: u32 = 12_000;

/// Clones share the connection, which closes with the last of them.
#[derive(Clone)]
pub struct Client {
    writer: Arc<tokio::sync::Mutex<OwnedWriteHalf>>,
    inbox: Arc<Inbox>,
    _listener: Arc<AbortOnDropHandle<()>>,
}

#[derive(Default)]
struct Inbox {
    mail: Mutex<Mail>,
    arrived: Notify,
}

#[derive(Default)]
struct Mail {
    last_call: u64,
    waiting: BTreeMap<u64, oneshot::Sender<Result<Receipt>>>,
    update: Update,
    gone: Option<Error>,
}

impl Inbox {
    fn mail(&self) -> MutexGuard<'_, Mail> {
        self.mail.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn listen(self: Arc<Self>, mut reader: Reader<OwnedReadHalf>) {
        let mut why = Error::new("the engine has stopped").hint("`fanout resume` carries on.");
        // Only a frame past the limit is refused. Any other fault is a connection that broke.
        while let Some(frame) = reader
            .next()
            .await
            .unwrap_or_else(|error| error.is_refused().then_some(Frame::Failed(error)))
        {
            let mut mail = self.mail();
            match frame {
                Frame::Reply { id, result } => {
                    drop(mail.waiting.remove(&id).map(|caller| caller.send(result)))
                }
                Frame::Update(update) => mail.update.merge(*update),
                Frame::Failed(error) => why = error,
            }
            self.arrived.notify_waiters();
        }
        let mut mail = self.mail();
        mail.gone = Some(why);
        mail.waiting.clear();
        self.arrived.notify_waiters();
    }
}

impl Client {
    /// `None` if no engine is running.
    pub async fn connect(hello: &Hello) -> Result<Option<Self>> {
        let layout = Layout::new(&hello.common);
        for _ in 0..LOOKS {
            if !layout.has_engine() {
                return Ok(None);
            }
            if let Ok(stream) = UnixStream::connect(layout.socket()?).await
                && let Some(client) = Self::greet(stream, hello).await?
            {
                return Ok(Some(client));
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        Err(Error::new("the engine does not answer")
            .hint(format!("Its logs are in {}.", layout.logs().display())))
    }

    /// Connects, and starts an engine first if none is running.
    pub async fn start(hello: &Hello) -> Result<Self> {
        let mut guest = Hello {
            hosts: false,
            ..hello.clone()
        };
        for _ in 0..100 {
            if let Some(client) = Self::connect(&guest).await? {
                return Ok(client);
            }
            let mut engine =
                process::Command::detached(ENGINE_ARGUMENT, &hello.common, &wire::encode(hello)?)?;
            let mut report = Reader::new(
                engine
                    .stdout
                    .take()
                    .ok_or("it has no pipe")
                    .context("start the engine")?,
            );
            // It reports false if another engine took the lock first.
            let started: Option<Result<bool>> = report.next().await?;
            guest.hosts = started
                .ok_or("it ended at once")
                .context("start the engine")??
                && hello.hosts;
        }
        Err(Error::new("could not start the engine").hint("Run `fanout doctor`."))
    }

    /// `None` if the engine was just leaving.
    async fn greet(stream: UnixStream, hello: &Hello) -> Result<Option<Self>> {
        let (reader, mut writer) = stream.into_split();
        let mut reader = Reader::new(reader);
        let Ok(Some(Greeting { version, pid })) = reader.next().await else {
            return Ok(None);
        };
        if version != env!("CARGO_PKG_VERSION") {
            let ours = env!("CARGO_PKG_VERSION");
            let error = Error::refused(format!(
                "this is fanout {ours}, and the running engine is {version}"
            ));
            return Err(error.hint(format!(
                "`kill {pid}` saves its work and ends it; then run `fanout resume`."
            )));
        }
        if wire::send(&mut writer, hello).await.is_err() {
            return Ok(None);
        }
        let inbox = Arc::new(Inbox::default());
        let listener = AbortOnDropHandle::new(tokio::spawn(inbox.clone().listen(reader)));
        Ok(Some(Self {
            writer: Arc::new(writer.into()),
            inbox,
            _listener: Arc::new(listener),
        }))
    }

    pub async fn call(&self, by: By, command: Command) -> Result<Receipt> {
        let (reply, answer) = oneshot::channel();
        let id = {
            let mut mail = self.inbox.mail();
            mail.gone.clone().map_or(Ok(()), Err)?;
            mail.last_call += 1;
            let id = mail.last_call;
            mail.waiting.insert(id, reply);
            id
        };
        wire::send(&mut *self.writer.lock().await, &Call { id, by, command }).await?;
        answer.await.unwrap_or_else(|_| {
            Err(self
                .inbox
                .mail()
                .gone
                .clone()
                .unwrap_or_else(|| Error::new("no reply came")))
        })
    }

    /// All that has changed since the last time, as one update, which may be empty.
    pub fn take(&self) -> Update {
        std::mem::take(&mut self.inbox.mail().update)
    }

    /// Waits for a change. The error says why the engine has gone. Dropping the future loses nothing.
    pub async fn next(&self) -> Result<Update> {
        loop {
            let arrived = self.inbox.arrived.notified();
            {
                let mut mail = self.inbox.mail();
                if !mail.update.is_empty() {
                    return Ok(std::mem::take(&mut mail.update));
                }
                mail.gone.clone().map_or(Ok(()), Err)?;
            }
            arrived.await;
        }
    }
}
