//! A client starts to watch, or goes to another branch's thread. Its first update has the whole plan, and with panes,
//! the past of each and the thread's.

use std::sync::Arc;

use super::context;
use crate::engine::lock;
use crate::engine::server::{Client, Interest, PastOutput};
use crate::engine::state_loop::Message;
use crate::error::Result;
use crate::link::frame::{PANE_BYTES, Receipt};
use crate::plan::state::State;
use crate::plan::task::Task;
use crate::store::home::Home;

/// This many of the newest resting tasks get this much of their output again.
const RESTING_PANES: usize = 200;
const RESTING_PANE_BYTES: usize = 8 * 1024;

pub async fn watch(client: &Client, panes: bool) -> Result<Receipt> {
    let config = client.config().unwrap_or_default();
    *lock(&client.outbox.day_limit) = config.settings.budget.day;
    show(client, target_of(client).await?, panes).await;
    Ok(Receipt::default())
}

pub async fn switch_thread(client: &Client, branch: &str) -> Result<Receipt> {
    let repo = context::repo(client).await?;
    let (branch, base) = repo.target(Some(branch)).await?;
    let text = match repo.tip(&branch).await? {
        Some(_) => String::new(),
        None => format!(
            "{branch} will be made from {} when its first task lands.",
            base.short()
        ),
    };
    *lock(&client.chosen_branch) = Some(branch);
    follow_target(client).await?;
    Ok(super::said(text))
}

/// A watcher whose checkout has gone to another branch goes with it, so that it sees what its next command does.
pub async fn follow_target(client: &Client) -> Result<()> {
    if client.outbox.branch().is_none() {
        return Ok(());
    }
    let branch = target_of(client).await?;
    if !client.outbox.is_on(&branch) {
        let panes = client.engine.feed.shows_panes_to(&client.outbox);
        show(client, branch, panes).await;
    }
    Ok(())
}

/// A broken config keeps nobody from watching.
pub async fn target_of(client: &Client) -> Result<String> {
    let named = match client.config() {
        Ok(config) => config.target,
        Err(_) => client.outbox.branch().or(client.hello.flags.branch.clone()),
    };
    let repo = client.hello.repo().hurried_by(&client.engine.stopping);
    Ok(repo.target_name(named.as_deref()).await)
}

async fn show(client: &Client, branch: String, panes: bool) {
    let (engine, outbox) = (&client.engine, &client.outbox);
    let _as_one_update = outbox.hold().await;
    let interest = Interest {
        branch: branch.clone(),
        is_narrow: panes,
    };
    engine
        .deliver(Message::Watch(Arc::downgrade(outbox), interest))
        .await;
    if !panes {
        return engine.feed.watch_thread(outbox, &branch);
    }
    // It gets the output of every branch, so it has that already if it has only switched.
    let mut past = Vec::new();
    if !engine.feed.shows_panes_to(outbox) {
        let home = engine.home.clone();
        past = engine.read(move |state| past_output(state, &home)).await;
    }
    engine.feed.watch_panes(outbox, &branch, &past);
}

fn past_output(state: &State, home: &Home) -> Vec<PastOutput> {
    let past = |task: &Task, bytes| PastOutput {
        task: task.key,
        log: home.attempt_log(task, task.attempts.len()),
        bytes,
    };
    let (running, resting): (Vec<_>, Vec<_>) = state
        .plan()
        .into_iter()
        .rev()
        .partition(|task| task.phase.is_running());
    let resting = resting
        .into_iter()
        .filter(|task| !task.attempts.is_empty())
        .take(RESTING_PANES);
    let running = running.into_iter().map(|task| past(task, PANE_BYTES));
    running
        .chain(resting.map(|task| past(task, RESTING_PANE_BYTES)))
        .collect()
}
