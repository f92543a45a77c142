//! `run`, and a supervisor's tasks: from a plan or a list to a batch.

use super::{context, receipt};
use crate::context::BatchContext;
use crate::engine::EngineHandle;
use crate::engine::server::Client;
use crate::engine::services::coordinator::ThreadContext;
use crate::engine::services::lists;
use crate::error::Result;
use crate::intake::{Intake, missed};
use crate::link::frame::{Receipt, Submission};
use crate::plan::batch::By;
use crate::plan::decide::{Input, Proposal, Reply};
use crate::plan::state::State;

pub async fn submit(client: &Client, by: By, submission: &Submission) -> Result<Receipt> {
    let engine = &client.engine;
    let budget = client.hello.flags.budget;
    let context = context::read(client).await?;
    let (config, edits) = (context.config.clone(), submission.uncommitted.clone());
    let mut intake = Intake::open_knowing(&context.repo, config, None, budget, edits).await?;
    let mut draft = intake.draft(submission)?;
    // The plan itself may spell out one of their values.
    context.read_included(&intake.header.base).await?;
    let state = engine.read(State::clone).await;
    intake.read_history(&mut draft, &state).await?;
    if !draft.without_scope(&intake).is_empty() {
        let thread = ThreadContext {
            branch: intake.header.branch.clone(),
            context,
            budget,
            by,
        };
        return lists::submit_unscoped(engine, thread, intake, draft, &state).await;
    }

    let why_empty = draft.nothing.take();
    let proposal = intake.proposal(draft, &state)?;
    drop(state);
    intake.refuse_unpulled(&proposal).await?;
    let brings_work = proposal.header.recalled;
    let mut receipt = propose(engine, &context, by, proposal).await?;
    if brings_work {
        super::resume::keep_imported_work(engine, &context, receipt.tasks.clone()).await;
    }
    if let Some(why_empty) = why_empty {
        receipt.text = why_empty;
    }
    Ok(receipt)
}

/// The batch runs in this context.
pub async fn propose(
    engine: &EngineHandle,
    context: &BatchContext,
    by: By,
    mut proposal: Proposal,
) -> Result<Receipt> {
    // Under --yes no card would show them, and `run` prints them itself.
    let is_heard = by != By::Yes
        || proposal.header.source.is_model()
        || proposal.settings.approval.require_operator;
    if is_heard {
        proposal = with_missed_files(engine, context, proposal).await;
    }
    propose_if(engine, context, by, proposal, |_| Ok(())).await
}

/// With the files that its scopes probably miss.
pub async fn with_missed_files(
    engine: &EngineHandle,
    context: &BatchContext,
    proposal: Proposal,
) -> Proposal {
    let look = move |state: &State| (missed::Search::new(&proposal, state), proposal);
    let (search, mut proposal) = engine.read(look).await;
    proposal.header.missed = search.run(&context.repo, &context.config).await;
    proposal
}

/// `is_current` may refuse at the last instant.
pub(super) async fn propose_if(
    engine: &EngineHandle,
    context: &BatchContext,
    by: By,
    proposal: Proposal,
    is_current: impl FnOnce(&State) -> Result<()> + Send + 'static,
) -> Result<Receipt> {
    let budget = proposal.budget;
    let input = move |state: &State| {
        is_current(state)?;
        Ok(Input::Propose(by, Box::new(proposal)))
    };
    let describe = move |state: &State, reply| match reply {
        Reply::Batch(batch) => receipt(Reply::Said(state.describe_proposed(batch, budget))),
        other => receipt(other),
    };
    engine.decide_with(Some(context), input, describe).await
}
