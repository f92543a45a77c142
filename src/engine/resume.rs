//! `resume`: takes in what git knows that the journal doesn't, then carries on every stopped batch.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Engine;
use crate::context::BatchContext;
use crate::error::Result;
use crate::intake::Intake;
use crate::intake::import::{self, Selection};
use crate::link::frame::{Hello, Receipt};
use crate::plan::batch::By;
use crate::plan::decide::{Input, JobOutcome, TaskCommand};
use crate::plan::id::TaskKey;
use crate::plan::money::Money;
use crate::plan::settings::Role;
use crate::plan::task::{Phase, Task};
use crate::secrets::Secrets;
use crate::state_branch::{Plan, StateBranch};

/// What to take from the state branch.
#[derive(Clone, Copy, Default)]
struct Wanted<'a> {
    /// A teammate's plan, in place of the user's own.
    from: Option<&'a str>,
    /// This task alone, even if it was cancelled.
    only: Option<&'a str>,
    budget: Option<Money>,
}

impl Engine {
    pub(super) async fn resume(
        self: &Arc<Self>,
        hello: &Hello,
        by: By,
        from: Option<&str>,
    ) -> Result<Receipt> {
        let (site, budget) = (self.site(hello).await?, hello.flags.budget);
        let others = self
            .recall_all(
                &site,
                by,
                Wanted {
                    from,
                    only: None,
                    budget,
                },
            )
            .await?;
        self.change(|core| {
            core.decide(Input::Pause(by, false))?;
            let batches: BTreeSet<_> = core.state.open_tasks().map(|task| task.batch).collect();
            for id in batches {
                let (state, batch) = (&core.state, &core.state.batches[&id]);
                let would_move = state
                    .still_open(batch)
                    .any(|task| matches!(task.phase, Phase::Queued(_) | Phase::Obstructed { .. }));
                match (batch.has_context && !batch.is_on_card(), budget) {
                    (false, budget) => {
                        core.supply(&site, by, id, budget, by.is_person() && would_move)?
                    }
                    (true, Some(budget)) => core.decide(Input::Budget(by, id, budget)).map(drop)?,
                    (true, None) => {}
                }
                core.lists.resumed(id, by);
            }
            // The user may have cleared the way a moment ago, and this client would leave before the next look.
            for task in core.state.open.clone() {
                if core.state.batch_of(&core.state.tasks[&task]).is_live() {
                    core.decide(Input::Done(task, JobOutcome::Unobstructed))?;
                }
            }
            core.publisher.offer(Some(&site));
            core.publisher.retry();
            core.lists.ticks_due = true;
            if site.config.role(Role::Coordinator).is_some() {
                core.thread.seat(site.clone(), budget, by);
            }
            let state = &core.state;
            let tasks: Vec<_> = state.open_tasks().map(|task| task.key).collect();
            let cards = state
                .batches
                .values()
                .filter(|batch| batch.is_on_card())
                .map(|batch| batch.id)
                .collect();
            let text = std::iter::once("Nothing is left to resume.".to_owned())
                .chain(others)
                .filter(|_| tasks.is_empty());
            Ok(Receipt {
                text: text.collect::<Vec<_>>().join("\n"),
                tasks,
                cards,
                path: None,
            })
        })
    }

    /// Recalls the client's target branch, and any other that has open tasks. Gives a sentence for each other plan.
    async fn recall_all(
        self: &Arc<Self>,
        site: &BatchContext,
        by: By,
        wanted: Wanted<'_>,
    ) -> Result<Vec<String>> {
        let mut branches: BTreeSet<_> = self.read(|core| {
            core.state
                .open_tasks()
                .map(|task| core.state.batch_of(task).header.branch.clone())
                .collect()
        });
        let others = match Intake::open(&site.repo, site.config.clone(), None, wanted.budget).await
        {
            Ok(intake) => {
                branches.remove(&intake.header.branch);
                self.recall(site, by, intake, wanted).await?.1
            }
            // Nothing can land here, which matters only if the state branch has work for it.
            Err(error) => {
                let waiting = StateBranch::read(&site.repo, "HEAD")
                    .await?
                    .others(&Plan::default());
                if wanted.from.is_some() || branches.is_empty() && !waiting.is_empty() {
                    return Err(error);
                }
                Vec::new()
            }
        };
        for branch in branches {
            if let Ok(intake) = Intake::open(
                &site.repo,
                site.config.clone(),
                Some(&branch),
                wanted.budget,
            )
            .await
            {
                self.recall(
                    site,
                    by,
                    intake,
                    Wanted {
                        from: None,
                        ..wanted
                    },
                )
                .await?;
            }
        }
        Ok(others)
    }

    /// For `retry` of a task that has been reverted, or that was never approved in this clone. Gives its card, if any.
    pub(super) async fn recall_task(
        self: &Arc<Self>,
        hello: &Hello,
        by: By,
        name: &str,
    ) -> Result<Option<Receipt>> {
        let branch = self.read(|core| match core.state.find(name) {
            Ok(task)
                if task.phase.commit().is_none() && (task.approved || !task.phase.is_settled()) =>
            {
                None
            }
            task => Some(
                task.ok()
                    .map(|task| core.state.batch_of(task).header.branch.clone()),
            ),
        });
        let (Some(branch), Ok(site)) = (branch, self.site(hello).await) else {
            return Ok(None);
        };
        let Ok(intake) =
            Intake::open(&site.repo, site.config.clone(), branch.as_deref(), None).await
        else {
            return Ok(None);
        };
        let (receipt, _) = self
            .recall(
                &site,
                by,
                intake,
                Wanted {
                    only: Some(name),
                    ..Wanted::default()
                },
            )
            .await?;
        Ok(Some(receipt).filter(|receipt| !receipt.tasks.is_empty()))
    }

    async fn recall(
        self: &Arc<Self>,
        site: &BatchContext,
        by: By,
        intake: Intake,
        wanted: Wanted<'_>,
    ) -> Result<(Receipt, Vec<String>)> {
        let selection = Selection {
            by,
            from: wanted.from,
            only: wanted.only,
        };
        let state = self.read(|core| core.state.clone());
        let secrets = Secrets::new(&site.config, &site.env);
        let import = import::read(intake, state, &secrets, selection).await?;

        let mut all = Receipt::default();
        let mut keys: Vec<_> = import.corrections.iter().map(|it| it.task).collect();
        self.change(|core| {
            core.decide(Input::Correct(import.corrections))?;
            for instruction in import.instructions {
                core.decide(Input::Remember(instruction))?;
            }
            for proposal in import.proposals {
                let receipt = core.propose(site, by, proposal)?;
                all.tasks.extend(receipt.tasks);
                all.cards.extend(receipt.cards);
            }
            for (name, handoff) in import.handoffs {
                let task = core.state.find(&name.to_string())?.key;
                core.decide(Input::Command(
                    By::Rule,
                    task,
                    TaskCommand::SetHandoff(handoff),
                ))?;
            }
            Result::<()>::Ok(())
        })?;
        keys.extend(&all.tasks);
        self.keep_work(site, &keys).await;
        Ok((all, import.others))
    }

    /// Puts refs on the work that these tasks have brought from elsewhere.
    pub(super) async fn keep_work(&self, site: &BatchContext, keys: &[TaskKey]) {
        let has_brought = |task: &&Task| task.work.is_some() && !task.phase.is_success();
        let tasks: Vec<_> = self.read(|core| {
            keys.iter()
                .filter_map(|key| core.state.tasks.get(key))
                .filter(has_brought)
                .cloned()
                .collect()
        });
        for (task, work) in tasks
            .iter()
            .filter_map(|task| Some((task, task.work.as_ref()?)))
        {
            crate::workspace::keep(&site.repo, &task.slug(), &work.commit)
                .await
                .unwrap_or_else(|error| tracing::warn!("{error}"));
        }
    }
}
