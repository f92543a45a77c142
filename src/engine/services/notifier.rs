//! Tells the user's `notify` command when something needs a person, fails or settles.
//!
//! A process of its own runs the command, one at a time. What happens meanwhile is gathered into one notice for each
//! occasion and batch, so a slow command neither holds the engine up nor falls behind.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};

use crate::context::BatchContext;
use crate::engine::EngineHandle;
use crate::engine::state_loop::Message;
use crate::error::{Context, Error, Result};
use crate::link::notice::{self, Notice, Occasion};
use crate::link::wire;
use crate::plan::batch::{Ask, Request};
use crate::plan::decide::{Input, Topic};
use crate::plan::event::Event;
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::state::State;
use crate::plan::task::Phase;
use crate::plan::view::Status;
use crate::process::start_detached;
use crate::text;

const SENTENCE_BYTES: usize = 240;
const MOST_SENTENCES: usize = 3;
/// An engine that is ending gives a delivery this long to take its turn, so that the last one comes after it.
const TIME_TO_BEGIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Notifier {
    /// Each is told only if it still holds when the next delivery begins.
    requests: BTreeSet<String>,
    stopped_tasks: BTreeSet<TaskKey>,
    failed_pushes: BTreeSet<String>,
    /// Those in which a task has come to rest since the last look.
    maybe_settled: BTreeSet<BatchId>,
    settled: BTreeSet<BatchId>,
    /// Pushes whose failure has been told, and which are tried again and again.
    told_pushes: BTreeSet<String>,
    /// That of the coordinator's last turn.
    thread: Option<BatchContext>,
    is_delivering: bool,
}

/// The sentences for each batch and occasion. The coordinator's own requests have no batch.
type News = BTreeMap<(Occasion, Option<BatchId>), Vec<String>>;

impl Notifier {
    pub fn is_busy(&self) -> bool {
        self.is_delivering
    }

    pub fn delivered(&mut self) {
        self.is_delivering = false;
    }

    pub fn on_event(&mut self, event: &Event, state: &State) {
        match event {
            Event::Asked { request } => _ = self.requests.insert(request.id.clone()),
            Event::Moved { task, phase } => {
                let task = state.tasks.get(task);
                let Some(task) = task.filter(|task| task.approved) else {
                    return;
                };
                if matches!(phase, Phase::Failed { .. } | Phase::Obstructed { .. }) {
                    self.stopped_tasks.insert(task.key);
                }
                if is_at_rest(phase) && state.batch_of(task).is_live() {
                    self.maybe_settled.insert(task.batch);
                }
            }
            Event::Pushed { branch, error, .. } => {
                if error.is_none() {
                    self.told_pushes.remove(branch);
                } else if self.told_pushes.insert(branch.clone()) {
                    self.failed_pushes.insert(branch.clone());
                }
            }
            _ => {}
        }
    }

    pub fn on_turn(&mut self, context: &BatchContext) {
        self.thread = Some(context.clone());
    }

    pub fn start_what_is_due(
        &mut self,
        state: &State,
        contexts: &BTreeMap<BatchId, BatchContext>,
        engine: &EngineHandle,
    ) {
        for batch in std::mem::take(&mut self.maybe_settled) {
            let mut open = state.open_tasks().filter(|task| task.batch == batch);
            if open.all(|task| is_at_rest(&task.phase)) {
                self.settled.insert(batch);
            }
        }
        if self.is_delivering {
            return;
        }

        let mut notices = Vec::new();
        for ((occasion, batch), sentences) in self.take_news(state) {
            let context = batch.map_or(self.thread.as_ref(), |batch| contexts.get(&batch));
            let batch = batch.and_then(|batch| state.batches.get(&batch));
            let branch = batch.map_or("", |batch| &batch.header.branch);
            notices.extend(context.and_then(|it| notice(it, occasion, branch, &sentences)));
        }
        if !notices.is_empty() {
            self.is_delivering = true;
            engine.start(deliver(engine.clone(), notices), |_| Message::Notified);
        }
    }

    fn take_news(&mut self, state: &State) -> News {
        let mut news = News::new();
        let mut add =
            |occasion, batch, words| news.entry((occasion, batch)).or_default().push(words);

        let asked = std::mem::take(&mut self.requests);
        if !asked.is_empty() {
            for request in state.requests.iter().filter(|it| asked.contains(&it.id)) {
                let batch = state.request_view(request).batch;
                add(Occasion::NeedsYou, batch, what_is_asked(state, request));
            }
        }
        let stopped = std::mem::take(&mut self.stopped_tasks);
        for task in stopped.iter().filter_map(|key| state.tasks.get(key)) {
            let (occasion, how, reason) = match &task.phase {
                Phase::Failed { reason, .. } => (Occasion::Failed, "failed", reason),
                Phase::Obstructed { reason } => (Occasion::NeedsYou, "can't land", reason),
                _ => continue,
            };
            let words = format!("{} {how}: {reason}", task.id());
            add(occasion, Some(task.batch), words);
        }
        for branch in std::mem::take(&mut self.failed_pushes) {
            if let Some(push) = state.pushes.get(&branch)
                && let Some(error) = &push.error
            {
                let words = format!("The push failed: {error}");
                add(Occasion::Failed, Some(push.batch), words);
            }
        }
        for batch in std::mem::take(&mut self.settled) {
            if let Some(words) = how_it_ended(state, batch) {
                add(Occasion::Settled, Some(batch), words);
            }
        }
        news
    }
}

/// It will not move unless someone asks.
fn is_at_rest(phase: &Phase) -> bool {
    phase.is_settled() || matches!(phase, Phase::Blocked { .. })
}

fn what_is_asked(state: &State, request: &Request) -> String {
    let task = request.task.and_then(|key| state.tasks.get(&key));
    match (&request.ask, task) {
        (Ask::Batch(batch), _) => {
            let batch = &state.batches[batch];
            let tasks = text::count(batch.tasks.len(), "task");
            match &batch.header.goal {
                Some(goal) => format!("A batch of {tasks} waits for approval: {goal}"),
                None => format!("A batch of {tasks} waits for approval."),
            }
        }
        (_, Some(task)) => format!("{} needs you: {}", task.id(), request.text),
        (_, None) => request.text.clone(),
    }
}

/// "Finished: 3 landed, 1 failed. Cost: $0.42."
fn how_it_ended(state: &State, batch: BatchId) -> Option<String> {
    let batch = state.batches.get(&batch)?;
    let mut counts: Vec<(Status, usize)> = Vec::new();
    for task in batch.tasks.iter().filter_map(|key| state.tasks.get(key)) {
        let (status, _) = state.status(task);
        match counts.iter_mut().find(|(known, _)| *known == status) {
            Some((_, count)) => *count += 1,
            None => counts.push((status, 1)),
        }
    }
    let counted = |(status, count): &(Status, usize)| format!("{count} {}", status.name());
    let counts = Vec::from_iter(counts.iter().map(counted)).join(", ");
    let mut words = format!("Finished: {}.", counts.replace('_', " "));
    if batch.usage != Default::default() {
        words += &format!(" Cost: {}.", batch.usage.cost_text());
    }
    Some(words)
}

/// `None` if the user has no command.
fn notice(
    context: &BatchContext,
    occasion: Occasion,
    branch: &str,
    sentences: &[String],
) -> Option<Notice> {
    let command = context.config.notify.clone()?;
    let project = context.repo.checkout.file_name().unwrap_or_default();
    // What starts a message can't pass for an option, or for a file's name after curl's `@`.
    let project = project.to_string_lossy();
    let mut message = text::one_line(project.trim_start_matches(|c: char| !c.is_alphanumeric()));
    if !branch.is_empty() {
        message += &format!(" ({branch})");
    }
    message.push(':');
    for sentence in sentences.iter().take(MOST_SENTENCES) {
        let sentence = text::one_line(&context.secrets.redact(sentence));
        message += &format!(" {}", text::clip(&sentence, SENTENCE_BYTES));
    }
    if sentences.len() > MOST_SENTENCES {
        message += &format!(" And {} more.", sentences.len() - MOST_SENTENCES);
    }
    Some(Notice {
        command,
        occasion,
        message,
        branch: branch.into(),
        checkout: context.repo.checkout.clone(),
        env: context.env.clone(),
    })
}

async fn deliver(engine: EngineHandle, notices: Vec<Notice>) {
    let warning = match run_process(&engine, &notices).await {
        Ok(Outcome::LeftRunning) => return,
        Ok(Outcome::Delivered) => None,
        Err(error) => Some(format!("The `notify` command failed: {}", error.message)),
    };
    engine.report(Input::Warning(Topic::Notify, warning));
}

enum Outcome {
    Delivered,
    LeftRunning,
}

async fn run_process(engine: &EngineHandle, notices: &[Notice]) -> Result<Outcome> {
    let mut child = start_detached(notice::ARGUMENT, Path::new("/"), &wire::encode(&notices)?)?;
    let stdout = child.stdout.take();
    let _ = child.wait().await;
    let mut lines = BufReader::new(stdout.ok_or_else(|| Error::new("it has no pipe"))?).lines();
    let mut patience = TIME_TO_BEGIN;
    loop {
        let engine_ends = async {
            engine.stopping.cancelled().await;
            tokio::time::sleep(patience).await;
        };
        let line = tokio::select! {
            line = lines.next_line() => line.context("hear from it")?,
            () = engine_ends => return Ok(Outcome::LeftRunning),
        };
        match line {
            None => return Ok(Outcome::Delivered),
            Some(line) if line.is_empty() => patience = Duration::ZERO,
            Some(failure) => return Err(Error::new(failure)),
        }
    }
}
