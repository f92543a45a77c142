//! How a recipe keeps its tools in one worktree apart from the user's and from those of other worktrees.
//!
//! A value or a path may start with `~/`, and may hold a `$VARIABLE` or one of the placeholders that
//! `confinement/templates.rs` fills in.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::kinds::file_name;
use super::{Recipes, name_fits};

/// What `prepare` finds in `$FANOUT_SCRIPTS`.
pub const SCRIPTS: [(&str, &str); 4] = [
    ("direnv.sh", include_str!("scripts/direnv.sh")),
    ("maven.sh", include_str!("scripts/maven.sh")),
    ("mise.sh", include_str!("scripts/mise.sh")),
    ("own_python.py", include_str!("scripts/own_python.py")),
];

/// One `[[isolate]]` table. They are applied in order.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Isolation {
    /// All of these must hold.
    pub when: Vec<Sign>,
    /// It is not needed where the sandbox gives this.
    pub unless: Option<SandboxFeature>,
    pub stores: Vec<Store>,
    /// Settings that the user made for the checkout's path. Each is given to its variables.
    pub carry: Vec<Setting>,
    pub set: BTreeMap<String, String>,
    pub unset: Vec<String>,
    /// To a list of options, after a space.
    pub append: BTreeMap<String, String>,
    /// To a list of paths. A folder named `*` stands for each that is there.
    pub prepend: BTreeMap<String, Vec<String>>,
    /// Variables with one path. If that is in the checkout, they get the same place in the worktree.
    pub lead: Vec<String>,
    /// Variables that name an environment of the user's, which no command may write to.
    pub environments: Vec<String>,
    /// A shell command that runs before the first command of each use, given the files that `when` found.
    pub prepare: Option<String>,
}

/// It holds if any of its entries does.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sign {
    /// Patterns for the names of tracked or included files, at any depth.
    pub files: Vec<String>,
    /// Phrases, whose words come in this order in `setup`, a check or a `run` command.
    pub runs: Vec<String>,
    /// The same, in `setup` alone.
    pub setup: Vec<String>,
    pub has_setup: bool,
    /// Variables that the user has set.
    pub set: Vec<String>,
    /// Files, from any folder on PATH.
    pub on_path: Vec<String>,
    pub exists: Vec<String>,
    /// It names a folder outside the worktree.
    pub shared: Option<Setting>,
    /// The worktree's folder has the checkout's name, as it does in a project with dependencies beside it.
    pub named_as_checkout: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SandboxFeature {
    WritableTmp,
    /// No file can be hard-linked into the worktree from outside.
    NoHardLinks,
    /// Commands need not go through the strict sandbox's proxy.
    OpenNetwork,
}

/// The places where a user may have made one setting. The first that has it counts.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Setting {
    pub variables: Vec<String>,
    /// Variables that hold options, and are read like the files.
    pub options: Vec<String>,
    /// `{above}/` is each folder above the worktree, and `{below}/` each in it.
    pub files: Vec<String>,
    /// What those files call it, in any of the usual syntaxes.
    pub keys: Vec<String>,
    /// A file includes the others that it names with this ending.
    pub includes: Option<String>,
    /// A relative path starts from where its file is, and not from the project.
    pub relative_to_file: bool,
}

/// A folder of downloads, which is made and may be written. Where that can't be, the worktree gets one of its own.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Store {
    pub moved_by: Setting,
    /// The first whose variables are set. With none, only a store that was moved is opened.
    pub usual: Vec<String>,
    /// Its variables are always set, for a tool that would otherwise choose by itself.
    pub pin: bool,
}

impl Recipes {
    pub fn isolations(&self) -> impl Iterator<Item = &Isolation> {
        self.iter().flat_map(|recipe| &recipe.isolations)
    }

    /// Patterns for the names of the files that may name a path beside the repository.
    pub fn path_files(&self) -> impl Iterator<Item = &str> {
        self.each(|recipe| &recipe.path_files)
            .chain(self.each(|recipe| &recipe.inputs))
    }
}

impl Isolation {
    /// Patterns for the names of all files of the project that it asks about.
    pub fn file_names(&self) -> impl Iterator<Item = &str> {
        let settings = self.when.iter().flat_map(|sign| &sign.shared);
        let below = settings
            .flat_map(|setting| &setting.files)
            .filter_map(|file| file.strip_prefix("{below}/")?.rsplit('/').next());
        let signs = self.when.iter().flat_map(|sign| &sign.files);
        signs.map(String::as_str).chain(below)
    }
}

impl Sign {
    pub fn fits_file(&self, path: &str) -> bool {
        let name = file_name(path);
        self.files.iter().any(|pattern| name_fits(pattern, name))
    }
}
