//! Keeps a pane's changed files current while someone is looking, and flags a stray write as it happens.
//!
//! Only folders that hold tracked or changed files are watched, since build output can have more than the system allows.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use tokio::sync::Notify;

use super::RunningJob;
use crate::engine::Engine;
use crate::engine::broadcaster::Pane;
use crate::git::Repo;
use crate::land::Worktree;
use crate::plan::gate::Gate;
use crate::plan::id::{Oid, TaskKey};
use crate::text;

/// Writes come in bursts.
const SETTLE: Duration = Duration::from_millis(100);
/// Catches a write in a new folder that was empty at the last look, or where the system allows no more watches.
const SWEEP: Duration = Duration::from_secs(5);
const MOST_FOLDERS: usize = 4_000;
const MOST_FILES: usize = 200;

pub struct Watcher {
    engine: Arc<Engine>,
    repo: Repo,
    pane: Arc<Pane>,
    task: TaskKey,
    gate: Gate,
    root: PathBuf,
    base: Oid,
}

impl RunningJob {
    pub(super) fn watcher(&self, worktree: &Worktree) -> Watcher {
        Watcher {
            engine: self.engine.clone(),
            repo: self.site.repo.clone(),
            pane: self.pane.clone(),
            task: self.order.task.key,
            gate: self.order.gate.clone(),
            root: worktree.launcher.cwd.clone(),
            base: worktree.base.clone(),
        }
    }
}

impl Watcher {
    pub async fn run(self) {
        let mut has_panes = self.engine.broadcaster.has_panes.subscribe();
        let _ = has_panes.wait_for(|has| *has).await;
        tokio::time::sleep(SETTLE).await;
        let written = Arc::new(Notify::new());
        let signal = written.clone();
        let settings = notify::Config::default().with_event_kinds(EventKindMask::CORE);
        let mut watcher = RecommendedWatcher::new(
            move |_: notify::Result<notify::Event>| signal.notify_one(),
            settings,
        )
        .ok();
        let (mut watched, mut flagged) = (BTreeSet::new(), BTreeSet::new());
        let mut watch = |files: Vec<String>| {
            let folders = files
                .iter()
                .flat_map(|file| Path::new(file).ancestors().skip(1));
            for folder in std::iter::once(Path::new("")).chain(folders) {
                if let Some(watcher) = watcher
                    .as_mut()
                    .filter(|_| watched.len() < MOST_FOLDERS && !watched.contains(folder))
                    && watcher
                        .watch(&self.root.join(folder), RecursiveMode::NonRecursive)
                        .is_ok()
                {
                    watched.insert(folder.to_owned());
                }
            }
        };
        let tracked = self.repo.files(&self.base).await.unwrap_or_default();
        tokio::task::block_in_place(|| watch(tracked));
        loop {
            let began = Instant::now();
            if let Ok(changes) = self.repo.live_changes(&self.root, &self.base).await {
                let mut files: Vec<_> = changes
                    .iter()
                    .map(|change| {
                        (
                            text::visible(&change.path),
                            self.gate.judge(change).is_some(),
                        )
                    })
                    .collect();
                files.sort_by_key(|(_, stray)| !stray);
                files.truncate(MOST_FILES);
                let new: Vec<_> = files
                    .iter()
                    .filter(|(path, stray)| *stray && flagged.insert(path.clone()))
                    .map(|(path, _)| path)
                    .collect();
                if !new.is_empty() {
                    self.pane.line(
                        "!",
                        &format!("outside its scope: {}", text::some_of(new, 5)),
                    );
                }
                self.engine
                    .broadcaster
                    .live(self.task, |live| live.files = files);
                watch(changes.into_iter().map(|change| change.path).collect());
            }
            // A large tree is looked at less often, so that looking never takes much of the machine.
            let rest = SETTLE.max(began.elapsed() * 4);
            let _ = tokio::time::timeout(SWEEP, written.notified()).await;
            tokio::time::sleep(rest).await;
            let _ = has_panes.wait_for(|has| *has).await;
        }
    }
}
