//! Saves and restores a few tracked files with no process, where git would only copy their bytes.
//!
//! Each step gives `None` for anything else: a file that may be converted, a large one, a link, or one that is new or gone.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::index_file::{IndexFile, index_of_written};
use super::trees::Entry;
use super::{MOST_PATHS, PoolTree};
use crate::plan::id::Oid;

const FILE_MODE: i32 = 0o100644;
const PROGRAM_MODE: i32 = 0o100755;
const MOST_BYTES: usize = 1 << 20;

impl PoolTree {
    /// Stores these files as they are now, and gives their entries in the same order.
    pub(super) async fn add_plain(&self, index: &IndexFile, paths: &[&[u8]]) -> Option<Vec<Entry>> {
        if paths.is_empty() {
            return Some(Vec::new());
        }
        let files = self.plain_files(index, paths).await?;
        let write = move |repo: &git2::Repository| {
            let entry = |(place, found): &(PathBuf, Metadata)| {
                let is_program = found.mode() & 0o100 != 0;
                Some(Entry {
                    mode: if is_program { PROGRAM_MODE } else { FILE_MODE },
                    object: Oid(repo.blob(&fs::read(place).ok()?).ok()?.to_string()),
                })
            };
            Ok(files.iter().map(entry).collect())
        };
        self.repo.write_in_process(write).await?
    }

    /// Writes each path with its mode and object, and gives an index of only these. It may stop after some.
    pub(super) async fn check_out_plain(
        &self,
        index: &IndexFile,
        files: &[(&[u8], i32, git2::Oid)],
    ) -> Option<IndexFile> {
        if !files.iter().all(|(_, mode, _)| is_of_a_file(*mode)) {
            return None;
        }
        let paths: Vec<_> = files.iter().map(|(path, ..)| *path).collect();
        let places = self.plain_files(index, &paths).await?;
        let wanted: Vec<_> = files.iter().map(|(_, mode, id)| (*mode, *id)).collect();
        let write = move |repo: &git2::Repository| {
            let mut statuses = Vec::new();
            for ((place, _), (mode, object)) in places.iter().zip(wanted) {
                if repo.odb()?.read_header(object)?.0 > MOST_BYTES {
                    return Ok(None);
                }
                let Ok(status) = replace(place, mode, repo.find_blob(object)?.content()) else {
                    return Ok(None);
                };
                statuses.push(status);
            }
            Ok(Some(statuses))
        };
        let statuses = self.repo.in_process(write).await??;
        index_of_written(files, &statuses)
    }

    /// Where each is and its status, if all are small tracked files to which no attribute can apply.
    async fn plain_files(
        &self,
        index: &IndexFile,
        paths: &[&[u8]],
    ) -> Option<Vec<(PathBuf, Metadata)>> {
        if paths.len() > MOST_PATHS {
            return None;
        }
        let mut files = Vec::new();
        let mut folders = BTreeSet::new();
        for path in paths {
            let is_tracked_file = is_of_a_file(index.find(path)?.mode());
            let path = Path::new(OsStr::from_bytes(path));
            let place = self.path.join(path);
            let found = place.symlink_metadata().ok()?;
            if !is_tracked_file || !found.is_file() || found.len() > MOST_BYTES as u64 {
                return None;
            }
            folders.extend(path.ancestors().skip(1));
            files.push((place, found));
        }
        if !folders.iter().all(|it| self.is_plain_folder(index, it)) {
            return None;
        }
        self.takes_files_as_they_are().await?.then_some(files)
    }

    /// It is no link, and declares no attributes.
    fn is_plain_folder(&self, index: &IndexFile, folder: &Path) -> bool {
        let attributes = folder.join(".gitattributes");
        !self.path.join(folder).is_symlink()
            && index.find(attributes.as_os_str().as_bytes()).is_none()
            && self.path.join(attributes).symlink_metadata().is_err()
    }

    /// But for what a `.gitattributes` says.
    async fn takes_files_as_they_are(&self) -> Option<bool> {
        let repo = &self.repo;
        let config = repo.config().await.ok()?;
        // Before 2.42 git can't say where the system's attributes are.
        let lacks_them = async || {
            let file = repo.git(["var", "GIT_ATTR_SYSTEM"]).text().await;
            file.is_ok_and(|file| !Path::new(&file).exists())
        };
        Some(
            config.is_on("core.filemode")
                && matches!(config.get("core.autocrlf"), None | Some("false"))
                && config.get("attr.tree").is_none()
                && repo.env.get("GIT_ATTR_SOURCE").is_none()
                && !repo.has_attributes_outside_the_tree().await.ok()?
                && *config.lacks_system_attributes.get_or_init(lacks_them).await,
        )
    }
}

fn is_of_a_file(mode: i32) -> bool {
    matches!(mode, FILE_MODE | PROGRAM_MODE)
}

/// As git does it: a new file, so that no other link to the old one changes.
fn replace(place: &Path, mode: i32, content: &[u8]) -> std::io::Result<Metadata> {
    fs::remove_file(place)?;
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(if mode == PROGRAM_MODE { 0o777 } else { 0o666 })
        .open(place)?;
    file.write_all(content)?;
    // A network file system sets the times when the file is closed.
    drop(file);
    place.symlink_metadata()
}
