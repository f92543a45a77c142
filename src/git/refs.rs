//! Refs as files: a copy of the user's in another git directory, and those that fanout keeps work under.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use tempfile::NamedTempFile;

use super::{Repo, lossy};
use crate::error::{Context, Result};
use crate::plan::id::Oid;
use crate::store::{entries, remove};

/// fanout's own, the user's stash, and those that belong to one worktree.
const LEFT_OUT: [&[u8]; 5] = [
    b"refs/fanout/",
    b"refs/stash",
    b"refs/bisect/",
    b"refs/rewritten/",
    b"refs/worktree/",
];
/// As `packed-refs` has them, but for a symbolic ref, whose target stands in place of its commit.
const LISTING: &str =
    "--format=%(if)%(symref)%(then)%(symref)%(else)%(objectname)%(end) %(refname)";

impl Repo {
    /// It starts no process, unless the refs are in a reftable.
    pub async fn copy_refs(&self, git_dir: &Path) -> Result<()> {
        let mut loose = Vec::new();
        let packed = if self.has_reftable() {
            self.git(["for-each-ref", LISTING]).bytes().await?
        } else {
            // In this order, a ref that is being packed is seen at least once.
            self.list_loose(Path::new("refs"), &mut loose);
            fs::read(self.common.join("packed-refs")).unwrap_or_default()
        };

        let mut refs: BTreeMap<_, _> = parse(&packed).collect();
        refs.extend(parse(&loose));
        let mut listing = b"# pack-refs with: sorted \n".to_vec();
        for (name, target) in refs {
            if target.starts_with(b"refs/") {
                let name = Path::new(OsStr::from_bytes(name));
                write_ref(git_dir, name, &[b"ref: ", target].concat())?;
            } else if matches!(target.len(), 40 | 64) {
                for part in [target, b" ", name, b"\n"] {
                    listing.extend_from_slice(part);
                }
            }
        }
        fs::write(git_dir.join("packed-refs"), listing).context("copy the refs")
    }

    /// Makes a ref of fanout's own whose name says which commit it holds. No two writers can disagree, so it needs no lock.
    pub async fn pin(&self, name: &str, commit: &Oid) -> Result<()> {
        let write = || {
            let file = self.common.join(name);
            let mut draft = NamedTempFile::new_in(self.scratch())?;
            writeln!(draft, "{commit}")?;
            let like_head = self.common.join("HEAD").metadata()?.permissions();
            draft.as_file().set_permissions(like_head)?;
            fs::create_dir_all(file.parent().unwrap_or(&self.common))?;
            draft.persist(file)?;
            std::io::Result::Ok(())
        };
        if !self.has_reftable() && self.may_write_itself() && write().is_ok() {
            return Ok(());
        }
        let update = self.git(["update-ref", name, commit.as_str()]);
        update.without_hooks().run().await
    }

    /// Drops what `pin` has made in these folders of refs. False if git must, as it may keep some of them elsewhere.
    pub fn unpin_loose(&self, folders: &[String]) -> bool {
        if self.has_reftable() {
            return false;
        }
        let places: Vec<_> = folders.iter().map(|it| self.common.join(it)).collect();
        for place in &places {
            remove(place);
        }
        // In this order, a ref that is being packed, or has just been, is seen.
        if self.common.join("packed-refs.lock").exists() {
            return false;
        }
        let packed = match fs::read(self.common.join("packed-refs")) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => return false,
            read => lossy(&read.unwrap_or_default()),
        };
        !places.iter().any(|place| place.exists())
            && !folders.iter().any(|folder| packed.contains(folder))
    }

    /// Otherwise its refs are files.
    pub(super) fn has_reftable(&self) -> bool {
        self.common.join("reftable").exists()
    }

    fn list_loose(&self, folder: &Path, listing: &mut Vec<u8>) {
        for entry in entries(&self.common.join(folder)) {
            let name = folder.join(entry.file_name().unwrap_or_default());
            if name == Path::new("refs/fanout") || name.extension() == Some("lock".as_ref()) {
                continue;
            }
            match fs::read(&entry) {
                Ok(content) => {
                    let target = content.strip_prefix(b"ref:").unwrap_or(&content);
                    let name = name.as_os_str().as_bytes();
                    listing.extend([target.trim_ascii(), b" ", name, b"\n"].concat());
                }
                Err(_) => self.list_loose(&name, listing),
            }
        }
    }
}

/// For a git directory that no git is using.
pub fn write_ref(git_dir: &Path, name: &Path, content: &[u8]) -> Result<()> {
    let file = git_dir.join(name);
    fs::create_dir_all(file.parent().unwrap_or(git_dir))
        .and_then(|()| fs::write(&file, [content, b"\n"].concat()))
        .context(format_args!("write {}", file.display()))
}

/// Each ref's name and target.
fn parse(listing: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    listing.split(|byte| *byte == b'\n').filter_map(|line| {
        let (target, name) = line.split_at(line.iter().position(|byte| *byte == b' ')?);
        let name = &name[1..];
        let is_wanted =
            name.starts_with(b"refs/") && !LEFT_OUT.iter().any(|start| name.starts_with(start));
        is_wanted.then_some((name, target))
    })
}
