//! The files that `.worktreeinclude` lists, and what of them can be recognised in another file.
//!
//! Reading them costs a bounded amount, however many and however large they are.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::values::{self, Value};
use crate::error::Result;
use crate::git::{Match, Repo, fields, lossy};
use crate::plan::id::Oid;

pub const INCLUDE_FILE: &str = ".worktreeinclude";
/// A larger file is known only by its whole contents.
const MAX_TEXT_BYTES: u64 = 1 << 20;
const MAX_TOTAL_BYTES: u64 = 8 << 20;
const MOST_VALUES_IN_A_FILE: usize = 1_000;
const MOST_VALUES: usize = 5_000;
/// A folder with more is one of packages or build output, whose files are known only by their whole contents.
const MOST_FILES_IN_A_FOLDER: usize = 200;
/// A shorter value counts only as a word of its own, since a hash may hold it by chance.
const MIN_INFIX_BYTES: usize = 12;

/// The included files that the user's checkout has, from its top.
pub async fn list(repo: &Repo) -> Result<BTreeSet<String>> {
    if repo.is_bare() || !repo.checkout.join(INCLUDE_FILE).is_file() {
        return Ok(BTreeSet::new());
    }
    let git = repo
        .git(["ls-files", "-z", "--others", "--ignored"])
        .args(["--exclude-from", INCLUDE_FILE]);
    Ok(fields(&git.bytes().await?)
        .map(lossy)
        .filter(|path| repo.checkout.join(path).is_file())
        .collect())
}

#[derive(Default)]
pub struct Included {
    pub(super) files: Vec<File>,
    pub(super) values: Values,
}

pub(super) struct File {
    pub name: String,
    pub path: PathBuf,
    pub bytes: u64,
}

/// Where a value was found.
#[derive(Clone)]
pub struct Source {
    pub(super) file: String,
    pub(super) name: Option<String>,
}

pub type Values = BTreeMap<String, Source>;

impl Included {
    /// As the checkout has them now.
    pub async fn of(repo: &Repo) -> Result<Self> {
        Ok(Self::read(&list(repo).await?, &[&repo.checkout]))
    }

    /// Each is read from the first of the folders that has it.
    pub fn read(names: &BTreeSet<String>, folders: &[&Path]) -> Self {
        let mut included = Self::default();
        for name in names {
            included
                .files
                .extend(folders.iter().find_map(|folder| File::find(folder, name)));
        }
        // Settings lie near the top, and must not be crowded out.
        included
            .files
            .sort_by_key(|file| (file.name.matches('/').count(), file.bytes));

        let in_bulk = bulk_folders(names);
        let mut budget = MAX_TOTAL_BYTES;
        for file in &included.files {
            let is_bulk = folders_above(&file.name).any(|folder| in_bulk.contains(folder));
            if is_bulk || file.bytes > MAX_TEXT_BYTES.min(budget) {
                continue;
            }
            budget -= file.bytes;
            file.add_values(&mut included.values);
        }
        included
    }

    /// Shares values with `known`, both ways, so that one is still recognised after its file has changed. Gives those
    /// that `known` lacked.
    pub fn share(&mut self, known: &mut Values) -> Vec<String> {
        let mut new = Vec::new();
        for (text, source) in &self.values {
            if known.insert(text.clone(), source.clone()).is_none() {
                new.push(text.clone());
            }
        }
        self.values.clone_from(known);
        new
    }
}

impl File {
    fn find(folder: &Path, name: &str) -> Option<Self> {
        let path = folder.join(name);
        let found = path.metadata().ok().filter(|found| found.is_file())?;
        Some(Self {
            name: name.to_owned(),
            path,
            bytes: found.len(),
        })
    }

    fn add_values(&self, all: &mut Values) {
        let Ok(bytes) = std::fs::read(&self.path) else {
            return;
        };
        let contents = crate::text::decode(&bytes).unwrap_or_else(|_| lossy(&bytes));
        if contents.contains('\0') {
            return;
        }

        let most = MOST_VALUES.min(all.len() + MOST_VALUES_IN_A_FILE);
        for Value { text, name } in values::of(&contents) {
            if all.len() >= most {
                break;
            }
            let file = self.name.clone();
            all.entry(text).or_insert(Source { file, name });
        }
    }
}

fn folders_above(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('/').map(|(at, _)| &name[..at])
}

/// The innermost ones, so that `web/node_modules` does not hide `web/.env`.
fn bulk_folders(names: &BTreeSet<String>) -> HashSet<&str> {
    let mut counts = BTreeMap::<&str, usize>::new();
    for folder in names.iter().flat_map(|name| folders_above(name)) {
        *counts.entry(folder).or_default() += 1;
    }

    let mut bulk = HashSet::new();
    let mut in_bulk_below = BTreeMap::<&str, usize>::new();
    // In this order a folder comes before those above it.
    for (folder, count) in counts.into_iter().rev() {
        let others = count - in_bulk_below.get(folder).unwrap_or(&0);
        if others > MOST_FILES_IN_A_FOLDER {
            bulk.insert(folder);
            for above in folders_above(folder) {
                *in_bulk_below.entry(above).or_default() += others;
            }
        }
    }
    bulk
}

pub(super) fn how_to_match(value: &str) -> Match {
    if value.len() < MIN_INFIX_BYTES {
        Match::WholeWords
    } else {
        Match::Anywhere
    }
}

/// Those of the values that the commit holds already, as from a tracked `.env.example`. They are no secret.
pub async fn committed<'a>(
    repo: &Repo,
    commit: &Oid,
    values: impl IntoIterator<Item = &'a str>,
) -> Result<HashSet<String>> {
    let (short, long): (Vec<_>, Vec<_>) = values
        .into_iter()
        .partition(|value| how_to_match(value) == Match::WholeWords);
    let mut found = repo.texts_in(commit, &short, Match::WholeWords).await?;
    found.extend(repo.texts_in(commit, &long, Match::Anywhere).await?);
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(files: &[(String, String)]) -> Included {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let names = files.iter().map(|(name, _)| name.clone()).collect();
        Included::read(&names, &[folder.path()])
    }

    /// A file with this many values, all its own, and then blank lines.
    fn file(name: String, values: usize, blank_lines: usize) -> (String, String) {
        let text: String = (0..values)
            .map(|n| format!("TOKEN=of {name} {n}\n"))
            .collect();
        (name, text + &"\n".repeat(blank_lines))
    }

    #[test]
    fn a_folder_of_packages_gives_no_values_and_hides_none_beside_it() {
        let mut files: Vec<_> = (0..=MOST_FILES_IN_A_FOLDER)
            .map(|n| file(format!("web/packages/{n}/settings"), 1, 0))
            .collect();
        files.push(file("web/.env".into(), 1, 0));
        let included = read(&files);
        assert_eq!(Vec::from_iter(included.values.keys()), ["of web/.env 0"]);
        assert_eq!(included.files.len(), files.len());
    }

    #[test]
    fn what_is_read_and_kept_is_bounded() {
        let count = |files: usize, values, blank_lines| {
            let files: Vec<_> = (0..files)
                .map(|n| file(n.to_string(), values, blank_lines))
                .collect();
            read(&files).values.len()
        };
        assert_eq!(count(1, 1, MAX_TEXT_BYTES as usize), 0);
        assert_eq!(count(9, 1, MAX_TEXT_BYTES as usize - 100), 8);
        assert_eq!(count(1, 2_000, 0), MOST_VALUES_IN_A_FILE);
        assert_eq!(count(6, 2_000, 0), MOST_VALUES);

        let long = read(&[(".env".into(), format!("TOKEN={}", "x".repeat(300)))]);
        assert_eq!(Vec::from_iter(long.values.into_keys()), ["x".repeat(256)]);
    }
}
