//! A worktree of the pool, as git sees it.
//!
//! Whatever is in it may have been written by a worker, its `.git` file included, so git is always told where the
//! git directory is and never looks for it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::read::{STATUS, status};
use super::{Git, Repo, fields, lossy};
use crate::error::{Context, Error, Result};
use crate::plan::gate::{Change, ChangeKind};
use crate::plan::id::Oid;
use crate::store;

const LEFTOVERS_FILE: &str = "fanout-leftovers";

#[derive(Debug, Clone)]
pub struct PoolTree {
    repo: Repo,
    pub path: PathBuf,
    /// Its own part of the git directory. The pool's names are unique, so git names it after the worktree.
    pub admin: PathBuf,
}

impl Repo {
    pub fn pool_tree(&self, path: &Path) -> PoolTree {
        let admin = self.common.join("worktrees").join(path.file_name().unwrap_or_default());
        PoolTree { repo: self.clone(), path: path.to_owned(), admin }
    }

    /// How a pool worktree differs from `base` right now, untracked files included.
    pub async fn live_changes(&self, worktree: &Path, base: &Oid) -> Result<Vec<Change>> {
        let tree = self.pool_tree(worktree);
        let mut changes = BTreeMap::new();
        let at_base = std::fs::read_to_string(tree.admin.join("HEAD")).is_ok_and(|head| head.trim() == base.as_str());
        if !at_base {
            let head = tree.git(["rev-parse", "HEAD"]).oid().await?;
            changes.extend(self.changes(base, &head).await?.into_iter().map(|change| (change.path, change.kind)));
        }
        let leftovers = tree.leftovers();
        for Change { path, kind } in status(tree.git(STATUS).args(["-uall"])).await? {
            if kind != ChangeKind::Added || !covers(&leftovers, &path) {
                changes.entry(path).or_insert(kind);
            }
        }
        Ok(changes.into_iter().map(|(path, kind)| Change { path, kind }).collect())
    }

    pub async fn live_diff(&self, worktree: &Path, base: &Oid) -> Result<String> {
        self.diff(base, &self.pool_tree(worktree).snapshot(base).await?.0).await
    }
}

impl PoolTree {
    pub fn git(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Git {
        self.git_of(&self.admin, &self.path, args)
    }

    /// git on the files in `folder`, with the objects and config of `store`.
    pub fn git_of(&self, store: &Path, folder: &Path, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Git {
        let option = |name: &str, path: &Path| OsString::from_iter([OsStr::new(name), path.as_os_str()]);
        let git = self.repo.plain(self.repo.at(folder).git(args));
        git.option(option("--git-dir=", store)).option(option("--work-tree=", folder))
    }

    /// The files that `setup` and `.worktreeinclude` put here. A closing slash stands for all in a folder.
    pub fn leftovers(&self) -> BTreeSet<String> {
        fields(&std::fs::read(self.admin.join(LEFTOVERS_FILE)).unwrap_or_default()).map(lossy).collect()
    }

    pub fn set_leftovers(&self, paths: &BTreeSet<String>) -> Result<()> {
        let listing: String = paths.iter().flat_map(|path| [path.as_str(), "\0"]).collect();
        store::replace(&self.admin.join(LEFTOVERS_FILE), listing.as_bytes())
    }

    /// The tree of what is here now, less the leftovers, and the repositories nested in it, which git won't enter.
    /// It works on an index of its own, so it disturbs nobody.
    pub async fn snapshot(&self, base: &Oid) -> Result<(Oid, Vec<PathBuf>)> {
        if !self.path.is_dir() {
            return Err(Error::new(format!("the worktree {} was deleted", self.path.display())));
        }
        let folder = self.repo.scratch_folder()?;
        let index = folder.path().join("index");
        let store = if self.admin.join("HEAD").exists() { &self.admin } else { &self.repo.common };
        let git = |args: &[&str]| self.git_of(store, &self.path, args).env("GIT_INDEX_FILE", &index);
        // A link keeps the index's time, by which git knows the files that changed within the same second.
        if std::fs::hard_link(self.admin.join("index"), &index).is_err() {
            git(&["read-tree", base.as_str()]).run().await?;
        }
        let listed = git(&["ls-files", "-z", "-t", "--modified", "--others", "--exclude-standard"]).bytes().await?;
        let (leftovers, mut tracked, mut new, mut nested) = (self.leftovers(), Vec::new(), Vec::new(), Vec::new());
        for (tag, path) in fields(&listed).filter_map(|entry| entry.split_at_checked(2)) {
            match tag {
                b"? " if covers(&leftovers, &lossy(path)) => {}
                b"? " if path.ends_with(b"/") => nested.push(self.path.join(OsStr::from_bytes(path))),
                b"? " => new.extend([path, b"\0"].concat()),
                _ => tracked.push(path),
            }
        }
        // Removals go first and by force, as a file may have become a folder, or a folder a file or a link.
        let (gone, changed): (Vec<_>, Vec<_>) = tracked.into_iter().partition(|path| self.is_gone(path));
        let listing = |paths: Vec<&[u8]>| paths.into_iter().flat_map(|path| [path, b"\0"]).collect::<Vec<_>>().concat();
        for (how, paths) in [("--force-remove", listing(gone)), ("--remove", [listing(changed), new].concat())] {
            if !paths.is_empty() {
                git(&["update-index", "--add", "--replace", how, "-z", "--stdin"]).input(paths).run().await?;
            }
        }
        Ok((git(&["write-tree"]).oid().await.context("save the worktree")?, nested))
    }

    fn is_gone(&self, path: &[u8]) -> bool {
        let path = Path::new(OsStr::from_bytes(path));
        let beyond_link = path.ancestors().skip(1).any(|folder| self.path.join(folder).is_symlink());
        beyond_link || self.path.join(path).symlink_metadata().is_err()
    }
}

fn covers(leftovers: &BTreeSet<String>, path: &str) -> bool {
    leftovers.contains(path) || path.match_indices('/').any(|(at, _)| leftovers.contains(&path[..=at]))
}
