//! One job on a host, as the engine sees it: the same events, control and result as an executor's here.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::mpsc;

use super::link::Link;
use super::protocol::{JobOrder, JobReport, Order, Parcel};
use super::taking;
use super::wire::FileId;
use crate::agent::{RemoteTools, ToolReport};
use crate::check::Checked;
use crate::config::Host;
use crate::error::{Error, Result};
use crate::executor::{
    self, Answer, JobControl, JobEvent, JobEvents, JobKind, JobResult, JobSpec, RequestId, TurnEnd,
};
use crate::plan::outcome::Outcome;
use crate::plan::slice::Fault;
use crate::plan::task::Work;
use crate::text;
use crate::workspace::Workspace;

/// Added to the ids of the runner's requests, to tell them from those of a loop that runs here.
const RUNNERS_REQUESTS: u64 = 1 << 48;

pub struct RemoteJob<'a> {
    pub link: &'a Link,
    pub host: &'a Host,
    /// Here, where its logs and its work are kept.
    pub workspace: &'a Workspace,
    /// Puts a worker's work so far on record. `None` if nothing differs from its base.
    pub on_progress: &'a (dyn Fn(Option<Work>) -> BoxFuture<'a, ()> + Sync),
}

impl RemoteJob<'_> {
    /// It is `Lost` only once the rules know that the host is.
    pub async fn run(&self, spec: JobSpec, events: JobEvents, control: JobControl) -> JobResult {
        let cancel = control.cancel.clone();
        let workspace = self.workspace;
        let sending = self
            .link
            .send_inputs(self.host, &workspace.context, &workspace.pool, &spec);
        let ended = match cancel.run_until_cancelled(sending).await {
            Some(Ok(context)) => self.follow(context, &spec, &events, control).await,
            Some(Err(_)) if self.link.is_closing() => Ok(JobResult::Lost),
            Some(Err(error)) => Err(error),
            None => Ok(JobResult::Lost),
        };
        match ended {
            Ok(JobResult::Lost) => {
                cancel.run_until_cancelled(self.link.until_given_up()).await;
                JobResult::Lost
            }
            Ok(result) => result,
            Err(error) => failed(&spec, &error.at(format!("on {}", self.host.offer.name))),
        }
    }

    async fn follow(
        &self,
        context: usize,
        spec: &JobSpec,
        events: &JobEvents,
        control: JobControl,
    ) -> Result<JobResult> {
        let (id, reports) = self.link.add_job();
        self.link.wire.send(&Order::Start {
            job: id,
            context,
            spec: Box::new(spec.clone()),
        });
        let wire = self.link.wire.clone();
        let order = move |order| wire.send(&Order::Job(id, order));

        // A built-in worker's loop runs here, once its tools are ready there.
        let (tool_reports, mut from_tools) = mpsc::unbounded_channel();
        let (loops_answers, answers) = mpsc::unbounded_channel();
        let loops_control = JobControl {
            answers,
            pause: control.pause.clone(),
            ..JobControl::cancelled_by(control.cancel.child_token())
        };
        let stop_loop = loops_control.cancel.clone().drop_guard();
        let to_tools = order.clone();
        let own_loop = async {
            if let Some(ToolReport::Ready(offer)) = from_tools.recv().await {
                let order = move |order| to_tools(JobOrder::Tools(order));
                let tools = Arc::new(RemoteTools::new(offer.specs.clone(), order, from_tools));
                executor::run_loop(self.workspace, spec, *offer, tools, events, loops_control)
                    .await;
            }
        };
        let listen = async {
            let _stop_loop = stop_loop;
            self.listen(spec, reports, events, tool_reports).await
        };

        // A loop that has lost its tools still charges its last call.
        let (last, ()) = tokio::select! {
            ended = async { tokio::join!(listen, own_loop) } => ended,
            never = pass_on(control, loops_answers, order) => match never {},
        };
        match last {
            Some(JobReport::Ended { result, work, logs }) => {
                self.link.note_served();
                self.take_result(spec, result, work, logs).await
            }
            Some(JobReport::Failed(error)) => Err(error),
            _ => Ok(JobResult::Lost),
        }
    }

    /// Takes the job's reports in order. Gives the last, unless the link closes first.
    async fn listen(
        &self,
        spec: &JobSpec,
        mut reports: mpsc::UnboundedReceiver<JobReport>,
        events: &JobEvents,
        tool_reports: mpsc::UnboundedSender<ToolReport>,
    ) -> Option<JobReport> {
        let mut latest = None;
        loop {
            match reports.recv().await? {
                JobReport::Event(JobEvent::Tools(report)) => _ = tool_reports.send(report),
                JobReport::Event(JobEvent::Ask(RequestId(number), payer, request)) => {
                    let id = RequestId(number.saturating_add(RUNNERS_REQUESTS));
                    events.send(JobEvent::Ask(id, payer, request));
                }
                JobReport::Event(event) => events.send(event),
                JobReport::Progress(parcel) => self.take_progress(spec, parcel, &mut latest).await,
                last => return Some(last),
            }
        }
    }

    /// `latest` is the progress before it, whose ref is dropped once this is on record.
    async fn take_progress(&self, spec: &JobSpec, parcel: Parcel, latest: &mut Option<Work>) {
        let JobKind::Work(turn) = &spec.kind else {
            return;
        };
        // Only a whole save looks into submodules.
        let in_submodules = turn.edits.iter().flat_map(|edits| edits.submodules.clone());
        let taken = taking::work(self, &spec.commit, parcel, in_submodules.collect());
        let work = match taken.await {
            Ok(work) => work,
            Err(error) => return tracing::warn!("a worker's progress was not kept: {error}"),
        };
        (self.on_progress)(work.clone()).await;
        if let Some(earlier) = std::mem::replace(latest, work)
            && Some(&earlier) != latest.as_ref()
        {
            taking::drop_work(self.workspace, &earlier).await;
        }
    }

    async fn take_result(
        &self,
        spec: &JobSpec,
        result: JobResult,
        parcel: Option<Parcel>,
        logs: Vec<Option<FileId>>,
    ) -> Result<JobResult> {
        match (result, &spec.kind) {
            (JobResult::Checked(checked), JobKind::Check { checks, .. })
                if taking::is_verdict_on(&checked, &spec.commit, checks, &spec.rules.setup) =>
            {
                taking::verdict(self, checked, logs).map(JobResult::Checked)
            }
            (JobResult::Worked { mut end, mut saved }, JobKind::Work(_)) => {
                if let Some(saved) = &mut saved
                    && let Some(work) = saved.work.take()
                {
                    let parcel = parcel.ok_or_else(|| Error::new("its work did not come"))?;
                    let mut flags = work.flags;
                    flags.retain(|flag| flag.submodule_edit().is_some());
                    saved.work = taking::work(self, &spec.commit, parcel, flags).await?;
                }
                if let Outcome::NotSetUp(why) = &mut end.outcome {
                    *why = format!("On {}, {why}", self.host.offer.name);
                }
                Ok(JobResult::Worked { end, saved })
            }
            _ => {
                let commit = spec.commit.short();
                let problem = format!("it answered for something else than the job on {commit}");
                self.link.close(Error::new(problem));
                Ok(JobResult::Lost)
            }
        }
    }
}

/// Passes all that reaches the job on to its runner, but for the answers that its loop here has asked for.
async fn pass_on(
    mut control: JobControl,
    loops_answers: mpsc::UnboundedSender<(RequestId, Answer)>,
    order: impl Fn(JobOrder),
) -> Infallible {
    let cancel = async {
        control.cancel.cancelled().await;
        order(JobOrder::Cancel);
    };
    let pauses = async {
        while control.pause.began().await {
            order(JobOrder::Pause(true));
            control.pause.ended().await;
            order(JobOrder::Pause(false));
        }
    };
    let answers = async {
        while let Some((id, answer)) = control.answers.recv().await {
            match id.0.checked_sub(RUNNERS_REQUESTS) {
                Some(number) => order(JobOrder::Answer(RequestId(number), answer)),
                None => _ = loops_answers.send((id, answer)),
            }
        }
    };
    let steering = async {
        loop {
            control.steered.notified().await;
            order(JobOrder::Steered);
        }
    };
    tokio::join!(cancel, pauses, answers, steering).3
}

fn failed(spec: &JobSpec, error: &Error) -> JobResult {
    let why = text::plain(&error.full());
    match spec.kind {
        JobKind::Check { .. } => JobResult::Checked(Checked {
            fault: Some(Fault::Broken(why)),
            ..Checked::default()
        }),
        JobKind::Work(_) => JobResult::Worked {
            end: TurnEnd::without_profile(Outcome::Failed(why)),
            saved: None,
        },
    }
}
