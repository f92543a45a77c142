//! Reads of commits and of the user's checkout. None takes a lock.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use super::{Git, Repo, fields, lossy};
use crate::error::{Error, Result};
use crate::plan::gate::{Change, ChangeKind};
use crate::plan::id::Oid;

impl Repo {
    /// `None` where libgit2 has no answer: it can't open reftable or SHA-256 repositories, or fetch absent objects.
    pub(super) async fn in_process<T: Send + 'static>(
        &self,
        read: impl FnOnce(&git2::Repository) -> Result<T, git2::Error> + Send + 'static,
    ) -> Option<T> {
        let (handles, common) = (self.handles.clone(), self.common.clone());
        tokio::task::spawn_blocking(move || handles.with_one(&common, read))
            .await
            .ok()?
            .ok()
    }

    pub async fn tip(&self, branch: &str) -> Result<Option<Oid>> {
        let name = format!("refs/heads/{branch}");
        let own = name.clone();
        if let Some(tip) = self.in_process(move |repo| repo.refname_to_id(&own)).await {
            return Ok(Some(Oid(tip.to_string())));
        }
        Ok(self.ref_tips(&[&name]).await?.remove(&name))
    }

    /// The refs that match these patterns of `git for-each-ref`, by their full names.
    pub async fn ref_tips(&self, patterns: &[&str]) -> Result<BTreeMap<String, Oid>> {
        let listed = self
            .git(["for-each-ref", "--format=%(objectname) %(refname)"])
            .args(patterns)
            .text()
            .await?;
        let refs = listed.lines().filter_map(|line| line.split_once(' '));
        Ok(refs
            .map(|(tip, name)| (name.to_owned(), Oid(tip.to_owned())))
            .collect())
    }

    /// The full names of the refs below `folder`, which ends in a slash.
    pub async fn refs_in(&self, folder: &str) -> Result<Vec<String>> {
        let pattern = format!("{folder}*");
        let list = move |repo: &git2::Repository| {
            let mut refs = repo.references_glob(&pattern)?;
            refs.names().map(|name| name.map(String::from)).collect()
        };
        match self.in_process::<Vec<_>>(list).await {
            Some(mut names) => {
                names.sort();
                Ok(names)
            }
            None => Ok(self.ref_tips(&[folder]).await?.into_keys().collect()),
        }
    }

    pub async fn parent(&self, commit: &Oid) -> Result<Oid> {
        let own = commit.clone();
        match self
            .in_process(move |repo| repo.find_commit(own.0.parse()?)?.parent_id(0))
            .await
        {
            Some(parent) => Ok(Oid(parent.to_string())),
            None => {
                self.git(["rev-parse", "--verify", &format!("{commit}^")])
                    .oid()
                    .await
            }
        }
    }

    /// `None` if they share no history, or if this clone lacks either.
    pub async fn merge_base(&self, one: &Oid, other: &Oid) -> Option<Oid> {
        match self.known_merge_base(one, other).await {
            Some(base) => Some(base),
            None => self
                .git(["merge-base", one.as_str(), other.as_str()])
                .env("GIT_NO_LAZY_FETCH", "1")
                .oid()
                .await
                .ok(),
        }
    }

    /// As far as that can be found with no process.
    pub(super) async fn known_merge_base(&self, one: &Oid, other: &Oid) -> Option<Oid> {
        let (one, other) = (one.clone(), other.clone());
        let read = self.in_process(move |repo| repo.merge_base(one.0.parse()?, other.0.parse()?));
        Some(Oid(read.await?.to_string()))
    }

    /// A commit counts as its own ancestor. False if this clone lacks either.
    pub async fn is_ancestor(&self, commit: &Oid, of: &Oid) -> bool {
        self.merge_base(commit, of).await.as_ref() == Some(commit)
    }

    /// Whether the two are one commit, or one was made from the other by a rebase or an amendment. Those keep the
    /// author and the time of writing.
    pub async fn is_copy_of(&self, copy: &Oid, original: &Oid) -> bool {
        let authorship = |commit: &Oid| {
            self.git(["rev-list", "-1", "--no-commit-header", "--format=%at %ae"])
                .args([commit.as_str(), "--"])
                .text()
        };
        let both = tokio::try_join!(authorship(copy), authorship(original));
        both.is_ok_and(|(copy, original)| copy == original)
    }

    pub async fn tree(&self, commit: &Oid) -> Result<Oid> {
        let own = commit.clone();
        match self
            .in_process(move |repo| Ok(tree_of(repo, &own)?.id()))
            .await
        {
            Some(tree) => Ok(Oid(tree.to_string())),
            None => {
                self.git(["rev-parse", "--verify", &format!("{commit}^{{tree}}")])
                    .oid()
                    .await
            }
        }
    }

    pub async fn files(&self, commit: &Oid) -> Result<Vec<String>> {
        let listed = self
            .git([
                "ls-tree",
                "-r",
                "-z",
                "--name-only",
                "--full-tree",
                commit.as_str(),
            ])
            .bytes()
            .await?;
        Ok(fields(&listed).map(lossy).collect())
    }

    /// `None` if the commit or tree has no file there.
    pub async fn file(&self, commit: &Oid, path: &str) -> Result<Option<Vec<u8>>> {
        let own = commit.clone();
        let wanted = path.to_owned();
        let read =
            self.in_process(
                move |repo| match tree_of(repo, &own)?.get_path(Path::new(&wanted)) {
                    Ok(entry) if entry.kind() == Some(git2::ObjectType::Blob) => {
                        Ok(Some(repo.find_blob(entry.id())?.content().to_vec()))
                    }
                    Err(error) if error.class() != git2::ErrorClass::Tree => Err(error),
                    _ => Ok(None),
                },
            );
        if let Some(found) = read.await {
            return Ok(found);
        }
        let listed = self
            .git(["ls-tree", "-z", "--full-tree", commit.as_str()])
            .paths([path])
            .text()
            .await?;
        let entry = listed
            .strip_suffix(&format!("\t{path}\0"))
            .unwrap_or_default();
        match entry.split(' ').collect::<Vec<_>>()[..] {
            [_, "blob", blob] => self.git(["cat-file", "blob", blob]).bytes().await.map(Some),
            _ => Ok(None),
        }
    }

    /// Staged, unstaged and untracked files in the user's checkout.
    pub async fn uncommitted(&self) -> Result<Vec<String>> {
        if self.is_bare() {
            return Ok(Vec::new());
        }
        Ok(status(self.git(STATUS).args(["-uall"]))
            .await?
            .into_iter()
            .map(|change| change.path)
            .collect())
    }

    /// Those of these tracked files that have staged or unstaged edits.
    pub async fn edited(&self, paths: &[&str]) -> Result<Vec<String>> {
        // A long list would not fit on a command line, and git would match it slowly.
        let git = self
            .git(STATUS)
            .args(["-uno"])
            .paths(if paths.len() <= 200 { paths } else { &[] });
        let wanted: HashSet<_> = paths.iter().copied().collect();
        let edited = status(git).await?.into_iter().map(|change| change.path);
        Ok(edited
            .filter(|path| wanted.contains(path.as_str()))
            .collect())
    }
}

/// Looking into a submodule would start a git there, under whatever config lies in it.
pub(super) const STATUS: [&str; 5] = [
    "status",
    "--porcelain",
    "-z",
    "--no-renames",
    "--ignore-submodules=dirty",
];

pub(super) async fn status(git: Git) -> Result<Vec<Change>> {
    let change = |entry: &[u8]| match entry.split_at_checked(3) {
        Some((status, path)) => Ok(Change {
            path: lossy(path),
            kind: kind(status),
        }),
        None => Err(Error::new("git status printed an entry with no path")),
    };
    fields(&git.bytes().await?).map(change).collect()
}

/// Reads what a diff printed under `-z --name-status`.
pub(super) fn name_status(listed: &[u8]) -> Vec<Change> {
    let fields: Vec<_> = fields(listed).collect();
    let change = |[status, path]: &[&[u8]; 2]| Change {
        path: lossy(path),
        kind: kind(status),
    };
    fields.as_chunks().0.iter().map(change).collect()
}

fn kind(status: &[u8]) -> ChangeKind {
    if status.contains(&b'D') {
        ChangeKind::Deleted
    } else if status.contains(&b'A') || status.contains(&b'?') {
        ChangeKind::Added
    } else {
        ChangeKind::Modified
    }
}

pub(super) fn tree_of<'a>(
    repo: &'a git2::Repository,
    commit: &Oid,
) -> Result<git2::Tree<'a>, git2::Error> {
    repo.find_object(commit.0.parse()?, None)?.peel_to_tree()
}
