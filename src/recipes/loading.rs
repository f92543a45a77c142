//! The embedded recipes, and how a user's files replace them, extend them or add to them.
//!
//! The embedded ones are parsed once, on first use. Without files of the user's, no front end does that before its
//! first frame.

use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use serde::Serialize;
use toml::{Table, Value};

use super::Recipe;
use crate::error::{Error, Result};
use crate::plan::toml_text;
use crate::text;

macro_rules! embedded {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("../../recipes/", $name, ".toml")))),*]
    };
}

/// Names and sources, in the order in which a project's commands are listed and wrappers go around them.
const EMBEDDED: &[(&str, &str)] = embedded![
    "node",
    "python",
    "rust",
    "go",
    "deno",
    "ruby",
    "php",
    "elixir",
    "jvm",
    "swift",
    "zig",
    "dart",
    "dotnet",
    "cmake",
    "make",
    "haskell",
    "perl",
    "pre-commit",
    "pixi",
    "mise",
    "nix",
    "direnv",
    "folders",
    "bazel",
    "compiler-caches",
    "credentials",
    "shell",
];

static PARSED: LazyLock<Vec<Recipe>> = LazyLock::new(parse_embedded);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    #[default]
    Embedded,
    Extended,
    Replaced,
    Added,
}

pub struct UserFile {
    /// The recipe's.
    pub name: String,
    /// As errors give it.
    pub path: String,
    pub source: String,
}

/// The recipes in force. The default is the embedded ones, and a clone is cheap.
#[derive(Debug, Clone, Default)]
pub struct Recipes {
    overridden: Option<Arc<[Recipe]>>,
}

impl Recipes {
    /// For a thread with nothing else to do, in a process that will need them.
    pub fn parse_ahead() {
        LazyLock::force(&PARSED);
    }

    pub fn with(files: &[UserFile]) -> Result<Self> {
        if files.is_empty() {
            return Ok(Self::default());
        }
        let mut recipes = parse_embedded();
        for file in files {
            let recipe = file.recipe()?;
            match recipes.iter_mut().find(|known| known.name == file.name) {
                Some(known) => *known = recipe,
                None => recipes.push(recipe),
            }
        }
        Ok(Self {
            overridden: Some(recipes.into()),
        })
    }
}

impl Deref for Recipes {
    type Target = [Recipe];

    fn deref(&self) -> &[Recipe] {
        match &self.overridden {
            Some(recipes) => recipes,
            None => &PARSED,
        }
    }
}

pub fn embedded_source(name: &str) -> Option<&'static str> {
    let (_, source) = EMBEDDED.iter().find(|(known, _)| *known == name)?;
    Some(source)
}

fn parse_embedded() -> Vec<Recipe> {
    let parse = |(name, source): &(&str, &str)| Recipe {
        name: (*name).to_owned(),
        ..toml::from_str(source).expect("the embedded recipes are valid")
    };
    EMBEDDED.iter().map(parse).collect()
}

impl UserFile {
    fn recipe(&self) -> Result<Recipe> {
        // On its own first, so that an error names one of its lines.
        let own: Recipe = toml_text::parse(&self.path, &self.source)?;
        self.check_paths(&own)?;

        let (recipe, origin) = match (embedded_source(&self.name), own.extends) {
            (Some(embedded), true) => (self.extend(embedded)?, Origin::Extended),
            (Some(_), false) => (own, Origin::Replaced),
            (None, false) => (own, Origin::Added),
            (None, true) => {
                let names = EMBEDDED.iter().map(|(name, _)| *name);
                let nearest = text::nearest(&self.name, names).unwrap_or_default();
                let name = text::visible(&self.name);
                let problem = format!("there is no embedded recipe `{name}` to extend");
                return Err(self.error(&["extends"], problem).hint(format!(
                    "Name the file after one, such as {nearest}.toml, or remove this line."
                )));
            }
        };
        self.check_default_folders(&recipe)?;
        Ok(Recipe {
            name: self.name.clone(),
            origin,
            ..recipe
        })
    }

    fn extend(&self, embedded: &str) -> Result<Recipe> {
        let mut table: Table = toml_text::parse(&self.name, embedded)?;
        lay_over(&mut table, toml_text::parse(&self.path, &self.source)?);
        table
            .try_into()
            .map_err(|error: toml::de::Error| toml_text::explain(error.message()).at(&self.path))
    }

    fn check_paths(&self, recipe: &Recipe) -> Result<()> {
        for (index, cache) in recipe.caches.iter().enumerate() {
            if !cache.path.starts_with("~/") && !cache.path.starts_with('$') {
                let problem = format!("`{}` can't be a cache", text::visible(&cache.path));
                return Err(self.error(&["caches", &index.to_string()], problem).hint(
                    "Start it with ~/ or a $VARIABLE. Any other folder goes in `sandbox.writable`.",
                ));
            }
        }
        for (index, store) in recipe.credentials.iter().enumerate() {
            if !store.starts_with("~/") && !store.starts_with(['/', '$', '{']) {
                let problem = format!("`{}` is not an absolute path", text::visible(store));
                let error = self.error(&["credentials", &index.to_string()], problem);
                return Err(error.hint("Start it with /, ~/ or a $VARIABLE."));
            }
        }
        Ok(())
    }

    fn check_default_folders(&self, recipe: &Recipe) -> Result<()> {
        let folders = &recipe.default_folders;
        let default_of = |folder: &&String| {
            let start = folder.split('/').next()?;
            folders.get(start.trim_start_matches('$'))
        };
        for (variable, folder) in folders {
            let mut steps = std::iter::successors(Some(folder), default_of);
            if steps.nth(folders.len()).is_some() {
                let problem = format!("the default of {} never ends", text::visible(variable));
                return Err(self
                    .error(&["default_folders", variable], problem)
                    .hint("Start it with ~/."));
            }
        }
        Ok(())
    }

    fn error(&self, key: &[&str], problem: String) -> Error {
        let line = toml_text::line_of(&self.source, key);
        Error::refused(problem).at(format!("{}:{line}", self.path))
    }
}

/// The entries of a list go ahead of those that are there, since the first that fits is used.
fn lay_over(table: &mut Table, over: Table) {
    for (key, value) in over {
        let joined = match (table.remove(&key), value) {
            (Some(Value::Array(below)), Value::Array(mut items)) => {
                items.extend(below);
                Value::Array(items)
            }
            (Some(Value::Table(mut below)), Value::Table(entries)) => {
                lay_over(&mut below, entries);
                Value::Table(below)
            }
            (_, value) => value,
        };
        table.insert(key, joined);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_in_the_folder_is_embedded_and_passes_as_a_users_would() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/recipes");
        for entry in std::fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let file = UserFile {
                name: path.file_stem().unwrap().display().to_string(),
                path: path.display().to_string(),
                source: std::fs::read_to_string(&path).unwrap(),
            };
            assert_eq!(file.recipe().unwrap().origin, Origin::Replaced, "{path:?}");
        }
    }
}
