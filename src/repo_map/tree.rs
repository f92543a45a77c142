//! The files of one commit, and as much of their text as a limit allows.

use std::ops::Range;

use super::language::Language;
use crate::error::Result;
use crate::git::{Repo, fields, lossy};
use crate::plan::id::Oid;
use crate::plan::scope::Scope;
use crate::recipes::kinds;

/// A larger source file is generated, as a rule.
const LARGEST_SOURCE: usize = 512 * 1024;
/// No person writes lines that are this long on average.
const MINIFIED_LINE: usize = 200;
const VENDORED: [&str; 7] = [
    "vendor",
    "vendored",
    "_vendor",
    "third_party",
    "third-party",
    "node_modules",
    "site-packages",
];
const GENERATED_NAMES: [&str; 4] = [".min.", ".pb.", "_pb2.", ".generated."];
const GENERATED_MARKS: [&str; 2] = ["@generated", "DO NOT EDIT"];
/// How far into a file such a mark is looked for.
const HEAD_BYTES: usize = 500;

/// A file's place in `Tree::files`.
pub type FileId = usize;

pub struct File {
    pub path: String,
    pub blob: Oid,
    /// `None` for a link, a submodule, and code that is vendored or named as generated.
    pub language: Option<Language>,
    /// It is no link or submodule, and a scope can spell its name.
    pub is_plain: bool,
}

/// In the order of their paths.
pub struct Tree {
    pub files: Vec<File>,
}

#[derive(Clone, Copy)]
pub struct Limit {
    pub files: usize,
    pub bytes: usize,
}

pub fn is_vendored(path: &str) -> bool {
    let mut folders = folder_of(path).split('/');
    folders.any(|folder| VENDORED.contains(&folder))
}

/// Empty at the top.
pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// The folders above a path, from its own to the top.
pub fn folders_above(path: &str) -> impl Iterator<Item = &str> {
    let ends = path.rmatch_indices('/').map(|(at, _)| at);
    ends.chain([0]).map(|end| &path[..end])
}

impl File {
    fn parse(entry: &[u8]) -> Option<Self> {
        let is_utf8 = str::from_utf8(entry).is_ok();
        let entry = lossy(entry);
        let (facts, path) = entry.split_once('\t')?;
        let is_plain = is_utf8 && facts.starts_with("100");
        let name = kinds::file_name(path);
        let is_own = || !is_vendored(path) && !GENERATED_NAMES.iter().any(|it| name.contains(it));
        Some(Self {
            language: Language::of(path).filter(|_| is_plain && is_own()),
            blob: Oid(facts.rsplit(' ').next()?.to_owned()),
            path: path.to_owned(),
            is_plain,
        })
    }
}

impl Tree {
    pub async fn read(repo: &Repo, commit: &Oid, archive: &Scope) -> Result<Self> {
        let git = repo.git(["ls-tree", "-r", "-z", "--full-tree", commit.as_str()]);
        let listed = git.bytes().await?;
        let mut files: Vec<_> = fields(&listed).filter_map(File::parse).collect();
        let archived = archive.roots();
        files.retain(|file| {
            !archived.iter().any(|root| file.path.starts_with(root))
                || !archive.contains(&file.path)
        });
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(Self { files })
    }

    pub fn path(&self, file: FileId) -> &str {
        &self.files[file].path
    }

    pub fn find(&self, path: &str) -> Option<FileId> {
        let order = |file: &File| file.path.as_str().cmp(path);
        self.files.binary_search_by(order).ok()
    }

    /// The file at `root`, or those below it. The top is empty.
    pub fn at_or_below(&self, root: &str) -> Range<FileId> {
        if root.is_empty() {
            return 0..self.files.len();
        }
        if let Some(file) = self.find(root) {
            return file..file + 1;
        }
        let folder = format!("{root}/");
        let start = self.files.partition_point(|file| file.path < folder);
        let below = self.files[start..].partition_point(|file| file.path.starts_with(&folder));
        start..start + below
    }

    /// The text of the first of these that fit. Files that no person wrote, or that this clone lacks, are left out.
    pub async fn sources(
        &self,
        repo: &Repo,
        wanted: &[FileId],
        limit: Limit,
    ) -> Vec<(FileId, String)> {
        let wanted = &wanted[..wanted.len().min(limit.files)];
        if wanted.is_empty() {
            return Vec::new();
        }
        let blob = |file: &FileId| &self.files[*file].blob;
        let asked: String = wanted.iter().map(|it| format!("{}\n", blob(it))).collect();
        let git = repo.git(["cat-file", "--buffer", "--batch-check=%(objectsize)"]);
        let sizes = git.input(asked).text().await.unwrap_or_default();

        let mut room = limit.bytes;
        let mut chosen = Vec::new();
        for (file, size) in wanted.iter().zip(sizes.lines()) {
            if let Ok(size) = size.parse::<usize>()
                && size <= room.min(LARGEST_SOURCE)
            {
                room -= size;
                chosen.push(*file);
            }
        }

        let blobs: Vec<_> = chosen.iter().map(blob).collect();
        let contents = repo.blob_contents(&blobs).await.unwrap_or_default();
        let texts = contents.into_iter().map(|bytes| lossy(&bytes));
        let sources = chosen.into_iter().zip(texts);
        sources.filter(|(_, text)| is_handwritten(text)).collect()
    }
}

fn is_handwritten(text: &str) -> bool {
    let head = &text[..text.floor_char_boundary(HEAD_BYTES)];
    !text.contains('\0')
        && text.len() <= HEAD_BYTES + text.lines().count() * MINIFIED_LINE
        && !GENERATED_MARKS.iter().any(|mark| head.contains(mark))
}
