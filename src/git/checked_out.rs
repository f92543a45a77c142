//! A pool worktree whose index is known to hold exactly one commit. git is then given an index of only the files that
//! differ, so its work follows what has changed and not the size of the repository.
//!
//! Each step gives `None` where anything is out of the ordinary, and its caller has git do the same on the whole index.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::index_file::{HASH_BYTES, IndexFile, index_of};
use super::read::tree_of;
use super::touched::touched;
use super::tree_edits::{FOLDER_MODE, entry_at};
use super::trees::{Entry, GITLINK_MODE};
use super::worktree::listing;
use super::{Git, PoolTree};
use crate::error::Result;
use crate::plan::id::Oid;
use crate::store::{self, remove};

/// Beside the index: its checksum, and the commit that an index with that checksum holds.
const NOTE_FILE: &str = "fanout-checked-out";

pub struct CheckedOut<'a> {
    tree: &'a PoolTree,
    pub commit: Oid,
    index: IndexFile,
}

impl PoolTree {
    /// Records that the index, which git has just written, holds exactly `commit`.
    pub fn note_checkout(&self, commit: &Oid) {
        let note = self.admin.join(NOTE_FILE);
        remove(&note);
        // An index may have zeros for a checksum.
        if let Ok(checksum) = checksum_of(&self.admin.join("index"))
            && checksum != [0; HASH_BYTES]
        {
            let _ = fs::write(note, [&checksum, commit.0.as_bytes()].concat());
        }
    }

    pub(super) fn checked_out_at(&self, commit: &Oid) -> Option<CheckedOut<'_>> {
        self.checked_out().filter(|it| it.commit == *commit)
    }

    /// `None` if git has changed the index since `note_checkout`.
    pub fn checked_out(&self) -> Option<CheckedOut<'_>> {
        let note = fs::read(self.admin.join(NOTE_FILE)).ok()?;
        let (checksum, commit) = note.split_at_checked(HASH_BYTES)?;
        let is_sha1 = commit.len() == 2 * HASH_BYTES;
        // git then has its own ideas of which names are the same.
        let ignores_case = self.repo.last_config().is_on("core.ignorecase");
        if !is_sha1 || ignores_case || self.is_sparse() || !self.repo.may_write_itself() {
            return None;
        }
        let index = IndexFile::read(&self.admin.join("index"))?;
        (index.checksum() == checksum).then_some(CheckedOut {
            tree: self,
            commit: Oid(str::from_utf8(commit).ok()?.to_owned()),
            index,
        })
    }
}

impl CheckedOut<'_> {
    /// The tracked files that were written or removed, even if their content is the same.
    pub fn touched(&self) -> Option<Vec<&[u8]>> {
        touched(&self.index, &self.tree.path)
    }

    /// The commit's tree without the `gone` files, and with the `written` ones as git would add them now.
    pub async fn tree_with(&self, gone: &[&[u8]], written: &[&[u8]]) -> Result<Option<Oid>> {
        let mut edits = Vec::new();
        for path in gone.iter().chain(written) {
            edits.push((path.to_vec(), None));
        }
        if let Some(added) = self.tree.add_plain(&self.index, written).await {
            let paths = written.iter().map(|path| path.to_vec());
            edits.extend(paths.zip(added.into_iter().map(Some)));
        } else {
            // What git stores can depend on what it has: the line ends, or the mode where it does not trust the disk's.
            let known = written.iter().filter_map(|path| self.index.find(path));
            let known = known.map(|entry| (entry.path(), entry.mode(), entry.object()));
            let add = ["update-index", "--add", "--replace", "--remove"];
            let add = self.tree.git(add).args(["-z", "--stdin"]);
            let add = add.input(listing(written));
            let Some(added) = self.on_index_of(known.collect(), add).await? else {
                return Ok(None);
            };
            for entry in added.entries() {
                let new = Entry {
                    mode: entry.mode(),
                    object: Oid(entry.object().to_string()),
                };
                edits.push((entry.path().to_vec(), Some(new)));
            }
        }
        Ok(self.tree.repo.edited_tree(&self.commit, edits).await)
    }

    /// Checks these files of `commit` out. It must have all the others as they are here, and they must be untouched.
    pub async fn move_to(self, commit: &Oid, paths: &[String]) -> Option<()> {
        if !paths.is_empty() {
            let entries = self.entries_in(commit, paths).await?;
            let files = paths.iter().zip(entries);
            let files = files.map(|(path, (mode, object))| (path.as_bytes(), mode, object));
            let files: Vec<_> = files.collect();
            let written = match self.tree.check_out_plain(&self.index, &files).await {
                Some(written) => written,
                None => {
                    let write = self.tree.git(["checkout-index", "-a", "-f", "-u"]);
                    self.on_index_of(files, write).await.ok()??
                }
            };
            let index = self.index.updated_from(&written);
            store::replace(&self.tree.admin.join("index"), &index).ok()?;
        }
        self.tree.note_checkout(commit);
        Some(())
    }

    /// The mode and the object of each, if all are files or links that have no say in how others are written.
    async fn entries_in(&self, commit: &Oid, paths: &[String]) -> Option<Vec<(i32, git2::Oid)>> {
        if paths.iter().any(|path| path.ends_with(".gitattributes")) {
            return None;
        }
        let (commit, paths) = (commit.clone(), paths.to_vec());
        let read = move |repo: &git2::Repository| {
            let tree = tree_of(repo, &commit)?;
            let mut entries = Vec::new();
            for path in &paths {
                match entry_at(&tree, Path::new(path))? {
                    None | Some((GITLINK_MODE | FOLDER_MODE, _)) => return Ok(None),
                    Some(entry) => entries.push(entry),
                }
            }
            Ok(Some(entries))
        };
        self.tree.repo.in_process(read).await?
    }

    /// What `git` makes of an index of only these files.
    async fn on_index_of(
        &self,
        files: Vec<(&[u8], i32, git2::Oid)>,
        git: Git,
    ) -> Result<Option<IndexFile>> {
        let folder = self.tree.repo.scratch_folder()?;
        let file = folder.path().join("index");
        if index_of(files).is_none_or(|index| fs::write(&file, index).is_err()) {
            return Ok(None);
        }
        git.env("GIT_INDEX_FILE", &file).run().await?;
        Ok(IndexFile::read(&file))
    }
}

fn checksum_of(index: &Path) -> std::io::Result<[u8; HASH_BYTES]> {
    let file = File::open(index)?;
    let start = file.metadata()?.len().saturating_sub(HASH_BYTES as u64);
    let mut checksum = [0; HASH_BYTES];
    file.read_exact_at(&mut checksum, start)?;
    Ok(checksum)
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;
    use std::time::SystemTime;

    use crate::git::untracked::tests::meddle;
    use crate::git::{Repo, lossy};
    use crate::process::Env;

    use super::*;

    /// A repository with these files, and a worktree of it that has been checked out.
    async fn worktree(root: &Path, files: &[(&str, &str)]) -> (PoolTree, Oid) {
        let (main, place) = (root.join("main"), root.join("tree"));
        git2::Repository::init(&main).unwrap();
        for (path, content) in files {
            fs::create_dir_all(main.join(path).parent().unwrap()).unwrap();
            fs::write(main.join(path), content).unwrap();
        }
        let env = Env::default().with("PATH", std::env::var_os("PATH").unwrap());
        let repo = Repo::discover(&main, &env).await.unwrap();
        repo.config().await.unwrap();
        repo.git(["add", "--all"]).run().await.unwrap();
        let commit = repo.git(["commit", "-qm", "Files"]);
        let commit = commit
            .set("user.name", "A")
            .set("user.email", "a@example.com");
        commit.run().await.unwrap();
        let add = repo.git(["worktree", "add", "-q", "--detach"]);
        add.args([&place]).run().await.unwrap();

        let tree = repo.pool_tree(&place);
        let head = tree.head().await.unwrap();
        tree.note_checkout(&head);
        (tree, head)
    }

    /// What git makes of the files when it knows nothing of them.
    async fn tree_by_git(tree: &PoolTree) -> Oid {
        let folder = tempfile::tempdir().unwrap();
        let git = |args: &[&str]| {
            tree.git(args)
                .env("GIT_INDEX_FILE", folder.path().join("i"))
        };
        git(&["add", "--all"]).run().await.unwrap();
        git(&["write-tree"]).oid().await.unwrap()
    }

    fn touched_in(tree: &PoolTree) -> Vec<String> {
        let checked_out = tree.checked_out().unwrap();
        let touched = checked_out.touched().unwrap();
        touched.into_iter().map(lossy).collect()
    }

    #[tokio::test]
    async fn any_changes_are_saved_as_git_would_save_them_and_are_undone() {
        let folder = tempfile::tempdir().unwrap();
        let files = ["a/a", "a/b/a", "a/b/b", "a.b", "b", "*/a/*", "*/b"].map(|path| (path, "a"));
        let (tree, base) = worktree(folder.path(), &files).await;
        let whole = tree_by_git(&tree).await;
        let mut random = fastrand::Rng::with_seed(1);

        for round in 0..60 {
            (0..=round % 4).for_each(|_| meddle(&tree.path, &mut random));
            let snapshot = tree.snapshot(&base).await.unwrap();
            assert_eq!(snapshot.tree, tree_by_git(&tree).await, "round {round}");

            let checked_out = tree.checked_out().unwrap();
            checked_out.move_to(&base, &snapshot.touched).await.unwrap();
            tree.git(["clean", "-fdq"]).run().await.unwrap();
            assert_eq!(tree_by_git(&tree).await, whole, "round {round}");
            assert_eq!(touched_in(&tree), [""; 0]);
            assert_eq!(tree.differing().await.unwrap(), [""; 0]);
        }
        tree.git(["fsck"]).run().await.unwrap();
    }

    #[tokio::test]
    async fn an_edit_is_saved_and_undone_as_git_would_wherever_its_line_ends_are_declared() {
        for (attributes, setting, is_plain) in [
            ("elsewhere/.gitattributes", None, true),
            (".gitattributes", None, false),
            ("a/.gitattributes", None, false),
            (".git/info/attributes", None, false),
            ("none", Some(["core.autocrlf", "true"]), false),
            ("none", Some(["core.autocrlf", "input"]), false),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let files = [("a/file", "one\n"), (attributes, "file text eol=crlf\n")];
            let (tree, base) = worktree(folder.path(), &files).await;
            if let Some(setting) = setting {
                tree.git(["config"]).args(setting).run().await.unwrap();
            }
            let place = tree.path.join("a/file");
            fs::write(&place, "two\r\n").unwrap();
            fs::set_permissions(&place, Permissions::from_mode(0o755)).unwrap();

            let snapshot = tree.snapshot(&base).await.unwrap();
            assert_eq!(snapshot.tree, tree_by_git(&tree).await, "{attributes}");
            let checked_out = tree.checked_out().unwrap();
            let added = tree.add_plain(&checked_out.index, &[b"a/file"]).await;
            let can_tell = tree.git(["var", "GIT_ATTR_SYSTEM"]).text().await;
            let can_tell = can_tell.is_ok_and(|file| !Path::new(&file).exists());
            assert_eq!(added.is_some(), is_plain && can_tell, "{attributes}");

            checked_out.move_to(&base, &snapshot.touched).await.unwrap();
            assert_eq!(tree.differing().await.unwrap(), [""; 0]);
            let look = || {
                (
                    fs::read(&place).unwrap(),
                    place.metadata().unwrap().permissions(),
                )
            };
            let restored = look();
            remove(&place);
            tree.git(["checkout-index", "a/file"]).run().await.unwrap();
            assert_eq!(restored, look(), "{attributes}");
        }
    }

    #[tokio::test]
    async fn a_change_that_keeps_the_size_and_the_time_is_seen() {
        let folder = tempfile::tempdir().unwrap();
        let files = ["content", "kept", "mode", "moved/file"].map(|path| (path, "a"));
        let (tree, _) = worktree(folder.path(), &files).await;
        let place = |path| tree.path.join(path);

        let then = place("content").metadata().unwrap().modified().unwrap();
        fs::write(place("content"), "b").unwrap();
        File::open(place("content"))
            .unwrap()
            .set_modified(then)
            .unwrap();
        fs::set_permissions(place("mode"), Permissions::from_mode(0o755)).unwrap();
        fs::rename(place("moved"), place("elsewhere")).unwrap();
        std::os::unix::fs::symlink("elsewhere", place("moved")).unwrap();
        assert_eq!(touched_in(&tree), ["content", "mode", "moved/file"]);
    }

    #[tokio::test]
    async fn a_file_as_new_as_the_index_is_judged_by_its_content() {
        let folder = tempfile::tempdir().unwrap();
        let (tree, base) = worktree(folder.path(), &[("one", "a"), ("other", "b")]).await;
        // The index is made to expect another content at the same times, as after a write within one tick.
        let file = tree.admin.join("index");
        let mut index = git2::Index::open(&file).unwrap();
        let mut entry = index.get(0).unwrap();
        entry.id = index.get(1).unwrap().id;
        index.add(&entry).unwrap();
        index.write().unwrap();
        tree.note_checkout(&base);

        File::open(file)
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap();
        assert_eq!(touched_in(&tree), ["one"]);
    }

    #[tokio::test]
    async fn an_index_that_git_has_changed_or_that_hides_a_file_is_left_to_git() {
        let folder = tempfile::tempdir().unwrap();
        let (tree, base) = worktree(folder.path(), &[("file", "a")]).await;
        for (change, is_noted) in [
            (&["--chmod=+x", "file"][..], false),
            (&["--assume-unchanged", "file"], true),
            (&["--skip-worktree", "file"], true),
            (&["--index-version", "4"], true),
        ] {
            remove(&tree.admin.join("index"));
            tree.git(["read-tree", base.as_str()]).run().await.unwrap();
            tree.note_checkout(&base);
            assert!(tree.checked_out().is_some());

            tree.git(["update-index"]).args(change).run().await.unwrap();
            if is_noted {
                tree.note_checkout(&base);
            }
            assert!(tree.checked_out().is_none(), "{change:?}");
        }
    }
}
