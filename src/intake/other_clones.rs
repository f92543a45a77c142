//! Keeps a task from being started here while another clone has it, or has landed it and is yet to be pulled.
//!
//! Only with `push` is the remote asked and the start refused. Without it, the card says what the last fetch showed.
//! A remote that can't be reached stops nothing.

use std::sync::Arc;

use super::Intake;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::git::{Repo, STATE_BRANCH, TaskName};
use crate::link::frame::Command;
use crate::plan::batch::Ask;
use crate::plan::id::Oid;
use crate::plan::state::State;
use crate::secrets::Secrets;
use crate::state_branch::{Claims, StateBranch, began, remote};

/// What the remote has of the state branch that this clone had not fetched.
pub(super) struct RemoteNews {
    pub remote: String,
    pub tip: Oid,
}

/// A command that may set going tasks which the journal already has.
pub enum Start {
    /// A retry of the task with this name, or words for it.
    Task(String),
    /// The approval of the request with this id.
    Request(String),
}

/// The tasks that it would set going.
pub struct Starting {
    branch: String,
    /// Each with when this clone last set about it.
    tasks: Vec<(TaskName, u64)>,
}

impl Start {
    pub fn of(command: &Command) -> Option<Self> {
        match command {
            Command::Retry { task, .. }
            | Command::Steer { task, .. }
            | Command::AmendTask { task, .. }
            | Command::Land { task } => Some(Self::Task(task.clone())),
            Command::Approve(approval) => Some(Self::Request(approval.request.clone())),
            _ => None,
        }
    }

    /// `None` if it starts nothing that another clone could have.
    pub fn look(&self, state: &State) -> Option<Starting> {
        let (batch, tasks) = match self {
            Self::Task(name) => {
                let task = state.find(name).ok()?;
                if !task.approved || task.phase.is_running() || state.is_moving(task) {
                    return None;
                }
                (state.batch_of(task), vec![task])
            }
            Self::Request(id) => {
                let Ask::Batch(batch) = state.request(id).ok()?.ask else {
                    return None;
                };
                let batch = state.batches.get(&batch)?;
                let is_new = !batch.header.recalled && batch.approved_by().is_none();
                if is_new && batch.header.source.is_model() {
                    return None;
                }
                (batch, state.still_open(batch).collect())
            }
        };
        if batch.header.again {
            return None;
        }

        let tasks = tasks
            .into_iter()
            .map(|task| (TaskName::of(&task.spec), began(task)));
        Some(Starting {
            branch: batch.header.branch.clone(),
            tasks: tasks.collect(),
        })
    }
}

impl Starting {
    /// Refused if the remote shows that another clone has any of the tasks, or has landed one.
    pub async fn check(self, repo: &Repo, config: &Arc<Config>) -> Result<()> {
        if !config.settings.push {
            return Ok(());
        }
        // Whatever keeps it from landing is reported when it gets that far.
        let Ok(mut intake) = Intake::open(repo, config.clone(), Some(&self.branch), None).await
        else {
            return Ok(());
        };
        let stored = StateBranch::read(repo, &self.branch).await;
        intake.read_claims(stored.unwrap_or_default()).await;

        let mut open = Vec::new();
        for (name, began) in self.tasks {
            intake.claims.yield_to(&name, began);
            if intake.history.slices.find(&name).standing().is_none() {
                open.push(name);
            }
        }
        intake.history.refuse_unpulled(&open).await?;
        intake.heed_claims(&open)?;
        Ok(())
    }
}

impl Intake {
    /// Fetches what the remote has gained, if the user pushes to one.
    pub(super) async fn ask_remote(&mut self) -> Option<RemoteNews> {
        if !self.may_connect {
            return None;
        }
        let branch = &self.header.branch;
        let remote = self.repo.remote(branch).await.ok()?;
        match remote::fetch_news(&self.repo, &remote, branch).await {
            Ok(tip) => Some(RemoteNews { remote, tip: tip? }),
            Err(error) => {
                let why = Secrets::new(&self.config, self.repo.env()).redact(&error.message);
                self.header.warnings.push(format!(
                    "Another clone may be working on these tasks. fanout {}.",
                    why.trim_end_matches('.')
                ));
                None
            }
        }
    }

    /// Takes nothing but its claims from the remote's copy of the state branch.
    pub(super) async fn read_claims(&mut self, mut stored: StateBranch) {
        if let Some(news) = self.ask_remote().await {
            // A copy that can't be read is reported by the push that must merge it.
            let _ = stored.merge_copy(&self.repo, &news.tip).await;
        }
        self.claims = Claims::read(&stored, &self.header.branch, self.journal);
    }

    /// Refused if another clone has any of these tasks. Where that is old news, or overruled, it gives a warning.
    pub(super) fn heed_claims(&self, tasks: &[TaskName]) -> Result<Option<String>> {
        let Some(claimed) = self.claims.describe(tasks) else {
            return Ok(None);
        };
        if self.config.take_over {
            return Ok(Some(format!(
                "These are taken over from another clone: {claimed}."
            )));
        }
        if !self.may_connect {
            return Ok(Some(format!(
                "When {STATE_BRANCH} was last fetched, another clone was working on {claimed}."
            )));
        }
        let error = Error::refused(format!("another clone is working on {claimed}"));
        Err(error.hint(
            "Let it finish, then `git pull`. If it has died, `fanout resume --take-over --yes` carries on here; \
             `run` and `retry` take those flags too.",
        ))
    }
}
