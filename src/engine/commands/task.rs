//! Commands for one task: steer, retry, land, cancel and hand over.

use super::{context, receipt, resume};
use crate::context::BatchContext;
use crate::engine::EngineHandle;
use crate::engine::server::Client;
use crate::error::Result;
use crate::link::frame::Receipt;
use crate::plan::batch::By;
use crate::plan::decide::{Input, Retry, TaskCommand};
use crate::plan::id::TaskKey;

pub async fn key_of(engine: &EngineHandle, name: String) -> Result<TaskKey> {
    engine.read(move |state| Ok(state.find(&name)?.key)).await
}

pub async fn command(
    client: &Client,
    by: By,
    name: String,
    command: TaskCommand,
) -> Result<Receipt> {
    let task = key_of(&client.engine, name).await?;
    let context = context::read(client).await;
    command_task(&client.engine, &context, by, task, command).await
}

pub async fn retry(client: &Client, by: By, name: String, how: Retry) -> Result<Receipt> {
    let context = context::read(client).await;
    if let Ok(context) = &context
        && let Some(card) = resume::import_task(&client.engine, context, by, &name).await?
    {
        return Ok(card);
    }
    let task = key_of(&client.engine, name).await?;
    command_task(&client.engine, &context, by, task, TaskCommand::Retry(how)).await
}

/// A cancel returns once the task's processes are gone and its work is saved.
pub async fn command_task(
    engine: &EngineHandle,
    context: &Result<BatchContext>,
    by: By,
    task: TaskKey,
    command: TaskCommand,
) -> Result<Receipt> {
    let is_cancel = matches!(command, TaskCommand::Cancel);
    let input = move |offer| Input::Command(by, task, command, offer);
    let reply = context::decide_offering(engine, context, input).await?;
    if is_cancel {
        engine.until_cancelled_job_ends(task).await;
    }
    Ok(receipt(reply))
}
