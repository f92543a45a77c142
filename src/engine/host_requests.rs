//! What running workers and the coordinator ask of the engine: money, steering and permissions.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::EngineHandle;
use super::state_loop::Message;
use crate::agent::{HostRequest, PaidRequest};
use crate::context::BatchContext;
use crate::plan::decide::{Input, Reply};
use crate::plan::id::CallId;
use crate::plan::money::Usage;
use crate::plan::outcome::Payer;
use crate::plan::settings::{Limit, Role};
use crate::plan::state::State;
use crate::secrets::Secrets;

#[derive(Clone)]
pub struct HostRequests {
    engine: EngineHandle,
    /// The day's limit in the config of whoever asks.
    day: Limit,
    secrets: Arc<Secrets>,
}

/// What must change for a call that had to wait to find room: a charge, or the end of a pause.
#[derive(PartialEq)]
struct Room {
    reservations: usize,
    last_call: CallId,
    paused: bool,
}

impl Room {
    fn of(state: &State) -> Self {
        Self {
            reservations: state.reservations.len(),
            last_call: state.last_call,
            paused: state.paused,
        }
    }
}

impl HostRequests {
    pub fn new(engine: &EngineHandle, context: &BatchContext) -> Self {
        Self {
            engine: engine.clone(),
            day: context.config.settings.budget.day,
            secrets: context.secrets.clone(),
        }
    }

    /// Answers until the last sender has gone.
    pub fn into_channel(self) -> mpsc::UnboundedSender<PaidRequest> {
        let (sender, mut requests) = mpsc::unbounded_channel::<PaidRequest>();
        tokio::spawn(async move {
            while let Some(asked) = requests.recv().await {
                let (payer, request) = *asked;
                self.answer(payer, request).await;
            }
        });
        sender
    }

    async fn answer(&self, payer: Payer, request: HostRequest) {
        // Only a task's own worker is steered.
        let is_worker = matches!(payer.role, Role::Worker | Role::Explorer);
        match (request, payer.task) {
            (HostRequest::Reserve(worst, reply), _) => {
                tokio::spawn(self.clone().reserve(payer, worst, reply));
            }
            (HostRequest::Charge(call, usage, reply), _) => {
                let input = Input::Charge {
                    call,
                    payer,
                    usage,
                    day: self.day,
                };
                let _ = reply.send(self.engine.decide(input).await == Ok(Reply::Nothing));
            }
            (HostRequest::Wait(wait), Some(task)) => self.engine.report(Input::Wait(task, wait)),
            (HostRequest::Steering(reply), Some(task)) if is_worker && !reply.is_closed() => {
                if let Ok(Reply::Steering(words)) =
                    self.engine.decide(Input::TakeSteering(task)).await
                {
                    let _ = reply.send(words);
                }
            }
            (HostRequest::Permit(what, answer), _)
                if is_worker || payer.role == Role::Coordinator =>
            {
                let what = self.secrets.redact_values(&what);
                self.engine.send(Message::Permit {
                    asker: payer,
                    what,
                    answer,
                });
            }
            // A reply that is dropped reads as "nothing", or as "no".
            _ => {}
        }
    }

    async fn reserve(self, payer: Payer, worst: Usage, mut reply: oneshot::Sender<Option<CallId>>) {
        let Self { engine, day, .. } = self;
        let call = loop {
            let input = Input::Reserve {
                payer: payer.clone(),
                worst,
                day,
            };
            let decided = engine.decide_with(
                None,
                |_| Ok(input),
                |state, answer| (answer, Room::of(state)),
            );
            match decided.await {
                Ok((Reply::Granted(call), _)) => break Some(call),
                Ok((Reply::Later, seen)) => tokio::select! {
                    () = engine.until(move |state| (Room::of(state) != seen).then_some(())) => {}
                    () = reply.closed() => return,
                },
                _ => break None,
            }
        };
        if let Err(call @ Some(_)) = reply.send(call) {
            engine.report(Input::Charge {
                call,
                payer,
                usage: Usage::default(),
                day,
            });
        }
    }
}
