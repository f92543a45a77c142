//! Sees which tracked files a command opens and which folders it lists. Only Linux can tell.

use std::collections::BTreeSet;
use std::path::PathBuf;

pub use platform::Watch;

/// Its paths are from the worktree's root, and need not be tracked.
#[derive(Default)]
pub struct Seen {
    pub opened: BTreeSet<PathBuf>,
    pub listed: BTreeSet<PathBuf>,
}

#[cfg(target_os = "linux")]
mod platform {
    use std::collections::HashMap;
    use std::ffi::OsStr;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::MetadataExt;
    use std::path::PathBuf;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    use super::Seen;
    use crate::workspace::tracked::Tracked;

    pub struct Watch {
        queue: OwnedFd,
        folders: HashMap<i32, PathBuf>,
        /// A hard link is made, and read through, with no event. It changes the file's status.
        statuses: Vec<Option<Status>>,
    }

    /// A file's number of links, and the time of its last change.
    type Status = (u64, i64, i64);

    fn statuses(tracked: &Tracked) -> Vec<Option<Status>> {
        let status = |path: &PathBuf| {
            let found = tracked.root.join(path).symlink_metadata().ok()?;
            Some((found.nlink(), found.ctime(), found.ctime_nsec()))
        };
        tracked.files.iter().map(status).collect()
    }

    impl Watch {
        /// `None` if the system has no watches to spare, or the file system reports nothing.
        pub fn start(tracked: &Tracked) -> Option<Self> {
            let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            let events = WatchFlags::OPEN
                | WatchFlags::ACCESS
                | WatchFlags::MOVED_FROM
                | WatchFlags::DONT_FOLLOW;
            let mut folders = HashMap::new();
            let git = PathBuf::from(".git");
            let is_git_inside = tracked.root.join(&git).is_dir();
            for folder in tracked.folders.iter().chain(is_git_inside.then_some(&git)) {
                let id = inotify::add_watch(&queue, tracked.root.join(folder), events).ok()?;
                folders.insert(id, folder.clone());
            }

            let watch = Self {
                queue,
                folders,
                statuses: statuses(tracked),
            };
            let probe = if is_git_inside { git.join("HEAD") } else { git };
            std::fs::File::open(tracked.root.join(&probe)).ok()?;
            let works = watch.events()?.opened.contains(&probe);
            works.then_some(watch)
        }

        /// `None` if some events were lost.
        pub fn end(self, tracked: &Tracked) -> Option<Seen> {
            let mut seen = self.events()?;
            let pairs = self.statuses.into_iter().zip(statuses(tracked));
            for (path, (before, now)) in tracked.files.iter().zip(pairs) {
                if before != now {
                    seen.opened.insert(path.clone());
                }
            }
            Some(seen)
        }

        /// Since the last call.
        fn events(&self) -> Option<Seen> {
            let mut buffer = vec![MaybeUninit::uninit(); 64 * 1024];
            let mut reader = inotify::Reader::new(&self.queue, &mut buffer);
            let mut seen = Seen::default();
            loop {
                let event = match reader.next() {
                    Ok(event) => event,
                    Err(Errno::AGAIN) => return Some(seen),
                    Err(_) => return None,
                };
                let kind = event.events();
                if kind.intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT) {
                    return None;
                }
                let folder = self.folders.get(&event.wd())?;
                match event.file_name() {
                    None if kind.contains(ReadFlags::ACCESS) => {
                        seen.listed.insert(folder.clone());
                    }
                    Some(name) if !kind.contains(ReadFlags::ISDIR) => {
                        let name = OsStr::from_bytes(name.to_bytes());
                        seen.opened.insert(folder.join(name));
                    }
                    // All that was in the folder has gone with it, unopened.
                    Some(name) if kind.contains(ReadFlags::MOVED_FROM) => {
                        let moved = folder.join(OsStr::from_bytes(name.to_bytes()));
                        if self.folders.values().any(|watched| *watched == moved) {
                            return None;
                        }
                    }
                    _ => {}
                }
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use super::Seen;
    use crate::workspace::tracked::Tracked;

    pub struct Watch;

    impl Watch {
        pub fn start(_: &Tracked) -> Option<Self> {
            Some(Self)
        }

        pub fn end(self, _: &Tracked) -> Option<Seen> {
            None
        }
    }
}
