//! Wakes a reader when the journal grows, with no polling.

use std::path::PathBuf;
use std::sync::Arc;

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

use crate::error::{Context, Result};
use crate::store::layout::Layout;

pub struct Changes {
    watcher: RecommendedWatcher,
    changed: Arc<Notify>,
    journal: PathBuf,
    watched: Option<PathBuf>,
}

impl Changes {
    pub fn new(layout: &Layout) -> Result<Self> {
        let changed = Arc::new(Notify::new());
        let signal = changed.clone();
        // Without the mask, the reader's own opening of a segment would wake it.
        let config = Config::default().with_event_kinds(EventKindMask::CORE);
        let watcher = RecommendedWatcher::new(move |_| signal.notify_one(), config)
            .context("watch the journal")?;
        Ok(Self {
            watcher,
            changed,
            journal: layout.journal(),
            watched: None,
        })
    }

    /// Returns when the journal may have changed since the last call, and at once the first time.
    pub async fn next(&mut self) -> Result<()> {
        // Until an engine has made the journal, the nearest folder above it is watched.
        let nearest = self
            .journal
            .ancestors()
            .take(3)
            .find(|folder| folder.is_dir())
            .unwrap_or(&self.journal);
        if self.watched.as_deref() == Some(nearest) {
            self.changed.notified().await;
            return Ok(());
        }
        self.watcher
            .watch(nearest, RecursiveMode::NonRecursive)
            .context("watch the journal")?;
        if let Some(above) = self.watched.replace(nearest.to_owned()) {
            let _ = self.watcher.unwatch(&above);
        }
        Ok(())
    }
}
