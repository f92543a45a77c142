//! Checks the operator token, where the rules say that a command needs it.

use crate::engine::server::Client;
use crate::error::{Error, ErrorKind, Result};
use crate::link::frame::Command;
use crate::plan::batch::By;
use crate::plan::decide::{Audited, Input};
use crate::plan::id::digest;
use crate::plan::operator::OperatorAction;

/// Gives the command without its token, if it may be run.
pub async fn admit(client: &Client, by: By, command: Command) -> Result<Command> {
    let engine = &client.engine;
    let (given, command) = match command {
        Command::WithToken { token, command } => (Some(digest(token.trim())), *command),
        command => (None, command),
    };
    let action = match &command {
        Command::Approve(approval) => OperatorAction::Approve {
            request: approval.request.clone(),
        },
        Command::Retry { task, .. } => OperatorAction::Retry { task: task.clone() },
        Command::Steer { task, .. } => OperatorAction::Steer { task: task.clone() },
        Command::AmendTask { task, .. } | Command::Land { task } => {
            OperatorAction::Overrule { task: task.clone() }
        }
        Command::Resume | Command::ResumeFrom { .. } => OperatorAction::Resume {
            budget: client.hello.flags.budget,
            widens: client.hello.flags.widen,
        },
        _ => return Ok(command),
    };
    let Some(gate) = engine
        .read(move |state| state.operator_gate(by, &action))
        .await
    else {
        return Ok(command);
    };

    // The batch's own config counts too, so that a client can't get past it with another.
    let contexts = match gate.batch {
        Some(batch) => Vec::from_iter(engine.context_of(batch).await),
        None => engine.look(|owner| owner.coordinator().contexts()).await,
    };
    let own = contexts
        .iter()
        .filter_map(|context| context.config.operator_token_sha256.clone());
    let mut hashes = own.chain(client.hello.config()?.operator_token_sha256);
    if hashes.all(|hash| {
        given
            .as_ref()
            .is_some_and(|given| given.eq_ignore_ascii_case(&hash))
    }) {
        return Ok(command);
    }
    if given.is_none() {
        let error = Error::new("this needs the operator token").kind(ErrorKind::NeedsToken);
        return Err(error.hint("Run the command in a terminal, and give the token."));
    }
    engine
        .decide(Input::Record(
            by,
            Audited::WrongToken {
                subject: gate.subject,
            },
        ))
        .await?;
    Err(Error::new("that is not the operator token")
        .kind(ErrorKind::WrongToken)
        .hint("Run the command again, and give the token."))
}
