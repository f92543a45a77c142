//! Turns a path that a model wrote into one inside the worktree, or into a refusal that it can act on.
//!
//! A path is judged by where it leads once links are followed, so no link reaches outside, into `.git` or the archive.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::error::{Context, Result};
use crate::plan::gate::{Gate, Stray};
use crate::plan::scope::Scope;
use crate::process::{Guards, Launcher};
use crate::text;

const GIT_LIMIT: Duration = Duration::from_secs(60);
const MAX_PATH_BYTES: usize = 1024;

pub struct Worktree<'a> {
    root: PathBuf,
    archive: &'a Scope,
    /// File tools run in fanout's own process, which no sandbox confines.
    guards: Option<&'a Guards>,
}

/// A place in the worktree, with no link on the way to it.
pub struct Place {
    pub full: PathBuf,
    /// From the root; empty for the root itself.
    pub path: String,
}

impl Place {
    /// Refuses, with the reason, a write that the gate would refuse.
    pub async fn may_change(
        &self,
        gate: &Gate,
        launcher: &Launcher,
        cancel: &CancellationToken,
    ) -> Result<(), String> {
        let path = &self.path;
        let mut stray = gate.stray(path, true);
        // A file that this task made is its own, even in a protected folder.
        if stray == Some(Stray::Protected) && self.is_new(launcher, cancel).await {
            stray = gate.stray(path, false);
        }

        match stray {
            None => Ok(()),
            Some(Stray::Outside) => Err(format!(
                "{path} is outside your write scope ({}). If the task needs it, call request_scope with every path that you lack.",
                text::some_of(gate.write.entries(), 10)
            )),
            Some(Stray::Protected) => Err(format!(
                "{path} is protected. Leave it as it is, or call request_scope and say why it must change."
            )),
        }
    }

    /// Whether git says that HEAD lacks this path. The worker can change what git does in its worktree, so git runs
    /// there as the worker's own commands do: supervised, confined and within a limit.
    async fn is_new(&self, launcher: &Launcher, cancel: &CancellationToken) -> bool {
        let listing = launcher
            .program("git")
            .args(["--literal-pathspecs", "ls-tree", "-z", "HEAD", "--"])
            .args([&self.path])
            .limit(GIT_LIMIT)
            .run(cancel, |_| {})
            .await;
        // An entry ends in a zero byte, and a warning has none.
        listing.is_ok_and(|listing| listing.ok() && !listing.output.contains('\0'))
    }
}

impl<'a> Worktree<'a> {
    pub fn new(root: &Path, archive: &'a Scope) -> Result<Self> {
        Ok(Self {
            root: root
                .canonicalize()
                .context(format_args!("open {}", root.display()))?,
            archive,
            guards: None,
        })
    }

    /// The launcher's folder, less what its commands can't read either.
    pub fn of(launcher: &'a Launcher, archive: &'a Scope) -> Result<Self> {
        Ok(Self {
            guards: launcher.sandbox.guards(),
            ..Self::new(&launcher.cwd, archive)?
        })
    }

    pub fn archived(&self, path: &str) -> bool {
        !path.is_empty() && self.archive.contains(path)
    }

    pub fn may_read(&self, path: &str) -> Result<(), String> {
        if self.archived(path) {
            return Err(format!(
                "{} is archived: it is out of date, so work without it.",
                text::visible(path)
            ));
        }
        Ok(())
    }

    /// For reading.
    pub fn find(&self, written: &str) -> Result<Place, String> {
        let place = self.place(written, |_| false)?;
        self.may_read(&place.path)?;
        Ok(place)
    }

    /// `meant` says whether a new file at this path is one that the model is likely to mean.
    pub fn place(&self, written: &str, meant: impl Fn(&str) -> bool) -> Result<Place, String> {
        let shown = text::clip(&text::visible(written), 200);
        if written.len() > MAX_PATH_BYTES || written.contains(char::is_control) {
            return Err(format!("{shown} is not a usable path."));
        }

        let outside = || {
            format!(
                "{shown} is outside the worktree. Use a path relative to its root, with no `..`."
            )
        };
        let path = Path::new(written.trim());
        if path.components().any(|part| part == Component::ParentDir) || path.starts_with("~") {
            return Err(outside());
        }

        let full = follow(&self.root.join(path))
            .ok_or_else(|| format!("{shown} leads through a broken link."))?;
        let full = if path.is_absolute() && !full.starts_with(&self.root) {
            self.invented(path, meant)
                .and_then(|path| follow(&path))
                .ok_or_else(outside)?
        } else {
            full
        };

        let inside = full
            .strip_prefix(&self.root)
            .map_err(|_| format!("{shown} is a link that leads outside the worktree."))?;
        if inside
            .components()
            .any(|part| part.as_os_str().eq_ignore_ascii_case(".git"))
        {
            return Err(format!(
                "{shown} is in .git, which is not yours to read or change."
            ));
        }
        if self.guards.is_some_and(|guards| guards.hides(&full)) {
            return Err(format!(
                "{shown} is hidden by the sandbox, so work without it."
            ));
        }
        Ok(Place {
            path: inside.to_string_lossy().into_owned(),
            full,
        })
    }

    /// Small models put a made-up folder before a real path, as in /path/to/src/a.rs. A path into a folder that does
    /// exist is meant as it stands.
    fn invented(&self, path: &Path, meant: impl Fn(&str) -> bool) -> Option<PathBuf> {
        let parent = path.parent()?;
        if path.exists() || parent.exists() && parent.parent().is_some() {
            return None;
        }
        let names: Vec<_> = path
            .iter()
            .skip(1)
            .map(|name| name.to_string_lossy())
            .collect();
        (0..names.len())
            .map(|skipped| names[skipped..].join("/"))
            .find(|end| self.root.join(end).exists() || meant(end))
            .map(|end| self.root.join(end))
    }
}

/// Follows the links in the part of the path that exists.
fn follow(path: &Path) -> Option<PathBuf> {
    let existing = path
        .ancestors()
        .find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    let mut real = existing.canonicalize().ok()?;
    real.extend(path.strip_prefix(existing).ok()?);
    Some(real)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn found(written: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("tree");
        let beside = folder.path().join("src");
        for path in [root.join("src"), root.join("old"), beside.clone()] {
            std::fs::create_dir_all(&path).unwrap();
            std::fs::write(path.join("a.rs"), "").unwrap();
        }
        symlink(&beside, root.join("out")).unwrap();
        symlink(beside.join("new"), root.join("dangling")).unwrap();
        symlink("old", root.join("alias")).unwrap();
        let written = written.replace("TMP", folder.path().to_str().unwrap());
        let archive = Scope::parse(["old/"]).unwrap();
        Worktree::new(&root, &archive)
            .unwrap()
            .find(&written)
            .map_or_else(|why| why, |place| place.path)
    }

    #[test]
    fn every_spelling_of_a_file_gives_its_one_path() {
        for written in [
            "src/a.rs",
            "./src//a.rs",
            "TMP/tree/src/a.rs",
            "TMP/path/to/src/a.rs",
        ] {
            assert_eq!(found(written), "src/a.rs");
        }
    }

    #[test]
    fn no_path_leads_outside_or_into_git_or_the_archive() {
        for (written, refusal) in [
            ("../src/a.rs", "outside the worktree"),
            ("TMP/src/a.rs", "outside the worktree"),
            ("out/new.rs", "leads outside"),
            ("dangling", "broken link"),
            ("src/.GIT/config", "is in .git"),
            ("alias/a.rs", "is archived"),
        ] {
            assert!(
                found(written).contains(refusal),
                "{written}: {}",
                found(written)
            );
        }
    }
}
