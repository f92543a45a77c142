//! The process that runs the user's `notify` command. It outlives an engine that ends, so nothing waits for it.
//!
//! It reads a line of notices. It prints an empty line once it is its turn, and then one for a command that failed.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{RepoContext, status};
use crate::error::{Context, Error, Result};
use crate::git::Repo;
use crate::link::notice::Notice;
use crate::process::{End, Launcher};
use crate::text;

const LIMIT: Duration = Duration::from_secs(30);
const LOCK_FILE: &str = "notify.lock";

pub fn main() -> ! {
    let line = std::io::stdin().lines().next().and_then(|line| line.ok());
    let notices: Vec<Notice> = serde_json::from_str(&line.unwrap_or_default()).unwrap_or_default();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build();
    let delivered = runtime
        .as_ref()
        .context("start")
        .and_then(|runtime| runtime.block_on(deliver_all(notices)));
    if let Err(error) = &delivered {
        say(&text::one_line(&error.message));
    }
    std::process::exit(delivered.is_err().into())
}

/// The engine may have gone.
fn say(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

async fn deliver_all(notices: Vec<Notice>) -> Result<()> {
    let mut turn = None;
    let mut outcome = Ok(());
    for notice in notices {
        let repo = Repo::discover(&notice.checkout, &notice.env).await?;
        let context = RepoContext::new(repo, notice.env.clone());
        if turn.is_none() {
            let file = File::create(context.layout.folder.join(LOCK_FILE));
            let file = file.and_then(|file| file.lock().map(|()| file));
            turn = Some(file.context("wait for earlier notices")?);
            say("");
        }
        outcome = outcome.and(deliver(&context, notice).await);
    }
    outcome
}

async fn deliver(context: &RepoContext, notice: Notice) -> Result<()> {
    let status = status::Status::read(context).await?.json();
    let keys = context.config().unwrap_or_default().key_names();
    let finished = Launcher::new(notice.checkout, notice.env.without(keys))
        .shell(&notice.command)
        .env("FANOUT_EVENT", notice.occasion.name())
        .env("FANOUT_MESSAGE", notice.message)
        .env("FANOUT_BRANCH", notice.branch)
        .input(format!("{status}\n").as_bytes())?
        .limit(LIMIT)
        .run(&CancellationToken::new(), |_| {})
        .await?;
    let said = context.secrets().redact(&finished.output);
    match finished.end {
        End::Exited(0) => Ok(()),
        End::Exited(code) => Err(Error::new(format!(
            "it ended with status {code}. {}",
            text::tail(said.trim(), 300)
        ))),
        _ => Err(Error::new(format!("it took over {} s", LIMIT.as_secs()))),
    }
}
