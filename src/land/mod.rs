//! All the I/O of a task's way, from an empty worktree to a commit on the branch, and none of the policy.
//!
//! Any step may be cut short by a kill and run again: work is saved before its worktree is reused, and a slice that
//! is on the branch already is never landed twice.

mod build;
mod check;
mod commit;
mod confine;
mod excerpt;
mod forward;
mod pool;
mod recovery;
mod reset;
mod setup;
mod submodules;
mod tracking;
mod work;

use std::path::PathBuf;
use std::sync::Arc;

pub use check::Checked;
pub use forward::Landing;
pub use pool::Pool;
use tokio_util::sync::CancellationToken;
pub use work::Worktree;

use crate::config::Config;
use crate::error::{Error, Result};
use crate::git::Repo;
use crate::plan::gate::Gate;
use crate::plan::task::Task;
use crate::process::Env;

/// Where one batch works: its submitter's checkout, config and whole environment.
#[derive(Clone)]
pub struct Site {
    pub repo: Repo,
    pub pool: Arc<Pool>,
    pub config: Arc<Config>,
    pub env: Env,
}

/// One task, as it stood when a step began.
#[derive(Clone)]
pub struct Order {
    pub task: Task,
    pub branch: String,
    pub gate: Gate,
    pub checks: Vec<String>,
    /// Logs go here. It exists.
    pub folder: PathBuf,
    pub cancel: CancellationToken,
    /// Shows text in the task's pane.
    pub print: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Site {
    pub fn new(repo: &Repo, pool: Arc<Pool>, config: Arc<Config>, env: Env) -> Self {
        // Hooks, filters and signers get no provider key, and no terminal to prompt on.
        let repo = repo.with_env(env.clone().without(config.key_names()).without(["GPG_TTY"]));
        Self { repo, pool, config, env }
    }
}

impl Order {
    fn go_on(&self) -> Result<()> {
        if self.cancel.is_cancelled() { Err(Error::new("it was cancelled")) } else { Ok(()) }
    }
}
