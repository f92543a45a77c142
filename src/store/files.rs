//! Whole files and folders: replaced, listed, measured, removed, and read from their end.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};

/// Writes a file that only the user can read. A reader sees the old content or the new, never a part. After a power
/// cut it may be empty, so this is for caches and for what is written afresh before each use.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    replace_with(path, |file| file.write_all(bytes))
}

/// As `replace`, but a power cut too leaves the old content or the new. It waits for the disk.
pub fn replace_synced(path: &Path, bytes: &[u8]) -> Result<()> {
    replace_with(path, |file| {
        file.write_all(bytes)?;
        file.sync_all()
    })
}

fn replace_with(path: &Path, fill: impl FnOnce(&mut File) -> std::io::Result<()>) -> Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        fill(file.as_file_mut())?;
        file.persist(path)?;
        std::io::Result::Ok(())
    };
    write().context(format_args!("write {}", path.display()))
}

/// At most its last `most` bytes, and whether that is all of it.
pub fn tail(path: &Path, most: usize) -> std::io::Result<(Vec<u8>, bool)> {
    let mut file = File::open(path)?;
    let start = file.metadata()?.len().saturating_sub(most as u64);
    file.seek(SeekFrom::Start(start))?;

    let mut bytes = Vec::new();
    file.take(most as u64).read_to_end(&mut bytes)?;
    Ok((bytes, start == 0))
}

/// Empty if the folder can't be read.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect()
}

/// Removes a file or a folder, as far as it can. It follows no link.
pub fn remove(path: &Path) {
    let Ok(found) = path.symlink_metadata() else {
        return;
    };
    if !found.is_dir() {
        let _ = fs::remove_file(path);
    } else if fs::remove_dir_all(path).is_err() {
        // Go, among others, leaves folders that are not writable.
        let _ = fs::set_permissions(path, fs::Permissions::from_mode(0o700));
        for entry in entries(path) {
            remove(&entry);
        }
        let _ = fs::remove_dir(path);
    }
}

/// The bytes that it takes on disk, with all below it.
pub fn size(path: &Path) -> u64 {
    let Ok(found) = path.symlink_metadata() else {
        return 0;
    };
    let below = if found.is_dir() {
        entries(path).iter().map(|entry| size(entry)).sum()
    } else {
        0
    };
    found.blocks() * 512 + below
}
