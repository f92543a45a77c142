//! What a target branch shows of each task. Trailers decide, and where they are gone, it says only what is plain.

use std::collections::{BTreeMap, BTreeSet};

use super::plan::{Name, Plan, Record};
use crate::error::{Error, Result};
use crate::git::{Repo, Slice};
use crate::plan::id::Oid;
use crate::plan::scope::Scope;
use crate::plan::task::Phase;
use crate::plan::view::Status;
use crate::text;

pub struct History {
    repo: Repo,
    branch: String,
    tip: Oid,
    standing: BTreeMap<Name, Oid>,
    reverted: BTreeMap<Name, Oid>,
    /// Those of these slices that `fanout revert` took back.
    withdrawn: BTreeSet<Oid>,
    /// The paths that differ between a commit and the tip. `None` if this clone lacks the commit.
    changed: BTreeMap<Oid, Option<Vec<String>>>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    /// Nothing says that it ever landed.
    Never,
    Stands(Oid),
    /// It landed, and is not in the branch now. The sentence says why.
    Undone(String),
    /// It landed as this commit, and the branch may have its change under no trailer.
    Unsure(Oid),
}

impl History {
    pub async fn read(repo: &Repo, branch: &str, tip: &Oid) -> Result<Self> {
        let (reverted, standing): (Vec<_>, Vec<_>) = repo
            .slices(tip)
            .await?
            .into_iter()
            .partition(|it| it.reverted);
        let newest = |slices: Vec<Slice>| {
            slices
                .into_iter()
                .rev()
                .map(|it| ((it.id, it.hash), it.commit))
                .collect()
        };
        let (repo, branch, tip) = (repo.clone(), branch.to_owned(), tip.clone());
        let withdrawn = reverted
            .iter()
            .filter(|it| it.withdrawn)
            .map(|it| it.commit.clone())
            .collect();
        let (standing, reverted) = (newest(standing), newest(reverted));
        Ok(Self {
            repo,
            branch,
            tip,
            standing,
            reverted,
            withdrawn,
            changed: BTreeMap::new(),
        })
    }

    pub fn slice(&self, name: &Name) -> Option<&Oid> {
        self.standing.get(name)
    }

    /// The slice that was taken back, if no other stands in its place.
    pub fn reverted(&self, name: &Name) -> Option<&Oid> {
        self.reverted
            .get(name)
            .filter(|_| !self.standing.contains_key(name))
    }

    /// How a task stands whose slice is undone: cancelled if `fanout revert` took it back, and otherwise failed.
    pub fn ending(&self, name: &Name, reason: String) -> Phase {
        match self
            .reverted(name)
            .is_some_and(|slice| self.withdrawn.contains(slice))
        {
            true => Phase::Cancelled { reason },
            false => Phase::Failed {
                reason,
                replan: false,
            },
        }
    }

    pub(super) fn undo(&self, record: &mut Record, why: String) {
        let is_cancelled = matches!(
            self.ending(&record.name(), String::new()),
            Phase::Cancelled { .. }
        );
        record.enter(
            if is_cancelled {
                Status::Cancelled
            } else {
                Status::Failed
            },
            None,
            Some(why),
        );
    }

    pub fn has_id(&self, id: &str) -> bool {
        self.standing
            .range((id.to_owned(), String::new())..)
            .next()
            .is_some_and(|((found, _), _)| found == id)
    }

    pub async fn judge(&mut self, record: &Record) -> Verdict {
        let name = record.name();
        if let Some(commit) = self.slice(&name) {
            return Verdict::Stands(commit.clone());
        }
        let Some(commit) = &record.commit else {
            return Verdict::Never;
        };
        if let Some(at) = &record.vouched
            && self.repo.merge_base(at, &self.tip).await.as_ref() == Some(at)
        {
            return Verdict::Stands(commit.clone());
        }
        let reverted = self.reverted(&name).cloned();
        if reverted.as_ref() != Some(commit) && self.may_hold(record, commit).await {
            return Verdict::Unsure(commit.clone());
        }
        Verdict::Undone(match reverted {
            Some(slice) => was_reverted(&slice),
            None => format!(
                "It landed as {}, which {} no longer has.",
                commit.short(),
                self.branch
            ),
        })
    }

    /// False if none of the task's files has changed since the branch and the slice parted.
    async fn may_hold(&mut self, record: &Record, commit: &Oid) -> bool {
        let parted = self.repo.merge_base(commit, &self.tip).await;
        if parted.as_ref() == Some(commit) {
            return true;
        }
        self.differs(record, &parted.unwrap_or_else(|| record.base.clone()))
            .await
            != Some(false)
    }

    /// For another branch's slice: whether its files may be here as it, or the `last` slice there, left them.
    pub async fn has_files_of(&mut self, record: &Record, last: Option<&Record>) -> bool {
        for commit in last
            .into_iter()
            .chain([record])
            .filter_map(|it| it.commit.as_ref())
        {
            if self.differs(record, commit).await != Some(true) {
                return true;
            }
        }
        false
    }

    /// Whether any of the task's files differs between this commit and the tip, if that can be known.
    async fn differs(&mut self, record: &Record, from: &Oid) -> Option<bool> {
        if !self.changed.contains_key(from) {
            let changes = self.repo.changes(from, &self.tip).await.ok();
            self.changed.insert(
                from.clone(),
                changes.map(|all| all.into_iter().map(|it| it.path).collect()),
            );
        }
        let scope = Scope::parse(
            record
                .packet
                .write
                .iter()
                .chain(record.packet.updates.iter()),
        )
        .unwrap_or_default();
        let is_own = |path: &String| {
            if record.files.is_empty() {
                scope.contains(path)
            } else {
                record.files.contains(path)
            }
        };
        Some(self.changed[from].as_ref()?.iter().any(is_own))
    }

    /// Makes the records agree with the trailers.
    pub(super) fn correct(&self, plan: &mut Plan) {
        for record in &mut plan.tasks {
            let (name, has_operator) = (record.name(), !record.packet.operator.is_empty());
            match self.slice(&name) {
                Some(_) if record.again && record.commit.is_none() => {}
                Some(commit) if record.state.is_success() => record.commit = Some(commit.clone()),
                // Its slice stays when its operator checks fail.
                Some(_) if has_operator && record.state == Status::Failed => {}
                Some(commit) => {
                    let state = if has_operator {
                        Status::PendingOperator
                    } else {
                        Status::Landed
                    };
                    record.enter(state, Some(commit.clone()), None);
                    record.work = None;
                    record.evidence.retain(|run| run.passed);
                    record.profile = if record.evidence.is_empty() {
                        String::new()
                    } else {
                        record.profile.clone()
                    };
                }
                None => {
                    if let Some(slice) = self
                        .reverted(&name)
                        .filter(|slice| record.commit.as_ref() == Some(slice))
                    {
                        self.undo(record, was_reverted(slice));
                    }
                }
            }
        }
    }

    /// Refuses to have these tasks done again if their slices have been fetched, and only wait to be merged.
    pub async fn refuse_unpulled(&self, open: &[Name]) -> Result<()> {
        if open.is_empty() {
            return Ok(());
        }
        let listing = self
            .repo
            .git(["for-each-ref", "--format=%(objectname) %(refname:strip=2)"]);
        let listed = listing
            .args([format!("refs/remotes/*/{}", self.branch)])
            .text()
            .await?;
        for (tip, remote) in listed
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter(|it| it.0 != self.tip.0)
        {
            let mut slices = self.repo.slices_since(&self.tip, &Oid(tip.into())).await?;
            slices.retain(|it| {
                !it.reverted
                    && open
                        .iter()
                        .any(|(id, hash)| (id, hash) == (&it.id, &it.hash))
            });
            if !slices.is_empty() {
                let (ids, branch) = (
                    text::some_of(slices.iter().rev().map(|it| &it.id), 10),
                    &self.branch,
                );
                let error =
                    Error::refused(format!("{remote} has slices that {branch} lacks: {ids}"));
                return Err(error.hint(format!(
                    "Take them in first: `git switch {} && git pull`. `fanout run PLAN --again` would redo them.",
                    text::shell_word(branch)
                )));
            }
        }
        Ok(())
    }
}

fn was_reverted(slice: &Oid) -> String {
    format!("Its slice {} was reverted.", slice.short())
}
