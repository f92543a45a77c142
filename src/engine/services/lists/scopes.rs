//! Scopes for the tasks of a list that name no files. The coordinator proposes them, and changes nothing else.

use std::collections::BTreeSet;

use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use super::start_proposal;
use crate::agent::{self, ToolResult};
use crate::context::BatchContext;
use crate::engine::EngineHandle;
use crate::engine::commands::{said, submit};
use crate::engine::services::coordinator::{Message, Prompt, ThreadContext, Words};
use crate::error::Result;
use crate::intake::list::complete;
use crate::intake::{Draft, Intake};
use crate::link::frame::Receipt;
use crate::plan::batch::By;
use crate::plan::file;
use crate::plan::packet::{List, Packet};
use crate::plan::settings::Role;
use crate::plan::state::State;
use crate::store::thread::Voice;
use crate::text;

const TASKS_A_TURN: usize = 30;
const GOAL_BYTES: usize = 1_200;
const FOLDERS_SHOWN: usize = 120;

/// Where a turn's proposals go in place of a card. The turn is over when it closes.
pub type Offers = mpsc::UnboundedSender<(Vec<Packet>, oneshot::Sender<ToolResult>)>;

/// Proposes the batch once the coordinator has scoped its tasks. What goes wrong then is said in the thread.
pub async fn submit_unscoped(
    engine: &EngineHandle,
    thread: ThreadContext,
    intake: Intake,
    draft: Draft,
    state: &State,
) -> Result<Receipt> {
    let tasks = draft.without_scope(&intake);
    need_coordinator(&thread.context, &draft, &tasks)?;
    // Nothing is paid for a batch that would be refused anyway.
    let trial = Draft {
        marks: draft.marks.clone(),
        unscoped: true,
        again: draft.again,
        ..Draft::given(draft.plan.clone())
    };
    intake.proposal(trial, state)?;

    let own = engine.clone();
    let propose = async move {
        if let Err(error) = scope_and_propose(&own, &thread, &intake, draft).await {
            own.feed.say(&thread.branch, Voice::Error, &error.full());
        }
    };
    start_proposal(engine, propose).await;
    Ok(said(format!(
        "Asking the coordinator for the scopes of {}.",
        text::count(tasks.len(), "task")
    )))
}

async fn scope_and_propose(
    engine: &EngineHandle,
    thread: &ThreadContext,
    intake: &Intake,
    mut draft: Draft,
) -> Result<Receipt> {
    fill_in(engine, thread, intake, &mut draft).await?;
    let proposal = intake.proposal(draft, &engine.read(State::clone).await)?;
    submit::propose(engine, &thread.context, thread.by, proposal).await
}

pub(super) async fn fill_in(
    engine: &EngineHandle,
    thread: &ThreadContext,
    intake: &Intake,
    draft: &mut Draft,
) -> Result<()> {
    let tasks = draft.without_scope(intake);
    if tasks.is_empty() {
        return Ok(());
    }
    need_coordinator(&thread.context, draft, &tasks)?;
    let folders = folders(intake).await?;
    let list = intake.header.listing.as_ref().map(|listing| &listing.path);

    for some in tasks.chunks(TASKS_A_TURN) {
        let shown: Vec<_> = some
            .iter()
            .map(|at| shortened(&draft.plan.tasks[*at]))
            .collect();
        let variables = json!({"list": list, "tasks": shown, "folders": folders});
        let question = agent::render(
            &thread.context.config.folder,
            "prompts/scopes.md",
            &variables,
        )?;

        let (offers, mut offered) = mpsc::unbounded_channel();
        engine.send(Message::Prompt(Prompt {
            // Only the person's word covers the batch. Whatever else the coordinator goes on to propose gets a card.
            thread: ThreadContext {
                by: By::Coordinator,
                ..thread.clone()
            },
            words: Words::ScopeQuestion(question, offers),
        }));
        while let Some((packets, reply)) = engine
            .stopping
            .run_until_cancelled(offered.recv())
            .await
            .flatten()
        {
            let _ = reply.send(take(draft, some, &packets));
        }
        if some.iter().any(|at| draft.plan.tasks[*at].write.is_empty()) {
            return Err(draft.no_scope(
                &draft.without_scope(intake),
                "the coordinator proposed none",
            ));
        }
    }
    Ok(())
}

fn need_coordinator(context: &BatchContext, draft: &Draft, tasks: &[usize]) -> Result<()> {
    if context.config.role(Role::Coordinator).is_none() {
        return Err(draft.no_scope(tasks, "there is no coordinator to propose one"));
    }
    Ok(())
}

/// As much of a task as says which files it is about.
fn shortened(packet: &Packet) -> String {
    let short = Packet {
        id: packet.id.clone(),
        goal: text::clip(&packet.goal, GOAL_BYTES),
        done: packet.done.clone(),
        notes: packet.notes.clone(),
        verify: packet.verify.clone(),
        ..Packet::default()
    };
    json!(short).to_string()
}

fn take(draft: &mut Draft, wanted: &[usize], offered: &[Packet]) -> ToolResult {
    let mut faults = Vec::new();
    for at in wanted {
        let packet = &mut draft.plan.tasks[*at];
        let Some(offered) = offered.iter().find(|offered| offered.id == packet.id) else {
            continue;
        };
        let mut scoped = packet.clone();
        complete(&mut scoped, offered);
        let alone = Packet {
            after: List::default(),
            ..scoped.clone()
        };
        match file::expand(&[alone], &[], |_| false) {
            Ok(_) => *packet = scoped,
            Err(problem) => faults.push(problem.error.full()),
        }
    }

    let left = wanted
        .iter()
        .map(|at| &draft.plan.tasks[*at])
        .filter(|packet| packet.write.is_empty());
    let left = text::some_of(left.map(|packet| &packet.id), TASKS_A_TURN);
    if left.is_empty() {
        return Ok("Taken; they go on the user's card. End your turn.".into());
    }
    Err(format!(
        "These still need `write`, under exactly these ids: {left}. {}",
        faults.join(" ")
    ))
}

/// The committed files by folder, which spares the coordinator its few look-ups.
async fn folders(intake: &Intake) -> Result<String> {
    let mut files = intake.repo.files(&intake.header.base).await?;
    files.retain(|file| !intake.config.settings.archive.contains(file));
    let at_depth = |depth: usize| -> BTreeSet<&str> {
        files
            .iter()
            .map(|file| {
                file.match_indices('/')
                    .nth(depth)
                    .map_or(file.as_str(), |(at, _)| &file[..=at])
            })
            .collect()
    };
    let deepest_that_fits = (0..4)
        .rev()
        .map(at_depth)
        .find(|folders| folders.len() <= FOLDERS_SHOWN);
    Ok(text::some_of(
        deepest_that_fits.unwrap_or_else(|| at_depth(0)),
        FOLDERS_SHOWN,
    ))
}
