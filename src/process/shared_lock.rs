//! The lock by which the next engine knows that a process of this one is still running.

use std::fs::File;
use std::sync::OnceLock;

static SHARED_LOCK: OnceLock<File> = OnceLock::new();

/// Gives this locked, empty file to the processes that this one starts, so the lock lasts until the last has ended.
///
/// A supervisor keeps it to itself. Any other program has it as standard input, which daemons give up.
pub fn share_lock(file: File) {
    let _ = SHARED_LOCK.set(file);
}

pub(super) fn shared_lock() -> Option<&'static File> {
    SHARED_LOCK.get()
}
