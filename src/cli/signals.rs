//! The signals that ask a command to end. Once they are listened for, they no longer end the process by themselves.

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::{Context, Error, Result};

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
}

impl Signals {
    /// It hears only those that come from now on.
    pub fn listen() -> Result<Self> {
        let listen = |kind| signal(kind).context("listen for signals");
        Ok(Self {
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
            hangup: listen(SignalKind::hangup())?,
        })
    }

    pub async fn received(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            _ = self.hangup.recv() => {}
        }
    }
}

/// Waits for the next signal.
pub async fn interrupted() -> Error {
    match Signals::listen() {
        Ok(mut signals) => {
            signals.received().await;
            Error::new("interrupted")
        }
        Err(error) => error,
    }
}
