//! Trees and commits made with no worktree. Nothing here moves a ref or touches the user's index.

use std::path::PathBuf;

use super::command::complaint;
use super::read::tree_of;
use super::trees::{Difference, Entry};
use super::{Git, Repo, fields, lossy};
use crate::error::{Context, Error, Result};
use crate::plan::id::Oid;
use crate::store::layout::{Layout, make_private};

const SCRATCH_NAME: &str = "fanout";
const SCRATCH_EMAIL: &str = "fanout@localhost";

pub struct Merged {
    /// With markers in the files that conflict.
    pub tree: Oid,
    pub conflicts: Vec<String>,
}

impl Repo {
    /// A commit for fanout's own use: unsigned, and in nobody's name.
    pub async fn scratch_commit(&self, tree: &Oid, parent: &Oid, message: &str) -> Result<Oid> {
        let own = (tree.clone(), parent.clone(), message.to_owned());
        let write = move |repo: &git2::Repository| {
            let (tree, parent, message) = own;
            let nobody = git2::Signature::now(SCRATCH_NAME, SCRATCH_EMAIL)?;
            let (tree, parent) = (tree_of(repo, &tree)?, repo.find_commit(parent.0.parse()?)?);
            repo.commit(None, &nobody, &nobody, &message, &tree, &[&parent])
        };
        if let Some(commit) = self.write_in_process(write).await {
            return Ok(Oid(commit.to_string()));
        }

        let tree = format!("{tree}^{{tree}}");
        let mut git = self
            .git(["commit-tree", "--no-gpg-sign", "-p", parent.as_str(), &tree])
            .input(message);
        for who in ["AUTHOR", "COMMITTER"] {
            git = git
                .env(format!("GIT_{who}_NAME"), SCRATCH_NAME)
                .env(format!("GIT_{who}_EMAIL"), SCRATCH_EMAIL);
        }
        git.oid().await
    }

    /// Applies the change that the commit `change` made to its parent `base` to the tree of `onto`.
    pub async fn merge(&self, base: &Oid, change: &Oid, onto: &Oid) -> Result<Merged> {
        if base == onto {
            return Ok(Merged {
                tree: self.tree(change).await?,
                conflicts: Vec::new(),
            });
        }
        if let Some(tree) = self.plain_merge(base, change, onto).await {
            let conflicts = Vec::new();
            return Ok(Merged { tree, conflicts });
        }
        self.merge_by_git(base, change, onto).await
    }

    pub(super) async fn merge_by_git(
        &self,
        base: &Oid,
        change: &Oid,
        onto: &Oid,
    ) -> Result<Merged> {
        // git 2.39 can't be told the merge base. With both sides as its children, there is only one to find.
        let ours = if self.known_merge_base(onto, change).await.as_ref() == Some(base) {
            onto.clone()
        } else {
            self.scratch_commit(onto, base, "The branch").await?
        };
        let git = self.git([
            "merge-tree",
            "--write-tree",
            "-z",
            "--name-only",
            "--no-messages",
        ]);
        let output = git
            .args([&ours.0, &change.0])
            .set("merge.directoryRenames", "false")
            // libgit2 found the merge base, and follows no replacement.
            .env("GIT_NO_REPLACE_OBJECTS", "1")
            .output()
            .await?;

        let mut fields = fields(&output.stdout).map(lossy);
        let tree = fields.next();
        let conflicts: Vec<_> = fields.collect();
        let expected_status = if conflicts.is_empty() { 0 } else { 1 };
        match tree {
            Some(tree) if output.status.code() == Some(expected_status) => Ok(Merged {
                tree: Oid(tree),
                conflicts,
            }),
            _ => Err(Error::new(format!(
                "git merge-tree failed: {}",
                complaint(&output)
            ))),
        }
    }

    /// `tree`, with the paths that `chosen` picks as they are in `source`.
    pub async fn take_paths(
        &self,
        tree: &Oid,
        source: &Oid,
        chosen: impl Fn(&str) -> bool,
    ) -> Result<Oid> {
        let mut entries = Vec::new();
        for Difference { path, old, new } in self.differences(tree, source).await? {
            if !chosen(&lossy(&path)) {
                continue;
            }
            let line = match (new, old) {
                (Some(Entry { mode, object }), _) => format!("{mode:o} {object}\t"),
                // The mode 0 removes the entry.
                (None, Some(Entry { object, .. })) => format!("0 {object}\t"),
                (None, None) => continue,
            };
            entries.extend([line.as_bytes(), &path, b"\0"].concat());
        }
        self.with_entries(tree, entries).await
    }

    /// `tree`, with new content in a file that it has.
    pub async fn with_file(&self, tree: &Oid, path: &str, content: Vec<u8>) -> Result<Oid> {
        let (listed, blob) = tokio::try_join!(
            self.git(["ls-tree", "--full-tree", tree.as_str()])
                .paths([path])
                .text(),
            self.git(["hash-object", "-w", "--stdin"])
                .input(content)
                .oid(),
        )?;
        let mode = listed.split(' ').next().unwrap_or_default();
        self.with_entries(tree, format!("{mode} {blob}\t{path}\0").into_bytes())
            .await
    }

    pub(super) async fn with_entries(&self, tree: &Oid, entries: Vec<u8>) -> Result<Oid> {
        if entries.is_empty() {
            return self.tree(tree).await;
        }
        let folder = self.scratch_folder()?;
        let git = |args: &[&str]| {
            self.plain(self.git(args))
                .env("GIT_INDEX_FILE", folder.path().join("index"))
        };
        git(&["read-tree", tree.as_str()]).run().await?;
        git(&["update-index", "-z", "--index-info"])
            .input(entries)
            .run()
            .await?;
        // A partial clone lacks blobs, and would fetch them all.
        git(&["write-tree", "--missing-ok"]).oid().await
    }

    /// On the git directory's file system, so that an index can be linked into it.
    pub fn scratch_folder(&self) -> Result<tempfile::TempDir> {
        // Otherwise the folders above it would be made anew where a repository used to be.
        if !self.common.is_dir() {
            let common = self.common.display();
            return Err(Error::new(format!("{common} was moved or deleted")));
        }
        let parent = self.scratch();
        make_private(&parent)?;
        tempfile::tempdir_in(parent).context("make a temporary folder")
    }

    /// Holds nothing that outlives one call.
    pub fn scratch(&self) -> PathBuf {
        Layout::new(&self.common).folder.join("scratch")
    }

    /// Turns off the settings under which an index or a worktree is not the whole, literal truth, in the plainest form.
    pub(super) fn plain(&self, git: Git) -> Git {
        const OFF: [&str; 7] = [
            "index.skipHash",
            "core.sparseCheckout",
            "index.sparse",
            "core.splitIndex",
            "core.ignoreStat",
            "submodule.recurse",
            "maintenance.auto",
        ];
        let git = git.without_hooks().set("index.version", "2");
        OFF.iter().fold(git, |git, key| git.set(key, "false"))
    }
}
