//! What one recipe would do for each of its projects, before the recipes are weighed against each other.

use super::folder::Folder;
use super::tree::Tree;
use super::workspaces::Layout;
use crate::recipes::{Lockfile, Recipe, Recipes};

/// From the weakest to the strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cover {
    Nothing,
    Builds,
    ByWorkspace,
    Tests,
}

/// Its commands are for its own folder, and have no wrappers yet.
pub struct Candidate<'a> {
    pub recipe: &'a Recipe,
    pub folder: String,
    /// Otherwise it is the root, which every recipe is tried on.
    pub has_manifest: bool,
    pub setup: Vec<String>,
    pub lockfile: Option<Lockfile>,
    pub checks: Vec<String>,
    pub cover: Cover,
    pub left_out: Option<String>,
    pub members: Vec<Candidate<'a>>,
}

impl<'a> Candidate<'a> {
    /// Those that are no member of another.
    pub fn all(tree: &Tree, recipe: &'a Recipe, recipes: &Recipes) -> Vec<Self> {
        let layout = Layout::find(tree, recipe, recipes);
        let mut paths = layout.projects.clone();
        if Folder::new(tree, "").meets_all(&recipe.when) {
            paths.insert("");
        }

        let mut candidates = Vec::new();
        for path in paths.into_iter().filter(|path| !layout.is_member(path)) {
            let mut candidate = match recipes.why_left_out(recipe, path) {
                Some(why) => Self::new(recipe, path).without_checks(why),
                None => Self::with_members(tree, recipe, recipes, &layout, path),
            };
            candidate.has_manifest = layout.projects.contains(path);
            candidates.push(candidate);
        }
        candidates
    }

    fn new(recipe: &'a Recipe, folder: &str) -> Self {
        Self {
            recipe,
            folder: folder.to_owned(),
            has_manifest: true,
            setup: Vec::new(),
            lockfile: None,
            checks: Vec::new(),
            cover: Cover::Nothing,
            left_out: None,
            members: Vec::new(),
        }
    }

    fn with_members(
        tree: &Tree,
        recipe: &'a Recipe,
        recipes: &Recipes,
        layout: &Layout,
        path: &str,
    ) -> Self {
        let mut root = layout.folder(tree, path);
        root.manager = root.find_manager(recipe);
        root.work_out_values(recipe);
        let mut candidate = Self::checked(recipe, &root).set_up(&root);

        let shares_setup = layout.sets_up_members(path);
        for &path in &root.members {
            let mut folder = layout.folder(tree, path);
            folder.workspace = Some(&root);
            folder.manager = if shares_setup {
                root.manager
            } else {
                folder.find_manager(recipe)
            };
            folder.work_out_values(recipe);

            let mut member = Self::checked(recipe, &folder);
            if !shares_setup {
                member = member.set_up(&folder);
            }
            // An example that the workspace lists is worth its tests, but not a build of its own.
            if member.cover < Cover::ByWorkspace
                && let Some(why) = recipes.why_left_out(recipe, path)
            {
                member = member.without_checks(why);
            }
            candidate.members.push(member);
        }
        candidate
    }

    fn checked(recipe: &'a Recipe, folder: &Folder) -> Self {
        let mut candidate = Self::new(recipe, folder.path);
        for test in &recipe.tests {
            let is_needless = test.builds_only && candidate.cover > Cover::Builds;
            if is_needless || !folder.meets_all(&test.when) {
                continue;
            }
            let command = test.command.as_ref().map(|command| folder.expand(command));
            if let Some(command) = command.filter(|command| !command.is_empty()) {
                candidate.checks.push(command);
                candidate.cover = if test.builds_only {
                    Cover::Builds
                } else {
                    Cover::Tests
                };
            } else if test.by_workspace {
                candidate.cover = candidate.cover.max(Cover::ByWorkspace);
            }
            candidate.left_out = candidate.left_out.or_else(|| test.left_out.clone());
            if !test.also {
                break;
            }
        }
        candidate
    }

    fn set_up(mut self, folder: &Folder) -> Self {
        if let Some(manager) = folder.manager {
            let install = manager.install.0.iter();
            self.setup = install.map(|command| folder.expand(command)).collect();
            self.setup.retain(|command| !command.is_empty());
            self.lockfile.clone_from(&manager.lockfile);
        }
        self
    }

    pub fn without_checks(mut self, why: &str) -> Self {
        self.leave_out(why);
        self
    }

    /// With the members that count on its check.
    pub fn leave_out(&mut self, why: &str) {
        self.checks.clear();
        self.cover = Cover::Nothing;
        self.left_out = Some(why.to_owned());
        for member in &mut self.members {
            if member.cover == Cover::ByWorkspace {
                member.leave_out(why);
            }
        }
    }

    /// Itself, then its members.
    pub fn each(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.members)
    }
}
