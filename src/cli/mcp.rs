//! `mcp`: serves a supervisor on standard input and output.

use super::{Exit, RepoContext, print, repo_context};
use crate::error::Result;
use crate::mcp;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Start the supervisor's batches, and trust the repository's commands, without a card
    #[arg(long, short)]
    yes: bool,
    /// Let a scope take in, unasked, any path that is not protected and that no open task holds
    #[arg(long)]
    widen: bool,
    #[command(flatten)]
    sandbox: super::args::SandboxFlag,
    /// Print the delegation skill, and serve nothing
    #[arg(long, conflicts_with = "yes")]
    skill: bool,
}

pub async fn run(args: Args) -> Result<Exit> {
    if args.skill {
        print::out(include_str!("../../prompts/delegate.md"));
        return Ok(Exit::Done);
    }
    repo_context::refuse_in_task()?;
    if super::has_terminal() {
        print::aside("This is an MCP server, for an agent to start. Ctrl+C leaves.");
    }
    // Clients hide why a server did not start, so a folder that is no repository is reported by each tool.
    let place = RepoContext::find().await.map(|mut context| {
        context.hello.flags.widen = args.widen;
        context.hello.flags.sandbox = args.sandbox.level;
        (context.repo, context.hello)
    });
    let failure = place.as_ref().err().cloned();
    mcp::serve(place, args.yes).await?;
    failure.map_or(Ok(Exit::Done), Err)
}
