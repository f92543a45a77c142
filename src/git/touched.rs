//! Finds the tracked files that have been written, moved or removed since they were checked out.
//!
//! It asks the kernel about every file, as `git diff-files` does. But it compares times to the nanosecond, where git goes
//! by the second and so reads all the files of a worktree that it has only just written.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, openat, statat};
use rustix::io::Errno;

use super::index_file::{FileStatus, IndexEntry, IndexFile};
use super::trees::LINK_MODE;

/// With more than these to read, the file system's times or inodes may be of no use, and git knows more ways to tell.
const MOST_SUSPECTS: usize = 2_000;
const FILES_FOR_A_THREAD: usize = 25_000;
const AS_A_FOLDER: OFlags = OFlags::DIRECTORY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);

/// In order. A file whose content is the same may be among them. `None` if git had better be asked.
pub(super) fn touched<'a>(index: &'a IndexFile, root: &Path) -> Option<Vec<&'a [u8]>> {
    let share = match index.len() / FILES_FOR_A_THREAD {
        0 | 1 => return touched_among(index, 0..index.len(), root),
        most => {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            index.len().div_ceil(most.min(cores))
        }
    };
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for start in (0..index.len()).step_by(share) {
            let look = move || touched_among(index, start..index.len().min(start + share), root);
            threads.push(std::thread::Builder::new().spawn_scoped(scope, look).ok()?);
        }
        let mut touched = Vec::new();
        for thread in threads {
            touched.extend(thread.join().ok()??);
        }
        Some(touched)
    })
}

fn touched_among<'a>(
    index: &'a IndexFile,
    numbers: Range<usize>,
    root: &Path,
) -> Option<Vec<&'a [u8]>> {
    let top = rustix::fs::open(root, AS_A_FOLDER, Mode::empty()).ok()?;
    let mut folders = OpenFolders(vec![(b"", top)]);
    let (mut touched, mut recent) = (Vec::new(), Vec::new());
    for entry in numbers.map(|number| index.entry(number)) {
        match folders.status(entry.path()) {
            // A write within the same tick of the kernel's clock would have left its times as they are.
            Ok(now) if now == entry.status() && now.changed >= index.written => recent.push(entry),
            Ok(now) if now == entry.status() => {}
            Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => touched.push(entry.path()),
            Err(_) => return None,
        }
        if touched.len() + recent.len() > MOST_SUSPECTS {
            return None;
        }
    }

    recent.retain(|entry| !is_exactly(*entry, root));
    touched.extend(recent.iter().map(|entry| entry.path()));
    touched.sort();
    Some(touched)
}

/// False too for a file that a filter has converted.
fn is_exactly(entry: IndexEntry, root: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;

    use git2::{ObjectType::Blob, Oid};

    let place = root.join(OsStr::from_bytes(entry.path()));
    let Ok(found) = place.symlink_metadata() else {
        return false;
    };
    let object = if entry.mode() == LINK_MODE {
        let target = place.read_link().ok();
        target.and_then(|target| Oid::hash_object(Blob, target.as_os_str().as_bytes()).ok())
    } else if found.is_file() && found.mode() & 0o100 == entry.mode() as u32 & 0o100 {
        Oid::hash_file(Blob, &place).ok()
    } else {
        None
    };
    object == Some(entry.object())
}

/// From the root down to the last file's folder, each with its path and a closing slash. None was reached through a link.
struct OpenFolders<'a>(Vec<(&'a [u8], OwnedFd)>);

impl<'a> OpenFolders<'a> {
    fn status(&mut self, path: &'a [u8]) -> Result<FileStatus, Errno> {
        loop {
            let (above, folder) = self.0.last().expect("every path begins with the root's");
            let Some(rest) = path.strip_prefix(*above) else {
                self.0.pop();
                continue;
            };
            if let Some(slash) = rest.iter().position(|byte| *byte == b'/') {
                let inner = openat(folder, &rest[..slash], AS_A_FOLDER, Mode::empty())?;
                self.0.push((&path[..=above.len() + slash], inner));
                continue;
            }
            let found = statat(folder, rest, AtFlags::SYMLINK_NOFOLLOW)?;
            return Ok(FileStatus {
                changed: (found.st_ctime as u32, found.st_ctime_nsec as u32),
                modified: (found.st_mtime as u32, found.st_mtime_nsec as u32),
                inode: found.st_ino as u32,
                size: found.st_size as u32,
            });
        }
    }
}
