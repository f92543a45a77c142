//! A person changes a card's tasks or budget. The batch is validated again, and gets a new request.

use std::collections::BTreeMap;

use super::{context, submit};
use crate::engine::server::Client;
use crate::error::{Error, Result};
use crate::intake::{Draft, Intake};
use crate::link::frame::Receipt;
use crate::plan::batch::{Ask, Batch, By, Header};
use crate::plan::decide::Entry;
use crate::plan::file::PlanFile;
use crate::plan::missed::MissedFile;
use crate::plan::money::Money;
use crate::plan::packet::Packet;
use crate::plan::state::State;
use crate::plan::task::Spec;

pub async fn amend(
    client: &Client,
    by: By,
    request: String,
    plan: Option<PlanFile>,
    budget: Option<Money>,
) -> Result<Receipt> {
    if !by.is_person() {
        return Err(
            Error::refused("only a person may change a card").hint("Propose the tasks anew.")
        );
    }
    let engine = &client.engine;
    let state = engine.read(State::clone).await;
    let batch = batch_on_card(&state, &request)?;
    let context = match engine.context_of(batch.id).await {
        Some(own) => own,
        None => context::read(client).await?,
    };

    let mut intake = Intake::open(
        &context.repo,
        context.config.clone(),
        Some(&batch.header.branch),
        budget,
    )
    .await?;
    intake.header = Header {
        base: intake.header.base,
        ..batch.header.clone()
    };
    let mut draft = Draft::given(plan.unwrap_or_else(|| {
        PlanFile {
            goal: batch.header.goal.clone(),
            verify: batch.header.verify.iter().collect(),
            tasks: state
                .still_open(batch)
                .map(|task| task.spec.packet.clone())
                .collect(),
        }
    }));
    intake.read_history(&mut draft, &state).await?;

    let mut proposal = intake.proposal(draft, &state)?;
    proposal.amends = Some(batch.id);
    proposal.header.again = batch.header.again;
    let before: BTreeMap<_, _> = state
        .still_open(batch)
        .map(|task| (task.id(), &task.spec))
        .collect();
    let mut has_new_scope = false;
    for Entry { spec, .. } in &mut proposal.entries {
        let Some(old) = before.get(spec.packet.id.as_str()) else {
            has_new_scope = true;
            continue;
        };
        keep_origin(spec, old);
        if gains_only_missed_files(&spec.packet, &old.packet, &batch.header) {
            // So that running its plan again does not take them away.
            spec.planned = Some(old.planned.clone().unwrap_or(Box::new(old.packet.clone())));
        } else if spec.packet == old.packet {
            spec.planned.clone_from(&old.planned);
        } else {
            has_new_scope |= spec.packet.write != old.packet.write;
        }
    }
    // Files that were added on a hint lead to no further ones.
    if has_new_scope {
        proposal = submit::with_missed_files(engine, &context, proposal).await;
    }

    let is_current = move |state: &State| batch_on_card(state, &request).map(drop);
    submit::propose_if(engine, &context, by, proposal, is_current).await
}

fn batch_on_card<'a>(state: &'a State, request: &str) -> Result<&'a Batch> {
    let batch = match state.request(request)?.ask {
        Ask::Batch(batch) => state.batches.get(&batch),
        _ => None,
    };
    batch.ok_or_else(|| Error::refused(format!("request {request} is not a batch")))
}

fn gains_only_missed_files(new: &Packet, old: &Packet, header: &Header) -> bool {
    let missed = header.missed.iter().filter(|file| file.task == new.id);
    let missed: Vec<_> = missed.filter_map(MissedFile::entry).collect();
    let gained = new.write.strip_prefix(old.write.as_slice());
    gained.is_some_and(|gained| !gained.is_empty() && gained.iter().all(|it| missed.contains(it)))
}

/// A packet does not say which row, list or slice its task came from.
fn keep_origin(spec: &mut Spec, old: &Spec) {
    if old.reverts.is_some() {
        spec.clone_from(old);
    } else {
        spec.row.clone_from(&old.row);
        spec.list.clone_from(&old.list);
        spec.wording.clone_from(&old.wording);
        spec.replaces = old.replaces;
    }
}
