//! `mend`: proposes a task that makes a branch's red checks pass.

use super::task::key_of;
use super::{context, submit};
use crate::engine::server::Client;
use crate::error::{Error, Result};
use crate::intake::{Draft, Intake};
use crate::link::frame::Receipt;
use crate::plan::batch::By;
use crate::plan::file::PlanFile;
use crate::plan::id::Oid;
use crate::plan::packet::Packet;
use crate::plan::state::State;
use crate::plan::task::Task;
use crate::text;

/// `name` is a task that the red branch has stopped.
pub async fn mend(client: &Client, by: By, name: String) -> Result<Receipt> {
    let engine = &client.engine;
    let key = key_of(engine, name).await?;
    let state = engine.read(State::clone).await;
    let task = state.task(key)?;
    if task.red_already().is_empty() {
        let why = format!("`{}` was not stopped by a red branch", task.id());
        return Err(Error::refused(why).hint("`fanout status` says what it needs."));
    }

    let context = context::read(client).await?;
    let branch = state.branch_of(task);
    let config = context.config.clone();
    let mut intake = Intake::open(&context.repo, config, Some(branch), None).await?;
    intake.header.mends_branch = true;
    let mut draft = Draft::given(PlanFile {
        tasks: vec![packet(task, branch, &intake.header.base)],
        ..PlanFile::default()
    });
    intake.read_history(&mut draft, &state).await?;
    let proposal = intake.proposal(draft, &state)?;
    submit::propose(engine, &context, by, proposal).await
}

fn packet(stopped: &Task, branch: &str, tip: &Oid) -> Packet {
    let reds = stopped.candidate.iter().flat_map(|built| &built.excused);
    let notes = reds.map(|red| {
        let lines = text::fenced("", &red.lines_without);
        format!("`{}` fails like this:\n{lines}", red.command)
    });
    Packet {
        id: format!("mend-{}", tip.short()),
        title: Some(format!("Mend the red checks on {branch}")),
        goal: format!(
            "The checks below fail on {branch} as it is. Find the cause, and mend it with the smallest change."
        ),
        write: ["."].into_iter().collect(),
        verify: stopped.red_already().into_iter().collect(),
        rules: ["Don't delete, skip or weaken a test to make it pass."]
            .into_iter()
            .collect(),
        notes: notes.collect(),
        ..Packet::default()
    }
}
