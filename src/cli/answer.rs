//! `approve` and `reject`. What is approved is the request that was printed: a changed one has another id.

use super::args::{Approve, Output};
use super::{Exit, RepoContext, card, control, print};
use crate::config::Flags;
use crate::error::Result;
use crate::link;
use crate::link::frame::{Approval, Command};
use crate::plan::batch::Ask;

pub async fn approve(args: Approve) -> Result<Exit> {
    let context = RepoContext::to_change(Flags::default()).await?;
    let state = link::state(&context.layout)?;
    let request = state.request(&args.id)?;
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
