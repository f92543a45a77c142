//! `amend`: a task's new packet is validated like any plan's, and the rules then change the task or make a card.

use super::task::key_of;
use super::{context, receipt};
use crate::context::BatchContext;
use crate::engine::EngineHandle;
use crate::error::Result;
use crate::intake::{Draft, Intake, Mark};
use crate::link::frame::Receipt;
use crate::plan::amendment::Amendment;
use crate::plan::batch::{By, Source};
use crate::plan::decide::{GitStatus, Input};
use crate::plan::file::PlanFile;
use crate::plan::state::State;
use crate::plan::task::Spec;

pub async fn amend_task(
    engine: &EngineHandle,
    context: BatchContext,
    by: By,
    name: String,
    amendment: Amendment,
) -> Result<Receipt> {
    let key = key_of(engine, name).await?;
    let state = engine.read(State::clone).await;
    let task = state.task(key)?;
    let header = &state.batch_of(task).header;
    let packet = amendment.applied_to(task)?;

    let config = context.config.clone();
    let mut intake = Intake::open(&context.repo, config, Some(&header.branch), None).await?;
    intake.header.source = match by {
        By::Coordinator => Source::Coordinator,
        _ => Source::Supervisor,
    };
    // The packet may spell out one of their values.
    context.read_included(&intake.header.base).await?;
    let old = &task.spec;
    let mut draft = Draft::given(PlanFile {
        goal: header.goal.clone(),
        verify: header.verify.iter().collect(),
        tasks: vec![packet],
    });
    draft.marks.push(Mark {
        hash: Some(old.hash.clone()),
        row: old.row.clone(),
        list: old.list.clone(),
        wording: old.wording.clone(),
        git_status: Some(GitStatus::Open),
        mentions: None,
    });

    let mut proposal = intake.proposal(draft, &state)?;
    for entry in &mut proposal.entries {
        keep_what_was_approved(&mut entry.spec, old);
    }
    let input = move |offer| Input::Amend(by, key, Box::new(proposal), offer);
    let reply = context::decide_offering(engine, &Ok(context), input).await?;
    Ok(receipt(reply))
}

/// The config may have changed since the card, and only a change of who does the task takes it anew.
fn keep_what_was_approved(spec: &mut Spec, old: &Spec) {
    if spec.packet.is_for_the_same_worker(&old.packet) {
        *spec = Spec {
            packet: spec.packet.clone(),
            ..old.clone()
        };
    }
    spec.replaces = old.replaces;
}
