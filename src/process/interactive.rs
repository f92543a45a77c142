//! Runs the user's own editor, shell or command on the terminal, until it ends.
//!
//! These are the user's programs, started on their word, so they have no supervisor, sandbox or time limit. The caller
//! gives up the terminal first.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::ExitStatus;

use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use super::Env;
use super::child::shell_status;
use crate::error::{Context, Error, Result};

/// Opens a file or folder in `$VISUAL` or `$EDITOR`, which may hold arguments.
pub async fn editor(path: &Path, cwd: &Path, env: &Env) -> Result<ExitStatus> {
    let editor = chosen_editor(env).unwrap_or("vi");
    let status = run(&format!("{editor} \"$1\""), path.as_os_str(), cwd, env).await?;
    // The statuses with which `sh` says that it could not run a command.
    if matches!(status.code(), Some(126 | 127)) {
        return Err(Error::new("could not start the editor")
            .hint("Set EDITOR to its command, and start fanout again."));
    }
    Ok(status)
}

pub fn has_editor(env: &Env) -> bool {
    chosen_editor(env).is_some()
}

fn chosen_editor(env: &Env) -> Option<&str> {
    env.get("VISUAL").or(env.get("EDITOR"))
}

/// The text as the user saved it. `suffix` ends the name of its file.
pub async fn edit(text: &str, suffix: &str, cwd: &Path, env: &Env) -> Result<String> {
    let file = tempfile::Builder::new()
        .prefix("fanout-")
        .suffix(suffix)
        .tempfile()
        .context("make a file to edit")?;
    std::fs::write(file.path(), text).context("write the file to edit")?;
    if !editor(file.path(), cwd, env).await?.success() {
        return Err(Error::new(
            "the editor ended with an error, so nothing was changed",
        ));
    }

    let bytes = std::fs::read(file.path()).context("read the edited file")?;
    crate::text::decode(&bytes).map_err(|line| {
        Error::new(format!("line {line} is not UTF-8 text")).hint("Save it as UTF-8.")
    })
}

/// Prints a line, and starts `$SHELL`.
pub async fn shell(greeting: &str, cwd: &Path, env: &Env) -> Result<ExitStatus> {
    let script = "printf '%s\\n' \"$1\"; exec \"${SHELL:-/bin/sh}\"";
    run(script, greeting.as_ref(), cwd, env).await
}

/// Gives its exit status as a shell would. The terminal's own signals are the program's to act on, and others are
/// passed on to it.
pub async fn program(words: &[OsString], cwd: &Path, env: &Env) -> Result<i32> {
    let listen = |kind| signal(kind).context("listen for signals");
    let _ignored = [
        listen(SignalKind::interrupt())?,
        listen(SignalKind::quit())?,
    ];
    let mut terminate = listen(SignalKind::terminate())?;
    let mut hangup = listen(SignalKind::hangup())?;
    let mut child = tokio::process::Command::new("/bin/sh")
        .args(["-c", "exec \"$@\"", "fanout"])
        .args(words)
        .current_dir(cwd)
        .env_clear()
        .envs(env.iter())
        .env("PWD", cwd)
        .spawn()
        .context("start the command")?;
    loop {
        let passed_on = tokio::select! {
            status = child.wait() => return status.map(shell_status).context("wait for the command"),
            _ = terminate.recv() => Signal::TERM,
            _ = hangup.recv() => Signal::HUP,
        };
        if let Some(id) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process(id, passed_on);
        }
    }
}

async fn run(script: &str, argument: &OsStr, cwd: &Path, env: &Env) -> Result<ExitStatus> {
    tokio::process::Command::new("/bin/sh")
        .args(["-c", script, "sh"])
        .arg(argument)
        .current_dir(cwd)
        .env_clear()
        .envs(env.iter())
        .status()
        .await
        .context("start the editor or shell")
}
