//! git's index, in the one plain form that a fresh checkout has. Any other is left to git.
//!
//! git and libgit2 decode and encode every entry to change one, so here an entry stays the bytes that it is.
//! gitformat-index(5) has the layout.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytes::Bytes;
use memmap2::Mmap;
use sha1::{Digest, Sha1};

use super::trees::GITLINK_MODE;

const SIGNATURE: &[u8; 8] = b"DIRC\0\0\0\x02";
const HEADER_BYTES: usize = 12;
/// Of an object's id, and of the checksum that ends the file.
pub(super) const HASH_BYTES: usize = 20;

const CHANGED_AT: usize = 0;
const MODIFIED_AT: usize = 8;
const DEVICE_AT: usize = 16;
const INODE_AT: usize = 20;
const MODE_AT: usize = 24;
const USER_AT: usize = 28;
const GROUP_AT: usize = 32;
const SIZE_AT: usize = 36;
const OBJECT_AT: usize = 40;
/// The path's length. The bits above it mark a conflict, or a file that git does not look at.
const FLAGS_AT: usize = 60;
const PATH_AT: usize = 62;
const LONGEST_PATH: usize = 0xffe;

/// Seconds and nanoseconds, cut to the size that an index has for them.
pub(super) type Time = (u32, u32);

pub struct IndexFile {
    bytes: Bytes,
    /// Where each entry begins, and then where the last one ends.
    starts: Vec<usize>,
    pub written: Time,
}

/// With its padding.
#[derive(Clone, Copy)]
pub struct IndexEntry<'a>(&'a [u8]);

/// What an index notes of a file, to tell later whether it has changed.
#[derive(PartialEq, Eq)]
pub struct FileStatus {
    pub changed: Time,
    pub modified: Time,
    pub inode: u32,
    pub size: u32,
}

impl IndexFile {
    /// `None` if it is of another version, is split or sparse, or has a submodule or an entry with a flag. It must be of
    /// a SHA-1 repository.
    pub fn read(path: &Path) -> Option<Self> {
        let file = File::open(path).ok()?;
        let found = file.metadata().ok()?;
        // SAFETY: an index is only ever replaced, and never written in place. git maps it too.
        let bytes = Bytes::from_owner(unsafe { Mmap::map(&file) }.ok()?);
        Self::parse(bytes, (found.mtime() as u32, found.mtime_nsec() as u32))
    }

    pub fn parse(bytes: Bytes, written: Time) -> Option<Self> {
        let body = &bytes[..bytes.len().checked_sub(HASH_BYTES)?];
        let count = body.strip_prefix(SIGNATURE)?.first_chunk()?;

        let mut at = HEADER_BYTES;
        let mut starts = vec![at];
        for _ in 0..u32::from_be_bytes(*count) {
            let entry = IndexEntry(body.get(at..at + PATH_AT)?);
            if entry.flags() > LONGEST_PATH || entry.mode() == GITLINK_MODE {
                return None;
            }
            at += padded_length(entry.flags());
            starts.push(at);
        }

        let mut extensions = body.get(at..)?;
        while let Some(([initial, ..], rest)) = extensions.split_first_chunk::<4>() {
            // One in lower case changes what the entries mean.
            if !initial.is_ascii_uppercase() {
                return None;
            }
            let (size, rest) = rest.split_first_chunk()?;
            extensions = rest.get(u32::from_be_bytes(*size) as usize..)?;
        }
        extensions.is_empty().then_some(Self {
            bytes,
            starts,
            written,
        })
    }

    pub fn checksum(&self) -> &[u8] {
        &self.bytes[self.bytes.len() - HASH_BYTES..]
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// They are in the order of their paths.
    #[inline(always)]
    pub fn entry(&self, number: usize) -> IndexEntry<'_> {
        IndexEntry(&self.bytes[self.starts[number]..self.starts[number + 1]])
    }

    pub fn entries(&self) -> impl Iterator<Item = IndexEntry<'_>> {
        (0..self.len()).map(|number| self.entry(number))
    }

    pub fn find(&self, path: &[u8]) -> Option<IndexEntry<'_>> {
        Some(self.entry(self.search(path).ok()?))
    }

    fn search(&self, path: &[u8]) -> Result<usize, usize> {
        self.starts[..self.len()]
            .binary_search_by_key(&path, |start| IndexEntry(&self.bytes[*start..]).path())
    }

    /// The file with the entries of `newer` added, or in the place of its own. Its extensions are caches, and go.
    pub fn updated_from(&self, newer: &Self) -> Vec<u8> {
        let mut parts = Vec::new();
        let (mut next, mut count) = (0, self.len());
        for entry in newer.entries() {
            let found = self.search(entry.path());
            let (Ok(place) | Err(place)) = found;
            parts.extend([&self.bytes[self.starts[next]..self.starts[place]], entry.0]);
            next = place + usize::from(found.is_ok());
            count += usize::from(found.is_err());
        }
        parts.push(&self.bytes[self.starts[next]..self.starts[self.len()]]);
        assemble(count, &parts)
    }
}

/// An index of these paths, modes and objects, which git takes for changed. `None` if a path is too long.
pub fn index_of(mut files: Vec<(&[u8], i32, git2::Oid)>) -> Option<Vec<u8>> {
    files.sort();
    files.dedup();
    let mut entries = Vec::new();
    for file in &files {
        entries.extend(entry_of(*file)?);
    }
    Some(assemble(files.len(), &[&entries]))
}

/// An index of files that have only just been written, with the status of each.
pub(super) fn index_of_written(
    files: &[(&[u8], i32, git2::Oid)],
    statuses: &[Metadata],
) -> Option<IndexFile> {
    let mut entries = BTreeMap::new();
    for (file, found) in files.iter().zip(statuses) {
        let mut entry = entry_of(*file)?;
        for (at, number) in [
            (CHANGED_AT, found.ctime() as u32),
            (CHANGED_AT + 4, found.ctime_nsec() as u32),
            (MODIFIED_AT, found.mtime() as u32),
            (MODIFIED_AT + 4, found.mtime_nsec() as u32),
            (DEVICE_AT, found.dev() as u32),
            (INODE_AT, found.ino() as u32),
            (USER_AT, found.uid()),
            (GROUP_AT, found.gid()),
            (SIZE_AT, found.len() as u32),
        ] {
            entry[at..][..4].copy_from_slice(&number.to_be_bytes());
        }
        entries.insert(file.0, entry);
    }
    let entries: Vec<_> = entries.values().map(Vec::as_slice).collect();
    IndexFile::parse(assemble(entries.len(), &entries).into(), (0, 0))
}

fn entry_of((path, mode, object): (&[u8], i32, git2::Oid)) -> Option<Vec<u8>> {
    if path.len() > LONGEST_PATH {
        return None;
    }
    let mut entry = vec![0; padded_length(path.len())];
    entry[MODE_AT..][..4].copy_from_slice(&mode.to_be_bytes());
    entry[OBJECT_AT..FLAGS_AT].copy_from_slice(object.as_bytes());
    entry[FLAGS_AT..PATH_AT].copy_from_slice(&(path.len() as u16).to_be_bytes());
    entry[PATH_AT..][..path.len()].copy_from_slice(path);
    Some(entry)
}

fn assemble(count: usize, entries: &[&[u8]]) -> Vec<u8> {
    let count = (count as u32).to_be_bytes();
    let room = [0; HASH_BYTES];
    let mut bytes = [&[SIGNATURE, &count[..]], entries, &[&room]]
        .concat()
        .concat();
    let end = bytes.len() - HASH_BYTES;
    let (body, checksum) = bytes.split_at_mut(end);
    checksum.copy_from_slice(&Sha1::digest(body));
    bytes
}

/// At least one NUL follows the path.
fn padded_length(path: usize) -> usize {
    (PATH_AT + path + 1).next_multiple_of(8)
}

impl<'a> IndexEntry<'a> {
    #[inline(always)]
    pub fn path(self) -> &'a [u8] {
        &self.0[PATH_AT..][..self.flags()]
    }

    #[inline(always)]
    pub fn mode(self) -> i32 {
        self.number(MODE_AT) as i32
    }

    pub fn object(self) -> git2::Oid {
        git2::Oid::from_bytes(&self.0[OBJECT_AT..FLAGS_AT]).expect("it has an id's length")
    }

    #[inline(always)]
    pub fn status(self) -> FileStatus {
        let time = |at| (self.number(at), self.number(at + 4));
        FileStatus {
            changed: time(CHANGED_AT),
            modified: time(MODIFIED_AT),
            inode: self.number(INODE_AT),
            size: self.number(SIZE_AT),
        }
    }

    #[inline(always)]
    fn flags(self) -> usize {
        u16::from_be_bytes([self.0[FLAGS_AT], self.0[FLAGS_AT + 1]]).into()
    }

    #[inline(always)]
    fn number(self, at: usize) -> u32 {
        let bytes = &self.0[at..at + 4];
        u32::from_be_bytes([bytes[0], bytes[1], bytes[2], bytes[3]])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn of(paths: &[String], mode: i32) -> IndexFile {
        let object = git2::Oid::from_bytes(&[7; HASH_BYTES]).unwrap();
        let files = paths.iter().map(|path| (path.as_bytes(), mode, object));
        IndexFile::parse(index_of(files.collect()).unwrap().into(), (0, 0)).unwrap()
    }

    proptest! {
        #![proptest_config(crate::plan::seeded(300))]

        #[test]
        fn libgit2_reads_an_updated_index_as_the_old_entries_under_the_new(
            old in prop::collection::vec("[ab]{1,9}", 0..9),
            new in prop::collection::vec("[ab]{1,9}", 0..4),
        ) {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, of(&old, 0o100644).updated_from(&of(&new, 0o100755))).unwrap();
            let read = git2::Index::open(file.path()).unwrap();
            let read: Vec<_> = read.iter().map(|entry| (entry.path, entry.mode)).collect();

            let mut expected = std::collections::BTreeMap::new();
            expected.extend(old.into_iter().map(|path| (path.into_bytes(), 0o100644)));
            expected.extend(new.into_iter().map(|path| (path.into_bytes(), 0o100755)));
            prop_assert_eq!(read, Vec::from_iter(expected));
        }

        #[test]
        fn a_damaged_index_is_declined_or_read_without_a_panic(
            paths in prop::collection::vec("[ab]{1,9}", 1..4),
            damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..9),
            cut in 0..90usize,
        ) {
            let mut bytes = of(&paths, 0o100644).bytes.to_vec();
            for (at, byte) in damage {
                *at.get_mut(&mut bytes) = byte;
            }
            bytes.truncate(bytes.len() - cut * (cut % 2));
            let length = bytes.len();
            if let Some(index) = IndexFile::parse(bytes.into(), (0, 0)) {
                prop_assert!(index.entries().map(|entry| entry.path().len()).sum::<usize>() < length);
            }
        }
    }
}
