//! Files that a host needs and no commit holds. They are known by size and time, so each travels once.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::store::entries;
use crate::store::layout::make_private;

/// Links may lead in a circle.
const MOST_LEVELS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Area {
    /// What `.worktreeinclude` lists, and that file.
    Included,
    Lfs,
    Attachments,
    /// The user's prompts, recipes and skills, for one context.
    Config(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    bytes: u64,
    /// Since 1970.
    modified: Duration,
    is_executable: bool,
}

/// By each file's path from the area's folder.
pub type Listing = BTreeMap<String, Stamp>;

impl Stamp {
    /// `None` unless it is a file, or a link to one.
    pub fn of(path: &Path) -> Option<Self> {
        let found = path.metadata().ok().filter(|found| found.is_file())?;
        let modified = found.modified().ok()?;
        Some(Self {
            bytes: found.len(),
            modified: modified
                .duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or_default(),
            is_executable: found.permissions().mode() & 0o100 != 0,
        })
    }
}

/// Those of the names that are files.
pub fn list(folder: &Path, names: impl IntoIterator<Item = String>) -> Listing {
    let stamped = |name: String| Stamp::of(&folder.join(&name)).map(|stamp| (name, stamp));
    names.into_iter().filter_map(stamped).collect()
}

/// The names of all files below `folder`, but for those in git directories.
pub fn names_below(folder: &Path) -> Vec<String> {
    let mut names = Vec::new();
    let mut waiting = vec![(folder.to_owned(), 0)];
    while let Some((above, level)) = waiting.pop() {
        for entry in entries(&above) {
            if entry.ends_with(".git") {
                continue;
            } else if entry.is_dir() && level < MOST_LEVELS {
                waiting.push((entry, level + 1));
            } else if let Ok(name) = entry.strip_prefix(folder) {
                names.extend(name.to_str().map(String::from));
            }
        }
    }
    names
}

/// A reader sees the old file or the new. With a `stamp`, the new one has it.
pub fn put(mut content: File, path: &Path, stamp: Option<Stamp>) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    make_private(folder)?;
    let mut write = || {
        let mut copy = tempfile::NamedTempFile::new_in(folder)?;
        std::io::copy(&mut content, copy.as_file_mut())?;
        if let Some(stamp) = stamp {
            let mode = if stamp.is_executable { 0o700 } else { 0o600 };
            let file = copy.as_file();
            file.set_permissions(std::fs::Permissions::from_mode(mode))?;
            file.set_modified(SystemTime::UNIX_EPOCH + stamp.modified)?;
        }
        copy.persist(path)?;
        std::io::Result::Ok(())
    };
    write().context(format_args!("write {}", path.display()))
}
