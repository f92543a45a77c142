//! Taking a slice back. The revert is a task like any other: checked on the tip, and landed as one commit.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Engine;
use crate::error::{Error, Result};
use crate::git::REVERT_PREFIX;
use crate::intake::Intake;
use crate::land::BatchContext;
use crate::link::frame::Receipt;
use crate::plan::batch::By;
use crate::plan::decide::{Entry, GitStatus};
use crate::plan::packet::Packet;
use crate::plan::scope::Scope;
use crate::plan::task::Spec;
use crate::text;

/// How many later slices are compared with it for files in common.
const MOST_COMPARED: usize = 200;

impl Engine {
    pub(super) async fn revert(
        self: &Arc<Self>,
        site: &BatchContext,
        by: By,
        name: &str,
    ) -> Result<Receipt> {
        let (repo, (id, hash)) = (&site.repo, name.split_once('@').unwrap_or((name, "")));
        let (branch, checks, mut dependants) = self.read(|core| {
            let (state, task) = (&core.state, core.state.find(name).ok());
            let after = state
                .tasks
                .values()
                .filter(|other| other.phase.commit().is_some() && !other.replaced);
            let after =
                after.filter(|other| task.is_some_and(|task| other.needs.contains(&task.key)));
            let branch = task.map(|task| state.batch_of(task).header.branch.clone());
            // The task's own checks are about its change, and would fail without it.
            let checks = task
                .map(|task| task.spec.checks.clone())
                .unwrap_or_default();
            (
                branch,
                checks,
                after
                    .map(|other| other.id().to_owned())
                    .collect::<BTreeSet<_>>(),
            )
        });
        let intake = Intake::open(repo, site.config.clone(), branch.as_deref(), None).await?;
        let mut slices = repo.slices(&intake.header.base).await?;
        slices.retain(|slice| !slice.reverted);
        let at = slices
            .iter()
            .position(|slice| slice.id == id && slice.hash.starts_with(hash))
            .ok_or_else(|| {
                let message = format!(
                    "{} has no slice of `{}` that stands",
                    intake.header.branch,
                    text::visible(name)
                );
                Error::refused(message).hint(
                    "`fanout status` lists the plan, and `fanout discard` drops unlanded work.",
                )
            })?;
        let sharers = slices
            .iter()
            .filter(|other| other.commit == slices[at].commit && other.id != id);
        let sharers = text::some_of(sharers.map(|other| &other.id), 10);
        if !sharers.is_empty() {
            let commit = slices[at].commit.short();
            let error = Error::refused(format!(
                "`{id}` was squashed into {commit} together with {sharers}"
            ));
            return Err(error.hint(format!("`git revert {commit}` takes them all back.")));
        }

        let paths = async |commit| -> Result<BTreeSet<String>> {
            Ok(repo
                .changes(&repo.parent(commit).await?, commit)
                .await?
                .into_iter()
                .map(|change| change.path)
                .collect())
        };
        let (commit, own) = (&slices[at].commit, paths(&slices[at].commit).await?);
        for later in slices[..at].iter().take(MOST_COMPARED) {
            if !paths(&later.commit).await?.is_disjoint(&own) {
                dependants.insert(later.id.clone());
            }
        }
        let subject = repo
            .git([
                "log",
                "-1",
                "--no-show-signature",
                "--format=%s",
                commit.as_str(),
            ])
            .text()
            .await?;
        let packet = Packet {
            id: format!("{REVERT_PREFIX}{id}"),
            goal: format!("Take back the slice {commit}."),
            title: Some(format!("Revert \"{subject}\"")),
            write: Scope::of_paths(&own).entries().iter().collect(),
            ..Packet::default()
        };
        let spec = Spec {
            hash: packet.hash(),
            packet,
            checks,
            reverts: Some(commit.clone()),
            ..Spec::default()
        };
        let proposal = intake.of_entries(
            intake.header.clone(),
            vec![Entry {
                spec,
                git_status: GitStatus::Open,
            }],
        );
        let mut receipt = self.change(|core| core.propose(site, by, proposal))?;
        receipt.text = format!("Reverting `{id}` ({}).", commit.short());
        if !dependants.is_empty() {
            receipt.text += &format!(
                " These slices depend on it, and stay: {}.",
                text::some_of(dependants, 20)
            );
        }
        Ok(receipt)
    }
}
