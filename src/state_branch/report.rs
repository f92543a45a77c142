//! The plan for a reader: the journal and the state branch together, as the target branch bears them out.

use std::collections::BTreeMap;

use super::branch::StateBranch;
use super::export::JournalExport;
use super::history::History;
use super::plan::Plan;
use super::record::Record;
use super::verdict::Verdict;
use crate::error::Result;
use crate::git::{Repo, STATE_BRANCH, TaskName};
use crate::plan::decide::{self, Correction, GitStatus, Input};
use crate::plan::id::Oid;
use crate::plan::state::State;
use crate::plan::task::Task;
use crate::plan::view::Status;
use crate::process::clock;
use crate::secrets::Secrets;
use crate::store::journal;
use crate::store::layout::Layout;

pub struct PlanReport {
    pub plan: Plan,
    pub tip: Oid,
    /// A sentence for each other plan with unfinished tasks.
    pub others: Vec<String>,
    /// A sentence for each task that has landed more than once.
    pub doubles: Vec<String>,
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
        let stored = stored?;
        let user = user.unwrap_or_default().to_lowercase();
        let mut plan = stored.chosen(&branch, &user, from)?;
        let export = export_of(repo, state, secrets);
        export.merge_redacted(&mut plan, None);

        let mut doubles = Vec::new();
        if !plan.tasks.is_empty() {
            let mut history = History::read(repo, &branch, &tip).await?;
            history.correct(&mut plan);
            doubles = history.doubles(&plan).await;
            for record in plan.tasks.iter_mut().filter(|record| !record.cleared) {
                let verdict = history.judge(record).await;
                if record.journal != export.journal {
                    show_foreign(record, verdict, &branch, state);
                } else if let Verdict::Undone(undone) = verdict {
                    record.undo(undone);
                }
            }
        }
        Ok(Self {
            others: stored.others(&plan),
            plan,
            tip,
            doubles,
        })
    }
}

fn export_of<'a>(repo: &Repo, state: &'a State, secrets: &'a Secrets) -> JournalExport<'a> {
    JournalExport {
        state,
        journal: journal::began(&Layout::new(&repo.common)),
        secrets,
    }
}

/// Words a record that another journal wrote as it stands in this clone.
fn show_foreign(record: &mut Record, verdict: Verdict, branch: &str, state: &State) {
    match (verdict, record.state) {
        (Verdict::Undone(undone), _) => record.undo(undone),
        (Verdict::Unsure(commit), _) => {
            let why = format!(
                "It landed as {}, but no commit on {branch} has its trailers now.",
                commit.short()
            );
            record.enter(Status::NeedsYou, None, Some(why));
        }
        (_, status) if status.is_success() || status == Status::Cancelled => {}
        (_, Status::Failed | Status::Blocked | Status::NeedsYou) => {
            record.enter(record.state, None, record.reason.clone());
        }
        _ => {
            let why = match record.claimed {
                Some(_) => {
                    format!("Another clone was working on it when {STATE_BRANCH} was fetched.")
                }
                None => format!("It is on {STATE_BRANCH}, and not resumed here yet."),
            };
            record.enter(Status::Queued, None, Some(why));
        }
    }

    // Its request is in another journal until the plan is resumed here.
    if record.state != Status::Cancelled
        && state.find(record.id()).is_err()
        && let Some(step) = &mut record.next
    {
        step.command = "fanout resume".into();
    }
}

/// Marks, in a reader's copy of the state, what has been reverted or has landed behind the journal's back, and warns
/// of what has landed twice.
pub async fn as_in_git(repo: &Repo, state: &mut State) -> Result<()> {
    let secrets = Secrets::default();
    let export = export_of(repo, state, &secrets);
    let mut by_plan = BTreeMap::<_, Vec<_>>::new();
    for task in state.plan() {
        if !task.is_explore() && !task.phase.is_running() {
            let header = &state.batch_of(task).header;
            let tasks = by_plan.entry((&header.branch, &header.owner)).or_default();
            tasks.push(task);
        }
    }

    let mut corrections = Vec::new();
    let mut doubles = Vec::new();
    for ((branch, owner), tasks) in by_plan {
        let Some(tip) = repo.tip(branch).await? else {
            continue;
        };
        let mut history = History::read(repo, branch, &tip).await?;
        for task in tasks {
            if let Some(git_status) = news_of(task, &export, &mut history).await {
                corrections.push(Correction {
                    task: task.key,
                    since: task.since,
                    git_status,
                });
            }
        }

        if !history.slices.repeated().is_empty() {
            // The journal alone will do where the state branch can't be read.
            let stored = StateBranch::read(repo, branch).await;
            let mut plan = stored
                .and_then(|stored| stored.plan(branch, owner))
                .unwrap_or_else(|_| Plan::new(branch, owner));
            export.merge_into(&mut plan);
            doubles.extend(history.doubles(&plan).await);
        }
    }

    if !corrections.is_empty() {
        decide::decide(state, Input::Correct(corrections), &clock::now());
    }
    for (number, sentence) in doubles.into_iter().enumerate() {
        state
            .general_warnings
            .insert(format!("double {number}"), sentence);
    }
    Ok(())
}

/// What git says of the task, if the journal says otherwise.
async fn news_of(
    task: &Task,
    export: &JournalExport<'_>,
    history: &mut History,
) -> Option<GitStatus> {
    let landed_as = task.phase.commit();
    if let Some(slice) = history.slices.find(&TaskName::of(&task.spec)).standing() {
        let is_repeat = export.state.batch_of(task).header.again;
        let is_news =
            landed_as != Some(&slice) && !is_repeat && task.spec.packet.operator.is_empty();
        return is_news.then_some(GitStatus::Landed(slice));
    }

    landed_as?;
    match history.judge(&export.record(task)).await {
        Verdict::Undone(undone) => Some(GitStatus::Ended(undone.phase())),
        _ => None,
    }
}
