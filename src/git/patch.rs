//! Unified diffs between commits, at a cost that follows what differs.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::patch_names::as_written;
use super::read::tree_of;
use super::trees::{Difference, compare};
use super::{Repo, lossy};
use crate::error::Result;
use crate::plan::id::Oid;

const ABBREVIATION: u16 = 8;

impl Repo {
    /// A rename is a deletion and an addition.
    pub async fn diff(&self, from: &Oid, to: &Oid) -> Result<String> {
        let (old, new) = (from.clone(), to.clone());
        if let Some(patch) = self.in_process(move |repo| patch(repo, &old, &new)).await {
            return Ok(lossy(&patch));
        }
        let git = self.git(["diff-tree", "-r", "-p", "--no-renames"]).args([
            &format!("--abbrev={ABBREVIATION}"),
            &from.0,
            &to.0,
        ]);
        Ok(lossy(&git.set("core.quotePath", "false").bytes().await?))
    }
}

fn patch(repo: &git2::Repository, from: &Oid, to: &Oid) -> Result<Vec<u8>, git2::Error> {
    let differences = compare(repo, from, to)?;
    if differences.is_empty() {
        return Ok(Vec::new());
    }
    let (old, new) = (tree_of(repo, from)?, tree_of(repo, to)?);
    repo.set_index(&mut attribute_files(&old, &differences)?)?;

    let mut options = git2::DiffOptions::new();
    options
        .id_abbrev(ABBREVIATION)
        .indent_heuristic(true)
        .old_prefix("a/")
        .new_prefix("b/")
        .disable_pathspec_match(true);
    for difference in &differences {
        options.pathspec(difference.path.as_slice());
    }
    let diff = repo.diff_tree_to_tree(Some(&old), Some(&new), Some(&mut options))?;

    let mut patch = Vec::new();
    diff.print(git2::DiffFormat::Patch, |_, _, line| {
        if matches!(line.origin(), '+' | '-' | ' ') {
            patch.push(line.origin() as u8);
        }
        match line.origin() {
            // The lines that name a file, and the one that says it is binary.
            'F' | 'B' => patch.extend(as_written(&lossy(line.content())).bytes()),
            _ => patch.extend(line.content()),
        }
        true
    })?;
    Ok(patch)
}

/// libgit2 would read the user's whole index for these. They are the old tree's, so that no change hides itself.
fn attribute_files(
    tree: &git2::Tree,
    differences: &[Difference],
) -> Result<git2::Index, git2::Error> {
    let mut folders = BTreeSet::new();
    for difference in differences {
        let path = Path::new(OsStr::from_bytes(&difference.path));
        folders.extend(path.ancestors().skip(1));
    }
    let mut index = git2::Index::new()?;
    for path in folders.iter().map(|folder| folder.join(".gitattributes")) {
        if let Ok(entry) = tree.get_path(&path)
            && entry.kind() == Some(git2::ObjectType::Blob)
        {
            index.add(&git2::IndexEntry {
                path: path.as_os_str().as_bytes().to_vec(),
                id: entry.id(),
                mode: 0o100644,
                ctime: git2::IndexTime::new(0, 0),
                mtime: git2::IndexTime::new(0, 0),
                dev: 0,
                ino: 0,
                uid: 0,
                gid: 0,
                file_size: 0,
                flags: 0,
                flags_extended: 0,
            })?;
        }
    }
    Ok(index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_diff_follows_the_attributes_that_were_there_before_the_change() {
        let folder = tempfile::tempdir().unwrap();
        let repo = Repo::init(folder.path()).await;
        let tree = async |attributes: &str, text: &str| {
            std::fs::create_dir_all(folder.path().join("in")).unwrap();
            for (name, text) in [
                (".gitattributes", attributes),
                ("made", text),
                ("[a]", text),
            ] {
                std::fs::write(folder.path().join("in").join(name), text).unwrap();
            }
            repo.git(["add", "--all"]).run().await.unwrap();
            repo.git(["write-tree"]).oid().await.unwrap()
        };
        let old = tree("made -diff\n", "old\n").await;
        let new = tree("* -diff\n", "new\n").await;

        let diff = repo.diff(&old, &new).await.unwrap();
        assert!(
            diff.contains("+++ b/in/[a]\n@@ -1 +1 @@\n-old\n+new\n"),
            "{diff}"
        );
        assert!(diff.contains("Binary files a/in/made and"), "{diff}");
        assert_eq!(repo.diff(&new, &new).await.unwrap(), "");
    }
}
