//! The temporary files of one use of a worktree. Their path is short, as a socket's may have only 108 bytes.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::slot::Slot;
use crate::process::Env;
use crate::store::layout::make_private;
use crate::store::remove;

const PREFIX: &str = "fo-";
/// In the slot. It leads to the folder that was made last, so that one which a kill leaves behind is found.
const LINK: &str = "scratch";
/// A longer `TMPDIR` of the user's is passed over.
const MOST_PARENT_BYTES: usize = 24;

/// It is removed when dropped.
pub(super) struct Scratch {
    folder: PathBuf,
}

impl Scratch {
    pub fn new(slot: &Slot, env: &Env) -> Self {
        remove_abandoned(slot);
        let users = env.get("TMPDIR").filter(|folder| folder.starts_with('/'));
        let parents = users.into_iter().chain(["/tmp", "/var/tmp"]);
        let made = parents.flat_map(fs::canonicalize).find_map(|parent| {
            if parent.as_os_str().len() > MOST_PARENT_BYTES {
                return None;
            }
            let private = Permissions::from_mode(0o700);
            let mut builder = tempfile::Builder::new();
            let made = builder
                .prefix(PREFIX)
                .permissions(private)
                .tempdir_in(parent);
            Some(made.ok()?.keep())
        });

        let scratch = Self {
            folder: made.unwrap_or_else(|| slot.temporary()),
        };
        let _ = symlink(&scratch.folder, slot.folder.join(LINK));
        let _ = make_private(&scratch.tmpdir());
        scratch
    }

    /// It starts empty.
    pub fn tmpdir(&self) -> PathBuf {
        self.folder.join("t")
    }

    /// For what the recipes give tools: their sockets, registries and settings.
    pub fn tools(&self) -> PathBuf {
        self.folder.join("tools")
    }

    /// For what commands write to `/tmp` itself.
    pub fn layers(&self) -> PathBuf {
        self.folder.join("layers")
    }

    /// Is there once the recipes' `prepare` commands have run.
    pub fn prepared(&self) -> PathBuf {
        self.folder.join("prepared")
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.folder);
    }
}

pub(super) fn remove_abandoned(slot: &Slot) {
    let link = slot.folder.join(LINK);
    let Ok(folder) = fs::read_link(&link) else {
        return;
    };
    if is_scratch(&folder) {
        remove(&folder);
    }
    remove(&link);
}

fn is_scratch(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default();
    name.to_string_lossy().starts_with(PREFIX)
}
