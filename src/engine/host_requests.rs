//! What running workers ask of the engine: money, steering and permissions.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::{Core, Engine};
use crate::agent::HostRequest;
use crate::plan::decide::{Input, Reply};
use crate::plan::id::{CallId, TaskKey};
use crate::plan::money::Usage;
use crate::plan::outcome::Payer;
use crate::plan::settings::Role;
use crate::plan::task::Phase;

impl Engine {
    pub(super) async fn take_signals(
        self: Arc<Self>,
        mut signals: mpsc::UnboundedReceiver<(Payer, HostRequest)>,
    ) {
        while let Some((payer, signal)) = signals.recv().await {
            // Only a task's own worker is steered, or may ask a person.
            let worker = payer
                .task
                .filter(|_| matches!(payer.role, Role::Worker | Role::Explorer));
            match signal {
                HostRequest::Reserve(worst, reply) => {
                    drop(tokio::spawn(self.clone().reserve(payer, worst, reply)))
                }
                HostRequest::Charge(call, usage, reply) => {
                    drop(reply.send(self.charge(call, payer, usage)))
                }
                HostRequest::Wait(wait) => {
                    drop(payer.task.map(|task| self.decide(Input::Wait(task, wait))))
                }
                HostRequest::Steering(reply) => worker
                    .into_iter()
                    .zip([reply])
                    .for_each(|(task, reply)| self.deliver(task, reply)),
                HostRequest::Permit(what, reply) => {
                    drop(worker.map(|task| tokio::spawn(self.clone().permit(task, what, reply))))
                }
            }
        }
    }

    async fn reserve(
        self: Arc<Self>,
        payer: Payer,
        worst: Usage,
        mut reply: oneshot::Sender<Option<CallId>>,
    ) {
        let call = loop {
            // What could make room: a charge, or the end of a pause.
            let mark = |core: &Core| {
                (
                    core.state.reservations.len(),
                    core.state.last_call,
                    core.state.paused,
                )
            };
            let (answer, seen) = self.change(|core| {
                (
                    core.decide(Input::Reserve {
                        payer: payer.clone(),
                        worst,
                        day: core.day_limit,
                    }),
                    mark(core),
                )
            });
            match answer {
                Ok(Reply::Granted(call)) => break Some(call),
                Ok(Reply::Later) => tokio::select! {
                    () = self.until(|core| (mark(core) != seen).then_some(())) => {}
                    () = reply.closed() => return,
                },
                _ => break None,
            }
        };
        if let Err(call @ Some(_)) = reply.send(call) {
            self.charge(call, payer, Usage::default());
        }
    }

    fn charge(self: &Arc<Self>, call: Option<CallId>, payer: Payer, usage: Usage) -> bool {
        self.change(|core| {
            core.decide(Input::Charge {
                call,
                payer,
                usage,
                day: core.day_limit,
            })
        }) == Ok(Reply::Nothing)
    }

    fn deliver(self: &Arc<Self>, task: TaskKey, reply: oneshot::Sender<Vec<String>>) {
        self.change(|core| {
            let own = core
                .state
                .tasks
                .get(&task)
                .filter(|task| task.phase == Phase::Working);
            let words: Vec<_> = own
                .iter()
                .flat_map(|task| task.undelivered())
                .map(String::from)
                .collect();
            let any = !words.is_empty();
            if reply.send(words).is_ok() && any {
                let _ = core.decide(Input::Delivered(task));
            }
        })
    }

    async fn permit(self: Arc<Self>, task: TaskKey, what: String, reply: oneshot::Sender<bool>) {
        let asked = self.change(|core| {
            core.state
                .tasks
                .get(&task)
                .filter(|task| task.phase == Phase::Working)?;
            core.decide(Input::Permit(task, what)).ok()?;
            core.state.requests.last().map(|request| request.id.clone())
        });
        let Some(id) = asked else { return };
        self.until(|core| {
            core.state
                .requests
                .iter()
                .all(|request| request.id != id)
                .then_some(())
        })
        .await;
        let _ = reply.send(self.change(|core| core.permitted.remove(&id)));
    }

    /// Keeps what an unconfined worker was seen to do outside its worktree.
    pub(super) fn warn(self: &Arc<Self>, task: TaskKey, warnings: Vec<String>) {
        for warning in warnings {
            let _ = self.decide(Input::TaskWarning(task, warning));
        }
    }
}
