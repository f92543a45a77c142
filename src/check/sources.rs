//! Chooses the files that `doctor --checks` breaks: each member's sources, and nothing that would turn a check red
//! though it never read them.

use std::collections::{BTreeMap, BTreeSet};

use crate::git::TreeEntry;
use crate::plan::gate::CONFIG_FILE;
use crate::recipes::kinds::{self, FileKinds};
use crate::recipes::{Recipe, Recipes};
use crate::screening::CheckScripts;

/// A syntax error in any language. A shell that reads it line by line ends at the first, and PHP reads only its tags.
pub const BROKEN_TEXT: &str =
    "exit 97\n<?php )]} <% {{ `fanout doctor` broke this file on purpose\n";

const MEDIA: [&str; 9] = [
    "*.png", "*.jpg", "*.jpeg", "*.gif", "*.svg", "*.ico", "*.pdf", "*.woff*", "*.ttf",
];
const DATA: [&str; 17] = [
    "*.txt",
    "*.csv",
    "*.json*",
    "*.toml",
    "*.yml",
    "*.yaml",
    "*.xml",
    "*.ini",
    "*.cfg",
    "*.conf",
    "*.properties",
    "*.env",
    "*.in",
    "*.ac",
    "*.am",
    "*.nix",
    "*.expected",
];

/// One member's sources in one language.
pub struct Sources<'a> {
    /// Empty, or with a closing slash.
    pub folder: &'a str,
    pub files: Vec<&'a TreeEntry>,
    pub has_tests: bool,
    /// They lie in a folder such as `src/`.
    pub are_set_apart: bool,
}

/// A commit's files, by what breaking them would show.
pub struct Breakable<'a> {
    pub members: Vec<Sources<'a>>,
    pub tests: Vec<&'a TreeEntry>,
    /// The folders of projects that are taken for no members, such as examples.
    pub passed_over: BTreeSet<&'a str>,
}

/// The recipes that have a manifest in each folder, by their places among all.
type Manifests<'a> = BTreeMap<&'a str, Vec<usize>>;

/// Files that may be sources, in the order in which they are turned to.
#[derive(Default)]
struct Candidates<'a> {
    /// By the folder and the recipe of their manifest.
    of_members: BTreeMap<(&'a str, usize), Vec<&'a TreeEntry>>,
    /// A manifest's, in a folder such as `demo/`, which may after all be the product.
    on_the_side: Vec<&'a TreeEntry>,
    loose: Vec<&'a TreeEntry>,
    scripts: Vec<&'a TreeEntry>,
    data: Vec<&'a TreeEntry>,
    passed_over: BTreeSet<&'a str>,
}

impl<'a> Breakable<'a> {
    pub fn of(entries: &'a [TreeEntry], recipes: &Recipes, scripts: &CheckScripts) -> Self {
        let kinds = FileKinds::of(recipes);
        let manifests = manifests(entries, recipes);
        let mut candidates = Candidates::default();
        let mut tests = Vec::new();
        let mut tested = Vec::new();
        for entry in entries {
            let path = entry.path.as_str();
            if !entry.is_file() || entry.bytes == 0 || is_never_broken(path, kinds) {
                continue;
            }
            let member = member_of(path, &manifests, recipes);
            if !kinds.is_test(path) {
                if !scripts.has(path) {
                    candidates.add(entry, member, recipes);
                }
            } else if kinds.is_code(path) && !kinds::is_on_the_side(path) {
                tested.push(member);
                if !scripts.has(path) {
                    tests.push(entry);
                }
            }
        }

        let mut members = Vec::new();
        for (member, files) in std::mem::take(&mut candidates.of_members) {
            members.push(Sources::new(
                member.0,
                files,
                tested.contains(&Some(member)),
            ));
        }
        let passed_over = std::mem::take(&mut candidates.passed_over);
        let has_tests = tested.contains(&None);
        let others = if members.is_empty() {
            candidates.best_of_the_rest()
        } else if has_tests {
            let is_code = |entry: &&TreeEntry| {
                kinds.is_code(&entry.path) && !kinds::is_shell_script(&entry.path)
            };
            candidates.loose.into_iter().filter(is_code).collect()
        } else {
            Vec::new()
        };
        if !others.is_empty() {
            members.push(Sources::new("", others, has_tests));
        }
        Self {
            members,
            tests,
            passed_over,
        }
    }
}

impl<'a> Candidates<'a> {
    fn add(&mut self, entry: &'a TreeEntry, member: Option<(&'a str, usize)>, recipes: &Recipes) {
        let path = entry.path.as_str();
        let own_path = &path[member.map_or(0, |(folder, _)| folder.len())..];
        let is_left_out = |folder: &str| {
            kinds::is_on_the_side(folder)
                || member.is_some_and(|(_, recipe)| {
                    recipes.why_left_out(&recipes[recipe], folder).is_some()
                })
        };
        if let Some((folder, _)) = member
            && is_left_out(folder)
        {
            self.passed_over.insert(folder);
            self.scripts.push(entry);
            return;
        }

        let top = own_path.find('/').map_or("", |slash| &own_path[..=slash]);
        let is_aside =
            kinds::is_on_the_side(path) || is_left_out(top) || kinds::is_in_script_folder(own_path);
        let is_data = kinds::any_fits(&DATA, path)
            || !kinds::file_name(path).contains('.') && !entry.is_executable();
        let list = match member {
            Some(member) if !is_aside => self.of_members.entry(member).or_default(),
            Some(_) => &mut self.on_the_side,
            _ if is_aside && FileKinds::of(recipes).is_code(path) => &mut self.scripts,
            _ if is_aside => return,
            _ if is_data => &mut self.data,
            _ => &mut self.loose,
        };
        list.push(entry);
    }

    fn best_of_the_rest(mut self) -> Vec<&'a TreeEntry> {
        // Beside code in another language, shell scripts only run it.
        keep_if_most(&mut self.loose, |path| !kinds::is_shell_script(path));
        let lists = [self.on_the_side, self.loose, self.scripts, self.data];
        lists
            .into_iter()
            .find(|list| !list.is_empty())
            .unwrap_or_default()
    }
}

impl<'a> Sources<'a> {
    fn new(folder: &'a str, mut files: Vec<&'a TreeEntry>, has_tests: bool) -> Self {
        // A helper beside `src/` is read from the worktree even where `src/` is not.
        let is_set_apart = |path: &str| kinds::is_in_source_folder(&path[folder.len()..]);
        let are_set_apart = keep_if_most(&mut files, is_set_apart);
        Self {
            folder,
            files,
            has_tests,
            are_set_apart,
        }
    }
}

/// Keeps only the chosen files if they are half of all or more, and says whether they are.
fn keep_if_most(files: &mut Vec<&TreeEntry>, is_chosen: impl Fn(&str) -> bool) -> bool {
    let chosen = files.iter().filter(|file| is_chosen(&file.path)).count();
    let are_most = chosen * 2 >= files.len();
    if are_most {
        files.retain(|file| is_chosen(&file.path));
    }
    are_most
}

fn is_never_broken(path: &str, kinds: FileKinds) -> bool {
    let name = kinds::file_name(path);
    name.starts_with('.')
        || path.starts_with('.')
        || kinds.is_input(name)
        || kinds.is_tooling(path)
        || kinds.is_test_config(path)
        || kinds::is_of_ci(path)
        || path == CONFIG_FILE
        || kinds::any_fits(&MEDIA, path)
        || kinds::is_prose(path) && !kinds.is_code(path)
}

fn manifests<'a>(entries: &'a [TreeEntry], recipes: &[Recipe]) -> Manifests<'a> {
    let mut manifests = Manifests::new();
    for entry in entries {
        let name = kinds::file_name(&entry.path);
        let folder = &entry.path[..entry.path.len() - name.len()];
        for (at, recipe) in recipes.iter().enumerate() {
            if recipe.has_manifest(name) {
                manifests.entry(folder).or_default().push(at);
            }
        }
    }
    manifests
}

/// The nearest folder above the file that has a manifest for its language.
fn member_of<'a>(
    path: &'a str,
    manifests: &Manifests,
    recipes: &[Recipe],
) -> Option<(&'a str, usize)> {
    let folders = path.rmatch_indices('/').map(|(at, _)| &path[..=at]);
    folders.chain([""]).find_map(|folder| {
        let here = manifests.get(folder)?.iter().copied();
        let recipe = here
            .filter(|at| recipes[*at].files.has_source(path))
            .min()?;
        Some((folder, recipe))
    })
}
