//! One go at whatever was due when it began.
//!
//! The state branch is written before the target is pushed and sent after it, so it names no slice that the remote
//! lacks.

use std::time::{Duration, Instant};

use crate::context::BatchContext;
use crate::engine::EngineHandle;
use crate::error::{Error, Result};
use crate::git::{Repo, STATE_BRANCH};
use crate::plan::decide::{Input, Topic};
use crate::plan::id::Oid;
use crate::plan::state::State;
use crate::secrets::Secrets;
use crate::state_branch::{JournalExport, StateWriter};
use crate::store::journal;
use crate::text;

pub struct Round {
    pub engine: EngineHandle,
    pub write: Option<Write>,
    pub pushes: Vec<Push>,
}

pub struct Write {
    pub repo: Repo,
    /// The target branch whose remote the state branch goes to.
    pub branch: String,
    pub pushes: bool,
    pub secrets: Secrets,
    pub state: State,
}

pub struct Push {
    pub context: BatchContext,
    pub branch: String,
    pub commit: Oid,
}

pub struct Outcome {
    /// `None` if the round only pushed.
    pub write_time: Option<Duration>,
    pub failed: bool,
}

impl Round {
    pub async fn run(self) -> Outcome {
        let Some(write) = &self.write else {
            return Outcome {
                write_time: None,
                failed: !self.push_slices().await.is_empty(),
            };
        };
        let writer = StateWriter {
            repo: &write.repo,
            branch: &write.branch,
            export: JournalExport {
                state: &write.state,
                journal: journal::began(&self.engine.layout),
                secrets: &write.secrets,
            },
            pushes: write.pushes,
        };
        let began = Instant::now();
        let written = self.write_state(&writer).await;
        let write_time = Some(began.elapsed());

        let rejected = self.push_slices().await;
        let may_send = write.pushes && !rejected.contains(&write.branch);
        let result = match written {
            Err(error) => Err(format!(
                "{STATE_BRANCH} is not up to date: {}",
                error.full()
            )),
            Ok((true, withheld)) if may_send => match writer.push().await {
                Ok(()) => Ok(withheld),
                Err(error) => Err(format!("{STATE_BRANCH} is not pushed: {}", error.message)),
            },
            Ok((_, withheld)) => Ok(withheld),
        };

        let failed = result.is_err() || !rejected.is_empty();
        let warning = match result {
            Err(warning) => Some(write.secrets.redact(&warning)),
            Ok(withheld) if withheld.is_empty() => None,
            Ok(withheld) => Some(format!(
                "The saved work of {} holds a key, an included file's contents, a very large file or an edit inside a \
                 submodule, so it is not pushed. It stays in this clone.",
                text::some_of(withheld, 5)
            )),
        };
        self.engine
            .report(Input::Warning(Topic::StateBranch, warning));
        Outcome { write_time, failed }
    }

    async fn write_state(&self, writer: &StateWriter<'_>) -> Result<(bool, Vec<String>)> {
        // Moving a branch that is checked out would show its user a reversed diff.
        if let Some(checkout) = self
            .engine
            .pool
            .checkouts_of(writer.repo, STATE_BRANCH)
            .await?
            .first()
        {
            let error = Error::new(format!("it is checked out in {}", checkout.display()));
            return Err(error.hint("Switch to another branch there, then run `fanout resume`."));
        }
        writer.write().await
    }

    /// Gives the branches that the remote did not take.
    async fn push_slices(&self) -> Vec<String> {
        let mut rejected = Vec::new();
        for Push {
            context,
            branch,
            commit,
        } in &self.pushes
        {
            let is_gone = context
                .repo
                .tip(branch)
                .await
                .is_ok_and(|tip| tip.is_none());
            let mut error = None;
            if !is_gone && let Err(cause) = context.repo.push(branch).await {
                rejected.push(branch.clone());
                error = Some(context.secrets.redact(&cause.full()));
            }
            self.engine.report(Input::Pushed {
                branch: branch.clone(),
                commit: commit.clone(),
                error,
            });
        }
        rejected
    }
}
