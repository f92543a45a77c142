//! `amend`: changes a task by flags, or in the editor.

use super::args::Output;
use super::{Exit, RepoContext, control, print};
use crate::config::Flags;
use crate::error::{Error, Result};
use crate::link;
use crate::link::frame::Command;
use crate::plan::amendment::{Amendment, Fields};
use crate::plan::packet::List;
use crate::process::interactive;

#[derive(Debug, clap::Args)]
#[command(after_help = "With no flag, the task's brief opens in your editor.")]
pub struct Args {
    /// The task's id
    task: String,
    /// What it must do
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    goal: Option<String>,
    /// A path that it may change; repeat it for the whole new scope
    #[arg(long, value_name = "PATH")]
    write: Option<Vec<String>>,
    /// A check of its own; repeat it for the whole new list, or give '' for none
    #[arg(long, value_name = "COMMAND")]
    verify: Option<Vec<String>>,
    /// A task that must land first; repeat it for the whole new list, or give '' for none
    #[arg(long, value_name = "TASK")]
    after: Option<Vec<String>>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<Exit> {
    let context = RepoContext::to_change(Flags::default()).await?;
    let fields = Fields {
        goal: args.goal,
        write: args.write.map(List),
        verify: args.verify.map(List),
        after: args.after.map(List),
    };
    let send = async |amendment| {
        let task = args.task.clone();
        let command = Command::AmendTask { task, amendment };
        control::send_from(&context, command, args.output).await
    };
    if fields != Fields::default() {
        return send(Amendment::Fields(fields)).await;
    }

    let state = link::state(&context.layout)?;
    let task = state.find(&args.task)?;
    if task.phase.is_success() {
        let why = format!("`{}` is done already", task.id());
        return Err(Error::refused(why).hint("Propose a new task."));
    }
    let hello = &context.hello;
    if !super::has_terminal() && !interactive::has_editor(&hello.env) {
        return Err(Error::refused("there is no terminal to edit the task in")
            .hint("Give --goal, --write, --verify or --after."));
    }
    let before = task.packet_to_edit()?;
    let edited = interactive::edit(&before, ".toml", &hello.checkout, &hello.env).await?;
    if edited == before {
        print::tell(args.output.json, "Nothing was changed.");
        return Ok(Exit::Done);
    }

    let sent = async { send(Amendment::from_editor(&edited)?).await }.await;
    // The file is gone, and what was typed in it must not be.
    sent.inspect_err(|_| print::aside(format!("You wrote:\n{}", print::indent(&edited, 2))))
}
