//! Commands that tell the engine one thing and return.

use super::args::Output;
use super::operator::Operator;
use super::report::Report;
use super::{Exit, RepoContext, print};
use crate::config::Flags;
use crate::error::Result;
use crate::link::frame::{Command, Receipt};
use crate::link::{self, Client};
use crate::plan::batch::By;
use crate::plan::money::Usage;

pub async fn send(command: Command, output: Output) -> Result<Exit> {
    send_from(
        &RepoContext::to_change(Flags::default()).await?,
        command,
        output,
    )
    .await
}

pub async fn send_from(context: &RepoContext, command: Command, output: Output) -> Result<Exit> {
    let receipt = Operator::default()
        .call(&context.client().await?, By::Cli, command)
        .await?;
    confirm(context, receipt, output)
}

pub async fn pause(output: Output) -> Result<Exit> {
    let context = RepoContext::to_change(Flags::default()).await?;
    let receipt = match Client::connect(&context.hello).await? {
        Some(client) => client.call(By::Cli, Command::Pause).await?,
        None => said("No engine is running, so there is nothing to pause."),
    };
    confirm(&context, receipt, output)
}

pub async fn stop(output: Output) -> Result<Exit> {
    let context = RepoContext::to_change(Flags::default()).await?;
    let receipt = link::stop_engine(&context.hello)
        .await?
        .unwrap_or_else(|| said("No engine is running."));
    confirm(&context, receipt, output)
}

fn said(text: &str) -> Receipt {
    Receipt {
        text: text.into(),
        ..Receipt::default()
    }
}

fn confirm(context: &RepoContext, receipt: Receipt, output: Output) -> Result<Exit> {
    if !receipt.cards.is_empty() {
        let state = link::state(&context.layout)?;
        for card in receipt
            .cards
            .iter()
            .filter_map(|batch| state.card_of(*batch))
        {
            print::aside(format!(
                "Its batch waits for approval first: `fanout approve {}`.",
                card.id
            ));
        }
    }

    let secrets = context.secrets();
    let message = secrets.redact(&crate::text::plain(&receipt.text));
    if output.json {
        let mut state = link::state(&context.layout)?;
        let mut json =
            Report::of_tasks(&mut state, &receipt.tasks, Usage::default(), &secrets).json();
        json["message"] = message.into();
        print::json(&json);
    } else {
        print::out(message);
    }
    Ok(Exit::Done)
}
