//! What the coordinator's tools do. It proposes and steers under the same rules as anyone, and approves nothing.

use std::collections::BTreeMap;

use tokio::sync::oneshot;

use super::held::Held;
use super::{ThreadContext, Words};
use crate::coordinator::engine_link::CoordinatorRequest;
use crate::engine::EngineHandle;
use crate::engine::commands::amend_task::amend_task;
use crate::engine::commands::submit::with_missed_files;
use crate::engine::commands::task::{command_task, key_of};
use crate::error::{Context, Error, Result};
use crate::intake::import::instruction;
use crate::intake::{Draft, Intake};
use crate::plan::amendment::{Amendment, Fields};
use crate::plan::batch::{By, Source};
use crate::plan::decide::{self, Input, Proposal, Reply, Retry, TaskCommand};
use crate::plan::file::PlanFile;
use crate::plan::id::BatchId;
use crate::plan::packet::{Kind, Packet};
use crate::plan::state::State;
use crate::process::clock;
use crate::text;

pub async fn answer(
    engine: &EngineHandle,
    thread: &ThreadContext,
    words: &Words,
    held: &mut Held,
    request: CoordinatorRequest,
) -> Result<String> {
    let is_about_held = match &request {
        CoordinatorRequest::Propose { packets, .. } | CoordinatorRequest::Validate(packets) => {
            held.is_replaced_by(packets)
        }
        CoordinatorRequest::Amend { task, .. } => held.packets().any(|packet| packet.id == *task),
        _ => false,
    };
    if !is_about_held {
        // Anything else may speak of its tasks, so they must be in the plan.
        release(engine, thread, held).await?;
    }

    let command = async |task: String, command| {
        let task = key_of(engine, on_own_branch(engine, thread, task).await).await?;
        let context = Ok(thread.context.clone());
        Ok(
            command_task(engine, &context, By::Coordinator, task, command)
                .await?
                .text,
        )
    };
    match request {
        CoordinatorRequest::Propose { packets, .. }
            if let Words::ScopeQuestion(_, offers) = words =>
        {
            let (reply, answer) = oneshot::channel();
            let _ = offers.send((packets, reply));
            answer.await.context("take the scopes")?.map_err(Error::new)
        }
        CoordinatorRequest::Propose {
            goal,
            packets,
            review,
        } => {
            let mut proposal = validate(engine, thread, goal, packets).await?;
            proposal.header.review = review;
            let proposal = with_missed_files(engine, &thread.context, proposal).await;
            if held.would_hold(&proposal) {
                let warnings = warnings_of(engine, thread, proposal.clone()).await?;
                return Ok(held.hold(proposal, &warnings));
            }
            let said = propose(engine, thread, proposal).await?;
            held.batch = None;
            Ok(said)
        }
        CoordinatorRequest::Amend { task, fields } if is_about_held => {
            amend_held(engine, thread, held, &task, fields).await?;
            Ok("Amended. The batch goes on when you end your turn.".into())
        }
        CoordinatorRequest::Validate(packets) => {
            validate(engine, thread, None, packets).await?;
            Ok(String::new())
        }
        CoordinatorRequest::Plan => {
            let branch = thread.branch.clone();
            Ok(engine.read(move |state| state.rows(&branch)).await)
        }
        CoordinatorRequest::Show(task) => {
            let task = on_own_branch(engine, thread, task).await;
            let brief = engine.read(move |state| state.find(&task).map(|task| state.brief(task)));
            serde_json::to_string(&brief.await?).context("show the task")
        }
        CoordinatorRequest::Steer { task, text } => command(task, TaskCommand::Steer(text)).await,
        CoordinatorRequest::Amend { task, fields } => {
            let task = on_own_branch(engine, thread, task).await;
            let (context, amendment) = (thread.context.clone(), Amendment::Fields(fields));
            let receipt = amend_task(engine, context, By::Coordinator, task, amendment).await?;
            Ok(receipt.text)
        }
        CoordinatorRequest::Cancel(task) => command(task, TaskCommand::Cancel).await,
        CoordinatorRequest::Retry(task) => command(task, TaskCommand::Retry(Retry::Again)).await,
        CoordinatorRequest::Remember(words) => {
            engine
                .decide_in(Some(&thread.context), Input::Remember(instruction(&words)))
                .await?;
            Ok("Kept.".into())
        }
    }
}

/// A name for the task of this id on the thread's own branch, where other branches may have one too.
async fn on_own_branch(engine: &EngineHandle, thread: &ThreadContext, id: String) -> String {
    let own = format!("{id}@:{}", thread.branch);
    let choose = move |state: &State| if state.find(&own).is_ok() { own } else { id };
    engine.read(choose).await
}

/// Proposes the batch that was held back, if there is one.
pub async fn release(engine: &EngineHandle, thread: &ThreadContext, held: &mut Held) -> Result<()> {
    let packets = held.packets().cloned().collect();
    if let Some(old) = held.batch.take() {
        let proposal = validate_again(engine, thread, &old, packets).await?;
        propose(engine, thread, proposal).await?;
    }
    Ok(())
}

async fn propose(
    engine: &EngineHandle,
    thread: &ThreadContext,
    proposal: Proposal,
) -> Result<String> {
    let input = Input::ProposeInTurn(thread.by, Box::new(proposal));
    let describe = |state: &State, reply| match reply {
        Reply::Batch(batch) => describe(state, batch),
        _ => String::new(),
    };
    engine
        .decide_with(Some(&thread.context), |_| Ok(input), describe)
        .await
}

/// What its card would say of its scopes and checks. It is tried on a copy of the state.
async fn warnings_of(
    engine: &EngineHandle,
    thread: &ThreadContext,
    proposal: Proposal,
) -> Result<Vec<String>> {
    let mut state = engine.read(State::clone).await;
    let input = Input::ProposeInTurn(thread.by, Box::new(proposal));
    let batch = match decide::decide(&mut state, input, &clock::now()).reply? {
        Reply::Batch(batch) => state.batches.get(&batch),
        _ => None,
    };
    let warnings = batch.map(|batch| [state.missed_warnings(batch), state.check_warnings(batch)]);
    Ok(warnings.unwrap_or_default().concat())
}

async fn amend_held(
    engine: &EngineHandle,
    thread: &ThreadContext,
    held: &mut Held,
    task: &str,
    fields: Fields,
) -> Result<()> {
    let mut packets: Vec<_> = held.packets().cloned().collect();
    if let Some(packet) = packets.iter_mut().find(|packet| packet.id == task) {
        *packet = fields.applied_to(packet.clone());
    }
    if let Some(old) = &mut held.batch {
        let mut new = validate_again(engine, thread, old, packets).await?;
        // Files that were added on a hint lead to no further ones.
        new = with_missed_files(engine, &thread.context, new).await;
        let was_told = |path: &String| old.header.missed.iter().any(|file| file.path == *path);
        new.header.missed.retain(|file| was_told(&file.path));
        *old = new;
    }
    Ok(())
}

/// On the branch as it is now. The division's review stands.
async fn validate_again(
    engine: &EngineHandle,
    thread: &ThreadContext,
    old: &Proposal,
    packets: Vec<Packet>,
) -> Result<Proposal> {
    let mut new = validate(engine, thread, old.header.goal.clone(), packets).await?;
    new.header.review.clone_from(&old.header.review);
    new.header.missed.clone_from(&old.header.missed);
    let specs = old.entries.iter().map(|entry| &entry.spec);
    let rows: BTreeMap<_, _> = specs.map(|spec| (&spec.packet.id, &spec.row)).collect();
    for entry in &mut new.entries {
        if let Some(row) = rows.get(&entry.spec.packet.id) {
            entry.spec.row.clone_from(row);
        }
    }
    Ok(new)
}

async fn validate(
    engine: &EngineHandle,
    thread: &ThreadContext,
    goal: Option<String>,
    tasks: Vec<Packet>,
) -> Result<Proposal> {
    let context = &thread.context;
    let mut intake =
        Intake::open(&context.repo, context.config.clone(), None, thread.budget).await?;
    intake.header.source = Source::Coordinator;
    // A packet may spell out one of their values.
    context.read_included(&intake.header.base).await?;
    // A question is worth asking again, since the code may have changed.
    let again = tasks.iter().all(|packet| packet.kind == Kind::Explore);
    let mut draft = Draft {
        again,
        ..Draft::given(PlanFile {
            goal,
            tasks,
            ..PlanFile::default()
        })
    };
    let state = engine.read(State::clone).await;
    intake.read_history(&mut draft, &state).await?;
    intake.proposal(draft, &state)
}

fn describe(state: &State, batch: BatchId) -> String {
    let Some(batch) = state.batches.get(&batch) else {
        return String::new();
    };
    let mut done = Vec::new();
    let mut joined = Vec::new();
    let mut open = Vec::new();
    for task in state.tasks_of(batch) {
        if task.phase.is_success() {
            done.push(task.id());
        } else if task.batch == batch.id {
            open.push(task.id());
        } else {
            joined.push(task.id());
        }
    }

    let mut sentences = Vec::new();
    if !done.is_empty() {
        sentences.push(format!("Landed already: {}.", text::some_of(done, 20)));
    }
    if !joined.is_empty() {
        sentences.push(format!("Under way already: {}.", text::some_of(joined, 20)));
    }
    if !open.is_empty() {
        let how = if batch.is_on_card() {
            "On the user's card"
        } else {
            "Started"
        };
        sentences.push(format!(
            "{how}: {}. End your turn; landing notes will wake you.",
            text::some_of(open, 20)
        ));
        sentences.extend(state.check_warnings(batch));
    }
    sentences.join(" ")
}
