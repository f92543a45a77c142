//! Everything that commands in one worktree have in common.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::Arc;

use super::network::Gateway;
use super::{Command, Env, Pause, SandboxPolicy, sandbox};

#[derive(Debug, Clone)]
pub struct Launcher {
    pub cwd: PathBuf,
    /// The submitter's environment with the `FANOUT_*` variables and `TMPDIR`, and with no provider key.
    pub env: Env,
    pub sandbox: SandboxPolicy,
    /// The user's checkout and git directory, which no addition makes writable.
    pub guarded: Vec<PathBuf>,
    pub pause: Pause,
    /// Its commands' way to the network, if the sandbox is strict.
    pub gateway: Option<Arc<Gateway>>,
}

impl Launcher {
    /// Its commands are unconfined and never paused.
    pub fn new(cwd: PathBuf, env: Env) -> Self {
        Self {
            cwd,
            env,
            sandbox: SandboxPolicy::Unconfined,
            guarded: Vec::new(),
            pause: Pause::never(),
            gateway: None,
        }
    }

    pub fn is_strict(&self) -> bool {
        self.gateway.is_some()
    }

    pub fn shell(&self, script: &str) -> Command {
        self.program("/bin/sh").args(["-c", script])
    }

    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        Command::new(program, &self.cwd, self.env.clone().with("PWD", &self.cwd))
            .confine(self.sandbox.clone())
            .through(self.gateway.clone())
            .pause(self.pause.clone())
    }

    /// The same, with these paths writable too. They must exist.
    pub fn allow(mut self, paths: impl IntoIterator<Item = PathBuf>) -> Self {
        if let SandboxPolicy::Confined { writable, .. } = &mut self.sandbox {
            for path in paths {
                writable.extend(sandbox::around(&path, &self.guarded));
            }
        }
        self
    }
}
