//! What every started process has: its arguments, folder and whole environment, and a process group of its own.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};

use super::Env;
use crate::error::{Context, Result};

#[derive(Debug)]
pub(super) struct Invocation {
    pub program: OsString,
    args: Vec<OsString>,
    cwd: PathBuf,
    pub env: Env,
}

impl Invocation {
    pub fn new(program: &OsStr, cwd: &Path, env: Env) -> Self {
        Self {
            program: program.to_owned(),
            args: Vec::new(),
            cwd: cwd.to_owned(),
            env,
        }
    }

    pub fn add_args(&mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        for arg in args {
            self.args.push(arg.as_ref().to_owned());
        }
    }

    /// `executable` is the program itself, or the supervisor, whose own arguments go `first`.
    pub fn prepare(&self, executable: &Path, first: &[OsString]) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(executable);
        command
            .args(first)
            .args(&self.args)
            .current_dir(&self.cwd)
            .env_clear()
            .envs(self.env.iter())
            .process_group(0);
        command
    }
}

/// A file with no name, to be a process's standard input. Unlike a pipe, it never blocks the writer.
pub(super) fn input_file(bytes: &[u8]) -> Result<File> {
    let write = || {
        let mut file = tempfile::tempfile()?;
        file.write_all(bytes)?;
        file.rewind()?;
        std::io::Result::Ok(file)
    };
    write().context("write a temporary file")
}

/// This binary. On Linux the path holds even after an upgrade has replaced the file.
pub fn own_program() -> PathBuf {
    let running = PathBuf::from("/proc/self/exe");
    if cfg!(target_os = "linux") {
        running
    } else {
        std::env::current_exe().unwrap_or(running)
    }
}
