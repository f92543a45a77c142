//! Fills a worktree's submodules from the copies that the user has, with no network and no clone.
//!
//! They get files but no repository of their own, so no address or config that a worker wrote is ever followed.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::git::{Git, PoolTree, Repo, fields, lossy};
use crate::plan::id::{Oid, digest};
use crate::store::layout::make_private;
use crate::store::remove;

struct Submodule {
    /// From the top of the worktree.
    path: String,
    store: PathBuf,
    commit: String,
}

impl Submodule {
    fn git(&self, tree: &PoolTree, args: &[&str]) -> Git {
        let index = tree
            .admin
            .join(format!("fanout-index-{}", &digest(&self.path)[..16]));
        tree.git_of(&self.store, &tree.path.join(&self.path), args)
            .env("GIT_INDEX_FILE", index)
    }
}

/// Those that the user has not initialised stay empty, as in their checkout.
pub(super) async fn fill(repo: &Repo, tree: &PoolTree, commit: &Oid) -> Result<()> {
    let mut waiting = top_level(repo, tree, commit).await?;
    while let Some(submodule) = waiting.pop() {
        let folder = tree.path.join(&submodule.path);
        if folder.is_symlink() {
            remove(&folder);
        }
        make_private(&folder)?;
        remove(&folder.join(".git"));
        submodule
            .git(tree, &["read-tree", "--reset", "-u", &submodule.commit])
            .run()
            .await
            .map_err(|error| {
                Error::new(format!(
                    "could not fill the submodule {}: {error}",
                    submodule.path
                ))
                .hint("Run `git submodule update --init --recursive`.")
            })?;
        submodule.git(tree, &["clean", "-ffdq"]).run().await?;
        if folder.join(".gitmodules").exists() {
            let listing = submodule
                .git(tree, &["ls-tree", "-r", "-z", &submodule.commit])
                .bytes()
                .await?;
            waiting.extend(listed(
                repo,
                &listing,
                &format!("{}/", submodule.path),
                &submodule.store,
            ));
        }
    }
    Ok(())
}

/// The submodules whose files were changed. No slice can hold such a change.
pub(super) async fn edited(repo: &Repo, tree: &PoolTree, commit: &Oid) -> Result<Vec<String>> {
    let mut edited = Vec::new();
    for submodule in top_level(repo, tree, commit).await? {
        let changes = submodule
            .git(
                tree,
                &["ls-files", "--modified", "--others", "--exclude-standard"],
            )
            .bytes()
            .await;
        if changes.is_ok_and(|changes| !changes.is_empty()) {
            edited.push(submodule.path);
        }
    }
    Ok(edited)
}

async fn top_level(repo: &Repo, tree: &PoolTree, commit: &Oid) -> Result<Vec<Submodule>> {
    if !tree.path.join(".gitmodules").exists() {
        return Ok(Vec::new());
    }
    Ok(listed(
        repo,
        &repo
            .git(["ls-tree", "-r", "-z", commit.as_str()])
            .bytes()
            .await?,
        "",
        &repo.common,
    ))
}

fn listed(repo: &Repo, listing: &[u8], prefix: &str, outer: &Path) -> Vec<Submodule> {
    let submodule = |entry: &[u8]| {
        let entry = lossy(entry.strip_prefix(b"160000 commit ")?);
        let (commit, name) = entry.split_once('\t')?;
        let path = format!("{prefix}{name}");
        let places = [
            repo.checkout.join(&path).join(".git"),
            outer.join("modules").join(name),
        ];
        let store = places.into_iter().find(|place| place.exists())?;
        Some(Submodule {
            path,
            store,
            commit: commit.to_owned(),
        })
    };
    fields(listing).filter_map(submodule).collect()
}
