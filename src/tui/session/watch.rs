//! Says when the config or a theme was saved, or an engine has come or gone. The config folder need not exist yet.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

use crate::store::layout::{self, Layout};

pub enum Changed {
    /// Or a theme.
    Config,
    Engine,
}

pub struct Watch {
    /// Without one, a saved theme shows at the next start.
    watcher: Option<RecommendedWatcher>,
    config_saved: Arc<Notify>,
    socket_changed: Arc<Notify>,
    config: PathBuf,
    /// The config folder, or the nearest one above it that exists.
    watched: Option<PathBuf>,
}

impl Watch {
    pub fn new(config: &Path, layout: &Layout) -> Self {
        let config_saved = Arc::new(Notify::new());
        let socket_changed = Arc::new(Notify::new());
        let socket = layout.socket().ok();
        let (of_config, of_socket) = (config_saved.clone(), socket_changed.clone());
        let folder = config.to_owned();
        let engine = socket.clone();
        let handler = move |event: notify::Result<Event>| {
            for path in event.iter().flat_map(|event| &event.paths) {
                if Some(path) == engine.as_ref() {
                    of_socket.notify_one();
                } else if path.starts_with(&folder) || folder.starts_with(path) {
                    of_config.notify_one();
                }
            }
        };

        let mut watcher = RecommendedWatcher::new(
            handler,
            Config::default().with_event_kinds(EventKindMask::CORE),
        )
        .ok();
        if let Some((watcher, sockets)) = watcher
            .as_mut()
            .zip(socket.as_deref().and_then(Path::parent))
        {
            let _ = layout::make_private(&layout.folder);
            let _ = watcher.watch(sockets, RecursiveMode::NonRecursive);
        }

        let mut watch = Self {
            watcher,
            config_saved,
            socket_changed,
            config: config.to_owned(),
            watched: None,
        };
        watch.follow_config();
        watch
    }

    /// Read the files after it returns: whatever is saved from then on makes it return again.
    pub async fn changed(&mut self) -> Changed {
        tokio::select! {
            () = self.config_saved.notified() => {
                self.follow_config();
                Changed::Config
            }
            () = self.socket_changed.notified() => Changed::Engine,
        }
    }

    /// Watches afresh, as a folder that was replaced has lost its watch.
    fn follow_config(&mut self) {
        let Some(watcher) = &mut self.watcher else {
            return;
        };
        let nearest = || self.config.ancestors().find(|folder| folder.is_dir());
        // A folder below may be made before the watch is in place.
        while let Some(folder) = nearest() {
            if let Some(before) = self.watched.replace(folder.to_owned()) {
                let _ = watcher.unwatch(&before);
            }
            let mode = if folder == self.config {
                RecursiveMode::Recursive
            } else {
                RecursiveMode::NonRecursive
            };
            let _ = watcher.watch(folder, mode);
            if nearest() == Some(folder) {
                break;
            }
        }
    }
}
