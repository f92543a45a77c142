//! `approve` and `reject`. What is approved is the request that was printed: a changed one has another id.

use super::args::{Approve, Output};
use super::{Exit, RepoContext, card, control, print};
use crate::config::Flags;
use crate::error::{Error, Result};
use crate::link;
use crate::link::frame::{Approval, Command};
use crate::plan::batch::{Ask, By};
use crate::plan::card::CardTask;
use crate::plan::file::PlanFile;

pub async fn approve(args: Approve) -> Result<Exit> {
    let context = RepoContext::to_change(Flags::default()).await?;
    let id = if args.add_missed {
        add_missed(&context, &args.id).await?
    } else {
        args.id
    };
    let state = link::state(&context.layout)?;
    let request = state.request(&id)?;
    let view = state.request_view(request);
    let shown = match request.ask {
        Ask::Batch(batch) => card::text(&state.card(&state.batches[&batch])),
        // What only looks like a secret stays, or it could hide a part of what is approved.
        _ => print::indent(&context.secrets().redact_values(&view.text), 2),
    };

    let of_task = view
        .task
        .map(|task| format!(" of task {task}"))
        .unwrap_or_default();
    print::tell(
        args.output.json,
        format!("Request {} ({}){of_task}:\n{shown}", view.id, view.kind),
    );
    let approval = Approval {
        request: view.id,
        choice: args.choice,
        words: joined(args.text),
        amount: args.amount,
    };
    control::send_from(&context, Command::Approve(approval), args.output).await
}

/// Gives the id of the card that then waits.
async fn add_missed(context: &RepoContext, id: &str) -> Result<String> {
    let state = link::state(&context.layout)?;
    let Ask::Batch(batch) = state.request(id)?.ask else {
        return Err(Error::refused("--add-missed is only for a batch's card")
            .hint("Approve this request without it."));
    };
    let card = state.card(&state.batches[&batch]);
    if card.missed().next().is_none() {
        return Ok(card.request);
    }
    let header = &state.batches[&batch].header;
    let plan = PlanFile {
        goal: header.goal.clone(),
        verify: header.verify.iter().collect(),
        tasks: card
            .tasks
            .iter()
            .map(CardTask::packet_with_missed)
            .collect(),
    };
    let amend = Command::Amend {
        request: card.request,
        plan: Some(plan),
        budget: None,
    };
    context.client().await?.call(By::Cli, amend).await?;

    let state = link::state(&context.layout)?;
    let request = state.card_of(batch).ok_or_else(|| {
        Error::refused("the batch no longer waits on a card").hint("`fanout status` shows it.")
    })?;
    Ok(request.id.clone())
}

pub async fn reject(id: &str, text: Vec<String>, output: Output) -> Result<Exit> {
    let context = RepoContext::to_change(Flags::default()).await?;
    let request = link::state(&context.layout)?.request(id)?.id.clone();
    control::send_from(
        &context,
        Command::Reject {
            request,
            words: joined(text),
        },
        output,
    )
    .await
}

fn joined(words: Vec<String>) -> Option<String> {
    let text = words.join(" ");
    if text.trim().is_empty() {
        None
    } else {
        Some(text)
    }
}
