//! Where one recipe's projects are, and which are members of which.

use std::collections::{BTreeMap, BTreeSet};

use super::folder::Folder;
use super::tree::{Tree, parent, upwards, within};
use crate::recipes::kinds::file_name;
use crate::recipes::{Recipe, Recipes, Workspace, name_fits};

pub struct Layout<'a> {
    /// Those that have a manifest.
    pub projects: BTreeSet<&'a str>,
    /// Each member with the outermost workspace that it belongs to.
    owners: BTreeMap<&'a str, &'a str>,
    listings: BTreeMap<&'a str, Listing<'a>>,
}

impl<'a> Layout<'a> {
    pub fn find(tree: &'a Tree<'a>, recipe: &'a Recipe, recipes: &Recipes) -> Self {
        let is_manifest = |path: &&str| recipe.has_manifest(file_name(path));
        let mut projects: BTreeSet<_> = tree.below("").filter(is_manifest).map(parent).collect();
        projects.retain(|path| Folder::new(tree, path).meets_all(&recipe.when));

        let is_own = |path: &str| recipes.why_left_out(recipe, path).is_none();
        let mut listings = BTreeMap::new();
        for path in projects.iter().copied().filter(|path| is_own(path)) {
            let folder = Folder::new(tree, path);
            let mut kinds = recipe.workspaces.iter();
            if let Some(kind) = kinds.find(|kind| folder.meets_all(&kind.when)) {
                listings.insert(path, Listing::read(&folder, kind));
            }
        }

        let owner = |path: &'a str| -> Option<&'a str> {
            let mut all = listings.iter();
            if let Some((root, _)) = all.find(|(root, it)| **root != path && it.lists(path)) {
                return Some(*root);
            }
            let nearest = upwards(path).find(|above| listings.contains_key(above))?;
            let listing = &listings[nearest];
            let is_taken = listing.kind.takes_all && is_own(path) && !listing.excludes(path);
            (nearest != path && is_taken).then_some(nearest)
        };
        let mut owners = BTreeMap::new();
        for &path in &projects {
            // Workspaces that list each other have no outermost one, and each stands alone.
            let chain = std::iter::successors(owner(path), |&root| owner(root));
            let roots: Vec<_> = chain.take(listings.len() + 1).collect();
            if let Some(&root) = roots.last()
                && roots.len() <= listings.len()
            {
                owners.insert(path, root);
            }
        }
        Self {
            projects,
            owners,
            listings,
        }
    }

    pub fn is_member(&self, path: &str) -> bool {
        self.owners.contains_key(path)
    }

    pub fn sets_up_members(&self, root: &str) -> bool {
        let listing = self.listings.get(root);
        listing.is_some_and(|listing| !listing.kind.separate_setup)
    }

    /// The folder at `path`, knowing its members and the projects below it.
    pub fn folder(&self, tree: &'a Tree<'a>, path: &'a str) -> Folder<'a> {
        let mut folder = Folder::new(tree, path);
        let below = self.projects.iter().copied();
        for project in below.filter_map(|project| within(path, project)) {
            if folder.nested.iter().all(|it| within(it, project).is_none()) {
                folder.nested.push(project);
            }
        }
        let members = self.owners.iter().filter(|(_, root)| **root == path);
        folder.members = members.map(|(member, _)| *member).collect();
        folder
    }
}

/// A workspace's globs, by their names from the repository's root.
struct Listing<'a> {
    kind: &'a Workspace,
    members: Vec<Vec<String>>,
    excluded: Vec<Vec<String>>,
}

impl<'a> Listing<'a> {
    fn read(folder: &Folder, kind: &'a Workspace) -> Self {
        let mut members = Vec::new();
        let mut excluded = Vec::new();
        for glob in folder.find_all(&kind.members) {
            match glob.strip_prefix('!') {
                Some(glob) => excluded.extend(spell_out(folder.path, glob)),
                None => members.extend(spell_out(folder.path, &glob)),
            }
        }
        for glob in folder.find_all(&kind.exclude) {
            excluded.extend(spell_out(folder.path, &glob));
        }
        Self {
            kind,
            members,
            excluded,
        }
    }

    fn lists(&self, path: &str) -> bool {
        any_fits(&self.members, path) && !self.excludes(path)
    }

    fn excludes(&self, path: &str) -> bool {
        upwards(path).any(|folder| any_fits(&self.excluded, folder))
    }
}

/// One glob for each choice in `{a,b}`. One that leads out of the repository is dropped.
fn spell_out(folder: &str, glob: &str) -> Vec<Vec<String>> {
    let braces = glob
        .split_once('{')
        .and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
    let (before, (choices, after)) = braces.unwrap_or((glob, ("", "")));
    let names_of = |choice: &str| {
        let mut names: Vec<String> = Vec::new();
        for name in format!("{folder}/{before}{choice}{after}").split(['/', '\\']) {
            match name {
                "" | "." => {}
                ".." => drop(names.pop()?),
                "**" if names.last().is_some_and(|last| last == "**") => {}
                _ => names.push(name.to_owned()),
            }
        }
        Some(names)
    };
    choices.split(',').filter_map(names_of).collect()
}

fn any_fits(globs: &[Vec<String>], path: &str) -> bool {
    let names: Vec<_> = path.split('/').filter(|name| !name.is_empty()).collect();
    globs.iter().any(|glob| fits(glob, &names))
}

fn fits(glob: &[String], names: &[&str]) -> bool {
    match (glob, names) {
        ([deep, rest @ ..], _) if deep == "**" => {
            (0..=names.len()).any(|skipped| fits(rest, &names[skipped..]))
        }
        ([pattern, rest @ ..], [name, more @ ..]) => name_fits(pattern, name) && fits(rest, more),
        _ => glob.is_empty() && names.is_empty(),
    }
}
