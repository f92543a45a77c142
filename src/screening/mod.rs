//! Finds the files of a change that must not leave the clone unasked: those that hold something of an included file,
//! very large ones, and links that lead out. It also finds changes to what judges a slice.
//! It reads git and the included files, and decides nothing.

mod check_scripts;
pub mod included;
pub mod judges;
mod links;
mod saved;
pub mod values;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use aho_corasick::AhoCorasick;
pub use check_scripts::CheckScripts;
pub use included::Included;
pub use saved::{may_travel, message, noted, screen_saved};

use crate::error::{Context, Result};
use crate::git::{ChangedFile, Match, Repo};
use crate::plan::flag::{Concern, Flag};
use crate::plan::id::{Oid, digest};

const MB: u64 = 1 << 20;
/// GitHub warns from here, and like other forges refuses a file of 100 MB.
const LARGE_BYTES: u64 = 50 * MB;
/// A larger file is not read. It is flagged as large whenever it changes.
const MAX_READ_BYTES: u64 = 256 * MB;
/// How much is read from git at a time.
const CHUNK_BYTES: u64 = 32 * MB;
/// Shorter contents, such as a version number, are the same by chance.
const MIN_COPY_BYTES: u64 = 8;
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

/// A file's new contents.
struct Blob<'a> {
    file: &'a ChangedFile,
    id: &'a Oid,
    bytes: u64,
}

/// What a blob was seen to hold, before anything is excused.
struct Sighting<'a> {
    blob: &'a Blob<'a>,
    copy_of: Option<&'a str>,
    values: BTreeSet<&'a str>,
}

/// The flags of `files`, which differ from `base`. What `base` holds already is never flagged.
pub async fn screen(
    repo: &Repo,
    included: &Included,
    base: &Oid,
    files: &[ChangedFile],
) -> Result<Vec<Flag>> {
    let blobs = blobs(repo, files).await?;
    let large = grown_large(repo, &blobs).await?;
    let sightings = sightings(repo, included, &blobs).await?;
    let mut flags = links::flags(repo, base, files).await?;
    if large.is_empty() && sightings.is_empty() {
        return Ok(flags);
    }

    let old_blobs = repo.blobs_of(base).await?;
    let seen: BTreeSet<_> = sightings
        .iter()
        .flat_map(|sighting| &sighting.values)
        .collect();
    let committed = included::committed(repo, base, seen.into_iter().copied()).await?;

    let mut concerns = Vec::new();
    for sighting in &sightings {
        for concern in sighting.concerns(included, &committed) {
            concerns.push((sighting.blob, concern));
        }
    }
    for blob in large {
        let megabytes = blob.bytes.div_ceil(MB);
        concerns.push((blob, Concern::Large { megabytes }));
    }

    for (blob, concern) in concerns {
        if !old_blobs.contains(blob.id.as_str()) {
            let path = blob.file.change.path.clone();
            flags.push(Flag { path, concern });
        }
    }
    Ok(flags)
}

async fn blobs<'a>(repo: &Repo, files: &'a [ChangedFile]) -> Result<Vec<Blob<'a>>> {
    let written: Vec<_> = files
        .iter()
        .filter_map(|file| Some((file, file.new.as_ref()?)))
        .collect();
    let ids: Vec<_> = written.iter().map(|(_, id)| *id).collect();
    let sizes = repo.blob_sizes(&ids).await?;
    Ok(written
        .into_iter()
        .zip(sizes)
        .map(|((file, id), bytes)| Blob { file, id, bytes })
        .collect())
}

async fn grown_large<'a>(repo: &Repo, blobs: &'a [Blob<'a>]) -> Result<Vec<&'a Blob<'a>>> {
    let mut large = Vec::new();
    for blob in blobs.iter().filter(|blob| blob.bytes > LARGE_BYTES) {
        let before = match &blob.file.old {
            Some(old) => repo.blob_sizes(&[old]).await?.iter().sum(),
            None => 0,
        };
        if blob.bytes > before.min(MAX_READ_BYTES) {
            large.push(blob);
        }
    }
    Ok(large)
}

async fn sightings<'a>(
    repo: &Repo,
    included: &'a Included,
    blobs: &'a [Blob<'a>],
) -> Result<Vec<Sighting<'a>>> {
    if included.files.is_empty() && included.values.is_empty() {
        return Ok(Vec::new());
    }
    let values: Vec<_> = included.values.keys().map(String::as_str).collect();
    let searcher = AhoCorasick::new(&values).context("search for included values")?;

    let mut sightings = Vec::new();
    for chunk in chunks(blobs) {
        let ids: Vec<_> = chunk.iter().map(|blob| blob.id).collect();
        for (blob, contents) in chunk.into_iter().zip(repo.blob_contents(&ids).await?) {
            let mut sighting = Sighting {
                blob,
                copy_of: original(included, &contents),
                values: BTreeSet::new(),
            };
            for found in searcher.find_overlapping_iter(&contents) {
                let value = values[found.pattern().as_usize()];
                if included::how_to_match(value) == Match::Anywhere
                    || stands_alone(&contents, found.range())
                {
                    sighting.values.insert(value);
                }
            }
            if sighting.copy_of.is_some() || !sighting.values.is_empty() {
                sightings.push(sighting);
            }
        }
    }
    Ok(sightings)
}

/// The blobs that are read, in groups that fit in memory.
fn chunks<'a>(blobs: &'a [Blob<'a>]) -> Vec<Vec<&'a Blob<'a>>> {
    let mut chunks = Vec::<Vec<_>>::new();
    let mut bytes = 0;
    for blob in blobs.iter().filter(|blob| blob.bytes <= MAX_READ_BYTES) {
        bytes += blob.bytes;
        match chunks.last_mut() {
            Some(chunk) if bytes <= CHUNK_BYTES => chunk.push(blob),
            _ => {
                chunks.push(vec![blob]);
                bytes = blob.bytes;
            }
        }
    }
    chunks
}

fn stands_alone(contents: &[u8], range: std::ops::Range<usize>) -> bool {
    let before = contents[..range.start].last();
    let after = contents.get(range.end);
    !before.is_some_and(u8::is_ascii_alphanumeric) && !after.is_some_and(u8::is_ascii_alphanumeric)
}

/// The included file of which these contents are a copy, or an LFS pointer to one. Only a file of the right size is read.
fn original<'a>(included: &'a Included, contents: &[u8]) -> Option<&'a str> {
    let pointer = LfsPointer::parse(contents);
    let size = pointer
        .as_ref()
        .map_or(contents.len() as u64, |pointer| pointer.size);
    if !(MIN_COPY_BYTES..=MAX_READ_BYTES).contains(&size) {
        return None;
    }

    let is_same = |own: Vec<u8>| match &pointer {
        Some(pointer) => digest(own) == pointer.sha256,
        None => own == contents,
    };
    included
        .files
        .iter()
        .find(|file| file.bytes == size && std::fs::read(&file.path).is_ok_and(is_same))
        .map(|file| file.name.as_str())
}

/// A push sends the file that it stands for.
struct LfsPointer<'a> {
    sha256: &'a str,
    size: u64,
}

impl<'a> LfsPointer<'a> {
    fn parse(contents: &'a [u8]) -> Option<Self> {
        let text = str::from_utf8(contents.strip_prefix(LFS_POINTER)?).ok()?;
        let field = |name: &str| text.lines().find_map(|line| line.strip_prefix(name));
        Some(Self {
            sha256: field("oid sha256:")?,
            size: field("size ")?.parse().ok()?,
        })
    }
}

impl Sighting<'_> {
    fn concerns(&self, included: &Included, committed: &HashSet<String>) -> Vec<Concern> {
        if let Some(of) = self.copy_of {
            return vec![Concern::Copy { of: of.to_owned() }];
        }

        let mut names_by_file = BTreeMap::<&str, BTreeSet<&String>>::new();
        for value in self
            .values
            .iter()
            .filter(|value| !committed.contains(**value))
        {
            let source = &included.values[*value];
            let names = names_by_file.entry(&source.file).or_default();
            names.extend(&source.name);
        }
        names_by_file
            .into_iter()
            .map(|(of, names)| Concern::Values {
                of: of.to_owned(),
                names: names.into_iter().cloned().collect(),
            })
            .collect()
    }
}
