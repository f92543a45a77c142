//! The tables of a recipe that say how the projects of one repository belong together.

use serde::Deserialize;

use super::{Condition, Recipe, Recipes, name_fits};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Workspace {
    pub when: Vec<Condition>,
    /// They find globs for its members' folders. One that starts with `!` excludes.
    pub members: Vec<Condition>,
    pub exclude: Vec<Condition>,
    /// Projects below it are members even if it doesn't list them.
    pub takes_all: bool,
    /// Each member has a package manager and a lockfile of its own.
    pub separate_setup: bool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LeaveOut {
    /// Patterns for names, in lower case.
    folders: Vec<String>,
    why: String,
    /// Recipes for which it doesn't hold.
    #[serde(default)]
    except: Vec<String>,
}

impl Recipes {
    /// Why a project in `folder` is taken to be none of the repository's own.
    pub fn why_left_out(&self, recipe: &Recipe, folder: &str) -> Option<&str> {
        let rules = || self.iter().flat_map(|recipe| &recipe.leave_out);
        let rule = folder.to_lowercase().split('/').find_map(|name| {
            rules().find(|rule| {
                !rule.except.contains(&recipe.name)
                    && rule.folders.iter().any(|pattern| name_fits(pattern, name))
            })
        })?;
        Some(&rule.why)
    }
}
