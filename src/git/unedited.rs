//! Finds the files that git shows as changed though nobody has edited them.
//!
//! A file may not survive the way out of git and back in: it was committed before its line ends or its filter were
//! declared, or the filter loses something. Or it shares its place with one whose name differs only in case.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::worktree::listing;
use super::{Git, Repo, fields, lossy};
use crate::error::Result;

/// The files of one worktree.
pub(super) struct Files<'a> {
    pub root: &'a Path,
    /// Starts git on that worktree and its index.
    pub git: &'a (dyn Fn(&[&str]) -> Git + Sync),
}

impl Repo {
    /// Those of these files of the checkout that are not staged, and are just as git would check them out.
    pub async fn unedited(&self, paths: &[String]) -> Result<Vec<String>> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let files = Files {
            root: &self.checkout,
            git: &|args| self.git(args).without_hooks(),
        };
        let differing: Vec<_> = paths.iter().map(String::as_bytes).collect();
        let mut unedited = self.unedited_among(&files, &differing).await?;
        if !unedited.is_empty() {
            let staged = self.git(["diff-index", "--cached", "-z", "--name-only", "HEAD", "--"]);
            for path in fields(&staged.bytes().await?) {
                unedited.remove(path);
            }
        }
        Ok(unedited.into_iter().map(lossy).collect())
    }

    /// Those of the `differing` files that are just as git would check them out from the index. It starts no process
    /// unless attributes may apply to one, or the file system ignores case.
    pub(super) async fn unedited_among<'a>(
        &self,
        files: &Files<'_>,
        differing: &[&'a [u8]],
    ) -> Result<HashSet<&'a [u8]>> {
        // An entry that is only meant to be added is checked out empty.
        let has_content = |path: &&[u8]| {
            let found = files.root.join(as_path(path)).symlink_metadata();
            found.is_ok_and(|found| found.is_file() && found.len() > 0)
        };
        let mut suspects: Vec<_> = differing.iter().copied().filter(has_content).collect();
        let mut unedited = HashSet::new();
        if suspects.is_empty() {
            return Ok(unedited);
        }
        if files.root.join(".GIT").exists() {
            unedited = covered_by_twins(files, differing).await?;
        }

        if !self.has_attributes_outside_the_tree().await? {
            suspects.retain(|path| {
                let mut folders = as_path(path).ancestors().skip(1);
                folders.any(|folder| files.root.join(folder).join(".gitattributes").exists())
            });
        }
        if suspects.is_empty() {
            return Ok(unedited);
        }

        let fresh = self.scratch_folder()?;
        // A file that can't be checked out is absent there, and so counts as edited.
        (files.git)(&["checkout-index", "-z", "--stdin", "--prefix"])
            .args([fresh.path().join("")])
            .input(listing(&suspects))
            .output()
            .await?;
        unedited.extend(suspects.into_iter().filter(|path| {
            let path = as_path(path);
            are_alike(&files.root.join(path), &fresh.path().join(path)).unwrap_or(false)
        }));
        Ok(unedited)
    }

    pub(super) async fn has_attributes_outside_the_tree(&self) -> Result<bool> {
        let users = self.env.xdg("XDG_CONFIG_HOME", ".config");
        Ok(self.common.join("info/attributes").exists()
            || users.join("git/attributes").exists()
            || self.config().await?.get("core.attributesfile").is_some())
    }
}

/// Those whose place holds an unchanged file of the same name in other case.
async fn covered_by_twins<'a>(
    files: &Files<'_>,
    differing: &[&'a [u8]],
) -> Result<HashSet<&'a [u8]>> {
    let tracked = (files.git)(&["ls-files", "-z"]).bytes().await?;
    let mut differing: HashSet<_> = differing.iter().copied().collect();
    let unchanged: HashSet<_> = fields(&tracked)
        .filter(|path| !differing.contains(path))
        .map(|path| lossy(path).to_lowercase())
        .collect();
    differing.retain(|path| unchanged.contains(&lossy(path).to_lowercase()));
    Ok(differing)
}

fn as_path(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path))
}

/// In all that git records of a plain file. They may be too large to read whole.
fn are_alike(one: &Path, other: &Path) -> std::io::Result<bool> {
    let outline = |path: &Path| {
        let found = path.symlink_metadata()?;
        std::io::Result::Ok((found.is_file(), found.len(), found.mode() & 0o100))
    };
    if outline(one)? != outline(other)? {
        return Ok(false);
    }

    let mut one = BufReader::new(File::open(one)?);
    let mut other = BufReader::new(File::open(other)?);
    loop {
        let (first, second) = (one.fill_buf()?, other.fill_buf()?);
        let length = first.len().min(second.len());
        if length == 0 || first[..length] != second[..length] {
            return Ok(first.is_empty() && second.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}
