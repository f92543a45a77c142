//! The command line: a thin client of the engine. It ends with status 0 if all went well, 1 if some task or step
//! did not, and 2 if it was refused before anything started.

mod amend;
mod answer;
mod args;
mod card;
mod control;
mod demo;
mod doctor;
mod follow;
mod handoff;
mod history;
mod hosts;
mod init;
mod log;
mod look_request;
mod map;
mod mcp;
mod missed_warnings;
mod models;
pub mod notify;
mod operator;
mod own_work;
mod pr;
mod print;
mod progress;
mod recipes;
mod reference;
mod repo_context;
mod report;
mod run;
mod show;
mod signals;
mod stats;
mod status;
mod token;
mod try_it;
mod wait;

use clap::Parser;

use self::args::{Cli, Command};
use self::repo_context::RepoContext;
use crate::config::Flags;
use crate::error::{Context, Error, Result};
use crate::link::frame::{self, Retry};

/// How a command ended that met no error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// Some task did not land, and the output says why.
    Unfinished = 1,
}

impl Exit {
    pub fn done_if(done: bool) -> Self {
        if done { Self::Done } else { Self::Unfinished }
    }
}

pub fn main() -> ! {
    let cli = Cli::parse();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build();
    // The runtime is never dropped, as that would wait for a read of standard input.
    let status = match runtime
        .as_ref()
        .context("start")
        .and_then(|runtime| runtime.block_on(dispatch(cli)))
    {
        Ok(exit) => (exit as i32).max(print::lost().into()),
        Err(error) => {
            print::error(&error);
            if error.is_refused() { 2 } else { 1 }
        }
    };
    std::process::exit(status)
}

async fn dispatch(cli: Cli) -> Result<Exit> {
    let Some(command) = cli.command else {
        return open(cli.limits).await;
    };
    match command {
        Command::Demo { yes, json } => demo::run(yes, args::Output { json }).await,
        Command::Init { force, output } => init::run(force, output).await,
        Command::Doctor {
            checks,
            yes,
            models,
            sandbox,
            output,
        } => doctor::run(checks.then(|| run::by(yes)), models, sandbox.level, output).await,
        Command::Models(output) => models::run(output).await,
        Command::Hosts(output) => hosts::run(output).await,
        Command::Recipes { name, output } => recipes::run(name, output),
        Command::Map(output) => map::map(output).await,
        Command::Related(args) => map::related(args).await,
        Command::Completions { shell } => reference::completions(shell),
        Command::Man => reference::man(),
        Command::Schema { of } => reference::schema(of),
        Command::Run { plan, work } => run::run(plan, work).await,
        Command::Preview {
            plan,
            limits,
            output,
        } => run::preview(plan, limits, output).await,
        Command::Ask {
            text,
            issue,
            new,
            work,
        } => {
            let thread = if new {
                run::Thread::Fresh
            } else {
                run::Thread::Current
            };
            run::ask(request(text, &issue)?, thread, work).await
        }
        Command::Resume { from, work } => run::resume(from, work).await,
        Command::Handoff(args) => handoff::run(args).await,
        Command::Pr(args) => pr::run(args).await,
        Command::Status(output) => status::run(output).await,
        Command::Show(args) => show::run(args).await,
        Command::Path { task } => try_it::path(task).await,
        Command::Try { task, command } => try_it::try_command(task, command).await,
        Command::Attach { task, follow } => try_it::attach(task, follow).await,
        Command::Wait(args) => wait::run(args).await,
        Command::Stats(args) => stats::run(args).await,
        Command::History(args) => history::run(args).await,
        Command::Log(args) => log::run(args).await,
        Command::Mcp(args) => mcp::run(args).await,
        Command::Token => token::run(),
        Command::Approve(approval) => answer::approve(approval).await,
        Command::Reject { id, text, output } => answer::reject(&id, text, output).await,
        Command::Steer { task, text, output } => {
            control::send(
                frame::Command::Steer {
                    task,
                    text: words(text)?,
                },
                output,
            )
            .await
        }
        Command::Retry {
            tasks,
            checks,
            escalate,
            take_over,
            follow,
        } => {
            let how = if checks {
                Retry::Checks
            } else if escalate {
                Retry::Escalate
            } else {
                Retry::Again
            };
            let retry = |task| frame::Command::Retry { task, how };
            let flags = Flags {
                take_over,
                ..Flags::default()
            };
            run::named_tasks(tasks.into_iter().map(retry).collect(), flags, follow).await
        }
        Command::Amend(args) => amend::run(args).await,
        Command::Land { task, follow } => {
            let land = frame::Command::Land { task };
            run::named_tasks(vec![land], Flags::default(), follow).await
        }
        Command::Mend { task, follow } => {
            let mend = frame::Command::Mend { task };
            run::named_tasks(vec![mend], Flags::default(), follow).await
        }
        Command::Cancel(on) => {
            control::send(frame::Command::Cancel { task: on.task }, on.output).await
        }
        Command::Discard(on) => {
            control::send(frame::Command::Discard { task: on.task }, on.output).await
        }
        Command::Revert { task, follow } => {
            run::named_tasks(
                vec![frame::Command::Revert { task }],
                Flags::default(),
                follow,
            )
            .await
        }
        Command::Pause(output) => control::pause(output).await,
        Command::Stop(output) => control::stop(output).await,
        Command::Clean { unlanded, output } => {
            print::aside("Removing idle worktrees. Large ones can take a minute.");
            control::send(frame::Command::Clean { unlanded }, output).await
        }
    }
}

async fn open(limits: args::Limits) -> Result<Exit> {
    let context = RepoContext::to_change(limits.flags()).await?;
    if !has_terminal() {
        return Err(Error::refused("the TUI needs a terminal")
            .hint("Without one, use `fanout run PLAN --yes` or `fanout ask TEXT --yes`. `fanout --help` has more."));
    }
    crate::tui::run(context.repo, context.hello, None).await?;
    Ok(Exit::Done)
}

fn has_terminal() -> bool {
    use std::io::IsTerminal;
    std::io::stdin().is_terminal() && std::io::stdout().is_terminal()
}

/// The issues come first, where nothing in the text can make code of them.
fn request(text: Vec<String>, issues: &[u64]) -> Result<String> {
    let mentions: Vec<_> = issues
        .iter()
        .map(|number| format!("@issue:{number}"))
        .collect();
    match (mentions.join(" "), text.is_empty()) {
        (mentions, true) => Ok(format!("Resolve {mentions}")),
        (mentions, false) if mentions.is_empty() => words(text),
        (mentions, false) => Ok(format!("{mentions}\n\n{}", words(text)?)),
    }
}

/// Words from the command line as one text. A lone `-` stands for standard input.
fn words(words: Vec<String>) -> Result<String> {
    use std::io::Read;
    const MAX_BYTES: u64 = 1 << 20;
    let mut text = words.join(" ");
    if text == "-" {
        let mut bytes = Vec::new();
        let mut input = std::io::stdin().take(MAX_BYTES + 1);
        input.read_to_end(&mut bytes).context("read the text")?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(Error::refused("the text is larger than 1 MB")
                .hint("Put it in a file, and name the file."));
        }
        text = crate::text::decode(&bytes).map_err(|line| {
            Error::refused(format!("line {line} of the text is not UTF-8")).hint("Send UTF-8.")
        })?;
    }
    match text.trim() {
        "" => Err(Error::refused("the text is empty").hint("Say what you want, in quotes.")),
        text => Ok(text.to_owned()),
    }
}
