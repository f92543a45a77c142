//! Compares trees, reading only the folders that differ. It is asked several times for each task, and a git process
//! costs more than the answer.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::sync::{LazyLock, Mutex};

use super::read::tree_of;
use super::{Repo, fields, lossy};
use crate::error::{Error, Result};
use crate::plan::gate::{Change, ChangeKind};
use crate::plan::id::Oid;
use crate::sync::lock;

pub(super) const GITLINK_MODE: i32 = 0o160000;
pub(super) const LINK_MODE: i32 = 0o120000;
const MOST_REMEMBERED_TREES: usize = 100_000;

/// The trees that hold no gitlink at any depth. An id stands for its content, so that holds in every repository.
static WITHOUT_GITLINKS: LazyLock<Mutex<HashSet<git2::Oid>>> = LazyLock::new(Mutex::default);

#[derive(Debug, PartialEq)]
pub(super) struct Entry {
    pub mode: i32,
    pub object: Oid,
}

/// A file, a link or a submodule that one tree has otherwise than another.
#[derive(Debug, PartialEq)]
pub(super) struct Difference {
    pub path: Vec<u8>,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

impl Difference {
    pub fn change(&self) -> Change {
        let kind = match (&self.old, &self.new) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        };
        Change {
            path: lossy(&self.path),
            kind,
        }
    }
}

impl Repo {
    pub async fn changes(&self, from: &Oid, to: &Oid) -> Result<Vec<Change>> {
        let differences = self.differences(from, to).await?;
        Ok(differences.iter().map(Difference::change).collect())
    }

    /// In the order of their paths. A rename is a deletion and an addition.
    pub(super) async fn differences(&self, from: &Oid, to: &Oid) -> Result<Vec<Difference>> {
        let (old, new) = (from.clone(), to.clone());
        match self.in_process(move |repo| compare(repo, &old, &new)).await {
            Some(differences) => Ok(differences),
            None => self.differences_by_git(from, to).await,
        }
    }

    async fn differences_by_git(&self, from: &Oid, to: &Oid) -> Result<Vec<Difference>> {
        let git = self
            .git(["diff-tree", "-r", "-z", "--raw", "--no-renames"])
            .args(["--ignore-submodules=none", from.as_str(), to.as_str()])
            // It would read the whole index, and has no use for it.
            .env("GIT_INDEX_FILE", self.scratch().join("no-index"));
        let listed = git.bytes().await?;
        let fields: Vec<_> = fields(&listed).collect();

        let mut differences = Vec::new();
        for [sides, path] in fields.as_chunks().0 {
            differences.push(parse_raw(&lossy(sides), path).ok_or_else(|| {
                Error::new("git diff-tree could not list a changed file")
                    .hint("Check the repository with `git fsck`.")
            })?);
        }
        Ok(differences)
    }

    /// Whether the commit may hold a submodule or another repository, declared or not. It starts no process.
    pub async fn may_have_gitlinks(&self, commit: &Oid) -> bool {
        let own = commit.clone();
        let read = self.in_process(move |repo| has_gitlinks(repo, &own));
        read.await.unwrap_or(true)
    }
}

fn parse_raw(sides: &str, path: &[u8]) -> Option<Difference> {
    let mut words = sides.strip_prefix(':')?.split(' ');
    let old_mode = i32::from_str_radix(words.next()?, 8).ok()?;
    let new_mode = i32::from_str_radix(words.next()?, 8).ok()?;
    let entry = |mode, object: &str| {
        let object = Oid(object.to_owned());
        (mode != 0).then_some(Entry { mode, object })
    };
    Some(Difference {
        path: path.to_vec(),
        old: entry(old_mode, words.next()?),
        new: entry(new_mode, words.next()?),
    })
}

/// libgit2's own diff reads every folder, even those that are the same in both trees.
pub(super) fn compare(
    repo: &git2::Repository,
    from: &Oid,
    to: &Oid,
) -> Result<Vec<Difference>, git2::Error> {
    let (from, to) = (tree_of(repo, from)?.id(), tree_of(repo, to)?.id());
    let mut folders = vec![(Vec::new(), Some(from), Some(to))];
    let mut differences = Vec::new();

    while let Some((folder, old, new)) = folders.pop() {
        let old = old.map(|id| repo.find_tree(id)).transpose()?;
        let new = new.map(|id| repo.find_tree(id)).transpose()?;
        let mut olds = old.iter().flatten().peekable();
        let mut news = new.iter().flatten().peekable();
        loop {
            // git sorts a folder as if its name ended in a slash, so it never pairs with a file.
            let (old, new) = match (olds.peek(), news.peek()) {
                (Some(old), Some(new)) => match old.cmp(new) {
                    Ordering::Less => (olds.next(), None),
                    Ordering::Greater => (None, news.next()),
                    Ordering::Equal => (olds.next(), news.next()),
                },
                _ => (olds.next(), news.next()),
            };
            let Some(either) = old.as_ref().or(new.as_ref()) else {
                break;
            };
            let content = |entry: &git2::TreeEntry| (entry.filemode(), entry.id());
            if old.as_ref().map(content) == new.as_ref().map(content) {
                continue;
            }

            let mut path = [&folder, either.name_bytes()].concat();
            if either.kind() == Some(git2::ObjectType::Tree) {
                path.push(b'/');
                folders.push((path, old.map(|old| old.id()), new.map(|new| new.id())));
            } else {
                let entry = |entry: git2::TreeEntry| Entry {
                    mode: entry.filemode(),
                    object: Oid(entry.id().to_string()),
                };
                let (old, new) = (old.map(entry), new.map(entry));
                differences.push(Difference { path, old, new });
            }
        }
    }
    differences.sort_by(|one, other| one.path.cmp(&other.path));
    Ok(differences)
}

fn has_gitlinks(repo: &git2::Repository, commit: &Oid) -> Result<bool, git2::Error> {
    let mut known = lock(&WITHOUT_GITLINKS);
    let mut waiting = vec![tree_of(repo, commit)?.id()];
    let mut read = HashSet::new();
    while let Some(id) = waiting.pop() {
        if known.contains(&id) || !read.insert(id) {
            continue;
        }
        for entry in &repo.find_tree(id)? {
            match entry.kind() {
                Some(git2::ObjectType::Commit) => return Ok(true),
                Some(git2::ObjectType::Tree) => waiting.push(entry.id()),
                _ => {}
            }
        }
    }

    if known.len() > MOST_REMEMBERED_TREES {
        known.clear();
    }
    known.extend(read);
    Ok(false)
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::process::Env;

    /// Names that sort around a folder's slash, each as a file, a program, a link, a submodule or a folder.
    pub fn random_tree(
        repo: &git2::Repository,
        random: &mut fastrand::Rng,
        depth: u32,
    ) -> git2::Oid {
        let mut tree = repo.treebuilder(None).unwrap();
        for name in ["a", "a.b", "a0", "a-", "é"] {
            let blob = repo.blob(&[random.u8(..2)]).unwrap();
            let (object, mode) = match random.u8(..8) {
                0 | 1 => (blob, 0o100644),
                2 => (blob, 0o100755),
                3 => (blob, 0o120000),
                4 if depth == 0 => (blob, GITLINK_MODE),
                5 | 6 if depth > 0 => (random_tree(repo, random, depth - 1), 0o040000),
                _ => continue,
            };
            tree.insert(name, object, mode).unwrap();
        }
        tree.write().unwrap()
    }

    #[tokio::test]
    async fn trees_are_read_as_git_reads_them() {
        let folder = tempfile::tempdir().unwrap();
        let store = git2::Repository::init_bare(folder.path()).unwrap();
        let env = Env::default().with("PATH", std::env::var_os("PATH").unwrap());
        let repo = Repo::discover(folder.path(), &env).await.unwrap();
        let mut random = fastrand::Rng::with_seed(1);

        for _ in 0..40 {
            let [from, to] = [(); 2].map(|()| Oid(random_tree(&store, &mut random, 2).to_string()));
            let by_git = repo.differences_by_git(&from, &to).await.unwrap();
            assert_eq!(compare(&store, &from, &to).unwrap(), by_git);

            let patch = repo.diff(&from, &to).await.unwrap();
            for difference in by_git {
                let header = format!("diff --git a/{0} b/{0}\n", lossy(&difference.path));
                assert!(patch.contains(&header), "{header} is not in {patch}");
            }

            let listed = repo.git(["ls-tree", "-r", to.as_str()]).text().await;
            let expected = listed.unwrap().contains("160000 commit");
            // The second answer comes from memory.
            for _ in 0..2 {
                assert_eq!(repo.may_have_gitlinks(&to).await, expected);
            }
        }
    }
}
