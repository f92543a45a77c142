//! What git says of the tasks in a batch that is being made, so that nothing is done twice or called done falsely.

use std::collections::BTreeSet;

use super::{Draft, Intake};
use crate::error::Result;
use crate::git::TaskName;
use crate::plan::decide::GitStatus;
use crate::plan::file;
use crate::plan::id::Oid;
use crate::plan::packet::Packet;
use crate::plan::state::State;
use crate::plan::task::Work;
use crate::plan::view::Status;
use crate::screening;
use crate::secrets::Secrets;
use crate::state_branch::{JournalExport, Plan, Record, StateBranch, Undone, Verdict};
use crate::text;

/// What git says of one record.
pub(super) enum Finding {
    Status(GitStatus),
    /// It had landed, and is open again.
    Undone(Undone),
}

impl Finding {
    fn git_status(self) -> GitStatus {
        match self {
            Self::Status(git_status) => git_status,
            Self::Undone(_) => GitStatus::Open,
        }
    }
}

impl Intake {
    /// Reads all that `proposal` needs of git. A task that was given a scope in an earlier run gets it again.
    pub async fn read_history(&mut self, draft: &mut Draft, state: &State) -> Result<()> {
        super::list::scope_by_mentions(self, draft).await?;
        let tasks = &draft.plan.tasks;
        if tasks.iter().any(|packet| file::each_glob(packet).is_some()) {
            self.files = self.unarchived_files().await?;
        }
        self.warn_of_uncommitted_lists(draft).await?;

        let stored = StateBranch::read(&self.repo, &self.header.branch).await?;
        if self.repo.is_shallow() && stored.plans().next().is_none() {
            self.header.warnings.push(
                "This clone is shallow, so tasks that landed before its oldest commit would be redone. \
                 `git fetch --unshallow` lets fanout see them."
                    .into(),
            );
        }

        let plan = self.own_plan(&stored, state, &self.header.branch);
        if !draft.again {
            let ids = tasks.iter().map(|packet| packet.id.as_str()).collect();
            self.read_own_plan(&plan, &ids).await;
            // A squash merge may have brought in what landed on another branch, or in a teammate's plan.
            let on_other_branches = self.own_plans_elsewhere(&stored, state);
            let teammates = stored.plans().filter(|other| other.owner != plan.owner);
            for other in on_other_branches.iter().chain(teammates) {
                self.read_other_plan(other, &ids).await;
            }
            self.read_claims(stored).await;
            self.claims.yield_to_journal(state, &self.header.branch);
        }
        self.restore_scopes(draft, &plan);
        Ok(())
    }

    /// What git says of a task, as far as `read_history` has found.
    pub fn git_status(&self, packet: &Packet, hash: String) -> GitStatus {
        let name = TaskName::new(&packet.id, hash);
        if let Some(git_status) = self.git_statuses.get(&name) {
            return git_status.clone();
        }
        match self.history.slices.find(&name).standing() {
            Some(slice) if packet.operator.is_empty() => GitStatus::Landed(slice),
            Some(slice) => GitStatus::PendingOperator(slice),
            None => GitStatus::Open,
        }
    }

    async fn warn_of_uncommitted_lists(&mut self, draft: &Draft) -> Result<()> {
        let marks = draft.marks.iter();
        let lists: BTreeSet<_> = marks.filter_map(|mark| mark.list.as_deref()).collect();
        let mut uncommitted = Vec::new();
        for list in lists {
            if self.repo.file(&self.header.base, list).await?.is_none() {
                uncommitted.push(list);
            }
        }

        if !uncommitted.is_empty() {
            let lists = text::some_of(uncommitted, 3);
            self.header.warnings.push(format!(
                "Tasks are ticked only in a committed list, so not in {lists}."
            ));
        }
        Ok(())
    }

    /// The user's plan for a branch, with whatever the journal knows that is newer.
    fn own_plan(&self, stored: &StateBranch, state: &State, branch: &str) -> Plan {
        let owner = &self.header.owner;
        // A damaged plan is written afresh.
        let mut plan = stored
            .plan(branch, owner)
            .unwrap_or_else(|_| Plan::new(branch, owner));
        self.merge_journal_into(&mut plan, state);
        plan
    }

    /// Nothing is redacted, so the plan is not to be stored or shown.
    pub(super) fn merge_journal_into(&self, plan: &mut Plan, state: &State) {
        let export = JournalExport {
            state,
            journal: self.journal,
            secrets: &Secrets::default(),
        };
        export.merge_into(plan);
    }

    fn own_plans_elsewhere(&self, stored: &StateBranch, state: &State) -> Vec<Plan> {
        let in_journal = state.batches.values().map(|batch| &batch.header.branch);
        let own = stored
            .plans()
            .filter(|plan| plan.owner == self.header.owner);
        let mut branches: BTreeSet<_> = in_journal.chain(own.map(|plan| &plan.branch)).collect();
        branches.remove(&self.header.branch);
        branches
            .into_iter()
            .map(|branch| self.own_plan(stored, state, branch))
            .collect()
    }

    async fn read_own_plan(&mut self, plan: &Plan, ids: &BTreeSet<&str>) {
        for record in plan.tasks.iter().filter(|record| is_among(record, ids)) {
            let is_left_elsewhere =
                record.journal != self.journal && !record.cleared && !record.is_settled();
            let git_status = match self.examine(record).await.git_status() {
                git_status if git_status.has_work() && !is_left_elsewhere => GitStatus::Open,
                GitStatus::Answered(_) if record.cleared => GitStatus::Open,
                git_status => git_status,
            };
            // The plan may have been edited to match a task that was amended or widened.
            if git_status.is_done() {
                let as_it_ended = TaskName::new(record.id(), record.packet.hash());
                let known = self.git_statuses.entry(as_it_ended);
                known.or_insert_with(|| git_status.clone());
            }
            self.git_statuses.insert(record.name(), git_status);
        }
    }

    /// Takes only what has landed, and only of tasks that no plan before it has spoken of.
    async fn read_other_plan(&mut self, plan: &Plan, ids: &BTreeSet<&str>) {
        let landed = || plan.tasks.iter().filter(|record| record.commit.is_some());
        // Slices that land together have one time, and any of them may be the top one.
        let latest = landed().map(|record| record.since).max();
        let last: Vec<_> = landed().filter(|it| Some(it.since) == latest).collect();
        for record in landed() {
            if !is_among(record, ids) || self.git_statuses.contains_key(&record.name()) {
                continue;
            }
            let git_status = self.examine(record).await.git_status();
            let may_be_here = match git_status {
                GitStatus::Squashed(_) => self.history.has_files_of(record, &last).await,
                GitStatus::Landed(_) | GitStatus::Vouched(_) => true,
                _ => false,
            };
            if may_be_here {
                self.git_statuses.insert(record.name(), git_status);
            }
        }
    }

    fn restore_scopes(&mut self, draft: &mut Draft, plan: &Plan) {
        let index = plan.index();
        for (packet, mark) in draft.plan.tasks.iter_mut().zip(&draft.marks) {
            if packet.write.is_empty()
                && let Some(hash) = &mark.hash
                && let Some(at) = index.get(&TaskName::new(&packet.id, hash))
            {
                let earlier = &plan.tasks[*at];
                super::list::complete(packet, &earlier.packet);
                self.header.recalled |= earlier.journal != self.journal;
            }
        }
    }

    pub(super) async fn examine(&mut self, record: &Record) -> Finding {
        let is_checked = record.packet.operator.is_empty() || record.state == Status::Landed;
        Finding::Status(match self.history.judge(record).await {
            Verdict::Undone(undone) => return Finding::Undone(undone),
            Verdict::Stands(commit) | Verdict::Vouched(commit) if !is_checked => {
                GitStatus::PendingOperator(commit)
            }
            Verdict::Stands(commit) => GitStatus::Landed(commit),
            Verdict::Vouched(commit) => GitStatus::Vouched(commit),
            Verdict::Unsure(commit) => GitStatus::Squashed(commit),
            Verdict::Never if record.state == Status::Answered => {
                GitStatus::Answered(record.answer.clone().unwrap_or_default())
            }
            Verdict::Never => self.status_of_work(record).await,
        })
    }

    /// How far a task has come that never landed.
    async fn status_of_work(&mut self, record: &Record) -> GitStatus {
        let Some(saved) = &record.work else {
            return GitStatus::Open;
        };
        match self.work(&saved.commit).await {
            Ok(work) if saved.finished => GitStatus::Finished(work),
            Ok(work) => GitStatus::Begun(work),
            Err(_) => {
                if !record.cleared && record.state != Status::Cancelled {
                    self.header.warnings.push(format!(
                        "The saved work of `{}` ({}) is not in this clone, so it starts afresh.",
                        text::visible(record.id()),
                        saved.commit.short()
                    ));
                }
                GitStatus::Open
            }
        }
    }

    /// The record is believed only as to which commit it is.
    async fn work(&self, commit: &Oid) -> Result<Work> {
        let base = self.repo.parent(commit).await?;
        Ok(Work {
            changes: self.repo.changes(&base, commit).await?,
            flags: screening::screen_saved(&self.repo, &base, commit).await?,
            commit: commit.clone(),
            base,
        })
    }
}

/// A row is also named by its inventory.
fn is_among(record: &Record, ids: &BTreeSet<&str>) -> bool {
    let row = record.row.as_ref();
    ids.contains(record.id()) || row.is_some_and(|row| ids.contains(row.group.as_str()))
}
