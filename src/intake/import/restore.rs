//! From records to proposals: one for each batch that they came in, validated like any plan.

use std::collections::{BTreeMap, BTreeSet};

use super::compare::{Restored, failed};
use crate::error::Result;
use crate::git::STATE_BRANCH;
use crate::intake::{Draft, Intake, Mark};
use crate::plan::decide::Proposal;
use crate::plan::file::{PlanFile, Problem, start_order};
use crate::plan::packet::Packet;
use crate::plan::scope::Scope;
use crate::plan::state::State;
use crate::plan::view::Status;
use crate::state_branch::{Origin, Plan, Record};
use crate::{secrets, text};

const MOST_WARNINGS: usize = 20;

/// Tasks that came in one batch. No id is twice in it.
pub struct RestoredBatch<'a> {
    origin: &'a Origin,
    ids: BTreeSet<&'a str>,
    tasks: Vec<&'a Restored<'a>>,
}

/// No batch comes before one that it depends on, so tasks that came together may come back apart.
pub fn batches<'a>(restored: &'a [Restored<'a>]) -> Vec<RestoredBatch<'a>> {
    let packets: Vec<_> = restored.iter().map(|task| &task.record.packet).collect();
    let order = start_order(&packets).unwrap_or_else(|_| (0..packets.len()).collect());

    let mut batches = Vec::<RestoredBatch>::new();
    let mut by_id = BTreeMap::<&str, usize>::new();
    let mut places = vec![0; restored.len()];
    for at in order {
        let record = restored[at].record;
        let needs = record.packet.after.iter().chain(&record.packet.replaces);
        let earliest = needs.filter_map(|id| by_id.get(id.as_str())).max();
        let fits = |place: &usize| {
            let batch = &batches[*place];
            *batch.origin == record.origin && !batch.ids.contains(record.id())
        };
        let fitting = (earliest.copied().unwrap_or(0)..batches.len()).find(fits);
        places[at] = fitting.unwrap_or(batches.len());
        if fitting.is_none() {
            batches.push(RestoredBatch {
                origin: &record.origin,
                ids: BTreeSet::new(),
                tasks: Vec::new(),
            });
        }
        batches[places[at]].ids.insert(record.id());
        by_id.insert(record.id(), places[at]);
    }

    for (task, place) in restored.iter().zip(places) {
        batches[place].tasks.push(task);
    }
    batches
}

pub fn proposal(
    intake: &Intake,
    plan: &Plan,
    batch: &RestoredBatch,
    state: &State,
) -> Result<Proposal> {
    let origin = batch.origin;
    let is_known = |id: &String| {
        batch.ids.contains(id.as_str())
            || intake.history.slices.has_id(id)
            || state.find(id).is_ok()
    };
    let mut draft = Draft {
        place: Box::new(|problem: Problem| problem.error.at(STATE_BRANCH)),
        ..Draft::given(PlanFile {
            goal: origin.goal.clone(),
            verify: origin.verify.iter().cloned().collect(),
            tasks: Vec::new(),
        })
    };

    let mut failures = Vec::new();
    for Restored { record, git_status } in &batch.tasks {
        let after = record.packet.after.iter().cloned();
        let (after, gone): (Vec<_>, Vec<_>) = after.partition(is_known);
        let mut git_status = git_status.clone();
        if git_status.is_unfinished() {
            if let Some(why) = obstacle(plan, record, &gone) {
                git_status = failed(format!("{why} Run its plan again."));
            } else if let (Status::Failed, Some(reason)) = (record.state, &record.reason) {
                let reason = text::clip(&text::one_line(reason), 200);
                failures.push(format!("`{}` failed before: {reason}", record.id()));
            }
        }

        draft.plan.tasks.push(Packet {
            each: None,
            after: after.into_iter().collect(),
            ..record.packet.clone()
        });
        draft.marks.push(Mark {
            hash: Some(record.hash.clone()),
            row: record.row.clone(),
            list: record.list.clone().filter(|list| is_inside(list)),
            wording: record.wording.clone(),
            git_status: Some(git_status),
            mentions: None,
        });
    }

    let mut proposal = intake.proposal(draft, state)?;
    let header = &mut proposal.header;
    let owner = &plan.owner;
    let first = format!("These tasks were read from {STATE_BRANCH}, in the plan of {owner}.");
    header.warnings.insert(0, first);
    header.warnings.extend(failures);
    header.warnings.truncate(MOST_WARNINGS);
    header.source = origin.source.clone();
    header.listing = origin
        .listing
        .clone()
        .filter(|listing| is_inside(&listing.path));
    header.recalled = true;
    Ok(proposal)
}

/// Why the task can't be run from its record. `gone` are those of its dependencies that this clone does not know.
fn obstacle(plan: &Plan, record: &Record, gone: &[String]) -> Option<String> {
    // A list's ticked tasks have no record.
    let was_done = |id: &str| {
        let mut records = plan
            .tasks
            .iter()
            .filter(|other| other.id() == id)
            .peekable();
        match records.peek() {
            Some(_) => records.any(|other| other.state.is_success()),
            None => record.origin.listing.is_some(),
        }
    };
    if let Some(id) = gone.iter().find(|id| !was_done(id)) {
        let id = text::visible(id);
        return Some(format!(
            "It depends on `{id}`, which has left the plan unfinished."
        ));
    }

    let packet = &record.packet;
    let exact = [&record.origin.verify, &*packet.verify, &*packet.write];
    let mut exact = exact.into_iter().flatten().chain(&packet.run);
    if exact.any(|text| text.contains(secrets::MARK)) {
        return Some(format!(
            "One of its commands held a secret, which {STATE_BRANCH} does not keep."
        ));
    }
    None
}

/// Whether the path stays inside the repository.
fn is_inside(path: &str) -> bool {
    Scope::parse([path]).is_ok()
}
