//! Worktrees for jobs: the pool, their reset and set-up, and the saving of what a worker leaves.
//!
//! Any step may be cut short by a kill and run again. Work is saved before its worktree is reused.

mod beside;
mod build_cache;
mod check_turns;
mod copier;
mod copies;
mod cores;
pub mod excerpt;
mod git_folder;
mod ignored;
mod include;
mod installed;
mod inventory;
mod orphans;
mod pool;
mod reads;
mod ready;
mod reset;
mod scan;
mod scratch;
mod seeds;
mod setup;
mod shortage;
mod slot;
mod submodules;
mod surroundings;
mod sweep;
mod tracked;
mod warm;
mod watch;
mod worktree;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use check_turns::HeldLock;
pub use git_folder::copy_for_hooks;
pub use orphans::drop_rescued;
pub use pool::{Lease, Pool};
pub use ready::{Start, Unready, prepare, ready};
pub use reset::reset;
pub use scan::{Scan, scan_ahead};
use serde::{Deserialize, Serialize};
pub use setup::Inputs;
pub use slot::Purpose;
pub use submodules::submodule_stores;
use tokio_util::sync::CancellationToken;
pub use warm::offer_caches;
pub use worktree::{Edits, Saved, Worktree, keep, keep_work, work_refs};

use crate::config::{Config, SandboxMode, StrictSettings};
use crate::context::BatchContext;
use crate::error::{Error, Result};
use crate::plan::scope::Scope;
use crate::plan::script::with_failing_pipes;
use crate::process::network::Denial;
use crate::process::{End, Finished, Launcher, Pause};
use crate::store::layout::make_private;
use crate::text;

/// Whom a worktree is for: a task, or something that fanout checks of its own accord.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Owner {
    pub id: String,
    /// Names its refs, its folder of logs and its mark on a worktree.
    pub slug: String,
    pub attempt: usize,
    /// The task as the argument of `fanout retry`, if that is what a person runs once they have mended a fault.
    pub operand: Option<String>,
    /// What it may write.
    pub scope: Scope,
    /// The branch that its commands find themselves on. `None` for the one that a new batch would land on.
    pub branch: Option<String>,
    /// Its commands are a person's own, and may push to the repository's remotes.
    pub may_push: bool,
}

impl Owner {
    /// For what has no task in the plan.
    pub fn named(name: &str) -> Self {
        Self {
            id: name.into(),
            slug: name.into(),
            attempt: 1,
            operand: None,
            scope: Scope::default(),
            branch: None,
            may_push: false,
        }
    }
}

/// How the project's commands are run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CommandRules {
    pub setup: Vec<String>,
    /// Ignored paths that may outlive a check.
    pub cache: Scope,
    pub sandbox: SandboxMode,
    /// `None` unless that is the level.
    pub strict: Option<StrictSettings>,
    /// For each command.
    pub limit: Duration,
}

impl CommandRules {
    pub fn of(config: &Config) -> Self {
        Self {
            setup: config.settings.setup.clone(),
            cache: config.cache.clone(),
            sandbox: config.sandbox.mode,
            strict: config.strict().cloned(),
            limit: Duration::from_secs(config.settings.check_seconds),
        }
    }
}

pub enum Progress<'a> {
    /// It is about to run, and is safe to show.
    Command(&'a str),
    Output(&'a str),
    /// `setup` begins in a worktree, or has ended.
    SettingUp(bool),
    /// The strict sandbox has refused a connection.
    Denied(&'a Denial),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// How a command failed, in words that hold in any worktree.
pub struct Failure {
    pub how: String,
    pub lines: String,
}

/// One job's use of the pool.
#[derive(Clone)]
pub struct Workspace {
    pub context: BatchContext,
    pub pool: Arc<Pool>,
    pub owner: Owner,
    pub rules: CommandRules,
    /// What the job will run besides `setup`, as far as that is known.
    pub commands: Vec<String>,
    pub cancel: CancellationToken,
    pub pause: Pause,
    pub report: Arc<dyn Fn(Progress) + Send + Sync>,
}

impl Workspace {
    /// It follows the context's config, reports to nobody and is never paused.
    pub fn new(context: &BatchContext, pool: &Arc<Pool>, owner: Owner) -> Self {
        Self {
            context: context.clone(),
            pool: pool.clone(),
            owner,
            rules: CommandRules::of(&context.config),
            commands: context.config.settings.verify.clone(),
            cancel: CancellationToken::new(),
            pause: Pause::never(),
            report: Arc::new(|_| {}),
        }
    }

    pub fn lease(&self, purpose: Purpose) -> Lease {
        self.pool.lease(purpose, &self.owner.slug)
    }

    /// The target branch.
    pub async fn branch(&self) -> String {
        let named = self.owner.branch.as_ref();
        match named.or(self.context.config.target.as_ref()) {
            Some(branch) => branch.trim_start_matches("refs/heads/").to_owned(),
            None => self.context.repo.head().await.unwrap_or("main".into()),
        }
    }

    /// The owner's packet, conversations and logs.
    pub fn folder(&self) -> PathBuf {
        self.pool.folder_of(&self.owner.slug)
    }

    /// Makes the folder. One from an earlier run must not expire under this one, so it is touched.
    pub fn open_folder(&self) -> Result<PathBuf> {
        let folder = self.folder();
        make_private(&folder)?;
        if let Ok(opened) = std::fs::File::open(&folder) {
            let _ = opened.set_modified(std::time::SystemTime::now());
        }
        Ok(folder)
    }

    pub fn print(&self, text: &str) {
        (self.report)(Progress::Output(text));
    }

    pub fn announce(&self, command: &str) {
        (self.report)(Progress::Command(&text::visible(command)));
    }

    pub fn denial_reporter(&self) -> impl Fn(&Denial) + Send + Sync + 'static {
        let report = self.report.clone();
        move |denial| report(Progress::Denied(denial))
    }

    pub fn stop_if_cancelled(&self) -> Result<()> {
        if self.cancel.is_cancelled() {
            return Err(Error::new("it was cancelled"));
        }
        Ok(())
    }

    /// Runs one of the project's commands, in view of the pane and with a full log.
    pub async fn run(&self, launcher: &Launcher, command: &str, log: &str) -> Result<Finished> {
        self.run_as(launcher, command, command, log).await
    }

    /// The same, but a command that fails is not hidden by a pipe.
    pub async fn run_check(&self, launcher: &Launcher, check: &str, log: &str) -> Result<Finished> {
        self.run_as(launcher, check, &with_failing_pipes(check), log)
            .await
    }

    async fn run_as(
        &self,
        launcher: &Launcher,
        command: &str,
        script: &str,
        log: &str,
    ) -> Result<Finished> {
        self.stop_if_cancelled()?;
        let log = self.open_folder()?.join(log);
        self.announce(command);

        let shell = launcher.shell(script).limit(self.rules.limit).log(log);
        let finished = shell.run(&self.cancel, |output| self.print(output)).await?;
        self.stop_if_cancelled()?;
        Ok(finished)
    }

    /// `None` if it didn't.
    pub fn how_it_failed(&self, finished: &Finished) -> Option<String> {
        match finished.end {
            End::Exited(0) => None,
            End::Exited(status) => Some(format!("failed with status {status}")),
            End::TimedOut => Some(format!(
                "ran out of time after {} s",
                self.rules.limit.as_secs()
            )),
            End::Cancelled => Some("was cancelled".to_owned()),
        }
    }

    /// A worker reads these in another worktree, and must not be led to this one or to the user's checkout.
    pub fn failing_lines(&self, output: &str, worktree: &Path) -> String {
        let repo = &self.context.repo;
        // Lines are cut, and half a secret could not be found afterwards.
        let output = self.context.secrets.redact_values(output);
        excerpt::failing_lines(&output, &[worktree, &repo.checkout, &repo.common])
    }

    /// `None` if the command passed.
    pub fn failure(&self, finished: &Finished, worktree: &Path) -> Option<Failure> {
        Some(Failure {
            how: self.how_it_failed(finished)?,
            lines: self.failing_lines(&finished.output, worktree),
        })
    }
}
