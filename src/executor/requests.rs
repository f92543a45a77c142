//! Sends a worker's requests out as events, and gives each answer to the request that waits for it.

use std::collections::HashMap;

use tokio::sync::{mpsc, oneshot};

use super::{Answer, JobEvent, JobEvents, Request, RequestId, as_if_sent};
use crate::agent::{HostRequest, PaidRequest};
use crate::plan::id::CallId;
use crate::plan::money::Usage;
use crate::plan::outcome::Payer;

enum Reply {
    Reserve(Payer, oneshot::Sender<Option<CallId>>),
    Charge(oneshot::Sender<bool>),
    Steering(oneshot::Sender<Vec<String>>),
    Permit(oneshot::Sender<bool>),
}

struct OpenRequests<'a> {
    events: &'a JobEvents,
    last_id: u64,
    replies: HashMap<RequestId, Reply>,
}

/// Runs `worker` to its end. Every request that it made has been sent by then.
pub(super) async fn serve<T>(
    worker: impl Future<Output = T>,
    mut requests: mpsc::UnboundedReceiver<PaidRequest>,
    mut answers: mpsc::UnboundedReceiver<(RequestId, Answer)>,
    events: &JobEvents,
) -> T {
    let mut open = OpenRequests {
        events,
        last_id: 0,
        replies: HashMap::new(),
    };
    let mut worker = std::pin::pin!(worker);
    let ended = loop {
        tokio::select! {
            ended = &mut worker => break ended,
            Some(asked) = requests.recv() => open.send(asked.0, asked.1),
            Some((id, answer)) = answers.recv() => open.answer(id, as_if_sent(answer)),
        }
    };

    while let Ok(asked) = requests.try_recv() {
        open.send(asked.0, asked.1);
    }
    ended
}

impl OpenRequests<'_> {
    fn send(&mut self, payer: Payer, request: HostRequest) {
        let (request, reply) = match request {
            HostRequest::Wait(wait) => return self.events.send(JobEvent::Waiting(payer, wait)),
            HostRequest::Reserve(worst, reply) => (
                Request::Reserve(worst),
                Reply::Reserve(payer.clone(), reply),
            ),
            HostRequest::Charge(call, usage, reply) => {
                (Request::Charge(call, usage), Reply::Charge(reply))
            }
            HostRequest::Steering(reply) => (Request::Steering, Reply::Steering(reply)),
            HostRequest::Permit(what, reply) => (Request::Permit(what), Reply::Permit(reply)),
        };
        self.last_id += 1;
        let id = RequestId(self.last_id);
        self.replies.insert(id, reply);
        self.events.send(JobEvent::Ask(id, payer, request));
    }

    fn answer(&mut self, id: RequestId, answer: Answer) {
        match (self.replies.remove(&id), answer) {
            (Some(Reply::Reserve(payer, reply)), Answer::Reserved(call)) => {
                // The worker may have given up its call just as the reservation was granted.
                if let Err(Some(call)) = reply.send(call) {
                    let unheard = oneshot::channel().0;
                    let free = HostRequest::Charge(Some(call), Usage::default(), unheard);
                    self.send(payer, free);
                }
            }
            (Some(Reply::Charge(reply)), Answer::Charged { within_budget }) => {
                let _ = reply.send(within_budget);
            }
            (Some(Reply::Steering(reply)), Answer::Steering(words)) => {
                let _ = reply.send(words);
            }
            (Some(Reply::Permit(reply)), Answer::Permitted(granted)) => {
                let _ = reply.send(granted);
            }
            // The worker takes a dropped reply for a refusal.
            _ => {}
        }
    }
}
