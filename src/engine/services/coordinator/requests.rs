//! What the coordinator's tools do. It proposes and steers under the same rules as anyone, and approves nothing.

use tokio::sync::oneshot;

use super::{ThreadContext, Words};
use crate::coordinator::engine_link::CoordinatorRequest;
use crate::engine::EngineHandle;
use crate::engine::commands::amend_task::amend_task;
use crate::engine::commands::task::{command_task, key_of};
use crate::error::{Context, Error, Result};
use crate::intake::import::instruction;
use crate::intake::{Draft, Intake};
use crate::plan::amendment::Amendment;
use crate::plan::batch::{By, Source};
use crate::plan::decide::{Input, Proposal, Reply, Retry, TaskCommand};
use crate::plan::file::PlanFile;
use crate::plan::id::BatchId;
use crate::plan::packet::{Kind, Packet};
use crate::plan::state::State;
use crate::text;

pub async fn answer(
    engine: &EngineHandle,
    thread: &ThreadContext,
    words: &Words,
    request: CoordinatorRequest,
) -> Result<String> {
    let command = async |task: String, command| {
        let task = key_of(engine, task).await?;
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
            let input = Input::ProposeInTurn(thread.by, Box::new(proposal));
            let describe = |state: &State, reply| match reply {
                Reply::Batch(batch) => describe(state, batch),
                _ => String::new(),
            };
            engine
                .decide_with(Some(&thread.context), |_| Ok(input), describe)
                .await
        }
        CoordinatorRequest::Validate(packets) => {
            validate(engine, thread, None, packets).await?;
            Ok(String::new())
        }
        CoordinatorRequest::Plan => Ok(engine.read(State::rows).await),
        CoordinatorRequest::Show(task) => {
            let brief = engine.read(move |state| state.find(&task).map(|task| state.brief(task)));
            serde_json::to_string(&brief.await?).context("show the task")
        }
        CoordinatorRequest::Steer { task, text } => command(task, TaskCommand::Steer(text)).await,
        CoordinatorRequest::Amend { task, fields } => {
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
