//! Starts this binary in a session of its own, to outlive its parent.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use super::own_program;
use crate::error::{Context, Result};

/// Its standard output is a pipe.
pub fn start_detached(argument: &str, cwd: &Path, input: &[u8]) -> Result<tokio::process::Child> {
    let (reader, mut writer) = std::io::pipe().context("make a pipe")?;
    let child = spawn(argument, cwd, reader).context("start fanout")?;
    writer.write_all(input).context("start fanout")?;
    Ok(child)
}

/// It closes `input` here, so that a write fails if the child has gone.
fn spawn(
    argument: &str,
    cwd: &Path,
    input: std::io::PipeReader,
) -> std::io::Result<tokio::process::Child> {
    let mut command = tokio::process::Command::new(own_program());
    command
        .arg0("fanout")
        .arg(argument)
        .current_dir(cwd)
        .env_clear()
        // glibc would keep up to 240 kB of freed blocks for each thread, and every job has one.
        .env("GLIBC_TUNABLES", "glibc.malloc.tcache_max=192")
        .stdin(input)
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    // The day to which a budget belongs is the user's own.
    if let Some(zone) = std::env::var_os("TZ") {
        command.env("TZ", zone);
    }

    // It is no child of the caller, since OpenCode ends all that descends from an MCP server when it exits.
    // SAFETY: the child has one thread, so it may fork again; _exit and setsid are async-signal-safe.
    unsafe {
        command.pre_exec(|| match libc::fork() {
            -1 => Err(std::io::Error::last_os_error()),
            0 => {
                rustix::process::setsid()?;
                Ok(())
            }
            _ => libc::_exit(0),
        })
    };
    command.spawn()
}
