//! The built-in tools on another host than the loop that calls them.
//!
//! The transcript, the model calls and the keys stay with the loop. The tools get a mirror of the transcript, and give
//! back the records that they add.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, mpsc};

use super::Tools;
use crate::agent::transcript::{Record, Transcript};
use crate::agent::{Assignment, Host, PaneEvent};
use crate::error::{Error, Result};
use crate::model::{Image, Reply, ToolSpec};
use crate::plan::outcome::Outcome;

/// What a loop needs of the worktree to begin.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ToolsOffer {
    pub specs: Vec<ToolSpec>,
    pub opening: String,
    pub message: Option<String>,
    pub preface: String,
    pub images: Vec<Image>,
}

/// From the loop to its tools.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ToolOrder {
    /// Answer the calls of `reply`. `records` are those of the transcript, from the one numbered `first` on.
    Answer {
        reply: Box<Reply>,
        window: u64,
        first: usize,
        records: Vec<Record>,
    },
    /// A limit has ended the calls that are running.
    Interrupt,
    /// The turn is over, and this profile did the last of it.
    End { outcome: Outcome, profile: String },
}

/// From the tools to their loop.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ToolReport {
    Ready(Box<ToolsOffer>),
    Tool(String),
    Output(String),
    Notice(String),
    Answered(Result<(Vec<Record>, Option<Outcome>)>),
}

/// The loop's end.
pub struct RemoteTools {
    pub(super) specs: Vec<ToolSpec>,
    order: Box<dyn Fn(ToolOrder) + Send + Sync>,
    reports: Mutex<mpsc::UnboundedReceiver<ToolReport>>,
    /// How many records the mirror has.
    mirrored: AtomicUsize,
}

impl RemoteTools {
    /// `reports` closes if the host is lost.
    pub fn new(
        specs: Vec<ToolSpec>,
        order: impl Fn(ToolOrder) + Send + Sync + 'static,
        reports: mpsc::UnboundedReceiver<ToolReport>,
    ) -> Self {
        Self {
            specs,
            order: Box::new(order),
            reports: Mutex::new(reports),
            mirrored: AtomicUsize::new(0),
        }
    }

    pub fn end(&self, outcome: Outcome, profile: String) {
        (self.order)(ToolOrder::End { outcome, profile });
    }

    pub(super) async fn answer(
        &self,
        tools: &Tools<'_>,
        reply: &Reply,
        transcript: &mut Transcript,
    ) -> Result<Option<Outcome>> {
        if reply.calls.is_empty() {
            return Ok(None);
        }
        let first = self.mirrored.load(Relaxed).min(transcript.records().len());
        (self.order)(ToolOrder::Answer {
            reply: Box::new(reply.clone()),
            window: tools.window,
            first,
            records: transcript.records()[first..].to_vec(),
        });

        let (records, outcome) = self.until_answered(tools.host).await?;
        for record in records {
            if matches!(record, Record::Result(_)) {
                transcript.push(record)?;
            }
        }
        self.mirrored.store(transcript.records().len(), Relaxed);
        tools.show_items(transcript);
        Ok(outcome)
    }

    async fn until_answered(&self, host: &Host) -> Result<(Vec<Record>, Option<Outcome>)> {
        let mut reports = self.reports.lock().await;
        let mut is_interrupted = false;
        loop {
            let report = tokio::select! {
                report = reports.recv() => report,
                () = host.cancel.cancelled(), if !is_interrupted => {
                    is_interrupted = true;
                    (self.order)(ToolOrder::Interrupt);
                    continue;
                }
            };
            match report.ok_or_else(|| Error::new("its host was lost"))? {
                ToolReport::Answered(answered) => return answered,
                ToolReport::Tool(call) => host.show(PaneEvent::Tool(&call)),
                ToolReport::Output(text) => host.show(PaneEvent::Output(&text)),
                ToolReport::Notice(notice) => host.show(PaneEvent::Notice(&notice)),
                ToolReport::Ready(_) => {}
            }
        }
    }
}

/// The tools' end. Gives how the turn ended and on which profile, or `None` if the loop has gone.
pub async fn serve_tools(
    assignment: &Assignment,
    host: &Host,
    mut orders: mpsc::UnboundedReceiver<ToolOrder>,
    report: impl Fn(ToolReport) + Clone + Send + Sync + 'static,
) -> Result<Option<(Outcome, String)>> {
    let mut transcript = Transcript::mirror(&assignment.conversation)?;
    report(ToolReport::Ready(Box::new(ToolsOffer {
        specs: Tools::new(assignment, host, 0)?.specs.into_owned(),
        opening: assignment.opening.clone(),
        message: assignment.message.clone(),
        preface: assignment.handouts.preface.clone(),
        images: assignment.handouts.opening_images.clone(),
    })));

    let show = report.clone();
    let screen = std::sync::Arc::new(move |shown: PaneEvent| match shown {
        PaneEvent::Tool(call) => show(ToolReport::Tool(call.into())),
        PaneEvent::Text(text) | PaneEvent::Output(text) => show(ToolReport::Output(text.into())),
        PaneEvent::Notice(notice) => show(ToolReport::Notice(notice.into())),
        PaneEvent::Items(..) | PaneEvent::Context(..) => {}
    });
    while let Some(order) = orders.recv().await {
        let (reply, window, first, records) = match order {
            ToolOrder::Answer {
                reply,
                window,
                first,
                records,
            } => (reply, window, first, records),
            ToolOrder::Interrupt => continue,
            ToolOrder::End { outcome, profile } => return Ok(Some((outcome, profile))),
        };
        let step = Host {
            cancel: host.cancel.child_token(),
            screen: screen.clone(),
            ..host.clone()
        };
        let answer = async {
            transcript.catch_up(first, records)?;
            let before = transcript.records().len();
            let tools = Tools::new(assignment, &step, window)?;
            let outcome = tools.answer(&reply, &mut transcript).await?;
            Ok((transcript.records()[before..].to_vec(), outcome))
        };
        // The loop sends nothing but an interruption until it has its answer.
        let interrupt = async {
            orders.recv().await;
            step.cancel.cancel();
            std::future::pending().await
        };
        report(ToolReport::Answered(tokio::select! {
            answered = answer => answered,
            never = interrupt => never,
        }));
    }
    Ok(None)
}
