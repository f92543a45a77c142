//! What watching clients are told. Output is broadcast and written to the attempt's log, and never held in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::watch;

use super::server::{Client, Outbox};
use super::{Core, Engine, lock};
use crate::link::frame::{Live, PANE_BYTES, Receipt, ReplyDelta, Summary, Update};
use crate::plan::event::Event;
use crate::plan::id::TaskKey;
use crate::plan::task::Task;
use crate::process::LOG_BYTES;
use crate::store::{self, thread};
use crate::text;

/// On attaching, this many of the newest resting tasks get this much of their output again.
const RESTING_PANES: usize = 200;
const RESTING_PANE_BYTES: usize = 8 * 1024;

/// Which views have changed since watchers were last told.
#[derive(Default)]
pub struct ChangedViews {
    tasks: BTreeSet<TaskKey>,
    all: bool,
}

impl ChangedViews {
    pub fn on_event(&mut self, event: &Event) {
        self.tasks.extend(event.task());
        self.all |= matches!(
            event,
            Event::Restarted
                | Event::Paused { .. }
                | Event::Supplied { .. }
                | Event::Approved { .. }
                | Event::Declined { .. }
                | Event::Cleared { .. }
                | Event::Replaced { .. }
        );
    }
}

#[derive(Default)]
pub struct Broadcaster {
    board: Mutex<Board>,
    /// Whether anyone has asked for panes.
    pub has_panes: watch::Sender<bool>,
}

#[derive(Default)]
struct Board {
    /// Each with whether it shows panes.
    watchers: Vec<(Weak<Outbox>, bool)>,
    summary: Summary,
    listed: BTreeSet<TaskKey>,
    live: BTreeMap<TaskKey, Live>,
    streaming: String,
    cleaner: text::Cleaner,
}

impl Board {
    fn each(&self, panes_only: bool, change: impl Fn(&mut Update)) {
        let watchers = self
            .watchers
            .iter()
            .filter(|(_, panes)| *panes || !panes_only);
        watchers
            .filter_map(|(outbox, _)| outbox.upgrade())
            .for_each(|outbox| outbox.update(&change));
    }
}

fn summary(core: &Core) -> Summary {
    let state = &core.state;
    Summary {
        requests: state
            .requests
            .iter()
            .map(|request| state.request_view(request))
            .collect(),
        meter: state.meter(core.day_limit),
        paused: state.paused,
        idle: state.is_idle()
            && core
                .running
                .values()
                .all(|running| running.is_waiting(state)),
        publishing: core.is_publishing(),
        thinking: core.thread.is_busy(),
        queued: core.thread.queued(),
        context: core.thread.context,
        warnings: state.warnings(),
    }
}

impl Broadcaster {
    pub fn broadcast(&self, core: &mut Core) {
        let ChangedViews { mut tasks, all } = std::mem::take(&mut core.news);
        let mut board = lock(&self.board);
        board
            .watchers
            .retain(|(outbox, _)| outbox.strong_count() > 0);
        let has_panes = board.watchers.iter().any(|(_, panes)| *panes);
        self.has_panes
            .send_if_modified(|had| std::mem::replace(had, has_panes) != has_panes);
        if board.watchers.is_empty() {
            return;
        }
        let (state, summary, mut update) = (&core.state, summary(core), Update::default());
        let requests_changed = summary.requests != board.summary.requests;
        if requests_changed {
            tasks.extend(
                board
                    .summary
                    .requests
                    .iter()
                    .filter_map(|request| request.key),
            );
        }
        let cards = |summary: &Summary| {
            summary
                .requests
                .iter()
                .filter(|it| it.key.is_none())
                .map(|it| it.id.clone())
                .collect::<Vec<_>>()
        };
        let all = all || requests_changed && cards(&summary) != cards(&board.summary);
        if all || !tasks.is_subset(&board.listed) {
            let order: Vec<_> = state.plan().iter().map(|task| task.key).collect();
            let listed: BTreeSet<_> = order.iter().copied().collect();
            tasks.extend(
                listed
                    .iter()
                    .filter(|key| all || !board.listed.contains(key)),
            );
            (board.listed, update.order) = (listed, Some(order));
        }
        update.tasks = tasks
            .into_iter()
            .filter_map(|key| Some((key, state.view(state.tasks.get(&key)?))))
            .collect();
        if summary != board.summary {
            (board.summary, update.summary) = (summary.clone(), Some(summary));
        }
        if !update.is_empty() {
            board.each(false, |pending| pending.merge(update.clone()));
        }
    }

    pub fn live(&self, task: TaskKey, change: impl FnOnce(&mut Live)) {
        let mut board = lock(&self.board);
        let old = board.live.remove(&task).unwrap_or_default();
        let mut live = old.clone();
        change(&mut live);
        if live != old {
            board.each(true, |pending| {
                drop(pending.live.insert(task, live.clone()))
            });
        }
        if live != Live::default() {
            board.live.insert(task, live);
        }
    }

    pub fn worktree(&self, task: TaskKey) -> Option<std::path::PathBuf> {
        lock(&self.board).live.get(&task)?.worktree.clone()
    }

    /// Adds a finished entry to the thread.
    pub fn say(&self, file: &Path, entry: thread::Entry) {
        let board = lock(&self.board);
        if let Err(error) = thread::append(file, &entry) {
            tracing::warn!("could not store the thread: {error}");
        }
        board.each(false, |pending| pending.thread.push(entry.clone()));
    }

    pub fn stream(&self, text: &str) {
        let mut board = lock(&self.board);
        board.streaming.push_str(text);
        let delta = ReplyDelta::append(board.cleaner.clean(text));
        board.each(true, |pending| pending.streaming.merge(delta.clone()));
    }

    /// Ends the reply that is being streamed, and gives its text.
    pub fn end_stream(&self) -> String {
        let mut board = lock(&self.board);
        board.cleaner = text::Cleaner::default();
        board.each(true, |pending| {
            pending.streaming = ReplyDelta::start_over("")
        });
        std::mem::take(&mut board.streaming)
    }
}

/// One task's pane, for the length of a job.
pub struct Pane {
    engine: Arc<Engine>,
    task: TaskKey,
    /// The log and its size, and whether the last line is unfinished.
    page: Mutex<(Option<File>, u64, bool)>,
}

impl Pane {
    pub fn new(engine: &Arc<Engine>, task: TaskKey, log: Option<&Path>) -> Arc<Self> {
        let log = log.and_then(|path| File::options().create(true).append(true).open(path).ok());
        Arc::new(Self {
            engine: engine.clone(),
            task,
            page: Mutex::new((log, 0, false)),
        })
    }

    pub fn print(&self, text: &str) {
        // The log is written under the board's lock, so that a client that attaches gets each byte once.
        let board = lock(&self.engine.broadcaster.board);
        let (log, size, mid_line) = &mut *lock(&self.page);
        (*size, *mid_line) = (
            *size + text.len() as u64,
            if text.is_empty() {
                *mid_line
            } else {
                !text.ends_with('\n')
            },
        );
        log.take_if(|log| *size > LOG_BYTES || log.write_all(text.as_bytes()).is_err());
        board.each(true, |pending| pending.print(self.task, text));
    }

    /// Keeps what comes next, from this job or another, off an unfinished line.
    pub fn end_line(&self) {
        let unfinished = lock(&self.page).2;
        if unfinished {
            self.print("\n");
        }
    }

    /// A dim line of its own, for a tool call or a word from fanout.
    pub fn line(&self, mark: &str, text: &str) {
        self.end_line();
        self.print(&format!(
            "\x1b[0;2m{mark} {}\x1b[0m\n",
            text::one_line(text)
        ));
    }
}

impl Engine {
    pub(super) fn watch(self: &Arc<Self>, client: &Client, panes: bool) -> Receipt {
        self.change(|core| {
            let (state, mut board) = (&core.state, lock(&self.broadcaster.board));
            let plan = state.plan();
            let mut update = Update {
                summary: Some(summary(core)),
                order: Some(plan.iter().map(|task| task.key).collect()),
                tasks: plan
                    .iter()
                    .map(|task| (task.key, state.view(task)))
                    .collect(),
                ..Update::default()
            };
            if panes {
                let (running, resting): (Vec<&Task>, _) =
                    plan.iter().rev().partition(|task| task.phase.is_running());
                let resting = resting.into_iter().filter(|task| !task.attempts.is_empty());
                let resting = resting
                    .take(RESTING_PANES)
                    .map(|task| (task, RESTING_PANE_BYTES));
                for (task, bytes) in running
                    .into_iter()
                    .map(|task| (task, PANE_BYTES))
                    .chain(resting)
                {
                    let log = self.home.attempt_log(task, task.attempts.len());
                    update
                        .output
                        .extend(last_lines(&log, bytes).map(|text| (task.key, text)));
                }
                (update.live, update.thread) =
                    (board.live.clone(), thread::read(&self.layout.thread()));
                update.streaming = ReplyDelta::start_over(text::plain(&board.streaming));
            }
            if board.watchers.is_empty() {
                (board.summary, board.listed) =
                    (summary(core), update.tasks.keys().copied().collect());
            }
            board
                .watchers
                .retain(|(outbox, _)| outbox.as_ptr() != Arc::as_ptr(&client.outbox));
            board.watchers.push((Arc::downgrade(&client.outbox), panes));
            client.outbox.update(|pending| pending.merge(update));
        });
        Receipt::default()
    }
}

fn last_lines(path: &Path, most: usize) -> Option<String> {
    let (bytes, whole) = store::tail(path, most).ok()?;
    let first_whole_line = bytes
        .iter()
        .position(|byte| *byte == b'\n')
        .filter(|_| !whole)
        .map_or(0, |at| at + 1);
    Some(String::from_utf8_lossy(&bytes[first_whole_line..]).into_owned())
}
