//! From a task's name to the proposal that takes its slice back. The revert is a task like any other: checked on the
//! tip, and landed as one commit.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Intake;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::git::{REVERT_PREFIX, Repo, Slice};
use crate::plan::decide::{Entry, GitStatus, Proposal};
use crate::plan::id::{Oid, split_name};
use crate::plan::packet::Packet;
use crate::plan::scope::Scope;
use crate::plan::state::State;
use crate::plan::task::Spec;
use crate::text;

/// How many later slices are compared with it for files in common.
const MOST_COMPARED: usize = 200;

/// What the journal knows of a task that is to be reverted. That may be nothing, as in a fresh clone.
#[derive(Default)]
pub struct RevertTarget {
    /// As it was typed: `ID`, perhaps with a hash or a branch.
    name: String,
    branch: Option<String>,
    /// Its batch's checks. The packet's own are about its change, and would fail without it.
    checks: Vec<String>,
    /// The ids of the landed tasks that need it.
    dependants: BTreeSet<String>,
}

pub struct Revert {
    pub proposal: Proposal,
    /// What is being reverted, and which slices depend on it.
    pub sentence: String,
}

impl RevertTarget {
    pub fn look(state: &State, name: &str) -> Self {
        let name = name.to_owned();
        let Ok(task) = state.find(&name) else {
            let (.., branch) = split_name(&name);
            return Self {
                branch: (!branch.is_empty()).then(|| branch.into()),
                name,
                ..Self::default()
            };
        };

        let dependants = state
            .tasks
            .values()
            .filter(|other| other.phase.commit().is_some() && !other.replaced)
            .filter(|other| other.needs.contains(&task.key));
        Self {
            name,
            branch: Some(state.batch_of(task).header.branch.clone()),
            checks: task.spec.checks.clone(),
            dependants: dependants.map(|other| other.id().to_owned()).collect(),
        }
    }

    /// Refused unless the branch has a slice of the task that stands, in a commit of its own.
    pub async fn propose(mut self, repo: &Repo, config: Arc<Config>) -> Result<Revert> {
        let intake = Intake::open(repo, config, self.branch.as_deref(), None).await?;
        let slices = intake.history.slices.standing();
        let at = self.position(slices, &intake.header.branch)?;
        let Slice { name, commit } = &slices[at];

        let paths = changed_paths(repo, commit).await?;
        for later in slices[..at].iter().take(MOST_COMPARED) {
            let later_paths = changed_paths(repo, &later.commit).await?;
            if !later_paths.is_disjoint(&paths) {
                self.dependants.insert(later.name.id.clone());
            }
        }

        let subject = repo
            .git(["log", "-1", "--no-show-signature", "--format=%s"])
            .args([commit.as_str()])
            .text()
            .await?;
        let packet = Packet {
            id: format!("{REVERT_PREFIX}{}", name.id),
            goal: format!("Take back the slice {commit}."),
            title: Some(format!("Revert \"{subject}\"")),
            write: Scope::of_paths(&paths).entries().iter().collect(),
            ..Packet::default()
        };
        let entry = Entry {
            spec: Spec {
                hash: packet.hash(),
                packet,
                checks: self.checks,
                reverts: Some(commit.clone()),
                ..Spec::default()
            },
            git_status: GitStatus::Open,
        };

        let mut sentence = format!("Reverting `{}` ({}).", name.id, commit.short());
        if !self.dependants.is_empty() {
            let ids = text::some_of(self.dependants, 20);
            sentence += &format!(" These slices depend on it, and stay: {ids}.");
        }
        Ok(Revert {
            proposal: intake.of_entries(intake.header.clone(), vec![entry]),
            sentence,
        })
    }

    /// Where its newest slice is among these.
    fn position(&self, slices: &[Slice], branch: &str) -> Result<usize> {
        let (id, hash, _) = split_name(&self.name);
        let is_named = |slice: &Slice| slice.name.id == id && slice.name.hash.starts_with(hash);
        let Some(at) = slices.iter().position(is_named) else {
            let name = text::visible(&self.name);
            let error = Error::refused(format!("{branch} has no slice of `{name}` that stands"));
            return Err(error.hint(
                "`fanout status` lists the plan, and `fanout discard` drops unlanded work.",
            ));
        };

        let commit = &slices[at].commit;
        let sharers = slices
            .iter()
            .filter(|other| other.commit == *commit && other.name.id != id);
        let sharers = text::some_of(sharers.map(|other| &other.name.id), 10);
        if !sharers.is_empty() {
            let commit = commit.short();
            let error = Error::refused(format!(
                "`{id}` was squashed into {commit} together with {sharers}"
            ));
            return Err(error.hint(format!("`git revert {commit}` takes them all back.")));
        }
        Ok(at)
    }
}

async fn changed_paths(repo: &Repo, commit: &Oid) -> Result<BTreeSet<String>> {
    let changes = repo.changes(&repo.parent(commit).await?, commit).await?;
    Ok(changes.into_iter().map(|change| change.path).collect())
}
