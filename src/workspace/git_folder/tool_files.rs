//! Brings what hooks and filters keep in the user's git directory, such as keys, into a slot's git folder.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::error::{Context, Error, Result};
use crate::git::{PoolTree, Repo};
use crate::store::{entries, remove};

/// What git, Git LFS and fanout keep there. LFS finds the user's objects by itself, beside git's.
const KNOWN: [&str; 22] = [
    "branches",
    "commondir",
    "config",
    "config.worktree",
    "description",
    "fanout",
    "gitdir",
    "hooks",
    "index",
    "info",
    "lfs",
    "locked",
    "logs",
    "modules",
    "objects",
    "packed-refs",
    "refs",
    "reftable",
    "rr-cache",
    "sequencer",
    "shallow",
    "worktrees",
];
const KNOWN_STARTS: [&str; 8] = [
    "BISECT_",
    "MERGE_",
    "NOTES_MERGE_",
    "AUTO_MERGE",
    "rebase-",
    "sharedindex.",
    "fsmonitor--",
    "gc.",
];
const KNOWN_ENDS: [&str; 3] = ["HEAD", "MSG", ".lock"];

/// How much of one tool's files is copied. The rest are links, which a confined command can only read.
struct Allowance {
    files: usize,
    bytes: u64,
}

/// Adds the user's hooks too, for those that read files beside them. Commands must have been handed the worktree.
pub fn copy_for_hooks(repo: &Repo, tree: &PoolTree) -> Result<()> {
    let folder = tree.path.join(".git");
    if !folder.is_dir() {
        return Err(Error::new("could not write a git folder for the hooks"));
    }
    copy_for_filters(repo, &folder)?;
    remove(&folder.join("hooks"));
    copy_all(&repo.common.join("hooks"), &folder.join("hooks"))
}

pub(super) fn copy_for_filters(repo: &Repo, folder: &Path) -> Result<()> {
    for entry in [entries(&repo.git_dir()), entries(&repo.common)].concat() {
        let name = entry.file_name().unwrap_or_default().to_string_lossy();
        let is_known = KNOWN.contains(&&*name)
            || KNOWN_STARTS.iter().any(|start| name.starts_with(start))
            || KNOWN_ENDS.iter().any(|end| name.ends_with(end));
        let copy = folder.join(&*name);
        if !is_known && copy.symlink_metadata().is_err() {
            // A link there may be relative to a place that the copy does not have.
            copy_all(&entry.canonicalize().unwrap_or(entry.clone()), &copy)?;
        }
    }
    Ok(())
}

/// Links stay links. What is not there, or goes meanwhile, is passed over.
pub(super) fn copy_all(from: &Path, to: &Path) -> Result<()> {
    let mut allowance = Allowance {
        files: 500,
        bytes: 16 << 20,
    };
    copy(from, to, &mut allowance).context(format_args!("copy {}", from.display()))
}

fn copy(from: &Path, to: &Path, left: &mut Allowance) -> std::io::Result<()> {
    let Ok(found) = from.symlink_metadata() else {
        return Ok(());
    };
    if found.is_symlink() {
        return symlink(from.read_link()?, to);
    }
    if left.files == 0 || found.is_file() && found.len() > left.bytes {
        return symlink(from, to);
    }

    left.files -= 1;
    if found.is_dir() {
        fs::create_dir_all(to)?;
        for entry in entries(from) {
            let name = entry.file_name().unwrap_or_default();
            if entry.extension() != Some("sample".as_ref()) {
                copy(&entry, &to.join(name), left)?;
            }
        }
    } else if found.is_file() {
        left.bytes -= found.len();
        if let Err(error) = fs::copy(from, to)
            && from.exists()
        {
            return Err(error);
        }
    }
    Ok(())
}
