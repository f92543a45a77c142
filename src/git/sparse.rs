//! The user's sparse checkout, and a pool worktree that follows it.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use super::{PoolTree, Repo, fields, lossy};
use crate::error::{Context, Result};
use crate::plan::id::Oid;
use crate::store::{self, layout::make_private};

const PATTERNS_FILE: &str = "info/sparse-checkout";
/// In the slot, so that it outlasts the worktree's part of the git directory.
const LEFT_OUT_FILE: &str = "left-out";

/// A sparse checkout of whole folders, which git calls a cone.
pub struct Cone {
    patterns: Vec<u8>,
    /// The topmost folders of the commit that it lacks, each with a closing slash.
    pub left_out: BTreeSet<String>,
}

impl Repo {
    /// `None` unless the checkout is a cone that leaves out something of `commit`.
    pub async fn cone(&self, commit: &Oid) -> Option<Cone> {
        let config = self.config().await.ok()?;
        if !config.is_on("core.sparsecheckout") || !config.is_on("core.sparsecheckoutcone") {
            return None;
        }
        let patterns = fs::read(self.git_dir().join(PATTERNS_FILE)).ok()?;
        let list = self.git(["sparse-checkout", "list"]);
        let listed = list.set("core.quotePath", "false").output().await.ok()?;
        let folders = String::from_utf8(listed.stdout).ok()?;
        // git warns of patterns that are no cone after all, and quotes a name with odd characters.
        if !listed.status.success() || !listed.stderr.is_empty() || folders.contains('"') {
            return None;
        }

        let mut above = BTreeSet::new();
        for folder in folders.lines() {
            above.extend(folder.match_indices('/').map(|(at, _)| &folder[..=at]));
        }
        let beside = self
            .git(["ls-tree", "-d", "-z", "--name-only", "--full-tree"])
            .args([commit.as_str()])
            .paths(above.iter().chain(&["."]));
        let mut left_out = BTreeSet::new();
        for name in fields(&beside.bytes().await.ok()?).map(lossy) {
            let folder = format!("{name}/");
            if !above.contains(&*folder) && !folders.lines().any(|kept| kept == name) {
                left_out.insert(folder);
            }
        }
        (!left_out.is_empty()).then_some(Cone { patterns, left_out })
    }
}

impl PoolTree {
    /// From its next checkout on, it has the files of the cone, or with `None` all.
    pub fn follow(&self, cone: Option<&Cone>) -> Result<()> {
        let file = self.admin.join(PATTERNS_FILE);
        let Some(cone) = cone else {
            store::remove(&file);
            return Ok(());
        };
        let folders: Vec<_> = cone.left_out.iter().map(String::as_str).collect();
        store::replace_synced(&self.left_out_file(), folders.join("\0").as_bytes())?;
        make_private(&self.admin.join("info"))?;
        fs::write(file, &cone.patterns).context("copy the sparse checkout's patterns")
    }

    pub fn is_sparse(&self) -> bool {
        self.left_out_file().exists()
    }

    /// As in `Cone`. Empty unless it is sparse.
    pub fn left_out(&self) -> BTreeSet<String> {
        let listing = fs::read(self.left_out_file()).unwrap_or_default();
        fields(&listing).map(lossy).collect()
    }

    fn left_out_file(&self) -> PathBuf {
        self.commands_git().with_file_name(LEFT_OUT_FILE)
    }
}
