//! Copies folders with modes and times kept, by reflink where the file system can.
//!
//! It makes no hard link, since build tools write in place, and follows no link.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use aho_corasick::AhoCorasick;
use tokio_util::sync::CancellationToken;

use crate::error::{Context, Result};

pub struct Copier<'a> {
    cancel: &'a CancellationToken,
    pub left_out: BTreeSet<PathBuf>,
    /// A file or link that holds this text fails the copy.
    forbidden: Option<AhoCorasick>,
}

impl<'a> Copier<'a> {
    pub fn new(cancel: &'a CancellationToken) -> Self {
        Self {
            cancel,
            left_out: BTreeSet::new(),
            forbidden: None,
        }
    }

    /// For files that would lead their copy's user back to `slot` if they held its path.
    pub fn out_of(slot: &Path, cancel: &'a CancellationToken) -> Result<Self> {
        let path = AhoCorasick::new([slot.as_os_str().as_bytes()]).context("search for a path")?;
        Ok(Self {
            forbidden: Some(path),
            ..Self::new(cancel)
        })
    }

    /// Nothing may be at `to`.
    pub fn copy(&self, from: &Path, to: &Path) -> io::Result<()> {
        if self.cancel.is_cancelled() {
            return Err(io::Error::other("it was cancelled"));
        }
        if self.left_out.contains(from) {
            return Ok(());
        }
        let found = from.symlink_metadata()?;
        if found.is_symlink() {
            let target = fs::read_link(from)?;
            self.refuse_forbidden(target.as_os_str().as_bytes())?;
            return std::os::unix::fs::symlink(target, to);
        } else if found.is_dir() {
            fs::create_dir(to)?;
            for entry in fs::read_dir(from)? {
                let name = entry?.file_name();
                self.copy(&from.join(&name), &to.join(&name))?;
            }
            fs::set_permissions(to, found.permissions())?;
        } else if found.is_file() {
            if self.forbidden.is_some() {
                self.refuse_forbidden(File::open(from)?)?;
            }
            fs::copy(from, to)?;
        } else {
            return Ok(());
        }
        File::open(to)?.set_modified(found.modified()?)
    }

    fn refuse_forbidden(&self, mut content: impl Read) -> io::Result<()> {
        let Some(forbidden) = &self.forbidden else {
            return Ok(());
        };
        // The crate's search of a stream goes byte by byte, and its search of a slice is many times faster.
        let overlap = forbidden.max_pattern_len();
        let mut window = Vec::new();
        while content.by_ref().take(1 << 20).read_to_end(&mut window)? > 0 {
            if forbidden.is_match(&window) {
                return Err(io::Error::other("it holds its own absolute path"));
            }
            window.drain(..window.len().saturating_sub(overlap));
        }
        Ok(())
    }
}
