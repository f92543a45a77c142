//! A worktree of the pool, as git sees it.
//!
//! Whatever is in it may have been written by a worker, its `.git` file included, so git is always told where the
//! git directory is and never looks for it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::read::{STATUS, name_status, status};
use super::unedited::Files;
use super::{CheckedOut, Git, Repo, Untracked, fields, lossy};
use crate::error::{Context, Error, Result};
use crate::plan::gate::{Change, ChangeKind};
use crate::plan::id::Oid;
use crate::store;

const LEFTOVERS_FILE: &str = "fanout-leftovers";

#[derive(Debug, Clone)]
pub struct PoolTree {
    pub(super) repo: Repo,
    pub path: PathBuf,
    /// Its own part of the git directory. The pool's names are unique, so git names it after the worktree.
    pub admin: PathBuf,
}

pub struct Snapshot {
    /// What is there now, less the leftovers.
    pub tree: Oid,
    /// The repositories nested in it, which git won't enter.
    pub nested: Vec<PathBuf>,
    /// The tracked files that were written or removed, even if their content is the same.
    pub touched: Vec<String>,
}

/// Changes whenever git writes a worktree's index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct IndexStamp(u64, SystemTime);

/// Tells the pool's entries in the git directory from the user's own worktrees.
pub const POOL_PREFIX: &str = "fanout-pool-";

/// Whether this entry of the git directory stands for a worktree of a pool.
pub fn is_of_the_pool(admin: &Path) -> bool {
    let name = admin.file_name().unwrap_or_default();
    name.to_string_lossy().starts_with(POOL_PREFIX)
}

/// The folder that git names a pool worktree after: itself, or one above if it has dependencies beside it.
pub fn pool_root(worktree: &Path) -> Option<&Path> {
    worktree.ancestors().find(|folder| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let slot = name.strip_prefix(POOL_PREFIX);
        slot.is_some_and(|slot| folder.parent().is_some_and(|above| above.ends_with(slot)))
    })
}

impl Repo {
    pub fn pool_tree(&self, path: &Path) -> PoolTree {
        let name = pool_root(path).unwrap_or(path).file_name();
        let admin = self.common.join("worktrees").join(name.unwrap_or_default());
        PoolTree {
            repo: self.clone(),
            path: path.to_owned(),
            admin,
        }
    }

    /// How a pool worktree differs from `base` right now, untracked files included.
    pub async fn live_changes(&self, worktree: &Path, base: &Oid) -> Result<Vec<Change>> {
        let tree = self.pool_tree(worktree);
        let mut changes = BTreeMap::new();
        let at_base = std::fs::read_to_string(tree.admin.join("HEAD"))
            .is_ok_and(|head| head.trim() == base.as_str());
        if !at_base {
            let head = tree.git(["rev-parse", "HEAD"]).oid().await?;
            for change in self.changes(base, &head).await? {
                changes.insert(change.path, change.kind);
            }
        }

        self.config().await?;
        let leftovers = tree.leftovers();
        let shown = status(tree.git(STATUS).args(["-uall"])).await?;
        let modified = shown.iter().filter(|it| it.kind == ChangeKind::Modified);
        let modified: Vec<_> = modified.map(|change| change.path.as_bytes()).collect();
        let unedited = tree.unedited(&modified).await?;
        for Change { path, kind } in shown.iter().cloned() {
            let is_leftover = kind == ChangeKind::Added && covers(&leftovers, &path);
            if !is_leftover && !unedited.contains(path.as_bytes()) {
                changes.entry(path).or_insert(kind);
            }
        }
        Ok(changes
            .into_iter()
            .map(|(path, kind)| Change { path, kind })
            .collect())
    }

    pub async fn live_diff(&self, worktree: &Path, base: &Oid) -> Result<String> {
        self.diff(base, &self.pool_tree(worktree).snapshot(base).await?.tree)
            .await
    }
}

impl PoolTree {
    pub fn git(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Git {
        self.git_of(&self.admin, &self.path, args)
    }

    /// Where the git folder that commands get is kept, unless it is in the worktree itself.
    pub fn commands_git(&self) -> PathBuf {
        let root = pool_root(&self.path).unwrap_or(&self.path);
        root.with_file_name("git")
    }

    /// git on the files in `folder`, with the objects and config of `store`. The worktree's own files pass through the
    /// filters that `Repo::config` found last.
    pub fn git_of(
        &self,
        store: &Path,
        folder: &Path,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Git {
        let option =
            |name: &str, path: &Path| OsString::from_iter([OsStr::new(name), path.as_os_str()]);
        let mut git = self.repo.plain(self.repo.at(folder).git(args));
        if folder == self.path {
            for filter in self.repo.last_config().filters() {
                git = git.set(&filter.key, self.repo.filter_for(folder, filter));
            }
            if store == self.admin && self.is_sparse() {
                git = git
                    .set("core.sparseCheckout", "true")
                    .set("core.sparseCheckoutCone", "true");
            }
        }
        git.option(option("--git-dir=", store))
            .option(option("--work-tree=", folder))
    }

    /// The files that `setup` and `.worktreeinclude` put here. A closing slash stands for all in a folder.
    pub fn leftovers(&self) -> BTreeSet<String> {
        fields(&std::fs::read(self.admin.join(LEFTOVERS_FILE)).unwrap_or_default())
            .map(lossy)
            .collect()
    }

    pub fn set_leftovers(&self, paths: &BTreeSet<String>) -> Result<()> {
        let listing: String = paths
            .iter()
            .flat_map(|path| [path.as_str(), "\0"])
            .collect();
        store::replace(&self.admin.join(LEFTOVERS_FILE), listing.as_bytes())
    }

    /// Moves `HEAD` alone, and no branch that a worker has switched to. `checkout` and `reset` would also take the
    /// whole repository's `packed-refs.lock`, which a kill would leave in the user's way.
    pub async fn detach_at(&self, commit: &Oid) -> Result<()> {
        let is_shared = self
            .repo
            .last_config()
            .get("core.sharedrepository")
            .is_some();
        if !is_shared && !self.repo.has_reftable() {
            return store::replace(&self.admin.join("HEAD"), format!("{commit}\n").as_bytes());
        }
        self.git(["update-ref", "--no-deref", "HEAD", commit.as_str()])
            .run()
            .await
    }

    pub async fn head(&self) -> Result<Oid> {
        let head = std::fs::read_to_string(self.admin.join("HEAD")).unwrap_or_default();
        if head.is_empty() || head.starts_with("ref:") {
            self.git(["rev-parse", "HEAD"]).oid().await
        } else {
            Ok(Oid(head.trim().to_owned()))
        }
    }

    /// False if its part of the git directory was deleted, as by `git worktree prune`.
    pub fn has_admin(&self) -> bool {
        self.admin.join("HEAD").exists()
    }

    pub fn index_stamp(&self) -> Option<IndexStamp> {
        let found = self.admin.join("index").metadata().ok()?;
        Some(IndexStamp(found.ino(), found.modified().ok()?))
    }

    /// Whether every tracked file is as `commit` was checked out, down to its time and permissions.
    pub async fn is_untouched(&self, commit: &Oid) -> Result<bool> {
        let checked_out = self.checked_out_at(commit);
        if let Some(touched) = checked_out.as_ref().and_then(CheckedOut::touched) {
            return Ok(touched.is_empty());
        }
        let diff = [
            "diff-index",
            "--name-only",
            "--ignore-submodules=all",
            commit.as_str(),
            "--",
        ];
        Ok(self.git(diff).bytes().await?.is_empty())
    }

    /// Whether a tracked file or folder is there in another letter case, which no checkout puts right.
    pub async fn has_respelled(&self) -> Result<bool> {
        let git = |args: &[&str]| self.git(args);
        Ok(!self.repo.respelled(&self.path, &git).await?.old.is_empty())
    }

    /// The files that the index has otherwise than `commit`. No file is looked at.
    pub async fn staged_otherwise(&self, commit: &Oid) -> Result<Vec<String>> {
        let diff = [
            "diff-index",
            "--cached",
            "-z",
            "--name-only",
            "--ignore-submodules=all",
            commit.as_str(),
            "--",
        ];
        Ok(fields(&self.git(diff).bytes().await?).map(lossy).collect())
    }

    /// The tracked files that git does not take for clean, whether or not anybody has edited them.
    pub async fn differing(&self) -> Result<Vec<String>> {
        let diff = self.git(["diff-files", "-z", "--name-only", "--ignore-submodules=all"]);
        Ok(fields(&diff.bytes().await?).map(lossy).collect())
    }

    /// How an index that commands were given differs from `commit`, if they have written it. It is read as a list of
    /// names, under the user's config.
    pub async fn staged_in(&self, index: &Path, commit: &Oid) -> Result<Vec<Change>> {
        let written = |index: &Path| {
            let found = index.symlink_metadata().ok()?;
            found.modified().ok().filter(|_| found.is_file())
        };
        if written(index).is_none() || written(index) == written(&self.admin.join("index")) {
            return Ok(Vec::new());
        }
        let diff = self
            .git(["diff-index", "--cached", "-z", "--name-status"])
            .args(["--no-renames", "--ignore-submodules=all"])
            .args([commit.as_str(), "--"])
            .env("GIT_INDEX_FILE", index);
        Ok(name_status(&diff.bytes().await?))
    }

    /// The tree that was checked out, with these files as they are now and without the `removed` ones.
    pub async fn tree_with(&self, files: &[String], removed: &[String]) -> Result<Oid> {
        let folder = self.repo.scratch_folder()?;
        let index = folder.path().join("index");
        link_index(&self.admin.join("index"), &index).context("read a worktree's index")?;
        let git = |args: &[&str]| self.git(args).env("GIT_INDEX_FILE", &index);

        let files = files.iter().map(String::as_bytes);
        let (mut gone, written): (Vec<_>, Vec<_>) = files.partition(|path| self.is_gone(path));
        gone.extend(removed.iter().map(String::as_bytes));
        write_tree(&git, &gone, &written).await
    }

    async fn unedited<'a>(&self, differing: &[&'a [u8]]) -> Result<HashSet<&'a [u8]>> {
        let files = Files {
            root: &self.path,
            git: &|args| self.git(args),
        };
        self.repo.unedited_among(&files, differing).await
    }

    /// The tracked files that somebody has edited, so that git would commit them otherwise than `commit` has them.
    pub async fn edited(&self, commit: &Oid) -> Result<Vec<String>> {
        // git notes the files that were only touched as clean, and would then never put them back.
        let folder = self.repo.scratch_folder()?;
        let index = folder.path().join("index");
        link_index(&self.admin.join("index"), &index).context("read a worktree's index")?;
        let diff = self.git([
            "diff",
            "--name-only",
            "-z",
            "--no-renames",
            "--ignore-submodules=all",
            commit.as_str(),
        ]);
        let changed = diff
            .args(["--"])
            .set("diff.autoRefreshIndex", "true")
            .env("GIT_INDEX_FILE", index);
        let changed = changed.bytes().await?;
        let mut changed: Vec<_> = fields(&changed).collect();
        let unedited = self.unedited(&changed).await?;
        changed.retain(|path| !unedited.contains(path));
        Ok(changed.into_iter().map(lossy).collect())
    }

    /// It works on an index of its own, so it disturbs nobody.
    pub async fn snapshot(&self, base: &Oid) -> Result<Snapshot> {
        self.snapshot_with(base, &Untracked::Anywhere).await
    }

    /// The same, for a caller that knows where its new files can be.
    pub async fn snapshot_with(&self, base: &Oid, new_files: &Untracked) -> Result<Snapshot> {
        if !self.path.is_dir() {
            return Err(Error::new(format!(
                "the worktree {} was deleted",
                self.path.display()
            )));
        }
        self.repo.config().await?;
        let folder = self.repo.scratch_folder()?;
        let index = folder.path().join("index");
        let store = if self.has_admin() {
            &self.admin
        } else {
            &self.repo.common
        };
        // The checksum is half the cost of writing an index. Others must keep it, as an older libgit2 insists on one.
        let git = |args: &[&str]| {
            self.git_of(store, &self.path, args)
                .env("GIT_INDEX_FILE", &index)
                .set("index.skipHash", "true")
        };
        if link_index(&self.admin.join("index"), &index).is_err() {
            git(&["read-tree", base.as_str()]).run().await?;
        }

        let checked_out = self.checked_out_at(base);
        let differing = async {
            if let Some(touched) = checked_out.as_ref().and_then(CheckedOut::touched) {
                return Ok(listing(&touched));
            }
            let diff = git(&["diff-files", "-z", "--name-only"]);
            diff.args(["--ignore-submodules=dirty"]).bytes().await
        };
        let (untracked, touched) = tokio::try_join!(
            new_files.list(git(&["ls-files", "-z", "--others", "--exclude-standard"])),
            differing,
        )?;

        let leftovers = self.leftovers();
        let untracked = fields(&untracked).filter(|path| !covers(&leftovers, &lossy(path)));
        let (nested, mut new): (Vec<_>, Vec<_>) = untracked.partition(|path| path.ends_with(b"/"));
        let (mut gone, mut changed): (Vec<_>, Vec<_>) =
            fields(&touched).partition(|path| self.is_gone(path));
        let left_out = self.left_out();
        gone.retain(|path| !covers(&left_out, &lossy(path)));
        let files = Files {
            root: &self.path,
            git: &git,
        };
        let respelled = self.repo.respelled(&self.path, &git).await?;
        changed.retain(|path| !respelled.old.contains(*path));
        gone.extend(respelled.old.iter().map(Vec::as_slice));
        new.extend(respelled.new.iter().map(Vec::as_slice));
        let unedited = self.repo.unedited_among(&files, &changed).await?;
        changed.retain(|path| !unedited.contains(path));

        // Only the index says that an ignored file was added by force, or is to be tracked no longer.
        let index = self.commands_git().join("index");
        let mut staged = self.staged_in(&index, base).await.unwrap_or_default();
        staged.retain(|change| {
            let found = self.metadata(change.path.as_ref());
            found.is_some_and(|found| !found.is_dir()) && !covers(&leftovers, &change.path)
        });
        let of_kind = |kind| {
            let changes = staged.iter().filter(|change| change.kind == kind);
            changes.map(|it| it.path.as_bytes()).collect::<HashSet<_>>()
        };
        new.extend(of_kind(ChangeKind::Added));
        let untracked_since = of_kind(ChangeKind::Deleted);
        if !untracked_since.is_empty() {
            let ignored = git(&["ls-files", "-z", "--cached", "--ignored"]);
            for path in fields(&ignored.args(["--exclude-standard"]).bytes().await?) {
                if let Some(path) = untracked_since.get(path) {
                    changed.retain(|other| other != path);
                    gone.push(path);
                }
            }
        }

        let written = [changed, new].concat();
        let mut tree = None;
        if let Some(checked_out) = &checked_out {
            tree = checked_out.tree_with(&gone, &written).await?;
        }
        Ok(Snapshot {
            tree: match tree {
                Some(tree) => tree,
                None => write_tree(&git, &gone, &written).await?,
            },
            nested: nested
                .into_iter()
                .map(|path| self.path.join(OsStr::from_bytes(path)))
                .collect(),
            touched: fields(&touched).map(lossy).collect(),
        })
    }

    fn is_gone(&self, path: &[u8]) -> bool {
        self.metadata(Path::new(OsStr::from_bytes(path))).is_none()
    }

    /// What lies beyond a link is not in the worktree.
    pub fn metadata(&self, path: &Path) -> Option<std::fs::Metadata> {
        let beyond_link = path
            .ancestors()
            .skip(1)
            .any(|folder| self.path.join(folder).is_symlink());
        if beyond_link {
            return None;
        }
        self.path.join(path).symlink_metadata().ok()
    }
}

/// Brings these paths of git's index up to date, and gives its tree.
async fn write_tree(
    git: &(dyn Fn(&[&str]) -> Git + Sync),
    gone: &[&[u8]],
    written: &[&[u8]],
) -> Result<Oid> {
    // Removals go first and by force, as a file may have become a folder, or a folder a file or a link.
    for (how, paths) in [("--force-remove", gone), ("--remove", written)] {
        if !paths.is_empty() {
            git(&["update-index", "--add", "--replace", how, "-z", "--stdin"])
                .input(listing(paths))
                .run()
                .await?;
        }
    }
    let tree = git(&["write-tree"]).oid().await;
    tree.context("save the worktree")
}

/// For git alone, which never writes an index in place.
pub fn link_index(index: &Path, to: &Path) -> std::io::Result<()> {
    std::fs::hard_link(index, to).or_else(|_| copy_index(index, to))
}

/// It keeps the index's time, by which git knows the files that changed within the same second.
pub fn copy_index(index: &Path, to: &Path) -> std::io::Result<()> {
    let written = index.metadata()?.modified()?;
    std::fs::copy(index, to)?;
    std::fs::File::open(to)?.set_modified(written)
}

pub(super) fn listing(paths: &[&[u8]]) -> Vec<u8> {
    let mut listing = paths.join(&0);
    listing.push(0);
    listing
}

fn covers(leftovers: &BTreeSet<String>, path: &str) -> bool {
    leftovers.contains(path)
        || path
            .match_indices('/')
            .any(|(at, _)| leftovers.contains(&path[..=at]))
}
