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
mod imports;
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
pub use imports::Imports;
pub use pool::Pool;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
pub use work::Worktree;

use crate::config::Config;
use crate::error::{Error, Result};
use crate::git::Repo;
use crate::plan::gate::Gate;
use crate::plan::packet::Packet;
use crate::plan::task::{Spec, Task};
use crate::process::Env;
use crate::store::layout::make_private;

/// Where one batch works: its submitter's checkout, config and whole environment.
#[derive(Clone)]
pub struct BatchContext {
    pub repo: Repo,
    pub pool: Arc<Pool>,
    pub config: Arc<Config>,
    pub env: Env,
    /// Found when the first worktree is reset, and so before any command runs in one.
    imports: Arc<OnceCell<Imports>>,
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
    /// Is told when `setup` begins in a worktree, and when it has ended.
    pub setting_up: Arc<dyn Fn(bool) + Send + Sync>,
}

impl BatchContext {
    pub fn new(repo: &Repo, pool: Arc<Pool>, config: Arc<Config>, env: Env) -> Self {
        // Hooks, filters and signers get no provider key, and no terminal to prompt on.
        let repo = repo.with_env(env.clone().without(config.key_names()).without(["GPG_TTY"]));
        Self {
            repo,
            pool,
            config,
            env,
            imports: Arc::default(),
        }
    }
}

impl Order {
    /// For what fanout checks of its own accord, with no task in the plan and no pane.
    pub fn unplanned(
        site: &BatchContext,
        packet: Packet,
        branch: &str,
        cancel: CancellationToken,
    ) -> Result<Self> {
        let task = Task {
            spec: Spec {
                packet,
                ..Spec::default()
            },
            ..Task::default()
        };
        let (folder, checks) = (
            site.pool.home.task(&task),
            site.config.settings.verify.clone(),
        );
        make_private(&folder)?;
        // The folder of an earlier run must not expire under this one.
        let _ = std::fs::File::open(&folder)
            .and_then(|folder| folder.set_modified(std::time::SystemTime::now()));
        let (branch, gate, print, setting_up) = (
            branch.into(),
            Gate::default(),
            Arc::new(|_: &str| {}),
            Arc::new(drop),
        );
        Ok(Self {
            task,
            branch,
            gate,
            checks,
            folder,
            cancel,
            print,
            setting_up,
        })
    }

    pub fn branch_is_gone(&self) -> Error {
        let retry = if self.task.work.is_some() {
            "retry --checks"
        } else {
            "retry"
        };
        Error::new(format!("the branch {} is gone", self.branch)).hint(format!(
            "Run the plan on the branch that it should land on; or make this one again, and run `fanout {retry} {}`.",
            self.task.operand()
        ))
    }

    fn go_on(&self) -> Result<()> {
        if self.cancel.is_cancelled() {
            Err(Error::new("it was cancelled"))
        } else {
            Ok(())
        }
    }
}
