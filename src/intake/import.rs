//! From the records of a plan on the state branch to what this journal must learn, and the batches that it lacks.

use std::collections::{BTreeMap, BTreeSet};

use super::{Draft, Intake, Mark};
use crate::error::Result;
use crate::git::STATE_BRANCH;
use crate::plan::batch::Header;
use crate::plan::decide::{Correction, GitStatus, Proposal};
use crate::plan::file::{PlanFile, Problem};
use crate::plan::packet::Packet;
use crate::plan::scope::Scope;
use crate::plan::state::State;
use crate::plan::task::{Phase, Task};
use crate::plan::view::Status;
use crate::state_branch::{Name, Origin, Plan, Record};
use crate::{secrets, text};

pub type Restored<'a> = (&'a Record, GitStatus);

/// What the journal must learn of its own tasks, the tasks that it must be given, and all that would then be worked on.
pub async fn compare_plans<'a>(
    intake: &mut Intake,
    plan: &'a Plan,
    state: &State,
    journal: u64,
    only: Option<&str>,
) -> (Vec<Correction>, Vec<Restored<'a>>, Vec<Name>) {
    let on_branch =
        |task: &&Task| !task.replaced && state.batch_of(task).header.branch == plan.branch;
    let local_tasks = state
        .tasks
        .values()
        .filter(on_branch)
        .map(|task| ((task.id().to_owned(), task.spec.hash.clone()), task));
    let local_tasks: BTreeMap<Name, _> = local_tasks.collect();
    let named = only.and_then(|id| {
        plan.tasks
            .iter()
            .filter(|it| it.id() == id)
            .max_by_key(|it| it.since)
    });
    let (mut corrections, mut restored, mut open) = (Vec::new(), Vec::new(), Vec::new());
    for record in plan
        .tasks
        .iter()
        .filter(|record| only.is_none() || named == Some(record))
    {
        let local_task = local_tasks.get(&record.name()).copied();
        // Another clone may have cleared a task that this one still shows as landed, after taking it back.
        let is_shown = |local_task: &Task| {
            local_task.phase.is_success() && !state.batch_of(local_task).cleared
        };
        let is_past = record.cleared
            && only.is_none()
            && local_task.is_none_or(|it| it.phase.is_settled() && !is_shown(it));
        // A slice that has landed since git was read would seem to be gone.
        let is_afoot = |local_task: &Task| {
            local_task.phase.is_running()
                || local_task.phase.is_success() && local_task.since >= intake.read_at
        };
        if is_past || local_task.is_some_and(is_afoot) {
            continue;
        }
        let (git_status, undone) = intake.status_of(record).await;
        let ending = undone
            .clone()
            .map(|why| intake.history.ending(&record.name(), why));
        if let Some(cancelled @ Phase::Cancelled { .. }) = ending.filter(|_| only.is_none()) {
            let git_status = GitStatus::Ended(cancelled);
            match local_task {
                Some(local_task) if local_task.phase.is_success() => corrections.push(Correction {
                    task: local_task.key,
                    since: local_task.since,
                    git_status,
                }),
                Some(_) => {}
                None => restored.push((record, git_status)),
            }
            continue;
        }
        let reason = record
            .reason
            .as_deref()
            .map(text::plain)
            .unwrap_or_default();
        let git_status = match (git_status, record.state) {
            (GitStatus::PendingOperator(_), Status::Failed) => GitStatus::Ended(Phase::Failed {
                reason,
                replan: false,
            }),
            (git_status, Status::Cancelled) if git_status.is_unfinished() && only.is_none() => {
                GitStatus::Ended(Phase::Cancelled { reason })
            }
            (git_status, _) => git_status,
        };
        let is_newer = record.journal != journal
            && local_task.is_none_or(|local_task| record.since > local_task.since);
        let Some(local_task) = local_task.filter(|local_task| {
            local_task.approved || local_task.phase.is_success() || only.is_none()
        }) else {
            intake
                .header
                .warnings
                .extend(undone.map(|why| format!("`{}` is open again. {why}", record.id())));
            open.extend(git_status.is_unfinished().then(|| record.name()));
            restored.push((record, git_status));
            continue;
        };
        let mut correct = |git_status| {
            corrections.push(Correction {
                task: local_task.key,
                since: local_task.since,
                git_status,
            })
        };
        let (phase, again) = (&local_task.phase, state.batch_of(local_task).header.again);
        match (git_status, undone) {
            (git_status, Some(reason)) if phase.is_success() => {
                correct(GitStatus::Ended(Phase::Failed {
                    reason: reason.clone(),
                    replan: false,
                }));
                if only.is_none() || !local_task.approved {
                    intake
                        .header
                        .warnings
                        .push(format!("`{}` is open again. {reason}", record.id()));
                    restored.push((record, git_status));
                }
            }
            (GitStatus::Landed(commit), _)
                if phase.is_success()
                    && *phase
                        != (Phase::Landed {
                            commit: commit.clone(),
                        }) =>
            {
                correct(GitStatus::Landed(commit));
            }
            (git_status @ GitStatus::Ended(_), _)
                if is_newer && (phase.is_success() || !phase.is_settled()) =>
            {
                correct(git_status)
            }
            _ if phase.is_success() => {}
            (git_status, _) if git_status.is_done() && !again => correct(git_status),
            (git_status @ GitStatus::Answered(_), _) if record.since > local_task.added => {
                correct(git_status)
            }
            (git_status @ GitStatus::Squashed(_), _) if is_newer => correct(git_status),
            (git_status, _) if git_status.is_unfinished() && !again && !phase.is_settled() => {
                open.push(record.name());
                let is_other = record.work.as_ref().map(|it| &it.commit)
                    != local_task.work.as_ref().map(|it| &it.commit);
                if is_newer && is_other && git_status != GitStatus::Open {
                    correct(git_status);
                }
            }
            (git_status, _)
                if git_status.is_unfinished()
                    && is_newer
                    && !record.is_settled()
                    && phase.is_settled() =>
            {
                open.push(record.name());
                restored.push((record, git_status));
            }
            _ => {}
        }
    }
    (corrections, restored, open)
}

/// Tasks by the batch that they came in. No id is twice in one.
pub fn groups<'a, 'b>(restored: &'b [Restored<'a>]) -> Vec<Vec<&'b Restored<'a>>> {
    let mut groups = Vec::<(&Origin, BTreeSet<&str>, Vec<_>)>::new();
    for one in restored {
        let (origin, id) = (&one.0.origin, one.0.id());
        match groups
            .iter_mut()
            .find(|(known, ids, _)| *known == origin && !ids.contains(id))
        {
            Some((_, ids, group)) => {
                ids.insert(id);
                group.push(one);
            }
            None => groups.push((origin, [id].into(), vec![one])),
        }
    }
    groups.into_iter().map(|(.., group)| group).collect()
}

pub fn restore(
    intake: &mut Intake,
    plan: &Plan,
    group: &[&Restored],
    state: &State,
) -> Result<Proposal> {
    let Origin {
        goal,
        verify,
        source,
        listing,
    } = group[0].0.origin.clone();
    let is_inside = |path: &String| Scope::parse([path]).is_ok();
    let (ids, mut warnings): (BTreeSet<_>, _) = (
        group.iter().map(|(record, _)| record.id()).collect(),
        Vec::new(),
    );
    let (mut tasks, mut marks) = (Vec::new(), Vec::new());
    for (record, git_status) in group {
        let mut packet = Packet {
            each: None,
            ..record.packet.clone()
        };
        let is_known = |id: &String| {
            ids.contains(id.as_str()) || intake.history.has_id(id) || state.find(id).is_ok()
        };
        let (after, gone): (Vec<_>, Vec<_>) = packet.after.0.into_iter().partition(is_known);
        packet.after = after.into_iter().collect();
        let was_done = |id: &String| {
            listing.is_some()
                || plan
                    .tasks
                    .iter()
                    .any(|it| it.id() == id && it.state.is_success())
        };
        let commands = [&verify, &*packet.verify, &*packet.write]
            .into_iter()
            .flatten()
            .chain(&packet.run);
        let is_redacted = commands.into_iter().any(|it| it.contains(secrets::MARK));
        let obstacle = match gone.iter().find(|id| !was_done(id)) {
            Some(id) => Some(format!(
                "It depends on `{}`, which has left the plan unfinished.",
                text::visible(id)
            )),
            None if is_redacted => Some(format!(
                "One of its commands held a secret, which {STATE_BRANCH} does not keep."
            )),
            None => None,
        };
        let git_status = match obstacle.filter(|_| git_status.is_unfinished()) {
            Some(why) => GitStatus::Ended(Phase::Failed {
                reason: format!("{why} Run its plan again."),
                replan: false,
            }),
            None => git_status.clone(),
        };
        if let Some(reason) = record
            .reason
            .as_ref()
            .filter(|_| record.state == Status::Failed && git_status.is_unfinished())
        {
            warnings.push(format!(
                "`{}` failed before: {}",
                record.id(),
                text::clip(&text::one_line(reason), 200)
            ));
        }
        let (list, wording) = (
            record.list.clone().filter(is_inside),
            record.wording.clone(),
        );
        marks.push(Mark {
            hash: Some(record.hash.clone()),
            row: record.row.clone(),
            git_status: Some(git_status),
            list,
            wording,
        });
        tasks.push(packet);
    }
    let place = Box::new(|problem: Problem| problem.error.at(STATE_BRANCH));
    let draft = Draft {
        marks,
        place,
        ..Draft::given(PlanFile {
            goal,
            verify: verify.into_iter().collect(),
            tasks,
        })
    };
    let proposal = intake.proposal(draft, state)?;
    let origin = format!(
        "These tasks were read from {STATE_BRANCH}, in the plan of {}.",
        plan.owner
    );
    let warnings = std::iter::once(origin)
        .chain(proposal.header.warnings.clone())
        .chain(warnings)
        .take(20)
        .collect();
    let listing = listing.filter(|listing| is_inside(&listing.path));
    Ok(Proposal {
        header: Header {
            source,
            listing,
            warnings,
            recalled: true,
            ..proposal.header
        },
        ..proposal
    })
}
