//! `resume`: takes in what git knows that the journal doesn't, then carries on every stopped batch.

use std::collections::BTreeSet;

use super::{context, receipt, task};
use crate::context::BatchContext;
use crate::engine::EngineHandle;
use crate::engine::server::Client;
use crate::engine::services::coordinator::{self, ThreadContext};
use crate::engine::services::{lists, publisher};
use crate::error::Result;
use crate::intake::Intake;
use crate::intake::import::{self, Selection};
use crate::link::frame::Receipt;
use crate::plan::batch::By;
use crate::plan::decide::{Import, Input};
use crate::plan::id::TaskKey;
use crate::plan::money::Money;
use crate::plan::settings::Role;
use crate::plan::state::State;
use crate::state_branch::{Plan, StateBranch};
use crate::workspace;

struct Imported {
    receipt: Receipt,
    /// A sentence for each other plan that has unfinished tasks.
    others: Vec<String>,
}

/// `from` names a teammate, whose plan is taken in place of the user's own.
pub async fn resume(client: &Client, by: By, from: Option<&str>) -> Result<Receipt> {
    let engine = &client.engine;
    let budget = client.hello.flags.budget;
    let context = context::read(client).await?;
    let others = import_all(
        engine,
        &context,
        Selection {
            by,
            from,
            only: None,
        },
        budget,
    )
    .await?;

    let input = move |offer| Input::Resume { by, budget, offer };
    let mut receipt = receipt(context::decide_offering(engine, &Ok(context.clone()), input).await?);
    if context.config.role(Role::Coordinator).is_some() {
        engine.send(coordinator::Message::Resumed(ThreadContext {
            branch: context.branch().await,
            context: context.clone(),
            budget,
            by,
        }));
    }
    engine.send(lists::Message::Resumed(context.clone(), by));
    engine.deliver(publisher::Message::Resumed(context)).await;

    if receipt.tasks.is_empty() {
        receipt.text = [vec!["Nothing is left to resume.".to_owned()], others]
            .concat()
            .join("\n");
    }
    Ok(receipt)
}

pub async fn carry_on(client: &Client, by: By, name: String) -> Result<Receipt> {
    let task = task::key_of(&client.engine, name).await?;
    let context = context::read(client).await;
    let input = move |offer| Input::CarryOn(by, task, offer);
    context::decide_offering(&client.engine, &context, input)
        .await
        .map(receipt)
}

/// For the client's target branch, and any other that has open tasks. Gives a sentence for each other plan.
async fn import_all(
    engine: &EngineHandle,
    context: &BatchContext,
    selection: Selection<'_>,
    budget: Option<Money>,
) -> Result<Vec<String>> {
    let open = async |branch: Option<&str>| {
        Intake::open(&context.repo, context.config.clone(), branch, budget).await
    };
    let mut branches: BTreeSet<_> = engine
        .read(|state| {
            state
                .open_tasks()
                .map(|task| state.branch_of(task).to_owned())
                .collect()
        })
        .await;

    let mut others = Vec::new();
    match open(None).await {
        Ok(intake) => {
            branches.remove(&intake.header.branch);
            others = import_plan(engine, context, intake, selection)
                .await?
                .others;
        }
        // Nothing can land here, which matters only if the state branch has work for it.
        Err(error) => {
            let waiting = StateBranch::read(&context.repo, "HEAD")
                .await?
                .others(&Plan::default());
            if selection.from.is_some() || branches.is_empty() && !waiting.is_empty() {
                return Err(error);
            }
        }
    }

    for branch in branches {
        if let Ok(intake) = open(Some(&branch)).await {
            import_plan(
                engine,
                context,
                intake,
                Selection {
                    from: None,
                    ..selection
                },
            )
            .await?;
        }
    }
    Ok(others)
}

/// For `retry` of a task that has been reverted, or that was never approved in this clone. Gives its card, if any.
pub async fn import_task(
    engine: &EngineHandle,
    context: &BatchContext,
    by: By,
    name: &str,
) -> Result<Option<Receipt>> {
    let own_name = name.to_owned();
    let known = engine.read(move |state| {
        let task = state.find(&own_name).ok()?;
        Some((task.clone(), state.branch_of(task).to_owned()))
    });
    let (task, branch) = known.await.unzip();
    if let Some(task) = task
        && task.phase.commit().is_none()
        && (task.approved || !task.phase.is_settled())
    {
        return Ok(None);
    }

    let config = context.config.clone();
    let Ok(intake) = Intake::open(&context.repo, config, branch.as_deref(), None).await else {
        return Ok(None);
    };
    let selection = Selection {
        by,
        from: None,
        only: Some(name),
    };
    let receipt = import_plan(engine, context, intake, selection)
        .await?
        .receipt;
    Ok(Some(receipt).filter(|receipt| !receipt.tasks.is_empty()))
}

async fn import_plan(
    engine: &EngineHandle,
    context: &BatchContext,
    intake: Intake,
    selection: Selection<'_>,
) -> Result<Imported> {
    let state = engine.read(State::clone).await;
    let found = import::read(intake, state, &context.secrets, selection).await?;
    let mut tasks: Vec<_> = found
        .corrections
        .iter()
        .map(|correction| correction.task)
        .collect();
    let import = Import {
        corrections: found.corrections,
        instructions: found.instructions,
        proposals: found.proposals,
        handoffs: found
            .handoffs
            .into_iter()
            .map(|(name, handoff)| (name.to_string(), handoff))
            .collect(),
    };
    let receipt = receipt(
        engine
            .decide_in(Some(context), Input::Import(selection.by, Box::new(import)))
            .await?,
    );

    tasks.extend(&receipt.tasks);
    keep_imported_work(engine, context, tasks).await;
    Ok(Imported {
        receipt,
        others: found.others,
    })
}

/// Puts refs on the work that these tasks have brought from elsewhere.
pub async fn keep_imported_work(engine: &EngineHandle, context: &BatchContext, keys: Vec<TaskKey>) {
    let saved: Vec<_> = engine
        .read(move |state| {
            let tasks = keys.iter().filter_map(|key| state.tasks.get(key));
            let unlanded = tasks.filter(|task| !task.phase.is_success());
            unlanded
                .filter_map(|task| Some((task.slug(), task.work.as_ref()?.commit.clone())))
                .collect()
        })
        .await;
    for (slug, commit) in saved {
        if let Err(error) = workspace::keep(&context.repo, &slug, &commit).await {
            tracing::warn!("{error}");
        }
    }
}
