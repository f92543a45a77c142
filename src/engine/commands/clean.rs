//! What a person gives up: `discard` and `clean`.

use super::task::{command_task, key_of};
use super::{context, said};
use crate::engine::jobs;
use crate::engine::server::Client;
use crate::error::Result;
use crate::link::frame::Receipt;
use crate::plan::batch::By;
use crate::plan::decide::{Input, TaskCommand};
use crate::plan::id::TaskKey;
use crate::plan::state::State;
use crate::plan::task::Phase;
use crate::{text, workspace};

pub async fn discard(client: &Client, by: By, name: String) -> Result<Receipt> {
    discard_work(client, by, key_of(&client.engine, name).await?).await
}

async fn discard_work(client: &Client, by: By, key: TaskKey) -> Result<Receipt> {
    let engine = &client.engine;
    let repo = context::repo(client).await?;
    let context = context::read(client).await;
    let task = engine.read(move |state| state.task(key).cloned()).await?;
    // A worker saves as it ends, so it must have ended before there is nothing left.
    if task.phase == Phase::Working || engine.has_job(key).await {
        command_task(engine, &context, by, key, TaskCommand::Cancel).await?;
    }
    let receipt = command_task(engine, &context, by, key, TaskCommand::Discard).await?;
    engine.forget(&repo, &[task.slug()]).await?;
    Ok(receipt)
}

pub async fn clean(client: &Client, by: By, drops_unlanded: bool) -> Result<Receipt> {
    let unlanded = client.engine.read(unlanded_work).await;
    if drops_unlanded {
        for (task, _) in &unlanded {
            discard_work(client, by, *task).await?;
        }
    }

    client.engine.decide(Input::ForgetLoneChecks).await?;
    let repo = context::repo(client).await?;
    let mut dropped = Vec::new();
    if drops_unlanded {
        dropped = workspace::drop_rescued(&repo).await?;
    }
    let orphans = jobs::rescue_orphans(&client.engine, &repo).await?;

    let (worktrees, bytes) = client.engine.pool.clean().await?;
    let mut text = format!(
        "Removed {} ({:.1} MB).",
        text::count(worktrees, "idle worktree"),
        bytes as f64 / 1e6
    );
    let (copies, changed) = client.engine.pool.remove_copies(&repo).await;
    if copies > 0 {
        let noun = if copies == 1 { "copy" } else { "copies" };
        text += &format!(" Removed {copies} {noun} that `fanout path` made.");
    }
    if !changed.is_empty() {
        let paths = text::some_of(changed.iter().map(|path| path.to_string_lossy()), 5);
        text += &format!(" Kept {paths}, which you have changed.");
    }
    if !unlanded.is_empty() {
        let ids = text::some_of(unlanded.iter().map(|(_, name)| name), 10);
        text += &if drops_unlanded {
            format!(" Dropped the unlanded work of {ids}.")
        } else {
            format!(" Kept the unlanded work of {ids}; --unlanded drops it.")
        };
    }
    if !dropped.is_empty() {
        text += &format!(" Dropped {}.", text::some_of(dropped, 10));
    }

    let marks = client.engine.pool.marks();
    let unsaved = client.engine.read(move |state| ids_of(state, &marks)).await;
    if !unsaved.is_empty() {
        let ids = text::some_of(unsaved, 10);
        text += &format!(" Kept the worktree of {ids}, whose work is not saved yet.");
    }
    if let Some(orphans) = orphans {
        text += &format!("\n{orphans}");
    }
    Ok(said(text))
}

fn ids_of(state: &State, slugs: &[String]) -> Vec<String> {
    let tasks = state.tasks.values();
    let marked = tasks.filter(|task| slugs.contains(&task.slug()));
    marked.map(|task| task.id().to_owned()).collect()
}

/// The tasks that have ended with work that did not land, each with how it is named.
fn unlanded_work(state: &State) -> Vec<(TaskKey, String)> {
    let mut unlanded = Vec::new();
    for task in state.tasks.values() {
        // A task that took its place may have no ref of its own yet.
        let mut successors = state.successors(task).into_iter();
        let is_in_use = successors.any(|next| !next.phase.is_settled());
        if task.work.is_some() && task.phase.is_settled() && !task.phase.is_success() && !is_in_use
        {
            let is_newest = state
                .find(task.id())
                .is_ok_and(|newest| newest.key == task.key);
            let earlier = if is_newest { "" } else { "an earlier " };
            unlanded.push((task.key, format!("{earlier}{}", task.id())));
        }
    }
    unlanded
}
