//! The tracked files of a swept worktree, its submodules' among them, as they lie on disk.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::slot::Slot;
use super::sweep::Swept;
use crate::error::{Context, Result};

/// Its paths are from the root, which is the first of the folders.
#[derive(Default)]
pub struct Tracked {
    pub root: PathBuf,
    pub folders: Vec<PathBuf>,
    pub files: Vec<PathBuf>,
    pub links: Vec<PathBuf>,
}

impl Tracked {
    pub fn list(slot: &Slot, swept: &Swept) -> Result<Self> {
        let is_tracked = |path: &Path| {
            path != Path::new(".git")
                && !swept.untracked.contains(path)
                && !slot.record.included.contains(&*path.to_string_lossy())
        };
        let mut tracked = Self {
            root: slot.path(),
            ..Self::default()
        };
        let listed = tracked.add(Path::new(""), &is_tracked);
        listed.context("list a worktree's files")?;
        Ok(tracked)
    }

    fn add(&mut self, folder: &Path, is_tracked: &dyn Fn(&Path) -> bool) -> std::io::Result<()> {
        self.folders.push(folder.to_owned());
        for entry in fs::read_dir(self.root.join(folder))? {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            if !is_tracked(&path) {
                continue;
            }
            let kind = entry.file_type()?;
            if kind.is_dir() {
                self.add(&path, is_tracked)?;
            } else if kind.is_symlink() {
                self.links.push(path);
            } else if kind.is_file() {
                self.files.push(path);
            }
        }
        Ok(())
    }

    /// Makes the files with such a name newer than any output.
    pub fn touch(&self, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
        let now = SystemTime::now();
        for path in &self.files {
            if is_wanted(&path.file_name().unwrap_or_default().to_string_lossy()) {
                File::open(self.root.join(path))
                    .and_then(|file| file.set_modified(now))
                    .context(format_args!("touch {}", path.display()))?;
            }
        }
        Ok(())
    }
}
