//! Finds where a worktree may have untracked files, reading only the folders that have changed since the last look.
//!
//! A folder's change time moves whenever it gains or loses an entry, and no program can set it back. Unlike an event,
//! that can't be missed.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use super::read::tree_of;
use super::{Git, MOST_PATHS, Repo};
use crate::error::Result;
use crate::plan::id::Oid;
use crate::sync::lock;

/// A folder that changed less long ago may change again within the same tick of the kernel's clock.
const TICK: Duration = Duration::from_millis(20);
/// The same, on a file system that keeps whole seconds.
const COARSE_TICK: Duration = Duration::from_secs(3);

/// The tracked folders of one worktree, as they were last read.
#[derive(Default, Clone)]
pub struct SeenFolders(Arc<Mutex<HashMap<PathBuf, Folder>>>);

struct Folder {
    /// `None` if it was too new to go by.
    stamp: Option<Stamp>,
    tree: git2::Oid,
    /// The tracked folders in it.
    inner: Vec<(OsString, git2::Oid)>,
    /// The entries that the tree lacks, or has as a file where this is a folder or the other way round.
    others: Vec<OsString>,
}

/// The inode, and the time of its last change.
type Stamp = (u64, Duration);

/// Where git must look for untracked files.
pub enum Untracked {
    Anywhere,
    /// Only at and below these paths.
    Within(Vec<PathBuf>),
}

impl Untracked {
    /// What `ls-files --others` prints.
    pub async fn list(&self, git: Git) -> Result<Vec<u8>> {
        match self {
            Self::Anywhere => git.bytes().await,
            Self::Within(paths) if paths.is_empty() => Ok(Vec::new()),
            Self::Within(paths) => git.paths(paths).bytes().await,
        }
    }
}

impl SeenFolders {
    /// The worktree's index must have every file of `commit`.
    pub async fn untracked(&self, repo: &Repo, worktree: &Path, commit: &Oid) -> Untracked {
        // git then has its own ideas of which names are the same.
        if repo.last_config().is_on("core.ignorecase") {
            return Untracked::Anywhere;
        }
        let (seen, worktree, commit) = (self.clone(), worktree.to_owned(), commit.clone());
        let look = move |repo: &git2::Repository| {
            let root = tree_of(repo, &commit)?.id();
            Ok(seen.others(repo, &worktree, root))
        };
        match repo.in_process(look).await.flatten() {
            Some(paths) if paths.len() <= MOST_PATHS => Untracked::Within(paths),
            _ => Untracked::Anywhere,
        }
    }

    /// `None` if anything can't be read.
    fn others(
        &self,
        repo: &git2::Repository,
        worktree: &Path,
        root: git2::Oid,
    ) -> Option<Vec<PathBuf>> {
        let mut seen = lock(&self.0);
        let mut earlier = std::mem::take(&mut *seen);
        let now = SystemTime::UNIX_EPOCH.elapsed().ok()?;

        let mut others = Vec::new();
        let mut waiting = vec![(PathBuf::new(), root)];
        while let Some((path, tree)) = waiting.pop() {
            let place = worktree.join(&path);
            let stamp = settled_stamp(&place.symlink_metadata().ok()?, now);
            let folder = match earlier.remove(&path) {
                Some(known) if stamp.is_some() && known.stamp == stamp && known.tree == tree => {
                    known
                }
                _ => Folder::read(&place, &repo.find_tree(tree).ok()?, stamp).ok()?,
            };
            others.extend(folder.others.iter().map(|name| path.join(name)));
            waiting.extend(folder.inner.iter().map(|(name, id)| (path.join(name), *id)));
            seen.insert(path, folder);
        }
        others.retain(|path| path != Path::new(".git"));
        Some(others)
    }
}

fn settled_stamp(found: &Metadata, now: Duration) -> Option<Stamp> {
    let changed = Duration::new(
        found.ctime().try_into().ok()?,
        found.ctime_nsec().try_into().ok()?,
    );
    let tick = if changed.subsec_nanos() == 0 {
        COARSE_TICK
    } else {
        TICK
    };
    (changed + tick < now).then_some((found.ino(), changed))
}

impl Folder {
    fn read(place: &Path, tree: &git2::Tree, stamp: Option<Stamp>) -> std::io::Result<Self> {
        use git2::ObjectType::{Blob, Commit, Tree};

        let entries: Vec<_> = tree.iter().collect();
        let tracked: HashMap<_, _> = entries
            .iter()
            .map(|entry| (OsStr::from_bytes(entry.name_bytes()), entry))
            .collect();
        let mut folder = Self {
            stamp,
            tree: tree.id(),
            inner: Vec::new(),
            others: Vec::new(),
        };
        for found in std::fs::read_dir(place)? {
            let found = found?;
            let (name, is_folder) = (found.file_name(), found.file_type()?.is_dir());
            match tracked.get(&*name).map(|entry| (entry.kind(), entry.id())) {
                Some((Some(Tree), id)) if is_folder => folder.inner.push((name, id)),
                Some((Some(Commit), _)) if is_folder => {}
                Some((Some(Blob), _)) if !is_folder => {}
                _ => folder.others.push(name),
            }
        }
        Ok(folder)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::fs;

    use super::*;
    use crate::store::remove;

    const NAMES: [&str; 4] = ["a", "b", "*", "é.log"];

    /// Makes a file, a folder or a link at a random path, or removes what is there.
    pub fn meddle(root: &Path, random: &mut fastrand::Rng) {
        let mut place = root.to_owned();
        for _ in 0..random.usize(1..4) {
            if !place.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                remove(&place);
                fs::create_dir(&place).unwrap();
            }
            place.push(NAMES[random.usize(..NAMES.len())]);
        }
        remove(&place);
        match random.u8(..6) {
            0 => {}
            1 => fs::create_dir(&place).unwrap(),
            2 => std::os::unix::fs::symlink("b", &place).unwrap(),
            _ => fs::write(&place, [random.u8(b'a'..=b'c')]).unwrap(),
        }
    }

    #[tokio::test]
    async fn git_finds_the_same_untracked_files_there_as_in_the_whole_worktree() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        fs::write(root.join(".gitignore"), "*.log\n").unwrap();
        let repo = Repo::init(root).await;
        let (seen, mut random) = (SeenFolders::default(), fastrand::Rng::with_seed(1));

        let mut tree = Oid::default();
        for round in 0..60 {
            if round % 6 == 0 {
                (0..12).for_each(|_| meddle(root, &mut random));
                repo.git(["add", "--all"]).run().await.unwrap();
                tree = repo.git(["write-tree"]).oid().await.unwrap();
            } else {
                meddle(root, &mut random);
            }
            // Every other look remembers folders whose time it can go by.
            tokio::time::sleep(TICK * 2 * (round % 2)).await;

            let narrow = seen.untracked(&repo, root, &tree).await;
            assert!(matches!(narrow, Untracked::Within(_)));
            for how in ["--directory", "--exclude-standard"] {
                let others = || repo.git(["ls-files", "--others", how]);
                let expected = others().text().await.unwrap();
                let found = crate::git::lossy(&narrow.list(others()).await.unwrap());
                assert_eq!(found.trim_end(), expected, "{how} in round {round}");
            }
        }
    }
}
