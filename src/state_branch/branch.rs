//! Reads `fanout/state` as this clone has it, with no index, no worktree and no connection. A plan that is damaged
//! spoils no other, and a branch in a newer format is refused.

use std::collections::BTreeMap;

use super::plan::Plan;
use super::remote::{self, tracking_ref};
use crate::error::{Error, Result};
use crate::git::{Repo, STATE_BRANCH};
use crate::plan::id::Oid;
use crate::plan::view::Status;
use crate::text;

pub(super) const FORMAT: u32 = 1;
pub(super) const FORMAT_FILE: &str = "FORMAT";
pub(super) const MAX_FILE_BYTES: usize = 256 << 20;

/// The branch's local and fetched copies, as one.
#[derive(Default)]
pub struct StateBranch {
    /// By path.
    pub(super) plans: BTreeMap<String, Plan>,
    /// The copies that no other contains, the local one first.
    pub(super) heads: Vec<Oid>,
    pub(super) local: Option<Oid>,
    pub(super) fetched: Option<Oid>,
    /// The plans' files in the first head.
    pub(super) files: BTreeMap<String, Vec<u8>>,
    /// Files that could not be read, each with why.
    damaged: BTreeMap<String, Error>,
}

impl StateBranch {
    /// The fetched copy is that of the remote to which `branch` is pushed.
    pub async fn read(repo: &Repo, branch: &str) -> Result<Self> {
        let own = format!("refs/heads/{STATE_BRANCH}");
        let mut tips = repo
            .ref_tips(&[&own, &tracking_ref("*", STATE_BRANCH)])
            .await?;
        let mut stored = Self {
            local: tips.remove(&own),
            ..Self::default()
        };
        if !tips.is_empty()
            && let Ok(remote) = repo.remote(branch).await
        {
            stored.fetched = tips.remove(&tracking_ref(&remote, STATE_BRANCH));
        }

        stored.heads = match (stored.local.clone(), stored.fetched.clone()) {
            (Some(local), Some(fetched)) => match repo.merge_base(&local, &fetched).await {
                Some(base) if base == fetched => vec![local],
                Some(base) if base == local => vec![fetched],
                _ => vec![local, fetched],
            },
            (local, fetched) => Vec::from_iter(local.or(fetched)),
        };
        for head in stored.heads.clone() {
            stored.merge_copy(repo, &head).await?;
        }
        Ok(stored)
    }

    /// Takes in the plans that this commit of the branch has.
    pub async fn merge_copy(&mut self, repo: &Repo, head: &Oid) -> Result<()> {
        let sizes = repo.file_sizes(head, &[FORMAT_FILE, "plans"]).await?;
        check_format(repo, head, sizes.get(FORMAT_FILE).copied()).await?;

        for (path, size) in sizes {
            if !path.starts_with("plans/") || !path.ends_with(".jsonl") {
                continue;
            }
            if size > MAX_FILE_BYTES {
                self.note_damage(path, 1, "it is larger than 256 MB");
                continue;
            }
            let bytes = repo.file(head, &path).await?.unwrap_or_default();
            match Plan::parse(&bytes) {
                Ok(plan) => self.plan_mut(&plan).merge(plan),
                Err((line, why)) => self.note_damage(path.clone(), line, &why),
            }
            if self.heads.first() == Some(head) {
                self.files.insert(path, bytes);
            }
        }
        Ok(())
    }

    fn note_damage(&mut self, path: String, line: usize, why: &str) {
        let message = format!("{STATE_BRANCH}:{path}:{line}: the plan is damaged: {why}");
        let error = Error::refused(text::one_line(&message)).hint(format!(
            "Revert the commit on {STATE_BRANCH} that damaged it, or run the plan's file again."
        ));
        self.damaged.insert(path, error);
    }

    /// The plan with the same branch and owner, which is made if it is absent.
    pub(super) fn plan_mut(&mut self, like: &Plan) -> &mut Plan {
        self.plans
            .entry(like.path())
            .or_insert_with(|| Plan::new(&like.branch, &like.owner))
    }

    pub fn plans(&self) -> impl Iterator<Item = &Plan> {
        self.plans.values()
    }

    /// It is empty if the branch has none.
    pub fn plan(&self, branch: &str, owner: &str) -> Result<Plan> {
        let empty = Plan::new(branch, owner);
        let path = empty.path();
        match (self.plans.get(&path), self.damaged.get(&path)) {
            (Some(plan), _) => Ok(plan.clone()),
            (None, Some(damage)) => Err(damage.clone()),
            (None, None) => Ok(empty),
        }
    }

    /// The user's own plan, or that of the teammate whom `from` names.
    pub fn chosen(&self, branch: &str, user: &str, from: Option<&str>) -> Result<Plan> {
        let plan = self.plan(branch, from.unwrap_or(user).trim())?;
        match from {
            Some(from) if plan.tasks.is_empty() => Err(self.no_plan_of(from, branch)),
            _ => Ok(plan),
        }
    }

    fn no_plan_of(&self, owner: &str, branch: &str) -> Error {
        let owner = text::visible(owner);
        let error = Error::refused(format!(
            "{STATE_BRANCH} has no plan of {owner} for {branch}"
        ));
        if self.plans.is_empty() {
            return error.hint("Fetch it first: `git fetch`.");
        }
        let known = self
            .plans()
            .map(|plan| format!("{} on {}", plan.owner, plan.branch));
        error.hint(format!("It has those of {}.", text::some_of(known, 10)))
    }

    /// A sentence for each other plan that has unfinished tasks, with the command that takes it up.
    pub fn others(&self, own: &Plan) -> Vec<String> {
        self.plans()
            .filter(|plan| plan.path() != own.path())
            .filter_map(|plan| what_is_left(plan, own))
            .take(10)
            .collect()
    }
}

/// Refused if git can't make the branch, here or on a remote as it was last fetched, or if fanout can't read it.
pub async fn check_usable(repo: &Repo) -> Result<()> {
    repo.check_room_for_state_branch().await?;
    let branch = repo.head().await.unwrap_or_default();
    if let Ok(name) = repo.remote(&branch).await {
        remote::check_room_as_fetched(repo, &name).await?;
    }
    StateBranch::read(repo, &branch).await?;
    Ok(())
}

fn what_is_left(plan: &Plan, own: &Plan) -> Option<String> {
    let left = plan
        .current()
        .filter(|record| !record.state.is_success() && record.state != Status::Cancelled)
        .count();
    if left == 0 {
        return None;
    }

    let mut command = "fanout resume".to_owned();
    if plan.branch != own.branch {
        command = format!("git switch {} && {command}", text::shell_word(&plan.branch));
    }
    if plan.owner != own.owner {
        command += &format!(" --from {}", text::shell_word(&plan.owner));
    }
    let count = text::count(left, "task");
    Some(text::visible(&format!(
        "{} has {count} left on {}: `{command}`.",
        plan.owner, plan.branch
    )))
}

/// `size` is that of the format's file, if there is one.
async fn check_format(repo: &Repo, head: &Oid, size: Option<usize>) -> Result<()> {
    let bytes = match size {
        Some(..=MAX_FILE_BYTES) => repo.file(head, FORMAT_FILE).await?,
        _ => None,
    };
    let written = bytes.and_then(|bytes| text::decode(&bytes).ok());
    match written.and_then(|format| format.trim().parse::<u32>().ok()) {
        Some(..=FORMAT) => Ok(()),
        Some(newer) => {
            let message = format!(
                "a newer fanout wrote {STATE_BRANCH}: its format is {newer}, and this one reads {FORMAT}"
            );
            Err(Error::refused(message).hint("Upgrade fanout. Nothing was changed."))
        }
        None => {
            let message = format!(
                "{STATE_BRANCH} at {} has no {FORMAT_FILE} file that fanout can read",
                head.short()
            );
            Err(Error::refused(message)
                .hint("fanout keeps its plans there. If the branch is yours, rename it."))
        }
    }
}
