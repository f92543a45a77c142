//! Renames that change only letter case, which git doesn't see under `core.ignoreCase`, as on a usual Mac.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{Git, Repo, fields, lossy};
use crate::error::Result;
use crate::store::entries;

#[derive(Default)]
pub struct Respelled {
    /// Tracked files, as the index spells them and the folder no longer does.
    pub old: HashSet<Vec<u8>>,
    /// Those that are still there, as they are spelled now.
    pub new: Vec<Vec<u8>>,
}

impl Repo {
    /// `git` works on the files in `root`.
    pub(super) async fn respelled(
        &self,
        root: &Path,
        git: &(dyn Fn(&[&str]) -> Git + Sync),
    ) -> Result<Respelled> {
        let mut respelled = Respelled::default();
        if !self.last_config().is_on("core.ignorecase") {
            return Ok(respelled);
        }
        let others = || git(&["ls-files", "-z", "--others"]).set("core.ignoreCase", "false");
        let untracked = others().args(["--directory"]).bytes().await?;
        if untracked.is_empty() {
            return Ok(respelled);
        }
        let untracked: HashMap<_, _> = fields(&untracked)
            .map(as_path)
            .filter_map(|path| Some((place(path)?, path)))
            .collect();

        let mut renamed = HashMap::new();
        for file in fields(&git(&["ls-files", "-z", "--cached"]).bytes().await?) {
            for old in as_path(file).ancestors() {
                let Some(new) = place(old).and_then(|place| untracked.get(&place)) else {
                    continue;
                };
                let is_gone = || !is_listed(&root.join(old));
                if *renamed.entry(*new).or_insert_with(is_gone) {
                    respelled.old.insert(file.to_vec());
                }
            }
        }
        if respelled.old.is_empty() {
            return Ok(respelled);
        }

        renamed.retain(|_, is_gone| *is_gone);
        let old: HashSet<_> = respelled.old.iter().map(|path| folded(path)).collect();
        let found = others().paths(renamed.keys()).bytes().await?;
        let found = fields(&found).filter(|path| old.contains(&folded(path)));
        respelled.new = found.map(<[u8]>::to_vec).collect();
        Ok(respelled)
    }
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn folded(name: &[u8]) -> String {
    lossy(name).to_lowercase()
}

/// The folder keeps its spelling: one that a commit spells in two ways holds files that nobody has renamed.
fn place(path: &Path) -> Option<(OsString, String)> {
    Some((path.parent()?.into(), folded(path.file_name()?.as_bytes())))
}

/// Whether its folder has it in just this spelling. Any other way to ask would ignore case too.
fn is_listed(path: &Path) -> bool {
    let beside = path.parent().map(entries).unwrap_or_default();
    beside.iter().any(|entry| entry == path)
}
