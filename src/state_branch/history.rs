//! What a target branch shows of each record. Trailers decide, and where they are gone, it says only what is plain.

use std::collections::{BTreeMap, BTreeSet};

use super::plan::Plan;
use super::record::Record;
use super::remote::tracking_ref;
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
        self.repo.is_ancestor(commit, &self.tip).await
    }

    /// For another branch's slice: whether its files may be here as it, or one of the `last` slices there, left them.
    pub async fn has_files_of(&mut self, record: &Record, last: &[&Record]) -> bool {
        let records = last.iter().copied().chain([record]);
        for commit in records.filter_map(|record| record.commit.as_ref()) {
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
            let paths = changes.map(|all| all.into_iter().map(|change| change.path).collect());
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

    /// A sentence for each of the plan's tasks that has landed more than once, as when two clones both did it.
    pub(super) async fn doubles(&self, plan: &Plan) -> Vec<String> {
        let repeated = self.slices.repeated();
        let mut sentences = Vec::new();
        for record in plan.current().filter(|record| !record.reworked) {
            let Some(slices) = repeated.get(&record.name()) else {
                continue;
            };
            // A task is repeated on purpose from a commit that has its slice. After a rebase there is no telling.
            if record.again && !self.has_commit(&record.base).await {
                continue;
            }
            let mut unknown_then = Vec::new();
            for slice in slices {
                if !self.repo.is_ancestor(slice, &record.base).await {
                    unknown_then.push(slice.short());
                }
            }

            if let [last, _, ..] = unknown_then[..] {
                let times = match unknown_then.len() {
                    2 => "twice".to_owned(),
                    count => format!("{count} times"),
                };
                sentences.push(format!(
                    "`{}` has landed {times} on {}: {}. If its work is there more than once, \
                     `git revert {last}` takes back the last.",
                    text::visible(record.id()),
                    self.branch,
                    text::some_of(unknown_then.iter().rev(), 5)
                ));
            }
        }
        sentences
    }

    /// Refuses to have these tasks done again if their slices have been fetched, and only wait to be merged.
    pub async fn refuse_unpulled(&self, open: &[TaskName]) -> Result<()> {
        if open.is_empty() {
            return Ok(());
        }
        let open: BTreeSet<_> = open.iter().collect();
        let branch = &self.branch;
        let fetched = self.repo.ref_tips(&[&tracking_ref("*", branch)]).await?;

        for (name, tip) in fetched.iter().filter(|(_, tip)| **tip != self.tip) {
            let remote = name.trim_start_matches("refs/remotes/");
            let unpulled = SliceIndex::read_since(&self.repo, &self.tip, tip).await?;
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
