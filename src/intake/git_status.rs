//! What git says of the tasks in a batch that is being made, so that nothing is done twice or called done falsely.

use std::collections::BTreeSet;

use super::{Draft, Intake};
use crate::error::Result;
use crate::plan::decide::GitStatus;
use crate::plan::file;
use crate::plan::id::Oid;
use crate::plan::state::State;
use crate::plan::task::Work;
use crate::plan::view::Status;
use crate::secrets::Secrets;
use crate::state_branch::{JournalExport, Plan, Record, StateBranch, Verdict};
use crate::store::journal;
use crate::store::layout::Layout;
use crate::text;

impl Intake {
    /// Reads all that `proposal` needs of git. A task that was given a scope in an earlier run gets it again.
    pub async fn read_history(&mut self, draft: &mut Draft, state: &State) -> Result<()> {
        if draft
            .plan
            .tasks
            .iter()
            .any(|packet| file::each_glob(packet).is_some())
        {
            self.files = self.repo.files(&self.header.base).await?;
            self.files
                .retain(|file| !self.config.settings.archive.contains(file));
        }
        let lists: BTreeSet<_> = draft
            .marks
            .iter()
            .filter_map(|mark| mark.list.as_deref())
            .collect();
        let mut uncommitted = Vec::new();
        for list in lists {
            uncommitted.extend(
                self.repo
                    .file(&self.header.base, list)
                    .await?
                    .is_none()
                    .then_some(list),
            );
        }
        if !uncommitted.is_empty() {
            let lists = text::some_of(uncommitted, 3);
            self.header.warnings.push(format!(
                "Tasks are ticked only in a committed list, so not in {lists}."
            ));
        }
        let stored = StateBranch::read(&self.repo, &self.header.branch).await?;
        if self.repo.is_shallow() && stored.plans().next().is_none() {
            self.header.warnings.push(
                "This clone is shallow, so tasks that landed before its oldest commit would be redone. \
                 `git fetch --unshallow` lets fanout see them."
                    .into(),
            );
        }
        let (secrets, journal) = (
            Secrets::default(),
            journal::began(&Layout::new(&self.repo.common)),
        );
        let export = JournalExport {
            state,
            journal,
            secrets: &secrets,
        };
        let (owner, own) = (self.header.owner.clone(), self.header.branch.clone());
        let mut branches: BTreeSet<_> = state
            .batches
            .values()
            .map(|batch| &batch.header.branch)
            .collect();
        branches.extend(
            stored
                .plans()
                .filter(|plan| plan.owner == owner)
                .map(|plan| &plan.branch),
        );
        branches.remove(&own);
        let read = |branch: &str| {
            // A damaged plan is written afresh.
            let mut plan = stored
                .plan(branch, &owner)
                .unwrap_or_else(|_| Plan::new(branch, &owner));
            export.merge_into(&mut plan);
            plan
        };
        let ids: BTreeSet<_> = draft
            .plan
            .tasks
            .iter()
            .map(|packet| packet.id.clone())
            .collect();
        let is_named = |it: &&Record| {
            ids.contains(it.id()) || it.row.as_ref().is_some_and(|row| ids.contains(&row.group))
        };

        let plan = read(&own);
        for record in plan.tasks.iter().filter(|_| !draft.again).filter(is_named) {
            let is_afoot = record.journal != journal && !record.cleared && !record.is_settled();
            let git_status = match self.status_of(record).await.0 {
                GitStatus::Begun(_) | GitStatus::Finished(_) if !is_afoot => GitStatus::Open,
                GitStatus::Answered(_) if record.cleared => GitStatus::Open,
                git_status => git_status,
            };
            self.git_statuses.insert(record.name(), git_status);
        }
        // A squash merge may have brought in what landed on another branch, or in a teammate's plan.
        let others: Vec<_> = branches
            .into_iter()
            .filter(|_| !draft.again)
            .map(|branch| read(branch))
            .collect();
        for other in others.iter().chain(
            stored
                .plans()
                .filter(|plan| plan.owner != owner && !draft.again),
        ) {
            let landed = other.tasks.iter().filter(|it| it.commit.is_some());
            let last = landed.clone().max_by_key(|it| it.since);
            let unknown = landed
                .filter(is_named)
                .filter(|it| !self.git_statuses.contains_key(&it.name()));
            for record in unknown.collect::<Vec<_>>() {
                match self.status_of(record).await.0 {
                    GitStatus::Squashed(_) if !self.history.has_files_of(record, last).await => {}
                    git_status @ (GitStatus::Squashed(_)
                    | GitStatus::Landed(_)
                    | GitStatus::Vouched(_)) => {
                        drop(self.git_statuses.insert(record.name(), git_status))
                    }
                    _ => {}
                }
            }
        }

        let index = plan.index();
        for (packet, mark) in draft
            .plan
            .tasks
            .iter_mut()
            .zip(&draft.marks)
            .filter(|(packet, _)| packet.write.is_empty())
        {
            let name = mark.hash.clone().map(|hash| (packet.id.clone(), hash));
            if let Some(earlier) = name
                .and_then(|name| index.get(&name))
                .map(|at| &plan.tasks[*at])
            {
                super::list::complete(packet, &earlier.packet);
                self.header.recalled |= earlier.journal != journal;
            }
        }
        Ok(())
    }

    /// Also gives why it has to be done again, if it had landed.
    pub(super) async fn status_of(&mut self, record: &Record) -> (GitStatus, Option<String>) {
        let is_checked = record.packet.operator.is_empty() || record.state == Status::Landed;
        let git_status = match self.history.judge(record).await {
            Verdict::Stands(commit) if !is_checked => GitStatus::PendingOperator(commit),
            Verdict::Stands(commit) if self.history.slice(&record.name()).is_none() => {
                GitStatus::Vouched(commit)
            }
            Verdict::Stands(commit) => GitStatus::Landed(commit),
            Verdict::Unsure(commit) => GitStatus::Squashed(commit),
            Verdict::Undone(why) => return (GitStatus::Open, Some(why)),
            Verdict::Never if record.state == Status::Answered => {
                GitStatus::Answered(record.answer.clone().unwrap_or_default())
            }
            Verdict::Never => match &record.work {
                None => GitStatus::Open,
                Some(saved) => match (self.work(&saved.commit).await, saved.finished) {
                    (Ok(work), true) => GitStatus::Finished(work),
                    (Ok(work), false) => GitStatus::Begun(work),
                    (Err(_), _) => {
                        let (id, commit) = (text::visible(record.id()), saved.commit.short());
                        let warning = format!(
                            "The saved work of `{id}` ({commit}) is not in this clone, so it starts afresh."
                        );
                        self.header.warnings.extend(
                            (!record.cleared && record.state != Status::Cancelled)
                                .then_some(warning),
                        );
                        GitStatus::Open
                    }
                },
            },
        };
        (git_status, None)
    }

    /// The record is believed only as to which commit it is.
    async fn work(&self, commit: &Oid) -> Result<Work> {
        let base = self.repo.parent(commit).await?;
        Ok(Work {
            changes: self.repo.changes(&base, commit).await?,
            commit: commit.clone(),
            base,
        })
    }
}
