//! Taking a slice back. The revert is a task like any other: checked on the tip, and landed as one commit.

use super::{context, submit};
use crate::engine::server::Client;
use crate::error::Result;
use crate::intake::revert::RevertTarget;
use crate::link::frame::Receipt;
use crate::plan::batch::By;

pub async fn revert(client: &Client, by: By, name: String) -> Result<Receipt> {
    let context = context::read(client).await?;
    let target = client
        .engine
        .read(move |state| RevertTarget::look(state, &name))
        .await;
    let revert = target
        .propose(&context.repo, context.config.clone())
        .await?;
    let receipt = submit::propose(&client.engine, &context, by, revert.proposal).await?;
    Ok(Receipt {
        text: revert.sentence,
        ..receipt
    })
}
