//! Fills a worktree's submodules from the copies that the user has, with no network and no clone, and saves what a
//! worker changes inside them.
//!
//! They get files but no repository of their own, so no address or config that a worker wrote is ever followed.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::git::{Git, PoolTree, Repo, fields, lossy};
use crate::plan::flag::{Concern, Flag, SubmoduleEdit};
use crate::plan::id::{Oid, digest};
use crate::store::layout::make_private;
use crate::store::{self, entries, remove};

/// In the worktree's part of the git directory, where no confined command can write.
const START_FILE: &str = "fanout-submodules";

struct Submodule {
    /// From the top of the worktree.
    path: String,
    /// The user's copy. `None` if they have not initialised it.
    store: Option<PathBuf>,
    commit: String,
}

/// The submodules as the worker found them. It is on disk, for whoever saves the worktree after a kill.
#[derive(Default, Serialize, Deserialize)]
struct Start {
    /// The commit from which they were filled.
    commit: Oid,
    /// By path, the trees of those that `setup` may have written to.
    trees: BTreeMap<String, Oid>,
    /// Earlier edits that could not be put back, and must not be forgotten for that.
    unapplied: Vec<Flag>,
}

/// What a worktree's submodules begin a turn with.
pub(super) struct Opening<'a> {
    /// The commit from which they were filled.
    pub commit: &'a Oid,
    pub may_be_set_up: bool,
    /// The flags of earlier edits to go on from.
    pub edits: &'a [Flag],
}

/// Those that the user has not initialised stay empty, as in their checkout.
pub(super) async fn fill(repo: &Repo, tree: &PoolTree, commit: &Oid) -> Result<()> {
    if !declares_any(tree) {
        return Ok(());
    }
    let mut waiting = top_level(repo, commit).await?;
    while let Some(submodule) = waiting.pop() {
        if submodule.store.is_none() {
            continue;
        }
        let folder = tree.path.join(&submodule.path);
        if folder.is_symlink() {
            remove(&folder);
        }
        make_private(&folder)?;
        remove(&folder.join(".git"));

        let git = |args: &[&str]| submodule.git(repo, tree, args);
        git(&["read-tree", "--reset", "-u", &submodule.commit])
            .run()
            .await
            .map_err(|error| unfillable(&submodule.path, &error))?;
        if folder.join(".gitmodules").exists() {
            waiting.extend(submodule.nested(repo, tree).await?);
        }
    }
    Ok(())
}

fn unfillable(path: &str, cause: &Error) -> Error {
    Error::new(format!("could not fill the submodule {path}: {cause}"))
        .hint("Run `git submodule update --init --recursive`.")
}

/// What `ls-files` lists in each, from the top of the worktree. In one that is not filled, that is all that is there.
pub(super) async fn list(
    repo: &Repo,
    tree: &PoolTree,
    commit: &Oid,
    command: &[&str],
) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    if !declares_any(tree) {
        return Ok(paths);
    }
    for submodule in present(repo, tree, commit).await? {
        if submodule.store.is_none() {
            remove(&submodule.index(tree));
        }
        let listing = submodule.git(repo, tree, command).bytes().await?;
        let from_top = |path| Path::new(&submodule.path).join(OsStr::from_bytes(path));
        paths.extend(fields(&listing).map(from_top));
    }
    Ok(paths)
}

/// Notes how the submodules stand before a worker's turn, and then puts its earlier edits back.
pub(super) async fn open(repo: &Repo, tree: &PoolTree, opening: Opening<'_>) -> Result<()> {
    let file = tree.admin.join(START_FILE);
    if !declares_any(tree) && opening.edits.is_empty() {
        remove(&file);
        return Ok(());
    }

    let mut start = Start {
        commit: opening.commit.clone(),
        unapplied: opening.edits.to_vec(),
        ..Start::default()
    };
    for submodule in present(repo, tree, opening.commit).await? {
        if submodule.store.is_none() {
            remove(&submodule.index(tree));
        }
        if opening.may_be_set_up || submodule.store.is_none() {
            let found = submodule.snapshot(repo, tree).await?;
            start.trees.insert(submodule.path.clone(), found);
        }
        if let Some(flag) = opening
            .edits
            .iter()
            .find(|flag| flag.path == submodule.path)
            && let Some(edit) = flag.submodule_edit()
            && submodule.apply(repo, tree, edit).await.is_ok()
        {
            start.unapplied.retain(|other| other != flag);
        }
    }
    let bytes = serde_json::to_vec(&start).context("note a worktree's submodules")?;
    store::replace(&file, &bytes)
}

/// Keeps the edits inside each submodule under a ref, and gives a flag for each. No slice can hold such an edit.
pub(super) async fn save(repo: &Repo, tree: &PoolTree, base: &Oid) -> Result<Vec<Flag>> {
    let noted = std::fs::read(tree.admin.join(START_FILE)).unwrap_or_default();
    let start = match serde_json::from_slice(&noted) {
        Ok(start) => start,
        Err(_) if repo.may_have_gitlinks(base).await => Start {
            commit: base.clone(),
            ..Start::default()
        },
        Err(_) => return Ok(Vec::new()),
    };

    let mut flags = start.unapplied;
    for submodule in present(repo, tree, &start.commit).await? {
        let before = start.trees.get(&submodule.path);
        let saved = submodule.save(repo, tree, before).await;
        if let Some(edit) = saved.context(format_args!("save the submodule {}", submodule.path))? {
            flags.push(Flag {
                path: submodule.path,
                concern: Concern::Submodule(edit),
            });
        }
    }
    Ok(flags)
}

/// Where a submodule's objects are.
pub struct SubmoduleStore {
    /// From the top of the worktree.
    pub path: String,
    pub git_dir: PathBuf,
    pub commit: Oid,
}

/// The commit's submodules at any depth that the user has initialised, each after the one that holds it.
pub async fn submodule_stores(repo: &Repo, commit: &Oid) -> Result<Vec<SubmoduleStore>> {
    let mut stores = Vec::new();
    if repo.file(commit, ".gitmodules").await?.is_none() {
        return Ok(stores);
    }
    let mut waiting = top_level(repo, commit).await?;
    while let Some(submodule) = waiting.pop() {
        let Some(git_dir) = submodule.store else {
            continue;
        };
        let list = ["ls-tree", "-r", "-z", "--full-tree", &submodule.commit];
        let listing = repo.git_in(&git_dir, list).bytes().await;
        let listing = listing.map_err(|error| unfillable(&submodule.path, &error))?;
        let prefix = format!("{}/", submodule.path);
        waiting.extend(listed(repo, &listing, &prefix, &git_dir));
        stores.push(SubmoduleStore {
            path: submodule.path,
            git_dir,
            commit: Oid(submodule.commit),
        });
    }
    Ok(stores)
}

pub(super) fn declares_any(tree: &PoolTree) -> bool {
    tree.path.join(".gitmodules").exists()
}

async fn top_level(repo: &Repo, commit: &Oid) -> Result<Vec<Submodule>> {
    let listing = repo.git(["ls-tree", "-r", "-z", commit.as_str()]);
    let listing = listing.bytes().await?;
    let mut submodules = listed(repo, &listing, "", &repo.common);
    // A repository that was committed by accident is declared nowhere, and is never filled.
    if !fields(&listing).any(|entry| entry.ends_with(b"\t.gitmodules")) {
        for submodule in &mut submodules {
            submodule.store = None;
        }
    }
    Ok(submodules)
}

/// The commit's submodules at any depth that have a folder. One that has none is a change to whatever holds it.
async fn present(repo: &Repo, tree: &PoolTree, commit: &Oid) -> Result<Vec<Submodule>> {
    let mut waiting = top_level(repo, commit).await?;
    let mut present = Vec::new();
    while let Some(submodule) = waiting.pop() {
        let found = tree.metadata(submodule.path.as_ref());
        if found.is_some_and(|found| found.is_dir()) {
            waiting.extend(submodule.nested(repo, tree).await?);
            present.push(submodule);
        }
    }
    present.sort_by(|one, other| one.path.cmp(&other.path));
    Ok(present)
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
        Some(Submodule {
            path,
            store: places.into_iter().find(|place| place.exists()),
            commit: commit.to_owned(),
        })
    };
    fields(listing).filter_map(submodule).collect()
}

impl Submodule {
    fn index(&self, tree: &PoolTree) -> PathBuf {
        let name = format!("fanout-index-{}", &digest(&self.path)[..16]);
        tree.admin.join(name)
    }

    /// One with no store of its own uses the repository's.
    fn git(&self, repo: &Repo, tree: &PoolTree, args: &[&str]) -> Git {
        let store = self.store.as_ref().unwrap_or(&repo.common);
        tree.git_of(store, &tree.path.join(&self.path), args)
            .env("GIT_INDEX_FILE", self.index(tree))
    }

    async fn nested(&self, repo: &Repo, tree: &PoolTree) -> Result<Vec<Self>> {
        let Some(store) = &self.store else {
            return Ok(Vec::new());
        };
        let listing = self.git(repo, tree, &["ls-tree", "-r", "-z", &self.commit]);
        let prefix = format!("{}/", self.path);
        Ok(listed(repo, &listing.bytes().await?, &prefix, store))
    }

    /// The tree of its files as they are now, less the ignored ones.
    async fn snapshot(&self, repo: &Repo, tree: &PoolTree) -> Result<Oid> {
        let git = |args: &[&str]| self.git(repo, tree, args);
        let differing = [
            "ls-files",
            "-z",
            "--modified",
            "--others",
            "--exclude-standard",
        ];
        let from_top = |path: &[u8]| Path::new(&self.path).join(OsStr::from_bytes(path));

        let mut hidden = Vec::new();
        let listing = loop {
            let listing = git(&differing).bytes().await?;
            let Some(folder) = fields(&listing)
                .find(|path| path.ends_with(b"/"))
                .map(from_top)
            else {
                break listing;
            };
            hidden.push(HiddenRepository::hide(tree, &folder)?);
        };

        // Removals go first and by force, as a file may have become a folder, or a folder a file or a link.
        let (gone, written): (Vec<_>, Vec<_>) =
            fields(&listing).partition(|path| tree.metadata(&from_top(path)).is_none());
        for (how, paths) in [("--force-remove", gone), ("--remove", written)] {
            if !paths.is_empty() {
                let update = git(&["update-index", "--add", "--replace", how, "-z", "--stdin"]);
                let mut input = paths.join(&0);
                input.push(0);
                update.input(input).run().await?;
            }
        }
        git(&["write-tree"]).oid().await
    }

    /// `None` if it is as `before`, or with no such tree as its commit has it.
    async fn save(
        &self,
        repo: &Repo,
        tree: &PoolTree,
        before: Option<&Oid>,
    ) -> Result<Option<SubmoduleEdit>> {
        let git = |args: &[&str]| self.git(repo, tree, args);
        let mut parent = None;
        let pinned = if self.store.is_some() {
            parent = Some(Oid(self.commit.clone()));
            let name = format!("{}^{{tree}}", self.commit);
            git(&["rev-parse", "--verify", &name]).oid().await?
        } else {
            git(&["mktree"]).input("").oid().await?
        };
        let before = before.unwrap_or(&pinned);
        let now = self.snapshot(repo, tree).await?;
        if now == *before {
            return Ok(None);
        }

        if *before != pinned || parent.is_none() {
            parent = Some(self.commit_tree(repo, tree, before, parent).await?);
        }
        let edit = SubmoduleEdit {
            commit: self.commit_tree(repo, tree, &now, parent).await?,
            in_superproject: self.store.is_none(),
        };
        let name = format!("refs/{}", edit.ref_name());
        git(&["update-ref", &name, edit.commit.as_str()])
            .run()
            .await?;
        Ok(Some(edit))
    }

    /// The date is fixed, so that the same edit is the same commit however often it is saved.
    async fn commit_tree(
        &self,
        repo: &Repo,
        tree: &PoolTree,
        files: &Oid,
        parent: Option<Oid>,
    ) -> Result<Oid> {
        let message = format!("Unlanded work in {}", self.path);
        let mut git = self.git(
            repo,
            tree,
            &["commit-tree", "--no-gpg-sign", "-m", &message],
        );
        if let Some(parent) = parent {
            git = git.args(["-p", parent.as_str()]);
        }
        for who in ["AUTHOR", "COMMITTER"] {
            git = git
                .env(format!("GIT_{who}_NAME"), "fanout")
                .env(format!("GIT_{who}_EMAIL"), "fanout@localhost")
                .env(format!("GIT_{who}_DATE"), "2000-01-01T00:00:00Z");
        }
        git.args([files.as_str()]).oid().await
    }

    /// It changes nothing if a file that the edit touches is no longer as the edit found it.
    async fn apply(&self, repo: &Repo, tree: &PoolTree, edit: &SubmoduleEdit) -> Result<()> {
        let before = format!("{}^", edit.commit);
        let merge = ["read-tree", "-m", "-u", &before, edit.commit.as_str()];
        self.git(repo, tree, &merge).run().await
    }
}

/// Empties a submodule that nothing fills, so that what one worker left there does not reach the next.
pub(super) fn empty(tree: &Path, path: &str) {
    let folder = tree.join(path);
    let is_inside = folder
        .ancestors()
        .take_while(|above| *above != tree)
        .all(|above| !above.is_symlink());
    if is_inside {
        for entry in entries(&folder) {
            remove(&entry);
        }
    }
}

/// git won't enter a folder that has a repository of its own, so that is out of the way until this is dropped.
struct HiddenRepository {
    place: PathBuf,
    aside: tempfile::TempDir,
}

impl HiddenRepository {
    fn hide(tree: &PoolTree, folder: &Path) -> Result<Self> {
        let beside = tree.path.parent().unwrap_or(&tree.path);
        let aside = tempfile::tempdir_in(beside).context("make a temporary folder")?;
        let place = tree.path.join(folder).join(".git");
        std::fs::rename(&place, aside.path().join("git"))
            .context(format_args!("move {}", place.display()))?;
        Ok(Self { place, aside })
    }
}

impl Drop for HiddenRepository {
    fn drop(&mut self) {
        let _ = std::fs::rename(self.aside.path().join("git"), &self.place);
    }
}
