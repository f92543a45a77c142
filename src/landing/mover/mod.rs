//! One move of a branch, in a small process of its own.
//!
//! The move holds the user's locks across several runs of git. The process outlives a killed engine, so it finishes
//! the move and frees them. It reports twice: when the locks are free, and when the user's hooks have run.

mod locks;
mod process;
mod steps;

use std::path::PathBuf;
use std::time::Duration;

pub use process::main;
use rustix::process::{Signal, kill_process};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::checkout::Checkout;
use super::recovery::StepNote;
use super::undo::Forward;
use crate::error::{Context, Error, Result};
use crate::git::Repo;
use crate::plan::gate::Change;
use crate::plan::id::Oid;
use crate::process::{Program, Running, own_program};

/// The first argument that makes the binary a mover. The path of its order follows.
pub const ARGUMENT: &str = "__move";
/// A signal would end a mover that has only just started, and most have finished by then anyway.
const TIME_TO_START: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(super) struct Move {
    pub branch: String,
    pub from: Oid,
    pub to: Oid,
    pub changes: Vec<Change>,
    /// The worktree that had the branch when these changes were found to be free to land.
    pub checkout: Option<Checkout>,
    /// For the reflog.
    pub action: String,
    /// Their worktrees are no checkouts of the user's.
    #[serde(default)]
    pub pools: Vec<PathBuf>,
    /// The checkout has none of the hooks that follow a move.
    #[serde(default)]
    pub lacks_hooks: bool,
}

#[derive(Serialize, Deserialize)]
struct Order {
    checkout: PathBuf,
    common: PathBuf,
    limit: Duration,
    engine: u32,
    step: Move,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Report {
    Moved,
    /// The user changed something since the checkout was looked at. Nothing was touched.
    LookAgain,
    Failed(Error),
}

pub(super) struct Mover {
    running: Running,
    hurry: CancellationToken,
    /// Holds its order, the index that it builds, and copies of the files that it replaces.
    _folder: tempfile::TempDir,
}

impl Move {
    fn reference(&self) -> String {
        format!("refs/heads/{}", self.branch)
    }

    fn forward(&self, checkout: &Checkout) -> Forward {
        Forward {
            checkout: checkout.path.clone(),
            branch: self.branch.clone(),
            from: self.from.clone(),
            to: self.to.clone(),
        }
    }

    fn note(&self, repo: &Repo) -> Result<StepNote> {
        let mut locks = vec![repo.common.join(format!("{}.lock", self.reference()))];
        let Some(checkout) = &self.checkout else {
            return StepNote::begin(repo, locks, None);
        };
        locks.push(checkout.admin.join("index.lock"));
        locks.extend(locks::of_refs(&checkout.admin));
        StepNote::begin(repo, locks, Some(self.forward(checkout)))
    }
}

impl Mover {
    /// Returns once the branch has moved or won't, and every lock is free.
    pub async fn run(repo: &Repo, step: Move) -> Result<(Report, Self)> {
        let note = step.note(repo)?;
        let mut mover = match Self::start(repo, step) {
            Ok(mover) => mover,
            Err(error) => {
                note.end();
                return Err(error);
            }
        };

        if let Some(report) = mover.next().await {
            note.end();
            return Ok((report, mover));
        }
        note.mend(repo).await;
        let error = Error::new("the process that moves it was killed");
        Ok((Report::Failed(error), mover))
    }

    /// Waits for the hooks that follow a move. Gives a sentence for each thing that went wrong after it.
    pub async fn warnings(mut self) -> Vec<String> {
        let warnings = self.next().await;
        let _ = self.running.finish().await;
        warnings.unwrap_or_default()
    }

    fn start(repo: &Repo, step: Move) -> Result<Self> {
        let order = Order {
            checkout: repo.checkout.clone(),
            common: repo.common.clone(),
            limit: repo.patience().limit,
            engine: std::process::id(),
            step,
        };
        let folder = repo.scratch_folder()?;
        let path = folder.path().join("order.json");
        let order = serde_json::to_vec(&order).context("describe a landing")?;
        std::fs::write(&path, order).context("describe a landing")?;

        let program = Program::new(own_program(), &repo.common, repo.env().clone());
        Ok(Self {
            running: program.args([ARGUMENT]).args([path]).start()?,
            hurry: repo.patience().hurry.clone(),
            _folder: folder,
        })
    }

    async fn next<T: DeserializeOwned>(&mut self) -> Option<T> {
        let id = self.running.id();
        let pass_on_hurry = async {
            self.hurry.cancelled().await;
            tokio::time::sleep(TIME_TO_START).await;
            if let Some(id) = id {
                let _ = kill_process(id, Signal::TERM);
            }
            std::future::pending().await
        };
        let line = tokio::select! {
            line = self.running.line() => line,
            never = pass_on_hurry => never,
        };
        serde_json::from_str(&line?).ok()
    }
}
