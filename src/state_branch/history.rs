//! What a target branch shows of each record. Trailers decide, and where they are gone, it says only what is plain.

use std::collections::{BTreeMap, BTreeSet};

use super::plan::{Plan, Record};
use super::verdict::{Trace, Verdict};
use crate::error::{Error, Result};
use crate::git::{Presence, Repo, SliceIndex, TaskName};
use crate::plan::id::Oid;
use crate::plan::scope::Scope;
use crate::plan::view::Status;
use crate::text;

pub struct History {
    pub slices: SliceIndex,
    repo: Repo,
    branch: String,
    tip: Oid,
    /// The paths that differ between a commit and the tip. `None` if this clone lacks the commit.
    changed: BTreeMap<Oid, Option<Vec<String>>>,
}

impl History {
    pub async fn read(repo: &Repo, branch: &str, tip: &Oid) -> Result<Self> {
        Ok(Self {
            slices: SliceIndex::read(repo, tip).await?,
            repo: repo.clone(),
            branch: branch.to_owned(),
            tip: tip.clone(),
            changed: BTreeMap::new(),
        })
    }

    pub async fn judge(&mut self, record: &Record) -> Verdict {
        let presence = self.slices.find(&record.name());
        let trace = match (&presence, &record.commit) {
            (Presence::Absent | Presence::Reverted(..), Some(commit)) => {
                self.trace(record, commit).await
            }
            // The verdict does not depend on it.
            _ => Trace::MayRemain,
        };
        Verdict::of(presence, record, trace, &self.branch)
    }

    async fn trace(&mut self, record: &Record, commit: &Oid) -> Trace {
        if let Some(vouched_at) = &record.vouched
            && self.has_commit(vouched_at).await
        {
            return Trace::Vouched;
        }

        let parted = self.repo.merge_base(commit, &self.tip).await;
        if parted.as_ref() == Some(commit) {
            return Trace::MayRemain;
        }
        let parted = parted.unwrap_or_else(|| record.base.clone());
        match self.differs(record, &parted).await {
            Some(false) => Trace::Gone,
            Some(true) | None => Trace::MayRemain,
        }
    }

    async fn has_commit(&self, commit: &Oid) -> bool {
        self.repo.merge_base(commit, &self.tip).await.as_ref() == Some(commit)
    }

    /// For another branch's slice: whether its files may be here as it, or the `last` slice there, left them.
    pub async fn has_files_of(&mut self, record: &Record, last: Option<&Record>) -> bool {
        let records = last.into_iter().chain([record]);
        for commit in records.filter_map(|it| it.commit.as_ref()) {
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
            let paths = changes.map(|all| all.into_iter().map(|it| it.path).collect());
            self.changed.insert(from.clone(), paths);
        }
        let mut changed = self.changed[from].as_ref()?.iter();

        if !record.files.is_empty() {
            return Some(changed.any(|path| record.files.contains(path)));
        }
        let packet = &record.packet;
        let scope = Scope::parse(packet.write.iter().chain(packet.updates.iter()));
        let scope = scope.unwrap_or_default();
        Some(changed.any(|path| scope.contains(path)))
    }

    /// Makes the records agree with the trailers. What the trailers leave in doubt stays as it is.
    pub(super) fn correct(&self, plan: &mut Plan) {
        for record in &mut plan.tasks {
            let presence = self.slices.find(&record.name());
            match Verdict::of(presence, record, Trace::MayRemain, &self.branch) {
                Verdict::Stands(slice) => mark_landed(record, slice),
                Verdict::Undone(undone) => record.undo(undone),
                Verdict::Never | Verdict::Vouched(_) | Verdict::Unsure(_) => {}
            }
        }
    }

    /// Refuses to have these tasks done again if their slices have been fetched, and only wait to be merged.
    pub async fn refuse_unpulled(&self, open: &[TaskName]) -> Result<()> {
        if open.is_empty() {
            return Ok(());
        }
        let open: BTreeSet<_> = open.iter().collect();
        let branch = &self.branch;
        let listed = self
            .repo
            .git(["for-each-ref", "--format=%(objectname) %(refname:strip=2)"])
            .args([format!("refs/remotes/*/{branch}")])
            .text()
            .await?;

        for (tip, remote) in listed.lines().filter_map(|line| line.split_once(' ')) {
            if tip == self.tip.as_str() {
                continue;
            }
            let unpulled = SliceIndex::read_since(&self.repo, &self.tip, &Oid(tip.into())).await?;
            let oldest_first = unpulled.standing().iter().rev();
            let own = oldest_first.filter(|slice| open.contains(&slice.name));
            let ids = text::some_of(own.map(|slice| &slice.name.id), 10);
            if !ids.is_empty() {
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

fn mark_landed(record: &mut Record, slice: Oid) {
    let has_operator = !record.packet.operator.is_empty();
    // The slice is that of the run which this one repeats.
    if record.again && record.commit.is_none() {
        return;
    }
    if record.state.is_success() {
        record.commit = Some(slice);
        return;
    }
    // Its slice stays when its operator checks fail.
    if has_operator && record.state == Status::Failed {
        return;
    }

    let state = if has_operator {
        Status::PendingOperator
    } else {
        Status::Landed
    };
    record.enter(state, Some(slice), None);
    record.work = None;
    record.evidence.retain(|run| run.passed);
    if record.evidence.is_empty() {
        record.profile.clear();
    }
}
