//! What clients ask for. A command reads git and config on its own thread, and then sends the rules an input.

mod amend_card;
pub mod amend_task;
mod answer;
mod clean;
mod context;
mod copies;
mod hand_edits;
mod mend;
mod operator;
mod prove_checks;
mod resume;
mod revert;
pub mod submit;
pub mod task;
mod thread;
mod try_checks;
mod watch;

pub use hand_edits::{HandEdits, close_edits};

use super::server::Client;
use crate::error::Result;
use crate::intake::other_clones::Start;
use crate::link::frame::{Command, Receipt};
use crate::plan::batch::By;
use crate::plan::decide::{Input, Reply, Said, TaskCommand};

pub async fn run_command(client: &Client, by: By, command: Command) -> Result<Receipt> {
    let command = operator::admit(client, by, command).await?;
    check_other_clones(client, &command).await?;
    if gives_work(&command) {
        client.rely_on_engine();
    }

    if gives_work(&command) || matches!(command, Command::Approve(_) | Command::Steer { .. }) {
        crate::worker::reopen_accounts();
    }

    if matches!(
        command,
        Command::Submit(_) | Command::Say { .. } | Command::NewThread
    ) {
        watch::follow_target(client).await?;
    }

    let engine = &client.engine;
    match command {
        Command::Watch { panes } => watch::watch(client, panes).await,
        Command::SwitchThread { branch } => watch::switch_thread(client, &branch).await,
        Command::Submit(submission) => submit::submit(client, by, &submission).await,
        Command::Amend {
            request,
            plan,
            budget,
        } => amend_card::amend(client, by, request, plan, budget).await,
        Command::AmendTask { task, amendment } => {
            let context = context::read(client).await?;
            amend_task::amend_task(engine, context, by, task, amendment).await
        }
        Command::Land { task } => task::command(client, by, task, TaskCommand::Land).await,
        Command::Mend { task } => mend::mend(client, by, task).await,
        Command::Resume => resume::resume(client, by, None).await,
        Command::ResumeFrom { owner } => resume::resume(client, by, Some(&owner)).await,
        Command::CarryOn { task } => resume::carry_on(client, by, task).await,
        Command::Approve(approval) => answer::approve(client, by, approval).await,
        Command::Reject { request, words } => answer::reject(client, by, request, words).await,
        Command::StopClock { request } => {
            engine.decide(Input::StopClock(request)).await.map(receipt)
        }
        Command::Say { text } => thread::say(client, by, text).await,
        Command::Interrupt => thread::interrupt(client).await,
        Command::NewThread => thread::new_thread(client).await,
        Command::Steer { task, text } => {
            task::command(client, by, task, TaskCommand::Steer(text)).await
        }
        Command::Retry { task, how } => task::retry(client, by, task, how).await,
        Command::Cancel { task } => task::command(client, by, task, TaskCommand::Cancel).await,
        Command::Hand { task, handoff } => {
            task::command(client, by, task, TaskCommand::SetHandoff(handoff)).await
        }
        Command::Discard { task } => clean::discard(client, by, task).await,
        Command::Clean { unlanded } => clean::clean(client, by, unlanded).await,
        Command::Revert { task } => revert::revert(client, by, task).await,
        Command::Open { task } => hand_edits::open_edit(client, task).await,
        Command::Attach { task } => hand_edits::attach(client, task).await,
        Command::Try { task } => hand_edits::open_copy(client, task).await,
        Command::Path { task } => copies::path(client, task).await,
        Command::Close { task } => hand_edits::close_edit(client, task).await,
        Command::TryChecks => try_checks::try_checks(client, by).await,
        Command::Pause => {
            engine.decide(Input::Pause(by)).await?;
            Ok(said("All work is paused. `fanout resume` carries on."))
        }
        // The connection answers these itself, and a token is no command.
        Command::Leave | Command::Stop | Command::WithToken { .. } => Ok(Receipt::default()),
    }
}

/// For commands that start tasks of the journal's. Intake does the same for those that it proposes.
async fn check_other_clones(client: &Client, command: &Command) -> Result<()> {
    let Some(start) = Start::of(command) else {
        return Ok(());
    };
    if let Some(starting) = client.engine.read(move |state| start.look(state)).await
        && let Ok(context) = context::read(client).await
    {
        starting.check(&context.repo, &context.config).await?;
    }
    Ok(())
}

fn gives_work(command: &Command) -> bool {
    matches!(
        command,
        Command::Submit(_)
            | Command::Resume
            | Command::ResumeFrom { .. }
            | Command::CarryOn { .. }
            | Command::Say { .. }
            | Command::Retry { .. }
            | Command::AmendTask { .. }
            | Command::Land { .. }
            | Command::Mend { .. }
            | Command::Revert { .. }
    )
}

pub fn said(text: impl Into<String>) -> Receipt {
    Receipt {
        text: text.into(),
        ..Receipt::default()
    }
}

fn receipt(reply: Reply) -> Receipt {
    match reply {
        Reply::Said(Said { text, tasks, cards }) => Receipt {
            text,
            tasks,
            cards,
            ..Receipt::default()
        },
        _ => Receipt::default(),
    }
}
