//! File locks. Only "would block" means that another process holds one. Where locks don't work, that is an error.

use std::fs::TryLockError;
use std::path::Path;

use crate::error::{Error, Result};

/// Whether a try at locking the file at `path` got the lock.
pub fn was_granted(tried: Result<(), TryLockError>, path: &Path) -> Result<bool> {
    match tried {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(cause)) => {
            let error = Error::refused(format!("could not lock {}: {cause}", path.display()));
            Err(error.hint("Move the repository to a file system that has file locks."))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    #[test]
    fn a_lock_that_another_holds_is_not_got_and_is_no_error() {
        let first = tempfile::NamedTempFile::new().unwrap();
        let second = File::open(first.path()).unwrap();
        assert_eq!(
            was_granted(first.as_file().try_lock(), first.path()),
            Ok(true)
        );
        assert_eq!(was_granted(second.try_lock(), first.path()), Ok(false));
    }

    #[test]
    fn a_file_system_without_locks_is_named_with_the_cause() {
        let cause = std::io::Error::from_raw_os_error(libc::ENOLCK);
        let expected = format!("could not lock a.lock: {cause}");
        let error = was_granted(Err(TryLockError::Error(cause)), Path::new("a.lock")).unwrap_err();
        assert_eq!(error.message, expected);
    }
}
