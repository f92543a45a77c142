//! Moves objects between repositories that share nothing, as packs. `store` is a git directory: the repository's own,
//! or a submodule's.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use super::{Git, Repo};
use crate::error::{Context, Result};
use crate::plan::id::Oid;

/// As git itself does, a smaller pack is stored as loose objects.
const UNPACKED_BELOW: u32 = 100;

/// Whose objects a pack holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The user's own history, which may have oddities of old.
    User,
    /// Each object must be well formed, and all that it names must be there.
    Host,
}

impl Repo {
    pub fn git_in(&self, store: &Path, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Git {
        let option = OsString::from_iter([OsStr::new("--git-dir="), store.as_os_str()]);
        self.git(args).option(option).without_hooks()
    }

    /// A file with no name that holds what `wanted` reach and `had` don't.
    pub async fn pack(&self, store: &Path, wanted: &[Oid], had: &[Oid]) -> Result<File> {
        let wanted = wanted.iter().map(|object| format!("{object}\n"));
        let revisions: String = wanted
            .chain(had.iter().map(|object| format!("^{object}\n")))
            .collect();
        let folder = self.scratch_folder()?;
        let mut file = tempfile::tempfile_in(folder.path()).context("make a temporary file")?;
        self.git_in(
            store,
            ["pack-objects", "-q", "--revs", "--thin", "--stdout"],
        )
        .args(["--delta-base-offset"])
        .input(revisions)
        .save_to(&mut file)
        .await?;
        file.rewind().context("read a pack")?;
        Ok(file)
    }

    pub async fn take_pack(&self, store: &Path, mut pack: File, origin: Origin) -> Result<()> {
        let mut header = [0; 12];
        pack.read_exact(&mut header)
            .and_then(|()| pack.rewind())
            .context("read a pack")?;
        let [.., a, b, c, d] = header;
        let mut git = match u32::from_be_bytes([a, b, c, d]) {
            0 => return Ok(()),
            1..UNPACKED_BELOW => self.git_in(store, ["unpack-objects", "-q"]),
            _ => self.git_in(store, ["index-pack", "--stdin", "--fix-thin"]),
        };
        if origin == Origin::Host {
            git = git.args(["--strict"]);
        }
        git.read_from(pack).await
    }

    /// Those of the objects that the store has.
    pub async fn present(&self, store: &Path, objects: &[Oid]) -> Result<Vec<Oid>> {
        let names: String = objects.iter().map(|it| format!("{it}\n")).collect();
        let ask = self.git_in(store, ["cat-file", "--batch-check=%(objectname)"]);
        let found = ask.input(names).text().await?;
        let found = found.lines().filter(|line| !line.contains(' '));
        Ok(found.map(|line| Oid(line.into())).collect())
    }

    /// The Git LFS objects that the commit needs, or only those that it has changed since `base`, by their paths
    /// below `lfs/objects`.
    pub async fn lfs_objects(&self, base: Option<&Oid>, commit: &Oid) -> Result<Vec<String>> {
        let commits = base.into_iter().chain([commit]).map(Oid::as_str);
        let list = self.git(["lfs", "ls-files", "--long"]).args(commits);
        let listed = list.text().await?;
        let ids = listed.lines().filter_map(|line| line.split(' ').next());
        Ok(ids.filter_map(lfs_path).collect())
    }

    /// Where Git LFS keeps its objects.
    pub async fn lfs_folder(&self) -> Result<std::path::PathBuf> {
        let config = self.config().await?;
        let storage = config.get("lfs.storage").unwrap_or("lfs");
        Ok(self.common.join(storage).join("objects"))
    }

    /// Whether one of the commit's `.gitattributes` names this filter.
    pub async fn uses_filter(&self, commit: &Oid, driver: &str) -> Result<bool> {
        let search = self
            .git(["grep", "--no-color", "-l", "-w", "-F", "-e"])
            .args([&format!("filter={driver}"), commit.as_str()])
            .args(["--", ":(glob)**/.gitattributes"]);
        Ok(!search.matches().await?.is_empty())
    }
}

/// `None` unless `id` is a SHA-256.
pub fn lfs_path(id: &str) -> Option<String> {
    let is_digest = id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_digest.then(|| format!("{}/{}/{id}", &id[..2], &id[2..4]))
}
