//! Keeps a pane's changed files current while someone is looking, and flags a stray write as it happens.
//!
//! Only folders that hold tracked or changed files are watched, since build output can have more than the system allows.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

use super::RunningJob;
use crate::plan::gate::Change;
use crate::plan::id::Oid;
use crate::process::own_thread::step;
use crate::text;

/// Writes come in bursts.
const SETTLE: Duration = Duration::from_millis(100);
/// Catches a write in a new folder that was empty at the last look, or where the system allows no more watches.
const SWEEP: Duration = Duration::from_secs(5);
const MOST_FOLDERS: usize = 4_000;
const MOST_FILES: usize = 200;

/// Follows the job's worktree for as long as its worker runs. It ends by being dropped.
pub(super) async fn show(job: &RunningJob, base: &Oid) -> Infallible {
    let mut in_use = job.executor.worktree_in_use();
    loop {
        let root = in_use.borrow_and_update().clone();
        if let Some(root) = &root {
            job.show_live(|live| live.worktree = Some(root.clone()));
        }
        match root {
            Some(root) if !job.task().is_explore() => tokio::select! {
                biased;
                _ = in_use.changed() => {}
                never = follow_once_shown(job, &root, base) => match never {},
            },
            _ => {
                let _ = in_use.changed().await;
            }
        }
    }
}

async fn follow_once_shown(job: &RunningJob, root: &Path, base: &Oid) -> Infallible {
    job.engine.feed.until_panes_are_shown().await;
    tokio::time::sleep(SETTLE).await;
    step(|| follow(job, root, base)).await
}

async fn follow(job: &RunningJob, root: &Path, base: &Oid) -> Infallible {
    let repo = &job.context.repo;
    let mut folders = WatchedFolders::new(root);
    for file in repo.files(base).await.unwrap_or_default() {
        folders.watch_above(&file);
    }

    let mut flagged = BTreeSet::new();
    loop {
        let began = Instant::now();
        if let Ok(changes) = repo.live_changes(root, base).await {
            show_changes(job, &changes, &mut flagged);
            for change in &changes {
                folders.watch_above(&change.path);
            }
        }
        // A large tree is looked at less often, so that looking never takes much of the machine.
        let rest = SETTLE.max(began.elapsed() * 4);
        let _ = tokio::time::timeout(SWEEP, folders.written.notified()).await;
        tokio::time::sleep(rest).await;
        job.engine.feed.until_panes_are_shown().await;
    }
}

/// `flagged` are the strays that the pane has named already.
pub(super) fn show_changes(job: &RunningJob, changes: &[Change], flagged: &mut BTreeSet<String>) {
    let mut files = Vec::new();
    for change in changes {
        let is_stray = job.input.gate.judge(change).is_some();
        files.push((text::visible(&change.path), is_stray));
    }
    files.sort_by_key(|(_, is_stray)| !is_stray);
    files.truncate(MOST_FILES);

    let mut new = Vec::new();
    for (path, is_stray) in &files {
        if *is_stray && flagged.insert(path.clone()) {
            new.push(path);
        }
    }
    if !new.is_empty() {
        let paths = text::some_of(new, 5);
        job.pane.line("!", &format!("outside its scope: {paths}"));
    }
    job.show_live(|live| live.files = files);
}

struct WatchedFolders<'a> {
    root: &'a Path,
    /// `None` if the system has none to give.
    watcher: Option<RecommendedWatcher>,
    watched: BTreeSet<PathBuf>,
    written: Arc<Notify>,
}

impl<'a> WatchedFolders<'a> {
    fn new(root: &'a Path) -> Self {
        let written = Arc::new(Notify::new());
        let signal = written.clone();
        let on_event = move |_: notify::Result<notify::Event>| signal.notify_one();
        let settings = notify::Config::default().with_event_kinds(EventKindMask::CORE);
        let mut folders = Self {
            root,
            watcher: RecommendedWatcher::new(on_event, settings).ok(),
            watched: BTreeSet::new(),
            written,
        };
        folders.watch(Path::new(""));
        folders
    }

    fn watch_above(&mut self, file: &str) {
        for folder in Path::new(file).ancestors().skip(1) {
            self.watch(folder);
        }
    }

    fn watch(&mut self, folder: &Path) {
        if self.watched.len() >= MOST_FOLDERS || self.watched.contains(folder) {
            return;
        }
        if let Some(watcher) = &mut self.watcher
            && watcher
                .watch(&self.root.join(folder), RecursiveMode::NonRecursive)
                .is_ok()
        {
            self.watched.insert(folder.to_owned());
        }
    }
}
