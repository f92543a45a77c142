//! A repository's projects with their checks, set-up commands and lockfiles, found by holding the recipes against its
//! files. Every project that is found gets a check, or a reason why it has none. Nothing is run.

mod candidate;
mod folder;
#[cfg(test)]
mod tests;
mod tree;
mod workspaces;

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use self::candidate::{Candidate, Cover};
use self::folder::Folder;
use self::tree::{Tree, join, upwards, within};
use crate::process::Env;
use crate::recipes::{Lockfile, Recipes, TestsRun, in_folder};

#[derive(Debug, Clone, Default)]
pub struct Project {
    pub verify: Vec<String>,
    pub setup: Vec<String>,
    pub lockfiles: Vec<Lockfile>,
    pub members: Vec<Member>,
    /// The version managers and environment loaders that its commands go through.
    pub wrappers: Vec<String>,
}

/// A project at the root, in a workspace or in any other folder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Member {
    /// Empty for the root.
    pub folder: String,
    pub recipe: String,
    /// Its check builds it or checks its types, and runs no tests.
    pub builds_only: bool,
    /// Why no check runs its tests.
    pub left_out: Option<String>,
}

impl Project {
    /// `files` are the paths that a worktree would have. Their text is read below `root`.
    pub fn detect(root: &Path, files: &[String], env: &Env, recipes: &Recipes) -> Self {
        let tree = Tree::new(root, files, env);
        let mut candidates: Vec<_> = recipes
            .iter()
            .flat_map(|recipe| Candidate::all(&tree, recipe, recipes))
            .collect();
        candidates.sort_by_key(|candidate| candidate.recipe.tests_run != TestsRun::First);

        let mut writer = Writer {
            tree: &tree,
            recipes,
            general_tests: choose_general_tests(&mut candidates),
            project: Self::default(),
        };
        for candidate in candidates {
            writer.add(candidate);
        }
        writer.project
    }
}

/// A tool such as make serves any language, and gives a folder its check only if no other recipe does as well.
/// Gives the folders whose tests such a tool runs.
fn choose_general_tests(candidates: &mut [Candidate]) -> Vec<String> {
    let (mut general, special): (Vec<_>, Vec<_>) = candidates
        .iter_mut()
        .partition(|candidate| candidate.recipe.tests_run == TestsRun::IfNoOther);
    let mut best: BTreeMap<String, (Cover, String)> = BTreeMap::new();
    for candidate in special.iter().flat_map(|candidate| candidate.each()) {
        let found = (candidate.cover, candidate.recipe.name.clone());
        if best.get(&candidate.folder).is_none_or(|it| it.0 < found.0) {
            best.insert(candidate.folder.clone(), found);
        }
    }

    general.retain(|candidate| candidate.cover > Cover::Nothing);
    general.sort_by_key(|candidate| candidate.cover != Cover::Tests);
    let mut tested = Vec::new();
    for candidate in general {
        if let Some((cover, other)) = best.get(&candidate.folder)
            && *cover >= candidate.cover.min(Cover::ByWorkspace)
        {
            candidate.leave_out(&format!("the {other} recipe checks that folder"));
            continue;
        }
        let found = (candidate.cover, candidate.recipe.name.clone());
        best.insert(candidate.folder.clone(), found);
        if candidate.cover == Cover::Tests {
            tested.push(candidate.folder.clone());
        }
    }
    tested
}

/// Turns candidates into commands for the repository's root.
struct Writer<'a> {
    tree: &'a Tree<'a>,
    recipes: &'a Recipes,
    general_tests: Vec<String>,
    project: Project,
}

impl Writer<'_> {
    fn add(&mut self, mut root: Candidate) {
        if root.cover <= Cover::Builds
            && root.left_out.is_none()
            && root.members.is_empty()
            && root.has_manifest
            && self.general_tests.contains(&root.folder)
        {
            root.checks.clear();
            root.cover = Cover::ByWorkspace;
        }
        // A side project whose tools are not installed would make every slice red.
        if !root.folder.is_empty()
            && let Some(program) = self.missing_program(&root)
        {
            let why = format!("`{program}` is not on PATH");
            root.leave_out(&why);
            for member in &mut root.members {
                member.leave_out(&why);
            }
        }

        let is_checked = root.each().any(|it| it.cover > Cover::Nothing);
        // Hooks and other checks may need what the root installs.
        if is_checked || root.folder.is_empty() && root.has_manifest {
            self.add_setup(&root);
        }
        self.add_checks(&root);
        let only_lists_members = is_checked && root.left_out.is_none();
        if root.cover > Cover::Nothing || root.has_manifest && !only_lists_members {
            self.add_member(&root);
        }

        for member in &root.members {
            if member.cover > Cover::Nothing {
                self.add_setup(member);
            }
            self.add_checks(member);
            self.add_member(member);
        }
    }

    fn missing_program(&self, root: &Candidate) -> Option<String> {
        let commands = root.each().flat_map(|it| it.setup.iter().chain(&it.checks));
        for command in commands {
            let program = command.split(' ').find(|word| !word.contains('='))?;
            let (wrapped, _) = self.wrapped(&root.folder, command);
            if program.chars().all(|c| c.is_ascii_alphanumeric())
                && program != "echo"
                && wrapped == in_folder(&root.folder, command)
                && self.tree.env.which(program).is_none()
            {
                return Some(program.to_owned());
            }
        }
        None
    }

    fn add_setup(&mut self, candidate: &Candidate) {
        for command in &candidate.setup {
            let command = self.command(&candidate.folder, command);
            add_once(&mut self.project.setup, command);
        }
        if let Some(lockfile) = &candidate.lockfile {
            let lockfile = Lockfile {
                path: join(&candidate.folder, &lockfile.path),
                regenerate: self.command(&candidate.folder, &lockfile.regenerate),
            };
            self.project.lockfiles.push(lockfile);
        }
    }

    fn add_checks(&mut self, candidate: &Candidate) {
        for command in &candidate.checks {
            let command = self.command(&candidate.folder, command);
            add_once(&mut self.project.verify, command);
        }
    }

    fn add_member(&mut self, candidate: &Candidate) {
        let mut left_out = candidate.left_out.clone();
        if candidate.cover == Cover::Nothing {
            left_out.get_or_insert_with(|| "no tests of its own were found".into());
        }
        self.project.members.push(Member {
            folder: candidate.folder.clone(),
            recipe: candidate.recipe.name.clone(),
            builds_only: candidate.cover == Cover::Builds,
            left_out,
        });
    }

    fn command(&mut self, folder: &str, command: &str) -> String {
        let (command, wrappers) = self.wrapped(folder, command);
        for name in wrappers {
            add_once(&mut self.project.wrappers, name);
        }
        command
    }

    /// Each wrapper starts in the nearest folder that has its file, as not all look further up. Gives their names too.
    fn wrapped(&self, folder: &str, bare: &str) -> (String, Vec<String>) {
        let mut command = bare.to_owned();
        let mut starts_in = folder;
        let mut used = Vec::new();
        for above in upwards(folder) {
            let place = Folder::new(self.tree, above);
            for wrapper in self.recipes.wrappers() {
                if used.contains(&wrapper.name)
                    || !wrapper.serves(bare)
                    || !place.meets_all(&wrapper.when)
                {
                    continue;
                }
                used.push(wrapper.name.clone());
                let inner = in_folder(within(above, starts_in).unwrap_or_default(), &command);
                let wrapped = wrapper.wrap(&inner);
                if wrapped != inner {
                    command = wrapped;
                    starts_in = above;
                }
            }
        }
        (in_folder(starts_in, &command), used)
    }
}

fn add_once(list: &mut Vec<String>, item: String) {
    if !list.contains(&item) {
        list.push(item);
    }
}
