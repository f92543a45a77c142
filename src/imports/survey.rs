//! What a commit's files say of the tools that it uses, and of the paths beside the repository that it needs.
//!
//! No manifest is parsed. Whatever climbs out of the repository with `../`, and is there, counts.

use std::collections::{BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use tokio::sync::Mutex;

use crate::error::Result;
use crate::git::{NameSearch, Repo};
use crate::plan::id::Oid;
use crate::recipes::{Recipes, name_fits};

/// Ends a path that is not in quotes.
const SEPARATORS: &str = "\"'`=:;,()<>[]{}|&#$*?";

/// It remembers what it has read, so a commit costs what it changes.
pub struct Surveyor {
    search: Arc<NameSearch>,
    path_files: BTreeSet<String>,
    /// By blob.
    climbs: Mutex<HashMap<Oid, Vec<String>>>,
}

#[derive(Debug, Default)]
pub struct Survey {
    /// Those that some recipe asks about.
    pub files: Vec<String>,
    pub beside: Beside,
}

/// The paths that are reached by leaving the checkout.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Beside {
    /// As they are from the user's checkout.
    pub paths: BTreeSet<PathBuf>,
    /// How many folders above the checkout they pass through. One may climb only to come back.
    pub height: usize,
}

impl Surveyor {
    pub fn new(recipes: &Recipes) -> Self {
        let path_files: BTreeSet<_> = recipes.path_files().map(String::from).collect();
        let asked = recipes.isolations().flat_map(|rule| rule.file_names());
        let all = asked.map(String::from).chain(path_files.iter().cloned());
        let (patterns, names): (BTreeSet<_>, BTreeSet<_>) = all.partition(|it| it.contains('*'));
        let fits = move |name: &str| {
            names.contains(name) || patterns.iter().any(|pattern| name_fits(pattern, name))
        };
        Self {
            search: NameSearch::new(fits),
            path_files,
            climbs: Mutex::default(),
        }
    }

    pub async fn survey(&self, repo: &Repo, commit: &Oid, commands: &[String]) -> Result<Survey> {
        let files = repo.named_files(commit, &self.search).await?;
        let mut read = files.clone();
        read.retain(|file| file.is_link || self.names_paths(Path::new(&file.path)));

        let mut climbs = self.climbs.lock().await;
        let mut unread: Vec<_> = read.iter().map(|file| file.blob.clone()).collect();
        unread.retain(|blob| !climbs.contains_key(blob));
        if !unread.is_empty() {
            let found = repo.map_blobs(&unread, climbs_in).await?;
            climbs.extend(unread.into_iter().zip(found));
        }

        let checkout = &repo.checkout;
        let mut beside = Beside::default();
        for file in &read {
            let path = checkout.join(&file.path);
            let climbs = &climbs[&file.blob];
            beside.add(checkout, path.parent().unwrap_or(checkout), climbs);
            // A script's paths are from where it is run.
            if file.path.ends_with(".sh") {
                beside.add(checkout, checkout, climbs);
            }
        }
        for command in commands {
            beside.add(checkout, checkout, &climbs_in(command.as_bytes()));
        }
        Ok(Survey {
            files: files.into_iter().map(|file| file.path).collect(),
            beside,
        })
    }

    /// Whether a file of this name may name a path beside the repository.
    pub fn names_paths(&self, file: &Path) -> bool {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let mut patterns = self.path_files.iter();
        patterns.any(|pattern| name_fits(pattern, &name))
    }
}

impl Beside {
    /// Takes in those of the `climbs` from `folder` that pass above the checkout, and end at something that exists.
    pub fn add(&mut self, checkout: &Path, folder: &Path, climbs: &[String]) {
        for climb in climbs {
            let mut path = folder.to_owned();
            let mut height = 0;
            for part in Path::new(climb).components() {
                match part {
                    Component::ParentDir if !path.pop() => break,
                    Component::Normal(name) => path.push(name),
                    _ => {}
                }
                if let Ok(below) = checkout.strip_prefix(&path) {
                    height = height.max(below.components().count());
                }
            }

            let is_own = path.starts_with(checkout);
            if is_own || (!checkout.starts_with(&path) && path.exists()) {
                self.height = self.height.max(height);
                if !is_own {
                    self.paths.insert(path);
                }
            }
        }
    }
}

/// The paths in this text that start with `../`.
pub fn climbs_in(content: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(content).replace('\\', "/");
    let mut climbs = BTreeSet::new();
    let mut rest = text.as_str();
    while let Some(start) = rest.find("../") {
        let (before, path) = rest.split_at(start);
        let end = path.find(|c: char| c.is_whitespace() || SEPARATORS.contains(c));
        let (word, after) = path.split_at(end.unwrap_or(path.len()));
        rest = after;
        // `./...` is Go's word for every package.
        if before.ends_with('.') {
            continue;
        }
        climbs.insert(word);
        // In quotes it may hold a space.
        if after.starts_with(' ')
            && let Some(end) = path.find(['"', '\'', '\n'])
        {
            climbs.insert(&path[..end]);
        }
    }
    climbs.into_iter().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_that_climb_are_found_in_any_syntax() {
        for (text, path) in [
            ("util = { path = \"../util\" }", "../util"),
            ("\"util\": \"file:../../shared/x\",", "../../shared/x"),
            ("replace a.b/util => ../util\r\n", "../util"),
            ("CFLAGS += -I$(ROOT)/../util/include", "../util/include"),
            ("Include=\"..\\Util\\Util.csproj\"", "../Util/Util.csproj"),
            ("path = '../my util'", "../my util"),
        ] {
            let found = climbs_in(text.as_bytes());
            assert!(found.iter().any(|it| it == path), "{text}: {found:?}");
        }
        assert!(climbs_in(b"go test ./.../x").is_empty());
    }
}
