//! The plan for a reader: the journal and the state branch together, as the target branch bears them out.

use std::collections::BTreeMap;

use super::branch::StateBranch;
use super::export::JournalExport;
use super::history::History;
use super::plan::Plan;
use super::verdict::Verdict;
use crate::error::{Error, Result};
use crate::git::{Repo, STATE_BRANCH, TaskName};
use crate::plan::decide::{self, Correction, GitStatus, Input};
use crate::plan::id::Oid;
use crate::plan::state::State;
use crate::plan::view::Status;
use crate::process::clock;
use crate::secrets::Secrets;
use crate::store::journal;
use crate::store::layout::Layout;
use crate::text;

pub struct PlanReport {
    pub plan: Plan,
    pub tip: Oid,
    /// A sentence for each other plan with unfinished tasks.
    pub others: Vec<String>,
}

impl PlanReport {
    /// Of the named or current branch, and of the named owner or the user.
    pub async fn take(
        repo: &Repo,
        state: &State,
        secrets: &Secrets,
        branch: Option<&str>,
        from: Option<&str>,
    ) -> Result<Self> {
        let (branch, tip) = repo.target(branch).await?;
        let (stored, user) = tokio::join!(StateBranch::read(repo, &branch), repo.identity());
        let (stored, user) = (stored?, user.unwrap_or_default().to_lowercase());
        let mut plan = stored.chosen(&branch, &user, from)?;
        let export = JournalExport {
            state,
            journal: journal::began(&Layout::new(&repo.common)),
            secrets,
        };
        export.merge_into(&mut plan);
        if plan.tasks.is_empty() {
            return Ok(Self {
                others: stored.others(&plan),
                plan,
                tip,
            });
        }
        let mut history = History::read(repo, &branch, &tip).await?;
        history.correct(&mut plan);
        for record in plan.tasks.iter_mut().filter(|record| !record.cleared) {
            let is_elsewhere = record.journal != export.journal;
            match history.judge(record).await {
                Verdict::Undone(undone) => record.undo(undone),
                Verdict::Unsure(commit) if is_elsewhere => {
                    let why = format!(
                        "It landed as {}, but no commit on {branch} has its trailers now.",
                        commit.short()
                    );
                    record.enter(Status::NeedsYou, None, Some(why));
                }
                _ if is_elsewhere
                    && record.state != Status::Cancelled
                    && !record.state.is_success() =>
                {
                    let (state, reason) = match record.state {
                        Status::Failed | Status::Blocked | Status::NeedsYou => {
                            (record.state, record.reason.clone())
                        }
                        _ => (
                            Status::Queued,
                            Some(format!(
                                "It is on {STATE_BRANCH}, and not resumed here yet."
                            )),
                        ),
                    };
                    record.enter(state, None, reason);
                }
                _ => {}
            }
            // Its request is in another journal until the plan is resumed here.
            if let Some(step) = record
                .next
                .as_mut()
                .filter(|_| is_elsewhere && state.find(&record.packet.id).is_err())
            {
                step.command = if record.state == Status::Cancelled {
                    step.command.clone()
                } else {
                    "fanout resume".into()
                };
            }
        }
        Ok(Self {
            others: stored.others(&plan),
            plan,
            tip,
        })
    }
}

impl StateBranch {
    /// The user's own plan, or that of the teammate whom `from` names.
    pub fn chosen(&self, branch: &str, user: &str, from: Option<&str>) -> Result<Plan> {
        let plan = self.plan(branch, from.unwrap_or(user).trim())?;
        let Some(from) = from.filter(|_| plan.tasks.is_empty()) else {
            return Ok(plan);
        };
        let known = text::some_of(
            self.plans()
                .map(|plan| format!("{} on {}", plan.owner, plan.branch)),
            10,
        );
        let error = Error::refused(format!(
            "{STATE_BRANCH} has no plan of {} for {branch}",
            text::visible(from)
        ));
        Err(error.hint(if known.is_empty() {
            "Fetch it first: `git fetch`.".into()
        } else {
            format!("It has those of {known}.")
        }))
    }
}

/// Marks, in a reader's copy of the state, what has been reverted or has landed behind the journal's back.
pub async fn as_in_git(repo: &Repo, state: &mut State) -> Result<()> {
    let (mut histories, mut corrections, secrets) =
        (BTreeMap::new(), Vec::new(), Secrets::default());
    let export = JournalExport {
        state,
        journal: 0,
        secrets: &secrets,
    };
    for task in state
        .plan()
        .into_iter()
        .filter(|task| !task.is_explore() && !task.phase.is_running())
    {
        let header = &state.batch_of(task).header;
        if !histories.contains_key(&header.branch) {
            let tip = repo.tip(&header.branch).await?;
            let history = if let Some(tip) = tip {
                Some(History::read(repo, &header.branch, &tip).await?)
            } else {
                None
            };
            histories.insert(&header.branch, history);
        }
        let Some(Some(history)) = histories.get_mut(&header.branch) else {
            continue;
        };
        let slice = history.slices.find(&TaskName::of(&task.spec)).standing();
        let git_status = match (&slice, task.phase.commit()) {
            (Some(slice), Some(commit)) if slice == commit => continue,
            (Some(slice), _) if !header.again && task.spec.packet.operator.is_empty() => {
                GitStatus::Landed(slice.clone())
            }
            (None, Some(_)) => match history.judge(&export.record(task)).await {
                Verdict::Undone(undone) => GitStatus::Ended(undone.phase()),
                _ => continue,
            },
            _ => continue,
        };
        corrections.push(Correction {
            task: task.key,
            since: task.since,
            git_status,
        });
    }
    if !corrections.is_empty() {
        decide::decide(state, Input::Correct(corrections), &clock::now());
    }
    Ok(())
}
