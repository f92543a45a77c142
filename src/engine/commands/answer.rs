//! `approve` and `reject`.

use super::{context, receipt, thread};
use crate::engine::server::Client;
use crate::error::Result;
use crate::link::frame::{Approval, Receipt};
use crate::plan::batch::{Ask, By, Source};
use crate::plan::decide::{Answer, Input};
use crate::plan::id::TaskKey;
use crate::plan::state::State;
use crate::store::allowed_hosts::allow_always;

pub async fn approve(client: &Client, by: By, approval: Approval) -> Result<Receipt> {
    let Approval {
        request,
        choice,
        words,
        amount,
    } = approval;
    let name = request.clone();
    let is_for_always = choice.as_deref() == Some("always");
    let hosts = client
        .engine
        .read(move |state| hosts_of(state, &name))
        .await;
    let answer = Answer {
        request,
        choice,
        words,
        amount,
    };
    let context = context::read(client).await;
    let input = move |offer| Input::Approve(by, answer, offer);
    let reply = context::decide_offering(&client.engine, &context, input).await?;
    if by == By::Cli {
        client.rely_on_engine();
    }
    let mut receipt = receipt(reply);
    if is_for_always && let Some(hosts) = hosts {
        let kept = context.and_then(|it| allow_always(&it.config.user_file(), &hosts));
        receipt.text += &match kept {
            Ok(()) => format!(" Your config now allows {}.", hosts.join(", ")),
            Err(error) => format!(
                " That holds only for the present batches: {}. Add it to `sandbox.allow_hosts` yourself.",
                error.message
            ),
        };
    }
    Ok(receipt)
}

fn hosts_of(state: &State, request: &str) -> Option<Vec<String>> {
    match &state.request(request).ok()?.ask {
        Ask::Host(refused) => Some(refused.hosts.clone()),
        _ => None,
    }
}

pub async fn reject(
    client: &Client,
    by: By,
    request: String,
    words: Option<String>,
) -> Result<Receipt> {
    let engine = &client.engine;
    let context = context::read(client).await.ok();
    let name = request.clone();
    let thread = engine
        .read(move |state| thread_for_words(state, &name))
        .await;
    let name = request.clone();
    let goes_on = engine.read(move |state| going_on(state, &name)).await;
    let reply = engine
        .decide_in(context.as_ref(), Input::Reject(by, request, words.clone()))
        .await?;
    if let Some(task) = goes_on {
        let input = move |offer| Input::CarryOn(by, task, offer);
        context::decide_offering(engine, &context::read(client).await, input).await?;
        if by == By::Cli {
            client.rely_on_engine();
        }
    }

    if let Some(words) = words
        && let Some(context) = context
        && let Some(branch) = thread
    {
        thread::pass_on(client, context.held_to(&branch), by, words).await;
    }
    Ok(receipt(reply))
}

/// The request's task, if its worker goes on after a no.
fn going_on(state: &State, request: &str) -> Option<TaskKey> {
    let request = state.request(request).ok()?;
    let goes_on = match &request.ask {
        Ask::Host(refused) => !refused.by_checks && state.tasks.get(&request.task?)?.has_model(),
        ask => matches!(ask, Ask::MoreScope(_) | Ask::LatePermission),
    };
    request.task.filter(|_| goes_on)
}

/// The branch, if it is a card that the coordinator can answer with another.
fn thread_for_words(state: &State, request: &str) -> Option<String> {
    let Ask::Batch(batch) = &state.request(request).ok()?.ask else {
        return None;
    };
    let header = &state.batches.get(batch)?.header;
    matches!(header.source, Source::Coordinator | Source::File(_)).then(|| header.branch.clone())
}
