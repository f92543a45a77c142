//! What the coordinator's tools do. It proposes and steers under the same rules as anyone, and approves nothing.

use std::sync::Arc;

use super::thread::ThreadContext;
use super::{Core, Engine};
use crate::coordinator::engine_link::{CoordinatorRequest, QUICK_ITEMS};
use crate::error::{Context, Result};
use crate::intake::import::instruction;
use crate::intake::{Draft, Intake};
use crate::plan::batch::{By, Source};
use crate::plan::decide::{Input, Proposal, Retry, TaskCommand};
use crate::plan::file::PlanFile;
use crate::plan::packet::{Kind, Packet, Size};
use crate::text;

impl Engine {
    pub(super) async fn answer_request(
        self: &Arc<Self>,
        seat: &ThreadContext,
        request: CoordinatorRequest,
    ) -> Result<String> {
        let (by, site) = (By::Coordinator, Ok(seat.site.clone()));
        match request {
            CoordinatorRequest::Propose { packets, .. } if let Some(offers) = &seat.offers => {
                let (reply, answer) = tokio::sync::oneshot::channel();
                let _ = offers.send((packets, reply));
                answer
                    .await
                    .context("take the scopes")?
                    .map_err(crate::error::Error::new)
            }
            CoordinatorRequest::Validate(packets) => self
                .validate(seat, None, packets)
                .await
                .map(|_| String::new()),
            CoordinatorRequest::Propose {
                goal,
                packets,
                review,
            } => self.propose(seat, goal, packets, review).await,
            CoordinatorRequest::Plan => Ok(self.read(|core| core.state.rows())),
            CoordinatorRequest::Show(task) => self.read(|core| {
                serde_json::to_string(&core.state.brief(core.state.find(&task)?))
                    .context("show the task")
            }),
            CoordinatorRequest::Steer { task, text } => {
                let task = self.key(&task)?;
                Ok(self
                    .change(|core| core.order_work(&site, by, task, TaskCommand::Steer(text)))?
                    .text)
            }
            CoordinatorRequest::Cancel(task) => Ok(self.cancel(by, self.key(&task)?).await?.text),
            CoordinatorRequest::Retry(task) => Ok(self
                .retry(site, by, self.key(&task)?, Retry::Again)
                .await?
                .text),
            CoordinatorRequest::Remember(words) => {
                self.decide(Input::Remember(instruction(&words)))?;
                Ok("Kept.".into())
            }
        }
    }

    async fn validate(
        &self,
        seat: &ThreadContext,
        goal: Option<String>,
        tasks: Vec<Packet>,
    ) -> Result<Proposal> {
        let mut intake =
            Intake::open(&seat.site.repo, seat.site.config.clone(), None, seat.budget).await?;
        intake.header.source = Source::Coordinator;
        // A question is worth asking again, since the code may have changed.
        let again = tasks.iter().all(|packet| packet.kind == Kind::Explore);
        let mut draft = Draft {
            again,
            ..Draft::given(PlanFile {
                goal,
                tasks,
                ..PlanFile::default()
            })
        };
        intake
            .read_history(&mut draft, &self.read(|core| core.state.clone()))
            .await?;
        self.read(|core| intake.proposal(draft, &core.state))
    }

    async fn propose(
        self: &Arc<Self>,
        seat: &ThreadContext,
        goal: Option<String>,
        packets: Vec<Packet>,
        review: Option<String>,
    ) -> Result<String> {
        let mut proposal = self.validate(seat, goal, packets).await?;
        let is_small = |packet: &Packet| {
            packet.kind == Kind::Explore
                && packet.items.len() <= QUICK_ITEMS
                && packet.run.is_none()
                && !packet.irreversible
                && (&packet.profile, &packet.preset) == (&None, &None)
                && packet.size != Some(Size::Large)
        };
        let take_quick = |core: &mut Core| std::mem::take(&mut core.thread.has_quick_task);
        let by = match &proposal.entries[..] {
            _ if seat.by == By::Yes => By::Yes,
            [only]
                if review.is_none() && is_small(&only.spec.packet) && self.change(take_quick) =>
            {
                By::Rule
            }
            _ => By::Coordinator,
        };
        proposal.header.review = review;
        self.change(|core| {
            let receipt = core.propose(&seat.site, by, proposal)?;
            let tasks = receipt.tasks.iter().map(|key| &core.state.tasks[key]);
            let (done, open): (Vec<_>, Vec<_>) = tasks.partition(|task| task.phase.is_success());
            let (open, joined) = open
                .into_iter()
                .partition(|task| task.batch == core.state.last_batch);
            let [done, joined, open] = [done, joined, open]
                .map(|tasks| text::some_of(tasks.iter().map(|task| task.id()), 20));
            let how = if receipt.cards.is_empty() {
                "Started"
            } else {
                "On the user's card"
            };
            let open = (!open.is_empty())
                .then(|| format!("{how}: {open}. End your turn; landing notes will wake you."));
            let done = (!done.is_empty()).then(|| format!("Landed already: {done}."));
            let joined = (!joined.is_empty()).then(|| format!("Under way already: {joined}."));
            Ok(done
                .into_iter()
                .chain(joined)
                .chain(open)
                .collect::<Vec<_>>()
                .join(" "))
        })
    }
}
