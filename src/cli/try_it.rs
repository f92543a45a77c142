//! `path`, `try` and `attach`: a person in a task's work.

use std::ffi::OsString;

use super::args::Follow;
use super::follow::Follower;
use super::{Exit, RepoContext, print, run};
use crate::config::Flags;
use crate::error::{Error, Result};
use crate::link;
use crate::link::frame::{Command, Invitation, Receipt, Retry};
use crate::plan::batch::By;
use crate::plan::task::Phase;
use crate::process::interactive;

pub async fn path(task: String) -> Result<Exit> {
    let context = RepoContext::to_change(Flags::default()).await?;
    let client = context.client().await?;
    let receipt = client.call(By::Cli, Command::Path { task }).await?;
    print::aside(&receipt.text);
    let path = receipt.path.ok_or_else(no_worktree)?;
    print::raw(&[path.as_os_str().as_encoded_bytes(), b"\n"].concat());
    Ok(Exit::Done)
}

/// It ends with the command's own status.
pub async fn try_command(task: String, command: Vec<OsString>) -> Result<Exit> {
    let context = RepoContext::to_change(Flags::default()).await?;
    let client = context.client().await?;
    let copy = Command::Try { task: task.clone() };
    let Receipt {
        path: Some(path),
        invitation: Some(Invitation { env, .. }),
        ..
    } = client.call(By::Cli, copy).await?
    else {
        return Err(no_worktree());
    };

    // It runs in the same folder of the copy as it would have in the checkout.
    let here = std::env::current_dir().unwrap_or_default();
    let below = here.strip_prefix(&context.repo.checkout);
    let cwd = below.map(|below| path.join(below)).ok();
    let cwd = cwd.filter(|cwd| cwd.is_dir()).unwrap_or(path);
    let status = interactive::program(&command, &cwd, &env).await?;
    // An engine that has gone has taken the copy back.
    let _ = client.call(By::Cli, Command::Close { task }).await;
    std::process::exit(status)
}

pub async fn attach(task: String, options: Follow) -> Result<Exit> {
    let context = RepoContext::to_change(Flags::default()).await?;
    let mut follower = Follower::attach(&context, options).await?;
    let before = link::state(&context.layout)?.find(&task)?.clone();
    let was_working = before.phase == Phase::Working && !before.is_explore();
    if was_working {
        print::aside("Stopping its worker, and saving the work...");
        follower
            .call(Command::Cancel { task: task.clone() })
            .await?;
    }

    let visited = visit(&mut follower, &task).await;
    let carry_on = Command::Retry {
        task,
        how: Retry::Again,
    };
    let receipt = match visited {
        Ok(receipt) if was_working && receipt.tasks.is_empty() => {
            print::aside(&receipt.text);
            follower.call(carry_on).await?
        }
        Ok(receipt) if receipt.tasks.is_empty() && !options.output.json => {
            print::aside(&receipt.text);
            return Ok(Exit::Done);
        }
        Ok(receipt) => receipt,
        Err(error) if was_working => {
            print::error(&error);
            follower.call(carry_on).await?
        }
        Err(error) => return Err(error),
    };
    let mut followed = follower.follow_receipts(By::Cli, vec![receipt]).await?;
    run::finish(followed.report(), followed, options, None)
}

/// Gives what became of the person's changes.
async fn visit(follower: &mut Follower<'_>, task: &str) -> Result<Receipt> {
    let task = task.to_owned();
    let opened = follower
        .call(Command::Attach { task: task.clone() })
        .await?;
    let (Some(path), Some(Invitation { words, env })) = (opened.path, opened.invitation) else {
        return Err(no_worktree());
    };
    print::aside(&opened.text);
    let words: Vec<_> = words.into_iter().map(OsString::from).collect();
    let ran = interactive::program(&words, &path, &env).await;
    follower.forget_signals()?;
    let closed = follower.call(Command::Close { task }).await;
    ran.and(closed)
}

fn no_worktree() -> Error {
    Error::new("the engine gave no worktree")
}
