//! Makes a tree from another by rewriting only the folders above the files that change. git would need an index of all.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::Repo;
use super::read::tree_of;
use super::trees::{Entry, compare};
use crate::plan::id::Oid;

pub(super) const FOLDER_MODE: i32 = 0o040000;

/// A path, and what is to be there. Of two for one path, the last counts.
pub(super) type Edit = (Vec<u8>, Option<Entry>);

impl Repo {
    /// False if the config asks for permissions or a care in writing that only git gives a file.
    pub(super) fn may_write_itself(&self) -> bool {
        let config = self.last_config();
        let keys = ["core.sharedrepository", "core.fsync"];
        !config.all().is_empty() && keys.iter().all(|key| config.get(key).is_none())
    }

    /// As `in_process`, for what writes objects.
    pub(super) async fn write_in_process<T: Send + 'static>(
        &self,
        write: impl FnOnce(&git2::Repository) -> Result<T, git2::Error> + Send + 'static,
    ) -> Option<T> {
        self.config().await.ok()?;
        if !self.may_write_itself() {
            return None;
        }
        self.in_process(write).await
    }

    /// A file takes the place of a folder in its way, and the other way round. `None` where git must do it.
    pub(super) async fn edited_tree(&self, tree: &Oid, edits: Vec<Edit>) -> Option<Oid> {
        let tree = tree.clone();
        let write = move |repo: &git2::Repository| edit(repo, &tree_of(repo, &tree)?, &edits);
        self.write_in_process(write).await
    }

    /// The tree of `onto` with the change from `base` to `change`, if that only alters or adds files, and `onto` has left
    /// their places alone. Any merge gives that tree.
    pub(super) async fn plain_merge(&self, base: &Oid, change: &Oid, onto: &Oid) -> Option<Oid> {
        let (base, change, onto) = (base.clone(), change.clone(), onto.clone());
        let write = move |repo: &git2::Repository| {
            let (before, target) = (tree_of(repo, &base)?, tree_of(repo, &onto)?);
            let mut edits = Vec::new();
            for difference in compare(repo, &base, &change)? {
                let path = Path::new(OsStr::from_bytes(&difference.path));
                let mut folders = path.ancestors().skip(1);
                let is_left_alone = entry_at(&before, path)? == entry_at(&target, path)?
                    && folders.all(|folder| has_no_file_at(&target, folder));
                if difference.new.is_none() || !is_left_alone {
                    return Ok(None);
                }
                edits.push((difference.path, difference.new));
            }
            edit(repo, &target, &edits).map(Some)
        };
        self.write_in_process(write).await?
    }
}

pub(super) fn entry_at(
    tree: &git2::Tree,
    path: &Path,
) -> Result<Option<(i32, git2::Oid)>, git2::Error> {
    match tree.get_path(path) {
        Ok(entry) => Ok(Some((entry.filemode(), entry.id()))),
        Err(error) if error.class() == git2::ErrorClass::Tree => Ok(None),
        Err(error) => Err(error),
    }
}

fn has_no_file_at(tree: &git2::Tree, path: &Path) -> bool {
    path.as_os_str().is_empty() || matches!(entry_at(tree, path), Ok(None | Some((FOLDER_MODE, _))))
}

fn edit(repo: &git2::Repository, tree: &git2::Tree, edits: &[Edit]) -> Result<Oid, git2::Error> {
    let edits = edits.iter().map(|(path, new)| (&path[..], new.as_ref()));
    let edited = edit_folder(repo, Some(tree), edits.collect())?;
    Ok(Oid(edited.write()?.to_string()))
}

fn edit_folder<'r>(
    repo: &'r git2::Repository,
    folder: Option<&git2::Tree>,
    edits: Vec<(&[u8], Option<&Entry>)>,
) -> Result<git2::TreeBuilder<'r>, git2::Error> {
    let mut own = BTreeMap::new();
    let mut below = BTreeMap::<_, Vec<_>>::new();
    for (path, new) in edits {
        match path.iter().position(|byte| *byte == b'/') {
            Some(slash) => {
                let inner = below.entry(&path[..slash]).or_default();
                inner.push((&path[slash + 1..], new));
            }
            None => drop(own.insert(path, new)),
        }
    }

    let mut builder = repo.treebuilder(folder)?;
    for (name, edits) in below {
        let old = match builder.get(name)? {
            Some(old) if old.filemode() == FOLDER_MODE => Some(repo.find_tree(old.id())?),
            _ => None,
        };
        let inner = edit_folder(repo, old.as_ref(), edits)?;
        if !inner.is_empty() {
            builder.insert(name, inner.write()?, FOLDER_MODE)?;
        } else if old.is_some() {
            builder.remove(name)?;
        }
    }
    for (name, new) in own {
        let old_mode = builder.get(name)?.map(|old| old.filemode());
        if let Some(new) = new {
            builder.insert(name, new.object.0.parse()?, new.mode)?;
        } else if old_mode.is_some_and(|mode| mode != FOLDER_MODE) {
            builder.remove(name)?;
        }
    }
    Ok(builder)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::trees::tests::random_tree;
    use crate::process::Env;

    #[tokio::test]
    async fn edits_give_the_tree_that_they_describe_and_a_plain_merge_gives_gits() {
        let folder = tempfile::tempdir().unwrap();
        let store = git2::Repository::init_bare(folder.path()).unwrap();
        let env = Env::default().with("PATH", std::env::var_os("PATH").unwrap());
        let repo = Repo::discover(folder.path(), &env).await.unwrap();
        let nobody = git2::Signature::now("Nobody", "nobody@example.com").unwrap();
        let mut random = fastrand::Rng::with_seed(1);

        // `tree`, with one in `share` of its differences from a random one.
        let mut vary = async |tree: &Oid, share: u8| {
            let other = Oid(random_tree(&store, &mut random, 2).to_string());
            let differences = repo.differences(tree, &other).await.unwrap();
            let mut edits: Vec<_> = differences
                .into_iter()
                .map(|it| (it.path, it.new))
                .collect();
            edits.retain(|_| random.u8(..share) == 0);
            let varied = repo.edited_tree(tree, edits).await.unwrap();
            if share == 1 {
                assert_eq!(repo.changes(&varied, &other).await.unwrap(), []);
            }
            varied
        };

        let mut tree = Oid(store
            .treebuilder(None)
            .unwrap()
            .write()
            .unwrap()
            .to_string());
        let mut merged = 0;
        for _ in 0..100 {
            tree = vary(&tree, 1).await;
            let found = tree_of(&store, &tree).unwrap();
            let base = store.commit(None, &nobody, &nobody, "Base", &found, &[]);
            let base = Oid(base.unwrap().to_string());
            let (ours, theirs) = (vary(&tree, 8).await, vary(&tree, 2).await);
            let change = repo.scratch_commit(&ours, &base, "Ours").await.unwrap();
            let onto = repo.scratch_commit(&theirs, &base, "Theirs").await.unwrap();
            if let Some(plain) = repo.plain_merge(&base, &change, &onto).await {
                let by_git = repo.merge_by_git(&base, &change, &onto).await.unwrap();
                assert_eq!((plain, Vec::new()), (by_git.tree, by_git.conflicts));
                merged += usize::from(ours != tree && theirs != tree);
            }
        }
        assert!(merged >= 5, "only {merged} merges were plain");
    }
}
