//! What takes the operator token: the commands that give a person's word, which an agent with a shell could type too.

use std::sync::Arc;

use super::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::link::frame::{Command, Hello};
use crate::plan::batch::{Ask, By};
use crate::plan::decide::Input;
use crate::plan::id::{BatchId, digest};
use crate::plan::money::Money;
use crate::plan::state::State;
use crate::plan::task::Phase;

impl Engine {
    /// Gives the command without its token, if it may be obeyed.
    pub(super) fn admit(
        self: &Arc<Self>,
        hello: &Hello,
        by: By,
        command: Command,
    ) -> Result<Command> {
        let (given, command) = match command {
            Command::WithToken { token, command } => (Some(digest(token.trim())), *command),
            command => (None, command),
        };
        let Some((batch, subject)) =
            self.read(|core| guarded(&core.state, by, hello.flags.budget, &command))
        else {
            return Ok(command);
        };
        let batchs_own =
            self.read(|core| core.sites.get(&batch)?.config.operator_token_sha256.clone());
        let mut hashes = batchs_own
            .into_iter()
            .chain(hello.config()?.operator_token_sha256);
        if hashes.all(|hash| {
            given
                .as_ref()
                .is_some_and(|given| given.eq_ignore_ascii_case(&hash))
        }) {
            return Ok(command);
        } else if given.is_none() {
            return Err(Error::new("this needs the operator token")
                .kind(ErrorKind::NeedsToken)
                .hint("Run the command in a terminal, and give the token."));
        }
        self.decide(Input::Record(by, "give a wrong token", subject))?;
        Err(Error::new("that is not the operator token")
            .hint("Run the command again, and give the token."))
    }
}

/// The batch that the command would open a gate of, and what the audit log calls that.
fn guarded(
    state: &State,
    by: By,
    budget: Option<Money>,
    command: &Command,
) -> Option<(BatchId, String)> {
    match command {
        Command::Approve(approval) if by.is_person() => {
            let request = state.request(&approval.request).ok()?;
            let batch = if let Ask::Batch(batch) = request.ask {
                batch
            } else {
                state.tasks[&request.task?].batch
            };
            Some((batch, format!("request {}", request.id)))
        }
        Command::Retry { task, .. } | Command::Steer { task, .. } if by.is_person() => {
            let task = state.find(task).ok().filter(|task| task.approved)?;
            let is_gated = match task.phase {
                Phase::Working if matches!(command, Command::Steer { .. }) => false,
                _ if task.phase.is_settled() => !state.may_rerun_unasked(task),
                _ => task.next_attempt_needs_person(),
            };
            is_gated.then(|| (task.batch, task.id().to_owned()))
        }
        Command::Resume | Command::ResumeFrom { .. } => {
            let mut approved = state
                .open_tasks()
                .map(|task| state.batch_of(task))
                .filter(|it| it.approved_by().is_some());
            let batch = approved.find(|batch| budget > Some(batch.limit().usd))?;
            Some((batch.id, format!("the budget of batch {}", batch.id)))
        }
        _ => None,
    }
}
