//! What is known of each ecosystem, from the files in `recipes/`: how to recognise, set up and test a project, and what
//! its tools read and write. Nothing here touches a file or starts a program.

mod commands;
mod condition;
mod isolation;
pub mod kinds;
mod layout;
mod loading;
pub mod registries;
mod reuse;
mod wrapper;

use std::collections::BTreeMap;

use serde::Deserialize;

pub use commands::{Lockfile, PackageManager, Test, TestsRun, Value};
pub use condition::Condition;
pub use isolation::{Isolation, SCRIPTS, SandboxFeature, Setting, Sign, Store};
pub use layout::{LeaveOut, Workspace};
pub use loading::{Origin, Recipes, UserFile, embedded_source};
pub use reuse::{BuildCache, Knowledge};
pub use wrapper::{Wrapper, in_folder};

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
    /// Patterns for the names of the files that make a folder one of its projects. The root needs none.
    pub manifests: Vec<String>,
    /// Unless all of these hold, a folder is none of its projects.
    pub when: Vec<Condition>,
    /// The first that fits says which other projects are members of this one.
    #[serde(rename = "workspace")]
    pub workspaces: Vec<Workspace>,
    /// Folders in which no recipe's projects are the repository's own.
    pub leave_out: Vec<LeaveOut>,
    /// Each that fits goes around the commands of every recipe, the first innermost.
    #[serde(rename = "wrapper")]
    pub wrappers: Vec<Wrapper>,
    /// What `{NAME}` stands for in a command: the first of that name that is not empty.
    #[serde(rename = "value")]
    pub values: Vec<Value>,
    /// The hosts from which its package managers download, unless the user has set others.
    pub registries: Vec<String>,
    /// Where its tools keep logins, which the strict sandbox hides.
    pub credentials: Vec<String>,
    /// The first that fits is the project's.
    #[serde(rename = "manager")]
    pub managers: Vec<PackageManager>,
    /// The first that fits is the project's.
    #[serde(rename = "test")]
    pub tests: Vec<Test>,
    pub tests_run: TestsRun,
    /// Patterns for the names of the manifests and lockfiles from which its package managers work.
    inputs: Vec<String>,
    /// Patterns for the names of its other files that may name a path beside the repository.
    path_files: Vec<String>,
    #[serde(rename = "isolate")]
    pub isolations: Vec<Isolation>,
    /// Variables that list the folders from which code is imported.
    search_paths: Vec<String>,
    /// Where its tools keep downloads. Build output is never shared.
    pub caches: Vec<Cache>,
    /// What a variable in a cache's path stands for when it is not set.
    pub default_folders: BTreeMap<String, String>,
    pub files: kinds::Files,
    /// Build output that may outlive a check.
    #[serde(rename = "build_cache")]
    build_caches: Vec<BuildCache>,
    /// Names of folders in installed packages that checks may fill.
    bytecode_folders: Vec<String>,
    installers: Vec<reuse::Installer>,
    /// Text by which a manifest has an installer run the project's own commands.
    install_hooks: Vec<String>,
}

impl Recipe {
    /// Whether a file of this name makes its folder a project of this ecosystem.
    pub fn has_manifest(&self, name: &str) -> bool {
        self.manifests
            .iter()
            .any(|pattern| name_fits(pattern, name))
    }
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
        let command = self.unwrapped(command);
        self.iter()
            .flat_map(|recipe| &recipe.managers)
            .flat_map(|manager| &manager.lockfile)
            .any(|lockfile| lockfile.regenerate == command)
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
