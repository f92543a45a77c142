//! Everything that commands in one worktree have in common.

use std::ffi::OsStr;
use std::path::PathBuf;

use super::{Command, Env, sandbox};

#[derive(Debug, Clone)]
pub struct Launcher {
    pub cwd: PathBuf,
    /// The submitter's environment with the `FANOUT_*` variables and `TMPDIR`, and with no provider key.
    pub env: Env,
    /// The only paths that commands may write, or `None` where the sandbox is not in force.
    pub writable: Option<Vec<PathBuf>>,
    /// The user's checkout and git directory, which no addition makes writable.
    pub guarded: Vec<PathBuf>,
}

impl Launcher {
    pub fn shell(&self, script: &str) -> Command {
        self.program("/bin/sh").args(["-c", script])
    }

    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        Command::new(program, &self.cwd, self.env.clone().with("PWD", &self.cwd))
            .confine(self.writable.clone())
    }

    /// The same, with these paths writable too. They must exist.
    pub fn allow(mut self, paths: impl IntoIterator<Item = PathBuf>) -> Self {
        if let Some(writable) = &mut self.writable {
            writable.extend(
                paths
                    .into_iter()
                    .flat_map(|path| sandbox::around(&path, &self.guarded)),
            );
        }
        self
    }
}
