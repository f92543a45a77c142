//! What fanout keeps on disk outside git's objects.

pub mod journal;
pub mod layout;
pub mod plan_text;
pub mod thread;
pub mod trust;

use std::io::Write;
use std::path::Path;

use crate::error::{Context, Result};

/// Writes a file that only the user can read. A reader sees the old content or the new, never a part.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(bytes)?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().context(format_args!("write {}", path.display()))
}
