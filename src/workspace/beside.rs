//! Puts beside a worktree what the project needs from beside the checkout, such as `../util`.
//!
//! These are copies. Through a link, a dependency's own relative paths would lead back to the user's checkout, and
//! whatever builds in it would write to the user's folder.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::{self, File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};
use crate::imports::survey::{Beside, Surveyor, climbs_in};
use crate::plan::id::digest;
use crate::store::{self, entries, remove};

/// For each dependency, from its top down. What is left over is linked.
const MOST_ENTRIES: usize = 5_000;
const MOST_BYTES: u64 = 100 << 20;
/// In the slot: a digest of what was copied.
const STAMP_FILE: &str = "beside";

enum Entry {
    Folder,
    File(Metadata),
    /// A manifest that names the checkout by its absolute path.
    Manifest(String),
    /// To this path, as the user has it.
    Link(PathBuf),
    /// To the user's own, in place of a copy.
    Original,
}

/// All that is needed from beside the checkout, by the user's paths.
pub struct Dependencies {
    checkout: PathBuf,
    /// How many folders must lie above the worktree, named as those above the checkout are.
    pub height: usize,
    /// Each lies in one of those folders.
    tops: BTreeSet<PathBuf>,
    entries: BTreeMap<PathBuf, Entry>,
}

impl Dependencies {
    /// Follows what they name in turn. Nothing that holds one of the `uncopied` folders is copied.
    pub fn list(
        checkout: &Path,
        beside: &Beside,
        surveyor: &Surveyor,
        uncopied: &[PathBuf],
    ) -> Self {
        let mut beside = beside.clone();
        let mut all = Self {
            checkout: checkout.to_owned(),
            height: 0,
            tops: BTreeSet::new(),
            entries: BTreeMap::new(),
        };
        loop {
            let mut tops = beside.paths.iter().filter_map(|path| top(checkout, path));
            let Some(top) = tops.find(|top| !all.tops.contains(top)) else {
                all.height = beside.height;
                return all;
            };
            if uncopied.iter().any(|folder| folder.starts_with(&top)) {
                all.entries.insert(top.clone(), Entry::Original);
            } else {
                all.walk(&top, &mut beside, surveyor);
            }
            all.tops.insert(top);
        }
    }

    fn walk(&mut self, top: &Path, beside: &mut Beside, surveyor: &Surveyor) {
        let mut waiting = VecDeque::from([top.to_owned()]);
        let (mut count, mut bytes) = (0, 0);
        while let Some(path) = waiting.pop_front() {
            let real = path.canonicalize().ok().filter(|_| path.is_symlink());
            let is_own = real
                .as_ref()
                .is_some_and(|it| it.starts_with(&self.checkout));
            let Ok(found) = path.metadata() else {
                continue;
            };

            let entry = if let Some(real) = real.filter(|_| is_own || path != top) {
                Entry::Link(real)
            } else if path.ends_with(".git") {
                Entry::Original
            } else if found.is_dir() {
                let is_named = beside.paths.iter().any(|named| named.starts_with(&path));
                if !is_named && path.join("CACHEDIR.TAG").exists() {
                    continue;
                }
                if count > MOST_ENTRIES && !is_named {
                    Entry::Original
                } else {
                    let mut inside = entries(&path);
                    inside.sort();
                    count += inside.len();
                    waiting.extend(inside);
                    Entry::Folder
                }
            } else if !found.is_file() || bytes + found.len() > MOST_BYTES {
                Entry::Original
            } else {
                bytes += found.len();
                self.file(&path, found, beside, surveyor)
            };
            self.entries.insert(path, entry);
        }
    }

    fn file(&self, path: &Path, found: Metadata, beside: &mut Beside, by: &Surveyor) -> Entry {
        if by.names_paths(path)
            && let Some(folder) = path.parent()
            && let Ok(text) = fs::read_to_string(path)
        {
            beside.add(&self.checkout, folder, &climbs_in(text.as_bytes()));
            if moved(&text, &self.checkout, Path::new("")) != text {
                return Entry::Manifest(text);
            }
        }
        Entry::File(found)
    }

    /// The folders that commands may write to, given the worktree's place.
    pub fn copies(&self, worktree: &Path) -> Vec<PathBuf> {
        let is_copied = |top: &&PathBuf| matches!(self.entries.get(*top), Some(Entry::Folder));
        let tops = self.tops.iter().filter(is_copied);
        tops.map(|top| self.twin(top, worktree)).collect()
    }

    /// Whether `slot` has them all as the user does, and no others.
    pub fn are_in(&self, slot: &Path, worktree: &Path) -> bool {
        let is_intact = |(path, entry): (&PathBuf, &Entry)| {
            let copy = self.twin(path, worktree).symlink_metadata();
            copy.is_ok_and(|copy| match entry {
                Entry::File(found) => stamp(&copy) == stamp(found),
                _ => true,
            })
        };
        digest_in(slot) == self.digest() && self.entries.iter().all(is_intact)
    }

    /// Replaces all that lies beside the way from `root` down to `worktree`.
    pub fn copy(&self, slot: &Path, root: &Path, worktree: &Path) -> Result<()> {
        remove(&slot.join(STAMP_FILE));
        let above = worktree.ancestors().skip(1);
        let others = above.filter(|it| it.starts_with(root)).flat_map(entries);
        for other in others.filter(|other| !worktree.starts_with(other)) {
            remove(&other);
        }

        for (path, entry) in &self.entries {
            let twin = self.twin(path, worktree);
            let copied = match entry {
                Entry::Folder => fs::create_dir(&twin),
                Entry::File(found) => copy_file(path, &twin, found),
                Entry::Manifest(text) => fs::write(&twin, moved(text, &self.checkout, worktree)),
                Entry::Link(target) if self.has_twin(target) => {
                    symlink(self.twin(target, worktree), &twin)
                }
                Entry::Link(target) => symlink(target, &twin),
                Entry::Original => symlink(path, &twin),
            };
            copied.context(format_args!("copy {} beside a worktree", path.display()))?;
        }
        store::replace(&slot.join(STAMP_FILE), self.digest().as_bytes())
    }

    fn has_twin(&self, path: &Path) -> bool {
        path.starts_with(&self.checkout) || self.tops.iter().any(|top| path.starts_with(top))
    }

    /// What is to `worktree` as `path` is to the checkout.
    fn twin(&self, path: &Path, worktree: &Path) -> PathBuf {
        let mut pairs = self.checkout.ancestors().zip(worktree.ancestors());
        let twin = pairs.find_map(|(users, own)| Some(own.join(path.strip_prefix(users).ok()?)));
        twin.unwrap_or_else(|| worktree.to_owned())
    }

    /// Empty if there are none.
    fn digest(&self) -> String {
        if self.entries.is_empty() {
            return String::new();
        }
        let mut listing = Vec::new();
        for (path, entry) in &self.entries {
            let about = match entry {
                Entry::File(found) => format!("{:?}", stamp(found)),
                Entry::Manifest(text) => text.clone(),
                Entry::Link(target) => target.display().to_string(),
                Entry::Folder | Entry::Original => String::new(),
            };
            listing.extend([path.as_os_str().as_bytes(), b"\0", about.as_bytes(), b"\0"].concat());
        }
        digest(listing)
    }
}

/// Of those that `slot` has.
pub fn digest_in(slot: &Path) -> String {
    fs::read_to_string(slot.join(STAMP_FILE)).unwrap_or_default()
}

/// The folder or file, next to one above the checkout, in which `path` lies. A member needs its workspace's root.
fn top(checkout: &Path, path: &Path) -> Option<PathBuf> {
    let outside = path.ancestors().take_while(|it| !checkout.starts_with(it));
    outside.last().map(Path::to_owned)
}

fn stamp(file: &Metadata) -> (u64, i64, i64) {
    (file.len(), file.mtime(), file.mtime_nsec())
}

/// One that can't be read, or has gone, is left to whatever needs it to report.
fn copy_file(from: &Path, to: &Path, found: &Metadata) -> std::io::Result<()> {
    if File::open(from).is_err() {
        return symlink(from, to);
    }
    fs::copy(from, to)?;
    File::open(to)?.set_modified(found.modified()?)
}

/// `text`, with the worktree's path wherever it has the checkout's, or one below it.
fn moved(text: &str, checkout: &Path, worktree: &Path) -> String {
    let mut text = text.to_owned();
    for end in ['/', '"', '\'', '\r', '\n'] {
        let [from, to] = [checkout, worktree].map(|path| format!("{}{end}", path.display()));
        text = text.replace(&from, &to);
    }
    text
}
