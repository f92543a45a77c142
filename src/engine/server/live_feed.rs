//! What watching clients see as it happens and the journal does not hold: panes, live files and the threads.
//!
//! The loop never waits for the files here.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, Weak};

use tokio::sync::watch;

use super::Outbox;
use crate::engine::lock;
use crate::link::frame::{Live, ReplyDelta, Update};
use crate::plan::id::TaskKey;
use crate::process::clock;
use crate::store::layout::Layout;
use crate::store::thread::{self, Entry, Voice};
use crate::{store, text};

pub struct LiveFeed {
    layout: Layout,
    /// Shared while text is stored and passed on. A client that attaches takes it alone, and so gets each byte once.
    storing: RwLock<()>,
    /// No I/O is done under it.
    current: Mutex<Current>,
    has_panes: watch::Sender<bool>,
}

#[derive(Default)]
struct Current {
    watchers: Vec<Watcher>,
    live: BTreeMap<TaskKey, Live>,
    /// By branch.
    replies: BTreeMap<String, Reply>,
}

/// A coordinator's reply so far.
#[derive(Default)]
struct Reply {
    plain: String,
    cleaner: text::Cleaner,
}

struct Watcher {
    outbox: Weak<Outbox>,
    shows_panes: bool,
}

/// The end of a log, which a client that attaches is shown again.
pub struct PastOutput {
    pub task: TaskKey,
    pub log: PathBuf,
    pub bytes: usize,
}

impl Current {
    fn update_panes(&self, change: impl Fn(&mut Update)) {
        let watchers = self.watchers.iter().filter(|watcher| watcher.shows_panes);
        for outbox in watchers.filter_map(|watcher| watcher.outbox.upgrade()) {
            outbox.update(&change);
        }
    }

    fn stream(&self, branch: &str, delta: &ReplyDelta) {
        let watchers = self.watchers.iter().filter(|watcher| watcher.shows_panes);
        for outbox in watchers.filter_map(|watcher| watcher.outbox.upgrade()) {
            if outbox.is_on(branch) {
                outbox.update(|pending| pending.streaming.merge(delta.clone()));
            }
        }
    }

    fn add(&mut self, watcher: Watcher) {
        self.watchers
            .retain(|other| !other.outbox.ptr_eq(&watcher.outbox));
        self.watchers.push(watcher);
    }
}

impl LiveFeed {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            storing: RwLock::default(),
            current: Mutex::default(),
            has_panes: watch::Sender::new(false),
        }
    }

    /// The client gets the thread's new entries, and nothing else.
    pub fn watch_thread(&self, outbox: &Arc<Outbox>, branch: &str) {
        outbox.set_branch(branch);
        lock(&self.current).add(Watcher {
            outbox: Arc::downgrade(outbox),
            shows_panes: false,
        });
    }

    /// A client that had another branch's thread gets this one's in its place.
    pub fn watch_panes(&self, outbox: &Arc<Outbox>, branch: &str, past: &[PastOutput]) {
        let _nothing_is_stored = self.storing.write().unwrap_or_else(PoisonError::into_inner);
        let mut update = Update {
            is_other_thread: outbox.branch().is_some(),
            thread: thread::read(&thread::file(&self.layout, branch)),
            ..Update::default()
        };
        for PastOutput { task, log, bytes } in past {
            if let Some(lines) = last_lines(log, *bytes) {
                update.output.insert(*task, lines);
            }
        }

        let mut current = lock(&self.current);
        update.live = current.live.clone();
        let reply = current.replies.get(branch);
        update.streaming = ReplyDelta::start_over(reply.map_or("", |reply| &reply.plain));
        outbox.set_branch(branch);
        outbox.update(|pending| pending.merge(update));
        current.add(Watcher {
            outbox: Arc::downgrade(outbox),
            shows_panes: true,
        });
        self.has_panes.send_replace(true);
    }

    pub fn shows_panes_to(&self, outbox: &Arc<Outbox>) -> bool {
        let outbox = Arc::downgrade(outbox);
        let watchers = &lock(&self.current).watchers;
        watchers
            .iter()
            .any(|watcher| watcher.shows_panes && watcher.outbox.ptr_eq(&outbox))
    }

    pub fn forget_those_who_left(&self) {
        let mut current = lock(&self.current);
        current
            .watchers
            .retain(|watcher| watcher.outbox.strong_count() > 0);
        let has_panes = current.watchers.iter().any(|watcher| watcher.shows_panes);
        self.has_panes
            .send_if_modified(|had| std::mem::replace(had, has_panes) != has_panes);
    }

    pub async fn until_panes_are_shown(&self) {
        let _ = self.has_panes.subscribe().wait_for(|has| *has).await;
    }

    pub fn change_live(&self, task: TaskKey, change: impl FnOnce(&mut Live)) {
        let mut current = lock(&self.current);
        let old = current.live.remove(&task).unwrap_or_default();
        let mut live = old.clone();
        change(&mut live);
        if live != old {
            current.update_panes(|pending| {
                pending.live.insert(task, live.clone());
            });
        }
        if live != Live::default() {
            current.live.insert(task, live);
        }
    }

    /// Where the task's worker is running.
    pub fn worktree(&self, task: TaskKey) -> Option<PathBuf> {
        lock(&self.current).live.get(&task)?.worktree.clone()
    }

    /// Adds a finished entry to a branch's thread.
    pub fn say(&self, branch: &str, voice: Voice, words: &str) {
        let entry = Entry {
            at: clock::now_ms(),
            voice,
            text: text::plain(words.trim_end()),
        };
        let _storing = self.begin_storing();
        if let Err(error) = thread::append(&self.layout, branch, &entry) {
            tracing::warn!("could not store the thread: {error}");
        }
        for outbox in lock(&self.current)
            .watchers
            .iter()
            .filter_map(|watcher| watcher.outbox.upgrade())
            .filter(|outbox| outbox.is_on(branch))
        {
            outbox.update(|pending| pending.thread.push(entry.clone()));
        }
    }

    pub fn stream_reply(&self, branch: &str, piece: &str) {
        let mut current = lock(&self.current);
        let reply = current.replies.entry(branch.into()).or_default();
        let plain = reply.cleaner.clean(piece);
        reply.plain.push_str(&plain);
        current.stream(branch, &ReplyDelta::append(plain));
    }

    /// Makes what has been streamed an entry of the thread. False if there was nothing.
    pub fn finish_reply(&self, branch: &str) -> bool {
        let reply = {
            let mut current = lock(&self.current);
            current.stream(branch, &ReplyDelta::start_over(""));
            current.replies.remove(branch).unwrap_or_default().plain
        };
        if reply.trim().is_empty() {
            return false;
        }
        self.say(branch, Voice::Coordinator, &reply);
        true
    }

    pub(super) fn show_output(&self, task: TaskKey, text: &str) {
        lock(&self.current).update_panes(|pending| pending.print(task, text));
    }

    pub(super) fn begin_storing(&self) -> RwLockReadGuard<'_, ()> {
        self.storing.read().unwrap_or_else(PoisonError::into_inner)
    }
}

fn last_lines(path: &Path, most: usize) -> Option<String> {
    let (bytes, is_whole) = store::tail(path, most).ok()?;
    let start = match bytes.iter().position(|byte| *byte == b'\n') {
        Some(end_of_cut_line) if !is_whole => end_of_cut_line + 1,
        _ => 0,
    };
    Some(String::from_utf8_lossy(&bytes[start..]).into_owned())
}
