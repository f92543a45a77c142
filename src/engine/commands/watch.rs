//! A client starts to watch. Its first update has the whole plan, and with panes, the past of each and the thread's.

use std::sync::Arc;

use crate::engine::lock;
use crate::engine::server::{Client, PastOutput};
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
    let engine = &client.engine;
    let config = client.hello.config().unwrap_or_default();
    *lock(&client.outbox.day_limit) = config.settings.budget.day;

    let _as_one_update = client.outbox.hold().await;
    engine
        .deliver(Message::Watch(Arc::downgrade(&client.outbox)))
        .await;
    if panes {
        let home = engine.home.clone();
        let past = engine.read(move |state| past_output(state, &home)).await;
        engine.feed.watch_panes(&client.outbox, &past);
    } else {
        engine.feed.watch_thread(&client.outbox);
    }
    Ok(Receipt::default())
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
