//! A running worker's line to the engine: its pane, its budget, and the people who steer it.

use std::sync::Arc;

use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::plan::id::CallId;
use crate::plan::money::Usage;
use crate::plan::outcome::{Payer, Wait};

#[derive(Clone)]
pub struct Host {
    pub payer: Payer,
    /// Cancelled when the worker must end now. It still charges what it used.
    pub cancel: CancellationToken,
    /// Signalled when `steering` has something new.
    pub steered: Arc<Notify>,
    pub screen: Arc<dyn Fn(PaneEvent) + Send + Sync>,
    pub engine: mpsc::UnboundedSender<PaidRequest>,
}

/// What a pane, or the thread, shows as it happens.
#[derive(Debug, Clone, Copy)]
pub enum PaneEvent<'a> {
    /// A piece of the model's reply.
    Text(&'a str),
    /// A tool call, on one line: "edit src/a.rs".
    Tool(&'a str),
    /// A piece of a command's output.
    Output(&'a str),
    /// One line from fanout, such as a refused write.
    Notice(&'a str),
    /// An explorer's ticked and total items.
    Items(usize, usize),
    /// Tokens in the context, and the window's size.
    Context(u64, u64),
}

/// Boxed, as each of a worker's channels keeps room for dozens.
pub type PaidRequest = Box<(Payer, HostRequest)>;

#[derive(Debug)]
pub enum HostRequest {
    Reserve(Usage, oneshot::Sender<Option<CallId>>),
    Charge(Option<CallId>, Usage, oneshot::Sender<bool>),
    Wait(Option<Wait>),
    Steering(oneshot::Sender<Vec<String>>),
    Permit(String, oneshot::Sender<bool>),
}

impl Host {
    pub fn show(&self, shown: PaneEvent) {
        (self.screen)(shown);
    }

    /// Sets aside the most that the next call can use. It waits while work is paused, or while other calls in flight
    /// hold the room. `None` means that a budget refuses the call, or that the worker was cancelled.
    pub async fn reserve(&self, worst: Usage) -> Option<CallId> {
        self.cancel
            .run_until_cancelled(self.ask(|reply| HostRequest::Reserve(worst, reply)))
            .await
            .flatten()
            .flatten()
    }

    /// Records what a call used and frees its reservation. Every reservation must be charged, with zero if the
    /// provider refused the call. False means that a budget is now passed, so an outside agent must stop.
    pub async fn charge(&self, call: Option<CallId>, usage: Usage) -> bool {
        self.ask(|reply| HostRequest::Charge(call, usage, reply))
            .await
            .unwrap_or(false)
    }

    /// Shows the task as `waiting`, or as working again.
    pub fn wait(&self, wait: Option<Wait>) {
        let _ = self
            .engine
            .send(Box::new((self.payer.clone(), HostRequest::Wait(wait))));
    }

    /// Takes the messages that people have sent since the last time. They count as delivered.
    pub async fn steering(&self) -> Vec<String> {
        self.ask(HostRequest::Steering).await.unwrap_or_default()
    }

    /// Asks a person for a permission that policy can't settle, and waits for the answer.
    pub async fn permit(&self, what: String) -> bool {
        self.cancel
            .run_until_cancelled(self.ask(|reply| HostRequest::Permit(what, reply)))
            .await
            .flatten()
            .unwrap_or(false)
    }

    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> HostRequest) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.engine
            .send(Box::new((self.payer.clone(), request(reply))))
            .ok()?;
        answer.await.ok()
    }
}
