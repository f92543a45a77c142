//! From a plan on the state branch to what this journal must learn, and the batches that it lacks.
//!
//! Tasks from the state branch are text from elsewhere. They are validated like any plan's, take their profiles from
//! this clone's config, and wait on a card that no timer starts.

mod compare;
mod restore;

use std::collections::BTreeSet;

use super::Intake;
use crate::error::Result;
use crate::git::TaskName;
use crate::plan::batch::By;
use crate::plan::decide::{self, Correction, Input, Proposal};
use crate::plan::money::is_default;
use crate::plan::state::State;
use crate::plan::task::Handoff;
use crate::process::clock;
use crate::secrets::{self, Secrets};
use crate::state_branch::{Claims, Plan, StateBranch, remote};
use crate::text;

const INSTRUCTION_BYTES: usize = 1_000;

/// What to take from the state branch, and for whom.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    /// A supervisor is given corrections, but no task and no instruction.
    pub by: By,
    /// A teammate's plan, in place of the user's own.
    pub from: Option<&'a str>,
    /// This task alone, even if it was cancelled.
    pub only: Option<&'a str>,
}

/// The inputs for the rules, in the order in which they are to be given.
pub struct Import {
    pub corrections: Vec<Correction>,
    /// The user's own standing instructions, which hold whatever becomes of a card. A teammate's wait on the card.
    pub instructions: Vec<String>,
    pub proposals: Vec<Proposal>,
    /// For tasks of those proposals. `State::find` takes a name as it is displayed.
    pub handoffs: Vec<(TaskName, Handoff)>,
    /// A sentence for each other plan that has unfinished tasks.
    pub others: Vec<String>,
}

/// `state` is a copy, taken after the intake was opened. Every batch is tried on it, so that none starts if another
/// is refused.
pub async fn read(
    mut intake: Intake,
    mut state: State,
    secrets: &Secrets,
    selection: Selection<'_>,
) -> Result<Import> {
    if let Some(news) = intake.ask_remote().await {
        remote::track(&intake.repo, &news.remote, &news.tip).await;
    }
    let branch = &intake.header.branch;
    let stored = StateBranch::read(&intake.repo, branch).await?;
    intake.claims = Claims::read(&stored, branch, intake.journal);
    intake.claims.yield_to_journal(&state, branch);

    let plan = chosen_plan(&intake, &stored, &state, selection.from)?;
    let mut comparison = compare::compare_plans(&mut intake, &plan, &state, selection.only).await;
    intake.history.refuse_unpulled(&comparison.open).await?;

    let corrections = comparison.corrections;
    let correct = Input::Correct(corrections.clone());
    decide::decide(&mut state, correct, &clock::now());
    if selection.by == By::Supervisor {
        comparison.restored.clear();
    } else {
        intake.header.instructions = unknown_instructions(&plan, &state, secrets);
    }

    // Work of its own goes on here, whatever another clone is doing.
    if selection.only.is_none()
        && !state.open.is_empty()
        && intake.heed_claims(&comparison.open).is_err()
    {
        comparison.restored.clear();
        let own = state.open_tasks().map(|task| TaskName::of(&task.spec));
        let own: BTreeSet<_> = own.collect();
        comparison.open.retain(|name| own.contains(name));
    }
    intake.heed_claims(&comparison.open)?;

    let mut proposals = Vec::new();
    for batch in restore::batches(&comparison.restored) {
        let proposal = restore::proposal(&intake, &plan, &batch, &state)?;
        let propose = Input::Propose(By::Cli, Box::new(proposal.clone()));
        decide::decide(&mut state, propose, &clock::now());
        proposals.push(proposal);
    }

    let records = comparison.restored.iter().map(|restored| restored.record);
    let handoffs = records
        .filter(|record| !is_default(&record.handoff))
        .map(|record| (record.name(), record.handoff.clone()));
    let instructions = if plan.owner == intake.header.owner {
        intake.header.instructions
    } else {
        Vec::new()
    };
    Ok(Import {
        corrections,
        instructions,
        proposals,
        handoffs: handoffs.collect(),
        others: stored.others(&plan),
    })
}

/// A standing instruction as it is shown and kept.
pub fn instruction(words: &str) -> String {
    text::clip(&text::one_line(words), INSTRUCTION_BYTES)
}

/// The user's own plan has whatever the journal knows that is newer.
fn chosen_plan(
    intake: &Intake,
    stored: &StateBranch,
    state: &State,
    from: Option<&str>,
) -> Result<Plan> {
    let header = &intake.header;
    let mut plan = match stored.chosen(&header.branch, &header.owner, from) {
        // The journal will write a damaged plan afresh.
        Err(_) if from.is_none() && !state.plan().is_empty() => {
            Plan::new(&header.branch, &header.owner)
        }
        plan => plan?,
    };
    if plan.owner == header.owner {
        intake.merge_journal_into(&mut plan, state);
    }
    Ok(plan)
}

/// Those that the journal lacks. The state branch has the journal's own with their secrets taken out.
fn unknown_instructions(plan: &Plan, state: &State, secrets: &Secrets) -> Vec<String> {
    let mut known = BTreeSet::new();
    for own in &state.instructions {
        known.insert(own.clone());
        known.insert(instruction(&secrets.redact(own)));
    }
    let is_own = |words: &str| {
        let mut own = state.instructions.iter();
        own.any(|own| secrets::under_marks(words, own).is_some())
    };
    plan.instructions
        .iter()
        .map(|words| instruction(words))
        .filter(|words| !is_own(words))
        .filter(|words| known.insert(words.clone()))
        .collect()
}
