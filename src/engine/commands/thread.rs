//! Commands for the coordinator's thread.

use super::{context, watch};
use crate::attachments::{self, Attachments};
use crate::context::BatchContext;
use crate::engine::server::Client;
use crate::engine::services::coordinator::{self, Message, Prompt, ThreadContext, Words};
use crate::error::{Error, Result};
use crate::link::frame::Receipt;
use crate::plan::batch::By;
use crate::plan::settings::Role;
use crate::store::thread::{self, Voice};

const MAX_MESSAGE_BYTES: usize = 1024 * 1024;

pub async fn say(client: &Client, by: By, message: String) -> Result<Receipt> {
    let context = context::read(client).await?;
    check(&context, &message)?;
    let attached = attachments::gather(&message, &context, &client.engine.home).await?;
    queue_message(client, context, by, Words::User(message, attached)).await;
    Ok(Receipt::default())
}

/// Passes on why a card was declined. The words are sent even if what they name can't be attached.
pub async fn pass_on(client: &Client, context: BatchContext, by: By, words: String) {
    if check(&context, &words).is_err() {
        return;
    }
    let attached = attachments::gather(&words, &context, &client.engine.home).await;
    let attached = attached.unwrap_or_else(|error| Attachments {
        notices: vec![format!("Nothing is attached: {}", error.full())],
        ..Attachments::default()
    });
    queue_message(client, context, by, Words::User(words, attached)).await;
}

fn check(context: &BatchContext, message: &str) -> Result<()> {
    if context.config.role(Role::Coordinator).is_none() {
        return Err(context.config.no_role(Role::Coordinator));
    }
    if message.trim().is_empty() || message.len() > MAX_MESSAGE_BYTES {
        return Err(Error::refused("the message is empty, or longer than 1 MB")
            .hint("Name a file for it to read."));
    }
    Ok(())
}

async fn queue_message(client: &Client, context: BatchContext, by: By, words: Words) {
    let thread = ThreadContext {
        branch: context.branch().await,
        context,
        budget: client.hello.flags.budget,
        by,
    };
    let prompt = Message::Prompt(Prompt { thread, words });
    client.engine.deliver(prompt).await;
}

pub async fn interrupt(client: &Client) -> Result<Receipt> {
    let branch = match client.outbox.branch() {
        Some(watched) => watched,
        None => watch::target_of(client).await?,
    };
    client.engine.deliver(Message::Interrupt(branch)).await;
    Ok(Receipt::default())
}

pub async fn new_thread(client: &Client) -> Result<Receipt> {
    let engine = &client.engine;
    let branch = watch::target_of(client).await?;
    // It is made now, so that the next engine starts from it even if no turn does before.
    let folder = coordinator::fresh_folder(&engine.home);
    thread::make_folder(&folder, &branch)?;
    engine
        .feed
        .say(&branch, Voice::Notice, thread::BEGUN_AFRESH);
    engine.deliver(Message::NewThread { branch, folder }).await;
    Ok(Receipt::default())
}
