//! Scopes for the tasks of a list that name no files. The coordinator proposes them, and changes nothing else.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use crate::agent::{self, ToolResult};
use crate::context::BatchContext;
use crate::engine::Engine;
use crate::engine::commands::said;
use crate::engine::thread::ThreadContext;
use crate::error::Result;
use crate::intake::list::complete;
use crate::intake::{Draft, Intake};
use crate::link::frame::Receipt;
use crate::plan::batch::By;
use crate::plan::file;
use crate::plan::packet::{List, Packet};
use crate::plan::settings::Role;
use crate::store::thread::Voice;
use crate::text;

const TASKS_A_TURN: usize = 30;
const GOAL_BYTES: usize = 1_200;
const FOLDERS_SHOWN: usize = 120;

/// Where a turn's proposals go in place of a card. The turn is over when it closes.
pub type Offers = mpsc::UnboundedSender<(Vec<Packet>, oneshot::Sender<ToolResult>)>;

impl Engine {
    /// Proposes the batch once the coordinator has scoped these tasks. What goes wrong then is said in the thread.
    pub(in crate::engine) fn submit_unscoped(
        self: &Arc<Self>,
        seat: ThreadContext,
        intake: Intake,
        mut draft: Draft,
    ) -> Result<Receipt> {
        let tasks = draft.without_scope(&intake);
        has_coordinator(&seat.site, &draft, &tasks)?;
        // Nothing is paid for a batch that would be refused anyway.
        self.read(|core| {
            intake.proposal(
                Draft {
                    marks: draft.marks.clone(),
                    unscoped: true,
                    again: draft.again,
                    ..Draft::given(draft.plan.clone())
                },
                &core.state,
            )
        })?;
        let (engine, asking) = (
            self.clone(),
            format!(
                "Asking the coordinator for the scopes of {}.",
                text::count(tasks.len(), "task")
            ),
        );
        let job = async move {
            let proposed = engine
                .scope(&seat, &intake, &mut draft)
                .await
                .and_then(|()| {
                    engine.change(|core| {
                        core.propose(&seat.site, seat.by, intake.proposal(draft, &core.state)?)
                    })
                });
            if let Err(error) = proposed {
                engine.say(Voice::Error, &error.full());
            }
        };
        self.change(|core| self.list_job(core, job));
        Ok(said(asking))
    }

    pub(super) async fn scope(
        self: &Arc<Self>,
        seat: &ThreadContext,
        intake: &Intake,
        draft: &mut Draft,
    ) -> Result<()> {
        let tasks = draft.without_scope(intake);
        if tasks.is_empty() {
            return Ok(());
        }
        has_coordinator(&seat.site, draft, &tasks)?;
        let folders = folders(intake).await?;
        for some in tasks.chunks(TASKS_A_TURN) {
            let shown = |at: &usize| {
                let Packet {
                    id,
                    goal,
                    done,
                    notes,
                    verify,
                    ..
                } = &draft.plan.tasks[*at];
                json!(Packet {
                    id: id.clone(),
                    goal: text::clip(goal, GOAL_BYTES),
                    done: done.clone(),
                    notes: notes.clone(),
                    verify: verify.clone(),
                    ..Packet::default()
                })
                .to_string()
            };
            let list = intake.header.listing.as_ref().map(|listing| &listing.path);
            let variables = json!({"list": list, "tasks": some.iter().map(shown).collect::<Vec<_>>(), "folders": folders});
            let question =
                agent::render(&seat.site.config.folder, "prompts/scopes.md", &variables)?;
            let (offers, mut offered) = mpsc::unbounded_channel();
            // Only the person's word covers the batch. Whatever else the coordinator goes on to propose gets a card.
            let seat = ThreadContext {
                offers: Some(offers),
                by: By::Coordinator,
                ..seat.clone()
            };
            self.change(|core| core.thread.ask(seat, question));
            while let Some((packets, reply)) = self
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
}

fn has_coordinator(site: &BatchContext, draft: &Draft, tasks: &[usize]) -> Result<()> {
    site.config
        .role(Role::Coordinator)
        .map(drop)
        .ok_or_else(|| draft.no_scope(tasks, "there is no coordinator to propose one"))
}

fn take(draft: &mut Draft, wanted: &[usize], packets: &[Packet]) -> ToolResult {
    let mut faults = Vec::new();
    for packet in draft
        .plan
        .tasks
        .iter_mut()
        .enumerate()
        .filter(|(at, _)| wanted.contains(at))
        .map(|(_, packet)| packet)
    {
        let Some(offered) = packets.iter().find(|offered| offered.id == packet.id) else {
            continue;
        };
        let mut scoped = packet.clone();
        complete(&mut scoped, offered);
        match file::expand(
            &[Packet {
                after: List::default(),
                ..scoped.clone()
            }],
            &[],
            |_| false,
        ) {
            Ok(_) => *packet = scoped,
            Err(problem) => faults.push(problem.error.full()),
        }
    }
    let left = wanted
        .iter()
        .map(|at| &draft.plan.tasks[*at])
        .filter(|packet| packet.write.is_empty());
    match text::some_of(left.map(|packet| &packet.id), TASKS_A_TURN) {
        left if left.is_empty() => Ok("Taken; they go on the user's card. End your turn.".into()),
        left => Err(format!(
            "These still need `write`, under exactly these ids: {left}. {}",
            faults.join(" ")
        )),
    }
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
    let folders = (0..4)
        .rev()
        .map(at_depth)
        .find(|folders| folders.len() <= FOLDERS_SHOWN)
        .unwrap_or_else(|| at_depth(0));
    Ok(text::some_of(folders, FOLDERS_SHOWN))
}
