//! One connection to the repository's engine. Calls may overlap, and updates merge until they are taken.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Notify, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::frame::{Call, Command, Frame, Receipt, Update};
use super::wire::{self, Reader};
use crate::error::{Error, Result};
use crate::plan::batch::By;
use crate::sync::lock;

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
        lock(&self.mail)
    }

    async fn listen(self: Arc<Self>, mut reader: Reader<OwnedReadHalf>) {
        let mut why = Error::new("the engine has stopped").hint("`fanout resume` carries on.");
        loop {
            let frame = match reader.next().await {
                Ok(Some(frame)) => frame,
                // Only a frame past the limit is refused. Any other fault is a connection that broke.
                Err(error) if error.is_refused() => Frame::Failed(error),
                Ok(None) | Err(_) => break,
            };
            let mut mail = self.mail();
            match frame {
                Frame::Reply { id, result } => {
                    if let Some(caller) = mail.waiting.remove(&id) {
                        let _ = caller.send(result);
                    }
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
    /// Takes over a connection on which both ends have said who they are.
    pub(super) fn new(reader: Reader<OwnedReadHalf>, writer: OwnedWriteHalf) -> Self {
        let inbox = Arc::new(Inbox::default());
        let listener = AbortOnDropHandle::new(tokio::spawn(inbox.clone().listen(reader)));
        Self {
            writer: Arc::new(writer.into()),
            inbox,
            _listener: Arc::new(listener),
        }
    }

    pub async fn call(&self, by: By, command: Command) -> Result<Receipt> {
        let (reply, answer) = oneshot::channel();
        let id = {
            let mut mail = self.inbox.mail();
            if let Some(why) = &mail.gone {
                return Err(why.clone());
            }
            mail.last_call += 1;
            let id = mail.last_call;
            mail.waiting.insert(id, reply);
            id
        };
        wire::send(&mut *self.writer.lock().await, &Call { id, by, command }).await?;
        answer.await.unwrap_or_else(|_| {
            let why = self.inbox.mail().gone.clone();
            Err(why.unwrap_or_else(|| Error::new("no reply came")))
        })
    }

    /// Returns once the work is saved and the engine has gone.
    pub async fn stop_engine(&self, by: By) -> Result<Receipt> {
        let receipt = match self.call(by, Command::Stop).await {
            Ok(receipt) => receipt,
            Err(error) if error.is_refused() => return Err(error),
            // It may have been leaving already.
            Err(_) => Receipt {
                text: "The engine has stopped.".into(),
                ..Receipt::default()
            },
        };
        while self.next().await.is_ok() {}
        Ok(receipt)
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
                if let Some(why) = &mail.gone {
                    return Err(why.clone());
                }
            }
            arrived.await;
        }
    }
}
