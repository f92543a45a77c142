//! The files that differ between two trees, by their objects: their sizes, their contents, and what a commit has already.

use std::collections::HashSet;

use super::trees::{Entry, GITLINK_MODE, LINK_MODE};
use super::{Repo, lossy};
use crate::error::{Error, Result};
use crate::plan::gate::Change;
use crate::plan::id::Oid;

pub struct ChangedFile {
    pub change: Change,
    /// Each is `None` where there is no file, or a submodule.
    pub old: Option<Oid>,
    pub new: Option<Oid>,
    /// It is a symbolic link now.
    pub is_link: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Match {
    Anywhere,
    WholeWords,
}

impl Repo {
    pub async fn changed_files(&self, from: &Oid, to: &Oid) -> Result<Vec<ChangedFile>> {
        let blob = |entry: Option<Entry>| match entry {
            Some(entry) if entry.mode != GITLINK_MODE => Some(entry.object),
            _ => None,
        };
        let mut files = Vec::new();
        for difference in self.differences(from, to).await? {
            files.push(ChangedFile {
                change: difference.change(),
                is_link: matches!(
                    difference.new,
                    Some(Entry {
                        mode: LINK_MODE,
                        ..
                    })
                ),
                old: blob(difference.old),
                new: blob(difference.new),
            });
        }
        Ok(files)
    }

    /// In bytes, and in the same order.
    pub async fn blob_sizes(&self, blobs: &[&Oid]) -> Result<Vec<u64>> {
        let own: Vec<_> = blobs.iter().map(|blob| blob.0.clone()).collect();
        let read = self.in_process(move |repo| {
            let objects = repo.odb()?;
            own.iter()
                .map(|blob| Ok(objects.read_header(blob.parse()?)?.0 as u64))
                .collect()
        });
        if let Some(sizes) = read.await {
            return Ok(sizes);
        }

        let git = self.git(["cat-file", "--batch-check=%(objectsize)"]);
        let listed = git.input(one_a_line(blobs)).text().await?;
        listed
            .lines()
            .map(|size| size.parse().map_err(|_| unreadable("cat-file")))
            .collect()
    }

    /// In the same order. All are held in memory.
    pub async fn blob_contents(&self, blobs: &[&Oid]) -> Result<Vec<Vec<u8>>> {
        let git = self.git(["cat-file", "--batch=%(objectsize)"]);
        let printed = git.input(one_a_line(blobs)).bytes().await?;
        let mut rest = printed.as_slice();
        let mut next = || {
            let (header, after) = rest.split_at(rest.iter().position(|byte| *byte == b'\n')?);
            let (content, after) = after[1..].split_at_checked(lossy(header).parse().ok()?)?;
            rest = after.get(1..)?;
            Some(content.to_vec())
        };
        blobs
            .iter()
            .map(|_| next().ok_or_else(|| unreadable("cat-file")))
            .collect()
    }

    /// As `blob_contents`, with no process where libgit2 can read them.
    pub async fn small_blob_contents(&self, blobs: &[&Oid]) -> Result<Vec<Vec<u8>>> {
        let own: Vec<_> = blobs.iter().map(|blob| blob.0.clone()).collect();
        let read = self.in_process(move |repo| {
            own.iter()
                .map(|blob| Ok(repo.find_blob(blob.parse()?)?.content().to_vec()))
                .collect()
        });
        match read.await {
            Some(contents) => Ok(contents),
            None => self.blob_contents(blobs).await,
        }
    }

    /// The object of every file in the commit.
    pub async fn blobs_of(&self, commit: &Oid) -> Result<HashSet<String>> {
        let git = self.git(["ls-tree", "-r", "--full-tree", "--object-only"]);
        let listed = git.args([commit.as_str()]).text().await?;
        Ok(listed.lines().map(str::to_owned).collect())
    }

    /// Those of these one-line texts that some file of the commit holds. They never appear in a list of processes.
    pub async fn texts_in(
        &self,
        commit: &Oid,
        texts: &[&str],
        how: Match,
    ) -> Result<HashSet<String>> {
        if texts.is_empty() {
            return Ok(HashSet::new());
        }
        let mut git = self
            .git(["grep", "--no-color", "--no-line-number", "--no-column"])
            .args(["--no-recurse-submodules", "-a", "-h", "-o", "-F", "-f", "-"]);
        if how == Match::WholeWords {
            git = git.args(["-w"]);
        }
        let git = git.args([commit.as_str(), "--"]).input(texts.join("\n"));
        let printed = lossy(&git.matches().await?);

        // Where one text is part of another, git prints only the longer.
        let found: HashSet<_> = printed.lines().collect();
        let mut present = HashSet::new();
        for text in texts {
            if found.contains(text) || found.iter().any(|longer| longer.contains(text)) {
                present.insert((*text).to_owned());
            }
        }
        Ok(present)
    }

    /// Whether the commit's history has a file of this many bytes or more that no remote is known to have.
    pub async fn has_unpushed_blob_from(&self, commit: &Oid, bytes: u64) -> Result<bool> {
        let git = self
            .git(["rev-list", "--objects", "--quiet", "--missing=allow-any"])
            .args([format!("--filter=blob:limit={bytes}")])
            .args(["--filter-print-omitted", commit.as_str()])
            .args(["--not", "--remotes", "--"]);
        Ok(git.text().await?.lines().any(|line| line.starts_with('~')))
    }

    pub async fn commit_message(&self, commit: &Oid) -> Result<String> {
        let object = self.git(["cat-file", "commit", commit.as_str()]);
        let object = object.text().await?;
        let (_, message) = object.split_once("\n\n").unwrap_or_default();
        Ok(message.to_owned())
    }
}

fn one_a_line(blobs: &[&Oid]) -> String {
    blobs.iter().map(|blob| format!("{blob}\n")).collect()
}

fn unreadable(command: &str) -> Error {
    Error::new(format!("git {command} could not list a changed file"))
        .hint("Check the repository with `git fsck`.")
}
