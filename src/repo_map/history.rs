//! Which files changed together in the latest commits, under the names that they have now.

use std::collections::HashMap;
use std::time::Duration;

use super::tree::{FileId, Tree};
use crate::error::Result;
use crate::git::{Repo, fields};
use crate::plan::id::Oid;

/// A commit of more files is a sweep, such as a reformat, and says nothing of what belongs together.
const MOST_FILES: usize = 30;
const PATIENCE: Duration = Duration::from_secs(5);

/// What git printed of the commits, before their paths are looked up in a tree.
#[derive(Default)]
pub struct Log(Vec<u8>);

impl Log {
    /// Empty where git can't say in good time: the history is only evidence.
    pub async fn read(repo: &Repo, tip: &Oid, commits: usize) -> Self {
        let read = tokio::time::timeout(PATIENCE, changes(repo, tip, commits));
        match read.await {
            Ok(Ok(printed)) => Self(printed),
            _ => Self::default(),
        }
    }

    /// The files of each commit that `tree` still has, newest commit first.
    pub fn commits(&self, tree: &Tree) -> Vec<Vec<FileId>> {
        let mut renamed: HashMap<&[u8], Option<FileId>> = HashMap::new();
        let mut commits: Vec<Vec<Option<FileId>>> = Vec::new();
        let mut fields = fields(&self.0);
        while let Some(field) = fields.next() {
            // What is no status, such as `M` or `R100`, is the id of the next commit.
            if !field[0].is_ascii_uppercase() {
                commits.push(Vec::new());
                continue;
            }
            let old_name = if field[0] == b'R' {
                fields.next()
            } else {
                None
            };
            let (Some(path), Some(commit)) = (fields.next(), commits.last_mut()) else {
                break;
            };
            let file = match renamed.get(path) {
                Some(file) => *file,
                None => str::from_utf8(path).ok().and_then(|path| tree.find(path)),
            };
            match old_name {
                Some(old_name) => drop(renamed.insert(old_name, file)),
                None => commit.push(file),
            }
        }

        let mut kept = Vec::new();
        for commit in commits.into_iter().filter(|it| it.len() <= MOST_FILES) {
            let mut files: Vec<_> = commit.into_iter().flatten().collect();
            files.sort_unstable();
            files.dedup();
            if !files.is_empty() {
                kept.push(files);
            }
        }
        kept
    }
}

/// Only exact renames are followed, as they need no file's content. A first commit is left out, as it is an import.
async fn changes(repo: &Repo, tip: &Oid, commits: usize) -> Result<Vec<u8>> {
    let list = repo.git(["rev-list", "--no-merges", &format!("--max-count={commits}")]);
    let commits = list.args([tip.as_str(), "--"]).bytes().await?;
    let git = repo
        .git(["diff-tree", "--stdin", "-r", "-z"])
        .args(["--name-status", "--find-renames=100%"]);
    git.input(commits).bytes().await
}
