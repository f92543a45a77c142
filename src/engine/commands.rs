//! What clients ask for. A command that would move a stopped batch first supplies it with the client's environment.

use std::sync::Arc;

use super::server::Client;
use super::thread::ThreadContext;
use super::{Core, Engine};
use crate::config::Config;
use crate::context::BatchContext;
use crate::error::{Error, Result};
use crate::git::Repo;
use crate::intake::estimate;
use crate::intake::{Draft, Intake};
use crate::link::frame::{Approval, Command, Hello, Receipt, Retry, Submission};
use crate::plan::batch::{Ask, By, Header, Source};
use crate::plan::decide::{Answer, AttachContext, Input, Proposal, Reply, TaskCommand};
use crate::plan::file::PlanFile;
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::money::Money;
use crate::plan::task::Task;
use crate::store::trust;
use crate::text;

pub fn said(text: impl Into<String>) -> Receipt {
    Receipt {
        text: text.into(),
        ..Receipt::default()
    }
}

impl Core {
    pub(super) fn propose(
        &mut self,
        site: &BatchContext,
        by: By,
        proposal: Proposal,
    ) -> Result<Receipt> {
        let budget = proposal.budget;
        let Reply::Batch(id) = self.decide(Input::Propose(by, Box::new(proposal)))? else {
            return Ok(Receipt::default());
        };
        self.sites.insert(id, site.clone());
        self.publisher.offer(Some(site));
        self.sites
            .retain(|batch, _| self.state.batches.contains_key(batch));
        let (state, batch) = (&self.state, &self.state.batches[&id]);
        let done: Vec<_> = state
            .tasks_of(batch)
            .filter(|task| task.phase.is_success())
            .map(Task::id)
            .collect();
        let text = match (done.len(), state.still_open(batch).count()) {
            (0, 0) => "Nothing is open.".into(),
            (0, _) => String::new(),
            _ => format!(
                "Already done, and not redone: {}. --again repeats them.",
                text::some_of(done, 10)
            ),
        };
        let unbound =
            |task: &&Task| budget.is_some_and(|budget| budget != state.batch_of(task).limit().usd);
        let unbound = text::some_of(state.still_open(batch).filter(unbound).map(Task::id), 10);
        let unbound = (!unbound.is_empty()).then(|| {
            format!("Under way already, and under another budget: {unbound}. `fanout resume --budget` sets that one.")
        });
        let text = Some(text)
            .filter(|text| !text.is_empty())
            .into_iter()
            .chain(unbound)
            .collect::<Vec<_>>()
            .join("\n");
        let cards = batch.is_on_card().then_some(id).into_iter().collect();
        Ok(Receipt {
            text,
            tasks: state.tasks_of(batch).map(|task| task.key).collect(),
            cards,
            path: None,
        })
    }

    pub(super) fn supply(
        &mut self,
        site: &BatchContext,
        by: By,
        batch: BatchId,
        budget: Option<Money>,
        card: bool,
    ) -> Result<()> {
        crate::confinement::check(&site.config)?;
        let (settings, untrusted) = (
            site.config.settings.clone(),
            trust::untrusted(&self.layout, &site.config),
        );
        self.sites.insert(batch, site.clone());
        self.publisher.offer(Some(site));
        let dearer = self
            .state
            .still_open(&self.state.batches[&batch])
            .filter_map(|task| {
                let now = estimate::of(&task.spec, &site.config, &self.state);
                estimate::is_dearer(&now, &task.spec.estimate).then_some((task.key, now))
            });
        let supply = AttachContext {
            batch,
            settings,
            untrusted,
            budget,
            card,
            dearer: dearer.collect(),
        };
        self.decide(Input::AttachContext(by, Box::new(supply)))
            .map(drop)
    }

    /// Makes sure that a batch can run, and gives it if it now waits on a card.
    pub(super) fn ensure_context(
        &mut self,
        site: &Result<BatchContext>,
        by: By,
        batch: BatchId,
    ) -> Result<Vec<BatchId>> {
        if !self.state.batches[&batch].has_context {
            self.supply(site.as_ref().map_err(Clone::clone)?, by, batch, None, false)?;
        }
        Ok(self.state.batches[&batch]
            .is_on_card()
            .then_some(batch)
            .into_iter()
            .collect())
    }

    /// Gives an order that leads to more work.
    pub(super) fn order_work(
        &mut self,
        site: &Result<BatchContext>,
        by: By,
        task: TaskKey,
        order: TaskCommand,
    ) -> Result<Receipt> {
        let batch = self.state.tasks[&task].batch;
        if !self.state.batches[&batch].has_context {
            crate::confinement::check(&site.as_ref().map_err(Clone::clone)?.config)?;
        }
        // The order comes first, so that a refused one sets nothing else in the batch going.
        let mut receipt = receipt(self.decide(Input::Command(by, task, order))?);
        receipt.cards = self.ensure_context(site, by, batch)?;
        self.running
            .get(&task)
            .into_iter()
            .for_each(|running| running.steered.notify_one());
        Ok(receipt)
    }
}

pub fn receipt(reply: Reply) -> Receipt {
    match reply {
        Reply::Said(text, tasks) => Receipt {
            text,
            tasks,
            ..Receipt::default()
        },
        _ => Receipt::default(),
    }
}

impl Engine {
    pub(super) async fn run_command(
        self: &Arc<Self>,
        client: &Client,
        by: By,
        command: Command,
    ) -> Result<Receipt> {
        let hello = &client.hello;
        let command = self.admit(hello, by, command)?;
        let gives_work = matches!(
            command,
            Command::Submit(_)
                | Command::Resume
                | Command::ResumeFrom { .. }
                | Command::CarryOn { .. }
                | Command::Say { .. }
                | Command::Retry { .. }
                | Command::Revert { .. }
        );
        if gives_work && !hello.hosts {
            self.change(|core| core.clients.shared = true);
        }
        match command {
            Command::Watch { .. }
            | Command::Leave
            | Command::TryChecks
            | Command::WithToken { .. } => Ok(Receipt::default()),
            Command::Submit(submission) => self.submit(hello, by, &submission).await,
            Command::Amend {
                request,
                plan,
                budget,
            } => self.amend(hello, by, &request, plan, budget).await,
            Command::Resume => self.resume(hello, by, None).await,
            Command::ResumeFrom { owner } => self.resume(hello, by, Some(&owner)).await,
            Command::CarryOn { task } => {
                let (task, site) = (self.key(&task)?, self.site(hello).await);
                self.change(|core| {
                    let batch = core.state.tasks[&task].batch;
                    let cards = core.ensure_context(&site, by, batch)?;
                    core.decide(Input::Record(by, "resume", format!("batch {batch}")))?;
                    Ok(Receipt {
                        tasks: vec![task],
                        cards,
                        ..Receipt::default()
                    })
                })
            }
            Command::Approve(approval) => self.approve(hello, by, approval).await,
            Command::Reject { request, words } => self.reject(hello, by, request, words).await,
            Command::StopClock { request } => self.decide(Input::StopClock(request)).map(receipt),
            Command::Say { text } => {
                self.queue_message(self.site(hello).await?, hello.flags.budget, by, text)
            }
            Command::Interrupt => Ok(self.change(|core| core.thread.interrupt())),
            Command::NewThread => Ok(self.new_thread()),
            Command::Steer { task, text } => {
                let (task, site) = (self.key(&task)?, self.site(hello).await);
                self.change(|core| core.order_work(&site, by, task, TaskCommand::Steer(text)))
            }
            Command::Retry { task, how } => match self.recall_task(hello, by, &task).await? {
                Some(card) => Ok(card),
                None => {
                    self.retry(self.site(hello).await, by, self.key(&task)?, how)
                        .await
                }
            },
            Command::Cancel { task } => self.cancel(by, self.key(&task)?).await,
            Command::Discard { task } => self.discard(hello, by, self.key(&task)?).await,
            Command::Revert { task } => self.revert(&self.site(hello).await?, by, &task).await,
            Command::Open { task } => self.open_edit(client, self.key(&task)?).await,
            Command::Close { task } => self.close_edit(client, self.key(&task)?).await,
            Command::Hand { task, handoff } => self
                .decide(Input::Command(
                    by,
                    self.key(&task)?,
                    TaskCommand::SetHandoff(handoff),
                ))
                .map(receipt),
            Command::Pause => self
                .decide(Input::Pause(by, true))
                .map(|_| said("All work is paused. `fanout resume` carries on.")),
            Command::Stop => {
                let _ = self.decide(Input::Record(by, "stop", "all work".into()));
                self.stopping.cancel();
                Ok(said(
                    "The engine has stopped, and all work is saved. `fanout resume` carries on.",
                ))
            }
            Command::Clean { unlanded } => self.clean(hello, by, unlanded).await,
        }
    }

    pub(super) fn key(&self, name: &str) -> Result<TaskKey> {
        self.read(|core| core.state.find(name).map(|task| task.key))
    }

    /// The client's checkout and environment, with the config as it stands now.
    pub(super) async fn site(self: &Arc<Self>, hello: &Hello) -> Result<BatchContext> {
        let config = Arc::new(Config::load(&hello.checkout, &hello.env, &hello.flags)?);
        self.change(|core| core.day_limit = config.settings.budget.day);
        Ok(BatchContext::new(
            &Repo::discover(&hello.checkout, &hello.env).await?,
            config,
            hello.env.clone(),
        ))
    }

    /// For what needs git and no config.
    pub(super) async fn plain_site(&self, hello: &Hello) -> Result<BatchContext> {
        let repo = Repo::discover(&hello.checkout, &hello.env).await?;
        Ok(BatchContext::new(&repo, Arc::default(), hello.env.clone()))
    }

    async fn submit(
        self: &Arc<Self>,
        hello: &Hello,
        by: By,
        submission: &Submission,
    ) -> Result<Receipt> {
        let site = self.site(hello).await?;
        let mut intake =
            Intake::open(&site.repo, site.config.clone(), None, hello.flags.budget).await?;
        let mut draft = intake.draft(submission)?;
        intake
            .read_history(&mut draft, &self.read(|core| core.state.clone()))
            .await?;
        if !draft.without_scope(&intake).is_empty() {
            return self.submit_unscoped(
                ThreadContext {
                    site,
                    budget: hello.flags.budget,
                    by,
                    offers: None,
                },
                intake,
                draft,
            );
        }
        let nothing = draft.nothing.take();
        let proposal = self.read(|core| intake.proposal(draft, &core.state))?;
        intake.refuse_unpulled(&proposal).await?;
        let brings_work = proposal.header.recalled;
        let receipt = self.change(|core| core.propose(&site, by, proposal))?;
        if brings_work {
            self.keep_work(&site, &receipt.tasks).await;
        }
        Ok(Receipt {
            text: nothing.unwrap_or(receipt.text),
            ..receipt
        })
    }

    async fn amend(
        self: &Arc<Self>,
        hello: &Hello,
        by: By,
        request: &str,
        plan: Option<PlanFile>,
        budget: Option<Money>,
    ) -> Result<Receipt> {
        if !by.is_person() {
            return Err(
                Error::refused("only a person may change a card").hint("Propose the tasks anew.")
            );
        }
        let pending = |core: &Core| match core.state.request(request)?.ask {
            Ask::Batch(batch) => Ok(core.state.batches[&batch].clone()),
            _ => Err(Error::refused(format!("request {request} is not a batch"))),
        };
        let batch = self.read(pending)?;
        let site = match self.read(|core| core.sites.get(&batch.id).cloned()) {
            Some(site) => site,
            None => self.site(hello).await?,
        };
        let mut intake = Intake::open(
            &site.repo,
            site.config.clone(),
            Some(&batch.header.branch),
            budget,
        )
        .await?;
        intake.header = Header {
            base: intake.header.base,
            ..batch.header.clone()
        };
        let open: Vec<_> = self.read(|core| {
            core.state
                .still_open(&batch)
                .map(|task| task.spec.clone())
                .collect()
        });
        let mut draft = Draft::given(plan.unwrap_or_else(|| PlanFile {
            goal: batch.header.goal.clone(),
            verify: batch.header.verify.iter().collect(),
            tasks: open.iter().map(|spec| spec.packet.clone()).collect(),
        }));
        intake
            .read_history(&mut draft, &self.read(|core| core.state.clone()))
            .await?;
        self.change(|core| {
            pending(core)?;
            let mut proposal = Proposal {
                amends: Some(batch.id),
                ..intake.proposal(draft, &core.state)?
            };
            proposal.header.again = batch.header.again;
            for spec in proposal.entries.iter_mut().map(|entry| &mut entry.spec) {
                match open.iter().find(|old| old.packet.id == spec.packet.id) {
                    Some(old) if old.reverts.is_some() => spec.clone_from(old),
                    Some(old) => {
                        (spec.row, spec.list, spec.wording) =
                            (old.row.clone(), old.list.clone(), old.wording.clone())
                    }
                    None => {}
                }
            }
            core.propose(&site, by, proposal)
        })
    }

    async fn approve(
        self: &Arc<Self>,
        hello: &Hello,
        by: By,
        approval: Approval,
    ) -> Result<Receipt> {
        let site = self.site(hello).await;
        let Approval {
            request,
            choice,
            words,
            amount,
        } = approval;
        self.change(|core| {
            let request = core.state.request(&request)?.clone();
            let own = request.task.map(|task| core.state.tasks[&task].batch);
            let batch = own
                .or(if let Ask::Batch(batch) = request.ask {
                    Some(batch)
                } else {
                    None
                })
                .unwrap_or_default();
            // A card is supplied first, since another config makes it another card.
            if own.is_none() {
                core.ensure_context(&site, By::Supervisor, batch)?;
            }
            let answer = Answer {
                request: request.id.clone(),
                choice,
                words,
                amount,
            };
            let mut receipt = receipt(core.decide(Input::Approve(by, answer))?);
            if request.ask == Ask::Permission {
                core.permitted.insert(request.id);
            }
            if request.ask != Ask::Operator {
                receipt.cards = core.ensure_context(&site, by, batch)?;
            }
            core.publisher.offer(site.as_ref().ok());
            core.clients.shared |= !hello.hosts && by == By::Cli;
            Ok(receipt)
        })
    }

    async fn reject(
        self: &Arc<Self>,
        hello: &Hello,
        by: By,
        request: String,
        words: Option<String>,
    ) -> Result<Receipt> {
        let site = self.site(hello).await;
        let (receipt, source) = self.change(|core| {
            let source = match core.state.request(&request)?.ask {
                Ask::Batch(batch) => Some(core.state.batches[&batch].header.source.clone()),
                _ => None,
            };
            core.publisher.offer(site.as_ref().ok());
            core.decide(Input::Reject(by, request))
                .map(|reply| (receipt(reply), source))
        })?;
        if let (Some(words), Ok(site), Some(Source::Coordinator | Source::File(_))) =
            (words, site, source)
        {
            let _ = self.queue_message(site, hello.flags.budget, by, words);
        }
        Ok(receipt)
    }

    /// Returns once the task's processes are gone and its work is saved.
    pub(super) async fn cancel(self: &Arc<Self>, by: By, task: TaskKey) -> Result<Receipt> {
        let receipt = receipt(self.decide(Input::Command(by, task, TaskCommand::Cancel))?);
        self.until(|core| {
            core.running
                .get(&task)
                .is_none_or(|running| !running.is_ending())
                .then_some(())
        })
        .await;
        Ok(receipt)
    }

    pub(super) async fn retry(
        self: &Arc<Self>,
        site: Result<BatchContext>,
        by: By,
        task: TaskKey,
        how: Retry,
    ) -> Result<Receipt> {
        self.change(|core| {
            // Work that failed is tried again with the config and environment as they are now, as they may be the cause.
            let batch = &core.state.batches[&core.state.tasks[&task].batch];
            let is_still = !core
                .state
                .tasks_of(batch)
                .any(|task| core.state.is_moving(task) || task.phase.is_running());
            if let (Ok(site), true) = (&site, is_still && batch.is_live() && by.is_person()) {
                core.supply(site, by, batch.id, None, false)?;
            }
            core.order_work(&site, by, task, TaskCommand::Retry(how))
        })
    }
}
