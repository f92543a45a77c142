//! The engine's end of a job's events: output goes to the pane at once, and requests go to the engine in order.
//!
//! When the job has ended, every event has been passed on and none of its reservations is open.

use std::collections::BTreeMap;

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::recover::EndFile;
use super::{RunningJob, hosts};
use crate::agent::HostRequest;
use crate::executor::{
    Answer, JobControl, JobEvent, JobEvents, JobResult, JobSpec, Request, RequestId,
};
use crate::plan::decide::Input;
use crate::plan::id::CallId;
use crate::plan::money::Usage;
use crate::plan::outcome::Payer;
use crate::process::own_thread;
use crate::workspace::Workspace;

/// Has the executor of the job's host run `spec`. A worker's turn is noted in `end_file` before its work is saved.
pub(super) async fn execute(
    job: &RunningJob,
    spec: JobSpec,
    end_file: Option<EndFile>,
) -> JobResult {
    let start = |events, control| match job.host.remote() {
        Some(_) => own_thread::step(|| hosts::run(job, spec, events, control)).left_future(),
        None => own_thread::step(|| job.executor.run(spec, events, control)).right_future(),
    };
    relay(job, end_file, start).await
}

/// Runs a local step whose commands show in the task's pane.
pub(super) async fn locally<F: Future>(
    job: &RunningJob,
    step: impl FnOnce(Workspace) -> F,
) -> F::Output {
    let start = |events: JobEvents, _| {
        step(Workspace {
            report: events.reporter(),
            ..job.workspace.clone()
        })
    };
    relay(job, None, start).await
}

async fn relay<F: Future>(
    job: &RunningJob,
    end_file: Option<EndFile>,
    start: impl FnOnce(JobEvents, JobControl) -> F,
) -> F::Output {
    let (queue, mut queued) = mpsc::unbounded_channel();
    let pane = job.pane.clone();
    let events = JobEvents::new(move |event| match event {
        JobEvent::Output(text) => pane.print(&text),
        JobEvent::Words(words) => pane.speak(&words),
        JobEvent::Line { mark, text } => pane.line(&mark, &text),
        JobEvent::EndLine => pane.end_line(),
        JobEvent::TurnEnded(end) => {
            if let Some(file) = &end_file {
                file.write(end);
            }
        }
        for_the_engine => {
            let _ = queue.send(Box::new(for_the_engine));
        }
    });
    let (answers, answered) = mpsc::unbounded_channel();
    let control = JobControl {
        cancel: job.cancel.clone(),
        pause: job.pause.clone(),
        steered: job.steered.clone(),
        answers: answered,
        tool_orders: None,
    };

    let mut requests = Requests {
        job,
        waiting: FuturesUnordered::new(),
        reserved: BTreeMap::new(),
        ended: CancellationToken::new(),
    };
    let mut running = Box::pin(start(events, control));
    let result = loop {
        tokio::select! {
            result = &mut running => break result,
            Some(event) = queued.recv() => requests.pass_on(*event).await,
            Some(answered) = requests.waiting.next() => {
                requests.note(&answered);
                let _ = answers.send((answered.id, answered.answer));
            }
        }
    };

    while let Ok(event) = queued.try_recv() {
        requests.pass_on(*event).await;
    }
    requests.close().await;
    result
}

struct Requests<'a> {
    job: &'a RunningJob,
    waiting: FuturesUnordered<BoxFuture<'static, Answered>>,
    /// Granted, and not charged yet.
    reserved: BTreeMap<CallId, Payer>,
    ended: CancellationToken,
}

struct Answered {
    id: RequestId,
    payer: Payer,
    answer: Answer,
}

impl Requests<'_> {
    async fn pass_on(&mut self, event: JobEvent) {
        let job = self.job;
        match event {
            JobEvent::SettingUp(running) => {
                job.engine
                    .record(vec![Input::SetUp(job.task().key, running)])
                    .await;
            }
            JobEvent::HostRefused(host) => {
                let input = Input::HostRefused(job.task().key, host);
                job.engine.record(vec![input]).await;
            }
            JobEvent::Items { ticked, total } => {
                job.show_live(|live| live.items = Some((ticked, total)));
            }
            JobEvent::Waiting(payer, wait) => job.ask(payer, HostRequest::Wait(wait)),
            JobEvent::Ask(id, payer, request) => self.ask(id, payer, request),
            // These were dealt with as they came.
            JobEvent::Output(_)
            | JobEvent::Words(_)
            | JobEvent::Line { .. }
            | JobEvent::EndLine
            | JobEvent::Tools(_)
            | JobEvent::TurnEnded(_) => {}
        }
    }

    fn ask(&mut self, id: RequestId, payer: Payer, request: Request) {
        let request = match request {
            Request::Reserve(worst) => {
                HostRequest::Reserve(worst, self.reply_to(id, &payer, Answer::Reserved))
            }
            Request::Charge(call, usage) => {
                if let Some(call) = &call {
                    self.reserved.remove(call);
                }
                let answer = |within_budget| Answer::Charged { within_budget };
                HostRequest::Charge(call, usage, self.reply_to(id, &payer, answer))
            }
            Request::Steering => HostRequest::Steering(self.reply_to(id, &payer, Answer::Steering)),
            Request::Permit(what) => {
                HostRequest::Permit(what, self.reply_to(id, &payer, Answer::Permitted))
            }
        };
        self.job.ask(payer, request);
    }

    /// Where the engine sends its reply. That is closed when the job ends.
    fn reply_to<T: Send + 'static>(
        &mut self,
        id: RequestId,
        payer: &Payer,
        answer: fn(T) -> Answer,
    ) -> oneshot::Sender<T> {
        let (sender, mut reply) = oneshot::channel();
        let payer = payer.clone();
        let ended = self.ended.clone();
        self.waiting.push(Box::pin(async move {
            let replied = tokio::select! {
                replied = &mut reply => replied.ok(),
                () = ended.cancelled() => {
                    reply.close();
                    reply.try_recv().ok()
                }
            };
            let answer = replied.map_or(Answer::Dropped, answer);
            Answered { id, payer, answer }
        }));
        sender
    }

    fn note(&mut self, answered: &Answered) {
        if let Answer::Reserved(Some(call)) = answered.answer {
            self.reserved.insert(call, answered.payer.clone());
        }
    }

    /// Withdraws what has no answer yet, and frees what was granted and never used.
    async fn close(mut self) {
        self.ended.cancel();
        while let Some(answered) = self.waiting.next().await {
            self.note(&answered);
        }
        for (call, payer) in self.reserved {
            let unheard = oneshot::channel().0;
            let free = HostRequest::Charge(Some(call), Usage::default(), unheard);
            self.job.ask(payer, free);
        }
    }
}
