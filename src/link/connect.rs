//! Finds the repository's engine, or starts one.
//!
//! An engine that holds the lock and does not listen is starting, recovering or winding down, and is waited for. One
//! that listens greets at once, so its silence is a fault, which is reported after a few seconds.

use std::io::ErrorKind;
use std::time::Duration;

use rustix::process::Pid;
use tokio::net::UnixStream;

use super::Client;
use super::frame::{ENGINE_ARGUMENT, Greeting, Hello};
use super::wire::{self, Reader};
use crate::error::{Context, Error, Result};
use crate::process;
use crate::store::layout::Layout;

/// How often, and how long, a client looks again while an engine starts up or winds down.
pub(super) const LOOK_AGAIN: Duration = Duration::from_millis(10);
pub(super) const LOOKS: u32 = 12_000;
const GREETING_PATIENCE: Duration = Duration::from_secs(5);
/// How often a client starts an engine that is gone again before the client reaches it.
const STARTS: u32 = 100;

pub(super) enum Found {
    Nothing,
    Engine(Client),
    /// It listens and does not greet. Its process is known if the system names one of the user's own.
    Silent(Option<Pid>),
}

impl Client {
    /// `None` if no engine is running.
    pub async fn connect(hello: &Hello) -> Result<Option<Self>> {
        match find_engine(hello).await? {
            Found::Nothing => Ok(None),
            Found::Engine(client) => Ok(Some(client)),
            Found::Silent(_) => Err(no_answer().hint(format!(
                "`fanout stop` saves its work and ends it, and `fanout resume` carries on. Its logs are in {}.",
                Layout::new(&hello.common).logs().display()
            ))),
        }
    }

    /// Connects, and starts an engine first if none is running.
    pub async fn start(hello: &Hello) -> Result<Self> {
        let mut own_hello = Hello {
            hosts: false,
            ..hello.clone()
        };
        for _ in 0..STARTS {
            if let Some(client) = Self::connect(&own_hello).await? {
                return Ok(client);
            }
            own_hello.hosts = start_engine(hello).await? && hello.hosts;
        }
        Err(Error::new("could not start the engine").hint("Run `fanout doctor`."))
    }
}

pub(super) fn no_answer() -> Error {
    Error::new("the engine does not answer")
}

/// False if another engine took the lock first.
async fn start_engine(hello: &Hello) -> Result<bool> {
    let mut engine =
        process::start_detached(ENGINE_ARGUMENT, &hello.common, &wire::encode(hello)?)?;
    let pipe = engine.stdout.take().ok_or("it has no pipe");
    let report: Option<Result<bool>> = Reader::new(pipe.context("start the engine")?)
        .next()
        .await?;
    report
        .ok_or("it ended at once")
        .context("start the engine")?
}

pub(super) async fn find_engine(hello: &Hello) -> Result<Found> {
    let layout = Layout::new(&hello.common);
    for _ in 0..LOOKS {
        if !layout.has_engine()? {
            return Ok(Found::Nothing);
        }
        match UnixStream::connect(layout.socket()?).await {
            Ok(stream) => {
                let pid = listening_process(&stream);
                match tokio::time::timeout(GREETING_PATIENCE, greet(stream, hello)).await {
                    Ok(Ok(Some(client))) => return Ok(Found::Engine(client)),
                    Ok(Ok(None)) => {}
                    Ok(Err(error)) => return Err(error),
                    Err(_) => return Ok(Found::Silent(pid)),
                }
            }
            // Its queue is full of connections that it never accepted.
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Ok(Found::Silent(None)),
            Err(_) => {}
        }
        tokio::time::sleep(LOOK_AGAIN).await;
    }
    Err(no_answer().hint(format!("Its logs are in {}.", layout.logs().display())))
}

/// The kernel's word on who listens, which unlike a recorded id can't be stale.
fn listening_process(stream: &UnixStream) -> Option<Pid> {
    let peer = stream.peer_cred().ok()?;
    if peer.uid() != rustix::process::geteuid().as_raw() {
        return None;
    }
    // A process outside this one's namespace has the id 0, which is no `Pid`.
    Pid::from_raw(peer.pid()?)
}

/// `None` if the engine was just leaving.
async fn greet(stream: UnixStream, hello: &Hello) -> Result<Option<Client>> {
    let (reader, mut writer) = stream.into_split();
    let mut reader = Reader::new(reader);
    let Ok(Some(Greeting { version, pid })) = reader.next().await else {
        return Ok(None);
    };

    let ours = env!("CARGO_PKG_VERSION");
    if version != ours {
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
    Ok(Some(Client::new(reader, writer)))
}
