//! From the records of a plan on the state branch to what this journal must learn, and the batches that it lacks.

use std::collections::{BTreeMap, BTreeSet};

use super::intake::{Draft, Intake, Mark};
use crate::error::Result;
use crate::git::STATE_BRANCH;
use crate::memory::{Name, Origin, Plan, Record};
use crate::plan::batch::Header;
use crate::plan::decide::{Lesson, Proposal, Standing};
use crate::plan::file::{PlanFile, Problem};
use crate::plan::packet::Packet;
use crate::plan::scope::Scope;
use crate::plan::state::State;
use crate::plan::task::{Phase, Task};
use crate::plan::view::Status;
use crate::{secrets, text};

pub type Restored<'a> = (&'a Record, Standing);

/// What the journal must learn of its own tasks, the tasks that it must be given, and all that would then be worked on.
pub async fn sort_out<'a>(
    intake: &mut Intake,
    plan: &'a Plan,
    state: &State,
    journal: u64,
    only: Option<&str>,
) -> (Vec<Lesson>, Vec<Restored<'a>>, Vec<Name>) {
    let on_branch =
        |task: &&Task| !task.replaced && state.batch_of(task).header.branch == plan.branch;
    let twins = state
        .tasks
        .values()
        .filter(on_branch)
        .map(|task| ((task.id().to_owned(), task.spec.hash.clone()), task));
    let twins: BTreeMap<Name, _> = twins.collect();
    let named = only.and_then(|id| {
        plan.tasks
            .iter()
            .filter(|it| it.id() == id)
            .max_by_key(|it| it.since)
    });
    let (mut lessons, mut restored, mut open) = (Vec::new(), Vec::new(), Vec::new());
    for record in plan
        .tasks
        .iter()
        .filter(|record| only.is_none() || named == Some(record))
    {
        let twin = twins.get(&record.name()).copied();
        // Another clone may have cleared a task that this one still shows as landed, after taking it back.
        let is_shown = |twin: &Task| twin.phase.is_success() && !state.batch_of(twin).cleared;
        let is_past = record.cleared
            && only.is_none()
            && twin.is_none_or(|it| it.phase.is_settled() && !is_shown(it));
        // A slice that has landed since git was read would seem to be gone.
        let is_afoot = |twin: &Task| {
            twin.phase.is_running() || twin.phase.is_success() && twin.since >= intake.read_at
        };
        if is_past || twin.is_some_and(is_afoot) {
            continue;
        }
        let (standing, undone) = intake.standing_of(record).await;
        let ending = undone
            .clone()
            .map(|why| intake.history.ending(&record.name(), why));
        if let Some(cancelled @ Phase::Cancelled { .. }) = ending.filter(|_| only.is_none()) {
            let standing = Standing::Ended(cancelled);
            match twin {
                Some(twin) if twin.phase.is_success() => lessons.push(Lesson {
                    task: twin.key,
                    since: twin.since,
                    standing,
                }),
                Some(_) => {}
                None => restored.push((record, standing)),
            }
            continue;
        }
        let reason = record
            .reason
            .as_deref()
            .map(text::plain)
            .unwrap_or_default();
        let standing = match (standing, record.state) {
            (Standing::PendingOperator(_), Status::Failed) => Standing::Ended(Phase::Failed {
                reason,
                replan: false,
            }),
            (standing, Status::Cancelled) if standing.is_unfinished() && only.is_none() => {
                Standing::Ended(Phase::Cancelled { reason })
            }
            (standing, _) => standing,
        };
        let is_newer =
            record.journal != journal && twin.is_none_or(|twin| record.since > twin.since);
        let Some(twin) =
            twin.filter(|twin| twin.approved || twin.phase.is_success() || only.is_none())
        else {
            intake
                .header
                .warnings
                .extend(undone.map(|why| format!("`{}` is open again. {why}", record.id())));
            open.extend(standing.is_unfinished().then(|| record.name()));
            restored.push((record, standing));
            continue;
        };
        let mut teach = |standing| {
            lessons.push(Lesson {
                task: twin.key,
                since: twin.since,
                standing,
            })
        };
        let (phase, again) = (&twin.phase, state.batch_of(twin).header.again);
        match (standing, undone) {
            (standing, Some(reason)) if phase.is_success() => {
                teach(Standing::Ended(Phase::Failed {
                    reason: reason.clone(),
                    replan: false,
                }));
                if only.is_none() || !twin.approved {
                    intake
                        .header
                        .warnings
                        .push(format!("`{}` is open again. {reason}", record.id()));
                    restored.push((record, standing));
                }
            }
            (Standing::Landed(commit), _)
                if phase.is_success()
                    && *phase
                        != (Phase::Landed {
                            commit: commit.clone(),
                        }) =>
            {
                teach(Standing::Landed(commit));
            }
            (standing @ Standing::Ended(_), _)
                if is_newer && (phase.is_success() || !phase.is_settled()) =>
            {
                teach(standing)
            }
            _ if phase.is_success() => {}
            (standing, _) if standing.is_done() && !again => teach(standing),
            (standing @ Standing::Answered(_), _) if record.since > twin.added => teach(standing),
            (standing @ Standing::Squashed(_), _) if is_newer => teach(standing),
            (standing, _) if standing.is_unfinished() && !again && !phase.is_settled() => {
                open.push(record.name());
                let is_other = record.work.as_ref().map(|it| &it.commit)
                    != twin.work.as_ref().map(|it| &it.commit);
                if is_newer && is_other && standing != Standing::Open {
                    teach(standing);
                }
            }
            (standing, _)
                if standing.is_unfinished()
                    && is_newer
                    && !record.is_settled()
                    && phase.is_settled() =>
            {
                open.push(record.name());
                restored.push((record, standing));
            }
            _ => {}
        }
    }
    (lessons, restored, open)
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
    for (record, standing) in group {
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
        let standing = match obstacle.filter(|_| standing.is_unfinished()) {
            Some(why) => Standing::Ended(Phase::Failed {
                reason: format!("{why} Run its plan again."),
                replan: false,
            }),
            None => standing.clone(),
        };
        if let Some(reason) = record
            .reason
            .as_ref()
            .filter(|_| record.state == Status::Failed && standing.is_unfinished())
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
            standing: Some(standing),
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
