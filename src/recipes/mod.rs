//! What is known of each ecosystem, from the files in `recipes/`: how to recognise, set up and test a project, and what
//! its tools read and write. Nothing here touches a file or starts a program.

mod loading;
pub mod kinds;

use std::collections::BTreeMap;

pub use loading::{Origin, Recipes, UserFile, embedded_source};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Recipe {
    /// Its file's, without `.toml`.
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub origin: Origin,
    /// A user's file adds to the embedded one of its name, and does not replace it.
    extends: bool,
    /// Unless all of these hold, none of its managers and tests is tried.
    pub when: Vec<Condition>,
    /// The first that fits is the project's.
    #[serde(rename = "manager")]
    pub managers: Vec<PackageManager>,
    /// The first that fits is the project's.
    #[serde(rename = "test")]
    pub tests: Vec<Test>,
    pub tests_run: TestsRun,
    /// Patterns for the names of the manifests and lockfiles from which its package managers work.
    inputs: Vec<String>,
    /// Variables that name a folder of build output.
    build_folders: Vec<String>,
    /// Variables that list the folders from which code is imported.
    search_paths: Vec<String>,
    /// Where its tools keep downloads. Build output is never shared.
    pub caches: Vec<Cache>,
    /// What a variable in a cache's path stands for when it is not set.
    pub default_folders: BTreeMap<String, String>,
    pub files: kinds::Files,
}

impl Recipe {
    /// Whether a file of this name makes its folder a project of this ecosystem.
    pub fn has_manifest(&self, name: &str) -> bool {
        let is_own = self.inputs.iter().any(|pattern| name_fits(pattern, name));
        is_own && !name.contains("lock") && !name.starts_with('.')
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PackageManager {
    pub when: Vec<Condition>,
    /// It fits only a project that has this file.
    pub lockfile: Option<Lockfile>,
    pub install: Option<String>,
    /// What `{run}` stands for in a test command.
    pub run: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lockfile {
    pub path: String,
    /// Brings it into line with the manifest, upgrading as little as it can.
    pub regenerate: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Test {
    pub when: Vec<Condition>,
    pub command: String,
}

/// Where its test command goes among those of the project's other ecosystems.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TestsRun {
    First,
    #[default]
    InOrder,
    IfNoOther,
}

/// Paths are from the project's root.
#[derive(Debug, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub enum Condition {
    Exists(String),
    Not {
        not: Box<Condition>,
    },
    Any {
        any: Vec<Condition>,
    },
    OnPath {
        program: String,
    },
    Contains {
        file: String,
        contains: String,
    },
    /// A makefile, or the like, defines this rule.
    DefinesRule {
        file: String,
        rule: String,
    },
    /// Some entry of the folder has a name that fits one of the patterns, and holds the text if one is given.
    FolderHas {
        folder: String,
        names: Vec<String>,
        contains: Option<String>,
    },
    /// The file is JSON, and has a value at this pointer.
    JsonHas {
        json: String,
        has: String,
    },
    /// The value at the pointer `text` is a string, and does not hold `lacks`.
    JsonTextLacks {
        json: String,
        text: String,
        lacks: String,
    },
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cache {
    /// It starts with `~` or a `$VARIABLE`.
    pub path: String,
    /// The folder is made if this program is on PATH, since a confined tool can't make it.
    pub made_for: Option<String>,
    /// An empty file, which is made for the same reason if its folder is there.
    #[serde(default)]
    pub is_lock: bool,
}

/// A pattern is a whole name, or has one `*` for any text.
pub fn name_fits(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => name
            .strip_prefix(start)
            .is_some_and(|rest| rest.ends_with(end)),
        None => name == pattern,
    }
}

impl Recipes {
    /// Whether a file of this name is a manifest or a lockfile.
    pub fn is_input(&self, name: &str) -> bool {
        kinds::FileKinds::of(self).is_input(name)
    }

    /// Whether `command` is one that `fanout init` writes for a lockfile.
    pub fn is_usual_regenerate(&self, command: &str) -> bool {
        self.iter()
            .flat_map(|recipe| &recipe.managers)
            .flat_map(|manager| &manager.lockfile)
            .any(|lockfile| lockfile.regenerate == command)
    }

    pub fn build_folder_variables(&self) -> impl Iterator<Item = &str> {
        self.each(|recipe| &recipe.build_folders)
    }

    pub fn search_path_variables(&self) -> impl Iterator<Item = &str> {
        self.each(|recipe| &recipe.search_paths)
    }

    fn each(&self, list: fn(&Recipe) -> &Vec<String>) -> impl Iterator<Item = &str> {
        self.iter().flat_map(list).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn manifests_and_lockfiles_are_inputs() {
        for name in [
            "Cargo.toml",
            "flake.lock",
            "requirements-dev.txt",
            "go.sum",
            "a.csproj",
        ] {
            assert!(Recipes::default().is_input(name), "{name}");
        }
        for name in ["cargo.toml", "lock", "requirements.md", "main.rs"] {
            assert!(!Recipes::default().is_input(name), "{name}");
        }
    }
}
